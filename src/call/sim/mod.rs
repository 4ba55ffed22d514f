//! The real fold and engine against a simulated peer that knows what really ran.
//!
//! Each seed draws a set of rules, a peer that keeps to what those rules declare and to nothing
//! else, and a schedule of faults, crashes and operator actions. `INDOUBT_SCHEDULES` sets how
//! many seeds run, and `INDOUBT_SEED` runs one and prints its transcript.

mod peer;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use world::World;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn no_schedule_breaks_a_promise() {
    if let Some(seed) = setting("INDOUBT_SEED") {
        World::new(seed, true).run();
        return;
    }
    let mut reached: BTreeMap<&str, u64> = BTreeMap::new();
    let schedules = setting("INDOUBT_SCHEDULES").unwrap_or(20_000);
    for seed in 0..schedules {
        let Ok(marks) = catch_unwind(|| World::new(seed, false).run()) else {
            panic!("schedule {seed} failed; run it alone with INDOUBT_SEED={seed}");
        };
        marks.into_iter().for_each(|mark| *reached.entry(mark).or_default() += 1);
    }
    println!("{schedules} schedules reached {reached:#?}");
    // A simulation that never gets into trouble proves nothing.
    for mark in world::MARKS {
        assert!(schedules < 20_000 || reached.get(mark) >= Some(&20), "too few schedules reached {mark:?}");
    }
}
