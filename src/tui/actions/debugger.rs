//! The debugger's commands: breakpoints, pausing and stepping, and a tap's faults.

use crate::engine::PausePoint;
use crate::journal::Breakpoints;
use crate::runtime::{Action, Edit, SessionCommand};
use crate::session::{CallRef, Filter, Session, Severity};
use crate::tap::faults::Rule;
use crate::tui::app::App;
use crate::tui::keymap::{DebugCommand, ViewId};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::overlays::prompt::{DebugTarget, PromptKind};
use crate::tui::sessions::OpenSessions;
use crate::tui::worker::request::Request;

/// A filter has spaces in it, so this stands between two breakpoints.
const SEPARATOR: char = ';';

impl DebugCommand {
    fn applies_to(self, session: &Session) -> bool {
        if self == DebugCommand::Faults { session.has_live_tap() } else { session.is_debuggable() }
    }
}

impl App<'_> {
    /// Whether the selected session accepts this command.
    pub fn can_debug(&self, command: DebugCommand) -> bool {
        !self.is_past()
            && self
                .selected_session()
                .is_some_and(|index| command.applies_to(&self.shared.sessions.timeline.sessions[index]))
    }

    fn selected_session(&self) -> Option<usize> {
        match self.view {
            ViewId::Agent => self.views.agent.current().map(|conversation_ref| conversation_ref.session),
            _ => self.selected().map(|call_ref| call_ref.session as usize),
        }
    }

    /// Finds the session that a command is meant for, and asks if that is not plain.
    pub fn debug(&mut self, command: DebugCommand) {
        if self.refuses_in_past() {
            return;
        }
        if let Some(number) = self.selected_session()
            && self.can_debug(command)
        {
            self.debug_session(command, DebugTarget::Session(number));
            return;
        }
        let sessions = self.shared.sessions.timeline.sessions.iter().enumerate();
        let others = sessions
            .filter(|(_, session)| command.applies_to(session) && !self.shared.sessions.is_owned(session))
            .map(|(number, session)| {
                let peers = Vec::from_iter(session.state.peers.iter().map(|peer| peer.record.name.as_str())).join(" ");
                (format!("{}  {peers}", session.id()), DebugTarget::Session(number))
            });
        let own = (command != DebugCommand::Faults)
            .then(|| ("The playbooks and conversations started here".into(), DebugTarget::Own));
        match &Vec::from_iter(others.chain(own))[..] {
            [] => self.show_toast("No tap is live, and only a tap injects faults.", Severity::Plain),
            [(_, only)] => self.debug_session(command, *only),
            several => {
                let entry = |(label, target): &(String, DebugTarget)| {
                    (label.clone(), String::new(), Choice::Debug(command, *target))
                };
                self.overlays.push(Overlay::Picker(Picker::new("In which session?", several.iter().map(entry))));
            }
        }
    }

    pub fn debug_session(&mut self, command: DebugCommand, target: DebugTarget) {
        let Breakpoints { calls, results, .. } = target.breakpoints(&self.shared.sessions);
        let join = |filters: Vec<String>| filters.join(&format!("{SEPARATOR} "));
        match command {
            DebugCommand::Pause => self.request(target.request(&self.shared.sessions, SessionCommand::Pause)),
            DebugCommand::Break(point) => {
                let filters = if point == PausePoint::Call { calls } else { results };
                self.overlays.push(Overlay::prompt(PromptKind::Breakpoints(target, point), &join(filters)));
            }
            DebugCommand::Faults => {
                let rules =
                    target.session(&self.shared.sessions).into_iter().flat_map(|session| &session.state.faults.rules);
                let rules = Vec::from_iter(rules.filter(|rule| !rule.is_spent()).map(ToString::to_string));
                let text = shlex::try_join(rules.iter().map(String::as_str)).unwrap_or_default();
                self.overlays.push(Overlay::prompt(PromptKind::Faults(target), &text));
            }
        }
    }

    pub fn set_breakpoints(&mut self, target: DebugTarget, point: PausePoint, text: &str) -> Result<(), String> {
        let filters = text.split(SEPARATOR).map(str::trim).filter(|filter| !filter.is_empty());
        let filters =
            filters.map(|filter| filter.parse().map(|_: Filter| filter.to_owned())).collect::<Result<_, _>>()?;
        let mut set = target.breakpoints(&self.shared.sessions);
        match point {
            PausePoint::Call => set.calls = filters,
            PausePoint::Result => set.results = filters,
        }
        self.request(target.request(&self.shared.sessions, SessionCommand::Breakpoints(set)));
        Ok(())
    }

    pub fn set_faults(&mut self, target: DebugTarget, text: &str) -> Result<(), String> {
        let rules = shlex::split(text).ok_or("A quote is not closed.")?;
        for rule in &rules {
            rule.parse::<Rule>()?;
        }
        self.request(target.request(&self.shared.sessions, SessionCommand::Faults(rules)));
        Ok(())
    }

    /// Resumes a paused call with an edit, and leaves its session stepping if it was.
    pub fn resume_with(&mut self, call_ref: CallRef, edit: Edit) {
        let steps = self.get(call_ref).0.state.breakpoints.stepping;
        self.act(call_ref, Action::Resume { edit: Some(edit), steps });
    }
}

impl DebugTarget {
    fn session(self, sessions: &OpenSessions) -> Option<&Session> {
        let all = &sessions.timeline.sessions;
        match self {
            DebugTarget::Session(number) => all.get(number),
            DebugTarget::Own => {
                all.iter().find(|session| sessions.is_owned(session) && !session.state.breakpoints.is_empty())
            }
        }
    }

    fn breakpoints(self, sessions: &OpenSessions) -> Breakpoints {
        self.session(sessions).map(|session| session.state.breakpoints.clone()).unwrap_or_default()
    }

    /// The request that sends a command to this session.
    fn request(self, sessions: &OpenSessions, command: SessionCommand) -> Request {
        let path = match self {
            DebugTarget::Own => None,
            DebugTarget::Session(_) => self.session(sessions).map(|session| session.path().to_owned()),
        };
        Request::Debug(path, command)
    }
}
