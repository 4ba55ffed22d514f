//! `cancel`: cancels a call, the calls under it, or every orphan.

use anyhow::{Context as _, Result, bail};
use clap::Args;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::follow::follow;
use crate::cli::orphans::{Orphans, Search};
use crate::cli::{outcome, output, story};
use crate::engine::{Call, State};
use crate::runtime::{self, Action};
use crate::session::{CallLocator, CallRef, Report, Selection, Session, Timeline};
use crate::util::text::sanitize;

#[derive(Args)]
pub struct CancelArgs {
    /// A call's id, or a unique prefix of its id or key
    #[arg(required_unless_present = "orphans")]
    call: Option<String>,
    /// Cancel every call that may still be running with nobody waiting
    #[arg(long, conflicts_with = "call")]
    orphans: bool,
    /// Cancel what still runs in the calls under it too
    #[arg(long, requires = "call")]
    tree: bool,
    /// Cancel only this one of its tasks, by a unique prefix of its id
    #[arg(long, value_name = "ID", requires = "call", conflicts_with = "tree")]
    task: Option<String>,
    /// Use this peer, where the call's own cannot be reached again
    #[arg(long, value_name = "PEER")]
    against: Option<String>,
}

pub async fn cancel(context: &Context, CancelArgs { call, tree, task, against, .. }: CancelArgs) -> Result<Exit> {
    let action = Action::CancelTasks { only: task.clone(), against };
    let (locators, is_partial) = match call.map(|prefix| context.runtime.store.find(&prefix)).transpose()? {
        Some(locator) if !tree => return cancel_one(context, &locator, action, task.as_deref()).await,
        Some(locator) => subtree(context, &locator)?,
        None => {
            let orphans = Orphans::find(context, Search::AllSessions)?;
            (orphans.iter().map(|(session, call)| session.locator(call)).collect(), orphans.is_partial)
        }
    };
    if locators.is_empty() {
        output::note(if is_partial { "The other sessions have no orphans." } else { "There are no orphans." });
    }
    // One peer that is slow to answer must not keep the others' tasks running.
    let all = futures_util::future::join_all(
        locators.iter().map(|locator| cancel_one(context, locator, action.clone(), None)),
    );
    let exits = all
        .await
        .into_iter()
        .map(|exit| exit.inspect_err(|error| output::error(&error.to_string())).unwrap_or(Exit::Usage));
    Ok(exits.chain(is_partial.then_some(Exit::Usage)).max_by_key(|exit| exit.code()).unwrap_or(Exit::Done))
}

/// A request's cancellation is never confirmed. A task's is awaited, and is in doubt unless it is confirmed.
async fn cancel_one(context: &Context, locator: &CallLocator, action: Action, only: Option<&str>) -> Result<Exit> {
    if !Session::load(&locator.path)?.call(locator.call).is_some_and(Call::has_tasks) {
        outcome::apply_action(context, locator, action).await?;
        return Ok(Exit::Done);
    }
    let interruption = std::pin::pin!(runtime::wait_for_interrupt());
    context.runtime.act(locator, 0, action).await?;
    let is_pending = |call: &Call| match only {
        Some(_) => call.has_active_run() && call.is_cancelling(),
        None => call.has_active_run(),
    };
    let session = follow(context, locator, is_pending, interruption).await?;
    let call = session.call(locator.call).context("the call is no longer in its recording")?;
    if context.out.is_json {
        context.out.json(&Report::new(&session, call)?);
    } else {
        context.out.line(format!("{}\n{}", story::headline(&session, call), sanitize(&call.explain())));
    }
    let is_whole_id = call.tasks().iter().any(|task| Some(task.id.as_str()) == only);
    let is_selected = |id: &str| only.is_none_or(|given| if is_whole_id { id == given } else { id.starts_with(given) });
    let is_open = call.tasks().iter().any(|task| is_selected(task.id.as_str()) && task.phase.is_open());
    let has_no_task = call.tasks().is_empty() && call.state() == State::InDoubt;
    if has_no_task {
        output::note(&format!("No task of call {} could be found, so nothing was cancelled.", call.id));
    }
    Ok(if is_open || has_no_task { Exit::InDoubt } else { Exit::Done })
}

/// The calls to cancel, and whether a session that may hold more could not be read.
fn subtree(context: &Context, root: &CallLocator) -> Result<(Vec<CallLocator>, bool)> {
    // No call is older than its parent.
    let opened = context.runtime.read_call(root, |_, call| call.opened.wall)?;
    let selection = Selection::Where(&|session| session.is_live || session.ended >= opened);
    let mut is_partial = false;
    let timeline = Timeline::new(context.runtime.store.load(selection, |error| {
        is_partial |= error.leaves_out_a_session();
        output::warn(&error.to_string());
    })?);
    let is_root = |call_ref: &&CallRef| timeline.get(**call_ref).0.locator(timeline.get(**call_ref).1) == *root;
    let call_refs =
        timeline.order().iter().find(is_root).map(|call_ref| timeline.cancellable(*call_ref)).unwrap_or_default();
    if call_refs.is_empty() {
        bail!("nothing is left to cancel in call {} or under it", root.call);
    }
    let calls = call_refs.into_iter().map(|call_ref| timeline.get(call_ref));
    Ok((calls.map(|(session, call)| session.locator(call)).collect(), is_partial))
}
