//! Starts the driver of a call's protocol. This is the only place that chooses a protocol for a call.

use std::rc::Rc;

use super::a2a::A2aDriver;
use super::driver::{CallDriver, CallSpec, PendingRun};
use super::llm::LlmDriver;
use super::mcp::driver::McpDriver;
use super::peer::connection::Connection;
use crate::engine::{CallIndex, CallKind, Goal};
use crate::journal;

/// Records a new call's intent, and starts the engine on the call.
pub fn begin_call(connection: &Rc<Connection>, spec: CallSpec) -> Result<Rc<CallDriver>, journal::Error> {
    CallDriver::begin(connection, spec).map(spawn)
}

/// Starts a new engine run for an idle call. The spec gives only the rules: the request is the recorded one.
pub fn resume_call(
    connection: &Rc<Connection>,
    index: CallIndex,
    goal: Goal,
    spec: CallSpec,
) -> Result<Rc<CallDriver>, journal::Error> {
    CallDriver::resume(connection, index, goal, spec).map(spawn)
}

fn spawn(run: PendingRun) -> Rc<CallDriver> {
    let kind = run.driver.call().kind();
    match kind {
        CallKind::Send => A2aDriver::spawn(run),
        CallKind::Turn => LlmDriver::spawn(run),
        // A group sends nothing, and never gets a driver.
        CallKind::Setup | CallKind::Tool | CallKind::Fetch | CallKind::Group => McpDriver::spawn(run),
    }
}
