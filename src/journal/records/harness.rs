//! The records of groups and breakpoints. Every type here is part of the recording format.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::config::rules::compensate::CallTemplate;
use crate::engine::{CallId, Digest, GroupOutcome, PausePoint};
use crate::journal::Arguments;

/// The methods of groups. A group begins with an `intent`, like any call, and has no peer.
pub mod group_method {
    pub const RUN: &str = "indoubt/run";
    pub const UNWIND: &str = "indoubt/unwind";
    pub const AGENT: &str = "indoubt/agent";
    pub const PROBE: &str = "indoubt/probe";

    /// The label that a group shows in place of a peer's name.
    pub fn kind(method: &str) -> Option<&'static str> {
        match method {
            RUN | UNWIND => Some("playbook"),
            AGENT => Some("agent"),
            PROBE => Some("probe"),
            _ => None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GroupEnd {
    pub call: CallId,
    pub how: GroupOutcome,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    pub call: CallId,
    /// The compensation, with its placeholders filled in.
    pub by: CallTemplate,
}

/// Where a session's calls stop from now on. Each breakpoint is a filter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Breakpoints {
    pub calls: Vec<String>,
    pub results: Vec<String>,
    /// Every call and every result stops.
    pub stepping: bool,
}

impl Breakpoints {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.results.is_empty() && !self.stepping
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Paused {
    pub call: CallId,
    pub point: PausePoint,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Box<str>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Resume<'a> {
    pub call: CallId,
    /// The fingerprint of what is now to be sent.
    pub request: Digest,
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Arguments<'a>>,
    /// The result that is passed on in place of the peer's.
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub result: Option<&'a RawValue>,
}
