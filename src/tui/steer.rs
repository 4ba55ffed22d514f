//! The debugger's commands: breakpoints, pausing and stepping, and a tap's faults.

use std::path::PathBuf;

use serde_json::json;

use super::app::{App, View};
use super::form::{Form, Purpose};
use super::keymap::{Command, Debug};
use super::overlay::{Choice, Overlay, Picker, Question};
use super::worker::Request;
use crate::engine::Point;
use crate::journal::Breakpoints;
use crate::runtime::{Action, Edit, Steer};
use crate::session::{Filter, Session, Spot, Tone};
use crate::tap::faults::Rule;
use crate::util::json::{self, Object};

/// A filter has spaces in it, so this stands between two breakpoints.
const SEPARATOR: char = ';';

/// The live session that a command is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// This process's own, which may have yet to begin.
    Own,
    Session(usize),
}

impl Debug {
    fn fits(self, session: &Session) -> bool {
        if self == Debug::Faults { session.has_live_tap() } else { session.is_debuggable() }
    }
}

impl App<'_> {
    /// Whether the session that is in sight takes this command.
    pub fn is_steerable(&self, command: Debug) -> bool {
        !self.is_past() && self.session_in_sight().is_some_and(|it| command.fits(&self.library.timeline.sessions[it]))
    }

    fn session_in_sight(&self) -> Option<usize> {
        match self.view {
            View::Agent => self.talks.thread().map(|thread| thread.session),
            _ => self.selected().map(|spot| spot.session as usize),
        }
    }

    /// Finds the session that a command is meant for, and asks if that is not plain.
    pub fn debug(&mut self, command: Debug) {
        if self.refuses_in_past() {
            return;
        } else if let Some(number) = self.session_in_sight().filter(|_| self.is_steerable(command)) {
            return self.steer(command, Target::Session(number));
        }
        let sessions = self.library.timeline.sessions.iter().enumerate();
        let others = sessions.filter(|(_, it)| command.fits(it) && !self.is_owned(it)).map(|(number, session)| {
            let peers = Vec::from_iter(session.fold.peers.iter().map(|peer| peer.record.name.as_str())).join(" ");
            (format!("{}  {peers}", session.id()), Target::Session(number))
        });
        let own =
            (command != Debug::Faults).then(|| ("The playbooks and conversations started here".into(), Target::Own));
        match &Vec::from_iter(others.chain(own))[..] {
            [] => self.say("No tap is live, and only a tap injects faults.", Tone::Plain),
            [(_, only)] => self.steer(command, *only),
            several => {
                let entry =
                    |(label, it): &(String, Target)| (label.clone(), String::new(), Choice::Steer(command, *it));
                self.overlays.push(Overlay::Picker(Picker::new("In which session?", several.iter().map(entry))));
            }
        }
    }

    pub fn steer(&mut self, command: Debug, target: Target) {
        let Breakpoints { calls, results, .. } = self.breakpoints(target);
        let join = |filters: Vec<String>| filters.join(&format!("{SEPARATOR} "));
        self.overlays.push(match command {
            Debug::Pause => return self.ask(Request::Steer(self.path_of(target), Steer::Pause)),
            Debug::Break(point) => {
                let filters = if point == Point::Call { calls } else { results };
                Overlay::prompt(Question::Breakpoints(target, point), &join(filters))
            }
            Debug::Faults => {
                let rules = self.session_of(target).into_iter().flat_map(|session| &session.fold.faults.rules);
                let rules = Vec::from_iter(rules.filter(|rule| !rule.is_spent()).map(ToString::to_string));
                let text = shlex::try_join(rules.iter().map(String::as_str)).unwrap_or_default();
                Overlay::prompt(Question::Faults(target), &text)
            }
        });
    }

    pub fn set_breakpoints(&mut self, target: Target, point: Point, text: &str) -> Result<(), String> {
        let filters = text.split(SEPARATOR).map(str::trim).filter(|filter| !filter.is_empty());
        let filters = filters.map(|it| it.parse().map(|_: Filter| it.to_owned())).collect::<Result<_, _>>()?;
        let mut set = self.breakpoints(target);
        *(if point == Point::Call { &mut set.calls } else { &mut set.results }) = filters;
        self.ask(Request::Steer(self.path_of(target), Steer::Breakpoints(set)));
        Ok(())
    }

    pub fn set_faults(&mut self, target: Target, text: &str) -> Result<(), String> {
        let rules = shlex::split(text).ok_or("A quote is not closed.")?;
        rules.iter().try_for_each(|rule| rule.parse::<Rule>().map(drop))?;
        self.ask(Request::Steer(self.path_of(target), Steer::Faults(rules)));
        Ok(())
    }

    /// Lets a paused call go on with an edit, and leaves its session stepping if it was.
    pub fn resume_with(&mut self, spot: Spot, edit: Edit) {
        let steps = self.get(spot).0.fold.breakpoints.stepping;
        self.effects.push(self.act(spot, Action::Resume { edit: Some(edit), steps }));
    }

    pub fn edit_result(&mut self, spot: Spot) {
        let (session, call) = self.get(spot);
        let answer = session.answer(call).ok().flatten().and_then(|answer| json::parse_object(answer.json()).ok());
        let result = answer.map_or_else(|| json!({"content": [{"type": "text", "text": ""}]}), Into::into);
        let title = format!("Edit the result of {} {}", call.subject.peer, call.subject.name);
        let mut form = Form::new(title, Purpose::Result(spot), serde_json::Value::Null, Object::new());
        form.warning = Some("This is passed on in place of its result. Its verdict stays the peer's.".into());
        form.set_json(&format!("{result:#}"));
        self.overlays.push(Overlay::Form(Box::new(form)));
    }

    fn is_owned(&self, session: &Session) -> bool {
        self.owned.iter().any(|path| path == session.path())
    }

    fn session_of(&self, target: Target) -> Option<&Session> {
        let sessions = &self.library.timeline.sessions;
        match target {
            Target::Session(number) => sessions.get(number),
            Target::Own => sessions.iter().find(|it| self.is_owned(it) && !it.fold.breakpoints.is_empty()),
        }
    }

    fn breakpoints(&self, target: Target) -> Breakpoints {
        self.session_of(target).map(|session| session.fold.breakpoints.clone()).unwrap_or_default()
    }

    fn path_of(&self, target: Target) -> Option<PathBuf> {
        self.session_of(target).filter(|_| target != Target::Own).map(|session| session.path().to_owned())
    }
}

/// Whether a key lets a paused call go, and if so whether it steps.
pub fn steps(command: Command) -> Option<bool> {
    matches!(command, Command::Resume | Command::Step).then_some(command == Command::Step)
}
