//! The commands that log in to a peer, and out again.

use anyhow::{Result, bail};
use clap::Args;

use super::{Context, Exit};

pub const LOGIN_EXAMPLES: &str = "Example:\n  indoubt login shop";

#[derive(Args)]
pub struct LoginArgs {
    /// A configured name, or an http(s) URL
    peer: String,
}

pub async fn login(_context: &Context, args: LoginArgs) -> Result<Exit> {
    bail!("{} has no login", args.peer)
}

pub async fn logout(_context: &Context, peer: &str) -> Result<Exit> {
    bail!("{peer} has no login")
}
