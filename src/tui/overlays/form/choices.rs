//! The values that a form's field is picked from, with their titles.

use serde_json::Value;

use crate::tui::widgets::cursor::Step;
use crate::util::schema::{ArgumentType, Field};

#[derive(Default)]
pub struct Choices {
    /// Each value, and its title.
    pub all: Vec<(Value, String)>,
    /// Whether the field is an array of these values.
    pub is_multiple: bool,
    /// The index of the checkbox that the space key toggles.
    pub at: usize,
}

impl Choices {
    pub fn of(root: &Value, field: &Field) -> Choices {
        let property = &root["properties"][&field.name];
        let several = ArgumentType::of(root, &property["items"]).choices;
        let is_multiple = field.kind.name() == "array" && field.kind.choices.is_empty() && !several.is_empty();
        let (values, schema) =
            if is_multiple { (several, &property["items"]) } else { (field.kind.options(), property) };
        let titled = |(at, value): (usize, Value)| {
            // Branches are in the order of their values, unless some have none.
            let branches = ["oneOf", "anyOf"].into_iter().filter_map(|word| schema[word].as_array());
            let branch = branches.flat_map(|all| all.iter().skip(at).take(2)).find(|branch| branch["const"] == value);
            let title = branch.map_or(&schema["enumNames"][at], |branch| &branch["title"]);
            let title = title.as_str().map_or_else(|| text_of(&value), str::to_owned);
            (value, title)
        };
        Choices { all: values.into_iter().enumerate().map(titled).collect(), is_multiple, at: 0 }
    }

    /// The title of the value with this text, unless the title is the same as the text.
    pub fn title(&self, text: &str) -> Option<&str> {
        let (_, title) = self.all.iter().find(|(value, _)| text_of(value) == text)?;
        Some(title.as_str()).filter(|title| *title != text)
    }

    /// The text of the next or the previous single choice, of which "nothing" is one.
    pub fn adjacent(&self, text: &str, step: Step) -> Option<String> {
        if self.all.is_empty() || self.is_multiple {
            return None;
        }
        let mut texts: Vec<_> = self.all.iter().map(|(value, _)| text_of(value)).chain([String::new()]).collect();
        let at = texts.iter().position(|known| known == text).unwrap_or(self.all.len());
        Some(texts.swap_remove(step.wrapping(at, texts.len())))
    }

    /// The values that are ticked, or `None` if checkboxes cannot express the text.
    pub fn ticked(&self, text: &str, default: Option<&Value>) -> Option<Vec<Value>> {
        if !self.is_multiple {
            return None;
        }
        let values: Vec<Value> = match text {
            "" => default.and_then(Value::as_array).cloned().unwrap_or_default(),
            _ => serde_json::from_str(text).ok()?,
        };
        values.iter().all(|value| self.all.iter().any(|(known, _)| known == value)).then_some(values)
    }

    pub fn step(&mut self, step: Step) {
        self.at = step.wrapping(self.at, self.all.len());
    }

    /// The field's text once the current box has been ticked, or cleared.
    pub fn toggled(&self, mut ticked: Vec<Value>) -> String {
        let value = &self.all[self.at].0;
        if ticked.contains(value) {
            ticked.retain(|other| other != value);
        } else {
            ticked.push(value.clone());
        }
        Value::from(ticked).to_string()
    }
}

pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
