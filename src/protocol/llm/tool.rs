//! Tools under names and schemas that both APIs accept. One invalid tool fails the whole request.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::util::json::{Object, digest};

const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 8 << 10;
/// How deep the choices at the top of a schema are followed. A schema may refer to itself.
const MAX_DEPTH: usize = 4;
const MAX_BRANCHES: usize = 256;
const CHOICES: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// A tool as a model sees it.
#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub schema: Value,
    /// The arguments that have another name here, each with its real one.
    renamed: Vec<(String, String)>,
}

/// Hands out names, no two alike.
#[derive(Default)]
pub struct ToolNames(HashSet<String>);

impl ToolNames {
    /// Takes the name itself if it fits and is free.
    pub fn reserve(&mut self, wanted: &str) -> Option<String> {
        (sanitize_name(wanted) == wanted && self.0.insert(wanted.to_owned())).then(|| wanted.to_owned())
    }

    /// The nearest name that fits. Where that loses something or is taken, it ends in a hash.
    pub fn assign(&mut self, wanted: &str) -> String {
        let plain = sanitize_name(wanted);
        let stem = &plain[..plain.len().min(MAX_NAME_BYTES - 7)];
        let hashed = (0u64..).map(|salt| format!("{stem}_{:.6}", String::from(digest(&json!([wanted, salt])))));
        let whole = (wanted.chars().count() <= MAX_NAME_BYTES).then(|| plain.clone());
        whole.into_iter().chain(hashed).find(|name| self.0.insert(name.clone())).unwrap_or_default()
    }
}

pub(super) fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '-'
}

/// A name with only the characters, and no more than the length, that both APIs allow.
pub(super) fn sanitize_name(name: &str) -> String {
    let plain = name.chars().take(MAX_NAME_BYTES).map(|character| if is_plain(character) { character } else { '_' });
    if name.is_empty() { "_".into() } else { plain.collect() }
}

impl ToolSpec {
    pub fn new(name: String, description: &str, schema: &Value) -> ToolSpec {
        let description = description[..description.floor_char_boundary(MAX_DESCRIPTION_BYTES)].to_owned();
        let mut spec = ToolSpec { name, description, schema: flatten(schema), renamed: Vec::new() };
        let root = spec.schema.clone();
        normalize_schema(&mut spec.schema, &root);
        spec.drop_what_is_invalid();
        spec.rename_arguments();
        spec
    }

    /// Takes out an argument that is not the model's to give.
    pub fn hide(&mut self, path: &[String]) {
        let Some((name, parents)) = path.split_last() else { return };
        let inner = |schema, name| Value::get_mut(schema, "properties")?.get_mut(name);
        let Some(holder) = parents.iter().try_fold(&mut self.schema, inner) else { return };
        if let Some(Value::Object(properties)) = holder.get_mut("properties") {
            properties.shift_remove(name);
        }
        if let Some(Value::Array(required)) = holder.get_mut("required") {
            required.retain(|entry| entry != name);
        }
    }

    /// A model's arguments under the names that the tool knows.
    pub fn restore(&self, arguments: Object) -> Object {
        let real = |name: &String| self.renamed.iter().find(|(alias, _)| alias == name).map(|(_, real)| real.clone());
        arguments.into_iter().map(|(name, value)| (real(&name).unwrap_or(name), value)).collect()
    }

    /// A property that is no valid JSON Schema keeps only its description. Its server still checks it.
    fn drop_what_is_invalid(&mut self) {
        let is_valid = jsonschema::draft202012::meta::is_valid;
        if is_valid(&self.schema) {
            return;
        }
        let Value::Object(fields) = &mut self.schema else { return };
        let groups =
            fields.iter_mut().filter(|(name, _)| ["properties", "$defs", "definitions"].contains(&name.as_str()));
        for inner in groups.filter_map(|(_, group)| group.as_object_mut()).flat_map(Object::values_mut) {
            if !is_valid(inner) {
                *inner = inner["description"].as_str().map_or(json!({}), |text| json!({"description": text}));
            }
        }
        fields.retain(|name, value| is_valid(&json!({name: value})));
    }

    fn rename_arguments(&mut self) {
        let fits = |name: &str| sanitize_name(name) == name.replace('.', "_");
        let Value::Object(properties) = self.schema["properties"].take() else { return };
        let mut names = ToolNames(properties.keys().filter(|name| fits(name)).cloned().collect());
        let mut rename = |name: String| {
            if fits(&name) {
                return name;
            }
            let alias = names.assign(&name);
            self.renamed.push((alias.clone(), name));
            alias
        };
        self.schema["properties"] =
            Object::from_iter(properties.into_iter().map(|(name, property)| (rename(name), property))).into();
        for name in self.schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some((alias, _)) = self.renamed.iter().find(|(_, real)| name == real) {
                *name = alias.as_str().into();
            }
        }
    }
}

/// The top of a schema has to be a plain object, so the properties of its choices are pooled.
fn flatten(schema: &Value) -> Value {
    let mut properties = Object::new();
    let mut required = Vec::new();
    let mut branches = vec![(schema, true, 0)];
    for index in 0..MAX_BRANCHES {
        let Some((branch, always_holds, depth)) = branches.get(index).copied() else { break };
        for (name, property) in branch["properties"].as_object().into_iter().flatten() {
            match properties.get_mut(name) {
                Some(known) if known != property && !always_holds => *known = any_of(known.take(), property),
                Some(_) => {}
                None => {
                    properties.insert(name.clone(), property.clone());
                }
            }
        }
        for name in branch["required"].as_array().into_iter().flatten() {
            if always_holds && name.is_string() && !required.contains(name) {
                required.push(name.clone());
            }
        }
        let referred = branch["$ref"].as_str().and_then(|path| schema.pointer(path.strip_prefix('#')?));
        let choices = CHOICES.into_iter().flat_map(|word| {
            branch[word].as_array().into_iter().flatten().map(move |inner| (inner, always_holds && word == "allOf"))
        });
        let inner = referred.map(|inner| (inner, always_holds)).into_iter().chain(choices);
        if depth < MAX_DEPTH {
            branches.extend(inner.map(|(inner, holds)| (inner, holds, depth + 1)));
        }
    }
    let mut flat = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        flat["required"] = required.into();
    }
    let is_pooled = branches.len() > 1;
    for name in ["description", "$defs", "definitions", "patternProperties", "additionalProperties"] {
        if is_pooled && name == "additionalProperties" {
            continue;
        }
        if let Some(value) = schema.get(name) {
            flat[name] = value.clone();
        }
    }
    flat
}

fn any_of(mut known: Value, other: &Value) -> Value {
    match known
        .as_object_mut()
        .filter(|fields| fields.len() == 1)
        .and_then(|fields| fields.get_mut("anyOf")?.as_array_mut())
    {
        Some(choices) => choices.push(other.clone()),
        None => known = json!({"anyOf": [known, other]}),
    }
    known
}

/// Rewrites what older drafts allow, and what the APIs refuse although it is valid. The parser
/// of JSON has already limited the depth.
fn normalize_schema(schema: &mut Value, root: &Value) {
    let Value::Object(fields) = schema else { return };
    fields.retain(|name, value| match name.as_str() {
        "$schema" | "$id" => false,
        "$ref" => value.as_str().and_then(|path| root.pointer(path.strip_prefix('#')?)).is_some(),
        "required" => value.is_array(),
        "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        _ => true,
    });
    if let Some(tuple) = fields.get_mut("items").filter(|items| items.is_array()) {
        *tuple = json!({"anyOf": tuple.take()});
    }
    let kind = fields.get("type").unwrap_or(&Value::Null);
    if kind == "array" || kind.as_array().is_some_and(|kinds| kinds.iter().any(|kind| kind == "array")) {
        fields.entry("items").or_insert(json!({}));
    }
    for (name, value) in fields {
        match (name.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(group)) => {
                for inner in group.values_mut() {
                    normalize_schema(inner, root);
                }
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(group)) => {
                for inner in group {
                    normalize_schema(inner, root);
                }
            }
            ("items" | "additionalProperties" | "not", inner) => normalize_schema(inner, root),
            _ => {}
        }
    }
}
