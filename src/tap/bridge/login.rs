//! Opens the browser for a login. The login goes on by itself, whether or not a request waits for it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::net::oauth::PendingLogin;
use crate::platform::desktop;
use crate::runtime::SharedLogin;
use crate::tap::warnings::warn;

/// How long a request that does not wait for a login waits to learn whether its page has opened.
const OPENING_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Default, PartialEq, Eq)]
pub enum LoginState {
    /// No login is under way.
    #[default]
    Idle,
    Starting,
    PageOpen,
    Done,
    Failed(String),
}

#[derive(Default)]
pub struct BrowserLogin {
    state: Rc<watch::Sender<LoginState>>,
    /// A page has been opened since the server last accepted a request. A user who closed it gets no other.
    has_opened: Rc<Cell<bool>>,
}

impl BrowserLogin {
    /// Starts a login, unless one is under way. Returns whether there is one now.
    pub fn start(&self, login: SharedLogin) -> bool {
        if matches!(*self.state.borrow(), LoginState::Starting | LoginState::PageOpen) {
            return true;
        }
        if self.has_opened.get() || !desktop::has_browser() {
            return false;
        }
        self.state.send_replace(LoginState::Starting);
        spawn_local(run(login, self.state.clone(), self.has_opened.clone()));
        true
    }

    /// Waits briefly for the page to open, and returns how far the login has got.
    pub async fn opened(&self) -> LoginState {
        _ = timeout(OPENING_TIMEOUT, self.state.subscribe().wait_for(|state| *state != LoginState::Starting)).await;
        self.state.borrow().clone()
    }

    pub async fn ended(&self) -> LoginState {
        _ = self.state.subscribe().wait_for(|state| matches!(state, LoginState::Done | LoginState::Failed(_))).await;
        self.state.borrow().clone()
    }

    pub fn note_accepted(&self) {
        self.has_opened.set(false);
    }
}

async fn run(login: SharedLogin, state: Rc<watch::Sender<LoginState>>, has_opened: Rc<Cell<bool>>) {
    let mut open_error = None;
    let show = |own: Option<Rc<PendingLogin>>| {
        if let Some(own) = own {
            has_opened.set(true);
            if let Err(error) = desktop::open_url(own.page.as_str()) {
                open_error = Some(error.to_string());
                return own.cancel();
            }
            warn(&format!("To log in to {}, your browser is opening.", own.peer));
        }
        state.send_replace(LoginState::PageOpen);
    };
    let ended = match login.run(show).await {
        Ok(()) => LoginState::Done,
        Err(error) => LoginState::Failed(open_error.unwrap_or_else(|| error.to_string())),
    };
    state.send_replace(ended);
}
