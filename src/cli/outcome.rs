//! Waits for a call, and prints its outcome.

use std::pin::Pin;

use anyhow::{Context as _, Result};

use super::context::Context;
use super::exit::Exit;
use super::follow::{Watched, watch, with_slow_notice};
use super::{output, story};
use crate::engine::{Approval, Call, Explainer, Outcome, Rejection, State, StopReason, VerifyPurpose, VerifyVerdict};
use crate::runtime::{self, Action, NewCall};
use crate::session::{CallLocator, Report, Session};

/// Waits for a call that has begun, and prints its outcome.
pub async fn wait_and_report(
    context: &Context,
    locator: &CallLocator,
    approval: Approval,
    interruption: Pin<&mut impl Future<Output = ()>>,
) -> Result<Exit> {
    report_outcome(context, &watch(context, locator, approval, interruption).await?, locator).await
}

/// Makes a call and prints its outcome. There is no locator if the call was interrupted before it began.
pub async fn start_and_report(context: &Context, new: NewCall) -> Result<(Exit, Option<CallLocator>)> {
    let mut interruption = std::pin::pin!(runtime::wait_for_interrupt());
    let approval = new.approval;
    // Until its key has been looked up, the call may be one that ran long ago.
    let may_be_known = new.may_have_key();
    let peer = new.peer.name.clone();
    let started = tokio::select! {
        started = with_slow_notice(&peer, runtime::start_call(&context.runtime, new)) => started?,
        () = &mut interruption => return Ok((if may_be_known { Exit::InDoubt } else { Exit::NotRun }, None)),
    };
    if started.was_known && !context.out.is_json {
        output::note(&format!("This key already belongs to call {}, so no new call is made.", started.handle.call));
    }
    let watching = watch(context, &started.handle, approval, interruption);
    // The call may belong to another process, which continues it after this process is interrupted.
    let syncing = async {
        tokio::select! {
            biased;
            synced = runtime::sync_answered_task(&context.runtime, &started.handle) => synced,
            () = runtime::wait_for_interrupt() => Ok(()),
        }
    };
    let (watched, synced) = tokio::join!(watching, syncing);
    if let Err(error) = synced {
        output::warn(&format!("the earlier calls of its task were not brought up to date: {error}"));
    }
    Ok((report_outcome(context, &watched?, &started.handle).await?, Some(started.handle)))
}

pub async fn report_outcome(
    context: &Context,
    Watched { session, shown }: &Watched,
    locator: &CallLocator,
) -> Result<Exit> {
    let call = session.call(locator.call).context("the call is no longer in its recording")?;
    match call.stop_reason() {
        Some(StopReason::NoKey) => output::error(&format!(
            "`{}` is declared at-most-once, which needs a key that the peer reads, and its schema shows none.\n\
             Set `key_arg` to one of its arguments, or `key_header = true`, or declare another contract.",
            call.target.name
        )),
        Some(StopReason::Unapproved) => {
            output::note("It needs approval, and there is no terminal to ask on. Add --yes to give it.");
        }
        _ => {}
    }
    if let Some(hint) = hint(session, call) {
        output::note(hint);
    }
    for baseline in call
        .verifications()
        .iter()
        .filter(|record| record.run.purpose == VerifyPurpose::Baseline && record.verdict == VerifyVerdict::Failed)
    {
        let outcome = Explainer::new(call).verification(baseline);
        output::warn(&format!(
            "the verify rule's baseline {outcome}\nWithout one, or `unique = true`, it cannot prove that a call ran."
        ));
    }
    story::outcome(context, session, call, shown)?;
    if let Err(error) = context.out.flush() {
        output::warn(&error.to_string());
    }
    // Meanwhile another process may have asked something of our session.
    tokio::select! {
        () = context.runtime.finish_pending_work() => {}
        () = runtime::wait_for_interrupt() => {}
    }
    Ok(if context.runtime.check_recordings().is_err() && call.runs().max == 0 { Exit::Usage } else { Exit::of(call) })
}

/// Applies an action that needs no waiting, and prints the result.
pub async fn apply_action(context: &Context, locator: &CallLocator, action: Action) -> Result<()> {
    let message = context.runtime.act(locator, 0, action).await?;
    if !context.out.is_json {
        context.out.line(crate::util::text::sanitize(&message.to_string()));
        return Ok(());
    }
    let session = Session::load(&locator.path)?;
    let call = session.call(locator.call).context("the call is no longer in its recording")?;
    context.out.json(&Report::new(&session, call)?);
    Ok(())
}

/// How a call gets approval, given the `--yes` flag.
pub fn approval(yes: bool) -> Approval {
    if yes { Approval::Granted } else { approval_by_asking() }
}

/// How a call gets approval without the `--yes` flag.
pub fn approval_by_asking() -> Approval {
    if output::has_terminal() { Approval::Ask } else { Approval::NobodyToAsk }
}

/// The setting that may help a send which its peer rejected.
fn hint(session: &Session, call: &Call) -> Option<&'static str> {
    if !call.is_send() || !call.tasks().is_empty() || call.state() == State::Done {
        return None;
    }
    let mut outcome = call.attempts.last()?.result()?;
    // If the message was never sent, the peer may have rejected the read before it, such as that of its card.
    if matches!(outcome, Outcome::NotSent(_)) {
        let is_read = |other: &&Call| other.target.identity == call.target.identity && !other.is_send();
        outcome = session.calls().iter().rfind(is_read)?.attempts.last()?.result()?;
    }
    Some(match outcome.cause()?.rejection? {
        Rejection::Credentials => {
            "The agent wants credentials. Give them in the peer's `headers`, `api_key`, `token`, `oauth` or `sigv4`."
        }
        Rejection::Binding => {
            "If the agent does not serve what its card offers, set the peer's `binding` or `streaming`."
        }
        Rejection::Context => {
            "If the agent takes no context of a client's choosing, set `mint_context = false` on the peer."
        }
        Rejection::MissingExtension => {
            "`indoubt card` lists its extensions. Name them in the peer's header `A2A-Extensions`."
        }
        Rejection::Version => "If its card is wrong about its version, set the peer's `version` to \"1.0\" or \"0.3\".",
        Rejection::Operation => {
            "If its card offers streams that it does not have, set `streaming = false` on the peer."
        }
    })
}
