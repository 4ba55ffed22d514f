//! The real engine against a simulated peer that knows what really ran.
//!
//! Each seed draws a set of rules, a peer that keeps to what those rules declare and to nothing
//! else, and a schedule of faults, crashes and operator actions. `world` makes one call as the runtime
//! does, `tasks` calls a peer that answers with tasks, and `mcp_tasks` one that asks questions first.
//! `tap::sim` puts clients and guards in front of the same peer.
//! `INDOUBT_SCHEDULES` sets how many seeds run, and `INDOUBT_SEED` runs one and prints its transcript.

mod chunks;
mod mcp_tasks;
pub mod peer;
mod tasks;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

const SCHEDULES: u64 = 20_000;

/// The situations that a schedule reached.
pub type Coverage = BTreeSet<&'static str>;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Runs every schedule, given as a function of its seed and of whether to print a transcript.
///
/// A run of at least the `usual` number has to reach each `required` situation.
pub fn explore(usual: u64, schedule: impl Fn(u64, bool) -> Coverage, required: &[&str]) {
    if let Some(seed) = setting("INDOUBT_SEED") {
        schedule(seed, true);
        return;
    }
    let mut reached: BTreeMap<&str, u64> = BTreeMap::new();
    let schedules = setting("INDOUBT_SCHEDULES").unwrap_or(usual);
    for seed in 0..schedules {
        let Ok(coverage) = catch_unwind(AssertUnwindSafe(|| schedule(seed, false))) else {
            panic!("schedule {seed} failed; run it alone with INDOUBT_SEED={seed}");
        };
        for situation in coverage {
            *reached.entry(situation).or_default() += 1;
        }
    }
    println!("{schedules} schedules reached {reached:#?}");
    // A simulation that never gets into trouble proves nothing.
    for situation in required {
        assert!(schedules < usual || reached.get(situation) >= Some(&20), "too few schedules reached {situation:?}");
    }
}

#[test]
fn no_schedule_breaks_a_promise() {
    explore(SCHEDULES, |seed, is_verbose| world::World::new(seed, is_verbose).run(), &world::REQUIRED_COVERAGE);
}

#[test]
fn no_schedule_doubles_or_strands_a_task() {
    explore(SCHEDULES, |seed, is_verbose| tasks::World::new(seed, is_verbose).run(), tasks::REQUIRED_COVERAGE);
}

#[test]
fn no_schedule_doubles_or_loses_a_chunk() {
    explore(SCHEDULES, chunks::run, chunks::REQUIRED_COVERAGE);
}

#[test]
fn no_schedule_doubles_a_write_that_asks_or_defers() {
    explore(SCHEDULES, |seed, is_verbose| mcp_tasks::World::new(seed, is_verbose).run(), mcp_tasks::REQUIRED_COVERAGE);
}
