//! Injects faults between an agent and its tap, so that a guard meets them as it would real ones.
//!
//! The [`Injector`] picks the requests to strike, and a [`Strike`] puts each step on record before
//! the agent can feel it. What a kind does to the bytes is up to each transport: `pipes` for stdio,
//! and `http::faults` for the proxy.

mod injection;
mod rule;

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use wildmatch::WildMatch;

use super::session::TapSession;
use super::{prior_calls, warn};
use crate::engine::Digest;
use crate::journal::{Event, Faults};
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::{self, Id, ParsedRequest};
use crate::runtime::{Error, JournalSink, RequestIdentity};
use crate::util::text::plural;
pub(super) use injection::{Injection, track_target};
pub use rule::{Failure, Kind, Rule};

const MAX_RULES: usize = 64;
/// How many struck requests may be under way at once. Past this, requests pass unharmed.
const MAX_INJECTIONS: usize = 1_024;

pub(super) struct Injector {
    /// Whether any rule has strikes left. It is all that a tap without faults ever looks at.
    has_active_rules: AtomicBool,
    state: Mutex<State>,
    /// The recording, and the identity of its peer.
    sink: Option<(Arc<JournalSink>, Digest)>,
    is_stdio: bool,
}

#[derive(Default)]
struct State {
    rules: Vec<RuleState>,
    /// Counts the sets of rules, so that a strike is never given back to a later set.
    version: u64,
    last_injection: u64,
    in_progress: usize,
    /// Each fault in an earlier tap whose call the agent may still retry, as its request and its kind.
    earlier: Vec<(Digest, String)>,
}

struct RuleState {
    rule: Rule,
    glob: WildMatch,
    /// How often it has struck, or been spared the trouble by an earlier tap.
    injections: u64,
}

/// Refuses rules that a tap cannot take.
pub(super) fn check(rules: &[Rule], is_stdio: bool) -> Result<(), Error> {
    if rules.len() > MAX_RULES {
        return Err(Error::Refused(format!(
            "a tap takes at most {MAX_RULES} fault rules; a glob can stand for several"
        )));
    }
    rules.iter().filter(|_| is_stdio).try_for_each(Rule::check_for_stdio).map_err(Error::Refused)
}

impl Injector {
    /// Begins with rules that have passed [`check`].
    pub fn new(station: Option<&TapSession>, rules: &[Rule], is_stdio: bool) -> Arc<Injector> {
        let tape = station.map(|station| (station.recorder.sink.clone(), station.address.identity));
        let injector = Injector { has_active_rules: false.into(), state: Mutex::default(), sink: tape, is_stdio };
        if !rules.is_empty() {
            let earlier = station.and_then(|it| prior_calls::faults(&it.recorder, it.address.identity).ok());
            injector.install(rules.to_vec(), earlier.unwrap_or_default());
        }
        Arc::new(injector)
    }

    /// Replaces its rules. Strikes that are under way run their course. Returns what to tell the operator.
    pub fn set(&self, rules: &[String]) -> Result<String, Error> {
        let parse = |text: &String| text.parse().map_err(|problem| Error::Refused(format!("`{text}`: {problem}")));
        let rules: Vec<Rule> = rules.iter().map(parse).collect::<Result<_, Error>>()?;
        check(&rules, self.is_stdio)?;
        let told = if rules.is_empty() { "faults cleared".into() } else { plural(rules.len(), "fault rule") + " set" };
        self.install(rules, Vec::new());
        Ok(told)
    }

    fn install(&self, rules: Vec<Rule>, earlier: Vec<(Digest, String)>) {
        let mut state = self.state();
        let slot = |rule: Rule| RuleState { glob: WildMatch::new(&rule.active.tools), rule, injections: 0 };
        (state.rules, state.earlier) = (rules.into_iter().map(slot).collect(), earlier);
        state.version += 1;
        self.publish(&state);
    }

    pub fn has_active_rules(&self) -> bool {
        self.has_active_rules.load(SeqCst)
    }

    /// The strike for an MCP message and its id, if it is one request for work and a rule wants it.
    pub fn inject_message(self: &Arc<Injector>, bytes: &[u8]) -> Option<(Injection, Id)> {
        let text = decode_lenient(bytes);
        let messages = Message::parse(&text);
        let message = messages.first().filter(|_| !text.trim_start().starts_with('['))?;
        let asking = ParsedRequest::new(message);
        let id = message.id.filter(|_| mcp::is_work(asking.method))?;
        Some((self.inject(asking.method, &asking.name(), || asking.arguments())?, Id::of(id)))
    }

    /// Takes one strike from the first rule that matches a call's name and has any left.
    pub fn inject(
        self: &Arc<Injector>,
        method: &str,
        name: &str,
        arguments: impl FnOnce() -> Value,
    ) -> Option<Injection> {
        let mut state = self.state();
        if let Some((tape, peer)) = self.sink.as_ref().filter(|_| !state.earlier.is_empty()) {
            let asked = RequestIdentity { peer: *peer, method, name, arguments: &arguments(), key_at: &[] };
            self.carry_over(&mut state, name, &tape.fingerprints(&asked, None).unwrap_or_default());
        }
        let number =
            state.rules.iter().position(|slot| slot.matches(name)).filter(|_| state.in_progress < MAX_INJECTIONS)?;
        (state.last_injection, state.in_progress) = (state.last_injection + 1, state.in_progress + 1);
        if state.rules[number].spend() {
            self.publish(&state);
        }
        Some(Injection::new(
            self.clone(),
            state.last_injection,
            state.rules[number].rule.clone(),
            (state.version, number),
        ))
    }

    /// An agent that restarts its server restarts this tap with the same rules. If they began
    /// afresh, its retry would meet the same fault for ever.
    fn carry_over(&self, state: &mut State, name: &str, requests: &[Digest]) {
        let met: Vec<(Digest, String)> =
            state.earlier.extract_if(.., |(earlier, _)| requests.contains(earlier)).collect();
        for (_, kind) in met {
            let slot = state.rules.iter_mut().find(|slot| slot.matches(name) && slot.rule.active.kind == kind);
            if slot.is_some_and(RuleState::spend) {
                warn(&format!("This call met the fault {kind} in an earlier tap, which counts as a strike here."));
                self.publish(state);
            }
        }
    }

    fn refund(&self, (edition, number): (u64, usize)) {
        let mut state = self.state();
        if state.version == edition {
            let RuleState { rule, injections: strikes, .. } = &mut state.rules[number];
            *strikes -= 1;
            rule.active.left = rule.active.left.map(|left| left + 1);
            self.publish(&state);
        }
    }

    /// Says which rules never struck, since a test that met no fault has shown nothing.
    pub fn close(&self) {
        for RuleState { rule: Rule { active: armed, .. }, .. } in
            self.state().rules.iter().filter(|slot| slot.injections == 0)
        {
            warn(&format!(
                "The fault `{}:{}` never struck. TOOL matches the names that `indoubt calls` shows.",
                armed.tools, armed.kind
            ));
        }
    }

    /// This is done under the lock, so that the last such record is the true one.
    fn publish(&self, state: &State) {
        self.record(Event::Faults(Faults { rules: state.rules.iter().map(|slot| slot.rule.active.clone()).collect() }));
        self.has_active_rules.store(state.rules.iter().any(|slot| !slot.rule.active.is_spent()), SeqCst);
    }

    /// A failure to record is sticky, and the next frame reports it.
    fn record(&self, event: Event<'_>) {
        if let Some((tape, _)) = &self.sink {
            _ = tape.append(event);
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

    /// Returns whether that changed what is left.
    fn spend(&mut self) -> bool {
        self.injections += 1;
        self.rule.active.left.as_mut().map(|left| *left -= 1).is_some()
    }
}

/// A message as the fold will read it.
pub(super) fn decode_lenient(bytes: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(bytes);
    crate::protocol::jsonrpc::replace_non_finite(&text).map_or(text, Cow::Owned)
}

impl Failure {
    /// What it says to the agent.
    pub(super) fn text(self) -> String {
        let what = match self {
            Failure::Status(status) => crate::protocol::jsonrpc::status_line(status),
            Failure::Error(-32700) => "Parse error".into(),
            Failure::Error(-32600) => "Invalid request".into(),
            Failure::Error(-32601) => "Method not found".into(),
            Failure::Error(-32602) => "Invalid params".into(),
            Failure::Error(-32603) => "Internal error".into(),
            Failure::Error(_) => "Server error".into(),
        };
        format!("{what} (injected by indoubt)")
    }
}

/// The JSON-RPC error that a fault answers a request with.
pub(super) fn error(id: &Id, code: i32) -> String {
    let error = serde_json::json!({"code": code, "message": Failure::Error(code).text()});
    super::reply::envelope(id, "error", &error.to_string())
}
