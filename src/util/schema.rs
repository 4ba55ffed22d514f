//! What a tool's JSON Schema says about its arguments. Schemas come from peers, so none is
//! trusted to be well formed, and no `$ref` is ever fetched.

use serde_json::Value;

/// How far `$ref`s and `anyOf`s are followed. A schema may refer to itself.
const MAX_DEPTH: usize = 8;
/// How many choices are followed at each step.
const MAX_BRANCHES: usize = 4;
/// A schema is used for checking only if it has at most this many values, once references are followed to the depth
/// below.
const MAX_EXPANDED_NODES: usize = 200_000;
const MAX_REFERENCES: usize = 20;

/// The types that an argument may have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArgumentType {
    types: Vec<String>,
    /// The only values allowed, if the schema lists them.
    pub choices: Vec<Value>,
}

/// Typed text that is not a value of its argument's type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("must be of type {expected}")]
pub struct TypeMismatch {
    expected: String,
}

/// One argument of a tool.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub kind: ArgumentType,
    pub is_required: bool,
    pub description: String,
    pub default: Option<Value>,
}

impl ArgumentType {
    pub fn of(root: &Value, property: &Value) -> ArgumentType {
        let mut kind = ArgumentType::default();
        kind.gather(root, property, 0);
        kind
    }

    /// The type of a value that no schema describes.
    pub fn of_value(value: &Value) -> ArgumentType {
        let name = match value {
            Value::Null | Value::String(_) => "string",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        ArgumentType { types: vec![name.into()], choices: Vec::new() }
    }

    fn gather(&mut self, root: &Value, schema: &Value, depth: usize) {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
        let choices = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
        self.choices.extend(choices.filter(|choice| !choice.is_null()).cloned());
        for name in list(&schema["type"]).iter().filter_map(Value::as_str) {
            if !self.has(name) {
                self.types.push(name.to_owned());
            }
        }
        if depth >= MAX_DEPTH {
            return;
        }
        let referred = resolve_reference(root, schema);
        let branches =
            ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
        let limit = if depth == 0 { usize::MAX } else { MAX_BRANCHES };
        for inner in referred.into_iter().chain(branches).take(limit) {
            self.gather(root, inner, depth + 2);
        }
    }

    fn has(&self, name: &str) -> bool {
        self.types.iter().any(|known| known == name)
    }

    pub fn takes_text(&self) -> bool {
        self.has("string") || self.types.is_empty()
    }

    /// The values worth cycling through in a form.
    pub fn options(&self) -> Vec<Value> {
        if self.choices.is_empty() && self.has("boolean") && !self.takes_text() {
            return vec![true.into(), false.into()];
        }
        self.choices.clone()
    }

    pub fn name(&self) -> String {
        let types: Vec<&str> = self.types.iter().map(String::as_str).filter(|name| *name != "null").collect();
        if types.is_empty() { "any".into() } else { types.join("|") }
    }

    /// Reads text that a person typed. The value is a string wherever the schema allows one or says nothing.
    pub fn read(&self, text: &str) -> Result<Value, TypeMismatch> {
        let parsed = serde_json::from_str::<Value>(text).ok();
        let fits = |value: &Value| match value {
            Value::Null => self.has("null"),
            Value::Bool(_) => self.has("boolean"),
            Value::Number(number) => self.has("number") || (self.has("integer") && !number.as_str().contains('.')),
            Value::Array(_) => self.has("array"),
            Value::Object(_) => self.has("object"),
            Value::String(_) => false,
        };
        match parsed {
            Some(value) if !value.is_string() && self.choices.contains(&value) => Ok(value),
            Some(value) if !self.takes_text() && fits(&value) => Ok(value),
            _ => {
                if self.takes_text() {
                    Ok(text.into())
                } else {
                    Err(TypeMismatch { expected: self.name() })
                }
            }
        }
    }
}

/// A tool's arguments, the required ones first.
pub fn fields(schema: &Value) -> Vec<Field> {
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|all| all.iter().any(|required| required == name));
    let properties = schema["properties"].as_object().into_iter().flatten();
    let mut fields: Vec<Field> = properties
        .map(|(name, property)| Field {
            name: name.clone(),
            kind: ArgumentType::of(schema, property),
            is_required: is_required(name),
            description: property["description"].as_str().unwrap_or_default().to_owned(),
            default: property.get("default").filter(|default| !default.is_null()).cloned(),
        })
        .collect();
    fields.sort_by_key(|field| !field.is_required);
    fields
}

/// The dotted paths that name no argument. A schema that lists no members at some depth allows any there.
pub fn unknown_paths<'a>(schema: &Value, paths: &'a [String]) -> Vec<&'a str> {
    let is_unknown = |path: &&String| {
        let mut within = schema;
        for name in path.split('.') {
            let Some(members) = within["properties"].as_object().filter(|members| !members.is_empty()) else {
                return false;
            };
            let Some(member) = members.get(name) else { return true };
            within = member;
        }
        false
    };
    paths.iter().filter(is_unknown).map(String::as_str).collect()
}

pub struct Validator(jsonschema::Validator);

impl Validator {
    /// Returns `None` for a schema that is broken, or whose references expand beyond the limit.
    pub fn new(schema: &Value) -> Option<Validator> {
        let mut room = MAX_EXPANDED_NODES;
        expand(schema, schema, 0, &mut room)?;
        jsonschema::options().offline().build(schema).ok().map(Validator)
    }

    /// The first problem with a value. The message does not quote the value, which may be large or private.
    pub fn problem(&self, value: &Value) -> Option<String> {
        let error = self.0.validate(value).err()?;
        let place = Some(error.instance_path().as_str()).filter(|path| !path.is_empty()).unwrap_or("it");
        Some(crate::util::text::truncate(&error.masked_with(place).to_string(), 200))
    }
}

fn resolve_reference<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

/// Walks a schema with its references followed, for as long as there is `room`.
fn expand(root: &Value, schema: &Value, references: usize, room: &mut usize) -> Option<()> {
    *room = room.checked_sub(1)?;
    if references < MAX_REFERENCES
        && let Some(referred) = resolve_reference(root, schema)
    {
        expand(root, referred, references + 1, room)?;
    }
    let fields =
        schema.as_object().into_iter().flatten().filter(|(name, _)| !["$defs", "definitions"].contains(&name.as_str()));
    let mut inner = fields.map(|(_, inner)| inner).chain(schema.as_array().into_iter().flatten());
    inner.try_for_each(|inner| expand(root, inner, references, room))
}

/// How an argument fails its schema.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("is required")]
    Missing,
    #[error("{0}")]
    Invalid(String),
}

/// The problems with some arguments, each with the name of its argument if it has one. A schema that cannot be compiled
/// finds none.
pub fn problems(schema: &Value, arguments: &Value) -> Vec<(Option<String>, Violation)> {
    let Some(Validator(validator)) = Validator::new(schema) else { return Vec::new() };
    let describe = |error: jsonschema::ValidationError<'_>| match error.kind() {
        jsonschema::error::ValidationErrorKind::Required { property } if error.instance_path().is_empty() => {
            (property.as_str().map(str::to_owned), Violation::Missing)
        }
        _ => {
            let name = error.instance_path().as_str().split('/').nth(1);
            (name.map(|name| name.replace("~1", "/").replace("~0", "~")), Violation::Invalid(error.to_string()))
        }
    };
    validator.iter_errors(arguments).take(32).map(describe).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_is_typed_by_the_schema_and_is_otherwise_a_string() {
        let root = json!({"$defs": {"n": {"type": "integer"}, "loop": {"$ref": "#/$defs/loop"}}});
        let read = |property: Value, text: &str| {
            ArgumentType::of(&root, &property).read(text).map_err(|error| error.to_string())
        };
        assert_eq!(read(json!({"type": "string"}), "007"), Ok(json!("007")));
        assert_eq!(read(Value::Null, "true"), Ok(json!("true")));
        assert_eq!(read(json!({"anyOf": [{"$ref": "#/$defs/n"}, {"type": "null"}]}), "7"), Ok(json!(7)));
        assert_eq!(read(json!({"enum": [1, 2]}), "2"), Ok(json!(2)));
        assert_eq!(read(json!({"$ref": "#/$defs/loop"}), "7"), Ok(json!("7")));
        assert_eq!(read(json!({"type": "integer"}), "9007199254740993").unwrap().to_string(), "9007199254740993");
        assert_eq!(read(json!({"type": "integer"}), "1.5"), Err("must be of type integer".into()));
    }

    #[test]
    fn a_problem_names_its_argument() {
        let schema = json!({"properties": {"n": {"minimum": 1}}, "required": ["order"]});
        let names: Vec<_> = problems(&schema, &json!({"n": 0})).into_iter().map(|(name, _)| name.unwrap()).collect();
        assert!(names.contains(&"n".to_owned()));
        assert!(names.contains(&"order".to_owned()));
    }
}
