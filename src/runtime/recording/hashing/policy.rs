//! Which of one peer's requests may be recorded with their content.

use std::collections::HashSet;

use crate::config::{Peer, Protocol, RuleOverrides, packs};
use crate::engine::Outcome;
use crate::protocol::mcp;

/// Past so many names, nothing of the peer's is kept.
const MAX_NAMES: usize = 4_096;
/// The requests that say what a server is and offers, and nothing of anyone's data.
const SETUP: [&str; 5] = [mcp::INITIALIZE, mcp::DISCOVER, mcp::LIST_TOOLS, "prompts/list", "ping"];

#[derive(Default)]
pub struct Policy {
    /// The peer as the config last described it while the peer had a rule that withholds content.
    pub peer: Option<Peer>,
    /// The tools that have been withheld in this session, or have been given withheld content.
    names: HashSet<String>,
    withholds_all: bool,
}

impl Policy {
    pub fn withhold_all() -> Policy {
        Policy { withholds_all: true, ..Policy::default() }
    }

    pub fn add(&mut self, name: &str) {
        self.withholds_all |= self.names.len() >= MAX_NAMES;
        if !self.withholds_all {
            self.names.insert(name.to_owned());
        }
    }

    pub fn keeps(&self, method: &str, name: &str) -> bool {
        if SETUP.contains(&method) {
            return true;
        }
        if self.withholds_all || self.names.contains(name) {
            return false;
        }
        let overrides = RuleOverrides::default();
        if method == mcp::CALL_TOOL {
            return self.peer.as_ref().is_none_or(|peer| !peer.rules(name, &overrides).is_withheld);
        }
        let is_fetch = mcp::is_work(method) || method.starts_with("resources/");
        is_fetch && self.peer.as_ref().is_none_or(|peer| !peer.setup_rules(&overrides).is_withheld)
    }

    pub fn is_acp(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.protocol == Protocol::Acp)
    }

    /// The outcome of a tool's result, if that is an error by the user's patterns or else by a rule pack's.
    pub fn recognise_error(&self, tool: &str, result: &str) -> Option<Outcome> {
        let own = self.peer.as_ref().and_then(|peer| peer.rules(tool, &RuleOverrides::default()).rules.errors);
        let patterns = own.as_deref().or_else(|| Some(packs::error_patterns(None, tool)?.1))?;
        mcp::error_patterns::recognise(patterns, None, result)
    }

    pub fn key_arg(&self, tool: &str) -> Option<String> {
        self.peer.as_ref()?.rules(tool, &RuleOverrides::default()).key_arg
    }
}
