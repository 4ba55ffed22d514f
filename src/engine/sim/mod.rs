//! The real engine and guard against a simulated peer that knows what really ran.
//!
//! Each seed draws a set of rules, a peer that keeps to what those rules declare and to nothing
//! else, and a schedule of faults, crashes and operator actions. `world` makes one call as the runtime
//! does, `guarded` puts an impatient client in front, `tasks` calls a peer that answers with tasks, and
//! `mcp_tasks` one that asks questions first.
//! `INDOUBT_SCHEDULES` sets how many seeds run, and `INDOUBT_SEED` runs one and prints its transcript.

mod chunks;
mod guarded;
mod mcp_tasks;
mod peer;
mod tasks;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;

const SCHEDULES: u64 = 20_000;

/// The situations that a schedule reached.
type Coverage = BTreeSet<&'static str>;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Runs every schedule, given as a function of its seed and of whether to print a transcript.
fn explore(schedule: fn(u64, bool) -> Coverage, required: &[&str]) {
    if let Some(seed) = setting("INDOUBT_SEED") {
        schedule(seed, true);
        return;
    }
    let mut reached: BTreeMap<&str, u64> = BTreeMap::new();
    let schedules = setting("INDOUBT_SCHEDULES").unwrap_or(SCHEDULES);
    for seed in 0..schedules {
        let Ok(coverage) = catch_unwind(|| schedule(seed, false)) else {
            panic!("schedule {seed} failed; run it alone with INDOUBT_SEED={seed}");
        };
        for situation in coverage {
            *reached.entry(situation).or_default() += 1;
        }
    }
    println!("{schedules} schedules reached {reached:#?}");
    // A simulation that never gets into trouble proves nothing.
    for situation in required {
        assert!(
            schedules < SCHEDULES || reached.get(situation) >= Some(&20),
            "too few schedules reached {situation:?}"
        );
    }
}

#[test]
fn no_schedule_breaks_a_promise() {
    explore(|seed, is_verbose| world::World::new(seed, is_verbose).run(), &world::REQUIRED_COVERAGE);
}

#[test]
fn no_schedule_doubles_or_swallows_a_clients_write() {
    explore(|seed, is_verbose| guarded::World::new(seed, is_verbose).run(), &guarded::REQUIRED_COVERAGE);
}

#[test]
fn no_schedule_doubles_or_strands_a_task() {
    explore(|seed, is_verbose| tasks::World::new(seed, is_verbose).run(), tasks::REQUIRED_COVERAGE);
}

#[test]
fn no_schedule_doubles_or_loses_a_chunk() {
    explore(chunks::run, chunks::REQUIRED_COVERAGE);
}

#[test]
fn no_schedule_doubles_a_write_that_asks_or_defers() {
    explore(|seed, is_verbose| mcp_tasks::World::new(seed, is_verbose).run(), mcp_tasks::REQUIRED_COVERAGE);
}
