//! Finds the calls that may still be running with nobody waiting.

use anyhow::Result;

use super::context::Context;
use super::output;
use crate::engine::{Call, Flag};
use crate::journal;
use crate::session::{Selection, Session, Summary};
use crate::util::text::{plural, truncate};

/// How many orphans are named at the start of another command.
const MAX_MENTIONED: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// Every session, with a warning for each that cannot be read.
    AllSessions,
    /// Only the sessions that have ended, and without warnings.
    EndedSessions,
}

/// The sessions that have orphans.
#[derive(Default)]
pub struct Orphans {
    sessions: Vec<Session>,
    /// The live sessions, where a tap's client may follow a task that an earlier tap left behind.
    live: Vec<Session>,
    /// A session could not be read, so there may be more.
    pub is_partial: bool,
}

impl Orphans {
    pub fn find(context: &Context, search: Search) -> Result<Orphans> {
        let only_ended = search == Search::EndedSessions;
        let mut is_partial = false;
        let listings = context.runtime.store.select(Selection::Notable, |error| {
            is_partial |= error.leaves_out_a_session();
            if !only_ended {
                output::warn(&error.to_string());
            }
        })?;
        let load = |is_wanted: &dyn Fn(&Summary) -> bool| -> Result<Vec<Session>, journal::Error> {
            listings
                .iter()
                .filter(|listing| is_wanted(&listing.summary))
                .map(|listing| Session::load(&listing.path))
                .collect()
        };
        let sessions = load(&|summary| summary.orphans > 0 && !(only_ended && summary.live))?;
        let has_taps = sessions.iter().any(|session| session.state.is_tap);
        Ok(Orphans { sessions, live: load(&|summary| has_taps && summary.live)?, is_partial })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Session, &Call)> {
        let calls = self.sessions.iter().flat_map(|session| session.calls().iter().map(move |call| (session, call)));
        calls.filter(|(session, call)| {
            call.is_listed() && call.has(Flag::Orphan) && !self.live.iter().any(|live| live.follows(session, call))
        })
    }
}

pub fn warn_of_orphans(context: &Context) {
    let orphans = Orphans::find(context, Search::EndedSessions).unwrap_or_default();
    let all: Vec<(&Session, &Call)> = orphans.iter().collect();
    let lines = all.iter().rev().take(MAX_MENTIONED).map(|(session, call)| {
        let what =
            format!("{} {} {}", call.target.peer, call.target.title(), session.payloads().argument_summary(call));
        format!("\n  {}  {}", call.id, truncate(&what, 60))
    });
    if !all.is_empty() {
        output::warn(&format!(
            "{} from earlier may still be running:{}\n`indoubt cancel --orphans` cancels all, and `indoubt show CALL` says more.",
            plural(all.len(), "orphan"),
            lines.collect::<String>()
        ));
    }
}
