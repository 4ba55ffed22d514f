//! What a guard does with a write that equals an unresolved call of an unknown caller.
//!
//! The request may be a retry with a refreshed token, or another user's own write. It gets none of the earlier
//! call's outcome and is not sent. If its caller then sends it again, it passes.

use std::time::Duration;

use crate::engine::{Acceptance, Call, CallId, Caller, Contract, Digest, Relation, State, Time};
use crate::session::{ChallengeId, Error, Index};

/// How long a challenge is held back, so that an equal request that was sent alongside cannot pass as its answer.
pub const BATCH_WINDOW: Duration = Duration::from_millis(200);

/// An earlier call that a request would be a retry of, if their callers were known to be the same.
#[derive(Clone, Copy)]
pub struct Match {
    pub call: CallId,
    opened: Time,
    /// It is in doubt or still open.
    is_unsettled: bool,
    /// The request shares a credential, a subject or a session with it.
    has_overlap: bool,
}

impl Match {
    /// Returns `None` for a call that a request cannot duplicate, or whose block has expired by `now`.
    pub fn new(call: &Call, caller: &Caller, now: Time) -> Option<Match> {
        let is_in_doubt = call.state() == State::InDoubt;
        let may_run = call.is_active() || call.runs().max > 0;
        let can_double = matches!(call.contract(), (Contract::Unsafe | Contract::AtMostOnce, _));
        (may_run && can_double && !(is_in_doubt && call.has_block_expired(now))).then(|| Match {
            call: call.id,
            opened: call.opened.wall,
            is_unsettled: is_in_doubt || call.is_active(),
            has_overlap: call.callers.overlaps(caller),
        })
    }

    /// The match that decides what a request gets: one that blocks it, or else the latest.
    pub fn decisive(matches: &[Match]) -> Option<Match> {
        matches.iter().copied().max_by_key(|candidate| (candidate.blocks(), candidate.opened))
    }

    /// A challenge never lifts a doubt for a caller that has not been told apart from the call's own.
    pub fn blocks(&self) -> bool {
        self.is_unsettled && self.has_overlap
    }

    /// Uses up a challenge that lets this request pass, if there is one from before it `arrived`.
    pub fn is_cleared(&self, index: &Index, request: Digest, caller: &Caller, arrived: Time) -> Result<bool, Error> {
        if self.blocks() {
            return Ok(false);
        }
        let issued = index.challenges(request, self.call, arrived)?;
        let Some(id) = self.answered(&issued, caller) else { return Ok(false) };
        index.remove_challenge(id).map(|()| true)
    }

    fn answered(&self, issued: &[(ChallengeId, Caller)], caller: &Caller) -> Option<ChallengeId> {
        // The request goes out with its own credential, so the server is the judge of what that claims. But a claim
        // to be the call's own caller is unproven here, and a forged one must not clear the real caller's retry.
        let acceptance = if self.has_overlap { Acceptance::Unproven } else { Acceptance::Accepted };
        let own = issued.iter().find(|(_, asked)| asked.relation(caller, acceptance) == Relation::Same);
        // A client with an unrecognised header that changes on every request is never the same caller twice.
        // Where there is no doubt to protect, it passes after two challenges.
        let mut similar =
            issued.iter().filter(|(_, asked)| !self.is_unsettled && asked.credential == caller.credential);
        own.or_else(|| similar.nth(1)).map(|(id, _)| *id)
    }

    /// What the LLM is told. It names nothing of the earlier call, which may be another user's.
    pub fn text(&self) -> &'static str {
        if self.blocks() {
            "This call was not sent, because an equal call may have run, and the guard could not confirm that both \
             come from the same caller. Do not send it again. Check with a read whether it took effect, and tell \
             the user."
        } else {
            "This call was not sent. An equal call may have run, and the guard cannot tell whether it was yours. \
             If it was, check with a read whether it took effect. If you mean this call, send it again."
        }
    }
}
