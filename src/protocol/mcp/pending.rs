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
use crate::util::json::parse_bounded;

/// How many answered requests are remembered, for a cancellation that crosses its answer.
const MAX_ANSWERED: usize = 256;

/// A request's id or progress token, as it was written. `1`, `"1"` and `1.0` all differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id(CompactString);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdType {
    Integer,
    String,
}

impl Id {
    pub fn of(raw: &RawValue) -> Id {
        // A string can be escaped in many ways, and a peer may pick another than ours.
        if raw.get().contains('\\')
            && let Ok(value) = parse_bounded::<Value>(raw.get())
        {
            return Id(value.to_string().into());
        }
        Id(raw.get().into())
    }

    pub fn null() -> Id {
        Id("null".into())
    }

    pub fn json(&self) -> &str {
        &self.0
    }

    pub fn id_type(&self) -> IdType {
        if self.0.starts_with('"') { IdType::String } else { IdType::Integer }
    }

    pub fn value(&self) -> Value {
        parse_bounded(&self.0).unwrap_or_default()
    }

    /// The id without regard to its JSON type.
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
    /// The HTTP session that the request belongs to.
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
    pub fn of(request: &ParsedRequest<'_>) -> Kind {
        match request.method {
            method if super::is_work(method) => Kind::Work,
            super::INITIALIZE | super::DISCOVER => Kind::Handshake,
            super::LIST_TOOLS => Kind::Tools,
            super::LISTEN => Kind::Listen,
            method => Op::of(method).map_or(Kind::Other, |op| Kind::Task(op, (&*request.name()).into())),
        }
    }
}

#[derive(Debug, Default)]
pub struct Pending {
    pub open: HashMap<RequestKey, Request>,
    answered: VecDeque<(Id, Request)>,
}

impl Pending {
    pub fn attempt(&self, key: &RequestKey) -> Option<AttemptRef> {
        self.open.get(key).map(|request| request.attempt)
    }

    pub fn attempts(&self) -> Vec<AttemptRef> {
        let mut attempts: Vec<AttemptRef> = self.open.values().map(|request| request.attempt).collect();
        attempts.sort();
        attempts
    }

    pub fn settle(&mut self, key: RequestKey) {
        if self.answered.len() == MAX_ANSWERED {
            self.answered.pop_front();
        }
        if let Some(request) = self.open.remove(&key) {
            self.answered.push_back((key.1, request));
        }
    }

    /// The one open request in a session that fits, if exactly one does.
    pub fn only(&self, session: Option<&str>, fits: impl Fn(&Id, &Request) -> bool) -> Option<RequestKey> {
        let mut fitting =
            self.open.iter().filter(|(key, request)| request.session.as_deref() == session && fits(&key.1, request));
        let (key, _) = fitting.next()?;
        if fitting.next().is_some() { None } else { Some(key.clone()) }
    }

    /// The open requests in a session that have this id. Clients with no session may have several.
    pub fn requests_with_id(&self, session: Option<&str>, id: &Id) -> Vec<AttemptRef> {
        if let Some(on_stdio) = self.attempt(&(None, id.clone())) {
            return vec![on_stdio];
        }
        let fitting = self.open.iter().filter(|(key, request)| request.session.as_deref() == session && key.1 == *id);
        let mut attempts: Vec<AttemptRef> = fitting.map(|(_, request)| request.attempt).collect();
        attempts.sort();
        attempts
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
