//! One peer within one session: its current link, reopened when needed, and its cached tools.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::task::spawn_local;

use super::acceptance::ConnectSpoiled;
use super::caller::CallerHasher;
use super::environment;
use super::single_flight::SingleFlight;
use crate::config::{Address, Endpoint, Home, Origin, Peer, RuleOverrides, Target, ToolRules};
use crate::engine::{AbandonReason, CallIndex, Caller, Cause, Retryability, State};
use crate::journal::{self, Event, LinkId, Note};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::request::Request;
use crate::protocol::mcp::{self, Catalog, ProtocolGeneration, Tool};
use crate::runtime::CauseResult;
use crate::runtime::a2a::{A2aClient, BorrowedA2aLink, PeerResponse, PushReceiver};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::driver::{CallDriver, CallSpec};
use crate::runtime::exchange::Effect;
use crate::runtime::llm::Turns;
use crate::runtime::mcp::handshake::{self, HandshakeFailure};
use crate::runtime::mcp::link::Link;
use crate::runtime::recording::recorder::Recorder;
use crate::util::json::{check_token_limit, exceeds_token_limit};
use crate::util::text::nearest;

/// Starting a server or listing its tools gets at least this long, however short `timeout` is.
const MIN_SETUP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to gather announcements of changed tools before listing them, and to rest between
/// one stream of announcements and the next.
const WATCH_PAUSE: Duration = Duration::from_millis(250);
const REWATCH_PAUSE: Duration = Duration::from_secs(5);
/// A stale token may be refreshed, and the new one refused too, before a login gives one that works.
const MAX_RENEWALS: usize = 2;

struct CachedCatalog {
    catalog: Rc<Catalog>,
    /// When it stops being fresh. A list of the older protocol generation says nothing, and lasts as long as its link.
    expiry: Option<Instant>,
    /// The link that it came on, and how many changes that link had announced.
    source: (LinkId, u64),
}

pub struct Connection {
    pub recorder: Rc<Recorder>,
    pub address: Address,
    pub credentials: Rc<Credentials>,
    /// The peer as the config last described it.
    pub peer: RefCell<Peer>,
    /// The tap's client that it speaks for, if it is borrowed.
    client: OnceCell<Caller>,
    /// Set by a guard, to find out whether the server checks that client's credential.
    pub spoiled: OnceCell<ConnectSpoiled>,
    /// Whether to listen for changes to its tools, which only a long-lived runtime needs.
    is_watching: bool,
    links: RefCell<Vec<Rc<Link>>>,
    /// Present once an A2A request has been made to the peer.
    a2a_client: RefCell<Option<Rc<A2aClient>>>,
    /// Where that A2A peer pushes its notifications, once a send has asked for them.
    pub push_receiver: RefCell<Option<Rc<PushReceiver>>>,
    /// The state of its turns, if the peer is an LLM.
    pub(in crate::runtime) turns: RefCell<Turns>,
    connecting: SingleFlight<Rc<Link>>,
    listing: SingleFlight<Rc<Catalog>>,
    cached: RefCell<Option<CachedCatalog>>,
    may_probe: Cell<bool>,
    is_closing: Cell<bool>,
}

impl Connection {
    pub fn new(
        recorder: &Rc<Recorder>,
        peer: Peer,
        address: Address,
        is_watching: bool,
    ) -> Result<Rc<Connection>, journal::Error> {
        recorder.add_secrets(&address.secrets);
        recorder.apply_privacy_rules(address.identity, &peer)?;
        if recorder.session().state.peer(address.identity).is_none() {
            recorder.record(Event::Peer(describe(&recorder.store.home, &peer, &address)))?;
        }
        Ok(Rc::new(Connection {
            recorder: recorder.clone(),
            credentials: Credentials::new(recorder, &peer, &address),
            address,
            peer: RefCell::new(peer),
            client: OnceCell::new(),
            spoiled: OnceCell::new(),
            is_watching,
            links: RefCell::default(),
            a2a_client: RefCell::default(),
            push_receiver: RefCell::default(),
            turns: RefCell::default(),
            connecting: SingleFlight::new(),
            listing: SingleFlight::new(),
            cached: RefCell::default(),
            may_probe: Cell::new(true),
            is_closing: Cell::new(false),
        }))
    }

    /// Has it make its calls in the name of a tap's client.
    pub fn set_client(&self, client: Caller) {
        _ = self.client.set(client);
    }

    pub fn is_borrowed(&self) -> bool {
        self.client.get().is_some()
    }

    /// In whose name it makes its calls.
    pub fn caller(&self) -> Caller {
        let configured = || CallerHasher::new(&self.recorder.store.home).of_peer(&self.peer.borrow(), &self.address);
        self.client.get().cloned().unwrap_or_else(configured)
    }

    /// Takes over the tools that the same peer listed under other credentials, if they are public.
    pub fn inherit_public_tools(&self, earlier: &Connection) {
        self.cached.replace(earlier.cached.take().filter(|cached| cached.catalog.is_public && cached.expiry.is_some()));
    }

    /// Sends through a tap's link. If that is an HTTP session of the client's, no other will do.
    pub fn borrow_link(&self, link: Rc<Link>) {
        self.is_closing.set(link.http().is_some());
        self.links.borrow_mut().push(link);
    }

    /// Sends A2A requests through a tap's link.
    pub fn borrow_a2a_link(&self, borrowed: BorrowedA2aLink) {
        self.a2a_client.replace(Some(A2aClient::from_tap(&self.recorder, borrowed, self.address.agent.clone())));
    }

    pub fn latest_send(&self) -> Option<PeerResponse> {
        self.a2a_client.borrow().as_ref()?.latest_send()
    }

    pub fn a2a_client(&self) -> CauseResult<Rc<A2aClient>> {
        if self.a2a_client.borrow().is_none() {
            let opened = A2aClient::open(&self.recorder, &self.address, &self.credentials)
                .map_err(|error| Cause::permanent(error.to_string()))?;
            self.a2a_client.replace(opened);
        }
        self.a2a_client
            .borrow()
            .clone()
            .ok_or_else(|| Cause::permanent("an agent is reached by a URL, and this peer is a command"))
    }

    /// Stops waiting for an attempt, and has it cancelled if that is how its protocol works.
    pub fn abandon(&self, attempt_ref: AttemptRef, why: AbandonReason) -> Result<(), journal::Error> {
        if let Some(client) = self.a2a_client.borrow().as_ref() {
            client.abandon(attempt_ref, why);
        }
        self.links().iter().try_for_each(|link| link.cancel(attempt_ref, why))
    }

    /// Whether any of its requests can still be answered.
    pub fn is_busy(&self) -> bool {
        self.links().iter().any(|link| link.is_busy())
            || self.a2a_client.borrow().as_ref().is_some_and(|client| client.is_busy())
    }

    pub fn links(&self) -> Vec<Rc<Link>> {
        self.links.borrow_mut().retain(|link| !link.is_closed());
        self.links.borrow().clone()
    }

    pub fn ready_link(&self) -> Option<Rc<Link>> {
        let link = self.links.borrow().last().filter(|link| link.is_usable() && link.server.get().is_some()).cloned();
        link.filter(|link| link.borrowed.is_some() || self.credentials.is_fresh())
    }

    /// The link to a peer that has no handshake.
    pub fn plain_link(&self) -> Result<CauseResult<Rc<Link>>, journal::Error> {
        if self.is_closing.get() {
            return Ok(Err(Cause::permanent("the session has ended")));
        }
        match self.links().pop() {
            Some(link) => Ok(Ok(link)),
            None => Ok(Link::open(&self.recorder, &self.address, &self.credentials)?
                .inspect(|link| self.links.borrow_mut().push(link.clone()))),
        }
    }

    /// The link to use, after one try at opening it if there is none.
    pub async fn connect(self: &Rc<Connection>, overrides: &RuleOverrides) -> CauseResult<Rc<Link>> {
        let timeout = self.peer.borrow().setup_rules(overrides).rules.timeout;
        let time_limit = timeout.unwrap_or_default().max(MIN_SETUP_TIMEOUT);
        if self.ready_link().is_none() {
            self.credentials.prepare().await?;
        }
        match self.ready_link() {
            Some(link) => Ok(link),
            None => self.connecting.join(self.clone().open(time_limit)).await,
        }
    }

    /// A handshake changes nothing, so one that is refused is made again with each new token.
    async fn open(self: Rc<Connection>, time_limit: Duration) -> Result<CauseResult<Rc<Link>>, journal::Error> {
        let mut renewals = 0..MAX_RENEWALS;
        loop {
            match self.connect_once(time_limit).await? {
                Err(cause) if cause.retryability == Retryability::WithCredentials && renewals.next().is_some() => {
                    if let Err(problem) = self.credentials.renew().await {
                        return Ok(Err(Cause::permanent(format!("{}; {}", cause.text, problem.text))));
                    }
                }
                opened => return Ok(opened),
            }
        }
    }

    async fn connect_once(
        self: &Rc<Connection>,
        time_limit: Duration,
    ) -> Result<CauseResult<Rc<Link>>, journal::Error> {
        let older = self.peer.borrow().older_revision();
        let may_probe = self.may_probe.get() && older.is_none();
        for may_probe in [may_probe, false] {
            if self.is_closing.get() {
                break;
            }
            let link = match Link::open(&self.recorder, &self.address, &self.credentials)? {
                Ok(link) => link,
                Err(cause) => return Ok(Err(cause)),
            };
            self.links.borrow_mut().push(link.clone());
            link.roots.replace(self.peer.borrow().setup_rules(&RuleOverrides::default()).roots);
            match handshake::handshake(&link, may_probe, older.unwrap_or(mcp::request::LEGACY[0]), time_limit).await? {
                Ok(()) => {
                    self.may_probe.set(may_probe || older.is_some());
                    if self.is_watching {
                        spawn_local(self.clone().watch(link.clone()));
                    }
                    return Ok(Ok(link));
                }
                Err(HandshakeFailure::DiedOnProbe) => link.close("the server did not survive the probe").await,
                Err(HandshakeFailure::Cause(cause)) => {
                    let reason = cause.text.clone();
                    spawn_local(async move { link.close(&reason).await });
                    return Ok(Err(cause));
                }
            }
        }
        Ok(Err(Cause::permanent("the session has ended")))
    }

    /// Its tools: from the cache while that is fresh, and otherwise listed again. If listing them
    /// fails, the last good list stands.
    pub async fn tools(self: &Rc<Connection>, overrides: &RuleOverrides) -> CauseResult<Rc<Catalog>> {
        let link = self.connect(overrides).await?;
        let source = (link.id, *link.tool_changes.borrow());
        let is_fresh = |cached: &&CachedCatalog| match cached.expiry {
            Some(expiry) => {
                Instant::now() < expiry && source.1 == if cached.source.0 == link.id { cached.source.1 } else { 0 }
            }
            None => cached.source == source,
        };
        if let Some(cached) = self.cached.borrow().as_ref().filter(is_fresh) {
            return Ok(cached.catalog.clone());
        }
        let listed = self.listing.join(self.clone().list(link, overrides.clone())).await;
        listed.or_else(|cause| self.known_tools().ok_or(cause))
    }

    /// The tools that it listed last, however long ago.
    pub fn known_tools(&self) -> Option<Rc<Catalog>> {
        self.cached.borrow().as_ref().map(|cached| cached.catalog.clone())
    }

    /// Makes a read of the runtime's own, and returns its result, or else its call's index.
    pub async fn read(self: &Rc<Connection>, spec: CallSpec) -> Result<Result<Value, CallIndex>, journal::Error> {
        let index = CallDriver::begin(self, spec)?.finished().await?;
        let session = self.recorder.session();
        let call = &session.calls()[index];
        let answer =
            session.answer(call)?.filter(|answer| call.state() == State::Done && !exceeds_token_limit(answer.json()));
        Ok(answer.map(|answer| answer.value()).ok_or(index))
    }

    /// Asks for a list page by page, for as long as `take` gives a cursor. It may end with the call that failed.
    pub async fn paginate(
        self: &Rc<Connection>,
        method: &'static str,
        rules: &ToolRules,
        mut take: impl FnMut(Value) -> Option<String>,
    ) -> Result<Result<(), CallIndex>, journal::Error> {
        let mut params = json!({});
        loop {
            match self.read(CallSpec::read(method, "", params, rules.clone())).await?.map(&mut take) {
                Ok(Some(cursor)) => params = json!({"cursor": cursor}),
                done => return Ok(done.map(drop)),
            }
        }
    }

    /// What became of a read that gave no result.
    pub fn describe_outcome(&self, call: CallIndex) -> String {
        let call = self.recorder.call(call);
        let answer = self.recorder.session().answer(&call).ok().flatten();
        if let Some(Err(problem)) = answer.map(|answer| check_token_limit(answer.json())) {
            return format!("its answer cannot be read: {problem}");
        }
        call.attempts.last().map_or_else(|| call.explain(), |attempt| attempt.describe_outcome())
    }

    pub fn expire_tools(&self) {
        if let Some(cached) = self.cached.borrow_mut().as_mut() {
            cached.expiry = Some(Instant::now());
        }
    }

    async fn list(
        self: Rc<Connection>,
        link: Rc<Link>,
        overrides: RuleOverrides,
    ) -> Result<CauseResult<Rc<Catalog>>, journal::Error> {
        let mut rules = self.peer.borrow().setup_rules(&overrides);
        if self.cached.borrow().is_none() {
            rules.rules.timeout = rules.rules.timeout.max(Some(MIN_SETUP_TIMEOUT));
        }
        let source = (link.id, *link.tool_changes.borrow());
        let began = Instant::now();
        let mut catalog = Catalog::default();
        catalog.reads_key_field = link.server.get().is_some_and(|server| server.reads_key_field);
        if let Err(call) = self.paginate(mcp::LIST_TOOLS, &rules, |page| catalog.add_page(page)).await? {
            return Ok(Err(Cause::transient(format!("listing its tools failed: {}", self.describe_outcome(call)))));
        }
        // A typo in a tool's name would quietly leave that tool without its rules.
        let unlisted = |name: &str| {
            if catalog.find(name).is_some() {
                return None;
            }
            let near = nearest(name, catalog.tools.iter().map(Tool::name))?;
            Some(format!("the config names a tool `{name}` that it does not list; the nearest is `{near}`"))
        };
        let unlisted: Vec<String> = self.peer.borrow().named_tools().filter_map(unlisted).collect();
        for text in catalog.paging.problem.iter().map(|problem| format!("its tool list {problem}")).chain(unlisted) {
            self.recorder.record(Event::Note(Note { peer: self.address.identity, call: None, text }))?;
        }
        let is_modern = link.server.get().is_some_and(|server| server.generation == ProtocolGeneration::Modern);
        if is_modern && link.http().is_some() && link.borrowed.is_none() {
            catalog.drop_invalid_tools();
        }
        let ttl = catalog.ttl.or(is_modern.then_some(Duration::ZERO));
        let catalog = Rc::new(catalog);
        self.cached.replace(Some(CachedCatalog {
            catalog: catalog.clone(),
            expiry: ttl.and_then(|ttl| began.checked_add(ttl)),
            source,
        }));
        Ok(Ok(catalog))
    }

    /// Lists the tools again whenever the server says that they have changed.
    async fn watch(self: Rc<Connection>, link: Rc<Link>) {
        let mut changes = link.tool_changes.subscribe();
        let refresh = async {
            while changes.changed().await.is_ok() {
                tokio::time::sleep(WATCH_PAUSE).await;
                changes.mark_unchanged();
                _ = self.tools(&RuleOverrides::default()).await;
            }
        };
        tokio::select! {
            () = link.closed() => {}
            _ = futures_util::future::join(refresh, self.subscribe(&link)) => {}
        }
    }

    /// Keeps open the request on which changes are announced. Older servers need none.
    async fn subscribe(&self, link: &Rc<Link>) -> Result<(), journal::Error> {
        let Some(server) = link.server.get().filter(|server| server.generation == ProtocolGeneration::Modern) else {
            return Ok(());
        };
        while link.is_usable()
            && let Some(request) = Request::listen(server)
        {
            let attempt_ref = link.request(self.recorder.new_id(), request, server.generation, Effect::Read)?;
            self.recorder.until(|session| !session.calls()[attempt_ref.call].is_active()).await?;
            if self.recorder.call(attempt_ref.call).state() == State::NotRun {
                break;
            }
            // Nothing is replayed on a new stream, so a change may be missed in between.
            tokio::time::sleep(REWATCH_PAUSE).await;
            self.expire_tools();
        }
        Ok(())
    }

    pub async fn close(&self) {
        self.is_closing.set(true);
        self.push_receiver.take();
        const REASON: &str = "indoubt closed the connection";
        join_all(self.links().iter().map(|link| link.close(REASON))).await;
        if let Some(client) = self.a2a_client.take() {
            client.close(REASON).await;
        }
    }
}

fn describe(home: &Home, peer: &Peer, address: &Address) -> journal::Peer {
    let (url, command, cwd) = match &address.endpoint {
        Endpoint::Http { .. } => (address.redacted.first().cloned(), Vec::new(), None),
        Endpoint::Process { cwd, .. } => (None, address.redacted.clone(), cwd.to_str().map(Into::into)),
    };
    let is_whole = match (&peer.target, &address.endpoint) {
        (Target::Command { command: given, .. }, _) => *given == command && cwd.is_some(),
        (_, Endpoint::Http { url: real, .. }) => url.as_deref() == Some(real.as_str()),
        _ => false,
    };
    let standalone = peer.origin == Origin::CommandLine && is_whole;
    let environment = peer.unset.as_ref().and_then(|_| environment::describe(home, &address.endpoint));
    journal::Peer {
        name: peer.name.clone(),
        protocol: peer.protocol.name().into(),
        identity: address.identity,
        url,
        command,
        cwd,
        standalone,
        caller: environment.as_ref().map(|_| Box::new(CallerHasher::new(home).of_peer(peer, address))),
        environment,
    }
}
