//! A server's manifests, which stand in for a card.

use serde_json::{Value, json};

use crate::config::Binding;
use crate::protocol::jsonrpc;
use crate::util::text::{excerpt, truncate};

/// A card with a skill for each agent, made from a list of manifests or from one. The error says what is wrong.
pub fn card(json: &str, url: &str) -> Result<Value, String> {
    let given = jsonrpc::parse_document(json)?;
    let all = given["agents"].as_array().map_or(std::slice::from_ref(&given), Vec::as_slice);
    let agents: Vec<&Value> =
        all.iter().filter(|agent| agent["name"].as_str().is_some_and(|name| !name.is_empty())).collect();
    let (name, description) = match agents[..] {
        [] => return Err("it holds no manifest with a `name`".into()),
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

/// The agent that a message goes to, or why that is not clear.
pub fn choose<'a>(names: &[&'a str], wanted: Option<&str>) -> Result<&'a str, String> {
    let listed = || truncate(&names.join(", "), 300);
    match (wanted, names) {
        (None, [only]) => Ok(only),
        (None, _) => Err(format!(
            "the server has several agents ({}); choose one with `--agent`, or with the peer's `agent`",
            listed()
        )),
        (Some(wanted), _) => (names.iter().copied().find(|name| *name == wanted))
            .ok_or_else(|| format!("the peer has no agent `{}`; it has {}", excerpt(wanted), listed())),
    }
}
