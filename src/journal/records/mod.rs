//! The lines of a recording. Every type here is a compatibility promise: add, and never change.

pub mod card;
pub mod conversation;
pub mod decision;
pub mod fault;
pub mod harness;
pub mod identity;
pub mod imported;
pub mod message;
pub mod observed;
pub mod transcript;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{
    AgentSession, Breakpoints, CardCheck, ConversationRecord, Fault, Faults, GroupEnd, Observed, ObservedMessage,
    ObservedOutcome, Paused, Payload, ReportedOutcome, ReportedRequest, Resume, SharedPrefix, Undo,
};
use crate::engine::{CallId, Caller, Digest};
use decision::*;

/// The first line of a recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    #[serde(rename = "indoubt")]
    pub format: u32,
    pub session: String,
    pub started: Timestamp,
    /// The release that began the recording.
    pub version: String,
}

/// Every later line: `{"t": 1200, "<kind>": {…}}`.
#[derive(Debug, Serialize)]
pub struct Record<'a> {
    /// Microseconds since the header's `started`, on a clock that never jumps.
    pub t: u64,
    #[serde(flatten)]
    pub event: Event<'a>,
}

/// Declares the kinds of record. Serde's own tagged enums buffer their input, which loses the
/// exact text of embedded JSON, so the dispatch on a kind's name is written out here.
macro_rules! events {
    ($($(#[$doc:meta])* $name:literal => $variant:ident($body:ty),)*) => {
        #[derive(Debug, Serialize)]
        pub enum Event<'a> {
            $($(#[$doc])* #[serde(rename = $name)] $variant($body),)*
            /// A kind that a later release added.
            #[serde(skip)]
            Unknown,
        }

        impl<'a> Event<'a> {
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Event::$variant(_) => $name,)*
                    Event::Unknown => "unknown",
                }
            }

            fn read<M: MapAccess<'a>>(kind: &str, map: &mut M) -> Result<Event<'a>, M::Error> {
                match kind {
                    $($name => map.next_value().map(Event::$variant),)*
                    _ => map.next_value().map(|IgnoredAny| Event::Unknown),
                }
            }
        }
    };
}

events! {
    /// The wall clock has moved apart from `t`, or another process has taken over the writing.
    "clock" => Clock(Clock),
    /// The previous owner is gone, and a new one holds the lock.
    "adopt" => Adopt(Adopt),
    "peer" => Peer(Peer),
    "open" => Open(Open),
    "close" => Close(Close),
    /// Bytes for the peer, recorded before they leave.
    "send" => Send(Frame<'a>),
    "recv" => Recv(Frame<'a>),
    "stderr" => Stderr(Frame<'a>),
    /// The head of an HTTP response.
    "response" => Response(Response),
    /// The end of an HTTP exchange.
    "end" => End(End),
    /// A new call, before anything is sent.
    "intent" => Intent(Intent<'a>),
    /// The engine starts on an existing call again, to verify, retry or attach to it.
    "order" => Order(RunRecord),
    /// The peer's claims about a call, and its arguments if the key was filled in.
    "prepare" => Prepare(Prepare<'a>),
    /// A call waits for approval.
    "hold" => Hold(CallOnly),
    "approve" => Approve(Approve<'a>),
    "deny" => Deny(Deny),
    /// An attempt failed before any byte of it was sent.
    "unsent" => Unsent(Unsent),
    /// The caller has stopped waiting for an attempt.
    "leave" => Leave(AbandonRecord),
    /// The result of running a verify rule.
    "look" => Look(VerifyResultRecord),
    "cancel" => Cancel(CallOnly),
    /// The operator has said whether a call ran.
    "resolve" => Resolve(Resolve),
    /// The engine has stopped working on a call.
    "stop" => Stop(Stopped),
    "note" => Note(Note),
    /// New credentials were sought after an attempt was refused.
    "authorize" => Authorize(Authorize),
    /// The tools were listed again after an attempt was refused for its headers.
    "relist" => Relist(Authorize),
    /// A call begins or ends a wait for a login, which its budget does not pay for.
    "wait" => Wait(Wait),
    /// The operator's answer to a question of the peer's.
    "answer" => Answer(Answered),
    /// A link carries a client's own traffic.
    "tap" => Tap(Tap),
    /// The client has closed its end of a link.
    "hangup" => Hangup(Hangup),
    /// Bytes from the client that were not forwarded as they were.
    "ask" => Ask(Frame<'a>),
    /// Bytes for the client that did not come from the peer as they are.
    "tell" => Tell(Frame<'a>),
    /// A step of a guarded client's request, such as its arrival or its answer.
    "visit" => Visit(ClientRequestRecord),
    /// Why a guard has refused a client's request.
    "refusal" => Refusal(RefusalRecord),
    /// A call's caller has been shown to use another credential too.
    "caller" => Caller(SameCaller),
    /// A copy of a call from an earlier session, which this session may take over.
    "inherit" => Inherit(Box<Inherit<'a>>),
    /// A later session has taken a call over.
    "move" => Move(CallOnly),
    /// The copy that `inherit` has just given is a call of this session as it stands.
    "restore" => Restore(Restore),
    /// A decision about a task, or what came of asking about it. What the peer reports about it is in frames.
    "task" => Task(TaskNote),
    /// A notification that an A2A peer has pushed for a call, and that had the secret of its task.
    "push" => Push(Frame<'a>),
    /// An A2A peer's card has been checked.
    "card" => Card(CardCheck),
    /// The outcome of a request, as another tool's trace reports it.
    "fate" => Fate(ReportedOutcome),
    /// Another program has begun a call, whose frames the recording does not have.
    "observed" => Observed(Box<Observed<'a>>),
    /// The outcome of an observed call.
    "outcome" => Outcome(ObservedOutcome<'a>),
    /// The recording is of a coding agent's session.
    "agent" => Agent(Box<AgentSession>),
    /// A part of another program's conversation with its LLM.
    "message" => Message(Box<ObservedMessage>),
    /// A group is over.
    "conclude" => Conclude(GroupEnd),
    /// The call that would compensate a step of a playbook.
    "undo" => Undo(Undo),
    "breakpoints" => Breakpoints(Breakpoints),
    "pause" => Pause(Paused),
    "resume" => Resume(Resume<'a>),
    /// The fault rules in force from now on.
    "faults" => Faults(Faults),
    /// A fault was injected.
    "fault" => Fault(Fault),
    /// A step in a conversation with an LLM that its frames do not show.
    "talk" => Conversation(ConversationRecord),
}

impl Event<'_> {
    /// Whether parsing the event's line is certain to give an equal event.
    pub fn round_trips(&self) -> bool {
        use Event::{Ask, Intent, Prepare, Recv, Send, Stop, Tell, Visit};
        match self {
            Intent(intent) => intent.order.rules.is_in_whole_millis(),
            _ => matches!(self, Send(_) | Recv(_) | Ask(_) | Tell(_) | Visit(_) | Prepare(_) | Stop(_)),
        }
    }
}

impl<'de> Deserialize<'de> for Record<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Record<'de>, D::Error> {
        struct RecordVisitor;

        impl<'de> Visitor<'de> for RecordVisitor {
            type Value = Record<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a record")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Record<'de>, M::Error> {
                let mut t = None;
                let mut event = Event::Unknown;
                while let Some(key) = map.next_key::<&str>()? {
                    match (key, &event) {
                        ("t", _) => t = Some(map.next_value()?),
                        (kind, Event::Unknown) => event = Event::read(kind, &mut map)?,
                        _ => {
                            map.next_value::<IgnoredAny>()?;
                        }
                    }
                }
                Ok(Record { t: t.ok_or_else(|| de::Error::missing_field("t"))?, event })
            }
        }

        from.deserialize_map(RecordVisitor)
    }
}

/// One connection to a peer: a child process, or an HTTP session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LinkId(pub u32);

/// One HTTP request and its response, numbered within a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExchangeId(pub u64);

/// HTTP headers by lower-case name, with credentials already removed.
pub type Headers = BTreeMap<String, String>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Clock {
    pub wall: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Adopt {
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub protocol: String,
    /// A hash of the peer's name with its URL, or with its command and directory.
    pub identity: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    /// The peer was given on the command line, and nothing had to be left out of this record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standalone: bool,
    /// The variables that the peer's command was started with, if a client chose them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// The variables that the command also had, and that are not taken to configure it.
    #[serde(default, skip_serializing_if = "Environment::is_empty")]
    pub inherited: Environment,
    /// The caller of every call to that command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Box<Caller>>,
    /// The options of the bridge through which a client on stdio reached the URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<Box<crate::config::Remote>>,
}

/// The names of some variables, each with a keyed hash of its value unless no key was available.
pub type Environment = BTreeMap<String, Option<Digest>>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Open {
    pub link: LinkId,
    /// The peer's identity.
    pub peer: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Close {
    pub link: LinkId,
    pub reason: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame<'a> {
    pub link: LinkId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<ExchangeId>,
    /// The call of which this request is an attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<Box<HttpRequest>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported: Option<ReportedRequest>,
    /// The prefix that a request to an LLM shares with an earlier request, and so leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Box<SharedPrefix>>,
    /// The fingerprint of a tapped request, where masks keep it from being derived from these bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<Digest>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub json: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
}

impl<'a> Frame<'a> {
    pub fn new(link: LinkId, bytes: &'a [u8]) -> Frame<'a> {
        let frame = Frame { link, ..Frame::default() };
        match Payload::encode(bytes) {
            Payload::Json(json) => Frame { json: Some(json), ..frame },
            Payload::Text(text) => Frame { text: Some(text.to_owned()), ..frame },
            Payload::Base64(base64) => Frame { base64: Some(base64.into_owned()), ..frame },
        }
    }

    /// The recorded fingerprint of the frame's request, or else the fingerprint `derived` from its bytes.
    pub fn request_or(&self, derived: Digest) -> Digest {
        self.request.as_deref().copied().unwrap_or(derived)
    }

    pub fn payload(&self) -> Payload<'_> {
        match (self.json, &self.base64) {
            (Some(json), _) => Payload::Json(json),
            (_, Some(base64)) => Payload::Base64(base64.into()),
            _ => Payload::Text(self.text.as_deref().unwrap_or_default()),
        }
    }
}

/// How a frame differs from one whole line or body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// One block of a server-sent event stream, with its field names and its closing blank line.
    Event,
    /// The bytes so far of an event that has not been terminated.
    Unterminated,
    /// Only the start of a frame that was over its limit.
    Cut,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HttpRequest {
    pub method: String,
    pub url: String,
    pub headers: Headers,
    /// In the HTTP+SSE transport, the exchange on which the request's answer will come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<ExchangeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<super::Identity>,
    /// Present on the requests of a tap's client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Caller>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Response {
    pub link: LinkId,
    pub exchange: ExchangeId,
    pub status: u16,
    pub headers: Headers,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct End {
    pub link: LinkId,
    pub exchange: ExchangeId,
    pub how: ExchangeEnding,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExchangeEnding {
    /// The response ended in good order.
    Complete,
    /// The connection failed after the request was released to it.
    Broken,
    /// No byte of the request's body left.
    Unsent,
    /// HTTP/2 refused the stream before processing it.
    Refused,
    /// indoubt closed the exchange.
    Closed,
    /// The tapped client closed the exchange.
    Left,
}
