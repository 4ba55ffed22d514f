//! Reads a pipe without going to sleep in the middle of a burst.
//!
//! Waking an idle core can take longer than all the rest of a relayed frame. So a reader whose last
//! wait was short stays awake for the next, and gives way to any thread that has work. At an agent's
//! usual pace every wait is long, and it only sleeps.

use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use crate::platform;

/// The longest wait that counts as part of a burst, and so the longest that it stays awake. It has room for a guard's
/// fsync on a fast disk, since the work after it takes twice as long on a core that has slept.
const BURST_GAP: Duration = Duration::from_millis(1);

pub struct Eager {
    from: File,
    is_in_burst: bool,
}

impl Eager {
    pub fn new(from: File) -> Eager {
        Eager { from, is_in_burst: false }
    }
}

impl Read for Eager {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let began = Instant::now();
        while self.is_in_burst && !platform::has_input(&self.from) && began.elapsed() < BURST_GAP {
            std::thread::yield_now();
        }
        let read = self.from.read(buffer);
        self.is_in_burst = began.elapsed() < BURST_GAP;
        read
    }
}
