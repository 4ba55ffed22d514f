//! Carries out the engine's commands: connections, timers, lookups and the operator's actions.
//!
//! Everything here runs on one thread, inside a `LocalSet`, so between two awaits nothing else
//! can change a call. The host learns what happened only by reading its own records back through
//! the fold. It must never decide by itself to send something again.

mod acceptance;
mod actions;
mod affinity;
mod agent;
mod answers;
mod arguments;
mod caller;
mod cloud;
mod connection;
mod control;
mod credentials;
mod debug;
mod deferral;
mod desk;
mod environment;
mod exchange;
mod handshake;
mod job;
mod link;
mod login;
mod lookup;
mod masker;
pub mod model;
mod owner;
pub mod probe;
mod reach;
mod recorder;
mod replay;
mod scope;
mod shelves;
mod subject;
mod tape;
mod tokens;
mod veil;
mod withheld;

use std::future::Future;

pub use acceptance::{Probed, probe_credential};
pub use actions::{Action, Limits};
pub use agent::{Draft, Loan, Terms, is_same_origin};
pub use arguments::{Input, bare, check as check_arguments};
pub use caller::{CallerHasher, may_carry_credential};
pub use connection::Connection;
pub use debug::{Edit, Steer};
pub use desk::{Desk, NewCall, Started};
pub use exchange::{Http, described, record_part, shown};
pub use job::{Job, Plan};
pub use link::{Lease, Link, Wire};
pub use login::Attendant;
pub use masker::Masker;
pub use owner::{Owner, Tapped};
pub use reach::{as_called, peer_of};
pub use recorder::Recorder;
pub use replay::is_replayable;
pub use scope::{NewScope, Scope};
pub use shelves::Fetch;
pub use tape::Tape;
pub use withheld::{Asked, refill};

use crate::platform;
use crate::{config, journal, session};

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
