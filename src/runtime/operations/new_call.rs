//! Begins a tool call or a send, or resumes the call that already has its key.

use serde_json::Value;

use super::caller::caller_mismatch;
use crate::config::{Peer, RuleOverrides};
use crate::engine::{Approval, CallId, Goal, Key, State};
use crate::protocol::mcp::{Tool, key};
use crate::runtime::api::{CacheUse, Runtime};
use crate::runtime::arguments::{self, ArgumentInput};
use crate::runtime::dispatch::begin_call;
use crate::runtime::driver::CallSpec;
use crate::runtime::error::Error;
use crate::runtime::operator::request::{Action, ActionRequest, Limits};
use crate::runtime::operator::resolve_peer::is_caller_unrecorded;
use crate::runtime::peer::caller::CallerHasher;
use crate::runtime::recording::masker::Masker;
use crate::runtime::recording::withheld::{RequestIdentity, restore_arguments};
use crate::secrets::mask::{self, Reveal};
use crate::session::{CallLocator, Index};

pub struct NewCall {
    pub peer: Peer,
    pub tool: String,
    pub input: ArgumentInput,
    pub key: Option<Key>,
    pub overrides: RuleOverrides,
    pub approval: Approval,
    /// A call of this process's own session, such as a group.
    pub parent: Option<CallId>,
    pub compensates: Option<CallId>,
}

impl NewCall {
    pub fn new(peer: Peer, tool: &str, input: ArgumentInput, approval: Approval) -> NewCall {
        NewCall {
            peer,
            tool: tool.into(),
            input,
            key: None,
            overrides: RuleOverrides::default(),
            approval,
            parent: None,
            compensates: None,
        }
    }

    /// Whether the caller may have given the call a key, in its arguments or apart from them.
    pub fn may_have_key(&self) -> bool {
        let key_arg = self.peer.rules(&self.tool, &self.overrides).key_arg;
        let is_carried = |arguments: Value| key::may_be_given(key_arg.as_deref(), &arguments);
        self.key.is_some() || self.input.to_value(&Value::Null).is_ok_and(is_carried)
    }
}

pub struct StartedCall {
    pub handle: CallLocator,
    /// The key already belonged to this call, so no new call was made.
    pub was_known: bool,
}

pub async fn start_call(runtime: &Runtime, mut new: NewCall) -> Result<StartedCall, Error> {
    new.overrides.is_attended |= runtime.is_attended.get() && !new.peer.is_agent();
    let identity = new.peer.address()?.identity;
    let rules = new.peer.rules(&new.tool, &new.overrides);
    let untyped = new.input.to_value(&Value::Null)?;
    arguments::check(&untyped)?;

    // The schema is fetched this early only if it affects the call's arguments or its key.
    let mut catalog = None;
    let mut typing_error = None;
    if new.input.ambiguous_name().is_some() || key::may_be_given(rules.key_arg.as_deref(), &untyped) {
        match (runtime.tools(new.peer.clone(), &new.overrides, CacheUse::Allow).await, new.input.ambiguous_name()) {
            (Ok(listed), _) => catalog = Some(listed),
            (Err(Error::Unreachable { peer, cause }), Some(name)) => {
                let cause = format!("{cause}\nNothing was sent, because only its schema says what type `{name}` has.");
                typing_error = Some(Error::Unreachable { peer, cause });
            }
            (Err(Error::Unreachable { .. }), None) => {}
            (Err(error), _) => return Err(error),
        }
    }
    let tool = catalog.as_ref().and_then(|catalog| catalog.find(&new.tool));
    let arguments = new.input.to_value(tool.map_or(&Value::Null, Tool::schema))?;

    // On a read, an argument like this names some earlier write, and is no key of this call's.
    let mut claims = tool.map(Tool::claims).unwrap_or_default();
    if let Some(live_session) = &*runtime.own_session.borrow() {
        claims = live_session.recorder.session().state.hints.limit(identity, &new.tool, claims);
    }
    let is_write = rules.rules.is_write(claims);
    let mut key_at = key::find_path(tool, rules.key_arg.as_deref(), &arguments);
    let carried: Option<Key> =
        if is_write { key::get(&arguments, &key_at).and_then(|key| key.parse().ok()) } else { None };
    if new.key.as_ref().zip(carried.as_ref()).is_some_and(|(given, carried)| given != carried) {
        return Err(Error::Refused(format!("--key and the argument `{}` differ; give only one", key_at.join("."))));
    }
    if carried.is_none() {
        key_at.clear();
    }

    let given = new.key.clone().or(carried);
    let mut index = given.as_ref().map(|_| Index::lock(&runtime.store)).transpose()?;
    if let Some((key, locked)) = given.as_ref().zip(index.as_mut())
        && let Some(handle) = locked.call_with_key(identity, key)?
    {
        drop(index);
        let typed = typing_error.is_none().then_some(arguments);
        return resume_by_key(runtime, handle, typed, &key_at, new).await;
    }
    // The error is returned only now, since "not run" would be wrong for a key that has run.
    if let Some(error) = typing_error {
        return Err(error);
    }
    if let Some(mask) = mask::first_ours(&arguments.to_string()) {
        return Err(Error::Refused(format!(
            "it needs a secret that was recorded as {mask}, and its value is not at hand; make this call by hand"
        )));
    }
    let connection = runtime.own_session()?.connection(new.peer)?;
    let key = given.unwrap_or_else(|| uuid::Uuid::new_v4().into());
    let NewCall { tool: name, input, overrides, approval, parent, compensates, .. } = new;
    let untyped_names = input.untyped_names();
    let spec = CallSpec::tool_or_send(&name, rules, approval);
    let spec = CallSpec { arguments, untyped_names, key: Some(key.clone()), key_at, overrides, catalog, ..spec };
    let driver = begin_call(&connection, CallSpec { parent, compensates, ..spec })?;
    let handle = CallLocator { path: connection.recorder.session().path().to_owned(), call: driver.id };
    // The intent is in the recording now, where the next holder of the index will find it even if this fails.
    _ = index.map(|mut index| index.claim_key(identity, &key, &handle));
    Ok(StartedCall { handle, was_known: false })
}

/// Goes on with the call that already has a key, as far as its state allows.
///
/// The arguments are `typed` unless the schema was needed for that, and could not be had.
async fn resume_by_key(
    runtime: &Runtime,
    handle: CallLocator,
    typed: Option<Value>,
    key_at: &[String],
    new: NewCall,
) -> Result<StartedCall, Error> {
    let handle = runtime.store.relocate(handle);
    let refuse = |problem: &str| Err(Error::Refused(format!("this key belongs to call {}, {problem}", handle.call)));
    let session = handle.path.exists().then(|| runtime.recordings.load(&handle.path)).transpose()?;
    let Some((session, call)) = session.as_deref().and_then(|session| Some((session, session.call(handle.call)?)))
    else {
        return refuse("whose recording is gone, so it may have run; use another key to send this anyway");
    };
    let earlier = || arguments::recorded(session, call, Reveal::MarkedMasks).unwrap_or_default().0;
    let arguments = typed.map_or_else(|| new.input.typed_like(&earlier()), Ok)?;
    let peer = call.target.identity;
    let method = &*call.target.method;
    let key_arg = new.peer.rules(&new.tool, &new.overrides).key_arg;
    let identity = RequestIdentity { peer, method, name: &new.tool, arguments: &arguments, key_at };
    // Adding the credentials also lets their masks be restored, and those of the secrets that are given again.
    let mut masker = Masker::new(&runtime.store.home);
    masker.add_credentials(&new.peer.address()?.secrets)?;
    let requests = identity.fingerprints(&mut masker, key_arg.as_deref())?;
    // A resumed playbook no longer has the secret that an earlier step's result gave to this step.
    let is_equal_apart_from_masks = || {
        let (earlier, earlier_key_at) = arguments::recorded(session, call, Reveal::MarkedMasks).unwrap_or_default();
        let bare = |arguments: Value| arguments::strip_call_ids(call, arguments, &earlier_key_at);
        *call.target.name == new.tool && arguments::equal_apart_from_masks(&bare(earlier), &bare(arguments.clone()))
    };
    let is_same = session.prior_call(call).is_equal_to(&requests)
        || (mask::holds_ours(&arguments.to_string()) && is_equal_apart_from_masks());
    if !is_same {
        return refuse("which had another tool or other arguments; a different request needs a new key");
    }
    if let Some(problem) = caller_mismatch(runtime, session, call, &new.peer).await? {
        return refuse(&format!("and another account needs a key of its own: {problem}"));
    }
    restore_arguments(&runtime.store.home, session, call, &arguments, requests.contains(&call.request))?;
    // An argument that did not fit the schema may be why the call was not run, and the argument fits no better now.
    if call.state() == State::NotRun
        && !new.input.untyped_names().is_empty()
        && let Ok(catalog) = runtime.tools(new.peer.clone(), &new.overrides, CacheUse::Allow).await
        && let Some(tool) = catalog.find(&new.tool)
    {
        new.input.to_value(tool.schema())?;
    }
    let is_asking =
        call.state() == State::NeedsInput && (call.open_question().is_some() || call.deferred_task().is_some());
    let caller = CallerHasher::new(&runtime.store.home).of_peer(&new.peer, &new.peer.address()?);
    // A lookup in another account would find nothing, and the call would be sent again.
    let may_go_on = !is_caller_unrecorded(session, call, &caller)?;
    let can_verify_failure = call.is_failed_write()
        && (call.rules.has_lookup() || new.peer.rules(&new.tool, &new.overrides).rules.has_lookup());
    if may_go_on && (matches!(call.state(), State::InDoubt | State::NotRun) || is_asking || can_verify_failure) {
        let RuleOverrides { budget, timeout, attempts, is_attended, .. } = new.overrides;
        let limits = Limits { budget, timeout, attempts, is_attended };
        let action = Action::Order { goal: Goal::Complete, approval: new.approval, limits, against: None };
        runtime
            .route_action(
                &handle,
                ActionRequest { call: call.id, attempts: call.attempts.len(), action },
                Some(new.peer),
            )
            .await?;
    }
    Ok(StartedCall { handle, was_known: true })
}
