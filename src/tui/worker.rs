//! The thread that holds the desk, so that neither a peer nor a disk can make a key wait.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;

use super::errands::{Errand, Errands, Watch, cause};
use super::fetch::Start;
use super::interview::Asked;
use super::overlay::Report;
use super::runner::{Runner, Task};
use super::visits::{self, Visits};
use super::{Message, chores};
use crate::config::{Layer, Peer, Source};
use crate::demo::{self, SCENES};
use crate::engine::{Approval, CallId};
use crate::platform::{ENDINGS, Signal, Signals};
use crate::protocol::mcp::elicitation::Sampling;
use crate::protocol::mcp::resources::Entry;
use crate::replay::rerun;
use crate::runtime::{self, Action, Attendant, Desk, Fetch, NewCall, Steer};
use crate::session::{Handle, Tone};
use crate::util::json::Object;

/// How long each of the demo's scenes stays on screen before the next.
const SCENE_PAUSE: Duration = Duration::from_millis(1_100);

pub enum Request {
    Call(Box<NewCall>),
    Fetch(Box<Peer>, Fetch),
    Errand(Box<Peer>, Errand),
    Unwatch(Watch),
    Login(visits::Order),
    /// The operator lets the configured model answer this.
    Sample {
        asked: Asked,
        call: CallId,
        sampling: Sampling,
    },
    Replay {
        handle: Handle,
        edit: Option<Object>,
        approval: Approval,
    },
    Act {
        handle: Handle,
        attempts: usize,
        action: Action,
    },
    CancelAll(Vec<Handle>),
    Tools {
        peer: Box<Peer>,
        is_refresh: bool,
    },
    Rerun(PathBuf, Box<rerun::Options>),
    Run(Task),
    /// For this session, or else for our own.
    Steer(Option<PathBuf>, Steer),
    PlayDemo,
}

pub enum Reply {
    Started(Handle),
    /// A conversation has a new prompt.
    Talking(Handle),
    /// The action is on record. The call had so many attempts before it.
    Acted {
        handle: Handle,
        attempts: usize,
        action: Action,
        told: String,
    },
    /// The tools that cannot be called, each with its flaw, or why none could be listed.
    Listed {
        peer: String,
        dropped: Result<Vec<(String, String)>, String>,
    },
    /// Its resources and prompts are on record.
    Stocked {
        peer: String,
        trouble: Option<String>,
    },
    Completed {
        entry: Box<Entry>,
        start: Box<Start>,
        values: Result<Vec<String>, String>,
    },
    /// A watch has ended by itself, for this reason.
    Unwatched(Watch, String),
    Login(visits::News),
    Sampled(Asked, Result<Value, String>),
    Report(Report),
    Told(String, Tone),
    /// What a probe would send.
    Probable {
        number: usize,
        text: String,
    },
    /// What pruning would do, and what it has done.
    Prunable {
        age: Duration,
        text: String,
    },
    Pruned {
        removed: Vec<PathBuf>,
        text: String,
    },
    Narration(&'static str),
    /// The demo's last scene is over.
    Played,
    /// The request needs no further word.
    Finished,
    Failed(String),
    /// The sessions that this process owns now.
    Owning(Vec<PathBuf>),
}

/// What is kept on the desk's thread from one request to the next.
struct Staff {
    runner: Runner,
    errands: Errands,
    visits: Rc<Visits>,
}

pub struct Worker {
    pub requests: UnboundedSender<Request>,
    thread: JoinHandle<()>,
}

impl Worker {
    pub fn start(source: Source, messages: Sender<Message>) -> Worker {
        let (requests, inbox) = unbounded_channel();
        let (ready, readiness) = std::sync::mpsc::channel();
        let thread = std::thread::spawn(move || {
            let served = runtime::run(async {
                forward_signals(&messages);
                _ = ready.send(());
                serve(Rc::new(Desk::new(source, true)), inbox, messages.clone()).await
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
    let (mut signals, messages) = (Signals::catch(ENDINGS), messages.clone());
    spawn_local(async move {
        loop {
            let is_typed = matches!(signals.next().await, Signal::SIGINT | Signal::SIGQUIT);
            _ = messages.send(if is_typed { Message::Break } else { Message::Interrupted });
        }
    });
}

async fn serve(desk: Rc<Desk>, mut inbox: UnboundedReceiver<Request>, messages: Sender<Message>) {
    let mut tasks = tokio::task::JoinSet::new();
    let (visits, mut has_failed) = (Visits::new(messages.clone()), false);
    let staff = Rc::new(Staff { runner: Runner::default(), errands: Errands::default(), visits: visits.clone() });
    desk.attend(Attendant { is_present: true, show: Rc::new(move |visit| visits.show(visit, false)) });
    desk.is_attended.set(true);
    loop {
        tokio::select! {
            request = inbox.recv() => {
                let Some(request) = request else { break };
                let (desk, staff, messages) = (desk.clone(), staff.clone(), messages.clone());
                while tasks.try_join_next().is_some() {}
                tasks.spawn_local(async move {
                    let tell = |reply: Reply| {
                        _ = messages.send(Message::Reply(Reply::Owning(desk.owned())));
                        _ = messages.send(Message::Reply(reply));
                    };
                    let reply = carry_out(&desk, &staff, request, &tell).await;
                    tell(reply.unwrap_or_else(|error| Reply::Failed(error.to_string())));
                });
            }
            () = desk.changed() => {
                let failure = desk.check().err();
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
async fn started(desk: &Desk, handle: Handle, tell: &impl Fn(Reply)) -> Reply {
    tell(Reply::Started(handle.clone()));
    match desk.keep_in_step(&handle).await {
        Ok(()) => Reply::Finished,
        Err(error) => Reply::Failed(format!("It was sent, but the earlier calls of its task are out of date: {error}")),
    }
}

async fn carry_out(
    desk: &Desk,
    staff: &Staff,
    request: Request,
    tell: &impl Fn(Reply),
) -> Result<Reply, runtime::Error> {
    Ok(match request {
        Request::Call(new) => started(desk, desk.call(*new).await?.handle, tell).await,
        Request::Fetch(peer, fetch) => Reply::Started(desk.fetch(*peer, fetch, Layer::default(), Approval::Ask)?),
        Request::Errand(peer, errand) => staff.errands.run(desk, *peer, errand, tell).await,
        Request::Login(order) => staff.visits.carry_out(desk, order).await,
        Request::Unwatch(watch) => {
            staff.errands.unwatch(&watch);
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
            let cancel = async |handle: Handle| {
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
            let listed = desk.tools(*peer, &Layer::default(), is_refresh).await;
            Reply::Listed { peer: name, dropped: listed.map(|catalog| catalog.dropped.clone()).map_err(cause) }
        }
        Request::Rerun(file, options) => {
            chores::replay(desk, file, *options).await.unwrap_or_else(|error| Reply::Failed(error.to_string()))
        }
        Request::Run(task) => staff.runner.run(desk, task, tell).await?,
        Request::Steer(Some(session), steer) => Reply::Told(desk.steer(&session, steer).await?, Tone::Plain),
        Request::Steer(None, steer) => Reply::Told(desk.own()?.steer(steer)?, Tone::Plain),
        Request::PlayDemo => {
            for scene in &SCENES {
                tell(Reply::Narration(scene.narration));
                let handle = scene.begin(desk).await?;
                tell(Reply::Started(handle.clone()));
                demo::rest(desk, &handle).await?;
                tokio::time::sleep(SCENE_PAUSE).await;
            }
            Reply::Played
        }
    })
}
