//! `break`, `pause`, `step` and `continue`: the debugger commands for a live session.

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::flags::validate_filter;
use crate::cli::output::{self, DIM, paint};
use crate::cli::{input, outcome};
use crate::journal::Breakpoints;
use crate::runtime::{Action, Edit, SessionCommand};
use crate::session::{CallLocator, Selection, Session};
use crate::util::text::sanitize;

#[derive(Args)]
pub struct LiveSessionArgs {
    /// The live session, if there are several: its peer's name, or a unique prefix of its id
    #[arg(long, value_name = "SESSION")]
    session: Option<String>,
}

#[derive(Args)]
pub struct BreakArgs {
    /// The calls to stop, as a filter such as name:charge. Without one, the breakpoints are listed
    #[arg(value_name = "EXPR", value_parser = validate_filter)]
    filter: Option<String>,
    /// Stop before the result is passed on, and not before the call is sent
    #[arg(long, requires = "filter")]
    result: bool,
    /// Remove this breakpoint, or without EXPR all of them
    #[arg(long)]
    clear: bool,
    #[command(flatten)]
    live: LiveSessionArgs,
}

#[derive(Args)]
pub struct ResumeArgs {
    /// A paused call's id, or a unique prefix of its id or key. Without one, `step` takes the first and `continue` all
    call: Option<String>,
    /// Send these arguments instead: a JSON object, @file, or - for stdin
    #[arg(long, value_name = "JSON")]
    args: Option<String>,
    /// Pass this on in place of its result: JSON or any text, @file, or - for stdin
    #[arg(long, value_name = "TEXT", conflicts_with = "args")]
    result: Option<String>,
    #[command(flatten)]
    live: LiveSessionArgs,
}

pub async fn set(context: &Context, BreakArgs { filter, result, clear, live }: BreakArgs) -> Result<Exit> {
    let session = live.choose(context, |_| true)?;
    let mut set = session.state.breakpoints.clone();
    let list = if result { &mut set.results } else { &mut set.calls };
    match (filter, clear) {
        (Some(filter), false) => {
            if !list.contains(&filter) {
                list.push(filter);
            }
        }
        (Some(filter), true) if !list.contains(&filter) => {
            bail!("there is no such breakpoint; `indoubt break` lists them")
        }
        (Some(filter), true) => list.retain(|other| *other != filter),
        (None, true) => {
            set.calls.clear();
            set.results.clear();
        }
        (None, false) => {}
    }
    if set != session.state.breakpoints {
        context.runtime.control_session(session.path(), SessionCommand::Breakpoints(set.clone())).await?;
    }
    let Breakpoints { calls, results, stepping } = &set;
    if context.out.is_json {
        context.out.json(&json!({"session": session.id(), "calls": calls, "results": results, "stepping": stepping}));
        return Ok(Exit::Done);
    }
    for (place, filters) in [("before the call  ", calls), ("before the result", results)] {
        for filter in filters.iter() {
            context.out.line(format!("{}  {}", paint(DIM, place), sanitize(filter)));
        }
    }
    if calls.is_empty() && results.is_empty() {
        output::note(&format!("Session {} has no breakpoints.", session.id()));
    }
    Ok(Exit::Done)
}

pub async fn pause(context: &Context, live: LiveSessionArgs) -> Result<Exit> {
    send_command(context, &live.choose(context, |_| true)?, SessionCommand::Pause).await
}

#[derive(Clone, Copy, PartialEq)]
pub enum ResumeMode {
    /// Stop again at the next call or result.
    Step,
    /// Run to the next breakpoint.
    Continue,
}

pub async fn resume(context: &Context, args: ResumeArgs, mode: ResumeMode) -> Result<Exit> {
    let steps = mode == ResumeMode::Step;
    let result = args.result.as_deref().map(|text| input::read_text(text).map(|(_, text)| Edit::Result(text)));
    let edit = result.or(args.args.as_deref().map(|json| input::read_object(json).map(Edit::Arguments))).transpose()?;
    let locator = match args.call {
        Some(prefix) => context.runtime.store.find(&prefix)?,
        None => {
            let session = args.live.choose(context, |session| session.paused_calls().next().is_some())?;
            let paused: Vec<CallLocator> = session.paused_calls().map(|call| session.locator(call)).collect();
            if paused.len() != 1 && edit.is_none() && !steps {
                return send_command(context, &session, SessionCommand::Continue).await;
            }
            match &paused[..] {
                [only] => only.clone(),
                [] => bail!("no call is stopped at a breakpoint; `indoubt pause` stops the next one"),
                [first, ..] if edit.is_none() => first.clone(),
                several => {
                    let ids: Vec<&str> = several.iter().map(|locator| locator.call.as_str()).collect();
                    bail!("several calls are stopped ({}); name the one to edit", ids.join(", "));
                }
            }
        }
    };
    outcome::apply_action(context, &locator, Action::Resume { edit, steps }).await?;
    Ok(Exit::Done)
}

async fn send_command(context: &Context, session: &Session, command: SessionCommand) -> Result<Exit> {
    let stepping = matches!(command, SessionCommand::Pause);
    let message = context.runtime.control_session(session.path(), command).await?;
    if context.out.is_json {
        context.out.json(&json!({"session": session.id(), "stepping": stepping}));
    } else {
        context.out.line(sanitize(&message));
    }
    Ok(Exit::Done)
}

impl LiveSessionArgs {
    /// The one session that fits, or the one of several that `is_preferred`.
    fn choose(&self, context: &Context, is_preferred: impl Fn(&Session) -> bool) -> Result<Session> {
        let listings =
            context.runtime.store.select(Selection::Notable, drop)?.into_iter().filter(|listing| listing.summary.live);
        let is_named = |id: &str, peers: &[String]| {
            self.session.as_ref().is_none_or(|name| id.starts_with(name) || peers.contains(name))
        };
        let named = listings.filter(|listing| is_named(&listing.summary.id, &listing.summary.peers));
        let mut candidates: Vec<Session> =
            named.filter_map(|listing| Session::load(&listing.path).ok()).filter(Session::is_debuggable).collect();
        if candidates.iter().any(&is_preferred) {
            candidates.retain(is_preferred);
        }
        match candidates.len() {
            1 => Ok(candidates.remove(0)),
            0 => bail!("no such playbook, model or guard is running; `indoubt sessions` shows which are live"),
            _ => {
                let ids: Vec<&str> = candidates.iter().map(Session::id).collect();
                bail!("several sessions fit ({}); choose one with --session", ids.join(", "))
            }
        }
    }
}
