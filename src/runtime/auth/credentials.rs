//! The credential that a peer's requests carry, and getting a new one when it is refused.
//!
//! The rest of the runtime knows only the methods of `Credentials`, and nothing of where a token comes from.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::FutureExt;
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use tokio::sync::{Mutex, watch};
use url::Url;

use super::cloud::CloudCredential;
use super::error::{AuthError, NotAUser};
use super::session_header::SessionHeader;
use super::shared_login::SharedLogin;
use super::tokens::Tokens;
use crate::config::{Address, Endpoint, Peer};
use crate::engine::Cause;
use crate::journal::Principal;
use crate::net::http::Request;
use crate::net::oauth::{self, Challenge};
use crate::runtime::error::CauseResult;
use crate::runtime::recording::recorder::Recorder;
use crate::util::text::truncate;

enum CredentialSource {
    /// Any credential is in the peer's configured URL or headers.
    Fixed,
    OAuth(Box<Tokens>),
    Cloud(Box<CloudCredential>),
}

pub struct Credentials {
    /// The page at which the user is logging in, for as long as they are waited for.
    pub login_page: watch::Sender<Option<Url>>,
    /// Present if the peer has a `session_header`.
    pub session_header: Option<Rc<SessionHeader>>,
    source: CredentialSource,
    url: Option<Url>,
    /// The configured headers, if the peer has `require_user`.
    required_user_headers: Option<HeaderMap>,
    /// Requests are sent without a token, to get the peer's challenge.
    is_anonymous: Cell<bool>,
    /// The latest refusal, and the id of the credential that it was for.
    refusal: RefCell<Option<(Challenge, Option<HeaderValue>)>>,
    /// Held while the token is changed, so that calls which are refused together change it once.
    renewal_lock: Mutex<()>,
    /// How many renewals have failed, and why the last one did.
    failures: RefCell<(u64, String)>,
}

impl Credentials {
    /// A stale token may be refreshed, and the new one refused too, before a login gives one that works.
    pub const MAX_RENEWALS: usize = 2;

    /// No file is read and no server is contacted yet.
    pub fn new(recorder: &Rc<Recorder>, peer: &Peer, address: &Address) -> Rc<Credentials> {
        let source = match CloudCredential::new(recorder, &address.access.cloud) {
            Some(cloud) => CredentialSource::Cloud(Box::new(cloud)),
            None => Tokens::new(recorder, peer, address)
                .map_or(CredentialSource::Fixed, |tokens| CredentialSource::OAuth(Box::new(tokens))),
        };
        let (url, checked) = match &address.endpoint {
            Endpoint::Http { url, headers } => {
                (Some(url.clone()), address.access.cloud.requires_user.then(|| headers.clone()))
            }
            Endpoint::Process { .. } => (None, None),
        };
        let session_header = SessionHeader::new(recorder, address).map(Rc::new);
        Rc::new(Credentials {
            login_page: watch::Sender::default(),
            session_header,
            source,
            url,
            required_user_headers: checked,
            is_anonymous: Cell::new(false),
            refusal: RefCell::default(),
            renewal_lock: Mutex::default(),
            failures: RefCell::default(),
        })
    }

    fn source(&self) -> &CredentialSource {
        if self.is_anonymous.get() { &CredentialSource::Fixed } else { &self.source }
    }

    pub fn make_anonymous(&self) {
        self.is_anonymous.set(true);
    }

    pub fn challenge(&self) -> Option<Challenge> {
        self.refusal.borrow().as_ref().map(|(challenge, _)| challenge.clone())
    }

    /// Whether any credential is in the peer's URL or headers, so that there is no other to get.
    pub fn is_fixed(&self) -> bool {
        matches!(self.source, CredentialSource::Fixed)
    }

    /// The login that would mend the latest failure of `renew`, if the config lets a browser be opened for it.
    pub fn needed_login(&self) -> Option<SharedLogin> {
        let CredentialSource::OAuth(tokens) = &self.source else { return None };
        tokens.needed_login()
    }

    /// Whether the login's token has been refused as invalid, and could not be refreshed.
    pub fn has_lapsed(&self) -> bool {
        matches!(&self.source, CredentialSource::OAuth(tokens) if tokens.has_lapsed())
    }

    /// Waits for a refresh that is under way. Its old refresh token may be spent, so the new one has to be stored.
    pub async fn refresh_ended(&self) {
        if let CredentialSource::OAuth(tokens) = &self.source {
            tokens.refresh_ended().await;
        }
    }

    /// Whether the credential is for the origin of the peer's `url` alone, and not for that of its `card`.
    pub fn is_bound_to_url(&self) -> bool {
        matches!(self.source, CredentialSource::OAuth(_))
    }

    /// Whether a request may leave without `prepare`.
    pub fn is_fresh(&self) -> bool {
        !self.is_due() && self.check_own().is_ok()
    }

    fn is_due(&self) -> bool {
        match self.source() {
            CredentialSource::Fixed => false,
            CredentialSource::OAuth(tokens) => !tokens.is_fresh(),
            CredentialSource::Cloud(cloud) => !cloud.is_fresh(),
        }
    }

    /// Loads the credential, and replaces it if it has expired. This fails if the credential must not be sent.
    pub async fn prepare(&self) -> CauseResult<()> {
        if self.is_due() {
            let _renewing = self.renewal_lock.lock().await;
            let prepared = match self.source() {
                CredentialSource::OAuth(tokens) if self.is_due() => tokens.prepare().boxed_local().await,
                CredentialSource::Cloud(cloud) if self.is_due() => cloud.fetch().boxed_local().await.map(drop),
                _ => Ok(()),
            };
            prepared.map_err(|problem| Cause::permanent(problem.to_string()))?;
        }
        self.check_own().map_err(|problem| {
            // The user may log in as someone else before the next call.
            if let CredentialSource::Cloud(cloud) = self.source() {
                cloud.expire();
            }
            Cause::permanent(problem.to_string())
        })
    }

    /// Adds the credential to a request, or says why the request must not be sent. A signature covers the whole
    /// request, so this is the last change to make.
    pub fn authorize(&self, request: &mut Request) -> Result<(), AuthError> {
        self.add_token(&mut request.headers);
        self.check(&request.headers)?;
        match self.source() {
            CredentialSource::Cloud(cloud) => cloud.sign(request),
            _ => Ok(()),
        }
    }

    pub fn add_token(&self, headers: &mut HeaderMap) {
        match self.source() {
            CredentialSource::Fixed => {}
            CredentialSource::OAuth(tokens) => {
                if let Some(token) = tokens.header() {
                    headers.insert(AUTHORIZATION, token);
                }
            }
            CredentialSource::Cloud(cloud) => cloud.add_token(headers),
        }
    }

    fn check_own(&self) -> Result<(), AuthError> {
        let Some(mut headers) = self.required_user_headers.clone() else { return Ok(()) };
        self.add_token(&mut headers);
        self.check(&headers)
    }

    /// Refuses headers that do not speak for a user, if the peer requires one.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), AuthError> {
        if self.required_user_headers.is_none() || self.is_anonymous.get() {
            return Ok(());
        }
        let login = if let CredentialSource::OAuth(tokens) = &self.source { Some(tokens) } else { None };
        let problem = match (oauth::identity(headers), login) {
            (Some(identity), _) if identity.kind == Principal::User => return Ok(()),
            (Some(identity), _) if identity.kind == Principal::Workload => {
                NotAUser::Workload { identity: truncate(&identity.summary(), 200) }
            }
            // A token from a login in the browser is a user's, even if its claims do not say so.
            (Some(_), Some(tokens)) if tokens.is_personal() && self.id_in(headers) == tokens.header() => {
                return Ok(());
            }
            (Some(identity), _) => NotAUser::Unstated { identity: truncate(&identity.summary(), 200) },
            (None, Some(tokens)) => NotAUser::NotLoggedIn { login: tokens.login_command() },
            (None, None) => NotAUser::NoToken,
        };
        Err(AuthError::UserRequired(problem))
    }

    /// A value that identifies the credential of the next request.
    fn current_id(&self) -> Option<HeaderValue> {
        match self.source() {
            CredentialSource::Fixed => None,
            CredentialSource::OAuth(tokens) => tokens.header(),
            CredentialSource::Cloud(cloud) => cloud.current_id(),
        }
    }

    /// The value that identifies the credential in a request's headers.
    pub fn id_in(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        match self.source() {
            CredentialSource::Cloud(cloud) => cloud.id_in(headers),
            _ => headers.get(AUTHORIZATION).cloned(),
        }
    }

    /// Handles the head of a response to a request whose credential had the id `sent`.
    pub fn handle_response(&self, status: StatusCode, headers: &HeaderMap, sent: Option<&HeaderValue>) {
        // The response to an older token says nothing about the current token.
        if sent != self.current_id().as_ref() {
            return;
        }
        let challenge = self.url.as_ref().and_then(|url| Challenge::of(status, headers, url));
        match (self.source(), &challenge) {
            (CredentialSource::OAuth(tokens), None) => tokens.note_accepted(),
            (CredentialSource::OAuth(tokens), Some(challenge)) if !challenge.lacks_scope => tokens.note_refused(),
            (CredentialSource::Cloud(cloud), None) => cloud.note_accepted(),
            // AWS answers 403 to keys that have been revoked.
            (CredentialSource::Cloud(cloud), Some(_)) if status == StatusCode::FORBIDDEN => cloud.expire(),
            _ => {}
        }
        if let Some(challenge) = challenge {
            self.refusal.replace(Some((challenge, sent.cloned())));
        }
    }

    /// Succeeds once there are other credentials than those that were last refused.
    pub async fn renew(&self) -> CauseResult<()> {
        let known_failures = self.failures.borrow().0;
        let _renewing = self.renewal_lock.lock().await;
        if self.failures.borrow().0 != known_failures {
            return Err(Cause::permanent(self.failures.borrow().1.clone()));
        }
        let refusal = self.refusal.borrow().clone().filter(|(_, sent)| *sent == self.current_id());
        let renewed = match self.source() {
            CredentialSource::Fixed => Err(AuthError::NoOtherCredentials),
            // The credential has changed since the refusal.
            CredentialSource::OAuth(_) | CredentialSource::Cloud(_)
                if refusal.is_none() && self.current_id().is_some() =>
            {
                Ok(())
            }
            // A login is a large future, which every call would otherwise carry.
            CredentialSource::OAuth(tokens) => {
                tokens.renew(refusal.unwrap_or_default().0, &self.login_page).boxed_local().await
            }
            CredentialSource::Cloud(cloud) => cloud.renew().boxed_local().await,
        };
        renewed.and_then(|()| self.check_own()).map_err(|problem| {
            self.failures.replace((known_failures + 1, problem.to_string()));
            Cause::permanent(problem.to_string())
        })
    }
}
