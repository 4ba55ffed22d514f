//! The conversation in the Agent view, as a list of moments that can be selected.

mod draw;

use std::time::Instant;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::view::{Canvas, Change, DetailsTitle, Outcome, PreviousSelection, View};
use crate::engine::CallId;
use crate::journal;
use crate::session::query::conversation::{Conversation, ConversationEntry, ToolUse, Turn};
use crate::session::{CallLocator, CallRef, Timeline};
use crate::tui::details::topic::{Tab, Topic};
use crate::tui::keymap::{Command, Launch, Motion, ViewId};
use crate::tui::shared::Shared;
use crate::tui::widgets::{advice_lines, config_example};

/// How many moments a page is, since their heights differ.
const PAGE: usize = 5;

/// A conversation's place in the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConversationRef {
    pub session: usize,
    pub id: CallId,
}

/// An entry of a conversation, or one of a turn's tool calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TranscriptRow {
    entry: usize,
    tool_call: Option<usize>,
    /// The call that stands behind it, if that is in an open session.
    pub spot: Option<CallRef>,
}

pub enum RowContent<'a> {
    Prompt(&'a str),
    Turn(&'a Turn),
    ToolCall(&'a ToolUse),
    Notice(&'a str),
    End(journal::PromptEnd, &'a str),
}

#[derive(Default)]
pub struct AgentView {
    shown: Option<(ConversationRef, Conversation)>,
    /// The one that the operator wants to see. Without one, it is the latest.
    chosen: Option<ConversationRef>,
    rows: Vec<TranscriptRow>,
    at: usize,
    /// The first moment on screen.
    top: usize,
    /// Whether the selection stays where it is, and does not move on to what is new.
    is_pinned: bool,
    /// It goes up whenever what was said has changed.
    version: usize,
}

/// Every conversation that has begun by the moment that is shown, oldest first.
pub fn conversations(timeline: &Timeline) -> Vec<ConversationRef> {
    let sessions = timeline.sessions.iter().enumerate();
    let all = sessions.flat_map(|(session, it)| it.conversations().map(move |id| ConversationRef { session, id }));
    let scope =
        |thread: &ConversationRef| timeline.sessions[thread.session].call(thread.id).filter(|it| it.is_listed());
    let mut threads = Vec::from_iter(all.filter(|thread| scope(thread).is_some()));
    threads.sort_by_key(|thread| scope(thread).map(|scope| scope.opened.wall));
    threads
}

impl AgentView {
    pub fn current(&self) -> Option<ConversationRef> {
        self.shown.as_ref().map(|(thread, _)| *thread)
    }

    pub fn conversation(&self) -> Option<&Conversation> {
        self.shown.as_ref().map(|(_, conversation)| conversation)
    }

    pub fn locator(&self, timeline: &Timeline) -> Option<CallLocator> {
        self.current().map(|it| CallLocator { path: timeline.sessions[it.session].path().to_owned(), call: it.id })
    }

    pub fn content(&self, moment: TranscriptRow) -> Option<RowContent<'_>> {
        Some(match (self.conversation()?.entries.get(moment.entry)?, moment.tool_call) {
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

    /// The turn that the selected moment is part of, or else the one that comes next.
    pub fn selected_turn(&self) -> Option<usize> {
        let (conversation, moment) = (self.conversation()?, self.selected()?);
        let number = |entry: &ConversationEntry| {
            if let ConversationEntry::Turn(turn) = entry { Some(turn.number) } else { None }
        };
        Some(conversation.entries[moment.entry..].iter().find_map(number).unwrap_or(conversation.next_number()))
    }

    /// The group call that a cancel has to reach, if the conversation is still running in any process.
    pub fn running_group(&self, timeline: &Timeline) -> Option<CallRef> {
        let ConversationRef { session: number, id } = self.current()?;
        let session = &timeline.sessions[number];
        let mut groups = session.state.calls_in_progress().filter(|(_, call)| call.is_group());
        let (call, _) = groups.find(|(call, _)| session.conversation_of(*call) == Some(id))?;
        Some(CallRef { session: number as u32, call: call as u32 })
    }

    fn selected_content(&self) -> Option<RowContent<'_>> {
        self.content(self.selected()?)
    }

    pub fn choose(&mut self, thread: ConversationRef) {
        (self.chosen, self.is_pinned) = (Some(thread), false);
    }

    fn pick(&mut self, moment: usize) {
        (self.at, self.is_pinned, self.chosen) = (moment.min(self.rows.len().saturating_sub(1)), true, self.current());
    }

    /// Brings it to the moment that is shown. Returns whether anything has changed.
    fn refresh(&mut self, timeline: &Timeline) -> Result<bool, journal::Error> {
        let (threads, at) = (conversations(timeline), self.at);
        let wanted = self.chosen.filter(|chosen| threads.contains(chosen)).or(threads.last().copied());
        let is_other = wanted != self.current();
        if is_other {
            (self.shown, self.is_pinned) = (wanted.map(|thread| (thread, Conversation::new(thread.id))), false);
            self.rows.clear();
        }
        let Some((thread, conversation)) = &mut self.shown else { return Ok(is_other) };
        let changed = conversation.refresh(&timeline.sessions[thread.session])?;
        if let Some(first) = changed {
            self.version += 1;
            self.rows.truncate(self.rows.partition_point(|moment| moment.entry < first));
            for (number, entry) in conversation.entries.iter().enumerate().skip(first) {
                let moment = |tool_call, call: Option<CallId>| {
                    let spot = call.and_then(|call| find(timeline, thread.session, call));
                    TranscriptRow { entry: number, tool_call, spot }
                };
                let turn = if let ConversationEntry::Turn(turn) = entry { Some(turn) } else { None };
                self.rows.push(moment(None, turn.and_then(|turn| turn.call)));
                let uses = turn.into_iter().flat_map(|turn| turn.tool_uses.iter().enumerate());
                self.rows.extend(uses.map(|(place, it)| moment(Some(place), it.served_by.map(|by| by.call))));
            }
        }
        let last = self.rows.len().saturating_sub(1);
        let latest = self.rows.partition_point(|moment| moment.entry < self.rows[last].entry);
        let waits = |moment: &TranscriptRow| moment.spot.is_some_and(|spot| timeline.get(spot).1.awaits_operator());
        self.at = match self.is_pinned {
            true => self.at.min(last),
            false => self.rows[latest..].iter().position(waits).map_or(last, |place| latest + place),
        };
        Ok(is_other || changed.is_some() || self.at != at)
    }
}

impl View for AgentView {
    fn title(&self) -> &'static str {
        "Agent"
    }

    fn enter(&mut self, from: PreviousSelection, shared: &Shared<'_>) {
        let Some(spot) = from.call else { return };
        if let Some(id) = shared.timeline().get(spot).0.conversation_of(spot.call as usize) {
            self.choose(ConversationRef { session: from.session, id });
        }
    }

    fn apply(&mut self, change: Change, _shared: &Shared<'_>) {
        if matches!(change, Change::Seek) {
            self.is_pinned = false;
        }
    }

    fn advance(&mut self, shared: &Shared<'_>, _deadline: Instant) -> bool {
        // A record that cannot be read is reported by the session, as it is polled.
        self.refresh(shared.timeline()).unwrap_or(false)
    }

    fn selected_call(&self, _timeline: &Timeline) -> Option<CallRef> {
        self.selected()?.spot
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
            Command::Launch(Launch::Conversations) => conversations(shared.timeline()).len() > 1,
            Command::Launch(Launch::Ask) => !is_running(),
            Command::Launch(Launch::FollowUp | Launch::Fork | Launch::Playbook) => {
                self.current().is_some() && !is_running()
            }
            Command::NewCall | Command::Connect | Command::ConnectAgent | Command::Filter => false,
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
        let text = format!("Add one to {}, and press M:", shared.source.user_file().display());
        let config = ["[model]", "api = \"openai\"", "base_url = \"http://127.0.0.1:8080/v1\"", "name = \"local\""];
        Some([advice_lines(heading, &text, width, theme), config_example(&config, theme)].concat())
    }

    /// The Story tab of a complete turn shows its text, and so does a row that has no call.
    fn topic(&self, timeline: &Timeline, tab: Tab) -> Option<Topic> {
        let row = self.selected()?;
        let is_complete_turn = matches!(self.content(row), Some(RowContent::Turn(turn)) if turn.is_complete);
        Some(match row.spot {
            Some(spot) if !is_complete_turn || tab != Tab::Story => Topic::of_call(timeline, spot, tab),
            _ => Topic::Text(ViewId::Agent, format!("{} {}", self.at, self.version)),
        })
    }

    fn details_title(&self, timeline: &Timeline) -> DetailsTitle {
        match self.selected_call(timeline) {
            Some(spot) => DetailsTitle::of_call(timeline.get(spot).1),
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
        let fold = &timeline.sessions[session].state;
        let number = fold.call_index(call).filter(|number| fold.is_known(*number))?;
        Some(CallRef { session: session as u32, call: number as u32 })
    })
}

impl RowContent<'_> {
    /// All of it, for the pane beside the conversation.
    pub fn text(&self) -> String {
        match self {
            RowContent::Prompt(text) | RowContent::Notice(text) | RowContent::End(_, text) => (*text).to_owned(),
            RowContent::Turn(turn) => {
                let thinking = Some(turn.reply.thinking()).filter(|it| !it.is_empty());
                let asked = turn.reply.tool_calls().map(|call| format!("{} {}", call.name, call.arguments));
                let parts = thinking.map(|it| format!("(thinking) {it}")).into_iter().chain([turn.reply.text()]);
                Vec::from_iter(parts.chain(asked).filter(|part| !part.is_empty())).join("\n\n")
            }
            RowContent::ToolCall(it) => {
                let told = it.result.as_ref().map_or("", |told| &told.text);
                format!("{} {}\n\n{told}", it.request.name, it.request.arguments)
            }
        }
    }
}
