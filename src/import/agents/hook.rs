//! What an agent tells a hook, and what a hook replies, in terms that fit every agent.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::import::lenient_json::{Fields, Node};
use crate::import::observed::{Arguments, ObservedCall, Outcome};

pub struct HookEvent {
    /// The id that the agent gave its session.
    pub session: String,
    /// The agent's working directory.
    pub directory: String,
    /// The session's file, if that has the hook's ids for its calls.
    pub transcript: Option<PathBuf>,
    /// The agent can be relied on to ask its user, or else to deny the call.
    pub can_ask: bool,
    pub rewriting: Rewriting,
    pub kind: HookEventKind,
}

/// How an agent takes other arguments for a call, where it does not take them as a permission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewriting {
    Never,
    /// The new arguments are merged into the old ones, so none can be removed.
    Merges,
    Replaces,
}

/// The calls here have no times and no outcomes. Their `source_id` is empty if the agent gives none.
pub enum HookEventKind {
    Before(ObservedCall),
    After(ObservedCall, Outcome),
    /// The user has interrupted the turn, so nobody waits for its calls.
    Interrupted,
    /// The turn is over, and any call of it that had no `After` will get none.
    TurnEnded,
    /// An event that says nothing about a call.
    Other,
}

/// No reply grants a permission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookReply {
    /// The agent goes on as it would have without the hook.
    Continue,
    /// The tool must not run, and the LLM is told why.
    Deny { reason: String },
    /// The agent asks its user. An agent that cannot ask denies the call.
    Ask { reason: String },
    /// The tool is to get these arguments. An agent that cannot rewrite them denies the call.
    Rewrite { arguments: Value, reason: String },
    /// After a tool, the LLM is told this as well as the result.
    Inform { text: String },
}

/// What a hook prints for its agent, if anything.
pub type HookOutput = Option<Value>;

#[derive(Debug, thiserror::Error)]
pub enum HookInputError {
    #[error("its input is not a JSON object")]
    NotJson,
    #[error("its input has no `{0}`")]
    Missing(&'static str),
}

/// The fields of a hook's input, and the name of its event.
pub(super) fn parse<'a>(input: &'a str, event_field: &'static str) -> Result<(Fields<'a>, String), HookInputError> {
    let fields = Fields::parse(input).map_err(|_| HookInputError::NotJson)?;
    let event = fields.get(event_field).string().ok_or(HookInputError::Missing(event_field))?.into_owned();
    Ok((fields, event))
}

/// An event in the fields that Claude Code introduced, and that Codex and Gemini CLI use too.
pub(super) fn event(fields: &Fields<'_>, kind: HookEventKind) -> HookEvent {
    HookEvent {
        session: fields.text("session_id").into(),
        directory: fields.text("cwd").into(),
        transcript: fields.get("transcript_path").string().map(|path| PathBuf::from(&*path)),
        can_ask: false,
        rewriting: Rewriting::Never,
        kind,
    }
}

/// The call of such an event. `named` gives the call of a tool's name.
pub(super) fn call(
    fields: &Fields<'_>,
    named: impl FnOnce(&str) -> ObservedCall,
) -> Result<ObservedCall, HookInputError> {
    let name = fields.get("tool_name").string().ok_or(HookInputError::Missing("tool_name"))?;
    Ok(ObservedCall {
        source_id: fields.text("tool_use_id").into(),
        arguments: arguments(fields.get("tool_input")),
        directory: fields.text("cwd").into(),
        ..named(&name)
    })
}

/// A hook is given all the arguments, so none means that the call has none.
pub(super) fn arguments(node: Node<'_>) -> Arguments {
    if node.is_some() { Arguments::of(node) } else { Arguments::Exact("{}".into()) }
}

/// A reply with these fields for the event of this input.
pub(super) fn specific_output(input: &str, mut fields: Value) -> HookOutput {
    fields["hookEventName"] = Node::parse(input).get("hook_event_name").text().into();
    Some(json!({"hookSpecificOutput": fields}))
}

/// The reply of an agent that takes `permissionDecision`.
pub(super) fn permission_output(input: &str, decision: &str, reason: &str) -> HookOutput {
    specific_output(input, json!({"permissionDecision": decision, "permissionDecisionReason": reason}))
}
