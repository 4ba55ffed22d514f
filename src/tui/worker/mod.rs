//! The thread that holds the desk, so that neither a peer nor a disk can make a key wait.

pub mod file_jobs;
pub mod harness;
pub mod login;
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
use crate::runtime::{self, Action, LoginPrompter, Runtime};
use crate::session::{CallLocator, Severity};
use harness::HarnessRunner;
use login::Logins;
use reply::{Message, Reply};
use request::Request;
use resources::{ResourceWorker, error_cause};

/// How long each of the demo's scenes stays on screen before the next.
const SCENE_PAUSE: Duration = Duration::from_millis(1_100);

/// What is kept on the desk's thread from one request to the next.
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
    pub fn start(source: ConfigLoader, messages: Sender<Message>) -> Worker {
        let (requests, inbox) = unbounded_channel();
        let (ready, readiness) = std::sync::mpsc::channel();
        let thread = std::thread::spawn(move || {
            let served = runtime::run(async {
                forward_signals(&messages);
                _ = ready.send(());
                serve(Rc::new(Runtime::new(source, true)), inbox, messages.clone()).await
            });
            served.unwrap_or_else(|error| _ = messages.send(Message::Reply(Reply::Failed(error.to_string()))));
        });
        // Until signals are caught, one would end the process with the terminal still taken.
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
    let (mut signals, messages) = (Signals::catch(TERMINATION_SIGNALS), messages.clone());
    spawn_local(async move {
        loop {
            let is_typed = matches!(signals.next().await, Signal::SIGINT | Signal::SIGQUIT);
            _ = messages.send(if is_typed { Message::Break } else { Message::Interrupted });
        }
    });
}

async fn serve(desk: Rc<Runtime>, mut inbox: UnboundedReceiver<Request>, messages: Sender<Message>) {
    let mut tasks = tokio::task::JoinSet::new();
    let (visits, mut has_failed) = (Logins::new(messages.clone()), false);
    let staff = Rc::new(WorkerState {
        harness: HarnessRunner::default(),
        resources: ResourceWorker::default(),
        logins: visits.clone(),
    });
    desk.set_login_prompter(LoginPrompter {
        is_user_present: true,
        show: Rc::new(move |visit| visits.show(visit, false)),
    });
    desk.is_attended.set(true);
    loop {
        tokio::select! {
            request = inbox.recv() => {
                let Some(request) = request else { break };
                let (desk, staff, messages) = (desk.clone(), staff.clone(), messages.clone());
                while tasks.try_join_next().is_some() {}
                tasks.spawn_local(async move {
                    let tell = |reply: Reply| {
                        _ = messages.send(Message::Reply(Reply::OwnedSessions(desk.owned_paths())));
                        _ = messages.send(Message::Reply(reply));
                    };
                    let reply = handle_request(&desk, &staff, request, &tell).await;
                    tell(reply.unwrap_or_else(|error| Reply::Failed(error.to_string())));
                });
            }
            () = desk.changed() => {
                let failure = desk.check_recordings().err();
                let is_news = !std::mem::replace(&mut has_failed, failure.is_some());
                let failure = failure.filter(|_| is_news).map(|error| Message::Reply(Reply::Failed(error.to_string())));
                _ = messages.send(failure.unwrap_or(Message::Recorded));
            }
        }
    }
    tasks.shutdown().await;
    desk.close().await;
}

/// A new call may answer a task that a call in another session has too.
async fn started(desk: &Runtime, handle: CallLocator, tell: &impl Fn(Reply)) -> Reply {
    tell(Reply::Started(handle.clone()));
    match desk.sync_answered_task(&handle).await {
        Ok(()) => Reply::Finished,
        Err(error) => Reply::Failed(format!("It was sent, but the earlier calls of its task are out of date: {error}")),
    }
}

async fn handle_request(
    desk: &Runtime,
    staff: &WorkerState,
    request: Request,
    tell: &impl Fn(Reply),
) -> Result<Reply, runtime::Error> {
    Ok(match request {
        Request::Call(new) => started(desk, desk.call(*new).await?.handle, tell).await,
        Request::Fetch(peer, fetch) => {
            Reply::Started(desk.fetch(*peer, fetch, RuleOverrides::default(), Approval::Ask)?)
        }
        Request::Resource(peer, errand) => staff.resources.run(desk, *peer, errand, tell).await,
        Request::Login(order) => staff.logins.handle(desk, order).await,
        Request::Unwatch(watch) => {
            staff.resources.unwatch(&watch);
            Reply::Finished
        }
        Request::Sample { asked, call, sampling } => {
            Reply::Sampled(asked, desk.sample(call, &sampling).await.map_err(|error| error.to_string()))
        }
        Request::Replay { handle, edit, approval } => {
            started(desk, desk.replay(&handle, edit, None, approval).await?, tell).await
        }
        Request::CancelAll(handles) => {
            // One peer that is slow to answer must not keep the others' work running.
            let cancel = async |handle: CallLocator| {
                let told = desk.act(&handle, 0, Action::Cancel).await.map_err(|error| error.to_string())?;
                tell(Reply::Acted { handle, attempts: 0, action: Action::Cancel, told });
                Ok(())
            };
            let problems: Vec<String> =
                join_all(handles.into_iter().map(cancel)).await.into_iter().filter_map(Result::err).collect();
            if problems.is_empty() { Reply::Finished } else { Reply::Failed(problems.join("\n")) }
        }
        Request::Act { handle, attempts, action } => {
            let told = desk.act(&handle, attempts, action.clone()).await?;
            Reply::Acted { handle, attempts, action, told }
        }
        Request::Tools { peer, is_refresh } => {
            let name = peer.name.clone();
            let listed = desk.tools(*peer, &RuleOverrides::default(), is_refresh).await;
            Reply::ToolsListed {
                peer: name,
                dropped: listed.map(|catalog| catalog.dropped.clone()).map_err(error_cause),
            }
        }
        Request::Rerun(file, options) => {
            file_jobs::replay(desk, file, *options).await.unwrap_or_else(|error| Reply::Failed(error.to_string()))
        }
        Request::Run(task) => staff.harness.run(desk, task, tell).await?,
        Request::Debug(Some(session), steer) => {
            Reply::Toast(desk.control_session(&session, steer).await?, Severity::Plain)
        }
        Request::Debug(None, steer) => Reply::Toast(desk.own_session()?.handle_command(steer)?, Severity::Plain),
        Request::PlayDemo => {
            for scene in &SCENES {
                tell(Reply::Narration(scene.narration));
                let handle = scene.begin(desk).await?;
                tell(Reply::Started(handle.clone()));
                demo::wait_until_idle(desk, &handle).await?;
                tokio::time::sleep(SCENE_PAUSE).await;
            }
            Reply::DemoFinished
        }
    })
}
