//! The work on a server's resources and prompts that is done on the desk's thread.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::reply::{PartialArgument, Reply, Watch};
use crate::config::{Peer, RuleOverrides};
use crate::engine::Approval;
use crate::protocol::mcp::resources::{Entry, ListKind};
use crate::runtime::{Error, FetchRequest, Runtime};
use crate::session::Severity;

/// The rest after listing or reading, so that a server which announces a change each time cannot make it spin.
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
    pub async fn run(&self, desk: &Runtime, peer: Peer, errand: ResourceRequest, tell: &impl Fn(Reply)) -> Reply {
        match errand {
            ResourceRequest::List(shelves) => {
                let mut trouble = None;
                for shelf in shelves {
                    trouble = trouble.or(desk.list_entries(peer.clone(), shelf).await.err().map(error_cause));
                }
                sleep(PAUSE).await;
                Reply::ResourcesListed { peer: peer.name, trouble }
            }
            ResourceRequest::Complete(entry, start) => {
                let values =
                    desk.complete_argument(peer, &entry, (&start.name, &start.text), start.others.clone()).await;
                Reply::Completed { entry: entry.into(), start: start.into(), values: values.map_err(error_cause) }
            }
            ResourceRequest::Watch(watch) => {
                let (keeper, dropped) = oneshot::channel();
                self.watches.borrow_mut().insert(watch.clone(), keeper);
                tokio::select! {
                    biased;
                    _ = dropped => Reply::Finished,
                    Err(error) = follow(desk, &peer, &watch.uri, tell) => {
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
async fn follow(desk: &Runtime, peer: &Peer, uri: &str, tell: &impl Fn(Reply)) -> Result<(), Error> {
    // Subscribing first leaves no gap in which a change could be missed.
    let mut subscription = desk.subscribe(peer.clone(), uri).await?;
    tell(Reply::Toast("Watching it. Each change adds a read to Calls.".into(), Severity::Good));
    loop {
        desk.wait_until_idle(&desk.fetch(
            peer.clone(),
            FetchRequest::Resource(uri.into()),
            RuleOverrides::default(),
            Approval::Ask,
        )?)
        .await?;
        sleep(PAUSE).await;
        subscription.changed().await?;
    }
}

/// What went wrong, for a place that already names the peer.
pub fn error_cause(error: Error) -> String {
    match error {
        Error::Unreachable { cause, .. } => cause,
        other => other.to_string(),
    }
}
