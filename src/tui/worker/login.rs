//! The OAuth logins that wait for the user, on the worker thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::mpsc::Sender;

use tokio::task::spawn_local;

use super::reply::{LoginEvent, LoginId, LoginPage, LoginTrigger, Message, Reply};
use crate::config::Peer;
use crate::net::oauth::PendingLogin;
use crate::runtime::{self, Runtime};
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

    pub fn show(self: &Rc<Logins>, login: Rc<PendingLogin>, trigger: LoginTrigger) {
        let id = LoginId(self.last.get().0 + 1);
        let logins = self.clone();
        self.last.set(id);
        self.open.borrow_mut().insert(id, login.clone());
        self.notify(LoginEvent::Waiting {
            page: LoginPage { id, peer: login.peer.clone(), url: login.page.to_string() },
            trigger,
        });
        spawn_local(async move {
            login.finished().await;
            logins.open.borrow_mut().remove(&id);
            logins.notify(LoginEvent::Ended(id));
        });
    }

    fn notify(&self, event: LoginEvent) {
        _ = self.messages.send(Message::Reply(Reply::Login(event)));
    }

    pub async fn handle(self: &Rc<Logins>, runtime: &Runtime, request: LoginRequest) -> Reply {
        let login = |id: LoginId| self.open.borrow().get(&id).cloned();
        match request {
            LoginRequest::LogIn(peer) => {
                match runtime::log_in(runtime, Peer::clone(&peer), &[], |login| self.show(login, LoginTrigger::User))
                    .await
                {
                    Ok(_) => Reply::Login(LoginEvent::LoggedIn(peer)),
                    Err(error) => Reply::Failed(error.to_string()),
                }
            }
            LoginRequest::LogOut(peer) => match runtime::log_out(runtime, &peer).await {
                Ok(true) => Reply::Toast(format!("Logged out of {}.", peer.name), Severity::Plain),
                Ok(false) => Reply::Toast(format!("There was no login to {}.", peer.name), Severity::Plain),
                Err(error) => Reply::Failed(error.to_string()),
            },
            LoginRequest::Paste(id, address) => match login(id).map(|login| login.paste(&address)) {
                Some(Err(problem)) => Reply::Login(LoginEvent::Refused(id, problem)),
                _ => Reply::Finished,
            },
            LoginRequest::Cancel(id) => {
                if let Some(login) = login(id) {
                    login.cancel();
                }
                Reply::Finished
            }
        }
    }
}
