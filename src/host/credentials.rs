//! The token that a peer's requests carry, and getting a new one when it is refused.
//!
//! The rest of the host knows only the methods of `Credentials`, and nothing of where a token comes from.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::FutureExt;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderValue};
use tokio::sync::{Mutex, watch};
use url::Url;

use super::connection::Attempted;
use super::recorder::Recorder;
use super::tokens::Tokens;
use crate::call::Cause;
use crate::config::{Address, Endpoint, Peer};
use crate::oauth::Challenge;

enum Supply {
    /// Whatever it has is in its address.
    Fixed,
    OAuth(Box<Tokens>),
}

pub struct Credentials {
    /// The page at which a person is logging in, for as long as they are waited for.
    pub page: watch::Sender<Option<Url>>,
    supply: Supply,
    url: Option<Url>,
    /// Its requests go without a token, to hear what the peer says to a stranger.
    is_withheld: Cell<bool>,
    /// The latest refusal, and the header that it was for.
    refusal: RefCell<Option<(Challenge, Option<HeaderValue>)>>,
    /// Held while the token is changed, so that calls which are refused together change it once.
    turn: Mutex<()>,
    /// How many renewals have failed, and why the last one did.
    failures: RefCell<(u64, String)>,
}

impl Credentials {
    /// It reads nothing and contacts nobody yet.
    pub fn new(recorder: &Rc<Recorder>, peer: &Peer, address: &Address) -> Rc<Credentials> {
        let supply = Tokens::new(recorder, peer, address).map_or(Supply::Fixed, |it| Supply::OAuth(Box::new(it)));
        let url = match &address.endpoint {
            Endpoint::Http { url, .. } => Some(url.clone()),
            Endpoint::Process { .. } => None,
        };
        let (page, is_withheld, refusal, turn, failures) = Default::default();
        Rc::new(Credentials { page, supply, url, is_withheld, refusal, turn, failures })
    }

    fn supply(&self) -> &Supply {
        if self.is_withheld.get() { &Supply::Fixed } else { &self.supply }
    }

    pub(super) fn withhold(&self) {
        self.is_withheld.set(true);
    }

    pub(super) fn challenge(&self) -> Option<Challenge> {
        self.refusal.borrow().as_ref().map(|(challenge, _)| challenge.clone())
    }

    /// Whether a request may leave without `prepare`.
    pub fn is_fresh(&self) -> bool {
        match self.supply() {
            Supply::Fixed => true,
            Supply::OAuth(tokens) => tokens.is_fresh(),
        }
    }

    /// Loads the stored token, and refreshes one that has expired.
    pub async fn prepare(&self) -> Attempted<()> {
        if self.is_fresh() {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        match self.supply() {
            Supply::OAuth(tokens) if !tokens.is_fresh() => tokens.prepare().boxed_local().await.map_err(Cause::lasting),
            _ => Ok(()),
        }
    }

    /// The `Authorization` header of the next request.
    pub fn header(&self) -> Option<HeaderValue> {
        match self.supply() {
            Supply::Fixed => None,
            Supply::OAuth(tokens) => tokens.header(),
        }
    }

    /// Takes note of the head of a response, to a request that carried `sent`.
    pub fn hear(&self, status: StatusCode, headers: &HeaderMap, sent: Option<&HeaderValue>) {
        // What became of an older token says nothing about this one.
        if sent != self.header().as_ref() {
            return;
        }
        if let Some(challenge) = self.url.as_ref().and_then(|url| Challenge::of(status, headers, url)) {
            self.refusal.replace(Some((challenge, sent.cloned())));
        } else if let Supply::OAuth(tokens) = self.supply() {
            tokens.note_accepted();
        }
    }

    /// Succeeds once there are other credentials than those that were last refused.
    pub async fn renew(&self) -> Attempted<()> {
        let Supply::OAuth(tokens) = self.supply() else { return Err(Cause::lasting("there are no other credentials")) };
        let known_failures = self.failures.borrow().0;
        let _turn = self.turn.lock().await;
        if self.failures.borrow().0 != known_failures {
            return Err(Cause::lasting(self.failures.borrow().1.clone()));
        }
        let refusal = self.refusal.borrow().clone().filter(|(_, sent)| *sent == tokens.header());
        let renewed = match refusal {
            None if tokens.header().is_some() => return Ok(()),
            // A login is a large future, which every call would otherwise carry.
            refusal => tokens.renew(refusal.unwrap_or_default().0, &self.page).boxed_local().await,
        };
        renewed.map_err(|problem| {
            self.failures.replace((known_failures + 1, problem.clone()));
            Cause::lasting(problem)
        })
    }
}
