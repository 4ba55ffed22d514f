//! The tool results that an LLM gets. It acts on these, so each says what to do next.

use std::borrow::Cow;

use serde_json::Value;

use super::rejection::Rejection;
use super::retry_match::Request;
use super::tools::VERIFY;
use crate::engine::guard::{GuardResponse, OnDoubt};
use crate::engine::retry::{Likeness, Match, Response};
use crate::engine::{Call, CallId, State, StopReason, VerifyVerdict};
use crate::journal::{self, ToolOutput};
use crate::protocol::a2a::{message, task};
use crate::protocol::mcp::ToolResult;
use crate::secrets::mask::{self, Reveal};
use crate::session::query::conversation::ToolUse;
use crate::session::{Answer, Session, timestamp};
use crate::util::commands::for_model;
use crate::util::json::exceeds_token_limit;
use crate::util::text::size;

/// A call's outcome, in the kind of response that the guard has chosen.
pub fn outcome(
    session: &Session,
    call: &Call,
    response_kind: GuardResponse,
    request: &Request<'_>,
    max_bytes: usize,
) -> Result<ToolOutput, journal::Error> {
    let id = call.id;
    let state = call.idle_state();
    let why = for_model(&call.explain_idle());
    let is_own = call.target.identity == request.remote.connection.address.identity && call.parent.is_some();
    let is_challenge = call
        .client_requests()
        .last()
        .is_some_and(|request| request.is_open() && request.terms.on_doubt == OnDoubt::Challenge);
    let peer_text = answer_text(session, call, max_bytes)?;
    let mut note = match (response_kind, state) {
        (GuardResponse::Unknown, _) if !call.is_write() => {
            format!("No result came. {why} It only reads, so you may try again.")
        }
        (GuardResponse::Unknown, _) if call.has_active_run() => format!(
            "This was not sent, because an equal call, {id}, is under way in another session. Its outcome is unknown \
             so far. Send this again later to get that outcome."
        ),
        (GuardResponse::Unknown, _) if is_challenge => format!(
            "The outcome of call {id} is unknown: it may have run, so it was not sent again. {why} Check with a tool \
             that reads. If it did not take effect, or if it does no harm to run twice, send it again."
        ),
        (GuardResponse::Unknown, _) => format!(
            "The outcome of call {id} is unknown: it may have run, so it was not sent again. {why} To find out, call \
             {VERIFY} with {{\"call\": \"{id}\"}}, or check with a tool that reads. An equal call gets this same \
             answer until that is settled. Do not get round it with other arguments; tell the user."
        ),
        (GuardResponse::NotRun, _)
            if matches!(
                call.stop_reason(),
                Some(StopReason::Denied | StopReason::Unapproved | StopReason::HoldExpired)
            ) =>
        {
            format!("This call was denied, and did not run. {why} Do not send it again; tell the user.")
        }
        (GuardResponse::NotRun, _) => format!("This call did not run. {why}"),
        (GuardResponse::AlreadyRan, _) => format!(
            "An equal call, {id}, was already made at {:.0}, so this one was not sent. {why} Only if you mean it to \
             run a second time, send it again{}.",
            timestamp(call.opened.wall),
            if request.made_up_key.is_some() { " with another key" } else { "" }
        ),
        (GuardResponse::HandedOver, _) => {
            format!("This repeats call {id}, whose outcome you had not seen. It was not run again. {why}")
        }
        (_, State::Done) if call.attempts.iter().any(|attempt| attempt.succeeded()) || call.task().is_some() => {
            if call.is_write() && call.runs().max > 1 { why } else { String::new() }
        }
        (_, State::Done) => format!("This call ran, though its answer was lost. Do not send it again. {why}"),
        (_, State::NeedsInput) if call.task().is_some() => {
            "To answer, send again with this task's id as `task`.".into()
        }
        (_, State::NeedsInput) => "The tool asks for input, which cannot be given here. It has not finished.".into(),
        _ => {
            if call.is_write() {
                format!("Call {id} failed, which does not mean that nothing happened.")
            } else {
                "This call failed.".into()
            }
        }
    };
    if is_own && !request.fingerprints.contains(&call.request) {
        let (arguments, _) = session.with_reveal(Reveal::MarkedMasks, || session.payloads().arguments(call))?;
        let arguments = clip(&mask::describe_ours(&arguments), max_bytes);
        note = format!("The operator changed this call's arguments to {arguments}. {note}");
    }
    let is_result = state == State::Done || (state == State::NeedsInput && call.task().is_some());
    let is_error = !(is_result && matches!(response_kind, GuardResponse::Own | GuardResponse::HandedOver));
    Ok(ToolOutput { text: join(&note, &peer_text), is_error, guard_response: Some(response_kind), edited: false })
}

/// The challenge or block of a request that is no retry of the `call` that it matches.
pub fn refused(
    session: &Session,
    call: &Call,
    found: &Match,
    response_kind: GuardResponse,
    max_bytes: usize,
) -> Result<ToolOutput, journal::Error> {
    let id = call.id;
    let subject = if found.likeness == Likeness::Equal { "an equal call" } else { "a similar call" };
    let arguments = session.payloads().argument_summary_for_model(call);
    let has_run = if response_kind == GuardResponse::Unknown { "may have run" } else { "was already made" };
    let advice = if found.response == Response::Block {
        "Do not get round this with other arguments; tell the user."
    } else {
        "If you mean this call as well, send it again unchanged."
    };
    let why = for_model(&call.explain_idle());
    let note = format!("This was not sent, because {subject}, {id} ({arguments}), {has_run}. {why} {advice}");
    let text = join(&note, &answer_text(session, call, max_bytes)?);
    Ok(ToolOutput { text, is_error: true, guard_response: Some(response_kind), edited: false })
}

/// The same for an earlier call that may be another user's, of which nothing is shown.
pub fn refused_for_unknown_caller(found: &Match) -> ToolOutput {
    let advice =
        if found.response == Response::Block { "Tell the user." } else { "If you mean this call, send it again." };
    let note = format!(
        "This was not sent, because a call like it may have run, with other credentials that may be the same user's. \
         Check with a tool that reads whether it took effect. {advice}"
    );
    ToolOutput { text: join(&note, ""), is_error: true, guard_response: Some(GuardResponse::Unknown), edited: false }
}

/// The kind of response for a call that will not be worked on any more.
pub fn response_when_idle(call: &Call) -> GuardResponse {
    match call.idle_state() {
        State::InDoubt => GuardResponse::Unknown,
        State::NotRun => GuardResponse::NotRun,
        _ => GuardResponse::AlreadyRan,
    }
}

/// The result that the operator wants the LLM to see, without a note of ours.
pub fn edited(answer: &Answer, response_kind: GuardResponse, max_bytes: usize) -> ToolOutput {
    let text = join("", &clip(&content(answer), max_bytes));
    let is_error = answer.value()["isError"] == true;
    ToolOutput { text, is_error, guard_response: Some(response_kind), edited: true }
}

/// The output of indoubt's own tools about a call.
pub fn verdict(
    session: &Session,
    call: &Call,
    obstacle: Option<String>,
    max_bytes: usize,
) -> Result<ToolOutput, journal::Error> {
    let state = call.idle_state();
    let runs = call.runs();
    let advice = match state {
        State::InDoubt => "Its outcome is still unknown. Do not send it again; tell the user.",
        State::NotRun => "It did not run, so it can be sent again.",
        State::Done => "It ran, so do not send it again.",
        _ => "",
    };
    let obstacle = obstacle
        .map(|text| format!("It could not be verified: {}. ", for_model(&text).trim_end_matches('.')))
        .unwrap_or_default();
    let times = if runs.is_exact() { runs.min.to_string() } else { format!("{} to {}", runs.min, runs.max) };
    let id = call.id;
    let name = call.target.title();
    let state = state.name();
    let why = for_model(&call.explain_idle());
    let note = format!("{obstacle}Call {id} ({name}): state {state}, runs {times}. {why} {advice}");
    Ok(ToolOutput { text: join(&note, &answer_text(session, call, max_bytes)?), ..ToolOutput::default() })
}

/// The output for an LLM's tool call that never became a call.
pub fn rejected(problem: &Rejection) -> ToolOutput {
    ToolOutput {
        text: join(&for_model(&format!("This call was not run, because {problem}.")), ""),
        is_error: true,
        ..ToolOutput::default()
    }
}

pub fn unreadable(call: CallId) -> ToolOutput {
    let note = format!("The outcome of call {call} is unknown, since its recording cannot be read. Nothing was sent.");
    ToolOutput { text: join(&note, ""), is_error: true, guard_response: Some(GuardResponse::Unknown), edited: false }
}

/// The recorded output of a tool call, or else the output for one that was interrupted.
pub fn output_of(tool_call: &ToolUse) -> Cow<'_, ToolOutput> {
    if let Some(result) = &tool_call.result {
        return Cow::Borrowed(result);
    }
    Cow::Owned(match tool_call.served_by {
        None => rejected(&Rejection::Interrupted),
        Some(by) => {
            let note = format!(
                "The conversation was interrupted, so the outcome of this call is unknown. To find out, call {VERIFY} \
                 with {{\"call\": \"{}\"}}.",
                by.call
            );
            ToolOutput {
                text: join(&note, ""),
                is_error: true,
                guard_response: Some(GuardResponse::Unknown),
                edited: false,
            }
        }
    })
}

/// Keeps the start and the end of a text that is over its limit.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(max_bytes / 4 * 3);
    let tail = text.ceil_char_boundary(text.len() - max_bytes / 4);
    format!("{}\n[indoubt: {} left out here]\n{}", &text[..head], size((tail - head) as u64), &text[tail..])
}

/// Our note comes first, where truncation keeps it and no peer's text can seem to lead up to it.
fn join(note: &str, peer_text: &str) -> String {
    match (note.trim(), peer_text.trim().is_empty()) {
        ("", true) => "(no output)".into(),
        ("", false) => peer_text.into(),
        (note, true) => format!("indoubt: {note}"),
        (note, false) => format!("indoubt: {note}\n\n{peer_text}"),
    }
}

/// The peer's answer, or a lookup's evidence if the call ran and its answer was lost.
fn answer_text(session: &Session, call: &Call, max_bytes: usize) -> Result<String, journal::Error> {
    let is_answered = call.attempts.iter().any(|attempt| attempt.succeeded()) || call.task().is_some();
    let found =
        call.verifications().iter().rfind(|verification| matches!(verification.verdict, VerifyVerdict::Found { .. }));
    let lookup = if is_answered { None } else { found.and_then(|verification| session.call(verification.run.by?)) };
    let source = lookup.unwrap_or(call);
    let reveal =
        if session.withheld().lost_secret_in_answer(source)?.is_some() { Reveal::MarkedMasks } else { Reveal::Content };
    let read = |reveal: Reveal| {
        let answer = session.with_reveal(reveal, || session.payloads().answer(source))?;
        Ok::<_, journal::Error>(answer.map(|answer| mask::describe_ours(&content(&answer))))
    };
    let text = match read(reveal)? {
        // The text is recorded, and masking would not find a secret that the cut runs through.
        Some(whole) if whole.len() > max_bytes => read(Reveal::MarkedMasks)?.map(|masked| clip(&masked, max_bytes)),
        whole => whole,
    };
    Ok(text.map(|text| if lookup.is_some() { format!("The evidence:\n{text}") } else { text }).unwrap_or_default())
}

/// An answer as text, exactly as it was written. Images and sounds are only named.
fn content(answer: &Answer) -> String {
    if exceeds_token_limit(answer.json()) {
        return answer.json().to_owned();
    }
    if let Some(result) = answer.a2a_result() {
        let task = result["id"].as_str().map(|id| format!("task: {id} ({})", task::phase_of(&result).predicate()));
        let context = message::context(&result).map(|id| format!("context: {id}"));
        let parts = task.into_iter().chain(context).chain([task::status_text(&result), task::output(&result)]);
        return parts.filter(|part| !part.is_empty()).collect::<Vec<String>>().join("\n");
    }
    let (Answer::Result(_), Some(result)) = (answer, ToolResult::parse(answer.json())) else {
        return answer.json().to_owned();
    };
    let mut parts: Vec<String> = result.content.iter().map(ToolResult::describe).collect();
    // The text usually is the structured result, or the one value that is wrapped in it.
    let is_repeated = |structured: &Value| {
        let wrapped =
            structured.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
        let encodes = |text: &String, value: &Value| {
            value == text || serde_json::from_str(text).is_ok_and(|parsed: Value| parsed == *value)
        };
        parts.iter().any(|text| encodes(text, structured) || wrapped.is_some_and(|inner| encodes(text, inner)))
    };
    if let Some(structured) = result.structured
        && !is_repeated(&structured)
    {
        parts.push(structured.to_string());
    }
    parts.join("\n")
}

/// A write's output in a word or two, unless the write did not run.
pub fn short_outcome(output: &ToolOutput) -> Option<&'static str> {
    match output.guard_response? {
        GuardResponse::NotRun => None,
        GuardResponse::Unknown => Some("outcome unknown"),
        GuardResponse::AlreadyRan => Some("not sent, as it had been made before"),
        GuardResponse::Own | GuardResponse::HandedOver => Some(if output.is_error { "failed" } else { "done" }),
    }
}
