//! The Sessions view: the user's agent sessions, the newest first.

mod draw;

use std::path::PathBuf;
use std::time::Instant;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use crate::session::Timeline;
use crate::session::agent_sessions::AgentListing;
use crate::tui::agent_list::AgentList;
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::{Command, Motion, ViewId};
use crate::tui::shared::Shared;
use crate::tui::topic::{Tab, Topic};
use crate::tui::view::{Canvas, DetailsTitle, Outcome, View};
use crate::tui::widgets::advice_lines;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::worker::agent_watcher::AgentRequest;

/// From this width, the details stand beside the list. Below it they get this many rows.
const SIDE_BY_SIDE: u16 = 170;
const DETAILS_HEIGHT: u16 = 8;

#[derive(Default)]
pub struct SessionsView {
    /// The sessions that match the filter, by their place in the list and their path.
    rows: Vec<(usize, PathBuf)>,
    cursor: Cursor,
    /// Whether the selection stays on its session when the order changes, and not on the first row.
    is_pinned: bool,
    /// The version of the list that the rows are of.
    version: u64,
    /// The filter that the sessions were last searched for.
    searched: String,
}

impl SessionsView {
    /// Starts a search if the filter has changed. A search reads every session, so only the view on screen asks for one.
    pub fn request_search(&mut self, shared: &mut Shared<'_>, feedback: &mut Feedback) {
        if self.searched != shared.filter_text {
            self.searched.clone_from(&shared.filter_text);
            self.is_pinned = false;
            let search = AgentRequest::Search(shared.agents.begin_search(), shared.filter.clone());
            feedback.effects.push(Effect::Agents(search));
        }
    }

    fn listing<'a>(&self, row: usize, agents: &'a AgentList) -> Option<&'a AgentListing> {
        let (at, path) = self.rows.get(row)?;
        agents.listings().get(*at).filter(|listing| listing.found.path == *path)
    }

    fn selected_path(&self) -> Option<&PathBuf> {
        self.rows.get(self.cursor.at).map(|(_, path)| path)
    }

    fn open_selected(&self) -> Outcome {
        self.selected_path().cloned().map_or(Outcome::Handled, Outcome::OpenAgentSession)
    }

    fn is_searching(&self, shared: &Shared<'_>) -> bool {
        !self.searched.is_empty() && shared.agents.unsearched() > 0
    }
}

impl View for SessionsView {
    fn title(&self) -> &'static str {
        "Sessions"
    }

    fn advance(&mut self, shared: &Shared<'_>, _deadline: Instant) -> bool {
        let agents = &shared.agents;
        if std::mem::replace(&mut self.version, agents.version()) == agents.version() {
            return false;
        }
        let selected = self.selected_path().filter(|_| self.is_pinned).cloned();
        let paths = agents.listings().iter().map(|listing| &listing.found.path).enumerate();
        let matching = paths.filter(|(_, path)| self.searched.is_empty() || agents.is_match(path));
        self.rows = matching.map(|(at, path)| (at, path.clone())).collect();
        self.cursor.at = self.rows.iter().position(|(_, path)| Some(path) == selected.as_ref()).unwrap_or(0);
        true
    }

    fn is_waiting(&self, shared: &Shared<'_>) -> bool {
        !shared.agents.is_complete() || self.is_searching(shared)
    }

    fn selected_json(&self) -> Option<String> {
        Some(self.selected_path()?.to_string_lossy().into_owned())
    }

    fn go(&mut self, motion: Motion) {
        self.cursor.go(motion, self.rows.len());
        self.is_pinned = true;
    }

    /// A second click on a row opens it.
    fn click(&mut self, row: usize) -> Outcome {
        self.is_pinned = true;
        if std::mem::replace(&mut self.cursor.at, row) == row { self.open_selected() } else { Outcome::Handled }
    }

    fn handle(&mut self, command: Command, _shared: &Shared<'_>) -> Outcome {
        if command != Command::Open {
            return Outcome::Ignored;
        }
        self.is_pinned = true;
        self.open_selected()
    }

    fn shows_hint(&self, command: Command, _shared: &Shared<'_>) -> Option<bool> {
        match command {
            Command::Open => Some(!self.rows.is_empty()),
            Command::Travel(_) | Command::Connect | Command::ConnectAgent => Some(false),
            _ => None,
        }
    }

    fn hint_rank(&self, command: Command) -> u8 {
        u8::from(!matches!(command, Command::Open | Command::Back | Command::Filter))
    }

    fn layout(&self, area: Rect) -> [Rect; 2] {
        if area.width >= SIDE_BY_SIDE {
            Layout::horizontal([Constraint::Percentage(68), Constraint::Fill(1)]).areas(area)
        } else {
            Layout::vertical([Constraint::Fill(1), Constraint::Length(DETAILS_HEIGHT.min(area.height / 2))]).areas(area)
        }
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
        draw::list(frame, area, self, shared, canvas);
    }

    fn status(&self, shared: &Shared<'_>) -> String {
        if !shared.agents.is_complete() {
            " · listing…".into()
        } else if self.is_searching(shared) {
            format!(" · {} left to search", shared.agents.unsearched())
        } else {
            String::new()
        }
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        let text = "The sessions of Claude Code, Codex, Gemini CLI and opencode appear here by themselves.";
        Some(advice_lines("No coding agent has a session yet.", text, width, &shared.theme))
    }

    fn topic(&self, _timeline: &Timeline, _tab: Tab) -> Option<Topic> {
        Some(Topic::Description(ViewId::Sessions, self.selected_path()?.to_string_lossy().into_owned()))
    }

    fn details_title(&self, _timeline: &Timeline) -> DetailsTitle {
        DetailsTitle::without_tabs("Session")
    }

    fn describe(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        Some(draw::details(self.listing(self.cursor.at, &shared.agents)?, shared, width))
    }
}
