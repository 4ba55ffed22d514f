//! The rows above the view: its tabs, the peers' health, and the demo's narration and ledger.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Block;

use crate::session::Health;
use crate::tui::app::App;
use crate::tui::hits::Hit;
use crate::tui::keymap::{Command, ViewId, binding};
use crate::tui::views::agent;
use crate::tui::views::catalog::about::health;
use crate::tui::widgets::put;
use crate::util::text::truncate;

const SESSIONS_TAB_WIDTH: u16 = 12;

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    frame.render_widget(Block::new().style(app.shared.theme.bar), area);
    let left = tabs(area, app);
    let room = usize::from(area.width).saturating_sub(left.width() + 1);
    let right = status(app, room);
    if right.width() <= room {
        put(frame, area, 0, right.right_aligned());
    }
    put(frame, area, 0, left);
}

/// The logo and a tab for each view.
fn tabs(area: Rect, app: &mut App<'_>) -> Line<'static> {
    let theme = &app.shared.theme;
    let has_sessions = app.panes.view == ViewId::Sessions || !app.shared.agents.listings().is_empty();
    let sessions_width = if has_sessions { SESSIONS_TAB_WIDTH } else { 0 };
    let mut left = Line::from(if area.width >= 76 + sessions_width {
        vec![Span::styled(" in", theme.title), Span::styled("doubt ", theme.doubt.bold())]
    } else {
        vec![]
    });
    // In a narrow header, the peers' health is worth more than a view that has nothing to show.
    let has_agent = has_sessions
        || area.width >= 100
        || app.panes.view == ViewId::Agent
        || app.shared.has_model
        || agent::has_any(app.shared.timeline());
    let has_room_for_names = area.width >= sessions_width + if has_agent { 66 } else { 56 };
    let is_shown = |view: &ViewId| match view {
        ViewId::Agent => has_agent,
        ViewId::Sessions => has_sessions,
        _ => true,
    };
    for view in ViewId::ALL.into_iter().filter(is_shown) {
        let name = app.panes.views.get(view).title();
        let command = Command::Show(view);
        let from = left.width() as u16;
        let (key_style, style) =
            if view == app.panes.view { (theme.tab, theme.tab) } else { (theme.accent, theme.muted) };
        left.extend([
            Span::styled(format!(" {}", binding(command).keys[0]), key_style),
            Span::styled(
                if has_room_for_names || view == app.panes.view { format!(" {name} ") } else { " ".into() },
                style,
            ),
        ]);
        if let Some(count) = app.panes.views.get(view).badge() {
            left.push_span(Span::styled(
                format!("({count}) "),
                if view == app.panes.view { style } else { theme.doubt.bold() },
            ));
        }
        app.hits.add(Rect::new(area.x + from, area.y, left.width() as u16 - from, 1), Hit::Command(command));
    }
    left
}

/// The screen's mode or its progress, and the health of as many peers as fit in `room`.
fn status(app: &App<'_>, room: usize) -> Line<'static> {
    let theme = &app.shared.theme;
    let sessions = &app.shared.timeline().sessions;
    let loading = app.shared.sessions.progress().map(|done| progress("loading", done, room));
    let working = || {
        let task = app.background_task.as_ref()?;
        let label = task.label.to_lowercase();
        Some(task.fraction().map_or_else(|| format!("{label}… "), |done| progress(&label, done, room)))
    };
    let mode = match loading.or_else(working) {
        Some(text) => Span::styled(text, theme.running),
        None if app.panes.current_view().is_busy(app.shared.timeline()) && !app.player.is_playing() => {
            let is_filtering = app.panes.view != ViewId::Stats && !app.shared.filter_text.is_empty();
            Span::styled(if is_filtering { "filtering… " } else { "counting… " }, theme.running)
        }
        None if app.shared.is_past() => Span::styled("◀ the past ", theme.held.bold()),
        None if app.shared.is_live || sessions.iter().any(|session| session.is_live) => {
            Span::styled("● live ", theme.good)
        }
        None => Span::styled("■ recording ", theme.muted),
    };
    let mut right = Line::from(mode);
    let mut peer_entries: Vec<_> = app
        .panes
        .views
        .catalog
        .peers
        .iter()
        .filter(|peer_entry| peer_entry.health.is_some() || peer_entry.error.is_some())
        .collect();
    // Not every peer may fit, so those that are down or wait for a login go first.
    peer_entries.sort_by_key(|peer_entry| {
        let is_down = peer_entry.error.is_some() || matches!(peer_entry.health, Some(Health::Down(_)));
        !is_down && app.shared.login_page(&peer_entry.name).is_none()
    });
    for peer_entry in peer_entries {
        let name = truncate(&peer_entry.name, room.saturating_sub(right.width() + 4).clamp(8, 20));
        let (glyph, _, style) = health(&app.shared, peer_entry);
        let name = Span::raw(format!(" {name} "));
        if right.width() + name.width() + 2 <= room {
            right.extend([name, Span::styled(format!("{glyph} "), style)]);
        }
    }
    right
}

/// How much is done, in as much detail as there is room for.
fn progress(label: &str, done: f64, room: usize) -> String {
    let label = if room >= label.len() + 15 { format!("{label} ") } else { String::new() };
    let cells = room.saturating_sub(label.len() + 5).min(20);
    let full = ((done * cells as f64) as usize).min(cells);
    format!("{label}{}{} {:2.0}% ", "━".repeat(full), "┄".repeat(cells - full), (done * 100.0).min(99.0))
}

pub fn draw_demo(frame: &mut Frame<'_>, area: Rect, app: &App<'_>) {
    let Some(demo) = &app.shared.demo else { return };
    let theme = &app.shared.theme;
    let room = usize::from(area.width).saturating_sub(4);
    // The keys that the narration asks for are refused in the past.
    let narration =
        if app.shared.is_past() { "This is the past. Press $ to go on with the demo." } else { demo.narration };
    put(frame, area, 0, Line::styled(format!("  {}", truncate(narration, room)), theme.title));
    let label = "  The true ledger: ";
    let room = room.saturating_sub(label.len() - 2);
    let ledger = Span::styled(truncate(&demo.ledger.summary(room), room), theme.accent);
    put(frame, area, 1, Line::from(vec![Span::styled(label, theme.muted), ledger]));
}
