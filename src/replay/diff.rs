//! Compares two recordings: their calls, and their peers' tools and cards.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use super::comparison::{Change, Entry, Kind, Tally};
use super::json_diff::{Differences, Ignore, without_ignored};
use super::{normalize, recorded_peer};
use crate::engine::{Call, CallIndex, Digest};
use crate::journal;
use crate::protocol::a2a::Card;
use crate::protocol::mcp::{Catalog, Tool};
use crate::session::{Session, latest_catalog};
use crate::util::json::{Sorted, digest_of};
use crate::util::progress;

/// Gives `report` each entry that differs, as it is found.
pub fn diff(
    before: &Session,
    after: &Session,
    ignored: &[Ignore],
    report: impl FnMut(Entry),
) -> Result<Tally, journal::Error> {
    let old = recorded_peer::names(before);
    let new = recorded_peer::names(after);
    // A lone peer may be recorded under two names, as when a URL has another port.
    let is_one_peer = old.len() == 1 && new.len() == 1;
    let mut diff = Diff { before, after, ignored, is_one_peer, report, tally: Tally::default() };
    diff.calls()?;
    for peer in old {
        diff.descriptions(peer, if is_one_peer { new[0] } else { peer })?;
    }
    Ok(diff.tally)
}

struct Diff<'a, R> {
    before: &'a Session,
    after: &'a Session,
    ignored: &'a [Ignore],
    is_one_peer: bool,
    report: R,
    tally: Tally,
}

impl<R: FnMut(Entry)> Diff<'_, R> {
    fn add_entry(&mut self, entry: Entry) {
        self.tally.add(entry.change);
        (self.report)(entry);
    }

    fn request(&self, session: &Session, call: &Call) -> Result<Digest, journal::Error> {
        let target = &call.target;
        let arguments = without_ignored(normalize::request(session, call)?, self.ignored);
        Ok(digest_of(&((!self.is_one_peer).then_some(&target.peer), &target.method, &target.name, Sorted(&arguments))))
    }

    /// Equal requests are paired in order.
    fn calls(&mut self) -> Result<(), journal::Error> {
        let before = self.before;
        let after = self.after;
        let mut unpaired: HashMap<Digest, VecDeque<CallIndex>> = HashMap::new();
        for (index, call) in
            progress::track("Pairing calls", after.calls().iter_indexed()).filter(|(_, call)| call.is_own_work())
        {
            unpaired.entry(self.request(after, call)?).or_default().push_back(index);
        }
        for old in progress::track("Comparing calls", before.calls()).filter(|call| call.is_own_work()) {
            let Some(index) = unpaired.get_mut(&self.request(before, old)?).and_then(VecDeque::pop_front) else {
                self.add_entry(Entry::of_call(Change::Missing, before, old));
                continue;
            };
            let new = &after.calls()[index];
            let mut differences = Differences::default();
            differences.compare_field("state", old.state().name(), new.state().name());
            differences.compare_field("runs", old.runs().to_string(), new.runs().to_string());
            match (normalize::response(before, old)?, normalize::response(after, new)?) {
                (Some(old), Some(new)) => differences.compare(&old, &new, self.ignored),
                // A difference in the states already implies a missing answer.
                (old, new) if differences.is_empty() => {
                    differences.compare_field("answered", old.is_some(), new.is_some());
                }
                _ => {}
            }
            if differences.is_empty() {
                self.tally.add(Change::Same);
            } else {
                self.add_entry(Entry {
                    after: Some(new.id),
                    differences,
                    ..Entry::of_call(Change::Changed, before, old)
                });
            }
        }
        let mut added: Vec<CallIndex> = unpaired.into_values().flatten().collect();
        added.sort_unstable();
        for index in added {
            self.add_entry(Entry::of_call(Change::Added, after, &after.calls()[index]));
        }
        Ok(())
    }

    /// Compares a peer's card and tools, where both recordings have them.
    fn descriptions(&mut self, peer: &str, later: &str) -> Result<(), journal::Error> {
        if let Some((old, new)) = card(self.before, peer)?.zip(card(self.after, later)?) {
            self.values(Entry::new(Kind::Card, Change::Changed, peer, old.text("name")), old.json(), new.json());
        }
        let Some((old, new)) = tools(self.before, peer)?.zip(tools(self.after, later)?) else { return Ok(()) };
        let entry = |change: Change, name: &str| Entry::new(Kind::Tool, change, peer, name);
        let (old_by_name, new_by_name) = (by_name(&old), by_name(&new));
        for tool in &old.tools {
            match new_by_name.get(tool.name()) {
                Some(now) => self.values(entry(Change::Changed, tool.name()), tool.definition(), now.definition()),
                None => self.add_entry(entry(Change::Missing, tool.name())),
            }
        }
        for tool in new.tools.iter().filter(|tool| !old_by_name.contains_key(tool.name())) {
            self.add_entry(entry(Change::Added, tool.name()));
        }
        Ok(())
    }

    fn values(&mut self, mut entry: Entry, before: &Value, after: &Value) {
        entry.differences.compare(before, after, self.ignored);
        if entry.differences.is_empty() { self.tally.add(Change::Same) } else { self.add_entry(entry) }
    }
}

fn by_name(catalog: &Catalog) -> HashMap<&str, &Tool> {
    catalog.tools.iter().map(|tool| (tool.name(), tool)).collect()
}

/// The latest whole list of a server's tools.
pub(super) fn tools(session: &Session, peer: &str) -> Result<Option<Catalog>, journal::Error> {
    for peer in session.state.peers.iter().rev().filter(|recorded| recorded.record.name == peer) {
        // An A2A peer's skills come as a catalog too, which is recognised by its card summary.
        if let Some((catalog, _)) =
            latest_catalog(session, peer)?.filter(|(catalog, _)| catalog.card_summary.is_empty())
        {
            return Ok(Some(catalog));
        }
    }
    Ok(None)
}

/// The latest card of an A2A peer.
pub(super) fn card(session: &Session, peer: &str) -> Result<Option<Card>, journal::Error> {
    let peers = session.state.peers.iter().filter(|recorded| recorded.record.name == peer);
    let lists = peers.flat_map(|peer| &peer.list_calls).filter_map(|index| session.calls().get(*index));
    for call in lists.rev().filter(|call| recorded_peer::is_call_to_agent(session, call)) {
        if let Some(card) = session.payloads().answer(call)?.and_then(|answer| Card::parse(answer.json()).ok()) {
            return Ok(Some(card));
        }
    }
    Ok(None)
}
