//! A tap's session: its recording, and the link that it lends to the runtime.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::task::{JoinHandle, spawn_local};

use super::prior_calls;
use super::setup::Setup;
use super::warnings::warn;
use crate::config::{Address, Peer};
use crate::engine::{AbandonReason, CallIndex, Digest, Round, State};
use crate::journal::{AbandonRecord, Event, Frame, LinkId, Note, Open, Tap, TapRules};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::{self, Id, ParsedRequest, ProtocolGeneration, Server};
use crate::runtime::{
    Action, BorrowedLink, Connection, Credentials, Error, Lifetime, Link, LinkTransport, LiveSession, McpClient,
    Recorder, RequestIdentity, Runtime, breakpoints,
};
use crate::session::{CallLocator, RETRY_WINDOW};

/// How often a tap that tracks its session state applies the records that nobody is waiting for.
const TICK: Duration = Duration::from_millis(500);
/// How many of a session's first calls are searched for its handshake.
const HANDSHAKE_CALLS: usize = 16;

pub struct TapSession {
    pub setup: Rc<Setup>,
    pub live: Rc<LiveSession>,
    pub recorder: Rc<Recorder>,
    pub address: Address,
    pub link: LinkId,
    /// Only a bridge has credentials. Any other tap passes on those of its client.
    pub credentials: Option<Rc<Credentials>>,
    runtime: Rc<Runtime>,
    /// The calls of other sessions that may be retried or followed here. A plain tap has to track its state to notice.
    inherited: RefCell<Vec<(CallLocator, u16)>>,
    move_notices: RefCell<Vec<JoinHandle<()>>>,
    /// How many handshakes had been answered when they were last read, and what they said.
    server: Cell<Option<(usize, Server)>>,
}

impl TapSession {
    /// Begins the session. If it cannot be recorded, this warns and the tap continues without one.
    pub fn open(setup: &Rc<Setup>, address: Address) -> Option<Rc<TapSession>> {
        TapSession::open_with_login(setup, address, None)
    }

    /// Like `open`, but requests carry the credentials of the peer `login`, if there is one.
    pub fn open_with_login(setup: &Rc<Setup>, address: Address, login: Option<&Peer>) -> Option<Rc<TapSession>> {
        let consequence =
            if setup.options.is_guard { "No write will be sent." } else { "The tap forwards without recording." };
        let tap_session = match TapSession::begin(setup, address, login) {
            Ok(tap_session) => Rc::new(tap_session),
            Err(error) => {
                warn(&format!("{}\n{consequence}", error.summary()));
                return None;
            }
        };
        tap_session.apply_privacy_rules();
        spawn_local(tap_session.clone().tick());
        Some(tap_session)
    }

    fn begin(setup: &Rc<Setup>, address: Address, login: Option<&Peer>) -> Result<TapSession, Error> {
        let runtime = Rc::new(Runtime::new(setup.loader.clone(), Lifetime::Short));
        let peer = setup.peer.borrow().clone();
        let live = runtime.own_session()?;
        let recorder = live.recorder.clone();
        recorder.enable_paging();
        let guard = setup.options.is_guard;
        let mut rules = Vec::new();
        for glob in peer.globs() {
            let tool_rules = setup.rules(glob);
            rules.push(TapRules {
                tools: glob.to_owned(),
                rules: Arc::new(tool_rules.rules),
                key_arg: tool_rules.key_arg,
            });
        }
        for name in peer.globs().filter_map(|glob| setup.rules(glob).key_arg) {
            recorder.sink.with_masker(|masker| masker.finder.keep_argument(&name));
        }
        Connection::new(&recorder, peer.clone(), address.clone())?;
        let link = recorder.session().state.next_link();
        recorder.record(Event::Open(Open { link, peer: address.identity }))?;
        recorder.record(Event::Tap(Tap { link, guard, rules }))?;
        breakpoints::set(&recorder, setup.options.breakpoints.clone())?;
        let inherited = prior_calls::import_unseen_calls(&recorder, address.identity, guard)?;
        if !guard {
            recorder.stop_tracking();
        }
        Ok(TapSession {
            setup: setup.clone(),
            credentials: login.map(|peer| Credentials::new(&recorder, peer, &address)),
            live,
            recorder,
            address,
            link,
            runtime,
            inherited: RefCell::new(inherited),
            move_notices: RefCell::default(),
            server: Cell::default(),
        })
    }

    /// A connection whose requests go out on the client's own link.
    pub fn lend(&self, transport: LinkTransport, borrowed: BorrowedLink) -> Result<(Rc<Connection>, Rc<Link>), Error> {
        let link = Link::new(&self.recorder, self.link, transport, Some(borrowed));
        let connection = self.connect()?;
        McpClient::of(&connection).borrow_link(link.clone());
        Ok((connection, link))
    }

    /// Applies the current rules on what to withhold. If that fails, nothing more is recorded.
    pub fn apply_privacy_rules(&self) {
        _ = self.recorder.apply_privacy_rules(self.address.identity, &self.setup.peer.borrow());
        if let Some(text) = self.setup.take_notice() {
            _ = self.recorder.record(Event::Note(Note { peer: self.address.identity, call: None, text }));
        }
    }

    /// The fingerprint that a client's request is recorded with, and then the others that an equal one can have.
    /// If they cannot be had, the recording fails, and so the request is not sent.
    pub fn fingerprints(&self, method: &str, name: &str, arguments: &Value, key_arg: Option<&str>) -> Vec<Digest> {
        self.apply_privacy_rules();
        let asked = RequestIdentity { peer: self.address.identity, method, name, arguments, key_at: &[] };
        let all = self.recorder.sink.fingerprints(&asked, key_arg);
        all.unwrap_or_else(|error| {
            // That request is refused when its call begins, and the next may be fine.
            if !matches!(error, crate::journal::Error::TooManySecrets) {
                self.recorder.fail(&error);
            }
            vec![Digest::default()]
        })
    }

    /// The round of input that a client's request brings, as the recording would show it.
    pub fn round(&self, parsed: &ParsedRequest<'_>) -> Option<Round> {
        let marker = |state: Cow<'_, str>| self.recorder.marker_for(self.address.identity, &parsed.name(), &state);
        parsed.request_state().and_then(marker).map(|marker| mcp::elicitation::round(Some(&marker))).or(parsed.round())
    }

    /// A connection that has no link to the peer yet.
    pub fn connect(&self) -> Result<Rc<Connection>, Error> {
        let peer = self.setup.peer.borrow().clone();
        let connection =
            Connection::with_credentials(&self.recorder, peer, self.address.clone(), self.credentials.clone())?;
        self.live.add_connection(connection.clone());
        Ok(connection)
    }

    /// What the server said of itself in the client's handshake. Without one, it is modern.
    pub fn server(&self) -> Server {
        let session = self.recorder.session();
        let first = session.calls().iter().take(HANDSHAKE_CALLS).rev();
        let answered = first
            .filter(|call| matches!(&*call.target.method, mcp::INITIALIZE | mcp::DISCOVER))
            .filter(|call| call.state() == State::Done);
        let count = answered.clone().count();
        if let Some((_, server)) = self.server.get().filter(|(read, _)| *read == count) {
            return server;
        }
        let mut servers = answered.filter_map(|call| {
            let result = session.payloads().answer(call).ok()??.parse_bounded().unwrap_or_default();
            match &*call.target.method {
                mcp::INITIALIZE => Some(Server::new(ProtocolGeneration::Legacy(None), &result["capabilities"])),
                _ => Server::discovered(&result),
            }
        });
        let server = servers.next().unwrap_or(Server::new(ProtocolGeneration::Modern, &Value::Null));
        self.server.set(Some((count, server)));
        server
    }

    /// Tells the session that a call came from that the call continues in this one.
    pub fn claim(&self, from: CallLocator, generation: u16) {
        let runtime = self.runtime.clone();
        let notice = spawn_local(async move { _ = runtime.act(&from, 0, Action::Move { generation }).await });
        self.move_notices.borrow_mut().retain(|task| !task.is_finished());
        self.move_notices.borrow_mut().push(notice);
    }

    /// Carries out an action on a call with so many `attempts`, in whichever session holds it.
    pub async fn act(&self, call: &CallLocator, attempts: usize, action: Action) -> Result<(), Error> {
        self.runtime.act(call, attempts, action).await.map(drop)
    }

    /// Records that the operator has given up on what the client itself sent for a call. Returns
    /// those requests, and for each whether the client is still waiting for it.
    pub fn abandon(&self, call: CallIndex) -> Result<Vec<(mcp::RequestKey, bool)>, Error> {
        let mut requests = self
            .recorder
            .session()
            .state
            .decoder(self.link)
            .map(|decoder| decoder.requests_of(call))
            .unwrap_or_default();
        requests.extend(self.recorder.session().state.a2a_decoder().tapped_exchanges(call).filter_map(
            |(exchange, attempt)| Some(((Some(exchange), Id::null()), AttemptRef { call, attempt: attempt? })),
        ));
        let mut abandoned = Vec::new();
        for (key, AttemptRef { attempt, .. }) in requests {
            let id = self.recorder.call(call).id;
            let is_awaited = self.recorder.call(call).attempts[attempt].is_awaited();
            self.recorder.record(Event::Leave(AbandonRecord { call: id, attempt, why: AbandonReason::Cancel }))?;
            abandoned.push((key, is_awaited));
        }
        Ok(abandoned)
    }

    /// Records and returns the error that lets the client stop waiting for a cancelled request.
    pub fn record_cancelled(&self, call: CallIndex, id: &Id) -> Result<String, Error> {
        let answer = super::reply::cancelled(id);
        let call = Some(self.recorder.call(call).id);
        self.recorder.record_frame(self.link, answer.as_bytes(), |frame| Event::Tell(Frame { call, ..frame }))?;
        Ok(answer)
    }

    async fn tick(self: Rc<TapSession>) {
        let began = Instant::now();
        while self.live.is_open() {
            tokio::time::sleep(TICK).await;
            self.catch_up();
            self.recorder.page_out();
            if began.elapsed() > RETRY_WINDOW {
                self.inherited.take();
            }
            if !self.setup.options.is_guard && self.inherited.borrow().is_empty() && self.live.is_idle() {
                self.recorder.stop_tracking();
            }
        }
    }

    /// Applies what the relay has recorded. If it could not record an answer, whoever waits for that is woken.
    pub fn read_new_records(&self) {
        if let Err(error) = self.recorder.catch_up().and_then(|()| self.recorder.check()) {
            self.recorder.fail(&error);
        }
    }

    fn catch_up(&self) {
        if self.recorder.is_tracking() || !self.inherited.borrow().is_empty() {
            self.read_new_records();
        }
        let is_activated = |(handle, _): &mut (CallLocator, u16)| self.recorder.session().call(handle.call).is_some();
        let activated: Vec<(CallLocator, u16)> = self.inherited.borrow_mut().extract_if(.., is_activated).collect();
        for (handle, generation) in activated {
            self.claim(handle, generation);
        }
    }

    pub async fn close(&self) {
        self.catch_up();
        let move_notices = futures_util::future::join_all(self.move_notices.take());
        _ = tokio::time::timeout(Duration::from_secs(2), move_notices).await;
        self.runtime.close().await;
    }
}
