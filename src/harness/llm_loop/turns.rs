//! Asks the model turn after turn, and decides when to stop.

use serde_json::json;

use super::Agent;
use super::tools::Toolbox;
use crate::config::Model;
use crate::engine::{Call, CallId, State, Stop};
use crate::journal::{Closing, TalkStep};
use crate::protocol::llm::{self, Finish, Remedy};
use crate::runtime::{Desk, Error, Job, Plan};
use crate::util::text::{duration, plural};

/// How often one turn is asked for again with a remedy. Each trim takes off a third or more.
const MAX_REMEDIES: usize = 16;

type Stopped = (Closing, String);

impl Agent {
    pub(super) async fn take_turns(&mut self, desk: &Desk) -> Result<Stopped, Error> {
        let toolbox = tokio::select! {
            toolbox = Toolbox::gather(desk, &self.setup, self.scope.remaining()) => toolbox,
            why = self.scope.halted() => return Ok(self.halted(why)),
        };
        toolbox.notices.iter().try_for_each(|text| self.record(TalkStep::Notice { text: text.clone() }))?;

        let Model { max_turns, max_calls, .. } = self.setup.model;
        let over_calls = || (Closing::Calls, format!("It reached the limit of {}.", plural(max_calls, "tool call")));
        let (mut asked, mut was_cut) = (0, false);
        for _ in 0..max_turns {
            let call = match self.ask(&toolbox).await? {
                Ok(call) => call,
                Err(stopped) => return Ok(stopped),
            };
            let Some(turn) = self.conversation.turns().next_back() else { break };
            let (finish, count, is_mute) = (turn.reply.finish, turn.uses.len(), turn.reply.text().trim().is_empty());
            let was_over = asked > max_calls;
            self.serve(desk, &toolbox, call, max_calls.saturating_sub(asked)).await?;
            asked += count;

            let is_cut_again = std::mem::replace(&mut was_cut, finish == Some(Finish::Length));
            let (why, text) = match (finish, count) {
                (Some(Finish::Refusal), _) => (Closing::Refused, "The model refused, or a filter stopped its reply."),
                (Some(Finish::Length), _) if count == 0 || is_cut_again => (
                    Closing::Truncated,
                    "The model's reply was cut off, by `max_tokens` or by the end of its context window.",
                ),
                // The model has had one turn to conclude, since it was told of the limit.
                _ if was_over => return Ok(over_calls()),
                (Some(Finish::Pause), _) | (_, 1..) => continue,
                _ if is_mute => (Closing::Answered, "The model ended with an empty reply."),
                _ => (Closing::Answered, "The model gave its answer."),
            };
            return Ok((why, text.into()));
        }
        let over_turns = (Closing::Turns, format!("It reached the limit of {}.", plural(max_turns, "turn")));
        Ok(self.scope.halt().map_or(over_turns, |why| self.halted(why)))
    }

    /// Gets one whole reply, and returns the call that got it. The engine retries a request as it
    /// is. One that has to change is a new call.
    async fn ask(&mut self, toolbox: &Toolbox) -> Result<Result<CallId, Stopped>, Error> {
        let mut remedies = 0;
        loop {
            self.refresh()?;
            if let Some(why) = self.scope.halt() {
                return Ok(Err(self.halted(why)));
            }
            let Model { api, name, .. } = &self.setup.model;
            let (window, body) = self.fitter.fit(&self.setup.model, &toolbox.offers, &self.conversation);
            let arguments = json!({"turn": self.conversation.next_number(), "messages": body.messages.len()});
            let plan = Plan::read(llm::TURN, name, arguments, self.setup.model.turn_rules());
            let job = Job::begin_turn(&self.server, Plan { parent: Some(self.scope.id()), ..plan }, *api, body)?;
            self.record(TalkStep::Turn { call: job.id, window })?;
            let number = job.finished().await?;
            self.refresh()?;

            let (call, turn) = (self.recorder().call(number).clone(), self.conversation.all_turns().next_back());
            if call.state() == State::Done && turn.is_some_and(|turn| turn.is_whole) {
                self.fitter.calibrate(turn.and_then(|turn| turn.reply.usage));
                return Ok(Ok(call.id));
            }
            let remedy = turn.and_then(|turn| turn.remedy);
            let (model, tools) = (&self.setup.model, &toolbox.offers);
            remedies += 1;
            if remedies > MAX_REMEDIES
                || !remedy.is_some_and(|it| self.fitter.apply(it, model, tools, &self.conversation))
            {
                return Ok(Err(self.failed(&call, remedy)));
            }
        }
    }

    fn halted(&self, why: Stop) -> Stopped {
        match why {
            Stop::Budget => (Closing::Budget, format!("Its budget of {} ran out.", duration(self.setup.model.budget))),
            _ => (Closing::Cancelled, "It was cancelled, which undoes nothing.".into()),
        }
    }

    fn failed(&self, turn: &Call, remedy: Option<Remedy>) -> Stopped {
        if let Some(why) = self.scope.halt().or(turn.stopped().filter(|why| *why == Stop::Cancelled)) {
            return self.halted(why);
        }
        let fate = turn.attempts.last().map_or_else(|| "it was never asked".into(), |attempt| attempt.fate());
        let advice = match remedy {
            Some(Remedy::Shorten) => " Nothing more can be left out, so shorten the prompt, or offer fewer tools.",
            _ if turn.stopped() == Some(Stop::Budget) => " The budget allows no further try.",
            _ if fate.contains("HTTP 401") => " Check `api_key_env` under [model].",
            _ if fate.contains("HTTP 404") || fate.contains("HTTP 30") => " Check `base_url` and `name` under [model].",
            _ => "",
        };
        let tries = Some(turn.attempts.len()).filter(|count| *count > 1).map(|count| format!(" in {count} attempts"));
        (Closing::Failed, format!("The model gave no reply{}: {fate}.{advice}", tries.unwrap_or_default()))
    }
}
