//! Carries out the engine's commands: connections, timers, lookups and the operator's actions.
//!
//! Everything here runs on one thread, inside a `LocalSet`, so between two awaits nothing else
//! can change a call. The host learns what happened only by reading its own records back through
//! the fold. It must never decide by itself to send something again.

mod a2a;
mod api;
pub mod auth;
mod control;
pub mod driver;
mod group;
mod live_session;
pub mod llm;
pub mod mcp;
pub mod operator;
pub mod peer;
pub mod recording;

use std::future::Future;

use crate::config;
use crate::journal;
use crate::platform;
use crate::session;
pub use a2a::{Draft, Loan, Terms, is_same_origin};
pub use api::{Desk, NewCall, Started};
pub use driver::arguments::{Input, bare, check as check_arguments};
pub use driver::{Job, Plan};
pub use group::{NewScope, Scope};
pub use live_session::{Owner, Tapped};
pub use mcp::http::{Http, described, record_part, shown};
pub use mcp::link::{Lease, Link, Wire};
pub use mcp::resources::Fetch;
pub use operator::actions::{Action, Limits};
pub use operator::breakpoints::{Edit, Steer};
pub use operator::login::Attendant;
pub use operator::replay::is_replayable;
pub use operator::resolve_peer::{as_called, peer_of};
pub use peer::acceptance::{Probed, probe_credential};
pub use peer::caller::{CallerHasher, may_carry_credential};
pub use peer::connection::Connection;
pub use recording::journal_sink::Tape;
pub use recording::masker::Masker;
pub use recording::recorder::Recorder;
pub use recording::withheld::{Asked, refill};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    /// What was asked does not fit the call or its input. The text says what would.
    #[error("{0}")]
    Refused(String),
    #[error("{peer}: {cause}")]
    Unreachable { peer: String, cause: String },
}

/// Runs host code to its end on this thread.
pub fn run<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = tokio::task::LocalSet::new().block_on(&runtime, async {
        platform::survive_file_limit();
        work.await
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    Ok(output)
}

/// Starts to catch the signals that ask a process to end, and returns a wait for the first.
pub fn interruption() -> impl Future<Output = ()> {
    let mut signals = platform::Signals::catch(platform::ENDINGS);
    async move { _ = signals.next().await }
}
