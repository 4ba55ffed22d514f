//! One catalog of every peer's tools, every A2A peer, and indoubt's own two tools.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::setup::Setup;
use crate::config::{LlmApi, RuleOverrides, ToolRules};
use crate::engine::Claims;
use crate::protocol::a2a::{Card, SEND_NAME};
use crate::protocol::llm::{ToolNames, ToolSpec};
use crate::protocol::mcp::{Catalog, Tool, key};
use crate::runtime::{CacheUse, Connection, Error, Runtime};
use crate::session::message_schema;
use crate::util::text::{duration, plural};

pub const VERDICT: &str = "indoubt__verdict";
pub const VERIFY: &str = "indoubt__verify";
/// How long a peer may keep the conversation from starting.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_OPENAI_TOOLS: usize = 128;

#[derive(Default)]
pub struct ToolRegistry {
    pub specs: Vec<ToolSpec>,
    /// The target of each of `specs`, in the same order.
    targets: Vec<Target>,
    /// Messages for the user, such as which peers are down.
    pub notices: Vec<String>,
}

pub enum Target {
    Peer(Box<RemoteTool>),
    Builtin(Builtin),
}

/// One of indoubt's own tools.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Builtin {
    Verdict,
    Verify,
}

/// A server's tool, or an A2A peer.
pub struct RemoteTool {
    pub connection: Rc<Connection>,
    pub peer: String,
    pub tool: Tool,
    pub rules: ToolRules,
    /// A server's tools, as they were offered.
    pub catalog: Option<Rc<Catalog>>,
}

impl RemoteTool {
    pub fn is_write(&self) -> bool {
        self.rules.rules.is_write(self.claims())
    }

    pub fn claims(&self) -> Claims {
        let hints = &self.connection.recorder.session().state.hints;
        hints.limit(self.connection.address.identity, self.tool.name(), self.tool.claims())
    }

    pub fn is_a2a(&self) -> bool {
        self.catalog.is_none()
    }

    /// Where the tool takes a key. A read takes none: there, such an argument names some earlier write.
    pub fn key_path(&self, arguments: &Value) -> key::KeyPath {
        if self.is_write() && !self.is_a2a() {
            key::find_path(Some(&self.tool), self.rules.key_arg.as_deref(), arguments)
        } else {
            key::KeyPath::new()
        }
    }
}

impl ToolRegistry {
    /// Asks every peer at once. A peer that hangs leaves at least half of the budget for the conversation.
    pub async fn gather(runtime: &Runtime, setup: &Setup, budget: Option<Duration>) -> ToolRegistry {
        let timeout = budget.map_or(LIST_TIMEOUT, |budget| LIST_TIMEOUT.min(budget / 2));
        // An LLM writes a tool's arguments and is given its results, and its turns are recorded whole.
        let (withheld, peers): (Vec<_>, Vec<_>) = setup.peers.iter().partition(|peer| peer.withholds());
        let asked = peers.iter().map(|peer| tokio::time::timeout(timeout, remotes_of(runtime, peer)));
        let mut registry = ToolRegistry::default();
        let mut remotes = Vec::new();
        registry.notices.extend(withheld.iter().map(|peer| {
            format!(
                "The peer {} has record = \"hash\", so the model goes without it: its turns are recorded whole.",
                peer.name
            )
        }));
        for (peer, listed) in peers.iter().zip(join_all(asked).await) {
            let cause = match listed {
                Ok(Ok(listed)) => {
                    remotes.extend(listed);
                    continue;
                }
                Ok(Err(Error::Unreachable { cause, .. })) => cause,
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("it did not answer within {}", duration(timeout)),
            };
            registry.notices.push(format!("The peer {} is down, so the model goes without it: {cause}", peer.name));
        }
        if setup.model.api == LlmApi::OpenAi && remotes.len() + 2 > MAX_OPENAI_TOOLS {
            let left = remotes.split_off(MAX_OPENAI_TOOLS - 2);
            registry.notices.push(format!(
                "The API takes {MAX_OPENAI_TOOLS} tools, so the model goes without {}, from {} on. Choose fewer peers.",
                plural(left.len(), "tool"),
                wanted_name(&left[0])
            ));
        }
        registry.register(remotes);
        registry
    }

    fn register(&mut self, remotes: Vec<RemoteTool>) {
        let mut names = ToolNames::default();
        let own =
            [(VERDICT, Builtin::Verdict), (VERIFY, Builtin::Verify)].map(|(name, tool)| (names.assign(name), tool));
        // A name that needs no change is not lost to one that had to be changed.
        let reserved: Vec<Option<String>> = remotes.iter().map(|remote| names.reserve(&wanted_name(remote))).collect();
        for (remote, name) in remotes.into_iter().zip(reserved) {
            let name = name.unwrap_or_else(|| names.assign(&wanted_name(&remote)));
            let mut spec = ToolSpec::new(name, remote.tool.description(), remote.tool.schema());
            spec.hide(&remote.key_path(&Value::Null));
            self.specs.push(spec);
            self.targets.push(Target::Peer(Box::new(remote)));
        }
        let call = json!({"type": "string", "description": "The call's id, as an earlier result gave it."});
        let schema = json!({"properties": {"call": call}, "required": ["call"]});
        for (name, tool) in own {
            let description = match tool {
                Builtin::Verify => {
                    "Finds out whether a tool call with an unknown outcome ran. It never sends it again."
                }
                Builtin::Verdict => {
                    "Tells what is known about an earlier tool call: its state, and how many times it ran."
                }
            };
            self.specs.push(ToolSpec::new(name, description, &schema));
            self.targets.push(Target::Builtin(tool));
        }
    }

    pub fn find(&self, name: &str) -> Option<(&ToolSpec, &Target)> {
        self.specs.iter().zip(&self.targets).find(|(spec, _)| spec.name == name)
    }
}

fn wanted_name(remote: &RemoteTool) -> String {
    format!("{}__{}", remote.peer, remote.tool.name())
}

async fn remotes_of(runtime: &Runtime, peer: &crate::config::Peer) -> Result<Vec<RemoteTool>, Error> {
    let (tools, catalog) = if peer.is_agent() {
        (Vec::from_iter(as_tool(runtime.card(peer.clone(), CacheUse::Allow).await?.card.as_ref())), None)
    } else {
        let catalog = runtime.tools(peer.clone(), &RuleOverrides::default(), CacheUse::Allow).await?;
        (catalog.tools.clone(), Some(catalog))
    };
    let connection = runtime.own_session()?.connection(peer.clone())?;
    let remote = |tool: Tool| {
        // A card is not read back from the recording, and may repeat the credentials that fetched it.
        let masked = serde_json::from_str(&connection.recorder.mask(tool.definition().to_string().as_bytes()));
        let rules = peer.llm_rules(tool.name());
        let tool = masked.ok().and_then(Tool::new)?;
        Some(RemoteTool {
            connection: connection.clone(),
            peer: peer.name.clone(),
            tool,
            rules,
            catalog: catalog.clone(),
        })
    };
    Ok(tools.into_iter().filter_map(remote).collect())
}

/// An A2A peer is one tool, since no skill can be addressed.
fn as_tool(card: Option<&Card>) -> Option<Tool> {
    let mut description = "Sends a message to an agent, and waits for its task.".to_owned();
    if let Some(card) = card {
        description += &format!("\n{}: {}", card.text("name"), card.text("description"));
        description.extend(card.skills().iter().map(|skill| format!("\n- {}: {}", skill.id, skill.description)));
    }
    // An LLM must not be able to send this machine's files.
    let mut schema = card.map_or_else(message_schema, crate::session::message_schema_for);
    schema["properties"].as_object_mut()?.shift_remove("file");
    schema["required"] = json!(["text"]);
    Tool::new(json!({"name": SEND_NAME, "description": description, "inputSchema": schema}))
}
