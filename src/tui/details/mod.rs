//! The pane beside the list. Payloads are read when they are first shown, and not for each frame.

pub mod artifacts;
pub mod call_context;
pub mod draw;
pub mod files;
pub mod records;
pub mod story;
pub mod time_scale;
pub mod waterfall;

use std::time::{Duration, Instant};

use super::keymap::{Command, Motion};
use super::question;
use super::summaries::{LARGE_BYTES, WITHHELD};
use super::topic::{Tab, Topic};
use super::view::View;
use super::widgets::cursor::{Cursor, Fold};
use super::widgets::document::Document;
use crate::engine::RecordRef;
use crate::journal::{self, placeholder};
use crate::protocol::a2a::{Content, Part, task};
use crate::session::{Answer, CallRef, Timeline, wire_text};
use crate::util::text::{plural, size};
use call_context::CallContext;
use files::Files;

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
    /// A story, waterfall or description, laid out for each frame. The text is an answer, a question or arguments.
    Prose(Option<String>),
    /// The story of a send that an A2A peer has answered.
    Task(TaskOutput),
    Document(Document),
    Frames(Vec<usize>),
}

/// The status and the artifacts of an A2A task so far.
pub struct TaskOutput {
    /// The peer's question, or its latest status message.
    pub status_text: String,
    pub artifacts: Vec<ArtifactPreview>,
    /// The start of the whole output.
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
    /// The context is read for a story, and for every tab of a send.
    pub call_context: CallContext,
    /// The cursor of a pane that is not a document.
    pub cursor: Cursor,
    topic: Topic,
    /// When to read the large record that the topic is about.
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

    pub fn toggle_zoom(&mut self) {
        self.is_zoomed = !self.is_zoomed;
        self.has_focus = self.is_zoomed;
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
        let call_ref = view.selected_call(timeline)?;
        let (session, call) = timeline.get(call_ref);
        let is_story = matches!(self.topic, Topic::Story(..) | Topic::Held(..) | Topic::Question(..));
        // A send's hints need the context under any tab, but are not worth reading large arguments for.
        let is_needed = is_story || (call.is_send() && session.rows().size_of(call.arguments) <= LARGE_BYTES);
        if is_needed { CallContext::of(timeline, call_ref).ok() } else { None }
    }
}

fn bytes_to_read(timeline: &Timeline, topic: &Topic) -> usize {
    let record_size = |call_ref: CallRef, record: RecordRef| timeline.get(call_ref).0.rows().size_of(record);
    let answer_size = |call_ref: CallRef, record: RecordRef| match timeline.get(call_ref).1.sent_task() {
        Some(task) => task.chunks.iter().map(|chunk| record_size(call_ref, chunk.message.0)).sum(),
        None => record_size(call_ref, record),
    };
    match *topic {
        Topic::Story(call_ref, answer, _) => {
            let answer = answer.filter(|(record, _)| !is_huge(timeline, call_ref, *record));
            let arguments = record_size(call_ref, timeline.get(call_ref).1.arguments);
            answer.map_or(0, |(record, _)| answer_size(call_ref, record)).max(arguments)
        }
        Topic::Result(call_ref, Some((record, _))) => answer_size(call_ref, record),
        Topic::Arguments(call_ref, record) => record_size(call_ref, record),
        Topic::Record(session, row) => timeline.sessions[session].rows().size_of(RecordRef(row as u32)),
        _ => 0,
    }
}

fn is_huge(timeline: &Timeline, call_ref: CallRef, answer: RecordRef) -> bool {
    let (session, call) = timeline.get(call_ref);
    !call.is_send() && session.rows().size_of(answer) > HUGE_BYTES
}

/// Reads a call's answer, and lists the files in it.
fn read_answer(timeline: &Timeline, call_ref: CallRef, files: &mut Files) -> Result<Option<Answer>, journal::Error> {
    let (session, call) = timeline.get(call_ref);
    let answer = session.payloads().answer(call)?;
    if let Some(answer) = &answer
        && !call.is_send()
        && call.answer().is_some_and(|(record, _)| !is_huge(timeline, call_ref, record))
    {
        *files = Files::of(call, answer);
    }
    Ok(answer)
}

fn read_pane(view: &dyn View, timeline: &Timeline, topic: &Topic, files: &mut Files) -> Result<Pane, journal::Error> {
    let document = |text: String| Pane::Document(Document::new(text));
    let arguments = |call_ref: CallRef| {
        let (session, call) = timeline.get(call_ref);
        session.payloads().arguments(call).map(|(text, _)| text)
    };
    Ok(match *topic {
        Topic::Nothing => Pane::Empty,
        Topic::Story(call_ref, Some((record, _)), _) if is_huge(timeline, call_ref, record) => {
            Pane::Prose(Some(too_large(timeline.get(call_ref).0.rows().size_of(record))))
        }
        Topic::Story(call_ref, ..) => {
            let answer = read_answer(timeline, call_ref, files)?;
            if timeline.get(call_ref).1.is_send()
                && let Some(output) = answer.as_ref().and_then(task_output)
            {
                Pane::Task(output)
            } else {
                Pane::Prose(answer.as_ref().map(preview))
            }
        }
        Topic::Question(call_ref, number) => {
            let (session, call) = timeline.get(call_ref);
            Pane::Prose(Some(question::describe(&session.questions().input_requests(call, &call.questions()[number])?)))
        }
        Topic::Held(call_ref, _) => Pane::Prose(Some(held_preview(&arguments(call_ref)?))),
        Topic::Arguments(call_ref, _) => document(arguments(call_ref)?),
        Topic::Result(call_ref, _) => match read_answer(timeline, call_ref, files)? {
            Some(answer) => document(answer.json().to_owned()),
            None => document("No answer has come.".into()),
        },
        Topic::Frames(call_ref, _) => Pane::Frames(timeline.get(call_ref).0.rows().shown_with(call_ref.call)),
        Topic::Record(session, row) => document(wire_text(&timeline.sessions[session], row)?),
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
    let to_preview = |artifact: task::Artifact| {
        let text = artifact.parts.iter().map(Part::describe).collect::<Vec<_>>().join("\n");
        let is_text = artifact.parts.iter().all(|part| matches!(part.content, Content::Text(_)));
        let extent = if is_withheld {
            WITHHELD.into()
        } else if is_text {
            size(text.len() as u64)
        } else {
            plural(artifact.parts.len(), "part")
        };
        let tail = text[text.ceil_char_boundary(text.len().saturating_sub(MAX_TAIL_BYTES))..].to_owned();
        ArtifactPreview { name: artifact.name, size: extent, tail }
    };
    let artifacts = task::artifacts(&result).into_iter().map(to_preview).collect();
    Some(TaskOutput { status_text: task::status_text(&result), artifacts, preview: preview(answer) })
}

fn too_large(bytes: usize) -> String {
    format!("({}; see the Result tab)", size(bytes as u64))
}

fn preview(answer: &Answer) -> String {
    let json = answer.json();
    if json.len() > LARGE_BYTES {
        return too_large(json.len());
    }
    if placeholder::is_withheld(json) {
        return WITHHELD.into();
    }
    let text = answer.readable();
    let cut = text.floor_char_boundary(MAX_PREVIEW_BYTES);
    if cut < text.len() { format!("{}… (see the Result tab)", &text[..cut]) } else { text }
}
