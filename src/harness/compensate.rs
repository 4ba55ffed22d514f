//! Undoes a call with another. Its key derives from the call, so no call is compensated twice.

use serde_json::{Value, json};

use crate::config::rules::compensate::{CallTemplate, Values};
use crate::config::{Peer, RuleOverrides};
use crate::engine::{Approval, Call, CallId, Key, State};
use crate::journal::placeholder::{self, is_withheld};
use crate::journal::{self};
use crate::protocol::mcp::ToolResult;
use crate::runtime::{
    ArgumentInput, Error, Masker, MessageBuilder, NewCall, Runtime, StartedCall, is_replayable, resolve_peer,
    with_protocol_of,
};
use crate::secrets::mask::Reveal;
use crate::session::{Answer, CallLocator, Index, Session, Store};
use crate::util::json::{exceeds_token_limit, parse_bounded};

/// Compensates a call by hand, as its playbook said or else by its tool's rule. If that has been done
/// or tried before, this goes on with that compensation.
pub async fn compensate(
    desk: &Runtime,
    handle: &CallLocator,
    against: Option<&str>,
    approval: Approval,
) -> Result<StartedCall, Error> {
    let (config, is_own) = (desk.source.load()?, desk.store.own_session_path(&handle.path).is_some());
    let plan = |session: &Session, call: &Call| {
        let refuse = |problem: &str| Error::Refused(format!("call {} {problem}", call.id));
        match call.state() {
            _ if !is_replayable(call) => return Err(refuse("is not a tool call or a send, so it cannot be undone")),
            _ if call.rules.is_key_reused => {
                return Err(refuse("repeats a key in a probe, and may have had no effect of its own; undo it by hand"));
            }
            State::Done | State::Failed | State::Canceled => {}
            State::NotRun => return Err(refuse("did not run, so there is nothing to undo")),
            State::InDoubt => {
                return Err(refuse("may not have run; `verify` or `resolve` it before you undo it"));
            }
            _ => return Err(refuse("has not ended; wait for it, or cancel it first")),
        }
        let usual = with_protocol_of(resolve_peer(&desk.source, session, call, against, is_own)?, call);
        // Anyone can write a recording, so a mask in another's is never filled in.
        let reveal = if is_own && against.is_none() { Reveal::Everything } else { Reveal::MarkedMasks };
        Masker::new(&desk.store.home).add_credentials(&usual.address()?.secrets)?;
        let undo = |number: usize| session.with_reveal(reveal, || session.compensation(number));
        let given = session.state.call_index(call.id).filter(|_| is_own).map(undo);
        let deed = match (
            given.transpose()?.flatten(),
            usual.rules(&call.target.name, &RuleOverrides::default()).compensate,
        ) {
            (Some(given), _)
                if given
                    .args
                    .get(placeholder::FIELD)
                    .and_then(Value::as_str)
                    .is_some_and(placeholder::is_placeholder) =>
            {
                return Err(refuse("has a compensation that was not kept (record = \"hash\"); make that call by hand"));
            }
            (Some(given), _) => given,
            (None, Some(rule)) => fill(&rule, &placeholder_values(session, call, reveal)?, &[])
                .map_err(|problem| refuse(&format!("cannot be compensated: {problem}")))?,
            (None, None) => return Err(refuse(&missing_rule_message(call, &usual))),
        };
        let peer = deed.peer(&config, Some(&usual)).map_err(|it| refuse(&format!("has a compensation that {it}")))?;
        Ok(NewCall { parent: Some(call.id), ..compensating_call(call.id, peer, deed, approval)? })
    };
    let new = desk.read_call(handle, plan)??;
    if is_own && against.is_none() {
        desk.check_caller(handle, &new.peer).await?;
    }
    check_earlier(desk, handle.call, &new.peer)?;
    desk.call(new).await
}

/// The call that compensates this one, in any of the user's sessions.
pub fn compensation_of(store: &Store, call: CallId) -> Result<Option<CallLocator>, Error> {
    Ok(Index::lock(store)?.calls_with_keys(&[key_for(call)])?.pop().flatten())
}

/// Refuses to compensate a call through another peer than an earlier compensation of it went to.
pub(super) fn check_earlier(desk: &Runtime, call: CallId, peer: &Peer) -> Result<(), Error> {
    compensation_of(&desk.store, call)?.iter().try_for_each(|earlier| check_peer(desk, earlier, peer))
}

/// Refuses a peer that is not where an earlier call with the same key went, since it would take the key for new.
pub(super) fn check_peer(desk: &Runtime, earlier: &CallLocator, peer: &Peer) -> Result<(), Error> {
    if desk.read_call(earlier, |_, call| call.target.identity)? == peer.address()?.identity {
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
    deed: CallTemplate,
    approval: Approval,
) -> Result<NewCall, Error> {
    Ok(NewCall { key: Some(key_for(call)), compensates: Some(call), ..call_from_template(peer, deed, approval)? })
}

/// The call that a deed stands for, once it has been filled in.
pub(super) fn call_from_template(peer: Peer, deed: CallTemplate, approval: Approval) -> Result<NewCall, Error> {
    let name = deed.name().to_owned();
    let arguments = match deed.tool {
        Some(_) => deed.args,
        None => {
            let draft = serde_json::from_value::<MessageBuilder>(deed.args.into()).map_err(|error| error.to_string());
            draft.and_then(MessageBuilder::into_message).map_err(Error::Refused)?
        }
    };
    Ok(NewCall::new(peer, &name, ArgumentInput::Json(arguments), approval))
}

const HASHED_NOTE: &str = "With record = hash, content is gone once its process ends";
const TOKEN_LIMIT_NOTE: &str = "A placeholder cannot look into JSON that is over the limit of 2,000,000 tokens";

/// What placeholders can name of a call. Whatever it lacks is left out, so that using that is an error.
pub(super) fn placeholder_values(session: &Session, call: &Call, reveal: Reveal) -> Result<Value, journal::Error> {
    let (args, answer) = session.with_reveal(reveal, || -> Result<_, journal::Error> {
        Ok((session.arguments(call)?.0, session.edited_result(call)?.or(session.answer(call)?)))
    })?;
    let (lacks_args, lacks_answer) = (is_withheld(&args), answer.as_ref().is_some_and(|it| is_withheld(it.json())));
    let (has_crowded_args, has_crowded_answer) =
        (exceeds_token_limit(&args), answer.as_ref().is_some_and(|it| exceeds_token_limit(it.json())));
    let args: Value = parse_bounded(&args).ok().filter(|_| !lacks_args).unwrap_or_default();
    let answer = answer.filter(|it| matches!(it, Answer::Result(_)) && !lacks_answer && !has_crowded_answer);
    // What an attempt said in failing is not the result of a later one whose effect was found.
    let answer = answer.filter(|_| call.state() != State::Done || has_result(call));
    let text = answer.as_ref().map(|answer| match answer.a2a_result() {
        Some(task) => {
            Some(crate::protocol::a2a::task::output(&task)).filter(|it| !it.is_empty()).unwrap_or(answer.readable())
        }
        None => ToolResult::parse(answer.json()).unwrap_or_default().texts().join("\n"),
    });
    let parsed = text.as_deref().and_then(|text| parse_bounded::<Value>(text).ok());
    let is_left_out = has_crowded_args || has_crowded_answer || text.as_deref().is_some_and(exceeds_token_limit);
    let (result, task) = (answer.map(|answer| answer.value()), call.task().map(|task| &task.id));
    let mut parts =
        json!({"args": args, "key": call.sent_key(), "result": result, "text": text, "json": parsed, "task": task});
    parts[placeholder::FIELD] =
        (lacks_args || lacks_answer).then_some(HASHED_NOTE).or(is_left_out.then_some(TOKEN_LIMIT_NOTE)).into();
    parts.as_object_mut().into_iter().for_each(|parts| parts.retain(|_, part| !part.is_null()));
    Ok(parts)
}

fn has_result(call: &Call) -> bool {
    call.edited_result().is_some() || call.task().is_some() || call.attempts.iter().any(|it| it.succeeded())
}

/// Fills in a compensation from the [`parts`] of the call that it undoes, and from `more`.
pub(super) fn fill(
    deed: &CallTemplate,
    parts: &Value,
    more: &[(&'static str, &Value)],
) -> Result<CallTemplate, String> {
    let own = ["args", "key", "result", "text", "json", "task"].map(|word| (word, &parts[word]));
    deed.fill(&Values(&[&own[..], more].concat())).map_err(|problem| explain(problem, [parts]))
}

/// Adds to the trouble with a placeholder why some of the [`parts`] that it could name are not there.
pub(super) fn explain<'a>(problem: String, parts: impl IntoIterator<Item = &'a Value>) -> String {
    match parts.into_iter().find_map(|parts| parts[placeholder::FIELD].as_str()) {
        Some(why) => format!("{problem}. {why}, so make this call by hand"),
        None => problem,
    }
}

fn missing_rule_message(call: &Call, peer: &Peer) -> String {
    let table = |name: &str| toml::Value::from(name).to_string();
    let (head, deed) = match peer.is_agent() {
        true => (table(&peer.name), r#"send = "Call off task {{task}}""#),
        false => (
            format!("{}.tools.{}", table(&peer.name), table(&call.target.name)),
            r#"tool = "THE_TOOL_THAT_UNDOES_IT", args = { id = "{{args.id}}" }"#,
        ),
    };
    let file = peer.origin.file().map_or("a config that names its peer".into(), |file| file.display().to_string());
    let notice = peer.limits.notice.as_ref().map(|notice| format!("\n{notice}")).unwrap_or_default();
    format!(
        "has no rule that says what undoes it. Add one to {file}:\n  [peers.{head}]\n  compensate = {{ {deed} }}{notice}"
    )
}
