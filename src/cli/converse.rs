//! Runs a model's loop, and prints it as it goes.

use anyhow::{Result, bail};
use clap::Args;

use super::debug::DebugArgs;
use super::{Context, Exit};

pub const EXAMPLES: &str = "Example:\n  indoubt agent 'Charge order A-17'";

#[derive(Args)]
pub struct AgentArgs {
    prompt: String,
    #[command(flatten)]
    debug: DebugArgs,
}

pub async fn agent(_context: &Context, _args: AgentArgs) -> Result<Exit> {
    bail!("agent is not built yet")
}
