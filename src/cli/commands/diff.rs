//! `diff`: compares two recordings.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output, paint, severity_style};
use crate::replay::comparison::{Entry, Line, Tally};
use crate::replay::json_diff::Ignore;
use crate::session::Session;

#[derive(Args)]
pub struct DiffArgs {
    /// The earlier one: a recording, another tool's trace, or a unique prefix of a session's id
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The later one
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Leave this out of the comparison: a member's name, or a JSONPath. Repeat it for several
    #[arg(long, value_name = "PATH")]
    ignore: Vec<Ignore>,
}

pub fn diff(context: &Context, DiffArgs { before, after, ignore }: DiffArgs) -> Result<Exit> {
    let out = &context.out;
    let before = load(&context.locate(&before)?)?;
    let after = load(&context.locate(&after)?)?;
    let tally = crate::replay::diff::diff(&before, &after, &ignore, |entry| print(out, &entry))?;
    Ok(print_summary(out, tally))
}

/// Reads a recording, and says what is damaged in it.
pub fn load(file: &Path) -> Result<Session> {
    let session = Session::load(file)?;
    for damage in session.damage() {
        output::warn(&format!("{}: {damage}", file.display()));
    }
    Ok(session)
}

pub fn print(out: &Output, entry: &Entry) {
    if out.is_json {
        return out.json(entry);
    }
    for line in entry.lines() {
        print_line(out, line);
    }
}

pub fn print_summary(out: &Output, tally: Tally) -> Exit {
    if !out.is_json {
        print_line(out, tally.line());
    }
    if tally.differs() { Exit::Failed } else { Exit::Done }
}

fn print_line(out: &Output, Line { tone, text }: Line) {
    out.line(paint(severity_style(tone), text));
}
