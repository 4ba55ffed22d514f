//! The work on a server's resources and prompts that is done on the desk's thread.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::fetch::Start;
use super::worker::Reply;
use crate::config::{Layer, Peer};
use crate::engine::Approval;
use crate::protocol::mcp::resources::{Entry, Shelf};
use crate::runtime::{Desk, Error, Fetch};
use crate::session::Tone;

/// The rest after listing or reading, so that a server which announces a change each time cannot make it spin.
const PAUSE: Duration = Duration::from_millis(250);

pub enum Errand {
    List(Vec<Shelf>),
    Complete(Entry, Start),
    Watch(Watch),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Watch {
    pub peer: String,
    pub uri: String,
}

#[derive(Default)]
pub struct Errands {
    /// A watch lasts until its sender is dropped.
    watches: RefCell<HashMap<Watch, oneshot::Sender<()>>>,
}

impl Errands {
    pub async fn run(&self, desk: &Desk, peer: Peer, errand: Errand, tell: &impl Fn(Reply)) -> Reply {
        match errand {
            Errand::List(shelves) => {
                let mut trouble = None;
                for shelf in shelves {
                    trouble = trouble.or(desk.shelf(peer.clone(), shelf).await.err().map(cause));
                }
                sleep(PAUSE).await;
                Reply::Stocked { peer: peer.name, trouble }
            }
            Errand::Complete(entry, start) => {
                let values = desk.complete(peer, &entry, (&start.name, &start.text), start.others.clone()).await;
                Reply::Completed { entry: entry.into(), start: start.into(), values: values.map_err(cause) }
            }
            Errand::Watch(watch) => {
                let (keeper, dropped) = oneshot::channel();
                self.watches.borrow_mut().insert(watch.clone(), keeper);
                tokio::select! {
                    biased;
                    _ = dropped => Reply::Finished,
                    Err(error) = follow(desk, &peer, &watch.uri, tell) => {
                        self.unwatch(&watch);
                        Reply::Unwatched(watch.clone(), error.to_string())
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
async fn follow(desk: &Desk, peer: &Peer, uri: &str, tell: &impl Fn(Reply)) -> Result<(), Error> {
    // Subscribing first leaves no gap in which a change could be missed.
    let mut subscription = desk.subscribe(peer.clone(), uri).await?;
    tell(Reply::Told("Watching it. Each change adds a read to Calls.".into(), Tone::Good));
    loop {
        desk.rest(&desk.fetch(peer.clone(), Fetch::Resource(uri.into()), Layer::default(), Approval::Ask)?).await?;
        sleep(PAUSE).await;
        subscription.changed().await?;
    }
}

/// What went wrong, for a place that already names the peer.
pub fn cause(error: Error) -> String {
    match error {
        Error::Unreachable { cause, .. } => cause,
        other => other.to_string(),
    }
}
