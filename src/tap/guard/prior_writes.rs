//! A guard's access to the writes of other processes: the shared index, and the sessions that it points to.

use std::cell::RefCell;

use crate::engine::guard::GuardResponse;
use crate::engine::{Acceptance, CallIndex, Caller, Contract, Digest, Relation, State};
use crate::journal::{Event, Note};
use crate::runtime::Error;
use crate::session::Index;
use crate::tap::prior_calls::SessionCache;
use crate::tap::reply;
use crate::tap::session::TapSession;

#[derive(Default)]
pub struct PriorWrites {
    /// Opened on first use, and again after an error.
    index: RefCell<Option<Index>>,
    pub other_sessions: RefCell<SessionCache>,
}

impl PriorWrites {
    /// Runs `action` while the index is locked.
    pub fn with_index<T>(
        &self,
        tap_session: &TapSession,
        action: impl FnOnce(&Index) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let open = || SessionCache::index(&tap_session.recorder, tap_session.address.identity);
        let mut index = self.index.take().map_or_else(open, Ok)?;
        let result = index.with_lock(action)?;
        self.index.replace(Some(index));
        Ok(result)
    }

    /// What a retry is told in place of another attempt, if the operator has since sent an equal write by hand.
    pub fn blocked_by_manual_call(
        &self,
        tap_session: &TapSession,
        call_index: CallIndex,
        requests: &[Digest],
        caller: &Caller,
    ) -> Result<Option<(GuardResponse, String)>, Error> {
        let recorder = &tap_session.recorder;
        if !matches!(recorder.call(call_index).contract(), (Contract::Unsafe | Contract::AtMostOnce, _)) {
            return Ok(None);
        }
        let find = |index: &Index| {
            self.other_sessions.borrow_mut().find_manual_duplicate(
                index,
                &recorder.session(),
                &recorder.call(call_index),
                requests,
                caller,
                recorder.now().wall,
            )
        };
        let Some(other) = self.with_index(tap_session, find)? else { return Ok(None) };
        let (response_kind, advice) = match (other.state(), recorder.call(call_index).idle_state()) {
            (State::Held | State::Running, _) => (GuardResponse::Unknown, "Its outcome is not known yet."),
            (State::InDoubt, _) => (GuardResponse::Unknown, "Do not send it again. Tell the user, who can settle it."),
            (_, State::InDoubt) => (GuardResponse::AlreadyRan, "An earlier attempt of yours may have run too."),
            _ => (GuardResponse::AlreadyRan, "If you mean to run it once more, send it again."),
        };
        let id = recorder.call(call_index).id;
        let peer = tap_session.address.identity;
        let text = format!("the agent's retry was not sent, because the equal call {} was made by hand", other.id);
        recorder.record(Event::Note(Note { peer, call: Some(id), text }))?;
        if other.callers.relation(caller, Acceptance::Accepted) != Relation::Same {
            let text = "This was not sent, because the operator has made an equal call, which may have run. \
                        Check with a read whether it took effect, and tell the user.";
            return Ok(Some((response_kind, text.into())));
        }
        let text = format!(
            "This was not sent, because the operator has made the equal call {}. {} {advice}",
            other.id,
            reply::why(&other)
        );
        Ok(Some((response_kind, text)))
    }
}
