//! One peer's login, from its first grant to its last.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;

use super::auth_server::Authority;
use super::callback::Door;
use super::challenge::union;
use super::grant::Terms;
use super::http::Web;
use super::token_store::Vault;
use super::{Challenge, Error, Grant, Place, Stamp, Visit};
use crate::config::peer::hosts::is_loopback;
use crate::config::{Address, Endpoint, Flow, Home, OAuth, Peer, Protocol, Resource, Secrets};
use crate::util::json::digest;

pub struct Account {
    peer: String,
    pub settings: OAuth,
    web: Arc<Web>,
    vault: Vault,
    secrets: Secrets,
}

impl Account {
    /// It reads nothing and contacts nobody yet. An error follows "the peer `x`".
    pub fn new(home: &Home, peer: &Peer, address: &Address) -> Result<Account, &'static str> {
        let Endpoint::Http { url, headers } = &address.endpoint else {
            return Err("is a command, which takes its credentials from its `env`");
        };
        let settings = match &address.access.oauth {
            Some(settings) => settings.clone(),
            None if address.endpoint.has_authorization() || address.access.cloud.has_credentials() => {
                return Err("has its credentials in its config");
            }
            None if peer.protocol == Protocol::Mcp => OAuth::default(),
            None => return Err("has no `oauth` table in its config"),
        };
        let web = Arc::new(Web::new(url, headers.clone(), address.access.network.clone(), &settings));
        // An identity leaves out any part of a URL that looks like a credential, and that may be its host.
        let vault = Vault::new(home, digest(&json!([address.identity, web.resource.as_str()])).into());
        Ok(Account { peer: peer.name.clone(), settings, web, vault, secrets: address.secrets.clone() })
    }

    pub fn needs_person(&self) -> bool {
        self.settings.flow == Flow::AuthorizationCode
    }

    /// Whether the config names its authorization server, so that no challenge has to.
    pub fn knows_authority(&self) -> bool {
        self.settings.token_url.is_some() || self.settings.issuer.is_some()
    }

    pub fn stamp(&self) -> Stamp {
        self.vault.stamp()
    }

    pub async fn load(&self) -> Result<Option<Grant>, Error> {
        Ok(self.vault.load().await?.filter(|grant| grant.terms.settings == self.fingerprint()))
    }

    /// Returns whether there was a login to forget.
    pub async fn log_out(&self) -> Result<bool, Error> {
        self.vault.forget().await
    }

    /// Replaces a grant without a person's help. `None` if that cannot be done.
    pub async fn renew(&self, old: Option<&Grant>, challenge: Option<&Challenge>) -> Result<Option<Grant>, Error> {
        if self.needs_person() && old.is_none_or(|old| old.refresh_token.is_none()) {
            return Ok(None);
        }
        let lock = self.vault.lock().await?;
        let stored = self.load().await?;
        // Another process may have done it meanwhile.
        if stored.as_ref().is_some_and(|it| it.header() != old.and_then(Grant::header) && !it.is_due()) {
            return Ok(stored);
        }
        let grant = match stored {
            _ if !self.needs_person() => self.ask_as_client(stored.as_ref(), challenge, &[]).await?,
            Some(stored) if stored.refresh_token.is_some() => {
                let (mut authority, header) = self.find(Some(&stored), challenge).await?;
                if authority.issuer() != stored.issuer() {
                    return Ok(None);
                }
                let Some(response) = authority.refresh(&stored).await? else {
                    return self.vault.save(&Grant { refresh_token: None, ..stored }, &lock).await.map(|_| None);
                };
                Grant::new(Terms { challenge: header, ..stored.terms }, &response)?
            }
            _ => return Ok(None),
        };
        self.vault.save(&grant, &lock).await.map(|_| Some(grant))
    }

    /// Gets a new grant, for the scopes of the `old` one and `more`. If it takes a person, `show` sends them.
    pub async fn log_in(
        &self,
        old: Option<&Grant>,
        challenge: Option<&Challenge>,
        more: &[String],
        show: impl FnOnce(Rc<Visit>),
    ) -> Result<(Grant, Place), Error> {
        let grant = match self.needs_person() {
            true => self.ask_person(old, challenge, more, show).await?,
            false => self.ask_as_client(old, challenge, more).await?,
        };
        let place = self.vault.save(&grant, &self.vault.lock().await?).await?;
        Ok((grant, place))
    }

    async fn ask_person(
        &self,
        old: Option<&Grant>,
        challenge: Option<&Challenge>,
        more: &[String],
        show: impl FnOnce(Rc<Visit>),
    ) -> Result<Grant, Error> {
        let (mut authority, mut terms) = self.negotiate(old, challenge, more).await?;
        let door = Door::open(self.settings.redirect_uri.as_ref()).await?;
        (terms.client_id, terms.client_secret) = authority.introduce(&door.url, &terms.asked).await?;
        let callback = door.wait(&self.peer, authority.page(&terms.asked).await?, show).await?;
        Grant::new(terms, &authority.redeem(callback).await?)
    }

    async fn ask_as_client(
        &self,
        old: Option<&Grant>,
        challenge: Option<&Challenge>,
        more: &[String],
    ) -> Result<Grant, Error> {
        let (mut authority, terms) = self.negotiate(old, challenge, more).await?;
        let response = authority.ask_as_client(&terms.client_id, &terms.asked).await?;
        Grant::new(terms, &response)
    }

    /// Settles whom to ask, and for what.
    async fn negotiate(
        &self,
        old: Option<&Grant>,
        challenge: Option<&Challenge>,
        more: &[String],
    ) -> Result<(Authority<'_>, Terms), Error> {
        let (authority, header) = self.find(old, challenge).await?;
        let issuer = authority.issuer().to_owned();
        // A configured client belongs to one issuer, and its secret is not for another.
        if let Some(old) = old.filter(|old| old.issuer() != issuer && self.settings.client_id.is_some()) {
            return Err(authority.error(&format!(
                "its authorization server was {} and is now {issuer}; if your client is for that one, \
                 set the peer's `oauth.issuer` to it",
                old.issuer()
            )));
        }
        if old.is_none() && !may_send_secret(&self.settings, authority.token_endpoint()) {
            return Err(authority.error(&format!(
                "only the peer names {issuer} as its authorization server, so the `client_secret` was not sent there; \
                 if you registered your client with that one, set the peer's `oauth.issuer` to it"
            )));
        }
        let (challenged, lacks_scope) = challenge.map_or((&[][..], false), |it| (&it.scopes, it.lacks_scope));
        let earlier = old.filter(|old| old.issuer() == issuer).into_iter().flat_map(|old| &old.terms.asked);
        let usual = authority.usual_scopes(challenged).await;
        let asked = union(earlier.chain(&usual).chain(challenged.iter().filter(|_| lacks_scope)).chain(more));
        let (settings, client_id) = (self.fingerprint(), self.settings.client_id.clone().unwrap_or_default());
        Ok((authority, Terms { issuer, settings, challenge: header, client_id, client_secret: None, asked }))
    }

    /// Its authorization server as of today, and the header that led there.
    async fn find(
        &self,
        old: Option<&Grant>,
        challenge: Option<&Challenge>,
    ) -> Result<(Authority<'_>, Option<String>), Error> {
        // A challenge need not repeat where the metadata is.
        let latest = challenge.and_then(|it| it.header.clone());
        let earlier = old.and_then(|old| old.terms.challenge.clone());
        let header = latest.clone().filter(|it| it.contains("resource_metadata")).or(earlier).or(latest);
        let mut secrets = self.secrets.clone();
        old.iter().for_each(|old| secrets.extend(&old.secrets()));
        Ok((Authority::find(&self.web, &self.settings, header.as_deref(), secrets).await?, header))
    }

    fn fingerprint(&self) -> String {
        let OAuth { flow, client_id, client_metadata_url, scopes, issuer, token_url, audience, resource, .. } =
            &self.settings;
        let usual = json!([flow, client_id, client_metadata_url, scopes, issuer, token_url]);
        let is_aimed = audience.is_some() || *resource != Resource::Peer;
        digest(&if is_aimed { json!([usual, audience, resource]) } else { usual }).into()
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
        let (remote, local) = ("https://id.example/token", "http://127.0.0.1:9000/token");
        let secret = OAuth { client_secret: Some("made-up".into()), ..OAuth::default() };
        assert!(!may_send_secret(&secret, remote));
        assert!(may_send_secret(&secret, local) && may_send_secret(&OAuth::default(), remote));
        assert!(may_send_secret(&OAuth { issuer: Some("https://id.example".into()), ..secret }, remote));
    }
}
