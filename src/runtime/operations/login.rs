//! Logging in to a peer on request, and out again.

use std::rc::Rc;

use crate::config::{Address, Peer, RuleOverrides};
use crate::net::oauth::{Account, Challenge, Grant, GrantLocation, PendingLogin};
use crate::runtime::api::Runtime;
use crate::runtime::error::Error;
use crate::runtime::mcp::client::McpClient;
use crate::runtime::peer::connection::Connection;

/// Gets a new token, with these scopes on top of the usual and the earlier ones. Every connection
/// to the peer takes it up with its next request. Dropping the future cancels the login.
pub async fn log_in(
    runtime: &Runtime,
    peer: Peer,
    scopes: &[String],
    show: impl FnOnce(Rc<PendingLogin>),
) -> Result<(Grant, GrantLocation), Error> {
    let (account, address) = account(runtime, &peer)?;
    let name = peer.name.clone();
    let challenge = if peer.is_agent() || account.settings.token_url.is_some() {
        None
    } else {
        fetch_challenge(runtime, peer, address).await?
    };
    // A login that cannot be read is one reason to make another.
    let old = account.load().await.ok().flatten();
    let logged_in = account.log_in(old.as_ref(), challenge.as_ref(), scopes, show).await;
    logged_in.map_err(|error| Error::Unreachable { peer: name, cause: error.to_string() })
}

/// Forgets a peer's tokens, and returns whether it had any.
pub async fn log_out(runtime: &Runtime, peer: &Peer) -> Result<bool, Error> {
    account(runtime, peer)?.0.log_out().await.map_err(|error| Error::Refused(format!("{}: {error}", peer.name)))
}

fn account(runtime: &Runtime, peer: &Peer) -> Result<(Account, Address), Error> {
    let address = peer.address()?;
    let account = Account::new(&runtime.loader.home, peer, &address);
    let unfit = |why| Error::Refused(format!("the peer `{}` has no login, because it {why}", peer.name));
    Ok((account.map_err(unfit)?, address))
}

/// Lists a server's tools without a token, because its refusal says where to log in and for what.
async fn fetch_challenge(runtime: &Runtime, peer: Peer, address: Address) -> Result<Option<Challenge>, Error> {
    let name = peer.name.clone();
    let live_session = runtime.own_session()?;
    let connection = Connection::new(&live_session.recorder, peer, address)?;
    connection.credentials.make_anonymous();
    let client = McpClient::of(&connection);
    let listed = client.tools(&RuleOverrides::default()).await;
    let is_reached = client.ready_link().is_some();
    connection.close().await;
    match (connection.credentials.challenge(), listed) {
        (None, Err(cause)) if !is_reached => Err(Error::Unreachable { peer: name, cause: cause.text.into() }),
        (challenge, _) => Ok(challenge),
    }
}
