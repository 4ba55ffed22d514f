//! What the matcher's decision means for a request that nothing stopped: on a plain tap, in an imported trace, or
//! from the operator.

use std::slice;

use super::{
    History, Likeness, Match, MissedResult, PriorCall, Reason, Request, Shape, Status, ToolClass, decide, table,
};

/// How a request stands to an earlier call whose outcome its client may have missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AfterMiss {
    pub likeness: Likeness,
    pub missed: MissedResult,
}

/// Whether a request came after the missed outcome of an equal or similar write.
///
/// A likeness that rests on hidden values does not count, since a flag must not be a guess.
pub fn after_miss(request: &Request<'_>, earlier: &PriorCall) -> Option<AfterMiss> {
    if matches!(request.policy.class, ToolClass::Harmless | ToolClass::PresumedRead) {
        return None;
    }
    let Match { likeness, reason, .. } = judge(request, earlier)?;
    let missed = match reason {
        Reason::InDoubt => MissedResult::Certainly,
        Reason::Missed(missed) => missed,
        Reason::SameKey => earlier.missed(request.session, request.arrived)?,
        _ => return None,
    };
    let is_guess = |(one, other): (&Shape, &Shape)| one.may_hide_difference(other, request.policy.identity);
    let is_certain = likeness == Likeness::Equal || !request.shape.zip(earlier.shape.as_ref()).is_some_and(is_guess);
    is_certain.then_some(AfterMiss { likeness, missed })
}

/// Whether a request could double an equal call, which it cannot if that did not run or is another caller's.
pub fn could_double(request: &Request<'_>, earlier: &PriorCall) -> bool {
    // A client that makes up a key for each attempt doubles its write all the same.
    let keyless = Request { key: None, ..*request };
    judge(&keyless, earlier).is_some_and(|found| !matches!(found.reason, Reason::OtherCaller | Reason::NotRun))
}

/// Whether a request that [`could_double`] an equal call came soon enough after it to be flagged `repeat`.
pub fn is_repeat(request: &Request<'_>, earlier: &PriorCall) -> bool {
    request.policy.class != ToolClass::Unclassified && table::is_recent(request, earlier)
}

/// How alike an operator's request is to a call whose outcome is not known, or `None` if it cannot double that call.
///
/// The operator sees every outcome that there is, so only a doubt and an open call count.
pub fn likeness_to_unsettled(request: &Request<'_>, earlier: &PriorCall) -> Option<Likeness> {
    let last_active = match earlier.status {
        Status::InDoubt => earlier.last_active,
        Status::Open => request.arrived,
        _ => return None,
    };
    let in_doubt = PriorCall { status: Status::InDoubt, last_active, ..earlier.clone() };
    judge(request, &in_doubt).filter(|found| found.reason == Reason::InDoubt).map(|found| found.likeness)
}

fn judge(request: &Request<'_>, earlier: &PriorCall) -> Option<Match> {
    let observed = Request { policy: request.policy.for_observer(), ..*request };
    decide(&observed, &History { calls: slice::from_ref(earlier), ..History::default() }).decisive
}
