//! Draws a frame. Text from outside reaches a cell only through `text::sanitize` or `text::truncate`.

mod empty_state;
mod footer;
mod header;
mod hints;
mod timeline;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::Block;

use super::app::App;
use super::details::Pane;
use super::details::draw::draw_details;
use super::overlays::draw::draw_overlay;
use super::topic::Tab;
use super::view::Canvas;
use super::widgets::cells::simplify_emoji_cells;
use super::widgets::{Focus, put};

const MIN_SIZE: (u16, u16) = (40, 12);

pub fn draw(frame: &mut Frame<'_>, app: &mut App<'_>) {
    let area = frame.area();
    app.hits.clear();
    app.panes.load_details(&app.shared);
    frame.render_widget(Block::new().style(app.shared.theme.base), area);
    app.too_small = area.width < MIN_SIZE.0 || area.height < MIN_SIZE.1;
    if app.too_small {
        put(frame, area, 0, Line::from(format!("indoubt needs {}×{}", MIN_SIZE.0, MIN_SIZE.1)));
        return;
    }
    let demo_height = if app.shared.demo.is_some() { 2 } else { 0 };
    let rows = [
        Constraint::Length(1),
        Constraint::Length(demo_height),
        Constraint::Fill(1),
        Constraint::Length(app.shared.has_timeline().into()),
        Constraint::Length(1),
    ];
    let [header, demo, body, track, footer] = Layout::vertical(rows).areas(area);
    header::draw(frame, header, app);
    header::draw_demo(frame, demo, app);
    draw_body(frame, body, app);
    if !track.is_empty() {
        timeline::draw(frame, track, app);
    }
    footer::draw(frame, footer, app);
    if let Some(overlay) = app.feedback.overlays.last_mut() {
        draw_overlay(frame, body, &app.shared.theme, overlay, &mut app.hits);
    }
    simplify_emoji_cells(frame.buffer_mut());
}

fn draw_body(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    if matches!(app.panes.details.pane, Pane::Empty) {
        app.panes.details.leave();
        empty_state::draw(frame, area, app);
        return;
    }
    let view = app.panes.views.get_mut(app.panes.view);
    let is_wanted = app.panes.details.has_focus || app.panes.details.tab != Tab::Story;
    let [list, details] = match view.layout(area) {
        _ if app.panes.details.is_zoomed => [Rect::ZERO, area],
        // A view that takes the whole screen makes room for the details while they are asked for.
        [_, details] if details.is_empty() && is_wanted => {
            Layout::vertical([Constraint::Percentage(35), Constraint::Fill(1)]).areas(area)
        }
        areas => areas,
    };
    let mut canvas = Canvas {
        hits: &mut app.hits,
        summaries: &mut app.panes.summaries,
        focus: Focus::when(!app.panes.details.has_focus),
    };
    if !list.is_empty() {
        view.draw(frame, list, &app.shared, &mut canvas);
    }
    if !details.is_empty() {
        draw_details(frame, details, &mut app.panes.details, view, &app.shared, &mut canvas);
    }
}
