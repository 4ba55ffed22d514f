//! The runtime's API: the one way in for the CLI, the TUI and the demo.
//!
//! New calls go into this process's own session. An action on a recorded call goes to whoever
//! owns its session, and if nobody does, the runtime takes the session over for as long as needed.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::a2a::{A2aState, Negotiated};
use super::control::{self, ControlListener};
use super::error::Error;
use super::live_session::{Lifetime, LiveSession};
use super::login_prompter::LoginPrompter;
use super::mcp::client::McpClient;
use super::operator::actions::act;
use super::operator::debugger::handle_command;
use super::operator::request::{Action, ActionReply, ActionRequest, ControlMessage, SessionCommand};
use super::owner_watch;
use super::recording::recorder::Recorder;
use super::session_cache::SessionCache;
use crate::config::{ConfigLoader, Peer, RuleOverrides};
use crate::engine::Call;
use crate::journal;
use crate::protocol::mcp::Catalog;
use crate::session::{CallLocator, Session, Store, catalog_of_card};
use crate::util::poll;

/// How long a session may be locked by an owner that does not answer. An owner that is closing holds the lock until its
/// servers have exited.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(15);

/// Fetching a card gets at least this long, however short `timeout` is.
const MIN_CARD_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether a peer's tools or card may come from the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CacheUse {
    Allow,
    Refresh,
}

pub struct Runtime {
    pub loader: ConfigLoader,
    pub store: Store,
    /// Whether someone can answer the questions of new calls, even calls that need no approval.
    pub is_attended: Cell<bool>,
    login_prompter: RefCell<Option<LoginPrompter>>,
    lifetime: Lifetime,
    pub(super) own_session: RefCell<Option<Rc<LiveSession>>>,
    sessions: RefCell<Vec<Rc<LiveSession>>>,
    pub(super) recordings: SessionCache,
    changed: Rc<Notify>,
}

impl Runtime {
    pub fn new(loader: ConfigLoader, lifetime: Lifetime) -> Runtime {
        let store = Store { home: loader.home.clone() };
        Runtime {
            loader,
            store,
            is_attended: Cell::new(false),
            login_prompter: RefCell::default(),
            lifetime,
            own_session: RefCell::default(),
            sessions: RefCell::default(),
            recordings: SessionCache::default(),
            changed: Rc::default(),
        }
    }

    /// Waits for the next record in any session that this runtime owns.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// The failure that ended one of this runtime's recordings, if there has been one.
    pub fn check_recordings(&self) -> Result<(), journal::Error> {
        self.sessions.borrow().iter().try_for_each(|live_session| live_session.recorder.failure())
    }

    /// The recordings of the sessions that this runtime owns.
    pub fn owned_paths(&self) -> Vec<PathBuf> {
        self.live_sessions().iter().map(|live_session| live_session.recorder.session().path().to_owned()).collect()
    }

    /// The sessions that this runtime has open for writing.
    pub fn live_sessions(&self) -> Vec<Rc<LiveSession>> {
        self.sessions.borrow().iter().filter(|live_session| live_session.is_open()).cloned().collect()
    }

    pub fn has_session(&self) -> bool {
        !self.sessions.borrow().is_empty()
    }

    /// The warnings about the peers in this process's own session.
    pub fn warnings(&self) -> Vec<String> {
        self.own_session
            .borrow()
            .iter()
            .flat_map(|live_session| live_session.recorder.session().state.warnings.clone())
            .collect()
    }

    /// This process's session, which begins when it is first needed.
    pub fn own_session(&self) -> Result<Rc<LiveSession>, Error> {
        if let Some(live_session) = self.own_session.borrow().as_ref().filter(|live_session| live_session.is_open()) {
            return Ok(live_session.clone());
        }
        let live_session = self.manage(Recorder::create(&self.store, self.changed.clone())?, |_| true);
        self.own_session.replace(Some(live_session.clone()));
        Ok(live_session)
    }

    /// Owns a session until `is_needed` is false or the recording fails.
    fn manage(&self, recorder: Recorder, is_needed: fn(&Session) -> bool) -> Rc<LiveSession> {
        recorder.login_prompter.replace(self.login_prompter.borrow().clone());
        let live_session = LiveSession::new(recorder, &self.loader, self.lifetime);
        listen_for_control(&live_session);
        self.sessions.borrow_mut().retain(|live_session| !live_session.is_closed());
        self.sessions.borrow_mut().push(live_session.clone());
        let kept = live_session.clone();
        spawn_local(async move {
            _ = kept.recorder.until(|session| !is_needed(session)).await;
            kept.close().await;
        });
        live_session
    }

    /// Fetches an A2A peer's card, and chooses the interface to use.
    pub async fn card(&self, peer: Peer, cache: CacheUse) -> Result<Rc<Negotiated>, Error> {
        let name = peer.name.clone();
        let timeout = peer.setup_rules(&RuleOverrides::default()).rules.timeout;
        peer.address()?;
        let connection = self.own_session()?.connection(peer)?;
        let negotiated = async {
            let client = A2aState::client(&connection)?;
            if cache == CacheUse::Refresh {
                client.forget_card();
            }
            client.negotiated(timeout.unwrap_or_default().max(MIN_CARD_TIMEOUT)).await
        };
        let negotiated = negotiated.await;
        connection.recorder.check()?;
        negotiated.map_err(|cause| Error::Unreachable {
            peer: name,
            cause: connection.address.secrets.mask_text(&cause.text),
        })
    }

    pub async fn tools(&self, peer: Peer, overrides: &RuleOverrides, cache: CacheUse) -> Result<Rc<Catalog>, Error> {
        if peer.is_agent() {
            return Ok(Rc::new(self.card(peer, cache).await?.card.as_ref().map(catalog_of_card).unwrap_or_default()));
        }
        let name = peer.name.clone();
        let budget = peer.setup_rules(overrides).rules.budget;
        peer.address()?;
        let connection = self.own_session()?.connection(peer)?;
        let client = McpClient::of(&connection);
        if cache == CacheUse::Refresh {
            client.expire_tools();
        }
        let listed = tokio::time::timeout(budget.unwrap_or(Duration::MAX), client.tools(overrides)).await;
        connection.recorder.check()?;
        let cause = match listed {
            Ok(Ok(catalog)) => return Ok(catalog),
            Ok(Err(cause)) => cause.text.into(),
            Err(_) => "the budget ran out before it listed its tools".into(),
        };
        Err(Error::Unreachable { peer: name, cause })
    }

    /// Carries out an action on a call. `attempts` is the number of attempts that the operator has seen.
    pub async fn act(&self, handle: &CallLocator, attempts: usize, action: Action) -> Result<ActionReply, Error> {
        self.route_action(handle, ActionRequest { call: handle.call, attempts, action }, None).await
    }

    /// Sends a command to a live session. Returns the message for the operator.
    pub async fn control_session(&self, session: &Path, command: SessionCommand) -> Result<String, Error> {
        let ended = || Error::Refused(format!("{} is not one of your live sessions", session.display()));
        let path = self.store.own_session_path(session).ok_or_else(ended)?;
        match self.live_sessions().iter().find(|live_session| live_session.recorder.session().path() == path) {
            Some(live_session) => handle_command(live_session, command),
            None => {
                let reply = control::send(&self.store.home, &path, &ControlMessage::Steer(command)).await;
                reply.map_err(|_| ended())?.map_err(Error::from)
            }
        }
    }

    pub(super) async fn route_action(
        &self,
        handle: &CallLocator,
        request: ActionRequest,
        peer: Option<Peer>,
    ) -> Result<ActionReply, Error> {
        let path = self.store.own_session_path(&handle.path).ok_or_else(|| {
            Error::Refused(if handle.path.starts_with(self.store.home.markers()) {
                format!("the session of call {} was pruned, and only its done-marker is left", handle.call)
            } else {
                format!("{} is not one of your own sessions, so it is only read", handle.path.display())
            })
        })?;
        let deadline = Instant::now() + HANDOVER_TIMEOUT;
        loop {
            let is_owner = |live_session: &&Rc<LiveSession>| {
                live_session.is_open() && live_session.recorder.session().path() == path
            };
            if let Some(live_session) = self.sessions.borrow().iter().find(is_owner) {
                return act(live_session, request, peer);
            }
            if let Some(recorder) = Recorder::adopt(&self.store, &path, self.changed.clone())? {
                let has_work =
                    |session: &Session| session.state.active.iter().any(|call| session.calls()[*call].has_active_run());
                return act(&self.manage(recorder, has_work), request, peer);
            }
            match control::send(&self.store.home, &path, &ControlMessage::Act(request.clone())).await {
                Ok(reply) => return reply.map(ActionReply::decode).map_err(Error::from),
                Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(20)).await,
                Err(error) => {
                    let problem = format!("the process that owns {} does not answer ({error})", path.display());
                    return Err(Error::Refused(problem + "; resume or end it, and try again"));
                }
            }
        }
    }

    /// Completes only if another process owns a call's session and stops answering, as a suspended one does.
    pub async fn until_owner_is_unresponsive(&self, handle: &CallLocator) -> Error {
        if self.live_session_of(handle).is_some() {
            return std::future::pending().await;
        }
        owner_watch::until_unresponsive(&self.store.home, handle).await
    }

    /// Waits until nobody is waiting for a call, in whichever process that is.
    pub async fn wait_until_idle(&self, handle: &CallLocator) -> Result<(), Error> {
        let is_idle = |session: &Session| session.call(handle.call).is_none_or(|call| !call.is_active());
        if let Some(live_session) = self.live_session_of(handle).filter(|live_session| self.is_own(live_session)) {
            let recorder = &live_session.recorder;
            let Some(index) = recorder.session().state.call_index(handle.call) else { return Ok(()) };
            return Ok(recorder.until_call(index, |call| !call.is_active()).await?);
        }
        if is_idle(&*self.recordings.load(&handle.path)?) {
            return Ok(());
        }
        let mut session = Session::load(&handle.path)?;
        let mut unresponsive = std::pin::pin!(self.until_owner_is_unresponsive(handle));
        while !is_idle(&session) {
            tokio::select! {
                () = poll::pause_or(self.changed()) => {}
                error = &mut unresponsive => return Err(error),
            }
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
            (Some(live_session), _) => read(&live_session.recorder.session()),
            (None, path) if path.exists() => read(&*self.recordings.load(&path)?),
            (None, _) => Err(gone()),
        }
    }

    /// A call's session, if this runtime has it open.
    pub fn live_session_of(&self, handle: &CallLocator) -> Option<Rc<LiveSession>> {
        self.live_sessions().into_iter().find(|live_session| live_session.recorder.session().path() == handle.path)
    }

    fn is_own(&self, live_session: &Rc<LiveSession>) -> bool {
        self.own_session.borrow().as_ref().is_some_and(|own| Rc::ptr_eq(own, live_session))
    }

    /// Waits for the work that other processes have asked of this runtime's sessions.
    pub async fn finish_pending_work(&self) {
        let live_sessions = self.sessions.borrow().clone();
        join_all(
            live_sessions
                .iter()
                .map(|live_session| live_session.wait_until_idle(|call| call.target.is_work() && !call.is_group())),
        )
        .await;
    }

    /// Cancels the calls in flight, and ends every session and every server that this runtime started.
    pub async fn close(&self) {
        let live_sessions = self.sessions.borrow().clone();
        join_all(live_sessions.iter().map(|live_session| live_session.close())).await;
    }

    /// Without a prompter, a call that needs a login is not run, and says so.
    pub fn set_login_prompter(&self, prompter: LoginPrompter) {
        for live_session in self.live_sessions() {
            live_session.recorder.login_prompter.replace(Some(prompter.clone()));
        }
        self.login_prompter.replace(Some(prompter));
    }
}

/// Opens a session's control socket. Without a socket, calls still work, and other processes are told that the
/// owner does not answer.
fn listen_for_control(live_session: &Rc<LiveSession>) {
    let weak = Rc::downgrade(live_session);
    let handle = move |message: ControlMessage| {
        // An owner that is closing does not reply, so the other process takes the session over.
        let live_session = weak.upgrade().filter(|live_session| live_session.is_open())?;
        let reply = match message {
            ControlMessage::Act(request) => act(&live_session, request, None).map(|reply| reply.to_string()),
            ControlMessage::Steer(command) => handle_command(&live_session, command),
            ControlMessage::Ping => Ok(String::new()),
        };
        Some(reply.map_err(control::Refusal::from))
    };
    let recorder = &live_session.recorder;
    if let Ok(listener) = ControlListener::bind(&recorder.store.home, recorder.session().path(), handle) {
        live_session.set_listener(listener);
    }
}
