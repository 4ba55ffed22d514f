//! `approve`, `deny` and `resolve`: the operator's decisions about a call.

use anyhow::Result;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::outcome::apply_action;
use crate::runtime::Action;

/// Applies a decision to the call whose id or key has this prefix.
pub async fn decide(context: &Context, prefix: &str, action: Action) -> Result<Exit> {
    apply_action(context, &context.runtime.store.find(prefix)?, action).await?;
    Ok(Exit::Done)
}
