//! A conversation of indoubt's own LLM loop, as a list of rows that can be selected.

mod draw;

use std::time::Instant;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use crate::engine::CallId;
use crate::journal;
use crate::session::query::conversation::{Conversation, ConversationEntry, ToolUse, Turn};
use crate::session::{CallLocator, CallRef, Timeline};
use crate::tui::keymap::{Command, Launch, Motion, ViewId};
use crate::tui::sessions::ConversationRef;
use crate::tui::shared::Shared;
use crate::tui::topic::{Tab, Topic};
use crate::tui::view::{Canvas, Change, DetailsTitle, Outcome, View};
use crate::tui::widgets::{advice_lines, config_example};

/// How many rows count as a page. The number is fixed because rows differ in height.
const PAGE: usize = 5;

/// An entry of a conversation, or one of a turn's tool calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TranscriptRow {
    entry: usize,
    tool_call: Option<usize>,
    /// The row's call, if the call is in an open session.
    pub call_ref: Option<CallRef>,
}

pub enum RowContent<'a> {
    Prompt(&'a str),
    Turn(&'a Turn),
    ToolCall(&'a ToolUse),
    Notice(&'a str),
    End(journal::PromptEnd, &'a str),
}

#[derive(Default)]
pub struct LoopView {
    shown: Option<(ConversationRef, Conversation)>,
    /// The conversation that the operator picked. Without one, the latest is shown.
    chosen: Option<ConversationRef>,
    rows: Vec<TranscriptRow>,
    at: usize,
    /// The first row on screen.
    top: usize,
    /// Whether the selection stays on its row, and does not follow new rows.
    is_pinned: bool,
    /// Increases whenever the transcript changes.
    version: usize,
}

/// Every conversation that has begun by the moment that is shown, oldest first.
pub fn conversations(timeline: &Timeline) -> Vec<ConversationRef> {
    let sessions = timeline.sessions.iter().enumerate();
    let all = sessions.flat_map(|(session, recording)| {
        recording.conversations().ids().map(move |id| ConversationRef { session, id })
    });
    let group = |conversation_ref: &ConversationRef| {
        timeline.sessions[conversation_ref.session].call(conversation_ref.id).filter(|group| group.is_listed())
    };
    let mut conversation_refs: Vec<_> = all.filter(|conversation_ref| group(conversation_ref).is_some()).collect();
    conversation_refs.sort_by_key(|conversation_ref| group(conversation_ref).map(|group| group.opened.wall));
    conversation_refs
}

impl LoopView {
    pub fn current(&self) -> Option<ConversationRef> {
        self.shown.as_ref().map(|(conversation_ref, _)| *conversation_ref)
    }

    pub fn conversation(&self) -> Option<&Conversation> {
        self.shown.as_ref().map(|(_, conversation)| conversation)
    }

    pub fn locator(&self, timeline: &Timeline) -> Option<CallLocator> {
        self.current().map(|conversation_ref| CallLocator {
            path: timeline.sessions[conversation_ref.session].path().to_owned(),
            call: conversation_ref.id,
        })
    }

    pub fn content(&self, transcript_row: TranscriptRow) -> Option<RowContent<'_>> {
        Some(match (self.conversation()?.entries.get(transcript_row.entry)?, transcript_row.tool_call) {
            (ConversationEntry::Turn(turn), Some(number)) => RowContent::ToolCall(turn.tool_uses.get(number)?),
            (ConversationEntry::Turn(turn), None) => RowContent::Turn(turn),
            (ConversationEntry::Prompt(text), _) => RowContent::Prompt(text),
            (ConversationEntry::Notice(text), _) => RowContent::Notice(text),
            (ConversationEntry::End(why, text), _) => RowContent::End(*why, text),
        })
    }

    pub fn selected(&self) -> Option<TranscriptRow> {
        self.rows.get(self.at).copied()
    }

    /// The turn that the selected row is part of, or else the next turn.
    pub fn selected_turn(&self) -> Option<usize> {
        let conversation = self.conversation()?;
        let transcript_row = self.selected()?;
        let number = |entry: &ConversationEntry| {
            if let ConversationEntry::Turn(turn) = entry { Some(turn.number) } else { None }
        };
        Some(conversation.entries[transcript_row.entry..].iter().find_map(number).unwrap_or(conversation.next_number()))
    }

    /// The group call that a cancel has to reach, if the conversation is still running in any process.
    pub fn running_group(&self, timeline: &Timeline) -> Option<CallRef> {
        let ConversationRef { session: number, id } = self.current()?;
        let session = &timeline.sessions[number];
        let mut groups = session.state.calls_in_progress().filter(|(_, call)| call.is_group());
        let (call, _) = groups.find(|(call, _)| session.conversations().containing(*call) == Some(id))?;
        Some(CallRef { session: number as u32, call })
    }

    fn selected_content(&self) -> Option<RowContent<'_>> {
        self.content(self.selected()?)
    }

    pub fn choose(&mut self, conversation_ref: ConversationRef) {
        self.chosen = Some(conversation_ref);
        self.is_pinned = false;
    }

    /// Whether the operator has picked a conversation, which may have yet to be read.
    pub fn has_choice(&self) -> bool {
        self.chosen.is_some()
    }

    /// Selects the row of a call in the chosen conversation.
    pub fn reveal(&mut self, call_ref: CallRef, timeline: &Timeline) {
        // Polling the session reports a record that cannot be read.
        _ = self.refresh(timeline);
        if let Some(row) = self.rows.iter().position(|row| row.call_ref == Some(call_ref)) {
            self.pick(row);
        }
    }

    fn pick(&mut self, transcript_row: usize) {
        self.at = transcript_row.min(self.rows.len().saturating_sub(1));
        self.is_pinned = true;
        self.chosen = self.current();
    }

    /// Updates the rows to the moment that is shown. Returns whether anything changed.
    fn refresh(&mut self, timeline: &Timeline) -> Result<bool, journal::Error> {
        let conversation_refs = conversations(timeline);
        let at = self.at;
        let wanted =
            self.chosen.filter(|chosen| conversation_refs.contains(chosen)).or(conversation_refs.last().copied());
        let is_other = wanted != self.current();
        if is_other {
            self.shown = wanted.map(|conversation_ref| (conversation_ref, Conversation::new(conversation_ref.id)));
            self.is_pinned = false;
            self.rows.clear();
        }
        let Some((conversation_ref, conversation)) = &mut self.shown else { return Ok(is_other) };
        let changed = conversation.refresh(&timeline.sessions[conversation_ref.session])?;
        if let Some(first) = changed {
            self.version += 1;
            self.rows.truncate(self.rows.partition_point(|transcript_row| transcript_row.entry < first));
            for (number, entry) in conversation.entries.iter().enumerate().skip(first) {
                let transcript_row = |tool_call, call: Option<CallId>| {
                    let call_ref = call.and_then(|call| find(timeline, conversation_ref.session, call));
                    TranscriptRow { entry: number, tool_call, call_ref }
                };
                let turn = if let ConversationEntry::Turn(turn) = entry { Some(turn) } else { None };
                self.rows.push(transcript_row(None, turn.and_then(|turn| turn.call)));
                let uses = turn.into_iter().flat_map(|turn| turn.tool_uses.iter().enumerate());
                self.rows.extend(
                    uses.map(|(place, tool_call)| transcript_row(Some(place), tool_call.served_by.map(|by| by.call))),
                );
            }
        }
        let last = self.rows.len().saturating_sub(1);
        let latest = self.rows.partition_point(|transcript_row| transcript_row.entry < self.rows[last].entry);
        let waits = |transcript_row: &TranscriptRow| {
            transcript_row.call_ref.is_some_and(|call_ref| timeline.get(call_ref).1.awaits_operator())
        };
        self.at = if self.is_pinned {
            self.at.min(last)
        } else {
            self.rows[latest..].iter().position(waits).map_or(last, |place| latest + place)
        };
        Ok(is_other || changed.is_some() || self.at != at)
    }
}

impl View for LoopView {
    fn title(&self) -> &'static str {
        "Agent"
    }

    fn apply(&mut self, change: Change, _shared: &Shared<'_>) {
        if matches!(change, Change::Seek) {
            self.is_pinned = false;
        }
    }

    fn advance(&mut self, shared: &Shared<'_>, _deadline: Instant) -> bool {
        // Polling the session reports a record that cannot be read.
        self.refresh(shared.timeline()).unwrap_or(false)
    }

    fn selected_call(&self, _timeline: &Timeline) -> Option<CallRef> {
        self.selected()?.call_ref
    }

    /// No filter narrows a conversation.
    fn query<'a>(&'a self, _shared: &'a Shared<'_>) -> &'a str {
        ""
    }

    fn go(&mut self, motion: Motion) {
        self.pick(match motion {
            Motion::Up => self.at.saturating_sub(1),
            Motion::Down => self.at + 1,
            Motion::PageUp => self.at.saturating_sub(PAGE),
            Motion::PageDown => self.at + PAGE,
            Motion::Top => 0,
            Motion::Bottom => usize::MAX,
        });
        self.is_pinned = motion != Motion::Bottom;
    }

    fn click(&mut self, row: usize) -> Outcome {
        self.pick(row);
        Outcome::Handled
    }

    fn pin_selection(&mut self) {
        self.is_pinned = true;
    }

    fn handle(&mut self, command: Command, _shared: &Shared<'_>) -> Outcome {
        match command {
            Command::Filter => Outcome::Forward(ViewId::Calls),
            _ => Outcome::Ignored,
        }
    }

    fn shows_hint(&self, command: Command, shared: &Shared<'_>) -> Option<bool> {
        let is_running = || self.running_group(shared.timeline()).is_some();
        Some(match command {
            Command::Launch(Launch::Conversations) => {
                conversations(shared.timeline()).len() + super::transcripts(shared.timeline()).len() > 1
            }
            Command::Launch(Launch::Ask) => !is_running(),
            Command::Launch(Launch::FollowUp | Launch::Fork | Launch::Playbook) => {
                self.current().is_some() && !is_running()
            }
            Command::NewCall | Command::Connect | Command::ConnectAgent | Command::Filter | Command::GoToTurn => false,
            _ => return None,
        })
    }

    fn layout(&self, area: Rect) -> [Rect; 2] {
        if area.width >= 140 {
            Layout::horizontal([Constraint::Percentage(55), Constraint::Fill(1)]).areas(area)
        } else {
            Layout::vertical([Constraint::Percentage(62), Constraint::Fill(1)]).areas(area)
        }
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
        draw::list(frame, area, self, shared, canvas);
    }

    fn status(&self, shared: &Shared<'_>) -> String {
        shared.status_marks(self.selected_call(shared.timeline()))
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        let theme = &shared.theme;
        if shared.has_model {
            let text = "It gets the tools of your own peers, and each write waits for your approval.";
            return Some(advice_lines("Press M to give the model a prompt.", text, width, theme));
        }
        let heading = "No model is configured, and no open session holds a conversation.";
        let text = format!("Add one to {}, and press M:", shared.loader.user_file().display());
        let config = ["[model]", "api = \"openai\"", "base_url = \"http://127.0.0.1:8080/v1\"", "name = \"local\""];
        Some([advice_lines(heading, &text, width, theme), config_example(&config, theme)].concat())
    }

    /// The Story tab of a complete turn shows its text, and so does a row that has no call.
    fn topic(&self, timeline: &Timeline, tab: Tab) -> Option<Topic> {
        let row = self.selected()?;
        let is_complete_turn = matches!(self.content(row), Some(RowContent::Turn(turn)) if turn.is_complete);
        Some(match row.call_ref {
            Some(call_ref) if !is_complete_turn || tab != Tab::Story => Topic::of_call(timeline, call_ref, tab),
            _ => Topic::Text(ViewId::Agent, format!("{} {}", self.at, self.version)),
        })
    }

    fn details_title(&self, timeline: &Timeline) -> DetailsTitle {
        match self.selected_call(timeline) {
            Some(call_ref) => DetailsTitle::of_call(timeline.get(call_ref).1),
            None => DetailsTitle::without_tabs("Text"),
        }
    }

    fn details_text(&self) -> String {
        self.selected_content().map(|content| content.text()).unwrap_or_default()
    }

    fn story_fact(&self) -> Option<(&'static str, &str)> {
        let RowContent::ToolCall(tool_call) = self.selected_content()? else { return None };
        Some(("told", &tool_call.result.as_ref()?.text))
    }
}

/// A call that serves a conversation is in its session, unless an equal write came first in another.
fn find(timeline: &Timeline, own: usize, call: CallId) -> Option<CallRef> {
    std::iter::once(own).chain(0..timeline.sessions.len()).find_map(|session| {
        let state = &timeline.sessions[session].state;
        let number = state.call_index(call).filter(|number| state.is_known(*number))?;
        Some(CallRef { session: session as u32, call: number })
    })
}

impl RowContent<'_> {
    /// The full text, for the details pane.
    pub fn text(&self) -> String {
        match self {
            RowContent::Prompt(text) | RowContent::Notice(text) | RowContent::End(_, text) => (*text).to_owned(),
            RowContent::Turn(turn) => {
                let thinking = Some(turn.reply.thinking()).filter(|text| !text.is_empty());
                let tool_calls = turn.reply.tool_calls().map(|call| format!("{} {}", call.name, call.arguments));
                let parts = thinking.map(|text| format!("(thinking) {text}")).into_iter().chain([turn.reply.text()]);
                parts.chain(tool_calls).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
            }
            RowContent::ToolCall(tool_call) => {
                let result = tool_call.result.as_ref().map_or("", |result| &result.text);
                format!("{} {}\n\n{result}", tool_call.request.name, tool_call.request.arguments)
            }
        }
    }
}
