//! The records of decisions about a call. Every type here is part of the recording format.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::engine::guard::{GuardResponse, OnDoubt, RetryTerms};
use crate::engine::retry::{HangUp, Likeness};
use crate::engine::{
    AbandonReason, CallId, Caller, Callers, Claims, ClientKey, Digest, HistoryEntry, Intervention, Key, KeyOrigin,
    ResolvedBy, Rules, RunRequest, StopReason, TaskId, VerifyRun,
};
use crate::journal::LinkId;

/// A call's arguments, and where in them its key travels.
#[derive(Debug, Serialize, Deserialize)]
pub struct Arguments<'a> {
    #[serde(borrow)]
    pub json: &'a RawValue,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key_at: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Intent<'a> {
    pub call: CallId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<CallId>,
    /// The peer's identity.
    pub peer: Digest,
    pub method: Box<str>,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
    /// The fingerprint of the peer, the method, the name and the arguments without the key.
    pub request: Digest,
    #[serde(borrow)]
    pub arguments: Arguments<'a>,
    pub order: RunRequest,
    /// The W3C trace context that the client sent with the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// The call, in any session, that this call is meant to undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compensates: Option<CallId>,
    /// The caller, unless the peer's record already names the same caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Box<Caller>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SameCaller {
    pub call: CallId,
    pub caller: Caller,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub call: CallId,
    pub order: RunRequest,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Prepare<'a> {
    pub call: CallId,
    pub claims: Claims,
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Arguments<'a>>,
    /// The rules for the rest of the run, if the server's rule pack or the call's arguments have added to them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<Arc<Rules>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CallOnly {
    pub call: CallId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Approve<'a> {
    pub call: CallId,
    /// The fingerprint of exactly what was approved.
    pub request: Digest,
    /// The arguments, if the operator changed them.
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Arguments<'a>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Deny {
    pub call: CallId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// An attempt of which no byte left.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unsent {
    pub call: CallId,
    /// The attempt whose frame was withdrawn, or none if it never got as far as a frame.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<usize>,
    pub reason: String,
    /// The minimum pause before another attempt, or none if the cause is not transient.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub again_ms: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AbandonRecord {
    pub call: CallId,
    pub attempt: usize,
    pub why: AbandonReason,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct VerifyResultRecord {
    pub call: CallId,
    pub look: VerifyRun,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Resolve {
    pub call: CallId,
    pub ran: bool,
    #[serde(default, skip_serializing_if = "ResolvedBy::is_operator")]
    pub by: ResolvedBy,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stopped {
    pub call: CallId,
    pub why: StopReason,
}

/// A guard does not send the request in the next `ask` record, which belongs to no call.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RefusalRecord {
    /// The earlier call that the request resembles, which may be in another session.
    pub about: CallId,
    pub action: Intervention,
    pub likeness: Likeness,
    /// The guard could not tell whether both have one caller.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unknown_caller: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Note {
    /// The peer's identity.
    pub peer: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Authorize {
    pub call: CallId,
    /// Why another attempt would do no better.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Wait {
    pub call: CallId,
    pub begins: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answered {
    pub call: CallId,
    /// The call's questions are numbered from 0.
    pub question: usize,
    /// A result for each key of the question. `None` means that nobody is there to answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub responses: Option<crate::util::json::Object>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tap {
    pub link: LinkId,
    pub guard: bool,
    /// The rules in force, the least specific first.
    pub rules: Vec<TapRules>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TapRules {
    /// A tool's name, or a glob.
    pub tools: String,
    pub rules: Arc<Rules>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_arg: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hangup {
    pub link: LinkId,
    #[serde(default, skip_serializing_if = "HangUp::is_disconnect")]
    pub how: HangUp,
}

/// One step of a guarded client's request. `visit` is the request's index among those for its call.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClientRequestRecord {
    pub call: CallId,
    pub visit: usize,
    pub step: ClientRequestStep,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientRequestStep {
    Came {
        may_pose: bool,
        /// How long the request had been in the guard by then.
        #[serde(default, skip_serializing_if = "is_zero")]
        waited_ms: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<ClientKey>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        same_key: bool,
        #[serde(default, skip_serializing_if = "is_block")]
        on_doubt: OnDoubt,
    },
    Ordered,
    Left {
        aborts: bool,
    },
    /// A cancellation came that may be for this request, or for another client's with the same id.
    MayHaveLeft,
    Told(GuardResponse),
    Delivered,
}

impl ClientRequestStep {
    pub fn came(terms: RetryTerms, key: Option<&Key>, waited: Duration) -> ClientRequestStep {
        ClientRequestStep::Came {
            may_pose: terms.can_reuse_result,
            waited_ms: u64::try_from(waited.as_millis()).unwrap_or(u64::MAX),
            key: key.map(ClientKey::from),
            same_key: terms.has_same_key,
            on_doubt: terms.on_doubt,
        }
    }
}

fn is_block(on_doubt: &OnDoubt) -> bool {
    *on_doubt == OnDoubt::Block
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TaskNote {
    pub call: CallId,
    pub task: TaskId,
    pub step: TaskStep,
}

/// `again_ms` is the minimum pause before asking again, or none if the cause is not transient.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskStep {
    /// A search has shown that the task belongs to the call.
    Found,
    Missed {
        reason: String,
        again_ms: Option<u64>,
    },
    /// The peer no longer knows the task.
    Forgotten,
    /// The operator wants this task cancelled, and the call's other tasks left alone.
    Unwanted,
    /// A request to cancel the task is about to be sent.
    Cancel,
    CancelFailed {
        reason: String,
        again_ms: Option<u64>,
    },
    /// This call, in another session, has answered the task.
    HandedOn(CallId),
}

/// A copy of another session's call, whose retry may come here. The copy becomes a call of this session only when the
/// retry has come.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inherit<'a> {
    pub call: CallId,
    pub from: String,
    pub generation: u16,
    pub peer: Digest,
    pub method: String,
    pub name: String,
    pub key: Option<Key>,
    pub key_origin: KeyOrigin,
    #[serde(default, skip_serializing_if = "Callers::is_empty")]
    pub callers: Callers,
    /// Only a request about one of the call's tasks takes the call over. An equal request does not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_followed: bool,
    /// The fingerprint that a retry of the call would have.
    pub request: Digest,
    #[serde(borrow)]
    pub arguments: Arguments<'a>,
    pub rules: Arc<Rules>,
    pub claims: Claims,
    pub history: Vec<HistoryEntry>,
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub result: Option<&'a RawValue>,
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub error: Option<&'a RawValue>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Restore {
    pub call: CallId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<CallId>,
    pub opened: Timestamp,
    /// The data that is missing from the trace that the call was imported from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gaps: Option<crate::engine::TraceGaps>,
    /// Part of the id of the call's distributed trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<std::num::NonZeroU64>,
    /// The peer's identity and the key, if the call is their done-marker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marks: Option<(Digest, Key)>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
