//! Finds the call that a model's request is a retry of, or begins a new one.

use serde_json::Value;

use super::LlmLoop;
use super::other_sessions::PriorCall;
use super::tools::RemoteTool;
use crate::engine::{CallId, Digest, State};
use crate::journal::{self, ClientRequestRecord, ClientRequestStep, ConversationStep, Event, ServingCall, ToolOutput};
use crate::protocol::mcp::key::{self, KeyPath};
use crate::protocol::mcp::{self};
use crate::protocol::{a2a, llm};
use crate::runtime::{CallDriver, CallSpec, Error, RequestIdentity, Runtime};
use crate::session::query::conversation::ToolUse;
use crate::session::{CallLocator, Index};
use crate::util::json::{Sorted, digest_of};

/// A model's tool call, once it is known to be fit to send.
pub struct Request<'a> {
    pub remote: &'a RemoteTool,
    turn: CallId,
    arguments: Value,
    /// The key that the model gave and where, which is not sent.
    pub made_up_key: Option<(KeyPath, String)>,
    pub fingerprint: Digest,
    /// Each fingerprint that an equal request can have been recorded with, its own first.
    pub fingerprints: Vec<Digest>,
    /// The same for a write, by its peer's name, so that it holds in a fork on another machine.
    pub write: Option<Digest>,
}

pub enum Matched {
    Attached {
        number: usize,
        visit: usize,
    },
    /// A call in another session stands for it, and nothing is sent.
    Answered(ToolOutput),
}

impl Request<'_> {
    pub fn new(
        remote: &RemoteTool,
        turn: CallId,
        arguments: Value,
        made_up_key: Option<(KeyPath, String)>,
    ) -> Result<Request<'_>, journal::Error> {
        let (method, name) = (if remote.is_a2a() { a2a::SEND } else { mcp::CALL_TOOL }, remote.tool.name());
        let (tape, peer) = (&remote.connection.recorder.sink, remote.connection.address.identity);
        let fingerprints =
            tape.fingerprints(&RequestIdentity { peer, method, name, arguments: &arguments, key_at: &[] }, None)?;
        let write = remote.is_write().then(|| digest_of(&(&remote.peer, name, Sorted(&arguments))));
        let write = write.map(|plain| tape.with_masker(|masker| masker.fingerprint(plain, &arguments))).transpose()?;
        Ok(Request { remote, turn, arguments, made_up_key, fingerprint: fingerprints[0], fingerprints, write })
    }

    fn has_key_of(&self, earlier: &ToolUse) -> bool {
        let arguments = || Value::from(llm::arguments_of(&earlier.request).unwrap_or_default());
        self.made_up_key.as_ref().is_some_and(|(slot, key)| key::get(&arguments(), slot) == Some(key))
    }
}

impl LlmLoop {
    /// Gives the request at this `place` in its turn a call.
    pub(super) async fn match_request(
        &self,
        desk: &Runtime,
        request: &Request<'_>,
        place: usize,
    ) -> Result<Matched, Error> {
        if request.write.is_none() {
            return self.begin_call(request, place, None);
        }
        let mut cleared = Vec::new();
        loop {
            // The index is held throughout, so of two equal writes in two processes, one sees the other.
            let found = Index::open_shared(&desk.store)?
                .with_lock(|index| self.try_match_write(index, request, place, &cleared))?;
            let precedent = match found {
                Ok(arrival) => return Ok(arrival),
                Err(precedent) => precedent,
            };
            match self.answer_from_prior(desk, &precedent, request).await? {
                Some(told) => {
                    self.record_use(request, place, precedent.call)?;
                    return Ok(Matched::Answered(told));
                }
                None => cleared.push(precedent.call),
            }
        }
    }

    /// Gives a write its call, unless there is one elsewhere that has to be looked at first.
    fn try_match_write(
        &self,
        index: &Index,
        request: &Request<'_>,
        place: usize,
        cleared: &[CallId],
    ) -> Result<Result<Matched, PriorCall>, Error> {
        let (recorder, now) = (self.recorder(), self.recorder().now());
        let unread = self.unintended_repeat(request).filter(|call| !cleared.contains(call));
        let visited = |id: CallId| {
            recorder.session().state.call_index(id).filter(|it| !recorder.call(*it).client_requests().is_empty())
        };
        let retried = request
            .fingerprints
            .iter()
            .find_map(|request| recorder.session().state.retried_by(*request, None, now.steady));
        if let Some(number) = unread.and_then(visited).or(retried) {
            let call = recorder.call(number).clone();
            // After a write A, another write B and then A again, the second A may well be meant.
            let may_pose = unread.is_none()
                && call.can_reuse_result(now.steady)
                && !index.has_other_write(call.target.identity, request.fingerprint, call.opened.wall)?;
            self.index_write(index, request, call.id)?;
            return self.attach(request, place, number, may_pose).map(Ok);
        }
        match unread
            .map_or_else(|| self.find_prior_call(index, request, cleared), |call| Ok(Some(PriorCall::seen(call))))?
        {
            Some(precedent) => Ok(Err(precedent)),
            None => self.begin_call(request, place, Some(index)).map(Ok),
        }
    }

    /// An equal write of this conversation that the model has not knowingly repeated: one in the same
    /// turn, one with the same key, or the latest if its turn has been dropped from the context.
    fn unintended_repeat(&self, request: &Request<'_>) -> Option<CallId> {
        let (current, dropped) = (self.conversation.next_number() - 1, self.conversation.window().dropped);
        let uses = self.conversation.turns().rev().flat_map(|turn| turn.tool_uses.iter().map(|it| (turn.number, it)));
        let mut equal =
            uses.filter_map(|(turn, it)| Some((turn, it, it.served_by.filter(|by| by.write == request.write)?.call)));
        let is_void = |call: CallId| self.recorder().session().call(call).is_some_and(|it| it.state() == State::NotRun);
        let (turn, latest, call) = equal.next()?;
        if turn == current || request.has_key_of(latest) || (turn <= dropped && !is_void(call)) {
            return Some(call);
        }
        equal.find(|(_, it, call)| request.has_key_of(it) && !is_void(*call)).map(|(.., call)| call)
    }

    pub(super) fn call_spec(&self, request: &Request<'_>) -> CallSpec {
        let RemoteTool { tool, rules, catalog, .. } = request.remote;
        let plan = CallSpec::tool_or_send(tool.name(), rules.clone(), self.setup.approval);
        CallSpec { parent: Some(request.turn), catalog: catalog.clone(), ..plan }
    }

    fn begin_call(&self, request: &Request<'_>, place: usize, index: Option<&Index>) -> Result<Matched, Error> {
        let (arguments, key) = (request.arguments.clone(), Some(uuid::Uuid::new_v4().into()));
        let plan = CallSpec { arguments, key, ..self.call_spec(request) };
        let job = CallDriver::begin(&request.remote.connection, plan)?;
        let step = |step: ClientRequestStep| {
            self.recorder().record(Event::Visit(ClientRequestRecord { call: job.id, visit: 0, step }))
        };
        let arrival = self.attach(request, place, job.index, false)?;
        step(ClientRequestStep::Ordered)?;
        // If other processes cannot be told of the write, it is withdrawn before the engine gets to send it.
        let noted = index.map_or(Ok(()), |index| self.index_write(index, request, job.id));
        noted.inspect_err(|_| _ = step(ClientRequestStep::Left { aborts: false })).map(|()| arrival)
    }

    fn attach(&self, request: &Request<'_>, place: usize, number: usize, may_pose: bool) -> Result<Matched, Error> {
        let (call, visit) = (self.recorder().call(number).id, self.recorder().call(number).client_requests().len());
        self.recorder().record(Event::Visit(ClientRequestRecord {
            call,
            visit,
            step: ClientRequestStep::Came { may_pose, waited_ms: 0 },
        }))?;
        self.record_use(request, place, call).map(|()| Matched::Attached { number, visit })
    }

    fn record_use(&self, request: &Request<'_>, place: usize, call: CallId) -> Result<(), Error> {
        Ok(self.record(ConversationStep::Use { index: place, by: ServingCall { call, write: request.write } })?)
    }

    fn index_write(&self, index: &Index, request: &Request<'_>, call: CallId) -> Result<(), Error> {
        let (peer, handle) =
            (request.remote.connection.address.identity, CallLocator { call, ..self.scope.handle.clone() });
        Ok(index.record_write(peer, request.fingerprint, self.recorder().now().wall, &handle)?)
    }
}
