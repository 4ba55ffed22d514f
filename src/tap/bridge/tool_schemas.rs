//! The schemas that say which arguments a modern request repeats in headers. A client on stdio does not do that.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::message::ClientMessage;
use crate::protocol::mcp::{Catalog, param_headers};

/// How many tools are remembered. A call of any other has no such headers.
const MAX_TOOLS: usize = 10_000;
/// A larger schema is not kept.
const MAX_SCHEMA_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct ToolSchemas {
    /// Each listed tool, with its schema if that asks for a header.
    tools: RefCell<HashMap<String, Option<Value>>>,
    /// The bridge has asked for the list itself, so asking again would show no other tool.
    pub was_listed: Cell<bool>,
}

impl ToolSchemas {
    pub fn add_page(&self, result: &RawValue) {
        let mut tools = self.tools.borrow_mut();
        for tool in Catalog::parse_tools(result) {
            let text = tool.schema().to_string();
            let is_kept = text.len() <= MAX_SCHEMA_BYTES && text.contains(param_headers::KEYWORD);
            if tools.len() < MAX_TOOLS || tools.contains_key(tool.name()) {
                tools.insert(tool.name().to_owned(), is_kept.then(|| tool.schema().clone()));
            }
        }
    }

    pub fn expire(&self) {
        self.tools.take();
        self.was_listed.set(false);
    }

    pub fn needs_list(&self, tool: &str) -> bool {
        !self.was_listed.get() && !self.tools.borrow().contains_key(tool)
    }

    pub fn headers(&self, call: &ClientMessage) -> Vec<(String, String)> {
        let tools = self.tools.borrow();
        let Some(Some(schema)) = tools.get(&call.name) else { return Vec::new() };
        param_headers::headers(schema, &call.arguments()).unwrap_or_default()
    }
}
