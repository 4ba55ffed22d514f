//! A server's tools, gathered page by page.

use std::collections::HashSet;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::call::Claims;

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

    /// What its annotations claim. A tool without any counts as a destructive write.
    pub fn claims(&self) -> Claims {
        claims(&self.0["annotations"])
    }
}

fn claims(hints: &Value) -> Claims {
    Claims {
        read_only: hints["readOnlyHint"] == true,
        additive: hints["destructiveHint"] == false,
        idempotent: hints["idempotentHint"] == true,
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
    /// What was wrong with the paging.
    pub warning: Option<String>,
    /// What an agent's card says beside its skills, as labels and lines. A server has none.
    pub facts: Vec<(&'static str, String)>,
    cursors: HashSet<String>,
    names: HashSet<String>,
}

impl Catalog {
    pub const MAX_PAGES: usize = 1_000;

    pub fn find(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.name() == name)
    }

    /// What each tool claims of itself in the result of one `tools/list`.
    pub fn claims_on(page: &RawValue) -> Vec<(Box<str>, Claims)> {
        #[derive(Deserialize)]
        struct Page {
            tools: Vec<Annotated>,
        }
        #[derive(Deserialize)]
        struct Annotated {
            name: Box<str>,
            #[serde(default)]
            annotations: Value,
        }
        let tools = serde_json::from_str::<Page>(page.get()).map(|page| page.tools).unwrap_or_default();
        tools.into_iter().map(|tool| (tool.name, claims(&tool.annotations))).collect()
    }

    /// Adds the result of one `tools/list`, and returns the cursor to ask with next.
    pub fn add_page(&mut self, mut page: Value) -> Option<String> {
        let is_first = self.cursors.is_empty();
        self.is_public = page["cacheScope"] == "public" && (is_first || self.is_public);
        let ttl = page["ttlMs"].as_f64().map(|millis| Duration::from_millis(millis as u64));
        self.ttl = self.ttl.into_iter().chain(ttl).min();
        if let Some(Value::Array(definitions)) = page.get_mut("tools").map(Value::take) {
            let tools = definitions.into_iter().filter_map(Tool::new);
            self.tools.extend(tools.filter(|tool| self.names.insert(tool.name().to_owned())));
        }

        let cursor = page["nextCursor"].as_str()?.to_owned();
        if !self.cursors.insert(cursor.clone()) {
            // To some servers an empty cursor means "done", and then asking with it starts over.
            self.warning =
                (!cursor.is_empty()).then(|| "its tool list repeats a cursor, so paging stopped there".into());
            return None;
        }
        if self.cursors.len() >= Catalog::MAX_PAGES {
            self.warning =
                Some(format!("its tool list is over the limit of {} pages, and was cut", Catalog::MAX_PAGES));
            return None;
        }
        Some(cursor)
    }
}
