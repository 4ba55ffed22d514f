//! The fault rules of a running tap, and the choice of the requests that they apply to.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use wildmatch::WildMatch;

use super::injection::Injection;
use super::rule::Rule;
use crate::engine::Digest;
use crate::journal::{Event, Faults};
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::{self, Id, ParsedRequest};
use crate::runtime::{Error, JournalSink, RequestIdentity};
use crate::tap::prior_calls;
use crate::tap::session::TapSession;
use crate::tap::warnings::warn;
use crate::util::text::plural;

const MAX_RULES: usize = 64;
/// How many injections may be in progress at once. Beyond this, requests get no fault.
const MAX_INJECTIONS: usize = 1_024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Stdio,
    Http,
}

/// A rule's position in one version of the rules.
#[derive(Clone, Copy)]
pub(super) struct RuleRef {
    version: u64,
    index: usize,
}

pub struct Injector {
    /// Whether any rule has injections left. A tap without faults reads nothing else.
    has_active_rules: AtomicBool,
    state: Mutex<State>,
    /// The recording, and the identity of its peer.
    sink: Option<(Arc<JournalSink>, Digest)>,
    transport: Transport,
}

#[derive(Default)]
struct State {
    rules: Vec<RuleState>,
    /// Increases when the rules are replaced, so that an injection is never refunded to a newer rule.
    version: u64,
    last_injection: u64,
    in_progress: usize,
    /// Each fault in an earlier tap whose call the client may still retry, as its request and its kind.
    earlier: Vec<(Digest, String)>,
}

struct RuleState {
    rule: Rule,
    glob: WildMatch,
    /// How often the rule has been injected, including the injections carried over from an earlier tap.
    injections: u64,
}

/// Refuses rules that a tap cannot take.
pub fn check(rules: &[Rule], transport: Transport) -> Result<(), Error> {
    if rules.len() > MAX_RULES {
        return Err(Error::Refused(format!(
            "a tap takes at most {MAX_RULES} fault rules; a glob can stand for several"
        )));
    }
    if transport == Transport::Stdio {
        for rule in rules {
            rule.check_for_stdio().map_err(|error| Error::Refused(error.to_string()))?;
        }
    }
    Ok(())
}

impl Injector {
    /// Begins with rules that have passed [`check`].
    pub fn new(tap_session: Option<&TapSession>, rules: &[Rule], transport: Transport) -> Arc<Injector> {
        let sink = tap_session.map(|tap_session| (tap_session.recorder.sink.clone(), tap_session.address.identity));
        let injector = Injector { has_active_rules: false.into(), state: Mutex::default(), sink, transport };
        if !rules.is_empty() {
            let earlier = tap_session
                .and_then(|tap_session| prior_calls::faults(&tap_session.recorder, tap_session.address.identity).ok());
            injector.install(rules.to_vec(), earlier.unwrap_or_default());
        }
        Arc::new(injector)
    }

    /// Replaces the rules. Injections in progress continue. Returns a message for the operator.
    pub fn set(&self, rules: &[String]) -> Result<String, Error> {
        let parse = |text: &String| text.parse().map_err(|problem| Error::Refused(format!("`{text}`: {problem}")));
        let rules: Vec<Rule> = rules.iter().map(parse).collect::<Result<_, Error>>()?;
        check(&rules, self.transport)?;
        let message =
            if rules.is_empty() { "faults cleared".into() } else { plural(rules.len(), "fault rule") + " set" };
        self.install(rules, Vec::new());
        Ok(message)
    }

    fn install(&self, rules: Vec<Rule>, earlier: Vec<(Digest, String)>) {
        let mut state = self.state();
        let to_state = |rule: Rule| RuleState { glob: WildMatch::new(&rule.active.tools), rule, injections: 0 };
        state.rules = rules.into_iter().map(to_state).collect();
        state.earlier = earlier;
        state.version += 1;
        self.publish(&state);
    }

    pub fn has_active_rules(&self) -> bool {
        self.has_active_rules.load(SeqCst)
    }

    /// Starts an injection for an MCP message, if it is a single request for work and a rule matches it.
    pub fn inject_message(self: &Arc<Injector>, bytes: &[u8]) -> Option<(Injection, Id)> {
        let text = decode_lenient(bytes);
        if text.trim_start().starts_with('[') {
            return None;
        }
        let messages = Message::parse(&text);
        let message = messages.first()?;
        let parsed = ParsedRequest::new(message);
        if !mcp::is_work(parsed.method) {
            return None;
        }
        let id = message.id?;
        Some((self.inject(parsed.method, &parsed.name(), || parsed.arguments())?, Id::of(id)))
    }

    /// Starts an injection from the first rule that matches a call's name and has any left.
    pub fn inject(
        self: &Arc<Injector>,
        method: &str,
        name: &str,
        arguments: impl FnOnce() -> Value,
    ) -> Option<Injection> {
        let mut state = self.state();
        if let Some((sink, peer)) = &self.sink
            && !state.earlier.is_empty()
        {
            let asked = RequestIdentity { peer: *peer, method, name, arguments: &arguments(), key_at: &[] };
            self.carry_over(&mut state, name, &sink.fingerprints(&asked, None).unwrap_or_default());
        }
        if state.in_progress >= MAX_INJECTIONS {
            return None;
        }
        let index = state.rules.iter().position(|rule_state| rule_state.matches(name))?;
        state.last_injection += 1;
        state.in_progress += 1;
        if state.rules[index].spend() {
            self.publish(&state);
        }
        let rule_ref = RuleRef { version: state.version, index };
        Some(Injection::new(self.clone(), state.last_injection, state.rules[index].rule.clone(), rule_ref))
    }

    /// A client that restarts its server restarts this tap with the same rules. If they began
    /// again, its retry would meet the same fault for ever.
    fn carry_over(&self, state: &mut State, name: &str, requests: &[Digest]) {
        let carried: Vec<(Digest, String)> =
            state.earlier.extract_if(.., |(earlier, _)| requests.contains(earlier)).collect();
        for (_, kind) in carried {
            let rule_state = state
                .rules
                .iter_mut()
                .find(|rule_state| rule_state.matches(name) && rule_state.rule.active.kind == kind);
            if rule_state.is_some_and(RuleState::spend) {
                warn(&format!("This call met the fault {kind} in an earlier tap, which counts as a strike here."));
                self.publish(state);
            }
        }
    }

    pub(super) fn finish_injection(&self) {
        self.state().in_progress -= 1;
    }

    /// Gives an unused injection back to its rule.
    pub(super) fn refund(&self, rule_ref: RuleRef) {
        let mut state = self.state();
        if state.version == rule_ref.version {
            let RuleState { rule, injections, .. } = &mut state.rules[rule_ref.index];
            *injections -= 1;
            rule.active.left = rule.active.left.map(|left| left + 1);
            self.publish(&state);
        }
    }

    /// Warns of the rules that were never injected, since a test that met no fault has shown nothing.
    pub fn close(&self) {
        for RuleState { rule: Rule { active, .. }, .. } in
            self.state().rules.iter().filter(|rule_state| rule_state.injections == 0)
        {
            warn(&format!(
                "The fault `{}:{}` never struck. TOOL matches the names that `indoubt calls` shows.",
                active.tools, active.kind
            ));
        }
    }

    /// Records the rules. The caller holds the lock, so the last such record is always the current one.
    fn publish(&self, state: &State) {
        self.record(Event::Faults(Faults {
            rules: state.rules.iter().map(|rule_state| rule_state.rule.active.clone()).collect(),
        }));
        self.has_active_rules.store(state.rules.iter().any(|rule_state| !rule_state.rule.active.is_spent()), SeqCst);
    }

    /// A failure to record is sticky, and the next frame reports it.
    pub(super) fn record(&self, event: Event<'_>) {
        if let Some((sink, _)) = &self.sink {
            _ = sink.append(event);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RuleState {
    fn matches(&self, name: &str) -> bool {
        !self.rule.active.is_spent() && self.glob.matches(name)
    }

    /// Counts one injection. Returns whether that changed how many are left.
    fn spend(&mut self) -> bool {
        self.injections += 1;
        let Some(left) = &mut self.rule.active.left else { return false };
        *left -= 1;
        true
    }
}

/// Decodes a message in the same way as the session state will.
pub fn decode_lenient(bytes: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(bytes);
    crate::protocol::jsonrpc::replace_non_finite(&text).map_or(text, Cow::Owned)
}
