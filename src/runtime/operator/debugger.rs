//! The operator's commands to a live session, and resuming a call that is paused at a breakpoint.

use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::approval::apply_edit;
use super::request::{Edit, SessionCommand};
use crate::engine::{Call, PausePoint};
use crate::journal::{Arguments, Event, Resume};
use crate::runtime::arguments::unmask_edit;
use crate::runtime::breakpoints;
use crate::runtime::error::Error;
use crate::runtime::live_session::LiveSession;
use crate::secrets::mask::Reveal;
use crate::session::Answer;

/// Where a session pauses next, after a call is resumed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// At the next call or result.
    Step,
    /// At the next breakpoint.
    Continue,
}

/// Carries out a command to the session. Returns the message for the operator.
pub fn handle_command(live: &LiveSession, command: SessionCommand) -> Result<String, Error> {
    let recorder = &live.recorder;
    recorder.catch_up()?;
    let is_plain_tap = recorder.session().state.is_tap && !recorder.session().state.is_guard;
    if is_plain_tap && !matches!(command, SessionCommand::Faults(_)) {
        return Err(Error::Refused("a plain tap holds nothing back; start it with --guard".into()));
    }
    let summary = match command {
        SessionCommand::Faults(rules) => {
            let tap = live.tap.borrow().clone();
            return tap.ok_or_else(|| Error::Refused("only a tap injects faults".into()))?.set_faults(&rules);
        }
        SessionCommand::Breakpoints(breakpoints) => {
            breakpoints::set(recorder, breakpoints)?;
            "breakpoints set"
        }
        SessionCommand::Pause => {
            breakpoints::set_stepping(recorder, true)?;
            "it stops at the next call or result"
        }
        SessionCommand::Continue => {
            breakpoints::set_stepping(recorder, false)?;
            let paused: Vec<Call> = recorder.session().paused_calls().cloned().collect();
            for call in &paused {
                resume(live, call, None, Pace::Continue)?;
            }
            "it goes on"
        }
    };
    Ok(format!("session {}: {summary}", recorder.session().id()))
}

/// Resumes a paused call, with the operator's edit if there is one.
pub fn resume(live: &LiveSession, call: &Call, edit: Option<Edit>, pace: Pace) -> Result<&'static str, Error> {
    let refuse = |problem: &str| Err(Error::Refused(format!("call {} {problem}", call.id)));
    let mut resume = Resume { call: call.id, request: call.request, arguments: None, result: None };
    let json;
    let summary = match (call.paused(), edit) {
        (None, _) => return refuse("is not stopped at a breakpoint"),
        (Some(_), None) => "it goes on",
        (Some(PausePoint::Call), Some(Edit::Result(_))) => {
            return refuse("has not been sent, and has no result to edit");
        }
        (Some(PausePoint::Result), Some(Edit::Arguments(_))) => {
            return refuse("has been sent; edit its result instead");
        }
        (Some(PausePoint::Call), Some(Edit::Arguments(arguments))) => {
            let key_at;
            (json, key_at, resume.request) = apply_edit(live, call, arguments)?;
            resume.arguments = Some(Arguments { json: &json, key_at });
            "it goes on with new arguments"
        }
        (Some(PausePoint::Result), Some(_)) if call.is_send() && live.tap.borrow().is_some() => {
            return refuse("has a task that its agent can ask for by itself, so its result cannot be edited");
        }
        (Some(PausePoint::Result), Some(Edit::Result(text))) => {
            let session = live.recorder.session();
            let original = session.with_reveal(Reveal::MarkedMasks, || session.payloads().answer(call))?;
            let result = unmask_edit(as_result(text), original.as_ref().map_or("", Answer::json), Reveal::Everything);
            json = to_raw_value(&result?).expect("a value can be serialised");
            resume.result = Some(&json);
            "it goes on with the new result"
        }
    };
    breakpoints::set_stepping(&live.recorder, pace == Pace::Step)?;
    live.recorder.record(Event::Resume(resume))?;
    Ok(summary)
}

/// A whole result of a tool or an A2A peer stays as it is, and anything else becomes a tool's content.
fn as_result(text: String) -> Value {
    let content = json!([{"type": "text", "text": text}]);
    match crate::util::json::parse_object(&text).map(Value::Object) {
        Ok(whole) if whole["content"].is_array() || crate::protocol::a2a::task::is_result(&whole) => whole,
        Ok(structured) => json!({"content": content, "structuredContent": structured}),
        Err(_) => json!({"content": content}),
    }
}
