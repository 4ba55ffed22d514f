//! Mocks a recorded peer. A mock only reads the recording, and runs nothing.

mod agent;
mod http;
mod script;
mod server;
mod stdio;

use std::io;
use std::path::{Path, PathBuf};

use super::recorded_peer::{self, ChoiceError, is_call_to_agent};
use crate::config::InvalidValue;
use crate::journal;
use crate::session::Session;
pub use http::serve_http;
pub use stdio::serve_stdio;

const NOT_KEPT: &str = "its content was not kept; record it again with record = \"full\"";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error(transparent)]
    Peer(#[from] ChoiceError),
    #[error("{}: `{peer}` cannot be served, because {NOT_KEPT}", file.display())]
    ContentWithheld { file: PathBuf, peer: String },
    #[error("the recorded peer is an A2A agent, and those speak only HTTP; add --listen with a port, such as 7701")]
    NeedsHttp,
    #[error("cannot talk on stdio: {0}")]
    Stdio(io::Error),
    #[error(transparent)]
    Address(#[from] InvalidValue),
    #[error(transparent)]
    Listen(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Runtime(io::Error),
}

/// Prints a notice for the operator on stderr.
pub type Notifier = fn(&str);

pub enum MockPeer {
    Server(Box<server::MockServer>),
    Agent(Box<agent::MockAgent>),
}

impl MockPeer {
    pub fn new(file: &Path, peer: Option<&str>, notify: Notifier) -> Result<MockPeer, Error> {
        // An A2A task has to be shown as it stood before it was answered or cancelled. Keeping
        // the history costs memory, so a file is read again with it only for an A2A peer.
        // A pipe is read with it from the start.
        let with_history =
            || Session::open_with_history(file).and_then(|mut session| session.poll(u64::MAX).map(|_| session));
        let is_file = file.is_file();
        let session = if is_file { Session::load(file)? } else { with_history()? };
        for damage in session.damage() {
            notify(&format!("{}: {damage}", file.display()));
        }
        let peer = recorded_peer::choose(&session, peer, None)?;
        if !session.calls().iter().any(|call| *call.target.peer == peer && is_call_to_agent(&session, call)) {
            return Ok(MockPeer::Server(Box::new(server::MockServer::new(session, peer, notify)?)));
        }
        if session
            .calls()
            .iter()
            .any(|call| *call.target.peer == peer && session.withheld().lacks_arguments(call).unwrap_or(false))
        {
            return Err(Error::ContentWithheld { file: file.to_owned(), peer });
        }
        let session = if is_file { with_history()? } else { session };
        Ok(MockPeer::Agent(Box::new(agent::MockAgent::new(session, peer, notify)?)))
    }
}

/// A JSON-RPC response, with its `result` or its `error`, on one line.
fn response(id: &str, field: &str, json: &str) -> String {
    if journal::placeholder::is_withheld(json) {
        return error_response(id, -32603, &format!("There is no answer to give, because {NOT_KEPT}."));
    }
    let line = crate::util::json::compact(&format!(r#"{{"jsonrpc":"2.0","id":{id},"{field}":{json}}}"#));
    crate::util::json::escape_controls(&line).into_owned()
}

fn error_response(id: &str, code: i64, message: &str) -> String {
    response(id, "error", &serde_json::json!({"code": code, "message": message}).to_string())
}
