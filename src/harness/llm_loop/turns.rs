//! Asks the model turn after turn, and decides when to stop.

use serde_json::json;

use super::LlmLoop;
use super::tools::ToolRegistry;
use crate::config::LlmConfig;
use crate::engine::{Call, CallId, State, StopReason};
use crate::journal::{ConversationStep, PromptEnd};
use crate::protocol::llm::{self, FinishReason, Remedy};
use crate::runtime::{CallDriver, CallSpec, Error, Runtime};
use crate::util::text::{duration, plural};

/// How often one turn is asked for again with a remedy. Each trim takes off a third or more.
const MAX_REMEDIES: usize = 16;

type Stopped = (PromptEnd, String);

impl LlmLoop {
    pub(super) async fn run_turns(&mut self, desk: &Runtime) -> Result<Stopped, Error> {
        let toolbox = tokio::select! {
            toolbox = ToolRegistry::gather(desk, &self.setup, self.scope.remaining()) => toolbox,
            why = self.scope.wait_for_stop() => return Ok(self.halted(why)),
        };
        toolbox.notices.iter().try_for_each(|text| self.record(ConversationStep::Notice { text: text.clone() }))?;

        let LlmConfig { max_turns, max_calls, .. } = self.setup.model;
        let over_calls = || (PromptEnd::Calls, format!("It reached the limit of {}.", plural(max_calls, "tool call")));
        let (mut asked, mut was_cut) = (0, false);
        for _ in 0..max_turns {
            let call = match self.request_turn(&toolbox).await? {
                Ok(call) => call,
                Err(stopped) => return Ok(stopped),
            };
            let Some(turn) = self.conversation.turns().next_back() else { break };
            let (finish, count, is_mute) =
                (turn.reply.finish, turn.tool_uses.len(), turn.reply.text().trim().is_empty());
            let was_over = asked > max_calls;
            self.serve(desk, &toolbox, call, max_calls.saturating_sub(asked)).await?;
            asked += count;

            let is_cut_again = std::mem::replace(&mut was_cut, finish == Some(FinishReason::Length));
            let (why, text) = match (finish, count) {
                (Some(FinishReason::Refusal), _) => {
                    (PromptEnd::Refused, "The model refused, or a filter stopped its reply.")
                }
                (Some(FinishReason::Length), _) if count == 0 || is_cut_again => (
                    PromptEnd::Truncated,
                    "The model's reply was cut off, by `max_tokens` or by the end of its context window.",
                ),
                // The model has had one turn to conclude, since it was told of the limit.
                _ if was_over => return Ok(over_calls()),
                (Some(FinishReason::Pause), _) | (_, 1..) => continue,
                _ if is_mute => (PromptEnd::Answered, "The model ended with an empty reply."),
                _ => (PromptEnd::Answered, "The model gave its answer."),
            };
            return Ok((why, text.into()));
        }
        let over_turns = (PromptEnd::Turns, format!("It reached the limit of {}.", plural(max_turns, "turn")));
        Ok(self.scope.stop_reason().map_or(over_turns, |why| self.halted(why)))
    }

    /// Gets one whole reply, and returns the call that got it. The engine retries a request as it
    /// is. One that has to change is a new call.
    async fn request_turn(&mut self, toolbox: &ToolRegistry) -> Result<Result<CallId, Stopped>, Error> {
        let mut remedies = 0;
        loop {
            self.refresh()?;
            if let Some(why) = self.scope.stop_reason() {
                return Ok(Err(self.halted(why)));
            }
            let LlmConfig { api, name, .. } = &self.setup.model;
            let (window, body) = self.trimmer.next_request(&self.setup.model, &toolbox.offers, &self.conversation);
            let arguments = json!({"turn": self.conversation.next_number(), "messages": body.messages.len()});
            let plan = CallSpec::read(llm::TURN, name, arguments, self.setup.model.turn_rules());
            let job =
                CallDriver::begin_turn(&self.server, CallSpec { parent: Some(self.scope.id()), ..plan }, *api, body)?;
            self.record(ConversationStep::Turn { call: job.id, window })?;
            let number = job.finished().await?;
            self.refresh()?;

            let (call, turn) = (self.recorder().call(number).clone(), self.conversation.all_turns().next_back());
            if call.state() == State::Done && turn.is_some_and(|turn| turn.is_complete) {
                self.trimmer.calibrate(turn.and_then(|turn| turn.reply.usage));
                return Ok(Ok(call.id));
            }
            let remedy = turn.and_then(|turn| turn.remedy);
            let (model, tools) = (&self.setup.model, &toolbox.offers);
            remedies += 1;
            if remedies > MAX_REMEDIES
                || !remedy.is_some_and(|it| self.trimmer.apply(it, model, tools, &self.conversation))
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
        if let Some(why) = self.scope.stop_reason().or(turn.stop_reason().filter(|why| *why == StopReason::Cancelled)) {
            return self.halted(why);
        }
        let fate =
            turn.attempts.last().map_or_else(|| "it was never asked".into(), |attempt| attempt.describe_outcome());
        let advice = match remedy {
            Some(Remedy::Shorten) => " Nothing more can be left out, so shorten the prompt, or offer fewer tools.",
            _ if turn.stop_reason() == Some(StopReason::Budget) => " The budget allows no further try.",
            _ if fate.contains("HTTP 401") => " Check `api_key_env` under [model].",
            _ if fate.contains("HTTP 404") || fate.contains("HTTP 30") => " Check `base_url` and `name` under [model].",
            _ => "",
        };
        let tries = Some(turn.attempts.len()).filter(|count| *count > 1).map(|count| format!(" in {count} attempts"));
        (PromptEnd::Failed, format!("The model gave no reply{}: {fate}.{advice}", tries.unwrap_or_default()))
    }
}
