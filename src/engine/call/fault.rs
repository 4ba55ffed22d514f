//! What an injected fault did to a call: what it kept from the peer, or from the client.
//!
//! A fault changes no count by itself, since the frames say what really ran. It changes only what
//! the client can have seen, and so whether the client's next equal request is a retry.

use serde::{Deserialize, Serialize};

use crate::engine::{AbandonReason, Attempt, Call, Outcome, Time};
use crate::util::text::duration;

/// The most faults kept for one call. The rest are still in the recording.
const MAX_FAULTS: usize = 1_024;
const INJECTED: &str = "an injected fault";

/// What a fault does to one request. This is written to recordings, so its serialised form only ever grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultEffect {
    /// The request goes no further than the tap.
    Stop,
    /// The client never gets the answer.
    Loss,
    /// The client gets the answer late.
    Delay,
    /// The answer is lost, and the request is then delivered once more.
    Echo,
}

/// One step of an injected fault. `strike` is the injection's number, which ties its steps together.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultEvent {
    /// The fault was injected.
    Struck { strike: u64, kind: String, harm: FaultEffect, target: FaultSite },
    /// The answer has come, and is kept from the client.
    Withheld { strike: u64 },
    /// The client has the answer after all.
    Released { strike: u64 },
    /// The client stopped waiting for the answer.
    Left { strike: u64 },
    /// There was no answer to intercept, so the client got whatever came.
    Missed { strike: u64 },
}

/// Which of the client's requests for a call a fault was injected into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultSite {
    Attempt(usize),
    /// The client request with this index, in front of a guard.
    Visit(usize),
    /// A request that is neither, since it never reached the guard or only brought input.
    Aside,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InjectedFault {
    pub at: Time,
    /// As written in the rule, such as `delay=5s`.
    pub kind: String,
    pub effect: FaultEffect,
    pub target: FaultSite,
    pub withheld: Option<Time>,
    pub released: Option<Time>,
    injection: u64,
}

impl InjectedFault {
    /// The index of the affected attempt, unless the fault was injected on the client's side of a guard.
    pub fn attempt(&self) -> Option<usize> {
        match self.target {
            FaultSite::Attempt(attempt) => Some(attempt),
            FaultSite::Visit(_) | FaultSite::Aside => None,
        }
    }

    /// What the fault did, as a predicate: "kept the answer from the agent".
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

    /// What the fault did, as a clause: "an injected fault (drop-reply) kept the answer from the agent".
    pub fn clause(&self) -> String {
        format!("{INJECTED} ({}) {}", self.kind, self.describe_effect())
    }

    /// The fault's line in a call's story.
    pub fn describe(&self) -> String {
        format!("{} · {}", self.kind, self.describe_effect())
    }

    /// The event that began the fault.
    pub fn first_event(&self) -> FaultEvent {
        FaultEvent::Struck { strike: self.injection, kind: self.kind.clone(), harm: self.effect, target: self.target }
    }

    /// The events that recreate the fault in a copy of its call.
    pub(super) fn events(&self) -> Vec<(Time, FaultEvent)> {
        let strike = self.injection;
        let mut events = vec![(self.at, self.first_event())];
        if let Some(at) = self.withheld {
            events.push((at, FaultEvent::Withheld { strike }));
        }
        if let Some(at) = self.released {
            events.push((at, FaultEvent::Released { strike }));
        }
        events
    }
}

pub(super) fn apply(call: &mut Call, at: Time, event: FaultEvent) {
    let faults = &mut call.extras.get_or_insert_default().faults;
    let injection = match event {
        FaultEvent::Struck { strike: injection, kind, harm: effect, target } => {
            if faults.len() < MAX_FAULTS {
                faults.push(InjectedFault { at, kind, effect, target, withheld: None, released: None, injection });
            }
            return;
        }
        FaultEvent::Withheld { strike }
        | FaultEvent::Released { strike }
        | FaultEvent::Left { strike }
        | FaultEvent::Missed { strike } => strike,
    };
    let Some(index) = faults.iter().rposition(|fault| fault.injection == injection) else { return };
    let fault = &mut faults[index];
    let retry = fault.attempt().and_then(|attempt| call.attempts.get(attempt.checked_add(1)?));
    let retried_at = retry.map(|retry| retry.started.steady);
    let attempt = fault.attempt().and_then(|attempt| call.attempts.get_mut(attempt));
    match event {
        FaultEvent::Struck { .. } => {}
        FaultEvent::Missed { .. } => {
            faults.remove(index);
        }
        FaultEvent::Withheld { .. } => {
            fault.withheld = Some(at);
            if let Some(attempt) = attempt {
                attempt.is_withheld = fault.effect != FaultEffect::Delay;
            }
        }
        FaultEvent::Released { .. } => {
            fault.released = Some(at);
            if let Some(attempt) = attempt {
                attempt.is_withheld = false;
                attempt.abandoned = attempt.abandoned.or(retried_at.map(|at| (at, AbandonReason::Retry)));
            }
        }
        FaultEvent::Left { .. } => {
            if let Some(attempt) = attempt.filter(|attempt| !attempt.never_ran()) {
                attempt.abandoned.get_or_insert((at, AbandonReason::Disconnect));
            }
        }
    }
}

/// The latest fault that has stopped one of the call's requests, or withheld an answer.
pub(super) fn latest_applied(call: &Call) -> Option<&InjectedFault> {
    call.faults().iter().rfind(|fault| fault.effect == FaultEffect::Stop || fault.withheld.is_some())
}

/// Whether a fault stopped this attempt at the tap.
///
/// In front of a guard such a fault has no attempt as its site, but one record gives rise to both, at one instant.
pub(super) fn has_stopped(call: &Call, attempt: &Attempt) -> bool {
    let is_its_fault = |fault: &InjectedFault| fault.effect == FaultEffect::Stop && fault.at == attempt.started.steady;
    matches!(attempt.result(), Some(Outcome::NotSent(_))) && call.faults().iter().any(is_its_fault)
}

/// The reason to record for a request that a fault of this kind stopped.
pub fn stopped_by_fault(kind: &str) -> String {
    format!("{INJECTED} ({kind}) stopped the request at the tap")
}
