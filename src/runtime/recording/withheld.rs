//! Calls whose content may not be kept: which they are, how they are compared, and what can be done once it is gone.

use serde_json::Value;

use super::hashing::HashKey;
use super::masker::Masker;
use super::recorder::Recorder;
use crate::config::{Home, Lookup, Peer, Protocol};

use super::journal_sink::JournalSink;
use crate::engine::{Call, CallId, CallTarget, Digest, KeyOrigin};
use crate::journal::{Error, placeholder};
use crate::protocol::mcp::key;
use crate::runtime::driver::arguments;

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
        arguments::fingerprint(self.peer, self.method, self.name, self.arguments, self.key_at)
    }

    fn keyed(&self, seal: &HashKey, key_arg: Option<&str>) -> Digest {
        seal.fingerprint(self.peer, self.method, self.name, &key::without(self.arguments.clone(), self.key_at), key_arg)
    }

    /// Each fingerprint that it can have been recorded with. Between two tries, a rule may have come or gone, another
    /// secret may have become known, and a release that masked less may have been replaced.
    pub fn fingerprints(&self, masker: &mut Masker, key_arg: Option<&str>) -> Result<Vec<Digest>, Error> {
        let plain = self.plain();
        let in_format_1 = masker
            .as_in_format_1(self.arguments)?
            .map(|masked| RequestIdentity { arguments: &masked, ..*self }.plain());
        let sealed = HashKey::load(masker.home())?.map(|seal| self.keyed(&seal, key_arg));
        Ok([Some(plain), masker.keyed_if_used(plain)?, in_format_1, sealed].into_iter().flatten().collect())
    }
}

impl JournalSink {
    /// The fingerprint that a request is recorded with.
    pub fn fingerprint(&self, asked: &RequestIdentity<'_>) -> Result<Digest, Error> {
        let terms = self.with_hasher(|veil| {
            let is_covered = veil.is_hashed(asked.peer, asked.method, asked.name);
            is_covered.then(|| (veil.key().clone(), veil.key_arg(asked.peer, asked.name)))
        });
        match terms.flatten() {
            Some((seal, key_arg)) => Ok(asked.keyed(&seal, key_arg.as_deref())),
            None => self.with_masker(|masker| masker.fingerprint(asked.plain(), asked.arguments)),
        }
    }

    /// The fingerprint that a request is recorded with, and then the others that an equal one can have.
    pub fn fingerprints(&self, asked: &RequestIdentity<'_>, key_arg: Option<&str>) -> Result<Vec<Digest>, Error> {
        let mut all = self.with_masker(|masker| asked.fingerprints(masker, key_arg))?;
        if all.len() > 1 {
            let own = self.fingerprint(asked)?;
            all.retain(|other| *other != own);
            all.insert(0, own);
        }
        Ok(all)
    }
}

impl Recorder {
    /// From now on, withholds what a peer's rules say.
    pub fn apply_privacy_rules(&self, identity: Digest, peer: &Peer) -> Result<(), Error> {
        if !peer.withholds() || matches!(peer.protocol, Protocol::Model(_)) {
            return Ok(());
        }
        self.sink.enable_hashing(&self.store.home, |veil| veil.apply_privacy_rules(identity, peer))
    }

    /// Whether anything of a peer's is withheld.
    pub fn withholds(&self, peer: Digest) -> bool {
        self.sink.with_hasher(|veil| veil.has_peer(peer)) == Some(true)
    }

    pub fn is_hashed(&self, CallTarget { identity, method, name, .. }: &CallTarget) -> bool {
        self.is_hashed_on(*identity, method, name)
    }

    pub fn is_hashed_on(&self, peer: Digest, method: &str, name: &str) -> bool {
        self.sink.with_hasher(|veil| veil.is_hashed(peer, method, name)) == Some(true)
    }

    /// Withholds a call that its rules do, or that `derives` from one that is withheld, as a lookup does.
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
        self.sink.enable_hashing(&self.store.home, |veil| veil.mark_hashed(peer, call, method, name))
    }

    /// The marker that a recording has for a text in a call of this tool, if that is withheld.
    pub fn marker_for(&self, peer: Digest, tool: &str, text: &str) -> Option<String> {
        let is_covered = self.is_hashed_on(peer, crate::protocol::mcp::CALL_TOOL, tool);
        is_covered.then(|| self.sink.with_hasher(|veil| veil.key().placeholder(text))).flatten()
    }

    /// The fingerprint that a call's lookup is recorded with.
    pub fn lookup_digest(&self, call: &Call, lookup: &Lookup) -> Result<Digest, Error> {
        let plain = lookup.digest();
        let keyed = self.sink.with_masker(|masker| masker.keyed_if_used(plain))?;
        // A check has to go with its baseline, which an earlier process made knowing of other secrets.
        let of_baseline = [plain].into_iter().chain(keyed).find(|digest| call.baseline(*digest).is_some());
        let sealed = self.is_hashed(&call.target).then(|| self.sink.with_hasher(|veil| veil.key().digest(&plain.0)));
        match sealed.flatten().or(of_baseline) {
            Some(digest) => Ok(digest),
            None => self.sink.with_masker(|masker| masker.fingerprint(plain, &lookup.args)),
        }
    }
}

/// Has this process remember what is gone of a call's arguments, from those of a request that `is_equal` to it.
/// Withheld arguments have a marker of their own to be compared with.
pub fn restore_arguments(
    home: &Home,
    session: &Session,
    call: &Call,
    given: &Value,
    is_equal: bool,
) -> Result<(), Error> {
    let recorded = session.recorded_arguments(call)?;
    let Some(seal) = placeholder::is_withheld(&recorded).then(|| HashKey::load(home)).transpose()?.flatten() else {
        let lacks_secret = is_equal && session.lost_secret_in_arguments(call)?.is_some();
        return if lacks_secret { session.cache_secrets(call, given) } else { Ok(()) };
    };
    let skeleton = serde_json::from_str(&recorded).unwrap_or_default();
    let whole = seal.restore_arguments(&call.target.method, &skeleton, given.clone());
    whole.map_or(Ok(()), |whole| session.cache_arguments(call, &whole.to_string()))
}

/// Why nothing that needs a call's arguments can be done and what can, if any part of them is gone.
pub fn why_arguments_missing(session: &Session, call: &Call) -> Result<Option<String>, Error> {
    let cause = match session.lost_secret_in_arguments(call)? {
        _ if session.lacks_arguments(call)? => "were not kept (record = \"hash\")".to_owned(),
        Some(mask) => format!("hold a secret that was recorded as {mask}, and its value is not at hand"),
        None => return Ok(None),
    };
    let way_out = match call.key.as_ref().filter(|_| call.key_origin == KeyOrigin::Ours && call.is_write()) {
        Some(key) => format!(
            "make the call again with the same arguments and `--key {}`, or settle it with `resolve`",
            key.as_str()
        ),
        None if call.is_write() => "have its caller ask again, or settle it with `resolve`".into(),
        None => "make the call again".into(),
    };
    Ok(Some(format!("the arguments of call {} {cause}; {way_out}", call.id)))
}
