//! What a handshake says about a server: its revision and its capabilities.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::task;
pub use crate::config::rules::revision::{LEGACY, MODERN};
use crate::util::json::parse_bounded;
use crate::util::text::excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolGeneration {
    Modern,
    /// The revision is `None` until the handshake has settled it.
    Legacy(Option<&'static str>),
}

/// A server's revision and capabilities, from its handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Server {
    pub generation: ProtocolGeneration,
    pub announces_changes: bool,
    /// The server advertises `tools.idempotency`, and so reads `params.idempotencyKey`.
    pub reads_key_field: bool,
    /// The server can run a tool call as a task, in the design of its generation.
    pub has_tasks: bool,
    /// The server announces changes to its lists of resources, and of prompts.
    pub announces_resources_and_prompts: (bool, bool),
}

/// A server chose a revision that indoubt does not speak.
#[derive(Debug, thiserror::Error)]
#[error("the server speaks MCP revision {named}, and indoubt speaks {} to {MODERN}", LEGACY[LEGACY.len() - 1])]
pub struct UnsupportedRevision {
    named: String,
}

impl Server {
    pub fn new(generation: ProtocolGeneration, capabilities: &Value) -> Server {
        let tools = &capabilities["tools"];
        Server {
            generation,
            announces_changes: tools["listChanged"] == true,
            reads_key_field: tools["idempotency"].is_object(),
            has_tasks: match generation {
                ProtocolGeneration::Modern => capabilities["extensions"][task::EXTENSION].is_object(),
                ProtocolGeneration::Legacy(_) => capabilities["tasks"]["requests"]["tools"]["call"].is_object(),
            },
            announces_resources_and_prompts: ["resources", "prompts"]
                .map(|list| capabilities[list]["listChanged"] == true)
                .into(),
        }
    }

    /// Reads the result of `server/discover`. Some older servers answer any method with `{}`.
    pub fn discovered(result: &Value) -> Option<Server> {
        has_modern(&result["supportedVersions"])
            .then(|| Server::new(ProtocolGeneration::Modern, &result["capabilities"]))
    }

    /// Reads the result of `initialize`.
    pub fn initialized(result: &Value) -> Result<Server, UnsupportedRevision> {
        let named = &result["protocolVersion"];
        match LEGACY.into_iter().find(|version| named == version) {
            Some(version) => Ok(Server::new(ProtocolGeneration::Legacy(Some(version)), &result["capabilities"])),
            None if named == MODERN => Ok(Server::new(ProtocolGeneration::Modern, &result["capabilities"])),
            None => Err(UnsupportedRevision { named: excerpt(&named.to_string()) }),
        }
    }

    /// Whether an error is one that only a server of the modern revision sends.
    pub fn is_modern_error(error: &Value) -> bool {
        match error["code"].as_i64() {
            Some(-32022) => has_modern(&error["data"]["supported"]),
            code => matches!(code, Some(-32020 | -32021)),
        }
    }
}

/// The revision that the result of a handshake settles on.
pub(super) fn revision(result: &RawValue) -> Option<Box<str>> {
    let result: Value = parse_bounded(result.get()).ok()?;
    let modern = has_modern(&result["supportedVersions"]).then_some(MODERN);
    result["protocolVersion"].as_str().or(modern).map(|revision| excerpt(revision).into())
}

/// The server's name in the result of a handshake or, in the modern revision, of any request.
pub(super) fn name(result: &RawValue) -> Option<Box<str>> {
    #[derive(Deserialize)]
    struct Named {
        #[serde(rename = "serverInfo", default)]
        info: Value,
        #[serde(rename = "_meta", default)]
        meta: Value,
    }
    let Named { info, meta } = parse_bounded(result.get()).ok()?;
    let name = info["name"].as_str().or(meta["io.modelcontextprotocol/serverInfo"]["name"].as_str());
    name.map(|name| excerpt(name).into())
}

fn has_modern(versions: &Value) -> bool {
    versions.as_array().is_some_and(|versions| versions.iter().any(|version| version == MODERN))
}
