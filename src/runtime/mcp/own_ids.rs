//! The ids of the requests that the runtime makes on a tapped client's link.
//!
//! A guard never sends a write under the client's id, because it may keep the write open after the client has
//! cancelled it and used that id again. Some servers take only integers, so an own id has the client's type.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use serde_json::value::RawValue;

use crate::engine::CallId;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::request::Template;
use crate::protocol::mcp::{Id, IdType, ParsedRequest, Requester};
use crate::protocol::wire_message::WireMessage;

/// The first own integer is far above a client's counter, below a Unix time, and well within 31 bits.
const FIRST_INTEGERS: Range<u64> = 1_100_000_000..1_600_000_000;
/// How many of the latest requests are remembered, for an answer that comes twice or on a resumed stream.
const RECENT_REQUESTS: usize = 2_048;
/// How many earlier requests are remembered because their answers may still come. The oldest is forgotten first.
const MAX_IDS: usize = 65_536;

pub struct OwnIds {
    /// The start of each own id that is a string. It differs between taps.
    pub prefix: String,
    state: Mutex<State>,
}

/// The request that an own id was issued for.
#[derive(Clone)]
pub struct OwnRequest {
    pub call: CallId,
    /// Present if the request stands for one of the client's.
    pub requester: Option<Arc<Requester>>,
}

/// A message from the server about an own request.
pub enum OwnMessage {
    Answer(OwnRequest),
    Progress(OwnRequest),
}

/// A client's request has the id of an own request that is still open, so their answers could not be told apart.
#[derive(Debug, PartialEq, Eq)]
pub struct IdInUse;

impl IdInUse {
    pub const PROBLEM: &str = "a request of the guard's own has its id; send it again with another id";
}

struct State {
    /// The type of the id of the client's latest request.
    client_type: Option<IdType>,
    first_integer: u64,
    next_integer: u64,
    serial: u64,
    /// The keys are untyped, since some servers answer a number with a string.
    issued: HashMap<Box<str>, Issued>,
    recent: VecDeque<Keys>,
    overdue: VecDeque<Keys>,
    /// The client's integers that would otherwise be issued soon.
    reserved: VecDeque<u64>,
}

/// The keys of one request in `issued`.
struct Keys {
    id: Box<str>,
    /// Present if it differs from the id.
    token: Option<Box<str>>,
}

struct Issued {
    request: OwnRequest,
    status: Status,
    /// Its attempt has an outcome. On HTTP that is the only sign of an answer which came in the request's own response.
    has_ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Open,
    Answered,
    /// The client has used the id since its answer, so what comes under it now is the client's.
    Reused,
}

impl OwnIds {
    pub fn new() -> Arc<OwnIds> {
        let first_integer = fastrand::u64(FIRST_INTEGERS);
        let state = State {
            client_type: None,
            first_integer,
            next_integer: first_integer,
            serial: 0,
            issued: HashMap::new(),
            recent: VecDeque::new(),
            overdue: VecDeque::new(),
            reserved: VecDeque::new(),
        };
        let prefix = format!("indoubt-{:.6}-", CallId::from_bits(fastrand::u64(..)));
        Arc::new(OwnIds { prefix, state: Mutex::new(state) })
    }

    /// The id and the progress token of a request for `call`. With a template, they follow the client's request.
    pub fn issue(&self, call: CallId, template: Option<&Template>) -> (Value, Option<Value>) {
        let mut state = self.state();
        let integer = state.take_integer();
        state.serial += 1;
        let string = format!("{}{call}-{}", self.prefix, state.serial);
        let (id_type, token_type) = match template {
            Some(template) => (template.requester.id.id_type(), template.token_type),
            None => (state.id_type(), Some(state.id_type())),
        };
        let request = OwnRequest { call, requester: template.map(|template| template.requester.clone()) };
        let mut issue = |id_type: IdType, status: Status| {
            let (key, value): (Box<str>, Value) = match id_type {
                IdType::Integer => (integer.to_string().into(), integer.into()),
                IdType::String => (string.as_str().into(), string.as_str().into()),
            };
            state.issued.insert(key.clone(), Issued { request: request.clone(), status, has_ended: false });
            (key, value)
        };
        // No answer comes under a token, and a token of the id's type is replaced by the id.
        let (token_key, token) = token_type.map(|token_type| issue(token_type, Status::Answered)).unzip();
        let (id_key, id) = issue(id_type, Status::Open);
        state.remember(Keys { token: token_key.filter(|key| *key != id_key), id: id_key });
        (id, token)
    }

    /// The attempt with this id has an outcome, so the id is remembered only while it is recent.
    pub fn end(&self, id: &Value) {
        let key = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
        if let Some(issued) = self.state().issued.get_mut(&*key) {
            issued.has_ended = true;
        }
    }

    /// An id for a request whose answer cannot come on a stream of the client's.
    pub fn unused(&self) -> Value {
        let mut state = self.state();
        let integer = state.take_integer();
        match state.id_type() {
            IdType::Integer => integer.into(),
            IdType::String => format!("{}{integer}", self.prefix).into(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state().issued.is_empty()
    }

    pub fn knows_client(&self) -> bool {
        self.state().client_type.is_some()
    }

    /// Learns the ids and the tokens in a message from the client, so that no own id collides with one.
    pub fn observe_client(&self, bytes: &[u8]) -> Result<(), IdInUse> {
        let mut result = Ok(());
        let messages = Message::parse(str::from_utf8(bytes).unwrap_or_default());
        for request in messages.iter().filter(|message| message.method.is_some()) {
            let Some(id) = request.id.map(Id::of) else { continue };
            let token = ParsedRequest::new(request).progress_token().map(Id::of);
            let mut state = self.state();
            state.client_type = Some(id.id_type());
            for used in [Some(id), token].into_iter().flatten() {
                result = state.leave_to_client(&used).and(result);
            }
        }
        result
    }

    /// Recognises a message about an own request, on a stream that also carries the answers to the client's.
    pub fn recognize(&self, message: &Message<'_>) -> Option<OwnMessage> {
        let is_answer = message.method.is_none();
        let id = Id::of(if is_answer { message.id? } else { message.progress_token()? });
        let mut state = self.state();
        let issued = state.issued.get_mut(id.untyped()).filter(|issued| issued.status != Status::Reused)?;
        if !is_answer {
            return Some(OwnMessage::Progress(issued.request.clone()));
        }
        issued.status = Status::Answered;
        Some(OwnMessage::Answer(issued.request.clone()))
    }

    pub fn contains(&self, id: &RawValue) -> bool {
        self.state().issued.contains_key(Id::of(id).untyped())
    }

    /// An answer with the client's id in place of an own one, however old. Any other id, such as `null`, stays.
    pub fn restore_id(&self, answer: WireMessage, client_id: &Id) -> WireMessage {
        answer
            .replace(&["id"], client_id.json(), |id| serde_json::from_str(id).is_ok_and(|id| self.may_have_issued(id)))
    }

    fn may_have_issued(&self, id: &RawValue) -> bool {
        let id = Id::of(id);
        let state = self.state();
        let integers = state.first_integer..state.next_integer;
        id.untyped().starts_with(&self.prefix) || id.untyped().parse().is_ok_and(|integer| integers.contains(&integer))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn id_type(&self) -> IdType {
        self.client_type.unwrap_or(IdType::Integer)
    }

    fn take_integer(&mut self) -> u64 {
        while let Ok(position) = self.reserved.binary_search(&self.next_integer) {
            self.reserved.remove(position);
            self.next_integer += 1;
        }
        self.next_integer += 1;
        self.next_integer - 1
    }

    fn remember(&mut self, keys: Keys) {
        self.recent.push_back(keys);
        if self.recent.len() > RECENT_REQUESTS
            && let Some(oldest) = self.recent.pop_front()
        {
            if self.issued.get(&oldest.id).is_some_and(|issued| issued.status == Status::Open && !issued.has_ended) {
                self.overdue.push_back(oldest);
            } else {
                self.forget(oldest);
            }
        }
        if self.overdue.len() > MAX_IDS
            && let Some(oldest) = self.overdue.pop_front()
        {
            self.forget(oldest);
        }
    }

    fn forget(&mut self, keys: Keys) {
        for key in keys.token.into_iter().chain([keys.id]) {
            self.issued.remove(&key);
        }
    }

    fn leave_to_client(&mut self, id: &Id) -> Result<(), IdInUse> {
        if let Some(issued) = self.issued.get_mut(id.untyped()) {
            if issued.status == Status::Open {
                return Err(IdInUse);
            }
            issued.status = Status::Reused;
        }
        let upcoming = self.next_integer..self.next_integer + MAX_IDS as u64;
        if let Some(integer) = id.untyped().parse().ok().filter(|integer| upcoming.contains(integer))
            && let Err(position) = self.reserved.binary_search(&integer)
        {
            self.reserved.insert(position, integer);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observe(ids: &OwnIds, id: impl std::fmt::Display) -> Result<(), IdInUse> {
        ids.observe_client(format!(r#"{{"id":{id},"method":"ping"}}"#).as_bytes())
    }

    fn is_own_answer(ids: &OwnIds, id: u64) -> bool {
        ids.recognize(&Message::parse(&format!(r#"{{"id":{id},"result":{{}}}}"#))[0]).is_some()
    }

    #[test]
    fn an_integer_belongs_to_the_client_or_to_the_runtime_and_never_to_both() {
        let ids = OwnIds::new();
        let issue = || ids.issue(CallId::from_bits(1), None).0.as_u64().unwrap();
        let first = issue();
        assert_eq!([first, first + 2, first + 1].map(|id| observe(&ids, id)), [Err(IdInUse), Ok(()), Ok(())]);
        assert_eq!(issue(), first + 3);
        assert_eq!([first, first + 1].map(|id| is_own_answer(&ids, id)), [true, false]);
        assert_eq!((observe(&ids, first), is_own_answer(&ids, first)), (Ok(()), false));
    }

    #[test]
    fn an_old_id_is_kept_only_while_it_is_open_and_is_restored_either_way() {
        let ids = OwnIds::new();
        let issue = || ids.issue(CallId::from_bits(1), None).0.as_u64().unwrap();
        let (open, ended) = (issue(), issue());
        ids.end(&ended.into());
        for _ in 0..2 * RECENT_REQUESTS {
            assert!(is_own_answer(&ids, issue()));
        }
        assert_eq!([open, ended].map(|id| is_own_answer(&ids, id)), [true, false]);
        assert_eq!(ids.state().issued.len(), RECENT_REQUESTS + 1);
        let answer = WireMessage::bare(format!(r#"{{"id":{ended}}}"#).as_bytes());
        assert_eq!(ids.restore_id(answer, &Id::null()).json(), r#"{"id":null}"#);
    }

    #[test]
    fn an_own_request_follows_the_clients_latest() {
        let ids = OwnIds::new();
        observe(&ids, "\"a\"").unwrap();
        assert!(ids.issue(CallId::from_bits(1), None).0.is_string());
        observe(&ids, 2).unwrap();
        assert!(ids.unused().is_u64());
    }
}
