//! Mocks a recorded peer. It reads the recording and nothing else, and so runs nothing.

mod agent;
mod http;
mod script;
mod server;
mod stdio;

use std::path::Path;

use anyhow::{Result, anyhow};

use super::normalize;
use crate::protocol::a2a;
use crate::session::Session;
pub use http::serve_http;
pub use stdio::serve_stdio;

const NOT_KEPT: &str = "its content was not kept; record it again with record = \"full\"";

/// Tells the operator something, on stderr.
pub type Notifier = fn(&str);

pub enum MockPeer {
    Server(Box<server::MockServer>),
    Agent(Box<agent::MockAgent>),
}

impl MockPeer {
    pub fn new(file: &Path, peer: Option<&str>, notify: Notifier) -> Result<MockPeer> {
        // An A2A task has to be shown as it stood before it was answered or cancelled. Keeping
        // the history costs memory, so a file is read for it only then, and a pipe at once.
        let with_history =
            || Session::open_with_history(file).and_then(|mut session| session.poll(u64::MAX).map(|_| session));
        let is_file = file.is_file();
        let session = if is_file { Session::load(file)? } else { with_history()? };
        for damage in session.damage() {
            notify(&format!("{}: {damage}", file.display()));
        }
        let peer = normalize::peer(&session, peer, None).map_err(|problem| anyhow!(problem))?;
        if !session.calls().iter().any(|call| *call.target.peer == peer && a2a::has_method(&call.target.method)) {
            return Ok(MockPeer::Server(Box::new(server::MockServer::new(session, peer, notify)?)));
        }
        if session
            .calls()
            .iter()
            .any(|call| *call.target.peer == peer && session.withheld().lacks_arguments(call).unwrap_or(false))
        {
            return Err(anyhow!("{}: `{peer}` cannot be served, because {NOT_KEPT}", file.display()));
        }
        let session = if is_file { with_history()? } else { session };
        Ok(MockPeer::Agent(Box::new(agent::MockAgent::new(session, peer, notify)?)))
    }
}

/// A JSON-RPC response, with its `result` or its `error`, on one line.
fn response(id: &str, field: &str, json: &str) -> String {
    if crate::journal::placeholder::is_withheld(json) {
        return error_response(id, -32603, &format!("There is no answer to give, because {NOT_KEPT}."));
    }
    let line = crate::util::json::compact(&format!(r#"{{"jsonrpc":"2.0","id":{id},"{field}":{json}}}"#));
    crate::util::json::escape_controls(&line).into_owned()
}

fn error_response(id: &str, code: i64, message: &str) -> String {
    response(id, "error", &serde_json::json!({"code": code, "message": message}).to_string())
}
