//! The pane beside the list. Bodies are read when they are first shown, and not for each frame.

pub mod artifacts;
pub mod call_context;
pub mod draw;
pub mod files;
pub mod records;
pub mod story;
pub mod summaries;
pub mod topic;
pub mod waterfall;

use std::time::{Duration, Instant};

use super::keymap::{Command, Motion};
use super::question;
use super::views::view::View;
use super::widgets::cursor::{Cursor, Fold};
use super::widgets::document::Document;
use crate::engine::{CallKind, RecordRef};
use crate::journal::{self, placeholder};
use crate::protocol::a2a::{Content, Part, task};
use crate::session::{Answer, CallRef, Timeline};
use crate::util::text::{plural, size};
use call_context::CallContext;
use files::Files;
use summaries::{LARGE_BYTES, WITHHELD};
use topic::{Tab, Topic};

/// How much of an answer the story shows. The Result tab has all of it.
const MAX_PREVIEW_BYTES: usize = 16 << 10;
/// How much of the end of an artifact the story can show.
const MAX_TAIL_BYTES: usize = 2 << 10;
/// How much of a held call's arguments the story shows.
const MAX_HELD_BYTES: usize = 400;
/// A result larger than this is not read for its story at all.
const HUGE_BYTES: usize = 16 << 20;
const LARGE_READ_DELAY: Duration = Duration::from_millis(120);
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
}

impl Details {
    /// Makes the pane show what is selected in `view`. A large record is left for `load_if_due`.
    pub fn load(&mut self, view: &dyn View, timeline: &Timeline) {
        let topic = view.topic(timeline, self.tab).unwrap_or_default();
        if topic == self.topic {
            return;
        }
        let is_same_place = match (&topic, &self.topic) {
            (Topic::Story(new, ..), Topic::Story(old, ..)) | (Topic::Frames(new, _), Topic::Frames(old, _)) => {
                new == old
            }
            _ => false,
        };
        if !is_same_place {
            self.cursor = Cursor::default();
            self.due = None;
        }
        let bytes = bytes_to_read(timeline, &topic);
        self.topic = topic;
        self.files = Files::default();
        if bytes <= LARGE_BYTES {
            self.due = None;
            self.fill(view, timeline);
            return;
        }
        self.due.get_or_insert_with(|| Instant::now() + LARGE_READ_DELAY);
        if !is_same_place {
            self.pane = Pane::Document(Document::new(format!("Reading {}…", size(bytes as u64))));
        }
    }

    /// Reads a large record once the selection has stayed on it. Returns whether it did.
    pub fn load_if_due(&mut self, view: &dyn View, timeline: &Timeline) -> bool {
        self.load(view, timeline);
        let is_due = self.due.take_if(|due| *due <= Instant::now()).is_some();
        if is_due {
            self.fill(view, timeline);
        }
        is_due
    }

    /// Whether the pane takes a command, which the view then does not get.
    pub fn takes(&self, command: Command) -> bool {
        match command {
            Command::Open | Command::Back => self.has_focus,
            Command::Fold | Command::Unfold => self.has_focus && matches!(self.pane, Pane::Document(_)),
            _ => false,
        }
    }

    pub fn go(&mut self, motion: Motion) {
        match &mut self.pane {
            Pane::Document(document) => document.go(motion),
            Pane::Frames(rows) => self.cursor.go(motion, rows.len()),
            Pane::Prose(_) | Pane::Task(_) | Pane::Empty => self.cursor.scroll(motion),
        }
    }

    pub fn set_fold(&mut self, fold: Fold) {
        if self.has_focus
            && let Pane::Document(document) = &mut self.pane
        {
            document.set_fold(fold);
        }
    }

    /// Gives the focus back to the list.
    pub fn leave(&mut self) {
        self.has_focus = false;
        self.is_zoomed = false;
    }

    fn fill(&mut self, view: &dyn View, timeline: &Timeline) {
        let mut files = Files::default();
        let pane = read_pane(view, timeline, &self.topic, &mut files);
        self.files = files;
        self.call_context = self.read_call_context(view, timeline).unwrap_or_default();
        self.pane = pane.unwrap_or_else(|error| Pane::Document(Document::new(error.to_string())));
    }

    fn read_call_context(&self, view: &dyn View, timeline: &Timeline) -> Option<CallContext> {
        let (session, call) = timeline.get(view.selected_call(timeline)?);
        let is_story = matches!(self.topic, Topic::Story(..) | Topic::Held(..) | Topic::Question(..));
        // A send's hints need the context under any tab, but are not worth reading large arguments for.
        let is_needed = is_story || (call.kind() == CallKind::Send && session.size_of(call.arguments) <= LARGE_BYTES);
        if is_needed { CallContext::of(session, call).ok() } else { None }
    }
}

fn bytes_to_read(timeline: &Timeline, topic: &Topic) -> usize {
    let record_size = |spot: CallRef, record: RecordRef| timeline.get(spot).0.size_of(record);
    let answer_size = |spot: CallRef, record: RecordRef| match timeline.get(spot).1.sent_task() {
        Some(task) => task.chunks.iter().map(|chunk| record_size(spot, chunk.message.0)).sum(),
        None => record_size(spot, record),
    };
    match *topic {
        Topic::Story(spot, answer, _) => {
            let answer = answer.filter(|(record, _)| !is_huge(timeline, spot, *record));
            let arguments = record_size(spot, timeline.get(spot).1.arguments);
            answer.map_or(0, |(record, _)| answer_size(spot, record)).max(arguments)
        }
        Topic::Result(spot, Some((record, _))) => answer_size(spot, record),
        Topic::Arguments(spot, record) => record_size(spot, record),
        Topic::Record(session, row) => timeline.sessions[session].size_of(RecordRef(row as u32)),
        _ => 0,
    }
}

fn is_huge(timeline: &Timeline, spot: CallRef, answer: RecordRef) -> bool {
    let (session, call) = timeline.get(spot);
    call.kind() != CallKind::Send && session.size_of(answer) > HUGE_BYTES
}

/// Reads a call's answer, and lists the files in it.
fn read_answer(timeline: &Timeline, spot: CallRef, files: &mut Files) -> Result<Option<Answer>, journal::Error> {
    let (session, call) = timeline.get(spot);
    let answer = session.answer(call)?;
    if let Some(answer) = &answer
        && call.kind() != CallKind::Send
        && call.answer().is_some_and(|(record, _)| !is_huge(timeline, spot, record))
    {
        *files = Files::of(call, answer);
    }
    Ok(answer)
}

fn read_pane(view: &dyn View, timeline: &Timeline, topic: &Topic, files: &mut Files) -> Result<Pane, journal::Error> {
    let document = |text: String| Pane::Document(Document::new(text));
    let arguments = |spot: CallRef| {
        let (session, call) = timeline.get(spot);
        session.arguments(call).map(|(text, _)| text)
    };
    Ok(match *topic {
        Topic::Nothing => Pane::Empty,
        Topic::Story(spot, Some((record, _)), _) if is_huge(timeline, spot, record) => {
            Pane::Prose(Some(too_large(timeline.get(spot).0.size_of(record))))
        }
        Topic::Story(spot, ..) => {
            let answer = read_answer(timeline, spot, files)?;
            if timeline.get(spot).1.kind() == CallKind::Send
                && let Some(output) = answer.as_ref().and_then(task_output)
            {
                Pane::Task(output)
            } else {
                Pane::Prose(answer.as_ref().map(preview))
            }
        }
        Topic::Question(spot, number) => {
            let (session, call) = timeline.get(spot);
            Pane::Prose(Some(question::describe(&session.input_requests(call, &call.questions()[number])?)))
        }
        Topic::Held(spot, _) => Pane::Prose(Some(held_preview(&arguments(spot)?))),
        Topic::Arguments(spot, _) => document(arguments(spot)?),
        Topic::Result(spot, _) => match read_answer(timeline, spot, files)? {
            Some(answer) => document(answer.json().to_owned()),
            None => document("No answer has come.".into()),
        },
        Topic::Frames(spot, _) => Pane::Frames(timeline.get(spot).0.rows_of(spot.call as usize)),
        Topic::Record(session, row) => document(timeline.sessions[session].wire_text(row)?),
        Topic::Text(..) => document(view.details_text()),
        Topic::Description(..) | Topic::Waterfall(_) => Pane::Prose(None),
    })
}

fn held_preview(arguments: &str) -> String {
    if placeholder::is_withheld(arguments) {
        return WITHHELD.into();
    }
    let cut = arguments.floor_char_boundary(MAX_HELD_BYTES);
    let rest = if cut < arguments.len() { "… (there is more in the Arguments tab)" } else { "" };
    format!("{}{rest}", &arguments[..cut])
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
