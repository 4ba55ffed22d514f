//! Checks a playbook's tool names before its first step is sent.

use std::collections::HashMap;

use crate::config::RuleOverrides;
use crate::config::playbook::Step;
use crate::protocol::mcp::Tool;
use crate::runtime::{CacheUse, Runtime};
use crate::util::text::nearest;

/// A step whose tool is not in its peer's list.
#[derive(Debug, thiserror::Error)]
#[error(
    "{location}: step `{step}` calls `{tool}`, which `{peer}` does not list; the nearest is `{nearest}`.\n\
     No step was sent. To call it all the same, add `unlisted = true`."
)]
pub struct UnlistedTool {
    location: String,
    step: String,
    tool: String,
    peer: String,
    nearest: String,
}

/// Looks for misspelt tool names. A peer that is down may be up by the time of its step.
pub async fn tools(runtime: &Runtime, steps: impl Iterator<Item = &Step>) -> Result<(), UnlistedTool> {
    let mut catalogs = HashMap::new();
    for step in steps.filter(|step| !step.is_unlisted) {
        let Some(name) = &step.template.tool else { continue };
        if !catalogs.contains_key(&step.peer.name) {
            let once = RuleOverrides { attempts: Some(1), ..step.limits.clone() };
            catalogs.insert(&step.peer.name, runtime.tools(step.peer.clone(), &once, CacheUse::Allow).await.ok());
        }
        let Some(catalog) = catalogs[&step.peer.name].as_ref().filter(|catalog| catalog.find(name).is_none()) else {
            continue;
        };
        if let Some(near) = nearest(name, catalog.tools.iter().map(Tool::name)) {
            return Err(UnlistedTool {
                location: step.location.clone(),
                step: step.id.clone(),
                tool: name.clone(),
                peer: step.peer.name.clone(),
                nearest: near.into(),
            });
        }
    }
    Ok(())
}
