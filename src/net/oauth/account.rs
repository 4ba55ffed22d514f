//! One peer's login, from its first grant to its last.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;

use super::auth_server::AuthServer;
use super::callback::CallbackListener;
use super::challenge::union;
use super::grant::GrantTerms;
use super::http::OAuthHttp;
use super::token_store::{BrowserLock, TokenStore};
use super::{Challenge, Error, Grant, GrantLocation, PendingLogin, StoreVersion};
use crate::config::peer::hosts::is_loopback;
use crate::config::{Address, Endpoint, Flow, Home, OAuth, Peer, Protocol, Resource, Secrets};
use crate::util::json::digest;

/// Why a peer has no login. The text follows "the peer `x`".
#[derive(Debug, thiserror::Error)]
pub enum NoLogin {
    #[error("is a command, which takes its credentials from its `env`")]
    Command,
    #[error("has its credentials in its config")]
    FixedCredentials,
    #[error("has no `oauth` table in its config")]
    NotConfigured,
}

pub struct Account {
    peer: String,
    pub settings: OAuth,
    http: Arc<OAuthHttp>,
    store: TokenStore,
    secrets: Secrets,
}

impl Account {
    /// No file is read and no server is contacted yet.
    pub fn new(home: &Home, peer: &Peer, address: &Address) -> Result<Account, NoLogin> {
        let Endpoint::Http { url, headers } = &address.endpoint else {
            return Err(NoLogin::Command);
        };
        let settings = match &address.access.oauth {
            Some(settings) => settings.clone(),
            None if address.endpoint.has_authorization() || address.access.cloud.has_credentials() => {
                return Err(NoLogin::FixedCredentials);
            }
            None if peer.protocol == Protocol::Mcp => OAuth::default(),
            None => return Err(NoLogin::NotConfigured),
        };
        let http = Arc::new(OAuthHttp::new(url, headers.clone(), address.access.network.clone(), &settings));
        // An identity leaves out any part of a URL that looks like a credential, and that may be its host.
        let store = TokenStore::new(home, digest(&json!([address.identity, http.resource.as_str()])).into());
        Ok(Account { peer: peer.name.clone(), settings, http, store, secrets: address.secrets.clone() })
    }

    pub fn is_interactive(&self) -> bool {
        self.settings.flow == Flow::AuthorizationCode
    }

    /// Whether the config names the peer's authorization server, so that no challenge has to.
    pub fn has_configured_server(&self) -> bool {
        self.settings.token_url.is_some() || self.settings.issuer.is_some()
    }

    pub fn store_version(&self) -> StoreVersion {
        self.store.version()
    }

    /// The right to open a login page unasked, unless another process has it.
    pub fn try_lock_browser(&self) -> Result<Option<BrowserLock>, Error> {
        self.store.try_lock_browser()
    }

    pub async fn load(&self) -> Result<Option<Grant>, Error> {
        Ok(self.store.load().await?.filter(|grant| grant.terms.settings == self.fingerprint()))
    }

    /// Returns whether there was a login to forget.
    pub async fn log_out(&self) -> Result<bool, Error> {
        self.store.delete().await
    }

    /// Replaces a grant without the user's help. `None` if that cannot be done.
    pub async fn renew(&self, old: Option<&Grant>, challenge: Option<&Challenge>) -> Result<Option<Grant>, Error> {
        if self.is_interactive() && old.is_none_or(|old| old.refresh_token.is_none()) {
            return Ok(None);
        }
        let lock = self.store.lock().await?;
        let stored = self.load().await?;
        // Another process may have done the renewal meanwhile.
        if stored.as_ref().is_some_and(|stored| stored.header() != old.and_then(Grant::header) && !stored.is_due()) {
            return Ok(stored);
        }
        let grant = if self.is_interactive() {
            let Some(stored) = stored.filter(|stored| stored.refresh_token.is_some()) else { return Ok(None) };
            let (mut server, header) = self.discover(Some(&stored), challenge).await?;
            if server.issuer() != stored.issuer() {
                return Ok(None);
            }
            let Some(response) = server.refresh(&stored).await? else {
                return self.store.save(&Grant { refresh_token: None, ..stored }, &lock).await.map(|_| None);
            };
            Grant::new(GrantTerms { challenge: header, ..stored.terms }, &response)?
        } else {
            self.request_client_token(stored.as_ref(), challenge, &[]).await?
        };
        self.store.save(&grant, &lock).await.map(|_| Some(grant))
    }

    /// Gets a new grant, for the scopes of the `old` one and `more`. If the flow is interactive, `show` opens its page.
    pub async fn log_in(
        &self,
        old: Option<&Grant>,
        challenge: Option<&Challenge>,
        more: &[String],
        show: impl FnOnce(Rc<PendingLogin>),
    ) -> Result<(Grant, GrantLocation), Error> {
        let grant = if self.is_interactive() {
            self.authorize_interactively(old, challenge, more, show).await?
        } else {
            self.request_client_token(old, challenge, more).await?
        };
        let place = self.store.save(&grant, &self.store.lock().await?).await?;
        Ok((grant, place))
    }

    async fn authorize_interactively(
        &self,
        old: Option<&Grant>,
        challenge: Option<&Challenge>,
        more: &[String],
        show: impl FnOnce(Rc<PendingLogin>),
    ) -> Result<Grant, Error> {
        let (mut server, mut terms) = self.negotiate(old, challenge, more).await?;
        let listener = CallbackListener::open(self.settings.redirect_uri.as_ref()).await?;
        (terms.client_id, terms.client_secret) = server.register_client(&listener.url, &terms.asked).await?;
        let callback = listener.wait(&self.peer, server.authorization_url(&terms.asked).await?, show).await?;
        Grant::new(terms, &server.exchange_code(callback).await?)
    }

    async fn request_client_token(
        &self,
        old: Option<&Grant>,
        challenge: Option<&Challenge>,
        more: &[String],
    ) -> Result<Grant, Error> {
        let (mut server, terms) = self.negotiate(old, challenge, more).await?;
        let response = server.request_client_token(&terms.client_id, &terms.asked).await?;
        Grant::new(terms, &response)
    }

    /// Decides which authorization server to ask, and for which scopes.
    async fn negotiate(
        &self,
        old: Option<&Grant>,
        challenge: Option<&Challenge>,
        more: &[String],
    ) -> Result<(AuthServer<'_>, GrantTerms), Error> {
        let (server, header) = self.discover(old, challenge).await?;
        let issuer = server.issuer().to_owned();
        // A configured client belongs to one issuer, and its secret is not for another.
        if let Some(old) = old.filter(|old| old.issuer() != issuer && self.settings.client_id.is_some()) {
            return Err(server.error(&format!(
                "its authorization server was {} and is now {issuer}; if your client is for that one, \
                 set the peer's `oauth.issuer` to it",
                old.issuer()
            )));
        }
        if old.is_none() && !may_send_secret(&self.settings, server.token_endpoint()) {
            return Err(server.error(&format!(
                "only the peer names {issuer} as its authorization server, so the `client_secret` was not sent there; \
                 if you registered your client with that one, set the peer's `oauth.issuer` to it"
            )));
        }
        let (challenged, lacks_scope) =
            challenge.map_or((&[][..], false), |challenge| (&challenge.scopes, challenge.lacks_scope));
        let earlier = old.filter(|old| old.issuer() == issuer).into_iter().flat_map(|old| &old.terms.asked);
        let defaults = server.default_scopes(challenged).await;
        let missing: &[String] = if lacks_scope { challenged } else { &[] };
        let asked = union(earlier.chain(&defaults).chain(missing).chain(more));
        let settings = self.fingerprint();
        let client_id = self.settings.client_id.clone().unwrap_or_default();
        Ok((server, GrantTerms { issuer, settings, challenge: header, client_id, client_secret: None, asked }))
    }

    /// The peer's current authorization server, and the header that led there.
    async fn discover(
        &self,
        old: Option<&Grant>,
        challenge: Option<&Challenge>,
    ) -> Result<(AuthServer<'_>, Option<String>), Error> {
        // A challenge need not repeat where the metadata is.
        let latest = challenge.and_then(|challenge| challenge.header.clone());
        let earlier = old.and_then(|old| old.terms.challenge.clone());
        let header = latest.clone().filter(|header| header.contains("resource_metadata")).or(earlier).or(latest);
        let mut secrets = self.secrets.clone();
        if let Some(old) = old {
            secrets.extend(&old.secrets());
        }
        Ok((AuthServer::discover(&self.http, &self.settings, header.as_deref(), secrets).await?, header))
    }

    fn fingerprint(&self) -> String {
        let OAuth { flow, client_id, client_metadata_url, scopes, issuer, token_url, audience, resource, .. } =
            &self.settings;
        let base = json!([flow, client_id, client_metadata_url, scopes, issuer, token_url]);
        let has_target = audience.is_some() || *resource != Resource::Peer;
        digest(&if has_target { json!([base, audience, resource]) } else { base }).into()
    }
}

/// Whether a first login may go to this endpoint. A peer could name its own server, and so collect the secret.
fn may_send_secret(settings: &OAuth, token_endpoint: &str) -> bool {
    settings.client_secret.is_none()
        || settings.issuer.is_some()
        || settings.token_url.is_some()
        || token_endpoint.parse().is_ok_and(|url| is_loopback(&url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_leaves_this_machine_only_for_a_server_that_the_user_named() {
        let remote = "https://id.example/token";
        let local = "http://127.0.0.1:9000/token";
        let secret = OAuth { client_secret: Some("made-up".into()), ..OAuth::default() };
        assert!(!may_send_secret(&secret, remote));
        assert!(may_send_secret(&secret, local));
        assert!(may_send_secret(&OAuth::default(), remote));
        assert!(may_send_secret(&OAuth { issuer: Some("https://id.example".into()), ..secret }, remote));
    }
}
