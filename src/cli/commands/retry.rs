//! `retry`, `verify`, `attach` and `answer`: runs the engine again on an existing call.

use anyhow::{Context as _, Result, bail};

use crate::cli::answers::AnswerArgs;
use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::flags::{CallTargetArgs, LimitArgs};
use crate::cli::follow::watch;
use crate::cli::outcome::{approval, report_outcome};
use crate::cli::output;
use crate::engine::{Goal, State};
use crate::runtime::{self, Action, Limits};

pub async fn order(
    context: &Context,
    target: CallTargetArgs,
    goal: Goal,
    yes: bool,
    limits: LimitArgs,
) -> Result<Exit> {
    let limits = Limits { is_attended: context.desk.is_attended.get(), ..limits.into() };
    let interruption = std::pin::pin!(runtime::wait_for_interrupt());
    let (mut handle, approval) = (context.desk.store.find(&target.call)?, approval(yes));
    // The operator's word that the account is the same has to be recorded, even for a pruned call.
    if goal == Goal::Verify && target.against.is_some() {
        handle = context.desk.store.unprune(handle)?;
    }
    let (before, was_asking) =
        context.desk.read_call(&handle, |_, call| (call.attempts.len(), call.state() == State::NeedsInput))?;
    let told =
        context.desk.act(&handle, before, Action::Order { goal, approval, limits, against: target.against }).await?;
    if !told.is_empty() && !was_asking {
        // The story of a doubt goes on to suggest a rule, which is all that follows the first line here.
        let is_retold =
            !context.out.is_json && context.desk.read_call(&handle, |_, call| call.state() == State::InDoubt)?;
        output::note(told.split_once('\n').filter(|_| is_retold).map_or(&told, |(first, _)| first));
    }
    let watched = watch(context, &handle, approval, interruption).await?;
    let call = watched.session.call(handle.call).context("the call is no longer in its recording")?;
    if goal == Goal::Complete && !was_asking && call.attempts.len() == before && call.runs().max > 0 {
        let reason = if call.state() == State::Done { "it ran" } else { "it may have run" };
        output::note(&format!("Not sent again, because {reason}. With --force it is sent, and may run twice."));
    }
    report_outcome(context, &watched, &handle).await
}

/// `indoubt answer`.
pub async fn answer(context: &Context, target: CallTargetArgs, args: AnswerArgs, limits: LimitArgs) -> Result<Exit> {
    context.expect_questions(args)?;
    let handle = context.desk.store.find(&target.call)?;
    let goal = context.desk.read_call(&handle, |session, call| match call.state() {
        State::NeedsInput if call.rules.finds_tasks() => {
            bail!(
                "call {} is a send; answer it with `indoubt send {} TEXT --task ID`",
                call.id,
                crate::util::commands::peer(&session.peer_argument(call))
            )
        }
        State::NeedsInput if call.has_tasks() => Ok(Goal::Attach),
        State::NeedsInput if call.open_question().is_some() => Ok(Goal::Complete),
        _ => bail!("call {} has no question that you can answer; `indoubt show {0}` tells where it stands", call.id),
    })??;
    if !context.desk.is_attended.get() {
        bail!("there is no terminal to ask on; give --answer, --accept, --decline or --sample");
    }
    order(context, target, goal, false, limits).await
}
