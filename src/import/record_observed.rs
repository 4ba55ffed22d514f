//! Gives a sink the calls and the messages that an importer reports.

use super::event_time::EventTime;
use super::observed::{ObservedCall, Outcome, Recorded};
use super::observed_records::AttemptRecords;
use super::sink::Sink;
use super::tool_use::{self, Command, ToolUse};
use crate::journal::{
    AgentSession, BUILT_IN, Event, MessagePart, Observed, ObservedMessage, ObservedOutcome, ReportedOutcomeKind,
    ThreadId,
};

/// How much of a session's first prompt its heading keeps.
const MAX_HEADING_BYTES: usize = 500;

impl Sink {
    /// Records a call to which nothing more will happen.
    pub fn report(&mut self, call: &ObservedCall) {
        self.record_news(call);
    }

    /// Records what has happened to an open call so far. Reporting it again records only what is new.
    pub fn report_open(&mut self, call: &mut ObservedCall) {
        call.recorded = self.record_news(call);
    }

    /// Records a part of the conversation, unless that is an empty text.
    pub fn report_message(&mut self, at: EventTime, thread: &ThreadId, part: MessagePart) {
        use MessagePart::{Notice, Prompt, Text, Thinking};
        let heading = &mut self.excerpt.heading;
        match &part {
            Prompt { text } | Text { text } | Thinking { text } | Notice { text } if text.trim().is_empty() => return,
            Prompt { text } if thread.is_main() && !heading.has_prompt() => {
                let start = &text[..text.floor_char_boundary(MAX_HEADING_BYTES)];
                // Half of a secret would not be recognised, and so not be masked.
                let is_in_cut_word = |character: char| start.len() < text.len() && character.is_ascii_graphic();
                heading.first_prompt = start.trim_end_matches(is_in_cut_word).trim().to_owned();
            }
            _ => {}
        }
        if at.time.0 > 0 && heading.started.is_none() {
            heading.started = jiff::Timestamp::from_microsecond(at.time.0).ok();
        }
        self.record(at, Event::Message(Box::new(ObservedMessage { thread: thread.clone(), part })));
    }

    pub fn report_session(&mut self, at: EventTime, session: AgentSession) {
        self.name_session(&session.id);
        if self.excerpt.heading.directory.is_empty() {
            self.excerpt.heading.directory = session.directory.clone();
        }
        self.record(at, Event::Agent(Box::new(session)));
    }

    fn record_news(&mut self, call: &ObservedCall) -> Option<Recorded> {
        if !self.is_recording() {
            self.excerpt.calls.push(call.clone());
            return None;
        }
        let recorded =
            |id| Recorded { id, outcomes: call.outcomes.len(), has_note: call.note.is_some(), was_sent: call.was_sent };
        if let Some(earlier) = call.recorded
            && (earlier.outcomes, earlier.has_note) == (call.outcomes.len(), call.note.is_some())
        {
            return Some(earlier);
        }
        let link = self.link(&call.peer, if call.is_built_in { BUILT_IN } else { "mcp" }, "");
        // A trace's own ids may be missing or repeated, so the calls are numbered.
        self.observed_calls += u64::from(call.recorded.is_none());
        let earlier =
            call.recorded.unwrap_or(Recorded { outcomes: 0, has_note: false, ..recorded(self.observed_calls) });
        let tool_use = ToolUse::of(call);
        let records = AttemptRecords { call, tool_use: &tool_use, link, id: &earlier.id.to_string() };
        if call.recorded.is_none() {
            let identity = tool_use.command.as_ref().and_then(Command::identity);
            let request = identity.map(|identity| tool_use::fingerprint(self.identity(link), &identity));
            records.start(|start| self.record(call.started, Event::Observed(Box::new(Observed { request, ..start }))));
        }

        let note = call.note.clone().filter(|_| !earlier.has_note);
        let note = note.map(|note| (call.started, Outcome::Reported(ReportedOutcomeKind::Noted, note)));
        let is_known_sent = earlier.was_sent && records.was_sent();
        let mut at = call.started;
        for (then, outcome) in note.iter().chain(call.outcomes.iter().skip(earlier.outcomes)) {
            at = at.max(*then);
            records.outcome(outcome, |record| {
                self.record(
                    at,
                    Event::Outcome(ObservedOutcome { was_sent: record.was_sent && !is_known_sent, ..record }),
                );
            });
        }
        Some(recorded(earlier.id))
    }
}
