//! A server's tools, gathered page by page.

use std::collections::HashSet;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::param_headers;
use super::resources::Paging;
use crate::config::ListedServer;
use crate::engine::Claims;
use crate::util::json::parse_bounded;

/// A tool's definition, whole, as its server gave it.
#[derive(Clone, Debug)]
pub struct Tool(Value);

impl Tool {
    pub fn new(definition: Value) -> Option<Tool> {
        definition["name"].is_string().then_some(Tool(definition))
    }

    pub fn definition(&self) -> &Value {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0["name"].as_str().unwrap_or_default()
    }

    pub fn description(&self) -> &str {
        self.0["description"].as_str().or(self.0["title"].as_str()).unwrap_or_default().trim()
    }

    pub fn schema(&self) -> &Value {
        &self.0["inputSchema"]
    }

    /// The claims in the tool's annotations. A tool without annotations counts as a destructive write.
    pub fn claims(&self) -> Claims {
        claims(&self.0["annotations"])
    }

    /// Whether the tool runs only as a task, and whether it can run as a task at all. Only the core design says so.
    pub fn task_support(&self) -> (bool, bool) {
        let support = &self.0["execution"]["taskSupport"];
        (support == "required", support == "required" || support == "optional")
    }

    /// Why a client must not call the tool over HTTP, if it must not.
    pub fn header_problem(&self) -> Option<String> {
        param_headers::headers(self.schema(), &Value::Null).err().map(|problem| problem.to_string())
    }
}

fn claims(hints: &Value) -> Claims {
    Claims {
        read_only: hints["readOnlyHint"] == true,
        additive: hints["destructiveHint"] == false,
        idempotent: hints["idempotentHint"] == true,
        writes: hints["readOnlyHint"] == false || hints["destructiveHint"] == true,
        ..Claims::default()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub tools: Vec<Tool>,
    /// How long the shortest-lived page may be kept. `None` if no page said.
    pub ttl: Option<Duration>,
    /// Whether every page may be shared between sets of credentials.
    pub is_public: bool,
    pub paging: Paging,
    /// The server reads `params.idempotencyKey`.
    pub reads_key_field: bool,
    /// The tools that were taken out, each with the reason.
    pub dropped: Vec<(String, String)>,
    /// An A2A peer's card apart from its skills, as labels and lines. An MCP server has none.
    pub card_summary: Vec<(&'static str, String)>,
    /// The name in the server's `serverInfo`.
    pub server_name: Option<Box<str>>,
    names: HashSet<String>,
}

impl ListedServer for Catalog {
    fn name(&self) -> Option<&str> {
        self.server_name.as_deref()
    }

    fn definition(&self, tool: &str) -> Option<&Value> {
        self.find(tool).map(Tool::definition)
    }
}

impl Catalog {
    pub fn find(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.name() == name)
    }

    /// The tools in the result of one `tools/list`.
    pub fn parse_tools(page: &RawValue) -> Vec<Tool> {
        #[derive(Deserialize)]
        struct Page {
            tools: Vec<Value>,
        }
        let tools = parse_bounded::<Page>(page.get()).map(|page| page.tools).unwrap_or_default();
        tools.into_iter().filter_map(Tool::new).collect()
    }

    /// Takes out the tools that cannot be called over HTTP in the modern generation.
    pub fn drop_invalid_tools(&mut self) {
        self.tools.retain(|tool| {
            let Some(problem) = tool.header_problem() else { return true };
            self.dropped.push((tool.name().to_owned(), problem));
            false
        });
    }

    /// Adds the result of one `tools/list`, and returns the cursor to ask with next.
    pub fn add_page(&mut self, mut page: Value) -> Option<String> {
        let is_first = self.paging.is_first();
        self.is_public = page["cacheScope"] == "public" && (is_first || self.is_public);
        let ttl = page["ttlMs"].as_f64().map(|millis| Duration::from_millis(millis as u64));
        self.ttl = self.ttl.into_iter().chain(ttl).min();
        if let Some(Value::Array(definitions)) = page.get_mut("tools").map(Value::take) {
            let tools = definitions.into_iter().filter_map(Tool::new);
            self.tools.extend(tools.filter(|tool| self.names.insert(tool.name().to_owned())));
        }
        self.paging.next(&page)
    }
}
