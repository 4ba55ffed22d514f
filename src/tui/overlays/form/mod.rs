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
use crate::session::{CallLocator, CallRef};
use crate::tui::keymap::{FormCommand, Motion};
use crate::tui::question::QuestionRef;
use crate::tui::widgets::cursor::{Cursor, Step};
use crate::tui::widgets::document::Document;
use crate::tui::widgets::input::Input;
use crate::tui::worker::reply::{LoginPage, PartialArgument};
use crate::util::json::{self, Object};
use crate::util::schema::{self, ArgumentType, Field};
use crate::util::text::without_bom;
use choices::{Choices, text_of};

/// The action that sending the form leads to.
pub enum Purpose {
    Call {
        peer: Box<Peer>,
        tool: String,
    },
    Probe {
        peer: Box<Peer>,
        tool: String,
    },
    /// Looks for a call's effect with a read of its peer.
    Lookup {
        call: CallLocator,
        tool: String,
    },
    Replay(CallRef),
    Approve(CallRef),
    /// A paused call resumes with these arguments, or with this in place of its result.
    Resume(CallRef),
    Result(CallRef),
    /// Like the inner purpose, with the A2A message that the fields make up.
    Draft(Box<Purpose>),
    /// Reads a resource through a template, or gets a prompt.
    Fetch {
        peer: Box<Peer>,
        entry: resources::Entry,
    },
    /// Reads any URI.
    Read(Box<Peer>),
    Answer(QuestionRef, InputRequest),
    /// Finishes a login with the address that the browser was redirected to.
    Login(LoginPage),
}

/// How arguments that the schema refuses are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validation {
    Strict,
    /// Arguments are sent anyway if the same arguments were refused last time.
    AllowIfRepeated,
}

pub struct FormField {
    pub field: Field,
    /// The field's name on screen.
    pub label: String,
    pub input: Input,
    pub choices: Choices,
    pub suggestions: Vec<String>,
    /// The input that the suggestions were requested for.
    completed: Option<PartialArgument>,
    /// The field's initial value, which is sent unchanged unless the text is edited.
    original: Option<Value>,
    pub problem: Option<String>,
}

pub struct Form {
    pub title: String,
    /// The question, which is shown above the fields.
    pub intro: Option<Document>,
    /// A warning about the effect of sending the form.
    pub warning: Option<String>,
    pub purpose: Purpose,
    pub fields: Vec<FormField>,
    pub cursor: Cursor,
    pub raw: Option<TextArea<'static>>,
    /// An error that belongs to no single field.
    pub problem: Option<String>,
    /// Arguments that the schema refused, which may be sent regardless if asked for again.
    pub refused: Option<Object>,
    /// Whether the form's fields get suggestions.
    pub has_suggestions: bool,
    pub has_model: bool,
    /// When the form opened unprompted. The first key that shows the user has seen the form clears this time.
    pub opened_at: Option<Instant>,
    schema: Value,
}

impl FormField {
    fn new(schema: &Value, field: Field, original: Option<Value>) -> FormField {
        let choices = Choices::of(schema, &field);
        let input = original.as_ref().map(text_of).unwrap_or_default();
        let label = field.name.clone();
        let input = Input::new(&input);
        FormField { field, label, input, choices, suggestions: Vec::new(), completed: None, original, problem: None }
    }

    /// An empty field is left out.
    fn value(&self) -> Result<Option<Value>, schema::TypeMismatch> {
        match (self.input.text(), &self.original) {
            (text, Some(original)) if text == text_of(original) => Ok(Some(original.clone())),
            (text, _) if text.is_empty() => Ok(None),
            (text, _) => self.field.kind.read(&text).map(Some),
        }
    }

    /// The values that are ticked, if the field is shown as checkboxes.
    pub fn ticked(&self) -> Option<Vec<Value>> {
        self.choices.ticked(&self.input.text(), self.field.default.as_ref())
    }

    /// Returns whether the field's text changed.
    fn press(&mut self, key: KeyEvent) -> bool {
        let arrow = match key.code {
            KeyCode::Right => Some(Step::Next),
            KeyCode::Left => Some(Step::Previous),
            _ => None,
        };
        let replacement = match (self.ticked(), arrow) {
            (Some(_), Some(step)) => {
                self.choices.step(step);
                return false;
            }
            (Some(ticked), None) if key.code == KeyCode::Char(' ') => Some(self.choices.toggled(ticked)),
            (None, Some(step)) => self.choices.adjacent(&self.input.text(), step),
            (_, None) => None,
        };
        let Some(text) = replacement else { return self.input.press(key) };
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
        // An elicitation shows titles, which are written for people. A tool's arguments keep the names that an LLM uses.
        if matches!(self.purpose, Purpose::Answer(..)) {
            for entry in &mut self.fields {
                if let Some(title) = self.schema["properties"][&entry.field.name]["title"].as_str()
                    && !title.trim().is_empty()
                {
                    entry.label = title.into();
                }
            }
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

    /// The URL of the page that the form asks the user to open.
    pub fn page(&self) -> Option<&str> {
        match &self.purpose {
            Purpose::Answer(_, InputRequest::Url { url, .. }) => Some(url),
            Purpose::Login(page) => Some(&page.url),
            _ => None,
        }
    }

    /// In raw JSON, the keys that move between fields and send them are needed for editing.
    pub fn accepts(&self, command: FormCommand) -> bool {
        let request = if let Purpose::Answer(_, request) = &self.purpose { Some(request) } else { None };
        let has_fields = self.raw.is_none();
        let is_login = matches!(self.purpose, Purpose::Login(_));
        let is_json = !is_login && matches!(request, None | Some(InputRequest::Form { .. }));
        match command {
            FormCommand::Send | FormCommand::ForceSend if matches!(request, Some(InputRequest::Other(_))) => false,
            FormCommand::Send => has_fields,
            FormCommand::Next | FormCommand::Previous => has_fields && is_json,
            FormCommand::Raw | FormCommand::Editor => is_json,
            FormCommand::Suggest => has_fields && self.has_suggestions && !self.fields.is_empty(),
            FormCommand::Decline => is_login || request.is_some(),
            FormCommand::Sample => self.has_model && matches!(request, Some(InputRequest::Sampling(_))),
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
        if !self.accepts(FormCommand::Suggest) {
            return None;
        }
        let entry = self.fields.get(self.cursor.at)?;
        let others =
            self.fields.iter().filter(|other| other.field.name != entry.field.name && !other.input.text().is_empty());
        let others = others.map(|other| (other.field.name.clone(), other.input.text().into())).collect();
        Some(PartialArgument { name: entry.field.name.clone(), text: entry.input.text(), others })
    }

    /// The field that has the cursor, if its suggestions are not for its current text.
    pub fn needs_completion(&self) -> Option<PartialArgument> {
        self.partial_argument().filter(|start| self.fields[self.cursor.at].completed.as_ref() != Some(start))
    }

    /// A server that fails to suggest is not asked again.
    pub fn suggest(&mut self, start: &PartialArgument, values: &anyhow::Result<Vec<String>>) {
        match (values, self.fields.iter_mut().find(|entry| entry.field.name == start.name)) {
            (Ok(values), Some(entry)) => {
                entry.suggestions.clone_from(values);
                entry.completed = Some(start.clone());
            }
            (Ok(_), None) => {}
            (Err(problem), _) => {
                self.has_suggestions = false;
                self.warning = Some(format!("No suggestions: {problem}"));
            }
        }
    }

    /// Puts the next suggestion in the field, and keeps the others to step through.
    pub fn take_suggestion(&mut self) {
        let Some(entry) = self.fields.get_mut(self.cursor.at).filter(|entry| !entry.suggestions.is_empty()) else {
            return;
        };
        let next =
            entry.suggestions.iter().position(|suggestion| *suggestion == entry.input.text()).map_or(0, |at| at + 1);
        entry.input = Input::new(&entry.suggestions[next % entry.suggestions.len()]);
        entry.problem = None;
        self.fields[self.cursor.at].completed = self.partial_argument();
    }

    pub fn paste(&mut self, text: &str) {
        match (&mut self.raw, self.fields.get_mut(self.cursor.at)) {
            (Some(raw), _) => _ = raw.insert_str(sanitize_json(text)),
            (None, Some(entry)) => entry.input.paste(text),
            (None, None) => {}
        }
    }

    pub fn step(&mut self, step: Step) {
        self.cursor.at = step.wrapping(self.cursor.at, self.fields.len().max(1));
    }

    /// Scrolls the text above the fields.
    pub fn scroll(&mut self, motion: Motion) {
        if let Some(intro) = &mut self.intro {
            intro.go(motion);
        }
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
            if let Some(json) = self.json() {
                self.set_json(&json);
            }
        } else if let Some(arguments) = self.read() {
            self.raw = None;
            self.fill(arguments);
        }
    }

    /// The arguments, or `None` with the problems marked.
    pub fn submit(&mut self, validation: Validation) -> Option<Object> {
        let arguments = self.read()?;
        let problems = schema::problems(&self.schema, &Value::Object(arguments.clone()));
        let is_forced = validation == Validation::AllowIfRepeated && self.refused.as_ref() == Some(&arguments);
        if problems.is_empty() || is_forced {
            return Some(arguments);
        }
        for (name, problem) in problems.into_iter().rev() {
            let position = self.fields.iter().position(|entry| Some(&entry.field.name) == name.as_ref());
            match (position, name) {
                (Some(at), _) if self.raw.is_none() => {
                    self.fields[at].problem = Some(problem.to_string());
                    self.cursor.at = at;
                }
                (_, Some(name)) => self.problem = Some(format!("{name}: {problem}")),
                (_, None) => self.problem = Some(problem.to_string()),
            }
        }
        self.refused = Some(arguments);
        None
    }

    fn read(&mut self) -> Option<Object> {
        self.problem = None;
        if let Some(raw) = &self.raw {
            return match json::parse_object(&raw.lines().join("\n")) {
                Ok(arguments) => Some(arguments),
                Err(problem) => {
                    self.problem = Some(problem.to_string());
                    None
                }
            };
        }
        let mut arguments = Object::new();
        for entry in &mut self.fields {
            entry.problem = None;
            match entry.value() {
                Ok(Some(value)) => {
                    arguments.insert(entry.field.name.clone(), value);
                }
                Ok(None) => {}
                Err(problem) => entry.problem = Some(problem.to_string()),
            }
        }
        let wrong = self.fields.iter().position(|entry| entry.problem.is_some());
        self.cursor.at = wrong.unwrap_or(self.cursor.at);
        wrong.is_none().then_some(arguments)
    }
}

/// JSON text with nothing in it that a terminal would act on, and the same meaning.
fn sanitize_json(text: &str) -> String {
    let lines = without_bom(text).lines().flat_map(|line| line.split('\r'));
    lines.map(|line| json::escape_controls(&line.replace('\t', "  ")).into_owned()).collect::<Vec<String>>().join("\n")
}
