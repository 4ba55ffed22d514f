//! Every peer's tools, resources and prompts in one list, as the recordings last saw them.

pub mod about;
mod draw;
pub mod peer;
pub mod server_info;

use std::collections::HashSet;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::view::{Canvas, Change, DetailsTitle, Outcome, View, split_for_rows};
use crate::config::{LlmApi, Peer};
use crate::journal::CardCheck;
use crate::protocol::mcp::{Catalog, Tool, resources};
use crate::session::{Health, Timeline};
use crate::tui::details::topic::{Tab, Topic};
use crate::tui::keymap::{Command, Launch, Motion, ViewId};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::shared::Shared;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::fuzzy::fuzzy;
use peer::{CatalogItem, PeerEntry};
use server_info::ListCallIndex;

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

    /// The selected item as JSON.
    pub fn selected_definition(&self) -> Option<String> {
        Some(self.selected()?.1?.definition().to_string())
    }

    pub fn get(&self, item: CatalogRow) -> (&PeerEntry, Option<CatalogItem<'_>>) {
        let shelf = &self.peers[item.peer];
        (shelf, item.item.and_then(|at| shelf.item(at)))
    }

    pub fn tool(&self, peer: &str, name: &str) -> Option<&Tool> {
        self.peers.iter().find(|shelf| shelf.name == peer)?.catalog.find(name)
    }

    /// Takes in what the sessions now say about their peers. Later lists win.
    fn update(&mut self, timeline: &Timeline) {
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
            Command::Filter => Outcome::Open(Overlay::prompt(PromptKind::Search(self.query.clone()), &self.query)),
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
            Command::NextTab => selected.is_some_and(|(_, ware)| ware.is_some()),
            Command::Launch(Launch::Probe) => {
                selected.is_some_and(|(shelf, ware)| matches!(ware, Some(CatalogItem::Tool(_))) && !shelf.is_agent())
            }
            Command::NewCall => false,
            Command::Connect | Command::ConnectAgent => true,
            Command::Refresh => selected.is_some_and(|(shelf, _)| shelf.peer.is_some()),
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
        let (shelf, ware) = self.selected()?;
        let id = format!("{:?} {}", shelf.name, self.details_text());
        if ware.is_some() && tab != Tab::Story {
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
            Some((_, Some(ware))) => DetailsTitle { name: ware.name().into(), has_tabs: true },
            Some((shelf, None)) => DetailsTitle::without_tabs(&shelf.name),
            None => DetailsTitle::without_tabs(""),
        }
    }

    fn details_text(&self) -> String {
        self.selected_definition().unwrap_or_default()
    }

    fn describe(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        Some(self.selected().map(|(shelf, ware)| about::lines(shared, shelf, ware, width)).unwrap_or_default())
    }
}
