//! `approve`, `deny` and `resolve`: the operator's decisions about a call.

use anyhow::Result;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::outcome::apply_action;
use crate::runtime::Action;

/// Carries out a decision that takes no time.
pub async fn decide(context: &Context, prefix: &str, action: Action) -> Result<Exit> {
    apply_action(context, &context.desk.store.find(prefix)?, action).await.map(|()| Exit::Done)
}
