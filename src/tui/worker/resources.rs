//! Lists, completes and watches a server's resources and prompts, on the worker thread.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::reply::{PartialArgument, Reply, Watch};
use crate::config::{Peer, RuleOverrides};
use crate::engine::Approval;
use crate::protocol::mcp::resources::{Entry, ListKind};
use crate::runtime::{self, Error, FetchRequest, Runtime};
use crate::session::Severity;

/// The delay after listing or reading, so that a server which announces a change each time cannot cause a busy loop.
const PAUSE: Duration = Duration::from_millis(250);

pub enum ResourceRequest {
    List(Vec<ListKind>),
    Complete(Entry, PartialArgument),
    Watch(Watch),
}

#[derive(Default)]
pub struct ResourceWorker {
    /// A watch lasts until its sender is dropped.
    watches: RefCell<HashMap<Watch, oneshot::Sender<()>>>,
}

impl ResourceWorker {
    pub async fn run(
        &self,
        runtime: &Runtime,
        peer: Peer,
        request: ResourceRequest,
        send_reply: &impl Fn(Reply),
    ) -> Reply {
        match request {
            ResourceRequest::List(kinds) => {
                let mut problem = None;
                for kind in kinds {
                    problem =
                        problem.or(runtime::list_entries(runtime, peer.clone(), kind).await.err().map(error_cause));
                }
                sleep(PAUSE).await;
                Reply::ResourcesListed { peer: peer.name, problem: problem.map(|problem| problem.to_string()) }
            }
            ResourceRequest::Complete(entry, start) => {
                let values =
                    runtime::complete_argument(runtime, peer, &entry, (&start.name, &start.text), start.others.clone())
                        .await;
                Reply::Completed { entry: entry.into(), start: start.into(), values: values.map_err(error_cause) }
            }
            ResourceRequest::Watch(watch) => {
                let (keeper, dropped) = oneshot::channel();
                self.watches.borrow_mut().insert(watch.clone(), keeper);
                tokio::select! {
                    biased;
                    _ = dropped => Reply::Finished,
                    Err(error) = follow(runtime, &peer, &watch.uri, send_reply) => {
                        self.unwatch(&watch);
                        Reply::WatchEnded(watch.clone(), error.to_string())
                    }
                }
            }
        }
    }

    pub fn unwatch(&self, watch: &Watch) {
        self.watches.borrow_mut().remove(watch);
    }
}

/// Reads a resource now and after each change, until that fails.
async fn follow(runtime: &Runtime, peer: &Peer, uri: &str, send_reply: &impl Fn(Reply)) -> Result<(), Error> {
    // Subscribing first leaves no gap in which a change could be missed.
    let mut subscription = runtime::subscribe(runtime, peer.clone(), uri).await?;
    send_reply(Reply::Toast("Watching it. Each change adds a read to Calls.".into(), Severity::Good));
    loop {
        let request = FetchRequest::Resource(uri.into());
        let read = runtime::fetch(runtime, peer.clone(), request, RuleOverrides::default(), Approval::Ask)?;
        runtime.wait_until_idle(&read).await?;
        sleep(PAUSE).await;
        subscription.changed().await?;
    }
}

/// The cause of an error, for a place that already names the peer.
pub fn error_cause(error: Error) -> anyhow::Error {
    match error {
        Error::Unreachable { cause, .. } => anyhow::Error::msg(cause),
        other => other.into(),
    }
}
