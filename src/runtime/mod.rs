//! Carries out the engine's commands: connections, timers, lookups and the operator's actions.
//!
//! Everything here runs on one thread, inside a `LocalSet`, so between two awaits nothing else
//! can change a call. The runtime learns what happened only by reading its own records back through
//! the session state. It must never decide by itself to send something again.
//!
//! | Module | Job |
//! | --- | --- |
//! | `api`, `new_call`, `group` | [`Runtime`], the entry point for the CLI, the TUI and the harnesses |
//! | `live_session`, `control` | A session that is open for writing, and its socket for other processes |
//! | `operator` | Actions on a recorded call or a live session |
//! | `driver` | The loop that runs the engine's commands for one call, and the `ProtocolDriver` trait |
//! | `mcp`, `a2a`, `llm` | One `ProtocolDriver` each, with its client. ACP is part of `a2a` |
//! | `peer`, `auth`, `exchange` | Connections, credentials, and one recorded HTTP exchange |
//! | `recording` | Appends records, with secrets masked and withheld content hashed |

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
mod new_call;
pub mod operator;
pub mod peer;
pub mod recording;

use std::future::Future;

use crate::platform;

pub use a2a::{BorrowedA2aLink, MessageBuilder, Negotiated, is_same_origin};
pub use api::Runtime;
pub use auth::prompter::LoginPrompter;
pub use driver::arguments::{ArgumentInput, check as check_arguments, strip_call_ids};
pub use driver::{CallDriver, CallSpec};
pub use error::{CauseResult, Error};
pub use new_call::{NewCall, StartedCall};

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
