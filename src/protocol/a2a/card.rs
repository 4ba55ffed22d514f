//! An agent's card, in the shape of either version or of both at once.

use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use super::{Dialect, Op, ParsedRequest};
use crate::config::peer::hosts::is_loopback;
use crate::config::{Binding, Version};
use crate::protocol::acp::manifest;
use crate::protocol::jsonrpc;
use crate::util::json::check_token_limit;
use crate::util::text::excerpt;

/// Where requests go, and in which dialect.
#[derive(Clone, Debug)]
pub struct Interface {
    pub url: Url,
    pub dialect: Dialect,
    pub tenant: Option<String>,
}

impl Interface {
    pub fn of_acp(url: Url) -> Interface {
        Interface { url, dialect: Dialect::ACP, tenant: None }
    }

    /// The interface that a client's own request went to.
    pub fn of(asking: &ParsedRequest<'_>, url: &Url) -> Interface {
        let mut base = url.clone();
        let route = ["POST", "GET"].into_iter().find_map(|method| super::parse_request::route(method, url.path()));
        if let Some((.., path)) = route.filter(|_| asking.dialect.binding == Binding::Rest) {
            let is_operations = |name: &str| OPERATION_PARAMETERS.contains(&&*name.to_lowercase().replace('_', ""));
            if url.query_pairs().any(|(name, _)| is_operations(&name)) {
                base.set_query(None);
                for (name, value) in url.query_pairs().filter(|(name, _)| !is_operations(name)) {
                    base.query_pairs_mut().append_pair(&name, &value);
                }
            }
            base.set_path(if asking.dialect.version == Version::V0_3 { path.trim_end_matches("/v1") } else { path });
        }
        let params: Value = serde_json::from_str(asking.json).unwrap_or_default();
        let tenant =
            params["tenant"].as_str().filter(|it| !it.is_empty() && asking.dialect.binding == Binding::JsonRpc);
        Interface { url: base, dialect: asking.dialect, tenant: tenant.map(str::to_owned) }
    }
}

/// The query parameters of HTTP+JSON that belong to one request, in lower case and without underscores.
const OPERATION_PARAMETERS: [&str; 7] =
    ["contextid", "historylength", "includeartifacts", "pagesize", "pagetoken", "status", "statustimestampafter"];

/// One way to reach the agent, as the card words it.
pub struct AdvertisedInterface<'a> {
    pub url: &'a str,
    pub binding: &'a str,
    pub version: &'a str,
    tenant: Option<&'a str>,
}

impl AdvertisedInterface<'_> {
    fn describe(&self) -> String {
        format!("{} {} at {}", Binding::of(self.binding).map_or(self.binding, |it| it.title()), self.version, self.url)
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

#[derive(Debug)]
pub struct Card(Value);

impl Card {
    /// The error says what is wrong with it.
    pub fn parse(json: &str) -> Result<Card, String> {
        check_token_limit(json)?;
        let card = match serde_json::from_str(json.trim_start_matches('\u{feff}')) {
            Ok(card @ Value::Object(_)) => Card(card),
            Ok(_) => return Err("it is not a JSON object".into()),
            Err(error) => return Err(format!("it is not JSON ({error}); it begins `{}`", excerpt(json))),
        };
        if card.advertised_interfaces().is_empty() {
            Err("it has neither `supportedInterfaces` with a `url`, nor a `url`".into())
        } else {
            Ok(card)
        }
    }

    /// What stands in for the card of the ACP server at `url`.
    pub fn of_manifests(json: &str, url: &str) -> Result<Card, String> {
        check_token_limit(json)?;
        manifest::card(json, url).map(Card)
    }

    /// The names of its agents, if it stands in for an ACP server's card.
    pub fn agents(&self) -> Vec<&str> {
        let is_acp = self.0["supportedInterfaces"][0]["protocolBinding"] == Binding::Acp.name();
        items(&self.0["agents"]).filter(|_| is_acp).filter_map(|it| it["name"].as_str()).collect()
    }

    pub fn json(&self) -> &Value {
        &self.0
    }

    /// Its name, its own version or its description.
    pub fn text(&self, member: &str) -> &str {
        self.0[member].as_str().unwrap_or_default()
    }

    /// Its interfaces, the preferred one first.
    pub fn advertised_interfaces(&self) -> Vec<AdvertisedInterface<'_>> {
        let old_version = self.0["protocolVersion"].as_str().unwrap_or("0.3");
        let all = items(&self.0["supportedInterfaces"]).map(|it| (it, "1.0"));
        let all =
            all.chain([&self.0].into_iter().chain(items(&self.0["additionalInterfaces"])).map(|it| (it, old_version)));
        let mut offers: Vec<AdvertisedInterface<'_>> = Vec::new();
        for (it, version) in all {
            let text = |name: &str| it[name].as_str().filter(|text| !text.is_empty());
            let binding = ["protocolBinding", "preferredTransport", "transport"].into_iter().find_map(text);
            let (binding, version) = (binding.unwrap_or("JSONRPC"), text("protocolVersion").unwrap_or(version));
            let is_new = |url: &&str| {
                !offers.iter().any(|it| {
                    (it.url, it.binding) == (*url, binding) && Version::of(it.version) == Version::of(version)
                })
            };
            offers.extend(text("url").filter(is_new).map(|url| AdvertisedInterface {
                url,
                binding,
                version,
                tenant: text("tenant"),
            }));
        }
        offers
    }

    /// The first interface that both sides speak. A pinned version is used even where the card is
    /// silent about it, since servers answer in 0.3 without saying so.
    pub fn choose(&self, from: &Url, version: Option<Version>, binding: Option<Binding>) -> Result<Interface, String> {
        self.choose_among(from, version, binding, |_| true)
    }

    /// The same, of the interfaces that `fit`.
    pub fn choose_among(
        &self,
        from: &Url,
        version: Option<Version>,
        binding: Option<Binding>,
        fit: impl Fn(&Interface) -> bool,
    ) -> Result<Interface, String> {
        let offers = self.advertised_interfaces();
        let spoken = offers.iter().filter_map(|offer| {
            let dialect = Dialect { version: Version::of(offer.version)?, binding: Binding::of(offer.binding)? };
            let url = match dialect.binding {
                // 0.3's gRPC is another service, with other messages.
                Binding::Grpc if dialect != Dialect::GRPC || version == Some(Version::V0_3) => return None,
                Binding::Grpc => grpc_url(offer.url, from)?,
                _ => reachable(from.join(offer.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?, from),
            };
            Some(Interface { url, dialect, tenant: offer.tenant.map(str::to_owned) }).filter(&fit)
        });
        let spoken: Vec<Interface> = spoken.filter(|it| binding.is_none_or(|pin| it.dialect.binding == pin)).collect();
        let chosen = spoken.iter().find(|it| version.is_none_or(|pin| it.dialect.version == pin)).or(spoken.first());
        let mut chosen = chosen.cloned().ok_or_else(|| {
            let offered = offers.iter().map(AdvertisedInterface::describe);
            let wanted = match binding {
                None => "gRPC in 1.0, or else JSON-RPC or HTTP+JSON, in 1.0 or 0.3, at an http(s) URL".into(),
                Some(Binding::Grpc) => "gRPC (the config's `binding`), in 1.0, at a host and a port".into(),
                Some(pin) => format!("{} (the config's `binding`), in 1.0 or 0.3, at an http(s) URL", pin.title()),
            };
            let offered = crate::util::text::truncate(&offered.collect::<Vec<String>>().join(", "), 300);
            format!("its card offers {offered}, and indoubt needs {wanted}")
        })?;
        chosen.dialect.version = version.unwrap_or(chosen.dialect.version);
        chosen.tenant.take_if(|_| chosen.dialect.version == Version::V0_3);
        Ok(chosen)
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
        let skill = |it| {
            let [id, name, description] =
                ["id", "name", "description"].map(|member| Value::get(it, member).and_then(Value::as_str));
            let examples = items(&it["examples"]).filter_map(Value::as_str).collect();
            Some(Skill { id: id.or(name)?, description: description.or(name).unwrap_or_default(), examples })
        };
        items(&self.0["skills"]).filter_map(skill).collect()
    }

    /// Everything but its skills, as labels and lines for a person.
    pub fn summary(&self) -> Vec<(&'static str, String)> {
        let offers = self.advertised_interfaces().into_iter().filter(|it| it.binding != Binding::Acp.name());
        let offers = offers.map(|it| ("interface", it.describe()));
        let abilities = [
            (self.supports_streaming(), "streaming"),
            (self.supports_push(), "push notifications"),
            (self.has_extended(), "extended card"),
        ];
        let abilities: Vec<&str> = abilities.into_iter().filter_map(|(has, name)| has.then_some(name)).collect();
        let extensions = items(&self.0["capabilities"]["extensions"]).filter_map(|it| {
            Some((
                "extension",
                format!("{}{}", it["uri"].as_str()?, if it["required"] == true { " (required)" } else { "" }),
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
        let requirements =
            items(&self.0["securityRequirements"]).map(|it| &it["schemes"]).chain(items(&self.0["security"]));
        let mut requirements: Vec<String> = requirements
            .filter_map(Value::as_object)
            .map(|all| all.keys().cloned().collect::<Vec<String>>().join(" and "))
            .collect();
        requirements.dedup();
        let facts = offers
            .chain([("can do", if abilities.is_empty() { "polling only".into() } else { abilities.join(", ") })])
            .chain(extensions)
            .chain([("takes", modes("defaultInputModes")), ("gives", modes("defaultOutputModes"))])
            .chain(schemes)
            .chain([("requires", requirements.join(", or "))]);
        facts.filter(|(_, text)| !text.is_empty()).collect()
    }

    /// Where its first scheme for API keys wants one.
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
            // The third form is one that the JavaScript SDK lets slip.
            let (tag, fields) = (keyed.map(|(key, fields)| (key.as_str(), fields)))
                .or(scheme["type"].as_str().map(|tag| (tag, scheme)))
                .unwrap_or((scheme["scheme"]["$case"].as_str().unwrap_or_default(), &scheme["scheme"]["value"]));
            let kind = KINDS.iter().find(|(prefix, _)| tag.to_lowercase().starts_with(prefix));
            (name.as_str(), kind.map_or("unknown", |(_, kind)| kind), fields)
        })
    }
}

/// Many a card names the address that its server binds to, which from here is nothing or another server.
pub fn reachable(url: Url, from: &Url) -> Url {
    let is_wildcard = matches!(url.host_str(), Some("0.0.0.0" | "[::]"));
    if !is_wildcard && (!is_loopback(&url) || is_loopback(from)) {
        return url;
    }
    let mut moved = from.clone();
    moved.set_path(url.path());
    moved.set_query(url.query());
    moved
}

/// Where a gRPC interface is. A bare `host:port` has TLS, unless the card itself came from that host without.
fn grpc_url(target: &str, from: &Url) -> Option<Url> {
    let (scheme, address) = target.split_once("://").unwrap_or(("grpc", target));
    let at = |scheme: &str| Url::parse(&format!("{scheme}://{}", address.trim_start_matches('/'))).ok();
    let named = at("https").filter(|_| !target.starts_with('/'))?;
    let is_wildcard = matches!(named.host_str(), Some("0.0.0.0" | "[::]"));
    let is_moved = is_wildcard || (is_loopback(&named) && !is_loopback(from));
    let is_cards_host = is_moved || named.host() == from.host() || (is_loopback(&named) && is_loopback(from));
    let mut url = at(match scheme {
        "http" | "https" => scheme,
        "grpc" | "dns" if is_cards_host => from.scheme(),
        "grpc" | "dns" | "grpcs" => "https",
        _ => return None,
    })?;
    if is_moved {
        url.set_host(from.host_str()).ok()?;
    }
    url.origin().ascii_serialization().parse().ok()
}

fn key_location(scheme: &Value) -> Option<&str> {
    scheme["location"].as_str().or(scheme["in"].as_str())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Where to look for the card of an agent at this URL, the likeliest place first.
pub fn card_urls(url: &Url) -> Vec<Url> {
    if url.path().ends_with(".json") {
        return vec![url.clone()];
    }
    let mut urls: Vec<Url> = Vec::new();
    for file in [Op::Card.route(Version::V1_0).1, ".well-known/agent.json"] {
        for base in [url.path().trim_end_matches('/'), ""] {
            let mut card = url.clone();
            card.set_path(&format!("{base}/{file}"));
            urls.extend(Some(card).filter(|card| !urls.contains(card)));
        }
    }
    urls
}

impl Card {
    /// A card, or the answer that holds one, without its gRPC interfaces. `None` if it has none.
    pub fn without_grpc(text: &str) -> Option<String> {
        let is_grpc = |holder: &Value| {
            let mut bindings = ["protocolBinding", "transport", "preferredTransport"].into_iter();
            bindings.any(|name| holder[name].as_str().is_some_and(|binding| binding.eq_ignore_ascii_case("grpc")))
        };
        let mut answer: Value = crate::util::json::parse_bounded(text.trim_start_matches('\u{feff}')).ok()?;
        let card = if answer["result"].is_object() { &mut answer["result"] } else { &mut answer };
        let mut has_changed = false;
        for name in ["supportedInterfaces", "additionalInterfaces"] {
            if let Some(interfaces) = card.get_mut(name).and_then(Value::as_array_mut) {
                has_changed |= interfaces.iter().any(is_grpc);
                interfaces.retain(|interface| !is_grpc(interface));
            }
        }
        // In 0.3 the card itself names the preferred interface, so the next one takes its place.
        if is_grpc(card) {
            let next = card["additionalInterfaces"][0].clone();
            card["url"] = next["url"].as_str().unwrap_or("/").into();
            card["preferredTransport"] = next["transport"].as_str().unwrap_or("JSONRPC").into();
            has_changed = true;
        }
        has_changed.then(|| answer.to_string())
    }
}

/// Replaces the URL of each HTTP interface in a card, or in the answer that holds one, and no other byte.
pub fn rewrite_urls(text: &str, mut rewrite: impl FnMut(&str) -> Option<String>) -> String {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Holder<'a> {
        #[serde(borrow)]
        url: Option<&'a RawValue>,
        #[serde(borrow)]
        result: Option<&'a RawValue>,
        #[serde(borrow, default)]
        supported_interfaces: Option<Vec<&'a RawValue>>,
        #[serde(borrow, default)]
        additional_interfaces: Option<Vec<&'a RawValue>>,
        protocol_binding: Option<String>,
        preferred_transport: Option<String>,
        transport: Option<String>,
    }
    let read = |json| jsonrpc::object::<Holder<'_>>(json).unwrap_or_default();
    let mut card = read(text.trim_start_matches('\u{feff}').trim_start());
    card = card.result.map_or(card, |result| read(result.get()));
    let inner = [&card.supported_interfaces, &card.additional_interfaces].into_iter().flatten().flatten();
    let inner: Vec<Holder<'_>> = inner.map(|interface| read(interface.get())).collect();

    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    for holder in inner.iter().chain([&card]) {
        let mut bindings =
            [&holder.protocol_binding, &holder.preferred_transport, &holder.transport].into_iter().flatten();
        if let Some(raw) = holder.url.filter(|_| bindings.all(|binding| !binding.eq_ignore_ascii_case("grpc")))
            && let Some(url) = jsonrpc::text(Some(raw)).and_then(|url| rewrite(&url))
        {
            let at = raw.get().as_ptr().addr() - text.as_ptr().addr();
            edits.push((at..at + raw.get().len(), Value::from(url).to_string()));
        }
    }
    edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    let mut text = text.to_owned();
    edits.into_iter().for_each(|(range, url)| text.replace_range(range, &url));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    const HYBRID: &str = r#"{ "name": "a", "url": "http://a/old", "protocolVersion": "0.3.0", "n": 1.50,
        "provider": {"url": "http://maker"}, "supportedInterfaces": [
            {"url": "a:50051", "protocolBinding": "GRPC", "protocolVersion": "1.0"},
            {"url": "/rest", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0", "tenant": "t"}] }"#;

    #[test]
    fn the_first_shared_interface_is_chosen_unless_one_is_pinned() {
        let (card, from) = (Card::parse(HYBRID).unwrap(), Url::parse("http://a/card.json").unwrap());
        let choose =
            |version, binding| card.choose(&from, version, binding).map(|it| format!("{} {}", it.dialect, it.url));
        assert_eq!(choose(None, None).unwrap(), "A2A 1.0 over gRPC http://a:50051/");
        assert_eq!(choose(None, Some(Binding::Rest)).unwrap(), "A2A 1.0 over HTTP+JSON http://a/rest");
        assert_eq!(choose(Some(Version::V0_3), None).unwrap(), "A2A 0.3 over JSON-RPC http://a/old");
        assert_eq!(choose(Some(Version::V0_3), Some(Binding::Rest)).unwrap(), "A2A 0.3 over HTTP+JSON http://a/rest");
    }

    #[test]
    fn a_bare_grpc_address_is_plaintext_only_where_its_card_was() {
        for (named, from, chosen) in [
            ("a:50051", "https://a/card", "https://a:50051/"),
            ("b:50051", "http://a/card", "https://b:50051/"),
            ("a:443", "http://a/card", "http://a:443/"),
            ("dns:///b", "https://a/card", "https://b/"),
            ("localhost:9", "http://127.0.0.1:7/card", "http://localhost:9/"),
            ("localhost:9", "https://a/card", "https://a:9/"),
            ("[::]:9", "http://a/card", "http://a:9/"),
            ("http://me:pw@b:9/path?q", "https://a/card", "http://b:9/"),
        ] {
            assert_eq!(grpc_url(named, &from.parse().unwrap()).unwrap().as_str(), chosen);
        }
        assert_eq!(grpc_url("unix:///run/a", &"http://a".parse().unwrap()), None);
    }

    #[test]
    fn an_address_that_only_the_agent_can_use_gives_way_to_that_of_its_card() {
        for (named, from, chosen) in [
            ("http://0.0.0.0:80/rpc", "http://127.0.0.1:7/card.json?v=1", "http://127.0.0.1:7/rpc"),
            ("http://localhost:9/rpc", "https://a/card.json", "https://a/rpc"),
            ("http://localhost:9/rpc", "http://127.0.0.1:7/card.json", "http://localhost:9/rpc"),
            ("http://b/rpc", "https://a/card.json", "http://b/rpc"),
        ] {
            let card = Card::parse(&format!(r#"{{"url": "{named}"}}"#)).unwrap();
            assert_eq!(card.choose(&from.parse().unwrap(), None, None).unwrap().url.as_str(), chosen);
        }
    }

    #[test]
    fn a_rewrite_changes_the_urls_of_both_shapes_and_no_other_byte() {
        let rewritten = rewrite_urls(HYBRID, |url| Some(format!("tap:{url}")));
        assert_eq!(rewritten, HYBRID.replace("http://a/old", "tap:http://a/old").replace("/rest", "tap:/rest"));
        assert_eq!(rewrite_urls("<html>", |_| Some("x".into())), "<html>");
    }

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
        for card in [Card::parse(&json), Card::of_manifests(&json, "http://a")] {
            assert!(card.is_err_and(|problem| problem.contains("limit of 2,000,000")));
        }
    }
}
