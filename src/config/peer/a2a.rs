//! What an A2A or ACP peer may set, beyond its address and its rules.

use serde::Deserialize;

use crate::config::section::Section;
use crate::config::{Error, Protocol, Push, Signing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub enum Version {
    #[serde(rename = "1.0")]
    V1_0,
    #[serde(rename = "0.3")]
    V0_3,
}

impl Version {
    pub fn name(self) -> &'static str {
        match self {
            Version::V1_0 => "1.0",
            Version::V0_3 => "0.3",
        }
    }

    /// The version in which to speak to an interface that a card labels so. 0.2's calls are 0.3's.
    pub fn of(label: &str) -> Option<Version> {
        match label.trim_start_matches('v').split('.').collect::<Vec<&str>>()[..] {
            ["1", ..] => Some(Version::V1_0),
            ["0", "2" | "3", ..] => Some(Version::V0_3),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub enum Binding {
    #[serde(rename = "jsonrpc", alias = "JSONRPC")]
    JsonRpc,
    #[serde(rename = "http+json", alias = "HTTP+JSON")]
    Rest,
    #[serde(rename = "grpc", alias = "GRPC")]
    Grpc,
    /// A2A defines no such binding, so a card never chooses it. It comes with `protocol = "acp"`.
    #[serde(skip)]
    Acp,
}

impl Binding {
    pub fn name(self) -> &'static str {
        match self {
            Binding::JsonRpc => "JSONRPC",
            Binding::Rest => "HTTP+JSON",
            Binding::Grpc => "GRPC",
            Binding::Acp => "ACP",
        }
    }

    /// The binding's name for display. [`Binding::name`] is its spelling in a card.
    pub fn title(self) -> &'static str {
        match self {
            Binding::JsonRpc => "JSON-RPC",
            Binding::Grpc => "gRPC",
            Binding::Rest | Binding::Acp => self.name(),
        }
    }

    pub fn of(label: &str) -> Option<Binding> {
        [Binding::JsonRpc, Binding::Rest, Binding::Grpc]
            .into_iter()
            .find(|binding| binding.name().eq_ignore_ascii_case(label))
    }
}

/// How an ACP server is asked to answer a send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Sync,
    Async,
    #[default]
    Stream,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Sync => "sync",
            Mode::Async => "async",
            Mode::Stream => "stream",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acp {
    /// Which of the server's agents this peer is.
    pub agent: Option<String>,
    pub mode: Mode,
}

/// These options may hold a credential, so they have no `Debug`. In an `Address`, their variables are filled in.
#[derive(Clone, Default, PartialEq)]
pub struct AgentOptions {
    pub version: Option<Version>,
    pub binding: Option<Binding>,
    /// The URL of its card, where that is not the well-known one.
    pub card: Option<String>,
    /// A key that goes wherever the card asks for one.
    pub api_key: Option<String>,
    /// The peer refuses a context id that a client has chosen.
    pub rejects_client_contexts: bool,
    /// Whether the peer wants a file encoded twice in 0.3's HTTP+JSON, if the user has said.
    pub double_base64: Option<bool>,
    /// The peer is polled even if its card offers streams.
    pub is_polled: bool,
    pub signing: Signing,
    pub push: Option<Push>,
    /// The options of a peer that speaks ACP. Such a peer has none of A2A's options.
    pub acp: Option<Acp>,
}

impl AgentOptions {
    pub fn take(section: &mut Section<'_>, protocol: Protocol) -> Result<AgentOptions, Error> {
        if protocol == Protocol::Acp {
            let acp = Acp { agent: section.take("agent")?, mode: section.take("mode")?.unwrap_or_default() };
            let rejects_client_contexts = section.take("mint_context")? == Some(false);
            return Ok(AgentOptions { acp: Some(acp), rejects_client_contexts, ..AgentOptions::default() });
        }
        let options = AgentOptions {
            version: section.take("version")?,
            binding: section.take("binding")?,
            card: section.take("card")?,
            api_key: section.take("api_key")?,
            rejects_client_contexts: section.take("mint_context")? == Some(false),
            double_base64: section.take("double_base64")?,
            is_polled: section.take("streaming")? == Some(false),
            signing: section.section("signature")?.map(Signing::from_section).transpose()?.unwrap_or_default(),
            push: section.section("push")?.map(Push::from_section).transpose()?,
            acp: None,
        };
        if (options.binding, options.version) == (Some(Binding::Grpc), Some(Version::V0_3)) {
            return Err(section.error("indoubt speaks gRPC only in A2A 1.0; remove `version` or `binding`"));
        }
        Ok(options)
    }
}
