//! Writes an observed call as an `observed` record, with an `outcome` record for each thing that became of it.

use super::event_time::EventTime;
use super::observed::{Arguments, ObservedCall, Outcome, Recorded};
use super::sink::Sink;
use crate::engine::TraceGaps;
use crate::journal::{
    self, AgentSession, BUILT_IN, Event, LinkId, MessagePart, Observed, ObservedMessage, ObservedOutcome,
    ReportedOutcomeKind, ThreadId,
};
use crate::protocol::mcp;
use crate::util::json;

impl Sink {
    /// Records a call to which nothing more will happen.
    pub fn report(&mut self, call: &ObservedCall) {
        self.record_news(call);
    }

    /// Records what has happened to an open call so far. Reporting it again records only what is new.
    pub fn report_open(&mut self, call: &mut ObservedCall) {
        call.recorded = Some(self.record_news(call));
    }

    pub fn report_message(&mut self, at: EventTime, thread: &ThreadId, part: MessagePart) {
        self.record(at, Event::Message(Box::new(ObservedMessage { thread: thread.clone(), part })));
    }

    pub fn report_session(&mut self, at: EventTime, session: AgentSession) {
        self.name_session(&session.id);
        self.record(at, Event::Agent(Box::new(session)));
    }

    fn record_news(&mut self, call: &ObservedCall) -> Recorded {
        let link = self.link(&call.peer, if call.is_built_in { BUILT_IN } else { "mcp" }, "");
        let earlier = call.recorded.unwrap_or_else(|| {
            // A trace's own ids may be missing or repeated, so the calls are numbered.
            self.observed_calls += 1;
            self.record_start(link, &self.observed_calls.to_string(), call);
            Recorded { id: self.observed_calls, outcomes: 0, has_note: false }
        });
        let id = earlier.id.to_string();

        let mut at = call.started;
        if let Some(note) = call.note.as_ref().filter(|_| !earlier.has_note) {
            self.record_outcome(at, link, &id, &Outcome::Reported(ReportedOutcomeKind::Noted, note.clone()));
        }
        for (then, outcome) in call.outcomes.iter().skip(earlier.outcomes) {
            at = at.max(*then);
            self.record_outcome(at, link, &id, outcome);
        }
        Recorded { id: earlier.id, outcomes: call.outcomes.len(), has_note: call.note.is_some() }
    }

    fn record_start(&mut self, link: LinkId, id: &str, call: &ObservedCall) {
        let method = if call.method.is_empty() { mcp::CALL_TOOL } else { &call.method };
        let gaps = TraceGaps {
            arguments: mcp::has_own_arguments(method) && !matches!(call.arguments, Arguments::Exact(_)),
            times: call.started.is_estimate || call.outcomes.iter().any(|(at, _)| at.is_estimate),
            sending: !call.was_sent,
            frames: true,
            ..TraceGaps::default()
        };
        let arguments = call.arguments.json().map(json::raw);
        let meta = call.meta.as_deref().map(json::raw);
        let observed = Observed {
            link,
            id: id.to_owned(),
            source_id: Some(call.source_id.clone()).filter(|source_id| !source_id.is_empty()),
            parent: call.parent.clone(),
            thread: call.thread.clone(),
            method: method.to_owned(),
            name: call.name.clone(),
            arguments: arguments.as_deref().map(|json| journal::Arguments { json, key_at: Vec::new() }),
            meta: meta.as_deref(),
            request: None,
            gaps,
            is_read: call.is_read,
        };
        self.record(call.started, Event::Observed(Box::new(observed)));
    }

    fn record_outcome(&mut self, at: EventTime, link: LinkId, id: &str, outcome: &Outcome) {
        let record = ObservedOutcome { link, id: id.to_owned(), ..ObservedOutcome::default() };
        let body;
        let record = match outcome {
            Outcome::Result(result) => {
                body = json::raw(result);
                ObservedOutcome { result: Some(&*body), ..record }
            }
            Outcome::Exited(exit) => {
                let is_error = exit.is_error || exit.code.is_some_and(|code| code != 0);
                return self.record_outcome(at, link, id, &Outcome::text(&exit.output, is_error));
            }
            Outcome::Error(error) => {
                body = json::raw(error);
                ObservedOutcome { error: Some(&*body), ..record }
            }
            Outcome::Reported(how, text) => ObservedOutcome { how: Some(*how), text: text.clone(), ..record },
        };
        self.record(at, Event::Outcome(record));
    }
}
