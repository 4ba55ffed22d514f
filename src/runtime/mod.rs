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
mod error;
pub mod exchange;
mod group;
mod live_session;
pub mod llm;
pub mod mcp;
pub mod operator;
pub mod peer;
pub mod recording;

use std::future::Future;

use crate::platform;

pub use a2a::{BorrowedA2aLink, MessageBuilder, Negotiated, is_same_origin};
pub use api::{NewCall, Runtime, StartedCall};
pub use auth::prompter::LoginPrompter;
pub use driver::arguments::{ArgumentInput, check as check_arguments, strip_call_ids};
pub use driver::{CallDriver, CallSpec};
pub use error::{CauseResult, Error};
pub use exchange::{record_part, redacted_headers, request_head};
pub use group::{CallGroup, NewGroup};
pub use live_session::{LiveSession, TapControl};
pub use mcp::http::HttpTransport;
pub use mcp::link::{BorrowedLink, Link, LinkTransport};
pub use mcp::resources::FetchRequest;
pub use operator::actions::{Action, Limits};
pub use operator::breakpoints::{Edit, SessionCommand};

pub use operator::replay::is_replayable;
pub use operator::resolve_peer::{resolve_peer, with_protocol_of};
pub use peer::acceptance::{CredentialCheck, probe_credential};
pub use peer::caller::{CallerHasher, may_carry_credential};
pub use peer::connection::Connection;
pub use recording::journal_sink::JournalSink;
pub use recording::masker::Masker;
pub use recording::recorder::Recorder;
pub use recording::withheld::{RequestIdentity, restore_arguments};

/// Runs host code to its end on this thread.
pub fn run<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = tokio::task::LocalSet::new().block_on(&runtime, async {
        platform::catch_file_size_signal();
        work.await
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    Ok(output)
}

/// Starts to catch the signals that ask a process to end, and returns a wait for the first.
pub fn wait_for_interrupt() -> impl Future<Output = ()> {
    let mut signals = platform::Signals::catch(platform::TERMINATION_SIGNALS);
    async move { _ = signals.next().await }
}
