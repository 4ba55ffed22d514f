//! The operator's actions. Anything that may run a write again asks first, and says what may happen.

use std::time::Instant;

use serde_json::Value;

use super::app::{App, Effect, View};
use super::form::{Form, Purpose};
use super::keymap::Command;
use super::overlay::{Answer, Dialog, Overlay, Question};
use super::worker::Request;
use crate::call::{Approval, Call, Flag, Goal, State};
use crate::config::{Layer, Origin, Peer};
use crate::host::{Action, Input, NewCall};
use crate::json::{self, Object};
use crate::mcp::{self, key};
use crate::session::{Spot, Tone};

impl App<'_> {
    /// Whether an action makes sense for a call. Only the user's own sessions can be added to.
    pub fn suits(&self, command: Command, spot: Spot) -> bool {
        let (session, call) = self.get(spot);
        let is_own = session.path().parent() == Some(&self.library.store.home.sessions());
        let (state, runs, is_at_rest) = (call.state(), call.runs(), !call.is_active());
        call.is_listed()
            && match command {
                Command::Approve | Command::Grant | Command::Deny => is_own && state == State::Held,
                Command::Verify => is_own && is_at_rest && call.is_write() && !runs.is_exact(),
                Command::Retry => is_own && is_at_rest && state != State::Done,
                Command::Cancel => is_own && (state == State::Running || call.has(Flag::Orphan)),
                Command::Resolve => is_own && is_at_rest && runs.min == 0 && runs.max > 0,
                Command::Replay => is_at_rest && &*call.subject.method == mcp::CALL_TOOL,
                Command::Edit => self.suits(Command::Approve, spot) || self.suits(Command::Replay, spot),
                _ => false,
            }
    }

    pub fn operate(&mut self, command: Command) {
        match command {
            Command::NewCall if self.view == View::Catalog => return self.open_catalog_item(),
            Command::NewCall => {
                self.show(View::Catalog);
                return self.say("Pick a tool and press enter. / searches.", Tone::Plain);
            }
            Command::Connect => return self.overlays.push(Overlay::prompt(Question::Connect, "")),
            Command::Refresh => return self.refresh(),
            _ => {}
        }
        let Some(spot) = self.selected() else { return self.say("Select a call first.", Tone::Plain) };
        if !self.suits(command, spot) {
            let (session, call) = self.get(spot);
            let name = super::keymap::binding(command).name;
            let text = match self.library.store.own(session.path()) {
                None => "This recording is not one of your own sessions, so it can only be read and replayed.".into(),
                Some(_) => {
                    format!("There is nothing to {name}: this call is {}.", call.state().name().replace('_', " "))
                }
            };
            return self.say(text, Tone::Plain);
        }
        self.list_mut().stop_following();
        // These can act without a question that names the call. A key that is held down keeps being refused.
        let is_immediate = matches!(command, Command::Approve | Command::Cancel | Command::Retry | Command::Replay);
        if is_immediate && self.slipped.is_some() {
            self.slipped = Some(Instant::now());
            return self.say("The selection has just moved, so nothing was done. Look, and press again.", Tone::Doubt);
        }
        match command {
            Command::Approve => self.effects.push(self.act(spot, Action::Approve { arguments: None })),
            Command::Grant => {
                let subject = &self.get(spot).1.subject;
                let text = format!(
                    "Every call of {} in this session of {} will be sent without asking, whatever its arguments.",
                    subject.name, subject.peer
                );
                let effect = self.act(spot, Action::Grant);
                self.confirm(
                    "Always approve",
                    spot,
                    text,
                    vec![Answer { keys: &["y"], label: "approve this one and the rest", is_dangerous: true, effect }],
                );
            }
            Command::Deny => self.overlays.push(Overlay::prompt(Question::DenyReason(spot), "")),
            Command::Verify => self.effects.push(self.act(spot, Action::order(Goal::Verify, Approval::Ask))),
            Command::Cancel => self.effects.push(self.act(spot, Action::Cancel)),
            Command::Retry => self.retry(spot),
            Command::Resolve => self.resolve(spot),
            Command::Replay => self.replay(spot),
            Command::Edit => self.edit(spot),
            _ => {}
        }
    }

    fn act(&self, spot: Spot, action: Action) -> Effect {
        let (session, call) = self.get(spot);
        Effect::Ask(Request::Act { handle: session.handle(call), attempts: call.attempts.len(), action })
    }

    fn confirm(&mut self, verb: &str, spot: Spot, text: String, answers: Vec<Answer>) {
        let title = format!("{verb} {}?", self.name(spot));
        self.overlays.push(Overlay::Dialog(Dialog { title, text, answers }));
    }

    /// What a question calls the call that it is about.
    pub fn name(&self, spot: Spot) -> String {
        let (session, call) = self.get(spot);
        format!("{} {}", call.subject.title(), session.brief(call)).trim_end().to_owned()
    }

    fn retry(&mut self, spot: Spot) {
        let call = self.get(spot).1;
        let order = |goal: Goal| self.act(spot, Action::order(goal, Approval::Ask));
        if call.runs().max == 0 {
            return self.effects.push(order(Goal::Complete));
        }
        let text = format!("{}\n\nIts contract is {}", exposure(call), call.terms());
        let answers = vec![
            Answer {
                keys: &["y", "enter"],
                label: "verify first, and send it only if that is safe",
                is_dangerous: false,
                effect: order(Goal::Complete),
            },
            Answer {
                keys: &["F"],
                label: "force: send it now, even if it then runs twice",
                is_dangerous: true,
                effect: order(Goal::Force),
            },
        ];
        self.confirm("Retry", spot, text, answers);
    }

    fn resolve(&mut self, spot: Spot) {
        let word = |ran: bool| self.act(spot, Action::Resolve { ran });
        let answers = vec![
            Answer { keys: &["r"], label: "it ran", is_dangerous: false, effect: word(true) },
            Answer {
                keys: &["N"],
                label: "it did not run and no longer can, so it may be sent again",
                is_dangerous: true,
                effect: word(false),
            },
        ];
        self.confirm(
            "Resolve",
            spot,
            "The verdict will rest on your word, so check with the peer first.".into(),
            answers,
        );
    }

    fn replay(&mut self, spot: Spot) {
        let (session, call) = self.get(spot);
        let replay = |approval| Effect::Ask(Request::Replay { handle: session.handle(call), edit: None, approval });
        // A recording from elsewhere is not believed about what is only a read.
        if !call.is_write() && self.library.store.own(session.path()).is_some() {
            return self.effects.push(replay(Approval::Ask));
        }
        let text = format!("{}\n\nA replay is a new call with a new key, so the peer will run it.", exposure(call));
        let answer = Answer {
            keys: &["y"],
            label: "send it as a new call",
            is_dangerous: true,
            effect: replay(Approval::Granted),
        };
        self.confirm("Replay", spot, text, vec![answer]);
    }

    fn edit(&mut self, spot: Spot) {
        let (session, call) = self.get(spot);
        let Some(arguments) = self.bare_arguments(spot) else {
            return self.say("Its arguments are not a JSON object that can be edited.", Tone::Bad);
        };
        let schema =
            self.schema(&call.subject.peer, &call.subject.name, &session.arguments(call).unwrap_or_default().1);
        let (verb, purpose) = match call.state() {
            State::Held => ("Edit and approve", Purpose::Approve(spot)),
            _ => ("Edit and replay", Purpose::Replay(spot)),
        };
        let mut form =
            Form::new(format!("{verb} {} {}", call.subject.peer, call.subject.name), purpose, schema, arguments);
        if call.is_write() && call.runs().max > 0 {
            form.warning = Some(format!("{} Sending this makes a new call, which the peer will run.", exposure(call)));
        }
        self.overlays.push(Overlay::Form(Box::new(form)));
    }

    /// A call's arguments without its key.
    fn bare_arguments(&self, spot: Spot) -> Option<Object> {
        let (session, call) = self.get(spot);
        let (text, key_at) = session.arguments(call).ok()?;
        key::without(json::parse_object(&text).ok()?.into(), &key_at).as_object().cloned()
    }

    /// A tool's schema, in which the argument that indoubt fills with the key is optional.
    fn schema(&self, peer: &str, tool: &str, key_at: &[String]) -> Value {
        let mut schema = self.catalog.tool(peer, tool).map(|tool| tool.schema().clone()).unwrap_or_default();
        if let [name] = key_at {
            if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
                required.retain(|it| it != name);
            }
            let property = schema.get_mut("properties").and_then(|all| all.get_mut(name)?.as_object_mut());
            property.map(|it| it.insert("description".into(), "Leave it empty, and it carries the call's key.".into()));
        }
        schema
    }

    /// Sends a form's arguments. Returns false if the operator has a question to answer first.
    pub fn send(&mut self, purpose: &Purpose, arguments: Object) -> bool {
        let (peer, tool) = match purpose {
            Purpose::Approve(spot) => {
                self.effects.push(self.act(*spot, Action::Approve { arguments: Some(arguments) }));
                return true;
            }
            Purpose::Replay(spot) => {
                let (session, call) = self.get(*spot);
                let approval = if call.is_write() { Approval::Granted } else { Approval::Ask };
                self.ask(Request::Replay { handle: session.handle(call), edit: Some(arguments), approval });
                return true;
            }
            Purpose::Call { peer, tool } => (Peer::clone(peer), tool.clone()),
        };
        let twin = self.library.timeline.order().iter().copied().rfind(|spot| {
            let call = self.get(*spot).1;
            (&*call.subject.peer, &*call.subject.name) == (&peer.name, &tool)
                && call.is_write()
                && matches!(call.state(), State::InDoubt | State::Running)
                && self.bare_arguments(*spot).as_ref() == Some(&arguments)
        });
        let new = NewCall {
            peer,
            tool,
            input: Input::Json(arguments),
            key: None,
            overrides: Layer::default(),
            approval: Approval::Ask,
        };
        let effect = Effect::Ask(Request::Call(Box::new(new)));
        match twin {
            None => self.effects.push(effect),
            Some(twin) => {
                let text = format!(
                    "Call {} asked for exactly this, and may have run. A new call would run as well.",
                    self.get(twin).1.id
                );
                self.confirm(
                    "Repeat",
                    twin,
                    text,
                    vec![Answer { keys: &["y"], label: "send it as a new call", is_dangerous: true, effect }],
                );
            }
        }
        twin.is_none()
    }

    /// Acts on the answer to a prompt, or returns what is wrong with it.
    pub fn answer(&mut self, question: &Question, text: &str) -> Result<(), String> {
        match question {
            Question::Filter(_) => self.set_filter(text).map_or(Ok(()), Err)?,
            Question::Search(_) => {}
            Question::DenyReason(spot) => {
                let reason = Some(text.trim().to_owned()).filter(|reason| !reason.is_empty());
                self.effects.push(self.act(*spot, Action::Deny { reason }));
            }
            Question::Connect => {
                let words = shlex::split(text)
                    .filter(|words| !words.is_empty())
                    .ok_or("Type a URL, or a command with its arguments.")?;
                let config = self.source.load().map_err(|error| error.to_string())?;
                let is_named = matches!(&words[..], [word] if word.contains("://") || config.find(word).is_some());
                let peer = if is_named { config.choose(&words[0], &[]) } else { config.choose("-", &words) };
                let mut peer = peer.map_err(|error| error.to_string())?;
                // It must not take over the shelf, or the rules, of a configured peer.
                if !is_named && config.find(&peer.name).is_some() {
                    peer.name += "-2";
                }
                self.show(View::Catalog);
                self.catalog.search("");
                self.list_tools(peer.clone(), true);
                let heading = self.catalog.items.iter().position(|item| self.catalog.get(*item).0.name == peer.name);
                self.catalog.cursor.at = heading.unwrap_or(0);
            }
        }
        Ok(())
    }

    /// Lists the tools of the user's own peers. A project's peers start only when they are chosen.
    pub fn list_own_peers(&mut self) {
        let waiting = self.catalog.shelves.iter().filter(|shelf| self.is_live && !shelf.was_asked);
        let own: Vec<Peer> =
            waiting.filter_map(|it| it.peer.clone()).filter(|it| matches!(it.origin, Origin::User(_))).collect();
        own.into_iter().for_each(|peer| self.list_tools(peer, false));
    }

    fn list_tools(&mut self, peer: Peer, is_refresh: bool) {
        let shelf = self.catalog.shelf(&peer.name);
        (shelf.peer, shelf.was_asked, shelf.trouble) = (Some(peer.clone()), true, None);
        self.ask(Request::Tools { peer: Box::new(peer), is_refresh });
    }

    /// The peer on the selected shelf, as the config describes it now.
    fn selected_peer(&mut self) -> Option<Peer> {
        let shelf = self.catalog.selected()?.0;
        let by_hand = shelf.peer.clone().filter(|peer| peer.origin == Origin::CommandLine);
        match self.source.load().map(|config| by_hand.or(config.find(&shelf.name).cloned())) {
            Ok(Some(peer)) => return Some(peer),
            Ok(None) => {
                self.say(format!("{} is not in your config. Press c to connect to it.", shelf.name), Tone::Plain)
            }
            Err(error) => self.overlays.push(Overlay::notice("The config has a mistake", error.to_string())),
        }
        None
    }

    fn refresh(&mut self) {
        if let Some(config) = self.source.load().ok().filter(|_| self.is_live) {
            config.peers.into_iter().for_each(|peer| self.catalog.add(peer));
        }
        self.show(View::Catalog);
        self.selected_peer().into_iter().for_each(|peer| self.list_tools(peer, true));
    }

    pub fn open_catalog_item(&mut self) {
        let Some(peer) = self.selected_peer() else { return };
        let Some((_, Some(tool))) = self.catalog.selected() else { return self.list_tools(peer, true) };
        let rules = peer.rules(tool.name(), &Layer::default());
        let is_write = rules.rules.is_write(tool.claims());
        let key_at = if is_write { key::slot(Some(tool), rules.key_arg.as_deref(), &Value::Null) } else { Vec::new() };
        let (title, schema) =
            (format!("Call {} {}", peer.name, tool.name()), self.schema(&peer.name, tool.name(), &key_at));
        let purpose = Purpose::Call { peer: Box::new(peer), tool: tool.name().to_owned() };
        self.overlays.push(Overlay::Form(Box::new(Form::new(title, purpose, schema, Object::new()))));
    }
}

/// What is known of a call's effect, for someone who is about to send it again.
fn exposure(call: &Call) -> &'static str {
    match (call.runs().min, call.runs().max) {
        (_, 0) => "This call did not run.",
        (0, _) => "This call may already have run.",
        _ => "This call has already run.",
    }
}
