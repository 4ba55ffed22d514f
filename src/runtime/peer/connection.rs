//! One peer within one session: its current link, reopened when needed, and its cached tools.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared, join_all};
use serde_json::{Value, json};
use tokio::task::spawn_local;

use super::acceptance::ConnectSpoiled;
use super::caller::CallerHasher;
use super::environment;
use crate::config::{Address, Endpoint, Home, Layer, Origin, Peer, Target, ToolRules};
use crate::engine::{Again, Caller, Cause, Leave, State};
use crate::journal::{self, Event, LinkId, Note};
use crate::protocol::jsonrpc::Ticket;
use crate::protocol::mcp::request::Request;
use crate::protocol::mcp::{self, Catalog, Era, Tool};
use crate::runtime::a2a::{Agent, Heard, Loan, Receiver};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::driver::{Job, Plan};
use crate::runtime::llm::Turns;
use crate::runtime::mcp::handshake::{self, Failure};
use crate::runtime::mcp::link::Link;
use crate::runtime::recording::recorder::Recorder;
use crate::util::json::{is_crowded, uncrowded};
use crate::util::text::nearest;

/// Starting a server or listing its tools gets at least this long, however short `timeout` is.
const LEAST_SETUP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to gather announcements of changed tools before listing them, and to rest between
/// one stream of announcements and the next.
const WATCH_PAUSE: Duration = Duration::from_millis(250);
const REWATCH_PAUSE: Duration = Duration::from_secs(5);
/// A stale token may be refreshed, and the new one found wanting, before a login gives one that works.
const MAX_RENEWALS: usize = 2;

pub type Attempted<T> = Result<T, Box<Cause>>;

/// Work that any number of calls may be waiting for, and that goes on if they all leave.
struct Joint<T>(RefCell<Option<Shared<LocalBoxFuture<'static, Attempted<T>>>>>);

impl<T: Clone + 'static> Joint<T> {
    fn join(
        &self,
        work: impl Future<Output = Result<Attempted<T>, journal::Error>> + 'static,
    ) -> Shared<LocalBoxFuture<'static, Attempted<T>>> {
        let mut slot = self.0.borrow_mut();
        slot.take_if(|running| running.peek().is_some());
        let start = || {
            let work = work.map(|done| done.unwrap_or_else(|error| Err(Cause::lasting(error.to_string()))));
            let shared = work.boxed_local().shared();
            spawn_local(shared.clone());
            shared
        };
        slot.get_or_insert_with(start).clone()
    }
}

struct Cached {
    catalog: Rc<Catalog>,
    /// When it stops being fresh. A list of the older era says nothing, and lasts as long as its link.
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
    /// The tap's client that it speaks for, if it is lent.
    client: OnceCell<Caller>,
    /// Set by a guard, to find out whether the server checks that client's credential.
    pub spoiled: OnceCell<ConnectSpoiled>,
    /// Whether to listen for changes to its tools, which only a long-lived host needs.
    is_watching: bool,
    links: RefCell<Vec<Rc<Link>>>,
    /// The peer as an agent, once it has been spoken to as one.
    agent: RefCell<Option<Rc<Agent>>>,
    /// Where that agent pushes its notifications, once a send has asked for them.
    pub receiver: RefCell<Option<Rc<Receiver>>>,
    /// The peer as a model.
    pub turns: RefCell<Turns>,
    connecting: Joint<Rc<Link>>,
    listing: Joint<Rc<Catalog>>,
    cached: RefCell<Option<Cached>>,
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
        recorder.hide(&address.secrets);
        recorder.heed(address.identity, &peer)?;
        if recorder.session().fold.peer(address.identity).is_none() {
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
            agent: RefCell::default(),
            receiver: RefCell::default(),
            turns: RefCell::default(),
            connecting: Joint(RefCell::default()),
            listing: Joint(RefCell::default()),
            cached: RefCell::default(),
            may_probe: Cell::new(true),
            is_closing: Cell::new(false),
        }))
    }

    /// Has it make its calls in the name of a tap's client.
    pub fn speak_for(&self, client: Caller) {
        _ = self.client.set(client);
    }

    pub fn is_lent(&self) -> bool {
        self.client.get().is_some()
    }

    /// In whose name it makes its calls.
    pub fn caller(&self) -> Caller {
        let configured = || CallerHasher::new(&self.recorder.store.home).of_peer(&self.peer.borrow(), &self.address);
        self.client.get().cloned().unwrap_or_else(configured)
    }

    /// Takes over the tools that the same peer listed under other credentials, if they are public.
    pub fn inherit(&self, earlier: &Connection) {
        self.cached.replace(earlier.cached.take().filter(|cached| cached.catalog.is_public && cached.expiry.is_some()));
    }

    /// Sends through a tap's link. If that is an HTTP session of the agent's, no other will do.
    pub fn borrow(&self, link: Rc<Link>) {
        self.is_closing.set(link.http().is_some());
        self.links.borrow_mut().push(link);
    }

    /// Speaks to the peer as an agent through a tap's link.
    pub fn borrow_agent(&self, loan: Loan) {
        self.agent.replace(Some(Agent::borrow(&self.recorder, loan, self.address.agent.clone())));
    }

    pub fn latest_send(&self) -> Option<Heard> {
        self.agent.borrow().as_ref()?.latest_send()
    }

    pub fn agent(&self) -> Attempted<Rc<Agent>> {
        if self.agent.borrow().is_none() {
            let opened = Agent::open(&self.recorder, &self.address, &self.credentials)
                .map_err(|error| Cause::lasting(error.to_string()))?;
            self.agent.replace(opened);
        }
        self.agent
            .borrow()
            .clone()
            .ok_or_else(|| Cause::lasting("an agent is reached by a URL, and this peer is a command"))
    }

    /// Stops waiting for an attempt, and has it cancelled if that is how its protocol works.
    pub fn leave(&self, ticket: Ticket, why: Leave) -> Result<(), journal::Error> {
        self.agent.borrow().iter().for_each(|agent| agent.leave(ticket, why));
        self.links().iter().try_for_each(|link| link.cancel(ticket, why))
    }

    /// Whether any of its requests can still be answered.
    pub fn is_busy(&self) -> bool {
        self.links().iter().any(|link| link.is_busy()) || self.agent.borrow().as_ref().is_some_and(|it| it.is_busy())
    }

    pub fn links(&self) -> Vec<Rc<Link>> {
        self.links.borrow_mut().retain(|link| !link.is_closed());
        self.links.borrow().clone()
    }

    pub fn ready(&self) -> Option<Rc<Link>> {
        let link = self.links.borrow().last().filter(|link| link.is_usable() && link.server.get().is_some()).cloned();
        link.filter(|link| link.lease.is_some() || self.credentials.is_fresh())
    }

    /// The link to a peer that has no handshake.
    pub fn plain_link(&self) -> Result<Attempted<Rc<Link>>, journal::Error> {
        match self.links().pop() {
            _ if self.is_closing.get() => Ok(Err(Cause::lasting("the session has ended"))),
            Some(link) => Ok(Ok(link)),
            None => Ok(Link::open(&self.recorder, &self.address, &self.credentials)?
                .inspect(|it| self.links.borrow_mut().push(it.clone()))),
        }
    }

    /// The link to use, after one try at opening it if there is none.
    pub async fn connect(self: &Rc<Connection>, overrides: &Layer) -> Attempted<Rc<Link>> {
        let timeout = self.peer.borrow().setup_rules(overrides).rules.timeout;
        let patience = timeout.unwrap_or_default().max(LEAST_SETUP_TIMEOUT);
        if self.ready().is_none() {
            self.credentials.prepare().await?;
        }
        match self.ready() {
            Some(link) => Ok(link),
            None => self.connecting.join(self.clone().open(patience)).await,
        }
    }

    /// A handshake changes nothing, so one that is refused is made again with each new token.
    async fn open(self: Rc<Connection>, patience: Duration) -> Result<Attempted<Rc<Link>>, journal::Error> {
        let mut renewals = 0..MAX_RENEWALS;
        loop {
            match self.greet(patience).await? {
                Err(cause) if cause.again == Again::WithCredentials && renewals.next().is_some() => {
                    if let Err(problem) = self.credentials.renew().await {
                        return Ok(Err(Cause::lasting(format!("{}; {}", cause.text, problem.text))));
                    }
                }
                opened => return Ok(opened),
            }
        }
    }

    async fn greet(self: &Rc<Connection>, patience: Duration) -> Result<Attempted<Rc<Link>>, journal::Error> {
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
            link.roots.replace(self.peer.borrow().setup_rules(&Layer::default()).roots);
            match handshake::shake(&link, may_probe, older.unwrap_or(mcp::request::LEGACY[0]), patience).await? {
                Ok(()) => {
                    self.may_probe.set(may_probe || older.is_some());
                    if self.is_watching {
                        spawn_local(self.clone().watch(link.clone()));
                    }
                    return Ok(Ok(link));
                }
                Err(Failure::Probe) => link.close("the server did not survive the probe").await,
                Err(Failure::Cause(cause)) => {
                    let reason = cause.text.clone();
                    spawn_local(async move { link.close(&reason).await });
                    return Ok(Err(cause));
                }
            }
        }
        Ok(Err(Cause::lasting("the session has ended")))
    }

    /// Its tools: from the cache while that is fresh, and otherwise listed again. If listing them
    /// fails, the last good list stands.
    pub async fn tools(self: &Rc<Connection>, overrides: &Layer) -> Attempted<Rc<Catalog>> {
        let link = self.connect(overrides).await?;
        let source = (link.id, *link.tool_changes.borrow());
        let is_fresh = |cached: &&Cached| match cached.expiry {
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

    /// Makes a read of the host's own, and returns its result, or else its call's number.
    pub async fn ask(self: &Rc<Connection>, plan: Plan) -> Result<Result<Value, usize>, journal::Error> {
        let number = Job::begin(self, plan)?.finished().await?;
        let session = self.recorder.session();
        let call = &session.calls()[number];
        let answer = session.answer(call)?.filter(|it| call.state() == State::Done && !is_crowded(it.json()));
        Ok(answer.map(|answer| answer.value()).ok_or(number))
    }

    /// Asks for a list page by page, for as long as `take` gives a cursor. It may end with the call that failed.
    pub async fn turn_pages(
        self: &Rc<Connection>,
        method: &'static str,
        rules: &ToolRules,
        mut take: impl FnMut(Value) -> Option<String>,
    ) -> Result<Result<(), usize>, journal::Error> {
        let mut params = json!({});
        loop {
            match self.ask(Plan::read(method, "", params, rules.clone())).await?.map(&mut take) {
                Ok(Some(cursor)) => params = json!({"cursor": cursor}),
                done => return Ok(done.map(drop)),
            }
        }
    }

    /// What became of a read that gave no result.
    pub fn fate(&self, call: usize) -> String {
        let call = self.recorder.call(call);
        let answer = self.recorder.session().answer(&call).ok().flatten();
        if let Some(Err(problem)) = answer.map(|answer| uncrowded(answer.json())) {
            return format!("its answer cannot be read: {problem}");
        }
        call.attempts.last().map_or_else(|| call.why(), |attempt| attempt.fate())
    }

    pub fn expire_tools(&self) {
        self.cached.borrow_mut().iter_mut().for_each(|cached| cached.expiry = Some(Instant::now()));
    }

    async fn list(
        self: Rc<Connection>,
        link: Rc<Link>,
        overrides: Layer,
    ) -> Result<Attempted<Rc<Catalog>>, journal::Error> {
        let mut rules = self.peer.borrow().setup_rules(&overrides);
        if self.cached.borrow().is_none() {
            rules.rules.timeout = rules.rules.timeout.max(Some(LEAST_SETUP_TIMEOUT));
        }
        let (source, began) = ((link.id, *link.tool_changes.borrow()), Instant::now());
        let mut catalog = Catalog::default();
        catalog.reads_key_field = link.server.get().is_some_and(|server| server.reads_key_field);
        if let Err(call) = self.turn_pages(mcp::LIST_TOOLS, &rules, |page| catalog.add_page(page)).await? {
            return Ok(Err(Cause::passing(format!("listing its tools failed: {}", self.fate(call)))));
        }
        // A slip in a tool's name would quietly leave that tool without its rules.
        let unlisted = |name: &str| {
            let near = nearest(name, catalog.tools.iter().map(Tool::name)).filter(|_| catalog.find(name).is_none())?;
            Some(format!("the config names a tool `{name}` that it does not list; the nearest is `{near}`"))
        };
        let unlisted: Vec<String> = self.peer.borrow().named_tools().filter_map(unlisted).collect();
        for text in catalog.paging.problem.iter().map(|problem| format!("its tool list {problem}")).chain(unlisted) {
            self.recorder.record(Event::Note(Note { peer: self.address.identity, call: None, text }))?;
        }
        let is_modern = link.server.get().is_some_and(|server| server.era == Era::Modern);
        if is_modern && link.http().is_some() && link.lease.is_none() {
            catalog.drop_flawed();
        }
        let ttl = catalog.ttl.or(is_modern.then_some(Duration::ZERO));
        let catalog = Rc::new(catalog);
        self.cached.replace(Some(Cached {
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
                _ = self.tools(&Layer::default()).await;
            }
        };
        tokio::select! {
            () = link.closed() => {}
            _ = futures_util::future::join(refresh, self.subscribe(&link)) => {}
        }
    }

    /// Keeps open the request on which changes are announced. Older servers need none.
    async fn subscribe(&self, link: &Rc<Link>) -> Result<(), journal::Error> {
        let Some(server) = link.server.get().filter(|server| server.era == Era::Modern) else { return Ok(()) };
        while let Some(request) = Request::listen(server).filter(|_| link.is_usable()) {
            let ticket = link.request(self.recorder.new_id(), request, server.era, false)?;
            self.recorder.until(|session| !session.calls()[ticket.call].is_active()).await?;
            if self.recorder.call(ticket.call).state() == State::NotRun {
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
        self.receiver.take();
        const REASON: &str = "indoubt closed the connection";
        join_all(self.links().iter().map(|link| link.close(REASON))).await;
        if let Some(agent) = self.agent.take() {
            agent.close(REASON).await;
        }
    }
}

fn describe(home: &Home, peer: &Peer, address: &Address) -> journal::Peer {
    let (url, command, cwd) = match &address.endpoint {
        Endpoint::Http { .. } => (address.shown.first().cloned(), Vec::new(), None),
        Endpoint::Process { cwd, .. } => (None, address.shown.clone(), cwd.to_str().map(Into::into)),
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
