//! Chooses where requests to a peer go, from its card or from a client's own request.

use serde_json::Value;
use url::Url;

use super::card::{AdvertisedInterface, Card};
use super::{Dialect, ParsedRequest};
use crate::config::peer::hosts::is_loopback;
use crate::config::{Binding, Version};
use crate::util::json::parse_bounded;

/// Where requests go, and in which dialect.
#[derive(Clone, Debug)]
pub struct Interface {
    pub url: Url,
    pub dialect: Dialect,
    pub tenant: Option<String>,
}

impl Interface {
    /// The interface that a client's own request went to.
    pub fn of(request: &ParsedRequest<'_>, url: &Url) -> Interface {
        let mut base = url.clone();
        let route = ["POST", "GET"].into_iter().find_map(|method| super::parse_request::route(method, url.path()));
        if request.dialect.binding == Binding::Rest
            && let Some((.., path)) = route
        {
            let is_operation_parameter =
                |name: &str| OPERATION_PARAMETERS.contains(&&*name.to_lowercase().replace('_', ""));
            if url.query_pairs().any(|(name, _)| is_operation_parameter(&name)) {
                base.set_query(None);
                for (name, value) in url.query_pairs().filter(|(name, _)| !is_operation_parameter(name)) {
                    base.query_pairs_mut().append_pair(&name, &value);
                }
            }
            base.set_path(if request.dialect.version == Version::V0_3 { path.trim_end_matches("/v1") } else { path });
        }
        let params: Value = parse_bounded(request.json).unwrap_or_default();
        let tenant = params["tenant"]
            .as_str()
            .filter(|tenant| !tenant.is_empty() && request.dialect.binding == Binding::JsonRpc);
        Interface { url: base, dialect: request.dialect, tenant: tenant.map(str::to_owned) }
    }
}

/// The query parameters of HTTP+JSON that belong to one request, in lower case and without underscores.
const OPERATION_PARAMETERS: [&str; 7] =
    ["contextid", "historylength", "includeartifacts", "pagesize", "pagetoken", "status", "statustimestampafter"];

/// A card offers no interface that indoubt and the config allow.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its card offers {offered}, and indoubt needs {wanted}")]
pub struct NoUsableInterface {
    offered: String,
    wanted: String,
}

impl Card {
    /// The first interface that both sides speak. A pinned version is used even where the card is
    /// silent about it, since servers answer in 0.3 without saying so.
    pub fn choose(
        &self,
        from: &Url,
        version: Option<Version>,
        binding: Option<Binding>,
    ) -> Result<Interface, NoUsableInterface> {
        self.choose_among(from, version, binding, |_| true)
    }

    /// Like `choose`, but only among the interfaces that `fit` accepts.
    pub fn choose_among(
        &self,
        from: &Url,
        version: Option<Version>,
        binding: Option<Binding>,
        fit: impl Fn(&Interface) -> bool,
    ) -> Result<Interface, NoUsableInterface> {
        let offers = self.advertised_interfaces();
        let supported = offers.iter().filter_map(|offer| {
            let dialect = Dialect { version: Version::of(offer.version)?, binding: Binding::of(offer.binding)? };
            let url = match dialect.binding {
                // 0.3's gRPC is another service, with other messages.
                Binding::Grpc if dialect != Dialect::GRPC || version == Some(Version::V0_3) => return None,
                Binding::Grpc => grpc_url(offer.url, from)?,
                _ => reachable(from.join(offer.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?, from),
            };
            Some(Interface { url, dialect, tenant: offer.tenant.map(str::to_owned) }).filter(&fit)
        });
        let supported: Vec<Interface> =
            supported.filter(|interface| binding.is_none_or(|pin| interface.dialect.binding == pin)).collect();
        let chosen = supported
            .iter()
            .find(|interface| version.is_none_or(|pin| interface.dialect.version == pin))
            .or(supported.first());
        let mut chosen = chosen.cloned().ok_or_else(|| {
            let offered = offers.iter().map(AdvertisedInterface::describe);
            let wanted = match binding {
                None => "gRPC in 1.0, or else JSON-RPC or HTTP+JSON, in 1.0 or 0.3, at an http(s) URL".into(),
                Some(Binding::Grpc) => "gRPC (the config's `binding`), in 1.0, at a host and a port".into(),
                Some(pin) => format!("{} (the config's `binding`), in 1.0 or 0.3, at an http(s) URL", pin.title()),
            };
            let offered = crate::util::text::truncate(&offered.collect::<Vec<String>>().join(", "), 300);
            NoUsableInterface { offered, wanted }
        })?;
        chosen.dialect.version = version.unwrap_or(chosen.dialect.version);
        if chosen.dialect.version == Version::V0_3 {
            chosen.tenant = None;
        }
        Ok(chosen)
    }
}

/// Moves a wildcard or loopback URL to the card's own origin. Many cards name the address that their server binds to,
/// which from here is nothing or another server.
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
    if target.starts_with('/') {
        return None;
    }
    let named = at("https")?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::a2a::card::tests::HYBRID;

    #[test]
    fn the_first_shared_interface_is_chosen_unless_one_is_pinned() {
        let (card, from) = (Card::parse(HYBRID).unwrap(), Url::parse("http://a/card.json").unwrap());
        let choose = |version, binding| {
            card.choose(&from, version, binding).map(|chosen| format!("{} {}", chosen.dialect, chosen.url))
        };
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
    fn an_address_that_only_the_peer_can_use_gives_way_to_that_of_its_card() {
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
}
