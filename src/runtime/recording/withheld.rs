//! Calls whose content may not be kept: which they are, how they are compared, and what can be done once it is gone.

use serde_json::Value;

use super::fingerprint;
use super::hashing::HashKey;
use super::journal_sink::JournalSink;
use super::masker::Masker;
use super::recorder::Recorder;
use crate::config::{Home, Lookup, Peer, Protocol};
use crate::engine::{Call, CallId, CallTarget, Digest, KeyOrigin};
use crate::journal::{Error, placeholder};
use crate::protocol::mcp::key;
use crate::session::Session;

/// A request, apart from its key.
pub struct RequestIdentity<'a> {
    pub peer: Digest,
    pub method: &'a str,
    pub name: &'a str,
    pub arguments: &'a Value,
    pub key_at: &'a [String],
}

impl RequestIdentity<'_> {
    fn plain(&self) -> Digest {
        fingerprint::plain(self.peer, self.method, self.name, self.arguments, self.key_at)
    }

    fn keyed(&self, hash_key: &HashKey, key_arg: Option<&str>) -> Digest {
        hash_key.fingerprint(
            self.peer,
            self.method,
            self.name,
            &key::without(self.arguments.clone(), self.key_at),
            key_arg,
        )
    }

    /// Each fingerprint that this request can have been recorded with. Between two tries, a rule may have come or gone,
    /// another secret may have become known, and a release that masked less may have been replaced.
    pub fn fingerprints(&self, masker: &mut Masker, key_arg: Option<&str>) -> Result<Vec<Digest>, Error> {
        let plain = self.plain();
        let in_format_1 = masker
            .as_in_format_1(self.arguments)?
            .map(|masked| RequestIdentity { arguments: &masked, ..*self }.plain());
        let hashed = HashKey::load(masker.home())?.map(|hash_key| self.keyed(&hash_key, key_arg));
        Ok([Some(plain), masker.keyed_if_used(plain)?, in_format_1, hashed].into_iter().flatten().collect())
    }
}

impl JournalSink {
    /// The fingerprint that a request is recorded with.
    pub fn fingerprint(&self, request: &RequestIdentity<'_>) -> Result<Digest, Error> {
        let keys = self.with_hasher(|hasher| {
            let is_hashed = hasher.is_hashed(request.peer, request.method, request.name);
            is_hashed.then(|| (hasher.key().clone(), hasher.key_arg(request.peer, request.name)))
        });
        match keys.flatten() {
            Some((hash_key, key_arg)) => Ok(request.keyed(&hash_key, key_arg.as_deref())),
            None => self.with_masker(|masker| masker.fingerprint(request.plain(), request.arguments)),
        }
    }

    /// Like [`JournalSink::fingerprints`], for a command whose plain fingerprint does not follow from its arguments.
    pub fn fingerprints_of_command(&self, plain: Digest, request: &RequestIdentity<'_>) -> Result<Vec<Digest>, Error> {
        let is_hashed = self.with_hasher(|hasher| hasher.is_hashed(request.peer, request.method, request.name));
        self.with_masker(|masker| {
            let hashed = HashKey::load(masker.home())?.map(|hash_key| hash_key.digest(&plain.0));
            let own = match hashed.filter(|_| is_hashed == Some(true)) {
                Some(hashed) => hashed,
                None => masker.fingerprint(plain, request.arguments)?,
            };
            let others = [Some(plain), masker.keyed_if_used(plain)?, hashed].into_iter().flatten();
            Ok([own].into_iter().chain(others.filter(|other| *other != own)).collect())
        })
    }

    /// The fingerprint that a request is recorded with, and then the others that an equal one can have.
    pub fn fingerprints(&self, request: &RequestIdentity<'_>, key_arg: Option<&str>) -> Result<Vec<Digest>, Error> {
        let mut all = self.with_masker(|masker| request.fingerprints(masker, key_arg))?;
        if all.len() > 1 {
            let own = self.fingerprint(request)?;
            all.retain(|other| *other != own);
            all.insert(0, own);
        }
        Ok(all)
    }
}

impl Recorder {
    /// Withholds content by a peer's rules from now on.
    pub fn apply_privacy_rules(&self, identity: Digest, peer: &Peer) -> Result<(), Error> {
        if !peer.withholds() || matches!(peer.protocol, Protocol::Model(_)) {
            return Ok(());
        }
        self.sink.enable_hashing(&self.store.home, |hasher| hasher.apply_privacy_rules(identity, peer))
    }

    /// Whether anything of a peer's is withheld.
    pub fn withholds(&self, peer: Digest) -> bool {
        self.sink.with_hasher(|hasher| hasher.has_peer(peer)) == Some(true)
    }

    pub fn is_hashed(&self, CallTarget { identity, method, name, .. }: &CallTarget) -> bool {
        self.is_hashed_on(*identity, method, name)
    }

    pub fn is_hashed_on(&self, peer: Digest, method: &str, name: &str) -> bool {
        self.sink.with_hasher(|hasher| hasher.is_hashed(peer, method, name)) == Some(true)
    }

    /// Withholds a call if its rules say so, or if it `derives` from a withheld call, as a lookup does.
    pub fn mark_hashed(
        &self,
        peer: Digest,
        call: CallId,
        (method, name): (&str, &str),
        derives: bool,
    ) -> Result<(), Error> {
        let is_work = crate::protocol::mcp::is_work(method) || method == crate::protocol::a2a::SEND;
        if !is_work || !(derives || self.is_hashed_on(peer, method, name)) {
            return Ok(());
        }
        self.sink.enable_hashing(&self.store.home, |hasher| hasher.mark_hashed(peer, call, method, name))
    }

    /// The placeholder that a recording has for a text in a call of this tool, if that is withheld.
    pub fn marker_for(&self, peer: Digest, tool: &str, text: &str) -> Option<String> {
        let is_hashed = self.is_hashed_on(peer, crate::protocol::mcp::CALL_TOOL, tool);
        is_hashed.then(|| self.sink.with_hasher(|hasher| hasher.key().placeholder(text))).flatten()
    }

    /// The fingerprint that a call's lookup is recorded with.
    pub fn lookup_digest(&self, call: &Call, lookup: &Lookup) -> Result<Digest, Error> {
        let plain = lookup.digest();
        let keyed = self.sink.with_masker(|masker| masker.keyed_if_used(plain))?;
        // A check has to match its baseline, which an earlier process may have recorded while it knew other secrets.
        let of_baseline = [plain].into_iter().chain(keyed).find(|digest| call.baseline(*digest).is_some());
        let hashed =
            self.is_hashed(&call.target).then(|| self.sink.with_hasher(|hasher| hasher.key().digest(&plain.0)));
        match hashed.flatten().or(of_baseline) {
            Some(digest) => Ok(digest),
            None => self.sink.with_masker(|masker| masker.fingerprint(plain, &lookup.args)),
        }
    }
}

/// Caches the missing parts of a call's arguments in this process, from the `given` arguments. Masked secrets are
/// restored if the request `is_equal` to the call's. Withheld arguments are compared with their placeholder.
pub fn restore_arguments(
    home: &Home,
    session: &Session,
    call: &Call,
    given: &Value,
    is_equal: bool,
) -> Result<(), Error> {
    let recorded = session.withheld().recorded_arguments(call)?;
    let Some(hash_key) = placeholder::is_withheld(&recorded).then(|| HashKey::load(home)).transpose()?.flatten() else {
        let lacks_secret = is_equal && session.withheld().lost_secret_in_arguments(call)?.is_some();
        return if lacks_secret { session.withheld().cache_secrets(call, given) } else { Ok(()) };
    };
    let stripped = serde_json::from_str(&recorded).unwrap_or_default();
    let whole = hash_key.restore_arguments(&call.target.method, &stripped, given.clone());
    whole.map_or(Ok(()), |whole| session.withheld().cache_arguments(call, &whole.to_string()))
}

/// If part of a call's arguments is gone, says why and what the operator can do.
pub fn why_arguments_missing(session: &Session, call: &Call) -> Result<Option<String>, Error> {
    let lost_secret = session.withheld().lost_secret_in_arguments(call)?;
    let cause = if session.withheld().lacks_arguments(call)? {
        "were not kept (record = \"hash\")".to_owned()
    } else if let Some(mask) = lost_secret {
        format!("hold a secret that was recorded as {mask}, and its value is not at hand")
    } else {
        return Ok(None);
    };
    let our_key = if call.key_origin == KeyOrigin::Ours && call.is_write() { call.key.as_ref() } else { None };
    let way_out = match our_key {
        Some(key) => format!(
            "make the call again with the same arguments and `--key {}`, or settle it with `resolve`",
            key.as_str()
        ),
        None if call.is_write() => "have its caller ask again, or settle it with `resolve`".into(),
        None => "make the call again".into(),
    };
    Ok(Some(format!("the arguments of call {} {cause}; {way_out}", call.id)))
}
