//! Makes invalid copies of a request's credential, to find out whether a server checks it.

use hyper::header::{AUTHORIZATION, COOKIE, HeaderMap};
use url::Url;

use crate::net::oauth::Claims;
use crate::secrets::redact;
use crate::session::ambient;

/// A request with more credentials than this is not probed.
const MAX_CREDENTIALS: usize = 4;

enum Place {
    Header(String),
    Cookie(String),
    Query(String),
}

/// Copies of a request, in each of which one credential is invalid and the others are as they were.
///
/// The credentials are its JWTs, or else its `Authorization`, or else whatever is named like a secret.
pub fn spoiled_requests(url: &Url, headers: &HeaderMap) -> Vec<(Url, HeaderMap)> {
    let mut fields = Vec::new();
    for (name, value) in headers.iter().filter(|(name, _)| !ambient::is_header(name.as_str())) {
        let value = String::from_utf8_lossy(value.as_bytes());
        if name == COOKIE {
            let cookies = value.split(';').filter_map(|cookie| cookie.trim().split_once('='));
            fields.extend(cookies.map(|(name, value)| (Place::Cookie(name.into()), value.to_owned())));
        } else {
            fields.push((Place::Header(name.as_str().into()), value.into_owned()));
        }
    }
    fields.extend(url.query_pairs().map(|(name, value)| (Place::Query(name.into()), value.into_owned())));

    if fields.iter().any(|(_, value)| is_jwt(value)) {
        fields.retain(|(_, value)| is_jwt(value));
    } else if headers.contains_key(AUTHORIZATION) {
        fields.retain(|(place, _)| matches!(place, Place::Header(name) if name == AUTHORIZATION.as_str()));
    } else {
        fields
            .retain(|(Place::Header(name) | Place::Cookie(name) | Place::Query(name), _)| redact::is_secret_name(name));
    }
    if fields.len() > MAX_CREDENTIALS {
        return Vec::new();
    }
    let copies: Option<Vec<_>> = fields.iter().map(|(place, value)| spoil_at(url, headers, place, value)).collect();
    copies.unwrap_or_default()
}

fn spoil_at(url: &Url, headers: &HeaderMap, place: &Place, value: &str) -> Option<(Url, HeaderMap)> {
    let mut new_url = url.clone();
    let mut new_headers = headers.clone();
    let spoiled = spoil(value);
    match place {
        Place::Header(name) => *new_headers.get_mut(name.as_str())? = spoiled.parse().ok()?,
        Place::Cookie(name) => {
            new_headers.remove(COOKIE);
            for line in headers.get_all(COOKIE) {
                let line = line.to_str().ok()?.replace(&format!("{name}={value}"), &format!("{name}={spoiled}"));
                new_headers.append(COOKIE, line.parse().ok()?);
            }
        }
        Place::Query(name) => {
            new_url.set_query(None);
            for (other, kept) in url.query_pairs() {
                let value: &str = if other == name.as_str() { &spoiled } else { &kept };
                new_url.query_pairs_mut().append_pair(&other, value);
            }
        }
    }
    Some((new_url, new_headers))
}

/// Keeps the scheme, and a JWT's claims. Nothing of the secret part is left, since a server may quote it.
fn spoil(value: &str) -> String {
    let separator = if is_jwt(value) { '.' } else { ' ' };
    let (kept, secret) = value.split_at(value.rfind(separator).map_or(0, |at| at + 1));
    format!("{kept}{}", "A".repeat(secret.len().max(4)))
}

fn is_jwt(value: &str) -> bool {
    value.rsplit(' ').next().and_then(Claims::of).is_some()
}
