//! The pane beside the list. Bodies are read when they are first shown, and not for each frame.

pub mod artifacts;
pub mod call_context;
pub mod story;
pub mod waterfall;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::actions::elicitation;
use super::actions::files::Files;
use super::app::{App, ViewId};
use super::views::agent::RowContent;
use super::widgets::cursor::Cursor;
use super::widgets::document::Document;
use crate::engine::{Call, MessageRef, RecordRef, State};
use crate::journal::placeholder;
use crate::protocol::a2a::{Content, Part, task};
use crate::session::{Answer, CallRef, Direction, Session, WireLine};
use crate::util::text::{plural, size};
use call_context::CallContext;

/// How many one-line summaries are remembered: several screens' worth.
const MAX_CACHED: usize = 2_048;
/// How much of an answer the story shows. The Result tab has all of it.
const MAX_PREVIEW_BYTES: usize = 16 << 10;
/// How much of the end of an artifact the story can show.
const MAX_TAIL_BYTES: usize = 2 << 10;
/// How much of a held call's arguments the story shows.
const MAX_HELD_BYTES: usize = 400;
/// A body larger than this is only read once the selection has rested on it for so long.
const LARGE_BYTES: usize = 1 << 20;
/// A result larger than this is not read for its story at all.
const HUGE_BYTES: usize = 16 << 20;
const LARGE_READ_DELAY: Duration = Duration::from_millis(120);
/// What stands for a marker, whose hash tells a person nothing.
const WITHHELD: &str = "(withheld)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tab {
    #[default]
    Story,
    Arguments,
    Result,
    Waterfall,
    Wire,
}

impl Tab {
    pub const ALL: [(Tab, &str); 5] = [
        (Tab::Story, "Story"),
        (Tab::Arguments, "Arguments"),
        (Tab::Result, "Result"),
        (Tab::Waterfall, "Waterfall"),
        (Tab::Wire, "Wire"),
    ];
}

/// What the pane is about, down to the records that it was read from.
#[derive(Clone, Debug, Default, PartialEq)]
enum Topic {
    #[default]
    Nothing,
    /// Its state and its number of attempts stand for all that its background depends on.
    Story(CallRef, Option<MessageRef>, (State, usize)),
    Held(CallRef, RecordRef),
    /// The story of a call, with the question of this number.
    Question(CallRef, usize),
    Arguments(CallRef, RecordRef),
    Result(CallRef, Option<MessageRef>),
    Frames(CallRef, usize),
    Waterfall(CallRef),
    Tally(usize),
    Record(usize, usize),
    Tool(String, String, bool),
    /// A moment of a conversation, and the version of that.
    Transcript(usize, usize),
}

#[derive(Default)]
pub enum Pane {
    #[default]
    Empty,
    /// Whatever is laid out for each frame, with the start of the answer, a question or held arguments.
    Prose(Option<String>),
    /// The story of a send that an agent has answered.
    Task(TaskOutput),
    Document(Document),
    Frames(Vec<usize>),
}

/// What an agent has said and produced so far.
pub struct TaskOutput {
    /// Its question, or its last word.
    pub status_text: String,
    pub artifacts: Vec<ArtifactPreview>,
    /// The start of all of it.
    pub preview: String,
}

pub struct ArtifactPreview {
    pub name: String,
    pub size: String,
    pub tail: String,
}

#[derive(Default)]
pub struct Details {
    pub tab: Tab,
    pub has_focus: bool,
    pub is_zoomed: bool,
    pub pane: Pane,
    /// The files in the result, while the pane has that or its story.
    pub files: Files,
    /// This is read along with a story, and any other pane of a send.
    pub call_context: CallContext,
    /// The place in a pane that is not a document.
    pub cursor: Cursor,
    topic: Topic,
    /// When to read the large body that the topic is about.
    pub due: Option<Instant>,
    briefs: HashMap<(u32, u32), String>,
    lines: HashMap<(usize, usize), Option<WireLine>>,
}

impl Details {
    pub fn brief(&mut self, session: &Session, spot: CallRef) -> &str {
        if self.briefs.len() > MAX_CACHED {
            self.briefs.clear();
        }
        let call = &session.calls()[spot.call as usize];
        self.briefs.entry((spot.session, call.arguments.0)).or_insert_with(|| match session.size_of(call.arguments) {
            // Its name is its URI already.
            _ if &*call.target.method == crate::protocol::mcp::READ => String::new(),
            bytes if bytes > LARGE_BYTES => format!("({})", size(bytes as u64)),
            _ => brief(session, call),
        })
    }

    pub fn line(&mut self, session: &Session, number: usize, row: usize) -> Option<&WireLine> {
        if self.lines.len() > MAX_CACHED {
            self.lines.clear();
        }
        self.lines
            .entry((number, row))
            .or_insert_with(|| large_line(session, row).or_else(|| session.wire_line(row).ok()))
            .as_ref()
    }
}

/// A call's arguments on one line.
pub fn brief(session: &Session, call: &Call) -> String {
    if session.lacks_arguments(call).unwrap_or(false) { WITHHELD.into() } else { session.argument_summary(call) }
}

/// The line for a record that is too large to be read only because it has scrolled into view.
fn large_line(session: &Session, row: usize) -> Option<WireLine> {
    let body = RecordRef(row as u32);
    let bytes = Some(session.size_of(body)).filter(|bytes| *bytes > LARGE_BYTES)?;
    let call = session.row_call(row);
    let (direction, label) = match call.map(|call| &session.calls()[call]) {
        Some(it) if it.attempts.iter().any(|it| it.answer.is_some_and(|reply| reply.0 == body)) => {
            (Direction::In, "answer")
        }
        Some(it) if it.arguments == body && it.engine_run.is_none() => (Direction::Out, &*it.target.method),
        _ => (Direction::Other, "record"),
    };
    let preview = format!("({}; open it to read it)", size(bytes as u64));
    Some(WireLine { wall: session.record_time(row)?, direction, label: label.into(), preview, call })
}

impl App<'_> {
    /// Makes the pane show what is selected.
    pub fn load_details(&mut self) {
        let topic = self.topic();
        if topic == self.details.topic {
            return;
        }
        let is_same_place = match (&topic, &self.details.topic) {
            (Topic::Story(a, ..), Topic::Story(b, ..)) | (Topic::Frames(a, _), Topic::Frames(b, _)) => a == b,
            _ => false,
        };
        if !is_same_place {
            self.details.cursor = Cursor::default();
        }
        let (bytes, due) = (self.bytes_to_read(&topic), self.details.due.take().filter(|_| is_same_place));
        (self.details.topic, self.details.files) = (topic, Files::default());
        if bytes <= LARGE_BYTES {
            return self.fill_pane();
        }
        self.details.due = due.or(Some(Instant::now() + LARGE_READ_DELAY));
        if !is_same_place {
            self.details.pane = Pane::Document(Document::new(format!("Reading {}…", size(bytes as u64))));
        }
    }

    /// Reads a large body if it is time to, and returns whether it was.
    pub fn load_large_details(&mut self) -> bool {
        self.load_details();
        self.details.due.take_if(|due| *due <= Instant::now()).map(|_| self.fill_pane()).is_some()
    }

    fn fill_pane(&mut self) {
        let mut files = Files::default();
        let pane = self.read(&self.details.topic, &mut files);
        self.details.files = files;
        let call = self.selected().map(|spot| self.get(spot));
        let is_story = matches!(self.details.topic, Topic::Story(..) | Topic::Held(..) | Topic::Question(..));
        // A send's hints need it under any tab, but are not worth reading large arguments for.
        let call = call.filter(|(session, call)| {
            is_story || (call.rules.finds_tasks() && session.size_of(call.arguments) <= LARGE_BYTES)
        });
        self.details.call_context =
            call.and_then(|(session, call)| CallContext::of(session, call).ok()).unwrap_or_default();
        self.details.pane = pane.unwrap_or_else(|error| Pane::Document(Document::new(error.to_string())));
    }

    fn bytes_to_read(&self, topic: &Topic) -> usize {
        let size = |spot: &CallRef, body: &RecordRef| self.get(*spot).0.size_of(*body);
        let answer = |spot: &CallRef, body: &RecordRef| match self.get(*spot).1.sent_task() {
            Some(task) => task.chunks.iter().map(|piece| size(spot, &piece.message.0)).sum(),
            None => size(spot, body),
        };
        match topic {
            Topic::Story(spot, reply, _) => {
                let read = reply.filter(|(body, _)| !self.is_huge(*spot, *body));
                read.map_or(0, |(body, _)| answer(spot, &body)).max(size(spot, &self.get(*spot).1.arguments))
            }
            Topic::Result(spot, Some((body, _))) => answer(spot, body),
            Topic::Arguments(spot, body) => size(spot, body),
            Topic::Record(session, row) => self.sessions.timeline.sessions[*session].size_of(RecordRef(*row as u32)),
            _ => 0,
        }
    }

    fn is_huge(&self, spot: CallRef, answer: RecordRef) -> bool {
        let (session, call) = self.get(spot);
        !call.rules.finds_tasks() && session.size_of(answer) > HUGE_BYTES
    }

    /// Whether the pane is to show what was said in a conversation, and not a call.
    fn shows_transcript_text(&self) -> bool {
        let is_turn = matches!(self.agent.selected().and_then(|it| self.agent.content(it)), Some(RowContent::Turn(it)) if it.is_complete);
        self.selected().is_none() || (is_turn && self.details.tab == Tab::Story)
    }

    fn topic(&self) -> Topic {
        let topic = match self.view {
            ViewId::Agent if self.shows_transcript_text() => {
                self.agent.selected().map(|_| Topic::Transcript(self.agent.at, self.agent.version))
            }
            ViewId::Calls | ViewId::Attention | ViewId::Agent => self.selected().map(|spot| {
                let (session, call) = self.get(spot);
                match self.details.tab {
                    Tab::Story if call.state() == State::Held => Topic::Held(spot, call.arguments),
                    Tab::Story if let Some((number, _)) = elicitation::shown_question(call) => {
                        Topic::Question(spot, number)
                    }
                    Tab::Story => Topic::Story(spot, call.answer(), (call.state(), call.attempts.len())),
                    Tab::Arguments => Topic::Arguments(spot, call.arguments),
                    Tab::Result => Topic::Result(spot, call.answer()),
                    Tab::Waterfall => Topic::Waterfall(spot),
                    Tab::Wire => Topic::Frames(spot, session.rows_end_of(spot.call as usize)),
                }
            }),
            ViewId::Wire => self.wire.row(self.wire.cursor.at).map(|row| Topic::Record(self.wire.session, row)),
            ViewId::Stats => self.stats.groups.get(self.stats.cursor.at).copied().map(Topic::Tally),
            ViewId::Catalog => self.catalog.selected().map(|(shelf, tool)| {
                let is_raw = tool.is_some() && self.details.tab != Tab::Story;
                Topic::Tool(shelf.name.clone(), tool.map(|it| it.definition().to_string()).unwrap_or_default(), is_raw)
            }),
        };
        topic.unwrap_or_default()
    }

    fn read(&self, topic: &Topic, files: &mut Files) -> Result<Pane, crate::journal::Error> {
        let document = |text: String| Pane::Document(Document::new(text));
        let mut answer = |spot: &CallRef| {
            let (session, call) = self.get(*spot);
            let is_searched =
                call.answer().is_some_and(|(body, _)| !call.rules.finds_tasks() && !self.is_huge(*spot, body));
            session
                .answer(call)
                .inspect(|it| it.iter().filter(|_| is_searched).for_each(|it| *files = Files::of(call, it)))
        };
        Ok(match topic {
            Topic::Nothing => Pane::Empty,
            Topic::Story(spot, Some((body, _)), _) if self.is_huge(*spot, *body) => {
                Pane::Prose(Some(too_large(self.get(*spot).0.size_of(*body))))
            }
            Topic::Story(spot, ..) => {
                let answer = answer(spot)?;
                let work = answer.as_ref().filter(|_| self.get(*spot).1.rules.finds_tasks()).and_then(task_output);
                work.map_or_else(|| Pane::Prose(answer.as_ref().map(preview)), Pane::Task)
            }
            Topic::Question(spot, number) => {
                let (session, call) = self.get(*spot);
                Pane::Prose(Some(elicitation::describe(&session.input_requests(call, &call.questions()[*number])?)))
            }
            Topic::Held(spot, _) => {
                let arguments = self.get(*spot).0.arguments(self.get(*spot).1)?.0;
                let cut = arguments.floor_char_boundary(MAX_HELD_BYTES);
                let rest = if cut < arguments.len() { "… (there is more in the Arguments tab)" } else { "" };
                let is_withheld = placeholder::is_withheld(&arguments);
                Pane::Prose(Some(if is_withheld { WITHHELD.into() } else { format!("{}{rest}", &arguments[..cut]) }))
            }
            Topic::Arguments(spot, _) => document(self.get(*spot).0.arguments(self.get(*spot).1)?.0),
            Topic::Result(spot, _) => {
                document(answer(spot)?.map_or("No answer has come.".into(), |it| it.json().to_owned()))
            }
            Topic::Frames(spot, _) => Pane::Frames(self.get(*spot).0.rows_of(spot.call as usize)),
            Topic::Record(session, row) => document(self.sessions.timeline.sessions[*session].wire_text(*row)?),
            Topic::Transcript(..) => document(
                self.agent.selected().and_then(|it| self.agent.content(it)).map(|it| it.text()).unwrap_or_default(),
            ),
            Topic::Tool(_, definition, true) => document(definition.clone()),
            Topic::Tool(..) | Topic::Waterfall(_) | Topic::Tally(_) => Pane::Prose(None),
        })
    }
}

fn task_output(answer: &Answer) -> Option<TaskOutput> {
    let result = answer.a2a_result()?;
    let is_withheld = placeholder::is_withheld(answer.json());
    let glimpse = |artifact: task::Artifact| {
        let text = Vec::from_iter(artifact.parts.iter().map(Part::describe)).join("\n");
        let is_text = artifact.parts.iter().all(|part| matches!(part.content, Content::Text(_)));
        let extent = match is_text {
            _ if is_withheld => WITHHELD.into(),
            true => size(text.len() as u64),
            false => plural(artifact.parts.len(), "part"),
        };
        let tail = text[text.ceil_char_boundary(text.len().saturating_sub(MAX_TAIL_BYTES))..].to_owned();
        ArtifactPreview { name: artifact.name, size: extent, tail }
    };
    let artifacts = task::artifacts(&result).into_iter().map(glimpse).collect();
    Some(TaskOutput { status_text: task::status_text(&result), artifacts, preview: preview(answer) })
}

fn too_large(bytes: usize) -> String {
    format!("({}; see the Result tab)", size(bytes as u64))
}

fn preview(answer: &Answer) -> String {
    match answer.json().len() {
        len if len > LARGE_BYTES => too_large(len),
        _ if placeholder::is_withheld(answer.json()) => WITHHELD.into(),
        _ => {
            let text = answer.readable();
            let cut = text.floor_char_boundary(MAX_PREVIEW_BYTES);
            if cut < text.len() { format!("{}… (see the Result tab)", &text[..cut]) } else { text }
        }
    }
}
