//! Peers and their rules, as the user declared them.
//!
//! Nothing here starts a peer or reads a variable until that peer is used.

pub mod clients;
mod export;
mod file;
mod home;
mod llm;
pub mod peer;
pub mod playbook;
pub mod project;
pub mod rules;
mod section;
pub mod wrap;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::engine::ApprovalPolicy;
use crate::platform::FileVersion;
pub use crate::secrets::{MaskRules, Secrets, redact};
use crate::util::text::nearest;
pub use export::{Collector, Otlp, parse_pattern, traces_url};
pub use home::Home;
pub use llm::{LlmApi, LlmConfig};
pub use peer::a2a::{Acp, AgentOptions, Binding, Mode, Version};
pub use peer::access::{Access, Network, Route};
pub use peer::address::{Address, Endpoint, Target};
pub use peer::cloud::{Cloud, CredentialHelper, SigV4, Token};
pub use peer::oauth::{ClientAuthMethod, Flow, OAuth, Prompt, Resource};
pub use peer::revision::Revision;
pub use peer::signatures::{KeySources, Push, Signing};
pub use rules::verify::{Content, Lookup, Page, Verify};
pub use rules::{OnCancel, RuleOverrides, ToolRules};
pub use section::{Section, read_text};

/// Something wrong with the config, or with how a peer was named. It says where and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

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

    /// What it calls each of the things in a peer's list.
    pub fn noun(self) -> &'static str {
        match self {
            Protocol::A2a => "skill",
            Protocol::Acp => "agent",
            Protocol::Mcp | Protocol::Model(_) => "tool",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The user's own config, or the file given with `--config`.
    User(PathBuf),
    /// A file that happened to be in the current directory. Its peers start only when chosen.
    Project(PathBuf),
    CommandLine,
}

impl Origin {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Origin::User(path) | Origin::Project(path) => Some(path),
            Origin::CommandLine => None,
        }
    }
}

#[derive(Clone)]
pub struct Peer {
    pub name: String,
    pub protocol: Protocol,
    pub target: Target,
    /// If its variables are those that a client gave to a tap: those of this process that its command does not inherit.
    pub unset: Option<Vec<String>>,
    pub agent: AgentOptions,
    access: peer::access::RawAccess,
    pub origin: Origin,
    /// What it was read from, if that is another client's config.
    pub entry: Option<Arc<clients::Entry>>,
    /// The defaults with the peer's own rules on top.
    rules: RuleOverrides,
    /// Rules by tool name or glob, the least specific first.
    tools: Vec<(String, RuleOverrides)>,
    /// What an untrusted project's file makes stricter.
    pub limits: project::Limits,
}

impl Peer {
    /// The rules for one tool, with `overrides` from the command line on top.
    pub fn rules(&self, tool: &str, overrides: &RuleOverrides) -> ToolRules {
        match self.protocol {
            Protocol::Mcp | Protocol::Model(_) => self.merged_rules(tool, overrides).finish(),
            Protocol::A2a | Protocol::Acp => self.merged_rules(tool, overrides).finish_for_send(),
        }
    }

    /// The same, for a call that an LLM makes. Its writes need approval unless the config says
    /// otherwise, and a doubt blocks them for good unless the config sets `block_for`.
    pub fn llm_rules(&self, tool: &str) -> ToolRules {
        let RuleOverrides { approve, block_for, .. } = self.merged_rules(tool, &RuleOverrides::default());
        let mut rules = self.rules(
            tool,
            &RuleOverrides { approve: approve.or(Some(ApprovalPolicy::Writes)), ..RuleOverrides::default() },
        );
        rules.rules.block_for = block_for;
        rules
    }

    /// Whether it has a command or a URL, and not only rules for a tap of its name.
    pub fn has_address(&self) -> bool {
        !matches!(&self.target, Target::Command { command, .. } if command.is_empty())
    }

    /// Whether it is in the config only to give its rules to a tap of its name.
    pub fn is_only_rules(&self) -> bool {
        !self.has_address() && self.entry.is_none()
    }

    /// The same peer as an agent, which a URL on the command line or behind a tap does not show.
    pub fn into_agent(self) -> Peer {
        if self.is_agent() { self } else { Peer { protocol: Protocol::A2a, ..self } }
    }

    pub fn is_agent(&self) -> bool {
        matches!(self.protocol, Protocol::A2a | Protocol::Acp)
    }

    /// The same, for a call that a tapped client makes.
    pub fn tap_rules(&self, tool: &str, overrides: &RuleOverrides) -> ToolRules {
        self.merged_rules(tool, overrides).finish_for_tap()
    }

    /// The names and globs that have rules, the least specific first.
    pub fn globs(&self) -> impl Iterator<Item = &str> {
        std::iter::once("*").chain(self.tools.iter().chain(self.limits.tools()).map(|(glob, _)| glob.as_str()))
    }

    fn merged_rules(&self, tool: &str, overrides: &RuleOverrides) -> RuleOverrides {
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

    /// The rules for the requests that make calls possible, such as a list of tools.
    pub fn setup_rules(&self, overrides: &RuleOverrides) -> ToolRules {
        overrides.over(&self.limits.apply(self.rules.clone(), None)).finish().for_reading()
    }
}

/// Where the config comes from. It is read again for each action, so edits apply at once.
#[derive(Clone, Debug)]
pub struct ConfigLoader {
    pub home: Home,
    /// A file that replaces both the user's and the project's.
    pub file: Option<PathBuf>,
    /// The revision that the command line sets for every peer.
    pub revision: Option<Revision>,
}

#[derive(Default)]
pub struct Config {
    pub peers: Vec<Peer>,
    pub model: Option<LlmConfig>,
    pub theme: Option<String>,
    pub mask: MaskRules,
    pub otlp: Otlp,
    pub warnings: Vec<String>,
    pub project: project::Status,
    defaults: RuleOverrides,
}

impl ConfigLoader {
    pub fn user_file(&self) -> PathBuf {
        self.file.clone().unwrap_or_else(|| self.home.config_file())
    }

    /// Stays the same for as long as the files that it is read from do, and the trust in them.
    pub fn file_versions(&self) -> [Option<FileVersion>; 3] {
        let project = FileVersion::of(Path::new(project::FILE_NAME));
        [
            FileVersion::of(&self.user_file()),
            project,
            project.and_then(|_| project::TrustStore::new(&self.home).file_version()),
        ]
    }

    fn load_user(&self) -> Result<Config, Error> {
        let user = self.user_file();
        if self.file.is_some() || user.exists() { file::read(&user) } else { Ok(Config::default()) }
    }

    pub fn load(&self) -> Result<Config, Error> {
        let mut config = self.load_user()?;
        if self.file.is_none() {
            self.add_project(&mut config);
        }
        for rules in config.peers.iter_mut().map(|peer| &mut peer.rules).chain([&mut config.defaults]) {
            rules.revision = self.revision.or(rules.revision);
        }
        Ok(config)
    }
}

impl Config {
    pub fn find(&self, name: &str) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.name == name)
    }

    /// The peer that a user means: a configured name, a URL, or `-` with a command.
    pub fn choose(&self, name: &str, command: &[String]) -> Result<Peer, Error> {
        if name == "-" {
            if command.is_empty() {
                return Err(Error("the peer `-` needs a command: end the line with `-- COMMAND...`".into()));
            }
            return Ok(self.standalone(None, Target::command(command.to_vec(), None)));
        }
        if !command.is_empty() {
            return Err(Error(
                "a command after `--` goes with the peer `-`; write `-` in place of the peer's name".into(),
            ));
        }
        if name.starts_with("http://") || name.starts_with("https://") {
            return Ok(self.standalone(None, Target::url(name.to_owned())));
        }
        self.find(name).cloned().ok_or_else(|| self.unknown_peer(name))
    }

    fn unknown_peer(&self, name: &str) -> Error {
        let redacted = redact::word(name);
        if let project::Status::Broken { problem, .. } = &self.project {
            return Error(format!("no peer is named `{redacted}`, and this cannot be read: {problem}"));
        }
        let advice = if name.contains([':', '/']) {
            "A URL starts with http:// or https://.".into()
        } else if let Some(near) = nearest(name, self.peers.iter().map(|peer| peer.name.as_str())) {
            format!("Did you mean `{near}`? `indoubt peers` lists them.")
        } else {
            "None is configured. Give a URL, or `-` and then `-- COMMAND...` at the end.\n\
             `indoubt peers --discover` lists the servers of your other MCP clients."
                .into()
        };
        Error(format!("there is no peer named `{redacted}`. {advice}"))
    }

    /// The peer behind a tap: at the tap's own address, with the rules and the network of the peer that is named.
    pub fn tapped(&self, name: Option<&str>, target: Target) -> Peer {
        let standalone = match name {
            Some(name) => self.unnamed(name, target),
            None => self.standalone(None, target),
        };
        let standalone = Peer { unset: Some(Vec::new()), ..standalone };
        match name.and_then(|name| self.find_trusted(name)) {
            Some(named) => {
                let agent = AgentOptions {
                    rejects_client_contexts: named.agent.rejects_client_contexts,
                    ..AgentOptions::default()
                };
                // The client behind a tap brings its own token.
                let access = named.access.without_login();
                Peer { rules: named.rules.clone(), tools: named.tools.clone(), agent, access, ..standalone }
            }
            None => standalone,
        }
    }

    /// A peer that is not in any file, and so has only the default rules.
    pub fn standalone(&self, name: Option<String>, target: Target) -> Peer {
        Peer {
            name: name.unwrap_or_else(|| target.default_name()),
            protocol: Protocol::Mcp,
            target,
            unset: None,
            agent: AgentOptions::default(),
            access: Default::default(),
            origin: Origin::CommandLine,
            entry: None,
            rules: self.defaults.clone(),
            tools: Vec::new(),
            limits: project::Limits::default(),
        }
    }
}
