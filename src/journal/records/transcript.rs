//! The two records that stand for a call anywhere: in an export, or once its session is pruned.

use serde::{Deserialize, Serialize};

use crate::engine::{Past, Time};
use crate::journal::{Event, Inherit, Restore};

#[derive(Serialize, Deserialize)]
pub struct Transcript<'a> {
    #[serde(borrow)]
    pub inherit: Inherit<'a>,
    pub restore: Restore,
}

impl<'a> Transcript<'a> {
    /// When the last thing happened to the call, on the wall clock.
    pub fn ended(&self) -> Time {
        let opened = Time(self.restore.opened.as_microsecond());
        self.inherit.history.iter().map(Past::at).fold(opened, Time::max)
    }

    pub fn into_events(self) -> [Event<'a>; 2] {
        [Event::Inherit(Box::new(self.inherit)), Event::Restore(self.restore)]
    }
}
