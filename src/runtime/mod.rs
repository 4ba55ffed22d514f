//! Carries out the engine's commands: connections, timers, lookups and the operator's actions.
//!
//! Everything here runs on one thread, inside a `LocalSet`, so between two awaits nothing else
//! can change a call. The runtime learns what happened only by reading its own records back through
//! the session state. It must never decide by itself to send something again.
//!
//! | Module | Job |
//! | --- | --- |
//! | `operations` | New calls, groups, logins, replay, resources and probes, each taking a [`Runtime`] |
//! | `api` | [`Runtime`], which owns the live sessions and routes an action to its session's owner |
//! | `owner_watch` | Notices that another process, whose call is awaited, has been suspended |
//! | `operator` | Actions on a call of a live session, or on the session as a whole |
//! | `live_session`, `control` | A session that is open for writing, and its socket for other processes |
//! | `dispatch`, `credential_check` | The two places that choose between the protocols |
//! | `mcp`, `a2a`, `llm` | One `ProtocolDriver` each, with its `ProtocolState`. ACP is part of `a2a` |
//! | `driver` | The loop that runs the engine's commands for one call, and the `ProtocolDriver` trait |
//! | `arguments`, `breakpoints`, `groups` | What a driver checks before it sends |
//! | `peer`, `exchange`, `auth` | A connection, one recorded HTTP exchange, and credentials |
//! | `recording` | Appends records, with secrets masked and withheld content hashed |
//!
//! A module imports only from the rows below it, and never through the re-exports of this file.

mod a2a;
mod api;
mod arguments;
mod auth;
pub mod breakpoints;
mod control;
mod credential_check;
mod dispatch;
mod driver;
mod error;
pub mod exchange;
mod groups;
mod live_session;
mod llm;
mod login_prompter;
mod mcp;
mod operations;
mod operator;
mod owner_watch;
mod peer;
mod recording;
mod response_copy;
mod session_cache;
mod shared_writes;

use std::future::Future;

use crate::platform;

pub use a2a::{A2aState, BorrowedA2aLink, MessageBuilder, Negotiated, is_same_origin};
pub use api::{CacheUse, Runtime};
pub use arguments::{ArgumentInput, check as check_arguments, strip_call_ids};
pub use auth::credentials::Credentials;
pub use auth::shared_login::SharedLogin;
pub use credential_check::{CredentialCheck, probe_credential};
pub use dispatch::{begin_call, resume_call};
pub use driver::{CallDriver, CallSpec};
pub use error::Error;
pub use live_session::{Lifetime, LiveSession, TapControl};
pub use llm::begin_turn;
pub use login_prompter::LoginPrompter;
pub use mcp::client::McpClient;
pub use mcp::http::HttpTransport;
pub use mcp::link::{BorrowedLink, Carrier, ClientListener, EventHandler, Link, LinkTransport};
pub use mcp::own_ids::{IdInUse, OwnIds, OwnMessage, OwnRequest};
pub use mcp::resources::FetchRequest;
pub use operations::answered_task::sync_answered_task;
pub use operations::caller::check_caller;
pub use operations::group::{CallGroup, NewGroup};
pub use operations::login::{log_in, log_out};
pub use operations::new_call::{NewCall, StartedCall, start_call};
pub use operations::probe::{ProbeCount, ProbeTarget};
pub use operations::replay::replay_call;
pub use operations::resources::{complete_argument, fetch, list_entries, subscribe};
pub use operations::sampling::sample;
pub use operator::debugger::handle_command;
pub use operator::lookup::is_known_read;
pub use operator::replay::is_replayable;
pub use operator::request::{Action, ActionReply, Edit, Limits, OperatorRead, SessionCommand};
pub use operator::resolve_peer::{Provenance, resolve_peer, with_protocol_of};
pub use peer::caller::{CallerHasher, may_carry_credential};
pub use peer::connection::Connection;
pub use recording::journal_sink::JournalSink;
pub use recording::masker::Masker;
pub use recording::recorder::Recorder;
pub use recording::withheld::{RequestIdentity, restore_arguments};
pub use response_copy::{CopiedResponse, ResponseListener};
pub use shared_writes::SharedWrites;

/// Runs runtime code to its end on this thread.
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
