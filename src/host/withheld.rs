//! Calls whose content may not be kept: which they are, how they are compared, and what can be done once it is gone.

use std::rc::Rc;

use serde_json::Value;

use super::job::Job;
use super::recorder::Recorder;
use super::veil::Seal;
use super::{Desk, Owner, Tape, arguments};
use crate::call::engine::Command;
use crate::call::{Call, CallId, Digest, KeyOrigin, Stop, Subject, Via};
use crate::config::{Home, Peer, Protocol, Secrets};
use crate::journal::{Error, Event, Note, Stopped, Unsent, marker};
use crate::mcp::key;
use crate::session::Session;

/// A request, apart from its key.
pub struct Asked<'a> {
    pub peer: Digest,
    pub method: &'a str,
    pub name: &'a str,
    pub arguments: &'a Value,
    pub key_at: &'a [String],
}

impl Asked<'_> {
    fn plain(&self) -> Digest {
        arguments::fingerprint(self.peer, self.method, self.name, self.arguments, self.key_at)
    }

    fn sealed(&self, seal: &Seal, key_arg: Option<&str>) -> Digest {
        seal.fingerprint(self.peer, self.method, self.name, &key::without(self.arguments.clone(), self.key_at), key_arg)
    }

    /// Each fingerprint that it can have been recorded with, since a rule may have come or gone between two tries.
    pub fn fingerprints(&self, home: &Home, key_arg: Option<&str>) -> Result<Vec<Digest>, Error> {
        Ok([self.plain()].into_iter().chain(Seal::find(home)?.map(|seal| self.sealed(&seal, key_arg))).collect())
    }
}

impl Tape {
    /// The fingerprint that a request is recorded with.
    pub fn fingerprint(&self, asked: &Asked<'_>) -> Digest {
        let terms = self.with_veil(|veil| {
            let is_covered = veil.covers(asked.peer, asked.method, asked.name);
            is_covered.then(|| (veil.seal().clone(), veil.key_arg(asked.peer, asked.name)))
        });
        terms.flatten().map_or_else(|| asked.plain(), |(seal, key_arg)| asked.sealed(&seal, key_arg.as_deref()))
    }
}

impl Recorder {
    /// From now on, withholds what a peer's rules say.
    pub fn heed(&self, identity: Digest, peer: &Peer) -> Result<(), Error> {
        if !peer.withholds() || matches!(peer.protocol, Protocol::Model(_)) {
            return Ok(());
        }
        self.tape.draw_veil(&self.store.home, |veil| veil.heed(identity, peer))
    }

    /// Whether anything of a peer's is withheld.
    pub fn withholds(&self, peer: Digest) -> bool {
        self.tape.with_veil(|veil| veil.watches(peer)) == Some(true)
    }

    pub(super) fn covers(&self, Subject { identity, method, name, .. }: &Subject) -> bool {
        self.covers_on(*identity, method, name)
    }

    pub(super) fn covers_on(&self, peer: Digest, method: &str, name: &str) -> bool {
        self.tape.with_veil(|veil| veil.covers(peer, method, name)) == Some(true)
    }

    /// Withholds a call that its rules do, or that `derives` from one that is withheld, as a lookup does.
    pub(super) fn cover(
        &self,
        peer: Digest,
        call: CallId,
        (method, name): (&str, &str),
        derives: bool,
    ) -> Result<(), Error> {
        let is_work = crate::mcp::is_work(method) || method == crate::a2a::SEND;
        if !is_work || !(derives || self.covers_on(peer, method, name)) {
            return Ok(());
        }
        self.tape.draw_veil(&self.store.home, |veil| veil.cover(peer, call, method, name))
    }

    /// The marker that a recording has for a text in a call of this tool, if that is withheld.
    pub fn marker_for(&self, peer: Digest, tool: &str, text: &str) -> Option<String> {
        let is_covered = self.covers_on(peer, crate::mcp::CALL_TOOL, tool);
        is_covered.then(|| self.tape.with_veil(|veil| veil.seal().mark(text))).flatten()
    }

    /// The fingerprint that a call's lookup is recorded with.
    pub(super) fn lookup_digest(&self, call: &Subject, plain: Digest) -> Digest {
        let seal = self.covers(call).then(|| self.tape.with_veil(|veil| veil.seal().digest(&plain.0)));
        seal.flatten().unwrap_or(plain)
    }
}

/// Has this process remember a call's arguments if they are gone, and are the ones `given` again.
pub fn refill(home: &Home, session: &Session, call: &Call, given: &Value, secrets: &Secrets) -> Result<(), Error> {
    let recorded = session.recorded_arguments(call)?;
    let Some(seal) = marker::is_withheld(&recorded).then(|| Seal::find(home)).transpose()?.flatten() else {
        return Ok(());
    };
    let masked = serde_json::from_str(&secrets.mask_text(&given.to_string())).unwrap_or_default();
    let skeleton = serde_json::from_str(&recorded).unwrap_or_default();
    let whole = [masked, given.clone()].into_iter().find_map(|it| seal.refill(&call.subject.method, &skeleton, it));
    whole.map_or(Ok(()), |whole| session.remember_arguments(call, &whole.to_string()))
}

/// Why nothing that needs a call's arguments can be done, and what can.
pub fn gone(call: &Call) -> String {
    let way_out = match call.key.as_ref().filter(|_| call.key_origin == KeyOrigin::Ours && call.is_write()) {
        Some(key) => format!(
            "make the call again with the same arguments and `{}`, or settle it with `resolve`",
            crate::advice::option("--key", key.as_str())
        ),
        None if call.is_write() => "have its caller ask again, or settle it with `resolve`".into(),
        None => "make the call again".into(),
    };
    format!("the arguments of call {} were not kept (record = \"hash\"); {way_out}", call.id)
}

impl Desk {
    /// Refuses to show a model what a call's peer said, if that is withheld. The model's own turns are recorded whole.
    pub(super) fn may_repeat(&self, call: CallId) -> Result<(), super::Error> {
        let config = self.source.load()?;
        let is_withheld = |session: &Session, call: &Call| {
            config.find(&call.subject.peer).is_some_and(Peer::withholds) || session.is_withheld(call).unwrap_or(true)
        };
        let is_covered = |owner: &Rc<Owner>| {
            owner.recorder.session().call(call).is_some_and(|call| owner.recorder.withholds(call.subject.identity))
        };
        match self.owners().iter().any(is_covered) || self.read(&self.store.find(call.as_str())?, is_withheld)? {
            true => Err(super::Error::Refused(format!(
                "call {call} has record = \"hash\", and a model's turn would be recorded whole; write the reply yourself"
            ))),
            false => Ok(()),
        }
    }
}

impl Job {
    /// Stands in for a command that would send a marker, and says whether it was one.
    pub(super) fn refuse_marker(&self, command: Command) -> Result<bool, Error> {
        let (recorder, call) = (&self.recorder, self.id);
        let subject = recorder.call(self.number).subject.clone();
        if !matches!(command, Command::Send { .. } | Command::Reply { .. }) || !recorder.covers(&subject) {
            return Ok(false);
        }
        let lacks_arguments = recorder.session().lacks_arguments(&recorder.call(self.number))?;
        let Command::Reply { question, .. } = command else {
            if lacks_arguments {
                let reason = "its arguments were not kept, so they have to be given again".into();
                recorder.record(Event::Unsent(Unsent { call, attempt: None, reason, again_ms: None }))?;
            }
            return Ok(lacks_arguments);
        };
        let is_gone = {
            let session = recorder.session();
            let asked = &session.calls()[self.number].questions()[question];
            let state = session.questionnaire(&session.calls()[self.number], asked)?.state;
            let lacks_round = asked.via == Via::Round && (lacks_arguments || state.is_some_and(|it| marker::is(&it)));
            lacks_round || marker::is_withheld(&Value::from(session.decision(asked)?).to_string())
        };
        if is_gone {
            let text = "its answer could not be sent, because what has to go with it was not kept".into();
            recorder.record(Event::Note(Note { peer: subject.identity, call: Some(call), text }))?;
            recorder.record(Event::Stop(Stopped { call, why: Stop::Doubt }))?;
        }
        Ok(is_gone)
    }
}
