//! The `WWW-Authenticate` challenge with which a server refuses a request's token.

use std::sync::LazyLock;

use regex::{NoExpand, Regex};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use rmcp::transport::auth::WWWAuthenticateParams;
use url::Url;

const MAX_HEADER_BYTES: usize = 8 << 10;
const MAX_SCOPES: usize = 200;

static METADATA_PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i)\bresource_metadata\s*=\s*("[^"]*"|[^\s,]+)"#).expect("the pattern is valid"));

#[derive(Clone, Default)]
pub struct Challenge {
    /// The response's `WWW-Authenticate` headers.
    pub(super) header: Option<String>,
    pub scopes: Vec<String>,
    /// The token is valid, but lacks a scope that the request needs.
    pub lacks_scope: bool,
}

impl Challenge {
    pub fn of(status: StatusCode, headers: &HeaderMap, from: &Url) -> Option<Challenge> {
        if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return None;
        }
        let values: Vec<&str> = headers.get_all(WWW_AUTHENTICATE).iter().flat_map(|value| value.to_str()).collect();
        let header = Some(values.join(", ")).filter(|header| (1..=MAX_HEADER_BYTES).contains(&header.len()));
        let params = WWWAuthenticateParams::parse(header.as_deref().unwrap_or_default(), from);
        let lacks_scope = status == StatusCode::FORBIDDEN || params.is_insufficient_scope();
        Some(Challenge { header, scopes: union(&params.scope), lacks_scope })
    }

    pub fn is_bearer(&self) -> bool {
        self.header.as_ref().is_some_and(|header| header.to_ascii_lowercase().contains("bearer"))
    }
}

/// Where the challenge in a response from this URL says that the resource's metadata is.
pub fn metadata_url(headers: &HeaderMap, from: &Url) -> Option<Url> {
    let mut values = headers.get_all(WWW_AUTHENTICATE).iter().flat_map(|value| value.to_str());
    let found = values.find_map(|value| METADATA_PARAMETER.captures(value))?;
    from.join(found[1].trim_matches('"')).ok()
}

/// Makes a response's challenge name another URL for the resource's metadata.
pub fn replace_metadata_url(headers: &mut HeaderMap, url: &str) {
    let parameter = format!(r#"resource_metadata="{url}""#);
    for (_, value) in headers.iter_mut().filter(|(name, _)| *name == WWW_AUTHENTICATE) {
        let replaced = value.to_str().map(|text| METADATA_PARAMETER.replace_all(text, NoExpand(&parameter)).parse());
        if let Ok(Ok(replaced)) = replaced {
            *value = replaced;
        }
    }
}

/// Each scope of these lists once, leaving out any that is not plain ASCII.
pub(super) fn union<'a>(lists: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut scopes: Vec<String> = Vec::new();
    for scope in lists.into_iter().flat_map(|list| list.split_whitespace()) {
        let is_new = scopes.len() < MAX_SCOPES && scopes.iter().all(|known| known != scope);
        if is_new && scope.bytes().all(|byte| byte.is_ascii_graphic()) {
            scopes.push(scope.to_owned());
        }
    }
    scopes
}
