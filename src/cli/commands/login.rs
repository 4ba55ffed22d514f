//! `login` and `logout`.

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::login_prompt::show;
use crate::cli::output::{GOOD, paint};
use crate::net::oauth::GrantLocation;
use crate::runtime;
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
