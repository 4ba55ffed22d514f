//! The commands that log in to a peer and out again, and the terminal's part in any login.

use std::rc::Rc;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;
use tokio::task::spawn_local;

use super::output::{self, GOOD, paint};
use super::{Context, Exit, lines};
use crate::net::oauth::{GrantLocation, PendingLogin};
use crate::platform::desktop;
use crate::runtime::{self, LoginPrompter};
use crate::util::text::{duration, sanitize};

pub const LOGIN_EXAMPLES: &str = "Examples:\n  indoubt login shop\n  \
    indoubt login https://crm.example/mcp --scope contacts:write\n  \
    indoubt login shop --no-browser     # over SSH: open the page anywhere, and paste where it leads";

#[derive(Args)]
pub struct LoginArgs {
    /// A configured name, or an http(s) URL
    peer: String,
    /// Ask for this scope too. Repeat it for several
    #[arg(long)]
    scope: Vec<String>,
    /// Print the page's address, and open nothing
    #[arg(long)]
    no_browser: bool,
}

pub async fn login(context: &Context, args: LoginArgs) -> Result<Exit> {
    let (peer, out) = (context.config()?.choose(&args.peer, &[])?, &context.out);
    let name = peer.name.clone();
    let (grant, place) = tokio::select! {
        done = context.desk.log_in(peer, &args.scope, |visit| show(visit, !args.no_browser, true)) => done?,
        () = runtime::wait_for_interrupt() => return Ok(Exit::NotRun),
    };
    let file = match &place {
        GrantLocation::Keyring => None,
        GrantLocation::File(path) => Some(path.display().to_string()),
    };
    if out.is_json {
        let (issuer, scopes, expires) = (grant.issuer(), &grant.scopes, grant.expires);
        out.json(&json!({"peer": name, "issuer": issuer, "scopes": scopes, "expires": expires, "file": file}));
        return Ok(Exit::Done);
    }
    out.line(format!("{} Logged in to {}.", paint(GOOD, "✓"), sanitize(&name)));
    let life = grant.expires.map(|expires| Timestamp::now().duration_until(expires).try_into().unwrap_or_default());
    let facts = [
        ("issuer", Some(grant.issuer().to_owned())),
        ("scopes", Some(grant.scopes.join(" ")).filter(|scopes| !scopes.is_empty())),
        ("expires", life.map(|life| format!("in {}", duration(life)))),
        ("kept in", file.or(Some("the system's keyring".into()))),
    ];
    for (label, fact) in facts {
        fact.iter().for_each(|fact| out.line(format!("  {label:8} {}", sanitize(fact))));
    }
    Ok(Exit::Done)
}

pub async fn logout(context: &Context, peer: &str) -> Result<Exit> {
    let (peer, out) = (context.config()?.choose(peer, &[])?, &context.out);
    match context.desk.log_out(&peer).await? {
        had_login if out.is_json => out.json(&json!({"peer": peer.name, "had_login": had_login})),
        true => out.line(format!("Logged out of {}.", sanitize(&peer.name))),
        false => out.line(format!("There was no login to {}.", sanitize(&peer.name))),
    }
    Ok(Exit::Done)
}

/// For a login that a call starts. Unless stdin is a terminal, it is that command's own.
pub fn prompter() -> LoginPrompter {
    let is_present = output::has_terminal();
    LoginPrompter { is_user_present: is_present, show: Rc::new(move |visit| show(visit, true, is_present)) }
}

fn show(visit: Rc<PendingLogin>, may_open: bool, may_paste: bool) {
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
