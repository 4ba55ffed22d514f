//! Rules come in layers: defaults, a peer's, a tool's, and the command line's.

use std::sync::Arc;
use std::time::Duration;

use super::section::Section;
use super::{Error, Verify};
use crate::call::{Approve, Contract, Hints, Rules};

const DEFAULT_BUDGET: Duration = Duration::from_secs(300);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_APPROVAL_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_ATTEMPTS: u32 = 3;

/// The rules that one place sets. What it leaves unset shows through from the layer below.
#[derive(Clone, Debug, Default)]
pub struct Layer {
    pub budget: Option<Duration>,
    pub timeout: Option<Duration>,
    pub attempts: Option<u32>,
    pub hints: Option<Hints>,
    pub approve: Option<Approve>,
    pub approval_timeout: Option<Duration>,
    pub contract: Option<Contract>,
    pub settle: Option<Duration>,
    pub retention: Option<Duration>,
    pub key_arg: Option<String>,
    pub key_header: Option<bool>,
    pub verify: Option<Arc<Verify>>,
}

/// The rules in force for one tool: the engine's, and what the host needs to carry them out.
#[derive(Clone, Debug)]
pub struct ToolRules {
    pub rules: Rules,
    pub key_arg: Option<String>,
    pub verify: Option<Arc<Verify>>,
}

impl Layer {
    pub const MAX_ATTEMPTS: u32 = 1_000;

    pub(super) fn from_section(mut section: Section<'_>) -> Result<Layer, Error> {
        let layer = Layer::take(&mut section)?;
        section.finish().map(|()| layer)
    }

    pub(super) fn take(section: &mut Section<'_>) -> Result<Layer, Error> {
        // These belong to the tap and to playbooks. A file that sets them is valid for the host too.
        section.take::<String>("on_cancel")?;
        section.duration("block_for")?;
        section.duration("client_timeout")?;
        section.take::<toml::Table>("compensate")?;
        Ok(Layer {
            budget: section.duration("budget")?,
            timeout: section.duration("timeout")?,
            attempts: section.take_with("attempts", |count: i64| {
                let count = u32::try_from(count).ok().filter(|count| (1..=Layer::MAX_ATTEMPTS).contains(count));
                count.ok_or(format!("it must be from 1 to {}", Layer::MAX_ATTEMPTS))
            })?,
            hints: section.take("hints")?,
            approve: section.take("approve")?,
            approval_timeout: section.duration("approval_timeout")?,
            contract: section.take("contract")?,
            settle: section.duration("settle")?,
            retention: section.duration("retention")?,
            key_arg: section.take("key_arg")?,
            key_header: section.take("key_header")?,
            verify: section.section("verify")?.map(Verify::from_section).transpose()?.map(Arc::new),
        })
    }

    pub(super) fn over(&self, below: &Layer) -> Layer {
        Layer {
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
        }
    }

    pub(super) fn finish(self) -> ToolRules {
        let rules = Rules {
            contract: self.contract,
            hints: self.hints.unwrap_or_default(),
            approve: self.approve.unwrap_or_default(),
            approval_timeout: self.approval_timeout.or(Some(DEFAULT_APPROVAL_TIMEOUT)),
            budget: self.budget.or(Some(DEFAULT_BUDGET)),
            timeout: self.timeout.or(Some(DEFAULT_TIMEOUT)),
            attempts: self.attempts.unwrap_or(DEFAULT_ATTEMPTS),
            settle: self.settle,
            retention: self.retention,
            key_header: self.key_header.unwrap_or(false),
            verify: self.verify.as_deref().map(Verify::proof),
        };
        ToolRules { rules, key_arg: self.key_arg, verify: self.verify }
    }
}

impl ToolRules {
    /// The same limits, for a request that is a read by definition and needs nobody's approval.
    pub fn for_reading(self) -> ToolRules {
        let Rules { budget, timeout, attempts, .. } = self.rules;
        let rules = Rules { contract: Some(Contract::Read), budget, timeout, attempts, ..Rules::default() };
        ToolRules { rules, key_arg: None, verify: None }
    }
}
