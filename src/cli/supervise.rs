//! Runs a harness under the operator's control: prompts for held calls, paused calls and questions, and handles Ctrl-C.

use std::io::Write;
use std::pin::pin;

use anyhow::Result;

use super::context::Context;
use super::flags::DebugArgs;
use super::output::{self, BOLD, DIM, DOUBT, paint};
use super::question::{self, OpenQuestion};
use super::{input, lines, story};
use crate::engine::{Call, PausePoint};
use crate::runtime::{self, Action, Edit};
use crate::session::{CallLocator, Session};
use crate::util::text::{sanitize_lines, truncate};

/// How much of a call's arguments or result a question shows.
const MAX_SHOWN: usize = 2_000;

/// One wait for the operator. A call can have several, one after another.
#[derive(Clone, PartialEq)]
struct PendingDecision {
    handle: CallLocator,
    point: Option<PausePoint>,
    pauses: usize,
}

/// Runs a harness's `work` under these breakpoints. The first interruption cancels its scopes and lets
/// it tell what became of them. After a second it is not waited for, and there is `None`.
pub async fn supervise<T>(context: &Context, debug: &DebugArgs, work: impl Future<Output = T>) -> Result<Option<T>> {
    let interruption = runtime::wait_for_interrupt();
    context.desk.is_attended.set(context.desk.is_attended.get() || output::has_terminal());
    context.desk.own_session()?.recorder.set_breakpoints(debug.breakpoints())?;
    let interrupted = async {
        interruption.await;
        let again = runtime::wait_for_interrupt();
        let scopes = collect_active(context, |session, call| call.is_group().then(|| session.locator(call)));
        for scope in &scopes {
            _ = context.desk.act(scope, 0, Action::Cancel).await;
        }
        if !scopes.is_empty() {
            again.await;
        }
    };
    tokio::select! {
        biased;
        done = work => Ok(Some(done)),
        () = interrupted => Ok(None),
        () = prompt_loop(context) => Ok(None),
    }
}

fn collect_active<T>(context: &Context, pick: impl Fn(&Session, &Call) -> Option<T>) -> Vec<T> {
    let mut picked = Vec::new();
    for owner in context.desk.live_sessions() {
        let session = owner.recorder.session();
        picked.extend(session.state.calls_in_progress().filter_map(|(_, call)| pick(&session, call)));
    }
    picked
}

fn pending_decisions(context: &Context) -> Vec<(PendingDecision, String)> {
    collect_active(context, |session, call| {
        let wait = PendingDecision { handle: session.locator(call), point: call.paused(), pauses: call.pauses().len() };
        call.awaits_operator().then(|| (wait, describe(session, call)))
    })
}

async fn prompt_loop(context: &Context) {
    let (has_terminal, mut told) = (output::has_terminal(), Vec::new());
    loop {
        if let Some(open) = collect_active(context, OpenQuestion::of).into_iter().next() {
            let asked = (open.handle.clone(), open.number);
            let answered_elsewhere = async {
                while collect_active(context, OpenQuestion::of)
                    .iter()
                    .any(|it| (&it.handle, it.number) == (&asked.0, asked.1))
                {
                    context.desk.changed().await;
                }
            };
            tokio::select! {
                _ = question::settle(context, open) => tokio::task::yield_now().await,
                () = answered_elsewhere => output::note(""),
            }
            continue;
        }
        let mut waiting = pending_decisions(context);
        told.retain(|wait| waiting.iter().any(|(it, _)| it == wait));
        waiting.retain(|(wait, _)| !told.contains(wait));
        let Some((wait, what)) = waiting.into_iter().next() else {
            context.desk.changed().await;
            continue;
        };
        _ = context.out.flush();
        _ = write!(anstream::stderr(), "{what}\n{}", question(&wait, has_terminal));
        if !has_terminal {
            told.push(wait);
            continue;
        }
        let decided_elsewhere = pin!(async {
            while pending_decisions(context).iter().any(|(it, _)| *it == wait) {
                context.desk.changed().await;
            }
        });
        tokio::select! {
            answer = lines::next() => {
                let acted = async { Ok(context.desk.act(&wait.handle, 0, decide(&wait, answer)?).await?) };
                acted.await.map(drop).unwrap_or_else(|error: anyhow::Error| output::error(&error.to_string()));
            }
            () = decided_elsewhere => output::note(""),
        }
    }
}

fn describe(session: &Session, call: &Call) -> String {
    if call.paused() == Some(PausePoint::Result) {
        let answer = session.answer(call).ok().flatten().map_or_else(|| call.explain(), |answer| answer.readable());
        let shown = &answer[..answer.floor_char_boundary(MAX_SHOWN)];
        return format!(
            "{} {}\n{}",
            paint(DOUBT, "‖ result of"),
            story::headline(session, call),
            sanitize_lines(shown)
        );
    }
    let arguments = session.arguments(call).map(|(json, _)| json).unwrap_or_default();
    let state = paint(DOUBT, if call.paused().is_some() { "‖ paused" } else { "‖ held" });
    let (peer, name) = (truncate(&call.target.peer, 40), paint(BOLD, truncate(call.target.title(), 60)));
    format!("{state}  {peer} {name} {}", truncate(&arguments, MAX_SHOWN))
}

fn question(wait: &PendingDecision, has_terminal: bool) -> String {
    let (command, asked) = match wait.point {
        None => ("approve", "Send it? [y/N, or n REASON]"),
        Some(PausePoint::Call) => ("continue", "[c]ontinue, [s]tep, [e]dit JSON or [d]eny?"),
        Some(PausePoint::Result) => ("continue", "[c]ontinue, [s]tep or [e]dit TEXT?"),
    };
    match has_terminal {
        true => format!("{asked} {} ", paint(DIM, format!("(or `indoubt {command} {}`)", wait.handle.call))),
        false => format!("It waits for `indoubt {command} {}`.\n", wait.handle.call),
    }
}

/// For a hold, anything but a yes is a no. At the end of the input, nothing is sent.
fn decide(wait: &PendingDecision, line: Option<String>) -> Result<Action> {
    let Some(line) = line else {
        let go_on = Action::Resume { edit: None, steps: false };
        return Ok(if wait.point == Some(PausePoint::Result) { go_on } else { Action::Deny { reason: None } });
    };
    let (word, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    let (word, rest) = (word.to_lowercase(), rest.trim());
    let step = |edit: Option<Edit>| Action::Resume { edit, steps: true };
    Ok(match (wait.point, word.as_str()) {
        (None, "y" | "yes") if rest.is_empty() => Action::Approve { arguments: None },
        (None, "n" | "no") | (Some(PausePoint::Call), "d" | "deny") if !rest.is_empty() => {
            Action::Deny { reason: Some(rest.into()) }
        }
        (None, _) | (Some(PausePoint::Call), "d" | "deny") => Action::Deny { reason: None },
        (_, "c" | "continue") => Action::Resume { edit: None, steps: false },
        (_, "s" | "step") => step(None),
        (_, "e" | "edit") if rest.is_empty() || rest == "-" => anyhow::bail!("write the new text after `e`, or @file"),
        (Some(PausePoint::Call), "e" | "edit") => step(Some(Edit::Arguments(input::read_object(rest)?))),
        (_, "e" | "edit") => step(Some(Edit::Result(input::read_text(rest)?.1))),
        _ => anyhow::bail!("answer with one of the letters in brackets"),
    })
}
