//! The actions that are suggested to the operator for a call.

use crate::engine::{Call, CallKind, Flag, State, StopReason, TaskPhase, VerifyVerdict};

const RESOLVE_EFFECT: &str = "records whether it ran, once you have checked";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextAction {
    Approve,
    ApproveAlways,
    Deny,
    Verify,
    Resolve,
    Retry,
    ForceRetry,
    Answer,
    Replay,
    Attach,
    Continue,
    Step,
    Cancel,
    /// Cancels the second task that one key has started.
    CancelSpareTask,
}

impl NextAction {
    /// The subcommand that performs the action.
    pub fn verb(self) -> &'static str {
        match self {
            NextAction::Approve | NextAction::ApproveAlways => "approve",
            NextAction::Deny => "deny",
            NextAction::Verify => "verify",
            NextAction::Resolve => "resolve",
            NextAction::Retry | NextAction::ForceRetry => "retry",
            NextAction::Answer => "answer",
            NextAction::Replay => "replay",
            NextAction::Attach => "attach",
            NextAction::Continue => "continue",
            NextAction::Step => "step",
            NextAction::Cancel | NextAction::CancelSpareTask => "cancel",
        }
    }

    /// The option that the subcommand needs for this action.
    pub fn option(self) -> Option<&'static str> {
        match self {
            NextAction::ApproveAlways => Some("--always"),
            NextAction::ForceRetry => Some("--force"),
            NextAction::CancelSpareTask => Some("--task"),
            _ => None,
        }
    }
}

/// The subcommand with its option, such as `retry --force`.
impl std::fmt::Display for NextAction {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.option() {
            Some(option) => write!(formatter, "{} {option}", self.verb()),
            None => formatter.write_str(self.verb()),
        }
    }
}

pub struct SuggestedAction {
    pub action: NextAction,
    /// The effect of the action, as a predicate: "sends it with the same key".
    pub effect: String,
}

fn suggest(action: NextAction, effect: impl Into<String>) -> SuggestedAction {
    SuggestedAction { action, effect: effect.into() }
}

pub fn next_actions(call: &Call) -> Vec<SuggestedAction> {
    let mut actions = for_state(call);
    if call.spare_task().is_some() {
        actions.push(suggest(NextAction::CancelSpareTask, "cancels the second task for its key, and leaves the first"));
    } else if call.has(Flag::Orphan) && actions.iter().all(|suggested| suggested.action != NextAction::Cancel) {
        actions.push(suggest(NextAction::Cancel, "stops it, if it can still be reached"));
    }
    actions
}

fn for_state(call: &Call) -> Vec<SuggestedAction> {
    if call.is_group() {
        if !call.has_active_run() {
            return Vec::new();
        }
        return vec![suggest(NextAction::Cancel, "stops it, and undoes nothing")];
    }
    if call.paused().is_some() {
        return vec![
            suggest(NextAction::Continue, "goes on to the next breakpoint"),
            suggest(NextAction::Step, "goes on to the next call or result"),
        ];
    }
    match call.state() {
        State::Held => vec![
            suggest(NextAction::Approve, "sends it"),
            suggest(NextAction::ApproveAlways, "sends it, and its tool's later calls in this session"),
            suggest(NextAction::Deny, "never sends it"),
        ],
        State::NeedsInput => for_needed_input(call),
        State::InDoubt => for_doubt(call),
        State::Failed if call.compensates().is_some() && call.resolutions().is_empty() => vec![
            suggest(NextAction::ForceRetry, "sends it again with the same key"),
            suggest(NextAction::Resolve, RESOLVE_EFFECT),
        ],
        State::Failed if call.is_verifiable_failure() => {
            vec![suggest(NextAction::Verify, "looks for an effect that came before the error")]
        }
        State::NotRun if call.gaps.frames || call.rules.class.is_some() => Vec::new(),
        State::NotRun if call.target.is_work() && call.stop_reason() != Some(StopReason::NoKey) => {
            vec![suggest(NextAction::Retry, "sends it with the same key")]
        }
        _ => Vec::new(),
    }
}

fn for_needed_input(call: &Call) -> Vec<SuggestedAction> {
    let mut actions = Vec::new();
    if call.kind() == CallKind::Send {
        if call.task().is_some_and(|task| task.continued_by.is_none()) {
            actions.push(suggest(NextAction::Answer, "answers its task"));
            actions.push(suggest(NextAction::Cancel, "cancels its task"));
        }
        return actions;
    }
    if call.open_question().is_some() || (call.deferred_task().is_some() && !call.is_in_progress()) {
        actions.push(suggest(NextAction::Answer, "gives what it asks for"));
    } else if call.questions().last().is_some_and(|question| question.is_ours && question.closed.is_some()) {
        actions.push(suggest(NextAction::Replay, "sends it as a new call, which can be answered"));
    }
    actions.push(suggest(NextAction::Cancel, "gives up on it"));
    actions
}

fn for_doubt(call: &Call) -> Vec<SuggestedAction> {
    if call.task().is_some_and(|task| task.phase == TaskPhase::Working && task.continued_by.is_none()) {
        return vec![suggest(NextAction::Attach, "waits for its task again")];
    }
    match call.deferred_task().map(|task| task.phase) {
        Some(TaskPhase::Completed) => return vec![suggest(NextAction::Attach, "fetches its task's result")],
        Some(TaskPhase::Ended) => return vec![suggest(NextAction::Attach, "asks how its task ended")],
        _ => {}
    }
    if !call.is_write() {
        return Vec::new();
    }
    let mut actions = Vec::new();
    if let Some(rule) = &call.rules.verify {
        // Verifying again cannot make up for a count that was not taken before the call was sent.
        let lacks_baseline = call.verifications().last().is_some_and(|last| last.verdict == VerifyVerdict::NoBaseline);
        let effect = if lacks_baseline {
            "settles it if you add `unique = true`, your word that only this call can match".into()
        } else {
            format!("looks for its effect with {}", rule.tool)
        };
        actions.push(suggest(NextAction::Verify, effect));
    }
    actions.push(suggest(NextAction::Resolve, RESOLVE_EFFECT));
    actions
}
