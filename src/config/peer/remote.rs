//! A remote server as a tap's command line names it. Credentials stay in variables, so these types may be recorded.

use std::path::{Path, PathBuf};

use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use url::Url;

use super::error::AddressError;
use crate::config::clients::{self, Entry, UrlOption, VariableError};
use crate::config::hide::{looks_random, may_be_credential};
use crate::config::{Home, Origin, Peer, Target};
use crate::secrets::{Secrets, redact};
use crate::util::commands;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    pub url: UrlSource,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<HeaderVariable>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UrlSource {
    Given(String),
    Variable(String),
}

/// A header whose value is in an environment variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeaderVariable {
    name: String,
    variable: String,
    /// Without a value, the header is left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    optional: bool,
    /// The variable holds only the token of `Authorization: Bearer`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    bearer: bool,
}

/// An option is refused. Its value is never quoted, since it may be a credential in place of a variable's name.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("{option} takes the name of a variable, such as SHOP_TOKEN, and not its value")]
    VariableName { option: &'static str },
    #[error("--header-env takes a header's name and a variable's name, as in X-Api-Key=SHOP_KEY")]
    HeaderSyntax,
    #[error(
        "--to-env names the variable {0}, which is unset or empty; set it to the server's URL. \
         For a wrapped entry, the value is in the client's file"
    )]
    UnsetUrl(String),
}

impl UrlSource {
    pub fn variable(name: &str) -> Result<UrlSource, RemoteError> {
        check_variable(name, "--to-env").map(UrlSource::Variable)
    }

    pub fn variable_name(&self) -> Option<&str> {
        match self {
            UrlSource::Given(_) => None,
            UrlSource::Variable(name) => Some(name),
        }
    }

    pub fn read(&self) -> Result<String, RemoteError> {
        match self {
            UrlSource::Given(url) => Ok(url.clone()),
            UrlSource::Variable(name) => value_of(name).ok_or_else(|| RemoteError::UnsetUrl(redact::word(name))),
        }
    }
}

impl HeaderVariable {
    /// Parses `NAME=VAR` or `NAME=VAR?`.
    pub fn parse(text: &str) -> Result<HeaderVariable, RemoteError> {
        let (name, variable) = text.split_once('=').ok_or(RemoteError::HeaderSyntax)?;
        HeaderName::try_from(name).map_err(|_| RemoteError::HeaderSyntax)?;
        HeaderVariable::new(name, variable, "--header-env")
    }

    /// Parses `VAR` or `VAR?`.
    pub fn bearer(variable: &str) -> Result<HeaderVariable, RemoteError> {
        Ok(HeaderVariable { bearer: true, ..HeaderVariable::new(AUTHORIZATION.as_str(), variable, "--bearer-env")? })
    }

    fn new(name: &str, variable: &str, option: &'static str) -> Result<HeaderVariable, RemoteError> {
        let bare = variable.strip_suffix('?');
        let variable = check_variable(bare.unwrap_or(variable), option)?;
        Ok(HeaderVariable { name: name.to_owned(), variable, optional: bare.is_some(), bearer: false })
    }

    /// The header, unless it is left out. A value that may be a credential is added to `secrets`.
    pub(super) fn read(&self, secrets: &mut Secrets) -> Result<Option<(HeaderName, HeaderValue)>, AddressError> {
        let Some(value) = value_of(&self.variable) else {
            if self.optional {
                return Ok(None);
            }
            return Err(AddressError::UnsetHeader {
                header: self.name.clone(),
                variable: redact::word(&self.variable),
            });
        };
        let value = if self.bearer { format!("Bearer {value}") } else { value };
        secrets.add_variable(&self.name, &value);
        if redact::is_secret_name(&self.name) || looks_random(&value) {
            secrets.add_header(&self.name, &value);
        }
        let invalid = || AddressError::InvalidHeader(self.name.clone());
        let mut value = HeaderValue::from_str(&value).map_err(|_| invalid())?;
        value.set_sensitive(true);
        Ok(Some((HeaderName::try_from(&self.name).map_err(|_| invalid())?, value)))
    }
}

impl Remote {
    /// The same options without the credentials in a given URL, as a command line is recorded.
    pub fn redacted(&self) -> Remote {
        let url = match &self.url {
            UrlSource::Given(url) => UrlSource::Given(Secrets::default().hide_url(url)),
            UrlSource::Variable(_) => self.url.clone(),
        };
        Remote { url, headers: self.headers.clone() }
    }

    /// Whether recorded options are enough to reach the server again.
    pub fn is_whole(&self) -> bool {
        !matches!(&self.url, UrlSource::Given(url) if url.contains(redact::HIDDEN))
    }

    /// The arguments with which `indoubt login` makes the login that a tap of this name finds.
    fn login_arguments(&self, name: &str) -> String {
        let mut words = vec![commands::option("--name", name)];
        // The user's shell may lack a variable that the client sets, and few logins need it.
        let headers = self.headers.iter().filter(|header| !header.name.eq_ignore_ascii_case(AUTHORIZATION.as_str()));
        for HeaderVariable { name, variable, .. } in headers {
            words.push(commands::option("--header-env", &format!("{name}={variable}?")));
        }
        words.push(match self.redacted().url {
            UrlSource::Given(url) => commands::quote(&url),
            UrlSource::Variable(name) => commands::option("--to-env", &name),
        });
        words.join(" ")
    }

    /// The first variable that these options need, and that is unset or empty in this process.
    pub fn unset_variable(&self) -> Option<String> {
        let required = self.headers.iter().filter(|header| !header.optional).map(|header| header.variable.as_str());
        self.url.variable_name().into_iter().chain(required).find(|name| value_of(name).is_none()).map(redact::word)
    }

    /// The client's file whose entry of this name starts a tap with this URL option, and holds values for it.
    /// If the `url` is known, an entry for another server does not count.
    pub fn client_file(&self, name: &str, url: Option<&str>) -> Option<PathBuf> {
        let is_own = |entry: &Entry| {
            let Some(tap) = entry.tap.as_ref().and_then(|tap| tap.remote.as_ref()) else { return false };
            let Target::Url { url: written, headers } = &entry.target else { return false };
            let has_same_option = match (&tap.url, &self.url) {
                (UrlOption::Literal(theirs), UrlSource::Given(own)) => theirs == own && !headers.is_empty(),
                (UrlOption::Variable(theirs), UrlSource::Variable(own)) => theirs == own,
                _ => false,
            };
            let expand = |text: &String| entry.expand(text, &mut Secrets::default());
            let mut values = headers.iter().map(|(_, value)| value).chain([written]);
            has_same_option
                && !values.any(|value| matches!(expand(value), Err(VariableError::ClientOnly(_))))
                && url.zip(expand(written).ok()).is_none_or(|(url, (theirs, _))| url == theirs)
        };
        if name.starts_with('-') || (self.url.variable_name().is_none() && self.headers.is_empty()) {
            return None;
        }
        let mut entries = clients::discover(drop).into_iter().map(|found| found.entry);
        entries
            .find(|entry| entry.name == name && entry.why_unusable().is_none() && is_own(entry))
            .map(|entry| entry.file)
    }
}

impl Peer {
    /// The arguments with which `indoubt login` makes a bridge's login. The user's shell has neither the options nor
    /// the variables that the client gives the bridge.
    pub fn bridge_login_arguments(&self, home: &Home) -> Option<String> {
        let (remote, Target::Url { url, .. }) = (self.remote()?, &self.target) else { return None };
        let path_option = |option: &str, path: &Path| commands::option(option, &path.to_string_lossy());
        let file = match self.origin.file() {
            Some(file) => std::path::absolute(file).ok().filter(|file| *file != home.config_file()),
            None => remote.client_file(&self.name, Some(url)),
        };
        let is_named = file.is_some() || self.origin != Origin::CommandLine;
        let mut words = vec![if is_named { commands::peer(&self.name) } else { remote.login_arguments(&self.name) }];
        words.extend(file.map(|file| path_option("--config", &file)));
        words.extend(home.named_directory().map(|directory| path_option("--home", directory)));
        Some(words.join(" "))
    }
}

/// A URL is put in a variable because it holds a credential, so any part of it that could be one is masked.
pub(super) fn add_url_secrets(variable: &str, url: &Url, secrets: &mut Secrets) {
    let segments = url.path_segments().into_iter().flatten().map(Into::into);
    let parameters = url.query_pairs().map(|(name, value)| if value.is_empty() { name } else { value });
    for part in segments.chain(parameters) {
        if may_be_credential(&part) {
            secrets.add(variable, &part);
        }
    }
}

fn check_variable(name: &str, option: &'static str) -> Result<String, RemoteError> {
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_name { Ok(name.to_owned()) } else { Err(RemoteError::VariableName { option }) }
}

fn value_of(variable: &str) -> Option<String> {
    std::env::var(variable).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
