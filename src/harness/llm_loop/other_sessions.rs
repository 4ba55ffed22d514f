//! Reads and verifies the calls that the loop does not drive, in whichever session they are.

use super::live::LiveConversation;
use super::messages;
use super::tools::Builtin;
use crate::engine::{Approval, Call, CallId, Goal, State};
use crate::journal::{self, ToolOutput};
use crate::runtime::{Action, Error, Runtime};
use crate::session::{CallLocator, Session};
use crate::util::poll;

/// Reads and verifies calls on behalf of a conversation.
pub struct OtherSessions<'a> {
    pub live: &'a LiveConversation,
}

impl OtherSessions<'_> {
    /// Serves indoubt's own two tools.
    pub(super) async fn serve_builtin(&self, runtime: &Runtime, id: CallId, tool: Builtin) -> ToolOutput {
        let is_open = self.with_call(runtime, id, |_, call| call.state() == State::InDoubt || !call.runs().is_exact());
        let obstacle =
            if tool == Builtin::Verify && is_open == Some(true) { self.verify(runtime, id).await } else { None };
        let max_bytes = self.live.setup.model.max_result_bytes;
        let output =
            self.with_call(runtime, id, |session, call| messages::verdict(session, call, obstacle, max_bytes).ok());
        output.flatten().unwrap_or_else(|| messages::unreadable(id))
    }

    /// Verifies a call, and waits for the result. Returns what prevented that, if anything.
    pub(super) async fn verify(&self, runtime: &Runtime, id: CallId) -> Option<String> {
        let verified = async {
            let handle = self.locate(runtime, id).ok_or_else(|| Error::Refused("its recording is gone".into()))?;
            let obstacle =
                runtime.act(&handle, 0, Action::order(Goal::Verify, Approval::NobodyToAsk)).await?.to_string();
            let mut session = Session::load(&handle.path)?;
            while obstacle.is_empty() && session.call(id).is_some_and(Call::has_active_run) {
                poll::pause_or(runtime.changed()).await;
                session.poll(u64::MAX)?;
            }
            Ok::<String, Error>(obstacle)
        };
        let obstacle = tokio::select! {
            obstacle = verified => obstacle.unwrap_or_else(|error| error.to_string()),
            _ = self.live.group.wait_for_stop() => "the conversation was cancelled or ran out of time".into(),
        };
        // The rest is advice for the user, with paths on this machine.
        obstacle.split(". ").next().filter(|obstacle| !obstacle.is_empty()).map(str::to_owned)
    }

    /// Reads a call in its current state, wherever it is.
    pub(super) fn with_call<T>(
        &self,
        runtime: &Runtime,
        id: CallId,
        read: impl FnOnce(&Session, &Call) -> T,
    ) -> Option<T> {
        self.with_session(&self.locate(runtime, id)?, |session| session.call(id).map(|call| read(session, call)))
            .ok()?
    }

    fn with_session<T>(&self, handle: &CallLocator, read: impl FnOnce(&Session) -> T) -> Result<T, journal::Error> {
        if handle.path == self.live.group.handle.path {
            return Ok(read(&self.live.recorder().session()));
        }
        Ok(read(&Session::load(&handle.path)?))
    }

    fn locate(&self, runtime: &Runtime, call: CallId) -> Option<CallLocator> {
        let own =
            self.live.recorder().session().call(call).map(|_| CallLocator { call, ..self.live.group.handle.clone() });
        let stored = || runtime.store.find(call.as_str()).ok().filter(|handle| handle.call == call);
        own.or_else(stored).or_else(|| Some(CallLocator { path: self.live.original.clone()?, call }))
    }
}
