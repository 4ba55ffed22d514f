//! The commands that make a call or act on one.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::pin::Pin;

use anyhow::{Context as _, Result, anyhow, bail};

use super::args::{CallArgs, CallTargetArgs, LimitArgs};
use super::follow::{Watched, watch, with_slow_notice};
use super::{Context, Exit, agent, cancel, output, story};
use crate::engine::{Approval, Goal, State, StopReason, VerifyPurpose, VerifyVerdict};
use crate::net::MAX_FRAME_BYTES;
use crate::runtime::{self, Action, ArgumentInput, Limits, NewCall};
use crate::session::{CallLocator, Report, Session};
use crate::util::json::{self, Object};

pub async fn call(context: &Context, args: CallArgs) -> Result<Exit> {
    let peer = context.config()?.choose(&args.peer, &args.command)?;
    if peer.is_agent() {
        bail!(
            "`{}` is an agent, and has no tools; use `indoubt send {} TEXT`",
            peer.name,
            crate::util::commands::peer(&peer.name)
        );
    }
    context.expect_questions(args.answers)?;
    let (input, overrides) = (input(&args.args)?, Limits::from(args.limits).into());
    let new = NewCall { key: args.key, overrides, ..NewCall::new(peer, &args.tool, input, approval(args.yes)) };
    let (exit, handle) = start_and_report(context, new).await?;
    handle.iter().for_each(|handle| args.files.save_or_open(context, handle));
    // This reads other sessions, which a script's call should not have to wait for.
    if io::stderr().is_terminal() {
        cancel::warn_of_orphans(context);
    }
    Ok(exit)
}

/// Reads a call's ARGS.
pub fn input(args: &[String]) -> Result<ArgumentInput> {
    let is_whole =
        |text: &str| text == "-" || text.starts_with('@') || text.trim_start().starts_with(['{', '[', '\u{feff}']);
    Ok(match args {
        [whole] if is_whole(whole) => ArgumentInput::Json(read_object(whole)?),
        pairs => ArgumentInput::Pairs(
            pairs.iter().map(|pair| pair.parse()).collect::<Result<_, String>>().map_err(|e| anyhow!(e))?,
        ),
    })
}

pub async fn replay(context: &Context, target: CallTargetArgs, args: Option<String>, yes: bool) -> Result<Exit> {
    let handle = context.desk.store.find(&target.call)?;
    let edit = args.as_deref().map(read_object).transpose()?;
    let (mut interruption, approval) = (std::pin::pin!(runtime::wait_for_interrupt()), approval(yes));
    let replay = tokio::select! {
        replay = context.desk.replay(&handle, edit, target.against.as_deref(), approval) => replay?,
        () = &mut interruption => return Ok(Exit::InDoubt),
    };
    wait_and_report(context, &replay, approval, interruption).await
}

/// Waits for a call that has begun, and prints what became of it.
pub async fn wait_and_report(
    context: &Context,
    handle: &CallLocator,
    approval: Approval,
    interruption: Pin<&mut impl Future<Output = ()>>,
) -> Result<Exit> {
    report_outcome(context, &watch(context, handle, approval, interruption).await?, handle).await
}

/// Makes a call and prints what became of it. It has no handle if it was interrupted before it began.
pub async fn start_and_report(context: &Context, new: NewCall) -> Result<(Exit, Option<CallLocator>)> {
    let mut interruption = std::pin::pin!(runtime::wait_for_interrupt());
    let approval = new.approval;
    // Until its key has been looked up, this may be a call that ran long ago.
    let may_be_known = new.may_have_key();
    let peer = new.peer.name.clone();
    let started = tokio::select! {
        started = with_slow_notice(&peer, context.desk.call(new)) => started?,
        () = &mut interruption => return Ok((if may_be_known { Exit::InDoubt } else { Exit::NotRun }, None)),
    };
    if started.was_known && !context.out.is_json {
        output::note(&format!("This key already belongs to call {}, so no new call is made.", started.handle.call));
    }
    let watching = watch(context, &started.handle, approval, interruption);
    // The call may be another process's, which goes on with it after we have been interrupted.
    let keeping = async {
        tokio::select! {
            biased;
            kept = context.desk.sync_answered_task(&started.handle) => kept,
            () = runtime::wait_for_interrupt() => Ok(()),
        }
    };
    let (watched, kept) = tokio::join!(watching, keeping);
    kept.unwrap_or_else(|error| {
        output::warn(&format!("the earlier calls of its task were not brought up to date: {error}"))
    });
    Ok((report_outcome(context, &watched?, &started.handle).await?, Some(started.handle)))
}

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

async fn report_outcome(context: &Context, Watched { session, shown }: &Watched, handle: &CallLocator) -> Result<Exit> {
    let call = session.call(handle.call).context("the call is no longer in its recording")?;
    match call.stop_reason() {
        Some(StopReason::NoKey) => output::error(&format!(
            "`{}` is declared at-most-once, which needs a key that the peer reads, and its schema shows none.\n\
             Set `key_arg` to one of its arguments, or `key_header = true`, or declare another contract.",
            call.target.name
        )),
        Some(StopReason::Unapproved) => {
            output::note("It needs approval, and there is no terminal to ask on. Add --yes to give it.")
        }
        _ => {}
    }
    if let Some(hint) = agent::hint(call) {
        output::note(hint);
    }
    for baseline in call
        .verifications()
        .iter()
        .filter(|it| it.run.purpose == VerifyPurpose::Baseline && it.verdict == VerifyVerdict::Failed)
    {
        let outcome = call.describe_verification(baseline);
        output::warn(&format!(
            "the verify rule's baseline {outcome}\nWithout one, or `unique = true`, it cannot prove that a call ran."
        ));
    }
    story::outcome(context, session, call, shown)?;
    context.out.flush().unwrap_or_else(|error| output::warn(&error.to_string()));
    // Meanwhile another process may have asked something of our session.
    tokio::select! {
        () = context.desk.finish_pending_work() => {}
        () = runtime::wait_for_interrupt() => {}
    }
    Ok(if context.desk.check_recordings().is_err() && call.runs().max == 0 { Exit::Usage } else { Exit::of(call) })
}

/// Carries out a decision that takes no time.
pub async fn decide(context: &Context, prefix: &str, action: Action) -> Result<Exit> {
    apply_action(context, &context.desk.store.find(prefix)?, action).await.map(|()| Exit::Done)
}

pub async fn apply_action(context: &Context, handle: &CallLocator, action: Action) -> Result<()> {
    let told = context.desk.act(handle, 0, action).await?;
    if !context.out.is_json {
        context.out.line(crate::util::text::sanitize(&told));
        return Ok(());
    }
    let session = Session::load(&handle.path)?;
    let call = session.call(handle.call).context("the call is no longer in its recording")?;
    context.out.json(&Report::new(&session, call)?);
    Ok(())
}

pub fn approval(yes: bool) -> Approval {
    match (yes, output::has_terminal()) {
        (true, _) => Approval::Granted,
        (false, true) => Approval::Ask,
        (false, false) => Approval::NobodyToAsk,
    }
}

pub fn read_object(argument: &str) -> Result<Object> {
    let (place, text) = read_text(argument)?;
    json::parse_object(&text).map_err(|problem| anyhow!("{place}: {problem}"))
}

/// Reads the argument itself, `@file`, or stdin for `-`. Returns where the text came from, and the text.
pub fn read_text(argument: &str) -> Result<(&str, String)> {
    let (place, source): (&str, Box<dyn Read + '_>) = match argument.strip_prefix('@') {
        Some(file) => (file, Box::new(File::open(file).map_err(|error| anyhow!("cannot read {file}: {error}"))?)),
        None if argument == "-" => ("stdin", Box::new(io::stdin())),
        None => ("the arguments", Box::new(argument.as_bytes())),
    };
    let mut bytes = Vec::new();
    source
        .take(MAX_FRAME_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| anyhow!("cannot read {place}: {error}"))?;
    if bytes.len() > MAX_FRAME_BYTES {
        bail!("{place}: over the limit of 64 MiB for a frame, so nothing was sent");
    }
    let text = String::from_utf8(bytes).map_err(|_| anyhow!("{place}: not UTF-8 text; save it as UTF-8"))?;
    Ok((place, text))
}
