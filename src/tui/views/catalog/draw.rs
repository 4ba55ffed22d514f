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
use crate::tui::views::view::Canvas;
use crate::tui::widgets::{column, highlight, panel, put, scrollbar, title};
use crate::util::text::{cell, truncate};

fn contract(shelf: &PeerEntry, tool: &Tool, theme: &Theme) -> (String, Style) {
    let (rules, claims) = rules_and_claims(shelf, tool);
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
    let wares = count_by_kind(view.rows.iter().filter_map(|item| Some((view.get(*item).0, view.get(*item).1?))));
    // A search has to stay in sight, however many kinds there are.
    let query = if view.query.is_empty() { String::new() } else { format!(" / {}", view.query) };
    let remark = truncate(&wares, usize::from(area.width).saturating_sub(12 + query.width())) + &query;
    let inner = panel(frame, area, theme, title(theme, "Catalog", &remark), canvas.has_focus);
    let (width, window) = (usize::from(inner.width), view.cursor.window(view.rows.len(), inner.height.into()));

    let peers = view.rows[window.clone()].iter().map(|item| view.get(*item).0.name.width());
    let peers = peers.max().unwrap_or(0).min(14).min(width / 5);
    let name_of = |shelf: &PeerEntry, ware: CatalogItem<'_>| {
        let lead = if view.query.is_empty() { " ".into() } else { cell(&shelf.name, peers) };
        format!("{lead} {}", ware.name())
    };
    let names =
        view.rows[window.clone()].iter().filter_map(|item| Some(name_of(view.get(*item).0, view.get(*item).1?)));
    let widest =
        names.map(|name| name.width() + 1).max().unwrap_or(0).min((width / 2).max(44)).min(width.saturating_sub(14));

    for (row, at) in (0..).zip(window.clone()) {
        let line = match view.get(view.rows[at]) {
            (shelf, None) => {
                let (glyph, words, style) = health(shared, shelf);
                let name = Span::styled(format!("{} ", truncate(&shelf.name, width / 2)), theme.accent.bold());
                let stale = Span::styled(if shelf.is_stale { "(stale list) " } else { "" }, theme.doubt);
                let mut line = Line::from(vec![name, stale]);
                let marks = card_marks(shelf, theme).into_iter().map(|(_, mark, style)| (format!("  {mark}"), style));
                let (marks, status) = (Vec::from_iter(marks), format!("{glyph} {words}"));
                // The marks are the rarer news, and the pane has the status in full.
                let room = width.saturating_sub(line.width() + marks.iter().map(|it| it.0.width()).sum::<usize>());
                let status = if marks.is_empty() || status.width() <= room { status } else { glyph.into() };
                for (text, style) in std::iter::once((status, style)).chain(marks) {
                    line.push_span(Span::styled(truncate(&text, width.saturating_sub(line.width())), style));
                }
                line
            }
            (shelf, Some(ware)) => {
                let (kind, style) = match ware {
                    CatalogItem::Tool(tool) if shelf.drop_reason(tool).is_some() => ("✗ dropped".into(), theme.bad),
                    CatalogItem::Tool(tool) => contract(shelf, tool, theme),
                    CatalogItem::Resource(entry) if is_watched(&shared.watches, shelf, entry) => {
                        ("◎ watched".into(), theme.running)
                    }
                    CatalogItem::Resource(entry) => (entry.kind.noun().into(), theme.accent),
                };
                // A stub of a few letters says nothing.
                let room = width.checked_sub(widest + 14).filter(|room| *room >= 12).unwrap_or(0);
                let about = truncate(ware.description().lines().next().unwrap_or_default(), room);
                Line::from(vec![
                    column(&name_of(shelf, ware), widest, Style::new()),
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
