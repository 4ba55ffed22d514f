//! What an injected fault did to a call: what it kept from the peer, or from the agent.
//!
//! A fault changes no count by itself, since the frames say what really ran. It changes only what
//! the agent can have seen, and so whether its next equal request is a retry.

use serde::{Deserialize, Serialize};

use crate::engine::guard::{MIN_RETRY_GAP, MissedResult};
use crate::engine::{AbandonReason, Call, Time};
use crate::util::text::duration;

/// The most faults kept for one call. The rest are still in the recording.
const MAX_FAULTS: usize = 1_024;

/// What a fault does to one request. Copies of a call hold it, so its serialised form only ever grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultEffect {
    /// The request goes no further than the tap.
    Stop,
    /// The agent never gets the answer.
    Loss,
    /// The agent gets the answer late.
    Delay,
    /// The answer is lost, and the request is then delivered once more.
    Echo,
}

/// One thing that a fault did. `strike` ties the steps of one fault together.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultEvent {
    Struck {
        strike: u64,
        kind: String,
        harm: FaultEffect,
        target: FaultSite,
    },
    /// The answer has come, and is kept from the agent.
    Withheld {
        strike: u64,
    },
    /// The agent has it after all.
    Released {
        strike: u64,
    },
    /// The agent stopped waiting for it.
    Left {
        strike: u64,
    },
    /// There was no answer to strike, so the agent got whatever came.
    Missed {
        strike: u64,
    },
}

/// Which of the agent's requests for a call a fault struck.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultSite {
    Attempt(usize),
    Visit(usize),
    /// One that is neither, since it never reached the guard or only brought input.
    Aside,
}

#[derive(Clone, Debug)]
pub struct InjectedFault {
    pub at: Time,
    /// As a rule spells it, such as `delay=5s`.
    pub kind: String,
    pub effect: FaultEffect,
    pub target: FaultSite,
    pub withheld: Option<Time>,
    pub released: Option<Time>,
    injection: u64,
}

impl InjectedFault {
    /// The attempt that it struck, unless it struck on the agent's side of a guard.
    pub fn attempt(&self) -> Option<usize> {
        if let FaultSite::Attempt(attempt) = self.target { Some(attempt) } else { None }
    }

    /// What it did, as a predicate: "kept the answer from the agent".
    pub fn describe_effect(&self) -> String {
        match (self.effect, self.withheld, self.released) {
            (FaultEffect::Stop, ..) => "stopped the request at the tap".into(),
            (_, None, _) => "lay in wait for the answer".into(),
            (FaultEffect::Delay, Some(from), Some(to)) => {
                format!("held the answer back for {}", duration(to.since(from)))
            }
            (FaultEffect::Delay, Some(_), None) => "held the answer back".into(),
            (_, Some(_), Some(_)) => "cut off the answer, which the agent then got on another stream".into(),
            (FaultEffect::Loss, Some(_), None) => "kept the answer from the agent".into(),
            (FaultEffect::Echo, Some(_), None) => "discarded the first answer, and delivered the request again".into(),
        }
    }

    /// The same as a clause: "an injected fault (drop-reply) kept the answer from the agent".
    pub fn clause(&self) -> String {
        format!("{INJECTED} ({}) {}", self.kind, self.describe_effect())
    }

    /// Its line in a story.
    pub fn describe(&self) -> String {
        format!("{} · {}", self.kind, self.describe_effect())
    }

    /// The step that began it.
    pub fn first_event(&self) -> FaultEvent {
        FaultEvent::Struck { strike: self.injection, kind: self.kind.clone(), harm: self.effect, target: self.target }
    }

    /// Its steps, for a copy of its call. A copy that has no visits can point at none.
    pub(in crate::engine) fn events(&self, has_visits: bool) -> impl Iterator<Item = (Time, FaultEvent)> {
        let strike = self.injection;
        let target =
            if matches!(self.target, FaultSite::Visit(_)) && !has_visits { FaultSite::Aside } else { self.target };
        let struck = (self.at, InjectedFault { target, ..self.clone() }.first_event());
        let withheld = self.withheld.map(|at| (at, FaultEvent::Withheld { strike }));
        [struck].into_iter().chain(withheld).chain(self.released.map(|at| (at, FaultEvent::Released { strike })))
    }
}

impl Call {
    pub fn faults(&self) -> &[InjectedFault] {
        self.extras.as_ref().map_or(&[], |rest| &rest.faults)
    }

    /// Whether faults have stopped every request for it.
    pub fn is_stopped_by_faults(&self) -> bool {
        let is_stop = |fault: &&InjectedFault| fault.effect == FaultEffect::Stop;
        self.engine_run.is_none() && self.faults().iter().filter(is_stop).count() >= self.attempts.len().max(1)
    }

    pub(in crate::engine) fn apply_fault(&mut self, at: Time, step: FaultEvent) {
        let faults = &mut self.extras.get_or_insert_default().faults;
        let strike = match step {
            FaultEvent::Struck { strike, kind, harm, target } if faults.len() < MAX_FAULTS => {
                return faults.push(InjectedFault {
                    at,
                    kind,
                    effect: harm,
                    target,
                    withheld: None,
                    released: None,
                    injection: strike,
                });
            }
            FaultEvent::Struck { .. } => return,
            FaultEvent::Withheld { strike }
            | FaultEvent::Released { strike }
            | FaultEvent::Left { strike }
            | FaultEvent::Missed { strike } => strike,
        };
        let Some(number) = faults.iter().rposition(|fault| fault.injection == strike) else { return };
        let fault = &mut faults[number];
        let retried = fault.attempt().and_then(|it| self.attempts.get(it.checked_add(1)?)).map(|it| it.started.steady);
        let attempt = fault.attempt().and_then(|attempt| self.attempts.get_mut(attempt));
        match (step, attempt) {
            (FaultEvent::Missed { .. }, _) => drop(faults.remove(number)),
            (FaultEvent::Withheld { .. }, attempt) => {
                fault.withheld = Some(at);
                attempt.into_iter().for_each(|attempt| attempt.is_withheld = fault.effect != FaultEffect::Delay);
            }
            (FaultEvent::Released { .. }, Some(attempt)) => {
                (fault.released, attempt.is_withheld) = (Some(at), false);
                attempt.abandoned = attempt.abandoned.or(retried.map(|at| (at, AbandonReason::Retry)));
            }
            (FaultEvent::Released { .. }, None) => fault.released = Some(at),
            (FaultEvent::Left { .. }, Some(attempt)) if !attempt.never_ran() => {
                _ = attempt.abandoned.get_or_insert((at, AbandonReason::Disconnect))
            }
            _ => {}
        }
    }

    /// Why an equal request would be a retry, where only a fault shows that the agent lacks the outcome.
    pub(in crate::engine) fn missed_result_by_fault(&self, now: Time) -> Option<MissedResult> {
        let latest = match self.client_requests().len() {
            0 => FaultSite::Attempt(self.attempts.len().checked_sub(1)?),
            visits => FaultSite::Visit(visits - 1),
        };
        let fault = self.faults().iter().rfind(|fault| fault.target == latest)?;
        // A round of input that went out since then has an answer of its own.
        let is_outlived = |at: Time| fault.attempt().and_then(|it| self.attempts.get(it)?.answered_at()) > Some(at);
        let is_slow = |at: Time| self.rules.client_timeout.is_some_and(|limit| at.since(fault.at) > limit);
        match (fault.effect, fault.released) {
            _ if fault.withheld.is_some_and(is_outlived) => None,
            (_, Some(at)) => is_slow(at).then_some(MissedResult::MayHaveLeft),
            (FaultEffect::Delay, None) => (now.since(fault.at) > MIN_RETRY_GAP).then_some(MissedResult::MayHaveLeft),
            // An earlier request may still get the outcome.
            _ if self.client_requests().iter().filter(|visit| visit.left.is_none()).count() > 1 => {
                Some(MissedResult::MayHaveLeft)
            }
            _ => Some(MissedResult::Left),
        }
    }

    /// A verdict's sentence, with the latest fault that the sentence does not name already.
    pub(in crate::engine) fn with_faults(&self, why: String) -> String {
        let has_harmed = |fault: &&InjectedFault| fault.effect == FaultEffect::Stop || fault.withheld.is_some();
        match self.faults().iter().rfind(has_harmed).filter(|_| !why.contains(INJECTED)) {
            Some(fault) => format!("{}; {}.", why.trim_end_matches('.'), fault.clause()),
            None => why,
        }
    }
}

const INJECTED: &str = "an injected fault";

/// Why a request that a fault of this kind stopped was not sent.
pub fn stopped_by_fault(kind: &str) -> String {
    format!("{INJECTED} ({kind}) stopped the request at the tap")
}
