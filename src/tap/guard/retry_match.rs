//! Asks the matcher about a request, and does what it says until the request has a call or is turned away.

use super::attachment::Attacher;
use super::refusal::{self, Refusal};
use super::request::{GuardedRequest, RequestKind};
use crate::engine::guard::RetryTerms;
use crate::engine::retry::{self, Action, Decision, History, Likeness, Match, PriorCall, Response};
use crate::engine::{Acceptance, Call, CallId, CallIndex, Caller, ClientKey, Goal, Intervention, Relation, Round};
use crate::journal::{Event, Frame, RefusalRecord};
use crate::runtime::{CredentialCheck, Error, probe_credential, resume_call};
use crate::session::{EarlierCalls, LockedWrites, Query, request_shape};
use crate::util::poll;

pub(super) enum Matched {
    Attached {
        call: CallIndex,
        /// The request's index among that call's client requests.
        request_index: usize,
        /// The earlier calls that the response is about, if it turns out to be a challenge.
        challenged: Vec<CallId>,
    },
    /// The client is no longer waiting.
    Gone,
    /// The request is not sent, and belongs to no call.
    Refused(Refusal),
}

/// How one look at the earlier calls ended.
enum Progress {
    Attached { challenged: Vec<CallId> },
    Refused(Refusal),
    ProveCaller,
    Verify(CallIndex),
    Wait,
}

pub(super) struct RetryMatcher<'a> {
    attacher: Attacher<'a>,
    request: &'a GuardedRequest<'a>,
    caller: Caller,
    /// What the server made of the caller's credential, once it has been asked.
    probed: Option<CredentialCheck>,
    verified: Vec<CallId>,
    /// The call in another tap that the request is a retry of, while that tap still works on it.
    awaited: Option<(PriorCall, RetryTerms)>,
}

impl<'a> RetryMatcher<'a> {
    pub fn new(attacher: Attacher<'a>) -> RetryMatcher<'a> {
        let request = attacher.request;
        RetryMatcher {
            attacher,
            request,
            caller: request.connection.caller(),
            probed: None,
            verified: Vec::new(),
            awaited: None,
        }
    }

    /// Finds the request's call, and records the request.
    pub async fn run(mut self) -> Result<Matched, Error> {
        let Attacher { guard, session, request } = self.attacher;
        let (recorder, pending) = (&session.recorder, request.pending);
        let progress = self.match_until_final().await?;

        let call = pending.call();
        recorder.record_frame(session.link, request.text.as_bytes(), |frame| Event::Ask(Frame { call, ..frame }))?;
        if pending.may_have_left.get() {
            guard.requests.mark_possibly_left(pending);
        }
        // A client that left before the request had a call could not be recorded then.
        if let Some(departure) = pending.departure.take() {
            guard.requests.client_left(pending, departure);
        }
        let attachment = pending
            .attachment
            .get()
            .and_then(|(call, request_index)| Some((recorder.session().state.call_index(call)?, request_index)));
        Ok(match (progress, attachment) {
            (Some(Progress::Attached { challenged }), Some((call, request_index))) => {
                Matched::Attached { call, request_index, challenged }
            }
            _ if pending.has_left() => Matched::Gone,
            (Some(Progress::Refused(refusal)), _) => Matched::Refused(refusal),
            _ => Matched::Refused(refusal::not_compared()),
        })
    }

    /// Returns `None` if the client left, or its time ran out, before the request could be compared.
    async fn match_until_final(&mut self) -> Result<Option<Progress>, Error> {
        let Attacher { guard, session, request } = self.attacher;
        let gives_up = || request.pending.has_left() || request.is_overdue() || request.is_abandoned_by_hang_up(guard);
        loop {
            let progress = match self.match_input()? {
                Some(progress) => Some(progress),
                // The index is held throughout, so of several guards that get one retry, one takes it over.
                None => {
                    let look = |writes: LockedWrites<'_>| self.match_write(writes);
                    guard.writes.with_lock(&session.recorder, session.address.identity, gives_up, look).await?
                }
            };
            match progress {
                Some(Progress::ProveCaller) => {
                    let is_a2a = matches!(request.kind, RequestKind::Send { .. });
                    self.probed = Some(probe_credential(request.connection, is_a2a).await?);
                }
                Some(Progress::Verify(call_index)) => self.verify(call_index).await?,
                Some(Progress::Wait) => poll::pause_or(session.recorder.changed(None)).await,
                last => return Ok(last),
            }
            if request.pending.has_left() || request.is_abandoned_by_hang_up(guard) {
                return Ok(None);
            }
        }
    }

    /// Handles what needs no comparison with earlier writes: a read, and input from a caller that is still unproven.
    fn match_input(&self) -> Result<Option<Progress>, Error> {
        let needs_probe = |call: &Call| self.probed.is_none() && call.callers.needs_acceptance(&self.caller);
        if self.continued_call(needs_probe).is_some() {
            return Ok(Some(Progress::ProveCaller));
        }
        if self.request.kind != RequestKind::Read {
            return Ok(None);
        }
        match self.own_continued_call() {
            Some(call_index) => self.attacher.continue_with_input(call_index)?,
            None => self.attacher.begin_call()?,
        }
        Ok(Some(Progress::Attached { challenged: Vec::new() }))
    }

    fn match_write(&mut self, mut writes: LockedWrites<'_>) -> Result<Progress, Error> {
        let request = self.request;
        let arrived = request.arrived(self.attacher.session);
        let session_id = self.attacher.session.recorder.session().id().to_owned();
        if let Some((awaited, terms)) = self.awaited.take()
            && let Some(latest) = writes.call(awaited.id)?.filter(|latest| latest.generation == awaited.generation)
            && let Some(terms) = latest.terms_after_wait(terms, &session_id, arrived)
        {
            return self.retry(writes, &latest, terms, vec![latest.id]);
        }
        let key = request.key.as_ref().map(ClientKey::from);
        let query = Query { tool: request.tool, fingerprints: &request.fingerprints, key, arrived };
        let mut earlier = writes.earlier_calls(&query)?;
        let ignores_plumbing = retry::challenge_ignores_plumbing(&request.fingerprints, &earlier.calls);
        let bare = ignores_plumbing.then(|| request.bare_fingerprints(self.attacher.session)).flatten();
        if let Some(fingerprints) = &bare {
            earlier.challenges = writes.earlier_calls(&Query { fingerprints, ..query })?.challenges;
        }
        request.pending.bare_fingerprint.set(bare.map(|fingerprints| fingerprints[0]));

        // Input that comes again must not be taken for the answer to an equal call's question.
        let continued = self.own_continued_call();
        if request.round.is_some()
            && let Some(Match { position, retry: Some(mut terms), .. }) = self.decide(&earlier, request.round).decisive
        {
            terms.can_reuse_result &= continued.is_none();
            let retried = &earlier.calls[position];
            return self.retry(writes, retried, terms, vec![retried.id]);
        }
        if let Some(call_index) = continued {
            self.attacher.continue_with_input(call_index)?;
            return self.attacher.commit(writes).map(|()| Progress::Attached { challenged: Vec::new() });
        }
        let decision = self.decide(&earlier, None);
        self.carry_out(writes, decision, &earlier)
    }

    fn decide(&self, earlier: &EarlierCalls, round: Option<Round>) -> Decision {
        let request = self.request;
        let has_unequal = earlier.calls.iter().any(|call| !call.is_equal_to(&request.fingerprints));
        let own = self.attacher.session.recorder.session();
        let shape = has_unequal.then(|| request_shape(&own, request.call_kind(), &request.arguments));
        let guard = self.attacher.guard;
        let asked = retry::Request {
            shape: shape.as_ref(),
            round,
            acceptance: self.acceptance(),
            is_wait_over: request.is_overdue()
                || request.is_abandoned_by_hang_up(guard)
                || guard.late_challenges.includes(request.challenge_fingerprint()),
            ..request.for_matcher(self.attacher.session, own.id(), &self.caller)
        };
        let history =
            History { verified: &self.verified, is_caller_probed: self.probed.is_some(), ..earlier.history() };
        retry::decide(&asked, &history)
    }

    fn carry_out(
        &mut self,
        mut writes: LockedWrites<'_>,
        decision: Decision,
        earlier: &EarlierCalls,
    ) -> Result<Progress, Error> {
        if decision.response() == Response::Pass
            && let Some(refusal) = self.request.instead_of_passing.take()
        {
            return Ok(Progress::Refused(refusal));
        }
        if let Some(challenge) = decision.clears {
            writes.remove_challenge(challenge)?;
        }
        match decision.action(&earlier.calls) {
            Action::Begin => {
                self.attacher.begin_call()?;
                self.attacher.commit(writes).map(|()| Progress::Attached { challenged: Vec::new() })
            }
            Action::Retry(retried, terms) => self.retry(writes, retried, terms, decision.challenged),
            Action::ProveCaller => Ok(Progress::ProveCaller),
            Action::Wait => Ok(Progress::Wait),
            Action::Verify(unverified) => self.prepare_verification(writes, unverified),
            Action::Refuse(found, call) => self.refuse(writes, &found, call, decision.challenged),
        }
    }

    fn retry(
        &mut self,
        mut writes: LockedWrites<'_>,
        retried: &PriorCall,
        terms: RetryTerms,
        challenged: Vec<CallId>,
    ) -> Result<Progress, Error> {
        if retried.is_in_flight_elsewhere(self.attacher.session.recorder.session().id()) {
            if self.request.is_overdue() || self.request.is_abandoned_by_hang_up(self.attacher.guard) {
                writes.note_blocked(retried.id, self.attacher.session.recorder.now().wall)?;
                let (action, likeness) = (Intervention::Blocked, Likeness::Equal);
                let refusal = RefusalRecord { about: retried.id, action, likeness, unknown_caller: false };
                self.attacher.session.recorder.record(Event::Refusal(refusal))?;
                return Ok(Progress::Refused(refusal::in_flight_elsewhere(retried.id)));
            }
            self.awaited = Some((retried.clone(), terms));
            return Ok(Progress::Wait);
        }
        self.attacher.attach_as_retry(&mut writes, retried, terms)?;
        self.attacher.commit(writes).map(|()| Progress::Attached { challenged })
    }

    fn refuse(
        &self,
        mut writes: LockedWrites<'_>,
        found: &Match,
        earlier: &PriorCall,
        challenged: Vec<CallId>,
    ) -> Result<Progress, Error> {
        let session = self.attacher.session;
        let recorder = &session.recorder;
        if self.probed == Some(CredentialCheck::Refused) {
            return Ok(Progress::Refused(refusal::refused_credential()));
        }
        if found.response == Response::Block {
            writes.note_blocked(earlier.id, recorder.now().wall)?;
        }
        let is_own = self.attacher.own_index(earlier).is_some();
        let refusal = if is_own {
            refusal::for_match(found, earlier, &recorder.session(), challenged)?
        } else {
            refusal::for_match(found, earlier, writes.session(&earlier.session)?, challenged)?
        };
        // Nothing is awaited between this record and the request's `ask`, which a reader takes to follow it.
        recorder.record(Event::Refusal(RefusalRecord {
            about: earlier.id,
            action: if found.response == Response::Block { Intervention::Blocked } else { Intervention::Challenged },
            likeness: found.likeness,
            unknown_caller: found.relation != Relation::Same,
        }))?;
        Ok(Progress::Refused(refusal))
    }

    fn prepare_verification(&mut self, mut writes: LockedWrites<'_>, earlier: &PriorCall) -> Result<Progress, Error> {
        self.verified.push(earlier.id);
        if !earlier.can_be_verified_in(self.attacher.session.recorder.session().id()) {
            return self.match_write(writes);
        }
        let call_index = self.attacher.take_over(&mut writes, earlier)?;
        writes.commit(&self.attacher.session.recorder.session())?;
        Ok(call_index.map_or(Progress::Wait, Progress::Verify))
    }

    /// Runs a call's verify rule, and waits for the result for as long as the request can.
    async fn verify(&self, call_index: CallIndex) -> Result<(), Error> {
        let recorder = &self.attacher.session.recorder;
        let request = self.request;
        // Without the arguments there is no lookup, and the matcher then goes by what is known.
        if !recorder.call(call_index).has_active_run()
            && request.restore_arguments(self.attacher.session, call_index).is_ok()
        {
            resume_call(request.connection, call_index, Goal::Verify, request.spec())?;
        }
        while recorder.call(call_index).has_active_run() && !request.pending.has_left() && !request.is_overdue() {
            recorder.check()?;
            poll::pause_or(recorder.changed(None)).await;
        }
        Ok(())
    }

    /// The call of this caller whose question the request answers.
    fn own_continued_call(&self) -> Option<CallIndex> {
        self.continued_call(|call| call.callers.relation(&self.caller, self.acceptance()) == Relation::Same)
    }

    fn continued_call(&self, fits: impl Fn(&Call) -> bool) -> Option<CallIndex> {
        let session = self.attacher.session.recorder.session();
        session.state.continued_by(self.request.fingerprint, self.request.round?, fits)
    }

    fn acceptance(&self) -> Acceptance {
        if self.probed == Some(CredentialCheck::Accepted) { Acceptance::Accepted } else { Acceptance::Unproven }
    }
}
