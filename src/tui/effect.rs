//! The side effects that `App` asks the event loop to carry out.

use super::worker::agent_watcher::AgentRequest;
use super::worker::file_jobs::FileJob;
use super::worker::reply::ListPurpose;
use super::worker::request::Request;
use crate::session::CallRef;

/// An operation that needs the terminal, the disk or another thread.
pub enum Effect {
    Request(Request),
    Copy(String),
    /// Alerts the operator, who may be in another window.
    Alert(String),
    Edit(String),
    Save(CallRef),
    OpenFiles(CallRef),
    FileJob(FileJob),
    ListSessions(ListPurpose),
    Agents(AgentRequest),
    Quit,
}
