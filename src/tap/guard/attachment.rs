//! Records which call a request belongs to: a new one, one of this session, or one taken over from another tap.

use super::Guard;
use super::request::GuardedRequest;
use crate::engine::guard::RetryTerms;
use crate::engine::retry::PriorCall;
use crate::engine::{CallId, CallIndex, Digest, Goal};
use crate::journal::{ClientRequestStep, Event, Restore, SameCaller};
use crate::runtime::{CallSpec, Error, begin_call, resume_call};
use crate::session::{self, LockedWrites};
use crate::tap::cancellation::Departure;
use crate::tap::prior_calls;
use crate::tap::session::TapSession;

#[derive(Clone, Copy)]
pub(super) struct Attacher<'a> {
    pub guard: &'a Guard,
    pub session: &'a TapSession,
    pub request: &'a GuardedRequest<'a>,
}

impl Attacher<'_> {
    pub fn begin_call(&self) -> Result<(), Error> {
        let key = Some(self.request.key.clone().unwrap_or_else(|| uuid::Uuid::new_v4().into()));
        let spec = CallSpec { arguments: self.request.arguments.clone(), key, ..self.request.spec() };
        let id = begin_call(self.request.connection, spec)?.id;
        self.attach(id, 0, RetryTerms::default())?;
        Ok(self.guard.requests.record_step(self.request.pending, ClientRequestStep::Ordered)?)
    }

    /// The client brings the input that the tool asked for. That is no retry, so it goes as it is,
    /// with the key and the approval of the first round.
    pub fn continue_with_input(&self, call_index: CallIndex) -> Result<(), Error> {
        self.attach_to_own(call_index, RetryTerms { can_reuse_result: true, ..RetryTerms::default() })?;
        self.request.restore_arguments(self.session, call_index)?;
        resume_call(self.request.connection, call_index, Goal::Force, self.request.spec())?;
        Ok(self.guard.requests.record_step(self.request.pending, ClientRequestStep::Ordered)?)
    }

    pub fn attach_as_retry(
        &self,
        writes: &mut LockedWrites<'_>,
        earlier: &PriorCall,
        terms: RetryTerms,
    ) -> Result<(), Error> {
        if let Some(call_index) = self.own_index(earlier) {
            return self.attach_to_own(call_index, terms);
        }
        self.copy_from_other_tap(writes, earlier, self.request.fingerprint)?;
        self.attach(earlier.id, 0, terms)
    }

    /// Makes a call one of this session's, so that it can be verified here. The request does not belong to it.
    pub fn take_over(&self, writes: &mut LockedWrites<'_>, earlier: &PriorCall) -> Result<Option<CallIndex>, Error> {
        if let Some(call_index) = self.own_index(earlier) {
            return Ok(Some(call_index));
        }
        self.copy_from_other_tap(writes, earlier, earlier.fingerprints[0])?;
        let opened = session::timestamp(earlier.opened);
        let restore = Restore { call: earlier.id, parent: None, opened, gaps: None, trace: None, marks: None };
        self.session.recorder.record(Event::Restore(restore))?;
        Ok(self.session.recorder.session().state.call_index(earlier.id))
    }

    /// Tells other guards of the request's call. If that fails, the write is withdrawn before the engine sends it.
    pub fn commit(&self, writes: LockedWrites<'_>) -> Result<(), Error> {
        let committed = writes.commit(&self.session.recorder.session());
        if committed.is_err() {
            self.guard.requests.client_left(self.request.pending, Departure::KeepRunning);
        }
        Ok(committed?)
    }

    pub fn own_index(&self, earlier: &PriorCall) -> Option<CallIndex> {
        let own = self.session.recorder.session();
        if *earlier.session == *own.id() { own.state.call_index(earlier.id) } else { None }
    }

    fn copy_from_other_tap(
        &self,
        writes: &mut LockedWrites<'_>,
        earlier: &PriorCall,
        request: Digest,
    ) -> Result<(), Error> {
        let holder = writes.session(&earlier.session)?;
        let call = holder.call(earlier.id).ok_or_else(|| session::Error::NoSuchCall(earlier.id.into()))?;
        let generation = prior_calls::inherit(&self.session.recorder, holder, call, request)?;
        self.session.claim(holder.locator(call), generation);
        Ok(())
    }

    fn attach_to_own(&self, call_index: CallIndex, terms: RetryTerms) -> Result<(), Error> {
        let recorder = &self.session.recorder;
        let id = recorder.call(call_index).id;
        let request_index = recorder.call(call_index).client_requests().len();
        self.attach(id, request_index, terms)
    }

    fn attach(&self, call: CallId, request_index: usize, terms: RetryTerms) -> Result<(), Error> {
        let GuardedRequest { pending, key, .. } = self.request;
        pending.attachment.set(Some((call, request_index)));
        let came = ClientRequestStep::came(terms, key.as_ref(), pending.received_at.elapsed());
        self.guard.requests.record_step(pending, came)?;
        let recorder = &self.session.recorder;
        let caller = self.request.connection.caller();
        if recorder.session().call(call).is_some_and(|call| !call.callers.contains(&caller)) {
            recorder.record(Event::Caller(SameCaller { call, caller }))?;
        }
        Ok(())
    }
}
