//! A credential that a cloud's own tools hand out: when to ask for it again, and how a request carries it.
//!
//! The credential is kept only in memory, since those tools have caches of their own.

mod helper;
mod sigv4;
mod token;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use super::error::{AuthError, HelperError};
use crate::config::{Cloud, CredentialHelper, Secrets, SigV4, Token};
use crate::net::http::Request;
use crate::net::oauth::signing_scope;
use crate::runtime::recording::recorder::Recorder;
use sigv4::Keys;

/// How long a credential is used if nothing says when it expires.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);
/// How long before its expiry a credential is replaced, unless that is more than half of its life.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(30);
/// The least time for which a credential counts as fresh, so that a request can be sent with it.
const MIN_FRESHNESS: SignedDuration = SignedDuration::from_secs(1);

enum Source {
    Token(Token),
    SigV4(SigV4),
}

#[derive(PartialEq)]
enum Secret {
    Header(HeaderValue),
    Keys(Keys),
}

pub struct CloudCredential {
    source: Source,
    secret: RefCell<Option<Secret>>,
    /// When to replace the credential. The time is on the wall clock, which runs on while the machine sleeps.
    due: Cell<Timestamp>,
    /// The credential replaced a refused one, and the peer has yet to accept it.
    is_unconfirmed: Cell<bool>,
    recorder: Rc<Recorder>,
}

impl CloudCredential {
    /// Returns `None` for a peer with neither `token` nor `sigv4`. No helper is run yet.
    pub fn new(recorder: &Rc<Recorder>, cloud: &Cloud) -> Option<CloudCredential> {
        let source = cloud.token.clone().map(Source::Token).or(cloud.sigv4.clone().map(Source::SigV4))?;
        Some(CloudCredential {
            source,
            secret: RefCell::default(),
            due: Timestamp::MIN.into(),
            is_unconfirmed: Cell::new(false),
            recorder: recorder.clone(),
        })
    }

    pub fn is_fresh(&self) -> bool {
        Timestamp::now() < self.due.get()
    }

    /// Makes the next request fetch a new credential first.
    pub fn expire(&self) {
        self.due.set(Timestamp::MIN);
    }

    pub fn note_accepted(&self) {
        self.is_unconfirmed.set(false);
    }

    /// A value that identifies the current credential.
    pub fn current_id(&self) -> Option<HeaderValue> {
        match self.secret.borrow().as_ref()? {
            Secret::Header(value) => Some(value.clone()),
            Secret::Keys(keys) => keys.id.parse().ok(),
        }
    }

    /// The value that identifies the credential in a request's headers.
    pub fn id_in(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        match &self.source {
            Source::Token(token) => headers.get(&token.header).cloned(),
            Source::SigV4(_) => signing_scope(headers.get(AUTHORIZATION)?)?[0].parse().ok(),
        }
    }

    /// Adds the token header, if the credential is a token.
    pub fn add_token(&self, headers: &mut HeaderMap) {
        if let (Source::Token(token), Some(Secret::Header(value))) = (&self.source, &*self.secret.borrow()) {
            headers.insert(&token.header, value.clone());
        }
    }

    /// Signs a request, if the credential is a set of AWS keys.
    pub fn sign(&self, request: &mut Request) -> Result<(), AuthError> {
        match (&self.source, &*self.secret.borrow()) {
            (Source::SigV4(scope), Some(Secret::Keys(keys))) => keys.sign(request, scope, SystemTime::now()),
            _ => Ok(()),
        }
    }

    /// Gets the credential anew, and returns whether it has changed.
    pub async fn fetch(&self) -> Result<bool, AuthError> {
        let (secret, secrets, expiry) = match &self.source {
            Source::Token(Token { helper, prefix, .. }) => {
                let (token, expiry) = run_helper(helper, |output| token::read(output, Timestamp::now())).await?;
                let mut secrets = Secrets::default();
                secrets.add("token", &token);
                let mut value = HeaderValue::try_from(format!("{prefix}{token}"))?;
                value.set_sensitive(true);
                (Secret::Header(value), secrets, expiry)
            }
            Source::SigV4(SigV4 { helper, .. }) => {
                let (keys, expiry) = match helper {
                    Some(helper) => run_helper(helper, Keys::read).await?,
                    None => (Keys::from_environment()?, None),
                };
                (Secret::Keys(keys.clone()), keys.secrets(), expiry)
            }
        };
        self.recorder.add_secrets(&secrets);
        self.due.set(renewal_time(Timestamp::now(), expiry, self.helper().and_then(|helper| helper.lifetime)));
        let earlier = self.secret.replace(Some(secret));
        Ok(earlier != *self.secret.borrow())
    }

    /// Replaces a refused credential. If the replacement is refused too, the next renewal fails.
    pub async fn renew(&self) -> Result<(), AuthError> {
        let Some(title) = self.helper().map(helper::title) else {
            return Err(AuthError::NoOtherAwsKeys);
        };
        // After a failure, the next call starts from the beginning.
        if self.is_unconfirmed.take() {
            return Err(AuthError::HelperOutputRefused { title });
        }
        if !self.fetch().await? {
            return Err(AuthError::HelperOutputUnchanged { title });
        }
        self.is_unconfirmed.set(true);
        Ok(())
    }

    fn helper(&self) -> Option<&CredentialHelper> {
        match &self.source {
            Source::Token(token) => Some(&token.helper),
            Source::SigV4(sigv4) => sigv4.helper.as_ref(),
        }
    }
}

async fn run_helper<T>(
    helper: &CredentialHelper,
    read: impl FnOnce(&str) -> Result<T, HelperError>,
) -> Result<T, AuthError> {
    let read = helper::run(helper).await.and_then(|output| read(&output));
    read.map_err(|cause| AuthError::Helper { title: helper::title(helper), cause })
}

fn renewal_time(now: Timestamp, expiry: Option<Timestamp>, lifetime: Option<Duration>) -> Timestamp {
    let life = expiry.map(|expiry| now.duration_until(expiry)).map(|life| life - EXPIRY_MARGIN.min(life / 2));
    let lifetime = lifetime.or(life.is_none().then_some(DEFAULT_LIFETIME));
    let spans = life.into_iter().chain(lifetime.and_then(|lifetime| SignedDuration::try_from(lifetime).ok()));
    spans.min().and_then(|span| now.checked_add(span.max(MIN_FRESHNESS)).ok()).unwrap_or(Timestamp::MAX)
}

/// Whether a text can go in a header as it is.
fn is_one_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_replaced_shortly_before_it_expires_or_at_the_end_of_its_lifetime() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (expiry, lifetime, expected) in [
            (None, None, 300),
            (None, Some(900), 900),
            (Some(3600), None, 3570),
            (Some(3600), Some(60), 60),
            (Some(20), Some(60), 10),
            (Some(-500), None, 1),
        ] {
            assert_eq!(renewal_time(at(0), expiry.map(at), lifetime.map(Duration::from_secs)), at(expected));
        }
        assert_eq!(renewal_time(at(0), None, Some(Duration::MAX)), Timestamp::MAX);
    }
}
