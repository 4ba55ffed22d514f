//! `peers` and `tools`: lists the configured or discovered peers, and the tools of one.

use anyhow::Result;
use serde_json::{Value, json};

use crate::cli::commands::wrap::{locate, short};
use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::follow::with_slow_notice;
use crate::cli::output::{self, ACCENT, BOLD, DIM, DOUBT, PLAIN};
use crate::config::clients::{self, DiscoveredEntry, Entry, TapKind};
use crate::config::{Origin, RuleOverrides, Target};
use crate::engine::{Contract, ContractSource, Repeats};
use crate::protocol::mcp::key;
use crate::runtime::{self, CacheUse};
use crate::util::schema;

pub fn peers(context: &Context) -> Result<Exit> {
    let config = context.config()?;
    let out = &context.out;
    let mut rows = Vec::new();
    for peer in &config.peers {
        let transport = if matches!(peer.target, Target::Url { .. }) { "http" } else { "stdio" };
        let transport = peer.entry.as_ref().map_or(transport, |entry| entry.transport);
        let target = peer.target.summary();
        let file = peer.origin.file().map(|file| file.display().to_string());
        if out.is_json {
            let scope = if matches!(peer.origin, Origin::Project(_)) { "project" } else { "user" };
            let protocol = peer.protocol;
            let mut row = json!({"name": peer.name, "protocol": protocol, "transport": transport, "target": target, "source": file, "scope": scope});
            if let Some(entry) = &peer.entry {
                describe(entry, &mut row);
            }
            out.json(&row);
        }
        let status = peer.entry.as_deref().and_then(status).map(|status| format!(" ({status})"));
        let speaks = format!("{} {transport}{}", peer.protocol.name(), status.unwrap_or_default());
        let (speaks, at) = if peer.is_only_rules() {
            (String::new(), ("only rules, for a tap of its name".into(), DIM))
        } else {
            (speaks, (target, PLAIN))
        };
        rows.push([(peer.name.clone(), BOLD), (speaks, PLAIN), at, (file.unwrap_or_default(), DIM)]);
    }
    if rows.is_empty() && config.warnings.is_empty() {
        let file = context.runtime.loader.user_file();
        output::note(&format!(
            "No peer is configured. Add one to {}:\n\n  [peers.files]\n  command = \"npx\"\n  \
             args = [\"-y\", \"@modelcontextprotocol/server-filesystem\", \".\"]\n\n\
             `indoubt peers --discover` lists the servers of your other MCP clients.",
            file.display()
        ));
    } else if !out.is_json && !rows.is_empty() {
        out.table(["PEER", "SPEAKS", "AT", "FROM"], &rows);
    }
    Ok(if matches!(config.project, crate::config::project::Status::Broken { .. }) { Exit::Usage } else { Exit::Done })
}

pub async fn tools(context: &Context, name: &str, command: &[String]) -> Result<Exit> {
    let peer = context.config()?.choose(name, command)?;
    let out = &context.out;
    let no_overrides = RuleOverrides::default();
    let catalog = tokio::select! {
        listed = with_slow_notice(&peer.name, context.runtime.tools(peer.clone(), &no_overrides, CacheUse::Allow)) => listed?,
        () = runtime::wait_for_interrupt() => return Ok(Exit::NotRun),
    };
    let mut rows = Vec::new();
    for tool in &catalog.tools {
        let rules = peer.listed_rules(tool.name(), &*catalog);
        let (contract, source) = rules.rules.contract(key::claims(tool, rules.key_arg.as_deref()));
        let is_write = contract != Contract::Read;
        let identity = rules.rules.identity.as_ref().filter(|_| is_write).map(|identity| &identity.arguments);
        let pack = rules.rules.pack.as_ref().map(|pack| &pack.name);
        if out.is_json {
            let mut row = tool.definition().clone();
            row["peer"] = json!(peer.name);
            row["contract"] = json!(contract);
            row["contract_source"] = json!(source);
            row["pack"] = json!(pack);
            row["verify"] = json!(rules.verify.as_ref().map(|verify| &verify.tool));
            row["identity"] = json!(identity);
            row["repeats"] = json!(rules.rules.repeats);
            out.json(&row);
            continue;
        }
        let fields = schema::fields(tool.schema());
        let names = fields.iter().map(|field| format!("{}{}", field.name, if field.is_required { "" } else { "?" }));
        let claimed =
            if matches!(source, ContractSource::Claimed | ContractSource::Trusted) { " (claimed)" } else { "" };
        let identity = identity.map(|names| format!(", identity {}", names.join(" "))).unwrap_or_default();
        let repeats = if is_write && rules.rules.repeats == Repeats::Confirm { ", repeats confirm" } else { "" };
        // A pack's rules are too many for a column.
        let details = match pack.filter(|_| is_write) {
            Some(pack) => format!(", pack {pack}{}", if rules.verify.is_some() { " with a lookup" } else { "" }),
            None => format!("{identity}{repeats}"),
        };
        rows.push([
            (tool.name().to_owned(), BOLD),
            (
                format!("{}{claimed}{details}", contract.name()),
                if source == ContractSource::Default { DOUBT } else { PLAIN },
            ),
            (crate::util::text::truncate(&names.collect::<Vec<String>>().join(" "), 32), ACCENT),
            (tool.description().lines().next().unwrap_or_default().to_owned(), DIM),
        ]);
    }
    if !out.is_json {
        out.table(["TOOL", "CONTRACT", "ARGUMENTS", "DESCRIPTION"], &rows);
    }
    Ok(Exit::Done)
}

pub fn discover(context: &Context) -> Result<Exit> {
    let found = clients::discover(|error| output::warn(&error.to_string()));
    let out = &context.out;
    let mut rows = Vec::new();
    for DiscoveredEntry { entry, is_overridden } in &found {
        let target = entry.target.summary();
        if out.is_json {
            let mut row = json!({"name": entry.name, "protocol": "mcp", "target": target, "overridden": is_overridden});
            describe(entry, &mut row);
            out.json(&row);
        }
        rows.push([
            (entry.name.clone(), BOLD),
            (format!("{} {}", entry.client.name(), entry.scope.name()), PLAIN),
            (entry.transport.to_owned(), PLAIN),
            if *is_overridden {
                ("overridden".into(), DIM)
            } else {
                (status(entry).unwrap_or_default().into(), ACCENT)
            },
            (crate::util::text::truncate(&target, 40), PLAIN),
            (short(&entry.file), DIM),
        ]);
    }
    if rows.is_empty() {
        output::note(
            "No client's config here has an MCP server. `indoubt peers --config FILE` reads one from elsewhere.",
        );
    } else if !out.is_json {
        out.table(["PEER", "CLIENT", "SPEAKS", "STATUS", "AT", "FROM"], &rows);
        out.flush()?;
        output::note("Use one with `indoubt --config FILE`, or watch a client's calls with `indoubt wrap CLIENT`.");
    }
    Ok(Exit::Done)
}

/// Adds the fields that only a client's entry has to a peer's JSON.
pub fn describe(entry: &Entry, row: &mut Value) {
    locate(entry, row);
    row["transport"] = json!(entry.transport);
    row["tap"] = json!(entry.tap_kind().map(|kind| if kind == TapKind::Guard { "guard" } else { "plain" }));
    row["disabled"] = json!(entry.is_disabled);
    row["problem"] = json!(entry.why_unusable().map(|problem| problem.to_string()));
    row["client_timeout_ms"] = json!(entry.client_timeout().map(|timeout| timeout.as_millis()));
}

pub fn status(entry: &Entry) -> Option<&'static str> {
    if entry.is_disabled {
        return Some("disabled");
    }
    if entry.why_unusable().is_some() {
        return Some("unusable");
    }
    entry.tap_kind().map(|kind| if kind == TapKind::Guard { "guarded" } else { "tapped" })
}
