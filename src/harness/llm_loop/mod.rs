//! The model loop: ask the model, serve its tool calls, and give it the results, until it is done.
//!
//! Each prompt has a scope, each turn is a read under that, and each tool call is under its turn.
//! The loop keeps no history of its own: it reads the conversation back from the recording.

mod fork;
mod messages;
mod other_sessions;
mod retry_match;
mod serve;
mod tools;
mod turns;
mod window;

use std::path::PathBuf;
use std::rc::Rc;

use serde_json::json;

use crate::config::{Config, Model, Origin, Peer};
use crate::engine::{Approval, Call, CallId, Ending, State, Stop};
use crate::journal::{self, Closing, Event, Opening, Talk, TalkStep};
use crate::runtime::{Connection, Desk, Error, NewScope, Recorder, Scope};
use crate::session::Handle;
use crate::session::query::conversation::{Conversation, Entry};
use crate::util::text::{excerpt, plural};
pub use fork::Fork;
use window::Fitter;

/// Who takes part in a conversation.
#[derive(Clone)]
pub struct Setup {
    /// The model, with the limits that hold for each prompt.
    pub model: Model,
    pub peers: Vec<Peer>,
    pub approval: Approval,
}

/// What came of the work on one prompt.
pub struct Outcome {
    pub why: Closing,
    pub text: String,
    /// The writes that the model asked for and that are in doubt now. Some may be in other sessions.
    pub doubts: Vec<CallId>,
    /// Those that wait for input, and those that needed approval and got none.
    pub waiting: Vec<CallId>,
    pub unapproved: Vec<CallId>,
}

/// A conversation in the desk's own session. Await [`Agent::run`] after each prompt.
pub struct Agent {
    setup: Setup,
    server: Rc<Connection>,
    /// The scope of the latest prompt.
    scope: Scope,
    conversation: Conversation,
    fitter: Fitter,
    /// The recording that it is a fork of, which need not be one of the user's sessions.
    original: Option<PathBuf>,
}

impl Setup {
    /// The configured model, with the peers that are `named`, or else all of the user's own.
    pub fn new(desk: &Desk, config: &Config, named: &[String], approval: Approval) -> Result<Setup, Error> {
        let model = config.model.clone().ok_or_else(|| {
            Error::Refused(format!(
                "no model is configured. Add one to {} (a project's indoubt.toml cannot choose it):\n  [model]\n  \
                 api = \"openai\"\n  base_url = \"http://127.0.0.1:8080/v1\"\n  name = \"local\"",
                desk.source.user_file().display()
            ))
        })?;
        model.peer.address()?;
        let is_offered =
            |peer: &&Peer| named.is_empty() && matches!(peer.origin, Origin::User(_)) && peer.has_address();
        let mut peers: Vec<Peer> = config.peers.iter().filter(is_offered).cloned().collect();
        for (_, name) in named.iter().enumerate().filter(|(number, name)| !named[..*number].contains(name)) {
            peers.push(config.choose(name, &[])?);
        }
        Ok(Setup { model, peers, approval })
    }
}

impl Agent {
    /// Records the first prompt of a new conversation. Nothing is sent yet.
    pub fn start(desk: &Desk, setup: Setup, prompt: &str) -> Result<Agent, Error> {
        check(prompt)?;
        let agent = Agent::open(desk, setup, prompt, None)?;
        agent.record(TalkStep::Prompt { text: prompt.into() })?;
        Ok(agent)
    }

    /// Begins a conversation with the earlier turns of a recorded one, and then perhaps a prompt.
    pub fn fork(desk: &Desk, setup: Setup, fork: Fork, prompt: Option<&str>) -> Result<Agent, Error> {
        prompt.map_or_else(|| fork.check_unprompted(), check)?;
        let mut agent = Agent::open(desk, setup, prompt.unwrap_or(fork.prompt()), Some(&fork))?;
        agent.original = Some(fork.path);
        let prompt = prompt.map(|text| TalkStep::Prompt { text: text.into() });
        fork.steps.into_iter().chain(prompt).try_for_each(|step| agent.record(step))?;
        Ok(agent)
    }

    /// Records another prompt, which gets the limits afresh.
    pub fn follow_up(&mut self, desk: &Desk, prompt: &str) -> Result<(), Error> {
        check(prompt)?;
        self.recorder().check()?;
        self.scope = open_scope(desk, &self.setup, prompt, Some(self.conversation.id))?;
        Ok(self.record(TalkStep::Prompt { text: prompt.into() })?)
    }

    /// Its session, and its id there.
    pub fn conversation(&self) -> Handle {
        Handle { path: self.scope.handle.path.clone(), call: self.conversation.id }
    }

    /// The scope of the latest prompt. Cancelling that ends [`Agent::run`].
    pub fn scope(&self) -> &Handle {
        &self.scope.handle
    }

    /// Works on the latest prompt until the model is done or a limit is reached. An error means
    /// that the recording has failed.
    pub async fn run(&mut self, desk: &Desk) -> Result<Outcome, Error> {
        self.refresh()?;
        let first = self.conversation.entries.len();
        let (why, text) = self.take_turns(desk).await?;
        self.refresh()?;
        let outcome = self.take_stock(desk, first, why, text);
        let (ending, text) = match (outcome.doubts.len(), outcome.why) {
            (0, Closing::Answered) if outcome.waiting.is_empty() => (Ending::Done, outcome.text.clone()),
            (0, Closing::Answered) => (Ending::NeedsInput, outcome.text.clone()),
            (0, Closing::Cancelled) => (Ending::Canceled, outcome.text.clone()),
            (0, _) => (Ending::Failed, outcome.text.clone()),
            (count, _) => (Ending::Doubt, format!("{} It left {} in doubt.", outcome.text, plural(count, "write"))),
        };
        self.record(TalkStep::End { why: outcome.why, text: text.clone() })?;
        self.scope.end(ending, &text)?;
        Ok(outcome)
    }

    fn open(desk: &Desk, setup: Setup, prompt: &str, fork: Option<&Fork>) -> Result<Agent, Error> {
        let owner = desk.own()?;
        let server = owner.connection(setup.model.peer.clone())?;
        // This starts nothing, and makes their credentials known before a prompt that holds one is recorded.
        setup.peers.iter().for_each(|peer| _ = owner.connection(peer.clone()));
        let scope = open_scope(desk, &setup, prompt, None)?;
        let peers = setup.peers.iter().map(|peer| peer.name.clone()).collect();
        let opening = Opening { model: setup.model.name.clone(), peers, fork: fork.map(|fork| fork.point.clone()) };
        let conversation = Conversation::new(scope.id());
        let agent = Agent { setup, server, scope, conversation, fitter: Fitter::default(), original: None };
        agent.record(TalkStep::Begin(Box::new(opening)))?;
        Ok(agent)
    }

    /// Looks at what has become of the writes in the entries from `first` on.
    fn take_stock(&self, desk: &Desk, first: usize, why: Closing, text: String) -> Outcome {
        let mut outcome = Outcome { why, text, doubts: Vec::new(), waiting: Vec::new(), unapproved: Vec::new() };
        let turns = self.conversation.entries[first..].iter().flat_map(|entry| match entry {
            Entry::Turn(turn) => &turn.uses[..],
            _ => &[],
        });
        for by in turns.filter_map(|it| it.by) {
            let standing = |call: &Call| (call.state(), call.stopped(), call.needs_attention());
            let list = match self.with_call(desk, by.call, |_, call| standing(call)) {
                None | Some((State::InDoubt | State::Running | State::Held, ..)) if by.write.is_some() => {
                    &mut outcome.doubts
                }
                Some((State::NeedsInput, _, true)) => &mut outcome.waiting,
                Some((State::NotRun, Some(Stop::Denied | Stop::Unapproved | Stop::HoldExpired), _)) => {
                    &mut outcome.unapproved
                }
                _ => continue,
            };
            list.extend((!list.contains(&by.call)).then_some(by.call));
        }
        outcome
    }

    fn recorder(&self) -> &Recorder {
        &self.scope.owner.recorder
    }

    fn record(&self, step: TalkStep) -> Result<(), journal::Error> {
        self.recorder().record(Event::Talk(Talk { conversation: self.conversation.id, step })).map(drop)
    }

    fn refresh(&mut self) -> Result<(), journal::Error> {
        self.conversation.refresh(&self.scope.owner.recorder.session()).map(drop)
    }
}

fn check(prompt: &str) -> Result<(), Error> {
    match prompt.trim().is_empty() {
        true => Err(Error::Refused("the prompt is empty; say what the model is to do".into())),
        false => Ok(()),
    }
}

fn open_scope(desk: &Desk, setup: &Setup, prompt: &str, parent: Option<CallId>) -> Result<Scope, Error> {
    // It is masked first, since half a credential could no longer be.
    let arguments = json!({"prompt": excerpt(&desk.own()?.recorder.mask(prompt.as_bytes()))});
    let (name, budget) = (setup.model.name.clone(), Some(setup.model.budget));
    desk.open_scope(NewScope { method: journal::scope::AGENT, name, arguments, budget, parent })
}
