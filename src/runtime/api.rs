//! The operator's desk: the one way in for the CLI, the TUI and the demo.
//!
//! New calls go into this process's own session. An action on a recorded call goes to whoever
//! owns its session, and if nobody does, the desk takes the session over for as long as needed.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::driver::{CallDriver, CallSpec, arguments};
use super::live_session::LiveSession;
use super::operator::actions::ActionRequest;
use super::operator::resolve_peer::is_caller_unrecorded;
use super::recording::recorder::Recorder;
use super::{
    Action, ArgumentInput, CallerHasher, Error, Limits, LoginPrompter, Masker, RequestIdentity, SessionCommand,
    control, restore_arguments,
};
use crate::config::{ConfigLoader, Peer, RuleOverrides};
use crate::engine::{Approval, Call, CallId, Goal, Key, State};
use crate::journal;
use crate::protocol::mcp::{Catalog, Tool, key};
use crate::secrets::mask::{self, Reveal};
use crate::session::{CallLocator, Index, Session, Store, catalog_of_card};

/// How long a session may be locked by an owner that does not answer. One that is closing holds
/// the lock until its servers have gone.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(15);

/// How often another process's recording is looked at while a call in it is awaited.
const FOLLOW_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct NewCall {
    pub peer: Peer,
    pub tool: String,
    pub input: ArgumentInput,
    pub key: Option<Key>,
    pub overrides: RuleOverrides,
    pub approval: Approval,
    /// A call of this process's own session, such as a scope.
    pub parent: Option<CallId>,
    pub compensates: Option<CallId>,
}

impl NewCall {
    pub fn new(peer: Peer, tool: &str, input: ArgumentInput, approval: Approval) -> NewCall {
        let (key, overrides, parent, compensates) = Default::default();
        NewCall { peer, tool: tool.into(), input, key, overrides, approval, parent, compensates }
    }

    /// Whether the caller may have given it a key, in its arguments or apart from them.
    pub fn may_have_key(&self) -> bool {
        let key_arg = self.peer.rules(&self.tool, &self.overrides).key_arg;
        let is_carried = |arguments: Value| key::may_be_given(key_arg.as_deref(), &arguments);
        self.key.is_some() || self.input.to_value(&Value::Null).is_ok_and(is_carried)
    }
}

pub struct StartedCall {
    pub handle: CallLocator,
    /// Its key already belonged to this call, so no new one was made.
    pub was_known: bool,
}

pub struct Runtime {
    pub source: ConfigLoader,
    pub store: Store,
    /// Someone is there to answer the questions of its new calls, even if those need no approval.
    pub is_attended: Cell<bool>,
    pub(super) login_prompter: RefCell<Option<LoginPrompter>>,
    is_long_lived: bool,
    own_session: RefCell<Option<Rc<LiveSession>>>,
    sessions: RefCell<Vec<Rc<LiveSession>>>,
    changed: Rc<Notify>,
}

impl Runtime {
    /// A desk that `is_long_lived` also listens for changes to its peers' tools.
    pub fn new(source: ConfigLoader, is_long_lived: bool) -> Runtime {
        let store = Store { home: source.home.clone() };
        Runtime {
            source,
            store,
            is_attended: Cell::new(false),
            login_prompter: RefCell::default(),
            is_long_lived,
            own_session: RefCell::default(),
            sessions: RefCell::default(),
            changed: Rc::default(),
        }
    }

    /// Waits for the next record in any session that this desk owns.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// The failure that ended one of its recordings, if there has been one.
    pub fn check_recordings(&self) -> Result<(), journal::Error> {
        self.sessions.borrow().iter().try_for_each(|owner| owner.recorder.failure())
    }

    /// The recordings of the sessions that it owns.
    pub fn owned_paths(&self) -> Vec<PathBuf> {
        self.live_sessions().iter().map(|owner| owner.recorder.session().path().to_owned()).collect()
    }

    /// The owners of the sessions that it has open.
    pub fn live_sessions(&self) -> Vec<Rc<LiveSession>> {
        self.sessions.borrow().iter().filter(|owner| owner.is_open()).cloned().collect()
    }

    pub fn has_session(&self) -> bool {
        !self.sessions.borrow().is_empty()
    }

    /// What was odd about the peers in its own session.
    pub fn warnings(&self) -> Vec<String> {
        self.own_session.borrow().iter().flat_map(|owner| owner.recorder.session().state.warnings.clone()).collect()
    }

    /// This process's session, which begins when it is first needed.
    pub fn own_session(&self) -> Result<Rc<LiveSession>, Error> {
        if let Some(owner) = self.own_session.borrow().as_ref().filter(|owner| owner.is_open()) {
            return Ok(owner.clone());
        }
        let owner = self.manage(Recorder::create(&self.store, self.changed.clone())?, |_| true);
        self.own_session.replace(Some(owner.clone()));
        Ok(owner)
    }

    /// Owns a session for as long as it `is_needed`, and it can be recorded.
    fn manage(&self, recorder: Recorder, is_needed: fn(&Session) -> bool) -> Rc<LiveSession> {
        recorder.login_prompter.replace(self.login_prompter.borrow().clone());
        let owner = LiveSession::new(recorder, &self.source, self.is_long_lived);
        self.sessions.borrow_mut().retain(|owner| !owner.is_closed());
        self.sessions.borrow_mut().push(owner.clone());
        let kept = owner.clone();
        spawn_local(async move {
            _ = kept.recorder.until(|session| !is_needed(session)).await;
            kept.close().await;
        });
        owner
    }

    pub async fn tools(&self, peer: Peer, overrides: &RuleOverrides, is_refresh: bool) -> Result<Rc<Catalog>, Error> {
        if peer.is_agent() {
            return Ok(Rc::new(
                self.card(peer, is_refresh).await?.card.as_ref().map(catalog_of_card).unwrap_or_default(),
            ));
        }
        let (name, budget) = (peer.name.clone(), peer.setup_rules(overrides).rules.budget);
        peer.address()?;
        let connection = self.own_session()?.connection(peer)?;
        if is_refresh {
            connection.expire_tools();
        }
        let listed = tokio::time::timeout(budget.unwrap_or(Duration::MAX), connection.tools(overrides)).await;
        connection.recorder.check()?;
        let listed = listed.map_err(|_| "the budget ran out before it listed its tools".to_owned());
        listed
            .and_then(|it| it.map_err(|cause| cause.text.into()))
            .map_err(|cause| Error::Unreachable { peer: name, cause })
    }

    pub async fn call(&self, mut new: NewCall) -> Result<StartedCall, Error> {
        new.overrides.is_attended |= self.is_attended.get() && !new.peer.is_agent();
        let (identity, rules) = (new.peer.address()?.identity, new.peer.rules(&new.tool, &new.overrides));
        let rough = new.input.to_value(&Value::Null).map_err(Error::Refused)?;
        arguments::check(&rough).map_err(Error::Refused)?;

        // The schema is asked for this early only if it bears on what the call is.
        let (mut catalog, mut untypable) = (None, None);
        if new.input.ambiguous_name().is_some() || key::may_be_given(rules.key_arg.as_deref(), &rough) {
            match (self.tools(new.peer.clone(), &new.overrides, false).await, new.input.ambiguous_name()) {
                (Ok(listed), _) => catalog = Some(listed),
                (Err(Error::Unreachable { peer, cause }), Some(name)) => {
                    let cause =
                        format!("{cause}\nNothing was sent, because only its schema says what type `{name}` has.");
                    untypable = Some(Error::Unreachable { peer, cause });
                }
                (Err(Error::Unreachable { .. }), None) => {}
                (Err(error), _) => return Err(error),
            }
        }
        let tool = catalog.as_ref().and_then(|catalog| catalog.find(&new.tool));
        let arguments = new.input.to_value(tool.map_or(&Value::Null, Tool::schema)).map_err(Error::Refused)?;

        // On a read, an argument like this names some earlier write, and is no key of this call's.
        let mut claims = tool.map(Tool::claims).unwrap_or_default();
        if let Some(owner) = &*self.own_session.borrow() {
            claims = owner.recorder.session().state.hints.limit(identity, &new.tool, claims);
        }
        let is_write = rules.rules.is_write(claims);
        let mut key_at = key::find_path(tool, rules.key_arg.as_deref(), &arguments);
        let carried: Option<Key> = key::get(&arguments, &key_at).filter(|_| is_write).and_then(|it| it.parse().ok());
        if new.key.as_ref().zip(carried.as_ref()).is_some_and(|(given, carried)| given != carried) {
            return Err(Error::Refused(format!("--key and the argument `{}` differ; give only one", key_at.join("."))));
        }
        if carried.is_none() {
            key_at.clear();
        }

        let given = new.key.clone().or(carried);
        let mut index = given.as_ref().map(|_| Index::lock(&self.store)).transpose()?;
        if let Some((key, locked)) = given.as_ref().zip(index.as_mut())
            && let Some(handle) = locked.call_with_key(identity, key)?
        {
            drop(index);
            let typed = untypable.is_none().then_some(arguments);
            return self.resume_by_key(handle, typed, &key_at, new).await;
        }
        // This waits until now, since "not run" would be the wrong thing to say of a key that has run.
        untypable.map_or(Ok(()), Err)?;
        if let Some(mask) = mask::first_ours(&arguments.to_string()) {
            return Err(Error::Refused(format!(
                "it needs a secret that was recorded as {mask}, and its value is not at hand; make this call by hand"
            )));
        }
        let connection = self.own_session()?.connection(new.peer)?;
        let key = given.unwrap_or_else(|| uuid::Uuid::new_v4().into());
        let NewCall { tool: name, input, overrides, approval, parent, compensates, .. } = new;
        let (presumed_texts, plan) = (input.untyped_names(), CallSpec::tool_or_send(&name, rules, approval));
        let plan = CallSpec {
            arguments,
            untyped_names: presumed_texts,
            key: Some(key.clone()),
            key_at,
            overrides,
            catalog,
            ..plan
        };
        let job = CallDriver::begin(&connection, CallSpec { parent, compensates, ..plan })?;
        let handle = CallLocator { path: connection.recorder.session().path().to_owned(), call: job.id };
        // The intent is in the recording now, where the next holder of the index will find it even if this fails.
        _ = index.map(|index| index.claim_key(identity, &key, &handle));
        Ok(StartedCall { handle, was_known: false })
    }

    /// Goes on with the call that already has a key, as far as its state allows.
    ///
    /// The arguments are `typed` unless the schema was needed for that, and could not be had.
    async fn resume_by_key(
        &self,
        handle: CallLocator,
        typed: Option<Value>,
        key_at: &[String],
        new: NewCall,
    ) -> Result<StartedCall, Error> {
        let handle = self.store.relocate(handle);
        let refuse =
            |problem: &str| Err(Error::Refused(format!("this key belongs to call {}, {problem}", handle.call)));
        let session =
            handle.path.exists().then(|| Session::load(&handle.path).map(Session::with_cached_payloads)).transpose()?;
        let Some((session, call)) = session.as_ref().and_then(|it| Some((it, it.call(handle.call)?))) else {
            return refuse("whose recording is gone, so it may have run; use another key to send this anyway");
        };
        let earlier = || arguments::recorded(session, call, Reveal::MarkedMasks).unwrap_or_default().0;
        let arguments = typed.map_or_else(|| new.input.typed_like(&earlier()), Ok).map_err(Error::Refused)?;
        let (peer, method, key_arg) =
            (call.target.identity, &*call.target.method, new.peer.rules(&new.tool, &new.overrides).key_arg);
        let asked = RequestIdentity { peer, method, name: &new.tool, arguments: &arguments, key_at };
        // This also lets the masks of its credentials, and of the secrets that it is given again, be restored.
        let mut masker = Masker::new(&self.store.home);
        masker.add_credentials(&new.peer.address()?.secrets)?;
        let requests = asked.fingerprints(&mut masker, key_arg.as_deref())?;
        let first = session.state.call_index(call.id).map(|number| session.first_request(number)).transpose()?;
        // A resumed playbook no longer has the secret that an earlier step's result gave to this one.
        let is_equal_apart_from_masks = || {
            let (earlier, earlier_key_at) = arguments::recorded(session, call, Reveal::MarkedMasks).unwrap_or_default();
            let bare = |arguments: Value| arguments::strip_call_ids(call, arguments, &earlier_key_at);
            *call.target.name == new.tool && arguments::equal_apart_from_masks(&bare(earlier), &bare(arguments.clone()))
        };
        let is_same = requests.iter().any(|request| *request == call.request || Some(*request) == first)
            || (mask::holds_ours(&arguments.to_string()) && is_equal_apart_from_masks());
        if !is_same {
            return refuse("which had another tool or other arguments; a different request needs a new key");
        }
        if let Some(problem) = self.caller_mismatch(session, call, &new.peer).await? {
            return refuse(&format!("and another account needs a key of its own: {problem}"));
        }
        restore_arguments(&self.store.home, session, call, &arguments, requests.contains(&call.request))?;
        // A word that did not fit the schema may be why it was not run, and it fits no better now.
        if call.state() == State::NotRun
            && !new.input.untyped_names().is_empty()
            && let Ok(catalog) = self.tools(new.peer.clone(), &new.overrides, false).await
            && let Some(tool) = catalog.find(&new.tool)
        {
            new.input.to_value(tool.schema()).map_err(Error::Refused)?;
        }
        let is_asking =
            call.state() == State::NeedsInput && (call.open_question().is_some() || call.deferred_task().is_some());
        let caller = CallerHasher::new(&self.store.home).of_peer(&new.peer, &new.peer.address()?);
        // A lookup in another account would find nothing, and the call would be sent again.
        let may_go_on = !is_caller_unrecorded(session, call, &caller)?;
        if may_go_on && (matches!(call.state(), State::InDoubt | State::NotRun) || is_asking) {
            let RuleOverrides { budget, timeout, attempts, is_attended, .. } = new.overrides;
            let limits = Limits { budget, timeout, attempts, is_attended };
            let action = Action::Order { goal: Goal::Complete, approval: new.approval, limits, against: None };
            self.route_action(
                &handle,
                ActionRequest { call: call.id, attempts: call.attempts.len(), action },
                Some(new.peer),
            )
            .await?;
        }
        Ok(StartedCall { handle, was_known: true })
    }

    /// Carries out an action on a call of which the operator has seen so many `attempts`.
    pub async fn act(&self, handle: &CallLocator, attempts: usize, action: Action) -> Result<String, Error> {
        self.route_action(handle, ActionRequest { call: handle.call, attempts, action }, None).await
    }

    /// Asks something of a live session as a whole. Returns what to tell the operator.
    pub async fn control_session(&self, session: &Path, steer: SessionCommand) -> Result<String, Error> {
        let ended = || Error::Refused(format!("{} is not one of your live sessions", session.display()));
        let path = self.store.own_session_path(session).ok_or_else(ended)?;
        match self.live_sessions().iter().find(|owner| owner.recorder.session().path() == path) {
            Some(owner) => owner.handle_command(steer),
            None => {
                let reply = control::send(&self.store.home, &path, &control::ControlMessage::Steer(steer)).await;
                reply.map_err(|_| ended())?.map_err(Error::Refused)
            }
        }
    }

    async fn route_action(
        &self,
        handle: &CallLocator,
        request: ActionRequest,
        peer: Option<Peer>,
    ) -> Result<String, Error> {
        let path = self.store.own_session_path(&handle.path).ok_or_else(|| {
            Error::Refused(match handle.path.starts_with(self.store.home.markers()) {
                true => format!("the session of call {} was pruned, and only its done-marker is left", handle.call),
                false => format!("{} is not one of your own sessions, so it is only read", handle.path.display()),
            })
        })?;
        let deadline = Instant::now() + HANDOVER_TIMEOUT;
        loop {
            let is_its = |owner: &&Rc<LiveSession>| owner.is_open() && owner.recorder.session().path() == path;
            if let Some(owner) = self.sessions.borrow().iter().find(is_its) {
                return owner.act(request, peer);
            }
            if let Some(recorder) = Recorder::adopt(&self.store, &path, self.changed.clone())? {
                let has_work = |it: &Session| it.state.active.iter().any(|call| it.calls()[*call].has_active_run());
                return self.manage(recorder, has_work).act(request, peer);
            }
            match control::send(&self.store.home, &path, &control::ControlMessage::Act(request.clone())).await {
                Ok(reply) => return reply.map_err(Error::Refused),
                Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(20)).await,
                Err(error) => {
                    let problem = format!("the process that owns {} does not answer ({error})", path.display());
                    return Err(Error::Refused(problem + "; resume or end it, and try again"));
                }
            }
        }
    }

    /// Waits until nobody is waiting for a call, in whichever process that is.
    pub async fn wait_until_idle(&self, handle: &CallLocator) -> Result<(), Error> {
        let is_resting = |session: &Session| session.call(handle.call).is_none_or(|call| !call.is_active());
        if let Some(owner) = self.live_session_of(handle).filter(|owner| self.is_own(owner)) {
            return Ok(owner.recorder.until(is_resting).await?);
        }
        let mut session = Session::load(&handle.path)?;
        while !is_resting(&session) {
            _ = tokio::time::timeout(FOLLOW_POLL_INTERVAL, self.changed()).await;
            self.check_recordings()?;
            session.poll(u64::MAX)?;
        }
        Ok(())
    }

    /// Reads a call as it stands.
    pub fn read_call<T>(&self, handle: &CallLocator, read: impl FnOnce(&Session, &Call) -> T) -> Result<T, Error> {
        let gone = || Error::Refused(format!("the recording of call {} is gone, so it may have run", handle.call));
        let read = |session: &Session| session.call(handle.call).map(|call| read(session, call)).ok_or_else(gone);
        match (self.live_session_of(handle), self.store.relocate(handle.clone()).path) {
            (Some(owner), _) => read(&owner.recorder.session()),
            (None, path) if path.exists() => read(&Session::load(&path)?.with_cached_payloads()),
            (None, _) => Err(gone()),
        }
    }

    /// The owner of a call's session, if that is this desk.
    pub fn live_session_of(&self, handle: &CallLocator) -> Option<Rc<LiveSession>> {
        self.live_sessions().into_iter().find(|owner| owner.recorder.session().path() == handle.path)
    }

    fn is_own(&self, owner: &Rc<LiveSession>) -> bool {
        self.own_session.borrow().as_ref().is_some_and(|own| Rc::ptr_eq(own, owner))
    }

    /// Waits for the work that other processes have asked of its sessions.
    pub async fn finish_pending_work(&self) {
        let owners = self.sessions.borrow().clone();
        join_all(owners.iter().map(|owner| owner.wait_until_idle(|call| call.target.is_work() && !call.is_group())))
            .await;
    }

    /// Cancels what is still out, and ends every session and every server that it started.
    pub async fn close(&self) {
        let owners = self.sessions.borrow().clone();
        join_all(owners.iter().map(|owner| owner.close())).await;
    }
}
