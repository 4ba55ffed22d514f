//! Reads a tool's result by the patterns of its server's errors.

use serde_json::Value;

use super::ToolResult;
use crate::engine::{Cause, ErrorPattern, Outcome};
use crate::protocol::error_text;
use crate::util::json::parse_bounded;
use crate::util::text::excerpt;

/// No error is this long, so a larger result is not searched.
const MAX_ERROR_BYTES: usize = 256 << 10;

/// The outcome of a result that one of the patterns recognises. `pack` names the rule pack that they are from.
pub fn recognise(patterns: &[ErrorPattern], pack: Option<&str>, result: &str) -> Option<Outcome> {
    if patterns.is_empty() || result.len() > MAX_ERROR_BYTES {
        return None;
    }
    let result = ToolResult::parse(result)?;
    let text = result.error_text();
    let parsed = result.texts().into_iter().filter_map(|text| parse_bounded::<Value>(text).ok());
    let documents: Vec<Value> = parsed.chain(result.structured.clone()).collect();
    let pattern = patterns.iter().find(|pattern| {
        let has_fields = pattern.fields.is_empty() || documents.iter().any(|json| pattern.fields.holds_for(json));
        has_fields && text.contains(&pattern.contains)
    })?;
    let source = pack.map_or("its `errors` rule".into(), |pack| format!("the rule pack {pack}"));
    let reported = format!("the result is an error by {source} ({})", excerpt(&text));
    Some(if pattern.in_doubt || error_text::classify(&text).is_lost_reply() {
        Outcome::lost_behind_peer(&reported)
    } else {
        Outcome::Failure(Cause::permanent(reported))
    })
}
