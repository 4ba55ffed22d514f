//! Whether a server's tools are still as a pack knows them.

use serde_json::Value;

use super::Table;
use crate::config::Verify;
use crate::engine::Contract;

/// Whether a tool has the arguments that a table relies on.
pub(super) fn is_tool_of(table: &Table, tool: &Value) -> bool {
    let has_all = table.arguments.iter().all(|name| has_argument(tool, name));
    // A new argument, such as `append`, could make a repeat count.
    let must_have_no_other = table.rules.contract == Some(Contract::Idempotent);
    let mut own = tool["inputSchema"]["properties"].as_object().into_iter().flatten();
    has_all && (!must_have_no_other || own.all(|(name, _)| table.arguments.contains(name)))
}

/// Whether a tool says that it only reads, takes the rule's arguments, and requires no others.
pub(super) fn is_lookup_of(verify: &Verify, tool: &Value) -> bool {
    let takes_all = verify.arguments_given().all(|(name, is_optional)| is_optional || has_argument(tool, name));
    let mut required = tool["inputSchema"]["required"].as_array().into_iter().flatten();
    tool["annotations"]["readOnlyHint"] == true
        && takes_all
        && required.all(|required| verify.arguments_given().any(|(name, _)| required == name))
}

fn has_argument(tool: &Value, name: &str) -> bool {
    tool["inputSchema"]["properties"].get(name).is_some()
}
