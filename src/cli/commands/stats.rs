//! `stats`: totals for each peer and tool.

use std::time::Duration;

use anstyle::Style;
use anyhow::Result;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::inputs::{InputArgs, Inputs};
use crate::cli::output::{self, ACCENT, BAD, BOLD, DIM, DOUBT, GOOD, PLAIN, paint};
use crate::engine::State;
use crate::session::{Filter, Stats, Tally, percent};
use crate::util::text::{duration, plural, truncate};

const SPARK_CELLS: usize = 12;

pub fn stats(context: &Context, args: &InputArgs, filter: &Filter) -> Result<Exit> {
    let store = &context.runtime.store;
    let mut inputs = Inputs::new(&store.home, args)?;
    let stats = Stats::of(&inputs.timeline(store, args, filter)?, filter);
    let out = &context.out;
    let tallies = stats.groups().map(|group| stats.tally(group));
    if out.is_json {
        for tally in tallies {
            out.json(&tally.json());
        }
    } else if stats.total().calls == 0 {
        output::note(if filter.is_empty() { "There are no calls." } else { "No call matches." });
    } else {
        let range = stats.total().range();
        let scale = format!("{} to {}", duration(range.0), duration(range.1));
        let titles = [
            "PEER, TOOL",
            "CALLS",
            "DONE",
            "FAILED",
            "DOUBT",
            "OTHER",
            "RETRIES",
            "P50",
            "P90",
            "P99",
            "MAX",
            "BUDGET",
            &scale,
        ];
        out.table(titles, &tallies.map(|tally| row(tally, range)).collect::<Vec<_>>());
        let flagged: Vec<_> = stats.total().flagged().map(|(flag, count)| format!("{count} {}", flag.name())).collect();
        if !flagged.is_empty() {
            out.line(format!("Flagged: {}.", paint(BAD, flagged.join(", "))));
        }
        if stats.total().stopped > 0 {
            out.line(format!("A guard challenged or blocked {}.", plural(stats.total().stopped, "request")));
        }
    }
    Ok(inputs.exit(Exit::Done))
}

fn row(tally: &Tally, range: (Duration, Duration)) -> [(String, Style); 13] {
    let count = |count: usize, style: Style| if count == 0 { ("·".into(), DIM) } else { (count.to_string(), style) };
    let latency = |percent: usize| (tally.latency(percent).map(duration).unwrap_or_default(), PLAIN);
    let [done, failed, doubt] = [State::Done, State::Failed, State::InDoubt].map(|state| tally.count(state));
    [
        match (&tally.peer, &tally.name) {
            (_, Some(name)) => (format!("  {}", truncate(name, 40)), PLAIN),
            (peer, None) => (peer.as_deref().unwrap_or("all").to_owned(), BOLD),
        },
        count(tally.calls, PLAIN),
        count(done, GOOD),
        count(failed, BAD),
        count(doubt, DOUBT),
        count(tally.calls - done - failed - doubt, PLAIN),
        count(tally.retries, PLAIN),
        latency(50),
        latency(90),
        latency(99),
        latency(100),
        (tally.budget_used(100).map(percent).unwrap_or_default(), PLAIN),
        (tally.sparkline(range, SPARK_CELLS).trim_end().to_owned(), ACCENT),
    ]
}
