//! The URLs on the tap that a login uses. Each holds all that is needed to serve it, even after a restart.

use serde_json::json;
use url::Url;

use crate::net::oauth::{RESOURCE_METADATA, SERVER_METADATA};
use crate::util::json::digest;

const PREFIX: &str = "/.indoubt/oauth/";
const CALLBACK: &str = "/.indoubt/oauth/callback";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Metadata,
    Register,
    Authorize,
    Token,
}

/// The steps that have an endpoint, each with its field in the metadata and the end of its path on the tap.
pub const ENDPOINTS: [(Step, &str, &str); 3] = [
    (Step::Register, "registration_endpoint", "/register"),
    (Step::Authorize, "authorization_endpoint", "/authorize"),
    (Step::Token, "token_endpoint", "/token"),
];

/// A `path` is that of the client's URL for the tap, with no slash at its end.
#[derive(Debug, PartialEq, Eq)]
pub enum Route<'a> {
    ResourceMetadata { path: &'a str },
    Step { step: Step, tag: &'a str, path: &'a str },
    Callback,
}

impl<'a> Route<'a> {
    pub fn of(whole: &'a str) -> Option<Route<'a>> {
        if whole == CALLBACK {
            return Some(Route::Callback);
        }
        if let Some(path) =
            whole.strip_prefix(RESOURCE_METADATA).filter(|path| path.is_empty() || path.starts_with('/'))
        {
            return Some(Route::ResourceMetadata { path: path.trim_end_matches('/') });
        }
        let (step, issuer) = match whole.strip_prefix(SERVER_METADATA) {
            Some(issuer) => (Step::Metadata, issuer),
            None => ENDPOINTS.iter().find_map(|(step, _, end)| Some((*step, whole.strip_suffix(end)?)))?,
        };
        let rest = issuer.strip_prefix(PREFIX)?;
        let (tag, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Some(Route::Step { step, tag, path })
    }
}

/// Stands for the real issuer in the tap's own, so that a client never sends one issuer's credentials to another.
pub fn tag(issuer: &Url) -> String {
    digest(&json!(issuer.as_str())).into()
}

pub struct TapUrls {
    origin: String,
}

impl TapUrls {
    pub fn new(host: &str) -> TapUrls {
        TapUrls { origin: format!("http://{host}") }
    }

    pub fn is_own(&self, url: &str) -> bool {
        let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
        origin(url).is_some_and(|other| Some(other) == origin(&self.origin))
    }

    pub fn resource(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    pub fn resource_metadata(&self, path: &str) -> String {
        format!("{}{RESOURCE_METADATA}{path}", self.origin)
    }

    pub fn issuer(&self, real: &Url, path: &str) -> String {
        format!("{}{PREFIX}{}{path}", self.origin, tag(real))
    }

    pub fn callback(&self) -> String {
        format!("{}{CALLBACK}", self.origin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_taps_own_paths_are_part_of_a_login() {
        let step = |step, path| Some(Route::Step { step, tag: "ab", path });
        assert_eq!(Route::of("/.indoubt/oauth/ab/v1/mcp/token"), step(Step::Token, "/v1/mcp"));
        assert_eq!(Route::of("/.well-known/oauth-authorization-server/.indoubt/oauth/ab"), step(Step::Metadata, ""));
        for other in ["/mcp", "/token", "/.well-known/oauth-authorization-server", "/.indoubt/0/token"] {
            assert_eq!(Route::of(other), None, "{other}");
        }
    }
}
