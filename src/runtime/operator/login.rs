//! Logging in to a peer on request, and out again.

use std::rc::Rc;

use crate::config::{Address, Peer, RuleOverrides};
use crate::net::oauth::{Account, Challenge, Grant, GrantLocation, PendingLogin};
use crate::runtime::{Connection, Error, LoginPrompter, Runtime};

impl Runtime {
    /// Without a prompter, a call that needs a login is not run, and says so.
    pub fn set_login_prompter(&self, prompter: LoginPrompter) {
        for live_session in self.live_sessions() {
            live_session.recorder.login_prompter.replace(Some(prompter.clone()));
        }
        self.login_prompter.replace(Some(prompter));
    }

    /// Gets a new token, with these scopes on top of the usual and the earlier ones. Every connection
    /// to the peer takes it up with its next request. Dropping the future cancels the login.
    pub async fn log_in(
        &self,
        peer: Peer,
        scopes: &[String],
        show: impl FnOnce(Rc<PendingLogin>),
    ) -> Result<(Grant, GrantLocation), Error> {
        let (account, address) = self.account(&peer)?;
        let name = peer.name.clone();
        let challenge = if peer.is_agent() || account.settings.token_url.is_some() {
            None
        } else {
            self.fetch_challenge(peer, address).await?
        };
        // A login that cannot be read is one reason to make another.
        let old = account.load().await.ok().flatten();
        let logged_in = account.log_in(old.as_ref(), challenge.as_ref(), scopes, show).await;
        logged_in.map_err(|error| Error::Unreachable { peer: name, cause: error.to_string() })
    }

    /// Forgets a peer's tokens, and returns whether it had any.
    pub async fn log_out(&self, peer: &Peer) -> Result<bool, Error> {
        self.account(peer)?.0.log_out().await.map_err(|error| Error::Refused(format!("{}: {error}", peer.name)))
    }

    fn account(&self, peer: &Peer) -> Result<(Account, Address), Error> {
        let address = peer.address()?;
        let account = Account::new(&self.source.home, peer, &address);
        let unfit = |why| Error::Refused(format!("the peer `{}` has no login, because it {why}", peer.name));
        Ok((account.map_err(unfit)?, address))
    }

    /// Lists a server's tools without a token, because its refusal says where to log in and for what.
    async fn fetch_challenge(&self, peer: Peer, address: Address) -> Result<Option<Challenge>, Error> {
        let name = peer.name.clone();
        let live_session = self.own_session()?;
        let connection = Connection::new(&live_session.recorder, peer, address, false)?;
        connection.credentials.make_anonymous();
        let listed = connection.tools(&RuleOverrides::default()).await;
        let is_reached = connection.ready_link().is_some();
        connection.close().await;
        match (connection.credentials.challenge(), listed) {
            (None, Err(cause)) if !is_reached => Err(Error::Unreachable { peer: name, cause: cause.text.into() }),
            (challenge, _) => Ok(challenge),
        }
    }
}
