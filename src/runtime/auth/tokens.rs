//! A connection's OAuth token: when to refresh it, when to ask for a login, and when to give up.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderValue;
use tokio::sync::watch;
use tokio::task::spawn_local;
use url::Url;

use super::error::AuthError;
use super::shared_login::SharedLogin;
use crate::config::{Address, Origin, Peer, Prompt};
use crate::net::oauth::{Account, Challenge, Grant, StoreVersion};
use crate::runtime::recording::recorder::Recorder;
use crate::util::commands;
use crate::util::text::excerpt;

/// How long a token that could not be replaced in time is used before another try.
const RENEWAL_RETRY_DELAY: SignedDuration = SignedDuration::from_secs(30);
/// The least time for which a token counts as fresh, so that a request can leave with it.
const MIN_FRESHNESS: SignedDuration = SignedDuration::from_secs(1);

/// What has been tried since the peer last accepted a token.
#[derive(Clone, Copy, PartialEq)]
enum Tried {
    Nothing,
    Refresh,
    Everything,
}

pub struct Tokens {
    recorder: Rc<Recorder>,
    account: Rc<Account>,
    /// The peer as a command line names it.
    argument: String,
    /// Present for a bridge, whose login command has to say more.
    bridged: Option<Peer>,
    grant: RefCell<Option<Grant>>,
    /// The store's version at the last read, and when to read the store again regardless.
    read: Cell<Option<(StoreVersion, Option<Timestamp>)>>,
    tried: Cell<Tried>,
    /// The token was refused, and no renewal has followed. A lookup asks for none, since it has only one attempt.
    is_refused: Cell<bool>,
    /// An agent's refusal of a send is confirmed by a read with the same token, so that token has to stay.
    keeps_refused: bool,
    /// Each refresh that is under way holds a receiver.
    refreshes: watch::Sender<()>,
    /// Present if the latest renewal failed only because nobody was there to log in.
    needed_login: RefCell<Option<SharedLogin>>,
}

/// Clears the login page, however the login ends.
struct LoginPageGuard<'a>(&'a watch::Sender<Option<Url>>);

impl Drop for LoginPageGuard<'_> {
    fn drop(&mut self) {
        self.0.send_replace(None);
    }
}

impl Tokens {
    /// `None` for a peer that can have no login.
    pub fn new(recorder: &Rc<Recorder>, peer: &Peer, address: &Address) -> Option<Tokens> {
        let account = Rc::new(Account::new(&recorder.store.home, peer, address).ok()?);
        let argument = match &peer.origin {
            Origin::CommandLine => commands::peer(address.redacted.first()?),
            _ => commands::peer(&peer.name),
        };
        Some(Tokens {
            recorder: recorder.clone(),
            account,
            argument,
            bridged: peer.remote().map(|_| peer.clone()),
            grant: RefCell::default(),
            read: Cell::default(),
            tried: Tried::Nothing.into(),
            is_refused: Cell::default(),
            keeps_refused: peer.is_agent(),
            refreshes: watch::Sender::default(),
            needed_login: RefCell::default(),
        })
    }

    /// A login or a logout in any process makes the token stale.
    pub fn is_fresh(&self) -> bool {
        let Some((store_version, until)) = self.read.get().filter(|_| !self.is_refused.get()) else { return false };
        until.is_none_or(|until| Timestamp::now() < until) && store_version == self.account.store_version()
    }

    pub fn header(&self) -> Option<HeaderValue> {
        self.grant.borrow().as_ref()?.header()
    }

    /// Whether the peer's tokens come from the user's login in the browser.
    pub fn is_personal(&self) -> bool {
        self.account.is_interactive()
    }

    /// Whether the token has been refused as invalid, and could not be refreshed.
    pub fn has_lapsed(&self) -> bool {
        let is_current = |needed: &SharedLogin| needed.refused.is_some() && needed.refused == self.header();
        self.needed_login.borrow().as_ref().is_some_and(|needed| !needed.challenge.lacks_scope && is_current(needed))
    }

    pub fn note_accepted(&self) {
        self.needed_login.take();
        self.tried.set(Tried::Nothing);
    }

    /// Makes `prepare` refresh the token, unless a new one has been tried already.
    pub fn note_refused(&self) {
        self.is_refused.set(!self.keeps_refused && self.tried.get() == Tried::Nothing && self.header().is_some());
    }

    pub async fn prepare(&self) -> Result<(), AuthError> {
        let stored = self.load().await?;
        let is_refused = self.is_refused.take() && stored.as_ref().and_then(Grant::header) == self.header();
        let grant = match stored {
            // If the refresh fails, the old token is sent, and its refusal causes another try.
            Some(old) if old.is_due() || is_refused => {
                self.replace(Some(old.clone()), None).await.ok().flatten().or(Some(old))
            }
            None if !self.account.is_interactive() && self.account.has_configured_server() => {
                self.replace(None, None).await?
            }
            stored => stored,
        };
        self.store(grant, if is_refused { Tried::Refresh } else { Tried::Nothing });
        Ok(())
    }

    /// Replaces the token that was refused with this challenge.
    pub async fn renew(&self, challenge: Challenge, page: &watch::Sender<Option<Url>>) -> Result<(), AuthError> {
        // After a failure, the next call starts from the beginning.
        self.needed_login.take();
        self.is_refused.set(false);
        let stored = self.load().await?;
        let tried = self.tried.replace(Tried::Nothing);
        let scopes = excerpt(&challenge.scopes.join(" "));
        match &stored {
            Some(other) if other.header() != self.header() && !other.is_due() => {
                self.store(stored, Tried::Nothing);
                return Ok(());
            }
            Some(_) if challenge.lacks_scope && scopes.is_empty() => {
                return Err(AuthError::UnknownScope { login: self.login_command() });
            }
            Some(old) if challenge.lacks_scope && old.has_asked_for(&challenge.scopes) => {
                return Err(AuthError::ScopeAlreadyRequested { scopes });
            }
            Some(_) if !challenge.lacks_scope && tried == Tried::Everything => {
                return Err(AuthError::NewTokenRefused);
            }
            _ => {}
        }
        let is_interactive = self.account.is_interactive();
        if (!is_interactive || (!challenge.lacks_scope && tried == Tried::Nothing))
            && let Some(grant) = self.replace(stored.clone(), Some(challenge.clone())).await?
        {
            self.store(Some(grant), if is_interactive { Tried::Refresh } else { Tried::Everything });
            return Ok(());
        }

        let prompter =
            self.recorder.login_prompter.borrow().clone().filter(|prompter| match self.account.settings.prompt {
                Prompt::Auto => prompter.is_user_present,
                Prompt::Always => true,
                Prompt::Never => false,
            });
        let Some(prompter) = prompter else {
            if self.account.settings.prompt != Prompt::Never {
                let refused = stored.as_ref().and_then(Grant::header);
                let needed = SharedLogin { account: self.account.clone(), challenge: challenge.clone(), refused };
                self.needed_login.replace(Some(needed));
            }
            let login = self.login_command();
            return Err(if challenge.lacks_scope && !scopes.is_empty() {
                AuthError::NeedsScope { login, option: commands::option("--scope", &scopes) }
            } else if stored.is_none() && !challenge.is_bearer() {
                AuthError::NeedsCredentials { login }
            } else {
                AuthError::NeedsLogin { login }
            });
        };
        let shown = LoginPageGuard(page);
        let logging_in = self.account.log_in(stored.as_ref(), Some(&challenge), &[], |login| {
            shown.0.send_replace(Some(login.page.clone()));
            (prompter.show)(login);
        });
        let (grant, _) = logging_in.await?;
        self.store(Some(grant), Tried::Everything);
        Ok(())
    }

    async fn load(&self) -> Result<Option<Grant>, AuthError> {
        self.account.load().await.map_err(|cause| AuthError::UnreadableLogin { cause, login: self.login_command() })
    }

    /// The renewal continues if the caller is dropped, because a refresh token may work only once.
    async fn replace(&self, old: Option<Grant>, challenge: Option<Challenge>) -> Result<Option<Grant>, AuthError> {
        let account = self.account.clone();
        let under_way = self.refreshes.subscribe();
        let replaced = spawn_local(async move {
            let _under_way = under_way;
            account.renew(old.as_ref(), challenge.as_ref()).await
        });
        Ok(replaced.await??)
    }

    pub async fn refresh_ended(&self) {
        self.refreshes.closed().await;
    }

    fn store(&self, grant: Option<Grant>, tried: Tried) {
        if let Some(grant) = &grant {
            self.recorder.add_secrets(&grant.secrets());
        }
        let now = Timestamp::now();
        let until = grant.as_ref().and_then(|grant| grant.due);
        let until = until.map(|due| if due <= now { now + RENEWAL_RETRY_DELAY } else { due.max(now + MIN_FRESHNESS) });
        self.read.set(Some((self.account.store_version(), until)));
        self.grant.replace(grant);
        self.tried.set(tried);
        self.is_refused.set(false);
    }

    pub fn needed_login(&self) -> Option<SharedLogin> {
        self.needed_login.borrow().clone()
    }

    pub fn login_command(&self) -> String {
        let bridged = self.bridged.as_ref().and_then(|peer| peer.bridge_login_arguments(&self.recorder.store.home));
        format!("indoubt login {}", bridged.as_ref().unwrap_or(&self.argument))
    }
}
