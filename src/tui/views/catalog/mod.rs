//! Every peer's tools, resources and prompts in one list, as the recordings last saw them.

pub mod draw;
pub mod server_info;

use std::collections::HashSet;

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Matcher, Utf32Str};
use serde_json::Value;

use crate::config::{LlmApi, Peer, Protocol};
use crate::journal::CardCheck;
use crate::protocol::mcp::resources::{self, Entry};
use crate::protocol::mcp::{Catalog, Tool};
use crate::session::{Health, Timeline};
use crate::tui::widgets::cursor::Cursor;
use server_info::{ListCallIndex, ServerInfo};

#[derive(Default)]
pub struct PeerEntry {
    pub name: String,
    /// How to reach it, if it is configured or was connected to by hand.
    pub peer: Option<Peer>,
    pub catalog: Catalog,
    /// What was found out about an agent's card.
    pub card: Option<CardCheck>,
    /// The tools that cannot be called over its connection, each with its flaw.
    pub dropped: Vec<(String, String)>,
    pub info: ServerInfo,
    pub listing: ListingState,
    /// A later attempt to list its tools failed.
    pub is_stale: bool,
    /// How its connection is, if it has one in a live session.
    pub health: Option<Health>,
    /// Why the last request to list its tools failed.
    pub error: Option<String>,
    pub was_requested: bool,
    /// A recording names it as an ACP server.
    speaks_acp: bool,
    /// Nothing was known of it at the moment that is shown, or there is nothing to say of it.
    is_hidden: bool,
    /// The session that the catalog came from, and how many of its lists had ended.
    source: Option<(usize, usize)>,
    /// What that session had found out about the card. A card is checked only after it has come.
    card_facts: Vec<(&'static str, String)>,
}

/// How far the listing of a server's resources and prompts has come.
#[derive(Default)]
pub struct ListingState {
    pub is_due: bool,
    pub in_flight: bool,
    pub error: Option<String>,
    /// How many changes it has announced in the live sessions.
    changes: u64,
}

/// Something that a peer offers.
#[derive(Clone, Copy)]
pub enum CatalogItem<'a> {
    Tool(&'a Tool),
    Resource(&'a Entry),
}

impl<'a> CatalogItem<'a> {
    /// URIs differ only at their ends, so a resource goes by its name where it has one.
    pub fn name(self) -> &'a str {
        match self {
            CatalogItem::Resource(entry) if !entry.text("name").is_empty() => entry.text("name"),
            _ => self.identity().1,
        }
    }

    /// What tells it from the peer's other wares.
    fn identity(self) -> (Option<resources::ListKind>, &'a str) {
        match self {
            CatalogItem::Tool(tool) => (None, tool.name()),
            CatalogItem::Resource(entry) => (Some(entry.kind), entry.address()),
        }
    }

    pub fn description(self) -> &'a str {
        match self {
            CatalogItem::Tool(tool) => tool.description(),
            CatalogItem::Resource(entry) => {
                Some(entry.description()).filter(|text| *text != self.name()).unwrap_or_default()
            }
        }
    }

    pub fn definition(self) -> &'a Value {
        match self {
            CatalogItem::Tool(tool) => tool.definition(),
            CatalogItem::Resource(entry) => &entry.definition,
        }
    }
}

impl PeerEntry {
    fn len(&self) -> usize {
        self.catalog.tools.len() + self.info.entries.len()
    }

    /// Its tools come first.
    fn item(&self, at: usize) -> Option<CatalogItem<'_>> {
        match at.checked_sub(self.catalog.tools.len()) {
            None => Some(CatalogItem::Tool(&self.catalog.tools[at])),
            Some(at) => self.info.entries.get(at).map(CatalogItem::Resource),
        }
    }

    pub fn drop_reason(&self, tool: &Tool) -> Option<&str> {
        self.dropped.iter().find(|(name, _)| name == tool.name()).map(|(_, flaw)| flaw.as_str())
    }

    pub fn is_agent(&self) -> bool {
        !self.catalog.card_summary.is_empty() || self.peer.as_ref().is_some_and(Peer::is_agent)
    }

    pub fn protocol(&self) -> Protocol {
        match &self.peer {
            Some(peer) if peer.is_agent() => peer.protocol,
            _ if self.speaks_acp => Protocol::Acp,
            _ if self.is_agent() => Protocol::A2a,
            _ => Protocol::Mcp,
        }
    }

    /// Whether it is only a name in a recording, such as that of a URL which served no card.
    fn is_blank(&self) -> bool {
        let has_facts = !self.catalog.card_summary.is_empty() || !self.info.facts().is_empty();
        self.peer.is_none() && self.health.is_none() && self.len() == 0 && !has_facts
    }
}

/// A peer's heading, or one of its wares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CatalogRow {
    pub peer: usize,
    pub item: Option<usize>,
}

/// A selection by name, which outlasts a change to the list.
type NamedSelection = (String, Option<(Option<resources::ListKind>, String)>);

#[derive(Default)]
pub struct CatalogView {
    pub peers: Vec<PeerEntry>,
    pub rows: Vec<CatalogRow>,
    pub cursor: Cursor,
    pub query: String,
    index: ListCallIndex,
}

impl CatalogView {
    pub fn peer_entry(&mut self, name: &str) -> &mut PeerEntry {
        let at = self.peers.iter().position(|shelf| shelf.name == name).unwrap_or_else(|| {
            self.peers.push(PeerEntry { name: name.to_owned(), ..PeerEntry::default() });
            self.rebuild_rows();
            self.peers.len() - 1
        });
        &mut self.peers[at]
    }

    pub fn add(&mut self, peer: Peer) {
        let shelf = self.peer_entry(&peer.name);
        shelf.peer = Some(peer);
        if std::mem::take(&mut shelf.is_hidden) {
            self.rebuild_keeping_selection();
        }
    }

    pub fn selected(&self) -> Option<(&PeerEntry, Option<CatalogItem<'_>>)> {
        self.rows.get(self.cursor.at).map(|item| self.get(*item))
    }

    pub fn get(&self, item: CatalogRow) -> (&PeerEntry, Option<CatalogItem<'_>>) {
        let shelf = &self.peers[item.peer];
        (shelf, item.item.and_then(|at| shelf.item(at)))
    }

    pub fn tool(&self, peer: &str, name: &str) -> Option<&Tool> {
        self.peers.iter().find(|shelf| shelf.name == peer)?.catalog.find(name)
    }

    /// Takes in what the sessions now say about their peers. Later lists win.
    pub fn update(&mut self, timeline: &Timeline) {
        self.peers.iter_mut().for_each(|shelf| shelf.health = None);
        let mut latest = std::collections::BTreeMap::new();
        for (number, session) in timeline.sessions.iter().enumerate() {
            // A model has no tools to list.
            for peer in session.state.peers.iter().filter(|peer| LlmApi::named(&peer.record.protocol).is_none()) {
                let shelf = self.peer_entry(&peer.record.name);
                shelf.speaks_acp = peer.speaks_acp();
                if session.is_live && !timeline.is_past() && shelf.health != Some(Health::Up) {
                    shelf.health = Some(peer.health.clone());
                }
                let calls = session.calls();
                let known = &peer.list_calls[..peer.list_calls.partition_point(|list| session.state.is_known(*list))];
                let Some(ended) = known.iter().rposition(|list| !calls[*list].is_active()) else { continue };
                let candidate = (calls[peer.list_calls[ended]].opened.wall, number, ended, peer);
                let best = latest.entry(&peer.record.name).or_insert(candidate);
                if candidate.0 > best.0 {
                    *best = candidate;
                }
            }
        }
        let mut has_changed = false;
        for shelf in &mut self.peers {
            let is_unlisted = !latest.contains_key(&shelf.name);
            if shelf.source.take_if(|_| is_unlisted).is_some() {
                (shelf.catalog, shelf.is_stale, has_changed) = (Catalog::default(), false, true);
            }
        }
        if has_changed {
            self.rebuild_keeping_selection();
        }
        for (name, (_, number, ended, peer)) in latest {
            let shelf = self.peer_entry(name);
            let (source, vetting) =
                (Some((number, ended)), Vec::from_iter(peer.card.iter().flat_map(CardCheck::facts)));
            if shelf.source == source && shelf.card_facts == vetting {
                continue;
            }
            (shelf.source, shelf.card_facts) = (source, vetting);
            let listed = timeline.sessions[number].catalog(peer).ok().flatten();
            // The list that it has may be from after the moment that is shown.
            if let Some((catalog, is_stale)) = listed.or_else(|| timeline.is_past().then(Default::default)) {
                let selected = self.named_selection();
                let shelf = self.peer_entry(name);
                shelf.card = peer.card.clone().filter(|_| !catalog.card_summary.is_empty());
                (shelf.catalog, shelf.is_stale) = (catalog, is_stale);
                self.rebuild_rows();
                self.select(selected);
            }
        }
        self.update_server_info(timeline);
        let mut has_changed = false;
        for shelf in &mut self.peers {
            let is_hidden = (shelf.source.is_none() && timeline.is_past()) || shelf.is_blank();
            has_changed |= std::mem::replace(&mut shelf.is_hidden, is_hidden) != is_hidden;
        }
        if has_changed {
            self.rebuild_keeping_selection();
        }
    }

    /// Keeps the selection on its row, if that is still there.
    fn rebuild_keeping_selection(&mut self) {
        let selected = self.rows.get(self.cursor.at).copied();
        self.rebuild_rows();
        let kept = self.rows.iter().position(|item| Some(*item) == selected);
        self.cursor.at = kept.unwrap_or(self.cursor.at.min(self.rows.len().saturating_sub(1)));
    }

    fn update_server_info(&mut self, timeline: &Timeline) {
        self.index.update(timeline);
        for at in 0..self.peers.len() {
            let shelf = &mut self.peers[at];
            let peers = timeline.sessions.iter().filter(|it| it.is_live).flat_map(|session| &session.state.peers);
            let changes =
                peers.filter(|peer| peer.record.name == shelf.name).map(|peer| peer.resource_list_changes).sum();
            let has_changed = std::mem::replace(&mut shelf.listing.changes, changes) < changes;
            shelf.listing.is_due |= has_changed && shelf.was_requested && shelf.listing.error.is_none();
            let Some(stock) = shelf.info.reloaded(&self.index, timeline, &shelf.name) else { continue };
            // A heading that has been rested on keeps the selection.
            let (selected, heading) =
                (self.named_selection(), self.rows.get(self.cursor.at).filter(|it| it.item.is_none()).copied());
            self.peers[at].info = stock;
            self.rebuild_rows();
            match heading.and_then(|heading| self.rows.iter().position(|item| *item == heading)) {
                Some(row) => self.cursor.at = row,
                None => self.select(selected),
            }
        }
    }

    fn named_selection(&self) -> Option<NamedSelection> {
        let (shelf, ware) = self.selected()?;
        Some((shelf.name.clone(), ware.map(CatalogItem::identity).map(|(kind, name)| (kind, name.to_owned()))))
    }

    /// Keeps the selection on a ware when the list changes, or moves it from a heading to the first ware.
    fn select(&mut self, place: Option<NamedSelection>) {
        let Some((peer, name)) = place else { return };
        let name = name.as_ref().map(|(kind, name)| (*kind, name.as_str()));
        let is_it = |item: &CatalogRow| match self.get(*item) {
            // An agent's heading has its card to show.
            (shelf, None) if shelf.is_agent() && name.is_none() => shelf.name == peer,
            (shelf, Some(ware)) => shelf.name == peer && name.is_none_or(|name| name == ware.identity()),
            (shelf, None) => shelf.name == peer && shelf.len() == 0,
        };
        self.cursor.at = self.rows.iter().position(is_it).unwrap_or(self.cursor.at);
    }

    pub fn search(&mut self, query: &str) {
        let selected = self.rows.get(self.cursor.at).copied();
        self.query = query.trim().to_owned();
        self.rebuild_rows();
        // A search selects its best match, and leaving it keeps what was found.
        let kept = self.rows.iter().position(|item| self.query.is_empty() && Some(*item) == selected);
        self.cursor.at = kept.unwrap_or(0);
    }

    fn rebuild_rows(&mut self) {
        let items = self.peers.iter().enumerate().filter(|(_, it)| !it.is_hidden).flat_map(|(shelf, it)| {
            std::iter::once(None).chain((0..it.len()).map(Some)).map(move |ware| CatalogRow { peer: shelf, item: ware })
        });
        self.rows = items.collect();
        if self.query.is_empty() {
            return;
        }
        let wares: Vec<(CatalogRow, &PeerEntry, CatalogItem<'_>)> =
            self.rows.iter().filter_map(|item| Some((*item, self.get(*item).0, self.get(*item).1?))).collect();
        let names: Vec<String> =
            wares.iter().map(|(_, shelf, ware)| format!("{} {}", ware.name(), shelf.name)).collect();
        let mut found = fuzzy(&self.query, &names);
        // Nearly any long text holds a few letters in order, so descriptions, URIs and kinds are searched exactly.
        let (needle, named) = (self.query.to_lowercase(), HashSet::<usize>::from_iter(found.iter().copied()));
        let is_described = |ware: CatalogItem<'_>| {
            let (kind, address) = ware.identity();
            let texts = [ware.description(), address, kind.map_or("", resources::ListKind::noun)];
            texts.iter().any(|text| text.to_lowercase().contains(&needle))
        };
        found.extend((0..wares.len()).filter(|at| !named.contains(at) && is_described(wares[*at].2)));
        self.rows = found.into_iter().map(|at| wares[at].0).collect();
    }
}

/// The positions of the names that match, the best first.
pub fn fuzzy(query: &str, names: &[String]) -> Vec<usize> {
    if query.trim().is_empty() {
        return (0..names.len()).collect();
    }
    let (pattern, mut matcher) =
        (Pattern::new(query, CaseMatching::Smart, Normalization::Smart, AtomKind::Fuzzy), Matcher::default());
    matcher.config.prefer_prefix = true;
    let mut letters = Vec::new();
    let scores = names.iter().map(|name| pattern.score(Utf32Str::new(name, &mut letters), &mut matcher));
    let mut found: Vec<(usize, u32)> = scores.enumerate().filter_map(|(at, score)| Some((at, score?))).collect();
    found.sort_by_key(|(_, score)| std::cmp::Reverse(*score));
    found.into_iter().map(|(at, _)| at).collect()
}
