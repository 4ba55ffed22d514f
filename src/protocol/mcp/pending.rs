//! The requests on a link that are still without an answer, by the ids that their senders chose.

use std::collections::VecDeque;

use compact_str::CompactString;
use hashbrown::HashMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::ParsedRequest;
use super::outcome::RequestContext;
use super::task::Op;
use crate::engine::TaskId;
use crate::journal::ExchangeId;
use crate::protocol::jsonrpc::AttemptRef;

/// How many answered requests are remembered, for a cancellation that crosses its answer.
const MAX_ANSWERED: usize = 256;

/// A request's id or progress token, as it was written. `1`, `"1"` and `1.0` all differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id(CompactString);

impl Id {
    pub fn of(raw: &RawValue) -> Id {
        // One string has many spellings, and a peer may pick another than ours.
        let respelled = raw.get().contains('\\').then(|| serde_json::from_str::<Value>(raw.get()).ok()).flatten();
        Id(respelled.map_or_else(|| raw.get().into(), |text| text.to_string().into()))
    }

    pub fn null() -> Id {
        Id("null".into())
    }

    pub fn json(&self) -> &str {
        &self.0
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    /// What is left if its type is ignored.
    pub fn untyped(&self) -> &str {
        let bare = self.0.trim_matches('"');
        bare.split_once('.').filter(|(_, zeros)| zeros.bytes().all(|b| b == b'0')).map_or(bare, |(whole, _)| whole)
    }
}

/// Clients that share a proxy all number their requests from the start, so on HTTP an id means
/// something only together with its exchange.
pub type RequestKey = (Option<ExchangeId>, Id);

#[derive(Debug)]
pub struct Request {
    pub attempt: AttemptRef,
    pub token: Option<Id>,
    /// The HTTP session that it belongs to.
    pub session: Option<Box<str>>,
    pub kind: Kind,
    pub context: RequestContext,
}

/// What the answer to a request can tell, beyond that request's own outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Work,
    Handshake,
    Tools,
    Listen,
    Task(Op, TaskId),
    Other,
}

impl Kind {
    pub fn of(asking: &ParsedRequest<'_>) -> Kind {
        match asking.method {
            method if super::is_work(method) => Kind::Work,
            super::INITIALIZE | super::DISCOVER => Kind::Handshake,
            super::LIST_TOOLS => Kind::Tools,
            super::LISTEN => Kind::Listen,
            method => Op::of(method).map_or(Kind::Other, |op| Kind::Task(op, (&*asking.name()).into())),
        }
    }
}

#[derive(Debug, Default)]
pub struct Pending {
    pub open: HashMap<RequestKey, Request>,
    answered: VecDeque<(Id, Request)>,
}

impl Pending {
    pub fn attempt(&self, handle: &RequestKey) -> Option<AttemptRef> {
        self.open.get(handle).map(|request| request.attempt)
    }

    pub fn attempts(&self) -> Vec<AttemptRef> {
        let mut tickets: Vec<AttemptRef> = self.open.values().map(|request| request.attempt).collect();
        tickets.sort();
        tickets
    }

    pub fn settle(&mut self, handle: RequestKey) {
        if self.answered.len() == MAX_ANSWERED {
            self.answered.pop_front();
        }
        self.answered.extend(self.open.remove(&handle).map(|request| (handle.1, request)));
    }

    /// The one open request in a session that fits, if exactly one does.
    pub fn only(&self, session: Option<&str>, fits: impl Fn(&Id, &Request) -> bool) -> Option<RequestKey> {
        let mut fitting =
            self.open.iter().filter(|(handle, it)| it.session.as_deref() == session && fits(&handle.1, it));
        fitting.next().filter(|_| fitting.next().is_none()).map(|(handle, _)| handle.clone())
    }

    /// The open requests in a session that have this id. Clients with no session may have several.
    pub fn requests_with_id(&self, session: Option<&str>, id: &Id) -> Vec<AttemptRef> {
        if let Some(on_stdio) = self.attempt(&(None, id.clone())) {
            return vec![on_stdio];
        }
        let fitting = self.open.iter().filter(|(handle, it)| it.session.as_deref() == session && handle.1 == *id);
        let mut tickets: Vec<AttemptRef> = fitting.map(|(_, request)| request.attempt).collect();
        tickets.sort();
        tickets
    }

    /// The latest request in a session that had this id, and was answered.
    pub fn answered(&self, session: Option<&str>, id: &Id) -> Option<AttemptRef> {
        self.all_answered(session, id).next()
    }

    /// Every remembered request in a session that had this id and was answered, the latest first.
    pub fn all_answered(&self, session: Option<&str>, id: &Id) -> impl Iterator<Item = AttemptRef> {
        let latest_first = self.answered.iter().rev();
        let fitting = latest_first.filter(move |(own, request)| own == id && request.session.as_deref() == session);
        fitting.map(|(_, request)| request.attempt)
    }
}
