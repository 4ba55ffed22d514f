//! Reads the sessions that a filter can match, with the others that bear on the calls that it matches.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::Store;
use super::catalog::{self, Outline, Selection};
use crate::engine::retry::RECENT;
use crate::engine::{Call, Time};
use crate::journal;
use crate::session::query::recurrence::loop_horizons;
use crate::session::query::terms::{DAMAGED, Field, Terms};
use crate::session::{Error, Filter, Session};

impl Store {
    /// Enough sessions, oldest first, that a timeline of them has every call that matches a filter, with its flags and
    /// links. `unreadable` is told of each recording that may be missing.
    pub fn load_matching(
        &self,
        filter: &Filter,
        mut unreadable: impl FnMut(journal::Error),
    ) -> Result<Vec<Session>, Error> {
        if !filter.is_selective() {
            return Ok(self.load_all(unreadable)?);
        }
        // A damaged line may have held a match, and the user is told so.
        let may_match = |outline: &Outline<'_>, terms: Terms<'_>| {
            outline.is_live || terms.has(Field::Note, DAMAGED) || filter.may_match_among(terms)
        };
        let mut selected = catalog::sessions(self, Selection::WithTerms(&may_match), &HashSet::new())?;
        let surroundings = Surroundings::of(&selected.found, filter);
        if !surroundings.spans.is_empty() {
            let reported = selected.unreadable.iter().map(|(path, _)| &**path);
            let known = selected.found.iter().map(Session::path).chain(reported).collect();
            let is_near = |outline: &Outline<'_>, terms: Terms<'_>| surroundings.include(outline, terms);
            let others = catalog::sessions(self, Selection::WithTerms(&is_near), &known)?;
            selected.found.extend(others.reporting(&mut unreadable));
            selected.found.sort_by(|one, other| one.path().as_os_str().cmp(other.path().as_os_str()));
        }
        Ok(selected.reporting(unreadable))
    }
}

/// What another session has to share with some calls to have a part in their flags, links or trees.
struct Surroundings {
    /// In order, with no overlap.
    spans: Vec<RangeInclusive<Time>>,
    /// These link calls at any distance in time.
    values: [(Field, hashbrown::HashSet<String>); 3],
}

impl Surroundings {
    fn of(sessions: &[Session], filter: &Filter) -> Surroundings {
        let mut values = [Field::Trace, Field::Id, Field::Request].map(|field| (field, hashbrown::HashSet::new()));
        let mut spans = Vec::new();
        for session in sessions {
            let mut earliest = None;
            for (call, loop_horizon) in loop_horizons(session).filter(|(call, _)| filter.may_match(session, call)) {
                let from = loop_horizon.min(call.opened.wall - RECENT);
                earliest = Some(earliest.map_or(from, |earliest: Time| earliest.min(from)));
                for (field, values) in values.iter_mut().filter(|(field, _)| links_by(*field, call)) {
                    field.for_each_value(session, call, |value| _ = values.insert(value.into_owned()));
                }
            }
            let latest = if session.is_live { Time(i64::MAX) } else { session.state.last_moment().wall + RECENT };
            spans.extend(earliest.map(|earliest| earliest..=latest));
        }
        Surroundings { spans: merged(spans), values }
    }

    fn include(&self, outline: &Outline<'_>, terms: Terms<'_>) -> bool {
        let next = self.spans.partition_point(|span| *span.end() < outline.started);
        self.spans.get(next).is_some_and(|span| *span.start() <= outline.ended)
            || self.values.iter().any(|(field, values)| terms.any(*field, |value| values.contains(value)))
    }
}

/// Of equal requests, only writes are linked.
fn links_by(field: Field, call: &Call) -> bool {
    field != Field::Request || call.is_write()
}

fn merged(mut spans: Vec<RangeInclusive<Time>>) -> Vec<RangeInclusive<Time>> {
    spans.sort_by_key(|span| *span.start());
    let mut merged: Vec<RangeInclusive<Time>> = Vec::new();
    for span in spans {
        match merged.last_mut() {
            Some(last) if span.start() <= last.end() => *last = *last.start()..=*last.end().max(span.end()),
            _ => merged.push(span),
        }
    }
    merged
}
