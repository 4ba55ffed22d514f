//! Calls that the loop does not drive: equal writes in other sessions, and those that an LLM asks about.
//!
//! Such a call is never taken over, since its own session may hold its key or a guard's retry. It is
//! verified where it is, and then either blocks an equal write or does not.

use super::live::LiveConversation;
use super::messages;
use super::retry_match::Request;
use super::tools::Builtin;
use crate::engine::guard::GuardResponse;
use crate::engine::{Acceptance, Approval, Call, CallId, Contract, ContractSource, Goal, Relation, State, Time};
use crate::journal::{self, ServingCall, ToolOutput};
use crate::runtime::{Action, Error, Runtime};
use crate::session::{CallLocator, Index, Session};
use crate::util::poll;

/// An earlier write that equals a request.
pub struct PriorCall {
    pub call: CallId,
    /// The kind of response that reports its outcome, if it has one.
    response: GuardResponse,
}

impl PriorCall {
    pub fn seen(call: CallId) -> PriorCall {
        PriorCall { call, response: GuardResponse::AlreadyRan }
    }
}

/// Finds, reads and verifies calls on behalf of a conversation.
pub struct OtherSessions<'a> {
    pub live: &'a LiveConversation,
}

impl OtherSessions<'_> {
    /// An equal write that is in doubt or in progress, or whose outcome its caller never saw.
    pub(super) fn find_prior_call(
        &self,
        index: &Index,
        request: &Request<'_>,
        cleared: &[CallId],
    ) -> Result<Option<PriorCall>, Error> {
        // An outcome is handed over once, and the next equal call is a new call.
        let is_spent = |call: CallId| {
            let mut uses =
                self.live.conversation.turns().filter(|turn| turn.call.is_some()).flat_map(|turn| &turn.tool_uses);
            let has_outcome = |output: &ToolOutput| {
                output.telling.is_some_and(|response_kind| response_kind != GuardResponse::Unknown)
            };
            cleared.contains(&call)
                || uses.any(|tool_use| {
                    tool_use.served_by.is_some_and(|by| by.call == call)
                        && tool_use.result.as_ref().is_some_and(has_outcome)
                })
        };
        let equals = index.latest_writes(&request.fingerprints)?;
        // The operator may have edited it into what the LLM asks for now.
        let is_equal = |serving: &ServingCall| {
            serving.write == request.write || equals.iter().any(|equal| equal.call == serving.call)
        };
        let mut unseen = self.live.conversation.opening.fork.iter().flat_map(|fork| &fork.unseen);
        if let Some(original) = unseen.find(|serving| is_equal(serving) && !is_spent(serving.call)) {
            return Ok(Some(PriorCall { call: original.call, response: GuardResponse::HandedOver }));
        }
        let mut is_latest = true;
        let caller = request.remote.connection.caller();
        for handle in equals.into_iter().filter(|handle| handle.path.exists()) {
            let is_obstacle = self.with_session(&handle, |session| {
                let call =
                    session.call(handle.call).filter(|call| call.is_present() && call.state() != State::NotRun)?;
                if call.callers.relation(&caller, Acceptance::Accepted) == Relation::Different {
                    return None;
                }
                let is_unseen = is_latest && call.missed_result(session.now()).is_some() && !is_spent(call.id);
                Some(is_unseen || (blocks(session, call, request) && !cleared.contains(&call.id)))
            })?;
            if is_obstacle == Some(true) {
                return Ok(Some(PriorCall::seen(handle.call)));
            }
            is_latest &= is_obstacle.is_none();
        }
        Ok(None)
    }

    /// The output to give in place of sending a request, unless the prior call is no obstacle.
    pub(super) async fn answer_from_prior(
        &self,
        runtime: &Runtime,
        prior: &PriorCall,
        request: &Request<'_>,
    ) -> Result<Option<ToolOutput>, Error> {
        let id = prior.call;
        if self.with_call(runtime, id, |_, call| call.state() == State::InDoubt && !is_harmless(call, request))
            == Some(true)
        {
            self.verify(runtime, id).await;
        }
        let output = self.with_call(runtime, id, |session, call| {
            let response_kind = if blocks(session, call, request) {
                GuardResponse::Unknown
            } else if matches!(call.state(), State::NotRun | State::InDoubt | State::Running | State::Held) {
                return Ok(None);
            } else {
                prior.response
            };
            messages::outcome(session, call, response_kind, request, self.live.setup.model.max_result_bytes).map(Some)
        });
        Ok(output.unwrap_or_else(|| Ok(Some(messages::unreadable(id))))?)
    }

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
    async fn verify(&self, runtime: &Runtime, id: CallId) -> Option<String> {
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

/// Whether an equal write might be this call's second run.
fn blocks(session: &Session, call: &Call, request: &Request<'_>) -> bool {
    let is_open = matches!(call.state(), State::InDoubt | State::Running | State::Held);
    let has_expired = || {
        let mut current = call.clone();
        current.rules = request.remote.rules.rules.clone().into();
        let last = session.state.last_moment();
        let wall = Time(jiff::Timestamp::now().as_microsecond());
        !call.is_active() && current.has_block_expired(last.steady + wall.since(last.wall))
    };
    is_open && !is_harmless(call, request) && !has_expired()
}

/// Whether the current contract lets it run twice.
fn is_harmless(call: &Call, request: &Request<'_>) -> bool {
    matches!(request.remote.rules.rules.contract(call.claims), (Contract::Idempotent, ContractSource::Declared))
}
