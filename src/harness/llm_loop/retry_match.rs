//! Asks the matcher about an LLM's request, with what the conversation shows of the outcomes that the LLM has seen.
//!
//! A call of another session is never taken over, since that session may hold its key or a guard's retry. The call is
//! verified where it is.

use std::time::Duration;

use serde_json::Value;

use super::live::LiveConversation;
use super::messages;
use super::other_sessions::OtherSessions;
use super::tools::RemoteTool;
use crate::config::{RuleOverrides, ToolRules};
use crate::engine::guard::{GuardResponse, RetryTerms};
use crate::engine::retry::{
    self, Decision, Delivery, History, Likeness, Match, MissedResult, Origin, Policy, PriorCall, Response, Status, Step,
};
use crate::engine::{Acceptance, CallId, CallIndex, CallKind, Digest, Relation, State};
use crate::journal::{self, ClientRequestRecord, ClientRequestStep, ConversationStep, Event, ServingCall, ToolOutput};
use crate::protocol::mcp::key::{self, KeyPath};
use crate::protocol::{a2a, llm, mcp};
use crate::runtime::{CallSpec, Error, RequestIdentity, Runtime, begin_call};
use crate::session::query::conversation::ToolUse;
use crate::session::{EarlierCalls, LockedWrites, Query, request_shape};
use crate::util::json::{Sorted, digest_of};

/// An LLM's tool call, once it is known to be fit to send.
pub struct Request<'a> {
    pub remote: &'a RemoteTool,
    turn: CallId,
    arguments: Value,
    /// The tool's rules, refined for these arguments.
    rules: ToolRules,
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
        let name = remote.tool.name();
        let sink = &remote.connection.recorder.sink;
        let fingerprints = fingerprints_of(remote, &arguments)?;
        let write = if remote.is_write() {
            let plain = digest_of(&(&remote.peer, name, Sorted(&arguments)));
            Some(sink.with_masker(|masker| masker.fingerprint(plain, &arguments))?)
        } else {
            None
        };
        let mut rules = remote.rules.clone();
        if let Some(catalog) = &remote.catalog {
            let peer = remote.connection.peer.borrow();
            peer.refine(&mut rules, name, &RuleOverrides::default(), &**catalog, Some(&arguments));
        }
        Ok(Request { remote, turn, arguments, rules, made_up_key, fingerprint: fingerprints[0], fingerprints, write })
    }

    fn has_key_of(&self, earlier: &ToolUse) -> bool {
        let arguments = || Value::from(llm::arguments_of(&earlier.request).unwrap_or_default());
        self.made_up_key.as_ref().is_some_and(|(key_path, key)| key::get(&arguments(), key_path) == Some(key))
    }
}

fn fingerprints_of(remote: &RemoteTool, arguments: &Value) -> Result<Vec<Digest>, journal::Error> {
    let method = if remote.is_a2a() { a2a::SEND } else { mcp::CALL_TOOL };
    let peer = remote.connection.address.identity;
    let identity = RequestIdentity { peer, method, name: remote.tool.name(), arguments, key_at: &[] };
    remote.connection.recorder.sink.fingerprints(&identity, None)
}

/// How one look at the earlier calls ended.
enum Progress {
    Matched(Matched),
    /// The request is not sent, and is told of an earlier call that it does not belong to.
    Refuse(CallId, Match),
    Verify(CallId),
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
            return self.begin_call(request, position);
        }
        let peer = request.remote.connection.address.identity;
        let mut verified = Vec::new();
        loop {
            let unknown_to_llm = self.calls_unknown_to_llm(runtime, request);
            // The index is held throughout, so of two equal writes in two processes, one sees the other.
            let look =
                |writes: LockedWrites<'_>| self.match_write(writes, request, position, &unknown_to_llm, &verified);
            let is_stopped = || self.live.group.stop_reason().is_some();
            match self
                .live
                .writes
                .with_lock(self.live.recorder(), peer, is_stopped, look)
                .await?
                .ok_or(Error::IndexBusy)?
            {
                Progress::Matched(matched) => return Ok(matched),
                Progress::Refuse(id, found) => return self.refuse(runtime, request, position, id, &found),
                Progress::Verify(id) => {
                    self.other_sessions().verify(runtime, id).await;
                    verified.push(id);
                }
            }
        }
    }

    fn match_write(
        &self,
        mut writes: LockedWrites<'_>,
        request: &Request<'_>,
        position: usize,
        unknown_to_llm: &[PriorCall],
        verified: &[CallId],
    ) -> Result<Progress, Error> {
        let recorder = self.live.recorder();
        let caller = request.remote.connection.caller();
        let now = recorder.now().wall;
        // The LLM made all the requests of a turn before it saw a response to any of them.
        let arrived = recorder.session().call(request.turn).map_or(now, |turn| turn.opened.wall);
        let tool = request.remote.tool.name();
        let kind = if request.remote.is_a2a() { CallKind::Send } else { CallKind::Tool };
        let query = Query { tool, fingerprints: &request.fingerprints, key: None, arrived };
        let mut earlier = writes.earlier_calls(&query)?;
        let mut challenge_fingerprint = request.fingerprint;
        let ignores_plumbing = retry::challenge_ignores_plumbing(&request.fingerprints, &earlier.calls);
        let bare = ignores_plumbing.then(|| recorder.session().without_plumbing(kind, &request.arguments, None));
        if let Some(bare) = bare.flatten() {
            let fingerprints = &fingerprints_of(request.remote, &bare)?;
            earlier.challenges = writes.earlier_calls(&Query { fingerprints, ..query })?.challenges;
            challenge_fingerprint = fingerprints[0];
        }
        self.add_what_llm_has_missed(&mut earlier, request, unknown_to_llm);

        let shape = request_shape(&recorder.session(), kind, &request.arguments);
        let session = recorder.session().id().to_owned();
        let asked = retry::Request {
            fingerprints: &request.fingerprints,
            shape: Some(&shape),
            key: None,
            round: None,
            caller: Some(&caller),
            acceptance: Acceptance::Accepted,
            session: &session,
            arrived,
            // Nothing here can wait for another session's call, so an open one counts as a doubt.
            is_wait_over: true,
            policy: Policy::new(kind, tool, &request.rules.rules, request.remote.claims()),
        };
        let history = History { verified, is_caller_probed: true, ..earlier.history() };
        let Decision { decisive, challenged, clears } = retry::decide(&asked, &history);
        let decisive = decisive.map(|found| (found, &earlier.calls[found.position]));

        if let Some((found, call)) = decisive
            && found.retry.is_none()
            && found.response != Response::Pass
            && (found.first == Some(Step::Verify)
                || (call.status == Status::InDoubt && found.relation == Relation::Same))
            && !verified.contains(&call.id)
        {
            return Ok(Progress::Verify(call.id));
        }
        if let Some(challenge) = clears {
            writes.remove_challenge(challenge)?;
        }
        if decisive.is_some_and(|(found, _)| found.response == Response::Challenge) {
            writes.add_challenge(challenge_fingerprint, &caller, &challenged, now, None)?;
        }
        let own_index = |call: &PriorCall| recorder.session().state.call_index(call.id);
        let matched = match decisive {
            Some((Match { retry: Some(terms), .. }, call)) if let Some(call_index) = own_index(call) => {
                self.attach(request, position, call_index, terms)?
            }
            Some((found, call)) if found.response != Response::Pass => return Ok(Progress::Refuse(call.id, found)),
            _ => self.begin_call(request, position)?,
        };
        self.commit(writes, &matched).map(|()| Progress::Matched(matched))
    }

    /// Corrects the earlier calls by what only the conversation shows.
    fn add_what_llm_has_missed(&self, earlier: &mut EarlierCalls, request: &Request<'_>, unknown_to_llm: &[PriorCall]) {
        if !unknown_to_llm.is_empty() {
            // The LLM cannot have meant a repeat of a call that it does not know, so no challenge clears this one.
            earlier.challenges.clear();
            earlier.calls.retain(|call| unknown_to_llm.iter().all(|unknown| unknown.id != call.id));
            earlier.calls.extend_from_slice(unknown_to_llm);
        }
        let own = self.live.recorder().session();
        for call in earlier.calls.iter_mut().filter(|call| *call.session != *own.id()) {
            call.origin = Origin::Operator;
            let is_equal = call.is_equal_to(&request.fingerprints);
            if call.status == Status::Open && is_equal {
                call.delivery = Delivery::Missed(MissedResult::Possibly);
            } else if self.was_told_outcome(call.id) && unknown_to_llm.iter().all(|unknown| unknown.id != call.id) {
                call.delivery = Delivery::Seen;
                call.hang_up = None;
            }
        }
    }

    /// The equal writes whose outcome is not in the LLM's context, although their caller has had it.
    fn calls_unknown_to_llm(&self, runtime: &Runtime, request: &Request<'_>) -> Vec<PriorCall> {
        let summarise =
            |id: CallId| self.other_sessions().with_call(runtime, id, |session, call| session.prior_call(call));
        let repeated = self.unintended_repeat(request).and_then(summarise);
        // The operator may have edited a call into what the LLM asks for now.
        let after_fork = self.unseen_after_fork().filter_map(|serving| {
            summarise(serving.call)
                .filter(|call| serving.write == request.write || call.is_equal_to(&request.fingerprints))
        });
        // They stay the original conversation's, even where the fork shares its session.
        let after_fork = after_fork.map(|call| PriorCall { session: Box::default(), ..call });
        let as_missed = |mut call: PriorCall| {
            // A fork may be made on another machine, where the peer's identity and the caller differ.
            call.fingerprints.push(request.fingerprint);
            call.callers = request.remote.connection.caller().into();
            call.delivery = Delivery::Missed(MissedResult::Possibly);
            call
        };
        repeated.into_iter().chain(after_fork).map(as_missed).collect()
    }

    /// The writes that the original conversation made after the point of this fork, until the LLM is told of each.
    fn unseen_after_fork(&self) -> impl Iterator<Item = &ServingCall> {
        let unseen = self.live.conversation.opening.fork.iter().flat_map(|fork| &fork.unseen);
        unseen.filter(|serving| !self.was_told_outcome(serving.call))
    }

    fn was_told_outcome(&self, call: CallId) -> bool {
        let mut uses =
            self.live.conversation.turns().filter(|turn| turn.call.is_some()).flat_map(|turn| &turn.tool_uses);
        let has_outcome =
            |output: &ToolOutput| output.guard_response.is_some_and(|response| response != GuardResponse::Unknown);
        uses.any(|tool_use| {
            tool_use.served_by.is_some_and(|by| by.call == call) && tool_use.result.as_ref().is_some_and(has_outcome)
        })
    }

    fn refuse(
        &self,
        runtime: &Runtime,
        request: &Request<'_>,
        position: usize,
        id: CallId,
        found: &Match,
    ) -> Result<Matched, Error> {
        if found.relation != Relation::Same {
            return Ok(Matched::Answered(messages::refused_for_unknown_caller(found)));
        }
        let is_replayed =
            found.likeness == Likeness::Equal && self.unseen_after_fork().any(|serving| serving.call == id);
        let max_bytes = self.live.setup.model.max_result_bytes;
        let output = self.other_sessions().with_call(runtime, id, |session, call| {
            let is_unsettled = matches!(call.state(), State::InDoubt | State::Running | State::Held);
            let response = match (is_unsettled, is_replayed) {
                (true, _) => GuardResponse::Unknown,
                (false, true) => GuardResponse::HandedOver,
                (false, false) => GuardResponse::AlreadyRan,
            };
            if found.likeness == Likeness::Equal && (found.response == Response::Block || !is_unsettled) {
                messages::outcome(session, call, response, request, max_bytes)
            } else {
                messages::refused(session, call, found, response, max_bytes)
            }
        });
        if found.likeness == Likeness::Equal {
            self.record_use(request, position, id)?;
        }
        Ok(Matched::Answered(output.unwrap_or_else(|| Ok(messages::unreadable(id)))?))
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
        let RemoteTool { tool, catalog, .. } = request.remote;
        let spec = CallSpec::tool_or_send(tool.name(), request.rules.clone(), self.live.setup.approval);
        CallSpec { parent: Some(request.turn), catalog: catalog.clone(), ..spec }
    }

    fn begin_call(&self, request: &Request<'_>, position: usize) -> Result<Matched, Error> {
        let arguments = request.arguments.clone();
        let key = Some(uuid::Uuid::new_v4().into());
        let spec = CallSpec { arguments, key, ..self.call_spec(request) };
        let driver = begin_call(&request.remote.connection, spec)?;
        let matched = self.attach(request, position, driver.index, RetryTerms::default())?;
        self.record_step(driver.id, 0, ClientRequestStep::Ordered).map(|()| matched)
    }

    /// Tells other processes of the write. If that fails, the write is withdrawn before the engine sends it.
    fn commit(&self, writes: LockedWrites<'_>, matched: &Matched) -> Result<(), Error> {
        let committed = writes.commit(&self.live.recorder().session());
        if let (Err(_), Matched::Attached { call_index, request_index }) = (&committed, matched) {
            let call = self.live.recorder().call(*call_index).id;
            _ = self.record_step(call, *request_index, ClientRequestStep::Left { aborts: false });
        }
        Ok(committed?)
    }

    fn record_step(&self, call: CallId, visit: usize, step: ClientRequestStep) -> Result<(), Error> {
        Ok(self.live.recorder().record(Event::Visit(ClientRequestRecord { call, visit, step })).map(drop)?)
    }

    fn attach(
        &self,
        request: &Request<'_>,
        position: usize,
        call_index: CallIndex,
        terms: RetryTerms,
    ) -> Result<Matched, Error> {
        let call = self.live.recorder().call(call_index).id;
        let request_index = self.live.recorder().call(call_index).client_requests().len();
        self.record_step(call, request_index, ClientRequestStep::came(terms, None, Duration::ZERO))?;
        self.record_use(request, position, call).map(|()| Matched::Attached { call_index, request_index })
    }

    fn record_use(&self, request: &Request<'_>, position: usize, call: CallId) -> Result<(), Error> {
        Ok(self
            .live
            .record(ConversationStep::Use { index: position, by: ServingCall { call, write: request.write } })?)
    }
}
