//! Opens the user's agent sessions: the recent ones by themselves, and any other on request.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::import::agents::FoundSession;
use crate::journal;
use crate::session::{Session, Severity};
use crate::tui::agent_list::{RECENT, age};
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::ViewId;
use crate::tui::panes::Panes;
use crate::tui::shared::Shared;
use crate::tui::worker::agent_watcher::{AgentNews, AgentRequest};

/// How many of the latest sessions are opened without being asked for.
const MAX_FOLLOWED: usize = 32;
/// How long the choice of the first view waits for the recent sessions, whose doubts would keep the Calls view.
const START_VIEW_WAIT: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct AgentOpener {
    /// Whether recent sessions are opened by themselves.
    is_following: bool,
    /// The version of each recent session when it was last opened or polled.
    seen: HashMap<PathBuf, FoundSession>,
    opening: HashSet<PathBuf>,
    /// The session to show once it is open.
    wanted: Option<PathBuf>,
    /// Until the first view is chosen, the time at which that stops waiting.
    start_view_due: Option<Instant>,
}

impl AgentOpener {
    /// An opener for a screen that follows the user's sessions.
    pub fn following() -> AgentOpener {
        AgentOpener {
            is_following: true,
            start_view_due: Some(Instant::now() + START_VIEW_WAIT),
            ..AgentOpener::default()
        }
    }

    /// Leaves the view on screen as it is, because the user has acted since a switch was planned.
    pub fn keep_view(&mut self) {
        self.start_view_due = None;
        self.wanted = None;
    }

    pub fn handle(&mut self, news: AgentNews, shared: &mut Shared<'_>, panes: &mut Panes, feedback: &mut Feedback) {
        match news {
            AgentNews::Listed { listings, is_complete } => {
                shared.agents.set_listings(listings, is_complete);
                if self.is_following {
                    self.follow_recent(shared, feedback);
                }
            }
            AgentNews::Opened(path, opened) => self.finish_opening(&path, opened, shared, panes, feedback),
            AgentNews::Summarised(path, summary) => shared.agents.set_summary(path, summary),
            AgentNews::Searched(search, path, is_match) => shared.agents.set_match(search, path, is_match),
        }
    }

    /// Shows a session in the Agent view, as soon as it is open.
    pub fn show(&mut self, path: &Path, shared: &Shared<'_>, panes: &mut Panes, feedback: &mut Feedback) {
        if let Some(session) = shared.sessions.index_of(path) {
            panes.show(ViewId::Agent, shared, feedback);
            panes.views.agent.choose_transcript(session);
            return;
        }
        feedback.show_toast("Reading the session…", Severity::Plain);
        self.wanted = Some(path.to_owned());
        self.open(path, feedback);
    }

    /// Starts on the Sessions view if there are agent sessions and nothing needs attention. Returns whether it switched.
    pub fn choose_start_view(&mut self, shared: &Shared<'_>, panes: &mut Panes, feedback: &mut Feedback) -> bool {
        let attention = &panes.views.attention.unfiltered;
        let is_settled = self.opening.is_empty() && shared.sessions.progress().is_none() && !attention.is_busy();
        let has_sessions = !shared.agents.listings().is_empty();
        let is_due =
            |due: &mut Instant| (has_sessions || shared.agents.is_complete()) && (is_settled || *due <= Instant::now());
        let switches = self.start_view_due.take_if(is_due).is_some() && has_sessions && attention.rows.is_empty();
        if switches {
            panes.show(ViewId::Sessions, shared, feedback);
        }
        switches
    }

    fn follow_recent(&mut self, shared: &mut Shared<'_>, feedback: &mut Feedback) {
        let recent = shared.agents.listings().iter().take(MAX_FOLLOWED).filter(|listing| age(listing) < RECENT);
        for found in recent.map(|listing| &listing.found) {
            if self.opening.contains(&found.path) || self.seen.get(&found.path) == Some(found) {
                continue;
            }
            self.seen.insert(found.path.clone(), found.clone());
            match shared.sessions.index_of(&found.path) {
                Some(session) => shared.sessions.wake(session),
                None => self.open(&found.path, feedback),
            }
        }
    }

    fn open(&mut self, path: &Path, feedback: &mut Feedback) {
        if self.opening.insert(path.to_owned()) {
            feedback.effects.push(Effect::Agents(AgentRequest::Open(path.to_owned())));
        }
    }

    /// A session that nobody asked for fails silently. Its row says why, and it is tried again when it changes.
    fn finish_opening(
        &mut self,
        path: &Path,
        opened: Result<Box<Session>, journal::Error>,
        shared: &mut Shared<'_>,
        panes: &mut Panes,
        feedback: &mut Feedback,
    ) {
        self.opening.remove(path);
        let opened = opened.map(|session| shared.sessions.add(path, *session));
        if self.is_following {
            // The session may have changed while it was being read.
            self.follow_recent(shared, feedback);
        }
        if self.wanted.take_if(|wanted| wanted == path).is_none() {
            return;
        }
        feedback.toast = None;
        match opened {
            Ok(_) => self.show(path, shared, panes, feedback),
            Err(error) => feedback.open_notice("That session cannot be read", error),
        }
    }
}
