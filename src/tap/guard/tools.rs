//! What a guard knows of the server's tools, and so which calls it can simply forward.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{RuleOverrides, ToolRules};
use crate::engine::Claims;
use crate::protocol::a2a;
use crate::protocol::mcp::{Catalog, Tool};
use crate::runtime::{Connection, McpClient};
use crate::session::latest_catalog;
use crate::tap::classify::Classifier;
use crate::tap::session::TapSession;
use crate::tap::setup::Setup;

/// How often the known reads are checked against the config and the server's latest list.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// How long a call waits for a list of tools that the guard asked for.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// The same, after a list has timed out.
const SHORT_LIST_TIMEOUT: Duration = Duration::from_secs(1);

pub struct KnownTools {
    pub classifier: Arc<Classifier>,
    setup: Rc<Setup>,
    session: Option<Rc<TapSession>>,
    /// The server's tools, and how many of the session's lists had ended when they were read.
    catalog: RefCell<(usize, Rc<Catalog>)>,
    was_list_late: Cell<bool>,
}

impl KnownTools {
    /// Also spawns the task that keeps the known reads up to date.
    pub fn start(setup: Rc<Setup>, session: Option<Rc<TapSession>>) -> Rc<KnownTools> {
        let tools = Rc::new(KnownTools {
            classifier: Arc::default(),
            setup,
            session,
            catalog: RefCell::default(),
            was_list_late: Cell::default(),
        });
        tokio::task::spawn_local(tools.clone().refresh_known_reads());
        tools
    }

    async fn refresh_known_reads(self: Rc<KnownTools>) {
        let breakpoints_changed = || async {
            match &self.session {
                Some(tap_session) => tap_session.recorder.breakpoints_changed.notified().await,
                None => std::future::pending().await,
            }
        };
        loop {
            _ = tokio::time::timeout(REFRESH_INTERVAL, breakpoints_changed()).await;
            self.reload_rules();
            let catalog = self.recorded_catalog();
            self.classifier.update_reads(|reads| {
                reads.retain(|name| self.can_forward(&self.setup.rules(name), catalog.find(name)));
            });
        }
    }

    fn reload_rules(&self) {
        self.setup.reload();
        if let Some(session) = &self.session {
            session.apply_privacy_rules();
        }
    }

    /// Lets later calls of a read bypass the guard, unless a list in progress may yet say that it writes.
    pub fn remember_read(&self, name: String) {
        if !self.is_listing() {
            self.classifier.update_reads(|reads| _ = reads.insert(name));
        }
    }

    /// Whether a send may simply be forwarded, because the user says that this A2A peer only reads.
    pub fn can_forward_sends(&self) -> bool {
        self.reload_rules();
        self.can_forward(&self.setup.rules(a2a::SEND_NAME), None)
    }

    /// Whether a call may simply be forwarded. While there are breakpoints, a read has to be stoppable too.
    pub fn can_forward(&self, rules: &ToolRules, tool: Option<&Tool>) -> bool {
        is_unrestricted_read(rules, self.claims(tool))
            && self.session.iter().all(|tap_session| tap_session.recorder.session().state.breakpoints.is_empty())
    }

    /// What a tool has claimed throughout the session.
    pub fn claims(&self, tool: Option<&Tool>) -> Claims {
        let Some((tool, tap_session)) = tool.zip(self.session.as_ref()) else { return Claims::default() };
        tap_session.recorder.session().state.hints.limit(tap_session.address.identity, tool.name(), tool.claims())
    }

    /// Whether a list of tools has been asked for and not yet answered.
    fn is_listing(&self) -> bool {
        let Some(tap_session) = &self.session else { return false };
        let session = tap_session.recorder.session();
        let latest = session.state.peer(tap_session.address.identity).and_then(|peer| peer.list_calls.last());
        latest.is_some_and(|list| session.calls()[*list].is_active())
    }

    /// The server's tools. If the client's own list lacks `tool`, they are listed through `connection`.
    pub async fn catalog(
        &self,
        tool: &str,
        connection: Option<&Rc<Connection>>,
        budget: Option<Duration>,
    ) -> Rc<Catalog> {
        let recorded = self.recorded_catalog();
        let Some(connection) = connection else { return recorded };
        if recorded.find(tool).is_some() {
            return recorded;
        }
        // A list that hangs must leave some of the client's budget for the call itself.
        let usual = if self.was_list_late.get() { SHORT_LIST_TIMEOUT } else { LIST_TIMEOUT };
        let timeout = budget.map_or(usual, |budget| usual.min(budget / 2));
        let once = RuleOverrides { attempts: Some(1), ..RuleOverrides::default() };
        let listed = tokio::time::timeout(timeout, Box::pin(McpClient::of(connection).tools(&once))).await;
        self.was_list_late.set(listed.is_err() && (timeout == usual || self.was_list_late.get()));
        listed.ok().and_then(Result::ok).unwrap_or(recorded)
    }

    fn recorded_catalog(&self) -> Rc<Catalog> {
        let mut cached = self.catalog.borrow_mut();
        if let Some(tap_session) = &self.session {
            let session = tap_session.recorder.session();
            let peer = session.state.peer(tap_session.address.identity);
            let ended =
                peer.and_then(|peer| peer.list_calls.iter().rposition(|list| !session.calls()[*list].is_active()));
            if let Some((peer, ended)) = peer.zip(ended).filter(|(_, ended)| ended + 1 != cached.0) {
                let listed = latest_catalog(&session, peer).ok().flatten().map(|(catalog, _)| Rc::new(catalog));
                *cached = (ended + 1, listed.unwrap_or_else(|| cached.1.clone()));
            }
        }
        cached.1.clone()
    }
}

/// Whether a call of this tool may simply be forwarded.
pub fn is_unrestricted_read(rules: &ToolRules, claims: Claims) -> bool {
    !rules.rules.is_write(claims) && !rules.rules.needs_approval(claims)
}
