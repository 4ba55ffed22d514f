//! The state that every view can read, and that none of them owns.

use std::collections::HashSet;

use super::agent_list::AgentList;
use super::sessions::OpenSessions;
use super::theme::Theme;
use super::widgets::call_state::FINDING_MARK;
use super::worker::reply::{LoginPage, Watch};
use crate::config::ConfigLoader;
use crate::demo::{DemoHome, Ledger};
use crate::engine::Call;
use crate::session::{CallRef, Filter, Session, Timeline};
use crate::util::text::plural;

pub struct Demo<'a> {
    pub demo_home: &'a DemoHome,
    pub ledger: Ledger,
    pub narration: &'static str,
    /// Whether the scenes are over, and the rest is up to the operator.
    pub is_finished: bool,
}

pub struct Shared<'a> {
    pub loader: ConfigLoader,
    pub sessions: OpenSessions,
    pub agents: AgentList,
    pub theme: Theme,
    /// Whether the screen shows the user's own sessions and peers, and not only some files.
    pub is_live: bool,
    /// Whether the config names an LLM.
    pub has_model: bool,
    pub demo: Option<Demo<'a>>,
    /// The filter on calls, and the text that it was parsed from.
    pub filter: Filter,
    pub filter_text: String,
    pub watches: HashSet<Watch>,
    /// The login pages that wait for the user.
    pub logins: Vec<LoginPage>,
}

impl Shared<'_> {
    pub fn timeline(&self) -> &Timeline {
        &self.sessions.timeline
    }

    pub fn is_past(&self) -> bool {
        self.timeline().is_past()
    }

    pub fn get(&self, call_ref: CallRef) -> (&Session, &Call) {
        self.timeline().get(call_ref)
    }

    /// Whether the timeline's track is on screen. A live screen has it only for the past, or for a picked session.
    pub fn has_timeline(&self) -> bool {
        !self.is_live || self.is_past() || self.timeline().focus.is_some()
    }

    /// Replaces the filter, and focuses the timeline on the session that the filter names, if any.
    pub fn set_filter(&mut self, text: &str) -> anyhow::Result<()> {
        self.filter = text.parse()?;
        self.filter_text = text.trim().to_owned();
        self.focus_timeline(None);
        Ok(())
    }

    /// Limits time travel to a session, or else to the one that the filter names, if any.
    pub fn focus_timeline(&mut self, session: Option<usize>) {
        let timeline = &mut self.sessions.timeline;
        let is_named =
            |id: &str| self.filter_text.split_whitespace().any(|word| word.strip_prefix("session:") == Some(id));
        timeline.focus = session.or_else(|| timeline.sessions.iter().position(|session| is_named(session.id())));
    }

    /// The page at which the user has yet to log in to a peer.
    pub fn login_page(&self, peer: &str) -> Option<&LoginPage> {
        if self.is_past() {
            return None;
        }
        self.logins.iter().find(|page| page.peer == peer)
    }

    /// The sessions whose findings are shown: the live ones, the picked one and the `selected` one, or else every
    /// file. Findings have no time, so the past shows none.
    pub fn sessions_with_findings(&self, selected: Option<usize>) -> impl Iterator<Item = &Session> {
        let timeline = self.timeline();
        let is_visible = move |(index, session): &(usize, &Session)| {
            !self.is_live || session.is_live || [selected, timeline.focus].contains(&Some(*index))
        };
        let sessions = timeline.sessions.iter().enumerate().filter(is_visible).map(|(_, session)| session);
        sessions.filter(|session| !session.state.findings.is_empty() && !self.is_past())
    }

    /// The pending logins, breakpoints, faults, watches and findings, for a panel's title.
    pub fn status_marks(&self, selected: Option<CallRef>) -> String {
        if self.is_past() {
            return String::new();
        }
        let mut marks = Vec::new();
        for login in &self.logins {
            marks.push(format!("… {} waits for a login", login.peer));
        }
        for session in self.timeline().sessions.iter().filter(|session| session.is_live) {
            let breakpoints = &session.state.breakpoints;
            if breakpoints.stepping {
                marks.push("◉ stepping".to_owned());
            }
            marks.extend(breakpoints.calls.iter().map(|filter| format!("◉ {filter}")));
            marks.extend(breakpoints.results.iter().map(|filter| format!("◉ result of {filter}")));
            let faults = session.state.faults.rules.iter().filter(|rule| !rule.is_spent());
            marks.extend(faults.map(|rule| format!("↯ {rule}")));
        }
        if !self.watches.is_empty() {
            marks.push(format!("◎ {} watched", self.watches.len()));
        }
        let sessions = self.sessions_with_findings(selected.map(|call_ref| call_ref.session as usize));
        let findings: usize = sessions.map(|session| session.state.findings.len()).sum();
        if findings > 0 {
            marks.push(format!("{FINDING_MARK} {}", plural(findings, "finding")));
        }
        marks.iter().map(|mark| format!(" · {mark}")).collect()
    }
}
