//! Checks a card's signature, and notices when a card has changed.

use std::fs;
use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use url::Url;

use super::client::A2aClient;
use crate::config::{KeySources, Network};
use crate::journal::{self, CardCheck, Event, SignatureStatus};
use crate::net::http::{Client, Failure, Request, ResponsePart};
use crate::net::{Segment, SendGate};
use crate::platform;
use crate::protocol::a2a::{Card, signature};
use crate::secrets::redact;
use crate::util::jose::{Keys, Protected};
use crate::util::json::{self, Object};
use crate::util::text::excerpt;

const KEY_FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_KEY_SET_BYTES: usize = 1 << 20;

impl A2aClient {
    /// The card to go by, which of a signed one is only what its signature covers, or why there is none.
    pub(super) async fn verify_card(
        &self,
        card: Card,
        is_extended: bool,
    ) -> Result<Result<Card, String>, journal::Error> {
        let (signature, detail, signed) = self.verify_signatures(card.json()).await;
        let peer = self.recorder.session().state.peer_on_link(self.link);
        let refusal = format!("the peer requires a signed card, and this one is {}", signature.describe(&detail));
        if signature != SignatureStatus::Verified && self.options.signing.is_required && is_extended {
            return Ok(Err(refusal));
        }
        let changed = if is_extended { Vec::new() } else { self.changed_fields(&String::from(peer), card.json()) };
        self.recorder.record(Event::Card(CardCheck { peer, signature, detail, changed }))?;
        Ok(match signed {
            Some(signed) => {
                Card::parse(&signed.to_string()).map_err(|problem| format!("in the signed part of its card, {problem}"))
            }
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
            Some(problem) => (SignatureStatus::Unchecked, problem, None),
            None => (SignatureStatus::Invalid, "no key that you trust has signed what it says".into(), None),
        }
    }

    /// The fields in which a card differs from the last that this peer showed, in any session.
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
            // It only serves a warning, so a failure to keep it stops nothing.
            _ = platform::create_private_directory(&directory)
                .and_then(|()| fs::write(&path, Value::from(now.clone()).to_string()));
        }
        let Some(before) = before else { return Vec::new() };
        let names = now.keys().chain(before.keys().filter(|name| !now.contains_key(*name)));
        names.filter(|name| now.get(*name) != before.get(*name)).cloned().collect()
    }
}

/// The keys that can be had, and why some could not.
pub(super) async fn load_keys(sources: &KeySources, network: &Network) -> (Keys, Option<String>) {
    let (mut keys, mut problem) =
        sources.read_files().map_or_else(|problem| (Keys::default(), Some(problem.to_string())), |keys| (keys, None));
    for set in &sources.sets {
        match fetch_key_set(set, network).await {
            Ok(fetched) => keys.extend(fetched),
            Err(cause) => problem = Some(cause),
        }
    }
    (keys, problem)
}

/// It sends no credentials, and follows no redirect.
async fn fetch_key_set(url: &Url, network: &Network) -> Result<Keys, String> {
    let fetched = tokio::time::timeout(KEY_FETCH_TIMEOUT, async {
        let request =
            Request { method: Method::GET, url: url.clone(), headers: Default::default(), body: Default::default() };
        let sent = Client::new(url, &network.for_origin(false))?.send(request, &SendGate::default()).await;
        let mut reply =
            sent.map_err(|(Failure::Unsent(cause) | Failure::Refused(cause) | Failure::Broken(cause))| cause)?;
        match (reply.status(), reply.next().await?) {
            (status, _) if !status.is_success() => Err(crate::protocol::jsonrpc::status_line(status.as_u16())),
            (_, Some(ResponsePart::Body(Segment::Whole(body)))) if body.len() <= MAX_KEY_SET_BYTES => {
                Keys::parse(&String::from_utf8_lossy(&body)).map(Keys::public).ok_or("it holds no keys".into())
            }
            _ => Err("it is empty, or over the limit of 1 MiB".into()),
        }
    });
    let fetched = fetched.await.unwrap_or_else(|_| Err("no answer came in time".into()));
    fetched.map_err(|cause| format!("the key set at {} could not be fetched: {cause}", redact::url(url)))
}
