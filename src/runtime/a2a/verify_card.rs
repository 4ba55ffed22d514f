//! Checks a card's signature, and notices when a card has changed.

use std::fs;
use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use url::Url;

use super::client::A2aClient;
use super::error::CardRefusal;
use crate::config::{self, KeySources, Network};
use crate::journal::{self, CardCheck, Event, SignatureStatus};
use crate::net::http::{Client, Failure, Request, ResponsePart};
use crate::net::{self, Segment, SendGate};
use crate::platform;
use crate::protocol::a2a::{Card, signature};
use crate::protocol::http::status_line;
use crate::secrets::redact;
use crate::util::jose::{Keys, Protected};
use crate::util::json::{self, Object};
use crate::util::text::excerpt;

const KEY_FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_KEY_SET_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CardKind {
    Public,
    /// The card that a peer shows only to a caller with credentials.
    Extended,
}

/// Why some of the trusted keys are missing.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(transparent)]
    File(#[from] config::Error),
    #[error("the key set at {url} could not be fetched: {cause}")]
    Fetch { url: String, cause: FetchError },
}

/// Why a key set could not be fetched.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Network(#[from] net::Error),
    #[error(transparent)]
    Send(#[from] Failure),
    #[error("{}", status_line(*.0))]
    Status(u16),
    #[error("it holds no keys")]
    NoKeys,
    #[error("it is empty, or over the limit of 1 MiB")]
    Size,
    #[error("no answer came in time")]
    Timeout,
}

impl A2aClient {
    /// Records the check of a card's signature, and returns the card to use. Only the signed part of a signed card is
    /// used.
    pub(super) async fn verify_card(
        &self,
        card: Card,
        kind: CardKind,
    ) -> Result<Result<Card, CardRefusal>, journal::Error> {
        let (signature, detail, signed) = self.verify_signatures(card.json()).await;
        let peer = self.recorder.session().state.peer_on_link(self.link);
        let refusal = CardRefusal::NotSigned { status: signature.describe(&detail) };
        let is_extended = kind == CardKind::Extended;
        if signature != SignatureStatus::Verified && self.options.signing.is_required && is_extended {
            return Ok(Err(refusal));
        }
        let changed = if is_extended { Vec::new() } else { self.changed_fields(&String::from(peer), card.json()) };
        self.recorder.record(Event::Card(CardCheck { peer, signature, detail, changed }))?;
        Ok(match signed {
            Some(signed) => Card::parse(&signed.to_string()).map_err(CardRefusal::MalformedSignedPart),
            None if self.options.signing.is_required => Err(refusal),
            None => Ok(card),
        })
    }

    /// One good signature is enough. A key that a card itself points to proves nothing, unless it is on an allowed
    /// origin.
    async fn verify_signatures(&self, card: &Value) -> (SignatureStatus, String, Option<Value>) {
        let signatures = signature::signatures(card);
        let signing = &self.options.signing;
        if signatures.is_empty() {
            return (SignatureStatus::Unsigned, String::new(), None);
        } else if !signing.trusts_any() {
            return (SignatureStatus::Unchecked, "the peer has no `signature` keys to check it with".into(), None);
        }
        let (mut keys, mut problem) = load_keys(&signing.keys, &self.network).await;
        for (protected, signature) in signatures {
            let Some(header) = Protected::read(protected) else { continue };
            match header.jku.as_deref().and_then(|jku| Url::parse(jku).ok()) {
                Some(set) if signing.origins.contains(&set.origin()) => {
                    match fetch_key_set(&set, &self.network).await {
                        Ok(fetched) => keys.extend(fetched),
                        Err(cause) => problem = Some(cause),
                    }
                }
                _ => {}
            }
            let is_signed = |form: &Value| {
                serde_json_canonicalizer::to_vec(form)
                    .is_ok_and(|bytes| keys.verify_detached(protected, &bytes, signature))
            };
            if let Some(mut form) = signature::signed_forms(card).into_iter().find(is_signed) {
                form["signatures"] = card["signatures"].clone();
                return (
                    SignatureStatus::Verified,
                    header.kid.map(|kid| format!("key {}", excerpt(&kid))).unwrap_or_default(),
                    Some(form),
                );
            }
        }
        match problem {
            Some(problem) => (SignatureStatus::Unchecked, problem.to_string(), None),
            None => (SignatureStatus::Invalid, "no key that you trust has signed what it says".into(), None),
        }
    }

    /// The fields in which a card differs from this peer's previous card, in any session.
    fn changed_fields(&self, peer: &str, card: &Value) -> Vec<String> {
        // Some signatures differ each time that they are made.
        let digest = |(name, value): (&String, &Value)| {
            let value = if name == "signatures" { &Value::Null } else { value };
            (excerpt(name), String::from(json::digest(value)).into())
        };
        let now: Object = card.as_object().into_iter().flatten().map(digest).collect();
        let directory = self.recorder.store.home.data().join("cards");
        let path = directory.join(format!("{peer}.json"));
        let before: Option<Object> = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        if before.as_ref() != Some(&now) {
            // The file serves only a warning, so a failure to write it is ignored.
            _ = platform::create_private_directory(&directory)
                .and_then(|()| fs::write(&path, Value::from(now.clone()).to_string()));
        }
        let Some(before) = before else { return Vec::new() };
        let names = now.keys().chain(before.keys().filter(|name| !now.contains_key(*name)));
        names.filter(|name| now.get(*name) != before.get(*name)).cloned().collect()
    }
}

/// Loads the keys that are available, and says why some are not.
pub(super) async fn load_keys(sources: &KeySources, network: &Network) -> (Keys, Option<KeyError>) {
    let (mut keys, mut problem) =
        sources.read_files().map_or_else(|problem| (Keys::default(), Some(problem.into())), |keys| (keys, None));
    for set in &sources.sets {
        match fetch_key_set(set, network).await {
            Ok(fetched) => keys.extend(fetched),
            Err(cause) => problem = Some(cause),
        }
    }
    (keys, problem)
}

/// Fetches a JWK set, with no credentials and without following a redirect.
async fn fetch_key_set(url: &Url, network: &Network) -> Result<Keys, KeyError> {
    let fetched = tokio::time::timeout(KEY_FETCH_TIMEOUT, async {
        let request =
            Request { method: Method::GET, url: url.clone(), headers: Default::default(), body: Default::default() };
        let mut reply = Client::new(url, &network.for_origin(false))?.send(request, &SendGate::default()).await?;
        match (reply.status(), reply.next().await?) {
            (status, _) if !status.is_success() => Err(FetchError::Status(status.as_u16())),
            (_, Some(ResponsePart::Body(Segment::Whole(body)))) if body.len() <= MAX_KEY_SET_BYTES => {
                Keys::parse(&String::from_utf8_lossy(&body)).map(Keys::public).ok_or(FetchError::NoKeys)
            }
            _ => Err(FetchError::Size),
        }
    });
    let fetched = fetched.await.unwrap_or(Err(FetchError::Timeout));
    fetched.map_err(|cause| KeyError::Fetch { url: redact::url(url), cause })
}
