//! The MCP side of a connection: the current link, reopened when needed, and the cached tools.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::task::spawn_local;

use super::driver::McpDriver;
use super::handshake::{self, HandshakeFailure};
use super::link::Link;
use super::link_pool::LinkPool;
use super::single_flight::SingleFlight;
use crate::config::{RuleOverrides, ToolRules};
use crate::engine::{CallIndex, Cause, Retryability, State};
use crate::journal::{self, Event, LinkId, Note};
use crate::protocol::jsonrpc::parse_or_null;
use crate::protocol::mcp::request::Request;
use crate::protocol::mcp::{self, Catalog, ProtocolGeneration, Tool};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::driver::CallSpec;
use crate::runtime::error::{CauseResult, Error};
use crate::runtime::exchange::Effect;
use crate::runtime::peer::connection::{Connection, ProtocolState};
use crate::util::text::nearest;

/// Starting a server or listing its tools gets at least this long, however short `timeout` is.
const MIN_SETUP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to collect announcements of changed tools before listing the tools again.
const WATCH_PAUSE: Duration = Duration::from_millis(250);
const REWATCH_PAUSE: Duration = Duration::from_secs(5);

struct CachedCatalog {
    catalog: Rc<Catalog>,
    /// When the list stops being fresh. A legacy server gives no expiry, and its list lasts as long as its link.
    expiry: Option<Instant>,
    /// The link that the list came on, and how many changes that link had announced.
    source: (LinkId, u64),
}

#[derive(Default)]
struct McpState {
    connecting: SingleFlight<Rc<Link>>,
    listing: SingleFlight<Rc<Catalog>>,
    cached: RefCell<Option<CachedCatalog>>,
    /// Set once the server has died on `server/discover`, so that later handshakes leave that request out.
    skips_probe: Cell<bool>,
    is_watching: Cell<bool>,
}

impl ProtocolState for McpState {}

/// A handle to a connection's MCP state. All handles of one connection share that state.
#[derive(Clone)]
pub struct McpClient {
    pub connection: Rc<Connection>,
    pool: Rc<LinkPool>,
    state: Rc<McpState>,
}

impl McpClient {
    pub fn of(connection: &Rc<Connection>) -> McpClient {
        McpClient { connection: connection.clone(), pool: connection.state(), state: connection.state() }
    }

    /// Makes every later link listen for changes to the server's tools, which only a long-lived runtime needs.
    pub fn watch_tools(&self) {
        self.state.is_watching.set(true);
    }

    /// Takes over the tools that the same peer listed under other credentials, if they are public.
    pub fn inherit_public_tools(&self, earlier: &McpClient) {
        let is_reusable = |cached: &CachedCatalog| cached.catalog.is_public && cached.expiry.is_some();
        self.state.cached.replace(earlier.state.cached.take().filter(is_reusable));
    }

    /// Sends through a tap's link from now on.
    pub fn borrow_link(&self, link: Rc<Link>) {
        self.pool.add_borrowed(link);
    }

    pub fn links(&self) -> Vec<Rc<Link>> {
        self.pool.open_links()
    }

    /// The current link, if a request can be sent on it without a handshake or a new token.
    pub fn ready_link(&self) -> Option<Rc<Link>> {
        let link = self.pool.latest().filter(|link| link.is_usable() && link.server.get().is_some());
        let has_clients_credentials = |link: &Link| link.borrowed.is_some() && !self.connection.is_bridged;
        link.filter(|link| has_clients_credentials(link) || self.connection.credentials.is_fresh())
    }

    /// The link to use, after one try at opening it if there is none.
    pub async fn connect(&self, overrides: &RuleOverrides) -> CauseResult<Rc<Link>> {
        let timeout = self.connection.peer.borrow().setup_rules(overrides).rules.timeout;
        let time_limit = timeout.unwrap_or_default().max(MIN_SETUP_TIMEOUT);
        if self.ready_link().is_none() {
            self.connection.credentials.prepare().await?;
        }
        match self.ready_link() {
            Some(link) => Ok(link),
            None => self.state.connecting.join(self.clone().open(time_limit)).await,
        }
    }

    /// A handshake changes nothing, so a refused handshake is repeated with each new token.
    async fn open(self, time_limit: Duration) -> Result<CauseResult<Rc<Link>>, journal::Error> {
        let mut renewals = 0..Credentials::MAX_RENEWALS;
        loop {
            match self.connect_once(time_limit).await? {
                Err(cause) if cause.retryability == Retryability::WithCredentials && renewals.next().is_some() => {
                    if let Err(problem) = self.connection.credentials.renew().await {
                        return Ok(Err(Cause::permanent(format!("{}; {}", cause.text, problem.text))));
                    }
                }
                opened => return Ok(opened),
            }
        }
    }

    async fn connect_once(&self, time_limit: Duration) -> Result<CauseResult<Rc<Link>>, journal::Error> {
        let older = self.connection.peer.borrow().older_revision();
        // A bridge's client that has lost a session speaks the legacy protocol, and so do the copies of its requests.
        let replaces_session = self.links().iter().any(|link| link.borrowed.is_some() && link.http().is_some());
        let may_probe = !self.state.skips_probe.get() && older.is_none() && !replaces_session;
        for may_probe in [may_probe, false] {
            if !self.pool.may_open(&self.connection) {
                break;
            }
            let link = match self.pool.open(&self.connection)? {
                Ok(link) => link,
                Err(cause) => return Ok(Err(cause)),
            };

            link.roots.replace(self.connection.peer.borrow().setup_rules(&RuleOverrides::default()).roots);
            match handshake::handshake(&link, may_probe, older.unwrap_or(mcp::request::LEGACY[0]), time_limit).await? {
                Ok(()) => {
                    self.state.skips_probe.set(!may_probe && older.is_none());
                    if self.state.is_watching.get() {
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

    /// The server's tools, from the cache while it is fresh. If listing them again fails, the last good list is used.
    pub async fn tools(&self, overrides: &RuleOverrides) -> CauseResult<Rc<Catalog>> {
        let link = self.connect(overrides).await?;
        let source = (link.id, *link.tool_changes.borrow());
        let is_fresh = |cached: &&CachedCatalog| match cached.expiry {
            Some(expiry) => {
                Instant::now() < expiry && source.1 == if cached.source.0 == link.id { cached.source.1 } else { 0 }
            }
            None => cached.source == source,
        };
        if let Some(cached) = self.state.cached.borrow().as_ref().filter(is_fresh) {
            return Ok(cached.catalog.clone());
        }
        let listed = self.state.listing.join(self.clone().list(link, overrides.clone())).await;
        listed.or_else(|cause| self.known_tools().ok_or(cause))
    }

    /// The tools that the server listed last, however long ago.
    pub fn known_tools(&self) -> Option<Rc<Catalog>> {
        self.state.cached.borrow().as_ref().map(|cached| cached.catalog.clone())
    }

    /// Makes a read for the runtime itself. Returns the result, or the index of the call if there is no result.
    pub async fn read(&self, spec: CallSpec) -> Result<Result<Value, CallIndex>, journal::Error> {
        let index = McpDriver::begin(&self.connection, spec)?.finished().await?;
        let session = self.connection.recorder.session();
        let call = &session.calls()[index];
        let answer = session.payloads().answer(call)?.filter(|_| call.state() == State::Done);
        Ok(answer.and_then(|answer| parse_or_null(answer.json()).ok()).ok_or(index))
    }

    /// Requests a list page by page, for as long as `take` returns a cursor. The inner error is the call that failed.
    pub async fn paginate(
        &self,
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

    pub fn expire_tools(&self) {
        if let Some(cached) = self.state.cached.borrow_mut().as_mut() {
            cached.expiry = Some(Instant::now());
        }
    }

    async fn list(self, link: Rc<Link>, overrides: RuleOverrides) -> Result<CauseResult<Rc<Catalog>>, journal::Error> {
        let mut rules = self.connection.peer.borrow().setup_rules(&overrides);
        if self.state.cached.borrow().is_none() {
            rules.rules.timeout = rules.rules.timeout.max(Some(MIN_SETUP_TIMEOUT));
        }
        let source = (link.id, *link.tool_changes.borrow());
        let began = Instant::now();
        let mut catalog = Catalog::default();
        catalog.reads_key_field = link.server.get().is_some_and(|server| server.reads_key_field);
        if let Err(call) = self.paginate(mcp::LIST_TOOLS, &rules, |page| catalog.add_page(page)).await? {
            return Ok(Err(Cause::transient(format!(
                "listing its tools failed: {}",
                self.connection.describe_outcome(call)
            ))));
        }
        let identity = self.connection.address.identity;
        catalog.server_name =
            self.connection.recorder.session().state.peer(identity).and_then(|peer| peer.server_name.clone());
        // A typo in a tool's name would quietly leave that tool without its rules.
        let unlisted = |name: &str| {
            if catalog.find(name).is_some() {
                return None;
            }
            let near = nearest(name, catalog.tools.iter().map(Tool::name))?;
            Some(format!("the config names a tool `{name}` that it does not list; the nearest is `{near}`"))
        };
        let unlisted: Vec<String> = self.connection.peer.borrow().named_tools().filter_map(unlisted).collect();
        for text in catalog.paging.problem.iter().map(|problem| format!("its tool list {problem}")).chain(unlisted) {
            self.connection.recorder.record(Event::Note(Note {
                peer: self.connection.address.identity,
                call: None,
                text,
            }))?;
        }
        let is_modern = link.server.get().is_some_and(|server| server.generation == ProtocolGeneration::Modern);
        if is_modern && link.http().is_some() && link.borrowed.is_none() {
            catalog.drop_invalid_tools();
        }
        let ttl = catalog.ttl.or(is_modern.then_some(Duration::ZERO));
        let catalog = Rc::new(catalog);
        self.state.cached.replace(Some(CachedCatalog {
            catalog: catalog.clone(),
            expiry: ttl.and_then(|ttl| began.checked_add(ttl)),
            source,
        }));
        Ok(Ok(catalog))
    }

    /// Lists the tools again whenever the server says that they have changed.
    async fn watch(self, link: Rc<Link>) {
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
            let attempt_ref =
                link.request(self.connection.recorder.new_id(), request, server.generation, Effect::Read)?;
            self.connection.recorder.until_call(attempt_ref.call, |call| !call.is_active()).await?;
            if self.connection.recorder.call(attempt_ref.call).state() == State::NotRun {
                break;
            }
            // Nothing is replayed on a new stream, so a change may be missed in between.
            tokio::time::sleep(REWATCH_PAUSE).await;
            self.expire_tools();
        }
        Ok(())
    }

    pub async fn connected_link(&self) -> Result<Rc<Link>, Error> {
        let link = self.connect(&RuleOverrides::default()).await;
        self.connection.recorder.check()?;
        link.map_err(|cause| self.unreachable(&cause.text))
    }

    pub fn unreachable(&self, cause: &str) -> Error {
        Error::Unreachable { peer: self.connection.peer.borrow().name.clone(), cause: cause.to_owned() }
    }

    pub fn lacks_method(&self, call: CallIndex) -> Result<bool, Error> {
        let session = self.connection.recorder.session();
        Ok(session.payloads().answer(&session.calls()[call])?.is_some_and(|answer| answer.code() == Some(-32601)))
    }

    pub fn resource_spec(&self, method: &'static str, uri: &str) -> CallSpec {
        CallSpec::read(
            method,
            uri,
            json!({"uri": uri}),
            self.connection.peer.borrow().setup_rules(&RuleOverrides::default()),
        )
    }
}
