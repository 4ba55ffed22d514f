//! Whose signatures count for an A2A peer: on its card, and on the notifications that it pushes.

use std::net::SocketAddr;
use std::path::PathBuf;

use url::Url;

use super::hosts::{self, is_loopback};
use crate::config::section::{Section, read_text};
use crate::config::{Error, InvalidValue};
use crate::util::jose::Keys;

/// Files of keys, which are read when their peer is used, and key sets.
#[derive(Clone, Default, PartialEq)]
pub struct KeySources {
    files: Vec<PathBuf>,
    pub sets: Vec<Url>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Signing {
    pub keys: KeySources,
    /// Where a card may say that its key set is.
    pub origins: Vec<url::Origin>,
    pub is_required: bool,
}

#[derive(Clone, PartialEq)]
pub struct Push {
    pub listen: SocketAddr,
    /// The URL by which the peer reaches `listen`, if that is not the address itself.
    pub url: Option<Url>,
    pub jwt: Option<Jwt>,
}

#[derive(Clone, PartialEq)]
pub struct Jwt {
    pub issuer: String,
    pub audience: String,
    pub keys: KeySources,
}

impl KeySources {
    fn take(section: &mut Section<'_>) -> Result<KeySources, Error> {
        let directory = section.directory();
        let sort = |given: Vec<String>| {
            let (sets, files): (Vec<String>, Vec<String>) =
                given.into_iter().partition(|source| source.contains("://"));
            let sets = sets.iter().map(|set| safe_url(set)).collect::<Result<_, _>>()?;
            Ok::<_, InvalidValue>(KeySources { files: files.iter().map(|file| directory.join(file)).collect(), sets })
        };
        section.take_with("keys", sort).map(Option::unwrap_or_default)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.sets.is_empty()
    }

    pub fn read_files(&self) -> Result<Keys, Error> {
        let mut keys = Keys::default();
        for file in &self.files {
            let invalid =
                || Error::new(format!("{} holds no public key in PEM, no JWK and no set of them", file.display()));
            keys.extend(Keys::parse(&read_text(file)?).ok_or_else(invalid)?);
        }
        Ok(keys)
    }
}

impl Signing {
    pub fn from_section(mut section: Section<'_>) -> Result<Signing, Error> {
        let origins = |all: Vec<String>| {
            all.iter().map(|origin| safe_url(origin).map(|url| url.origin())).collect::<Result<_, _>>()
        };
        let signing = Signing {
            keys: KeySources::take(&mut section)?,
            origins: section.take_with("origins", origins)?.unwrap_or_default(),
            is_required: section.take("required")? == Some(true),
        };
        section.finish()?;
        if signing.is_required && !signing.trusts_any() {
            return Err(section.error("a required signature needs `keys` or `origins` to be checked against"));
        }
        Ok(signing)
    }

    pub fn trusts_any(&self) -> bool {
        !self.keys.is_empty() || !self.origins.is_empty()
    }
}

impl Push {
    pub fn from_section(mut section: Section<'_>) -> Result<Push, Error> {
        let listen = section.take_with("listen", |text: String| hosts::parse_listen_address(&text))?;
        let url = section.take_with("url", |text: String| {
            let is_plain = |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().is_none();
            Url::parse(&text).ok().filter(is_plain).ok_or(InvalidValue::PushUrl)
        })?;
        let jwt = section.section("jwt")?.map(Jwt::from_section).transpose()?;
        section.finish()?;
        match (listen, &url) {
            (None, Some(_)) => Err(section.error("a public `url` needs the `listen` address that it leads to")),
            (Some(at), None) if at.ip().is_unspecified() => {
                Err(section.error("this `listen` needs the `url` by which the agent reaches it"))
            }
            _ => Ok(Push { listen: listen.unwrap_or(([127, 0, 0, 1], 0).into()), url, jwt }),
        }
    }
}

impl Jwt {
    fn from_section(mut section: Section<'_>) -> Result<Jwt, Error> {
        let issuer = section.take("issuer")?;
        let audience = section.take("audience")?;
        let keys = KeySources::take(&mut section)?;
        section.finish()?;
        match (issuer, audience) {
            (Some(issuer), Some(audience)) if !keys.is_empty() => Ok(Jwt { issuer, audience, keys }),
            _ => Err(section.error("`jwt` needs an `issuer`, an `audience` and `keys`")),
        }
    }
}

/// Keys that came in the clear could be anyone's.
fn safe_url(text: &str) -> Result<Url, InvalidValue> {
    let url =
        Url::parse(text).ok().filter(|url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)));
    url.ok_or(InvalidValue::InsecureKeyUrl)
}
