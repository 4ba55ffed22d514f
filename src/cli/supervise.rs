//! Runs a harness under the operator's control: prompts for held calls, paused calls and questions, and handles Ctrl-C.

use std::io::Write;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;

use super::context::Context;
use super::flags::DebugArgs;
use super::output::{self, BOLD, DIM, DOUBT, paint};
use super::question::{self, OpenQuestion};
use super::{input, lines, story};
use crate::engine::{Call, PausePoint};
use crate::runtime::{self, Action, Edit, breakpoints};
use crate::session::{CallLocator, Session};
use crate::util::text::{sanitize_lines, truncate};

/// How much of a call's arguments or result a question shows.
const MAX_SHOWN: usize = 2_000;
/// Each look for a decision goes over every call in progress, so a large group must not get one for each record.
const SCAN_INTERVAL: Duration = Duration::from_millis(10);

/// One decision that waits for the operator. A call can need several in turn.
#[derive(Clone, PartialEq)]
struct PendingDecision {
    locator: CallLocator,
    point: Option<PausePoint>,
    pauses: usize,
}

/// Runs a harness's `work` under these breakpoints. The first Ctrl-C cancels its groups and lets
/// it report their outcome. A second stops waiting for it, and gives `None`.
pub async fn supervise<T>(context: &Context, debug: &DebugArgs, work: impl Future<Output = T>) -> Result<Option<T>> {
    let interruption = runtime::wait_for_interrupt();
    context.runtime.is_attended.set(context.runtime.is_attended.get() || output::has_terminal());
    breakpoints::set(&context.runtime.own_session()?.recorder, debug.breakpoints())?;
    let interrupted = async {
        interruption.await;
        let again = runtime::wait_for_interrupt();
        let groups = collect_active(context, |session, call| call.is_group().then(|| session.locator(call)));
        for group in &groups {
            _ = context.runtime.act(group, 0, Action::Cancel).await;
        }
        if !groups.is_empty() {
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
    for live in context.runtime.live_sessions() {
        let session = live.recorder.session();
        picked.extend(session.state.calls_in_progress().filter_map(|(_, call)| pick(&session, call)));
    }
    picked
}

fn pending_decisions(context: &Context) -> Vec<(PendingDecision, String)> {
    collect_active(context, |session, call| {
        let pending =
            PendingDecision { locator: session.locator(call), point: call.paused(), pauses: call.pauses().len() };
        call.awaits_operator().then(|| (pending, describe(session, call)))
    })
}

async fn prompt_loop(context: &Context) {
    let has_terminal = output::has_terminal();
    let mut announced = Vec::new();
    loop {
        if let Some(open) = collect_active(context, OpenQuestion::of).into_iter().next() {
            let asked = (open.locator.clone(), open.index);
            let answered_elsewhere = async {
                while collect_active(context, OpenQuestion::of)
                    .iter()
                    .any(|other| (&other.locator, other.index) == (&asked.0, asked.1))
                {
                    context.runtime.changed().await;
                }
            };
            tokio::select! {
                _ = question::answer(context, open) => tokio::task::yield_now().await,
                () = answered_elsewhere => output::note(""),
            }
            continue;
        }
        let mut waiting = pending_decisions(context);
        announced.retain(|pending| waiting.iter().any(|(other, _)| other == pending));
        waiting.retain(|(pending, _)| !announced.contains(pending));
        let Some((pending, description)) = waiting.into_iter().next() else {
            context.runtime.changed().await;
            tokio::time::sleep(SCAN_INTERVAL).await;
            continue;
        };
        _ = context.out.flush();
        _ = write!(anstream::stderr(), "{description}\n{}", question(&pending, has_terminal));
        if !has_terminal {
            announced.push(pending);
            continue;
        }
        let decided_elsewhere = pin!(async {
            while pending_decisions(context).iter().any(|(other, _)| *other == pending) {
                context.runtime.changed().await;
            }
        });
        tokio::select! {
            answer = lines::next() => {
                if let Err(error) = apply_answer(context, &pending, answer).await {
                    output::error(&error.to_string());
                }

            }
            () = decided_elsewhere => output::note(""),
        }
    }
}

async fn apply_answer(context: &Context, pending: &PendingDecision, line: Option<String>) -> Result<()> {
    context.runtime.act(&pending.locator, 0, decide(pending, line)?).await?;
    Ok(())
}

fn describe(session: &Session, call: &Call) -> String {
    if call.paused() == Some(PausePoint::Result) {
        let answer =
            session.payloads().answer(call).ok().flatten().map_or_else(|| call.explain(), |answer| answer.readable());
        let shown = &answer[..answer.floor_char_boundary(MAX_SHOWN)];
        return format!(
            "{} {}\n{}",
            paint(DOUBT, "‖ result of"),
            story::headline(session, call),
            sanitize_lines(shown)
        );
    }
    let arguments = session.payloads().arguments(call).map(|(json, _)| json).unwrap_or_default();
    let state = paint(DOUBT, if call.paused().is_some() { "‖ paused" } else { "‖ held" });
    let peer = truncate(&call.target.peer, 40);
    let name = paint(BOLD, truncate(call.target.title(), 60));
    format!("{state}  {peer} {name} {}", truncate(&arguments, MAX_SHOWN))
}

fn question(pending: &PendingDecision, has_terminal: bool) -> String {
    let (command, asked) = match pending.point {
        None => ("approve", "Send it? [y/N, or n REASON]"),
        Some(PausePoint::Call) => ("continue", "[c]ontinue, [s]tep, [e]dit JSON or [d]eny?"),
        Some(PausePoint::Result) => ("continue", "[c]ontinue, [s]tep or [e]dit TEXT?"),
    };
    if has_terminal {
        format!("{asked} {} ", paint(DIM, format!("(or `indoubt {command} {}`)", pending.locator.call)))
    } else {
        format!("It waits for `indoubt {command} {}`.\n", pending.locator.call)
    }
}

/// For a hold, anything but a yes is a no. At the end of the input, nothing is sent.
fn decide(pending: &PendingDecision, line: Option<String>) -> Result<Action> {
    let Some(line) = line else {
        let resume = Action::Resume { edit: None, steps: false };
        return Ok(if pending.point == Some(PausePoint::Result) { resume } else { Action::Deny { reason: None } });
    };
    let (word, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    let word = word.to_lowercase();
    let rest = rest.trim();
    let step = |edit: Option<Edit>| Action::Resume { edit, steps: true };
    Ok(match (pending.point, word.as_str()) {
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
