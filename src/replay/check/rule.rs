//! What `check` can fail on, and which calls each rule applies to.

use std::str::FromStr;

use crate::engine::{Call, Contract, ContractSource, Flag, State};
use crate::session::{CallRef, LinkKind, Timeline};
use crate::util::text::nearest;

/// Something to fail on, or to warn of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Flag(Flag),
    /// A call that ended so. For `in_doubt` only a write counts, since a read in doubt harms nobody.
    State(State),
    /// A write that resembles one whose outcome its client may have missed, and that no flag reports.
    PossibleRetry,
    /// A line that could not be read, and may have held anything.
    Damage,
    /// A peer broke its protocol.
    Protocol,
}

#[derive(Debug, thiserror::Error)]
#[error("did you mean `{nearest}`? It is any of: {}", names(&Rule::all().collect::<Vec<_>>()))]
pub struct UnknownRule {
    nearest: &'static str,
}

impl Rule {
    /// What fails a check unless the user names other rules.
    pub const DEFAULT: [Rule; 4] = [
        Rule::Flag(Flag::Duplicate),
        Rule::Flag(Flag::MaybeDuplicate),
        Rule::State(State::InDoubt),
        Rule::Flag(Flag::Orphan),
    ];
    /// What is worth a warning wherever it does not fail a check.
    pub const WARNINGS: [Rule; 5] = [
        Rule::Flag(Flag::Duplicate),
        Rule::Flag(Flag::MaybeDuplicate),
        Rule::PossibleRetry,
        Rule::Flag(Flag::Repeat),
        Rule::Flag(Flag::Loop),
    ];

    fn all() -> impl Iterator<Item = Rule> {
        let states = State::ALL.into_iter().filter(|state| *state != State::Done);
        Flag::ALL.into_iter().map(Rule::Flag).chain(states.map(Rule::State)).chain([
            Rule::PossibleRetry,
            Rule::Damage,
            Rule::Protocol,
        ])
    }

    pub fn name(self) -> &'static str {
        match self {
            Rule::Flag(flag) => flag.name(),
            Rule::State(state) => state.name(),
            Rule::PossibleRetry => "possible_retry",
            Rule::Damage => "damage",
            Rule::Protocol => "protocol",
        }
    }

    /// Whether a call breaks the rule, by itself or through its link to an earlier call.
    pub(super) fn is_broken_in(self, timeline: &Timeline, call_ref: CallRef) -> bool {
        let call = timeline.get(call_ref).1;
        if self != Rule::PossibleRetry {
            return self.is_broken_by(call);
        }
        timeline.links(call_ref).next().is_some_and(|link| link.kind == LinkKind::Follows)
            && ![Flag::Duplicate, Flag::MaybeDuplicate, Flag::Repeat].into_iter().any(|flag| call.has(flag))
    }

    /// Whether a call breaks the rule by itself.
    pub(super) fn is_broken_by(self, call: &Call) -> bool {
        match self {
            Rule::Flag(flag) => call.has(flag) && !is_harmless(flag, call),
            Rule::State(state) => call.state() == state && (state != State::InDoubt || call.is_write()),
            Rule::PossibleRetry | Rule::Damage => false,
            Rule::Protocol => !call.violations().is_empty(),
        }
    }
}

/// Whether a flag comes only from a resend that the user's contract allows.
fn is_harmless(flag: Flag, call: &Call) -> bool {
    let is_idempotent = call.contract() == (Contract::Idempotent, ContractSource::Declared);
    match flag {
        Flag::Duplicate | Flag::MaybeDuplicate | Flag::Repeat => is_idempotent,
        Flag::Orphan => is_idempotent && call.state() == State::Done && call.tasks().is_empty(),
        _ => false,
    }
}

impl FromStr for Rule {
    type Err = UnknownRule;

    fn from_str(text: &str) -> Result<Rule, UnknownRule> {
        let name = text.trim().to_lowercase().replace('-', "_");
        Rule::all()
            .find(|rule| rule.name() == name)
            .ok_or_else(|| UnknownRule { nearest: nearest(&name, Rule::all().map(Rule::name)).unwrap_or_default() })
    }
}

pub fn names(rules: &[Rule]) -> String {
    rules.iter().map(|rule| rule.name()).collect::<Vec<&str>>().join(", ")
}
