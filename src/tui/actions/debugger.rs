//! The debugger's commands: breakpoints, pausing and stepping, and a tap's faults.

use anyhow::{Context, Result};

use crate::engine::PausePoint;
use crate::journal::Breakpoints;
use crate::runtime::SessionCommand;
use crate::session::{Filter, Session, Severity};
use crate::tap::faults::Rule;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::{DebugCommand, ViewId};
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::overlays::prompt::{DebugTarget, PromptKind};
use crate::tui::panes::Panes;
use crate::tui::sessions::{OpenSessions, picker_label};
use crate::tui::shared::Shared;
use crate::tui::worker::request::Request;

/// Separates two breakpoints. A space cannot, because a filter has spaces in it.
const SEPARATOR: char = ';';

impl DebugCommand {
    fn applies_to(self, session: &Session) -> bool {
        if self == DebugCommand::Faults { session.has_live_tap() } else { session.is_debuggable() }
    }
}

/// The selected session, if it accepts this command.
pub fn selected_target(command: DebugCommand, shared: &Shared<'_>, panes: &Panes) -> Option<DebugTarget> {
    let index = match panes.view {
        ViewId::Agent if let Some(llm_loop) = panes.views.agent.llm_loop() => llm_loop.current()?.session,
        _ => panes.selected(shared)?.session as usize,
    };
    (!shared.is_past() && command.applies_to(&shared.timeline().sessions[index])).then_some(DebugTarget::Session(index))
}

/// Finds the session that a command is meant for, and asks the user if there are several.
pub fn run(command: DebugCommand, shared: &Shared<'_>, panes: &Panes, feedback: &mut Feedback) {
    if feedback.refuses_in_past(shared) {
        return;
    }
    let sessions = &shared.sessions;
    if let Some(target) = selected_target(command, shared, panes) {
        run_in(target, command, sessions, feedback);
        return;
    }
    let others = sessions
        .timeline
        .sessions
        .iter()
        .enumerate()
        .filter(|(_, session)| command.applies_to(session) && !sessions.is_owned(session))
        .map(|(index, session)| (picker_label(session), DebugTarget::Session(index)));
    let own = (command != DebugCommand::Faults)
        .then(|| ("The playbooks and conversations started here".into(), DebugTarget::Own));
    match &others.chain(own).collect::<Vec<_>>()[..] {
        [] => feedback.show_toast("No tap is live, and only a tap injects faults.", Severity::Plain),
        [(_, only)] => run_in(*only, command, sessions, feedback),
        several => {
            let entry = |(label, target): &(String, DebugTarget)| {
                (label.clone(), String::new(), Choice::Debug(command, *target))
            };
            feedback.open_picker(Picker::new("In which session?", several.iter().map(entry)));
        }
    }
}

pub fn run_in(target: DebugTarget, command: DebugCommand, sessions: &OpenSessions, feedback: &mut Feedback) {
    match command {
        DebugCommand::Pause => feedback.request(target.request(sessions, SessionCommand::Pause)),
        DebugCommand::Break(point) => {
            let Breakpoints { calls, results, .. } = target.breakpoints(sessions);
            let filters = if point == PausePoint::Call { calls } else { results };
            feedback.open_prompt(PromptKind::Breakpoints(target, point), &filters.join(&format!("{SEPARATOR} ")));
        }
        DebugCommand::Faults => {
            let rules = target.session(sessions).into_iter().flat_map(|session| &session.state.faults.rules);
            let rules: Vec<_> = rules.filter(|rule| !rule.is_spent()).map(ToString::to_string).collect();
            let text = shlex::try_join(rules.iter().map(String::as_str)).unwrap_or_default();
            feedback.open_prompt(PromptKind::Faults(target), &text);
        }
    }
}

/// The request that replaces a session's breakpoints at `point` with those in `text`.
pub fn breakpoints_request(
    target: DebugTarget,
    point: PausePoint,
    text: &str,
    sessions: &OpenSessions,
) -> Result<Request> {
    let mut filters = Vec::new();
    for filter in text.split(SEPARATOR).map(str::trim).filter(|filter| !filter.is_empty()) {
        filter.parse::<Filter>()?;
        filters.push(filter.to_owned());
    }
    let mut breakpoints = target.breakpoints(sessions);
    match point {
        PausePoint::Call => breakpoints.calls = filters,
        PausePoint::Result => breakpoints.results = filters,
    }
    Ok(target.request(sessions, SessionCommand::Breakpoints(breakpoints)))
}

/// The request that replaces a tap's fault rules with those in `text`.
pub fn faults_request(target: DebugTarget, text: &str, sessions: &OpenSessions) -> Result<Request> {
    let rules = shlex::split(text).context("A quote is not closed.")?;
    for rule in &rules {
        rule.parse::<Rule>()?;
    }
    Ok(target.request(sessions, SessionCommand::Faults(rules)))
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
