//! How the runtime asks a user interface to show a login.

use std::rc::Rc;

use crate::net::oauth::PendingLogin;

/// Sends the user to a login page.
#[derive(Clone)]
pub struct LoginPrompter {
    /// Whether somebody is there to notice a login that a call starts by itself.
    pub is_user_present: bool,
    /// Shows the login's page, and must not block. The login can be completed or cancelled until it ends.
    pub show: Rc<dyn Fn(Rc<PendingLogin>)>,
}
