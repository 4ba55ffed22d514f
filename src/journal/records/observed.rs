//! The records of a call that another program made, from a source that reports calls and has no frames.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::engine::{CallId, CommandClass, Digest, Rules, TraceGaps};
use crate::journal::{Arguments, LinkId, ReportedOutcomeKind, ThreadId};

/// An attempt has begun. As with a tapped request, whoever reads the recording decides whether it is a retry.
#[derive(Debug, Serialize, Deserialize)]
pub struct Observed<'a> {
    /// Names the peer. Closing the link ends every attempt that has no final outcome.
    pub link: LinkId,
    /// Unique in the session. An `outcome` record refers to the attempt by this id.
    pub id: String,
    /// The id that the call had while a hook held it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
    /// The id that the source gave the attempt, such as a model's id for a tool call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_id: Option<String>,
    /// The `source_id` of the earlier call that this call is a step of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The conversation whose latest turn asked for the call.
    #[serde(default, skip_serializing_if = "ThreadId::is_main")]
    pub thread: ThreadId,
    /// An MCP method. A call of a client's own tool is a `tools/call` too.
    pub method: String,
    /// The name of the tool or the prompt, or the URI of the resource.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Arguments<'a>>,
    /// The request's `_meta`, which may hold a key, a budget and a trace context.
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<&'a RawValue>,
    /// The fingerprint of the request, where that does not follow from the arguments: a command's, or one with masks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Digest>,
    #[serde(default)]
    pub gaps: TraceGaps,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_read: bool,
    /// Present for a coding agent's own tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<CommandClass>,
    /// The directory in which a command began, if it is a remote write.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub directory: String,
    /// The rules under which a hook judged the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<Arc<Rules>>,
}

/// The outcome of an observed attempt: its `result`, its `error`, or `how` it ended. With both, `how` decides.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ObservedOutcome<'a> {
    pub link: LinkId,
    pub id: String,
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub result: Option<&'a RawValue>,
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub error: Option<&'a RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub how: Option<ReportedOutcomeKind>,
    /// The clause or the note that goes with `how`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The request is now known to have left, which was not known when the attempt began.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_sent: bool,
    /// What the caller saw may not have shown it the outcome of its write.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_possibly_missed: bool,
}
