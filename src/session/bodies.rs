//! Reads arguments, answers and tool lists from the recording, when someone asks for them.

use serde_json::Value;
use serde_json::value::RawValue;

use super::{PeerState, Session};
use crate::call::{Body, Call, State};
use crate::journal::{self, Event, Record};
use crate::json::Outline;
use crate::mcp::{Catalog, Message, ToolResult, key::Slot, texts_of};

/// The JSON of a response, exactly as the peer wrote it.
pub enum Answer {
    Result(String),
    Error(String),
}

impl Answer {
    pub fn json(&self) -> &str {
        let (Answer::Result(json) | Answer::Error(json)) = self;
        json
    }

    /// What a person would want to read: a tool's text and structured content, or else the JSON.
    pub fn readable(&self) -> String {
        let pretty = |text: &str| Outline::new(text.to_owned()).map_or_else(|text| text, |outline| outline.pretty());
        let result = ToolResult::parse(self.json()).filter(|_| matches!(self, Answer::Result(_))).unwrap_or_default();
        let mut parts: Vec<String> = result.content.iter().map(|block| pretty(&ToolResult::describe(block))).collect();
        if parts.is_empty() {
            parts.push(pretty(&result.structured.map_or_else(|| self.json().to_owned(), |it| it.to_string())));
        }
        parts.join("\n")
    }

    /// The parsed JSON, or null if it is nested too deeply to parse.
    pub fn value(&self) -> Value {
        serde_json::from_str(self.json()).unwrap_or_default()
    }
}

impl Session {
    pub(super) fn with_record<T>(&self, body: Body, read: impl FnOnce(Record<'_>) -> T) -> Result<T, journal::Error> {
        let line = self.reader.fetch(self.fold.rows[body.0 as usize].place())?;
        let changed =
            |_| journal::Error::reading(self.path())(std::io::Error::other("it has changed since it was opened"));
        serde_json::from_slice(&line).map(read).map_err(changed)
    }

    /// A call's arguments as JSON, as they were or will be sent, and where they carry its key.
    pub fn arguments(&self, call: &Call) -> Result<(String, Slot), journal::Error> {
        let arguments = self.with_record(call.arguments, |record| match record.event {
            Event::Intent(journal::Intent { arguments, .. })
            | Event::Prepare(journal::Prepare { arguments: Some(arguments), .. })
            | Event::Approve(journal::Approve { arguments: Some(arguments), .. }) => {
                Some((arguments.json.get().to_owned(), arguments.key_at))
            }
            Event::Inherit(it) => Some((it.arguments.json.get().to_owned(), it.arguments.key_at)),
            Event::Send(frame) => {
                let texts = texts_of(&frame).0;
                let message = texts.iter().flat_map(|text| Message::parse(text)).nth(call.member.into())?;
                Some((message.arguments().to_owned(), Slot::new()))
            }
            _ => None,
        })?;
        Ok(arguments.unwrap_or_else(|| ("{}".into(), Slot::new())))
    }

    /// A call's arguments in a few words.
    pub fn brief(&self, call: &Call) -> String {
        self.arguments(call).map(|(json, key_at)| crate::json::brief(&json, &key_at)).unwrap_or_default()
    }

    pub fn answer(&self, call: &Call) -> Result<Option<Answer>, journal::Error> {
        let Some((body, member)) = call.answer() else { return Ok(None) };
        self.with_record(body, |record| {
            let answer = |result: Option<&RawValue>, error: Option<&RawValue>| {
                let error = error.map(|error| Answer::Error(error.get().to_owned()));
                error.or(result.map(|result| Answer::Result(result.get().to_owned())))
            };
            match &record.event {
                Event::Recv(frame) => {
                    let texts = texts_of(frame).0;
                    let message = texts.iter().flat_map(|text| Message::parse(text)).nth(member.into())?;
                    answer(message.result, message.error)
                }
                Event::Inherit(it) => answer(it.result, it.error),
                _ => None,
            }
        })
    }

    /// The latest whole list of a peer's tools, and whether a later attempt to list them failed.
    pub fn catalog(&self, peer: &PeerState) -> Result<Option<(Catalog, bool)>, journal::Error> {
        let (mut is_stale, mut pages) = (false, Vec::new());
        for call in peer.lists.iter().rev().map(|number| &self.calls()[*number]) {
            pages.push(call);
            if self.arguments(call)?.0.contains(r#""cursor""#) {
                continue;
            }
            let mut catalog = Catalog::default();
            for page in pages.drain(..).rev() {
                let Some(answer @ Answer::Result(_)) = self.answer(page)? else {
                    is_stale |= page.state() != State::Running;
                    break;
                };
                if catalog.add_page(answer.value()).is_none() {
                    return Ok(Some((catalog, is_stale)));
                }
            }
        }
        Ok(None)
    }
}
