//! Works out what a probe will send, and describes that to the user.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::change;
use crate::config::{Lookup, MissingValue, Peer, RuleOverrides, Target, ToolRules, Verify};
use crate::engine::{Claims, Contract, EffectCount, Key};
use crate::protocol::mcp::Tool;
use crate::protocol::mcp::key::{self, KeyPath};
use crate::runtime::{Error, NewCall, ProbeTarget, Runtime, check_arguments};
use crate::util::json::Object;
use crate::util::text::{duration, nearest, plural, sanitize, truncate};

/// How long to wait before each count where the user has declared no `settle`.
const DEFAULT_WAIT: Duration = Duration::from_secs(2);
/// How much of some arguments a description shows.
const MAX_SHOWN_WIDTH: usize = 2_000;

pub const CANNOT_COUNT: &str = "the verify rule finds signs of an effect and cannot count them; give it a `found` path to a list's items, such as $.items[*]";

pub struct Probe {
    pub(super) target: ProbeTarget,
    pub(super) peer: String,
    /// The contract that is on trial: `AtMostOnce` or `Idempotent`.
    pub(super) contract: Contract,
    claims: Claims,
    pub(super) key_at: KeyPath,
    pub(super) keys: Vec<Key>,
    pub(super) rounds: Vec<Round>,
    /// A description of the change in the last trial, or of why there is no such trial.
    pub(super) change: String,
    pub(super) budget: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trial {
    /// One ordinary call, which shows that the lookup sees an effect.
    First,
    InARow,
    AtOnce,
    Changed,
}

/// One trial's sends.
pub(super) struct Round {
    pub trial: Trial,
    /// Which of the probe's keys they carry.
    pub key: usize,
    /// The arguments, without the key.
    arguments: Value,
    /// Where an effect could show. Changed arguments may have a lookup of their own.
    pub lookups: Vec<Lookup>,
}

impl Trial {
    pub(super) fn label(self) -> &'static str {
        match self {
            Trial::First => "first",
            Trial::InARow => "in a row",
            Trial::AtOnce => "at once",
            Trial::Changed => "changed",
        }
    }

    pub(super) fn sends(self) -> usize {
        if self == Trial::AtOnce { 2 } else { 1 }
    }

    /// The effects that it adds where the contract holds: one for a new key, and none for a used one.
    pub(super) fn expected_effects(self) -> u32 {
        u32::from(matches!(self, Trial::First | Trial::AtOnce))
    }
}

/// Works out what a probe would send, and sends no write. The fields of `changed` replace the call's
/// own in the last trial.
pub async fn plan(runtime: &Runtime, new: NewCall, changed: Option<Object>) -> Result<Probe, Error> {
    let NewCall { peer, tool: name, input, key: given, overrides, .. } = new;
    let refuse = |problem: String| Error::Refused(format!("`{name}` cannot be probed: {problem}"));
    if peer.is_agent() {
        return Err(refuse(format!("`{}` is an agent, and a probe tests a tool of an MCP server", peer.name)));
    }
    let rules = peer.rules(&name, &overrides);
    if rules.is_withheld || rules.verify.is_some_and(|verify| peer.rules(&verify.tool, &overrides).is_withheld) {
        return Err(refuse(
            "it has record = \"hash\", and a probe records what it sends; probe a peer with test data".into(),
        ));
    }
    let target =
        ProbeTarget::connect(runtime, peer.clone(), name.clone(), &input.to_value(&Value::Null)?, overrides.clone())
            .await?;
    let tool = target.catalog.find(&name).ok_or_else(|| {
        let near = nearest(&name, target.catalog.tools.iter().map(Tool::name));
        let near = near.map(|near| format!("; the nearest that it lists is `{near}`")).unwrap_or_default();
        refuse(format!("`{}` does not list it{near}", peer.name))
    })?;
    let rules = &target.rules;
    let key_arg = rules.key_arg.as_deref();
    let arguments = input.to_value(tool.schema())?;
    check_arguments(&arguments)?;
    let key_at = key::find_path(Some(tool), key_arg, &arguments);
    let has_key = |arguments: &Value| !key::fill(&mut arguments.clone(), &key_at, &new_key()) && !key_at.is_empty();
    let own_keys = || refuse("a probe makes keys of its own; leave the key out".into());
    if given.is_some() || has_key(&arguments) {
        return Err(own_keys());
    }
    let claims = Claims { key_argument: !key_at.is_empty(), key_field: target.reads_key_field(), ..tool.claims() };
    let contract = claimed(&peer, rules, &overrides, claims).map_err(|problem| refuse(problem.to_string()))?;
    let verify = rules.verify.as_deref().ok_or_else(|| refuse(missing_rule_message(&peer, &name)))?;

    let keys = vec![new_key(), new_key()];
    let lookup_for = |arguments: &Value, key: usize| {
        lookup(verify, arguments, &key_at, &keys[key]).map_err(|missing| refuse(missing.to_string()))
    };
    let round = |trial: Trial, key: usize| {
        lookup_for(&arguments, key).map(|lookup| Round {
            trial,
            key,
            arguments: arguments.clone(),
            lookups: vec![lookup],
        })
    };
    // Where equal arguments can have only one effect, the race is for that one.
    let is_unique = rules.rules.verify.as_ref().is_some_and(|spec| spec.unique);
    let has_one_effect =
        contract == Contract::Idempotent || (is_unique && lookup_for(&arguments, 0)? == lookup_for(&arguments, 1)?);
    let mut rounds = if has_one_effect {
        vec![round(Trial::AtOnce, 0)?, round(Trial::InARow, 0)?]
    } else {
        vec![round(Trial::First, 0)?, round(Trial::InARow, 0)?, round(Trial::AtOnce, 1)?]
    };

    let usual = lookup_for(&arguments, 0)?;
    let is_seen = |other: &Value| !has_key(other) && lookup_for(other, 0).is_ok_and(|lookup| lookup == usual);
    let (other, change) = match (contract, changed) {
        (Contract::Idempotent, None) => (None, "to an idempotent tool, other arguments are another request".into()),
        (Contract::Idempotent, Some(_)) => {
            return Err(refuse("`idempotent` says nothing of changed arguments; leave them out".into()));
        }
        (_, Some(fields)) => change::given(&arguments, fields).map_err(|problem| refuse(problem.to_string()))?,
        (_, None) => change::harmless(tool.schema(), &arguments, is_seen),
    };
    if let Some(arguments) = other {
        check_arguments(&arguments)?;
        if has_key(&arguments) {
            return Err(own_keys());
        }
        let own = Some(lookup_for(&arguments, 0)?).filter(|own| *own != usual);
        let lookups = [usual].into_iter().chain(own).collect();
        rounds.push(Round { trial: Trial::Changed, key: 0, arguments, lookups });
    }
    Ok(Probe { target, peer: peer.name, contract, claims, key_at, keys, rounds, change, budget: overrides.budget })
}

const KEY_CARRIERS: &str = "name the argument that takes a key with --key-arg, or try --key-header";

/// Why a tool has no contract that a probe could test.
#[derive(Debug, thiserror::Error)]
enum Untestable {
    #[error("its schema has no string argument `{0}` to carry the key; correct `key_arg`")]
    NoKeyArgument(String),
    #[error("`{peer}` is not on HTTP, so no header reaches it; use --key-arg")]
    NotOnHttp { peer: String },
    #[error("it is declared a read, which has no effect to count")]
    DeclaredRead,
    #[error("it claims to be a read; if it writes, say what to test with --contract")]
    ClaimedRead,
    #[error("it would read no key; {}", KEY_CARRIERS)]
    NoKey,
    #[error(
        "it takes no key and claims no contract, so each send would simply run.\n\
         To test it all the same, {} or --contract idempotent.",
        KEY_CARRIERS
    )]
    NoContract,
}

/// The contract to test: the one that the user declared, or else the strongest that the tool's own claims imply.
fn claimed(peer: &Peer, rules: &ToolRules, overrides: &RuleOverrides, claims: Claims) -> Result<Contract, Untestable> {
    if let Some(name) = &rules.key_arg
        && !claims.key_argument
    {
        return Err(Untestable::NoKeyArgument(name.clone()));
    }
    if overrides.key_header == Some(true) && !matches!(peer.target, Target::Url { .. }) {
        return Err(Untestable::NotOnHttp { peer: peer.name.clone() });
    }
    match (rules.rules.contract, rules.rules.is_keyed(claims)) {
        (Some(Contract::Read), _) => Err(Untestable::DeclaredRead),
        (Some(Contract::Idempotent), _) => Ok(Contract::Idempotent),
        (Some(Contract::AtMostOnce), false) => Err(Untestable::NoKey),
        (None, _) if claims.read_only => Err(Untestable::ClaimedRead),
        (_, true) => Ok(Contract::AtMostOnce),
        (_, false) if claims.idempotent => Ok(Contract::Idempotent),
        (_, false) => Err(Untestable::NoContract),
    }
}

fn new_key() -> Key {
    uuid::Uuid::new_v4().into()
}

fn keyed(arguments: &Value, key_at: &[String], key: &Key) -> Value {
    let mut arguments = arguments.clone();
    key::fill(&mut arguments, key_at, key);
    arguments
}

fn lookup(verify: &Verify, arguments: &Value, key_at: &[String], key: &Key) -> Result<Lookup, MissingValue> {
    verify.lookup(&keyed(arguments, key_at, key), Some(key))
}

pub(super) fn table(peer: &str, tool: &str) -> String {
    let is_bare = |name: &str| {
        !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character))
    };
    let quote = |name: &str| if is_bare(name) { name.to_owned() } else { Value::from(name).to_string() };
    format!("[peers.{}.tools.{}]", quote(peer), quote(tool))
}

fn missing_rule_message(peer: &Peer, tool: &str) -> String {
    format!(
        "it has no verify rule to count its effects with. Add one to {}:\n  {}\n  \
         verify = {{ tool = \"A_READ_TOOL\", args = {{ id = \"{{{{args.id}}}}\" }}, found = \"$.items[*]\" }}",
        peer.origin.file().map_or("a config that names its peer".into(), |file| file.display().to_string()),
        table(&peer.name, tool),
    )
}

impl Probe {
    /// Describes the planned sends, in lines that are safe to draw. Each run makes new keys, so keys are shown by
    /// number.
    pub fn describe(&self) -> String {
        let title = self.title();
        if !self.can_count() {
            return sanitize(&format!("This sends no write to {title}: {CANNOT_COUNT}.")).into_owned();
        }
        let rounds = &self.rounds;
        let mut lines =
            vec![format!("This tests whether {title} is {}, with up to {}:", self.contract.name(), self.writes())];
        for round in rounds {
            let times = if round.trial.sends() == 2 { "twice" } else { "once" };
            let sent = self.arguments(round);
            let label = round.trial.label();
            let key = round.key + 1;
            lines.push(format!("  {label:<8}  key {key}, {times:<5}  {}", self.shown(&sent)));
        }
        if rounds.iter().any(|round| round.trial == Trial::Changed) {
            lines.push(format!("The change: {}.", self.change));
        } else {
            lines.push(format!("No changed arguments are sent: {}.", self.change));
        }
        lines.push(format!("The key travels {}.", self.carrier()));
        let mut reads: Vec<String> = Vec::new();
        for lookup in rounds.iter().flat_map(|round| &round.lookups) {
            let read = format!("{} {}", lookup.tool, self.shown(&lookup.args));
            if !reads.contains(&read) {
                reads.push(read);
            }
        }
        let wait = duration(self.wait());
        lines.push(format!("Effects are counted first, and {wait} after each trial, with {}.", reads.join(" and ")));
        let expected: u32 = rounds.iter().map(|round| round.trial.expected_effects()).sum();
        lines.push(format!(
            "If the contract holds, that leaves {}, and otherwise up to {}. Nothing is undone.",
            plural(expected as usize, "real effect"),
            expected + 1
        ));
        lines.iter().map(|line| sanitize(line).into_owned()).collect::<Vec<String>>().join("\n")
    }

    /// Each write that it will send, with its trial.
    pub fn sends(&self) -> Vec<(Trial, Value)> {
        if !self.can_count() {
            return Vec::new();
        }
        let sends_of = |round: &Round| vec![(round.trial, self.numbered(&self.arguments(round))); round.trial.sends()];
        self.rounds.iter().flat_map(sends_of).collect()
    }

    fn writes(&self) -> String {
        plural(self.sends().len(), "real write")
    }

    pub(super) fn title(&self) -> String {
        format!("{} {}", self.peer, self.target.tool)
    }

    pub(super) fn arguments(&self, round: &Round) -> Value {
        keyed(&round.arguments, &self.key_at, &self.keys[round.key])
    }

    fn numbered(&self, value: &Value) -> Value {
        let number =
            |text: String, (number, key): (usize, &Key)| text.replace(key.as_str(), &format!("<key {number}>"));
        serde_json::from_str(&(1..).zip(&self.keys).fold(value.to_string(), number)).unwrap_or_default()
    }

    fn shown(&self, value: &Value) -> String {
        truncate(&self.numbered(value).to_string(), MAX_SHOWN_WIDTH)
    }

    fn carrier(&self) -> String {
        if self.claims.key_argument {
            format!("in the argument `{}`", self.key_at.join("."))
        } else if self.claims.key_field {
            "in `params.idempotencyKey`, which the server advertises".into()
        } else if self.target.rules.rules.key_header {
            "in the Idempotency-Key header".into()
        } else {
            "only in `_meta` and a header, which the tool is not known to read".into()
        }
    }

    /// False for a rule that is known not to count before it has seen any result.
    pub(super) fn can_count(&self) -> bool {
        let mut lookups = self.rounds.iter().flat_map(|round| &round.lookups);
        !lookups.any(|lookup| matches!(lookup.count(None, &[]), EffectCount::Signs(_)))
    }

    pub(super) fn wait(&self) -> Duration {
        self.target.rules.rules.settle.unwrap_or(DEFAULT_WAIT)
    }
}
