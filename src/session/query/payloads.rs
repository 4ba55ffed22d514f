//! Reads arguments and answers from the recording, when someone asks for them.

use serde_json::value::RawValue;

use super::answer::Answer;
use crate::config::rules::compensate::CallTemplate;
use crate::engine::{Call, CallIndex, CallKind, Digest, MessageRef, RecordRef, Task};
use crate::journal::{self, Event, Record};
use crate::protocol::a2a::task::Assembly;
use crate::protocol::a2a::{self, Envelope, ParsedRequest, ParsedResponse};
use crate::protocol::acp::run::{self, RunResponse};
use crate::protocol::jsonrpc::{Message, texts_of};
use crate::protocol::mcp;
use crate::protocol::mcp::key::KeyPath;
use crate::session::Session;

/// The arguments of a call from a trace that does not hold them.
const UNKNOWN: &str = "null";

impl Session {
    /// A call's arguments as JSON, as they were or will be sent, and where they carry its key.
    pub fn arguments(&self, call: &Call) -> Result<(String, KeyPath), journal::Error> {
        let arguments = self.with_record(call.arguments, |record| {
            let is_frame = matches!(record.event, Event::Send(_) | Event::Ask(_));
            let (json, key_at) = arguments_in(record.event, call)?;
            let is_unknown = is_frame && call.gaps.arguments && json == "{}";
            Some((if is_unknown { UNKNOWN.to_owned() } else { json }, key_at))
        })?;
        Ok(arguments.unwrap_or_else(|| ("{}".into(), KeyPath::new())))
    }

    /// A call's arguments in a few words.
    pub fn argument_summary(&self, call: &Call) -> String {
        self.argument_summary_with(call, |json| json)
    }

    /// Like [`Session::argument_summary`], for the arguments as `edit` leaves them.
    pub fn argument_summary_with(&self, call: &Call, edit: impl FnOnce(String) -> String) -> String {
        let Ok((json, key_at)) = self.arguments(call) else { return String::new() };
        if json == UNKNOWN && call.gaps.arguments {
            return "(arguments unknown)".into();
        }
        let json = edit(json);
        if call.kind() == CallKind::Send
            && let Some(summary) = a2a::message::brief(&json)
        {
            return summary;
        }
        crate::util::json::brief(&json, &key_at)
    }

    pub fn answer(&self, call: &Call) -> Result<Option<Answer>, journal::Error> {
        if call.kind() == CallKind::Turn {
            return self.turn_answer(call);
        }
        let Some((record_ref, batch_index)) = call.answer() else { return Ok(None) };
        if let Some(task) = call.sent_task().filter(|task| !task.chunks.is_empty()) {
            return self.task(task).map(|json| Some(Answer::Result(json)));
        }
        if a2a::has_method(&call.target.method)
            && let Some(text) = self.text_of((record_ref, batch_index))?
        {
            let is_failure = !call.attempts.iter().any(|attempt| attempt.succeeded());
            return Ok(Envelope::open(&text, is_failure).map(|envelope| match envelope {
                Envelope::Result(result) => {
                    Answer::Result(ParsedResponse::parse(result).map_or(result, |response| response.json).to_owned())
                }
                Envelope::Error(error, _) => Answer::Error(error.to_owned()),
            }));
        }
        let answer = self.reply((record_ref, batch_index))?;
        if call.tasks().is_empty() {
            return Ok(answer);
        }
        Ok(match answer.as_ref().and_then(|answer| mcp::task::embedded(answer.json())) {
            Some(Ok(result)) => Some(Answer::Result(result.to_owned())),
            Some(Err(error)) => Some(Answer::Error(error.to_owned())),
            None => answer,
        })
    }

    /// The fingerprint of what a call was first asked to send, before any edit by the operator.
    pub fn first_request(&self, index: CallIndex) -> Result<Digest, journal::Error> {
        self.with_record(RecordRef(self.span(index).start as u32), |record| match record.event {
            Event::Intent(intent) => intent.request,
            _ => self.calls()[index].request,
        })
    }

    /// The compensation that a playbook gave for one of its steps.
    pub fn compensation(&self, index: CallIndex) -> Result<Option<CallTemplate>, journal::Error> {
        let read = |record: Record<'_>| if let Event::Undo(undo) = record.event { Some(undo.by) } else { None };
        let rows = self.span(index).rev().filter(|row| self.row_call(*row) == Some(index));
        rows.map(|row| self.with_record(RecordRef(row as u32), read)).find_map(Result::transpose).transpose()
    }

    /// What the operator had passed on in place of a call's result.
    pub fn edited_result(&self, call: &Call) -> Result<Option<Answer>, journal::Error> {
        let read = |record: Record<'_>| match record.event {
            Event::Resume(resume) => resume.result.map(|result| Answer::Result(result.get().to_owned())),
            _ => None,
        };
        call.edited_result().map_or(Ok(None), |record_ref| self.with_record(record_ref, read))
    }

    /// One JSON-RPC response, such as that to an earlier attempt.
    pub fn reply(&self, (record_ref, batch_index): MessageRef) -> Result<Option<Answer>, journal::Error> {
        self.with_record(record_ref, |record| {
            let answer = |result: Option<&RawValue>, error: Option<&RawValue>| {
                let error = error.map(|error| Answer::Error(error.get().to_owned()));
                error.or(result.map(|result| Answer::Result(result.get().to_owned())))
            };
            match &record.event {
                Event::Recv(frame) => {
                    let texts = texts_of(frame).0;
                    let message = texts.iter().flat_map(|text| Message::parse(text)).nth(batch_index.into())?;
                    // A task can end in a notification.
                    answer(message.result.or(message.params), message.error)
                }
                Event::Inherit(inherit) => answer(inherit.result, inherit.error),
                _ => None,
            }
        })
    }

    /// A task as it stands, assembled from the responses and events about it.
    pub fn task(&self, task: &Task) -> Result<String, journal::Error> {
        let chunks = task.current_chunks();
        let mut assembly = Assembly::default();
        let mut of_run: Option<run::Assembly> = None;
        for (position, chunk) in chunks.iter().enumerate() {
            let Some(text) = self.text_of(chunk.message)? else { continue };
            if position == 0 {
                match RunResponse::parse(&text) {
                    Ok(RunResponse::Run { json, .. }) if chunks.len() == 1 => return Ok(json.to_owned()),
                    Ok(RunResponse::Run { .. } | RunResponse::Output) => of_run = Some(run::Assembly::default()),
                    _ => {}
                }
            }
            if let Some(run) = &mut of_run {
                run.add(&text);
                continue;
            }
            let Some(Envelope::Result(result)) = Envelope::open(&text, false) else { continue };
            match ParsedResponse::parse(result) {
                Ok(response) if chunks.len() == 1 && response.is_whole() => return Ok(response.json.to_owned()),
                Ok(response) => assembly.add(&response),
                Err(_) => {}
            }
        }
        Ok(of_run.map_or_else(|| assembly.into_json(), run::Assembly::into_json))
    }

    /// One body or event from an A2A peer, exactly as it came.
    pub fn text_of(&self, (record_ref, batch_index): MessageRef) -> Result<Option<String>, journal::Error> {
        self.with_record(record_ref, |record| match &record.event {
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
        Event::Send(frame) | Event::Ask(frame) if a2a::has_method(&call.target.method) => {
            Some((ParsedRequest::of(&frame, &frame.payload().lossy().0)?.arguments().to_owned(), KeyPath::new()))
        }
        Event::Send(frame) | Event::Ask(frame) => {
            let texts = texts_of(&frame).0;
            let message = texts.iter().flat_map(|text| Message::parse(text)).nth(call.batch_index.into())?;
            Some((message.arguments().to_owned(), KeyPath::new()))
        }
        _ => None,
    }
}
