//! `cancel`: cancels a call, the calls under it, or every orphan.

use anyhow::{Context as _, Result, bail};
use clap::Args;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::follow::follow;
use crate::cli::orphans::Orphans;
use crate::cli::{outcome, output, story};
use crate::engine::{Call, State};
use crate::runtime::{self, Action};
use crate::session::{CallLocator, CallRef, Report, Session, Timeline};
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
    let handles = match call.map(|prefix| context.desk.store.find(&prefix)).transpose()? {
        Some(handle) if !tree => return cancel_one(context, &handle, action, task.as_deref()).await,
        Some(handle) => subtree(context, &handle)?,
        None => Orphans::find(context, false)?.iter().map(|(session, call)| session.locator(call)).collect(),
    };
    if handles.is_empty() {
        output::note("There are no orphans.");
    }
    // One agent that is slow to answer must not keep the others' tasks running.
    let all =
        futures_util::future::join_all(handles.iter().map(|handle| cancel_one(context, handle, action.clone(), None)));
    let exits = all
        .await
        .into_iter()
        .map(|exit| exit.inspect_err(|error| output::error(&error.to_string())).unwrap_or(Exit::Usage));
    Ok(exits.max_by_key(|exit| exit.code()).unwrap_or(Exit::Done))
}

/// A request's cancellation is never confirmed. A task's is waited for, and is in doubt without it.
async fn cancel_one(context: &Context, handle: &CallLocator, action: Action, only: Option<&str>) -> Result<Exit> {
    if !Session::load(&handle.path)?.call(handle.call).is_some_and(Call::has_tasks) {
        return outcome::apply_action(context, handle, action).await.map(|()| Exit::Done);
    }
    let interruption = std::pin::pin!(runtime::wait_for_interrupt());
    context.desk.act(handle, 0, action).await?;
    let is_pending = |call: &Call| match only {
        Some(_) => call.has_active_run() && call.is_cancelling(),
        None => call.has_active_run(),
    };
    let session = follow(context, handle, is_pending, interruption).await?;
    let call = session.call(handle.call).context("the call is no longer in its recording")?;
    if context.out.is_json {
        context.out.json(&Report::new(&session, call)?);
    } else {
        context.out.line(format!("{}\n{}", story::headline(&session, call), sanitize(&call.explain())));
    }
    let is_whole_id = call.tasks().iter().any(|task| Some(task.id.as_str()) == only);
    let is_meant = |id: &str| only.is_none_or(|given| if is_whole_id { id == given } else { id.starts_with(given) });
    let is_open = call.tasks().iter().any(|task| is_meant(task.id.as_str()) && task.phase.is_open());
    let is_unfound = call.tasks().is_empty() && call.state() == State::InDoubt;
    if is_unfound {
        output::note(&format!("No task of call {} could be found, so nothing was cancelled.", call.id));
    }
    Ok(if is_open || is_unfound { Exit::InDoubt } else { Exit::Done })
}

fn subtree(context: &Context, root: &CallLocator) -> Result<Vec<CallLocator>> {
    let timeline = Timeline::new(context.desk.store.load_all(|error| output::warn(&error.to_string()))?);
    let is_root = |spot: &&CallRef| timeline.get(**spot).0.locator(timeline.get(**spot).1) == *root;
    let spots = timeline.order().iter().find(is_root).map(|spot| timeline.cancellable(*spot)).unwrap_or_default();
    if spots.is_empty() {
        bail!("nothing is left to cancel in call {} or under it", root.call);
    }
    Ok(spots.into_iter().map(|spot| timeline.get(spot)).map(|(session, call)| session.locator(call)).collect())
}
