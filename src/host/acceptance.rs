//! Asks a server whether it accepts the credential of a tap's client, with a request that changes nothing.

use std::rc::Rc;
use std::time::Duration;

use reqwest::StatusCode;

use super::Connection;
use crate::config::Layer;
use crate::journal;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probed {
    Accepted,
    /// The server refused the credential or the session, and its response is there to be passed on.
    Refused,
    Inconclusive,
}

/// An MCP server is asked for its tools, and an agent for a task that does not exist.
pub async fn probe_credential(connection: &Rc<Connection>, is_agent: bool) -> Result<Probed, journal::Error> {
    if is_agent {
        let Ok(agent) = connection.agent() else { return Ok(Probed::Inconclusive) };
        return Ok(if agent.accepts_credential(PATIENCE).await? { Probed::Accepted } else { Probed::Inconclusive });
    }
    let once = Layer { attempts: Some(1), ..Layer::default() };
    if let Ok(Ok(_)) = tokio::time::timeout(PATIENCE, Box::pin(connection.tools(&once))).await {
        return Ok(Probed::Accepted);
    }
    Ok(match connection.links().last().and_then(|link| link.http()?.status.get()) {
        Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => Probed::Refused,
        _ => Probed::Inconclusive,
    })
}
