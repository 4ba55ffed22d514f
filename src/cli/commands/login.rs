//! `login` and `logout`.

use anyhow::{Result, bail};
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::flags::remote;
use crate::cli::login_prompt::{PromptOptions, show};
use crate::cli::output::{GOOD, paint};
use crate::config::{Peer, UrlSource};
use crate::net::oauth::GrantLocation;
use crate::runtime;
use crate::util::text::{duration, sanitize};

pub const LOGIN_EXAMPLES: &str = "Examples:\n  indoubt login shop\n  \
    indoubt login https://crm.example/mcp --scope contacts:write\n  \
    indoubt login --name crm https://crm.example/mcp     # for `tap --name crm --to https://crm.example/mcp`\n  \
    indoubt login shop --no-browser     # over SSH: open the page anywhere, and paste where it leads";

// Whose login is meant. A doc comment would replace the description of each command in the help.
#[derive(Args)]
pub struct AccountArgs {
    /// A configured name, or an http(s) URL
    #[arg(required_unless_present = "to_env")]
    peer: Option<String>,
    /// The --name of the tap that has this URL, for a server that is in no config of indoubt's
    #[arg(long, value_name = "PEER")]
    name: Option<String>,
    /// Read the URL from this variable, as the tap does
    #[arg(long, value_name = "VAR", conflicts_with = "peer")]
    to_env: Option<String>,
}

impl AccountArgs {
    fn choose(self, context: &Context, header_env: &[String]) -> Result<Peer> {
        let config = context.config()?;
        let peer = self.peer.unwrap_or_default();
        let url = match self.to_env {
            Some(variable) => UrlSource::variable(&variable)?,
            None if self.name.is_none() && header_env.is_empty() => return Ok(config.choose(&peer, &[])?),
            None if peer.contains("://") => UrlSource::Given(peer),
            None => bail!("--name and --header-env go with a URL; for a configured peer, give only its name"),
        };
        Ok(config.bridged(self.name.as_deref(), &remote(url, header_env, None)?)?)
    }
}

#[derive(Args)]
pub struct LoginArgs {
    #[command(flatten)]
    account: AccountArgs,
    /// Send the server this header, as the tap does. Repeat it for several
    #[arg(long, value_name = "NAME=VAR")]
    header_env: Vec<String>,
    /// Ask for this scope too. Repeat it for several
    #[arg(long)]
    scope: Vec<String>,
    /// Print the page's address, and open nothing
    #[arg(long)]
    no_browser: bool,
}

pub async fn login(context: &Context, args: LoginArgs) -> Result<Exit> {
    let peer = args.account.choose(context, &args.header_env)?;
    let out = &context.out;
    let name = peer.name.clone();
    let options = PromptOptions { opens_browser: !args.no_browser, accepts_paste: true };
    let (grant, location) = tokio::select! {
        done = runtime::log_in(&context.runtime, peer, &args.scope, |login| show(login, options)) => done?,
        () = runtime::wait_for_interrupt() => return Ok(Exit::NotRun),
    };
    let file = match &location {
        GrantLocation::Keyring => None,
        GrantLocation::File(path) => Some(path.display().to_string()),
    };
    if out.is_json {
        let issuer = grant.issuer();
        let scopes = &grant.scopes;
        let expires = grant.expires;
        out.json(&json!({"peer": name, "issuer": issuer, "scopes": scopes, "expires": expires, "file": file}));
        return Ok(Exit::Done);
    }
    out.line(format!("{} Logged in to {}.", paint(GOOD, "✓"), sanitize(&name)));
    let lifetime = grant.expires.map(|expires| Timestamp::now().duration_until(expires).try_into().unwrap_or_default());
    let fields = [
        ("issuer", Some(grant.issuer().to_owned())),
        ("scopes", Some(grant.scopes.join(" ")).filter(|scopes| !scopes.is_empty())),
        ("expires", lifetime.map(|lifetime| format!("in {}", duration(lifetime)))),
        ("kept in", file.or(Some("the system's keyring".into()))),
    ];
    for (label, value) in fields {
        if let Some(value) = value {
            out.line(format!("  {label:8} {}", sanitize(&value)));
        }
    }
    Ok(Exit::Done)
}

pub async fn logout(context: &Context, account: AccountArgs) -> Result<Exit> {
    let peer = account.choose(context, &[])?;
    let out = &context.out;
    let had_login = runtime::log_out(&context.runtime, &peer).await?;
    if out.is_json {
        out.json(&json!({"peer": peer.name, "had_login": had_login}));
    } else if had_login {
        out.line(format!("Logged out of {}.", sanitize(&peer.name)));
    } else {
        out.line(format!("There was no login to {}.", sanitize(&peer.name)));
    }
    Ok(Exit::Done)
}
