//! A server's resources and prompts, and the paging that all its lists share.

use std::collections::HashSet;

use serde_json::Value;

use crate::util::json::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ListKind {
    Resources,
    Templates,
    Prompts,
}

impl ListKind {
    pub fn method(self) -> &'static str {
        match self {
            ListKind::Resources => "resources/list",
            ListKind::Templates => "resources/templates/list",
            ListKind::Prompts => "prompts/list",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            ListKind::Resources => "resource",
            ListKind::Templates => "template",
            ListKind::Prompts => "prompt",
        }
    }

    /// The entries on one page of this kind's list.
    pub fn entries(self, page: &Value) -> impl Iterator<Item = Entry> {
        let field = match self {
            ListKind::Resources => "resources",
            ListKind::Templates => "resourceTemplates",
            ListKind::Prompts => "prompts",
        };
        let entries = page[field].as_array().into_iter().flatten();
        entries
            .map(move |definition| Entry { kind: self, definition: definition.clone() })
            .filter(|entry| !entry.address().is_empty())
    }
}

/// A resource, a template or a prompt, whole, as its server gave it.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub kind: ListKind,
    pub definition: Value,
}

impl Entry {
    /// The entry's URI, URI template or name, by which it is requested.
    pub fn address(&self) -> &str {
        self.text(match self.kind {
            ListKind::Resources => "uri",
            ListKind::Templates => "uriTemplate",
            ListKind::Prompts => "name",
        })
    }

    pub fn text(&self, field: &str) -> &str {
        self.definition[field].as_str().unwrap_or_default()
    }

    pub fn description(&self) -> &str {
        ["description", "title", "name"]
            .map(|field| self.text(field).trim())
            .into_iter()
            .find(|text| !text.is_empty())
            .unwrap_or("")
    }

    /// A prompt's arguments or a template's variables, as the schema of a form.
    pub fn schema(&self) -> Value {
        let arguments = self.definition["arguments"].as_array().into_iter().flatten();
        let fields: Vec<(&str, bool, &Value)> = match self.kind {
            ListKind::Resources => Vec::new(),
            ListKind::Templates => {
                variables(self.address()).map(|(name, is_required)| (name, is_required, &Value::Null)).collect()
            }
            ListKind::Prompts => arguments
                .filter_map(|argument| {
                    Some((argument["name"].as_str()?, argument["required"] == true, &argument["description"]))
                })
                .collect(),
        };
        let property = |description: &Value| serde_json::json!({"type": "string", "description": description.as_str().unwrap_or("")});
        let properties: Object = fields.iter().map(|(name, _, text)| (name.to_string(), property(text))).collect();
        let required: Vec<&str> = fields.iter().filter(|field| field.1).map(|field| field.0).collect();
        serde_json::json!({"type": "object", "properties": properties, "required": required})
    }
}

/// The variables of an RFC 6570 template, and whether each is required. Those of a query are not.
fn variables(template: &str) -> impl Iterator<Item = (&str, bool)> {
    template.split('{').skip(1).filter_map(|rest| rest.split_once('}')).flat_map(|(expression, _)| {
        let names = expression.trim_start_matches(['+', '#', '.', '/', ';', '?', '&']).split(',');
        names.filter_map(|name| name.split([':', '*']).next()).map(|name| (name, !expression.starts_with(['?', '&'])))
    })
}

/// Why a URI template cannot be filled in.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TemplateError {
    #[error("the template needs a value for `{0}`")]
    MissingValue(String),
    #[error("the URI has no variable `{0}`")]
    UnknownVariable(String),
    #[error("the template is not valid: {0}")]
    Invalid(String),
}

/// Fills in an RFC 6570 template.
pub fn expand(template: &str, values: &Object) -> Result<String, TemplateError> {
    if let Some((name, _)) = variables(template).find(|(name, is_required)| *is_required && !values.contains_key(*name))
    {
        return Err(TemplateError::MissingValue(name.into()));
    }
    if let Some(name) = values.keys().find(|given| variables(template).all(|(name, _)| name != *given)) {
        return Err(TemplateError::UnknownVariable(name.clone()));
    }
    let value =
        |value: &Value| stduritemplate::Value::String(value.as_str().map_or_else(|| value.to_string(), Into::into));
    let values = values.iter().map(|(name, given)| (name.clone(), value(given))).collect();
    stduritemplate::expand(template, &values).map_err(|error| TemplateError::Invalid(error.to_string()))
}

#[derive(Clone, Debug, Default)]
pub struct Paging {
    cursors: HashSet<String>,
    /// The fault in the paging, as a predicate of the list, such as "repeats a cursor".
    pub problem: Option<String>,
}

impl Paging {
    const MAX_PAGES: usize = 1_000;

    pub fn is_first(&self) -> bool {
        self.cursors.is_empty()
    }

    /// The cursor to ask with after this page.
    pub fn next(&mut self, page: &Value) -> Option<String> {
        let cursor = page["nextCursor"].as_str()?.to_owned();
        if !self.cursors.insert(cursor.clone()) {
            // To some servers an empty cursor means "done", and then asking with it starts over.
            self.problem = (!cursor.is_empty()).then(|| "repeats a cursor, so paging stopped there".into());
            return None;
        }
        if self.cursors.len() >= Paging::MAX_PAGES {
            self.problem = Some(format!("is over the limit of {} pages, and was cut", Paging::MAX_PAGES));
            return None;
        }
        Some(cursor)
    }
}
