//! The debugger's commands: breakpoints, pausing and stepping, and a tap's faults.

use std::path::PathBuf;

use serde_json::json;

use crate::engine::PausePoint;
use crate::journal::Breakpoints;
use crate::runtime::{Action, Edit, SessionCommand};
use crate::session::{CallRef, Filter, Session, Severity};
use crate::tap::faults::Rule;
use crate::tui::app::App;
use crate::tui::keymap::{Command, DebugCommand, ViewId};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::{Form, Purpose};
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::overlays::prompt::{DebugTarget, PromptKind};
use crate::tui::worker::request::Request;
use crate::util::json::{self, Object};

/// A filter has spaces in it, so this stands between two breakpoints.
const SEPARATOR: char = ';';

impl DebugCommand {
    fn applies_to(self, session: &Session) -> bool {
        if self == DebugCommand::Faults { session.has_live_tap() } else { session.is_debuggable() }
    }
}

impl App<'_> {
    /// Whether the session that is in sight takes this command.
    pub fn can_debug(&self, command: DebugCommand) -> bool {
        !self.is_past()
            && self.selected_session().is_some_and(|it| command.applies_to(&self.shared.sessions.timeline.sessions[it]))
    }

    fn selected_session(&self) -> Option<usize> {
        match self.view {
            ViewId::Agent => self.views.agent.current().map(|thread| thread.session),
            _ => self.selected().map(|spot| spot.session as usize),
        }
    }

    /// Finds the session that a command is meant for, and asks if that is not plain.
    pub fn debug(&mut self, command: DebugCommand) {
        if self.refuses_in_past() {
            return;
        } else if let Some(number) = self.selected_session().filter(|_| self.can_debug(command)) {
            return self.debug_session(command, DebugTarget::Session(number));
        }
        let sessions = self.shared.sessions.timeline.sessions.iter().enumerate();
        let others =
            sessions.filter(|(_, it)| command.applies_to(it) && !self.is_owned(it)).map(|(number, session)| {
                let peers = Vec::from_iter(session.state.peers.iter().map(|peer| peer.record.name.as_str())).join(" ");
                (format!("{}  {peers}", session.id()), DebugTarget::Session(number))
            });
        let own = (command != DebugCommand::Faults)
            .then(|| ("The playbooks and conversations started here".into(), DebugTarget::Own));
        match &Vec::from_iter(others.chain(own))[..] {
            [] => self.show_toast("No tap is live, and only a tap injects faults.", Severity::Plain),
            [(_, only)] => self.debug_session(command, *only),
            several => {
                let entry =
                    |(label, it): &(String, DebugTarget)| (label.clone(), String::new(), Choice::Debug(command, *it));
                self.overlays.push(Overlay::Picker(Picker::new("In which session?", several.iter().map(entry))));
            }
        }
    }

    pub fn debug_session(&mut self, command: DebugCommand, target: DebugTarget) {
        let Breakpoints { calls, results, .. } = self.breakpoints(target);
        let join = |filters: Vec<String>| filters.join(&format!("{SEPARATOR} "));
        self.overlays.push(match command {
            DebugCommand::Pause => return self.request(Request::Debug(self.path_of(target), SessionCommand::Pause)),
            DebugCommand::Break(point) => {
                let filters = if point == PausePoint::Call { calls } else { results };
                Overlay::prompt(PromptKind::Breakpoints(target, point), &join(filters))
            }
            DebugCommand::Faults => {
                let rules = self.session_of(target).into_iter().flat_map(|session| &session.state.faults.rules);
                let rules = Vec::from_iter(rules.filter(|rule| !rule.is_spent()).map(ToString::to_string));
                let text = shlex::try_join(rules.iter().map(String::as_str)).unwrap_or_default();
                Overlay::prompt(PromptKind::Faults(target), &text)
            }
        });
    }

    pub fn set_breakpoints(&mut self, target: DebugTarget, point: PausePoint, text: &str) -> Result<(), String> {
        let filters = text.split(SEPARATOR).map(str::trim).filter(|filter| !filter.is_empty());
        let filters = filters.map(|it| it.parse().map(|_: Filter| it.to_owned())).collect::<Result<_, _>>()?;
        let mut set = self.breakpoints(target);
        *(if point == PausePoint::Call { &mut set.calls } else { &mut set.results }) = filters;
        self.request(Request::Debug(self.path_of(target), SessionCommand::Breakpoints(set)));
        Ok(())
    }

    pub fn set_faults(&mut self, target: DebugTarget, text: &str) -> Result<(), String> {
        let rules = shlex::split(text).ok_or("A quote is not closed.")?;
        rules.iter().try_for_each(|rule| rule.parse::<Rule>().map(drop))?;
        self.request(Request::Debug(self.path_of(target), SessionCommand::Faults(rules)));
        Ok(())
    }

    /// Lets a paused call go on with an edit, and leaves its session stepping if it was.
    pub fn resume_with(&mut self, spot: CallRef, edit: Edit) {
        let steps = self.get(spot).0.state.breakpoints.stepping;
        self.effects.push(self.action_effect(spot, Action::Resume { edit: Some(edit), steps }));
    }

    pub fn edit_result(&mut self, spot: CallRef) {
        let (session, call) = self.get(spot);
        let answer = session.answer(call).ok().flatten().and_then(|answer| json::parse_object(answer.json()).ok());
        let result = answer.map_or_else(|| json!({"content": [{"type": "text", "text": ""}]}), Into::into);
        let title = format!("Edit the result of {} {}", call.target.peer, call.target.name);
        let mut form = Form::new(title, Purpose::Result(spot), serde_json::Value::Null, Object::new());
        form.warning = Some("This is passed on in place of its result. Its verdict stays the peer's.".into());
        form.set_json(&format!("{result:#}"));
        self.overlays.push(Overlay::Form(Box::new(form)));
    }

    fn is_owned(&self, session: &Session) -> bool {
        self.owned_sessions.iter().any(|path| path == session.path())
    }

    fn session_of(&self, target: DebugTarget) -> Option<&Session> {
        let sessions = &self.shared.sessions.timeline.sessions;
        match target {
            DebugTarget::Session(number) => sessions.get(number),
            DebugTarget::Own => sessions.iter().find(|it| self.is_owned(it) && !it.state.breakpoints.is_empty()),
        }
    }

    fn breakpoints(&self, target: DebugTarget) -> Breakpoints {
        self.session_of(target).map(|session| session.state.breakpoints.clone()).unwrap_or_default()
    }

    fn path_of(&self, target: DebugTarget) -> Option<PathBuf> {
        self.session_of(target).filter(|_| target != DebugTarget::Own).map(|session| session.path().to_owned())
    }
}

/// Whether a key lets a paused call go, and if so whether it steps.
pub fn steps(command: Command) -> Option<bool> {
    matches!(command, Command::Resume | Command::Step).then_some(command == Command::Step)
}
