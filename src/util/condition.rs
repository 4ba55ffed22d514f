//! A test of a JSON object's fields, such as a call's arguments or a tool's result.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::json::select;

/// All parts have to hold. Each field is named by a dotted path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    /// Fields and their values. A list stands for any of its items.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub when: Map<String, Value>,
    /// Fields that have a value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub with: Vec<String>,
    /// Fields that have none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<String>,
}

impl Condition {
    pub fn is_empty(&self) -> bool {
        *self == Condition::default()
    }

    pub fn holds_for(&self, object: &Value) -> bool {
        // Models write null, false or an empty string for an argument that they mean to leave out.
        let has_value =
            |path: &String| select(object, path).is_some_and(|value| !value.is_null() && value != false && value != "");
        let has_wanted_value = |(path, wanted): (&String, &Value)| {
            let choices = wanted.as_array().map_or(std::slice::from_ref(wanted), Vec::as_slice);
            select(object, path).is_some_and(|value| choices.contains(&value))
        };
        self.when.iter().all(has_wanted_value) && self.with.iter().all(has_value) && !self.without.iter().any(has_value)
    }
}
