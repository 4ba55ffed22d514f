//! Each MCP server's capabilities, resources and prompts, as read from the recordings.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::engine::{Attempt, CallIndex};
use crate::protocol::mcp::resources::{self, Entry, Paging};
use crate::protocol::mcp::{DISCOVER, INITIALIZE};
use crate::session::{Answer, CallRef, Timeline};

const KINDS: [resources::ListKind; 3] =
    [resources::ListKind::Resources, resources::ListKind::Templates, resources::ListKind::Prompts];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Topic {
    Handshake,
    List(resources::ListKind),
}

/// The handshakes and the pages of lists in every open session.
#[derive(Default)]
pub struct ListCallIndex {
    /// For each session, the first call that has not been looked at.
    seen: Vec<CallIndex>,
    /// For each peer and topic, the calls in order of time.
    calls: HashMap<Box<str>, HashMap<Topic, Vec<CallRef>>>,
}

/// One server's handshake, resources and prompts.
#[derive(Default)]
pub struct ServerInfo {
    pub entries: Vec<Entry>,
    /// The result of the server's handshake.
    handshake: Value,
    /// The latest call on each topic, at the time that this information was read.
    sources: Vec<Option<CallRef>>,
}

impl ListCallIndex {
    pub fn update(&mut self, timeline: &Timeline) {
        self.seen.resize(timeline.sessions.len(), CallIndex::FIRST);
        for ((session, recording), seen) in (0..).zip(&timeline.sessions).zip(&mut self.seen) {
            let fresh = recording.calls().iter_from(std::mem::replace(seen, recording.calls().next_index()));
            for (number, call) in fresh.filter(|(_, call)| !call.target.is_work()) {
                let topic = match &*call.target.method {
                    INITIALIZE | DISCOVER => Topic::Handshake,
                    method if let Some(kind) = KINDS.iter().find(|kind| kind.method() == method) => Topic::List(*kind),
                    _ => continue,
                };
                let call_refs = self.calls.entry(call.target.peer.clone()).or_default().entry(topic).or_default();
                let at =
                    call_refs.partition_point(|call_ref| timeline.get(*call_ref).1.opened.wall <= call.opened.wall);
                call_refs.insert(at, CallRef { session, call: number });
            }
        }
    }

    /// The calls that had succeeded by the moment that is shown, the latest first.
    fn answered(&self, timeline: &Timeline, peer: &str, topic: Topic) -> impl Iterator<Item = CallRef> {
        let call_refs = self.calls.get(peer).and_then(|topics| topics.get(&topic)).into_iter().flatten();
        call_refs.rev().copied().filter(|call_ref| {
            let (session, call) = timeline.get(*call_ref);
            session.state.is_known(call_ref.call) && call.attempts.iter().any(Attempt::succeeded)
        })
    }

    /// The latest list whose pages all arrived.
    fn entries(&self, timeline: &Timeline, peer: &str, kind: resources::ListKind) -> Vec<Entry> {
        let mut pages = Vec::new();
        for call_ref in self.answered(timeline, peer, Topic::List(kind)) {
            pages.push(call_ref);
            let (session, call) = timeline.get(call_ref);
            if session.payloads().arguments(call).is_ok_and(|(json, _)| json.contains(r#""cursor""#)) {
                continue;
            }
            let mut entries = Vec::new();
            let mut addresses = HashSet::new();
            let mut paging = Paging::default();
            for page in pages.drain(..).rev().map(|call_ref| result(timeline, call_ref)) {
                entries.extend(kind.entries(&page).filter(|entry| addresses.insert(entry.address().to_owned())));
                if paging.next(&page).is_none() {
                    return entries;
                }
            }
        }
        Vec::new()
    }
}

fn result(timeline: &Timeline, call_ref: CallRef) -> Value {
    let (session, call) = timeline.get(call_ref);
    session.payloads().answer(call).ok().flatten().as_ref().map(Answer::value).unwrap_or_default()
}

impl ServerInfo {
    /// Reads a peer's information again, or returns `None` if the recordings have no newer calls for it.
    pub fn reloaded(&self, index: &ListCallIndex, timeline: &Timeline, peer: &str) -> Option<ServerInfo> {
        let topics = [Topic::Handshake].into_iter().chain(KINDS.map(Topic::List));
        let sources: Vec<_> = topics.map(|topic| index.answered(timeline, peer, topic).next()).collect();
        if sources == self.sources {
            return None;
        }
        let handshake = sources[0].map(|call_ref| result(timeline, call_ref)).unwrap_or_default();
        let mut info = ServerInfo { entries: Vec::new(), handshake, sources };
        let kinds = if info.has_handshake() { info.kinds() } else { KINDS.into() };
        info.entries = kinds.into_iter().flat_map(|kind| index.entries(timeline, peer, kind)).collect();
        Some(info)
    }

    pub fn has_handshake(&self) -> bool {
        !self.handshake.is_null()
    }

    /// The lists that the server advertises.
    pub fn kinds(&self) -> Vec<resources::ListKind> {
        let capability =
            |kind: &resources::ListKind| if *kind == resources::ListKind::Prompts { "prompts" } else { "resources" };
        KINDS.into_iter().filter(|kind| self.handshake["capabilities"][capability(kind)].is_object()).collect()
    }

    /// MCP's first revision has completion, but no capability that advertises it.
    pub fn supports_completion(&self) -> bool {
        self.handshake["capabilities"]["completions"].is_object() || self.handshake["protocolVersion"] == "2024-11-05"
    }

    pub fn instructions(&self) -> Option<&str> {
        self.handshake["instructions"].as_str()
    }

    /// The server's name, revisions and capabilities, as labels and text.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let handshake = &self.handshake;
        let info = handshake.get("serverInfo").unwrap_or(&handshake["_meta"]["io.modelcontextprotocol/serverInfo"]);
        let revisions = handshake["supportedVersions"].as_array().into_iter().flatten();
        let revisions = revisions.chain([&handshake["protocolVersion"]]).filter_map(Value::as_str);
        let capabilities = handshake["capabilities"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let mut facts = vec![
            ("server", ["name", "version"].iter().filter_map(|key| info[key].as_str()).collect::<Vec<_>>().join(" ")),
            ("speaks", revisions.collect::<Vec<_>>().join(", ")),
            ("can do", capabilities.collect::<Vec<_>>().join(", ")),
        ];
        facts.retain(|(_, text)| !text.is_empty());
        facts
    }
}
