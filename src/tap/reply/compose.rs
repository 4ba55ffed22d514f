//! Chooses the reply to a guarded tool call, once the engine has said what kind of response it gets.

use super::rpc::envelope;
use super::text;
use super::tool_result::{self, Action, OwnResult};
use crate::engine::guard::{self, GuardResponse, OnDoubt};
use crate::engine::{Attempt, Call, Outcome, State};
use crate::journal;
use crate::protocol::mcp::Id;
use crate::protocol::wire_message::WireMessage;
use crate::runtime::OwnIds;
use crate::secrets::mask;
use crate::session::{Answer, Session};
use crate::util::json::{compact, parse_object};

pub enum Reply {
    /// The server's answer to this very request, in its own bytes apart from the id.
    ServersAnswer(WireMessage),
    /// The server's HTTP error for this very request, which holds no JSON-RPC answer. The proxy has that response.
    ServersHttpError,
    /// A JSON-RPC response that the guard has put together.
    Composed(String),
}

/// What is known of the request that is being answered.
pub struct RequestInfo<'a> {
    pub id: &'a Id,
    /// The request's index among its call's client requests.
    pub index: usize,
    pub own_ids: &'a OwnIds,
    pub is_modern: bool,
    /// A result that the guard makes up cannot be a success then, because it would not fit the schema.
    pub has_output_schema: bool,
    pub was_edited: bool,
    /// The server's response is an HTTP error, and the client has not been given another status.
    pub can_get_http_error: bool,
    /// The client hides a result's text from its LLM if the result has `structuredContent`.
    pub shows_only_structured_content: bool,
}

/// The reply to a request. Call this within [`Session::with_reveal`], revealing everything.
pub fn compose(
    session: &Session,
    call: &Call,
    response: GuardResponse,
    request: &RequestInfo<'_>,
) -> Result<Reply, journal::Error> {
    let composer = Composer { session, call, response, request };
    if let Some(reply) = composer.servers_own()? {
        return Ok(reply);
    }
    let answer = RecordedAnswer::of(session.payloads().answer(call)?);
    Ok(Reply::Composed(match response {
        GuardResponse::Own | GuardResponse::HandedOver => composer.outcome(answer)?,
        GuardResponse::AlreadyRan => composer.already_ran(answer)?,
        GuardResponse::Unknown => composer.error(Action::Unknown, text::unknown(call, composer.on_doubt()))?,
        GuardResponse::NotRun => composer.error(Action::NotRun, text::not_run(call))?,
    }))
}

/// What the recording can give back of a call's answer.
enum RecordedAnswer {
    Whole(Answer),
    /// A secret in the answer is gone, so the answer can only be quoted.
    Masked,
    /// The user's rules left only a placeholder.
    Withheld,
    Missing,
}

impl RecordedAnswer {
    fn of(answer: Option<Answer>) -> RecordedAnswer {
        match answer {
            None => RecordedAnswer::Missing,
            Some(answer) if mask::holds_ours(answer.json()) => RecordedAnswer::Masked,
            Some(answer) if text::is_withheld(&answer) => RecordedAnswer::Withheld,
            Some(answer) => RecordedAnswer::Whole(answer),
        }
    }
}

/// What the guard has to say about a result of the server's.
struct Note {
    action: Action,
    text: &'static str,
    /// Without the note, the LLM would believe something false about what has happened.
    changes_meaning: bool,
}

struct Composer<'a> {
    session: &'a Session,
    call: &'a Call,
    response: GuardResponse,
    request: &'a RequestInfo<'a>,
}

impl Composer<'_> {
    /// The server's response to the request's own attempt, unless the guard has something to add to it.
    fn servers_own(&self) -> Result<Option<Reply>, journal::Error> {
        let attempt = guard::passed_attempt(self.call, self.request.index, self.response);
        let Some(attempt) = attempt.filter(|attempt| !self.needs_note(attempt)) else { return Ok(None) };
        let Some(answer) = attempt.answer else {
            return Ok(self.request.can_get_http_error.then_some(Reply::ServersHttpError));
        };
        // The outcome of a task may have come in a notification, which is no answer.
        if !self.call.tasks().is_empty() && !attempt.is_deferred() {
            return Ok(None);
        }
        let is_whole = |message: &WireMessage| {
            let text = String::from_utf8_lossy(&message.bytes);
            !mask::holds_ours(&text) && !journal::placeholder::is_withheld(&text)
        };
        let message = self.session.payloads().wire_message(answer)?.filter(is_whole);
        Ok(message.map(|message| Reply::ServersAnswer(self.request.own_ids.restore_id(message, self.request.id))))
    }

    fn needs_note(&self, attempt: &Attempt) -> bool {
        match attempt.result() {
            Some(Outcome::Success) => self.note().is_some(),
            // An LLM that looks into an error has to know which arguments the error is about.
            Some(Outcome::Unclear(_) | Outcome::Lost(_)) => self.request.was_edited,
            Some(Outcome::Failure(_)) => self.request.was_edited && !attempt.has_http_error,
            _ => false,
        }
    }

    /// The call's outcome, presented as the request's own.
    fn outcome(&self, answer: RecordedAnswer) -> Result<String, journal::Error> {
        let call = self.call;
        let is_done = call.idle_state() == State::Done;
        // An error that came before the effect was found is not the outcome.
        let is_only_verified = is_done && !call.attempts.iter().any(Attempt::succeeded);
        let answer = if is_only_verified { RecordedAnswer::Missing } else { answer };
        match answer {
            RecordedAnswer::Whole(answer) => self.with_any_note(&answer),
            RecordedAnswer::Masked => self.already_ran(answer),
            RecordedAnswer::Withheld => {
                self.own_result(Action::Withheld, self.request.has_output_schema || !is_done, text::withheld(call))
            }
            RecordedAnswer::Missing if is_done => {
                self.own_result(Action::Verified, self.request.has_output_schema, text::verified(self.session, call)?)
            }
            RecordedAnswer::Missing => self.error(Action::Failed, text::failed(call)),
        }
    }

    /// The challenge of a request that may have been meant as a new call.
    fn already_ran(&self, answer: RecordedAnswer) -> Result<String, journal::Error> {
        let call = self.call;
        // A question is no outcome, so it may be put to any request.
        if let (State::NeedsInput, RecordedAnswer::Whole(question)) = (call.idle_state(), answer) {
            return Ok(self.under_clients_id(&question));
        }
        let text = match call.deferred_task().filter(|task| task.phase.is_open()) {
            Some(task) => text::already_accepted(&task.id),
            None => text::already_ran(self.session, call)?,
        };
        self.error(Action::AlreadyRan, text)
    }

    fn note(&self) -> Option<Note> {
        let call = self.call;
        let is_done = call.idle_state() == State::Done;
        let was_edited = self.request.was_edited;
        // A client that was challenged and asked again knows of the earlier attempt.
        let was_resent = is_done && call.attempts.len() > 1 && self.on_doubt() != OnDoubt::Resend;
        let (action, text, changes_meaning) = if is_done && self.response == GuardResponse::HandedOver {
            (Action::HandedOver, text::HANDED_OVER, was_edited)
        } else if was_resent && call.runs().max > 1 {
            (Action::Resent, text::MAY_HAVE_RUN_TWICE, true)
        } else if was_resent {
            (Action::Resent, text::RESENT_AND_RAN_ONCE, was_edited)
        } else if was_edited && (is_done || call.idle_state() == State::Failed) {
            (Action::Edited, text::EDITED, true)
        } else {
            return None;
        };
        Some(Note { action, text, changes_meaning })
    }

    fn with_any_note(&self, answer: &Answer) -> Result<String, journal::Error> {
        let (Some(note), Answer::Result(json)) = (self.note(), answer) else {
            return Ok(self.under_clients_id(answer));
        };
        let Ok(mut result) = parse_object(json) else { return Ok(self.under_clients_id(answer)) };
        let edit = self.edited_arguments()?.map(|arguments| format!(" It ran with these arguments: {arguments}"));
        let text = format!("indoubt: {}{}", note.text, edit.unwrap_or_default());
        let meta = note.action.describe(self.call);
        let is_text_hidden = self.request.shows_only_structured_content
            && result.get("structuredContent").is_some_and(|content| !content.is_null());
        if is_text_hidden && note.changes_meaning {
            let advice = if self.call.idle_state() == State::Done { text::RAN_DESPITE_ERROR } else { "" };
            tool_result::replace_with_error(&mut result, &format!("{text}\n{advice}"), meta);
        } else {
            tool_result::add_note(&mut result, &text, meta);
        }
        Ok(envelope(self.request.id, "result", &serde_json::Value::from(result).to_string()))
    }

    fn under_clients_id(&self, answer: &Answer) -> String {
        let field = if matches!(answer, Answer::Error(_)) { "error" } else { "result" };
        envelope(self.request.id, field, &compact(answer.json()))
    }

    fn error(&self, action: Action, text: String) -> Result<String, journal::Error> {
        self.own_result(action, true, text)
    }

    fn own_result(&self, action: Action, is_error: bool, mut text: String) -> Result<String, journal::Error> {
        if let Some(arguments) = self.edited_arguments()? {
            text += &format!("\nThe operator changed this call, so this is about these arguments: {arguments}");
        }
        let result = OwnResult { text, is_error, meta: action.describe(self.call) };
        Ok(result.to_response(self.request.id, self.request.is_modern))
    }

    fn edited_arguments(&self) -> Result<Option<String>, journal::Error> {
        if !self.request.was_edited {
            return Ok(None);
        }
        Ok(Some(mask::describe_ours(&self.session.payloads().arguments(self.call)?.0)))
    }

    fn on_doubt(&self) -> OnDoubt {
        self.call.client_requests().get(self.request.index).map(|request| request.terms.on_doubt).unwrap_or_default()
    }
}
