//! The arguments that a tool wants repeated in HTTP headers, as its schema says with `x-mcp-header`.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use crate::util::text::excerpt;

pub const KEYWORD: &str = "x-mcp-header";
pub const PREFIX: &str = "mcp-param-";

/// A schema breaks the rules for one header.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its {KEYWORD} {header} {flaw}")]
pub struct InvalidHeader {
    header: String,
    flaw: Flaw,
}

/// The rule that is broken.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Flaw {
    #[error("is not a header's name")]
    Name,
    #[error("is on something that `properties` alone does not lead to")]
    Place,
    #[error("is on an argument that is not a string, an integer or a boolean")]
    Type,
    #[error("is given twice")]
    Duplicate,
}

/// A header's name, and the path of its argument.
type HeaderBinding<'a> = (String, Vec<&'a str>);

/// Any text as a header's value: as it is where that is safe, and otherwise in MCP's wrapper.
pub fn header_text(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    if is_plain && !(text.starts_with("=?base64?") && text.ends_with("?=")) {
        return text.to_owned();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
}

/// The headers for these arguments, or how the schema breaks the rules for them.
pub fn headers(schema: &Value, arguments: &Value) -> Result<Vec<(String, String)>, InvalidHeader> {
    let mut bindings = Vec::new();
    gather(schema, Some(Vec::new()), &mut bindings)?;
    let header = |(name, path): HeaderBinding<'_>| {
        let text = match path.into_iter().try_fold(arguments, |value, step| value.get(step))? {
            Value::String(text) => header_text(text),
            Value::Bool(flag) => flag.to_string(),
            // To JSON Schema, 7.0 and 7e0 are integers too.
            Value::Number(number) => {
                number.as_i64().map_or_else(|| Some(number.as_f64()?.to_string()), |whole| Some(whole.to_string()))?
            }
            _ => return None,
        };
        Some((format!("{PREFIX}{name}"), text))
    };
    Ok(bindings.into_iter().filter_map(header).collect())
}

/// `path` leads to `schema` through `properties` alone, if any does.
fn gather<'a>(
    schema: &'a Value,
    path: Option<Vec<&'a str>>,
    bindings: &mut Vec<HeaderBinding<'a>>,
) -> Result<(), InvalidHeader> {
    if let Some(list) = schema.as_array() {
        return list.iter().try_for_each(|inner| gather(inner, None, bindings));
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let fields = || value.as_object().into_iter().flatten();
        match keyword.as_str() {
            KEYWORD => bindings.push(check(schema, value, path.clone(), bindings)?),
            "properties" => fields().try_for_each(|(name, inner)| {
                gather(inner, path.as_ref().map(|path| [path.as_slice(), &[name.as_str()]].concat()), bindings)
            })?,
            "$defs" | "definitions" | "patternProperties" | "dependentSchemas" => {
                fields().try_for_each(|(_, inner)| gather(inner, None, bindings))?;
            }
            "const" | "default" | "enum" | "examples" => {}
            _ => gather(value, None, bindings)?,
        }
    }
    Ok(())
}

fn check<'a>(
    schema: &Value,
    name: &Value,
    path: Option<Vec<&'a str>>,
    earlier: &[HeaderBinding<'_>],
) -> Result<HeaderBinding<'a>, InvalidHeader> {
    let refuse = |flaw| Err(InvalidHeader { header: excerpt(&name.to_string()), flaw });
    let is_token = |name: &&str| reqwest::header::HeaderName::from_bytes(name.as_bytes()).is_ok();
    let Some(name) = name.as_str().filter(is_token).map(str::to_ascii_lowercase) else {
        return refuse(Flaw::Name);
    };
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let mut types = types.iter().filter(|kind| *kind != "null").peekable();
    let is_plain =
        types.peek().is_some() && types.all(|kind| matches!(kind.as_str(), Some("string" | "integer" | "boolean")));
    match path.filter(|path| !path.is_empty()) {
        None => refuse(Flaw::Place),
        Some(_) if !is_plain => refuse(Flaw::Type),
        Some(_) if earlier.iter().any(|(other, _)| *other == name) => refuse(Flaw::Duplicate),
        Some(path) => Ok((name, path)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_plain_argument_that_is_given_becomes_a_header() {
        let marked = |kind: &str, name: &str| json!({"type": kind, KEYWORD: name});
        let schema = json!({"properties": {
            "to": {"properties": {"depot": marked("string", "Depot")}},
            "n": marked("integer", "N"), "rush": marked("boolean", "Rush"), "note": marked("string", "Note"),
            KEYWORD: {"type": "string", "default": {KEYWORD: 1}},
        }});
        let arguments = serde_json::from_str(r#"{"to": {"depot": "Zürich"}, "n": 7.0, "rush": false, "note": null}"#);
        let sent = headers(&schema, &arguments.unwrap()).unwrap();
        let sent: Vec<String> = sent.iter().map(|(name, value)| format!("{name}: {value}")).collect();
        assert_eq!(sent, ["mcp-param-depot: =?base64?WsO8cmljaA==?=", "mcp-param-n: 7", "mcp-param-rush: false"]);
    }

    #[test]
    fn a_schema_that_breaks_a_rule_is_refused() {
        let text = |name: &str| json!({"type": "string", KEYWORD: name});
        for (properties, problem) in [
            (json!({"a": text("")}), "not a header's name"),
            (json!({"a": text("A b")}), "not a header's name"),
            (json!({"a": text("A"), "b": text("a")}), "twice"),
            (json!({"a": {"type": "number", KEYWORD: "A"}}), "not a string"),
            (json!({"a": {"items": text("A")}}), "does not lead to"),
            (json!({"a": {"anyOf": [{"properties": {"b": text("B")}}]}}), "does not lead to"),
        ] {
            let refusal = headers(&json!({"properties": properties}), &json!({})).unwrap_err().to_string();
            assert!(refusal.contains(problem), "{refusal}");
        }
    }
}
