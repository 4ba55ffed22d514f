//! The arguments that a probe sends under a key that went with others.
//!
//! A peer that ignores the key runs them, so an amount or an id is never changed unless the user says so.

use serde_json::Value;

use crate::util::json::Object;
use crate::util::schema;

/// Arguments that hold free text, the least consequential first.
const REMARKS: [&str; 8] = ["note", "notes", "comment", "memo", "description", "reason", "message", "text"];
const MARK: &str = "(indoubt probe)";
const EXTRA: &str = "indoubt_probe";

/// The changed arguments and what was changed, or none and why not.
pub type Change = (Option<Value>, String);

#[derive(Debug, thiserror::Error)]
#[error("the changed arguments equal the others; give a member that differs")]
pub struct NothingChanged;

/// The arguments with the user's `fields` in place of their own.
pub fn given(arguments: &Value, mut fields: Object) -> Result<Change, NothingChanged> {
    fields.retain(|name, value| arguments.get(name) != Some(value));
    if fields.is_empty() {
        return Err(NothingChanged);
    }
    let names: Vec<String> = fields.keys().map(|name| format!("`{name}`")).collect();
    let mut changed = arguments.clone();
    for (name, value) in fields {
        changed[name] = value;
    }
    Ok((Some(changed), format!("{}, as you gave", names.join(", "))))
}

/// Adds a mark to a free-text argument, or else adds an argument. The schema must allow the change, and `is_seen` must
/// confirm that the lookup would still see the effect.
pub fn harmless(schema: &Value, arguments: &Value, is_seen: impl Fn(&Value) -> bool) -> Change {
    let problems = schema::problems(schema, arguments).len();
    let with = |name: &str, value: Value| {
        let mut changed = arguments.clone();
        changed[name] = value;
        (is_seen(&changed) && schema::problems(schema, &changed).len() <= problems).then_some(changed)
    };
    let remark = |name: &str| {
        let text = match arguments.get(name) {
            Some(value) => format!("{} {MARK}", value.as_str()?),
            None => schema["properties"].get(name).map(|_| MARK.to_owned())?,
        };
        Some((with(name, text.into())?, format!("\"{MARK}\" is added to `{name}`")))
    };
    let extra = || {
        let changed = with(EXTRA, true.into()).filter(|changed| changed != arguments)?;
        Some((changed, format!("`{EXTRA}` is added, which the tool may ignore; --changed gives a real change")))
    };
    match REMARKS.into_iter().find_map(remark).or_else(extra) {
        Some((changed, what)) => (Some(changed), what),
        None => (None, "its schema allows no change that is surely harmless; give one with --changed".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_remark_that_nothing_depends_on_is_changed() {
        let arguments = json!({"amount": 40, "memo": "rent"});
        let change = |schema: Value| harmless(&schema, &arguments, |_| true).0;
        assert_eq!(change(json!({})), Some(json!({"amount": 40, "memo": "rent (indoubt probe)"})));
        assert_eq!(change(json!({"properties": {"note": {"type": "string"}}})).unwrap()["note"], MARK);

        let extended = json!({"amount": 40, "memo": "rent", "indoubt_probe": true});
        assert_eq!(harmless(&json!({}), &arguments, |changed| changed["memo"] == "rent").0, Some(extended.clone()));
        let fixed = json!({"amount": {}, "memo": {"enum": ["rent"]}});
        assert_eq!(change(json!({"properties": fixed})), Some(extended));
        assert_eq!(change(json!({"properties": fixed, "additionalProperties": false})), None);
    }
}
