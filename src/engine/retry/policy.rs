//! What the matcher needs to know of a tool.

use std::time::Duration;

use crate::engine::{Call, CallKind, Claims, CommandClass, Contract, ContractSource, Identity, Repeats, Rules};

/// `query`, `check` and `log` are left out, because tools with those names often write.
#[rustfmt::skip]
const READING_WORDS: &[&str] = &[
    "count", "describe", "diff", "fetch", "find", "get", "history", "inspect", "list", "lookup", "poll", "read",
    "retrieve", "search", "show", "status", "view",
];
/// A conjunction counts, since it joins a second verb to the reading word.
#[rustfmt::skip]
const WRITING_WORDS: &[&str] = &[
    "acquire", "add", "allocate", "alter", "and", "append", "apply", "approve", "archive", "assign", "attach", "book",
    "buy", "cancel", "change", "charge", "claim", "clear", "clone", "close", "commit", "copy", "create", "delete",
    "deploy", "destroy", "disable", "dismiss", "draft", "drop", "duplicate", "edit", "enable", "exec", "execute",
    "follow", "fork", "forward", "generate", "grant", "import", "increment", "insert", "invite", "join", "leave",
    "manage", "mark", "merge", "modify", "move", "new", "next", "notify", "or", "patch", "pay", "pin", "pop", "post",
    "publish", "purge", "push", "put", "refresh", "refund", "register", "reject", "remove", "rename", "reopen",
    "reorder", "replace", "reply", "report", "resend", "reserve", "reset", "resolve", "restart", "restore", "retry",
    "revert", "revoke", "rotate", "run", "save", "sell", "send", "set", "share", "star", "start", "stop", "submit",
    "subscribe", "sync", "then", "toggle", "transfer", "transition", "trigger", "unsubscribe", "update", "upload",
    "upsert", "vote", "write",
];
/// Pairs in which a writing word is part of a noun, as in `list_merge_requests`.
const NOUNS: [[&str; 2]; 4] = [["merge", "request"], ["merge", "requests"], ["workflow", "run"], ["get", "commit"]];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolClass {
    /// A read, or idempotent by the user's contract.
    Harmless,
    /// Nothing is declared or claimed, and its name reads as a read's. The guess only softens blocks and challenges.
    PresumedRead,
    /// Nothing is declared, so it may or may not be a write.
    Undeclared,
    /// A command that is in no table, or a tool with `on_doubt = "challenge"`. Equal calls of these are normal, so
    /// one is only ever challenged, and only soon after a doubt.
    Unclassified,
    /// A write by its contract, its verify rule or its command's class.
    KnownWrite,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    pub kind: CallKind,
    pub class: ToolClass,
    pub identity: Option<&'a Identity>,
    /// The tool has a rule that looks for its effect with a read.
    pub can_verify: bool,
    /// A hook cannot give an earlier result in place of a tool's.
    pub can_hand_over: bool,
    pub repeats: Repeats,
    /// How long after the last blocked request a block turns into a challenge. With `None`, it never does.
    pub block_for: Option<Duration>,
}

impl Policy<'_> {
    pub fn new<'a>(kind: CallKind, name: &str, rules: &'a Rules, claims: Claims) -> Policy<'a> {
        let can_verify = rules.has_lookup();
        let claims_to_write = claims.writes || claims.additive || claims.idempotent || claims.key_argument;
        let class = match rules.contract(claims) {
            (Contract::Read, _) | (Contract::Idempotent, ContractSource::Declared) => ToolClass::Harmless,
            _ if let Some(class) = rules.class => match class {
                CommandClass::Local | CommandClass::RemoteIdempotent => ToolClass::Harmless,
                CommandClass::Unclassified => ToolClass::Unclassified,
                CommandClass::RemoteWrite => ToolClass::KnownWrite,
            },
            _ if rules.only_challenges => ToolClass::Unclassified,
            (_, ContractSource::Declared) => ToolClass::KnownWrite,
            _ if can_verify => ToolClass::KnownWrite,
            _ if kind == CallKind::Tool && !claims_to_write && is_named_as_read(name) => ToolClass::PresumedRead,
            _ => ToolClass::Undeclared,
        };
        let block_for = if class == ToolClass::KnownWrite { None } else { rules.block_for };
        let (identity, repeats) = (rules.identity.as_ref(), rules.repeats);
        Policy { kind, class, identity, can_verify, can_hand_over: true, repeats, block_for }
    }

    /// The policy for traffic that is only observed, where the question is which call a request belongs to.
    ///
    /// The retry of a read belongs to that read too. Nothing can be verified, and nobody can be asked to confirm.
    pub fn for_observer(self) -> Self {
        let class = if self.class == ToolClass::Harmless { ToolClass::PresumedRead } else { self.class };
        Policy { class, can_verify: false, repeats: Repeats::Allow, ..self }
    }
}

impl Call {
    /// Whether a doubt about the call is worth the operator's time. A doubt about an agent's local work is not, and
    /// neither is one about a tool that reads like a read, in a trace that has no hints.
    pub fn is_remote_write(&self) -> bool {
        let is_presumed_read =
            || Policy::new(self.kind(), &self.target.name, &self.rules, self.claims).class == ToolClass::PresumedRead;
        self.is_write()
            && self.rules.class.is_none_or(|class| class == CommandClass::RemoteWrite)
            && !(self.gaps.frames && is_presumed_read())
    }
}

fn is_named_as_read(name: &str) -> bool {
    let words = words_of(name);
    let is_noun =
        |word: &String| words.windows(2).any(|pair| pair.contains(word) && NOUNS.iter().any(|noun| pair == noun));
    let reads = words.iter().any(|word| READING_WORDS.contains(&word.as_str()));
    // A name that begins with a writing word is a verb's, as in `merge_request_status`.
    let writes = words
        .iter()
        .enumerate()
        .any(|(at, word)| WRITING_WORDS.contains(&word.as_str()) && (at == 0 || !is_noun(word)));
    reads && !writes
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

#[cfg(test)]
mod tests {
    use super::is_named_as_read;

    #[test]
    fn a_name_reads_only_if_no_word_in_it_writes() {
        let reads = "list_issues issue_read API-retrieve-a-comment jira_search getFileInfo conversations_history \
            git_diff list_merge_requests get_merge_request_notes get_workflow_run get_commit";
        let others = "issue_write API-post-search query jira_transition_issue transition_status manage_list mark_read \
            get_or_create_user search_and_replace merge_request_status refresh_view list_add browser_click";
        for name in reads.split_whitespace() {
            assert!(is_named_as_read(name), "{name}");
        }
        for name in others.split_whitespace() {
            assert!(!is_named_as_read(name), "{name}");
        }
    }
}
