//! Adds the rules that are known only once the server has listed its tools, and the call has its arguments.

use serde_json::Value;

use super::Peer;
use crate::config::packs::{self, ListedServer};
use crate::config::{RuleOverrides, ToolRules};
use crate::engine::{ApprovalPolicy, Claims, HintPolicy, PackUse, Rules};

impl Peer {
    /// Adds the server's rule pack, and the case for these arguments, to a tool's rules. Returns whether that changed
    /// anything. Without arguments, each first case applies.
    pub fn refine(
        &self,
        rules: &mut ToolRules,
        tool: &str,
        overrides: &RuleOverrides,
        server: &dyn ListedServer,
        arguments: Option<&Value>,
    ) -> bool {
        if std::mem::replace(&mut rules.is_final, true) {
            return false;
        }
        let merged = self.merged_rules(tool, overrides);
        let pack = if merged.packs == Some(false) { None } else { packs::rules_for(server, tool, arguments) };
        if pack.is_none() && merged.cases.is_none() {
            return false;
        }
        let mut own = merged.with_case_for(arguments);
        own.verify.take_if(|verify| verify.tool == tool);
        let (layer, used) = match pack {
            Some((name, pack)) => {
                let pack = self.usable_part(pack, &own, overrides);
                let gives_contract = pack.contract.is_some();
                let used = PackUse { name: name.into(), gives_contract, gives_verify: pack.verify.is_some() };
                (own.over(&pack), Some(used))
            }
            None => (own, None),
        };
        let refined = layer.finish();
        let Rules { contract, verify, settle, identity, repeats, only_challenges, errors, .. } = refined.rules;
        let limits = std::mem::take(&mut rules.rules);
        rules.rules =
            Rules { contract, verify, settle, identity, repeats, only_challenges, errors, pack: used, ..limits };
        rules.verify = refined.verify;
        true
    }

    /// A tool's rules as far as they are known without a call.
    pub fn listed_rules(&self, tool: &str, server: &dyn ListedServer) -> ToolRules {
        let overrides = RuleOverrides::default();
        let mut rules = self.rules(tool, &overrides);
        self.refine(&mut rules, tool, &overrides, server, None);
        rules
    }

    /// Takes out of a pack's rules what the user's `own` rules replace or forbid.
    ///
    /// The server chooses its pack, so a pack's contract and lookup rest on the server's word, like its hints.
    fn usable_part(&self, mut pack: RuleOverrides, own: &RuleOverrides, overrides: &RuleOverrides) -> RuleOverrides {
        let ignores_hints = own.hints == Some(HintPolicy::Ignore);
        let has_own_way = own.contract.is_some() || own.verify.is_some() || own.key_arg.is_some();
        pack.contract.take_if(|_| ignores_hints || has_own_way);
        pack.verify.take_if(|verify| {
            let lookup = self.rules(&verify.tool, overrides).rules;
            let is_free_read = !lookup.is_write(Claims { read_only: true, ..Claims::default() })
                && lookup.approve != ApprovalPolicy::Always;
            ignores_hints || own.verify.is_some() || !is_free_read
        });
        pack
    }
}
