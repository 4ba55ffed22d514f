//! Lets the client's user settle the doubt that blocks a tool call, through MCP elicitation.
//!
//! A legacy client gets an `elicitation/create` request while its call waits. A modern client gets an
//! `input_required` result, and sends the call again with the answer. In both cases the answer is recorded as a
//! resolution, and the matcher then judges the request again. Nothing here sends a write, or involves the server.

mod doubt;
mod form;
mod prompt;
mod questions;

use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::oneshot;

use super::Guard;
use super::refusal::{self, Refusal};
use super::request::{GuardedRequest, RequestKind};
use super::write::{Handled, KEEP_ALIVE};
use crate::engine::guard::{self, GuardResponse};
use crate::engine::{Call, CallId, Caller, actions};
use crate::journal::{ClientRequestStep, Event, Frame, Note};
use crate::runtime::Error;
use crate::session::Session;
use crate::tap::question_id::QuestionId;
use crate::tap::session::TapSession;
use crate::util::json::{Object, parse_bounded};
use doubt::{Doubt, Doubts};
use form::Choice;
use questions::{Awaited, ServerInput};
pub use questions::{Questions, RoundAnswer};

/// How long a request waits for the user's answer.
const MAX_WAIT: Duration = Duration::from_secs(300);
/// The same, for a client whose timeout is not known and that takes no progress.
const MAX_SILENT_WAIT: Duration = Duration::from_secs(55);
/// With less than this left of the client's time, the question is kept for a later retry.
const MIN_WAIT: Duration = Duration::from_secs(1);
/// How often a waiting request looks at whether its doubt is still open, and its client still there.
const CHECK_PAUSE: Duration = Duration::from_millis(200);

/// A recording has this in place of a question's text, since its rules on what to withhold cannot see into prose.
const UNRECORDED_PROMPT: &str = "(not recorded, because it quotes the call's arguments)";

pub(super) enum Asked {
    Handled(Handled),
    /// The result that asks a modern client for the user's answer. It has been recorded.
    InputRequired(String),
}

/// Takes one tool call through the guard, and asks the client's user before the call is blocked.
pub(super) struct Asker<'a> {
    pub guard: &'a Guard,
    pub session: &'a TapSession,
    pub request: &'a GuardedRequest<'a>,
    /// The request's parameters, without any round of the guard's own.
    pub params: &'a Object,
    pub is_modern: bool,
}

impl Guard {
    /// Handles a legacy client's response to a question. Only a proxy has a `sender`.
    pub fn receive_answer(&self, response: &[u8], sender: Option<&Caller>) {
        let text = String::from_utf8_lossy(response);
        self.requests.record_frame(&text, |frame| Event::Ask(frame));
        let response: Value = parse_bounded(&text).unwrap_or_default();
        self.questions.receive_response(&response, sender);
    }
}

impl Asker<'_> {
    pub async fn handle(&self, answer: RoundAnswer) -> Asked {
        let failed = |error: Error| Asked::Handled(self.guard.internal_error(self.request.pending, &error.summary()));
        self.try_handle(answer).await.unwrap_or_else(failed)
    }

    async fn try_handle(&self, answer: RoundAnswer) -> Result<Asked, Error> {
        let Asker { guard, session, request, .. } = *self;
        match answer {
            RoundAnswer::Absent => {}
            RoundAnswer::Stale => return Ok(Asked::Handled(self.refuse_stale_answer())),
            RoundAnswer::Given { doubt, choice, .. } => {
                self.settle(doubt, choice).await?;
                self.forbid_passing(doubt).await?;
            }
        }
        // Each doubt is asked about only once, so this ends.
        loop {
            let handled = guard.handle(session, request).await;
            let Some((doubt, prompt)) = self.doubt_to_ask_about(&handled).await else {
                return Ok(Asked::Handled(handled));
            };
            if self.is_modern {
                return Ok(self.ask_in_result(doubt, &prompt)?.map_or(Asked::Handled(handled), Asked::InputRequired));
            }
            let is_asked = self.ask_by_request(doubt, &prompt).await?;
            if request.pending.has_left() {
                return Ok(Asked::Handled(Handled::Gone));
            }
            if !is_asked || self.doubts().is_open(doubt).await.unwrap_or(true) {
                return Ok(Asked::Handled(handled));
            }
            // The request is matched afresh, and may then belong to another call.
            request.pending.attachment.set(None);
            self.forbid_passing(doubt).await?;
            if !self.is_client_waiting() {
                let text = "The doubt about the earlier call is settled. This call was not sent, because its client \
                            seemed to have stopped waiting. Send it again.";
                return Ok(Asked::Handled(Handled::Rejected(Refusal::new(GuardResponse::NotRun, text))));
            }
        }
    }

    /// The doubt that blocks the request and the text about it, if the user can be asked.
    async fn doubt_to_ask_about(&self, handled: &Handled) -> Option<(Doubt, String)> {
        let request = self.request;
        let can_ask = request.kind == RequestKind::Write
            && request.pending.client().can_elicit
            && (self.is_modern || (request.pending.takes_requests.get() && self.time_to_answer() >= MIN_WAIT))
            && self.is_client_waiting()
            // At a breakpoint the operator has seen this very block, and may have edited the result.
            && !request.was_reviewed.get();
        if !can_ask {
            return None;
        }
        let describe = |holder: &Session, call: &Call| {
            let doubt = Doubt::of(call).filter(|_| actions::can_be_put_to_user(call))?;
            Some((doubt, prompt::describe(&self.session.recorder, holder, call, request).ok()?))
        };
        // If the call cannot be read, the block stands as it does for a client that cannot ask.
        self.doubts().read(self.blocking_call(handled)?, describe).await.ok()?
    }

    /// The call of the request's own caller that blocks the request.
    fn blocking_call(&self, handled: &Handled) -> Option<CallId> {
        match handled {
            Handled::Rejected(Refusal { response: GuardResponse::Unknown, call, challenged, .. }) => {
                call.filter(|_| challenged.is_empty())
            }
            Handled::Respond { call, response_kind: GuardResponse::Unknown } => {
                let (id, request_index) = self.request.pending.attachment.get()?;
                guard::is_blocked_retry(&self.session.recorder.call(*call), request_index).then_some(id)
            }
            _ => None,
        }
    }

    /// Returns the result that asks a modern client, unless the doubt has had its question.
    fn ask_in_result(&self, doubt: Doubt, prompt: &str) -> Result<Option<String>, Error> {
        let GuardedRequest { pending, fingerprint, round, .. } = *self.request;
        let id = ServerInput::of(self.params, round)
            .and_then(|input| self.add_question(doubt, Awaited::NextRound(fingerprint, input)));
        let Some(id) = id else { return Ok(None) };
        self.record_question(doubt, &form::input_required(&pending.id, &id, UNRECORDED_PROMPT))?;
        Ok(Some(form::input_required(&pending.id, &id, prompt)))
    }

    /// Asks a legacy client, and records its answer. Returns false if the doubt has had its question.
    async fn ask_by_request(&self, doubt: Doubt, prompt: &str) -> Result<bool, Error> {
        let pending = self.request.pending;
        let (sender, answer) = oneshot::channel();
        let Some(id) = self.add_question(doubt, Awaited::Response(sender)) else { return Ok(false) };
        self.record_question(doubt, &form::request(&id, UNRECORDED_PROMPT))?;
        pending.send_notification(&form::request(&id, prompt));
        self.guard.requests.record_step(pending, ClientRequestStep::Delivered)?;
        match self.wait_for_answer(doubt, answer).await {
            Ok(choice) => self.settle(doubt, choice).await?,
            Err(withdrawal) => {
                let cancellation = form::cancellation(&id, &withdrawal.to_string());
                self.record_frame(doubt, &cancellation)?;
                pending.send_notification(&cancellation);
                self.note(doubt, format!("the question to the agent's user was withdrawn, because {withdrawal}"))?;
                // A proxy passes notifications on only while their request is unanswered.
                tokio::task::yield_now().await;
            }
        }
        Ok(true)
    }

    async fn wait_for_answer(&self, doubt: Doubt, mut answer: oneshot::Receiver<Choice>) -> Result<Choice, Withdrawal> {
        let deadline = tokio::time::sleep(self.time_to_answer());
        let mut deadline = std::pin::pin!(deadline);
        let mut last_keep_alive = Instant::now();
        loop {
            tokio::select! {
                biased;
                choice = &mut answer => return choice.map_err(|_| Withdrawal::Unanswered),
                () = &mut deadline => return Err(Withdrawal::Unanswered),
                () = tokio::time::sleep(CHECK_PAUSE) => {}
            }
            if !self.is_client_waiting() {
                return Err(Withdrawal::ClientLeft);
            }
            // An index that is busy now is read again at the next turn, and before any answer is recorded.
            if !self.doubts().is_open(doubt).await.unwrap_or(true) {
                return Err(Withdrawal::Settled);
            }
            if last_keep_alive.elapsed() >= KEEP_ALIVE {
                last_keep_alive = Instant::now();
                self.request.pending.keep_alive("Waiting for the user to say whether the earlier call ran");
            }
        }
    }

    /// How long the request can still wait, so that its client gets the block before its own timeout.
    fn time_to_answer(&self) -> Duration {
        let GuardedRequest { pending, rules, budget, .. } = self.request;
        let rules = &rules.rules;
        let client_wait = rules.client_timeout.or(rules.profile_timeout).map(|_| rules.retry_wait());
        let is_kept_waiting = client_wait.is_some() || pending.requester.token.is_some();
        let limit = if is_kept_waiting { MAX_WAIT } else { MAX_SILENT_WAIT };
        let left = |total: Duration| total.saturating_sub(pending.received_at.elapsed());
        client_wait.into_iter().chain(*budget).map(left).fold(limit, Duration::min)
    }

    fn is_client_waiting(&self) -> bool {
        let pending = self.request.pending;
        !pending.has_left() && !pending.may_have_left.get() && !self.guard.is_hung_up.get()
    }

    /// Records the user's answer. One that cannot be recorded leaves the block in place.
    async fn settle(&self, doubt: Doubt, choice: Choice) -> Result<(), Error> {
        match self.doubts().settle(doubt, choice).await {
            Ok(()) if choice == Choice::Undecided => {
                self.note(doubt, "the agent's user was asked whether it ran, and did not say".into())
            }
            Ok(()) => Ok(()),
            Err(error) => {
                self.note(doubt, format!("the answer of the agent's user was not recorded: {}", error.summary()))
            }
        }
    }

    /// Keeps the request from passing as a new call, unless the call that it repeats is now known not to have run.
    ///
    /// A person may take so long to answer that the matcher no longer finds a similar call recent enough to count.
    async fn forbid_passing(&self, doubt: Doubt) -> Result<(), Error> {
        let refusal = self.doubts().read(doubt.call, |_, call| refusal::after_question(call)).await?;
        self.request.instead_of_passing.set(refusal);
        Ok(())
    }

    /// A round that is sent twice is never a new call, so it must not pass as one.
    fn refuse_stale_answer(&self) -> Handled {
        self.guard.requests.record_frame(self.request.text, |frame| Event::Ask(frame));
        let text = "This request was not sent, because it answers a question of the guard's that is not open. \
                    The call may have run. Check with a read whether it took effect before you send it again.";
        Handled::Rejected(Refusal::new(GuardResponse::Unknown, text))
    }

    fn add_question(&self, doubt: Doubt, awaited: Awaited) -> Option<QuestionId> {
        self.guard.questions.add(doubt, self.request.connection.caller(), awaited)
    }

    /// Ends the request's part in its call, so that the call stays in doubt and the operator can still resolve it.
    fn record_question(&self, doubt: Doubt, frame: &str) -> Result<(), Error> {
        self.record_frame(doubt, frame)?;
        Ok(self.guard.requests.record_step(self.request.pending, ClientRequestStep::Told(GuardResponse::Unknown))?)
    }

    fn record_frame(&self, doubt: Doubt, text: &str) -> Result<(), Error> {
        let TapSession { recorder, link, .. } = self.session;
        let call = self.own_call(doubt);
        recorder.record_frame(*link, text.as_bytes(), |frame| Event::Tell(Frame { call, ..frame }))?;
        Ok(())
    }

    fn note(&self, doubt: Doubt, text: String) -> Result<(), Error> {
        let note = Note { peer: self.session.address.identity, call: self.own_call(doubt), text };
        self.session.recorder.record(Event::Note(note))?;
        Ok(())
    }

    /// A record can name only a call of its own session.
    fn own_call(&self, doubt: Doubt) -> Option<CallId> {
        self.session.recorder.session().call(doubt.call).map(|call| call.id)
    }

    fn doubts(&self) -> Doubts<'_> {
        Doubts { session: self.session, writes: &self.guard.writes }
    }
}

/// Why a question to a legacy client ended with no answer.
#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Withdrawal {
    #[error("no answer came in time")]
    Unanswered,
    #[error("the client stopped waiting for its call")]
    ClientLeft,
    #[error("the doubt was settled in another way")]
    Settled,
}
