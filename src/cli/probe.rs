//! Prints what a probe will send, and what it found.

use anyhow::{Result, bail};
use clap::Args;

use super::{Context, Exit};

pub const EXAMPLES: &str = "Example:\n  indoubt probe shop";

#[derive(Args)]
pub struct ProbeArgs {
    peer: String,
}

pub async fn probe(_context: &Context, _args: ProbeArgs) -> Result<Exit> {
    bail!("probe is not built yet")
}
