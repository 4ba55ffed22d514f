//! Sums for each peer and tool, and the waterfall of one call.

use std::path::PathBuf;
use std::time::Duration;

use anstyle::Style;
use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use super::output::{self, ACCENT, BAD, BOLD, DIM, DOUBT, GOOD, Output, PLAIN, paint, tone_style};
use super::{Context, Exit};
use crate::engine::State;
use crate::session::{CallRef, Filter, Session, Stats, Tally, Timeline, Waterfall, percent};
use crate::util::text::{cell, duration, truncate};

const SPARK_CELLS: usize = 12;
const TRACK_CELLS: usize = 40;

pub fn stats(context: &Context, files: &[PathBuf], filter: &Filter) -> Result<Exit> {
    let sessions = context.sessions(files)?;
    for session in &sessions {
        session.damage().for_each(|damage| output::warn(&format!("{}: {damage}", session.path().display())));
    }
    let (stats, out) = (Stats::of(&Timeline::new(sessions), filter), &context.out);
    let tallies = stats.groups().map(|group| stats.tally(group));
    if out.is_json {
        tallies.for_each(|tally| out.json(&tally.json()));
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
        out.table(titles, &Vec::from_iter(tallies.map(|tally| row(tally, range))));
    }
    Ok(Exit::Done)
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

/// Prints where a call spent its time, unless it all went on one attempt. Gives the session back.
pub fn waterfall(out: &Output, session: Session, call: usize) -> Session {
    let mut timeline = Timeline::default();
    timeline.sessions.push(session);
    let waterfall = Waterfall::of(&timeline, CallRef { session: 0, call: call as u32 });
    if waterfall.lanes.len() > 2 {
        let labels = Vec::from_iter(waterfall.lanes.iter().map(|it| "  ".repeat(it.depth) + &truncate(&it.label, 24)));
        let width = labels.iter().map(|label| label.width()).max().unwrap_or(0);
        out.line(format!("\n  {}", paint(DIM, waterfall.summary())));
        for (lane, label) in waterfall.lanes.iter().zip(labels) {
            let ((before, bar), took) = (waterfall.bar(lane, TRACK_CELLS), duration(lane.to.since(lane.from)));
            let track = paint(tone_style(lane.severity), cell(&(" ".repeat(before) + &bar), TRACK_CELLS));
            out.line(format!("  {} {took:>6} {1}{track}{1}", cell(&label, width), paint(DIM, "│")));
        }
        if waterfall.is_truncated {
            out.line(paint(DIM, "  The rest of the tree is left out."));
        }
    }
    timeline.sessions.remove(0)
}
