//! Clients that give up, cancel, reword and restart, and that also repeat writes on purpose.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::World;
use super::serving::{Reply, Shown};
use super::tool::{Arguments, Tool};
use crate::engine::guard::GuardResponse;
use crate::engine::sim::peer::{pick, random_duration};
use crate::engine::{Caller, Digest, Key, Rules, Time};
use crate::protocol::mcp::CROSSING_TIME;

const MAX_REQUESTS: u8 = 5;
/// The soonest that a client with no `client_timeout` is taken to give up silently.
const GUESSED_TIMEOUT: Duration = Duration::from_millis(4_500);
/// How many guards share the requests of the clients that use HTTP.
const SHARED_GUARDS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// The client starts a guard, and keeps it until either of them restarts.
    Stdio,
    /// The client starts a guard for each request.
    StdioPerCall,
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    Opaque,
    Jwt,
}

#[derive(Clone, Debug)]
pub struct Client {
    /// Two clients of one user are one caller.
    pub user: u8,
    pub credential: Credential,
    /// How often its credential has been refreshed.
    refreshes: u8,
    pub transport: Transport,
    /// The guard that it has started, if it keeps one.
    guard: Option<usize>,
    /// It may begin a write while it still waits for another.
    is_parallel: bool,
    rewords: bool,
    sends_keys: bool,
    /// It may give up silently sooner than the guard takes it to.
    is_hasty: bool,
    intents_left: u8,
    /// The tool's rules, with this client's profile and timeout.
    pub rules: Arc<Rules>,
}

/// One write that a client means to happen once, however often it asks.
pub struct Intent {
    pub client: usize,
    /// Those of its next request.
    arguments: Arguments,
    pub key: Option<Key>,
    /// When it next asks or gives up waiting, unless it is over.
    pub due: Option<Time>,
    /// The request that it is waiting for.
    pub awaited: Option<usize>,
    requests_sent: u8,
    /// Whether one of its requests ended with no outcome.
    is_unsure: bool,
}

impl Client {
    pub fn random_group(rng: &mut Rng, tool: &Tool) -> Vec<Client> {
        let count = pick(rng, &[1, 1, 2, 2, 3]);
        let mut clients: Vec<Client> = Vec::new();
        for user in 0..count {
            let twin = clients.last().filter(|_| rng.u8(..3) == 0).cloned();
            let intents_left = rng.u8(1..=4 / count + 1);
            clients.push(Client { intents_left, ..twin.unwrap_or_else(|| Client::random(rng, tool, user)) });
        }
        clients
    }

    fn random(rng: &mut Rng, tool: &Tool, user: u8) -> Client {
        let client_timeout = pick(rng, &[None, None, Some(1_500), Some(8_000)]).map(Duration::from_millis);
        let client_cancels = rng.u8(..3) == 0;
        let rules = Rules {
            client_timeout,
            guessed_timeout: client_timeout.is_none().then_some(GUESSED_TIMEOUT),
            client_cancels,
            client_moves_on_after: (client_cancels && rng.bool()).then_some(Duration::from_secs(3)),
            ..tool.rules.clone()
        };
        Client {
            user,
            credential: pick(rng, &[Credential::Opaque, Credential::Jwt, Credential::Jwt]),
            refreshes: 0,
            transport: pick(rng, &[Transport::Stdio, Transport::Stdio, Transport::StdioPerCall, Transport::Http]),
            guard: None,
            is_parallel: rng.u8(..4) == 0,
            rewords: rng.bool(),
            sends_keys: rng.u8(..6) == 0,
            is_hasty: rng.u8(..4) == 0,
            intents_left: 0,
            rules: Arc::new(rules),
        }
    }

    pub fn caller(&self) -> Caller {
        let user = (self.credential == Credential::Jwt).then_some(Digest([self.user; 16]));
        let credential = Some(Digest([self.user << 6 | self.refreshes; 16]));
        Caller { credential, subject: user, issuer: user.map(|_| Digest::default()), ..Caller::default() }
    }

    /// How long the guard takes it to wait at least, before it gives up without a word.
    pub fn patience(&self) -> Duration {
        self.rules.client_timeout.unwrap_or(GUESSED_TIMEOUT)
    }
}

impl World<'_> {
    pub(super) fn client_of(&self, request: usize) -> &Client {
        &self.clients[self.intents[self.requests[request].intent].client]
    }

    /// A client plans its next write, if it has any left.
    pub(super) fn add_intent(&mut self, client: usize) {
        let Some(left) = self.clients[client].intents_left.checked_sub(1) else { return };
        self.clients[client].intents_left = left;
        let key = self.clients[client].sends_keys.then(|| format!("intent-{}", self.intents.len()).parse().unwrap());
        let arguments = Arguments::random(&mut self.rng);
        let due = Some(self.later());
        self.intents.push(Intent { client, arguments, key, due, awaited: None, requests_sent: 0, is_unsure: false });
    }

    pub(super) fn act(&mut self, intent: usize) {
        let Some(request) = self.intents[intent].awaited else { return self.send_request(intent) };
        let client = self.client_of(request);
        let waited = self.now.since(self.requests[request].sent_at);
        let may_be_silent = !client.rules.client_cancels && (client.is_hasty || waited > client.patience());
        let may_move_on = client.rules.client_moves_on_after.is_some_and(|limit| waited > limit);
        match self.rng.u8(..10) {
            0 => self.restart(request),
            1..=4 if may_move_on => {
                self.log(format_args!("intent {intent} moves on, and will still read the response"));
                self.cover("client moved on", true);
                self.miss(intent);
            }
            1..=7 if may_be_silent => self.give_up_silently(request),
            _ => self.cancel(request),
        }
    }

    fn send_request(&mut self, index: usize) {
        let Intent { client, arguments, .. } = self.intents[index];
        if self.clients[client].transport == Transport::Http && self.one_in(6) {
            self.clients[client].refreshes += 1;
        }
        let guard = self.connect(client);
        let request = self.arrive(index, guard, arguments);
        let Client { is_hasty, ref rules, .. } = self.clients[client];
        let factors: &[f32] =
            if is_hasty && !rules.client_cancels { &[0.02, 0.2, 1.0] } else { &[1.0, 3.0, 3.0, 20.0] };
        let max_wait = self.clients[client].patience().mul_f32(pick(&mut self.rng, factors));
        let intent = &mut self.intents[index];
        intent.awaited = Some(request);
        intent.due = Some(self.now + random_duration(&mut self.rng, max_wait));
        intent.requests_sent += 1;
        if self.clients[client].is_parallel && self.rng.bool() {
            self.add_intent(client);
        }
    }

    /// The guard that gets a client's next request.
    fn connect(&mut self, client: usize) -> usize {
        let Client { transport, guard: own, .. } = self.clients[client];
        let listening: Vec<usize> = (0..self.guards.len()).filter(|guard| self.guards[*guard].is_listening()).collect();
        let shared: Vec<usize> =
            listening.iter().copied().filter(|guard| self.guards[*guard].transport == Transport::Http).collect();
        let running = match transport {
            Transport::Stdio => own.filter(|guard| listening.contains(guard)),
            Transport::StdioPerCall => None,
            Transport::Http => shared.get(self.rng.usize(..SHARED_GUARDS)).copied(),
        };
        let guard = running.unwrap_or_else(|| self.start_guard(transport));
        self.clients[client].guard = Some(guard);
        guard
    }

    /// A client cancels whatever it is waiting for, however far that has come.
    pub(super) fn interrupt_any_client(&mut self) {
        if let Some(request) =
            self.rng.choice(self.intents.iter().filter_map(|intent| intent.awaited).collect::<Vec<_>>())
        {
            self.cancel(request);
        }
    }

    /// The cancellation of a timeout is held back by the guard, and that of an abort is forwarded.
    fn cancel(&mut self, request: usize) {
        self.log(format_args!("request {request} is cancelled"));
        let aborts = self.requests[request].is_open() && self.one_in(3);
        self.leave(request, aborts);
        self.stop_reading(request);
    }

    fn give_up_silently(&mut self, request: usize) {
        self.log(format_args!("request {request} is given up silently"));
        self.cover("gave up silently", true);
        self.requests[request].is_given_up_silently = true;
        if self.one_in(4) {
            self.requests[request].cancellation_due = Some(self.within(&[100, 3_000, 20_000]));
        }
        self.stop_reading(request);
    }

    /// The cancellation of a request that was given up or answered some time ago reaches its guard.
    pub(super) fn cancel_late(&mut self, request: usize) {
        self.requests[request].cancellation_due = None;
        let Some(answered_at) = self.requests[request].answered_at else {
            self.cover("cancelled late", self.requests[request].is_open());
            return self.leave(request, false);
        };
        if self.now.since(answered_at) < CROSSING_TIME {
            self.cover("cancelled after the answer", true);
            self.mark_possibly_left(request);
        }
    }

    /// A client restarts. On stdio its guard sees a hang-up, and on HTTP a closed connection.
    fn restart(&mut self, request: usize) {
        let guard = self.requests[request].guard;
        if self.guards[guard].transport == Transport::Http {
            self.leave(request, false);
            return self.stop_reading(request);
        }
        self.hang_up(guard);
        self.lose_connections(guard);
    }

    /// No response of this guard's will reach a client.
    pub(super) fn lose_connections(&mut self, guard: usize) {
        for request in 0..self.requests.len() {
            if self.requests[request].guard == guard {
                self.stop_reading(request);
            }
        }
    }

    fn stop_reading(&mut self, request: usize) {
        let intent = self.requests[request].intent;
        if !self.requests[request].is_read() {
            return;
        }
        self.requests[request].given_up_at = Some(self.now);
        self.end_session_of_call(request);
        if self.intents[intent].awaited == Some(request) {
            self.miss(intent);
        }
    }

    fn end_session_of_call(&mut self, request: usize) {
        let guard = self.requests[request].guard;
        if self.guards[guard].transport == Transport::StdioPerCall {
            self.hang_up(guard);
        }
    }

    /// A request ended with no outcome, and the client usually tries again.
    fn miss(&mut self, intent: usize) {
        self.intents[intent].is_unsure = true;
        let again = !self.one_in(5);
        self.maybe_reword(intent);
        self.retry_or_finish(intent, again);
    }

    /// The client times out just as the response is on its way, and never reads that.
    pub(super) fn cancel_across_answer(&mut self, request: usize) {
        self.cover("cancel crossed the answer", true);
        self.cancel(request);
    }

    /// A response reaches the client's side.
    pub(super) fn receive(&mut self, request: usize, reply: Reply) {
        let intent = self.requests[request].intent;
        if !self.requests[request].is_read() {
            return;
        }
        self.log(format_args!("intent {intent} reads {reply:?}"));
        self.check_received(request, reply);
        self.requests[request].read = Some((self.now, reply));
        if self.one_in(12) {
            self.requests[request].cancellation_due = Some(self.within(&[30]));
        }
        self.end_session_of_call(request);
        if self.intents[intent].awaited != Some(request) {
            return;
        }
        let again = match reply {
            Reply { response: GuardResponse::AlreadyRan, .. } if self.intents[intent].is_unsure => self.one_in(3),
            Reply { is_challenge: true, .. } => !self.one_in(6),
            Reply { response: GuardResponse::Unknown, .. } => return self.miss(intent),
            // An LLM may overlook a success.
            Reply { shown: Some((_, Shown::Success)), .. } => self.one_in(12),
            _ => !self.one_in(4),
        };
        if !reply.is_challenge || self.one_in(5) {
            self.maybe_reword(intent);
        }
        self.retry_or_finish(intent, again);
    }

    fn maybe_reword(&mut self, index: usize) {
        let intent = &mut self.intents[index];
        if self.clients[intent.client].rewords {
            intent.arguments = match self.rng.u8(..8) {
                0..=3 => intent.arguments.reworded(),
                4 => intent.arguments.with_other_amount(),
                _ => intent.arguments,
            };
            if intent.key.is_some() && self.rng.u8(..3) == 0 {
                intent.key = format!("retry-{index}-{}", intent.requests_sent).parse().ok();
                self.cover("made up a new key", true);
            }
        }
    }

    fn retry_or_finish(&mut self, intent: usize, again: bool) {
        let due = (again && self.intents[intent].requests_sent < MAX_REQUESTS).then(|| self.later());
        self.intents[intent].awaited = None;
        self.intents[intent].due = due;
        if due.is_none() {
            self.add_intent(self.intents[intent].client);
        }
    }

    fn later(&mut self) -> Time {
        self.within(&[0, 500, 3_000, 3_000, 20_000, 20_000, 1_500_000])
    }
}
