//! Drives one of the client's writes, in any protocol, from its arrival until there is a response for it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Guard;
use super::retry_match::Matched;
use crate::config::ToolRules;
use crate::engine::guard::{self, GuardCommand, GuardResponse, SendOptions, Timeouts};
use crate::engine::{Acceptance, Call, CallIndex, Caller, Digest, Key, PausePoint, Relation, Round, State};
use crate::journal::{ClientRequestStep, Event};
use crate::protocol::jsonrpc::AttemptRef;
use crate::runtime::{CallSpec, Connection, Error, breakpoints, resume_call};
use crate::tap::cancellation::Departure;
use crate::tap::pending::PendingRequest;
use crate::tap::session::TapSession;
use crate::util::commands;

/// How often a client whose call is held gets a progress notification.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub struct GuardedRequest<'a> {
    pub text: &'a str,
    pub pending: &'a Rc<PendingRequest>,
    pub connection: &'a Rc<Connection>,
    pub arguments: Value,
    pub fingerprint: Digest,
    /// Each fingerprint that an equal request can have been recorded with, its own first.
    pub fingerprints: Vec<Digest>,
    /// The client's own key.
    pub key: Option<Key>,
    pub rules: ToolRules,
    /// The client's own budget.
    pub budget: Option<Duration>,
    pub kind: RequestKind,
    /// The input that it brings, if its tool has asked for some.
    pub round: Option<Round>,
    /// Builds the spec of its call under some rules.
    pub spec: &'a dyn Fn(ToolRules) -> CallSpec,
    /// Its result has been paused at a breakpoint.
    pub was_reviewed: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequestKind {
    /// A read that needs approval.
    Read,
    Write,
    Send {
        returns_immediately: bool,
    },
}

pub enum Handled {
    /// The client is no longer waiting.
    Gone,
    /// There is no call's outcome to report, for this reason.
    Rejected(GuardResponse, String),
    Respond {
        call: CallIndex,
        response_kind: GuardResponse,
    },
}

impl Guard {
    pub(super) async fn handle(&self, tap_session: &TapSession, write: &GuardedRequest<'_>) -> Handled {
        self.try_handle(tap_session, write)
            .await
            .unwrap_or_else(|error| internal_error(write.pending, &error.summary()))
    }

    async fn try_handle(&self, tap_session: &TapSession, write: &GuardedRequest<'_>) -> Result<Handled, Error> {
        let recorder = &tap_session.recorder;
        let pending = write.pending;
        let caller = write.connection.caller();
        let is_callers = |call: &Call| call.callers.relation(&caller, Acceptance::Accepted) == Relation::Same;
        let resent = recorder.session().state.resent_by(
            tap_session.address.identity,
            write.fingerprint,
            write.key.as_ref(),
            is_callers,
        );
        if write.is_given_up(tap_session, &caller) {
            self.requests.record_frame(write.text, |frame| Event::Ask(frame));
            let text = "The operator cancelled this call while it waited for input, so that input was not sent.";
            return Ok(Handled::Rejected(GuardResponse::NotRun, text.into()));
        }
        let (call_index, request_index) = match self.match_request(tap_session, write, &caller).await? {
            Matched::Attached { call, request_index } => (call, request_index),
            Matched::Rejected(response_kind, text) => return Ok(Handled::Rejected(response_kind, text.into())),
            Matched::Unattached if pending.has_left() || !write.is_overdue() => return Ok(Handled::Gone),
            Matched::Unattached => {
                let text = "An equal call is still under way in another tap, so this one was not sent, and its outcome \
                            is unknown. Send it again later to get that outcome.";
                return Ok(Handled::Rejected(GuardResponse::Unknown, text.into()));
            }
        };
        let timeouts = Timeouts { budget: write.rules().rules.budget, timeout: write.rules.rules.timeout };
        let respond = |response_kind: GuardResponse| Ok(Handled::Respond { call: call_index, response_kind });
        let reject = |response_kind: GuardResponse, text: String| {
            Ok(self
                .requests
                .record_step(pending, ClientRequestStep::Told(response_kind))
                .map(|()| Handled::Rejected(response_kind, text))?)
        };
        let mut last_keep_alive: Option<Instant> = None;
        let mut keep_alive = |message: &str| {
            if last_keep_alive.is_none_or(|at| at.elapsed() >= KEEP_ALIVE) {
                last_keep_alive = Some(Instant::now());
                pending.keep_alive(message);
            }
        };
        loop {
            recorder.check()?;
            let now = recorder.now().steady;
            let (next, state, is_between_attempts) = {
                let call = recorder.call(call_index);
                let has_tried = call
                    .attempts
                    .last()
                    .is_some_and(|attempt| attempt.started.steady >= call.client_requests()[request_index].matched_at);
                let by_task = match write.kind {
                    RequestKind::Send { returns_immediately } => guard::next_by_task(
                        &call,
                        request_index,
                        SendOptions {
                            returns_immediately,
                            has_same_key: write.key == call.key || resent == Some(call_index),
                        },
                    ),
                    _ => None,
                };
                let next = by_task.or_else(|| guard::next(&call, request_index, timeouts, now));
                (next, call.state(), has_tried && call.awaited_attempt().is_none() && call.runs().min == 0)
            };
            let is_paused = recorder.call(call_index).paused().is_some();
            match next {
                None => return Ok(Handled::Gone),
                Some(GuardCommand::Respond(_)) if is_paused && !self.is_hung_up.get() => {
                    write.was_reviewed.set(true);
                    keep_alive("Stopped at a breakpoint");
                    recorder.changed(Some(now + KEEP_ALIVE)).await;
                }
                // A client that has hung up may still be reading, and the answer may still come.
                Some(GuardCommand::Respond(GuardResponse::Unknown))
                    if self.is_hung_up.get() && recorder.call(call_index).open_attempt().is_some() =>
                {
                    recorder.changed(None).await;
                }
                Some(GuardCommand::Respond(GuardResponse::NotRun))
                    if pending.may_have_left.get() && recorder.call(call_index).attempts.is_empty() =>
                {
                    let text = "This call was not sent, because a client with no session cancelled a request with its id. \
                                If that was another client, send it again.";
                    return reject(GuardResponse::NotRun, text.into());
                }
                Some(GuardCommand::Respond(response_kind)) => {
                    if write.was_reviewed.get()
                        || self.is_hung_up.get()
                        || !breakpoints::check(recorder, call_index, PausePoint::Result)?
                    {
                        return respond(response_kind);
                    }
                }
                // What the client sent before it hung up still goes, but nothing is held or sent again for it.
                Some(_) if self.is_hung_up.get() && (state == State::Held || is_between_attempts) => {
                    self.requests.client_left(pending, Departure::KeepRunning);
                }
                Some(GuardCommand::StartRun(goal)) => {
                    if goal.may_send()
                        && let Some((response_kind, text)) = self.prior_writes.blocked_by_manual_call(
                            tap_session,
                            call_index,
                            &write.fingerprints,
                            &caller,
                        )?
                    {
                        return reject(response_kind, text);
                    }
                    write.restore_arguments(tap_session, call_index)?;
                    resume_call(write.connection, call_index, goal, write.spec())?;
                    self.requests.record_step(pending, ClientRequestStep::Ordered)?;
                }
                Some(GuardCommand::Cancel { attempt, why }) => {
                    let attempt_ref = AttemptRef { call: call_index, attempt };
                    for connection in tap_session.live.connections() {
                        connection.abandon(attempt_ref, why)?;
                    }
                    if recorder.call(call_index).open_attempt() == Some(attempt) {
                        return respond(GuardResponse::Unknown);
                    }
                }
                Some(GuardCommand::Wait { .. }) if state == State::Held => {
                    keep_alive(if is_paused {
                        "Stopped at a breakpoint"
                    } else {
                        "Waiting for the operator's approval"
                    });
                    recorder.changed(Some(now + KEEP_ALIVE)).await;
                }
                Some(GuardCommand::Wait { until }) => recorder.changed(until).await,
            }
        }
    }
}

/// The response for when the guard itself cannot work.
pub fn internal_error(pending: &PendingRequest, problem: &str) -> Handled {
    let (response_kind, outcome) = match pending.attachment.get() {
        Some(_) => (GuardResponse::Unknown, "The outcome of this call is unknown, so do not send it again"),
        None => (GuardResponse::NotRun, "This call was not sent"),
    };
    Handled::Rejected(
        response_kind,
        format!("{outcome}. Tell the user that the guard cannot work: {}", commands::for_model(problem)),
    )
}

impl GuardedRequest<'_> {
    /// The rules for it, with what is left of the client's budget if that is the tighter one.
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
    fn is_given_up(&self, tap_session: &TapSession, caller: &Caller) -> bool {
        let session = tap_session.recorder.session();
        let now = tap_session.recorder.now().steady;
        let may_be_own = |call: &Call| call.callers.relation(caller, Acceptance::Accepted) != Relation::Different;
        let is_repeat = |round: &Round| {
            session
                .state
                .retried_among(self.fingerprint, now, |call| call.rounds().has_received(*round) && may_be_own(call))
                .is_some()
        };
        let continued = self
            .round
            .filter(|round| !is_repeat(round))
            .and_then(|round| session.state.continued_by(self.fingerprint, round, may_be_own));
        continued.is_some_and(|call_index| session.calls()[call_index].rounds().is_given_up())
    }

    /// Whether the operator has given its call other arguments.
    pub fn was_edited(&self, call: &Call) -> bool {
        !self.fingerprints.contains(&call.request)
    }

    /// A retry brings back the arguments that its call's recording may not have kept.
    pub fn restore_arguments(&self, tap_session: &TapSession, call: CallIndex) -> Result<(), Error> {
        let recorder = &tap_session.recorder;
        let call = recorder.call(call);
        let is_equal = !self.was_edited(&call);
        Ok(crate::runtime::restore_arguments(
            &recorder.store.home,
            &recorder.session(),
            &call,
            &self.arguments,
            is_equal,
        )?)
    }

    pub fn spec(&self) -> CallSpec {
        (self.spec)(self.rules())
    }
}
