//! A login in the browser that several processes need at once. One opens the page, and the others wait for it.

use std::rc::Rc;

use reqwest::header::HeaderValue;

use super::error::AuthError;
use crate::net::oauth::{Account, Challenge, PendingLogin};
use crate::util::poll;

/// A refusal that only a new login can mend.
#[derive(Clone)]
pub struct SharedLogin {
    pub(super) account: Rc<Account>,
    pub(super) challenge: Challenge,
    /// The `Authorization` header that was refused.
    pub(super) refused: Option<HeaderValue>,
}

impl SharedLogin {
    /// Ends once the store has a new token, from whichever process. `show` gets the login to open, or `None` if another
    /// process has opened one.
    pub async fn run(self, show: impl FnOnce(Option<Rc<PendingLogin>>)) -> Result<(), AuthError> {
        let Some(_lock) = self.account.try_lock_browser()? else {
            show(None);
            return self.wait_for_other().await;
        };
        if self.is_replaced().await {
            return Ok(());
        }
        let old = self.account.load().await.ok().flatten();
        tokio::select! {
            biased;
            done = self.account.log_in(old.as_ref(), Some(&self.challenge), &[], |login| show(Some(login))) => {
                Ok(done.map(drop)?)
            }
            // The user may prefer `indoubt login` to the page that is open.
            () = self.replaced() => Ok(()),
        }
    }

    async fn wait_for_other(&self) -> Result<(), AuthError> {
        while self.account.try_lock_browser()?.is_none() {
            poll::pause().await;
        }
        if self.is_replaced().await { Ok(()) } else { Err(AuthError::OtherLoginFailed) }
    }

    async fn replaced(&self) {
        let mut checked = None;
        loop {
            // A keyring is slow, so it is read only after a change.
            let version = Some(self.account.store_version());
            if std::mem::replace(&mut checked, version) != version && self.is_replaced().await {
                return;
            }
            poll::pause().await;
        }
    }

    async fn is_replaced(&self) -> bool {
        matches!(self.account.load().await, Ok(Some(grant)) if grant.header() != self.refused)
    }
}
