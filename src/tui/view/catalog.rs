//! The Catalog view: peers and their tools, and what is known of the selected one.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::Hit;
use super::parts::{column, highlight, labelled, panel, put, scrollbar, title, wrapped};
use crate::a2a::SEND_NAME;
use crate::call::{Claims, Contract, Rules, Source};
use crate::config::Layer;
use crate::mcp::{Tool, key};
use crate::schema;
use crate::session::Health;
use crate::text::{fit, plural};
use crate::tui::app::App;
use crate::tui::catalog::Shelf;
use crate::tui::form::text_of;
use crate::tui::theme::Theme;

/// A glyph, the same in words, and their style.
pub fn health<'a>(shelf: &'a Shelf, theme: &Theme) -> (&'static str, &'a str, Style) {
    match (&shelf.health, &shelf.trouble, &shelf.peer) {
        (Some(Health::Up), None, _) => ("✓", "connected", theme.good),
        (_, Some(cause), _) | (Some(Health::Down(cause)), ..) => ("✗", cause, theme.bad),
        (Some(Health::Connecting), ..) => ("…", "connecting", theme.running),
        (None, None, Some(_)) => ("○", "not connected; enter connects", theme.muted),
        (None, None, None) => ("○", "as it was recorded", theme.muted),
    }
}

fn terms(shelf: &Shelf, tool: &Tool) -> (Rules, Claims) {
    let name = if shelf.is_agent() { SEND_NAME } else { tool.name() };
    let rules = shelf.peer.as_ref().map(|peer| peer.rules(name, &Layer::default()));
    let claims = key::claims(tool, rules.as_ref().and_then(|it| it.key_arg.as_deref()));
    (rules.map(|it| it.rules).unwrap_or_default(), claims)
}

pub fn list(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    let (catalog, theme) = (&mut app.catalog, &app.theme);
    let listed = catalog.items.iter().filter(|item| item.tool.is_some());
    let skills = listed.clone().filter(|item| catalog.shelves[item.shelf].is_agent()).count();
    let tools = match (listed.count() - skills, skills) {
        (tools, 0) => plural(tools, "tool"),
        (0, skills) => plural(skills, "skill"),
        (tools, skills) => format!("{}, {}", plural(tools, "tool"), plural(skills, "skill")),
    };
    let remark = if catalog.query.is_empty() { tools } else { format!("{tools} / {}", catalog.query) };
    let inner = panel(frame, area, theme, title(theme, "Catalog", &remark), !app.details.has_focus);
    let (width, window) = (usize::from(inner.width), catalog.cursor.window(catalog.items.len(), inner.height.into()));
    let name_of = |shelf: &Shelf, tool: &Tool| {
        format!("{} {}", if catalog.query.is_empty() { " " } else { &shelf.name }, tool.name())
    };
    let names = catalog.items[window.clone()]
        .iter()
        .filter_map(|item| Some(name_of(catalog.get(*item).0, catalog.get(*item).1?)));
    let widest =
        names.map(|name| name.width() + 1).max().unwrap_or(0).min((width / 2).max(44)).min(width.saturating_sub(14));

    for (row, at) in (0..).zip(window.clone()) {
        let line = match catalog.get(catalog.items[at]) {
            (shelf, None) => {
                let (glyph, words, style) = health(shelf, theme);
                let name = Span::styled(format!("{} ", fit(&shelf.name, width / 2)), theme.accent.bold());
                let stale = Span::styled(if shelf.is_stale { "(stale list) " } else { "" }, theme.doubt);
                let words = fit(&format!("{glyph} {words}"), width.saturating_sub(name.width() + stale.width()));
                Line::from(vec![name, stale, Span::styled(words, style)])
            }
            (shelf, Some(tool)) => {
                let (rules, claims) = terms(shelf, tool);
                let (contract, source) = rules.contract(claims);
                let mark = if matches!(source, Source::Claimed | Source::Trusted) { "?" } else { "" };
                let style = match contract {
                    Contract::Read => theme.good,
                    Contract::Unsafe => theme.doubt,
                    Contract::Idempotent | Contract::AtMostOnce => theme.running,
                };
                // A stub of a few letters says nothing.
                let room = width.checked_sub(widest + 14).filter(|room| *room >= 12).unwrap_or(0);
                let about = fit(tool.description().lines().next().unwrap_or_default(), room);
                let contract = column(&format!("{}{mark}", contract.name()), 12, style);
                Line::from(vec![
                    column(&name_of(shelf, tool), widest, Style::new()),
                    contract,
                    Span::styled(about, theme.muted),
                ])
            }
        };
        put(frame, inner, row, line);
        app.hits.add(Rect { y: inner.y + row, height: 1, ..inner }, Hit::Row(at));
        if at == catalog.cursor.at {
            highlight(frame, inner, row, theme);
        }
    }
    scrollbar(frame, area, theme, window, catalog.items.len());
}

pub fn about<'a>(app: &App<'_>, width: usize) -> Vec<Line<'a>> {
    let (Some((shelf, tool)), theme) = (app.catalog.selected(), &app.theme) else { return Vec::new() };
    let fact = |name: &str, text: &str, style: Style| labelled(column(name, 10, theme.muted), text, width, style);
    let Some(tool) = tool else {
        let (_, words, style) = health(shelf, theme);
        let mut lines = fact("status", words, style);
        lines.extend(shelf.catalog.facts.iter().flat_map(|(label, text)| fact(label, text, Style::new())));
        lines.extend(fact(
            if shelf.is_agent() { "skills" } else { "tools" },
            &shelf.catalog.tools.len().to_string(),
            Style::new(),
        ));
        if let Some(peer) = &shelf.peer {
            lines.extend(fact("at", &peer.target.summary(), Style::new()));
            lines.extend(
                peer.origin.file().into_iter().flat_map(|file| fact("from", &file.display().to_string(), Style::new())),
            );
        }
        lines.extend(
            shelf
                .catalog
                .paging
                .problem
                .iter()
                .flat_map(|it| fact("note", &format!("its tool list {it}"), theme.doubt)),
        );
        return lines;
    };

    let (rules, claims) = terms(shelf, tool);
    let mut lines = wrapped(tool.description(), width, Style::new());
    lines.retain(|_| !tool.description().is_empty());
    lines.extend((!lines.is_empty()).then(Line::default));
    lines.extend(fact("contract", &rules.terms(claims), Style::new()));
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
    lines.extend(rules.verify.iter().flat_map(|proof| fact("verify", &format!("with {}", proof.tool), Style::new())));
    if rules.needs_approval(claims) {
        lines.extend(fact("approval", "it is held until you approve it", theme.held));
    }
    if shelf.is_agent() {
        let note = "Enter opens a message. It cannot name a skill, so the agent chooses one by what it says.";
        lines.extend(fact("send", note, Style::new()));
        return lines;
    }
    for field in schema::fields(tool.schema()) {
        let choices = field.kind.choices.iter().map(text_of).collect::<Vec<String>>().join(" | ");
        let default = field.default.map(|default| format!(" = {default}")).unwrap_or_default();
        let kind = format!("  {}{default}", if choices.is_empty() { field.kind.name() } else { choices });
        let name = Span::styled(fit(&field.name, width / 2), theme.json_key);
        let required = Span::styled(if field.is_required { "  required" } else { "" }, theme.doubt);
        let kind = Span::styled(fit(&kind, width.saturating_sub(name.width() + required.width())), theme.muted);
        lines.extend([Line::default(), Line::from(vec![name, kind, required])]);
        if !field.description.is_empty() {
            lines.extend(labelled(Span::raw("  "), &field.description, width, Style::new()));
        }
    }
    lines
}
