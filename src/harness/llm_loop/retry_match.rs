//! Finds the call that a model's request is a retry of, or begins a new one.

use serde_json::Value;

use super::Agent;
use super::other_sessions::Precedent;
use super::tools::Remote;
use crate::engine::{CallId, Digest, State};
use crate::journal::{self, Event, Serving, Step, TalkStep, Told, Visit};
use crate::protocol::mcp::key::{self, Slot};
use crate::protocol::mcp::{self};
use crate::protocol::{a2a, llm};
use crate::runtime::{Asked, Desk, Error, Job, Plan};
use crate::session::query::conversation::Use;
use crate::session::{Handle, Index};
use crate::util::json::{Sorted, digest_of};

/// A model's tool call, once it is known to be fit to send.
pub struct Request<'a> {
    pub remote: &'a Remote,
    turn: CallId,
    arguments: Value,
    /// The key that the model gave and where, which is not sent.
    pub made_up_key: Option<(Slot, String)>,
    pub fingerprint: Digest,
    /// Each fingerprint that an equal request can have been recorded with, its own first.
    pub fingerprints: Vec<Digest>,
    /// The same for a write, by its peer's name, so that it holds in a fork on another machine.
    pub write: Option<Digest>,
}

pub enum Arrival {
    Visit {
        number: usize,
        visit: usize,
    },
    /// A call in another session stands for it, and nothing is sent.
    Answered(Told),
}

impl Request<'_> {
    pub fn new(
        remote: &Remote,
        turn: CallId,
        arguments: Value,
        made_up_key: Option<(Slot, String)>,
    ) -> Result<Request<'_>, journal::Error> {
        let (method, name) = (if remote.is_agent() { a2a::SEND } else { mcp::CALL_TOOL }, remote.tool.name());
        let (tape, peer) = (&remote.connection.recorder.tape, remote.connection.address.identity);
        let fingerprints =
            tape.fingerprints(&Asked { peer, method, name, arguments: &arguments, key_at: &[] }, None)?;
        let write = remote.is_write().then(|| digest_of(&(&remote.peer, name, Sorted(&arguments))));
        let write = write.map(|plain| tape.with_masker(|masker| masker.fingerprint(plain, &arguments))).transpose()?;
        Ok(Request { remote, turn, arguments, made_up_key, fingerprint: fingerprints[0], fingerprints, write })
    }

    fn has_key_of(&self, earlier: &Use) -> bool {
        let arguments = || Value::from(llm::arguments_of(&earlier.asked).unwrap_or_default());
        self.made_up_key.as_ref().is_some_and(|(slot, key)| key::get(&arguments(), slot) == Some(key))
    }
}

impl Agent {
    /// Gives the request at this `place` in its turn a call.
    pub(super) async fn arrive(&self, desk: &Desk, request: &Request<'_>, place: usize) -> Result<Arrival, Error> {
        if request.write.is_none() {
            return self.begin(request, place, None);
        }
        let mut cleared = Vec::new();
        loop {
            // The index is held throughout, so of two equal writes in two processes, one sees the other.
            let found = Index::share(&desk.store)?.held(|index| self.place(index, request, place, &cleared))?;
            let precedent = match found {
                Ok(arrival) => return Ok(arrival),
                Err(precedent) => precedent,
            };
            match self.defer_to(desk, &precedent, request).await? {
                Some(told) => {
                    self.note_use(request, place, precedent.call)?;
                    return Ok(Arrival::Answered(told));
                }
                None => cleared.push(precedent.call),
            }
        }
    }

    /// Gives a write its call, unless there is one elsewhere that has to be looked at first.
    fn place(
        &self,
        index: &Index,
        request: &Request<'_>,
        place: usize,
        cleared: &[CallId],
    ) -> Result<Result<Arrival, Precedent>, Error> {
        let (recorder, now) = (self.recorder(), self.recorder().now());
        let unread = self.unread(request).filter(|call| !cleared.contains(call));
        let visited =
            |id: CallId| recorder.session().fold.number(id).filter(|it| !recorder.call(*it).visits().is_empty());
        let retried = request
            .fingerprints
            .iter()
            .find_map(|request| recorder.session().fold.retried_by(*request, None, now.steady));
        if let Some(number) = unread.and_then(visited).or(retried) {
            let call = recorder.call(number).clone();
            // After a write A, another write B and then A again, the second A may well be meant.
            let may_pose = unread.is_none()
                && call.may_pose(now.steady)
                && !index.has_other_write(call.subject.identity, request.fingerprint, call.opened.wall)?;
            self.note_write(index, request, call.id)?;
            return self.visit(request, place, number, may_pose).map(Ok);
        }
        match unread.map_or_else(|| self.precedent(index, request, cleared), |call| Ok(Some(Precedent::seen(call))))? {
            Some(precedent) => Ok(Err(precedent)),
            None => self.begin(request, place, Some(index)).map(Ok),
        }
    }

    /// An equal write of this conversation that the model has not knowingly repeated: one in the same
    /// turn, one with the same key, or the latest if its turn has been dropped from the context.
    fn unread(&self, request: &Request<'_>) -> Option<CallId> {
        let (current, dropped) = (self.conversation.next_number() - 1, self.conversation.window().dropped);
        let uses = self.conversation.turns().rev().flat_map(|turn| turn.uses.iter().map(|it| (turn.number, it)));
        let mut equal =
            uses.filter_map(|(turn, it)| Some((turn, it, it.by.filter(|by| by.write == request.write)?.call)));
        let is_void = |call: CallId| self.recorder().session().call(call).is_some_and(|it| it.state() == State::NotRun);
        let (turn, latest, call) = equal.next()?;
        if turn == current || request.has_key_of(latest) || (turn <= dropped && !is_void(call)) {
            return Some(call);
        }
        equal.find(|(_, it, call)| request.has_key_of(it) && !is_void(*call)).map(|(.., call)| call)
    }

    pub(super) fn plan(&self, request: &Request<'_>) -> Plan {
        let Remote { tool, rules, catalog, .. } = request.remote;
        let plan = Plan::work(tool.name(), rules.clone(), self.setup.approval);
        Plan { parent: Some(request.turn), catalog: catalog.clone(), ..plan }
    }

    fn begin(&self, request: &Request<'_>, place: usize, index: Option<&Index>) -> Result<Arrival, Error> {
        let (arguments, key) = (request.arguments.clone(), Some(uuid::Uuid::new_v4().into()));
        let plan = Plan { arguments, key, ..self.plan(request) };
        let job = Job::begin(&request.remote.connection, plan)?;
        let step = |step: Step| self.recorder().record(Event::Visit(Visit { call: job.id, visit: 0, step }));
        let arrival = self.visit(request, place, job.number, false)?;
        step(Step::Ordered)?;
        // If other processes cannot be told of the write, it is withdrawn before the engine gets to send it.
        let noted = index.map_or(Ok(()), |index| self.note_write(index, request, job.id));
        noted.inspect_err(|_| _ = step(Step::Left { aborts: false })).map(|()| arrival)
    }

    fn visit(&self, request: &Request<'_>, place: usize, number: usize, may_pose: bool) -> Result<Arrival, Error> {
        let (call, visit) = (self.recorder().call(number).id, self.recorder().call(number).visits().len());
        self.recorder().record(Event::Visit(Visit { call, visit, step: Step::Came { may_pose, waited_ms: 0 } }))?;
        self.note_use(request, place, call).map(|()| Arrival::Visit { number, visit })
    }

    fn note_use(&self, request: &Request<'_>, place: usize, call: CallId) -> Result<(), Error> {
        Ok(self.record(TalkStep::Use { index: place, by: Serving { call, write: request.write } })?)
    }

    fn note_write(&self, index: &Index, request: &Request<'_>, call: CallId) -> Result<(), Error> {
        let (peer, handle) = (request.remote.connection.address.identity, Handle { call, ..self.scope.handle.clone() });
        Ok(index.note_write(peer, request.fingerprint, self.recorder().now().wall, &handle)?)
    }
}
