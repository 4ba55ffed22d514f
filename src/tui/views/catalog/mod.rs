//! The Catalog view: every peer's tools, resources and prompts in one list, as the recordings last saw them.

pub mod about;
mod draw;
mod listing;
pub mod peer;
pub mod server_info;

use std::collections::{BTreeMap, HashSet};

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use serde_json::Value;

use crate::config::Peer;
use crate::engine::Time;
use crate::journal::CardCheck;
use crate::protocol::mcp::{Catalog, Tool, resources};
use crate::session::{Health, PeerState, Timeline, has_catalog, latest_catalog};
use crate::tui::keymap::{Command, Launch, Motion, ViewId};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::shared::Shared;
use crate::tui::topic::{Tab, Topic};
use crate::tui::view::{Canvas, Change, DetailsTitle, Outcome, View, split_for_rows};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::fuzzy::fuzzy;
use peer::{CatalogItem, PeerEntry};
use server_info::ListCallIndex;

/// A peer's heading, or one of its items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CatalogRow {
    pub peer: usize,
    pub item: Option<usize>,
}

/// A selection by name, which outlasts a change to the list.
type NamedSelection = (String, Option<(Option<resources::ListKind>, String)>);

/// A finished request for a peer's tools.
#[derive(Clone, Copy)]
struct ToolListing<'a> {
    started: Time,
    session: usize,
    /// The request's index among the peer's list calls in that session.
    list: usize,
    peer: &'a PeerState,
}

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
        let at = self.peers.iter().position(|peer_entry| peer_entry.name == name).unwrap_or_else(|| {
            self.peers.push(PeerEntry { name: name.to_owned(), ..PeerEntry::default() });
            self.rebuild_rows();
            self.peers.len() - 1
        });
        &mut self.peers[at]
    }

    pub fn add(&mut self, peer: Peer) {
        let peer_entry = self.peer_entry(&peer.name);
        peer_entry.peer = Some(peer);
        if std::mem::take(&mut peer_entry.is_hidden) {
            self.rebuild_keeping_selection();
        }
    }

    pub fn selected(&self) -> Option<(&PeerEntry, Option<CatalogItem<'_>>)> {
        self.rows.get(self.cursor.at).map(|catalog_row| self.get(*catalog_row))
    }

    /// Only a tool has a contract to probe.
    pub fn can_probe_selection(&self) -> bool {
        matches!(self.selected(), Some((peer_entry, Some(CatalogItem::Tool(_)))) if !peer_entry.takes_messages())
    }

    pub fn get(&self, catalog_row: CatalogRow) -> (&PeerEntry, Option<CatalogItem<'_>>) {
        let peer_entry = &self.peers[catalog_row.peer];
        (peer_entry, catalog_row.item.and_then(|at| peer_entry.item(at)))
    }

    pub fn tool(&self, peer: &str, name: &str) -> Option<&Tool> {
        self.peers.iter().find(|peer_entry| peer_entry.name == peer)?.catalog.find(name)
    }

    /// A tool's schema, in which the argument that indoubt fills with the key is optional.
    pub fn tool_schema(&self, peer: &str, tool: &str, key_at: &[String]) -> Value {
        let mut schema = self.tool(peer, tool).map(|tool| tool.schema().clone()).unwrap_or_default();
        if let [name] = key_at {
            if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
                required.retain(|field| field != name);
            }
            let property = schema.get_mut("properties").and_then(|all| all.get_mut(name)?.as_object_mut());
            if let Some(property) = property {
                property.insert("description".into(), "Leave it empty, and it carries the call's key.".into());
            }
        }
        schema
    }

    /// Updates the peers from what the sessions now say about them.
    fn update(&mut self, timeline: &Timeline) {
        let latest = self.update_health_and_find_lists(timeline);
        self.clear_unlisted(&latest);
        for (name, list) in latest {
            self.load_tools(timeline, name, list);
        }
        self.update_server_info(timeline);
        self.update_visibility(timeline);
    }

    /// Adds each recorded peer, updates its health, and returns its latest finished list of tools.
    fn update_health_and_find_lists<'a>(&mut self, timeline: &'a Timeline) -> BTreeMap<&'a str, ToolListing<'a>> {
        for peer_entry in &mut self.peers {
            peer_entry.health = None;
        }
        let mut latest = BTreeMap::new();
        for (number, session) in timeline.sessions.iter().enumerate() {
            for peer in session.state.peers.iter().filter(|peer| has_catalog(peer)) {
                let peer_entry = self.peer_entry(&peer.record.name);
                peer_entry.recorded_protocol = Some(peer.protocol);
                if session.is_live && !timeline.is_past() && peer_entry.health != Some(Health::Up) {
                    peer_entry.health = Some(peer.health.clone());
                }
                let calls = session.calls();
                let known = &peer.list_calls[..peer.list_calls.partition_point(|list| session.state.is_known(*list))];
                let Some(ended) = known.iter().rposition(|list| !calls[*list].is_active()) else { continue };
                let started = calls[peer.list_calls[ended]].opened.wall;
                let candidate = ToolListing { started, session: number, list: ended, peer };
                let best = latest.entry(peer.record.name.as_str()).or_insert(candidate);
                if candidate.started > best.started {
                    *best = candidate;
                }
            }
        }
        latest
    }

    /// Forgets the tools of peers that had not been listed by the moment that is shown.
    fn clear_unlisted(&mut self, latest: &BTreeMap<&str, ToolListing<'_>>) {
        let mut has_changed = false;
        for peer_entry in &mut self.peers {
            let is_unlisted = !latest.contains_key(peer_entry.name.as_str());
            if is_unlisted && peer_entry.source.take().is_some() {
                peer_entry.catalog = Catalog::default();
                peer_entry.is_stale = false;
                has_changed = true;
            }
        }
        if has_changed {
            self.rebuild_keeping_selection();
        }
    }

    fn load_tools(&mut self, timeline: &Timeline, name: &str, listing: ToolListing<'_>) {
        let peer = listing.peer;
        let peer_entry = self.peer_entry(name);
        let source = Some((listing.session, listing.list));
        let card_facts: Vec<_> = peer.card.iter().flat_map(CardCheck::facts).collect();
        if peer_entry.source == source && peer_entry.card_facts == card_facts {
            return;
        }
        peer_entry.source = source;
        peer_entry.card_facts = card_facts;
        let (catalog, is_stale) = match latest_catalog(&timeline.sessions[listing.session], peer).ok().flatten() {
            Some(listed) => listed,
            // The list that the entry has may be from after the moment that is shown.
            None if timeline.is_past() => (Catalog::default(), false),
            None => return,
        };
        let selected = self.named_selection();
        let peer_entry = self.peer_entry(name);
        peer_entry.card = if catalog.card_summary.is_empty() { None } else { peer.card.clone() };
        peer_entry.catalog = catalog;
        peer_entry.is_stale = is_stale;
        self.rebuild_rows();
        self.select(selected);
    }

    fn update_visibility(&mut self, timeline: &Timeline) {
        let mut has_changed = false;
        for peer_entry in &mut self.peers {
            let is_hidden = (peer_entry.source.is_none() && timeline.is_past()) || peer_entry.is_blank();
            has_changed |= std::mem::replace(&mut peer_entry.is_hidden, is_hidden) != is_hidden;
        }
        if has_changed {
            self.rebuild_keeping_selection();
        }
    }

    /// Keeps the selection on its row, if that is still there.
    fn rebuild_keeping_selection(&mut self) {
        let selected = self.rows.get(self.cursor.at).copied();
        self.rebuild_rows();
        let kept = self.rows.iter().position(|catalog_row| Some(*catalog_row) == selected);
        self.cursor.at = kept.unwrap_or(self.cursor.at.min(self.rows.len().saturating_sub(1)));
    }

    fn update_server_info(&mut self, timeline: &Timeline) {
        self.index.update(timeline);
        for at in 0..self.peers.len() {
            let peer_entry = &mut self.peers[at];
            let peers =
                timeline.sessions.iter().filter(|session| session.is_live).flat_map(|session| &session.state.peers);
            let changes =
                peers.filter(|peer| peer.record.name == peer_entry.name).map(|peer| peer.resource_list_changes).sum();
            let has_changed = std::mem::replace(&mut peer_entry.listing.changes, changes) < changes;
            peer_entry.listing.is_due |= has_changed && peer_entry.was_requested && peer_entry.listing.error.is_none();
            let Some(info) = peer_entry.info.reloaded(&self.index, timeline, &peer_entry.name) else { continue };
            // A selected heading stays selected.
            let selected = self.named_selection();
            let heading = self.rows.get(self.cursor.at).filter(|row| row.item.is_none()).copied();
            self.peers[at].info = info;
            self.rebuild_rows();
            match heading.and_then(|heading| self.rows.iter().position(|catalog_row| *catalog_row == heading)) {
                Some(row) => self.cursor.at = row,
                None => self.select(selected),
            }
        }
    }

    fn named_selection(&self) -> Option<NamedSelection> {
        let (peer_entry, item) = self.selected()?;
        Some((peer_entry.name.clone(), item.map(CatalogItem::identity).map(|(kind, name)| (kind, name.to_owned()))))
    }

    /// Keeps the selection on an item when the list changes, or moves it from a heading to the first item.
    fn select(&mut self, place: Option<NamedSelection>) {
        let Some((peer, name)) = place else { return };
        let name = name.as_ref().map(|(kind, name)| (*kind, name.as_str()));
        let is_match = |catalog_row: &CatalogRow| match self.get(*catalog_row) {
            // An A2A peer's heading stays selected, because it shows the card.
            (peer_entry, None) if peer_entry.takes_messages() && name.is_none() => peer_entry.name == peer,
            (peer_entry, Some(item)) => peer_entry.name == peer && name.is_none_or(|name| name == item.identity()),
            (peer_entry, None) => peer_entry.name == peer && peer_entry.len() == 0,
        };
        self.cursor.at = self.rows.iter().position(is_match).unwrap_or(self.cursor.at);
    }

    pub fn search(&mut self, query: &str) {
        let selected = self.rows.get(self.cursor.at).copied();
        self.query = query.trim().to_owned();
        self.rebuild_rows();
        // A search selects its best match, and clearing the search keeps that item selected.
        let kept = self.rows.iter().position(|catalog_row| self.query.is_empty() && Some(*catalog_row) == selected);
        self.cursor.at = kept.unwrap_or(0);
    }

    fn rebuild_rows(&mut self) {
        let items = self.peers.iter().enumerate().filter(|(_, entry)| !entry.is_hidden).flat_map(|(peer, entry)| {
            std::iter::once(None).chain((0..entry.len()).map(Some)).map(move |item| CatalogRow { peer, item })
        });
        self.rows = items.collect();
        if self.query.is_empty() {
            return;
        }
        let items: Vec<(CatalogRow, &PeerEntry, CatalogItem<'_>)> = self
            .rows
            .iter()
            .filter_map(|catalog_row| Some((*catalog_row, self.get(*catalog_row).0, self.get(*catalog_row).1?)))
            .collect();
        let names: Vec<String> =
            items.iter().map(|(_, peer_entry, item)| format!("{} {}", item.name(), peer_entry.name)).collect();
        let mut found = fuzzy(&self.query, &names);
        // Nearly any long text holds a few characters in order, so descriptions, URIs and kinds are searched exactly.
        let needle = self.query.to_lowercase();
        let named = HashSet::<usize>::from_iter(found.iter().copied());
        let is_described = |item: CatalogItem<'_>| {
            let (kind, address) = item.identity();
            let texts = [item.description(), address, kind.map_or("", resources::ListKind::noun)];
            texts.iter().any(|text| text.to_lowercase().contains(&needle))
        };
        found.extend((0..items.len()).filter(|at| !named.contains(at) && is_described(items[*at].2)));
        self.rows = found.into_iter().map(|at| items[at].0).collect();
    }
}

impl View for CatalogView {
    fn title(&self) -> &'static str {
        "Catalog"
    }

    fn apply(&mut self, change: Change, shared: &Shared<'_>) {
        match change {
            Change::Records | Change::Time { .. } => self.update(shared.timeline()),
            Change::Filter | Change::Calls { .. } | Change::Seek => {}
        }
    }

    fn selected_json(&self) -> Option<String> {
        Some(self.selected()?.1?.definition().to_string())
    }

    fn query<'a>(&'a self, _shared: &'a Shared<'_>) -> &'a str {
        &self.query
    }

    fn query_name(&self) -> &'static str {
        "search"
    }

    fn go(&mut self, motion: Motion) {
        self.cursor.go(motion, self.rows.len());
    }

    /// A second click on a row opens it.
    fn click(&mut self, row: usize) -> Outcome {
        if self.cursor.at == row {
            return Outcome::OpenCatalogItem;
        }
        self.cursor.at = row;
        Outcome::Handled
    }

    fn handle(&mut self, command: Command, _shared: &Shared<'_>) -> Outcome {
        match command {
            Command::Open | Command::NewCall => Outcome::OpenCatalogItem,
            Command::Filter => {
                Outcome::Open(Box::new(Overlay::prompt(PromptKind::Search(self.query.clone()), &self.query)))
            }
            Command::Back => {
                self.search("");
                Outcome::Handled
            }
            _ => Outcome::Ignored,
        }
    }

    fn shows_hint(&self, command: Command, shared: &Shared<'_>) -> Option<bool> {
        let selected = self.selected();
        Some(match command {
            Command::Open => !shared.is_past() && !self.rows.is_empty(),
            Command::NextTab => selected.is_some_and(|(_, item)| item.is_some()),
            Command::Launch(Launch::Probe) => self.can_probe_selection(),
            Command::NewCall => false,
            Command::Connect | Command::ConnectAgent => true,
            Command::Refresh => selected.is_some_and(|(peer_entry, _)| peer_entry.peer.is_some()),
            _ => return None,
        })
    }

    /// The keymap puts a call's keys first, which would push these out of a narrow bar.
    fn hint_rank(&self, command: Command) -> u8 {
        match command {
            Command::Open => 0,
            Command::LogIn | Command::Watch | Command::Back | Command::Filter => 1,
            _ => 2,
        }
    }

    fn layout(&self, area: Rect) -> [Rect; 2] {
        if area.width >= 100 {
            return Layout::horizontal([Constraint::Percentage(45), Constraint::Fill(1)]).areas(area);
        }
        split_for_rows(area, self.rows.len().max(4) + 2)
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
        draw::list(frame, area, self, shared, canvas);
    }

    fn topic(&self, _timeline: &Timeline, tab: Tab) -> Option<Topic> {
        let (peer_entry, item) = self.selected()?;
        let id = format!("{:?} {}", peer_entry.name, self.details_text());
        if item.is_some() && tab != Tab::Story {
            Some(Topic::Text(ViewId::Catalog, id))
        } else {
            Some(Topic::Description(ViewId::Catalog, id))
        }
    }

    fn tabs(&self) -> &'static [(Tab, &'static str)] {
        &[(Tab::Story, "About"), (Tab::Arguments, "Definition")]
    }

    fn details_title(&self, _timeline: &Timeline) -> DetailsTitle {
        match self.selected() {
            Some((_, Some(item))) => DetailsTitle { name: item.name().into(), has_tabs: true },
            Some((peer_entry, None)) => DetailsTitle::without_tabs(&peer_entry.name),
            None => DetailsTitle::without_tabs(""),
        }
    }

    fn details_text(&self) -> String {
        self.selected_json().unwrap_or_default()
    }

    fn describe(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        Some(
            self.selected().map(|(peer_entry, item)| about::lines(shared, peer_entry, item, width)).unwrap_or_default(),
        )
    }
}
