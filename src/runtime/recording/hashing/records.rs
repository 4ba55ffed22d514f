//! The fields that each kind of record keeps. A kind that is not named here keeps only its ids, numbers and words.

use serde_json::value::RawValue;

use super::allowlist::FieldKind;
use super::strip::{RawFields, Stripper, quote};
use super::traffic::{self, Direction};
use super::{PayloadHasher, PeerState, Policy};
use crate::engine::{CallId, Digest};
use crate::journal::payload_cache::CachePartition;
use crate::journal::{Frame, Headers, LinkId, placeholder};
use crate::protocol::a2a;

/// The kinds that hold no content, or only what the operator wrote about a call.
#[rustfmt::skip]
const PLAIN: [&str; 28] = [
    "clock", "adopt", "peer", "open", "close", "order", "hold", "deny", "leave", "cancel", "resolve", "stop",
    "authorize", "relist", "wait", "tap", "hangup", "visit", "move", "restore", "breakpoints", "pause", "faults",
    "fault", "talk", "card", "caller", "refusal",
];
/// The fields by which a record names something.
const IDS: [&str; 8] = ["call", "peer", "task", "by", "rival", "lookup", "request", "handed_on"];
/// The fields that hold a sentence of ours, which may go on to quote a peer or an argument.
const SENTENCES: [&str; 4] = ["text", "reason", "failed", "problem"];
/// No record of ours is nested more deeply.
const MAX_DEPTH: usize = 8;

impl PayloadHasher {
    /// The stripped line, and the cache partition for the whole line. Returns `None` if the line may stay as it is.
    pub(super) fn withhold(&mut self, line: &str) -> Option<(String, CachePartition)> {
        let Some(record) = RawFields::of(line) else {
            return Some((format!("# {}", self.key.placeholder(line)), CachePartition::Traffic));
        };
        let (kind, body) = record.0.iter().find(|(kind, _)| kind != "t" && !PLAIN.contains(&kind.as_str()))?;
        let kept = match RawFields::of(body.get()) {
            Some(fields) => self.strip_record(kind, &fields, body.get())?,
            None => quote(&self.key.placeholder(body.get())),
        };
        let is_traffic = body.get().starts_with(r#"{"link":"#);
        let partition = if is_traffic { CachePartition::Traffic } else { CachePartition::Decisions };
        (kept != body.get()).then(|| (record.map(|name, _| (name == kind).then(|| kept.clone())), partition))
    }

    fn strip_record(&mut self, kind: &str, body: &RawFields<'_>, json: &str) -> Option<String> {
        let link = body.read::<LinkId>("link");
        let call = body.read::<CallId>("call");
        let peer = body.read::<Digest>("peer").or_else(|| self.links.get(&link?).copied());
        match kind {
            "intent" | "inherit" => self.strip_intent(body, call?, peer?),
            "prepare" | "approve" | "resume" | "answer" => {
                Some(self.strip_decision(body, self.method_of(call?)?, None))
            }
            // A compensation's placeholders may have been filled in from any step of the run.
            "undo" => {
                let stripper = self.stripper(None);
                let args = |name: &str, json: &str| (name == "args").then(|| stripper.arguments("", json, &[]));
                Some(body.map(|name, json| if name == "by" { Some(RawFields::of(json)?.map(args)) } else { None }))
            }
            // A run says why it stopped, and only an error in that can quote a value.
            "conclude" => Some(body.map(|name, json| (name == "text").then(|| self.strip_sentence(json, &["\""])))),
            // Nothing of a tool call has reached its server yet, but an A2A peer may have been asked about a task.
            "unsent" if self.method_of(call?)? != a2a::SEND => None,
            _ if link.is_some() && peer.is_some_and(|peer| !self.peers.contains_key(&peer)) => None,
            "observed" => self.strip_observed(body, peer),
            "outcome" => self.strip_outcome(body, peer),
            "send" => self.strip_frame(json, peer, Direction::Out),
            "recv" => self.strip_frame(json, peer, Direction::In),
            "ask" | "tell" => self.strip_frame(json, peer, Direction::Local),
            "stderr" => {
                let frame: Frame<'_> = serde_json::from_str(json).unwrap_or_default();
                let marker = self.key.placeholder(frame.payload().bytes());
                Some(with_payload(frame, &marker))
            }
            _ => {
                if kind == "end"
                    && let Some(link) = link
                    && let Some(peer_state) = peer.and_then(|peer| self.peers.get_mut(&peer))
                {
                    peer_state.traffic.end((link, body.read("exchange")));
                }
                let is_kept = match (call, link) {
                    (Some(call), None) => self.method_of(call).is_none(),
                    _ => peer.is_some_and(|peer| !self.peers.contains_key(&peer)),
                };
                (!is_kept || holds_frame(body)).then(|| self.strip_unknown("", json, 0))
            }
        }
    }

    /// A record that begins a call, and so says whether that call's content may be kept.
    fn strip_intent(&mut self, body: &RawFields<'_>, call: CallId, peer: Digest) -> Option<String> {
        let method = body.read::<String>("method")?;
        let name = body.read::<String>("name")?;
        let peer_state = self.peers.get_mut(&peer).filter(|peer_state| !peer_state.policy.keeps(&method, &name))?;
        peer_state.traffic.is_a2a |= method == a2a::SEND;
        let key_arg = peer_state.policy.key_arg(&name);
        self.add_call(call, &method);
        let kept = self.strip_decision(body, &method, key_arg.as_deref());
        let name = quote(&self.key.recorded_name(&method, &name));
        let kept = RawFields::of(&kept).unwrap_or(RawFields(Vec::new()));
        Some(kept.map(|member, _| (member == "name").then(|| name.clone())))
    }

    /// The start of an observed call. Nothing is kept whole if its peer is not known.
    fn strip_observed(&mut self, body: &RawFields<'_>, peer: Option<Digest>) -> Option<String> {
        let [id, method, name] = ["id", "method", "name"].map(|field| body.read::<String>(field).unwrap_or_default());
        let mut key_arg = None;
        if let Some(peer_state) = peer.and_then(|peer| self.peers.get_mut(&peer)) {
            let is_kept = peer_state.policy.keeps(&method, &name);
            peer_state.observed.add(id, is_kept);
            if is_kept {
                return None;
            }
            key_arg = peer_state.policy.key_arg(&name);
        }
        let stripper = self.stripper(key_arg.as_deref());
        Some(body.map(|field, json| match field {
            "name" => Some(quote(&self.key.recorded_name(&method, &name))),
            "directory" => Some(quote(&self.key.placeholder(json))),
            "meta" => Some(stripper.strip(FieldKind::Meta, json)),
            _ => self.strip_content(stripper, &method, field, json),
        }))
    }

    fn strip_outcome(&self, body: &RawFields<'_>, peer: Option<Digest>) -> Option<String> {
        let id = body.read::<String>("id").unwrap_or_default();
        if peer.and_then(|peer| self.peers.get(&peer)).is_some_and(|peer_state| peer_state.observed.is_kept(&id)) {
            return None;
        }
        Some(body.map(|field, json| match field {
            // The whole text may be the source's own words, so no start of it can be kept.
            "text" => Some(quote(&self.key.placeholder(json))),
            _ => self.strip_content(self.stripper(None), "", field, json),
        }))
    }

    fn strip_decision(&self, body: &RawFields<'_>, method: &str, key_arg: Option<&str>) -> String {
        let stripper = Stripper { is_a2a: method == a2a::SEND, ..self.stripper(key_arg) };
        body.map(|name, json| self.strip_content(stripper, method, name, json))
    }

    /// Strips a record's field, if it is one of those that hold a call's content.
    fn strip_content(&self, stripper: Stripper<'_>, method: &str, name: &str, json: &str) -> Option<String> {
        match name {
            "arguments" => {
                let Some(arguments) = RawFields::of(json) else { return Some(quote(&self.key.placeholder(json))) };
                let key_at: Vec<String> = arguments.read("key_at").unwrap_or_default();
                Some(arguments.map(|name, json| (name == "json").then(|| stripper.arguments(method, json, &key_at))))
            }
            "result" => Some(stripper.strip(FieldKind::Outcome, json)),
            "error" => Some(stripper.strip(FieldKind::Error, json)),
            "responses" => Some(stripper.strip(FieldKind::Answers, json)),
            _ => None,
        }
    }

    /// A frame of no known peer, such as one that an A2A peer pushed, has nothing kept whole.
    fn strip_frame(&mut self, json: &str, peer: Option<Digest>, direction: Direction) -> Option<String> {
        let Ok(mut frame) = serde_json::from_str::<Frame<'_>>(json) else {
            return Some(quote(&self.key.placeholder(json)));
        };
        let mut unknown_peer = PeerState { policy: Policy::withhold_all(), ..PeerState::default() };
        let peer_state = peer.and_then(|peer| self.peers.get_mut(&peer));
        let stripper = Stripper { key: &self.key, is_a2a: peer_state.is_none(), key_arg: None };
        let PeerState { policy, traffic, .. } = peer_state.unwrap_or(&mut unknown_peer);
        let bytes = traffic.withhold(policy, stripper, &mut frame, direction)?;
        Some(with_payload(frame, &bytes))
    }

    /// Any part of a record whose shape is not known here.
    fn strip_unknown(&mut self, name: &str, json: &str, depth: usize) -> String {
        let is_word = |text: &str| {
            text.len() <= 34 && text.bytes().all(|byte| byte.is_ascii_lowercase() || b"\"_".contains(&byte))
        };
        match json.as_bytes().first() {
            Some(b'{')
                if name == "headers"
                    && let Ok(mut headers) = serde_json::from_str::<Headers>(json) =>
            {
                traffic::strip_headers(&mut headers, self.stripper(None));
                serde_json::to_string(&headers).unwrap_or_default()
            }
            Some(b'{')
                if depth < MAX_DEPTH
                    && let Some(fields) = RawFields::of(json) =>
            {
                if is_frame(&fields) {
                    self.strip_nested_frame(&fields, json, depth)
                } else {
                    fields.map(|name, json| Some(self.strip_unknown(name, json, depth + 1)))
                }
            }
            Some(b'[')
                if depth < MAX_DEPTH
                    && let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) =>
            {
                let items: Vec<String> =
                    items.iter().map(|item| self.strip_unknown(name, item.get(), depth + 1)).collect();
                format!("[{}]", items.join(","))
            }
            Some(b'"') if SENTENCES.contains(&name) => {
                self.strip_sentence(json, &["(", ": ", "\"", "`", "$", "{", "[", "?"])
            }
            Some(b'"') if IDS.contains(&name) || is_word(json) => json.to_owned(),
            Some(b'"' | b'{' | b'[') => quote(&self.key.placeholder(json)),
            _ => json.to_owned(),
        }
    }

    /// Strips a frame within a record of unknown shape, and any other fields beside the frame's own.
    fn strip_nested_frame(&mut self, fields: &RawFields<'_>, json: &str, depth: usize) -> String {
        let peer = fields.read::<LinkId>("link").and_then(|link| self.links.get(&link).copied());
        if peer.is_some_and(|peer| !self.peers.contains_key(&peer)) {
            return json.to_owned();
        }
        let kept = self.strip_frame(json, None, Direction::Local).unwrap_or_else(|| json.to_owned());
        let Some(own) = RawFields::of(&kept) else { return kept };
        let is_other = |name: &String| own.get(name).is_none() && !["json", "text", "base64"].contains(&name.as_str());
        let others = RawFields(fields.0.iter().filter(|(name, _)| is_other(name)).cloned().collect());
        let others = others.map(|name, json| Some(self.strip_unknown(name, json, depth + 1)));
        if others == "{}" { kept } else { format!("{},{}", &kept[..kept.len() - 1], &others[1..]) }
    }

    /// A sentence up to where it begins to quote, with a placeholder for the rest.
    fn strip_sentence(&self, json: &str, openers: &[&str]) -> String {
        let text: String = serde_json::from_str(json).unwrap_or_default();
        match openers.iter().filter_map(|opener| text.find(opener)).min() {
            Some(at) if !placeholder::is_placeholder(&text[at..]) => {
                quote(format!("{} {}", text[..at].trim_end(), self.key.placeholder(&text[at..])).trim_start())
            }
            _ => json.to_owned(),
        }
    }

    fn stripper<'a>(&'a self, key_arg: Option<&'a str>) -> Stripper<'a> {
        Stripper { key: &self.key, is_a2a: false, key_arg }
    }
}

fn is_frame(fields: &RawFields<'_>) -> bool {
    fields.get("link").is_some() && ["json", "text", "base64", "http"].iter().any(|name| fields.get(name).is_some())
}

fn holds_frame(body: &RawFields<'_>) -> bool {
    is_frame(body) || body.0.iter().any(|(_, value)| RawFields::of(value.get()).is_some_and(|fields| is_frame(&fields)))
}

/// A frame with other bytes.
fn with_payload(frame: Frame<'_>, bytes: &str) -> String {
    let Frame { json, text, base64, .. } = Frame::new(frame.link, bytes.as_bytes());
    serde_json::to_string(&Frame { json, text, base64, ..frame }).expect("a frame can be serialised")
}
