//! Arguments or an answer, as a form built from a schema or as raw JSON.

pub mod choices;
pub mod draw;

use std::time::Instant;

use crossterm::event::{KeyCode, KeyEvent};
use ratatui_textarea::TextArea;
use serde_json::Value;

use crate::config::Peer;
use crate::protocol::mcp::elicitation::InputRequest;
use crate::protocol::mcp::resources;
use crate::session::CallRef;
use crate::tui::keymap::FormCommand;
use crate::tui::question::QuestionRef;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::document::Document;
use crate::tui::widgets::input::Input;
use crate::tui::worker::reply::{LoginPage, PartialArgument};
use crate::util::json::{self, Object};
use crate::util::schema::{self, ArgumentType, Field};
use choices::Choices;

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
    Replay(CallRef),
    Approve(CallRef),
    /// A paused call goes on with these arguments, or with this in place of its result.
    Resume(CallRef),
    Result(CallRef),
    /// The same, with the message that the fields make up.
    Draft(Box<Purpose>),
    /// Reads what a template names, or gets a prompt.
    Fetch {
        peer: Box<Peer>,
        entry: resources::Entry,
    },
    /// Reads any URI.
    Read(Box<Peer>),
    Answer(QuestionRef, InputRequest),
    /// Ends a visit to a login page with the address that the browser came to.
    Login(LoginPage),
}

pub struct FormField {
    pub field: Field,
    /// What it is called on screen.
    pub label: String,
    pub input: Input,
    pub choices: Choices,
    pub suggestions: Vec<String>,
    /// What the suggestions were asked for.
    completed: Option<PartialArgument>,
    /// The value that it began with, which is sent as it is unless the text is changed.
    original: Option<Value>,
    pub problem: Option<String>,
}

pub struct Form {
    pub title: String,
    /// What is asked, above the fields.
    pub intro: Option<Document>,
    /// What sending it may do.
    pub warning: Option<String>,
    pub purpose: Purpose,
    pub fields: Vec<FormField>,
    pub cursor: Cursor,
    pub raw: Option<TextArea<'static>>,
    /// What is wrong, where no one field is to blame.
    pub problem: Option<String>,
    /// Arguments that the schema refused, which may be sent regardless if asked for again.
    pub refused: Option<Object>,
    /// Whether its fields get suggestions.
    pub has_suggestions: bool,
    pub has_model: bool,
    /// When it opened by itself, until a key shows that it has been seen.
    pub opened_at: Option<Instant>,
    schema: Value,
}

impl FormField {
    fn new(schema: &Value, field: Field, original: Option<Value>) -> FormField {
        let (choices, input) = (Choices::of(schema, &field), original.as_ref().map(text_of).unwrap_or_default());
        let (label, input) = (field.name.clone(), Input::new(&input));
        FormField { field, label, input, choices, suggestions: Vec::new(), completed: None, original, problem: None }
    }

    /// An empty field is left out.
    fn value(&self) -> Result<Option<Value>, String> {
        match (self.input.text(), &self.original) {
            (text, Some(original)) if text == text_of(original) => Ok(Some(original.clone())),
            (text, _) if text.is_empty() => Ok(None),
            (text, _) => self.field.kind.read(&text).map(Some),
        }
    }

    /// The values that are ticked, if it is shown as boxes.
    pub fn ticked(&self) -> Option<Vec<Value>> {
        self.choices.ticked(&self.input.text(), self.field.default.as_ref())
    }

    /// Returns whether its text changed.
    fn press(&mut self, key: KeyEvent) -> bool {
        let (is_arrow, is_forward) = (matches!(key.code, KeyCode::Left | KeyCode::Right), key.code == KeyCode::Right);
        let text = match self.ticked() {
            Some(_) if is_arrow => {
                self.choices.step(is_forward);
                return false;
            }
            Some(ticked) if key.code == KeyCode::Char(' ') => self.choices.toggled(ticked),
            _ if is_arrow && let Some(text) = self.choices.adjacent(&self.input.text(), is_forward) => text,
            _ => return self.input.press(key),
        };
        self.input = Input::new(&text);
        true
    }
}

impl Form {
    pub fn new(title: String, purpose: Purpose, schema: Value, arguments: Object) -> Form {
        let mut form = Form {
            title,
            intro: None,
            warning: None,
            purpose,
            fields: Vec::new(),
            cursor: Cursor::default(),
            raw: None,
            problem: None,
            refused: None,
            has_suggestions: false,
            has_model: false,
            opened_at: None,
            schema,
        };
        form.fill(arguments);
        form
    }

    fn fill(&mut self, mut arguments: Object) {
        let known = schema::fields(&self.schema).into_iter().map(|field| (arguments.shift_remove(&field.name), field));
        self.fields = known.map(|(value, field)| FormField::new(&self.schema, field, value)).collect();
        // A question is put to a person, and a tool's arguments go by the names that a model would use.
        for entry in self.fields.iter_mut().filter(|_| matches!(self.purpose, Purpose::Answer(..))) {
            let title = self.schema["properties"][&entry.field.name]["title"].as_str();
            title.filter(|title| !title.trim().is_empty()).into_iter().for_each(|title| entry.label = title.into());
        }
        // Arguments that the schema does not name keep the type that they have.
        for (name, value) in arguments {
            let field = Field {
                name,
                kind: ArgumentType::of_value(&value),
                is_required: false,
                description: String::new(),
                default: None,
            };
            self.fields.push(FormField::new(&self.schema, field, Some(value)));
        }
    }

    /// The page that it sends a person to.
    pub fn page(&self) -> Option<&str> {
        match &self.purpose {
            Purpose::Answer(_, InputRequest::Url { url, .. }) => Some(url),
            Purpose::Login(page) => Some(&page.url),
            _ => None,
        }
    }

    /// In raw JSON, the keys that move between fields and send them are needed for editing.
    pub fn accepts(&self, command: FormCommand) -> bool {
        let need = if let Purpose::Answer(_, need) = &self.purpose { Some(need) } else { None };
        let (has_fields, is_login) = (self.raw.is_none(), matches!(self.purpose, Purpose::Login(_)));
        let is_json = !is_login && matches!(need, None | Some(InputRequest::Form { .. }));
        match command {
            FormCommand::Send | FormCommand::ForceSend if matches!(need, Some(InputRequest::Other(_))) => false,
            FormCommand::Send => has_fields,
            FormCommand::Next | FormCommand::Previous => has_fields && is_json,
            FormCommand::Raw | FormCommand::Editor => is_json,
            FormCommand::Suggest => has_fields && self.has_suggestions && !self.fields.is_empty(),
            FormCommand::Decline => is_login || need.is_some(),
            FormCommand::Sample => self.has_model && matches!(need, Some(InputRequest::Sampling(_))),
            FormCommand::Browse | FormCommand::Copy => self.page().is_some(),
            FormCommand::Scroll(_) => has_fields && self.intro.is_some(),
            FormCommand::ForceSend | FormCommand::Close => true,
        }
    }

    pub fn press(&mut self, key: KeyEvent) {
        if let Some(raw) = &mut self.raw {
            raw.input(key);
        } else if let Some(entry) = self.fields.get_mut(self.cursor.at)
            && entry.press(key)
        {
            entry.problem = None;
        }
    }

    fn partial_argument(&self) -> Option<PartialArgument> {
        let entry = self.fields.get(self.cursor.at).filter(|_| self.accepts(FormCommand::Suggest))?;
        let others = self.fields.iter().filter(|it| it.field.name != entry.field.name && !it.input.text().is_empty());
        let others = others.map(|it| (it.field.name.clone(), it.input.text().into())).collect();
        Some(PartialArgument { name: entry.field.name.clone(), text: entry.input.text(), others })
    }

    /// The field that has the cursor, if its suggestions are not for what it now holds.
    pub fn needs_completion(&self) -> Option<PartialArgument> {
        self.partial_argument().filter(|start| self.fields[self.cursor.at].completed.as_ref() != Some(start))
    }

    /// A server that fails to suggest is not asked again.
    pub fn suggest(&mut self, start: &PartialArgument, values: Result<Vec<String>, String>) {
        match (values, self.fields.iter_mut().find(|entry| entry.field.name == start.name)) {
            (Ok(values), Some(entry)) => (entry.suggestions, entry.completed) = (values, Some(start.clone())),
            (Ok(_), None) => {}
            (Err(problem), _) => {
                (self.has_suggestions, self.warning) = (false, Some(format!("No suggestions: {problem}")))
            }
        }
    }

    /// Puts the next suggestion in the field, and keeps the others to step through.
    pub fn take_suggestion(&mut self) {
        let Some(entry) = self.fields.get_mut(self.cursor.at).filter(|it| !it.suggestions.is_empty()) else { return };
        let next = entry.suggestions.iter().position(|it| *it == entry.input.text()).map_or(0, |at| at + 1);
        (entry.input, entry.problem) = (Input::new(&entry.suggestions[next % entry.suggestions.len()]), None);
        self.fields[self.cursor.at].completed = self.partial_argument();
    }

    pub fn paste(&mut self, text: &str) {
        match (&mut self.raw, self.fields.get_mut(self.cursor.at)) {
            (Some(raw), _) => _ = raw.insert_str(sanitize_json(text)),
            (None, Some(entry)) => entry.input.paste(text),
            (None, None) => {}
        }
    }

    pub fn step(&mut self, is_forward: bool) {
        let len = self.fields.len().max(1);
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
        self.raw = Some(TextArea::from(sanitize_json(text).lines()));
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
            match self.fields.iter().position(|it| Some(&it.field.name) == name.as_ref()).filter(|_| self.raw.is_none())
            {
                Some(at) => (self.fields[at].problem, self.cursor.at) = (Some(problem), at),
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
        for entry in &mut self.fields {
            let value = entry.value();
            entry.problem = value.as_ref().err().cloned();
            arguments.extend(value.ok().flatten().map(|value| (entry.field.name.clone(), value)));
        }
        let wrong = self.fields.iter().position(|entry| entry.problem.is_some());
        self.cursor.at = wrong.unwrap_or(self.cursor.at);
        wrong.is_none().then_some(arguments)
    }
}

pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// JSON text with nothing in it that a terminal would act on, and the same meaning.
fn sanitize_json(text: &str) -> String {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    lines.map(|line| json::escape_controls(&line.replace('\t', "  ")).into_owned()).collect::<Vec<String>>().join("\n")
}
