//! The terminal's part in an OAuth login.

use std::rc::Rc;

use tokio::task::spawn_local;

use super::{lines, output};
use crate::net::oauth::PendingLogin;
use crate::platform::desktop;
use crate::runtime::LoginPrompter;

/// For a login that a call starts. Unless stdin is a terminal, it is that command's own.
pub fn prompter() -> LoginPrompter {
    let is_present = output::has_terminal();
    LoginPrompter { is_user_present: is_present, show: Rc::new(move |visit| show(visit, true, is_present)) }
}

pub fn show(visit: Rc<PendingLogin>, may_open: bool, may_paste: bool) {
    let how = if may_open && desktop::open_url(visit.page.as_str()).is_ok() {
        "your browser is opening"
    } else {
        "open this page"
    };
    output::note(&format!("To log in to {}, {how}:\n\n  {}\n", visit.peer, visit.page));
    if may_paste {
        output::note("A browser on another machine ends at a page that does not load. Paste its address here.");
        spawn_local(async move {
            tokio::select! {
                biased;
                () = visit.finished() => {}
                () = read_pasted_urls(&visit) => {}
            }
        });
    }
}

async fn read_pasted_urls(visit: &PendingLogin) {
    while let Some(line) = lines::next().await {
        match visit.paste(&line) {
            Ok(()) => return,
            Err(_) if line.trim().is_empty() => {}
            Err(problem) => output::warn(problem),
        }
    }
}
