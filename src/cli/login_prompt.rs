//! The terminal's part in an OAuth login.

use std::rc::Rc;

use tokio::task::spawn_local;

use super::{lines, output};
use crate::net::oauth::PendingLogin;
use crate::platform::desktop;
use crate::runtime::LoginPrompter;

#[derive(Clone, Copy)]
pub struct PromptOptions {
    pub opens_browser: bool,
    /// Whether stdin is read for the redirect URL.
    pub accepts_paste: bool,
}

/// The prompter for a login that a call starts. The prompter reads stdin only if that is a terminal, since a pipe holds
/// the
/// command's own input.
pub fn prompter() -> LoginPrompter {
    let is_present = output::has_terminal();
    let options = PromptOptions { opens_browser: true, accepts_paste: is_present };
    LoginPrompter { is_user_present: is_present, show: Rc::new(move |login| show(login, options)) }
}

pub fn show(login: Rc<PendingLogin>, options: PromptOptions) {
    let how = if options.opens_browser && desktop::open_url(login.page.as_str()).is_ok() {
        "your browser is opening"
    } else {
        "open this page"
    };
    output::note(&format!("To log in to {}, {how}:\n\n  {}\n", login.peer, login.page));
    if options.accepts_paste {
        output::note("A browser on another machine ends at a page that does not load. Paste its address here.");
        spawn_local(async move {
            tokio::select! {
                biased;
                () = login.finished() => {}
                () = read_pasted_urls(&login) => {}
            }
        });
    }
}

async fn read_pasted_urls(login: &PendingLogin) {
    while let Some(line) = lines::next().await {
        match login.paste(&line) {
            Ok(()) => return,
            Err(_) if line.trim().is_empty() => {}
            Err(problem) => output::warn(&problem.to_string()),
        }
    }
}
