//! Describes a peer or one of its items, for the Catalog's details pane and its rows.

use std::collections::HashSet;

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use serde_json::Value;

use super::peer::{CatalogItem, PeerEntry};
use crate::engine::{Claims, Repeats, Rules};
use crate::journal::SignatureStatus;
use crate::protocol::a2a::SEND_NAME;
use crate::protocol::mcp::resources::{self, Entry};
use crate::protocol::mcp::{Tool, key};
use crate::session::Health;
use crate::tui::overlays::form::choices::text_of;
use crate::tui::shared::Shared;
use crate::tui::theme::Theme;
use crate::tui::widgets::call_state::FINDING_MARK;
use crate::tui::widgets::{column, labelled, wrapped};
use crate::tui::worker::reply::Watch;
use crate::util::schema;
use crate::util::text::{plural, size, truncate};

/// A peer's health as a glyph, as text, and their style.
pub fn health<'a>(shared: &Shared<'_>, peer_entry: &'a PeerEntry) -> (&'static str, &'a str, Style) {
    let theme = &shared.theme;
    if shared.login_page(&peer_entry.name).is_some() {
        return ("…", "waits for a login; press @", theme.doubt);
    }
    match (&peer_entry.health, &peer_entry.error, &peer_entry.peer) {
        (Some(Health::Up), None, _) => ("✓", "connected", theme.good),
        (_, Some(cause), _) | (Some(Health::Down(cause)), ..) => ("✗", cause, theme.bad),
        (Some(Health::Connecting), ..) => ("…", "connecting", theme.running),
        (None, None, Some(peer)) if peer.is_only_rules() => ("○", "only rules, for a tap of this name", theme.muted),
        (None, None, Some(_)) => ("○", "not connected; enter connects", theme.muted),
        (None, None, None) => ("○", "as it was recorded", theme.muted),
    }
}

/// The marks for an A2A peer's card, each with the label of the fact that explains it.
pub fn card_marks(peer_entry: &PeerEntry, theme: &Theme) -> Vec<(&'static str, &'static str, Style)> {
    let Some(card) = &peer_entry.card else { return Vec::new() };
    let signature = match card.signature {
        SignatureStatus::Verified => Some(("signature", "✓ signature verified", theme.good)),
        SignatureStatus::Invalid => Some(("signature", "✗ signature invalid", theme.bad)),
        SignatureStatus::Unchecked => Some(("signature", "? signature unchecked", theme.doubt)),
        SignatureStatus::Unsigned => None,
    };
    let changed = (!card.changed.is_empty()).then_some(("changed", "⚑ card changed", theme.doubt));
    signature.into_iter().chain(changed).collect()
}

pub fn rules_and_claims(peer_entry: &PeerEntry, tool: &Tool) -> (Rules, Claims) {
    let name = if peer_entry.takes_messages() { SEND_NAME } else { tool.name() };
    let rules = peer_entry.peer.as_ref().map(|peer| peer.listed_rules(name, &peer_entry.catalog));
    let claims = key::claims(tool, rules.as_ref().and_then(|tool_rules| tool_rules.key_arg.as_deref()));
    (rules.map(|tool_rules| tool_rules.rules).unwrap_or_default(), claims)
}

/// Counts the items of each kind, and leaves out the kinds that have none.
pub fn count_by_kind<'a>(items: impl Iterator<Item = (&'a PeerEntry, CatalogItem<'a>)>) -> String {
    let mut counts = ["tool", "skill", "agent", "resource", "template", "prompt"].map(|noun| (noun, 0));
    for (peer_entry, item) in items {
        let noun = match item {
            CatalogItem::Tool(_) => peer_entry.offering().noun,
            CatalogItem::Resource(entry) => entry.kind.noun(),
        };
        if let Some((_, count)) = counts.iter_mut().find(|(known, _)| *known == noun) {
            *count += 1;
        }
    }
    let counts: Vec<_> =
        counts.into_iter().filter(|(_, count)| *count > 0).map(|(noun, count)| plural(count, noun)).collect();
    if counts.is_empty() { plural(0, "tool") } else { counts.join(", ") }
}

pub fn is_watched(watches: &HashSet<Watch>, peer_entry: &PeerEntry, entry: &Entry) -> bool {
    entry.kind == resources::ListKind::Resources
        && watches.iter().any(|watch| watch.peer == peer_entry.name && watch.uri == entry.address())
}

fn fact<'a>(name: &str, text: &str, width: usize, style: Style, theme: &Theme) -> Vec<Line<'a>> {
    labelled(column(name, 10, theme.muted), text, width, style)
}

pub fn lines<'a>(
    shared: &Shared<'_>,
    peer_entry: &PeerEntry,
    item: Option<CatalogItem<'_>>,
    width: usize,
) -> Vec<Line<'a>> {
    let Some(item) = item else { return about_peer(shared, peer_entry, width) };
    let mut lines = Vec::new();
    if !item.description().is_empty() {
        lines.extend(wrapped(item.description(), width, Style::new()));
        lines.push(Line::default());
    }
    lines.extend(match item {
        CatalogItem::Tool(tool) => about_tool(peer_entry, tool, width, &shared.theme),
        CatalogItem::Resource(entry) => about_entry(shared, peer_entry, entry, width),
    });
    lines
}

fn about_peer<'a>(shared: &Shared<'_>, peer_entry: &PeerEntry, width: usize) -> Vec<Line<'a>> {
    let theme = &shared.theme;
    let fact = |name: &str, text: &str, style: Style| fact(name, text, width, style, theme);
    let (_, words, style) = health(shared, peer_entry);
    let mut lines = fact("status", words, style);
    lines
        .extend(shared.login_page(&peer_entry.name).into_iter().flat_map(|page| fact("login", &page.url, theme.doubt)));
    let findings = shared.sessions_with_findings(None).flat_map(|session| &session.state.findings);
    let findings = findings.filter(|finding| finding.peer == peer_entry.name).map(|finding| &finding.text);
    lines.extend(findings.flat_map(|text| fact("protocol", &format!("{FINDING_MARK} {text}"), theme.doubt)));
    let problem = peer_entry.catalog.paging.problem.as_ref().map(|problem| format!("its tool list {problem}"));
    lines.extend(problem.iter().chain(&peer_entry.listing.error).flat_map(|text| fact("note", text, theme.doubt)));
    let facts = peer_entry.info.facts();
    let marks = card_marks(peer_entry, theme);
    let style_of = |label: &str| marks.iter().find(|mark| mark.0 == label).map_or(Style::new(), |mark| mark.2);
    lines.extend(
        peer_entry
            .catalog
            .card_summary
            .iter()
            .chain(&facts)
            .flat_map(|(label, text)| fact(label, text, style_of(label))),
    );
    let items = peer_entry
        .catalog
        .tools
        .iter()
        .map(CatalogItem::Tool)
        .chain(peer_entry.info.entries.iter().map(CatalogItem::Resource));
    // A peer that was never reached may offer anything, so it gets no count.
    if peer_entry.health == Some(Health::Up) || items.clone().next().is_some() {
        lines.extend(fact("offers", &count_by_kind(items.map(|item| (peer_entry, item))), Style::new()));
    }
    if let Some(peer) = &peer_entry.peer {
        lines.extend(fact("at", &peer.target.summary(), Style::new()));
        lines.extend(
            peer.origin.file().into_iter().flat_map(|file| fact("from", &file.display().to_string(), Style::new())),
        );
    }
    lines.extend(peer_entry.info.instructions().into_iter().flat_map(|text| fact("says", text, Style::new())));
    lines
}

fn about_entry<'a>(shared: &Shared<'_>, peer_entry: &PeerEntry, entry: &Entry, width: usize) -> Vec<Line<'a>> {
    let theme = &shared.theme;
    let bytes = entry.definition["size"].as_u64().map(size).unwrap_or_default();
    let watch = if is_watched(&shared.watches, peer_entry, entry) { "it is read again at each change" } else { "" };
    let facts =
        [(entry.kind.noun(), entry.address()), ("type", entry.text("mimeType")), ("size", &bytes), ("watched", watch)];
    let facts = facts.into_iter().filter(|(_, text)| !text.is_empty());
    let facts = facts.flat_map(|(label, text)| fact(label, text, width, Style::new(), theme));
    facts.chain(arguments(&entry.schema(), width, theme)).collect()
}

fn about_tool<'a>(peer_entry: &PeerEntry, tool: &Tool, width: usize, theme: &Theme) -> Vec<Line<'a>> {
    let fact = |name: &str, text: &str, style: Style| fact(name, text, width, style, theme);
    let (rules, claims) = rules_and_claims(peer_entry, tool);
    let reason = peer_entry
        .drop_reason(tool)
        .map(|reason| fact("dropped", &format!("it cannot be called: {reason}"), theme.bad));
    let mut lines = reason.unwrap_or_default();
    lines.extend(fact("contract", &rules.describe_contract(claims), Style::new()));
    lines.extend(rules.pack.iter().flat_map(|pack| fact("pack", &pack.describe(), Style::new())));
    let claimed = [
        (claims.read_only, "read-only"),
        (claims.idempotent, "idempotent"),
        (claims.additive, "not destructive"),
        (claims.key_argument, "takes a key"),
    ];
    let claimed: Vec<&str> =
        claimed.into_iter().filter_map(|(is_claimed, words)| is_claimed.then_some(words)).collect();
    if !claimed.is_empty() {
        lines.extend(fact("claims", &claimed.join(", "), Style::new()));
    }
    lines.extend(rules.verify.iter().flat_map(|spec| fact("verify", &format!("with {}", spec.tool), Style::new())));
    if let Some(identity) = rules.identity.as_ref().filter(|_| rules.is_write(claims)) {
        let source = if identity.is_declared { "" } else { ", as the verify rule looks it up" };
        lines.extend(fact("identity", &format!("{}{source}", identity.arguments.join(", ")), Style::new()));
        if identity.is_declared && rules.pack.is_none() && !peer_entry.takes_messages() {
            for unknown in schema::unknown_paths(tool.schema(), &identity.arguments) {
                lines.extend(fact("", &format!("! the tool has no argument `{unknown}`"), theme.doubt));
            }
        }
    }
    if rules.repeats == Repeats::Confirm && rules.is_write(claims) {
        lines.extend(fact("repeats", "a guard challenges an equal write of the last ten minutes", Style::new()));
    }
    if rules.needs_approval(claims) {
        lines.extend(fact("approval", "it is held until you approve it", theme.held));
    }
    if peer_entry.takes_messages() {
        let note = "enter opens a message. It cannot name a skill, so the agent chooses one by what it says.";
        lines.extend(fact("send", note, Style::new()));
        return lines;
    }
    match tool.task_support() {
        (true, _) => lines.extend(fact("task", "it runs only as a task", Style::new())),
        (_, true) => lines.extend(fact("task", "it can run as a task", Style::new())),
        _ => {}
    }
    lines.extend(arguments(tool.schema(), width, theme));
    lines
}

fn arguments<'a>(schema: &Value, width: usize, theme: &Theme) -> Vec<Line<'a>> {
    let mut lines = Vec::new();
    for field in schema::fields(schema) {
        let choices = field.kind.choices.iter().map(text_of).collect::<Vec<String>>().join(" | ");
        let default = field.default.map(|default| format!(" = {default}")).unwrap_or_default();
        let kind = format!("  {}{default}", if choices.is_empty() { field.kind.name() } else { choices });
        let name = Span::styled(truncate(&field.name, width / 2), theme.json_key);
        let required = Span::styled(if field.is_required { "  required" } else { "" }, theme.doubt);
        let kind = Span::styled(truncate(&kind, width.saturating_sub(name.width() + required.width())), theme.muted);
        lines.extend([Line::default(), Line::from(vec![name, kind, required])]);
        if !field.description.is_empty() {
            lines.extend(labelled(Span::raw("  "), &field.description, width, Style::new()));
        }
    }
    lines
}
