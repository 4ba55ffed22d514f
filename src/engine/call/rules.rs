//! What the user declared about a tool, what its peer claims, and the contract that follows.
//!
//! `Rules` and `Claims` are written to recordings, so their serialised form only ever grows.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::CallKind;
use crate::engine::time::millis;
use crate::util::condition::Condition;

/// How long a client whose timeout is not known is taken to wait. It is the commonest default.
const UNKNOWN_CLIENT_WAIT: Duration = Duration::from_secs(60);
const MAX_WAIT_MARGIN: Duration = Duration::from_secs(1);

/// What may be sent again after an attempt in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contract {
    Read,
    Idempotent,
    AtMostOnce,
    Unsafe,
}

impl Contract {
    pub fn name(self) -> &'static str {
        match self {
            Contract::Read => "read",
            Contract::Idempotent => "idempotent",
            Contract::AtMostOnce => "at-most-once",
            Contract::Unsafe => "unsafe",
        }
    }
}

/// What a call of an agent's own tool does beyond the machine, from the least serious class to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandClass {
    /// A read, or a change to this machine alone.
    #[default]
    Local,
    RemoteIdempotent,
    Unclassified,
    RemoteWrite,
}

/// How much weight a peer's claims have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HintPolicy {
    Ignore,
    #[default]
    Classify,
    Trust,
}

/// Which calls wait for the operator, from the fewest to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalPolicy {
    #[default]
    Never,
    Destructive,
    Writes,
    Always,
}

/// What a guard does with a write that equals a recent one whose outcome the client saw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repeats {
    #[default]
    Allow,
    Confirm,
}

impl Repeats {
    fn is_allowed(&self) -> bool {
        *self == Repeats::Allow
    }
}

/// The arguments that say what a write is about, as dotted paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub arguments: Vec<String>,
    /// The user named them. Otherwise they are the arguments that the verify rule looks up.
    pub is_declared: bool,
}

/// As much of a verify rule as the engine needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerifySpec {
    /// The name of the read that looks for the effect.
    pub tool: String,
    /// Whether that read can find no effect but this call's. If not, it needs a baseline.
    pub unique: bool,
    /// The read is a search of the peer's own tasks, which also gives their ids.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finds_tasks: bool,
    /// The read can miss an effect, so finding none is no evidence.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proves_only_ran: bool,
    #[serde(default, skip_serializing_if = "OnError::is_default")]
    pub on_error: OnError,
}

/// When a rule looks for the effect of a write that has failed with an ordinary error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    #[default]
    BeforeRetry,
    /// Once right after the error too, because the server hides the causes of its errors.
    AtOnce,
    /// The server's errors come before any effect, so a match would be another write's.
    Never,
}

impl OnError {
    fn is_default(&self) -> bool {
        *self == OnError::default()
    }
}

/// How to recognise one kind of error in a tool's result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ErrorPattern {
    /// A test of the result as JSON.
    pub fields: Condition,
    /// Words that its text has.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub contains: String,
    /// The error may have followed the effect, whatever its words say.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_doubt: bool,
}

/// The rule pack that some of a call's rules come from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PackUse {
    pub name: String,
    pub gives_contract: bool,
    pub gives_verify: bool,
}

impl VerifySpec {
    /// The rule that every send has built in.
    pub fn task_search() -> VerifySpec {
        VerifySpec { tool: "the peer's list of tasks".into(), unique: true, finds_tasks: true, ..VerifySpec::default() }
    }
}

/// The user's rules in force for one call. A limit of `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contract: Option<Contract>,
    pub hints: HintPolicy,
    pub approve: ApprovalPolicy,
    #[serde(rename = "approval_timeout_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub approval_timeout: Option<Duration>,
    #[serde(rename = "budget_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub budget: Option<Duration>,
    #[serde(rename = "timeout_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    pub attempts: u32,
    #[serde(rename = "settle_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub settle: Option<Duration>,
    #[serde(rename = "retention_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub retention: Option<Duration>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub key_header: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<VerifySpec>,
    /// The budget is a client's, whose clock does not stop while a person is asked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_callers_budget: bool,
    /// The call is a guarded client's, which gets the peer's errors and decides for itself whether to retry.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub passes_errors: bool,
    /// Someone is there to answer the peer's questions, even if not to approve.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_attended: bool,
    /// A probe sent its key in another call too, so a success may be a replay of that call's answer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_key_reused: bool,
    /// The name that a tapped client gave in `clientInfo`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Arc<str>>,
    /// That client's default timeout. Its user may have set a shorter one, so this does not replace `guessed_timeout`.
    #[serde(rename = "profile_timeout_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub profile_timeout: Option<Duration>,
    /// The timeout of a tapped client, if that is known.
    #[serde(rename = "client_timeout_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub client_timeout: Option<Duration>,
    /// The soonest that a client with an unknown timeout is taken to give up silently. This is no budget.
    #[serde(rename = "guessed_timeout_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub guessed_timeout: Option<Duration>,
    /// The client cancels on both a timeout and an abort, so it never gives up silently.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub client_cancels: bool,
    /// After this long, such a client may let its LLM go on while a call is still open.
    #[serde(rename = "client_moves_on_after_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub client_moves_on_after: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    #[serde(skip_serializing_if = "Repeats::is_allowed")]
    pub repeats: Repeats,
    /// How long a doubt blocks a guarded tool that has no declared contract.
    #[serde(rename = "block_for_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub block_for: Option<Duration>,
    /// Present for a coding agent's own tool, such as its shell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<CommandClass>,
    /// A retry of a doubt is challenged, and never blocked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_challenges: bool,
    /// With `None`, the patterns of the server's rule pack apply, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errors: Option<Arc<[ErrorPattern]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pack: Option<PackUse>,
}

/// What a peer says about one of its tools. None of it is verified.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claims {
    pub read_only: bool,
    /// The tool only adds, and never overwrites or deletes.
    pub additive: bool,
    pub idempotent: bool,
    /// The tool says that it is not read-only, or that it is destructive.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub writes: bool,
    /// The key travels in an argument of the tool.
    pub key_argument: bool,
    /// The key travels in a request field that the peer advertises.
    pub key_field: bool,
    /// The tool read no key earlier in the session, so its claim to read one allows no retry.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub late_key: bool,
    /// The tool may answer with a task.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub defers: bool,
}

/// Where a contract comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ContractSource {
    /// The user's config, or a rule pack.
    Declared,
    /// The peer's claim, which the user chose to trust: it allows retries, and narrows no bound.
    Trusted,
    /// The peer's claim, which allows nothing.
    Claimed,
    /// The protocol defines the request as a read, as it does a list or a prompt.
    Protocol,
    /// Nothing is declared or claimed.
    Default,
}

impl Rules {
    pub fn finds_tasks(&self) -> bool {
        self.verify.as_ref().is_some_and(|spec| spec.finds_tasks)
    }

    /// Whether the user has a verify rule for the tool, which looks for its effect with a read.
    pub fn has_lookup(&self) -> bool {
        self.verify.as_ref().is_some_and(|spec| !spec.finds_tasks)
    }

    /// When the lookup is made for an ordinary error.
    pub fn on_error(&self) -> OnError {
        self.verify.as_ref().filter(|spec| !spec.finds_tasks).map_or(OnError::Never, |spec| spec.on_error)
    }

    /// Whether a recording holds its times without rounding them.
    pub fn is_in_whole_millis(&self) -> bool {
        let Rules { approval_timeout, budget, timeout, settle, retention, client_timeout, block_for, .. } = *self;
        let spans = [approval_timeout, budget, timeout, settle, retention, client_timeout, block_for];
        let of_client = [self.profile_timeout, self.guessed_timeout, self.client_moves_on_after];
        spans.into_iter().chain(of_client).flatten().all(millis::is_exact)
    }

    /// Takes over what other rules say of a tapped client, which no config of the operator's knows.
    pub fn keep_client_of(&mut self, other: &Rules) {
        self.client = other.client.clone();
        self.profile_timeout = other.profile_timeout;
        self.client_timeout = other.client_timeout;
        self.guessed_timeout = other.guessed_timeout;
        self.client_cancels = other.client_cancels;
        self.client_moves_on_after = other.client_moves_on_after;
    }

    /// How long a retry waits for an open call: until just before its client would give up.
    pub fn retry_wait(&self) -> Duration {
        let timeout = self.client_timeout.or(self.profile_timeout).unwrap_or(UNKNOWN_CLIENT_WAIT);
        timeout - (timeout / 10).min(MAX_WAIT_MARGIN)
    }

    /// How long a request may wait for other calls before it has a call of its own.
    pub fn wait_limit(&self) -> Duration {
        [self.budget, self.timeout].into_iter().flatten().fold(self.retry_wait(), Duration::min)
    }

    /// How slow an answer has to be for its client to have given up on it silently, if the client ever does.
    pub fn silent_timeout(&self, kind: CallKind) -> Option<Duration> {
        if self.client_cancels {
            return None;
        }
        // A client that gives up on a send closes its connection, and sends are often slow.
        self.client_timeout.or(if kind == CallKind::Send { None } else { self.guessed_timeout })
    }

    /// Whether the key reaches the peer somewhere that the peer reads.
    pub fn is_keyed(&self, claims: Claims) -> bool {
        self.key_header || claims.key_argument || claims.key_field
    }

    pub fn contract(&self, claims: Claims) -> (Contract, ContractSource) {
        let keyed = self.key_header || (self.is_keyed(claims) && !claims.late_key);
        match (self.contract, self.hints) {
            (Some(declared), _) => (declared, ContractSource::Declared),
            (None, HintPolicy::Classify) if claims.read_only => (Contract::Read, ContractSource::Claimed),
            (None, HintPolicy::Trust) if claims.read_only => (Contract::Read, ContractSource::Trusted),
            (None, HintPolicy::Trust) if keyed && claims.idempotent => (Contract::Idempotent, ContractSource::Trusted),
            (None, HintPolicy::Trust) if keyed => (Contract::AtMostOnce, ContractSource::Trusted),
            (None, _) => (Contract::Unsafe, ContractSource::Default),
        }
    }

    pub fn is_write(&self, claims: Claims) -> bool {
        self.contract(claims).0 != Contract::Read
    }

    pub fn needs_approval(&self, claims: Claims) -> bool {
        match self.approve {
            ApprovalPolicy::Never => false,
            ApprovalPolicy::Destructive => {
                self.is_write(claims) && !(claims.additive && self.hints != HintPolicy::Ignore)
            }
            ApprovalPolicy::Writes => self.is_write(claims),
            ApprovalPolicy::Always => true,
        }
    }
}
