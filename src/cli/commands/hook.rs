//! `hook`: what a coding agent runs before and after each tool.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::Args;
use clap::builder::PossibleValuesParser;

use super::tap::parse_approve;
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::config::ConfigLoader;
use crate::engine::ApprovalPolicy;
use crate::hook::Hook;
use crate::import::agents::hook::HookReply;
use crate::import::agents::{self, AGENTS};
use crate::util::text::{parse_duration, read_bounded};

const MAX_INPUT_BYTES: u64 = 256 << 20;

#[derive(Args)]
pub struct HookArgs {
    /// The agent that runs the hook
    #[arg(value_name = "CLIENT", value_parser = PossibleValuesParser::new(AGENTS.map(|agent| agent.name())))]
    client: String,
    /// Hold these calls for your approval: never, destructive, writes or always
    #[arg(long, value_name = "WHEN", value_parser = parse_approve)]
    approve: Option<ApprovalPolicy>,
    /// How long the agent waits for the hook. A call that is still held just before then is denied
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "60s")]
    timeout: Duration,
}

/// An agent takes the exit code 2 as a denial, so input that is not understood gives 1, and stops no work.
pub fn hook(loader: ConfigLoader, args: &HookArgs) -> Result<Exit> {
    let started = Instant::now();
    let agent = agents::named(&args.client).ok_or_else(|| anyhow!("there is no agent named `{}`", args.client))?;
    let input = read_bounded(std::io::stdin(), MAX_INPUT_BYTES).map_err(|error| error.to_string());
    let read = input.and_then(|input| Ok((agent.read_hook(&input).map_err(|error| error.to_string())?, input)));
    let (event, input) = match read {
        Ok(read) => read,
        Err(problem) => {
            output::error(&format!("the hook did nothing, because {problem}. Only {} should run it.", agent.name()));
            return Ok(Exit::Failed);
        }
    };
    let hook = Hook { agent, loader, approve: args.approve, started, timeout: args.timeout };
    let (reply, problem) = hook.reply(&event);
    if let Some(problem) = problem {
        output::warn(&problem.to_string());
    }
    let printed = agent.write_hook_reply(&input, &reply).map_or(Ok(()), |reply| writeln!(std::io::stdout(), "{reply}"));
    Ok(if printed.is_err() && matches!(reply, HookReply::Deny { .. }) { Exit::Usage } else { Exit::Done })
}
