//! What servers have said of themselves, and listed beside their tools, as the recordings have it.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::engine::Attempt;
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
    /// For each session, how many of its calls have been looked at.
    seen: Vec<usize>,
    /// For each peer and topic, the calls in order of time.
    calls: HashMap<Box<str>, HashMap<Topic, Vec<CallRef>>>,
}

/// One server's part.
#[derive(Default)]
pub struct ServerInfo {
    pub entries: Vec<Entry>,
    /// The result of its handshake.
    handshake: Value,
    /// The latest call on each topic when it was read.
    sources: Vec<Option<CallRef>>,
}

impl ListCallIndex {
    pub fn update(&mut self, timeline: &Timeline) {
        self.seen.resize(timeline.sessions.len(), 0);
        for ((session, it), seen) in (0..).zip(&timeline.sessions).zip(&mut self.seen) {
            let fresh = it.calls().iter().enumerate().skip(std::mem::replace(seen, it.calls().len()));
            for (number, call) in fresh.filter(|(_, call)| !call.target.is_work()) {
                let topic = match &*call.target.method {
                    INITIALIZE | DISCOVER => Topic::Handshake,
                    method if let Some(kind) = KINDS.iter().find(|it| it.method() == method) => Topic::List(*kind),
                    _ => continue,
                };
                let spots = self.calls.entry(call.target.peer.clone()).or_default().entry(topic).or_default();
                let at = spots.partition_point(|spot| timeline.get(*spot).1.opened.wall <= call.opened.wall);
                spots.insert(at, CallRef { session, call: number as u32 });
            }
        }
    }

    /// The calls that had succeeded by the moment that is shown, the latest first.
    fn answered(&self, timeline: &Timeline, peer: &str, topic: Topic) -> impl Iterator<Item = CallRef> {
        let spots = self.calls.get(peer).and_then(|topics| topics.get(&topic)).into_iter().flatten();
        spots.rev().copied().filter(|spot| {
            let (session, call) = timeline.get(*spot);
            session.state.is_known(spot.call as usize) && call.attempts.iter().any(Attempt::succeeded)
        })
    }

    /// The latest list that came whole.
    fn entries(&self, timeline: &Timeline, peer: &str, kind: resources::ListKind) -> Vec<Entry> {
        let mut pages = Vec::new();
        for spot in self.answered(timeline, peer, Topic::List(kind)) {
            pages.push(spot);
            let (session, call) = timeline.get(spot);
            if session.arguments(call).is_ok_and(|(json, _)| json.contains(r#""cursor""#)) {
                continue;
            }
            let (mut entries, mut addresses, mut paging) = (Vec::new(), HashSet::new(), Paging::default());
            for page in pages.drain(..).rev().map(|spot| result(timeline, spot)) {
                entries.extend(kind.entries(&page).filter(|entry| addresses.insert(entry.address().to_owned())));
                if paging.next(&page).is_none() {
                    return entries;
                }
            }
        }
        Vec::new()
    }
}

fn result(timeline: &Timeline, spot: CallRef) -> Value {
    let (session, call) = timeline.get(spot);
    session.answer(call).ok().flatten().as_ref().map(Answer::value).unwrap_or_default()
}

impl ServerInfo {
    /// What the recordings now say of a peer, if that is not what this was read from.
    pub fn reloaded(&self, index: &ListCallIndex, timeline: &Timeline, peer: &str) -> Option<ServerInfo> {
        let topics = [Topic::Handshake].into_iter().chain(KINDS.map(Topic::List));
        let sources = Vec::from_iter(topics.map(|topic| index.answered(timeline, peer, topic).next()));
        if sources == self.sources {
            return None;
        }
        let greeting = sources[0].map(|spot| result(timeline, spot)).unwrap_or_default();
        let mut stock = ServerInfo { entries: Vec::new(), handshake: greeting, sources };
        let kinds = if stock.has_handshake() { stock.kinds() } else { KINDS.into() };
        stock.entries = kinds.into_iter().flat_map(|kind| index.entries(timeline, peer, kind)).collect();
        Some(stock)
    }

    pub fn has_handshake(&self) -> bool {
        !self.handshake.is_null()
    }

    /// The lists that it says it has.
    pub fn kinds(&self) -> Vec<resources::ListKind> {
        let capability =
            |kind: &resources::ListKind| if *kind == resources::ListKind::Prompts { "prompts" } else { "resources" };
        KINDS.into_iter().filter(|kind| self.handshake["capabilities"][capability(kind)].is_object()).collect()
    }

    /// The first revision had completion, and no capability for it.
    pub fn supports_completion(&self) -> bool {
        self.handshake["capabilities"]["completions"].is_object() || self.handshake["protocolVersion"] == "2024-11-05"
    }

    pub fn instructions(&self) -> Option<&str> {
        self.handshake["instructions"].as_str()
    }

    /// Who it says it is and what it can do, as labels and lines.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let greeting = &self.handshake;
        let info = greeting.get("serverInfo").unwrap_or(&greeting["_meta"]["io.modelcontextprotocol/serverInfo"]);
        let revisions = greeting["supportedVersions"].as_array().into_iter().flatten();
        let revisions = revisions.chain([&greeting["protocolVersion"]]).filter_map(Value::as_str);
        let capabilities = greeting["capabilities"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let mut facts = vec![
            ("server", Vec::from_iter(["name", "version"].iter().filter_map(|it| info[it].as_str())).join(" ")),
            ("speaks", Vec::from_iter(revisions).join(", ")),
            ("can do", Vec::from_iter(capabilities).join(", ")),
        ];
        facts.retain(|(_, text)| !text.is_empty());
        facts
    }
}
