//! The LLM loop: ask the LLM, serve its tool calls, and give it the results, until it is done.
//!
//! Each prompt has a group, each turn is a read under that, and each tool call is under its turn.
//! The loop keeps no history of its own: it reads the conversation back from the recording.

mod fork;
mod live;
mod messages;
mod other_sessions;
mod rejection;
mod retry_match;
mod serve;
mod setup;
mod tools;
mod turns;
mod window;

use serde_json::json;

use crate::engine::{Call, CallId, GroupOutcome, State, StopReason};
use crate::journal::{self, ConversationStart, ConversationStep, PromptEnd};
use crate::runtime::{CallGroup, Error, NewGroup, Runtime, SharedWrites};
use crate::session::CallLocator;
use crate::session::query::conversation::{Conversation, ConversationEntry};
use crate::util::text::{excerpt, plural};
pub use fork::Fork;
use live::LiveConversation;
use other_sessions::OtherSessions;
pub use setup::Setup;
use turns::TurnRunner;

/// The outcome of the work on one prompt.
pub struct Outcome {
    pub why: PromptEnd,
    pub text: String,
    /// The writes that the LLM asked for and that are in doubt now. Some may be in other sessions.
    pub doubts: Vec<CallId>,
    /// The calls that wait for input. `unapproved` has the calls that needed approval and got none.
    pub waiting: Vec<CallId>,
    pub unapproved: Vec<CallId>,
}

/// A conversation in the runtime's own session. Await [`LlmLoop::run`] after each prompt.
pub struct LlmLoop {
    live: LiveConversation,
    turns: TurnRunner,
}

impl LlmLoop {
    /// Records the first prompt of a new conversation. Nothing is sent yet.
    pub fn start(runtime: &Runtime, setup: Setup, prompt: &str) -> Result<LlmLoop, Error> {
        check_prompt(prompt)?;
        let llm_loop = LlmLoop::open(runtime, setup, prompt, None)?;
        llm_loop.live.record(ConversationStep::Prompt { text: prompt.into() })?;
        Ok(llm_loop)
    }

    /// Begins a conversation with the earlier turns of a recorded one, and then perhaps a prompt.
    pub fn fork(runtime: &Runtime, setup: Setup, fork: Fork, prompt: Option<&str>) -> Result<LlmLoop, Error> {
        match prompt {
            Some(prompt) => check_prompt(prompt)?,
            None => fork.check_unprompted()?,
        }
        let mut llm_loop = LlmLoop::open(runtime, setup, prompt.unwrap_or(fork.prompt()), Some(&fork))?;
        llm_loop.live.original = Some(fork.path);
        let prompt = prompt.map(|text| ConversationStep::Prompt { text: text.into() });
        for step in fork.steps.into_iter().chain(prompt) {
            llm_loop.live.record(step)?;
        }
        Ok(llm_loop)
    }

    /// Records another prompt, which gets the limits again.
    pub fn follow_up(&mut self, runtime: &Runtime, prompt: &str) -> Result<(), Error> {
        check_prompt(prompt)?;
        self.live.recorder().check()?;
        self.live.group = open_prompt_group(runtime, &self.live.setup, prompt, Some(self.live.conversation.id))?;
        Ok(self.live.record(ConversationStep::Prompt { text: prompt.into() })?)
    }

    /// The conversation's session, and its id there.
    pub fn conversation(&self) -> CallLocator {
        CallLocator { path: self.live.group.handle.path.clone(), call: self.live.conversation.id }
    }

    /// The group of the latest prompt. Cancelling that ends [`LlmLoop::run`].
    pub fn group_locator(&self) -> &CallLocator {
        &self.live.group.handle
    }

    /// Works on the latest prompt until the LLM is done or a limit is reached. An error means
    /// that the recording has failed.
    pub async fn run(&mut self, runtime: &Runtime) -> Result<Outcome, Error> {
        self.live.refresh()?;
        let first = self.live.conversation.entries.len();
        let (why, text) = self.turns.run(&mut self.live, runtime).await?;
        self.live.refresh()?;
        let outcome = self.summarize(runtime, first, why, text);
        let (ending, text) = match (outcome.doubts.len(), outcome.why) {
            (0, PromptEnd::Answered) if outcome.waiting.is_empty() => (GroupOutcome::Done, outcome.text.clone()),
            (0, PromptEnd::Answered) => (GroupOutcome::NeedsInput, outcome.text.clone()),
            (0, PromptEnd::Cancelled) => (GroupOutcome::Canceled, outcome.text.clone()),
            (0, _) => (GroupOutcome::Failed, outcome.text.clone()),
            (count, _) => {
                (GroupOutcome::Doubt, format!("{} It left {} in doubt.", outcome.text, plural(count, "write")))
            }
        };
        self.live.record(ConversationStep::End { why: outcome.why, text: text.clone() })?;
        self.live.group.end(ending, &text)?;
        Ok(outcome)
    }

    fn open(runtime: &Runtime, setup: Setup, prompt: &str, fork: Option<&Fork>) -> Result<LlmLoop, Error> {
        let session = runtime.own_session()?;
        let server = session.connection(setup.model.peer.clone())?;
        // This starts nothing, and makes their credentials known before a prompt that holds one is recorded.
        for peer in &setup.peers {
            _ = session.connection(peer.clone());
        }
        let group = open_prompt_group(runtime, &setup, prompt, None)?;
        let peers = setup.peers.iter().map(|peer| peer.name.clone()).collect();
        let opening =
            ConversationStart { model: setup.model.name.clone(), peers, fork: fork.map(|fork| fork.point.clone()) };
        let conversation = Conversation::new(group.id());
        let live = LiveConversation { setup, group, conversation, original: None, writes: SharedWrites::default() };
        live.record(ConversationStep::Begin(Box::new(opening)))?;
        Ok(LlmLoop { live, turns: TurnRunner::new(server) })
    }

    /// Looks at what has become of the writes in the entries from `first` on.
    fn summarize(&self, runtime: &Runtime, first: usize, why: PromptEnd, text: String) -> Outcome {
        let mut outcome = Outcome { why, text, doubts: Vec::new(), waiting: Vec::new(), unapproved: Vec::new() };
        let turns = self.live.conversation.entries[first..].iter().flat_map(|entry| match entry {
            ConversationEntry::Turn(turn) => &turn.tool_uses[..],
            _ => &[],
        });
        let other_sessions = OtherSessions { live: &self.live };
        for by in turns.filter_map(|tool_use| tool_use.served_by) {
            let standing = |call: &Call| (call.state(), call.stop_reason(), call.needs_attention());
            let list = match other_sessions.with_call(runtime, by.call, |_, call| standing(call)) {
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
            if !list.contains(&by.call) {
                list.push(by.call);
            }
        }
        outcome
    }
}

fn check_prompt(prompt: &str) -> Result<(), Error> {
    if prompt.trim().is_empty() {
        return Err(Error::Refused("the prompt is empty; say what the model is to do".into()));
    }
    Ok(())
}

fn open_prompt_group(
    runtime: &Runtime,
    setup: &Setup,
    prompt: &str,
    parent: Option<CallId>,
) -> Result<CallGroup, Error> {
    // The prompt is masked before it is cut, since half a credential could no longer be recognised.
    let arguments = json!({"prompt": excerpt(&runtime.own_session()?.recorder.mask(prompt.as_bytes()))});
    let name = setup.model.name.clone();
    let budget = Some(setup.model.budget);
    CallGroup::open(runtime, NewGroup { method: journal::group_method::AGENT, name, arguments, budget, parent })
}
