//! `show`: prints one call's story, its waterfall and its frames.

use std::path::Path;

use anyhow::{Context as _, Result};
use unicode_width::UnicodeWidthStr;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::output::{BOLD, DIM, Output, paint, severity_style};
use crate::cli::story::{Detail, headline, print_story};
use crate::harness;
use crate::replay::side_by_side::LinkedStories;
use crate::session::{CallRef, Error, Report, Session, Timeline, Waterfall, format_local_time, wire_line, wire_text};
use crate::util::text::{cell, duration, sanitize, truncate};

const TRACK_CELLS: usize = 40;

/// The latest of the agents' own sessions that has a call with this id.
pub fn find_in_agent_sessions(prefix: &str) -> Option<(Session, crate::engine::CallId)> {
    crate::session::agent_sessions::find(drop).into_iter().rev().find_map(|found| {
        let session = Session::load(&found.path).ok()?;
        session.find(prefix).ok().map(|id| (session, id))
    })
}

pub fn show(context: &Context, prefix: &str, file: Option<&Path>, with_wire: bool) -> Result<Exit> {
    let (session, id) = match file {
        Some(file) => {
            let session = Session::load(&context.locate(file)?)?;
            let id = session.find(prefix)?;
            (session, id)
        }
        None => match context.runtime.store.find(prefix) {
            Ok(locator) => (Session::load(&locator.path)?, locator.call),
            Err(missing @ (Error::NoSuchCall(_) | Error::Journal(_))) => {
                find_in_agent_sessions(prefix).ok_or(missing)?
            }
            Err(error) => return Err(error.into()),
        },
    };
    let index = session.state.call_index(id).context("the call is no longer in its recording")?;
    let timeline = if session.calls()[index].is_write() {
        context.runtime.store.timeline_around(session)
    } else {
        Timeline::new(vec![session])
    };
    let call_ref = CallRef { session: 0, call: index };
    let (session, call) = timeline.get(call_ref);
    let out = &context.out;
    if out.is_json {
        out.json(&Report::in_timeline(&timeline, call_ref)?);
        return Ok(Exit::Done);
    }
    let linked = LinkedStories::of(&timeline, call_ref, &|_, arguments| arguments);
    print_story(context, session, call, Detail::Full, &linked)?;
    if file.is_none()
        && let Ok(Some(compensation)) = harness::compensation_of(&context.runtime.store, id)
    {
        let line = context.runtime.read_call(&compensation, headline)?;
        out.line(format!("\n  {} {line}", paint(DIM, "its compensation:")));
    }
    print_waterfall(out, &timeline, call_ref);
    if with_wire {
        out.line("");
        for row in session.rows().shown_with(index) {
            let line = wire_line(session, row)?;
            let time = paint(DIM, format_local_time(line.wall, "%T%.3f"));
            let text = wire_text(session, row)?;
            out.line(format!(
                "{time} {} {} {}",
                line.direction.arrow(),
                paint(BOLD, sanitize(&line.label)),
                sanitize(&text)
            ));
        }
    }
    Ok(Exit::Done)
}

/// Prints where a call spent its time, unless it all went on one attempt.
fn print_waterfall(out: &Output, timeline: &Timeline, call_ref: CallRef) {
    let waterfall = Waterfall::of(timeline, call_ref);
    if waterfall.lanes.len() > 2 {
        let labels: Vec<_> =
            waterfall.lanes.iter().map(|lane| "  ".repeat(lane.depth) + &truncate(&lane.label, 24)).collect();
        let width = labels.iter().map(|label| label.width()).max().unwrap_or(0);
        out.line(format!("\n  {}", paint(DIM, waterfall.summary())));
        for (lane, label) in waterfall.lanes.iter().zip(labels) {
            let (before, bar) = waterfall.bar(lane, TRACK_CELLS);
            let elapsed = duration(lane.to.since(lane.from));
            let track = paint(severity_style(lane.severity), cell(&(" ".repeat(before) + &bar), TRACK_CELLS));
            out.line(format!("  {} {elapsed:>6} {1}{track}{1}", cell(&label, width), paint(DIM, "│")));
        }
        if waterfall.is_truncated {
            out.line(paint(DIM, "  The rest of the tree is left out."));
        }
    }
}
