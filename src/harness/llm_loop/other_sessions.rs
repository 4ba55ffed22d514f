//! Calls that the loop does not drive: equal writes in other sessions, and those that a model asks about.
//!
//! Such a call is never taken over, since its own session may hold its key or a guard's retry. It is
//! verified where it is, and then stands in the way of an equal write, or does not.

use std::time::Duration;

use super::retry_match::Request;
use super::{LlmLoop, messages};
use crate::engine::guard::GuardResponse;
use crate::engine::{Acceptance, Approval, Call, CallId, Contract, ContractSource, Goal, Relation, State, Time};
use crate::journal::{self, ServingCall, ToolOutput};
use crate::runtime::{Action, Error, Runtime};
use crate::session::{CallLocator, Index, Session};

/// How often a verification in another process is looked at.
const POLL: Duration = Duration::from_millis(50);

/// An earlier write that equals a request.
pub struct PriorCall {
    pub call: CallId,
    /// How its outcome is put to the model, if it has one.
    response: GuardResponse,
}

impl PriorCall {
    pub fn seen(call: CallId) -> PriorCall {
        PriorCall { call, response: GuardResponse::AlreadyRan }
    }
}

impl LlmLoop {
    /// An equal write that is in doubt or under way, or whose outcome its caller never saw.
    pub(super) fn find_prior_call(
        &self,
        index: &Index,
        request: &Request<'_>,
        cleared: &[CallId],
    ) -> Result<Option<PriorCall>, Error> {
        // An outcome is handed over once, and the next equal call is a new call.
        let is_spent = |call: CallId| {
            let mut uses =
                self.conversation.turns().filter(|turn| turn.call.is_some()).flat_map(|turn| &turn.tool_uses);
            let has_outcome = |told: &ToolOutput| told.telling.is_some_and(|telling| telling != GuardResponse::Unknown);
            cleared.contains(&call)
                || uses.any(|it| {
                    it.served_by.is_some_and(|by| by.call == call) && it.result.as_ref().is_some_and(has_outcome)
                })
        };
        let equals = index.latest_writes(&request.fingerprints)?;
        // The operator may have edited it into what the model asks for now.
        let is_equal = |it: &ServingCall| it.write == request.write || equals.iter().any(|equal| equal.call == it.call);
        let mut unseen = self.conversation.opening.fork.iter().flat_map(|fork| &fork.unseen);
        if let Some(original) = unseen.find(|it| is_equal(it) && !is_spent(it.call)) {
            return Ok(Some(PriorCall { call: original.call, response: GuardResponse::HandedOver }));
        }
        let (mut is_latest, caller) = (true, request.remote.connection.caller());
        for handle in equals.into_iter().filter(|handle| handle.path.exists()) {
            let stands = self.with_session(&handle, |session| {
                let call = session.call(handle.call).filter(|it| !it.is_moved && it.state() != State::NotRun)?;
                if call.callers.relation(&caller, Acceptance::Accepted) == Relation::Different {
                    return None;
                }
                let is_unseen = is_latest && call.missed_result(session.now()).is_some() && !is_spent(call.id);
                Some(is_unseen || (blocks(session, call, request) && !cleared.contains(&call.id)))
            })?;
            if stands == Some(true) {
                return Ok(Some(PriorCall::seen(handle.call)));
            }
            is_latest &= stands.is_none();
        }
        Ok(None)
    }

    /// What to tell the model in place of sending its request, unless the precedent is no obstacle.
    pub(super) async fn answer_from_prior(
        &self,
        desk: &Runtime,
        precedent: &PriorCall,
        request: &Request<'_>,
    ) -> Result<Option<ToolOutput>, Error> {
        let id = precedent.call;
        if self.with_call(desk, id, |_, call| call.state() == State::InDoubt && !is_harmless(call, request))
            == Some(true)
        {
            self.verify(desk, id).await;
        }
        let told = self.with_call(desk, id, |session, call| {
            let telling = match call.state() {
                _ if blocks(session, call, request) => GuardResponse::Unknown,
                State::NotRun | State::InDoubt | State::Running | State::Held => return Ok(None),
                _ => precedent.response,
            };
            messages::outcome(session, call, telling, request, self.setup.model.max_result_bytes).map(Some)
        });
        Ok(told.unwrap_or_else(|| Ok(Some(messages::unreadable(id))))?)
    }

    /// Serves indoubt's own two tools.
    pub(super) async fn serve_builtin(&self, desk: &Runtime, id: CallId, verifies: bool) -> ToolOutput {
        let is_open = self.with_call(desk, id, |_, call| call.state() == State::InDoubt || !call.runs().is_exact());
        let obstacle = if verifies && is_open == Some(true) { self.verify(desk, id).await } else { None };
        let max_bytes = self.setup.model.max_result_bytes;
        let told = self.with_call(desk, id, |session, call| messages::verdict(session, call, obstacle, max_bytes).ok());
        told.flatten().unwrap_or_else(|| messages::unreadable(id))
    }

    /// Has a call's effect looked for, and waits for that. Returns what stood in the way, if anything.
    async fn verify(&self, desk: &Runtime, id: CallId) -> Option<String> {
        let verified = async {
            let handle = self.locate(desk, id).ok_or_else(|| Error::Refused("its recording is gone".into()))?;
            let said = desk.act(&handle, 0, Action::order(Goal::Verify, Approval::NobodyToAsk)).await?;
            let mut session = Session::load(&handle.path)?;
            while said.is_empty() && session.call(id).is_some_and(Call::has_active_run) {
                _ = tokio::time::timeout(POLL, desk.changed()).await;
                session.poll(u64::MAX)?;
            }
            Ok::<String, Error>(said)
        };
        let said = tokio::select! {
            said = verified => said.unwrap_or_else(|error| error.to_string()),
            _ = self.scope.wait_for_stop() => "the conversation was cancelled or ran out of time".into(),
        };
        // The rest is advice for the user, with paths on this machine.
        said.split(". ").next().filter(|said| !said.is_empty()).map(str::to_owned)
    }

    /// Reads a call as it stands now, wherever it is.
    pub(super) fn with_call<T>(
        &self,
        desk: &Runtime,
        id: CallId,
        read: impl FnOnce(&Session, &Call) -> T,
    ) -> Option<T> {
        self.with_session(&self.locate(desk, id)?, |session| session.call(id).map(|call| read(session, call))).ok()?
    }

    fn with_session<T>(&self, handle: &CallLocator, read: impl FnOnce(&Session) -> T) -> Result<T, journal::Error> {
        match handle.path == self.scope.handle.path {
            true => Ok(read(&self.recorder().session())),
            false => Session::load(&handle.path).map(|session| read(&session)),
        }
    }

    fn locate(&self, desk: &Runtime, call: CallId) -> Option<CallLocator> {
        let own = self.recorder().session().call(call).map(|_| CallLocator { call, ..self.scope.handle.clone() });
        let stored = || desk.store.find(call.as_str()).ok().filter(|handle| handle.call == call);
        own.or_else(stored).or_else(|| Some(CallLocator { path: self.original.clone()?, call }))
    }
}

/// Whether nobody can say that an equal write would not be this call's second run.
fn blocks(session: &Session, call: &Call, request: &Request<'_>) -> bool {
    let is_open = matches!(call.state(), State::InDoubt | State::Running | State::Held);
    let has_lapsed = || {
        let mut today = call.clone();
        today.rules = request.remote.rules.rules.clone().into();
        let (last, wall) = (session.state.last_moment(), Time(jiff::Timestamp::now().as_microsecond()));
        !call.is_active() && today.has_block_expired(last.steady + wall.since(last.wall))
    };
    is_open && !is_harmless(call, request) && !has_lapsed()
}

/// Whether today's contract lets it run twice.
fn is_harmless(call: &Call, request: &Request<'_>) -> bool {
    matches!(request.remote.rules.rules.contract(call.claims), (Contract::Idempotent, ContractSource::Declared))
}
