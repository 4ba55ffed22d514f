//! `run` and `compensate`: runs a playbook and prints each step as it ends, or compensates one call.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::flags::{CallTargetArgs, DebugArgs};
use crate::cli::output::{self, ACCENT, BOLD, DIM, paint, state_style};
use crate::cli::supervise::supervise;
use crate::cli::{outcome, story};
use crate::config::playbook::Playbook;
use crate::engine::{Approval, Call, State};
use crate::harness;
use crate::harness::playbook::{self, HaltReason, Outcome, Progress, RunEvent};
use crate::runtime;
use crate::session::{CallStory, NextAction, Report, Session};
use crate::util::commands;
use crate::util::text::{cell, sanitize, sanitize_lines};

/// The widest that the column of steps' ids grows.
const MAX_ID_WIDTH: usize = 24;

#[derive(Args)]
pub struct RunArgs {
    /// A TOML file of steps
    playbook: PathBuf,
    /// Name the run. Running again with the same id goes on with it, and repeats nothing
    #[arg(long, value_name = "RUN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Approve every call that needs approval
    #[arg(long, short)]
    yes: bool,
    /// Run it against the demo's shop and courier, in a home that is thrown away
    #[arg(long, conflicts_with = "id")]
    pub demo: bool,
    /// Keep the recording of a --demo run in this file
    #[arg(long, value_name = "FILE", requires = "demo")]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    debug: DebugArgs,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    call: Report<'a>,
    run: &'a str,
    step: Option<&'a str>,
}

pub async fn run(context: &Context, args: &RunArgs) -> Result<Exit> {
    let playbook = Playbook::read(&args.playbook, &context.config()?)?;
    let id = args.id.clone().unwrap_or_else(playbook::new_id);
    let out = &context.out;
    // If this process is killed, the user needs the id in order to resume the run.
    if args.id.is_none() && !args.demo {
        output::note(&format!("This is run {id}."));
    }
    let width = playbook.steps.iter().map(|step| step.id.chars().count()).max().unwrap_or(0).min(MAX_ID_WIDTH);
    let report = |event: RunEvent<'_>| {
        let RunEvent::Finished(progress) = event else {
            return output::note(&format!("Another process is at work on run {id}, so this one waits for it."));
        };
        let printed = context.runtime.read_call(progress.handle, |session, call| {
            if out.is_json {
                out.json(&Row { call: Report::new(session, call)?, run: &id, step: Some(progress.step) });
                Ok(())
            } else {
                print_step(context, session, call, &progress, width)
            }
        });
        let printed = printed.map_err(anyhow::Error::from).flatten().and_then(|()| out.flush());
        if let Err(error) = printed {
            output::warn(&error.to_string());
        }
    };
    let running = playbook::run(&context.runtime, &playbook, &id, outcome::approval(args.yes), &report);
    let Some(outcome) = supervise(context, &args.debug, running).await? else { return Ok(Exit::InDoubt) };
    let Outcome { handle: locator, stop, can_resume } = outcome?;

    context.runtime.read_call(&locator, |session, call| -> Result<()> {
        if out.is_json {
            out.json(&Row { call: Report::new(session, call)?, run: &id, step: None });
        } else {
            let state = paint(state_style(call.state()).bold(), call.state().label());
            let name = sanitize(&playbook.name);
            out.line(format!("\n{state}  {}  {}", paint(BOLD, name), sanitize_lines(&call.explain())));
        }
        if stop == Some(HaltReason::InvalidStep) && out.is_json {
            output::error(&call.explain());
        }
        Ok(())
    })??;
    if can_resume && !args.demo && !out.is_json {
        let playbook = args.playbook.to_string_lossy();
        let playbook =
            commands::quote(&if playbook.starts_with('-') { format!("./{playbook}") } else { playbook.into() });
        let command = paint(ACCENT, format!("indoubt run {playbook} {}", commands::option("--id", &id)));
        out.line(format!("  {command}  {}", paint(DIM, "goes on from there, and repeats nothing")));
    }
    Ok(match stop {
        None => Exit::Done,
        Some(HaltReason::Step(state)) => Exit::of_state(state),
        Some(HaltReason::InvalidStep) => Exit::Usage,
        Some(HaltReason::Cancelled) => Exit::Failed,
    })
}

fn print_step(context: &Context, session: &Session, call: &Call, progress: &Progress<'_>, width: usize) -> Result<()> {
    let mark = if call.compensates().is_some() { "↶" } else { " " };
    let earlier = if progress.was_known { paint(DIM, " · from an earlier run") } else { String::new() };
    let out = &context.out;
    let id = paint(BOLD, cell(progress.step, width));
    out.line(format!("{mark} {id}  {}{earlier}", story::headline(session, call)));
    let indent = " ".repeat(width + 4);
    if !CallStory::is_smooth(call) {
        out.line(format!("{indent}{}", sanitize(&call.explain())));
    }
    if call.state() != State::Done {
        let answer = session.payloads().answer(call)?.map(|answer| answer.readable()).unwrap_or_default();
        for line in answer.lines().take(10) {
            out.line(format!("{indent}{} {}", paint(DIM, "│"), sanitize(line)));
        }
        for suggested in story::actions_after_exit(call) {
            // Sending a step by itself would take it out of its run.
            let is_retry = matches!(suggested.action, NextAction::Retry | NextAction::ForceRetry);
            if !is_retry || call.compensates().is_some() {
                out.line(format!("{indent}{}", story::describe_action(session, call, &suggested)));
            }
        }
    }
    Ok(())
}

pub async fn compensate(context: &Context, target: CallTargetArgs, approval: Approval) -> Result<Exit> {
    let locator = context.runtime.store.find(&target.call)?;
    let mut interruption = std::pin::pin!(runtime::wait_for_interrupt());
    let (state, runs) = context.runtime.read_call(&locator, |_, call| (call.state(), call.runs()))?;
    let started = tokio::select! {
        started = harness::compensate(&context.runtime, &locator, target.against.as_deref(), approval) => started,
        () = &mut interruption => return Ok(Exit::InDoubt),
    };
    let started = match started {
        Err(refusal) if state == State::InDoubt => {
            output::error(&refusal.to_string());
            return Ok(Exit::InDoubt);
        }
        other => other?,
    };
    if started.was_known {
        output::note(&format!("Call {} already compensates it, so no new call is made.", started.handle.call));
    }
    if runs.max > 1 {
        output::warn(&format!("call {} has runs {runs}, and a compensation undoes one run", locator.call));
    }
    outcome::wait_and_report(context, &started.handle, approval, interruption).await
}
