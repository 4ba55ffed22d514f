//! Draws the list of the Catalog view: peers and their items.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::CatalogView;
use super::about::{card_marks, count_by_kind, health, is_watched, rules_and_claims};
use super::peer::{CatalogItem, PeerEntry};
use crate::engine::{Contract, ContractSource};
use crate::protocol::mcp::Tool;
use crate::tui::hits::Hit;
use crate::tui::shared::Shared;
use crate::tui::theme::Theme;
use crate::tui::view::Canvas;
use crate::tui::widgets::{column, highlight, panel, put, scrollbar, title};
use crate::util::text::{cell, truncate};

fn contract(peer_entry: &PeerEntry, tool: &Tool, theme: &Theme) -> (String, Style) {
    let (rules, claims) = rules_and_claims(peer_entry, tool);
    let (contract, source) = rules.contract(claims);
    let mark = if matches!(source, ContractSource::Claimed | ContractSource::Trusted) { "?" } else { "" };
    let style = match contract {
        Contract::Read => theme.good,
        Contract::Unsafe => theme.doubt,
        Contract::Idempotent | Contract::AtMostOnce => theme.running,
    };
    (format!("{}{mark}", contract.name()), style)
}

pub fn list(frame: &mut Frame<'_>, area: Rect, view: &mut CatalogView, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
    let theme = &shared.theme;
    let items = count_by_kind(
        view.rows.iter().filter_map(|catalog_row| Some((view.get(*catalog_row).0, view.get(*catalog_row).1?))),
    );
    // A search has to stay visible, however many kinds there are.
    let query = if view.query.is_empty() { String::new() } else { format!(" / {}", view.query) };
    let remark = truncate(&items, usize::from(area.width).saturating_sub(12 + query.width())) + &query;
    let inner = panel(frame, area, theme, title(theme, "Catalog", &remark), canvas.focus);
    let width = usize::from(inner.width);
    let window = view.cursor.window(view.rows.len(), inner.height.into());

    let peers = view.rows[window.clone()].iter().map(|catalog_row| view.get(*catalog_row).0.name.width());
    let peers = peers.max().unwrap_or(0).min(14).min(width / 5);
    let name_of = |peer_entry: &PeerEntry, item: CatalogItem<'_>| {
        let lead = if view.query.is_empty() { " ".into() } else { cell(&peer_entry.name, peers) };
        format!("{lead} {}", item.name())
    };
    let names = view.rows[window.clone()]
        .iter()
        .filter_map(|catalog_row| Some(name_of(view.get(*catalog_row).0, view.get(*catalog_row).1?)));
    let widest =
        names.map(|name| name.width() + 1).max().unwrap_or(0).min((width / 2).max(44)).min(width.saturating_sub(14));

    for (row, at) in (0..).zip(window.clone()) {
        let line = match view.get(view.rows[at]) {
            (peer_entry, None) => heading_line(shared, peer_entry, width),
            (peer_entry, Some(item)) => {
                let (kind, style) = kind_cell(shared, peer_entry, item);
                // A stub of a few characters says nothing.
                let room = width.checked_sub(widest + 14).filter(|room| *room >= 12).unwrap_or(0);
                let about = truncate(item.description().lines().next().unwrap_or_default(), room);
                Line::from(vec![
                    column(&name_of(peer_entry, item), widest, Style::new()),
                    column(&kind, 12, style),
                    Span::styled(about, theme.muted),
                ])
            }
        };
        put(frame, inner, row, line);
        canvas.hits.add(Rect { y: inner.y + row, height: 1, ..inner }, Hit::Row(at));
        if at == view.cursor.at {
            highlight(frame, inner, row, theme);
        }
    }
    scrollbar(frame, area, theme, window, view.rows.len());
}

fn heading_line<'a>(shared: &Shared<'_>, peer_entry: &PeerEntry, width: usize) -> Line<'a> {
    let theme = &shared.theme;
    let (glyph, words, style) = health(shared, peer_entry);
    let name = Span::styled(format!("{} ", truncate(&peer_entry.name, width / 2)), theme.accent.bold());
    let stale = Span::styled(if peer_entry.is_stale { "(stale list) " } else { "" }, theme.doubt);
    let mut line = Line::from(vec![name, stale]);
    let marks: Vec<_> =
        card_marks(peer_entry, theme).into_iter().map(|(_, mark, style)| (format!("  {mark}"), style)).collect();
    let status = format!("{glyph} {words}");
    // The marks matter more than the status, which the details pane shows in full.
    let room = width.saturating_sub(line.width() + marks.iter().map(|(mark, _)| mark.width()).sum::<usize>());
    let status = if marks.is_empty() || status.width() <= room { status } else { glyph.into() };
    for (text, style) in std::iter::once((status, style)).chain(marks) {
        line.push_span(Span::styled(truncate(&text, width.saturating_sub(line.width())), style));
    }
    line
}

/// A tool's contract, or the kind of any other item.
fn kind_cell(shared: &Shared<'_>, peer_entry: &PeerEntry, item: CatalogItem<'_>) -> (String, Style) {
    let theme = &shared.theme;
    match item {
        CatalogItem::Tool(tool) if peer_entry.drop_reason(tool).is_some() => ("✗ dropped".into(), theme.bad),
        CatalogItem::Tool(tool) => contract(peer_entry, tool, theme),
        CatalogItem::Resource(entry) if is_watched(&shared.watches, peer_entry, entry) => {
            ("◎ watched".into(), theme.running)
        }
        CatalogItem::Resource(entry) => (entry.kind.noun().into(), theme.accent),
    }
}
