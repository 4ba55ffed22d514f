//! `calls`: lists calls.

use std::path::PathBuf;

use anstyle::Style;
use anyhow::Result;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::output::{self, ACCENT, BAD, DIM, PLAIN, state_style};
use crate::engine::{Call, Flag};
use crate::session::{Filter, Report, Session, Timeline, format_local_time};
use crate::util::text::duration;

pub fn calls(context: &Context, files: &[PathBuf], filter: &Filter, all: bool) -> Result<Exit> {
    let sessions = context.sessions(files)?;
    for session in &sessions {
        let others = session.state.warnings.iter().map(String::as_str).filter(|_| !files.is_empty());
        for warning in session.damage().chain(others) {
            output::warn(&format!("{}: {warning}", session.path().display()));
        }
    }
    let (timeline, out) = (Timeline::new(sessions), &context.out);
    let calls = timeline.order().iter().map(|spot| timeline.get(*spot));
    let calls = calls
        .filter(|(session, call)| !call.is_moved && (all || call.target.is_work()) && filter.matches(session, call));
    if out.is_json {
        for (session, call) in calls.take_while(|_| out.is_open()) {
            out.json(&Report::new(session, call)?);
        }
        return Ok(Exit::Done);
    }
    match calls.map(|(session, call)| row(session, call)).collect::<Vec<_>>() {
        rows if rows.is_empty() => {
            output::note(if filter.is_empty() { "There are no calls." } else { "No call matches." })
        }
        rows => out.table(["TIME", "ID", "PEER", "CALL", "KEY", "STATE", "RUNS", "TRIES", "TOOK", "FLAGS"], &rows),
    }
    Ok(Exit::Done)
}

fn row(session: &Session, call: &Call) -> [(String, Style); 10] {
    let branch = if call.parent.is_some() { "└ " } else { "" };
    let title = format!("{branch}{} {}", call.target.title(), session.argument_summary(call));
    [
        (format_local_time(call.opened.wall, "%b %d %T"), DIM),
        (call.id.to_string(), ACCENT),
        (call.target.peer.to_string(), PLAIN),
        (crate::util::text::truncate(title.trim_end(), 40), PLAIN),
        (call.key.as_ref().map_or("", |key| key.short()).to_owned(), DIM),
        (call.state().label().to_owned(), state_style(call.state())),
        (call.runs().to_string(), PLAIN),
        (call.tries().to_string(), PLAIN),
        (call.elapsed(session.now()).map(duration).unwrap_or_default(), PLAIN),
        (call.flags().map(Flag::name).collect::<Vec<&str>>().join(" "), BAD),
    ]
}
