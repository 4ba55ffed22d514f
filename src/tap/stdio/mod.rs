//! A tap on stdio. It starts the server, and acts as that server to the client, signals and exit code included.
//!
//! The threads in `relay` carry the bytes. Whatever needs the runtime reaches `tap` as an event.

mod answer_order;
pub(super) mod chunks;
mod faults;
mod relay;
mod shutdown;
mod tap;

use std::fs::File;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_local};

use super::error::StartError;
use super::faults::{Injector, Transport};
use super::session::TapSession;
use super::setup::{Options, Setup};
use crate::config::{ConfigLoader, Target};
use crate::net::PipeWriter;
use crate::platform::{self, Signal, Signals, blocking, into_file};
use crate::runtime::{self, OwnIds};
use faults::PendingFaults;
pub(super) use relay::END_OF_SCRIPT;
use relay::{Relay, RelayEvent};
use tap::StdioTap;

/// Returns the exit code that stands for the server's own.
pub fn serve_stdio(loader: ConfigLoader, options: Options, command: Vec<String>) -> Result<u8, StartError> {
    super::faults::check(&options.faults, Transport::Stdio)?;
    let setup = Rc::new(Setup::new(loader, options, Target::command(command.clone(), None))?);
    let address = setup.peer.borrow().address()?;
    runtime::run(async {
        let mut signals =
            Signals::catch(platform::TERMINATION_SIGNALS.into_iter().chain([Signal::SIGUSR1, Signal::SIGUSR2]));
        // The server stays in our process group, so that whatever the client does to the group reaches the server too.
        let mut child = Command::new(&command[0])
            .args(&command[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|cause| StartError::Spawn { program: address.redacted[0].clone(), cause })?;
        let pid = child.id();
        let pipe = |pipe: Option<File>| pipe.ok_or(StartError::NoPipe);
        let to_server = pipe(child.stdin.take().map(into_file))?;
        let from_server = pipe(child.stdout.take().map(into_file))?;
        let server_stderr = pipe(child.stderr.take().map(into_file))?;

        let tap_session = TapSession::open(&setup, address);
        let (events, mut inbox) = mpsc::channel(1_024);
        let relay = Arc::new(Relay {
            sink: tap_session.as_ref().map(|tap_session| (tap_session.recorder.sink.clone(), tap_session.link)),
            server: PipeWriter::new(to_server),
            client: PipeWriter::new(blocking(std::io::stdout())?),
            events,
            ids: OwnIds::new(),
            faults: PendingFaults::new(Injector::new(tap_session.as_deref(), &setup.options.faults, Transport::Stdio)),
            stdout_activity: 0.into(),
            stderr_activity: 0.into(),
            has_warned: false.into(),
            is_piped: false.into(),
        });
        let tap = StdioTap::new(&setup, tap_session, relay.clone())?;
        let from_client = blocking(std::io::stdin())?;
        let classifier = tap.guard.as_ref().map(|guard| guard.tools.classifier.clone());
        let start = |work: Box<dyn FnOnce(&Relay) + Send>| {
            let relay = relay.clone();
            thread::spawn(move || work(&relay))
        };
        start(Box::new(move |relay| relay.upstream(from_client, classifier.as_deref())));
        let outputs = [
            start(Box::new(move |relay| relay.downstream(from_server))),
            start(Box::new(|relay| relay.stderr(server_stderr))),
        ];
        start(Box::new(move |relay| {
            _ = relay.events.blocking_send(RelayEvent::Exited(child.wait().unwrap_or_default()));
        }));

        let mut tasks = JoinSet::new();
        let mut status = None;
        let mut ending = None;
        let mut outputs = Some(outputs);
        let events = relay.events.clone();
        spawn_local(async move { while events.send(RelayEvent::Signal(signals.next().await)).await.is_ok() {} });
        loop {
            tokio::select! {
                Some(event) = inbox.recv() => match event {
                    RelayEvent::Signal(caught) => {
                        tap.was_signalled.set(true);
                        if status.is_some() {
                            break;
                        }
                        platform::kill(pid, caught);
                    }
                    RelayEvent::Exited(exited) => {
                        status = Some(exited);
                        ending = outputs.take().map(|outputs| spawn_local(tap.clone().handle_exit(exited, outputs)));
                    }
                    RelayEvent::ExitTimedOut if status.is_none() => {
                        platform::kill(pid, Signal::SIGTERM);
                        break;
                    }
                    event => tap.handle_event(event, &mut tasks),
                },
                _ = async { ending.as_mut().expect("the branch is guarded").await }, if ending.is_some() => break,
            }
        }
        tap.abandon_pending();
        relay.faults.injector.close();
        if let Some(tap_session) = &tap.session {
            tap_session.close().await;
        }
        if relay.faults.is_disconnected() {
            return Ok(1);
        }
        Ok(platform::exit_code(status.unwrap_or_default()))
    })?
}
