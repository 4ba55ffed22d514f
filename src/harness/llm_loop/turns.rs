//! Asks the LLM turn after turn, and decides when to stop.

use std::rc::Rc;

use serde_json::json;

use super::live::LiveConversation;
use super::serve::serve_turn;
use super::tools::ToolRegistry;
use super::window::ContextTrimmer;
use crate::config::LlmConfig;
use crate::engine::{Call, CallId, State, StopReason};
use crate::journal::{ConversationStep, PromptEnd};
use crate::protocol::llm::{self, FinishReason, Remedy};
use crate::runtime::{CallSpec, Connection, Error, Runtime, begin_turn};
use crate::util::text::{duration, plural};

/// How often one turn is asked for again with a remedy. Each trim takes off a third or more.
const MAX_REMEDIES: usize = 16;

type Stopped = (PromptEnd, String);

pub struct TurnRunner {
    /// The connection to the LLM's server.
    server: Rc<Connection>,
    trimmer: ContextTrimmer,
}

impl TurnRunner {
    pub fn new(server: Rc<Connection>) -> TurnRunner {
        TurnRunner { server, trimmer: ContextTrimmer::default() }
    }

    /// Runs the turns of the latest prompt, and returns why they stopped.
    pub async fn run(&mut self, live: &mut LiveConversation, runtime: &Runtime) -> Result<Stopped, Error> {
        let registry = tokio::select! {
            registry = ToolRegistry::gather(runtime, &live.setup, live.group.remaining()) => registry,
            why = live.group.wait_for_stop() => return Ok(halted(live, why)),
        };
        for text in &registry.notices {
            live.record(ConversationStep::Notice { text: text.clone() })?;
        }

        let LlmConfig { max_turns, max_calls, .. } = live.setup.model;
        let over_calls = || (PromptEnd::Calls, format!("It reached the limit of {}.", plural(max_calls, "tool call")));
        let mut asked = 0;
        let mut was_cut = false;
        for _ in 0..max_turns {
            let call = match self.request_turn(live, &registry).await? {
                Ok(call) => call,
                Err(stopped) => return Ok(stopped),
            };
            let Some(turn) = live.conversation.turns().next_back() else { break };
            let finish = turn.reply.finish;
            let count = turn.tool_uses.len();
            let is_empty = turn.reply.text().trim().is_empty();
            let was_over = asked > max_calls;
            serve_turn(live, runtime, &registry, call, max_calls.saturating_sub(asked)).await?;
            asked += count;

            let is_cut_again = std::mem::replace(&mut was_cut, finish == Some(FinishReason::Length));
            if finish == Some(FinishReason::Refusal) {
                return Ok((PromptEnd::Refused, "The model refused, or a filter stopped its reply.".into()));
            }
            if finish == Some(FinishReason::Length) && (count == 0 || is_cut_again) {
                let text = "The model's reply was cut off, by `max_tokens` or by the end of its context window.";
                return Ok((PromptEnd::Truncated, text.into()));
            }
            // The LLM has had one turn to conclude, since it was told of the limit.
            if was_over {
                return Ok(over_calls());
            }
            if finish != Some(FinishReason::Pause) && count == 0 {
                let text = if is_empty { "The model ended with an empty reply." } else { "The model gave its answer." };
                return Ok((PromptEnd::Answered, text.into()));
            }
        }
        let over_turns = (PromptEnd::Turns, format!("It reached the limit of {}.", plural(max_turns, "turn")));
        Ok(live.group.stop_reason().map_or(over_turns, |why| halted(live, why)))
    }

    /// Gets one whole reply, and returns the call that got it. The engine retries a request unchanged, so a request
    /// that has to change is a new call.
    async fn request_turn(
        &mut self,
        live: &mut LiveConversation,
        registry: &ToolRegistry,
    ) -> Result<Result<CallId, Stopped>, Error> {
        let mut remedies = 0;
        loop {
            live.refresh()?;
            if let Some(why) = live.group.stop_reason() {
                return Ok(Err(halted(live, why)));
            }
            let LlmConfig { api, name, .. } = &live.setup.model;
            let (window, body) = self.trimmer.next_request(&live.setup.model, &registry.specs, &live.conversation);
            let arguments = json!({"turn": live.conversation.next_number(), "messages": body.messages.len()});
            let spec = CallSpec::read(llm::TURN, name, arguments, live.setup.model.turn_rules());
            let driver = begin_turn(&self.server, CallSpec { parent: Some(live.group.id()), ..spec }, *api, body)?;
            live.record(ConversationStep::Turn { call: driver.id, window })?;
            let call_index = driver.finished().await?;
            live.refresh()?;

            let call = live.recorder().call(call_index).clone();
            let turn = live.conversation.all_turns().next_back();
            if call.state() == State::Done && turn.is_some_and(|turn| turn.is_complete) {
                self.trimmer.calibrate(turn.and_then(|turn| turn.reply.usage));
                return Ok(Ok(call.id));
            }
            let remedy = turn.and_then(|turn| turn.remedy);
            let status = turn.and_then(|turn| turn.status);
            remedies += 1;
            if remedies > MAX_REMEDIES
                || !remedy.is_some_and(|remedy| {
                    self.trimmer.apply(remedy, &live.setup.model, &registry.specs, &live.conversation)
                })
            {
                return Ok(Err(failed(live, &call, remedy, status)));
            }
        }
    }
}

fn halted(live: &LiveConversation, why: StopReason) -> Stopped {
    match why {
        StopReason::Budget => {
            (PromptEnd::Budget, format!("Its budget of {} ran out.", duration(live.setup.model.budget)))
        }
        _ => (PromptEnd::Cancelled, "It was cancelled, which undoes nothing.".into()),
    }
}

fn failed(live: &LiveConversation, turn: &Call, remedy: Option<Remedy>, status: Option<u16>) -> Stopped {
    if let Some(why) = live.group.stop_reason().or(turn.stop_reason().filter(|why| *why == StopReason::Cancelled)) {
        return halted(live, why);
    }
    let outcome =
        turn.attempts.last().map_or_else(|| "it was never asked".into(), |attempt| attempt.describe_outcome());
    let advice = if matches!(remedy, Some(Remedy::Shorten)) {
        " Nothing more can be left out, so shorten the prompt, or offer fewer tools."
    } else if turn.stop_reason() == Some(StopReason::Budget) {
        " The budget allows no further try."
    } else if status == Some(401) {
        " Check `api_key_env` under [model]."
    } else if matches!(status, Some(404 | 300..=309)) {
        " Check `base_url` and `name` under [model]."
    } else {
        ""
    };
    let count = turn.attempts.len();
    let tries = if count > 1 { format!(" in {count} attempts") } else { String::new() };
    (PromptEnd::Failed, format!("The model gave no reply{tries}: {outcome}.{advice}"))
}
