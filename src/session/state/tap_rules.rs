//! The rules that a tap recorded for the tools of its peer.

use std::sync::{Arc, OnceLock};

use wildmatch::WildMatch;

use crate::engine::{Contract, Rules};
use crate::journal::TapRules;

#[derive(Default)]
pub(super) struct TapRuleSet {
    by_glob: Vec<(WildMatch, TapRules)>,
    for_setup: OnceLock<Arc<Rules>>,
}

impl TapRuleSet {
    pub fn new(rules: impl IntoIterator<Item = TapRules>) -> TapRuleSet {
        let by_glob = rules.into_iter().map(|rules| (WildMatch::new(&rules.tools), rules)).collect();
        TapRuleSet { by_glob, for_setup: OnceLock::new() }
    }

    /// The last rules whose glob matches a tool.
    pub fn find(&self, tool: &str) -> Option<&TapRules> {
        self.by_glob.iter().rfind(|(glob, _)| glob.matches(tool)).map(|(_, rules)| rules)
    }

    /// The rules of a handshake or a list, which is a read.
    pub fn for_setup(&self) -> Arc<Rules> {
        self.for_setup.get_or_init(|| Arc::new(Rules { contract: Some(Contract::Read), ..Rules::default() })).clone()
    }
}
