//! The token that a peer's requests carry, and getting a new one when it is refused.

use std::rc::Rc;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderValue};
use tokio::sync::watch;
use url::Url;

use super::connection::Attempted;
use super::recorder::Recorder;
use crate::call::Cause;
use crate::config::{Address, Peer};

pub struct Credentials {
    /// The page at which a person is logging in, for as long as they are waited for.
    pub page: watch::Sender<Option<Url>>,
}

impl Credentials {
    /// It reads nothing and contacts nobody yet.
    pub fn new(_recorder: &Rc<Recorder>, _peer: &Peer, _address: &Address) -> Rc<Credentials> {
        Rc::new(Credentials { page: watch::Sender::default() })
    }

    /// Whether a request may leave without `prepare`.
    pub fn is_fresh(&self) -> bool {
        true
    }

    /// Loads the stored token, and refreshes one that has expired.
    pub async fn prepare(&self) -> Attempted<()> {
        Ok(())
    }

    /// The `Authorization` header of the next request.
    pub fn header(&self) -> Option<HeaderValue> {
        None
    }

    /// Takes note of the head of a response, to a request that carried `sent`.
    pub fn hear(&self, _status: StatusCode, _headers: &HeaderMap, _sent: Option<&HeaderValue>) {}

    /// Succeeds once there are other credentials than those that were last refused.
    pub async fn renew(&self) -> Attempted<()> {
        Err(Cause::lasting("there are no other credentials"))
    }
}
