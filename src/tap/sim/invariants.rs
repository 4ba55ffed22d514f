//! What the guard promises at each step, judged by what the clients meant and what the peer did.

use std::time::Duration;

use super::World;
use super::client::Credential;
use super::matching::Request;
use super::serving::{Reply, Shown};
use crate::engine::guard::GuardResponse;
use crate::engine::retry::{self, Action, ChallengeId, Decision, History, PriorCall, Reason, Response, Status};
use crate::engine::{ApprovalPolicy, Call, State, Time};

pub const TEN_MINUTES: Duration = Duration::from_secs(600);

impl World<'_> {
    /// The requests that wait for a copy of a call, as far as its guard knows.
    pub(super) fn open_requests(&self, copy: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.requests.len()).filter(move |index| {
            let request = &self.requests[*index];
            request.is_open() && request.attachment.is_some_and(|(attached, _)| attached == copy)
        })
    }

    pub(super) fn requests_for(&self, write: usize) -> impl DoubleEndedIterator<Item = &Request> {
        let is_attached = move |(copy, _): (usize, usize)| self.copies[copy].write == write;
        self.requests.iter().filter(move |request| request.attachment.is_some_and(is_attached))
    }

    pub(super) fn check_runs(&self, write: usize) {
        let runs = self.latest_call(write).runs();
        let truth = self.writes[write].peer.effects();
        assert!((runs.min..=runs.max).contains(&truth), "write {write} ran {truth} times, and the verdict says {runs}");
    }

    pub(super) fn check_inherited(&self, old: &Call, new: &Call) {
        assert_eq!(new.runs(), old.runs(), "the verdict changed on its way to another session");
        let signs = |call: &Call| {
            call.attempts.iter().map(|attempt| attempt.last_activity.since(attempt.started.steady)).collect::<Vec<_>>()
        };
        assert_eq!(signs(new), signs(old), "a sign of life was lost on the way");
    }

    /// The calls that the index finds lead to the same action as all the calls there have ever been.
    pub(super) fn check_index_is_complete(
        &self,
        request: &retry::Request<'_>,
        found: &History<'_>,
        decision: &Decision,
    ) {
        let calls = self.all_calls();
        let others = calls.iter().filter(|call| !call.is_equal_to(request.fingerprints));
        let last_other_write = others.map(|call| call.last_requested).max();
        assert!(found.last_other_write >= last_other_write, "the index has lost another write");
        // The index may leave out the later call that makes it pointless to verify a failure. That only stops a request.
        let is_unverified = |call: &PriorCall| matches!(call.status, Status::Failed | Status::FailedUnverifiably);
        let was_stopped = decision.response() != Response::Pass || decision.clears.is_some();
        if request.policy.can_verify && found.calls.iter().any(is_unverified) && was_stopped {
            return;
        }
        let informed = retry::decide(request, &History { calls: &calls, ..*found });
        let gist = |action: Action<'_>| match action {
            Action::Retry(call, terms) => (Some(call.id), Some(terms), None),
            Action::Refuse(found, _) => (None, None, Some(found.response)),
            _ => (None, None, None),
        };
        let actions = [decision.action(found.calls), informed.action(&calls)];
        let [by_index, by_all] = actions.map(|action| (std::mem::discriminant(&action), gist(action)));
        assert_eq!(by_index, by_all, "the index has left out a call that matters");
    }

    pub(super) fn check_action(&mut self, request: usize, action: Action<'_>) {
        let earlier = match action {
            Action::Begin => return self.check_new_call(request),
            Action::ProveCaller | Action::Wait => return,
            Action::Retry(earlier, _) | Action::Verify(earlier) | Action::Refuse(_, earlier) => earlier,
        };
        let write = self.write_of(earlier.id);
        let (client, owner) = (self.client_of(request), self.writes[write].user);
        let (arguments, earlier_arguments) = (self.requests[request].arguments, self.writes[write].arguments);
        assert!(self.tool.are_similar(arguments, earlier_arguments), "write {write} stood in an unrelated one's way");
        if client.user != owner {
            let has_subject = |user| self.clients.iter().any(|of| of.user == user && of.credential == Credential::Jwt);
            assert!(matches!(action, Action::Refuse(..)), "request {request} got at another user's write {write}");
            assert!(!(has_subject(client.user) && has_subject(owner)), "write {write} stood in another user's way");
        }
        if let Action::Retry(_, terms) = action {
            assert_eq!(arguments, earlier_arguments, "request {request} was taken for a retry of an unequal write");
            if !terms.has_same_key {
                self.check_retry(write, self.requests[request].sent_at);
            }
        }
    }

    /// A doubt about a known write stops every equal request of its caller, for as long as the doubt lasts.
    fn check_new_call(&mut self, index: usize) {
        let request = &self.requests[index];
        let key = &request.key;
        let mut is_alongside = false;
        for write in (0..self.writes.len()).filter(|write| self.writes[*write].arguments == request.arguments) {
            let call = self.latest_call(write);
            let is_in_doubt = call.state() == State::InDoubt && call.open_attempt().is_none();
            let is_callers = call.callers.contains(&request.caller);
            // A request with another key of the client's own is only similar, so a challenge can clear it.
            let has_other_key = key.is_some() && self.requests_for(write).any(|earlier| earlier.key != *key);
            assert!(
                !(is_in_doubt && is_callers && !has_other_key && self.tool.is_known_write()),
                "request {index} got past the doubt about write {write}"
            );
            is_alongside |= is_callers && self.requests_for(write).any(Request::is_read);
        }
        self.cover("sent alongside", is_alongside);
    }

    /// An outcome is handed over once, and the next equal request is a new call.
    fn check_retry(&self, write: usize, sent_at: Time) {
        let Some(last) = self.requests_for(write).next_back() else { return };
        let call = self.latest_call(write);
        let patience = self.clients[self.intents[last.intent].client].patience();
        let is_settled = last.read.is_some_and(|(at, reply)| {
            let still_holds = match reply.shown {
                Some((_, Shown::Success)) => true,
                Some((_, Shown::Error)) => call.state() == State::Failed && self.tool.rules.verify.is_none(),
                None => false,
            };
            still_holds && last.is_delivery_known && at.since(last.sent_at) <= patience && at < sent_at
        });
        let was_alone =
            self.requests_for(write).rev().skip(1).all(|other| !other.is_open() && other.last_news < last.sent_at);
        assert!(!(is_settled && was_alone), "a meant repeat was taken for a retry of write {write}");
    }

    /// A challenge clears one request of its own user, and only if that user has read it.
    pub(super) fn check_cleared(&mut self, request: usize, challenge: ChallengeId, decision: &Decision) {
        if decision.decisive.is_none_or(|found| found.reason != Reason::Confirmed) {
            return;
        }
        let challenged = challenge.0 as usize;
        assert_eq!(self.client_of(challenged).user, self.client_of(request).user, "another user's challenge was used");
        assert!(
            self.requests[challenged].read.is_some() || self.was_given_up_hastily(challenged),
            "request {request} was cleared by a challenge that nobody read"
        );
        self.requests[request].is_confirmed = true;
        let is_used = std::mem::replace(&mut self.requests[challenged].has_cleared, true);
        assert!(!is_used, "the challenge of request {challenged} cleared two requests");
    }

    /// Returns the request on whose behalf a call is sent.
    pub(super) fn check_send(&self, copy: usize) -> usize {
        let write = self.copies[copy].write;
        assert_eq!(self.writes[write].latest_copy, copy, "write {write} was sent by a guard that had lost it");
        let is_approved = self.writes[write].is_approved || self.tool.rules.approve == ApprovalPolicy::Never;
        assert!(is_approved, "write {write} was sent without approval");
        self.open_requests(copy).next_back().unwrap_or_else(|| panic!("write {write} was sent after its caller left"))
    }

    /// A call in doubt is sent again only if it is no known write, and its client was challenged once any block lapsed.
    pub(super) fn check_resend(&mut self, request: usize, write: usize) {
        let is_read = self.tool.is_presumed_read();
        let age = self.now.since(self.writes[write].sends[0].at);
        assert!(!self.tool.is_known_write(), "the block on a known write lapsed");
        assert!(is_read || Some(age) >= self.tool.rules.block_for, "a block lapsed early");
        assert!(self.requests[request].is_confirmed, "a block lapsed in silence");
        self.writes[write].resends += 1;
        self.cover("lapsed", !is_read);
    }

    pub(super) fn check_response(&mut self, request: usize, copy: usize, response: GuardResponse) {
        let write = self.copies[copy].write;
        let peer = &self.writes[write].peer;
        let call = &self.copies[copy].call;
        let state = call.idle_state();
        // An answer that can still come is waited for as long as the client waits, unless there is no block.
        let may_yet_come = call.open_attempt().is_some_and(|attempt| attempt + 1 == call.attempts.len());
        let is_overdue = self.now.since(self.requests[request].sent_at) >= self.client_of(request).rules.retry_wait();
        let is_given_up = !may_yet_come || is_overdue || !self.tool.is_known_write();
        let (situation, is_true) = match response {
            GuardResponse::Own => ("told: own", peer.effects() > 0 || state == State::Failed),
            GuardResponse::HandedOver => ("told: handed over", peer.effects() > 0 || state == State::Failed),
            GuardResponse::AlreadyRan => ("told: already ran", peer.effects() > 0 || state == State::Failed),
            GuardResponse::Unknown => ("told: unknown", (state == State::InDoubt || may_yet_come) && is_given_up),
            GuardResponse::NotRun => ("told: not run", peer.effects() == 0 && !peer.is_busy()),
        };
        assert!(is_true, "{response:?} is not true of write {write}");
        self.cover(situation, true);
        self.cover("waited in vain", response == GuardResponse::Unknown && may_yet_come && is_overdue);
    }

    /// No meant write is dropped in silence.
    ///
    /// An outcome may be presented as an intent's own only if no other intent was given it, and if the intent either
    /// caused it or looks exactly like a retry of the one that did.
    pub(super) fn check_received(&mut self, request: usize, reply: Reply) {
        let Some((write, shown)) = reply.shown else { return };
        let intent = self.requests[request].intent;
        let arguments = self.writes[write].arguments;
        let since = self.requests_for(write).find(|earlier| earlier.intent == intent).unwrap().sent_at;
        let others_asked =
            self.requests_for(write).rfind(|earlier| earlier.sent_at < since).map_or(since, |earlier| earlier.sent_at);
        let first_sent = self.writes[write].sends.first().map_or(since, |sent| sent.at);
        let is_between = |other: &Request| {
            (others_asked.max(first_sent)..since).contains(&other.sent_at)
                && other.arguments != arguments
                && other.read.is_some_and(|(at, reply)| at < since && reply.response == GuardResponse::Own)
        };
        let is_after_another = self.requests.iter().any(is_between);
        let was_given = |other: &Request, of: &dyn Fn(usize) -> bool| {
            other.intent != intent
                && other.read.is_some_and(|(_, reply)| {
                    !reply.is_challenge && reply.shown.is_some_and(|(of_write, _)| of(of_write))
                })
        };
        let is_repeat =
            self.requests.iter().any(|other| was_given(other, &|of| self.writes[of].arguments == arguments));
        if reply.is_challenge {
            self.cover("meant repeat was warned", is_repeat);
            return self.cover("warned after A, B, A", is_after_another);
        }

        let sends = &self.writes[write].sends;
        let last_sent = sends.last().map(|sent| sent.at);
        let is_taken = self.requests.iter().any(|other| {
            was_given(other, &|of| of == write)
                && other.read.is_some_and(|(at, reply)| Some(at) > last_sent && reply.shown == Some((write, shown)))
        });
        // A call that is taken over to be verified forgets who saw its error. An error drops no write in silence.
        let may_repeat_error = shown == Shown::Error && self.tool.rules.verify.is_some();
        assert!(!is_taken || may_repeat_error, "intent {intent} was swallowed: its outcome was another's");
        let has_caused = match shown {
            Shown::Success => self.writes[write].peer.has_run_since(since),
            Shown::Error => last_sent >= Some(since),
        } || self.requests_for(write).next().is_some_and(|first| first.intent == intent);
        assert!(has_caused || !is_after_another, "intent {intent} was swallowed after another write");
        assert!(
            has_caused || since.since(others_asked) <= TEN_MINUTES,
            "intent {intent} was swallowed by an old outcome"
        );
        self.cover("meant repeat ran", is_repeat && has_caused);
    }

    /// Effects are never undone, so a duplicate at any time is still there at the end.
    pub(super) fn check_end(&mut self) {
        for (index, request) in self.requests.iter().enumerate().filter(|(_, request)| request.is_open()) {
            let is_peer_silent =
                request.attachment.is_some_and(|(copy, _)| self.copies[copy].call.open_attempt().is_some());
            assert!(is_peer_silent, "request {index} never gets a response");
        }
        for (index, write) in self.writes.iter().enumerate() {
            let effects = write.peer.effects();
            assert!(effects <= 1 + write.resends || self.tool.is_idempotent(), "write {index} ran {effects} times");
        }
        self.check_duplicates();
    }
}
