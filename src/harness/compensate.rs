//! Undoes a call with another. Its key derives from the call, so no call is compensated twice.

use std::fmt;

use serde_json::{Value, json};

use crate::config::rules::compensate::{CallTemplate, Values};
use crate::config::{MissingValue, Peer, RuleOverrides};
use crate::engine::{Approval, Call, CallId, Key, State};
use crate::journal;
use crate::journal::placeholder::{self, is_withheld};
use crate::protocol::a2a;
use crate::protocol::mcp::ToolResult;
use crate::runtime::{
    self, ArgumentInput, Error, Masker, MessageBuilder, NewCall, Provenance, Runtime, StartedCall, is_replayable,
    resolve_peer, with_protocol_of,
};
use crate::secrets::mask::Reveal;
use crate::session::{Answer, CallLocator, Index, Session, Store};
use crate::util::json::{ParseError, exceeds_token_limit, parse_bounded};

/// Compensates a call by hand, as its playbook said or else by its tool's rule. If that has been done
/// or tried before, this continues with that compensation.
pub async fn compensate(
    runtime: &Runtime,
    handle: &CallLocator,
    against: Option<&str>,
    approval: Approval,
) -> Result<StartedCall, Error> {
    let config = runtime.loader.load()?;
    let is_own = runtime.store.own_session_path(&handle.path).is_some();
    let plan = |session: &Session, call: &Call| {
        let refuse = |problem: &str| Error::Refused(format!("call {} {problem}", call.id));
        check_undoable(call).map_err(|problem| refuse(&problem.to_string()))?;
        let provenance = if is_own { Provenance::Own } else { Provenance::Foreign };
        let usual = with_protocol_of(resolve_peer(&runtime.loader, session, call, against, provenance)?, call);
        // Anyone can write a recording, so a mask in another's is never filled in.
        let reveal = if is_own && against.is_none() { Reveal::Everything } else { Reveal::MarkedMasks };
        Masker::new(&runtime.store.home).add_credentials(&usual.address()?.secrets)?;
        let given = match session.state.call_index(call.id) {
            Some(index) if is_own => session.with_reveal(reveal, || session.payloads().compensation(index))?,
            _ => None,
        };
        let template = match (given, usual.rules(&call.target.name, &RuleOverrides::default()).compensate) {
            (Some(given), _) if is_hashed(&given) => {
                return Err(refuse("has a compensation that was not kept (record = \"hash\"); make that call by hand"));
            }
            (Some(given), _) => given,
            (None, Some(rule)) => fill(&rule, &placeholder_values(session, call, reveal)?, &[])
                .map_err(|problem| refuse(&format!("cannot be compensated: {problem}")))?,
            (None, None) => return Err(refuse(&missing_rule_message(call, &usual))),
        };
        let peer = template
            .peer(&config, Some(&usual))
            .map_err(|problem| refuse(&format!("has a compensation that {problem}")))?;
        Ok(NewCall { parent: Some(call.id), ..compensating_call(call.id, peer, template, approval)? })
    };
    let new = runtime.read_call(handle, plan)??;
    if is_own && against.is_none() {
        runtime::check_caller(runtime, handle, &new.peer).await?;
    }
    check_earlier(runtime, handle.call, &new.peer)?;
    runtime::start_call(runtime, new).await
}

/// Why a call cannot be compensated. The text follows "call ID".
#[derive(Debug, thiserror::Error)]
enum NotUndoable {
    #[error("is not a tool call or a send, so it cannot be undone")]
    WrongKind,
    #[error("repeats a key in a probe, and may have had no effect of its own; undo it by hand")]
    ProbeRepeat,
    #[error("did not run, so there is nothing to undo")]
    NotRun,
    #[error("may not have run; `verify` or `resolve` it before you undo it")]
    InDoubt,
    #[error("has not ended; wait for it, or cancel it first")]
    Unfinished,
}

fn check_undoable(call: &Call) -> Result<(), NotUndoable> {
    if !is_replayable(call) {
        return Err(NotUndoable::WrongKind);
    }
    if call.rules.is_key_reused {
        return Err(NotUndoable::ProbeRepeat);
    }
    match call.state() {
        State::Done | State::Failed | State::Canceled => Ok(()),
        State::NotRun => Err(NotUndoable::NotRun),
        State::InDoubt => Err(NotUndoable::InDoubt),
        State::Held | State::Running | State::NeedsInput => Err(NotUndoable::Unfinished),
    }
}

/// Whether the recording kept only a placeholder for a compensation's arguments.
fn is_hashed(template: &CallTemplate) -> bool {
    template.args.get(placeholder::FIELD).and_then(Value::as_str).is_some_and(placeholder::is_placeholder)
}

/// The call that compensates this one, in any of the user's sessions.
pub fn compensation_of(store: &Store, call: CallId) -> Result<Option<CallLocator>, Error> {
    Ok(Index::lock(store)?.calls_with_keys(&[key_for(call)])?.pop().flatten())
}

/// Refuses to compensate a call through another peer than an earlier compensation of it went to.
pub(super) fn check_earlier(runtime: &Runtime, call: CallId, peer: &Peer) -> Result<(), Error> {
    match compensation_of(&runtime.store, call)? {
        Some(earlier) => check_peer(runtime, &earlier, peer),
        None => Ok(()),
    }
}

/// Refuses a peer that is not where an earlier call with the same key went, since it would take the key for new.
pub(super) fn check_peer(runtime: &Runtime, earlier: &CallLocator, peer: &Peer) -> Result<(), Error> {
    if runtime.read_call(earlier, |_, call| call.target.identity)? == peer.address()?.identity {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "it was sent before as call {}, when `{}` had another address, command or directory; go back to that one",
        earlier.call, peer.name
    )))
}

pub(super) fn key_for(call: CallId) -> Key {
    derive_key(&json!(["compensate", call]))
}

/// A key that looks like any other, and is the same for the same `seed` in every release.
pub(super) fn derive_key(seed: &Value) -> Key {
    uuid::Builder::from_custom_bytes(crate::util::json::digest(seed).0).into_uuid().into()
}

pub(super) fn compensating_call(
    call: CallId,
    peer: Peer,
    template: CallTemplate,
    approval: Approval,
) -> Result<NewCall, Error> {
    Ok(NewCall { key: Some(key_for(call)), compensates: Some(call), ..call_from_template(peer, template, approval)? })
}

/// The call that a template describes, once it has been filled in.
pub(super) fn call_from_template(peer: Peer, template: CallTemplate, approval: Approval) -> Result<NewCall, Error> {
    let name = template.name().to_owned();
    let arguments = match template.tool {
        Some(_) => template.args,
        None => {
            let builder: MessageBuilder =
                serde_json::from_value(template.args.into()).map_err(|error| Error::Refused(error.to_string()))?;
            builder.into_message().map_err(|error| Error::Refused(error.to_string()))?
        }
    };
    Ok(NewCall::new(peer, &name, ArgumentInput::Json(arguments), approval))
}

const HASHED_NOTE: &str = "With record = hash, content is gone once its process ends";
const TOKEN_LIMIT_NOTE: &str = "A placeholder cannot look into JSON that is over the limit of 2,000,000 tokens";

/// The values of a call that placeholders can name. A value that the call lacks is left out, so that using it is an
/// error.
pub(super) fn placeholder_values(session: &Session, call: &Call, reveal: Reveal) -> Result<Value, journal::Error> {
    let (args, answer) = session.with_reveal(reveal, || -> Result<_, journal::Error> {
        Ok((
            session.payloads().arguments(call)?.0,
            session.payloads().edited_result(call)?.or(session.payloads().answer(call)?),
        ))
    })?;
    let are_args_hashed = is_withheld(&args);
    let is_answer_hashed = answer.as_ref().is_some_and(|answer| is_withheld(answer.json()));
    let is_answer_too_large = answer.as_ref().is_some_and(|answer| exceeds_token_limit(answer.json()));
    // The error of a failed attempt is not the result of a later one whose effect was found.
    let is_result_usable =
        !is_answer_hashed && !is_answer_too_large && (call.state() != State::Done || has_result(call));
    let answer = match answer {
        Some(result @ Answer::Result(_)) if is_result_usable => Some(result),
        _ => None,
    };
    let text = answer.as_ref().map(text_of);

    let mut is_too_large = is_answer_too_large;
    let mut parse = |json: &str| {
        let parsed = parse_bounded::<Value>(json);
        is_too_large |= matches!(parsed, Err(ParseError::TooManyTokens));
        parsed.ok()
    };
    let args = if are_args_hashed { None } else { parse(&args) };
    let parsed = text.as_deref().and_then(parse);

    let result = answer.map(|answer| answer.value());
    let task = call.task().map(|task| &task.id);
    let mut values =
        json!({"args": args, "key": call.sent_key(), "result": result, "text": text, "json": parsed, "task": task});
    if are_args_hashed || is_answer_hashed {
        values[placeholder::FIELD] = HASHED_NOTE.into();
    } else if is_too_large {
        values[placeholder::FIELD] = TOKEN_LIMIT_NOTE.into();
    }
    if let Some(fields) = values.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    Ok(values)
}

fn text_of(answer: &Answer) -> String {
    let Some(task) = answer.a2a_result() else {
        return ToolResult::parse(answer.json()).unwrap_or_default().texts().join("\n");
    };
    let output = a2a::task::output(&task);
    if output.is_empty() { answer.readable() } else { output }
}

fn has_result(call: &Call) -> bool {
    call.edited_result().is_some() || call.task().is_some() || call.attempts.iter().any(|attempt| attempt.succeeded())
}

/// Fills in a compensation from the [`placeholder_values`] of the call that it undoes, and from `more`.
pub(super) fn fill(
    template: &CallTemplate,
    values: &Value,
    more: &[(&'static str, &Value)],
) -> Result<CallTemplate, FillError> {
    let own = ["args", "key", "result", "text", "json", "task"].map(|word| (word, &values[word]));
    template.fill(&Values(&[&own[..], more].concat())).map_err(|missing| FillError::new(missing, [values]))
}

/// A placeholder that cannot be filled in, with the reason if some [`placeholder_values`] were left out.
#[derive(Debug, thiserror::Error)]
pub(super) struct FillError {
    missing: MissingValue,
    reason: Option<String>,
}

impl FillError {
    pub(super) fn new<'a>(missing: MissingValue, values: impl IntoIterator<Item = &'a Value>) -> FillError {
        let reason = values.into_iter().find_map(|values| values[placeholder::FIELD].as_str());
        FillError { missing, reason: reason.map(str::to_owned) }
    }
}

impl fmt::Display for FillError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reason {
            Some(reason) => write!(f, "{}. {reason}, so make this call by hand", self.missing),
            None => write!(f, "{}", self.missing),
        }
    }
}

impl From<FillError> for Error {
    fn from(error: FillError) -> Error {
        Error::Refused(error.to_string())
    }
}

fn missing_rule_message(call: &Call, peer: &Peer) -> String {
    let table = |name: &str| toml::Value::from(name).to_string();
    let (head, template) = if peer.is_agent() {
        (table(&peer.name), r#"send = "Call off task {{task}}""#)
    } else {
        (
            format!("{}.tools.{}", table(&peer.name), table(&call.target.name)),
            r#"tool = "THE_TOOL_THAT_UNDOES_IT", args = { id = "{{args.id}}" }"#,
        )
    };
    let file = peer.origin.file().map_or("a config that names its peer".into(), |file| file.display().to_string());
    let notice = peer.limits.notice.as_ref().map(|notice| format!("\n{notice}")).unwrap_or_default();
    format!(
        "has no rule that says what undoes it. Add one to {file}:\n  [peers.{head}]\n  compensate = {{ {template} }}{notice}"
    )
}
