//! Rules come in layers: defaults, a peer's, a tool's, and the command line's.

pub mod cases;
pub mod compensate;
mod error_patterns;
pub mod revision;
pub mod template;
pub mod verify;

use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::section::Section;
use super::{Error, InvalidValue, Verify};
use crate::engine::{ApprovalPolicy, Contract, ErrorPattern, HintPolicy, Identity, Repeats, Rules, VerifySpec};
use cases::Case;
use compensate::CallTemplate;
use revision::Revision;

const DEFAULT_BUDGET: Duration = Duration::from_secs(300);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const DEFAULT_APPROVAL_TIMEOUT: Duration = Duration::from_secs(300);
pub(super) const DEFAULT_ATTEMPTS: u32 = 3;
pub(super) const DEFAULT_BLOCK_FOR: Duration = Duration::from_secs(600);
/// Just under the five seconds after which the most impatient common clients give up silently.
const GUESSED_CLIENT_TIMEOUT: Duration = Duration::from_millis(4_500);

/// What a guard does with a client's cancellation of a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnCancel {
    /// The guard holds the cancellation back only if the client's timeout caused it.
    #[default]
    Auto,
    Keep,
    Forward,
}

/// What a guard does with the retry of a write in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnDoubt {
    Block,
    Challenge,
}

/// What a recording keeps of a call's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Full,
    /// Only the content's size and a keyed hash.
    Hash,
}

/// The rules that one place sets. What it leaves unset is inherited from the layer below.
#[derive(Clone, Debug, Default)]
pub struct RuleOverrides {
    /// The budget and the timeout under `[defaults]`, which are kept apart since a guard ignores them.
    pub default_budget: Option<Duration>,
    pub default_timeout: Option<Duration>,
    pub on_cancel: Option<OnCancel>,
    pub block_for: Option<Duration>,
    pub identity: Option<Vec<String>>,
    pub repeats: Option<Repeats>,
    pub client_timeout: Option<Duration>,
    /// The `client_timeout` of a project's file that was trusted until it changed. The shorter of the two timeouts
    /// counts.
    pub client_timeout_cap: Option<Duration>,
    pub budget: Option<Duration>,
    pub timeout: Option<Duration>,
    pub attempts: Option<u32>,
    pub hints: Option<HintPolicy>,
    pub approve: Option<ApprovalPolicy>,
    pub approval_timeout: Option<Duration>,
    pub contract: Option<Contract>,
    pub settle: Option<Duration>,
    pub retention: Option<Duration>,
    pub key_arg: Option<String>,
    pub key_header: Option<bool>,
    pub verify: Option<Arc<Verify>>,
    pub compensate: Option<Arc<CallTemplate>>,
    pub task: Option<bool>,
    pub roots: Option<Arc<[Url]>>,
    pub record: Option<Record>,
    pub revision: Option<Revision>,
    pub on_doubt: Option<OnDoubt>,
    pub errors: Option<Arc<[ErrorPattern]>>,
    /// Rules for calls with certain arguments. The first case that fits goes on top of these rules.
    pub cases: Option<Arc<[Case]>>,
    /// With `false`, no rule pack applies.
    pub packs: Option<bool>,
    /// Someone is there to answer the peer's questions. Only a command sets this.
    pub is_attended: bool,
}

/// The rules in force for one tool: the engine's, and what the runtime needs to carry them out.
#[derive(Clone, Debug)]
pub struct ToolRules {
    pub rules: Rules,
    pub key_arg: Option<String>,
    pub verify: Option<Arc<Verify>>,
    pub on_cancel: OnCancel,
    /// The `client_timeout` that the user or `wrap` set. The one in `rules` may have been cut to `client_timeout_cap`.
    pub stated_client_timeout: Option<Duration>,
    pub compensate: Option<Arc<CallTemplate>>,
    /// Whether to ask for a task where the tool leaves that to us.
    pub wants_task: bool,
    /// The directories that a server is told of when it asks.
    pub roots: Arc<[Url]>,
    /// The call's content must not be recorded.
    pub is_withheld: bool,
    /// Nothing more is to be added by a rule pack or a case.
    pub is_final: bool,
}

impl RuleOverrides {
    pub const MAX_ATTEMPTS: u32 = 1_000;

    pub(super) fn from_section(mut section: Section<'_>) -> Result<RuleOverrides, Error> {
        let layer = RuleOverrides::take(&mut section)?;
        section.finish()?;
        Ok(layer)
    }

    pub(super) fn take(section: &mut Section<'_>) -> Result<RuleOverrides, Error> {
        Ok(RuleOverrides {
            on_cancel: section.take("on_cancel")?,
            block_for: section.duration("block_for")?,
            client_timeout: section.duration("client_timeout")?,
            hints: section.take("hints")?,
            approve: section.take("approve")?,
            approval_timeout: section.duration("approval_timeout")?,
            contract: section.take("contract")?,
            retention: section.duration("retention")?,
            key_arg: section.take("key_arg")?,
            key_header: section.take("key_header")?,
            compensate: section.section("compensate")?.map(CallTemplate::from_rule).transpose()?.map(Arc::new),
            task: section.take("task")?,
            roots: take_roots(section)?,
            record: section.take("record")?,
            revision: section.take_with("revision", |name: String| name.parse::<Revision>())?,
            errors: error_patterns::take(section)?,
            cases: cases::take(section)?,
            packs: section.take("packs")?,
            ..RuleOverrides::take_limits(section)?.over(&RuleOverrides::take_retry_rules(section)?)
        })
    }

    /// The rules that can depend on a call's arguments.
    fn take_retry_rules(section: &mut Section<'_>) -> Result<RuleOverrides, Error> {
        Ok(RuleOverrides {
            identity: section.take_with("identity", check_identity)?,
            repeats: section.take("repeats")?,
            on_doubt: section.take("on_doubt")?,
            settle: section.duration("settle")?,
            verify: section.section("verify")?.map(Verify::from_section).transpose()?.map(Arc::new),
            ..RuleOverrides::default()
        })
    }

    pub(super) fn take_limits(section: &mut Section<'_>) -> Result<RuleOverrides, Error> {
        Ok(RuleOverrides {
            budget: section.duration("budget")?,
            timeout: section.duration("timeout")?,
            attempts: section.take_with("attempts", |count: i64| {
                let count = u32::try_from(count).ok().filter(|count| (1..=RuleOverrides::MAX_ATTEMPTS).contains(count));
                count.ok_or(InvalidValue::OutOfRange(1..=RuleOverrides::MAX_ATTEMPTS as usize))
            })?,
            ..RuleOverrides::default()
        })
    }

    pub(super) fn over(&self, below: &RuleOverrides) -> RuleOverrides {
        RuleOverrides {
            default_budget: self.default_budget.or(below.default_budget),
            default_timeout: self.default_timeout.or(below.default_timeout),
            on_cancel: self.on_cancel.or(below.on_cancel),
            block_for: self.block_for.or(below.block_for),
            identity: self.identity.clone().or_else(|| below.identity.clone()),
            repeats: self.repeats.or(below.repeats),
            client_timeout: self.client_timeout.or(below.client_timeout),
            client_timeout_cap: self.client_timeout_cap.or(below.client_timeout_cap),
            budget: self.budget.or(below.budget),
            timeout: self.timeout.or(below.timeout),
            attempts: self.attempts.or(below.attempts),
            hints: self.hints.or(below.hints),
            approve: self.approve.or(below.approve),
            approval_timeout: self.approval_timeout.or(below.approval_timeout),
            contract: self.contract.or(below.contract),
            settle: self.settle.or(below.settle),
            retention: self.retention.or(below.retention),
            key_arg: self.key_arg.clone().or_else(|| below.key_arg.clone()),
            key_header: self.key_header.or(below.key_header),
            verify: self.verify.clone().or_else(|| below.verify.clone()),
            compensate: self.compensate.clone().or_else(|| below.compensate.clone()),
            task: self.task.or(below.task),
            roots: self.roots.clone().or_else(|| below.roots.clone()),
            record: self.record.or(below.record),
            revision: self.revision.or(below.revision),
            on_doubt: self.on_doubt.or(below.on_doubt),
            errors: self.errors.clone().or_else(|| below.errors.clone()),
            cases: self.cases.clone().or_else(|| below.cases.clone()),
            packs: self.packs.or(below.packs),
            is_attended: self.is_attended || below.is_attended,
        }
    }

    pub(super) fn into_defaults(self) -> RuleOverrides {
        RuleOverrides {
            default_budget: self.budget,
            default_timeout: self.timeout,
            budget: None,
            timeout: None,
            ..self
        }
    }

    /// The rules for a tapped client's own calls, on which no limit is imposed by default.
    pub(super) fn finish_for_tap(self) -> ToolRules {
        let budget = self.budget;
        let timeout = self.timeout;
        let cap = self.client_timeout_cap;
        let capped = |timeout: Duration| cap.map_or(timeout, |cap| cap.min(timeout));
        let client_timeout = self.client_timeout.map(capped);
        let guessed_timeout = client_timeout.is_none().then(|| capped(GUESSED_CLIENT_TIMEOUT));
        let block_for = self.block_for.or(Some(DEFAULT_BLOCK_FOR));
        let finished = self.finish();
        ToolRules {
            rules: Rules { budget, timeout, client_timeout, guessed_timeout, block_for, ..finished.rules },
            ..finished
        }
    }

    /// The rules for a send, which may take hours, and so has a budget only if the user sets one.
    pub(super) fn finish_for_send(self) -> ToolRules {
        let budget = self.budget.or(self.default_budget);
        let finished = self.finish().for_sending();
        ToolRules { rules: Rules { budget, ..finished.rules }, ..finished }
    }

    /// The arguments that the user named, or else those that the verify rule looks up.
    fn identity(&self) -> Option<Identity> {
        if let Some(arguments) = self.identity.clone() {
            return Some(Identity { arguments, is_declared: true });
        }
        let arguments = self.verify.as_ref()?.arguments_looked_up();
        (!arguments.is_empty()).then_some(Identity { arguments, is_declared: false })
    }

    pub(super) fn finish(self) -> ToolRules {
        let rules = Rules {
            contract: self.contract,
            hints: self.hints.unwrap_or_default(),
            approve: self.approve.unwrap_or_default(),
            approval_timeout: self.approval_timeout.or(Some(DEFAULT_APPROVAL_TIMEOUT)),
            budget: self.budget.or(self.default_budget).or(Some(DEFAULT_BUDGET)),
            timeout: self.timeout.or(self.default_timeout).or(Some(DEFAULT_TIMEOUT)),
            attempts: self.attempts.unwrap_or(DEFAULT_ATTEMPTS),
            settle: self.settle,
            retention: self.retention,
            key_header: self.key_header.unwrap_or(false),
            verify: self.verify.as_deref().map(Verify::spec),
            identity: self.identity(),
            repeats: self.repeats.unwrap_or_default(),
            is_attended: self.is_attended,
            only_challenges: self.on_doubt == Some(OnDoubt::Challenge),
            errors: self.errors.clone().or_else(|| (self.packs == Some(false)).then(Arc::default)),
            ..Rules::default()
        };
        let RuleOverrides { key_arg, verify, compensate, on_cancel, client_timeout, task, roots, record, .. } = self;
        let on_cancel = on_cancel.unwrap_or_default();
        let wants_task = task == Some(true);
        let roots = roots.unwrap_or_default();
        ToolRules {
            rules,
            key_arg,
            verify,
            compensate,
            on_cancel,
            stated_client_timeout: client_timeout,
            wants_task,
            roots,
            is_withheld: record == Some(Record::Hash),
            is_final: false,
        }
    }
}

impl ToolRules {
    /// Adapts the rules to a send, whose key has one carrier and whose verify rule is built in.
    pub fn for_sending(self) -> ToolRules {
        let rules = Rules { verify: Some(VerifySpec::task_search()), key_header: false, ..self.rules };
        ToolRules { rules, key_arg: None, verify: None, is_final: true, ..self }
    }

    /// Keeps only the limits, for a request that is a read by definition and needs nobody's approval.
    pub fn for_reading(self) -> ToolRules {
        let Rules { budget, timeout, attempts, is_attended, errors, .. } = self.rules;
        let contract = Some(Contract::Read);
        let rules = Rules { contract, budget, timeout, attempts, is_attended, errors, ..Rules::default() };
        ToolRules { rules, key_arg: None, verify: None, is_final: true, ..self }
    }
}

fn check_identity(arguments: Vec<String>) -> Result<Vec<String>, InvalidValue> {
    let is_path = |name: &String| name.split('.').all(|step| !step.trim().is_empty());
    if !arguments.is_empty() && arguments.iter().all(is_path) { Ok(arguments) } else { Err(InvalidValue::NoArguments) }
}

/// A root is a `file:` URL or a path, which may start at `~` or at the config's own directory.
fn take_roots(section: &mut Section<'_>) -> Result<Option<Arc<[Url]>>, Error> {
    let base = section.directory();
    let read = |root: String| {
        let path = match root.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => std::env::home_dir().map(|home| home.join(rest.trim_start_matches('/'))),
            None if root.contains("://") => {
                Url::parse(&root).ok().filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok())
            }
            None => std::path::absolute(base.join(&root)).ok(),
        };
        // Parsing it again takes out each `..`.
        let url = path.and_then(|path| Url::from_file_path(path).ok()).and_then(|url| Url::parse(url.as_str()).ok());
        url.ok_or(InvalidValue::Root(root))
    };
    section.take_with("roots", |roots: Vec<String>| roots.into_iter().map(read).collect::<Result<_, _>>())
}
