//! How to reach a peer, with the current variables filled in.

use std::path::{Path, PathBuf};

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use serde_json::json;
use url::Url;

use super::error::AddressError;
use super::remote::add_url_secrets;
use crate::config::clients::{Entry, VariableError};
use crate::config::variable::VariableRef;
use crate::config::{Access, AgentOptions, Error, Origin, Peer, Protocol, Target, hide};
use crate::engine::Digest;
use crate::secrets::{Secrets, redact};

#[derive(Clone, PartialEq)]
pub enum Endpoint {
    Process { command: Vec<String>, env: Vec<(String, String)>, unset: Vec<String>, cwd: PathBuf },
    Http { url: Url, headers: HeaderMap },
}

/// A peer's address, ready for use.
#[derive(Clone, PartialEq)]
pub struct Address {
    pub endpoint: Endpoint,
    pub agent: AgentOptions,
    pub access: Access,
    pub secrets: Secrets,
    /// A digest of the peer's name and its URL, or its command and directory. A new credential does not change the
    /// digest.
    pub identity: Digest,
    /// The command, or the URL alone, as it may be recorded.
    pub redacted: Vec<String>,
}

impl Endpoint {
    /// Whether the config itself fills the `Authorization` header.
    pub fn has_authorization(&self) -> bool {
        let Endpoint::Http { url, headers } = self else { return false };
        headers.contains_key(AUTHORIZATION) || !url.username().is_empty() || url.password().is_some()
    }
}

impl Peer {
    pub fn address(&self) -> Result<Address, Error> {
        self.resolve().map_err(|problem| {
            let problem = match self.protocol {
                Protocol::Model(_) => format!("[model] {problem}"),
                _ => format!("the peer `{}` {problem}", self.name),
            };
            match self.origin.file() {
                Some(file) => Error::in_file(file, problem),
                None => Error::new(problem),
            }
        })
    }

    /// Whether this is the peer's URL, with the current variables filled in.
    pub fn has_url(&self, wanted: &str) -> bool {
        let Target::Url { url, .. } = &self.target else { return false };
        let mut variables = Variables { secrets: Secrets::default(), is_literal: false, entry: self.entry.as_deref() };
        let own = variables.expand(url).ok().and_then(|(url, _)| Url::parse(&url).ok());
        own.is_some() && own == Url::parse(wanted).ok()
    }

    fn resolve(&self) -> Result<Address, AddressError> {
        let entry = self.entry.as_deref();
        if let Some(problem) = entry.and_then(Entry::why_unusable) {
            return Err(problem.into());
        }
        // On the command line, the shell has already expanded whatever was meant to be.
        let mut variables =
            Variables { secrets: Secrets::default(), is_literal: self.origin == Origin::CommandLine, entry };
        let (endpoint, redacted, identity) = match &self.target {
            Target::Command { command, .. } if command.is_empty() => {
                return Err(AddressError::OnlyRules);
            }
            Target::Command { command, env, cwd } => {
                let cwd = entry.map(|entry| entry.directory(cwd.as_deref())).transpose()?.or(cwd.clone());
                let cwd =
                    std::fs::canonicalize(cwd.as_deref().unwrap_or(Path::new("."))).map_err(AddressError::Directory)?;
                let (command, public): (Vec<String>, Vec<String>) =
                    command.iter().map(|word| variables.expand(word)).collect::<Result<_, VariableError>>()?;
                let env = env.iter().map(|(name, value)| Ok((name.clone(), variables.expand(value)?.0)));
                let from_file = entry.map(Entry::file_variables).transpose()?.into_iter().flatten().map(Ok);
                let env: Vec<(String, String)> = from_file.chain(env).collect::<Result<_, VariableError>>()?;
                // The process inherits our environment, and may print any of it.
                let inherited = std::env::vars_os()
                    .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
                for (name, value) in &env {
                    variables.secrets.add_variable(name, value);
                }
                for (name, value) in inherited {
                    if redact::is_secret_name(&name) && !name.contains("SESSION") || name.ends_with("SESSION_TOKEN") {
                        variables.secrets.add_variable(&name, &value);
                    } else {
                        variables.secrets.add_within(&name, &value);
                    }
                }
                let redacted = hide::command(&mut variables.secrets, &public);
                let identity = json!([self.name, redacted, cwd.to_string_lossy()]);
                (
                    Endpoint::Process { command, env, unset: self.tapped.clone().unwrap_or_default().unset, cwd },
                    redacted,
                    identity,
                )
            }
            Target::Url { url, headers } => {
                let (url, public) = variables.expand(url)?;
                let key = if matches!(self.protocol, Protocol::Model(_)) { "base_url" } else { "url" };
                let url = Url::parse(&url).map_err(|cause| AddressError::InvalidUrl { key, cause })?;
                if !matches!(url.scheme(), "http" | "https") {
                    return Err(AddressError::NotHttp { key });
                }
                let url = if let Protocol::Model(api) = self.protocol { api.endpoint(url) } else { url };
                let headers = headers.iter().map(|(name, value)| variables.header(name, value));
                let mut headers = headers.collect::<Result<HeaderMap, AddressError>>()?;
                if let Some(variable) = self.tapped.as_ref().and_then(|tapped| tapped.url_variable.as_ref()) {
                    add_url_secrets(variable, &url, &mut variables.secrets);
                }
                if let Some(remote) = self.remote() {
                    for header in &remote.headers {
                        if let Some((name, value)) = header.read(&mut variables.secrets)? {
                            headers.insert(name, value);
                        }
                    }
                }
                // An origin is the same peer with or without its slash, which a recording always has.
                let public = if url.path() == "/" { public.strip_suffix('/').unwrap_or(&public) } else { &public };
                let identity = json!([self.name, variables.secrets.hide_url(public)]);
                let redacted = variables.secrets.mask_credentials(&redact::url(&url));
                (Endpoint::Http { url, headers }, vec![redacted], identity)
            }
        };
        let mut expand = |text: &Option<String>| {
            text.as_ref().map(|text| variables.expand(text).map(|(expanded, _)| expanded)).transpose()
        };
        let api_key = expand(&self.agent.api_key)?.map(|key| key.trim().to_owned());
        if api_key.as_ref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(AddressError::InvalidApiKey);
        }
        let agent = AgentOptions { card: expand(&self.agent.card)?, api_key, ..self.agent.clone() };
        if let Some(card) = &agent.card {
            variables.secrets.hide_url(card);
        }
        if let Some(key) = &agent.api_key {
            variables.secrets.add("api_key", key);
            // An error page may repeat the URL that it went in.
            variables.secrets.add("api_key", &url::form_urlencoded::byte_serialize(key.as_bytes()).collect::<String>());
        }
        // The access settings come from a file, even for a tap whose URL comes from the command line.
        variables.is_literal = false;
        let access = self.access.resolve(|text| variables.expand(text).map(|(expanded, _)| expanded))?;
        access.add_secrets(&mut variables.secrets);
        if access.oauth.is_some() && endpoint.has_authorization() {
            return Err(AddressError::OAuthBesideAuthorization);
        }
        access.cloud.check(&endpoint)?;
        Ok(Address {
            endpoint,
            agent,
            access,
            secrets: variables.secrets,
            identity: crate::util::json::digest(&identity),
            redacted,
        })
    }
}

/// Fills in the variables of a value that belongs to no peer.
pub fn expand(text: &str) -> Result<String, VariableError> {
    Variables { secrets: Secrets::default(), is_literal: false, entry: None }.expand(text).map(|(expanded, _)| expanded)
}

struct Variables<'a> {
    secrets: Secrets,
    is_literal: bool,
    /// Another client's entry has that client's syntax.
    entry: Option<&'a Entry>,
}

impl Variables<'_> {
    /// Fills in `${NAME}` and `${NAME:-default}`. The second string leaves credentials unfilled.
    fn expand(&mut self, mut text: &str) -> Result<(String, String), VariableError> {
        if let Some(entry) = self.entry {
            return entry.expand(text, &mut self.secrets);
        }
        let mut expanded = String::new();
        let mut public = String::new();
        while !self.is_literal
            && let Some(VariableRef { before, name, default, after }) = VariableRef::first_in(text)
        {
            let value = std::env::var(name).ok().filter(|value| !value.is_empty() || default.is_none());
            let value = value.or(default.map(str::to_owned));
            let value = value.ok_or_else(|| VariableError::Unset(name.into()))?;
            self.secrets.add_variable(name, &value);
            expanded += &format!("{before}{value}");
            public += &format!("{before}{}", if redact::is_secret_name(name) { format!("${{{name}}}") } else { value });
            text = after;
        }
        Ok((expanded + text, public + text))
    }

    fn header(&mut self, name: &str, template: &str) -> Result<(HeaderName, HeaderValue), AddressError> {
        let (value, _) = self.expand(template)?;
        self.secrets.add_variable(name, &value);
        let invalid = || AddressError::InvalidHeader(name.into());
        let mut value = HeaderValue::from_str(value.trim()).map_err(|_| invalid())?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name).map_err(|_| invalid())?, value))
    }
}
