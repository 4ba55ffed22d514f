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

use crate::config::{Config, LlmConfig, Origin, Peer};
use crate::engine::{Approval, Call, CallId, GroupOutcome, State, StopReason};
use crate::journal::{self, ConversationRecord, ConversationStart, ConversationStep, Event, PromptEnd};
use crate::runtime::{CallGroup, Connection, Error, NewGroup, Recorder, Runtime};
use crate::session::CallLocator;
use crate::session::query::conversation::{Conversation, ConversationEntry};
use crate::util::text::{excerpt, plural};
pub use fork::Fork;
use window::ContextTrimmer;

/// Who takes part in a conversation.
#[derive(Clone)]
pub struct Setup {
    /// The model, with the limits that hold for each prompt.
    pub model: LlmConfig,
    pub peers: Vec<Peer>,
    pub approval: Approval,
}

/// What came of the work on one prompt.
pub struct Outcome {
    pub why: PromptEnd,
    pub text: String,
    /// The writes that the model asked for and that are in doubt now. Some may be in other sessions.
    pub doubts: Vec<CallId>,
    /// Those that wait for input, and those that needed approval and got none.
    pub waiting: Vec<CallId>,
    pub unapproved: Vec<CallId>,
}

/// A conversation in the desk's own session. Await [`Agent::run`] after each prompt.
pub struct LlmLoop {
    setup: Setup,
    server: Rc<Connection>,
    /// The scope of the latest prompt.
    scope: CallGroup,
    conversation: Conversation,
    trimmer: ContextTrimmer,
    /// The recording that it is a fork of, which need not be one of the user's sessions.
    original: Option<PathBuf>,
}

impl Setup {
    /// The configured model, with the peers that are `named`, or else all of the user's own.
    pub fn new(desk: &Runtime, config: &Config, named: &[String], approval: Approval) -> Result<Setup, Error> {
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

impl LlmLoop {
    /// Records the first prompt of a new conversation. Nothing is sent yet.
    pub fn start(desk: &Runtime, setup: Setup, prompt: &str) -> Result<LlmLoop, Error> {
        check_prompt(prompt)?;
        let agent = LlmLoop::open(desk, setup, prompt, None)?;
        agent.record(ConversationStep::Prompt { text: prompt.into() })?;
        Ok(agent)
    }

    /// Begins a conversation with the earlier turns of a recorded one, and then perhaps a prompt.
    pub fn fork(desk: &Runtime, setup: Setup, fork: Fork, prompt: Option<&str>) -> Result<LlmLoop, Error> {
        prompt.map_or_else(|| fork.check_unprompted(), check_prompt)?;
        let mut agent = LlmLoop::open(desk, setup, prompt.unwrap_or(fork.prompt()), Some(&fork))?;
        agent.original = Some(fork.path);
        let prompt = prompt.map(|text| ConversationStep::Prompt { text: text.into() });
        fork.steps.into_iter().chain(prompt).try_for_each(|step| agent.record(step))?;
        Ok(agent)
    }

    /// Records another prompt, which gets the limits afresh.
    pub fn follow_up(&mut self, desk: &Runtime, prompt: &str) -> Result<(), Error> {
        check_prompt(prompt)?;
        self.recorder().check()?;
        self.scope = open_prompt_group(desk, &self.setup, prompt, Some(self.conversation.id))?;
        Ok(self.record(ConversationStep::Prompt { text: prompt.into() })?)
    }

    /// Its session, and its id there.
    pub fn conversation(&self) -> CallLocator {
        CallLocator { path: self.scope.handle.path.clone(), call: self.conversation.id }
    }

    /// The scope of the latest prompt. Cancelling that ends [`Agent::run`].
    pub fn group_locator(&self) -> &CallLocator {
        &self.scope.handle
    }

    /// Works on the latest prompt until the model is done or a limit is reached. An error means
    /// that the recording has failed.
    pub async fn run(&mut self, desk: &Runtime) -> Result<Outcome, Error> {
        self.refresh()?;
        let first = self.conversation.entries.len();
        let (why, text) = self.run_turns(desk).await?;
        self.refresh()?;
        let outcome = self.summarize(desk, first, why, text);
        let (ending, text) = match (outcome.doubts.len(), outcome.why) {
            (0, PromptEnd::Answered) if outcome.waiting.is_empty() => (GroupOutcome::Done, outcome.text.clone()),
            (0, PromptEnd::Answered) => (GroupOutcome::NeedsInput, outcome.text.clone()),
            (0, PromptEnd::Cancelled) => (GroupOutcome::Canceled, outcome.text.clone()),
            (0, _) => (GroupOutcome::Failed, outcome.text.clone()),
            (count, _) => {
                (GroupOutcome::Doubt, format!("{} It left {} in doubt.", outcome.text, plural(count, "write")))
            }
        };
        self.record(ConversationStep::End { why: outcome.why, text: text.clone() })?;
        self.scope.end(ending, &text)?;
        Ok(outcome)
    }

    fn open(desk: &Runtime, setup: Setup, prompt: &str, fork: Option<&Fork>) -> Result<LlmLoop, Error> {
        let owner = desk.own_session()?;
        let server = owner.connection(setup.model.peer.clone())?;
        // This starts nothing, and makes their credentials known before a prompt that holds one is recorded.
        setup.peers.iter().for_each(|peer| _ = owner.connection(peer.clone()));
        let scope = open_prompt_group(desk, &setup, prompt, None)?;
        let peers = setup.peers.iter().map(|peer| peer.name.clone()).collect();
        let opening =
            ConversationStart { model: setup.model.name.clone(), peers, fork: fork.map(|fork| fork.point.clone()) };
        let conversation = Conversation::new(scope.id());
        let agent = LlmLoop { setup, server, scope, conversation, trimmer: ContextTrimmer::default(), original: None };
        agent.record(ConversationStep::Begin(Box::new(opening)))?;
        Ok(agent)
    }

    /// Looks at what has become of the writes in the entries from `first` on.
    fn summarize(&self, desk: &Runtime, first: usize, why: PromptEnd, text: String) -> Outcome {
        let mut outcome = Outcome { why, text, doubts: Vec::new(), waiting: Vec::new(), unapproved: Vec::new() };
        let turns = self.conversation.entries[first..].iter().flat_map(|entry| match entry {
            ConversationEntry::Turn(turn) => &turn.tool_uses[..],
            _ => &[],
        });
        for by in turns.filter_map(|it| it.served_by) {
            let standing = |call: &Call| (call.state(), call.stop_reason(), call.needs_attention());
            let list = match self.with_call(desk, by.call, |_, call| standing(call)) {
                None | Some((State::InDoubt | State::Running | State::Held, ..)) if by.write.is_some() => {
                    &mut outcome.doubts
                }
                Some((State::NeedsInput, _, true)) => &mut outcome.waiting,
                Some((
                    State::NotRun,
                    Some(StopReason::Denied | StopReason::Unapproved | StopReason::HoldExpired),
                    _,
                )) => &mut outcome.unapproved,
                _ => continue,
            };
            list.extend((!list.contains(&by.call)).then_some(by.call));
        }
        outcome
    }

    fn recorder(&self) -> &Recorder {
        &self.scope.live_session.recorder
    }

    fn record(&self, step: ConversationStep) -> Result<(), journal::Error> {
        self.recorder().record(Event::Talk(ConversationRecord { conversation: self.conversation.id, step })).map(drop)
    }

    fn refresh(&mut self) -> Result<(), journal::Error> {
        self.conversation.refresh(&self.scope.live_session.recorder.session()).map(drop)
    }
}

fn check_prompt(prompt: &str) -> Result<(), Error> {
    match prompt.trim().is_empty() {
        true => Err(Error::Refused("the prompt is empty; say what the model is to do".into())),
        false => Ok(()),
    }
}

fn open_prompt_group(desk: &Runtime, setup: &Setup, prompt: &str, parent: Option<CallId>) -> Result<CallGroup, Error> {
    // It is masked first, since half a credential could no longer be.
    let arguments = json!({"prompt": excerpt(&desk.own_session()?.recorder.mask(prompt.as_bytes()))});
    let (name, budget) = (setup.model.name.clone(), Some(setup.model.budget));
    desk.open_group(NewGroup { method: journal::scope::AGENT, name, arguments, budget, parent })
}
