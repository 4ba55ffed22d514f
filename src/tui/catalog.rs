//! Every peer's tools in one list, as the recordings last saw them.

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Matcher, Utf32Str};

use super::cursor::Cursor;
use crate::config::{Api, Peer};
use crate::mcp::{Catalog, Tool};
use crate::session::{Health, Timeline};

#[derive(Default)]
pub struct Shelf {
    pub name: String,
    /// How to reach it, if it is configured or was connected to by hand.
    pub peer: Option<Peer>,
    pub catalog: Catalog,
    /// A later attempt to list its tools failed.
    pub is_stale: bool,
    /// How its connection is, if it has one in a live session.
    pub health: Option<Health>,
    /// Why the last request to list its tools failed.
    pub trouble: Option<String>,
    pub was_asked: bool,
    /// Nothing was known of it at the moment that is shown.
    is_hidden: bool,
    /// The session that the catalog came from, and how many of its lists had ended.
    source: Option<(usize, usize)>,
}

impl Shelf {
    pub fn is_agent(&self) -> bool {
        !self.catalog.facts.is_empty() || self.peer.as_ref().is_some_and(Peer::is_agent)
    }
}

/// A peer's heading, or one of its tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub shelf: usize,
    pub tool: Option<usize>,
}

#[derive(Default)]
pub struct Shelves {
    pub shelves: Vec<Shelf>,
    pub items: Vec<Item>,
    pub cursor: Cursor,
    pub query: String,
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
    }

    pub fn selected(&self) -> Option<(&Shelf, Option<&Tool>)> {
        self.items.get(self.cursor.at).map(|item| self.get(*item))
    }

    pub fn get(&self, item: Item) -> (&Shelf, Option<&Tool>) {
        let shelf = &self.shelves[item.shelf];
        (shelf, item.tool.and_then(|tool| shelf.catalog.tools.get(tool)))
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
            let is_hidden = is_unlisted && timeline.is_past();
            has_changed |= std::mem::replace(&mut shelf.is_hidden, is_hidden) != is_hidden;
        }
        if has_changed {
            self.arrange();
            self.cursor.at = self.cursor.at.min(self.items.len().saturating_sub(1));
        }
        for (name, (_, number, ended, peer)) in latest {
            let shelf = self.shelf(name);
            if shelf.source.replace((number, ended)) == Some((number, ended)) {
                continue;
            }
            let listed = timeline.sessions[number].catalog(peer).ok().flatten();
            // The list that it has may be from after the moment that is shown.
            if let Some((catalog, is_stale)) = listed.or_else(|| timeline.is_past().then(Default::default)) {
                let selected =
                    self.selected().map(|(shelf, tool)| (shelf.name.clone(), tool.map(|it| it.name().to_owned())));
                let shelf = self.shelf(name);
                (shelf.catalog, shelf.is_stale) = (catalog, is_stale);
                self.arrange();
                self.select(selected);
            }
        }
    }

    /// Keeps the selection on a tool when the list changes, or moves it from a heading to the first tool.
    fn select(&mut self, names: Option<(String, Option<String>)>) {
        let Some((peer, name)) = names else { return };
        let is_it = |item: &Item| match self.get(*item) {
            // An agent's heading has its card to show.
            (shelf, None) if shelf.is_agent() && name.is_none() => shelf.name == peer,
            (shelf, Some(tool)) => shelf.name == peer && name.as_ref().is_none_or(|name| name == tool.name()),
            (shelf, None) => shelf.name == peer && shelf.catalog.tools.is_empty(),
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
            let tools = (0..it.catalog.tools.len()).map(Some);
            std::iter::once(None).chain(tools).map(move |tool| Item { shelf, tool })
        });
        self.items = items.collect();
        if self.query.is_empty() {
            return;
        }
        let tools: Vec<(Item, &Shelf, &Tool)> =
            self.items.iter().filter_map(|item| Some((*item, self.get(*item).0, self.get(*item).1?))).collect();
        let names: Vec<String> =
            tools.iter().map(|(_, shelf, tool)| format!("{} {}", tool.name(), shelf.name)).collect();
        let mut found = fuzzy(&self.query, &names);
        // Nearly any long text holds a few letters in order, so descriptions are searched exactly.
        let needle = self.query.to_lowercase();
        let described = (0..tools.len()).filter(|at| tools[*at].2.description().to_lowercase().contains(&needle));
        let described: Vec<usize> = described.filter(|at| !found.contains(at)).collect();
        found.extend(described);
        self.items = found.into_iter().map(|at| tools[at].0).collect();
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
