//! The logins whose browser returns by way of the tap.
//!
//! An authorization server may name itself in the redirect's `iss`, and the client expects the tap's issuer there.

use std::cell::RefCell;
use std::collections::VecDeque;

use hyper::header::LOCATION;
use hyper::{Response, StatusCode};
use url::{Url, form_urlencoded};

use super::error::LoginError;
use crate::net::server::{Body, json_response};

/// How many logins may be open. The oldest is then forgotten.
const MAX_OPEN_LOGINS: usize = 64;

pub struct OpenLogin {
    pub redirect_uri: Url,
    /// The client's own `state`.
    pub state: Option<String>,
    pub real_issuer: String,
    /// The authorization server has promised an `iss`.
    pub needs_issuer: bool,
    pub own_issuer: String,
}

/// Each login under the `state` that the tap gave it. The latest is first.
#[derive(Default)]
pub struct Callbacks(RefCell<VecDeque<(String, OpenLogin)>>);

impl Callbacks {
    /// Returns the `state` to send.
    pub fn begin(&self, login: OpenLogin) -> String {
        let state = uuid::Uuid::new_v4().simple().to_string();
        let mut open = self.0.borrow_mut();
        open.push_front((state.clone(), login));
        open.truncate(MAX_OPEN_LOGINS);
        state
    }

    /// Sends the browser on to the client, once the `iss` has been checked in the client's place.
    pub fn finish(&self, query: &str) -> Result<Response<Body>, LoginError> {
        let pairs = form_urlencoded::parse(query.as_bytes());
        let value = |wanted: &str| pairs.into_iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        let state = value("state").ok_or(LoginError::UnknownState)?;
        let mut open = self.0.borrow_mut();
        let position = open.iter().position(|(own, _)| *own == state);
        let (_, login) = position.and_then(|at| open.remove(at)).ok_or(LoginError::UnknownState)?;
        if value("iss").map_or(login.needs_issuer, |issuer| issuer != login.real_issuer) {
            return Err(LoginError::WrongIssuer);
        }
        let mut target = login.redirect_uri;
        target
            .query_pairs_mut()
            .extend_pairs(pairs.filter(|(name, _)| name != "state" && name != "iss"))
            .extend_pairs(login.state.map(|state| ("state", state)))
            .append_pair("iss", &login.own_issuer);
        redirect(&target)
    }
}

pub fn redirect(target: &Url) -> Result<Response<Body>, LoginError> {
    let mut response = json_response(StatusCode::FOUND, String::new());
    response.headers_mut().insert(LOCATION, target.as_str().parse().map_err(|_| LoginError::InvalidRedirect)?);
    Ok(response)
}
