//! Breakpoints: where a session's calls stop, and how they go on.

use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use crate::engine::{Call, CallIndex, PausePoint};
use crate::journal::{self, Arguments, Breakpoints, Event, Paused, Resume};
use crate::runtime::driver::arguments::unmask_edit;
use crate::runtime::{Error, LiveSession, Recorder, is_replayable};
use crate::secrets::mask::Reveal;
use crate::session::{Answer, Filter};
use crate::util::json::Object;

/// The most breakpoints of each kind.
const MAX_BREAKPOINTS: usize = 64;

/// What an operator can ask of a live session as a whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionCommand {
    /// Replaces its breakpoints.
    Breakpoints(Breakpoints),
    /// Stops at the next call or result.
    Pause,
    /// Lets every paused call go, and stops again only at a breakpoint.
    Continue,
    /// Replaces a tap's fault rules.
    Faults(Vec<String>),
}

/// What the operator puts in place of a paused call's own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Arguments(Object),
    /// A whole result as JSON, or any other text for the result to hold.
    Result(String),
}

impl Recorder {
    /// Pauses a call at this point if a breakpoint says so. Returns whether it is paused.
    pub fn check_breakpoint(&self, index: CallIndex, point: PausePoint) -> Result<bool, journal::Error> {
        let session = self.session();
        let call = self.call(index);
        let Breakpoints { calls, results, stepping } = &session.state.breakpoints;
        let is_debugged = call.is_step || !call.client_requests().is_empty();
        let is_cancelled = session.state.group_of(index).is_some_and(|group| self.is_cancelled(group));
        if !is_debugged || is_cancelled || !is_replayable(&call) || call.paused().is_some() {
            return Ok(call.paused().is_some());
        }
        let matches = |filter: &&String| filter.parse().is_ok_and(|filter: Filter| filter.matches(&session, &call));
        let filters = if point == PausePoint::Call { calls } else { results };
        let by = filters.iter().find(matches).map(|filter| filter.as_str().into());
        if by.is_none() && !stepping {
            return Ok(false);
        }
        let paused = Paused { call: call.id, point, by };
        drop((session, call));
        self.record(Event::Pause(paused)).map(|_| self.call(index).paused().is_some())
    }

    /// Shows the operator the result of a call that is idle, if a breakpoint says so. Returns what
    /// they want passed on in its place, if anything.
    pub async fn review_result(&self, index: CallIndex) -> Result<Option<Answer>, journal::Error> {
        if self.check_breakpoint(index, PausePoint::Result)? {
            self.until(|session| session.calls()[index].paused().is_none()).await?;
        }
        self.session().edited_result(&self.call(index))
    }

    pub fn set_breakpoints(&self, breakpoints: Breakpoints) -> Result<(), Error> {
        for filters in [&breakpoints.calls, &breakpoints.results] {
            if filters.len() > MAX_BREAKPOINTS {
                return Err(Error::Refused(format!("that is over {MAX_BREAKPOINTS} breakpoints; clear some first")));
            }
            filters.iter().try_for_each(|filter| filter.parse::<Filter>().map(drop)).map_err(Error::Refused)?;
        }
        if breakpoints != self.session().state.breakpoints {
            self.record(Event::Breakpoints(breakpoints))?;
            self.breakpoints_changed.notify_waiters();
        }
        Ok(())
    }

    fn set_stepping(&self, stepping: bool) -> Result<(), Error> {
        let breakpoints = Breakpoints { stepping, ..self.session().state.breakpoints.clone() };
        self.set_breakpoints(breakpoints)
    }
}

impl LiveSession {
    /// Returns what to tell the operator.
    pub fn handle_command(&self, command: SessionCommand) -> Result<String, Error> {
        let recorder = &self.recorder;
        recorder.catch_up()?;
        let is_plain_tap = recorder.session().state.is_tap && !recorder.session().state.is_guard;
        if is_plain_tap && !matches!(command, SessionCommand::Faults(_)) {
            return Err(Error::Refused("a plain tap holds nothing back; start it with --guard".into()));
        }
        let summary = match command {
            SessionCommand::Faults(rules) => {
                let tap = self.tap.borrow().clone();
                return tap.ok_or_else(|| Error::Refused("only a tap injects faults".into()))?.set_faults(&rules);
            }
            SessionCommand::Breakpoints(breakpoints) => {
                recorder.set_breakpoints(breakpoints).map(|()| "breakpoints set")?
            }
            SessionCommand::Pause => recorder.set_stepping(true).map(|()| "it stops at the next call or result")?,
            SessionCommand::Continue => {
                recorder.set_stepping(false)?;
                let paused: Vec<Call> = recorder.session().paused_calls().cloned().collect();
                paused.iter().try_for_each(|call| self.resume(call, None, false).map(drop))?;
                "it goes on"
            }
        };
        Ok(format!("session {}: {summary}", recorder.session().id()))
    }

    /// Lets a paused call go. If the operator `steps`, the next call or result stops too.
    pub fn resume(&self, call: &Call, edit: Option<Edit>, steps: bool) -> Result<&'static str, Error> {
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
                (json, key_at, resume.request) = self.apply_edit(call, arguments)?;
                resume.arguments = Some(Arguments { json: &json, key_at });
                "it goes on with new arguments"
            }
            (Some(PausePoint::Result), Some(_)) if call.is_send() && self.tap.borrow().is_some() => {
                return refuse("has a task that its agent can ask for by itself, so its result cannot be edited");
            }
            (Some(PausePoint::Result), Some(Edit::Result(text))) => {
                let session = self.recorder.session();
                let original = session.with_reveal(Reveal::MarkedMasks, || session.answer(call))?;
                let result =
                    unmask_edit(as_result(text), original.as_ref().map_or("", Answer::json), Reveal::Everything);
                json = to_raw_value(&result.map_err(Error::Refused)?).expect("a value can be serialised");
                resume.result = Some(&json);
                "it goes on with the new result"
            }
        };
        self.recorder.set_stepping(steps)?;
        self.recorder.record(Event::Resume(resume))?;
        Ok(summary)
    }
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
