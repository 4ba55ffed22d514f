//! The thread that owns the runtime, so that neither a peer nor a disk can make a key wait.

pub mod agent_watcher;
pub mod file_jobs;
pub mod harness;
pub mod login;
pub mod lookup;
pub mod reply;
pub mod request;
pub mod resources;

use std::rc::Rc;
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;

use crate::config::{ConfigLoader, RuleOverrides};
use crate::demo::{self, SCENES};
use crate::engine::Approval;
use crate::platform::{Signal, Signals, TERMINATION_SIGNALS};
use crate::runtime::{self, Action, Lifetime, LoginPrompter, Runtime};
use crate::session::{CallLocator, Severity};
use harness::HarnessRunner;
use login::Logins;
use reply::{LoginTrigger, Message, Reply};
use request::Request;
use resources::{ResourceWorker, error_cause};

/// How long each of the demo's scenes stays on screen before the next.
const SCENE_PAUSE: Duration = Duration::from_millis(1_100);

/// The state that the worker keeps from one request to the next.
struct WorkerState {
    harness: HarnessRunner,
    resources: ResourceWorker,
    logins: Rc<Logins>,
}

pub struct Worker {
    pub requests: UnboundedSender<Request>,
    thread: JoinHandle<()>,
}

impl Worker {
    pub fn start(loader: ConfigLoader, messages: Sender<Message>) -> Worker {
        let (requests, inbox) = unbounded_channel();
        let (ready, readiness) = std::sync::mpsc::channel();
        let thread = std::thread::spawn(move || {
            let served = runtime::run(async {
                forward_signals(&messages);
                _ = ready.send(());
                serve(Rc::new(Runtime::new(loader, Lifetime::Long)), inbox, messages.clone()).await;
            });
            if let Err(error) = served {
                _ = messages.send(Message::Reply(Reply::Failed(error.to_string())));
            }
        });
        // Until the handlers are installed, a signal would end the process and leave the terminal in raw mode.
        _ = readiness.recv();
        Worker { requests, thread }
    }

    /// Waits until every call is cancelled and every server has gone.
    pub fn finish(self) {
        drop(self.requests);
        _ = self.thread.join();
    }
}

fn forward_signals(messages: &Sender<Message>) {
    let mut signals = Signals::catch(TERMINATION_SIGNALS);
    let messages = messages.clone();
    spawn_local(async move {
        loop {
            let is_typed = matches!(signals.next().await, Signal::SIGINT | Signal::SIGQUIT);
            _ = messages.send(if is_typed { Message::Break } else { Message::Interrupted });
        }
    });
}

async fn serve(runtime: Rc<Runtime>, mut inbox: UnboundedReceiver<Request>, messages: Sender<Message>) {
    let mut tasks = tokio::task::JoinSet::new();
    let logins = Logins::new(messages.clone());
    let mut has_failed = false;
    let state = Rc::new(WorkerState {
        harness: HarnessRunner::default(),
        resources: ResourceWorker::default(),
        logins: logins.clone(),
    });
    runtime.set_login_prompter(LoginPrompter {
        is_user_present: true,
        show: Rc::new(move |login| logins.show(login, LoginTrigger::Peer)),
    });
    runtime.is_attended.set(true);
    loop {
        tokio::select! {
            request = inbox.recv() => {
                let Some(request) = request else { break };
                while tasks.try_join_next().is_some() {}
                tasks.spawn_local(answer(runtime.clone(), state.clone(), request, messages.clone()));
            }
            () = runtime.changed() => {
                let failure = runtime.check_recordings().err();
                let had_failed = std::mem::replace(&mut has_failed, failure.is_some());
                _ = messages.send(match failure {
                    Some(error) if !had_failed => Message::Reply(Reply::Failed(error.to_string())),
                    _ => Message::Recorded,
                });
            }
        }
    }
    tasks.shutdown().await;
    runtime.close().await;
}

/// Carries out one request, and sends its replies to the event loop.
async fn answer(runtime: Rc<Runtime>, state: Rc<WorkerState>, request: Request, messages: Sender<Message>) {
    let send_reply = |reply: Reply| {
        _ = messages.send(Message::Reply(Reply::OwnedSessions(runtime.owned_paths())));
        _ = messages.send(Message::Reply(reply));
    };
    let reply = handle_request(&runtime, &state, request, &send_reply).await;
    send_reply(reply.unwrap_or_else(|error| Reply::Failed(error.to_string())));
}

/// A new call may answer a task that a call in another session has too.
async fn started(runtime: &Runtime, locator: CallLocator, send_reply: &impl Fn(Reply)) -> Reply {
    send_reply(Reply::Started(locator.clone()));
    match runtime::sync_answered_task(runtime, &locator).await {
        Ok(()) => Reply::Finished,
        Err(error) => Reply::Failed(format!("It was sent, but the earlier calls of its task are out of date: {error}")),
    }
}

async fn handle_request(
    runtime: &Runtime,
    state: &WorkerState,
    request: Request,
    send_reply: &impl Fn(Reply),
) -> Result<Reply, runtime::Error> {
    Ok(match request {
        Request::Call(new) => started(runtime, runtime::start_call(runtime, *new).await?.handle, send_reply).await,
        Request::Fetch(peer, fetch) => {
            Reply::Started(runtime::fetch(runtime, *peer, fetch, RuleOverrides::default(), Approval::Ask)?)
        }
        Request::Resource(peer, request) => state.resources.run(runtime, *peer, request, send_reply).await,
        Request::Login(request) => state.logins.handle(runtime, request).await,
        Request::Unwatch(watch) => {
            state.resources.unwatch(&watch);
            Reply::Finished
        }
        Request::Sample { question_ref, call, sampling } => {
            Reply::Sampled(question_ref, runtime::sample(runtime, call, &sampling).await.map_err(Into::into))
        }
        Request::Replay { locator, edit, approval } => {
            started(runtime, runtime::replay_call(runtime, &locator, edit, None, approval).await?, send_reply).await
        }
        Request::CancelAll(locators) => {
            // One peer that is slow to answer must not keep the others' work running.
            let cancel = async |locator: CallLocator| {
                let message = runtime.act(&locator, 0, Action::Cancel).await?;
                send_reply(Reply::Acted { locator, attempts: 0, action: Action::Cancel, message });
                Ok::<(), runtime::Error>(())
            };
            let results = join_all(locators.into_iter().map(cancel)).await;
            let problems: Vec<_> = results.into_iter().filter_map(Result::err).map(|error| error.to_string()).collect();
            if problems.is_empty() { Reply::Finished } else { Reply::Failed(problems.join("\n")) }
        }
        Request::Act { locator, attempts, action } => {
            let message = runtime.act(&locator, attempts, action.clone()).await?;
            Reply::Acted { locator, attempts, action, message }
        }
        Request::Lookup(call, request) => match lookup::run(runtime, call.clone(), request).await {
            Ok(reply) => Reply::Lookup(call, reply),
            Err(error) => Reply::Failed(error.to_string()),
        },
        Request::Tools { peer, cache } => {
            let name = peer.name.clone();
            let listed = runtime.tools(*peer, &RuleOverrides::default(), cache).await;
            Reply::ToolsListed {
                peer: name,
                dropped: listed.map(|catalog| catalog.dropped.clone()).map_err(error_cause),
            }
        }
        Request::Rerun(file, options) => {
            file_jobs::replay(runtime, file, *options).await.unwrap_or_else(|error| Reply::Failed(error.to_string()))
        }
        Request::Run(task) => state.harness.run(runtime, task, send_reply).await?,
        Request::Debug(Some(session), command) => {
            Reply::Toast(runtime.control_session(&session, command).await?, Severity::Plain)
        }
        Request::Debug(None, command) => {
            Reply::Toast(runtime::handle_command(&*runtime.own_session()?, command)?, Severity::Plain)
        }
        Request::PlayDemo => {
            for scene in &SCENES {
                send_reply(Reply::Narration(scene.narration));
                let locator = scene.begin(runtime).await?;
                send_reply(Reply::Started(locator.clone()));
                demo::wait_until_idle(runtime, &locator).await?;
                tokio::time::sleep(SCENE_PAUSE).await;
            }
            Reply::DemoFinished
        }
    })
}
