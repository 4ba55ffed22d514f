//! A tap on stdio: it starts the server, and is that server to the agent, signals and exit code included.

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

use super::classify::Sort;
use super::faults::stdio::{Ambush, Struck};
use super::faults::{self, Injector};
use super::guard::{Guard, Served, Way};
use super::pending::{Scope, Waiter};
use super::relay::{Errand, Relay};
use super::session::{Station, new_tag};
use super::{Options, Setup, reply};
use crate::config::{Source, Target};
use crate::engine::Call;
use crate::journal::{About, Event};
use crate::net::{Gate, Inlet};
use crate::platform::{self, Signal, Signals, blocking, into_file};
use crate::protocol::mcp::request;
use crate::runtime::{self, Connection, Error, Lease, Link, Tapped, Wire};

/// How long a guard keeps the server's input open for its writes, after the agent has hung up.
const LINGER: Duration = Duration::from_secs(5);
/// How long the output of a server that has exited may be quiet before it is taken to be over.
/// A process that the server left behind may hold it open for ever.
const QUIET: Duration = Duration::from_millis(200);
/// How long a server that has closed its output gets to exit, which is the better thing to report.
const LAST_BREATH: Duration = Duration::from_millis(500);
/// How long a server gets to exit once a fault has broken the agent's connection. Some clients
/// notice only when the process ends.
const CUT_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Tap {
    pub relay: Arc<Relay>,
    tag: String,
    pub station: Option<Rc<Station>>,
    lent: Option<(Rc<Connection>, Rc<Link>)>,
    pub guard: Option<Rc<Guard>>,
    /// How many of the agent's requests the guard or a fault has taken and not yet dealt with.
    taken: watch::Sender<usize>,
    /// Once the agent has gone: until when an answer that a fault holds back may still go out.
    pub deadline: watch::Sender<Option<Instant>>,
    was_signalled: Cell<bool>,
}

/// Returns the exit code that stands for the server's own.
pub fn serve_stdio(source: Source, options: Options, command: Vec<String>) -> Result<u8> {
    faults::check(&options.faults, true)?;
    let setup = Rc::new(Setup::new(source, options, Target::command(command.clone(), None))?);
    let address = setup.peer.borrow().address()?;
    runtime::run(async {
        let mut signals = Signals::catch(platform::ENDINGS.into_iter().chain([Signal::SIGUSR1, Signal::SIGUSR2]));
        // It stays in our process group, so that whatever the agent does to the group reaches it too.
        let mut child = Command::new(&command[0])
            .args(&command[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| anyhow::anyhow!("cannot start `{}`: {error}", address.shown[0]))?;
        let (pid, pipe) = (child.id(), |pipe: Option<File>| pipe.context("the server has no pipe"));
        let to_server = pipe(child.stdin.take().map(into_file))?;
        let (from_server, log) = (pipe(child.stdout.take().map(into_file))?, pipe(child.stderr.take().map(into_file))?);

        let station = Station::open(&setup, address);
        let (errands, mut inbox) = mpsc::channel(1_024);
        let relay = Arc::new(Relay {
            tape: station.as_ref().map(|station| (station.recorder.tape.clone(), station.link)),
            server: Inlet::new(to_server),
            agent: Inlet::new(blocking(std::io::stdout())?),
            errands,
            ambush: Ambush::new(Injector::new(station.as_deref(), &setup.options.faults, true)),
            beat: 0.into(),
            log_beat: 0.into(),
            has_warned: false.into(),
        });
        let tap = Tap::new(&setup, station, relay.clone())?;
        let (from_agent, sieve, tag) =
            (blocking(std::io::stdin())?, tap.guard.as_ref().map(|it| it.sieve.clone()), tap.tag.clone());
        let start = |work: Box<dyn FnOnce(&Relay) + Send>| {
            let relay = relay.clone();
            thread::spawn(move || work(&relay))
        };
        start(Box::new(move |relay| relay.upstream(from_agent, sieve.as_deref())));
        let outputs = [
            start(Box::new(move |relay| relay.downstream(from_server, &tag))),
            start(Box::new(|relay| relay.stderr(log))),
        ];
        start(Box::new(move |relay| _ = relay.errands.blocking_send(Errand::Exited(child.wait().unwrap_or_default()))));

        let (mut tasks, mut status, mut ending) = (JoinSet::new(), None, None);
        let mut outputs = Some(outputs);
        let errands = relay.errands.clone();
        spawn_local(async move { while errands.send(Errand::Signal(signals.next().await)).await.is_ok() {} });
        loop {
            tokio::select! {
                Some(errand) = inbox.recv() => match errand {
                    Errand::Signal(caught) => {
                        tap.was_signalled.set(true);
                        if status.is_some() { break } else { platform::kill(pid, caught) }
                    }
                    Errand::Exited(exited) => {
                        status = Some(exited);
                        ending = outputs.take().map(|outputs| spawn_local(tap.clone().wind_down(exited, outputs)));
                    }
                    Errand::Overstayed if status.is_none() => {
                        platform::kill(pid, Signal::SIGTERM);
                        break;
                    }
                    errand => tap.heed(errand, &mut tasks),
                },
                _ = async { ending.as_mut().expect("the branch is guarded").await }, if ending.is_some() => break,
            }
        }
        tap.leave_all();
        relay.ambush.injector.close();
        if let Some(station) = &tap.station {
            station.close().await;
        }
        if relay.ambush.is_cut() {
            return Ok(1);
        }
        Ok(platform::exit_code(status.unwrap_or_default()))
    })?
}

impl Tap {
    fn new(setup: &Rc<Setup>, station: Option<Rc<Station>>, relay: Arc<Relay>) -> Result<Rc<Tap>> {
        let tag = new_tag();
        let lease = Lease { tag: tag.clone(), overhear: Rc::new(|_| {}) };
        let lent = station.as_ref().map(|station| station.lend(Wire::Pipe(relay.server.clone()), lease)).transpose()?;
        if let Some((connection, _)) = &lent {
            // A stdio tap has one client, so its caller is hashed only once.
            connection.speak_for(connection.caller());
        }
        let guard = setup.options.is_guard.then(|| Guard::new(setup, station.clone()));
        let (taken, deadline, was_signalled) = Default::default();
        let tap = Rc::new(Tap { relay, tag, station, lent, guard, taken, deadline, was_signalled });
        tap.station.iter().for_each(|station| _ = station.owner.tap.replace(Some(tap.clone())));
        Ok(tap)
    }

    fn heed(self: &Rc<Tap>, errand: Errand, tasks: &mut JoinSet<()>) {
        while tasks.try_join_next().is_some() {}
        match (errand, self.guard.clone()) {
            (Errand::Heard(progress), guard) => {
                self.station.iter().for_each(|station| station.listen());
                guard.into_iter().for_each(|guard| guard.overhear(&progress, &self.tag, None));
            }
            (Errand::Hangup, _) => _ = tasks.spawn_local(self.clone().hang_up()),
            (Errand::Silence, _) => _ = tasks.spawn_local(self.clone().fall_silent()),
            (Errand::Taken(Sort::Refuse(problem), line), _) => {
                let refusal = reply::refusal(&line, problem).into_bytes();
                self.relay.record(&line, |frame| Event::Ask(frame));
                self.relay.record(&refusal, |frame| Event::Tell(frame));
                self.relay.agent.queue(refusal, &Gate::default());
            }
            (Errand::Taken(Sort::Cancel, line), Some(guard))
                if guard.cancel(&String::from_utf8_lossy(&line), &Scope::Only, None) => {}
            (Errand::Taken(Sort::Call, line), Some(guard)) => self.take(guard, line, None, tasks),
            (Errand::Struck(struck, line), Some(guard)) => self.take(guard, line, Some(*struck), tasks),
            (Errand::Taken(_, line) | Errand::Struck(_, line), _) => self.forward(line),
            (Errand::Caught(struck, answer), _) => {
                self.taken.send_modify(|taken| *taken += 1);
                tasks.spawn_local(self.clone().pass_late(*struck, answer));
            }
            (Errand::Cut, _) => _ = tasks.spawn_local(self.clone().cut()),
            (Errand::Exited(_) | Errand::Overstayed | Errand::Signal(_), _) => {}
        }
    }

    fn take(self: &Rc<Tap>, guard: Rc<Guard>, line: Vec<u8>, struck: Option<Struck>, tasks: &mut JoinSet<()>) {
        let (text, agent) = (String::from_utf8(line).unwrap_or_default(), self.relay.agent.clone());
        let waiter = Waiter::new(&text, Scope::Only, None, move |message| {
            _ = agent.queue(message.into_bytes(), &Gate::default())
        });
        // It is registered at once, since its cancellation may be the very next line.
        let has_room = guard.waiters.add(&waiter);
        self.taken.send_modify(|taken| *taken += 1);
        tasks.spawn_local(self.clone().serve(guard, text, waiter, has_room, struck));
    }

    fn forward(&self, line: Vec<u8>) {
        self.relay.record(&line, |frame| Event::Send(frame));
        self.relay.server.queue(line, &Gate::default());
    }

    async fn serve(
        self: Rc<Tap>,
        guard: Rc<Guard>,
        text: String,
        waiter: Rc<Waiter>,
        has_room: bool,
        mut struck: Option<Struck>,
    ) {
        let way = self.lent.clone().map(|(connection, link)| Way { connection, link, headers: Vec::new() });
        let serving =
            guard.serve(&text, &waiter, way.ok_or(Error::Refused("nothing can be recorded".into())), has_room);
        let mut served = faults::following(struck.as_ref().map(|it| &it.strike), &waiter, serving).await;
        if let Some(struck) = struck.take_if(|_| matches!(served, Served::Answer { .. }))
            && !self.waylay(struck).await
        {
            served = Served::Gone;
        }
        guard.waiters.remove(&waiter);
        match served {
            Served::Forward => {
                struck.into_iter().for_each(|struck| self.relay.ambush.lie_in_wait(struck));
                self.forward(text.into_bytes());
            }
            Served::Gone => {}
            Served::Answer { body, .. } => {
                // An agent may hang up as soon as it has its answer, and has seen that answer then.
                let was_listening = !guard.is_hung_up.get();
                guard.delivered(&waiter, self.write(body.into_bytes()).await && was_listening);
            }
        }
        self.taken.send_modify(|taken| *taken -= 1);
    }

    /// Gives the agent the server's answer to a struck request, if the fault lets it go.
    async fn pass_late(self: Rc<Tap>, struck: Struck, answer: Vec<u8>) {
        if self.waylay(struck).await {
            self.write(answer).await;
        }
        self.taken.send_modify(|taken| *taken -= 1);
    }

    /// Gives the agent a line, and says whether it went.
    async fn write(&self, line: Vec<u8>) -> bool {
        let Some(receipt) = self.relay.agent.queue(line, &Gate::default()) else { return false };
        receipt.await.is_ok()
    }

    async fn served(&self) {
        _ = self.taken.subscribe().wait_for(|taken| *taken == 0).await;
    }

    async fn hang_up(self: Rc<Tap>) {
        self.guard.iter().for_each(|guard| guard.is_hung_up.set(true));
        self.relay.record_hangup();
        self.deadline.send_replace(Some(Instant::now() + LINGER));
        // Some servers abandon a call when their input ends, and its answer is what a retry needs.
        if let Some((station, _)) = self.station.as_ref().zip(self.guard.as_ref()) {
            _ = station.recorder.catch_up();
            let answered = async {
                self.served().await;
                _ = station.recorder.until(|_| !self.lent.iter().any(|(_, link)| link.is_keeping())).await;
            };
            _ = timeout(LINGER, answered).await;
        } else {
            _ = timeout(LINGER, self.served()).await;
        }
        self.leave_all();
        self.relay.server.close();
    }

    fn leave_all(&self) {
        self.guard
            .iter()
            .for_each(|guard| guard.waiters.waiting().iter().for_each(|waiter| guard.leave(waiter, false)));
    }

    /// The server has exited. Its last words go to the agent, and then the guard's.
    async fn wind_down(self: Rc<Tap>, status: ExitStatus, outputs: [JoinHandle<()>; 2]) {
        let (mut beats, mut quiet) = ([0; 2], Duration::ZERO);
        while quiet < QUIET && !outputs.iter().all(JoinHandle::is_finished) {
            sleep(QUIET / 100).await;
            let latest = [&self.relay.beat, &self.relay.log_beat].map(|beat| beat.load(Relaxed));
            let earlier = std::mem::replace(&mut beats, latest);
            // Only stdout starts the wait afresh, since a process that was left behind may log for ever.
            quiet = match beats {
                [beat, _] if beat != earlier[0] || beat % 2 == 1 => Duration::ZERO,
                [_, log_beat] if log_beat % 2 == 1 => quiet,
                _ => quiet + QUIET / 100,
            };
        }
        self.lose_server(format!("the server {}", platform::describe_exit(Some(status)))).await;
    }

    /// The server lives on with its output closed. The agent has to see that end too, or it waits for ever.
    async fn fall_silent(self: Rc<Tap>) {
        sleep(LAST_BREATH).await;
        self.lose_server("the server closed its output".into()).await;
        self.close_output();
    }

    /// To the agent the server has died, and to the server the agent has hung up.
    async fn cut(self: Rc<Tap>) {
        // The hang-up is on record before the agent can learn of it.
        tokio::join!(biased; self.clone().hang_up(), async { self.close_output() });
        sleep(CUT_GRACE).await;
        _ = self.relay.errands.send(Errand::Overstayed).await;
    }

    fn close_output(&self) {
        self.relay.agent.close();
        platform::close_stdout();
    }

    async fn lose_server(&self, reason: String) {
        let Some((station, (_, link))) = self.station.as_ref().zip(self.lent.as_ref()) else { return };
        if self.was_signalled.get() {
            self.deadline.send_replace(Some(Instant::now()));
            self.leave_all();
        }
        if station.recorder.is_folding() {
            _ = station.recorder.catch_up();
        }
        link.finish(reason);
        let held: Vec<_> = station.recorder.session().held().map(|call| call.id).collect();
        held.into_iter().for_each(|call| _ = station.recorder.record(Event::Cancel(About { call })));
        // A write that was lost with the server is verified through a server of the guard's own.
        self.served().await;
    }
}

impl Tapped for Tap {
    fn connection(&self, _: &Call) -> Result<Rc<Connection>, Error> {
        let (station, (connection, link)) =
            self.station.as_ref().zip(self.lent.as_ref()).expect("only a session has an owner");
        link.server.set(link.server.get().or_else(|| Some(station.server())));
        connection.peer.replace(station.setup.reload());
        Ok(connection.clone())
    }

    fn set_faults(&self, rules: &[String]) -> Result<String, Error> {
        self.relay.ambush.injector.set(rules)
    }

    fn cancel(&self, call: usize) -> Result<(), Error> {
        let (station, (_, link)) = self.station.as_ref().zip(self.lent.as_ref()).expect("only a session has an owner");
        for ((_, id), is_awaited) in station.abandon(call)? {
            link.tell(Method::POST, request::cancelled(link.era(), &id.value(), "The operator cancelled the request"))?;
            if is_awaited {
                let answer = station.tell_cancelled(call, &id)?;
                self.relay.agent.queue(answer.into_bytes(), &Gate::default());
            }
        }
        Ok(())
    }
}
