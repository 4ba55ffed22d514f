//! The LLM and the peers of a conversation.

use crate::config::{Config, LlmConfig, Origin, Peer};
use crate::engine::Approval;
use crate::runtime::{Error, Runtime};

/// Who takes part in a conversation.
#[derive(Clone)]
pub struct Setup {
    /// The LLM, with the limits that hold for each prompt.
    pub model: LlmConfig,
    pub peers: Vec<Peer>,
    pub approval: Approval,
}

impl Setup {
    /// The configured model, with the peers that are `named`, or else all of the user's own.
    pub fn new(runtime: &Runtime, config: &Config, named: &[String], approval: Approval) -> Result<Setup, Error> {
        let model = config.model.clone().ok_or_else(|| {
            Error::Refused(format!(
                "no model is configured. Add one to {} (a project's indoubt.toml cannot choose it):\n  [model]\n  \
                 api = \"openai\"\n  base_url = \"http://127.0.0.1:8080/v1\"\n  name = \"local\"",
                runtime.loader.user_file().display()
            ))
        })?;
        model.peer.address()?;
        let is_offered =
            |peer: &&Peer| named.is_empty() && matches!(peer.origin, Origin::User(_)) && peer.has_address();
        let mut peers: Vec<Peer> = config.peers.iter().filter(is_offered).cloned().collect();
        for (index, name) in named.iter().enumerate() {
            if !named[..index].contains(name) {
                peers.push(config.choose(name, &[])?);
            }
        }
        Ok(Setup { model, peers, approval })
    }
}
