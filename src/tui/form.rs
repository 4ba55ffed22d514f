//! A tool's arguments as a form built from its schema, or as raw JSON.

use crossterm::event::{KeyCode, KeyEvent};
use ratatui_textarea::TextArea;
use serde_json::Value;

use super::cursor::Cursor;
use super::input::Input;
use super::keymap::FormCommand;
use crate::config::Peer;
use crate::json::{self, Object};
use crate::schema::{self, Field, Kind};
use crate::session::Spot;

/// What sending the form does.
pub enum Purpose {
    Call {
        peer: Box<Peer>,
        tool: String,
    },
    Probe {
        peer: Box<Peer>,
        tool: String,
    },
    Replay(Spot),
    Approve(Spot),
    /// A paused call goes on with these arguments, or with this in place of its result.
    Resume(Spot),
    Result(Spot),
    /// The same, with the message that the fields make up.
    Draft(Box<Purpose>),
}

pub struct Entry {
    pub field: Field,
    pub input: Input,
    /// The value that it began with, which is sent as it is unless the text is changed.
    original: Option<Value>,
    pub problem: Option<String>,
}

pub struct Form {
    pub title: String,
    /// What sending it may do.
    pub warning: Option<String>,
    pub purpose: Purpose,
    pub entries: Vec<Entry>,
    pub cursor: Cursor,
    pub raw: Option<TextArea<'static>>,
    /// What is wrong, where no one field is to blame.
    pub problem: Option<String>,
    /// Arguments that the schema refused, which may be sent regardless if asked for again.
    pub refused: Option<Object>,
    schema: Value,
}

impl Entry {
    fn new(field: Field, original: Option<Value>) -> Entry {
        Entry { field, input: Input::new(&original.as_ref().map(text_of).unwrap_or_default()), original, problem: None }
    }

    /// An empty field is left out.
    fn value(&self) -> Result<Option<Value>, String> {
        match (self.input.text(), &self.original) {
            (text, Some(original)) if text == text_of(original) => Ok(Some(original.clone())),
            (text, _) if text.is_empty() => Ok(None),
            (text, _) => self.field.kind.read(&text).map(Some),
        }
    }

    /// Moves to the next or the previous of its choices, of which "nothing" is one.
    fn cycle(&mut self, is_forward: bool) -> bool {
        let options: Vec<String> = self.field.kind.options().iter().map(text_of).chain([String::new()]).collect();
        let at = options.iter().position(|option| *option == self.input.text()).unwrap_or(options.len() - 1);
        let step = if is_forward { 1 } else { options.len() - 1 };
        if options.len() > 1 {
            self.input = Input::new(&options[(at + step) % options.len()]);
        }
        options.len() > 1
    }
}

impl Form {
    pub fn new(title: String, purpose: Purpose, schema: Value, arguments: Object) -> Form {
        let (entries, cursor) = (Vec::new(), Cursor::default());
        let mut form =
            Form { title, warning: None, purpose, entries, cursor, raw: None, problem: None, refused: None, schema };
        form.fill(arguments);
        form
    }

    fn fill(&mut self, mut arguments: Object) {
        let known = schema::fields(&self.schema).into_iter().map(|field| (arguments.shift_remove(&field.name), field));
        self.entries = known.map(|(value, field)| Entry::new(field, value)).collect();
        // Arguments that the schema does not name keep the type that they have.
        for (name, value) in arguments {
            let field =
                Field { name, kind: Kind::like(&value), is_required: false, description: String::new(), default: None };
            self.entries.push(Entry::new(field, Some(value)));
        }
    }

    /// In raw JSON, the keys that move between fields and send them are needed for editing.
    pub fn offers(&self, command: FormCommand) -> bool {
        self.raw.is_none() || !matches!(command, FormCommand::Send | FormCommand::Next | FormCommand::Previous)
    }

    pub fn press(&mut self, key: KeyEvent) {
        if let Some(raw) = &mut self.raw {
            raw.input(key);
        } else if let Some(entry) = self.entries.get_mut(self.cursor.at) {
            let is_cycled =
                matches!(key.code, KeyCode::Left | KeyCode::Right) && entry.cycle(key.code == KeyCode::Right);
            if is_cycled || entry.input.press(key) {
                entry.problem = None;
            }
        }
    }

    pub fn paste(&mut self, text: &str) {
        match (&mut self.raw, self.entries.get_mut(self.cursor.at)) {
            (Some(raw), _) => _ = raw.insert_str(editable(text)),
            (None, Some(entry)) => entry.input.paste(text),
            (None, None) => {}
        }
    }

    pub fn step(&mut self, is_forward: bool) {
        let len = self.entries.len().max(1);
        self.cursor.at = (self.cursor.at + if is_forward { 1 } else { len - 1 }) % len;
    }

    /// The arguments as JSON text, or `None` with the problems marked.
    pub fn json(&mut self) -> Option<String> {
        match &self.raw {
            Some(raw) => Some(raw.lines().join("\n")),
            None => self.read().and_then(|arguments| serde_json::to_string_pretty(&arguments).ok()),
        }
    }

    pub fn set_json(&mut self, text: &str) {
        self.raw = Some(TextArea::from(editable(text).lines()));
        self.read();
    }

    pub fn toggle_raw(&mut self) {
        if self.raw.is_none() {
            self.json().into_iter().for_each(|json| self.set_json(&json));
        } else if let Some(arguments) = self.read() {
            self.raw = None;
            self.fill(arguments);
        }
    }

    /// The arguments, if they pass the schema or the user `insists` on the same ones again.
    pub fn submit(&mut self, insists: bool) -> Option<Object> {
        let arguments = self.read()?;
        let problems = schema::problems(&self.schema, &Value::Object(arguments.clone()));
        if problems.is_empty() || (insists && self.refused.as_ref() == Some(&arguments)) {
            return Some(arguments);
        }
        for (name, problem) in problems.into_iter().rev() {
            match self
                .entries
                .iter()
                .position(|it| Some(&it.field.name) == name.as_ref())
                .filter(|_| self.raw.is_none())
            {
                Some(at) => (self.entries[at].problem, self.cursor.at) = (Some(problem), at),
                None => self.problem = Some(name.map_or(problem.clone(), |name| format!("{name}: {problem}"))),
            }
        }
        self.refused = Some(arguments);
        None
    }

    fn read(&mut self) -> Option<Object> {
        self.problem = None;
        if let Some(raw) = &self.raw {
            return json::parse_object(&raw.lines().join("\n")).map_err(|problem| self.problem = Some(problem)).ok();
        }
        let mut arguments = Object::new();
        for entry in &mut self.entries {
            let value = entry.value();
            entry.problem = value.as_ref().err().cloned();
            arguments.extend(value.ok().flatten().map(|value| (entry.field.name.clone(), value)));
        }
        let wrong = self.entries.iter().position(|entry| entry.problem.is_some());
        self.cursor.at = wrong.unwrap_or(self.cursor.at);
        wrong.is_none().then_some(arguments)
    }
}

pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// JSON text with nothing in it that a terminal would act on, and the same meaning.
fn editable(text: &str) -> String {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    lines.map(|line| json::defuse(&line.replace('\t', "  ")).into_owned()).collect::<Vec<String>>().join("\n")
}
