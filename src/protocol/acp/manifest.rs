//! A server's manifests, which stand in for a card.

use serde_json::{Value, json};

use crate::config::Binding;
use crate::protocol::jsonrpc;
use crate::util::text::{excerpt, truncate};

/// Why a server's manifests cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(transparent)]
    Document(#[from] jsonrpc::DocumentError),
    #[error("it holds no manifest with a `name`")]
    NoAgents,
}

/// Why it is not clear which agent a message goes to.
#[derive(Debug, thiserror::Error)]
pub enum AgentChoiceError {
    #[error("the server has several agents ({listed}); choose one with `--agent`, or with the peer's `agent`")]
    Ambiguous { listed: String },
    #[error("the peer has no agent `{wanted}`; it has {listed}")]
    Unknown { wanted: String, listed: String },
}

/// A card with a skill for each agent, made from a list of manifests or from one.
pub fn card(json: &str, url: &str) -> Result<Value, ManifestError> {
    let given = jsonrpc::parse_document(json)?;
    let all = given["agents"].as_array().map_or(std::slice::from_ref(&given), Vec::as_slice);
    let agents: Vec<&Value> =
        all.iter().filter(|agent| agent["name"].as_str().is_some_and(|name| !name.is_empty())).collect();
    let (name, description) = match agents[..] {
        [] => return Err(ManifestError::NoAgents),
        [only] => (only["name"].clone(), only["description"].clone()),
        _ => ("ACP server".into(), format!("It has {} agents, and a message goes to one.", agents.len()).into()),
    };
    let modes = |field: &str| {
        let mut modes: Vec<&str> =
            agents.iter().filter_map(|agent| agent[field].as_array()).flatten().filter_map(Value::as_str).collect();
        modes.sort_unstable();
        modes.dedup();
        modes
    };
    let skills = agents.iter().map(|agent| json!({"id": agent["name"], "description": agent["description"]}));
    Ok(json!({
        "name": name,
        "description": description,
        "supportedInterfaces": [{"url": url, "protocolBinding": Binding::Acp.name()}],
        "capabilities": {"streaming": true},
        "defaultInputModes": modes("input_content_types"),
        "defaultOutputModes": modes("output_content_types"),
        "skills": Value::from_iter(skills),
        "agents": agents,
    }))
}

/// The agent that a message goes to.
pub fn choose<'a>(names: &[&'a str], wanted: Option<&str>) -> Result<&'a str, AgentChoiceError> {
    let listed = || truncate(&names.join(", "), 300);
    match (wanted, names) {
        (None, [only]) => Ok(only),
        (None, _) => Err(AgentChoiceError::Ambiguous { listed: listed() }),
        (Some(wanted), _) => (names.iter().copied().find(|name| *name == wanted))
            .ok_or_else(|| AgentChoiceError::Unknown { wanted: excerpt(wanted), listed: listed() }),
    }
}
