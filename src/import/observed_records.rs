//! Puts an observed call into an `observed` record, with an `outcome` record for each thing that became of it.

use super::observed::{Arguments, ObservedCall, Outcome};
use super::tool_use::ToolUse;
use super::{command_exit, guard_words};
use crate::engine::{CommandClass, TraceGaps};
use crate::journal::{self, LinkId, Observed, ObservedOutcome, ReportedOutcomeKind};
use crate::protocol::mcp;
use crate::util::json;

/// The records of one attempt. Each borrows its JSON, and so is passed to a function that writes it.
pub struct AttemptRecords<'a> {
    pub call: &'a ObservedCall,
    pub tool_use: &'a ToolUse,
    pub link: LinkId,
    pub id: &'a str,
}

impl AttemptRecords<'_> {
    /// Whether the call's request has left, or else its first remote write has started.
    pub fn was_sent(&self) -> bool {
        let is_delayed = |class, starts_at_once: bool| class == CommandClass::RemoteWrite && !starts_at_once;
        let parsed = self.tool_use.command.as_ref().map(|command| &command.parsed);
        self.call.was_sent && !parsed.is_some_and(|line| is_delayed(line.class, line.starts_at_once))
    }

    pub fn start<T>(&self, write: impl FnOnce(Observed<'_>) -> T) -> T {
        let AttemptRecords { call, tool_use, link, id } = *self;
        let method = if call.method.is_empty() { mcp::CALL_TOOL } else { &call.method };
        let gaps = TraceGaps {
            arguments: mcp::has_own_arguments(method) && !matches!(call.arguments, Arguments::Exact(_)),
            times: call.started.is_estimate || call.outcomes.iter().any(|(at, _)| at.is_estimate),
            sending: !self.was_sent(),
            frames: true,
            ..TraceGaps::default()
        };
        let arguments = call.arguments.json().map(json::raw);
        let meta = call.meta.as_deref().map(json::raw);
        let is_remote_write = tool_use.class == Some(CommandClass::RemoteWrite);
        write(Observed {
            link,
            id: id.to_owned(),
            call: None,
            source_id: Some(call.source_id.clone()).filter(|source_id| !source_id.is_empty()),
            parent: call.parent.clone(),
            thread: call.thread.clone(),
            method: method.to_owned(),
            name: call.name.clone(),
            arguments: arguments.as_deref().map(|json| journal::Arguments { json, key_at: Vec::new() }),
            meta: meta.as_deref(),
            request: None,
            gaps,
            is_read: tool_use.is_read,
            class: tool_use.class,
            directory: if is_remote_write { call.directory.clone() } else { String::new() },
            rules: None,
        })
    }

    pub fn outcome<T>(&self, outcome: &Outcome, write: impl FnOnce(ObservedOutcome<'_>) -> T) -> T {
        let record = ObservedOutcome {
            link: self.link,
            id: self.id.to_owned(),
            was_sent: self.was_sent(),
            ..ObservedOutcome::default()
        };
        let record = match guard_words::verdict(outcome).filter(|_| !self.call.is_built_in) {
            Some((how, text)) => {
                let was_sent =
                    record.was_sent && !matches!(how, ReportedOutcomeKind::NotSent | ReportedOutcomeKind::AlreadyRan);
                ObservedOutcome { how: Some(how), text: text.into(), was_sent, ..record }
            }
            None => record,
        };
        match outcome {
            Outcome::Result(result) => write(ObservedOutcome { result: Some(&json::raw(result)), ..record }),
            Outcome::Error(error) => write(ObservedOutcome { error: Some(&json::raw(error)), ..record }),
            Outcome::Reported(how, text) => write(ObservedOutcome { how: Some(*how), text: text.clone(), ..record }),
            Outcome::Exited(exit) => {
                let verdict =
                    command_exit::verdict(exit, self.tool_use.command.as_ref().map(|command| &command.parsed));
                let result = match Outcome::text(
                    exit.shown.as_ref().unwrap_or(&exit.output),
                    verdict.how != ReportedOutcomeKind::Success,
                ) {
                    Outcome::Result(result) => Some(json::raw(&result)),
                    _ => None,
                };
                write(ObservedOutcome {
                    result: result.as_deref(),
                    how: Some(verdict.how),
                    text: verdict.text,
                    was_sent: record.was_sent || verdict.has_started,
                    is_possibly_missed: verdict.is_possibly_missed,
                    ..record
                })
            }
        }
    }
}
