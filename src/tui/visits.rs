//! The visits to login pages that are waited for, on the desk's thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::mpsc::Sender;

use tokio::task::spawn_local;

use super::Message;
use super::worker::Reply;
use crate::config::Peer;
use crate::net::oauth::Visit;
use crate::runtime::Desk;
use crate::session::Tone;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct VisitId(pub u64);

/// A visit, as the screen knows it.
#[derive(Clone, Debug)]
pub struct Page {
    pub id: VisitId,
    pub peer: String,
    pub url: String,
}

pub enum Order {
    LogIn(Box<Peer>),
    LogOut(Box<Peer>),
    /// The browser ended at this address.
    Paste(VisitId, String),
    Cancel(VisitId),
}

pub enum News {
    /// A page waits for a person, who may have asked for it.
    Waiting {
        page: Page,
        is_asked_for: bool,
    },
    /// What was pasted did not end the visit.
    Refused(VisitId, &'static str),
    Over(VisitId),
    LoggedIn(Box<Peer>),
}

pub struct Visits {
    open: RefCell<HashMap<VisitId, Rc<Visit>>>,
    last: Cell<VisitId>,
    messages: Sender<Message>,
}

impl Visits {
    pub fn new(messages: Sender<Message>) -> Rc<Visits> {
        Rc::new(Visits { open: RefCell::default(), last: Cell::default(), messages })
    }

    pub fn show(self: &Rc<Visits>, visit: Rc<Visit>, is_asked_for: bool) {
        let (id, visits) = (VisitId(self.last.get().0 + 1), self.clone());
        self.last.set(id);
        self.open.borrow_mut().insert(id, visit.clone());
        self.tell(News::Waiting {
            page: Page { id, peer: visit.peer.clone(), url: visit.page.to_string() },
            is_asked_for,
        });
        spawn_local(async move {
            visit.over().await;
            visits.open.borrow_mut().remove(&id);
            visits.tell(News::Over(id));
        });
    }

    fn tell(&self, news: News) {
        _ = self.messages.send(Message::Reply(Reply::Login(news)));
    }

    pub async fn carry_out(self: &Rc<Visits>, desk: &Desk, order: Order) -> Reply {
        let visit = |id: VisitId| self.open.borrow().get(&id).cloned();
        match order {
            Order::LogIn(peer) => match desk.log_in(Peer::clone(&peer), &[], |visit| self.show(visit, true)).await {
                Ok(_) => Reply::Login(News::LoggedIn(peer)),
                Err(error) => Reply::Failed(error.to_string()),
            },
            Order::LogOut(peer) => match desk.log_out(&peer).await {
                Ok(true) => Reply::Told(format!("Logged out of {}.", peer.name), Tone::Plain),
                Ok(false) => Reply::Told(format!("There was no login to {}.", peer.name), Tone::Plain),
                Err(error) => Reply::Failed(error.to_string()),
            },
            Order::Paste(id, address) => match visit(id).map(|visit| visit.paste(&address)) {
                Some(Err(problem)) => Reply::Login(News::Refused(id, problem)),
                _ => Reply::Finished,
            },
            Order::Cancel(id) => {
                visit(id).into_iter().for_each(|visit| visit.cancel());
                Reply::Finished
            }
        }
    }
}
