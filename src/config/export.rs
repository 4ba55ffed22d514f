//! What leaves the machine: the user's rules for masking, and the collector that sessions stream to.

use std::collections::BTreeMap;

use regex::Regex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;
use wildmatch::WildMatch;

use super::clients::VariableError;
use super::peer::address::expand;
use super::{Error, InvalidValue, Section};
use crate::secrets::{MaskRules, redact};

pub(super) fn mask_rules(mut section: Section<'_>) -> Result<MaskRules, Error> {
    let names: Vec<String> = section.take("names")?.unwrap_or_default();
    let names = names.iter().map(|glob| WildMatch::new_case_insensitive(glob)).collect();
    let compile = |texts: Vec<String>| texts.iter().map(|text| parse_pattern(text)).collect::<Result<_, _>>();
    let patterns = section.take_with("patterns", compile)?.unwrap_or_default();
    section.finish()?;
    Ok(MaskRules { names, patterns })
}

/// The pattern is not quoted in the error, because it may be the very secret that is to be masked.
pub fn parse_pattern(text: &str) -> Result<Regex, InvalidValue> {
    Regex::new(text).map_err(|error| {
        let cause = error.to_string().lines().next_back().unwrap_or_default().replace("error: ", "");
        InvalidValue::Pattern { cause }
    })
}

/// The `[otlp]` table as it was written. It may hold credentials, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Otlp {
    endpoint: Option<String>,
    headers: BTreeMap<String, String>,
}

/// A collector, ready for use.
pub struct Collector {
    pub url: Url,
    pub headers: HeaderMap,
}

/// Why the `[otlp]` table gives no usable collector.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CollectorError {
    #[error("`otlp.endpoint`: {0}")]
    EndpointVariable(VariableError),
    #[error("`otlp.endpoint`: {0}")]
    Endpoint(InvalidValue),
    #[error("the header `{header}` in `otlp.headers` {cause}")]
    HeaderVariable { header: String, cause: VariableError },
    #[error("the header `{header}` in `otlp.headers` has a character that HTTP forbids")]
    HeaderValue { header: String },
    #[error("the header `{header}` in `otlp.headers` has a name that HTTP forbids")]
    HeaderName { header: String },
}

impl Otlp {
    pub(super) fn from_section(mut section: Section<'_>) -> Result<Otlp, Error> {
        let check = |text: String| if text.contains("${") { Ok(text) } else { traces_url(&text).map(|_| text) };
        let endpoint = section.take_with("endpoint", check)?;
        let headers = section.take("headers")?.unwrap_or_default();
        section.finish()?;
        Ok(Otlp { endpoint, headers })
    }

    /// The collector to stream to, if there is one: the one that was `given`, or else the config's.
    pub fn collector(&self, given: Option<&Url>) -> Result<Option<Collector>, CollectorError> {
        let configured = self.endpoint.as_deref().map(|text| {
            traces_url(&expand(text).map_err(CollectorError::EndpointVariable)?).map_err(CollectorError::Endpoint)
        });
        let url = match (given, configured.clone()) {
            (Some(given), _) => given.clone(),
            (None, Some(configured)) => configured?,
            (None, None) => return Ok(None),
        };
        // The configured collector's credentials must not go to another one.
        let is_configured =
            configured.is_none_or(|configured| configured.is_ok_and(|configured| configured.origin() == url.origin()));
        let headers = if is_configured {
            self.headers.iter().map(|(name, value)| collector_header(name, value)).collect::<Result<_, _>>()?
        } else {
            HeaderMap::new()
        };
        Ok(Some(Collector { url, headers }))
    }
}

fn collector_header(name: &str, template: &str) -> Result<(HeaderName, HeaderValue), CollectorError> {
    let header = || redact::word(name);
    let value = expand(template).map_err(|cause| CollectorError::HeaderVariable { header: header(), cause })?;
    let mut value = HeaderValue::try_from(value).map_err(|_| CollectorError::HeaderValue { header: header() })?;
    value.set_sensitive(true);
    Ok((HeaderName::try_from(name).map_err(|_| CollectorError::HeaderName { header: header() })?, value))
}

/// Where a collector takes traces. The text is not quoted in the error, because it may hold a credential.
pub fn traces_url(text: &str) -> Result<Url, InvalidValue> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.ok_or(InvalidValue::CollectorUrl)?;
    if !url.path().trim_end_matches('/').ends_with("/traces") {
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
    }
    Ok(url)
}
