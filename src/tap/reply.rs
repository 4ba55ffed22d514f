//! The guard's responses to a client. An LLM reads these, so each says what to do next.

use serde_json::{Value, json};

use super::ambiguous_requests::{self, Fields};
use crate::engine::guard::{GuardResponse, OnDoubt};
use crate::engine::{Call, State, VerifyVerdict};
use crate::journal;
use crate::protocol::mcp::Id;
use crate::secrets::mask;
use crate::session::{Answer, Session};
use crate::util::commands;

/// How much of a lookup's result is quoted as evidence.
const MAX_EVIDENCE_BYTES: usize = 4 << 10;

/// What is known of the request that is being answered.
pub struct RequestInfo<'a> {
    pub id: &'a Id,
    pub is_modern: bool,
    /// A result that we make up cannot be a success then, because it would not fit the schema.
    pub has_output_schema: bool,
    pub was_edited: bool,
    pub on_doubt: OnDoubt,
}

/// The answer to a request. Call this within [`Session::with_reveal`], revealing everything.
pub fn compose(
    session: &Session,
    call: &Call,
    response_kind: GuardResponse,
    info: &RequestInfo<'_>,
) -> Result<String, journal::Error> {
    let answer = session.payloads().answer(call)?;
    let state = call.idle_state();
    let id = call.id;
    let succeeded = call.attempts.iter().any(|attempt| attempt.succeeded());
    let is_plain = call.tries() == 1 && !info.was_edited;
    let note =
        |action: &str| json!({"action": action, "call": id, "key": call.key, "state": state, "runs": call.runs()});
    let edit = if info.was_edited { Some(mask::describe_ours(&session.payloads().arguments(call)?.0)) } else { None };
    let own_result = |action: &str, is_error: bool, text: String| {
        let edit = edit.as_ref().map(|arguments| {
            format!("\nThe operator changed this call, so this is about these arguments: {arguments}")
        });
        info.result(&(text + &edit.unwrap_or_default()), is_error, note(action))
    };

    let is_gone = answer.as_ref().is_some_and(is_withheld);
    // An answer that has lost a secret is not the answer, so it is only quoted.
    let has_lost_secret = answer.as_ref().is_some_and(|answer| mask::holds_ours(answer.json()));
    let response_kind = match response_kind {
        GuardResponse::Own | GuardResponse::HandedOver if has_lost_secret => GuardResponse::AlreadyRan,
        same => same,
    };
    let answer = if is_gone { None } else { answer };
    Ok(match (response_kind, answer) {
        (GuardResponse::Own | GuardResponse::HandedOver, _) if is_gone && (succeeded || state != State::Done) => {
            own_result("withheld", info.has_output_schema || state != State::Done, withheld(call))
        }
        (GuardResponse::Own | GuardResponse::HandedOver, Some(answer))
            if state != State::Done || (succeeded && is_plain) =>
        {
            info.pass(&answer)
        }
        // Other requests have only joined its one attempt.
        (GuardResponse::Own, Some(answer)) if succeeded && call.attempts.len() == 1 && !info.was_edited => {
            info.pass(&answer)
        }
        (GuardResponse::AlreadyRan, Some(answer)) if state == State::NeedsInput && !has_lost_secret => {
            info.pass(&answer)
        }
        // A task's handle, for one, is no outcome, and yet the client knows what to do with it.
        (GuardResponse::Unknown, Some(answer @ Answer::Result(_))) if is_plain && !has_lost_secret => {
            info.pass(&answer)
        }
        (GuardResponse::NotRun, Some(answer @ Answer::Error(_)))
            if call.basis().server && !call.basis().verification && !has_lost_secret =>
        {
            info.pass(&answer)
        }
        (GuardResponse::Own | GuardResponse::HandedOver, Some(answer)) if succeeded => {
            let (action, text) = describe_intervention(call, response_kind);
            let edit = edit.map(|arguments| format!(" It ran with these arguments: {arguments}")).unwrap_or_default();
            info.annotate(&answer, &format!("indoubt: {text}{edit}"), note(action))
        }
        (GuardResponse::Own | GuardResponse::HandedOver, _) => {
            let text = format!(
                "indoubt: This call ran, though its answer was lost. Do not send it again. {}{}",
                why(call),
                evidence(session, call)?
            );
            own_result("verified", info.has_output_schema, text)
        }
        (GuardResponse::AlreadyRan, _) if let Some(task) = call.deferred_task().filter(|task| task.phase.is_open()) => {
            let text = format!(
                "indoubt: An equal call was already accepted, as task {}, and may have run, so this one was not sent. \
                 Check whether it took effect. If you mean to run it once more, send it again.",
                task.id
            );
            own_result("already_ran", true, text)
        }
        (GuardResponse::AlreadyRan, _) => {
            let outcome = outcome(session, call)?;
            let text = format!(
                "indoubt: An equal call already ran, so this one was not sent.{outcome}If you mean to run it once more, send it again."
            );
            own_result("already_ran", true, text)
        }
        (GuardResponse::Unknown, _) => own_result("unknown", true, unknown(call, info.on_doubt)),
        (GuardResponse::NotRun, _) => own_result("not_run", true, not_run(call)),
    })
}

/// The action's name and a sentence for it, for a success that is not simply the answer to this request.
fn describe_intervention(call: &Call, response_kind: GuardResponse) -> (&'static str, &'static str) {
    if response_kind == GuardResponse::HandedOver {
        (
            "handed_over",
            "This request repeats one whose answer you did not get. This is that answer, and the tool was not run again.",
        )
    } else if call.runs().max > 1 {
        ("resent", "An earlier attempt got no answer, so this was sent again. It may have run more than once.")
    } else if call.attempts.len() > 1 {
        ("resent", "An earlier attempt got no answer, so this was sent again with the same key.")
    } else {
        ("edited", "The operator changed this call before approving it.")
    }
}

/// Why a call is in its state, in words that are fit for an LLM.
pub fn why(call: &Call) -> String {
    commands::for_model(&call.explain_idle())
}

/// The sentences that quote how a call ended. Call this within [`Session::with_reveal`], revealing everything.
pub fn outcome(session: &Session, call: &Call) -> Result<String, journal::Error> {
    let is_only_verified = call.idle_state() == State::Done && !call.attempts.iter().any(|attempt| attempt.succeeded());
    Ok(match session.payloads().answer(call)? {
        Some(answer) if !is_only_verified && !is_withheld(&answer) => {
            format!(" Its outcome was:\n{}\n", mask::describe_ours(&answer.readable()))
        }
        _ => format!(" {}{}\n", why(call), evidence(session, call)?),
    })
}

pub fn unknown(call: &Call, on_doubt: OnDoubt) -> String {
    let advice = if on_doubt == OnDoubt::Challenge {
        "Check with a read whether it took effect. If it did not, or if it does no harm to run twice, send it again."
            .into()
    } else {
        format!(
            "Check with a read whether it took effect, and do not get round this with other arguments or tools. \
             Tell the user that call {} is in doubt, since only the user can settle it. \
             Until then an equal call gets this same answer.",
            call.id
        )
    };
    format!(
        "indoubt: The outcome of this call is unknown, and it was not sent again, because it may have run. {} {advice}",
        why(call)
    )
}

/// Whether only a placeholder is left of an answer, which a client must never be given in its place.
pub fn is_withheld(answer: &Answer) -> bool {
    journal::placeholder::is_withheld(answer.json())
}

pub fn withheld(call: &Call) -> String {
    let status = match call.idle_state() {
        State::Done => "This call ran, and was not sent again. Do not repeat it.".into(),
        _ => format!("This call was sent, and was not sent again. {}", why(call)),
    };
    format!("indoubt: {status} Its answer cannot be handed over, because the user's rules did not let it be kept.")
}

pub fn not_run(call: &Call) -> String {
    format!("indoubt: This call did not run. {}", why(call))
}

fn evidence(session: &Session, call: &Call) -> Result<String, journal::Error> {
    let found =
        call.verifications().iter().rfind(|verification| matches!(verification.verdict, VerifyVerdict::Found { .. }));
    let Some(lookup) = found.and_then(|verification| session.call(verification.run.by?)) else {
        return Ok(String::new());
    };
    let seen = match session.payloads().answer(lookup)? {
        Some(answer) if is_withheld(&answer) => return Ok(String::new()),
        answer => answer.map(|answer| mask::describe_ours(&answer.readable())).unwrap_or_default(),
    };
    Ok(format!(" The evidence:\n{}", &seen[..seen.floor_char_boundary(MAX_EVIDENCE_BYTES)]))
}

impl RequestInfo<'_> {
    /// The peer's answer as it came, under the client's id.
    fn pass(&self, answer: &Answer) -> String {
        let field = if matches!(answer, Answer::Error(_)) { "error" } else { "result" };
        envelope(self.id, field, &crate::util::json::compact(answer.json()))
    }

    fn annotate(&self, answer: &Answer, text: &str, note: Value) -> String {
        let mut result = answer.parse_bounded().unwrap_or_default();
        let Some(fields) = result.as_object_mut() else { return self.pass(answer) };
        if let Some(content) = fields.entry("content").or_insert(json!([])).as_array_mut() {
            content.push(json!({"type": "text", "text": text}));
        }
        if let Some(meta) = fields.entry("_meta").or_insert(json!({})).as_object_mut() {
            meta.insert("dev.indoubt/guard".into(), note);
        }
        self.pass(&Answer::Result(result.to_string()))
    }

    pub fn result(&self, text: &str, is_error: bool, note: Value) -> String {
        let mut result = json!({"content": [{"type": "text", "text": text}], "isError": is_error, "_meta": {"dev.indoubt/guard": note}});
        if self.is_modern {
            result["resultType"] = "complete".into();
        }
        envelope(self.id, "result", &result.to_string())
    }
}

pub fn error(id: &Id, code: i64, message: &str) -> String {
    envelope(id, "error", &json!({"code": code, "message": format!("indoubt: {message}")}).to_string())
}

/// What a tapped client is told when the operator cancels its request.
pub fn cancelled(id: &Id) -> String {
    error(id, -32800, "The operator cancelled this call. It may or may not have run.")
}

/// The answers to a message that the guard does not let through.
pub fn refusal(message: &[u8], problem: &str) -> String {
    let text = String::from_utf8_lossy(message);
    let problem = format!("The guard did not send this, because {problem}.");
    let text = crate::protocol::jsonrpc::replace_non_finite(&text).map_or(text, Into::into);
    let text = ambiguous_requests::trim(&text);
    if let Some(Fields { values: [Some(id)], .. }) = Fields::read(text, ["id"]) {
        return error(&Id::of(id), -32600, &problem);
    }
    let ids: Vec<Id> =
        crate::protocol::jsonrpc::Message::parse(text).iter().filter_map(|message| message.id).map(Id::of).collect();
    match &ids[..] {
        [] => error(&Id::null(), -32700, &problem),
        _ => format!("[{}]", ids.iter().map(|id| error(id, -32600, &problem)).collect::<Vec<String>>().join(",")),
    }
}

pub fn envelope(id: &Id, field: &str, json: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{},"{field}":{json}}}"#, id.json())
}
