//! The records of injected faults. Every type here is part of the recording format.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::engine::{CallId, FaultEffect};
use crate::journal::ExchangeId;

/// A tap's fault rules from here on. The record is written again whenever a count changes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Faults {
    pub rules: Vec<ActiveRule>,
}

/// A fault rule, and how many injections it has left.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActiveRule {
    /// A call's name, or a glob.
    pub tools: String,
    /// The kind of fault as the user wrote it, such as `delay=5s`.
    pub kind: String,
    /// How many more times the fault is injected, or none if there is no limit.
    pub left: Option<u32>,
}

impl ActiveRule {
    pub fn is_spent(&self) -> bool {
        self.left == Some(0)
    }
}

/// The rule with its remaining count, as a user would write it.
impl fmt::Display for ActiveRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.left {
            Some(left) => write!(f, "{}:{}:{left}", self.tools, self.kind),
            None => write!(f, "{}:{}:always", self.tools, self.kind),
        }
    }
}

/// One step of a fault. `strike` is the injection's number, from 1 in each session.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fault {
    pub strike: u64,
    pub step: FaultStep,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultStep {
    Struck {
        kind: String,
        harm: FaultEffect,
        /// Absent if the guard turned the request away before it had a call.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        aim: Option<FaultTarget>,
    },
    /// The answer has come, and is kept from the client.
    Withheld,
    /// The withheld answer goes to the client after all.
    Released,
    /// The client stopped waiting for the answer.
    Left,
    /// There was no answer to intercept, so the client got whatever came.
    Missed,
}

/// The request that a fault was injected into. A frame that it names comes after the record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultTarget {
    Exchange(ExchangeId),
    /// The next line with this JSON-RPC id, which is given as JSON.
    Id(String),
    Visit {
        call: CallId,
        visit: usize,
    },
}
