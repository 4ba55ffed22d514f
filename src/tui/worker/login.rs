//! The visits to login pages that are waited for, on the desk's thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::mpsc::Sender;

use tokio::task::spawn_local;

use super::reply::{LoginEvent, LoginId, LoginPage, Message, Reply};
use crate::config::Peer;
use crate::net::oauth::PendingLogin;
use crate::runtime::Runtime;
use crate::session::Severity;

pub enum LoginRequest {
    LogIn(Box<Peer>),
    LogOut(Box<Peer>),
    /// The browser ended at this address.
    Paste(LoginId, String),
    Cancel(LoginId),
}

pub struct Logins {
    open: RefCell<HashMap<LoginId, Rc<PendingLogin>>>,
    last: Cell<LoginId>,
    messages: Sender<Message>,
}

impl Logins {
    pub fn new(messages: Sender<Message>) -> Rc<Logins> {
        Rc::new(Logins { open: RefCell::default(), last: Cell::default(), messages })
    }

    pub fn show(self: &Rc<Logins>, visit: Rc<PendingLogin>, is_asked_for: bool) {
        let (id, visits) = (LoginId(self.last.get().0 + 1), self.clone());
        self.last.set(id);
        self.open.borrow_mut().insert(id, visit.clone());
        self.notify(LoginEvent::Waiting {
            page: LoginPage { id, peer: visit.peer.clone(), url: visit.page.to_string() },
            is_asked_for,
        });
        spawn_local(async move {
            visit.finished().await;
            visits.open.borrow_mut().remove(&id);
            visits.notify(LoginEvent::Ended(id));
        });
    }

    fn notify(&self, news: LoginEvent) {
        _ = self.messages.send(Message::Reply(Reply::Login(news)));
    }

    pub async fn handle(self: &Rc<Logins>, desk: &Runtime, order: LoginRequest) -> Reply {
        let visit = |id: LoginId| self.open.borrow().get(&id).cloned();
        match order {
            LoginRequest::LogIn(peer) => {
                match desk.log_in(Peer::clone(&peer), &[], |visit| self.show(visit, true)).await {
                    Ok(_) => Reply::Login(LoginEvent::LoggedIn(peer)),
                    Err(error) => Reply::Failed(error.to_string()),
                }
            }
            LoginRequest::LogOut(peer) => match desk.log_out(&peer).await {
                Ok(true) => Reply::Toast(format!("Logged out of {}.", peer.name), Severity::Plain),
                Ok(false) => Reply::Toast(format!("There was no login to {}.", peer.name), Severity::Plain),
                Err(error) => Reply::Failed(error.to_string()),
            },
            LoginRequest::Paste(id, address) => match visit(id).map(|visit| visit.paste(&address)) {
                Some(Err(problem)) => Reply::Login(LoginEvent::Refused(id, problem)),
                _ => Reply::Finished,
            },
            LoginRequest::Cancel(id) => {
                visit(id).into_iter().for_each(|visit| visit.cancel());
                Reply::Finished
            }
        }
    }
}
