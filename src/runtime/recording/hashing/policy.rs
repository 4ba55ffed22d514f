//! Which of one peer's requests may be recorded with their content.

use std::collections::HashSet;

use crate::config::{Peer, Protocol, RuleOverrides};
use crate::protocol::mcp;

/// Past so many names, nothing of the peer's is kept.
const MAX_NAMES: usize = 4_096;
/// The requests that say what a server is and offers, and nothing of anyone's data.
const SETUP: [&str; 5] = [mcp::INITIALIZE, mcp::DISCOVER, mcp::LIST_TOOLS, "prompts/list", "ping"];

#[derive(Default)]
pub struct Policy {
    /// The peer as the config last described it while it had such a rule.
    pub peer: Option<Peer>,
    /// The tools that have been withheld in this session, or have been given what was.
    names: HashSet<String>,
    withholds_all: bool,
}

impl Policy {
    pub fn withhold_all() -> Policy {
        Policy { withholds_all: true, ..Policy::default() }
    }

    pub fn add(&mut self, name: &str) {
        self.withholds_all |= self.names.len() >= MAX_NAMES;
        self.names.extend((!self.withholds_all).then(|| name.to_owned()));
    }

    pub fn keeps(&self, method: &str, name: &str) -> bool {
        let none = RuleOverrides::default();
        match method {
            _ if SETUP.contains(&method) => true,
            _ if self.withholds_all || self.names.contains(name) => false,
            mcp::CALL_TOOL => self.peer.iter().all(|peer| !peer.rules(name, &none).is_withheld),
            _ if mcp::is_work(method) || method.starts_with("resources/") => {
                self.peer.iter().all(|peer| !peer.setup_rules(&none).is_withheld)
            }
            _ => false,
        }
    }

    pub fn is_acp(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.protocol == Protocol::Acp)
    }

    pub fn key_arg(&self, tool: &str) -> Option<String> {
        self.peer.as_ref()?.rules(tool, &RuleOverrides::default()).key_arg
    }
}
