//! One of the agent's writes in any protocol, from its arrival to the moment when there is something to say.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Guard;
use super::retry_match::Matched;
use crate::config::ToolRules;
use crate::engine::guard::{self, GuardCommand, GuardResponse, SendOptions, Timeouts};
use crate::engine::{Acceptance, Call, Caller, Digest, Key, PausePoint, Relation, Round, State};
use crate::journal::{ClientRequestStep, Event, Frame};
use crate::protocol::jsonrpc::AttemptRef;
use crate::runtime::{CallDriver, CallSpec, Connection, Error};
use crate::tap::pending::PendingRequest;
use crate::tap::session::{TapSession, first_line};
use crate::util::commands;

/// How often an agent that is kept waiting by a hold is shown signs of life.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub struct GuardedRequest<'a> {
    pub text: &'a str,
    pub pending: &'a Rc<PendingRequest>,
    pub connection: &'a Rc<Connection>,
    pub arguments: Value,
    pub fingerprint: Digest,
    /// Each fingerprint that an equal request can have been recorded with, its own first.
    pub fingerprints: Vec<Digest>,
    /// The agent's own key.
    pub key: Option<Key>,
    pub rules: ToolRules,
    /// The agent's own budget.
    pub budget: Option<Duration>,
    pub kind: RequestKind,
    /// The input that it brings, if its tool has asked for some.
    pub round: Option<Round>,
    /// How to go about it under some rules.
    pub plan: &'a dyn Fn(ToolRules) -> CallSpec,
    /// What it is to be told has been stopped at a breakpoint.
    pub was_reviewed: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequestKind {
    /// A read that needs approval.
    Read,
    Write,
    Send {
        returns_at_once: bool,
    },
}

pub enum Handled {
    /// The agent is no longer waiting.
    Gone,
    /// There is no outcome to tell of, for this reason.
    Rejected(GuardResponse, String),
    Respond {
        call: usize,
        telling: GuardResponse,
    },
}

impl Guard {
    pub(super) async fn handle(&self, station: &TapSession, write: &GuardedRequest<'_>) -> Handled {
        self.try_handle(station, write).await.unwrap_or_else(|error| internal_error(write.pending, &first_line(&error)))
    }

    async fn try_handle(&self, station: &TapSession, write: &GuardedRequest<'_>) -> Result<Handled, Error> {
        let (recorder, waiter) = (&station.recorder, write.pending);
        let caller = write.connection.caller();
        let is_callers = |call: &Call| call.callers.relation(&caller, Acceptance::Accepted) == Relation::Same;
        let resent = recorder.session().state.resent_by(
            station.address.identity,
            write.fingerprint,
            write.key.as_ref(),
            is_callers,
        );
        if write.is_given_up(station, &caller) {
            self.record_frame(write.text, |frame| Event::Ask(frame));
            let text = "The operator cancelled this call while it waited for input, so that input was not sent.";
            return Ok(Handled::Rejected(GuardResponse::NotRun, text.into()));
        }
        let place = match self.match_request(station, write, &caller).await? {
            Matched::Rejected(telling, text) => return Ok(Handled::Rejected(telling, text.into())),
            Matched::Attached { call, visit } => Some((call, visit)),
            Matched::Unattached => None,
        };
        let Some((number, visit)) = place else {
            if waiter.aborts.get().is_some() || !write.is_overdue() {
                return Ok(Handled::Gone);
            }
            let text = "An equal call is still under way in another tap, so this one was not sent, and its outcome \
                        is unknown. Send it again later to get that outcome.";
            return Ok(Handled::Rejected(GuardResponse::Unknown, text.into()));
        };
        let patience = Timeouts { budget: write.rules().rules.budget, timeout: write.rules.rules.timeout };
        let told = |telling: GuardResponse| Ok(Handled::Respond { call: number, telling });
        let turn_away = |telling: GuardResponse, text: String| {
            Ok(self.record_step(waiter, ClientRequestStep::Told(telling)).map(|()| Handled::Rejected(telling, text))?)
        };
        let mut reassured: Option<Instant> = None;
        let mut reassure = |message: &str| {
            if reassured.is_none_or(|at| at.elapsed() >= KEEP_ALIVE) {
                reassured = Some(Instant::now());
                waiter.keep_alive(message);
            }
        };
        loop {
            recorder.check()?;
            let now = recorder.now().steady;
            let (next, state, is_between_attempts) = {
                let call = recorder.call(number);
                let has_tried = call
                    .attempts
                    .last()
                    .is_some_and(|it| it.started.steady >= call.client_requests()[visit].matched_at);
                let by_task = match write.kind {
                    RequestKind::Send { returns_at_once } => guard::next_by_task(
                        &call,
                        visit,
                        SendOptions {
                            returns_immediately: returns_at_once,
                            has_same_key: write.key == call.key || resent == Some(number),
                        },
                    ),
                    _ => None,
                };
                let next = by_task.or_else(|| guard::next(&call, visit, patience, now));
                (next, call.state(), has_tried && call.awaited_attempt().is_none() && call.runs().min == 0)
            };
            let is_paused = recorder.call(number).paused().is_some();
            match next {
                None => return Ok(Handled::Gone),
                Some(GuardCommand::Respond(_)) if is_paused && !self.is_hung_up.get() => {
                    write.was_reviewed.set(true);
                    reassure("Stopped at a breakpoint");
                    recorder.changed(Some(now + KEEP_ALIVE)).await;
                }
                // An agent that has hung up may still be reading, and the answer may still come.
                Some(GuardCommand::Respond(GuardResponse::Unknown))
                    if self.is_hung_up.get() && recorder.call(number).open_attempt().is_some() =>
                {
                    recorder.changed(None).await
                }
                Some(GuardCommand::Respond(GuardResponse::NotRun))
                    if waiter.may_have_left.get() && recorder.call(number).attempts.is_empty() =>
                {
                    let text = "This call was not sent, because a client with no session cancelled a request with its id. \
                                If that was another client, send it again.";
                    return turn_away(GuardResponse::NotRun, text.into());
                }
                Some(GuardCommand::Respond(telling)) => {
                    if write.was_reviewed.get()
                        || self.is_hung_up.get()
                        || !recorder.check_breakpoint(number, PausePoint::Result)?
                    {
                        return told(telling);
                    }
                }
                // What the agent sent before it hung up still goes, but nothing is held or sent again for it.
                Some(_) if self.is_hung_up.get() && (state == State::Held || is_between_attempts) => {
                    self.client_left(waiter, false)
                }
                Some(GuardCommand::StartRun(goal)) => {
                    if goal.may_send()
                        && let Some((telling, text)) =
                            self.blocked_by_manual_call(station, number, &write.fingerprints, &caller)?
                    {
                        return turn_away(telling, text);
                    }
                    write.restore_arguments(station, number)?;
                    CallDriver::resume(write.connection, number, goal, write.plan())?;
                    self.record_step(waiter, ClientRequestStep::Ordered)?;
                }
                Some(GuardCommand::Cancel { attempt, why }) => {
                    let ticket = AttemptRef { call: number, attempt };
                    station.live.connections().iter().try_for_each(|connection| connection.abandon(ticket, why))?;
                    if recorder.call(number).open_attempt() == Some(attempt) {
                        return told(GuardResponse::Unknown);
                    }
                }
                Some(GuardCommand::Wait { .. }) if state == State::Held => {
                    reassure(if is_paused { "Stopped at a breakpoint" } else { "Waiting for the operator's approval" });
                    recorder.changed(Some(now + KEEP_ALIVE)).await;
                }
                Some(GuardCommand::Wait { until }) => recorder.changed(until).await,
            }
        }
    }

    /// Records what the agent is about to be told of its call.
    pub(super) fn record_response(
        &self,
        station: &TapSession,
        waiter: &PendingRequest,
        body: &str,
        telling: GuardResponse,
    ) -> Result<(), Error> {
        let call = waiter.attachment.get().map(|(call, _)| call);
        station.recorder.record_frame(station.link, body.as_bytes(), |frame| Event::Tell(Frame { call, ..frame }))?;
        Ok(self.record_step(waiter, ClientRequestStep::Told(telling))?)
    }
}

/// What there is to say when the guard itself cannot work.
pub fn internal_error(waiter: &PendingRequest, problem: &str) -> Handled {
    let (telling, fate) = match waiter.attachment.get() {
        Some(_) => (GuardResponse::Unknown, "The outcome of this call is unknown, so do not send it again"),
        None => (GuardResponse::NotRun, "This call was not sent"),
    };
    Handled::Rejected(
        telling,
        format!("{fate}. Tell the user that the guard cannot work: {}", commands::for_model(problem)),
    )
}

impl GuardedRequest<'_> {
    /// The rules for it, with what is left of the agent's budget if that is the tighter one.
    fn rules(&self) -> ToolRules {
        let mut rules = self.rules.clone();
        let left = self.budget.map(|budget| budget.saturating_sub(self.pending.received_at.elapsed()));
        rules.rules.is_callers_budget = left.is_some();
        rules.rules.budget = rules.rules.budget.into_iter().chain(left).min();
        rules
    }

    /// Whether it has waited for as long as its budget or its timeout allows.
    pub fn is_overdue(&self) -> bool {
        let limits = [self.budget, self.rules.rules.budget, self.rules.rules.timeout];
        limits.into_iter().flatten().any(|limit| self.pending.received_at.elapsed() >= limit)
    }

    /// The key that a call must have to be retried by it, and the key that makes it a retry whatever came of that call.
    ///
    /// A client makes up a key for each message, so the retry of a send may well have a new one.
    pub fn keys(&self) -> (Option<&Key>, Option<&Key>) {
        match self.kind {
            RequestKind::Send { .. } => (None, self.key.as_ref()),
            RequestKind::Read | RequestKind::Write => (self.key.as_ref(), None),
        }
    }

    /// Whether it brings input for a call that the operator has cancelled.
    fn is_given_up(&self, station: &TapSession, caller: &Caller) -> bool {
        let (session, now) = (station.recorder.session(), station.recorder.now().steady);
        let may_be_own = |call: &Call| call.callers.relation(caller, Acceptance::Accepted) != Relation::Different;
        let is_repeat = |round: &Round| {
            session
                .state
                .retried_among(self.fingerprint, now, |call| call.has_received_input(*round) && may_be_own(call))
                .is_some()
        };
        let asker = self
            .round
            .filter(|round| !is_repeat(round))
            .and_then(|it| session.state.continued_by(self.fingerprint, it, may_be_own));
        asker.is_some_and(|number| session.calls()[number].is_given_up())
    }

    /// Whether the operator has given its call other arguments.
    pub fn was_edited(&self, call: &Call) -> bool {
        !self.fingerprints.contains(&call.request)
    }

    /// A retry brings back the arguments that its call's recording may not have kept.
    pub fn restore_arguments(&self, station: &TapSession, call: usize) -> Result<(), Error> {
        let (recorder, call) = (&station.recorder, station.recorder.call(call));
        let is_equal = !self.was_edited(&call);
        Ok(crate::runtime::restore_arguments(
            &recorder.store.home,
            &recorder.session(),
            &call,
            &self.arguments,
            is_equal,
        )?)
    }

    pub fn plan(&self) -> CallSpec {
        (self.plan)(self.rules())
    }
}
