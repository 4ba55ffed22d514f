//! Reads arguments and answers from the recording, when someone asks for them.

use serde_json::value::RawValue;

use super::answer::Answer;
use super::own_tool::OwnTool;
use super::protocol;
use crate::config::rules::compensate::CallTemplate;
use crate::engine::{Call, CallIndex, Digest, MessageRef, RecordRef, Task};
use crate::journal::{self, Event, Record, Shape};
use crate::protocol::jsonrpc::{texts_of, with_message};
use crate::protocol::mcp::key::KeyPath;
use crate::protocol::mcp::observed;
use crate::protocol::wire_message::WireMessage;
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;
use crate::util::text::truncate;

/// The arguments of a call from a trace that does not hold them.
const UNKNOWN: &str = "null";

/// How many columns of a call's arguments an LLM is reminded of.
const MAX_SUMMARY_WIDTH: usize = 300;

/// The arguments and answers of a session's calls.
#[derive(Clone, Copy)]
pub struct Payloads<'a> {
    pub(in crate::session) session: &'a Session,
}

impl Payloads<'_> {
    /// A call's arguments as JSON, as they were or will be sent, and where they carry its key.
    pub fn arguments(self, call: &Call) -> Result<(String, KeyPath), journal::Error> {
        let arguments = self.session.rows().read(call.arguments, |record| {
            let is_request = matches!(record.event, Event::Send(_) | Event::Ask(_) | Event::Observed(_));
            let (json, key_at) = arguments_in(record.event, call)?;
            let is_unknown = is_request && call.gaps.arguments && json == "{}";
            Some((if is_unknown { UNKNOWN.to_owned() } else { json }, key_at))
        })?;
        Ok(arguments.unwrap_or_else(|| ("{}".into(), KeyPath::new())))
    }

    /// A call's arguments in a few words.
    pub fn argument_summary(self, call: &Call) -> String {
        self.argument_summary_with(call, |json| json)
    }

    /// A short [`Payloads::argument_summary`] for an LLM, with words in place of secrets.
    ///
    /// What an LLM is told is recorded, and masking could not find a secret in a summary as it does in JSON.
    pub fn argument_summary_for_model(self, call: &Call) -> String {
        let summarize = || self.argument_summary_with(call, |json| mask::describe_ours(&json));
        truncate(&self.session.with_reveal(Reveal::MarkedMasks, summarize), MAX_SUMMARY_WIDTH)
    }

    /// Like [`Payloads::argument_summary`], for the arguments as `edit` leaves them.
    pub fn argument_summary_with(self, call: &Call, edit: impl FnOnce(String) -> String) -> String {
        let Ok((json, key_at)) = self.arguments(call) else { return String::new() };
        if json == UNKNOWN && call.gaps.arguments {
            return "(arguments unknown)".into();
        }
        let json = edit(json);
        let summary = OwnTool::of(self.session, call, &json).and_then(|tool| tool.summary());
        let summary = summary.or_else(|| protocol::reader_of(call).summarize(call, &json));
        summary.unwrap_or_else(|| crate::util::json::brief(&json, &key_at))
    }

    /// The whole command, path or task of a call of a coding agent's own tool, with a label for it.
    pub fn subject(self, call: &Call) -> Result<Option<(&'static str, String)>, journal::Error> {
        Ok(OwnTool::of(self.session, call, &self.arguments(call)?.0).and_then(|tool| tool.subject()))
    }

    /// The peer's final answer to a call, once there is one.
    pub fn answer(self, call: &Call) -> Result<Option<Answer>, journal::Error> {
        let Some(message) = call.answer() else { return Ok(None) };
        protocol::reader_of(call).answer(self.session, call, message)
    }

    /// The arguments of a request that a guard refused because of a call, which may be in another session.
    pub fn refused_arguments(self, earlier: &Call, frame: RecordRef) -> Result<Option<String>, journal::Error> {
        let request = Call::new(earlier.id, earlier.target.clone(), frame, Digest::default(), earlier.opened);
        self.session.rows().read(frame, |record| Some(arguments_in(record.event, &request)?.0))
    }

    /// The compensation that a playbook gave for one of its steps.
    pub fn compensation(self, index: CallIndex) -> Result<Option<CallTemplate>, journal::Error> {
        let read = |record: Record<'_>| if let Event::Undo(undo) = record.event { Some(undo.by) } else { None };
        let rows = self.session.rows().about(index).rev();
        rows.map(|row| self.session.rows().read(RecordRef(row as u32), read)).find_map(Result::transpose).transpose()
    }

    /// The result that the operator passed on in place of a call's own.
    pub fn edited_result(self, call: &Call) -> Result<Option<Answer>, journal::Error> {
        let read = |record: Record<'_>| match record.event {
            Event::Resume(resume) => resume.result.map(|result| Answer::Result(result.get().to_owned())),
            _ => None,
        };
        call.edited_result().map_or(Ok(None), |record_ref| self.session.rows().read(record_ref, read))
    }

    /// One JSON-RPC response, such as that to an earlier attempt.
    pub fn reply(self, (record_ref, batch_index): MessageRef) -> Result<Option<Answer>, journal::Error> {
        self.session.rows().read(record_ref, |record| {
            let answer = |result: Option<&RawValue>, error: Option<&RawValue>| {
                let error = error.map(|error| Answer::Error(error.get().to_owned()));
                error.or(result.map(|result| Answer::Result(result.get().to_owned())))
            };
            match &record.event {
                Event::Recv(frame) => {
                    // A task can end in a notification.
                    with_message(frame, batch_index, |message| answer(message.result.or(message.params), message.error))
                }
                Event::Outcome(outcome) => answer(outcome.result, outcome.error),
                Event::Inherit(inherit) => answer(inherit.result, inherit.error),
                _ => None,
            }
        })
    }

    /// The line, body or event that holds a message, in the bytes that the peer sent.
    pub fn wire_message(self, (record_ref, _): MessageRef) -> Result<Option<WireMessage>, journal::Error> {
        self.session.rows().read(record_ref, |record| {
            let Event::Recv(frame) = &record.event else { return None };
            match frame.shape {
                None => Some(WireMessage::bare(frame.payload().bytes())),
                Some(Shape::Event) => Some(WireMessage::event(frame.payload().bytes())),
                Some(Shape::Unterminated | Shape::Cut) => None,
            }
        })
    }

    /// A task as it stands, assembled from the responses and events about it.
    pub fn task(self, task: &Task) -> Result<String, journal::Error> {
        protocol::assemble_task(self, task)
    }

    /// One body or event from an A2A peer, exactly as it came.
    pub fn text_of(self, (record_ref, batch_index): MessageRef) -> Result<Option<String>, journal::Error> {
        self.session.rows().read(record_ref, |record| match &record.event {
            Event::Recv(frame) | Event::Push(frame) => {
                texts_of(frame).0.into_iter().nth(batch_index.into()).map(String::from)
            }
            Event::Inherit(inherit) => inherit.result.map(|result| result.get().to_owned()),
            _ => None,
        })
    }
}

/// A call's arguments as the record that holds them has them, and where they carry its key.
pub(super) fn arguments_in(event: Event<'_>, call: &Call) -> Option<(String, KeyPath)> {
    match event {
        Event::Intent(journal::Intent { arguments, .. })
        | Event::Prepare(journal::Prepare { arguments: Some(arguments), .. })
        | Event::Approve(journal::Approve { arguments: Some(arguments), .. })
        | Event::Resume(journal::Resume { arguments: Some(arguments), .. }) => {
            Some((arguments.json.get().to_owned(), arguments.key_at))
        }
        Event::Inherit(inherit) => Some((inherit.arguments.json.get().to_owned(), inherit.arguments.key_at)),
        Event::Observed(start) => Some((observed::arguments(&start), KeyPath::new())),
        Event::Send(frame) | Event::Ask(frame) => {
            Some((protocol::reader_of(call).arguments(call, &frame)?, KeyPath::new()))
        }
        _ => None,
    }
}
