//! The time of an imported event, which orders the records.

use std::time::Duration;

use crate::engine::Time;

/// When something happened. Events with equal times keep the order that they have in the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventTime {
    /// Zero while the file has given no time at all.
    pub time: Time,
    pub order: u32,
    /// The file gives no time for the event, so `time` is that of a nearby event.
    pub is_estimate: bool,
}

impl EventTime {
    pub fn at(time: Time) -> EventTime {
        EventTime { time, ..EventTime::default() }
    }

    /// The time of the next record in a file.
    pub fn next(self, time: Option<Time>) -> EventTime {
        EventTime { time: time.unwrap_or(self.time), order: self.order.saturating_add(1), is_estimate: time.is_none() }
    }

    pub fn after(self, span: Duration) -> EventTime {
        EventTime { time: self.time + span, ..self }
    }
}
