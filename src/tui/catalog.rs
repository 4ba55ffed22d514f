//! Every peer's tools, resources and prompts in one list, as the recordings last saw them.

use std::collections::HashSet;

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Matcher, Utf32Str};
use serde_json::Value;

use super::cursor::Cursor;
use super::stock::{Index, Stock};
use crate::config::{Api, Peer, Protocol};
use crate::journal::Vetted;
use crate::protocol::mcp::resources::{self, Entry};
use crate::protocol::mcp::{Catalog, Tool};
use crate::session::{Health, Timeline};

#[derive(Default)]
pub struct Shelf {
    pub name: String,
    /// How to reach it, if it is configured or was connected to by hand.
    pub peer: Option<Peer>,
    pub catalog: Catalog,
    /// What was found out about an agent's card.
    pub card: Option<Vetted>,
    /// The tools that cannot be called over its connection, each with its flaw.
    pub dropped: Vec<(String, String)>,
    pub stock: Stock,
    pub listing: Listing,
    /// A later attempt to list its tools failed.
    pub is_stale: bool,
    /// How its connection is, if it has one in a live session.
    pub health: Option<Health>,
    /// Why the last request to list its tools failed.
    pub trouble: Option<String>,
    pub was_asked: bool,
    /// A recording names it as an ACP server.
    speaks_acp: bool,
    /// Nothing was known of it at the moment that is shown, or there is nothing to say of it.
    is_hidden: bool,
    /// The session that the catalog came from, and how many of its lists had ended.
    source: Option<(usize, usize)>,
    /// What that session had found out about the card. A card is checked only after it has come.
    vetting: Vec<(&'static str, String)>,
}

/// How far the listing of a server's resources and prompts has come.
#[derive(Default)]
pub struct Listing {
    pub is_due: bool,
    pub is_out: bool,
    pub trouble: Option<String>,
    /// How many changes it has announced in the live sessions.
    changes: u64,
}

/// Something that a peer offers.
#[derive(Clone, Copy)]
pub enum Ware<'a> {
    Tool(&'a Tool),
    Entry(&'a Entry),
}

impl<'a> Ware<'a> {
    /// URIs differ only at their ends, so a resource goes by its name where it has one.
    pub fn name(self) -> &'a str {
        match self {
            Ware::Entry(entry) if !entry.text("name").is_empty() => entry.text("name"),
            _ => self.identity().1,
        }
    }

    /// What tells it from the peer's other wares.
    fn identity(self) -> (Option<resources::Shelf>, &'a str) {
        match self {
            Ware::Tool(tool) => (None, tool.name()),
            Ware::Entry(entry) => (Some(entry.shelf), entry.address()),
        }
    }

    pub fn description(self) -> &'a str {
        match self {
            Ware::Tool(tool) => tool.description(),
            Ware::Entry(entry) => Some(entry.description()).filter(|text| *text != self.name()).unwrap_or_default(),
        }
    }

    pub fn definition(self) -> &'a Value {
        match self {
            Ware::Tool(tool) => tool.definition(),
            Ware::Entry(entry) => &entry.definition,
        }
    }
}

impl Shelf {
    fn len(&self) -> usize {
        self.catalog.tools.len() + self.stock.entries.len()
    }

    /// Its tools come first.
    fn ware(&self, at: usize) -> Option<Ware<'_>> {
        match at.checked_sub(self.catalog.tools.len()) {
            None => Some(Ware::Tool(&self.catalog.tools[at])),
            Some(at) => self.stock.entries.get(at).map(Ware::Entry),
        }
    }

    pub fn flaw(&self, tool: &Tool) -> Option<&str> {
        self.dropped.iter().find(|(name, _)| name == tool.name()).map(|(_, flaw)| flaw.as_str())
    }

    pub fn is_agent(&self) -> bool {
        !self.catalog.facts.is_empty() || self.peer.as_ref().is_some_and(Peer::is_agent)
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
        let has_facts = !self.catalog.facts.is_empty() || !self.stock.facts().is_empty();
        self.peer.is_none() && self.health.is_none() && self.len() == 0 && !has_facts
    }
}

/// A peer's heading, or one of its wares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub shelf: usize,
    pub ware: Option<usize>,
}

/// A selection by name, which outlasts a change to the list.
type Place = (String, Option<(Option<resources::Shelf>, String)>);

#[derive(Default)]
pub struct Shelves {
    pub shelves: Vec<Shelf>,
    pub items: Vec<Item>,
    pub cursor: Cursor,
    pub query: String,
    index: Index,
}

impl Shelves {
    pub fn shelf(&mut self, name: &str) -> &mut Shelf {
        let at = self.shelves.iter().position(|shelf| shelf.name == name).unwrap_or_else(|| {
            self.shelves.push(Shelf { name: name.to_owned(), ..Shelf::default() });
            self.arrange();
            self.shelves.len() - 1
        });
        &mut self.shelves[at]
    }

    pub fn add(&mut self, peer: Peer) {
        let shelf = self.shelf(&peer.name);
        shelf.peer = Some(peer);
        if std::mem::take(&mut shelf.is_hidden) {
            self.rearrange();
        }
    }

    pub fn selected(&self) -> Option<(&Shelf, Option<Ware<'_>>)> {
        self.items.get(self.cursor.at).map(|item| self.get(*item))
    }

    pub fn get(&self, item: Item) -> (&Shelf, Option<Ware<'_>>) {
        let shelf = &self.shelves[item.shelf];
        (shelf, item.ware.and_then(|at| shelf.ware(at)))
    }

    pub fn tool(&self, peer: &str, name: &str) -> Option<&Tool> {
        self.shelves.iter().find(|shelf| shelf.name == peer)?.catalog.find(name)
    }

    /// Takes in what the sessions now say about their peers. Later lists win.
    pub fn update(&mut self, timeline: &Timeline) {
        self.shelves.iter_mut().for_each(|shelf| shelf.health = None);
        let mut latest = std::collections::BTreeMap::new();
        for (number, session) in timeline.sessions.iter().enumerate() {
            // A model has no tools to list.
            for peer in session.fold.peers.iter().filter(|peer| Api::named(&peer.record.protocol).is_none()) {
                let shelf = self.shelf(&peer.record.name);
                shelf.speaks_acp = peer.speaks_acp();
                if session.is_live && !timeline.is_past() && shelf.health != Some(Health::Up) {
                    shelf.health = Some(peer.health.clone());
                }
                let calls = session.calls();
                let known = &peer.lists[..peer.lists.partition_point(|list| session.fold.is_known(*list))];
                let Some(ended) = known.iter().rposition(|list| !calls[*list].is_active()) else { continue };
                let candidate = (calls[peer.lists[ended]].opened.wall, number, ended, peer);
                let best = latest.entry(&peer.record.name).or_insert(candidate);
                if candidate.0 > best.0 {
                    *best = candidate;
                }
            }
        }
        let mut has_changed = false;
        for shelf in &mut self.shelves {
            let is_unlisted = !latest.contains_key(&shelf.name);
            if shelf.source.take_if(|_| is_unlisted).is_some() {
                (shelf.catalog, shelf.is_stale, has_changed) = (Catalog::default(), false, true);
            }
        }
        if has_changed {
            self.rearrange();
        }
        for (name, (_, number, ended, peer)) in latest {
            let shelf = self.shelf(name);
            let (source, vetting) = (Some((number, ended)), Vec::from_iter(peer.card.iter().flat_map(Vetted::facts)));
            if shelf.source == source && shelf.vetting == vetting {
                continue;
            }
            (shelf.source, shelf.vetting) = (source, vetting);
            let listed = timeline.sessions[number].catalog(peer).ok().flatten();
            // The list that it has may be from after the moment that is shown.
            if let Some((catalog, is_stale)) = listed.or_else(|| timeline.is_past().then(Default::default)) {
                let selected = self.place();
                let shelf = self.shelf(name);
                shelf.card = peer.card.clone().filter(|_| !catalog.facts.is_empty());
                (shelf.catalog, shelf.is_stale) = (catalog, is_stale);
                self.arrange();
                self.select(selected);
            }
        }
        self.restock(timeline);
        let mut has_changed = false;
        for shelf in &mut self.shelves {
            let is_hidden = (shelf.source.is_none() && timeline.is_past()) || shelf.is_blank();
            has_changed |= std::mem::replace(&mut shelf.is_hidden, is_hidden) != is_hidden;
        }
        if has_changed {
            self.rearrange();
        }
    }

    /// Keeps the selection on its row, if that is still there.
    fn rearrange(&mut self) {
        let selected = self.items.get(self.cursor.at).copied();
        self.arrange();
        let kept = self.items.iter().position(|item| Some(*item) == selected);
        self.cursor.at = kept.unwrap_or(self.cursor.at.min(self.items.len().saturating_sub(1)));
    }

    fn restock(&mut self, timeline: &Timeline) {
        self.index.update(timeline);
        for at in 0..self.shelves.len() {
            let shelf = &mut self.shelves[at];
            let peers = timeline.sessions.iter().filter(|it| it.is_live).flat_map(|session| &session.fold.peers);
            let changes = peers.filter(|peer| peer.record.name == shelf.name).map(|peer| peer.shelf_changes).sum();
            let has_changed = std::mem::replace(&mut shelf.listing.changes, changes) < changes;
            shelf.listing.is_due |= has_changed && shelf.was_asked && shelf.listing.trouble.is_none();
            let Some(stock) = shelf.stock.renewed(&self.index, timeline, &shelf.name) else { continue };
            // A heading that has been rested on keeps the selection.
            let (selected, heading) =
                (self.place(), self.items.get(self.cursor.at).filter(|it| it.ware.is_none()).copied());
            self.shelves[at].stock = stock;
            self.arrange();
            match heading.and_then(|heading| self.items.iter().position(|item| *item == heading)) {
                Some(row) => self.cursor.at = row,
                None => self.select(selected),
            }
        }
    }

    fn place(&self) -> Option<Place> {
        let (shelf, ware) = self.selected()?;
        Some((shelf.name.clone(), ware.map(Ware::identity).map(|(kind, name)| (kind, name.to_owned()))))
    }

    /// Keeps the selection on a ware when the list changes, or moves it from a heading to the first ware.
    fn select(&mut self, place: Option<Place>) {
        let Some((peer, name)) = place else { return };
        let name = name.as_ref().map(|(kind, name)| (*kind, name.as_str()));
        let is_it = |item: &Item| match self.get(*item) {
            // An agent's heading has its card to show.
            (shelf, None) if shelf.is_agent() && name.is_none() => shelf.name == peer,
            (shelf, Some(ware)) => shelf.name == peer && name.is_none_or(|name| name == ware.identity()),
            (shelf, None) => shelf.name == peer && shelf.len() == 0,
        };
        self.cursor.at = self.items.iter().position(is_it).unwrap_or(self.cursor.at);
    }

    pub fn search(&mut self, query: &str) {
        let selected = self.items.get(self.cursor.at).copied();
        self.query = query.trim().to_owned();
        self.arrange();
        // A search selects its best match, and leaving it keeps what was found.
        let kept = self.items.iter().position(|item| self.query.is_empty() && Some(*item) == selected);
        self.cursor.at = kept.unwrap_or(0);
    }

    fn arrange(&mut self) {
        let items = self.shelves.iter().enumerate().filter(|(_, it)| !it.is_hidden).flat_map(|(shelf, it)| {
            std::iter::once(None).chain((0..it.len()).map(Some)).map(move |ware| Item { shelf, ware })
        });
        self.items = items.collect();
        if self.query.is_empty() {
            return;
        }
        let wares: Vec<(Item, &Shelf, Ware<'_>)> =
            self.items.iter().filter_map(|item| Some((*item, self.get(*item).0, self.get(*item).1?))).collect();
        let names: Vec<String> =
            wares.iter().map(|(_, shelf, ware)| format!("{} {}", ware.name(), shelf.name)).collect();
        let mut found = fuzzy(&self.query, &names);
        // Nearly any long text holds a few letters in order, so descriptions, URIs and kinds are searched exactly.
        let (needle, named) = (self.query.to_lowercase(), HashSet::<usize>::from_iter(found.iter().copied()));
        let is_described = |ware: Ware<'_>| {
            let (kind, address) = ware.identity();
            let texts = [ware.description(), address, kind.map_or("", resources::Shelf::noun)];
            texts.iter().any(|text| text.to_lowercase().contains(&needle))
        };
        found.extend((0..wares.len()).filter(|at| !named.contains(at) && is_described(wares[*at].2)));
        self.items = found.into_iter().map(|at| wares[at].0).collect();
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
