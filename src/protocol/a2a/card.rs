//! An A2A peer's card, in the shape of either version or of both at once.

use serde_json::Value;
use url::Url;

use super::Op;
use crate::config::{Binding, Version};
use crate::protocol::jsonrpc;

/// One way to reach the peer, as the card states it.
pub struct AdvertisedInterface<'a> {
    pub url: &'a str,
    pub binding: &'a str,
    pub version: &'a str,
    pub(super) tenant: Option<&'a str>,
}

impl AdvertisedInterface<'_> {
    pub(super) fn describe(&self) -> String {
        format!(
            "{} {} at {}",
            Binding::of(self.binding).map_or(self.binding, |binding| binding.title()),
            self.version,
            self.url
        )
    }
}

pub struct Skill<'a> {
    pub id: &'a str,
    pub description: &'a str,
    pub examples: Vec<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApiKeyLocation {
    Header(String),
    Query(String),
    Cookie(String),
}

/// Why a document is no card.
#[derive(Debug, thiserror::Error)]
pub enum CardError {
    #[error(transparent)]
    Document(#[from] jsonrpc::DocumentError),
    #[error("it is not a JSON object")]
    NotObject,
    #[error("it has neither `supportedInterfaces` with a `url`, nor a `url`")]
    NoInterface,
}

#[derive(Debug)]
pub struct Card(pub(super) Value);

impl Card {
    pub fn parse(json: &str) -> Result<Card, CardError> {
        let value = jsonrpc::parse_document(json)?;
        if !value.is_object() {
            return Err(CardError::NotObject);
        }
        let card = Card(value);
        if card.advertised_interfaces().is_empty() { Err(CardError::NoInterface) } else { Ok(card) }
    }

    pub fn json(&self) -> &Value {
        &self.0
    }

    /// A text field of the card, such as its name, version or description.
    pub fn text(&self, field: &str) -> &str {
        self.0[field].as_str().unwrap_or_default()
    }

    /// The card's interfaces, the preferred one first.
    pub fn advertised_interfaces(&self) -> Vec<AdvertisedInterface<'_>> {
        let old_version = self.0["protocolVersion"].as_str().unwrap_or("0.3");
        let all = items(&self.0["supportedInterfaces"]).map(|entry| (entry, "1.0"));
        let all = all.chain(
            [&self.0].into_iter().chain(items(&self.0["additionalInterfaces"])).map(|entry| (entry, old_version)),
        );
        let mut offers: Vec<AdvertisedInterface<'_>> = Vec::new();
        for (entry, version) in all {
            let text = |name: &str| entry[name].as_str().filter(|text| !text.is_empty());
            let binding = ["protocolBinding", "preferredTransport", "transport"].into_iter().find_map(text);
            let binding = binding.unwrap_or("JSONRPC");
            let version = text("protocolVersion").unwrap_or(version);
            let is_new = |url: &&str| {
                !offers.iter().any(|offer| {
                    (offer.url, offer.binding) == (*url, binding) && Version::of(offer.version) == Version::of(version)
                })
            };
            if let Some(url) = text("url").filter(is_new) {
                offers.push(AdvertisedInterface { url, binding, version, tenant: text("tenant") });
            }
        }
        offers
    }

    pub fn supports_streaming(&self) -> bool {
        self.0["capabilities"]["streaming"] == true
    }

    pub fn supports_push(&self) -> bool {
        self.0["capabilities"]["pushNotifications"] == true
    }

    pub fn has_extended(&self) -> bool {
        self.0["capabilities"]["extendedAgentCard"] == true || self.0["supportsAuthenticatedExtendedCard"] == true
    }

    pub fn skills(&self) -> Vec<Skill<'_>> {
        let skill = |skill| {
            let [id, name, description] =
                ["id", "name", "description"].map(|field| Value::get(skill, field).and_then(Value::as_str));
            let examples = items(&skill["examples"]).filter_map(Value::as_str).collect();
            Some(Skill { id: id.or(name)?, description: description.or(name).unwrap_or_default(), examples })
        };
        items(&self.0["skills"]).filter_map(skill).collect()
    }

    /// Everything but the card's skills, as labels and lines for display.
    pub fn summary(&self) -> Vec<(&'static str, String)> {
        let offers = self.advertised_interfaces().into_iter().filter(|offer| offer.binding != Binding::Acp.name());
        let offers = offers.map(|offer| ("interface", offer.describe()));
        let capabilities = [
            (self.supports_streaming(), "streaming"),
            (self.supports_push(), "push notifications"),
            (self.has_extended(), "extended card"),
        ];
        let capabilities: Vec<&str> = capabilities.into_iter().filter_map(|(has, name)| has.then_some(name)).collect();
        let extensions = items(&self.0["capabilities"]["extensions"]).filter_map(|extension| {
            Some((
                "extension",
                format!(
                    "{}{}",
                    extension["uri"].as_str()?,
                    if extension["required"] == true { " (required)" } else { "" }
                ),
            ))
        });
        let modes = |name: &str| items(&self.0[name]).filter_map(Value::as_str).collect::<Vec<&str>>().join(", ");
        let schemes = self.schemes().map(|(name, kind, scheme)| {
            let detail = [key_location(scheme), scheme["name"].as_str(), scheme["scheme"].as_str()];
            (
                "security",
                format!(
                    "{name}: {}",
                    [Some(kind)].into_iter().chain(detail).flatten().collect::<Vec<&str>>().join(" ")
                ),
            )
        });
        let requirements = items(&self.0["securityRequirements"])
            .map(|requirement| &requirement["schemes"])
            .chain(items(&self.0["security"]));
        let mut requirements: Vec<String> = requirements
            .filter_map(Value::as_object)
            .map(|all| all.keys().cloned().collect::<Vec<String>>().join(" and "))
            .collect();
        requirements.dedup();
        let lines = offers
            .chain([("can do", if capabilities.is_empty() { "polling only".into() } else { capabilities.join(", ") })])
            .chain(extensions)
            .chain([("takes", modes("defaultInputModes")), ("gives", modes("defaultOutputModes"))])
            .chain(schemes)
            .chain([("requires", requirements.join(", or "))]);
        lines.filter(|(_, text)| !text.is_empty()).collect()
    }

    /// Where the card's first API key scheme wants the key.
    pub fn api_key_location(&self) -> Option<ApiKeyLocation> {
        let (.., scheme) = self.schemes().find(|(_, kind, _)| *kind == "API key")?;
        let name = scheme["name"].as_str()?.to_owned();
        Some(match key_location(scheme) {
            Some("query") => ApiKeyLocation::Query(name),
            Some("cookie") => ApiKeyLocation::Cookie(name),
            _ => ApiKeyLocation::Header(name),
        })
    }

    /// Each security scheme's name, kind and fields.
    fn schemes(&self) -> impl Iterator<Item = (&str, &'static str, &Value)> {
        const KINDS: [(&str, &str); 6] = [
            ("apikey", "API key"),
            ("http", "HTTP"),
            ("oauth", "OAuth 2"),
            ("openid", "OpenID Connect"),
            ("mtls", "mutual TLS"),
            ("mutual", "mutual TLS"),
        ];
        self.0["securitySchemes"].as_object().into_iter().flatten().map(|(name, scheme)| {
            let keyed = scheme.as_object().into_iter().flatten().find(|(key, _)| key.ends_with("SecurityScheme"));
            // The JavaScript SDK leaks the third form, which is its internal one.
            let (tag, fields) = (keyed.map(|(key, fields)| (key.as_str(), fields)))
                .or(scheme["type"].as_str().map(|tag| (tag, scheme)))
                .unwrap_or((scheme["scheme"]["$case"].as_str().unwrap_or_default(), &scheme["scheme"]["value"]));
            let kind = KINDS.iter().find(|(prefix, _)| tag.to_lowercase().starts_with(prefix));
            (name.as_str(), kind.map_or("unknown", |(_, kind)| kind), fields)
        })
    }
}

fn key_location(scheme: &Value) -> Option<&str> {
    scheme["location"].as_str().or(scheme["in"].as_str())
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Where to look for the card of a peer at this URL, the likeliest place first.
pub fn card_urls(url: &Url) -> Vec<Url> {
    if url.path().ends_with(".json") {
        return vec![url.clone()];
    }
    let mut urls: Vec<Url> = Vec::new();
    for file in [Op::Card.route(Version::V1_0).1, ".well-known/agent.json"] {
        for base in [url.path().trim_end_matches('/'), ""] {
            let mut card = url.clone();
            card.set_path(&format!("{base}/{file}"));
            if !urls.contains(&card) {
                urls.push(card);
            }
        }
    }
    urls
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub const HYBRID: &str = r#"{ "name": "a", "url": "http://a/old", "protocolVersion": "0.3.0", "n": 1.50,
        "provider": {"url": "http://maker"}, "supportedInterfaces": [
            {"url": "a:50051", "protocolBinding": "GRPC", "protocolVersion": "1.0"},
            {"url": "/rest", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0", "tenant": "t"}] }"#;

    #[test]
    fn a_key_is_placed_by_any_form_of_its_scheme() {
        for scheme in [
            r#"{"apiKeySecurityScheme": {"name": "k", "location": "query"}}"#,
            r#"{"type": "apiKey", "name": "k", "in": "query"}"#,
            r#"{"scheme": {"$case": "apiKeySecurityScheme", "value": {"name": "k", "location": "query"}}}"#,
        ] {
            let card = Card::parse(&format!(r#"{{"url": "http://a", "securitySchemes": {{"s": {scheme}}}}}"#)).unwrap();
            assert_eq!(card.api_key_location(), Some(ApiKeyLocation::Query("k".into())));
        }
    }

    #[test]
    fn millions_of_values_are_refused_whoever_reads_them() {
        let json = format!(r#"{{"url": "http://a", "agents": [{}0]}}"#, "0,".repeat(1_000_000));
        let of_card = Card::parse(&json).unwrap_err().to_string();
        for problem in [of_card, Card::of_manifests(&json, "http://a").unwrap_err().to_string()] {
            assert!(problem.contains("limit of 2,000,000"));
        }
    }
}
