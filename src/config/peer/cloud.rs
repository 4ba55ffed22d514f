//! What a peer in a cloud may set: credentials from a command, signing, a session header, and who may call.

use std::path::Path;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};

use super::error::AddressError;
use crate::config::clients::VariableError;
use crate::config::section::Section;
use crate::config::{Endpoint, Error, InvalidValue, Origin};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A program that prints a credential. Its arguments may hold one, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub struct CredentialHelper {
    /// The program and its arguments. The list is never empty.
    pub command: Vec<String>,
    pub timeout: Duration,
    /// How long a printed credential is used, at most.
    pub lifetime: Option<Duration>,
}

/// A peer's `token` table.
#[derive(Clone, PartialEq)]
pub struct Token {
    pub helper: CredentialHelper,
    pub header: HeaderName,
    pub prefix: String,
}

/// A peer's `sigv4` table.
#[derive(Clone, PartialEq)]
pub struct SigV4 {
    pub region: String,
    pub service: String,
    /// Without a helper, the keys come from the environment.
    pub helper: Option<CredentialHelper>,
}

/// A peer's cloud settings. In an `Address`, their variables are filled in.
#[derive(Clone, Default, PartialEq)]
pub struct Cloud {
    pub token: Option<Token>,
    pub sigv4: Option<SigV4>,
    pub session_header: Option<HeaderName>,
    pub requires_user: bool,
    /// A project's file asks for the user's own credentials, which it may not use.
    is_from_project: bool,
}

impl Cloud {
    pub fn take(section: &mut Section<'_>, origin: &Origin) -> Result<Cloud, Error> {
        let cloud = Cloud {
            token: section.section("token")?.map(Token::from_section).transpose()?,
            sigv4: section.section("sigv4")?.map(SigV4::from_section).transpose()?,
            session_header: section.take_with("session_header", header_name)?,
            requires_user: section.take("require_user")?.unwrap_or_default(),
            is_from_project: false,
        };
        Ok(Cloud { is_from_project: cloud.has_credentials() && matches!(origin, Origin::Project(_)), ..cloud })
    }

    pub fn has_credentials(&self) -> bool {
        self.token.is_some() || self.sigv4.is_some()
    }

    /// A program's path is relative to `directory`.
    pub fn resolve(
        &self,
        directory: &Path,
        mut expand: impl FnMut(&str) -> Result<String, VariableError>,
    ) -> Result<Cloud, AddressError> {
        // Such a peer looks like a mere URL in every list, and would hand the user's login to that URL.
        if self.is_from_project {
            return Err(AddressError::CloudLoginInProject);
        }
        let mut cloud = self.clone();
        let signers = cloud.sigv4.iter_mut().flat_map(|sigv4| &mut sigv4.helper);
        for CredentialHelper { command, .. } in cloud.token.iter_mut().map(|token| &mut token.helper).chain(signers) {
            *command = command.iter().map(|word| expand(word)).collect::<Result<_, _>>()?;
            if command[0].contains('/') {
                command[0] = directory.join(&command[0]).to_string_lossy().into_owned();
            }
        }
        if let Some(SigV4 { region, service, .. }) = &mut cloud.sigv4 {
            for (key, name) in [("region", region), ("service", service)] {
                *name = expand(name)?;
                if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
                    return Err(AddressError::InvalidSigV4Name { key });
                }
            }
        }
        Ok(cloud)
    }

    /// Refuses a header that two settings would fill.
    pub fn check(&self, endpoint: &Endpoint) -> Result<(), AddressError> {
        let Endpoint::Http { headers, .. } = endpoint else { return Ok(()) };
        let credential =
            self.token.as_ref().map(|token| token.header.clone()).or(self.sigv4.as_ref().map(|_| AUTHORIZATION));
        let is_taken =
            |name: &HeaderName| headers.contains_key(name) || (name == AUTHORIZATION && endpoint.has_authorization());
        let session = self.session_header.as_ref();
        let twice = credential.iter().chain(session).find(|name| is_taken(name));
        match twice.or(session.filter(|name| credential.as_ref() == Some(name))) {
            Some(name) => Err(AddressError::HeaderFilledTwice(name.clone())),
            None => Ok(()),
        }
    }
}

impl Token {
    fn from_section(mut section: Section<'_>) -> Result<Token, Error> {
        let helper = CredentialHelper::take(&mut section)?;
        let header = section.take_with("header", header_name)?.unwrap_or(AUTHORIZATION);
        let prefix = section.take_with("prefix", |prefix: String| match HeaderValue::from_str(&prefix) {
            Ok(_) => Ok(prefix),
            Err(_) => Err(InvalidValue::HeaderValue),
        })?;
        section.finish()?;
        let helper = helper.ok_or_else(|| section.error("`token` needs the `command` that prints it"))?;
        let prefix = prefix.unwrap_or_else(|| if header == AUTHORIZATION { "Bearer " } else { "" }.into());
        Ok(Token { helper, header, prefix })
    }
}

impl SigV4 {
    fn from_section(mut section: Section<'_>) -> Result<SigV4, Error> {
        let region = section.take("region")?;
        let service = section.take("service")?;
        let helper = CredentialHelper::take(&mut section)?;
        section.finish()?;
        match region.zip(service) {
            Some((region, service)) => Ok(SigV4 { region, service, helper }),
            None => Err(section.error("`sigv4` needs a `region`, and a `service` such as \"bedrock-agentcore\"")),
        }
    }
}

impl CredentialHelper {
    fn take(section: &mut Section<'_>) -> Result<Option<CredentialHelper>, Error> {
        let command = section.take_with("command", |value: toml::Value| {
            let words = value.try_into::<Vec<String>>().ok().filter(|words| !words.is_empty());
            words.ok_or(InvalidValue::CommandWords)
        })?;
        let timeout = section.duration("timeout")?;
        let lifetime = section.duration("lifetime")?;
        if command.is_none() && timeout.or(lifetime).is_some() {
            return Err(section.error("`timeout` and `lifetime` go with a `command`"));
        }
        Ok(command.map(|command| CredentialHelper { command, timeout: timeout.unwrap_or(DEFAULT_TIMEOUT), lifetime }))
    }
}

fn header_name(name: String) -> Result<HeaderName, InvalidValue> {
    HeaderName::try_from(name).map_err(|_| InvalidValue::HeaderName)
}
