//! The two records that represent a call outside its session: in an export, or once its session is pruned.

use serde::{Deserialize, Serialize};

use crate::engine::{HistoryEntry, Time};
use crate::journal::{Event, Inherit, Restore};

#[derive(Serialize, Deserialize)]
pub struct Transcript<'a> {
    #[serde(borrow)]
    pub inherit: Inherit<'a>,
    pub restore: Restore,
}

impl<'a> Transcript<'a> {
    /// When the last thing happened to the call, on the wall clock.
    pub fn last_event_at(&self) -> Time {
        let opened = Time(self.restore.opened.as_microsecond());
        self.inherit.history.iter().map(HistoryEntry::at).fold(opened, Time::max)
    }

    pub fn into_events(self) -> [Event<'a>; 2] {
        [Event::Inherit(Box::new(self.inherit)), Event::Restore(self.restore)]
    }
}
