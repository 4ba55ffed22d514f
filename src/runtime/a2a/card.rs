//! Fetches a peer's card, and chooses the interface to use.

use std::rc::Rc;
use std::time::{Duration, Instant};

use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName, LOCATION};
use url::Url;

use super::client::A2aClient;
use super::error::CardRefusal;
use super::exchange::{ExchangeGuard, PeerResponse};
use super::negotiated::{Negotiated, freshness};
use super::verify_card::CardKind;
use crate::config::{AgentOptions, Version};
use crate::engine::{Cause, Retryability};
use crate::journal::{self, Event, Note};
use crate::protocol::a2a::{self, A2aRequest, ApiKeyLocation, Card, Dialect, Interface, Outgoing, PeerError};
use crate::runtime::error::CauseResult;
use crate::runtime::exchange::Effect;
use crate::secrets::redact;
use crate::util::text::excerpt;

const MAX_REDIRECTS: usize = 3;
/// The advice that is added when a peer refuses the first request.
pub(super) const CREDENTIALS_ADVICE: &str = "; give the peer credentials, in `headers`, `token`, `oauth` or `sigv4`";

impl A2aClient {
    /// The negotiated interface from the last card, however old.
    pub(super) fn last_negotiated(&self) -> Option<Rc<Negotiated>> {
        self.negotiated.borrow().clone()
    }

    pub fn forget_card(&self) {
        self.negotiated.take();
    }

    /// The negotiated interface, from a fresh card. If the card cannot be fetched, the last good interface is used.
    pub async fn negotiated(&self, time_limit: Duration) -> CauseResult<Rc<Negotiated>> {
        let _negotiating = self.negotiating.lock().await;
        self.prepare_credentials().await?;
        if let Some(fresh) =
            self.last_negotiated().filter(|known| known.expiry.is_none_or(|expiry| Instant::now() < expiry))
        {
            return Ok(fresh);
        }
        let negotiated =
            self.negotiate(time_limit).await.unwrap_or_else(|error| Err(Cause::permanent(error.to_string())));
        let negotiated =
            negotiated.map(Rc::new).inspect(|negotiated| _ = self.negotiated.replace(Some(negotiated.clone())));
        // A card that has lost its signature is no transient error.
        if negotiated.as_ref().is_err_and(|cause| cause.retryability == Retryability::Never)
            && self.options.signing.is_required
        {
            self.forget_card();
        }
        negotiated.or_else(|cause| self.last_negotiated().ok_or(cause))
    }

    async fn negotiate(&self, time_limit: Duration) -> Result<CauseResult<Negotiated>, journal::Error> {
        if let Some(acp) = &self.options.acp {
            return self.negotiate_acp(acp, time_limit).await;
        }
        let (card, from, headers) = match self.fetch_card(time_limit).await? {
            Ok(fetched) => fetched,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut negotiated =
            match self.verify_card(card, CardKind::Public).await?.and_then(|card| self.choose_interface(card, &from)) {
                Ok(negotiated) => negotiated,
                Err(problem) => return Ok(Err(Cause::permanent(problem.to_string()))),
            };
        if self.has_credentials() && negotiated.card.as_ref().is_some_and(Card::has_extended) {
            let outgoing = A2aRequest::ExtendedCard.encode(&negotiated.interface, self.last_exchange.get() + 1);
            let exchange = ExchangeGuard(self.start(outgoing, negotiated.key_place.as_ref(), None, Effect::Read)?);
            let json = exchange.0.result(time_limit).await.map_err(|error| CardRefusal::NotFetched(error.cause));
            let verified = match json.and_then(|json| Ok(Card::parse(&json)?)) {
                Ok(card) => self.verify_card(card, CardKind::Extended).await?,
                unread => unread,
            };
            match verified.and_then(|card| self.choose_interface(card, &from)) {
                Ok(extended) => negotiated = Negotiated { key_place: negotiated.key_place, ..extended },
                Err(problem) => self.warn(format!("its extended card is not used: {problem}"))?,
            }
        }
        negotiated.expiry = Instant::now().checked_add(freshness(&headers));
        Ok(Ok(negotiated))
    }

    fn choose_interface(&self, card: Card, from: &Url) -> Result<Negotiated, CardRefusal> {
        let key_place = card.api_key_location();
        let AgentOptions { version, binding, .. } = &self.options;
        let has_query = self.url.query().is_some()
            || (self.options.api_key.is_some() && matches!(key_place, Some(ApiKeyLocation::Query(_))));
        // gRPC often has a port of its own, and so is passed over where the credentials could not go with it.
        let is_fit = |interface: &Interface| {
            interface.dialect != Dialect::GRPC
                || if self.is_trusted(&interface.url) { !has_query } else { !self.has_credentials() }
        };
        let interface =
            card.choose_among(from, *version, *binding, is_fit).or_else(|_| card.choose(from, *version, *binding))?;
        if self.has_credentials() && !self.is_trusted(&interface.url) {
            return Err(CardRefusal::UntrustedOrigin {
                interface: redact::url(&interface.url),
                card: redact::url(from),
            });
        }
        if !is_fit(&interface) {
            return Err(CardRefusal::QueryOverGrpc);
        }
        if let Some(ApiKeyLocation::Header(name)) = &key_place
            && self.options.api_key.is_some()
        {
            HeaderName::try_from(name).map_err(|_| CardRefusal::InvalidKeyHeader(excerpt(name)))?;
        }
        if self.options.api_key.is_some()
            && key_place.is_none()
            && self.last_negotiated().is_none()
            && !card.has_extended()
        {
            return Err(CardRefusal::KeyNotWanted);
        }
        let mut negotiated = Negotiated {
            key_place,
            ..Negotiated::new(interface, card.supports_streaming() && !self.options.is_polled)
        };
        let is_offered =
            card.advertised_interfaces().iter().any(|offer| Version::of(offer.version) == Some(Version::V1_0));
        if is_offered
            && !negotiated.is_list_offered
            && let Ok(newest) = card.choose_among(from, Some(Version::V1_0), None, is_fit)
            && (!self.has_credentials() || self.is_trusted(&newest.url))
        {
            negotiated.list_interface = newest;
            negotiated.is_list_offered = true;
        }
        Ok(Negotiated { card: Some(card), ..negotiated })
    }

    /// The public card, from the first place that has one.
    async fn fetch_card(&self, time_limit: Duration) -> Result<CauseResult<(Card, Url, HeaderMap)>, journal::Error> {
        let named = self.options.card.as_ref().map(|card| self.url.join(card));
        let places = match named.transpose() {
            Ok(named) => named.map_or_else(|| a2a::card_urls(&self.url), |url| vec![url]),
            Err(error) => return Ok(Err(Cause::permanent(format!("the config's `card` is not a valid URL: {error}")))),
        };
        let mut first_failure = None;
        for place in places {
            let (url, PeerResponse { head, headers, body }) = match self.get(place, time_limit).await? {
                Ok(got) => got,
                Err(cause) => return Ok(Err(cause)),
            };
            let shown = redact::url(&url);
            let cause = match (PeerError::classify(&body, head), Card::parse(&body)) {
                (Some(Err(error)), _) if head.is_failure() => {
                    let Cause { text, retryability, .. } = *error.cause();
                    let advice = match head.status {
                        401 | 403 => CREDENTIALS_ADVICE,
                        404 | 405 => {
                            "; if its card is elsewhere, set `card` to that URL, and for an ACP server set `protocol = \"acp\"`"
                        }
                        _ => "",
                    };
                    Cause::new(format!("cannot fetch its card from {shown}: {text}{advice}"), retryability)
                }
                (_, Ok(card)) => return Ok(Ok((card, url, headers))),
                (_, Err(problem)) => Cause::permanent(format!("the card at {shown} is malformed: {problem}")),
            };
            if !matches!(head.status, 404 | 405) {
                return Ok(Err(cause));
            }
            first_failure.get_or_insert(cause);
        }
        Ok(Err(first_failure.unwrap_or_else(|| Cause::permanent("it has no card"))))
    }

    /// Fetches a card or a manifest. That is safe to repeat, so this is the only request that follows a redirect.
    pub(super) async fn get(
        &self,
        mut url: Url,
        time_limit: Duration,
    ) -> Result<CauseResult<(Url, PeerResponse)>, journal::Error> {
        let version = self.options.version.unwrap_or(Version::V1_0).name();
        for _ in 0..=MAX_REDIRECTS {
            let mut headers = vec![("accept", "application/json".into())];
            if self.options.acp.is_none() {
                headers.push((a2a::VERSION_HEADER, version.into()));
            }
            let outgoing = Outgoing { method: Method::GET, url: url.clone(), headers, body: Vec::new() };
            let response =
                match ExchangeGuard(self.start(outgoing, None, None, Effect::Read)?).0.response(time_limit).await {
                    Ok(response) => response,
                    Err(cause) => return Ok(Err(cause)),
                };
            if (300..400).contains(&response.head.status)
                && let Some(target) =
                    response.headers.get(LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok())
                && matches!(target.scheme(), "http" | "https")
            {
                url = target;
            } else if !self.has_renewed(response.head.status).await? {
                return Ok(Ok((url, response)));
            }
        }
        Ok(Err(Cause::permanent(format!("fetching its card was redirected more than {MAX_REDIRECTS} times"))))
    }

    pub(super) fn warn(&self, text: String) -> Result<(), journal::Error> {
        let peer = self.recorder.session().state.peer_on_link(self.link);
        self.recorder.record(Event::Note(Note { peer, call: None, text })).map(drop)
    }
}
