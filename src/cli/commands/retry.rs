//! `retry`, `attach` and `answer`: runs the engine again on an existing call.

use std::pin::Pin;

use anyhow::{Context as _, Result, bail};

use crate::cli::answers::AnswerArgs;
use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::flags::{CallTargetArgs, LimitArgs};
use crate::cli::follow::watch;
use crate::cli::outcome::{approval_by_asking, report_outcome};
use crate::cli::output;
use crate::engine::{Approval, Goal, State};
use crate::runtime::{self, Action, ActionReply, Limits};
use crate::session::CallLocator;

pub async fn retry(
    context: &Context,
    target: CallTargetArgs,
    goal: Goal,
    approval: Approval,
    answers: AnswerArgs,
    limits: LimitArgs,
) -> Result<Exit> {
    context.expect_questions(answers)?;
    run_engine(context, target, goal, approval, limits).await
}

pub async fn attach(context: &Context, target: CallTargetArgs, answers: AnswerArgs, limits: LimitArgs) -> Result<Exit> {
    context.expect_questions(answers)?;
    run_engine(context, target, Goal::Attach, approval_by_asking(), limits).await
}

/// Starts an engine run towards `goal`, waits for it and prints the outcome.
async fn run_engine(
    context: &Context,
    target: CallTargetArgs,
    goal: Goal,
    approval: Approval,
    limits: LimitArgs,
) -> Result<Exit> {
    let interruption = std::pin::pin!(runtime::wait_for_interrupt());
    let locator = context.runtime.store.find(&target.call)?;
    start(context, locator, target.against, goal, approval, limits).await?.finish(context, interruption).await
}

/// An engine run that has been asked for.
pub struct Run {
    pub reply: ActionReply,
    locator: CallLocator,
    goal: Goal,
    approval: Approval,
    attempts_before: usize,
    needed_input: bool,
}

pub async fn start(
    context: &Context,
    locator: CallLocator,
    against: Option<String>,
    goal: Goal,
    approval: Approval,
    limits: LimitArgs,
) -> Result<Run> {
    let limits = Limits { is_attended: context.runtime.is_attended.get(), ..limits.into() };
    let (attempts_before, needed_input) =
        context.runtime.read_call(&locator, |_, call| (call.attempts.len(), call.state() == State::NeedsInput))?;
    let reply =
        context.runtime.act(&locator, attempts_before, Action::Order { goal, approval, limits, against }).await?;
    Ok(Run { reply, locator, goal, approval, attempts_before, needed_input })
}

impl Run {
    /// Waits for the run, and prints the outcome.
    pub async fn finish(self, context: &Context, interruption: Pin<&mut impl Future<Output = ()>>) -> Result<Exit> {
        let Run { reply, locator, goal, approval, attempts_before, needed_input } = self;
        if !reply.summary.is_empty() && !needed_input {
            output::note(&reply.to_string());
        }
        let watched = watch(context, &locator, approval, interruption).await?;
        let call = watched.session.call(locator.call).context("the call is no longer in its recording")?;
        if goal == Goal::Complete && !needed_input && call.attempts.len() == attempts_before && call.runs().max > 0 {
            let reason = if call.state() == State::Done { "it ran" } else { "it may have run" };
            output::note(&format!("Not sent again, because {reason}. With --force it is sent, and may run twice."));
        }
        report_outcome(context, &watched, &locator).await
    }
}

pub async fn answer(context: &Context, target: CallTargetArgs, args: AnswerArgs, limits: LimitArgs) -> Result<Exit> {
    context.expect_questions(args)?;
    let locator = context.runtime.store.find(&target.call)?;
    let goal = context.runtime.read_call(&locator, |session, call| match call.state() {
        State::NeedsInput if call.is_send() => {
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
    if !context.runtime.is_attended.get() {
        bail!("there is no terminal to ask on; give --answer, --accept, --decline or --sample");
    }
    run_engine(context, target, goal, approval_by_asking(), limits).await
}
