//! A configured peer: its protocol, its address, its network, its credentials and its rules.

pub mod a2a;
pub mod access;
pub mod address;
pub mod cloud;
mod error;
pub mod hosts;
pub mod limits;
pub mod llm_api;
pub mod oauth;
mod refine;
pub mod remote;
pub mod signatures;

use std::sync::Arc;

use super::clients::{self, VariableSelection};
use super::rules::Record;
use super::{Origin, RuleOverrides, Target, ToolRules};
use crate::engine::ApprovalPolicy;
use a2a::AgentOptions;
use address::Endpoint;
use limits::Limits;
use llm_api::LlmApi;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    Mcp,
    A2a,
    Acp,
    /// Only the server of `[model]` speaks this.
    #[serde(skip)]
    Model(LlmApi),
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Protocol::Mcp => "mcp",
            Protocol::A2a => "a2a",
            Protocol::Acp => "acp",
            Protocol::Model(api) => api.name(),
        }
    }

    /// The protocol's word for an item in a peer's list.
    pub fn noun(self) -> &'static str {
        match self {
            Protocol::A2a => "skill",
            Protocol::Acp => "agent",
            Protocol::Mcp | Protocol::Model(_) => "tool",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct TappedEnvironment {
    /// The variables of this process that the peer's command must not inherit.
    pub unset: Vec<String>,
    pub selection: VariableSelection,
    /// Present for a bridge, which reaches a URL for a client on stdio.
    pub remote: Option<remote::Remote>,
    /// The variable that a tap's URL came from, if one did.
    pub url_variable: Option<String>,
}

#[derive(Clone)]
pub struct Peer {
    pub name: String,
    pub protocol: Protocol,
    pub target: Target,
    /// Present only if the peer's environment is one that a client gave to a tap.
    pub tapped: Option<TappedEnvironment>,
    pub agent: AgentOptions,
    pub(super) access: access::RawAccess,
    pub origin: Origin,
    /// The entry that the peer was read from, if it comes from another client's config.
    pub entry: Option<Arc<clients::Entry>>,
    /// The defaults with the peer's own rules on top.
    pub(super) rules: RuleOverrides,
    /// Rules by tool name or glob, the least specific first.
    pub(super) tools: Vec<(String, RuleOverrides)>,
    /// The stricter rules that an untrusted project's file sets.
    pub limits: Limits,
}

impl Peer {
    /// The rules for one tool, with `overrides` from the command line on top.
    pub fn rules(&self, tool: &str, overrides: &RuleOverrides) -> ToolRules {
        match self.protocol {
            Protocol::Mcp | Protocol::Model(_) => self.merged_rules(tool, overrides).finish(),
            Protocol::A2a | Protocol::Acp => self.merged_rules(tool, overrides).finish_for_send(),
        }
    }

    /// The rules for a call that an LLM makes. An LLM's writes need approval unless the config says otherwise, and a
    /// doubt blocks them for good unless the config sets `block_for`.
    pub fn llm_rules(&self, tool: &str) -> ToolRules {
        let RuleOverrides { approve, block_for, .. } = self.merged_rules(tool, &RuleOverrides::default());
        let mut rules = self.rules(
            tool,
            &RuleOverrides { approve: approve.or(Some(ApprovalPolicy::Writes)), ..RuleOverrides::default() },
        );
        rules.rules.block_for = block_for;
        rules
    }

    /// Whether the peer has a command or a URL, and not only rules for a tap of its name.
    pub fn has_address(&self) -> bool {
        !matches!(&self.target, Target::Command { command, .. } if command.is_empty())
    }

    /// The options of the bridge that reaches the peer, if one does.
    pub fn remote(&self) -> Option<&remote::Remote> {
        self.tapped.as_ref()?.remote.as_ref()
    }

    /// Whether the peer is in the config only to give its rules to a tap of its name.
    pub fn is_only_rules(&self) -> bool {
        !self.has_address() && self.entry.is_none()
    }

    /// Treats the peer as an A2A peer, since a URL on the command line or behind a tap does not say what it speaks.
    pub fn into_agent(self) -> Peer {
        if self.is_agent() { self } else { Peer { protocol: Protocol::A2a, ..self } }
    }

    pub fn is_agent(&self) -> bool {
        matches!(self.protocol, Protocol::A2a | Protocol::Acp)
    }

    /// The rules for a call that a tapped client makes.
    pub fn tap_rules(&self, tool: &str, overrides: &RuleOverrides) -> ToolRules {
        self.merged_rules(tool, overrides).finish_for_tap()
    }

    /// The names and globs that have rules, the least specific first.
    pub fn globs(&self) -> impl Iterator<Item = &str> {
        std::iter::once("*").chain(self.tools.iter().chain(self.limits.tools()).map(|(glob, _)| glob.as_str()))
    }

    pub(super) fn merged_rules(&self, tool: &str, overrides: &RuleOverrides) -> RuleOverrides {
        let matching = self.tools.iter().filter(|(glob, _)| wildmatch::WildMatch::new(glob).matches(tool));
        let layer = matching.fold(self.rules.clone(), |below, (_, layer)| layer.over(&below));
        let mut layer = overrides.over(&self.limits.apply(layer, Some(tool)));
        // A rule for a whole peer also covers its own lookup, which must not run to verify itself.
        layer.verify.take_if(|verify| verify.tool == tool);
        layer
    }

    /// Adds the environment of a configured command, which the client is no longer there to give.
    pub fn with_credentials_of(mut self, configured: Option<&Peer>) -> Peer {
        let endpoint = configured.and_then(|peer| peer.address().ok()).map(|address| address.endpoint);
        if let (Target::Command { env, .. }, Some(Endpoint::Process { env: given, .. })) = (&mut self.target, endpoint)
        {
            *env = given;
        }
        self
    }

    /// The tools that its rules name exactly, or verify with.
    pub fn named_tools(&self) -> impl Iterator<Item = &str> {
        let layers = self.tools.iter().map(|(_, layer)| layer).chain([&self.rules]);
        let lookups = layers.filter_map(|layer| Some(layer.verify.as_ref()?.tool.as_str()));
        self.tools.iter().map(|(name, _)| name.as_str()).filter(|name| !name.contains(['*', '?'])).chain(lookups)
    }

    /// The revision to use in its handshake without a probe, if the user has chosen an older one.
    pub fn older_revision(&self) -> Option<&'static str> {
        self.rules.revision?.legacy()
    }

    /// Whether any of its rules keeps content out of recordings.
    pub fn withholds(&self) -> bool {
        let mut layers = self.tools.iter().map(|(_, layer)| layer).chain([&self.rules]);
        layers.any(|layer| layer.record == Some(Record::Hash)) || self.limits.withholds()
    }

    /// Whether only a user's own token may be sent to it.
    pub fn requires_user(&self) -> bool {
        self.access.requires_user() || self.limits.requires_user()
    }

    /// The rules for the requests that make calls possible, such as a list of tools.
    pub fn setup_rules(&self, overrides: &RuleOverrides) -> ToolRules {
        overrides.over(&self.limits.apply(self.rules.clone(), None)).finish().for_reading()
    }
}
