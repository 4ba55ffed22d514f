//! What it takes to reach a peer over HTTP: certificates, a proxy and a login.

use std::path::{Path, PathBuf};

use reqwest::{Certificate, Identity};
use url::Url;

use super::error::AddressError;
use crate::config::clients::VariableError;
use crate::config::section::{Section, read_text};
use crate::config::{Cloud, Error, Flow, OAuth, Origin, Secrets};

#[derive(Clone, Default, PartialEq)]
pub enum Route {
    /// Through the proxy that the environment names, unless the host is loopback.
    #[default]
    FromEnvironment,
    Direct,
    Proxy(Url),
}

/// How connections to a peer are made. These settings may hold a credential, so they have no `Debug`.
#[derive(Clone, Default, PartialEq)]
pub struct Network {
    /// More certificates to trust, as PEM.
    pub ca_bundle: Option<String>,
    /// Our own certificate and its key, as PEM.
    pub identity: Option<String>,
    pub route: Route,
}

/// A peer's network and credentials, with variables filled in and files read.
#[derive(Clone, Default, PartialEq)]
pub struct Access {
    pub network: Network,
    pub oauth: Option<OAuth>,
    pub cloud: Cloud,
}

/// A peer's network and credentials, as the config spells them.
#[derive(Clone, Default, PartialEq)]
pub struct RawAccess {
    ca_file: Option<String>,
    client_cert: Option<String>,
    client_key: Option<String>,
    proxy: Option<String>,
    oauth: Option<OAuth>,
    cloud: Cloud,
    /// `require_user` for a tap, which checks its client's tokens and has none of its own.
    tap_requires_user: bool,
    /// The directory that the paths above are relative to.
    directory: PathBuf,
}

impl Network {
    /// These settings for another origin. Only an origin that the user has named gets the client certificate.
    pub fn for_origin(&self, is_named: bool) -> Network {
        Network { identity: if is_named { self.identity.clone() } else { None }, ..self.clone() }
    }
}

impl Access {
    pub fn add_secrets(&self, secrets: &mut Secrets) {
        if let Route::Proxy(url) = &self.network.route {
            secrets.hide_url(url.as_str());
        }
        if let Some(secret) = self.oauth.as_ref().and_then(|oauth| oauth.client_secret.as_ref()) {
            secrets.add("client_secret", secret);
        }
    }
}

impl RawAccess {
    pub fn take(section: &mut Section<'_>, origin: &Origin) -> Result<RawAccess, Error> {
        let oauth = section.section("oauth")?.map(OAuth::from_section).transpose()?;
        let cloud = Cloud::take(section, origin)?;
        if [oauth.is_some(), cloud.token.is_some(), cloud.sigv4.is_some()].into_iter().filter(|has| *has).count() > 1 {
            return Err(section.error("a peer has only one of `oauth`, `token` and `sigv4`; remove the others"));
        }
        let is_machine = oauth.as_ref().is_some_and(|oauth| oauth.flow == Flow::ClientCredentials);
        if cloud.requires_user && (is_machine || cloud.sigv4.is_some()) {
            return Err(section.error(
                "`require_user` can never be met with `sigv4` or `client_credentials`, which name no user; remove one",
            ));
        }
        Ok(RawAccess { oauth, cloud, ..RawAccess::take_network(section, origin)? }.relative_to(origin))
    }

    pub fn take_network(section: &mut Section<'_>, origin: &Origin) -> Result<RawAccess, Error> {
        let access = RawAccess {
            ca_file: section.take("ca_file")?,
            client_cert: section.take("client_cert")?,
            client_key: section.take("client_key")?,
            proxy: section.take("proxy")?,
            ..RawAccess::default()
        };
        if access.client_key.is_some() && access.client_cert.is_none() {
            return Err(section.error("`client_key` needs the `client_cert` that it is the key of"));
        }
        Ok(access.relative_to(origin))
    }

    fn relative_to(self, origin: &Origin) -> RawAccess {
        if self == RawAccess::default() {
            return self;
        }
        let directory = origin.file().and_then(Path::parent).map(Path::to_owned).unwrap_or_default();
        RawAccess { directory, ..self }
    }

    /// Whether there are settings that only a peer with an address can use.
    pub fn has_login(&self) -> bool {
        self.oauth.is_some() || self.cloud.has_credentials() || self.cloud.session_header.is_some()
    }

    pub fn requires_user(&self) -> bool {
        self.cloud.requires_user || self.tap_requires_user
    }

    pub fn without_login(&self) -> RawAccess {
        RawAccess { oauth: None, cloud: Cloud::default(), tap_requires_user: self.requires_user(), ..self.clone() }
    }

    /// The keys that are set, of those that a tap or an action on a tapped call could use.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        let RawAccess { ca_file, client_cert, client_key, proxy, oauth, cloud, tap_requires_user: _, directory: _ } =
            self;
        let keys = [
            ("ca_file", ca_file.is_some()),
            ("client_cert", client_cert.is_some()),
            ("client_key", client_key.is_some()),
            ("proxy", proxy.is_some()),
            ("oauth", oauth.is_some()),
            ("session_header", cloud.session_header.is_some()),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key))
    }

    /// Fills in variables with `expand`, and reads the files.
    pub fn resolve(
        &self,
        mut expand: impl FnMut(&str) -> Result<String, VariableError>,
    ) -> Result<Access, AddressError> {
        let mut fill = |text: &Option<String>| text.as_deref().map(&mut expand).transpose();
        let read = |key: &'static str, path: Option<String>| path.map(|path| self.read(key, &path)).transpose();
        let ca_bundle = read("ca_file", fill(&self.ca_file)?)?;
        let is_bundle = |pem: &String| Certificate::from_pem_bundle(pem.as_bytes()).is_ok_and(|all| !all.is_empty());
        if !ca_bundle.as_ref().is_none_or(is_bundle) {
            return Err(AddressError::InvalidCaBundle);
        }
        let key = read("client_key", fill(&self.client_key)?)?.unwrap_or_default();
        let identity = read("client_cert", fill(&self.client_cert)?)?.map(|chain| format!("{chain}\n{key}"));
        if identity.as_ref().is_some_and(|pem| Identity::from_pem(pem.as_bytes()).is_err()) {
            return Err(AddressError::InvalidClientCertificate);
        }
        let route = fill(&self.proxy)?.map(|proxy| route(&proxy)).transpose()?.unwrap_or_default();
        let mut oauth = self.oauth.as_ref().map(|oauth| oauth.resolve(&mut fill)).transpose()?;
        if let Some(oauth) = &mut oauth {
            oauth.private_key = read("private_key", oauth.private_key.take())?;
        }
        let cloud = self.cloud.resolve(&self.directory, expand)?;
        Ok(Access { network: Network { ca_bundle, identity, route }, oauth, cloud })
    }

    fn read(&self, key: &'static str, path: &str) -> Result<String, AddressError> {
        // The error for a missing file would quote the key material.
        if path.contains("-----BEGIN") || path.contains('\n') {
            return Err(AddressError::PemInPlaceOfPath { key });
        }
        read_text(&self.directory.join(path)).map_err(|cause| AddressError::UnreadableFile { key, cause })
    }
}

fn route(proxy: &str) -> Result<Route, AddressError> {
    let is_known = |url: &Url| matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h") && url.has_host();
    match proxy {
        "" => Ok(Route::FromEnvironment),
        "none" => Ok(Route::Direct),
        _ => Url::parse(proxy).ok().filter(is_known).map(Route::Proxy).ok_or(AddressError::InvalidProxy),
    }
}
