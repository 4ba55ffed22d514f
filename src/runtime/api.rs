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

use super::driver::{Job, Plan, arguments};
use super::live_session::Owner;
use super::operator::actions::Request;
use super::operator::resolve_peer::is_caller_unrecorded;
use super::recording::recorder::Recorder;
use super::{Action, Asked, Attendant, CallerHasher, Error, Input, Limits, Masker, Steer, control, refill};
use crate::config::{Layer, Peer, Source};
use crate::engine::{Approval, Call, CallId, Goal, Key, State};
use crate::journal;
use crate::protocol::mcp::{Catalog, Tool, key};
use crate::secrets::mask::{self, Reveal};
use crate::session::{Handle, Index, Session, Store, catalog_of};

/// How long a session may be locked by an owner that does not answer. One that is closing holds
/// the lock until its servers have gone.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(15);

/// How often another process's recording is looked at while a call in it is awaited.
const FOLLOW_TICK: Duration = Duration::from_millis(50);

pub struct NewCall {
    pub peer: Peer,
    pub tool: String,
    pub input: Input,
    pub key: Option<Key>,
    pub overrides: Layer,
    pub approval: Approval,
    /// A call of this process's own session, such as a scope.
    pub parent: Option<CallId>,
    pub compensates: Option<CallId>,
}

impl NewCall {
    pub fn new(peer: Peer, tool: &str, input: Input, approval: Approval) -> NewCall {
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

pub struct Started {
    pub handle: Handle,
    /// Its key already belonged to this call, so no new one was made.
    pub was_known: bool,
}

pub struct Desk {
    pub source: Source,
    pub store: Store,
    /// Someone is there to answer the questions of its new calls, even if those need no approval.
    pub is_attended: Cell<bool>,
    pub(super) attendant: RefCell<Option<Attendant>>,
    is_long_lived: bool,
    own: RefCell<Option<Rc<Owner>>>,
    owners: RefCell<Vec<Rc<Owner>>>,
    changed: Rc<Notify>,
}

impl Desk {
    /// A desk that `is_long_lived` also listens for changes to its peers' tools.
    pub fn new(source: Source, is_long_lived: bool) -> Desk {
        let store = Store { home: source.home.clone() };
        Desk {
            source,
            store,
            is_attended: Cell::new(false),
            attendant: RefCell::default(),
            is_long_lived,
            own: RefCell::default(),
            owners: RefCell::default(),
            changed: Rc::default(),
        }
    }

    /// Waits for the next record in any session that this desk owns.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// The failure that ended one of its recordings, if there has been one.
    pub fn check(&self) -> Result<(), journal::Error> {
        self.owners.borrow().iter().try_for_each(|owner| owner.recorder.failure())
    }

    /// The recordings of the sessions that it owns.
    pub fn owned(&self) -> Vec<PathBuf> {
        self.owners().iter().map(|owner| owner.recorder.session().path().to_owned()).collect()
    }

    /// The owners of the sessions that it has open.
    pub fn owners(&self) -> Vec<Rc<Owner>> {
        self.owners.borrow().iter().filter(|owner| owner.is_open()).cloned().collect()
    }

    pub fn has_session(&self) -> bool {
        !self.owners.borrow().is_empty()
    }

    /// What was odd about the peers in its own session.
    pub fn warnings(&self) -> Vec<String> {
        self.own.borrow().iter().flat_map(|owner| owner.recorder.session().fold.warnings.clone()).collect()
    }

    /// This process's session, which begins when it is first needed.
    pub fn own(&self) -> Result<Rc<Owner>, Error> {
        if let Some(owner) = self.own.borrow().as_ref().filter(|owner| owner.is_open()) {
            return Ok(owner.clone());
        }
        let owner = self.keep(Recorder::create(&self.store, self.changed.clone())?, |_| true);
        self.own.replace(Some(owner.clone()));
        Ok(owner)
    }

    /// Owns a session for as long as it `is_needed`, and it can be recorded.
    fn keep(&self, recorder: Recorder, is_needed: fn(&Session) -> bool) -> Rc<Owner> {
        recorder.attendant.replace(self.attendant.borrow().clone());
        let owner = Owner::new(recorder, &self.source, self.is_long_lived);
        self.owners.borrow_mut().retain(|owner| !owner.is_closed());
        self.owners.borrow_mut().push(owner.clone());
        let kept = owner.clone();
        spawn_local(async move {
            _ = kept.recorder.until(|session| !is_needed(session)).await;
            kept.close().await;
        });
        owner
    }

    pub async fn tools(&self, peer: Peer, overrides: &Layer, is_refresh: bool) -> Result<Rc<Catalog>, Error> {
        if peer.is_agent() {
            return Ok(Rc::new(self.card(peer, is_refresh).await?.card.as_ref().map(catalog_of).unwrap_or_default()));
        }
        let (name, budget) = (peer.name.clone(), peer.setup_rules(overrides).rules.budget);
        peer.address()?;
        let connection = self.own()?.connection(peer)?;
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

    pub async fn call(&self, mut new: NewCall) -> Result<Started, Error> {
        new.overrides.is_attended |= self.is_attended.get() && !new.peer.is_agent();
        let (identity, rules) = (new.peer.address()?.identity, new.peer.rules(&new.tool, &new.overrides));
        let rough = new.input.to_value(&Value::Null).map_err(Error::Refused)?;
        arguments::check(&rough).map_err(Error::Refused)?;

        // The schema is asked for this early only if it bears on what the call is.
        let (mut catalog, mut untypable) = (None, None);
        if new.input.untyped().is_some() || key::may_be_given(rules.key_arg.as_deref(), &rough) {
            match (self.tools(new.peer.clone(), &new.overrides, false).await, new.input.untyped()) {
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
        if let Some(owner) = &*self.own.borrow() {
            claims = owner.recorder.session().fold.hints.limit(identity, &new.tool, claims);
        }
        let is_write = rules.rules.is_write(claims);
        let mut key_at = key::slot(tool, rules.key_arg.as_deref(), &arguments);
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
            && let Some(handle) = locked.holder(identity, key)?
        {
            drop(index);
            let typed = untypable.is_none().then_some(arguments);
            return self.rejoin(handle, typed, &key_at, new).await;
        }
        // This waits until now, since "not run" would be the wrong thing to say of a key that has run.
        untypable.map_or(Ok(()), Err)?;
        if let Some(mask) = mask::first_ours(&arguments.to_string()) {
            return Err(Error::Refused(format!(
                "it needs a secret that was recorded as {mask}, and its value is not at hand; make this call by hand"
            )));
        }
        let connection = self.own()?.connection(new.peer)?;
        let key = given.unwrap_or_else(|| uuid::Uuid::new_v4().into());
        let NewCall { tool: name, input, overrides, approval, parent, compensates, .. } = new;
        let (presumed_texts, plan) = (input.presumed_texts(), Plan::work(&name, rules, approval));
        let plan = Plan { arguments, presumed_texts, key: Some(key.clone()), key_at, overrides, catalog, ..plan };
        let job = Job::begin(&connection, Plan { parent, compensates, ..plan })?;
        let handle = Handle { path: connection.recorder.session().path().to_owned(), call: job.id };
        // The intent is in the recording now, where the next holder of the index will find it even if this fails.
        _ = index.map(|index| index.claim(identity, &key, &handle));
        Ok(Started { handle, was_known: false })
    }

    /// Goes on with the call that already has a key, as far as its state allows.
    ///
    /// The arguments are `typed` unless the schema was needed for that, and could not be had.
    async fn rejoin(
        &self,
        handle: Handle,
        typed: Option<Value>,
        key_at: &[String],
        new: NewCall,
    ) -> Result<Started, Error> {
        let handle = self.store.relocate(handle);
        let refuse =
            |problem: &str| Err(Error::Refused(format!("this key belongs to call {}, {problem}", handle.call)));
        let session = handle.path.exists().then(|| Session::load(&handle.path).map(Session::recalling)).transpose()?;
        let Some((session, call)) = session.as_ref().and_then(|it| Some((it, it.call(handle.call)?))) else {
            return refuse("whose recording is gone, so it may have run; use another key to send this anyway");
        };
        let earlier = || arguments::recorded(session, call, Reveal::MarkedMasks).unwrap_or_default().0;
        let arguments = typed.map_or_else(|| new.input.like(&earlier()), Ok).map_err(Error::Refused)?;
        let (peer, method, key_arg) =
            (call.subject.identity, &*call.subject.method, new.peer.rules(&new.tool, &new.overrides).key_arg);
        let asked = Asked { peer, method, name: &new.tool, arguments: &arguments, key_at };
        // This also lets the masks of its credentials, and of the secrets that it is given again, be restored.
        let mut masker = Masker::new(&self.store.home);
        masker.add_credentials(&new.peer.address()?.secrets)?;
        let requests = asked.fingerprints(&mut masker, key_arg.as_deref())?;
        let first = session.fold.number(call.id).map(|number| session.first_request(number)).transpose()?;
        // A resumed playbook no longer has the secret that an earlier step's result gave to this one.
        let is_equal_apart_from_masks = || {
            let (earlier, earlier_key_at) = arguments::recorded(session, call, Reveal::MarkedMasks).unwrap_or_default();
            let bare = |arguments: Value| arguments::bare(call, arguments, &earlier_key_at);
            *call.subject.name == new.tool
                && arguments::equal_apart_from_masks(&bare(earlier), &bare(arguments.clone()))
        };
        let is_same = requests.iter().any(|request| *request == call.request || Some(*request) == first)
            || (mask::holds_ours(&arguments.to_string()) && is_equal_apart_from_masks());
        if !is_same {
            return refuse("which had another tool or other arguments; a different request needs a new key");
        }
        if let Some(problem) = self.caller_mismatch(session, call, &new.peer).await? {
            return refuse(&format!("and another account needs a key of its own: {problem}"));
        }
        refill(&self.store.home, session, call, &arguments, requests.contains(&call.request))?;
        // A word that did not fit the schema may be why it was not run, and it fits no better now.
        if call.state() == State::NotRun
            && !new.input.presumed_texts().is_empty()
            && let Ok(catalog) = self.tools(new.peer.clone(), &new.overrides, false).await
            && let Some(tool) = catalog.find(&new.tool)
        {
            new.input.to_value(tool.schema()).map_err(Error::Refused)?;
        }
        let is_asking = call.state() == State::NeedsInput && (call.question().is_some() || call.deferral().is_some());
        let caller = CallerHasher::new(&self.store.home).of_peer(&new.peer, &new.peer.address()?);
        // A lookup in another account would find nothing, and the call would be sent again.
        let may_go_on = !is_caller_unrecorded(session, call, &caller)?;
        if may_go_on && (matches!(call.state(), State::InDoubt | State::NotRun) || is_asking) {
            let Layer { budget, timeout, attempts, is_attended, .. } = new.overrides;
            let limits = Limits { budget, timeout, attempts, is_attended };
            let action = Action::Order { goal: Goal::Complete, approval: new.approval, limits, against: None };
            self.route(&handle, Request { call: call.id, attempts: call.attempts.len(), action }, Some(new.peer))
                .await?;
        }
        Ok(Started { handle, was_known: true })
    }

    /// Carries out an action on a call of which the operator has seen so many `attempts`.
    pub async fn act(&self, handle: &Handle, attempts: usize, action: Action) -> Result<String, Error> {
        self.route(handle, Request { call: handle.call, attempts, action }, None).await
    }

    /// Asks something of a live session as a whole. Returns what to tell the operator.
    pub async fn steer(&self, session: &Path, steer: Steer) -> Result<String, Error> {
        let ended = || Error::Refused(format!("{} is not one of your live sessions", session.display()));
        let path = self.store.own(session).ok_or_else(ended)?;
        match self.owners().iter().find(|owner| owner.recorder.session().path() == path) {
            Some(owner) => owner.steer(steer),
            None => {
                let reply = control::ask(&self.store.home, &path, &control::Message::Steer(steer)).await;
                reply.map_err(|_| ended())?.map_err(Error::Refused)
            }
        }
    }

    async fn route(&self, handle: &Handle, request: Request, peer: Option<Peer>) -> Result<String, Error> {
        let path = self.store.own(&handle.path).ok_or_else(|| {
            Error::Refused(match handle.path.starts_with(self.store.home.markers()) {
                true => format!("the session of call {} was pruned, and only its done-marker is left", handle.call),
                false => format!("{} is not one of your own sessions, so it is only read", handle.path.display()),
            })
        })?;
        let deadline = Instant::now() + HANDOVER_PATIENCE;
        loop {
            let is_its = |owner: &&Rc<Owner>| owner.is_open() && owner.recorder.session().path() == path;
            if let Some(owner) = self.owners.borrow().iter().find(is_its) {
                return owner.act(request, peer);
            }
            if let Some(recorder) = Recorder::adopt(&self.store, &path, self.changed.clone())? {
                let has_work = |it: &Session| it.fold.active.iter().any(|call| it.calls()[*call].is_driven());
                return self.keep(recorder, has_work).act(request, peer);
            }
            match control::ask(&self.store.home, &path, &control::Message::Act(request.clone())).await {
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
    pub async fn rest(&self, handle: &Handle) -> Result<(), Error> {
        let is_resting = |session: &Session| session.call(handle.call).is_none_or(|call| !call.is_active());
        if let Some(owner) = self.owner_of(handle).filter(|owner| self.is_own(owner)) {
            return Ok(owner.recorder.until(is_resting).await?);
        }
        let mut session = Session::load(&handle.path)?;
        while !is_resting(&session) {
            _ = tokio::time::timeout(FOLLOW_TICK, self.changed()).await;
            self.check()?;
            session.poll(u64::MAX)?;
        }
        Ok(())
    }

    /// Reads a call as it stands.
    pub fn read<T>(&self, handle: &Handle, read: impl FnOnce(&Session, &Call) -> T) -> Result<T, Error> {
        let gone = || Error::Refused(format!("the recording of call {} is gone, so it may have run", handle.call));
        let read = |session: &Session| session.call(handle.call).map(|call| read(session, call)).ok_or_else(gone);
        match (self.owner_of(handle), self.store.relocate(handle.clone()).path) {
            (Some(owner), _) => read(&owner.recorder.session()),
            (None, path) if path.exists() => read(&Session::load(&path)?.recalling()),
            (None, _) => Err(gone()),
        }
    }

    /// The owner of a call's session, if that is this desk.
    pub fn owner_of(&self, handle: &Handle) -> Option<Rc<Owner>> {
        self.owners().into_iter().find(|owner| owner.recorder.session().path() == handle.path)
    }

    fn is_own(&self, owner: &Rc<Owner>) -> bool {
        self.own.borrow().as_ref().is_some_and(|own| Rc::ptr_eq(own, owner))
    }

    /// Waits for the work that other processes have asked of its sessions.
    pub async fn finish(&self) {
        let owners = self.owners.borrow().clone();
        join_all(owners.iter().map(|owner| owner.idle(|call| call.subject.is_work() && !call.is_scope()))).await;
    }

    /// Cancels what is still out, and ends every session and every server that it started.
    pub async fn close(&self) {
        let owners = self.owners.borrow().clone();
        join_all(owners.iter().map(|owner| owner.close())).await;
    }
}
