//! What the matcher needs to know of a tool.

use std::time::Duration;

use crate::engine::{CallKind, Claims, Contract, ContractSource, Identity, Repeats, Rules};

const READING_WORDS: [&str; 13] =
    ["count", "describe", "fetch", "find", "get", "list", "lookup", "poll", "read", "search", "show", "status", "view"];
const WRITING_WORDS: [&str; 56] = [
    "acquire",
    "add",
    "allocate",
    "and",
    "append",
    "apply",
    "approve",
    "archive",
    "assign",
    "book",
    "buy",
    "cancel",
    "change",
    "charge",
    "claim",
    "clear",
    "close",
    "commit",
    "create",
    "delete",
    "deploy",
    "edit",
    "exec",
    "execute",
    "generate",
    "increment",
    "insert",
    "invite",
    "mark",
    "merge",
    "modify",
    "move",
    "new",
    "next",
    "pay",
    "post",
    "publish",
    "push",
    "put",
    "refund",
    "remove",
    "replace",
    "report",
    "reserve",
    "reset",
    "run",
    "save",
    "send",
    "set",
    "start",
    "stop",
    "submit",
    "subscribe",
    "update",
    "upload",
    "write",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolClass {
    /// A read, or idempotent by the user's contract.
    Harmless,
    /// Nothing is declared or claimed, and its name reads as a read's. The guess only softens blocks and challenges.
    PresumedRead,
    /// Nothing is declared, so it may or may not be a write.
    Undeclared,
    /// A write by its contract or its verify rule.
    KnownWrite,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    pub kind: CallKind,
    pub class: ToolClass,
    pub identity: Option<&'a Identity>,
    /// It has a rule that looks for its effect with a read.
    pub can_verify: bool,
    pub repeats: Repeats,
    /// How long after the last blocked request a block turns into a challenge. With `None`, it never does.
    pub block_for: Option<Duration>,
}

impl Policy<'_> {
    pub fn new<'a>(kind: CallKind, name: &str, rules: &'a Rules, claims: Claims) -> Policy<'a> {
        let can_verify = rules.verify.as_ref().is_some_and(|spec| !spec.finds_tasks);
        let claims_to_write = claims.additive || claims.idempotent || claims.key_argument;
        let class = match rules.contract(claims) {
            (Contract::Read, _) | (Contract::Idempotent, ContractSource::Declared) => ToolClass::Harmless,
            (_, ContractSource::Declared) => ToolClass::KnownWrite,
            _ if can_verify => ToolClass::KnownWrite,
            _ if kind == CallKind::Tool && !claims_to_write && is_named_as_read(name) => ToolClass::PresumedRead,
            _ => ToolClass::Undeclared,
        };
        let block_for = if class == ToolClass::KnownWrite { None } else { rules.block_for };
        Policy { kind, class, identity: rules.identity.as_ref(), can_verify, repeats: rules.repeats, block_for }
    }

    /// The policy for traffic that is only observed, where the question is which call a request belongs to.
    ///
    /// The retry of a read belongs to that read too. Nothing can be verified, and nobody can be asked to confirm.
    pub fn for_observer(self) -> Self {
        let class = if self.class == ToolClass::Harmless { ToolClass::PresumedRead } else { self.class };
        Policy { class, can_verify: false, repeats: Repeats::Allow, ..self }
    }
}

fn is_named_as_read(name: &str) -> bool {
    let words = words_of(name);
    let has_any = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
    has_any(&READING_WORDS) && !has_any(&WRITING_WORDS)
}

/// The words of a name in snake case, kebab case or camel case, in lower case.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len());
    let mut previous = ' ';
    for char in name.chars() {
        if char.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if char.is_alphabetic() { char } else { ' ' });
        previous = char;
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}
