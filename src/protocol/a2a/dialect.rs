//! The combinations of version and binding, and what each calls its operations.

use std::fmt;

use reqwest::Method;

use crate::config::{Binding, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Dialect {
    pub version: Version,
    pub binding: Binding,
}

impl Dialect {
    pub const GRPC: Dialect = Dialect { version: Version::V1_0, binding: Binding::Grpc };
    /// ACP's runs are read as the tasks of 1.0.
    pub const ACP: Dialect = Dialect { version: Version::V1_0, binding: Binding::Acp };

    /// 0.3's JSON-RPC tags each object with a `kind`. The others follow protobuf's JSON.
    pub fn has_kinds(self) -> bool {
        self == Dialect { version: Version::V0_3, binding: Binding::JsonRpc }
    }

    /// 0.3's HTTP+JSON follows an older protobuf schema than 1.0's, with other names and fewer fields.
    pub fn is_old_rest(self) -> bool {
        self == Dialect { version: Version::V0_3, binding: Binding::Rest }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.binding {
            Binding::Acp => f.write_str(self.binding.name()),
            binding => write!(f, "A2A {} over {}", self.version.name(), binding.title()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    ExtendedCard,
    /// Not an operation of any binding: the public card is a plain document.
    Card,
}

impl Op {
    pub const ALL: [Op; 8] =
        [Op::Send, Op::Stream, Op::Get, Op::List, Op::Cancel, Op::Subscribe, Op::ExtendedCard, Op::Card];

    /// The operation's name in 1.0.
    pub const fn name(self) -> &'static str {
        match self {
            Op::Send => "SendMessage",
            Op::Stream => "SendStreamingMessage",
            Op::Get => "GetTask",
            Op::List => "ListTasks",
            Op::Cancel => "CancelTask",
            Op::Subscribe => "SubscribeToTask",
            Op::ExtendedCard => "GetExtendedAgentCard",
            Op::Card => "GetAgentCard",
        }
    }

    pub fn is_send(self) -> bool {
        matches!(self, Op::Send | Op::Stream)
    }

    pub fn is_stream(self) -> bool {
        matches!(self, Op::Stream | Op::Subscribe)
    }

    pub fn is_card(self) -> bool {
        matches!(self, Op::Card | Op::ExtendedCard)
    }

    pub(super) fn rpc_method(self, version: Version) -> &'static str {
        match (version, self) {
            (Version::V0_3, Op::Send) => "message/send",
            (Version::V0_3, Op::Stream) => "message/stream",
            (Version::V0_3, Op::Get) => "tasks/get",
            (Version::V0_3, Op::Cancel) => "tasks/cancel",
            (Version::V0_3, Op::Subscribe) => "tasks/resubscribe",
            (Version::V0_3, Op::ExtendedCard) => "agent/getAuthenticatedExtendedCard",
            _ => self.name(),
        }
    }

    /// The operation's HTTP method, and its path below the interface's URL, with `*` for a task's id.
    pub(super) fn route(self, version: Version) -> (Method, &'static str) {
        match (self, version) {
            (Op::Send, _) => (Method::POST, "message:send"),
            (Op::Stream, _) => (Method::POST, "message:stream"),
            (Op::Get, _) => (Method::GET, "tasks/*"),
            (Op::List, _) => (Method::GET, "tasks"),
            (Op::Cancel, _) => (Method::POST, "tasks/*:cancel"),
            (Op::Subscribe, Version::V1_0) => (Method::POST, "tasks/*:subscribe"),
            (Op::Subscribe, Version::V0_3) => (Method::GET, "tasks/*:subscribe"),
            (Op::ExtendedCard, Version::V1_0) => (Method::GET, "extendedAgentCard"),
            (Op::ExtendedCard, Version::V0_3) => (Method::GET, "card"),
            (Op::Card, _) => (Method::GET, ".well-known/agent-card.json"),
        }
    }
}
