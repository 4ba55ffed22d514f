//! Masks the secrets in a session's records before they reach the disk.

use std::collections::HashMap;

use serde_json::Value;

use super::hashing::HashKey;
use crate::config::Home;
use crate::engine::Digest;
use crate::journal::{Error, Event, Frame, HttpRequest, LinkId, Shape, masks};
use crate::protocol::jsonrpc::Message;
use crate::protocol::{a2a, mcp};
use crate::secrets::mask::{self, Reveal};
use crate::secrets::{self, Finder, Found, Kind, Level, Scope, Secrets};

/// The key of the tags in masks, and of the fingerprints of requests that hold a secret.
const KEY_FILE: &str = "mask.key";

pub struct Masker {
    pub finder: Finder,
    home: Home,
    /// The key is made when the first secret is masked, in this process or another.
    key: Option<HashKey>,
}

impl Masker {
    pub fn new(home: &Home) -> Masker {
        Masker { finder: Finder::new(Level::Recording), home: home.clone(), key: None }
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Masks a peer's credentials from now on, and lets their masks in earlier recordings be restored.
    pub fn add_credentials(&mut self, credentials: &Secrets) -> Result<(), Error> {
        self.finder.add_credentials(credentials);
        let Some(key) = self.existing_key()? else { return Ok(()) };
        for (_, value) in credentials.iter() {
            // A mask stands for the value as it was written, which in JSON is escaped.
            for spelling in [value, &secrets::redact::escaped(value)] {
                mask::remember(&String::from(key.digest(spelling.as_bytes())), spelling.as_bytes(), Kind::Credential);
            }
        }
        Ok(())
    }

    /// Whether a record has anything to mask. Few records do, and this check costs less than parsing their lines.
    pub fn finds_any(&mut self, event: &mut Event<'_>, line: &[u8]) -> bool {
        match event.frame_mut() {
            Some(frame) if frame.http.is_some() && self.finder.may_find(line) => true,
            Some(frame) => !self.finder.find(&frame.payload().bytes(), Scope::Message).is_empty(),
            None => !self.finder.find(line, Scope::Record).is_empty(),
        }
    }

    /// Gives a tapped or observed request the fingerprint that its masked bytes will no longer give. Returns whether it needs one.
    pub fn add_fingerprint(&mut self, event: &mut Event<'_>, links: &HashMap<LinkId, Digest>) -> bool {
        if let Event::Observed(call) = event {
            let Some(peer) = links.get(&call.link).filter(|_| call.request.is_none()) else { return false };
            let request = mcp::ParsedRequest::of_observed(call);
            let arguments = request.arguments();
            let plain = request.fingerprint(*peer, &arguments);
            call.request = self.fingerprint(plain, &arguments).ok().filter(|keyed| *keyed != plain);
            return call.request.is_some();
        }
        let (Event::Send(frame) | Event::Ask(frame)) = event else { return false };
        if frame.call.is_some() {
            return false;
        }
        let Some(peer) = links.get(&frame.link) else { return false };
        // Whatever fails here fails again when the frame is masked, and is reported then.
        frame.request = self.fingerprint_of_frame(frame, *peer).ok().flatten().map(Box::new);
        frame.request.is_some()
    }

    /// A record's line with a marked mask for each secret. A frame with too many is cut before the first.
    pub fn mask_line(&mut self, line: &[u8]) -> Result<Vec<u8>, Error> {
        let mut outcome = Ok(());
        let masked = masks::rewrite(line, |bytes, frame| {
            let mut found = self.finder.find(bytes, if frame.is_some() { Scope::Message } else { Scope::Record });
            let mut bytes = bytes;
            let is_over_limit = self.finder.has_given_up();
            match frame {
                Some(frame) => {
                    if is_over_limit {
                        bytes = before_first(bytes, &std::mem::take(&mut found));
                        frame.shape = Some(Shape::Cut);
                    }
                    if let Some(head) = &mut frame.http {
                        self.mask_head(head);
                    }
                }
                None if is_over_limit => {
                    outcome = Err(Error::TooManySecrets);
                    return Vec::new();
                }
                None => {}
            }
            self.replace(bytes, &found).unwrap_or_else(|error| {
                outcome = Err(error);
                Vec::new()
            })
        });
        outcome?;
        Ok(masked)
    }

    /// Text or JSON as it would be recorded.
    pub fn mask_text(&mut self, bytes: &[u8], scope: Scope) -> Result<String, Error> {
        let found = self.finder.find(bytes, scope);
        let bytes = if self.finder.has_given_up() {
            before_first(bytes, &found).to_vec()
        } else {
            self.replace(bytes, &found)?
        };
        Ok(String::from_utf8_lossy(&mask::reveal(&bytes, Reveal::Nothing)).into_owned())
    }

    /// The secrets in a request's arguments, which are remembered so that their masks can be restored.
    fn find_in_arguments(&mut self, json: &str) -> Result<Vec<Found>, Error> {
        let found = self.finder.find(json.as_bytes(), Scope::Content);
        if self.finder.has_given_up() {
            return Err(Error::TooManySecrets);
        }
        self.replace(json.as_bytes(), &found).map(|_| found)
    }

    /// Arguments as a plain tap recorded them in format 1, if that differs: with a mask of no tag for each credential.
    pub fn as_in_format_1(&mut self, arguments: &Value) -> Result<Option<Value>, Error> {
        let json = arguments.to_string();
        let mut found = self.find_in_arguments(&json)?;
        found.retain(|secret| secret.kind == Kind::Credential);
        let mask = |secret: &Found, _: &[u8]| format!("{}{}]", mask::PREFIX, secret.name);
        Ok((!found.is_empty())
            .then(|| serde_json::from_str(&secrets::replace_in_text(&json, &found, mask)).ok())
            .flatten())
    }

    /// The fingerprint of the one call that a tapped request makes, if that is keyed.
    fn fingerprint_of_frame(&mut self, frame: &Frame<'_>, peer: Digest) -> Result<Option<Digest>, Error> {
        let text = frame.payload().lossy().0;
        let (plain, arguments) = match (a2a::ParsedRequest::of(frame, &text), &Message::parse(&text)[..]) {
            (Some(send), _) => (a2a::message::fingerprint(peer, &send.message()), send.message()),
            (None, [message]) => {
                let request = mcp::ParsedRequest::new(message);
                (request.fingerprint(peer, &request.arguments()), request.arguments())
            }
            (None, _) => return Ok(None),
        };
        Ok(Some(self.fingerprint(plain, &arguments)?).filter(|keyed| *keyed != plain))
    }

    /// The fingerprint to record for a request with these arguments. If they hold a secret, the fingerprint is keyed,
    /// so that it cannot confirm a guess. The fingerprint never depends on which parts were masked, since a later
    /// process may know of other secrets.
    pub fn fingerprint(&mut self, plain: Digest, arguments: &Value) -> Result<Digest, Error> {
        if self.find_in_arguments(&arguments.to_string())?.is_empty() {
            return Ok(plain);
        }
        Ok(self.key()?.digest(&plain.0))
    }

    /// The keyed form of a fingerprint, if anything has ever been masked in this home.
    pub fn keyed_if_used(&mut self, plain: Digest) -> Result<Option<Digest>, Error> {
        Ok(self.existing_key()?.map(|key| key.digest(&plain.0)))
    }

    /// Masks the URL and the headers of a request, which are never restored.
    fn mask_head(&mut self, head: &mut HttpRequest) {
        let hidden = |_: &Found, _: &[u8]| secrets::redact::HIDDEN.to_owned();
        let in_url = self.finder.find(head.url.as_bytes(), Scope::Content);
        head.url = secrets::replace_in_text(&head.url, &in_url, hidden);
        let headers = serde_json::to_vec(&head.headers).unwrap_or_default();
        let in_headers = self.finder.find(&headers, Scope::Message);
        if !in_headers.is_empty() {
            head.headers = serde_json::from_slice(&secrets::replace(&headers, &in_headers, hidden)).unwrap_or_default();
        }
    }

    fn replace(&mut self, bytes: &[u8], found: &[Found]) -> Result<Vec<u8>, Error> {
        if found.is_empty() {
            return Ok(bytes.to_vec());
        }
        let key = self.key()?;
        Ok(secrets::replace(bytes, found, |secret, value| {
            mask::marked(secret, mask::remember(&String::from(key.digest(value)), value, secret.kind))
        }))
    }

    fn existing_key(&mut self) -> Result<Option<&HashKey>, Error> {
        if self.key.is_none() {
            self.key = HashKey::load_in(&self.home, KEY_FILE)?;
        }
        Ok(self.key.as_ref())
    }

    fn key(&mut self) -> Result<&HashKey, Error> {
        let key = self.key.take().map_or_else(|| HashKey::load_or_create_in(&self.home, KEY_FILE), Ok)?;
        Ok(self.key.insert(key))
    }
}

fn before_first<'a>(bytes: &'a [u8], found: &[Found]) -> &'a [u8] {
    &bytes[..found.first().map_or(0, |secret| secret.range.start)]
}
