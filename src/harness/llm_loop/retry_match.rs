//! Finds the call that an LLM's request is a retry of, or begins a new one.

use serde_json::Value;

use super::live::LiveConversation;
use super::other_sessions::{OtherSessions, PriorCall};
use super::tools::RemoteTool;
use crate::engine::{CallId, CallIndex, Digest, State};
use crate::journal::{self, ClientRequestRecord, ClientRequestStep, ConversationStep, Event, ServingCall, ToolOutput};
use crate::protocol::mcp::key::{self, KeyPath};
use crate::protocol::{a2a, llm, mcp};
use crate::runtime::{CallSpec, Error, RequestIdentity, Runtime, begin_call};
use crate::session::query::conversation::ToolUse;
use crate::session::{CallLocator, Index};
use crate::util::json::{Sorted, digest_of};

/// An LLM's tool call, once it is known to be fit to send.
pub struct Request<'a> {
    pub remote: &'a RemoteTool,
    turn: CallId,
    arguments: Value,
    /// The key that the LLM gave and where, which is not sent.
    pub made_up_key: Option<(KeyPath, String)>,
    pub fingerprint: Digest,
    /// Each fingerprint that an equal request can have been recorded with, its own first.
    pub fingerprints: Vec<Digest>,
    /// The same for a write, by its peer's name, so that it holds in a fork on another machine.
    pub write: Option<Digest>,
}

pub enum Matched {
    Attached {
        call_index: CallIndex,
        request_index: usize,
    },
    /// A call in another session answers it, and nothing is sent.
    Answered(ToolOutput),
}

impl Request<'_> {
    pub fn new(
        remote: &RemoteTool,
        turn: CallId,
        arguments: Value,
        made_up_key: Option<(KeyPath, String)>,
    ) -> Result<Request<'_>, journal::Error> {
        let method = if remote.is_a2a() { a2a::SEND } else { mcp::CALL_TOOL };
        let name = remote.tool.name();
        let sink = &remote.connection.recorder.sink;
        let peer = remote.connection.address.identity;
        let fingerprints =
            sink.fingerprints(&RequestIdentity { peer, method, name, arguments: &arguments, key_at: &[] }, None)?;
        let write = if remote.is_write() {
            let plain = digest_of(&(&remote.peer, name, Sorted(&arguments)));
            Some(sink.with_masker(|masker| masker.fingerprint(plain, &arguments))?)
        } else {
            None
        };
        Ok(Request { remote, turn, arguments, made_up_key, fingerprint: fingerprints[0], fingerprints, write })
    }

    fn has_key_of(&self, earlier: &ToolUse) -> bool {
        let arguments = || Value::from(llm::arguments_of(&earlier.request).unwrap_or_default());
        self.made_up_key.as_ref().is_some_and(|(key_path, key)| key::get(&arguments(), key_path) == Some(key))
    }
}

/// Matches the requests of a conversation to calls.
pub struct RetryMatcher<'a> {
    pub live: &'a LiveConversation,
}

impl RetryMatcher<'_> {
    fn other_sessions(&self) -> OtherSessions<'_> {
        OtherSessions { live: self.live }
    }

    /// Attaches the request at this `position` in its turn to a call.
    pub(super) async fn match_request(
        &self,
        runtime: &Runtime,
        request: &Request<'_>,
        position: usize,
    ) -> Result<Matched, Error> {
        if request.write.is_none() {
            return self.begin_call(request, position, None);
        }
        let mut cleared = Vec::new();
        loop {
            // The index is held throughout, so of two equal writes in two processes, one sees the other.
            let found = Index::open_shared(&runtime.store)?
                .with_lock(|index| self.try_match_write(index, request, position, &cleared))?;
            let prior = match found {
                Ok(matched) => return Ok(matched),
                Err(prior) => prior,
            };
            match self.other_sessions().answer_from_prior(runtime, &prior, request).await? {
                Some(output) => {
                    self.record_use(request, position, prior.call)?;
                    return Ok(Matched::Answered(output));
                }
                None => cleared.push(prior.call),
            }
        }
    }

    /// Attaches a write to its call, unless a call elsewhere has to be examined first.
    fn try_match_write(
        &self,
        index: &Index,
        request: &Request<'_>,
        position: usize,
        cleared: &[CallId],
    ) -> Result<Result<Matched, PriorCall>, Error> {
        let recorder = self.live.recorder();
        let now = recorder.now();
        let repeated = self.unintended_repeat(request).filter(|call| !cleared.contains(call));
        let attached = |id: CallId| {
            recorder.session().state.call_index(id).filter(|index| !recorder.call(*index).client_requests().is_empty())
        };
        let retried = request
            .fingerprints
            .iter()
            .find_map(|request| recorder.session().state.retried_by(*request, None, now.steady));
        if let Some(call_index) = repeated.and_then(attached).or(retried) {
            let call = recorder.call(call_index).clone();
            // After a write A, another write B and then A again, the second A may well be meant.
            let can_reuse_result = repeated.is_none()
                && call.can_reuse_result(now.steady)
                && !index.has_other_write(call.target.identity, request.fingerprint, call.opened.wall)?;
            self.index_write(index, request, call.id)?;
            return self.attach(request, position, call_index, can_reuse_result).map(Ok);
        }
        let prior = match repeated {
            Some(call) => Some(PriorCall::seen(call)),
            None => self.other_sessions().find_prior_call(index, request, cleared)?,
        };
        match prior {
            Some(prior) => Ok(Err(prior)),
            None => self.begin_call(request, position, Some(index)).map(Ok),
        }
    }

    /// An equal write of this conversation that the LLM has not knowingly repeated: one in the same
    /// turn, one with the same key, or the latest if its turn has been dropped from the context.
    fn unintended_repeat(&self, request: &Request<'_>) -> Option<CallId> {
        let current = self.live.conversation.next_number() - 1;
        let dropped = self.live.conversation.window().dropped;
        let uses = self
            .live
            .conversation
            .turns()
            .rev()
            .flat_map(|turn| turn.tool_uses.iter().map(|tool_use| (turn.number, tool_use)));
        let mut equal = uses.filter_map(|(turn, tool_use)| {
            Some((turn, tool_use, tool_use.served_by.filter(|by| by.write == request.write)?.call))
        });
        let never_ran =
            |call: CallId| self.live.recorder().session().call(call).is_some_and(|call| call.state() == State::NotRun);
        let (turn, latest, call) = equal.next()?;
        if turn == current || request.has_key_of(latest) || (turn <= dropped && !never_ran(call)) {
            return Some(call);
        }
        equal.find(|(_, tool_use, call)| request.has_key_of(tool_use) && !never_ran(*call)).map(|(.., call)| call)
    }

    pub(super) fn call_spec(&self, request: &Request<'_>) -> CallSpec {
        let RemoteTool { tool, rules, catalog, .. } = request.remote;
        let spec = CallSpec::tool_or_send(tool.name(), rules.clone(), self.live.setup.approval);
        CallSpec { parent: Some(request.turn), catalog: catalog.clone(), ..spec }
    }

    fn begin_call(&self, request: &Request<'_>, position: usize, index: Option<&Index>) -> Result<Matched, Error> {
        let arguments = request.arguments.clone();
        let key = Some(uuid::Uuid::new_v4().into());
        let spec = CallSpec { arguments, key, ..self.call_spec(request) };
        let driver = begin_call(&request.remote.connection, spec)?;
        let step = |step: ClientRequestStep| {
            self.live.recorder().record(Event::Visit(ClientRequestRecord { call: driver.id, visit: 0, step }))
        };
        let matched = self.attach(request, position, driver.index, false)?;
        step(ClientRequestStep::Ordered)?;
        // If other processes cannot be told of the write, it is withdrawn before the engine gets to send it.
        if let Some(index) = index
            && let Err(error) = self.index_write(index, request, driver.id)
        {
            _ = step(ClientRequestStep::Left { aborts: false });
            return Err(error);
        }
        Ok(matched)
    }

    fn attach(
        &self,
        request: &Request<'_>,
        position: usize,
        call_index: CallIndex,
        can_reuse_result: bool,
    ) -> Result<Matched, Error> {
        let call = self.live.recorder().call(call_index).id;
        let request_index = self.live.recorder().call(call_index).client_requests().len();
        self.live.recorder().record(Event::Visit(ClientRequestRecord {
            call,
            visit: request_index,
            step: ClientRequestStep::Came { may_pose: can_reuse_result, waited_ms: 0 },
        }))?;
        self.record_use(request, position, call).map(|()| Matched::Attached { call_index, request_index })
    }

    fn record_use(&self, request: &Request<'_>, position: usize, call: CallId) -> Result<(), Error> {
        Ok(self
            .live
            .record(ConversationStep::Use { index: position, by: ServingCall { call, write: request.write } })?)
    }

    fn index_write(&self, index: &Index, request: &Request<'_>, call: CallId) -> Result<(), Error> {
        let peer = request.remote.connection.address.identity;
        let handle = CallLocator { call, ..self.live.group.handle.clone() };
        Ok(index.record_write(peer, request.fingerprint, self.live.recorder().now().wall, &handle)?)
    }
}
