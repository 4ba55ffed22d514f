//! A tap on stdio: it starts the server, and is that server to the agent, signals and exit code included.

mod faults;
mod relay;

use std::cell::Cell;
use std::fs::File;
use std::process::{Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Method;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use self::faults::{FaultedRequest, PendingFaults};
use self::relay::{Relay, RelayEvent};
use super::classify::RequestClass;
use super::faults::Injector;
use super::guard::{Guard, Served, Upstream};
use super::pending::{IdScope, PendingRequest};
use super::session::{TapSession, new_tag};
use super::{Options, Setup, reply};
use crate::config::{ConfigLoader, Target};
use crate::engine::Call;
use crate::journal::{CallOnly, Event};
use crate::net::{PipeWriter, SendGate};
use crate::platform::{self, Signal, Signals, blocking, into_file};
use crate::protocol::mcp::request;
use crate::runtime::{self, BorrowedLink, Connection, Error, Link, LinkTransport, TapControl};

/// How long a guard keeps the server's input open for its writes, after the agent has hung up.
const LINGER: Duration = Duration::from_secs(5);
/// How long the output of a server that has exited may be quiet before it is taken to be over.
/// A process that the server left behind may hold it open for ever.
const QUIET: Duration = Duration::from_millis(200);
/// How long a server that has closed its output gets to exit, which is the better thing to report.
const EXIT_GRACE: Duration = Duration::from_millis(500);
/// How long a server gets to exit once a fault has broken the agent's connection. Some clients
/// notice only when the process ends.
const DISCONNECT_GRACE: Duration = Duration::from_secs(1);

pub(super) struct StdioTap {
    pub relay: Arc<Relay>,
    tag: String,
    pub session: Option<Rc<TapSession>>,
    lent: Option<(Rc<Connection>, Rc<Link>)>,
    pub guard: Option<Rc<Guard>>,
    /// How many of the agent's requests the guard or a fault has taken and not yet dealt with.
    in_progress: watch::Sender<usize>,
    /// Once the agent has gone: until when an answer that a fault holds back may still go out.
    pub deadline: watch::Sender<Option<Instant>>,
    was_signalled: Cell<bool>,
}

/// Returns the exit code that stands for the server's own.
pub fn serve_stdio(source: ConfigLoader, options: Options, command: Vec<String>) -> Result<u8> {
    super::faults::check(&options.faults, true)?;
    let setup = Rc::new(Setup::new(source, options, Target::command(command.clone(), None))?);
    let address = setup.peer.borrow().address()?;
    runtime::run(async {
        let mut signals =
            Signals::catch(platform::TERMINATION_SIGNALS.into_iter().chain([Signal::SIGUSR1, Signal::SIGUSR2]));
        // It stays in our process group, so that whatever the agent does to the group reaches it too.
        let mut child = Command::new(&command[0])
            .args(&command[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| anyhow::anyhow!("cannot start `{}`: {error}", address.redacted[0]))?;
        let (pid, pipe) = (child.id(), |pipe: Option<File>| pipe.context("the server has no pipe"));
        let to_server = pipe(child.stdin.take().map(into_file))?;
        let (from_server, log) = (pipe(child.stdout.take().map(into_file))?, pipe(child.stderr.take().map(into_file))?);

        let station = TapSession::open(&setup, address);
        let (errands, mut inbox) = mpsc::channel(1_024);
        let relay = Arc::new(Relay {
            sink: station.as_ref().map(|station| (station.recorder.sink.clone(), station.link)),
            server: PipeWriter::new(to_server),
            client: PipeWriter::new(blocking(std::io::stdout())?),
            events: errands,
            faults: PendingFaults::new(Injector::new(station.as_deref(), &setup.options.faults, true)),
            stdout_activity: 0.into(),
            stderr_activity: 0.into(),
            has_warned: false.into(),
        });
        let tap = StdioTap::new(&setup, station, relay.clone())?;
        let (from_agent, sieve, tag) =
            (blocking(std::io::stdin())?, tap.guard.as_ref().map(|it| it.classifier.clone()), tap.tag.clone());
        let start = |work: Box<dyn FnOnce(&Relay) + Send>| {
            let relay = relay.clone();
            thread::spawn(move || work(&relay))
        };
        start(Box::new(move |relay| relay.upstream(from_agent, sieve.as_deref())));
        let outputs = [
            start(Box::new(move |relay| relay.downstream(from_server, &tag))),
            start(Box::new(|relay| relay.stderr(log))),
        ];
        start(Box::new(move |relay| {
            _ = relay.events.blocking_send(RelayEvent::Exited(child.wait().unwrap_or_default()))
        }));

        let (mut tasks, mut status, mut ending) = (JoinSet::new(), None, None);
        let mut outputs = Some(outputs);
        let errands = relay.events.clone();
        spawn_local(async move { while errands.send(RelayEvent::Signal(signals.next().await)).await.is_ok() {} });
        loop {
            tokio::select! {
                Some(errand) = inbox.recv() => match errand {
                    RelayEvent::Signal(caught) => {
                        tap.was_signalled.set(true);
                        if status.is_some() { break } else { platform::kill(pid, caught) }
                    }
                    RelayEvent::Exited(exited) => {
                        status = Some(exited);
                        ending = outputs.take().map(|outputs| spawn_local(tap.clone().handle_exit(exited, outputs)));
                    }
                    RelayEvent::ExitTimedOut if status.is_none() => {
                        platform::kill(pid, Signal::SIGTERM);
                        break;
                    }
                    errand => tap.handle_event(errand, &mut tasks),
                },
                _ = async { ending.as_mut().expect("the branch is guarded").await }, if ending.is_some() => break,
            }
        }
        tap.abandon_pending();
        relay.faults.injector.close();
        if let Some(station) = &tap.session {
            station.close().await;
        }
        if relay.faults.is_disconnected() {
            return Ok(1);
        }
        Ok(platform::exit_code(status.unwrap_or_default()))
    })?
}

impl StdioTap {
    fn new(setup: &Rc<Setup>, station: Option<Rc<TapSession>>, relay: Arc<Relay>) -> Result<Rc<StdioTap>> {
        let tag = new_tag();
        let lease = BorrowedLink { id_prefix: tag.clone(), on_message: Rc::new(|_| {}) };
        let lent = station
            .as_ref()
            .map(|station| station.lend(LinkTransport::Pipe(relay.server.clone()), lease))
            .transpose()?;
        if let Some((connection, _)) = &lent {
            // A stdio tap has one client, so its caller is hashed only once.
            connection.set_client(connection.caller());
        }
        let guard = setup.options.is_guard.then(|| Guard::new(setup, station.clone()));
        let (taken, deadline, was_signalled) = Default::default();
        let tap = Rc::new(StdioTap {
            relay,
            tag,
            session: station,
            lent,
            guard,
            in_progress: taken,
            deadline,
            was_signalled,
        });
        tap.session.iter().for_each(|station| _ = station.live.tap.replace(Some(tap.clone())));
        Ok(tap)
    }

    fn handle_event(self: &Rc<StdioTap>, errand: RelayEvent, tasks: &mut JoinSet<()>) {
        while tasks.try_join_next().is_some() {}
        match (errand, self.guard.clone()) {
            (RelayEvent::OwnResponse(progress), guard) => {
                self.session.iter().for_each(|station| station.read_new_records());
                guard.into_iter().for_each(|guard| guard.relay_notification(&progress, &self.tag, None));
            }
            (RelayEvent::Hangup, _) => _ = tasks.spawn_local(self.clone().hang_up()),
            (RelayEvent::OutputClosed, _) => _ = tasks.spawn_local(self.clone().handle_closed_output()),
            (RelayEvent::Request(RequestClass::Refuse(problem), line), _) => {
                let refusal = reply::refusal(&line, problem).into_bytes();
                self.relay.record(&line, |frame| Event::Ask(frame));
                self.relay.record(&refusal, |frame| Event::Tell(frame));
                self.relay.client.queue(refusal, &SendGate::default());
            }
            (RelayEvent::Request(RequestClass::Cancel, line), Some(guard))
                if guard.cancel(&String::from_utf8_lossy(&line), &IdScope::Only, None) => {}
            (RelayEvent::Request(RequestClass::Call, line), Some(guard)) => {
                self.start_guarded(guard, line, None, tasks)
            }
            (RelayEvent::FaultedRequest(struck, line), Some(guard)) => {
                self.start_guarded(guard, line, Some(*struck), tasks)
            }
            (RelayEvent::Request(_, line) | RelayEvent::FaultedRequest(_, line), _) => self.forward(line),
            (RelayEvent::FaultedResponse(struck, answer), _) => {
                self.in_progress.send_modify(|taken| *taken += 1);
                tasks.spawn_local(self.clone().forward_faulted_response(*struck, answer));
            }
            (RelayEvent::Disconnected, _) => _ = tasks.spawn_local(self.clone().disconnect()),
            (RelayEvent::Exited(_) | RelayEvent::ExitTimedOut | RelayEvent::Signal(_), _) => {}
        }
    }

    fn start_guarded(
        self: &Rc<StdioTap>,
        guard: Rc<Guard>,
        line: Vec<u8>,
        struck: Option<FaultedRequest>,
        tasks: &mut JoinSet<()>,
    ) {
        let (text, agent) = (String::from_utf8(line).unwrap_or_default(), self.relay.client.clone());
        let waiter = PendingRequest::new(&text, IdScope::Only, None, move |message| {
            _ = agent.queue(message.into_bytes(), &SendGate::default())
        });
        // It is registered at once, since its cancellation may be the very next line.
        let has_room = guard.pending.add(&waiter);
        self.in_progress.send_modify(|taken| *taken += 1);
        tasks.spawn_local(self.clone().serve(guard, text, waiter, has_room, struck));
    }

    fn forward(&self, line: Vec<u8>) {
        self.relay.record(&line, |frame| Event::Send(frame));
        self.relay.server.queue(line, &SendGate::default());
    }

    async fn serve(
        self: Rc<StdioTap>,
        guard: Rc<Guard>,
        text: String,
        waiter: Rc<PendingRequest>,
        has_room: bool,
        mut struck: Option<FaultedRequest>,
    ) {
        let way = self.lent.clone().map(|(connection, link)| Upstream { connection, link, headers: Vec::new() });
        let serving =
            guard.serve(&text, &waiter, way.ok_or(Error::Refused("nothing can be recorded".into())), has_room);
        let mut served = super::faults::track_target(struck.as_ref().map(|it| &it.injection), &waiter, serving).await;
        if let Some(struck) = struck.take_if(|_| matches!(served, Served::Answer { .. }))
            && !self.apply_response_fault(struck).await
        {
            served = Served::Gone;
        }
        guard.pending.remove(&waiter);
        match served {
            Served::Forward => {
                struck.into_iter().for_each(|struck| self.relay.faults.register_fault(struck));
                self.forward(text.into_bytes());
            }
            Served::Gone => {}
            Served::Answer { body, .. } => {
                // An agent may hang up as soon as it has its answer, and has seen that answer then.
                let was_listening = !guard.is_hung_up.get();
                guard.delivered(&waiter, self.write(body.into_bytes()).await && was_listening);
            }
        }
        self.in_progress.send_modify(|taken| *taken -= 1);
    }

    /// Gives the agent the server's answer to a struck request, if the fault lets it go.
    async fn forward_faulted_response(self: Rc<StdioTap>, struck: FaultedRequest, answer: Vec<u8>) {
        if self.apply_response_fault(struck).await {
            self.write(answer).await;
        }
        self.in_progress.send_modify(|taken| *taken -= 1);
    }

    /// Gives the agent a line, and says whether it went.
    async fn write(&self, line: Vec<u8>) -> bool {
        let Some(receipt) = self.relay.client.queue(line, &SendGate::default()) else { return false };
        receipt.await.is_ok()
    }

    async fn wait_until_idle(&self) {
        _ = self.in_progress.subscribe().wait_for(|taken| *taken == 0).await;
    }

    async fn hang_up(self: Rc<StdioTap>) {
        self.guard.iter().for_each(|guard| guard.is_hung_up.set(true));
        self.relay.record_hangup();
        self.deadline.send_replace(Some(Instant::now() + LINGER));
        // Some servers abandon a call when their input ends, and its answer is what a retry needs.
        if let Some((station, _)) = self.session.as_ref().zip(self.guard.as_ref()) {
            _ = station.recorder.catch_up();
            let answered = async {
                self.wait_until_idle().await;
                _ = station.recorder.until(|_| !self.lent.iter().any(|(_, link)| link.has_open_attempt())).await;
            };
            _ = timeout(LINGER, answered).await;
        } else {
            _ = timeout(LINGER, self.wait_until_idle()).await;
        }
        self.abandon_pending();
        self.relay.server.close();
    }

    fn abandon_pending(&self) {
        self.guard
            .iter()
            .for_each(|guard| guard.pending.waiting().iter().for_each(|waiter| guard.client_left(waiter, false)));
    }

    /// The server has exited. Its last words go to the agent, and then the guard's.
    async fn handle_exit(self: Rc<StdioTap>, status: ExitStatus, outputs: [JoinHandle<()>; 2]) {
        let (mut beats, mut quiet) = ([0; 2], Duration::ZERO);
        while quiet < QUIET && !outputs.iter().all(JoinHandle::is_finished) {
            sleep(QUIET / 100).await;
            let latest = [&self.relay.stdout_activity, &self.relay.stderr_activity].map(|beat| beat.load(Relaxed));
            let earlier = std::mem::replace(&mut beats, latest);
            // Only stdout starts the wait afresh, since a process that was left behind may log for ever.
            quiet = match beats {
                [beat, _] if beat != earlier[0] || beat % 2 == 1 => Duration::ZERO,
                [_, log_beat] if log_beat % 2 == 1 => quiet,
                _ => quiet + QUIET / 100,
            };
        }
        self.handle_lost_server(format!("the server {}", platform::describe_exit(Some(status)))).await;
    }

    /// The server lives on with its output closed. The agent has to see that end too, or it waits for ever.
    async fn handle_closed_output(self: Rc<StdioTap>) {
        sleep(EXIT_GRACE).await;
        self.handle_lost_server("the server closed its output".into()).await;
        self.close_output();
    }

    /// To the agent the server has died, and to the server the agent has hung up.
    async fn disconnect(self: Rc<StdioTap>) {
        // The hang-up is on record before the agent can learn of it.
        tokio::join!(biased; self.clone().hang_up(), async { self.close_output() });
        sleep(DISCONNECT_GRACE).await;
        _ = self.relay.events.send(RelayEvent::ExitTimedOut).await;
    }

    fn close_output(&self) {
        self.relay.client.close();
        platform::close_stdout();
    }

    async fn handle_lost_server(&self, reason: String) {
        let Some((station, (_, link))) = self.session.as_ref().zip(self.lent.as_ref()) else { return };
        if self.was_signalled.get() {
            self.deadline.send_replace(Some(Instant::now()));
            self.abandon_pending();
        }
        if station.recorder.is_tracking() {
            _ = station.recorder.catch_up();
        }
        link.finish(reason);
        let held: Vec<_> = station.recorder.session().held_calls().map(|call| call.id).collect();
        held.into_iter().for_each(|call| _ = station.recorder.record(Event::Cancel(CallOnly { call })));
        // A write that was lost with the server is verified through a server of the guard's own.
        self.wait_until_idle().await;
    }
}

impl TapControl for StdioTap {
    fn connection(&self, _: &Call) -> Result<Rc<Connection>, Error> {
        let (station, (connection, link)) =
            self.session.as_ref().zip(self.lent.as_ref()).expect("only a session has an owner");
        link.server.set(link.server.get().or_else(|| Some(station.server())));
        connection.peer.replace(station.setup.reload());
        Ok(connection.clone())
    }

    fn set_faults(&self, rules: &[String]) -> Result<String, Error> {
        self.relay.faults.injector.set(rules)
    }

    fn cancel(&self, call: usize) -> Result<(), Error> {
        let (station, (_, link)) = self.session.as_ref().zip(self.lent.as_ref()).expect("only a session has an owner");
        for ((_, id), is_awaited) in station.abandon(call)? {
            link.notify(
                Method::POST,
                request::cancelled(link.era(), &id.value(), "The operator cancelled the request"),
            )?;
            if is_awaited {
                let answer = station.tell_cancelled(call, &id)?;
                self.relay.client.queue(answer.into_bytes(), &SendGate::default());
            }
        }
        Ok(())
    }
}
