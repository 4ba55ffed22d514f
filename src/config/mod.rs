//! Peers and their rules, as the user declared them.
//!
//! Nothing here starts a peer or reads a variable until that peer is used.
//!
//! Each folder imports only those before it: `rules`, `clients` (other programs' configs), `peer`, `project` (the
//! untrusted `indoubt.toml`), and `wrap` (edits to other programs' configs).

pub mod clients;
mod error;
mod export;
mod file;
mod hide;
mod home;
mod llm;
mod loader;
mod new_rule;
mod origin;
pub mod packs;
pub mod peer;
pub mod playbook;
pub mod project;
mod retention;
pub mod rules;
mod section;
mod target;
mod variable;
pub mod wrap;

#[cfg(test)]
mod tests;

pub use crate::secrets::{MaskRules, Secrets, redact};
use crate::util::text::nearest;
pub use clients::VariableSelection;
pub use error::{Error, InvalidValue};
pub use export::{Collector, Otlp, parse_pattern, traces_url};
pub use home::Home;
pub use llm::LlmConfig;
pub use loader::ConfigLoader;
pub use new_rule::{NewRule, PeerReach, RuleEdit, SaveError};
pub use origin::Origin;
pub use packs::ListedServer;
pub use peer::a2a::{Acp, AgentOptions, Binding, Mode, Version};
pub use peer::access::{Access, Network, Route};
pub use peer::address::{Address, Endpoint};
pub use peer::cloud::{Cloud, CredentialHelper, SigV4, Token};
pub use peer::llm_api::LlmApi;
pub use peer::oauth::{ClientAuthMethod, Flow, OAuth, Prompt, Resource};
pub use peer::remote::{HeaderVariable, Remote, RemoteError, UrlSource};
pub use peer::signatures::{KeySources, Push, Signing};
pub use peer::{Peer, Protocol, TappedEnvironment};
pub use retention::Retention;
pub use rules::revision::Revision;
pub use rules::template::MissingValue;
pub use rules::verify::{Content, Lookup, Page, Pages, Rivals, Verify};
pub use rules::{OnCancel, RuleOverrides, ToolRules};
pub use section::{Section, read_text};
pub use target::Target;

#[derive(Default)]
pub struct Config {
    pub peers: Vec<Peer>,
    pub model: Option<LlmConfig>,
    pub theme: Option<String>,
    pub mask: MaskRules,
    pub otlp: Otlp,
    pub retention: Retention,
    pub commands: crate::shell::UserCommands,
    pub warnings: Vec<String>,
    pub project: project::Status,
    defaults: RuleOverrides,
}

impl Config {
    pub fn find(&self, name: &str) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.name == name)
    }

    /// The peer that a user means: a configured name, a URL, or `-` with a command.
    pub fn choose(&self, name: &str, command: &[String]) -> Result<Peer, Error> {
        if name == "-" {
            if command.is_empty() {
                return Err(Error::new("the peer `-` needs a command: end the line with `-- COMMAND...`"));
            }
            return Ok(self.standalone(None, Target::command(command.to_vec(), None)));
        }
        if !command.is_empty() {
            return Err(Error::new(
                "a command after `--` goes with the peer `-`; write `-` in place of the peer's name",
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
            return Error::new(format!("no peer is named `{redacted}`, and this cannot be read: {problem}"));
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
        Error::new(format!("there is no peer named `{redacted}`. {advice}"))
    }

    /// The peer behind a tap: at the tap's own address, with the rules and the network of the peer that is named.
    pub fn tapped(&self, name: Option<&str>, target: Target) -> Peer {
        let standalone = match name {
            Some(name) => self.unnamed(name, target),
            None => self.standalone(None, target),
        };
        let standalone = Peer { tapped: Some(TappedEnvironment::default()), ..standalone };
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

    /// The peer behind a bridge. The named peer's headers and login apply only if it has the bridge's own URL.
    pub fn bridged(&self, name: Option<&str>, remote: &Remote) -> Result<Peer, Error> {
        let url = remote.url.read().map_err(Error::new)?;
        let peer = match name.and_then(|name| self.find_trusted(name)) {
            Some(named) if named.has_url(&url) => named.clone(),
            _ => self.tapped(name, Target::url(url)),
        };
        let url_variable = remote.url.variable_name().map(Into::into);
        let tapped = TappedEnvironment { remote: Some(remote.clone()), url_variable, ..Default::default() };
        Ok(Peer { tapped: Some(tapped), ..peer })
    }

    /// A peer that is not in any file, and so has only the default rules.
    pub fn standalone(&self, name: Option<String>, target: Target) -> Peer {
        Peer {
            name: name.unwrap_or_else(|| target.default_name()),
            protocol: Protocol::Mcp,
            target,
            tapped: None,
            agent: AgentOptions::default(),
            access: Default::default(),
            origin: Origin::CommandLine,
            entry: None,
            rules: self.defaults.clone(),
            tools: Vec::new(),
            limits: Default::default(),
        }
    }
}
