//! The frames of one peer that has something withheld. A message stays whole only if it is, or
//! surely answers, a request that the rules let us keep.

use std::collections::VecDeque;

use serde_json::json;
use serde_json::value::RawValue;

use super::Policy;
use super::allowlist::FieldKind;
use super::strip::{RawFields, Stripper};
use crate::engine::Outcome;
use crate::journal::{ExchangeId, Frame, Headers, HttpRequest, LinkId, Shape, placeholder};
use crate::net::sse;
use crate::protocol::jsonrpc::{Message, texts_of};
use crate::protocol::mcp::{self, Id};
use crate::protocol::{a2a, acp, error_text};
use crate::util::json;
use crate::util::text::without_bom;

/// How many unanswered requests are remembered. The answer to an older one is withheld.
const MAX_OPEN: usize = 1_024;
/// A stripped message can be larger than the original. Past this size, or `MAX_BATCH` messages, one placeholder
/// replaces the whole frame.
const MAX_STRIPPED_BYTES: usize = 16 << 20;
const MAX_BATCH: usize = u16::MAX as usize;

#[rustfmt::skip]
const HEADERS: [&str; 17] = [
    "accept", "content-type", "content-length", "date", "host", "user-agent", "retry-after", "last-event-id",
    "idempotency-key", "traceparent", "mcp-protocol-version", "mcp-session-id", "mcp-method", "a2a-version",
    "grpc-status", "grpc-timeout", acp::RUN_HEADER,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
    /// The frame went to no peer or came from none, so it opens and answers no request.
    Local,
}

struct OpenRequest {
    at: (LinkId, Option<ExchangeId>),
    /// A request for a card has no id.
    id: Option<Id>,
    is_kept: bool,
    /// The tool that it calls, if it calls one.
    tool: Option<String>,
}

#[derive(Default)]
pub struct Traffic {
    open: VecDeque<OpenRequest>,
    pub is_a2a: bool,
}

impl Traffic {
    /// The bytes to record for a frame, unless the frame may stay as it is. The frame's HTTP head is stripped too.
    pub fn withhold(
        &mut self,
        policy: &Policy,
        stripper: Stripper<'_>,
        frame: &mut Frame<'_>,
        direction: Direction,
    ) -> Option<String> {
        let at = (frame.link, frame.exchange);
        let whole = frame.payload().lossy().0.into_owned();
        let parsed = if policy.is_acp() {
            a2a::ParsedRequest::of_acp(frame, &whole)
        } else {
            a2a::ParsedRequest::of(frame, &whole)
        };
        let op = parsed.map(|parsed| parsed.op);
        self.is_a2a |= op.is_some_and(|op| !op.is_card());
        if op.is_some_and(a2a::Op::is_card) && direction == Direction::Out && whole.is_empty() {
            self.remember(OpenRequest { at, id: None, is_kept: true, tool: None });
            return None;
        } else if direction == Direction::In && self.open.iter().any(|open| open.at == at && open.id.is_none()) {
            return None;
        }

        let stripper = Stripper { is_a2a: stripper.is_a2a || self.is_a2a, ..stripper };
        let mut is_whole = true;
        let mut is_rpc = false;
        let mut message = |json: &str| {
            let message = if json.starts_with('{') { Message::parse(json).into_iter().next() } else { None };
            let name = message
                .as_ref()
                .map(|message| mcp::ParsedRequest::new(message).name().into_owned())
                .unwrap_or_default();
            is_rpc |= message.is_some() && json.contains(r#""jsonrpc""#);
            let answer = message.as_ref().filter(|_| direction == Direction::In);
            let marked = answer.and_then(|answer| self.with_error_marked(policy, answer, json, at.0));
            if message.is_some_and(|message| self.is_kept(policy, &message, &name, at, direction)) {
                return json::compact(json);
            }
            is_whole = false;
            Stripper { key_arg: policy.key_arg(&name).as_deref(), ..stripper }
                .strip(FieldKind::Envelope, marked.as_deref().unwrap_or(json))
        };
        let texts = texts_of(frame).0;
        let kept: Vec<Option<String>> = texts.iter().map(|text| each_message(text, &mut message)).collect();
        if is_whole && !kept.is_empty() && kept.iter().all(Option::is_some) {
            return None;
        }

        let unread = |text: &str| match serde_json::from_str::<serde::de::IgnoredAny>(text) {
            // A body that stops short says that the connection broke, and has to go on saying so.
            Err(error) if error.is_eof() => {
                format!(r#"{{"{}":"{}""#, placeholder::FIELD, stripper.key.placeholder(text))
            }
            _ => stripper.error_placeholder(text),
        };
        let kept = kept.into_iter().zip(&texts).map(|(kept, text)| kept.unwrap_or_else(|| unread(text)));
        let is_events = frame.shape == Some(Shape::Event)
            || texts.first().is_some_and(|text| {
                text.len() < whole.len() && ["event:", "data:"].iter().any(|field| whole.starts_with(field))
            });
        let kept: Vec<String> = kept.collect();
        let bytes = if is_events {
            strip_events(&whole, &kept, stripper)
        } else if !kept.is_empty() {
            kept.concat()
        } else if whole.trim().is_empty() {
            whole
        } else {
            stripper.key.placeholder(frame.payload().bytes())
        };
        if let Some(http) = &mut frame.http {
            strip_head(http, is_rpc || op.is_some(), stripper);
        }
        Some(bytes)
    }

    pub fn end(&mut self, at: (LinkId, Option<ExchangeId>)) {
        self.open.retain(|open| open.at != at || open.id.is_some());
    }

    /// An answer with `isError` added, if its result is an error by a pattern. No pattern can read a stripped result.
    fn with_error_marked(&self, policy: &Policy, answer: &Message<'_>, json: &str, link: LinkId) -> Option<String> {
        let id = Id::of(answer.id?);
        let result = answer.result?;
        let requests = self.open.iter().filter(|open| open.at.0 == link && open.id.as_ref() == Some(&id));
        let mut tools = requests.filter_map(|open| open.tool.as_deref());
        let outcome = tools.find_map(|tool| policy.recognise_error(tool, result.get()))?;
        let words = if matches!(outcome, Outcome::Unclear(_)) { error_text::LOST_REPLY } else { "" };
        let marked = json!({"isError": true, "content": [{"type": "text", "text": words}], "original": result.get()});
        Some(RawFields::of(json)?.map(|name, _| (name == "result").then(|| marked.to_string())))
    }

    fn remember(&mut self, open: OpenRequest) {
        if self.open.len() == MAX_OPEN {
            self.open.pop_front();
        }
        self.open.push_back(open);
    }

    fn is_kept(
        &mut self,
        policy: &Policy,
        message: &Message<'_>,
        name: &str,
        at: (LinkId, Option<ExchangeId>),
        direction: Direction,
    ) -> bool {
        match (message.method.as_deref(), message.id.map(Id::of), direction) {
            (Some(method), Some(id), Direction::Out) => {
                let is_kept = policy.keeps(method, name);
                let tool = (method == mcp::CALL_TOOL).then(|| name.to_owned());
                self.remember(OpenRequest { at, id: Some(id), is_kept, tool });
                is_kept
            }
            (Some(method), Some(_), Direction::Local) => policy.keeps(method, name),
            (None, Some(id), Direction::In) => {
                // An answer may come on another stream than its request's, where clients share their ids.
                let has_own = self.open.iter().any(|open| open.at == at);
                let fits = |open: &OpenRequest| {
                    open.id.as_ref() == Some(&id) && if has_own { open.at == at } else { open.at.0 == at.0 }
                };
                let mut fitting = self.open.iter().enumerate().filter(|(_, open)| fits(open));
                let Some((first, is_kept)) = fitting.next().map(|(first, open)| (first, open.is_kept)) else {
                    return false;
                };
                let is_kept = is_kept && fitting.all(|(_, open)| open.is_kept);
                self.open.remove(first);
                // Which of these requests was answered is not known, so the rest are kept only if this answer is.
                for open in self.open.iter_mut().filter(|open| fits(open)) {
                    open.is_kept &= is_kept;
                }
                is_kept
            }
            _ => false,
        }
    }
}

/// A text with each message in it as `change` leaves that, if it is an object or a batch.
fn each_message(text: &str, change: &mut impl FnMut(&str) -> String) -> Option<String> {
    let json = serde_json::from_str::<&RawValue>(without_bom(text)).ok()?.get();
    let changed = if let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(json)
        && batch.len() <= MAX_BATCH
    {
        format!("[{}]", batch.iter().map(|message| change(message.get())).collect::<Vec<String>>().join(","))
    } else if json.starts_with('{') {
        change(json)
    } else {
        return None;
    };
    Some(changed).filter(|changed| changed.len() <= MAX_STRIPPED_BYTES.max(json.len()))
}

/// Events with this data. Of their other fields, it matters only whether they are meant to hold a message.
fn strip_events(whole: &str, data: &[String], stripper: Stripper<'_>) -> String {
    let name = sse::field(whole, "event").map(|name| match name {
        "message" | "endpoint" | "error" => format!("event: {name}\n"),
        _ => format!("event: {}\n", stripper.key.placeholder(name)),
    });
    match data {
        [] => format!(": {}\n\n", stripper.key.placeholder(whole)),
        _ => data.iter().map(|data| format!("{}data: {data}\n\n", name.as_deref().unwrap_or_default())).collect(),
    }
}

/// Strips a request's URL and headers. The path stays only if it `is_known` as a route of a protocol.
fn strip_head(http: &mut HttpRequest, is_known: bool, stripper: Stripper<'_>) {
    let path = http.url.match_indices('/').nth(2).map_or(http.url.len(), |(at, _)| at + 1);
    let query = http.url.find(['?', '#']).map_or(http.url.len(), |at| at + 1);
    let rest = http.url.split_off(if is_known { query } else { path.min(query) });
    if !rest.is_empty() {
        http.url.push_str(&stripper.key.placeholder(rest));
    }
    strip_headers(&mut http.headers, stripper);
}

pub fn strip_headers(headers: &mut Headers, stripper: Stripper<'_>) {
    for (name, value) in headers.iter_mut().filter(|(name, _)| !HEADERS.contains(&name.as_str())) {
        *value = if name == "www-authenticate" {
            stripper.error_placeholder(value)
        } else {
            stripper.key.placeholder(&*value)
        };
    }
}
