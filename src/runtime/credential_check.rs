//! Asks a server whether it accepts the credential of a tap's client, with a request that changes nothing.

use std::rc::Rc;
use std::time::Duration;

use reqwest::StatusCode;

use super::a2a::A2aState;
use super::exchange::ReadStatus;
use super::mcp::client::McpClient;
use super::peer::connection::Connection;
use crate::config::RuleOverrides;
use crate::journal;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CredentialCheck {
    Accepted,
    /// The server refused the credential or the session, and its response is there to be passed on.
    Refused,
    Inconclusive,
}

/// A read proves that a credential is accepted only if the same read is refused with an invalid one. Many servers
/// list their tools for anybody.
pub async fn probe_credential(connection: &Rc<Connection>, is_agent: bool) -> Result<CredentialCheck, journal::Error> {
    match read(connection, is_agent).await? {
        ReadStatus::Answered => {}
        ReadStatus::Failed(Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND))
            if !is_agent =>
        {
            return Ok(CredentialCheck::Refused);
        }
        ReadStatus::Failed(_) => return Ok(CredentialCheck::Inconclusive),
    }
    let spoiled = connection.spoiled.get().and_then(|connect| connect()).unwrap_or_default();
    for connection in &spoiled {
        let outcome = read(connection, is_agent).await?;
        if !matches!(outcome, ReadStatus::Failed(Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))) {
            return Ok(CredentialCheck::Inconclusive);
        }
    }
    Ok(if spoiled.is_empty() { CredentialCheck::Inconclusive } else { CredentialCheck::Accepted })
}

/// An MCP server is asked for its tools, and an A2A peer for a task that does not exist.
async fn read(connection: &Rc<Connection>, is_agent: bool) -> Result<ReadStatus, journal::Error> {
    if is_agent {
        let Ok(client) = A2aState::client(connection) else { return Ok(ReadStatus::Failed(None)) };
        return client.read_missing_task(PROBE_TIMEOUT).await;
    }
    let client = McpClient::of(connection);
    let once = RuleOverrides { attempts: Some(1), ..RuleOverrides::default() };
    if let Ok(Ok(_)) = tokio::time::timeout(PROBE_TIMEOUT, Box::pin(client.tools(&once))).await {
        return Ok(ReadStatus::Answered);
    }
    Ok(ReadStatus::Failed(client.links().last().and_then(|link| link.http()?.status.get())))
}
