//! Points in time, as the engine sees them.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Microseconds since the Unix epoch. Arithmetic saturates, because recordings come from outside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Time(pub i64);

impl Time {
    /// How long after `earlier` this is, or zero if it is not after it.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_micros(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(micros(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, span: Duration) -> Time {
        Time(self.0.saturating_sub(micros(span)))
    }
}

/// One instant on both clocks.
///
/// `steady` never jumps, so budgets and `settle` use it. It stands still while the machine
/// sleeps, though, and a peer goes on forgetting keys meanwhile, so `retention` asks both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Moment {
    pub steady: Time,
    pub wall: Time,
}

impl Moment {
    /// The time since `earlier`, by whichever clock has advanced more.
    pub fn longest_since(self, earlier: Moment) -> Duration {
        self.steady.since(earlier.steady).max(self.wall.since(earlier.wall))
    }
}

/// Stores an optional duration as whole milliseconds.
pub(super) mod millis {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn is_exact(span: Duration) -> bool {
        u64::try_from(span.as_millis()).is_ok_and(|millis| Duration::from_millis(millis) == span)
    }

    pub fn serialize<S: Serializer>(span: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        span.map(|span| u64::try_from(span.as_millis()).unwrap_or(u64::MAX)).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(from)?.map(Duration::from_millis))
    }
}
