//! Takes a request that has a call until its client has a response, as `tap::guard::{write, challenge}` do.

use super::matching::Phase;
use super::{Turn, World};
use crate::engine::guard::{self, GuardCommand, GuardResponse, Timeouts};
use crate::engine::retry::{self, BATCH_WINDOW, Challenge, ChallengeId};
use crate::engine::{CallEvent, CallKind, Goal, State, Time};

/// What a response tells the client.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub response: GuardResponse,
    /// It says to send the request again if that is meant.
    pub is_challenge: bool,
    /// The write whose outcome it carries.
    pub shown: Option<(usize, Shown)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    Success,
    Error,
}

impl Reply {
    pub fn refusal(response: GuardResponse) -> Reply {
        Reply { response, is_challenge: false, shown: None }
    }
}

impl World<'_> {
    pub(super) fn serving_turn(&self, request: usize) -> Option<(Time, Turn)> {
        let (copy, position) = self.requests[request].attachment?;
        let guard = &self.guards[self.copies[copy].guard];
        let call = &self.copies[copy].call;
        let timeouts = Timeouts::of(&self.client_of(request).rules);
        let command = guard::next(call, position, timeouts, self.now + guard.skew).expect("the guard forgot a request");
        let due = match command {
            GuardCommand::Respond(response) if guard::is_held_back(call, position, response) => {
                self.requests[request].sent_at + BATCH_WINDOW
            }
            // The answer may still come, and a retry in the next guard needs it.
            GuardCommand::Respond(GuardResponse::Unknown) if guard.is_hung_up && call.open_attempt().is_some() => {
                return None;
            }
            GuardCommand::Wait { .. } if guard.is_hung_up && guard::ends_at_hang_up(call, position) => self.now,
            GuardCommand::Wait { until } => {
                let due = until? - guard.skew;
                assert!(due > self.now, "a wait that is over would spin");
                due
            }
            _ => self.now,
        };
        Some((due, Turn::Serve { request, command }))
    }

    pub(super) fn serve(&mut self, request: usize, command: GuardCommand) {
        let (copy, position) = self.requests[request].attachment.unwrap();
        let call = &self.copies[copy].call;
        let is_hung_up = self.guards[self.copies[copy].guard].is_hung_up;
        match command {
            GuardCommand::Respond(response) => {
                let outcome = if call.idle_state() == State::Done { Shown::Success } else { Shown::Error };
                let has_outcome = !matches!(response, GuardResponse::Unknown | GuardResponse::NotRun);
                let reply = Reply {
                    response,
                    is_challenge: guard::is_challenge(call, position, response),
                    shown: has_outcome.then_some((self.copies[copy].write, outcome)),
                };
                self.check_response(request, copy, response);
                if response == GuardResponse::Unknown && self.one_in(3) {
                    self.schedule_operator(copy);
                }
                self.respond(request, reply);
            }
            _ if is_hung_up && guard::ends_at_hang_up(call, position) => self.leave(request, false),
            GuardCommand::StartRun(goal) => self.start_run(request, goal),
            GuardCommand::Cancel { attempt, .. } => self.cancel_attempt(copy, attempt),
            GuardCommand::Wait { .. } => unreachable!("a wait is never due"),
        }
    }

    pub(super) fn start_run(&mut self, request: usize, goal: Goal) {
        let (copy, position) = self.requests[request].attachment.unwrap();
        if goal == Goal::Force {
            self.check_resend(request, self.copies[copy].write);
        }
        self.request_run(copy, request, goal);
        self.record(copy, CallEvent::RunStartedFor { request: position });
    }

    /// Records a response and writes it to the client. The guard may crash at any point of that.
    pub(super) fn respond(&mut self, request: usize, reply: Reply) {
        let guard = self.requests[request].guard;
        self.requests[request].phase = Phase::Over;
        self.requests[request].answered_at = Some(self.now);
        if reply.is_challenge {
            self.record_challenge(request);
        }
        self.record_step(request, |request| CallEvent::Responded { request, response: reply.response });
        match self.rng.u8(..40) {
            0 => self.crash(guard),
            1 => {
                self.cover("crash after answering", true);
                self.receive(request, reply);
                self.crash(guard);
            }
            _ if self.guards[guard].is_hung_up => self.leave(request, false),
            luck => {
                self.record_step(request, |request| CallEvent::Delivered { request });
                self.requests[request].is_delivery_known = true;
                if let Some(challenge) = self.requests[request].challenge {
                    self.index.table.mark_challenge_delivered(challenge).unwrap();
                }
                if luck < 6 && self.requests[request].is_read() {
                    self.cancel_across_answer(request);
                } else {
                    self.receive(request, reply);
                }
            }
        }
    }

    fn record_challenge(&mut self, index: usize) {
        let request = &self.requests[index];
        if !retry::is_challenge_in_time(&self.client_of(index).rules, CallKind::Tool, self.now.since(request.sent_at)) {
            return self.cover("challenge came too late", true);
        }
        let undelivered_in = Some(self.guards[request.guard].session.as_str().into());
        let id = ChallengeId(index as i64);
        let challenge = Challenge {
            id,
            caller: request.caller.clone(),
            about: request.challenged.clone(),
            at: self.now,
            undelivered_in,
        };
        self.index.table.add_challenge(request.arguments.fingerprint(), &challenge).unwrap();
        self.requests[index].challenge = Some(id);
    }

    fn withdraw_challenge(&mut self, request: usize) {
        if let Some(challenge) = self.requests[request].challenge.take() {
            self.cover("challenge withdrawn", true);
            self.index.table.remove_challenge(challenge).unwrap();
        }
    }

    /// The guard learns that the client is no longer waiting.
    pub(super) fn leave(&mut self, index: usize, aborts: bool) {
        let request = &mut self.requests[index];
        if !self.guards[request.guard].is_live || std::mem::replace(&mut request.has_left, true) {
            return;
        }
        let phase = std::mem::replace(&mut request.phase, Phase::Over);
        self.cover("left while it waited", matches!(phase, Phase::Waiting { .. } | Phase::Verifying { .. }));
        self.withdraw_challenge(index);
        let Some((copy, _)) = self.requests[index].attachment else { return };
        self.cover("left during a hold", self.copies[copy].call.state() == State::Held);
        self.record_step(index, |request| CallEvent::ClientLeft { request, aborts });
        let call = &self.copies[copy].call;
        if aborts
            && !call.is_active()
            && let Some(attempt) = call.open_attempt()
        {
            self.cancel_attempt(copy, attempt);
        }
    }

    /// The guard gets a cancellation that does not show whether the client read the response.
    pub(super) fn mark_possibly_left(&mut self, request: usize) {
        if self.guards[self.requests[request].guard].is_listening() {
            self.withdraw_challenge(request);
            self.requests[request].is_delivery_known = false;
            self.record_step(request, |_| CallEvent::ClientMayHaveLeft);
        }
    }

    /// Records an event about a request, given its index in its call, if it has a call.
    fn record_step(&mut self, request: usize, event: impl FnOnce(usize) -> CallEvent) {
        self.requests[request].last_news = self.now;
        if let Some((copy, position)) = self.requests[request].attachment {
            self.record(copy, event(position));
        }
    }
}
