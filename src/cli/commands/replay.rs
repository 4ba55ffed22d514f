//! `replay`: sends one call again, or the calls of a recording to a live peer.

use std::path::Path;

use anyhow::{Result, bail};
use clap::Args;

use crate::cli::answers::AnswerArgs;
use crate::cli::commands::diff;
use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::flags::CallTargetArgs;
use crate::cli::input::read_object;
use crate::cli::outcome::{approval, wait_and_report};
use crate::cli::output;
use crate::engine::Approval;
use crate::replay::json_diff::Ignore;
use crate::replay::rerun::{Options, rerun};
use crate::runtime;

#[derive(Args)]
pub struct ReplayArgs {
    /// A recording, if there is such a file; otherwise a call's id, or a unique prefix of its id or key
    #[arg(value_name = "CALL|FILE")]
    target: String,
    /// The live peer for a FILE, or for a CALL whose own peer cannot be reached again
    #[arg(long, value_name = "PEER")]
    against: Option<String>,
    /// Approve every call that needs approval, as a CALL's write does if it may have run
    #[arg(long, short)]
    yes: bool,
    /// Send these arguments instead: a JSON object, @file, or - for stdin
    #[arg(long, value_name = "JSON", help_heading = "With a CALL")]
    args: Option<String>,
    /// Send the writes too, each once and with a new key. They really run
    #[arg(long, help_heading = "With a FILE")]
    writes: bool,
    /// Leave this out of the comparison: a member's name, or a JSONPath. Repeat it for several
    #[arg(long, value_name = "PATH", help_heading = "With a FILE")]
    ignore: Vec<Ignore>,
    /// The recorded peer whose calls to send, if there are several
    #[arg(long, value_name = "PEER", help_heading = "With a FILE")]
    peer: Option<String>,
    /// The stdio server to start, when --against is -
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    answers: AnswerArgs,
}

pub async fn replay(context: &Context, given: ReplayArgs) -> Result<Exit> {
    let ReplayArgs { target, against, yes, args, writes, ignore, peer, command, answers } = given;
    let file = Path::new(&target);
    if !file.exists() || file.is_dir() {
        if writes || !ignore.is_empty() || peer.is_some() || !command.is_empty() || target.ends_with(".jsonl") {
            bail!("there is no file `{target}`; `indoubt sessions --json` gives the paths of your recordings");
        }
        context.expect_questions(answers)?;
        return replay_call(context, CallTargetArgs { call: target, against }, args, approval(yes)).await;
    }
    if args.is_some() {
        bail!("`{target}` is a file, and --args edits one call; name that call by its id");
    }
    let Some(against) = against else {
        bail!(
            "`{target}` is a file, and the peer that it names is never started; say where to send with --against PEER"
        );
    };
    let out = &context.out;
    let against = context.config()?.choose(&against, &command)?;
    let session = diff::load(file)?;
    let options = Options { against, recorded_peer: peer, sends_writes: writes, is_approved: yes, ignored: ignore };
    let report = |entry| {
        diff::print(out, &entry);
        out.stream("");
    };
    tokio::select! {
        biased;
        () = runtime::wait_for_interrupt() => {
            output::note("Interrupted. `indoubt calls` shows what was sent, and what became of it.");
            Ok(Exit::InDoubt)
        }
        tally = rerun(&context.runtime, &session, options, report) => Ok(diff::print_summary(out, tally?)),
    }
}

async fn replay_call(
    context: &Context,
    target: CallTargetArgs,
    args: Option<String>,
    approval: Approval,
) -> Result<Exit> {
    let locator = context.runtime.store.find(&target.call)?;
    let edit = args.as_deref().map(read_object).transpose()?;
    let mut interruption = std::pin::pin!(runtime::wait_for_interrupt());
    let replay = tokio::select! {
        replay = runtime::replay_call(&context.runtime, &locator, edit, target.against.as_deref(), approval) => replay?,
        () = &mut interruption => return Ok(Exit::InDoubt),
    };
    wait_and_report(context, &replay, approval, interruption).await
}
