//! `show`: prints one call's story, its waterfall and its frames.

use std::path::Path;

use anyhow::{Context as _, Result};
use unicode_width::UnicodeWidthStr;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::output::{BOLD, DIM, Output, paint, tone_style};
use crate::cli::story::{headline, print_story};
use crate::harness;
use crate::session::{CallRef, Report, Session, Timeline, Waterfall, format_local_time};
use crate::util::text::{cell, duration, sanitize, truncate};

const TRACK_CELLS: usize = 40;

pub fn show(context: &Context, prefix: &str, file: Option<&Path>, with_wire: bool) -> Result<Exit> {
    let (session, id) = match file {
        Some(file) => {
            let session = Session::load(&context.locate(file)?)?;
            let id = session.find(prefix)?;
            (session, id)
        }
        None => context.desk.store.find(prefix).and_then(|it| Ok((Session::load(&it.path)?, it.call)))?,
    };
    let number = session.state.call_index(id).context("the call is no longer in its recording")?;
    let (call, out) = (&session.calls()[number], &context.out);
    if out.is_json {
        out.json(&Report::new(&session, call)?);
        return Ok(Exit::Done);
    }
    print_story(context, &session, call, true, "")?;
    if let Some(Ok(Some(undoing))) = file.is_none().then(|| harness::compensation_of(&context.desk.store, id)) {
        let told = context.desk.read_call(&undoing, headline)?;
        out.line(format!("\n  {} {told}", paint(DIM, "its compensation:")));
    }
    let session = waterfall(out, session, number);
    if with_wire {
        out.line("");
        for row in session.rows_of(number) {
            let line = session.wire_line(row)?;
            let (time, text) = (paint(DIM, format_local_time(line.wall, "%T%.3f")), session.wire_text(row)?);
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
