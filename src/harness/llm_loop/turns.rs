//! Asks the LLM turn after turn, and decides when to stop.

use serde_json::json;

use super::LlmLoop;
use super::tools::ToolRegistry;
use crate::config::LlmConfig;
use crate::engine::{Call, CallId, State, StopReason};
use crate::journal::{ConversationStep, PromptEnd};
use crate::protocol::llm::{self, FinishReason, Remedy};
use crate::runtime::{CallSpec, Error, Runtime, begin_turn};
use crate::util::text::{duration, plural};

/// How often one turn is asked for again with a remedy. Each trim takes off a third or more.
const MAX_REMEDIES: usize = 16;

type Stopped = (PromptEnd, String);

impl LlmLoop {
    pub(super) async fn run_turns(&mut self, runtime: &Runtime) -> Result<Stopped, Error> {
        let registry = tokio::select! {
            registry = ToolRegistry::gather(runtime, &self.setup, self.group.remaining()) => registry,
            why = self.group.wait_for_stop() => return Ok(self.halted(why)),
        };
        for text in &registry.notices {
            self.record(ConversationStep::Notice { text: text.clone() })?;
        }

        let LlmConfig { max_turns, max_calls, .. } = self.setup.model;
        let over_calls = || (PromptEnd::Calls, format!("It reached the limit of {}.", plural(max_calls, "tool call")));
        let mut asked = 0;
        let mut was_cut = false;
        for _ in 0..max_turns {
            let call = match self.request_turn(&registry).await? {
                Ok(call) => call,
                Err(stopped) => return Ok(stopped),
            };
            let Some(turn) = self.conversation.turns().next_back() else { break };
            let finish = turn.reply.finish;
            let count = turn.tool_uses.len();
            let is_empty = turn.reply.text().trim().is_empty();
            let was_over = asked > max_calls;
            self.serve(runtime, &registry, call, max_calls.saturating_sub(asked)).await?;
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
        Ok(self.group.stop_reason().map_or(over_turns, |why| self.halted(why)))
    }

    /// Gets one whole reply, and returns the call that got it. The engine retries a request as it
    /// is. One that has to change is a new call.
    async fn request_turn(&mut self, registry: &ToolRegistry) -> Result<Result<CallId, Stopped>, Error> {
        let mut remedies = 0;
        loop {
            self.refresh()?;
            if let Some(why) = self.group.stop_reason() {
                return Ok(Err(self.halted(why)));
            }
            let LlmConfig { api, name, .. } = &self.setup.model;
            let (window, body) = self.trimmer.next_request(&self.setup.model, &registry.specs, &self.conversation);
            let arguments = json!({"turn": self.conversation.next_number(), "messages": body.messages.len()});
            let spec = CallSpec::read(llm::TURN, name, arguments, self.setup.model.turn_rules());
            let driver = begin_turn(&self.server, CallSpec { parent: Some(self.group.id()), ..spec }, *api, body)?;
            self.record(ConversationStep::Turn { call: driver.id, window })?;
            let call_index = driver.finished().await?;
            self.refresh()?;

            let call = self.recorder().call(call_index).clone();
            let turn = self.conversation.all_turns().next_back();
            if call.state() == State::Done && turn.is_some_and(|turn| turn.is_complete) {
                self.trimmer.calibrate(turn.and_then(|turn| turn.reply.usage));
                return Ok(Ok(call.id));
            }
            let remedy = turn.and_then(|turn| turn.remedy);
            remedies += 1;
            if remedies > MAX_REMEDIES
                || !remedy.is_some_and(|remedy| {
                    self.trimmer.apply(remedy, &self.setup.model, &registry.specs, &self.conversation)
                })
            {
                return Ok(Err(self.failed(&call, remedy)));
            }
        }
    }

    fn halted(&self, why: StopReason) -> Stopped {
        match why {
            StopReason::Budget => {
                (PromptEnd::Budget, format!("Its budget of {} ran out.", duration(self.setup.model.budget)))
            }
            _ => (PromptEnd::Cancelled, "It was cancelled, which undoes nothing.".into()),
        }
    }

    fn failed(&self, turn: &Call, remedy: Option<Remedy>) -> Stopped {
        if let Some(why) = self.group.stop_reason().or(turn.stop_reason().filter(|why| *why == StopReason::Cancelled)) {
            return self.halted(why);
        }
        let outcome =
            turn.attempts.last().map_or_else(|| "it was never asked".into(), |attempt| attempt.describe_outcome());
        let advice = if matches!(remedy, Some(Remedy::Shorten)) {
            " Nothing more can be left out, so shorten the prompt, or offer fewer tools."
        } else if turn.stop_reason() == Some(StopReason::Budget) {
            " The budget allows no further try."
        } else if outcome.contains("HTTP 401") {
            " Check `api_key_env` under [model]."
        } else if outcome.contains("HTTP 404") || outcome.contains("HTTP 30") {
            " Check `base_url` and `name` under [model]."
        } else {
            ""
        };
        let count = turn.attempts.len();
        let tries = if count > 1 { format!(" in {count} attempts") } else { String::new() };
        (PromptEnd::Failed, format!("The model gave no reply{tries}: {outcome}.{advice}"))
    }
}
