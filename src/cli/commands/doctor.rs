//! `doctor`: tests the config, the storage, the clients' guards and the peers, and says how to fix what it finds.

use std::io::Write;
use std::time::Instant;

use anyhow::Result;
use futures_util::StreamExt;
use serde::Serialize;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::follow::with_slow_notice;
use crate::cli::output::{BAD, BOLD, DOUBT, GOOD, paint};
use crate::cli::retention;
use crate::config::wrap::Coverage;
use crate::config::{Config, ConfigLoader, Origin, Peer, RuleOverrides, project};
use crate::engine::{Contract, HintPolicy};
use crate::platform;
use crate::protocol::mcp::{Catalog, Tool, key};
use crate::runtime::{self, CacheUse};
use crate::session::{DiskUsage, Index, Listing};
use crate::tui;
use crate::util::text::{duration, nearest, plural, sanitize_lines, size, truncate};
use crate::util::{commands, schema};

/// With less free space than this limit, a few large frames would fill the disk.
const MIN_FREE_BYTES: u64 = 256 << 20;
const PEERS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Check {
    /// `config`, `storage`, `model`, `client` or `peer`.
    check: &'static str,
    peer: Option<String>,
    client: Option<&'static str>,
    status: Status,
    detail: String,
    /// In the check that counts the sessions.
    #[serde(skip_serializing_if = "Option::is_none")]
    disk: Option<DiskUsage>,
}

impl Check {
    fn new(check: &'static str, status: Status, detail: impl ToString) -> Check {
        Check { check, peer: None, client: None, status, detail: detail.to_string(), disk: None }
    }

    fn of(check: &'static str, result: Result<String>) -> Check {
        result.map_or_else(
            |error| Check::new(check, Status::Failed, error),
            |detail| Check::new(check, Status::Ok, detail),
        )
    }
}

pub async fn doctor(context: &Context, names: &[String]) -> Result<Exit> {
    let mut has_failed = false;
    let mut report = |checks: Vec<Check>| {
        has_failed |= checks.iter().any(|check| check.status == Status::Failed);
        for check in checks.iter() {
            print(context, check);
        }
        context.out.stream("");
    };
    let loaded = context.runtime.loader.load();
    let config = loaded.inspect_err(|error| report(vec![Check::new("config", Status::Failed, error)])).ok();
    if let Some(config) = &config {
        report(check_config(context, config));
    }
    report(check_storage(context));
    if names.is_empty() {
        report(check_clients());
    }

    let peers: Vec<Peer> = match (&config, names) {
        (None, _) => Vec::new(),
        (Some(config), []) => config.peers.clone(),
        (Some(config), names) => names.iter().map(|name| config.choose(name, &[])).collect::<Result<_, _>>()?,
    };
    let chosen = if names.is_empty() { Chosen::ByDefault } else { Chosen::ByName };
    let checks = futures_util::stream::iter(&peers).map(|peer| check_peer(context, peer, chosen));
    let reporting = checks.buffered(PEERS_AT_ONCE).map(report).collect::<()>();
    tokio::select! {
        () = reporting => {}
        () = runtime::wait_for_interrupt() => return Ok(Exit::Failed),
    }
    Ok(if has_failed { Exit::Failed } else { Exit::Done })
}

fn print(context: &Context, check: &Check) {
    if context.out.is_json {
        return context.out.json(check);
    }
    let mark = match check.status {
        Status::Ok => paint(GOOD, "✓"),
        Status::Warning => paint(DOUBT, "!"),
        Status::Failed => paint(BAD, "✗"),
    };
    let subject = format!("{:<10}", truncate(check.peer.as_deref().or(check.client).unwrap_or(check.check), 40));
    let detail = sanitize_lines(&check.detail).replace('\n', &format!("\n{:13}", ""));
    context.out.line(format!("{mark} {} {detail}", paint(BOLD, subject)));
}

fn check_config(context: &Context, config: &Config) -> Vec<Check> {
    let loader = &context.runtime.loader;
    let file = context.runtime.loader.user_file();
    let found =
        if file.exists() { format!("{} loads", file.display()) } else { format!("there is no {} yet", file.display()) };
    let peers = plural(config.peers.len(), "peer");
    let peers = match config.peers.iter().filter(|peer| matches!(peer.origin, Origin::Project(_))).count() {
        0 if config.peers.is_empty() => "no peers, and `indoubt peers` shows how to add one".into(),
        0 => peers,
        all if all == config.peers.len() => format!("{peers}, from ./indoubt.toml"),
        some => format!("{peers}, {some} from ./indoubt.toml"),
    };
    let mut checks = vec![Check::new("config", Status::Ok, format!("{found}; {peers}"))];
    // A project's file with a mistake is left out, and its one warning says so.
    let status =
        if matches!(config.project, project::Status::Broken { .. }) { Status::Failed } else { Status::Warning };
    checks.extend(config.warnings.iter().map(|warning| Check::new("config", status, warning)));
    checks.extend(config.ignored_by_taps().iter().map(|notice| Check::new("config", Status::Warning, notice)));
    if let Some(name) = &config.theme
        && let Err(error) = tui::check_theme(name, &loader.home)
    {
        checks.push(Check::new("config", Status::Failed, error));
    }
    if let Some(model) = &config.model {
        let detail = model.peer.address().map(|_| format!("{} is configured, and was not asked anything", model.name));
        checks.push(Check::of("model", detail.map_err(Into::into)));
    }
    checks
}

fn check_storage(context: &Context) -> Vec<Check> {
    let store = &context.runtime.store;
    let directory = context.runtime.store.home.sessions();
    let write = || {
        platform::create_private_directory(&directory)?;
        let mut file = tempfile::tempfile_in(&directory)?;
        let began = Instant::now();
        file.write_all(b"{}\n").and_then(|()| file.sync_data()).and_then(|()| file.lock())?;
        Ok((began.elapsed(), platform::free_bytes(&directory)?))
    };
    let (elapsed, free_bytes) = match write() {
        Ok(written) => written,
        Err(cause) => {
            return vec![Check::new("storage", Status::Failed, crate::journal::Error::writing(&directory)(cause))];
        }
    };
    let (status, advice) =
        if free_bytes < MIN_FREE_BYTES { (Status::Warning, "; `indoubt prune` makes room") } else { (Status::Ok, "") };
    let detail = format!(
        "{} takes a synced write in {}, and has {} free{advice}",
        directory.display(),
        duration(elapsed),
        size(free_bytes)
    );
    let mut checks = vec![Check::new("storage", status, detail)];
    if !platform::is_private(&directory) {
        let detail = format!(
            "other users can look into {}; `chmod 700 {}` stops that",
            directory.display(),
            commands::quote(&directory.to_string_lossy())
        );
        checks.push(Check::new("storage", Status::Warning, detail));
    }
    if let Err(error) = Index::lock(store) {
        checks.push(Check::new("storage", Status::Failed, error));
    }
    let listed = store.list(|error| checks.push(Check::new("storage", Status::Warning, error)));
    checks.push(match listed {
        Ok(listings) => check_sessions(&listings, store.disk_usage(&listings)),
        Err(error) => Check::new("storage", Status::Failed, error),
    });
    checks.extend(check_retention(&context.runtime.loader));
    checks
}

/// A config that does not load has a check of its own.
fn check_retention(loader: &ConfigLoader) -> Option<Check> {
    let limits = loader.retention().ok().filter(|limits| limits.has_limit())?;
    let detail = format!("sessions {} are pruned", limits.describe());
    Some(match retention::last_problem(&loader.home) {
        None => Check::new("storage", Status::Ok, detail),
        Some(problem) => {
            let log = retention::log_path(&loader.home);
            Check::new("storage", Status::Warning, format!("{detail}, and {} says: {problem}", log.display()))
        }
    })
}

fn check_sessions(listings: &[Listing], disk: DiskUsage) -> Check {
    let needing_attention: usize = listings.iter().map(|listing| listing.summary.attention).sum();
    if needing_attention == 0 {
        return Check { disk: Some(disk), ..Check::new("storage", Status::Ok, disk) };
    }
    let detail = format!("{disk}; {} to attend to: run `indoubt`, and press 2", plural(needing_attention, "call"));
    Check { disk: Some(disk), ..Check::new("storage", Status::Warning, detail) }
}

/// Leaving a server unguarded may be the user's choice, so that is only a warning.
fn check_clients() -> Vec<Check> {
    let mut checks = Vec::new();
    for coverage in Coverage::discover(|error| checks.push(Check::new("client", Status::Warning, error))) {
        let guarded = coverage.guarded().map(|detail| (Status::Ok, detail));
        let unguarded = coverage.unguarded().into_iter().map(|detail| (Status::Warning, detail));
        for (status, detail) in guarded.into_iter().chain(unguarded) {
            checks.push(Check { client: Some(coverage.client.name()), ..Check::new("client", status, detail) });
        }
    }
    checks
}

/// Why a peer is checked. A project's peer is started only if the user has named it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Chosen {
    ByDefault,
    ByName,
}

async fn check_peer(context: &Context, peer: &Peer, chosen: Chosen) -> Vec<Check> {
    let findings = contact_peer(context, peer, chosen).await;
    findings
        .into_iter()
        .map(|(status, detail)| Check {
            check: "peer",
            peer: Some(peer.name.clone()),
            client: None,
            status,
            detail,
            disk: None,
        })
        .collect()
}

async fn contact_peer(context: &Context, peer: &Peer, chosen: Chosen) -> Vec<(Status, String)> {
    if peer.is_only_rules() {
        return vec![(Status::Ok, "it has only rules, for a tap of its name".into())];
    }
    if chosen == Chosen::ByDefault
        && let Origin::Project(file) = &peer.origin
    {
        let detail = format!(
            "it is from {}, and is not started unless you name it: `indoubt doctor {}`",
            file.display(),
            commands::peer(&peer.name)
        );
        return vec![(Status::Warning, detail)];
    }
    let began = Instant::now();
    let catalog = match with_slow_notice(
        &peer.name,
        context.runtime.tools(peer.clone(), &RuleOverrides::default(), CacheUse::Allow),
    )
    .await
    {
        Ok(catalog) => catalog,
        Err(runtime::Error::Unreachable { cause, .. }) => return vec![(Status::Failed, cause)],
        Err(error) => return vec![(Status::Failed, error.to_string())],
    };
    let count = plural(catalog.tools.len(), peer.protocol.noun());
    let mut findings = vec![(Status::Ok, format!("answers in {} with {count}", duration(began.elapsed())))];
    if !peer.is_agent() {
        findings.extend(check_rules(peer, &catalog));
    }
    findings
}

fn check_rules(peer: &Peer, catalog: &Catalog) -> Vec<(Status, String)> {
    let mut findings = Vec::new();
    for name in peer.named_tools().filter(|name| catalog.find(name).is_none()) {
        let near = nearest(name, catalog.tools.iter().map(Tool::name)).map(|near| format!("; did you mean `{near}`?"));
        findings.push((
            Status::Failed,
            format!("its rules name a tool `{name}` that it does not list{}", near.unwrap_or_default()),
        ));
    }
    let mut unverified = Vec::new();
    for tool in &catalog.tools {
        let name = tool.name();
        let rules = peer.listed_rules(tool.name(), catalog);
        let mut claims = key::claims(tool, rules.key_arg.as_deref());
        claims.key_field = catalog.reads_key_field;
        let (contract, _) = rules.rules.contract(claims);
        if rules.rules.contract == Some(Contract::AtMostOnce) && !rules.rules.is_keyed(claims) {
            findings.push((
                Status::Failed,
                format!("`{name}` is at-most-once and reads no key; set `key_arg` or `key_header`"),
            ));
        }
        if let Some(identity) = peer
            .rules(name, &RuleOverrides::default())
            .rules
            .identity
            .filter(|identity| identity.is_declared && contract != Contract::Read)
        {
            for unknown in schema::unknown_paths(tool.schema(), &identity.arguments) {
                let fields = schema::fields(tool.schema());
                let near = nearest(unknown, fields.iter().map(|field| field.name.as_str()));
                let near = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
                findings.push((
                    Status::Warning,
                    format!("`{name}` has no argument `{unknown}`, which its `identity` names{near}"),
                ));
            }
        }
        let verifier = rules.verify.as_ref().and_then(|verify| catalog.find(&verify.tool));
        let writes = |tool: &&Tool| {
            tool.definition()["annotations"]["readOnlyHint"] == false && rules.rules.hints != HintPolicy::Ignore
        };
        if let Some(verifier) = verifier.filter(writes) {
            findings.push((
                Status::Warning,
                format!("`{name}` is verified with `{}`, which says that it writes", verifier.name()),
            ));
        }
        if contract == Contract::Unsafe && rules.verify.is_none() {
            unverified.push(name);
        }
    }
    if !unverified.is_empty() {
        let names = truncate(&unverified.join(", "), 120);
        findings.push((Status::Warning, format!("with no verify rule, a lost reply leaves these in doubt: {names}")));
    }
    findings.dedup();
    findings
}
