//! Reads and settles a call in doubt, in whichever session holds its latest copy.

use std::time::{Duration, Instant};

use super::form::Choice;
use crate::engine::{Call, CallId, State};
use crate::runtime::{Action, Error, SharedWrites};
use crate::session::{LockedWrites, Session};
use crate::tap::session::TapSession;
use crate::util::poll;

/// How long an answer waits while another request works on its call, as one does to verify it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// What a question is about. A call that is sent again and lost again is a new doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub call: CallId,
    attempts: usize,
}

impl Doubt {
    pub fn of(call: &Call) -> Option<Doubt> {
        (call.idle_state() == State::InDoubt).then_some(Doubt { call: call.id, attempts: call.attempts.len() })
    }
}

#[derive(Clone, Copy)]
pub struct Doubts<'a> {
    pub session: &'a TapSession,
    pub writes: &'a SharedWrites,
}

impl Doubts<'_> {
    /// Reads the latest copy of a call. Returns `None` if its recording is gone.
    pub async fn read<T>(
        self,
        id: CallId,
        read: impl FnOnce(&Session, &Call) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let recorder = &self.session.recorder;
        let look = |mut writes: LockedWrites<'_>| {
            let Some(latest) = writes.call(id)? else { return Ok(None) };
            let own = recorder.session();
            let holder = if *latest.session == *own.id() { &own } else { writes.session(&latest.session)? };
            Ok(holder.call(id).and_then(|call| read(holder, call)))
        };
        Ok(self.writes.with_lock(recorder, self.session.address.identity, || false, look).await?.flatten())
    }

    pub async fn is_open(self, doubt: Doubt) -> Result<bool, Error> {
        Ok(self.read(doubt.call, |_, call| Doubt::of(call)).await? == Some(doubt))
    }

    /// Records the user's choice, unless it settles nothing or something else has settled the doubt first.
    pub async fn settle(self, doubt: Doubt, choice: Choice) -> Result<(), Error> {
        let ran = match choice {
            Choice::Ran => true,
            Choice::NotRun => false,
            Choice::Undecided => return Ok(()),
        };
        let locate = |holder: &Session, call: &Call| {
            (Doubt::of(call) == Some(doubt)).then(|| (holder.locator(call), call.is_active()))
        };
        let deadline = Instant::now() + IDLE_TIMEOUT;
        while let Some((locator, is_active)) = self.read(doubt.call, locate).await? {
            if !is_active || Instant::now() >= deadline {
                return self.session.act(&locator, doubt.attempts, Action::ResolveForUser { ran }).await;
            }
            poll::pause_or(self.session.recorder.changed(None)).await;
        }
        Ok(())
    }
}
