//! Draws the state. Text from outside reaches a cell only through `text::visible` or `text::fit`.

mod chrome;
mod empty_state;
mod timeline;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::Block;

use super::app::{App, ViewId};
use super::details::{Pane, Tab};
use super::keymap::Command;
use super::widgets::{panel, put};
use crate::engine::Call;
use crate::util::text::truncate;

/// From this width, the details stand beside the list and not below it.
const SIDE_BY_SIDE: u16 = 170;
const MIN_SIZE: (u16, u16) = (40, 12);

/// What a click means.
#[derive(Clone, Copy, Debug)]
pub enum Hit {
    Command(Command),
    Tab(Tab),
    Row(usize),
    Details,
    DetailRow(usize),
    OverlayRow(usize),
    /// The timeline.
    Track,
}

/// What is where in the last frame. Later entries lie on top.
#[derive(Default)]
pub struct Hits(Vec<(Rect, Hit)>);

impl Hits {
    pub fn add(&mut self, area: Rect, hit: Hit) {
        self.0.push((area, hit));
    }

    pub fn track(&self) -> Option<Rect> {
        self.0.iter().find(|(_, hit)| matches!(hit, Hit::Track)).map(|(area, _)| *area)
    }

    pub fn at(&self, position: Position) -> Option<Hit> {
        self.0.iter().rfind(|(area, _)| area.contains(position)).map(|(_, hit)| *hit)
    }
}

pub fn draw(frame: &mut Frame<'_>, app: &mut App<'_>) {
    let area = frame.area();
    app.hits.0.clear();
    app.load_details();
    frame.render_widget(Block::new().style(app.theme.base), area);
    app.too_small = area.width < MIN_SIZE.0 || area.height < MIN_SIZE.1;
    if app.too_small {
        return put(frame, area, 0, Line::from(format!("indoubt needs {}×{}", MIN_SIZE.0, MIN_SIZE.1)));
    }
    let demo_height = if app.demo.is_some() { 2 } else { 0 };
    let rows = [
        Constraint::Length(1),
        Constraint::Length(demo_height),
        Constraint::Fill(1),
        Constraint::Length(app.has_timeline().into()),
        Constraint::Length(1),
    ];
    let [header, demo, body, track, footer] = Layout::vertical(rows).areas(area);
    chrome::header(frame, header, app);
    chrome::demo(frame, demo, app);
    draw_body(frame, body, app);
    if !track.is_empty() {
        timeline::draw(frame, track, app);
    }
    chrome::footer(frame, footer, app);
    super::overlays::draw::draw(frame, body, app);
    super::widgets::cells::simplify_emoji_cells(frame.buffer_mut());
}

fn draw_body(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    if matches!(app.details.pane, Pane::Empty) {
        (app.details.has_focus, app.details.is_zoomed) = (false, false);
        return empty_state::draw(frame, area, app);
    }
    let [list, details] = match app.view {
        _ if app.details.is_zoomed => [Rect::ZERO, area],
        ViewId::Catalog if area.width >= 100 => {
            Layout::horizontal([Constraint::Percentage(45), Constraint::Fill(1)]).areas(area)
        }
        ViewId::Agent if area.width >= 140 => {
            Layout::horizontal([Constraint::Percentage(55), Constraint::Fill(1)]).areas(area)
        }
        ViewId::Agent => Layout::vertical([Constraint::Percentage(62), Constraint::Fill(1)]).areas(area),
        _ if area.width >= SIDE_BY_SIDE => {
            Layout::horizontal([Constraint::Percentage(60), Constraint::Fill(1)]).areas(area)
        }
        view => {
            // A short list leaves its room to the details.
            let rows = match view {
                ViewId::Calls | ViewId::Attention => app.call_list().rows.len().max(4) + 3,
                ViewId::Catalog => app.catalog.rows.len().max(4) + 2,
                ViewId::Wire | ViewId::Agent => usize::MAX,
                ViewId::Stats => app.stats.groups.len() + 3,
            };
            let height = u16::try_from(rows).unwrap_or(u16::MAX).min(area.height / 2);
            Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area)
        }
    };
    if !list.is_empty() {
        match app.view {
            ViewId::Calls | ViewId::Attention => super::views::call_list::draw::draw(frame, list, app),
            ViewId::Catalog => super::views::catalog::draw::list(frame, list, app),
            ViewId::Wire => super::views::wire::draw::list(frame, list, app),
            ViewId::Stats => super::views::stats::draw::list(frame, list, app),
            ViewId::Agent => super::views::agent::draw::draw(frame, list, app),
        }
    }
    draw_details(frame, details, app);
}

/// Every send has the same name, so its peer has to tell it apart.
fn heading(call: &Call) -> String {
    let name = call.target.title();
    if call.rules.finds_tasks() { format!("{name} to {}", call.target.peer) } else { name.into() }
}

fn draw_details(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    let (name, tabs): (String, &[(Tab, &str)]) = match (app.view, app.selected(), app.catalog.selected()) {
        (ViewId::Catalog, _, Some((_, Some(ware)))) => {
            (ware.name().into(), &[(Tab::Story, "About"), (Tab::Arguments, "Definition")])
        }
        (ViewId::Catalog, _, Some((shelf, None))) => (shelf.name.clone(), &[]),
        (ViewId::Calls | ViewId::Attention | ViewId::Agent, Some(spot), _) => (heading(app.get(spot).1), &Tab::ALL),
        (ViewId::Agent, ..) => ("Text".into(), &[]),
        (ViewId::Stats, ..) => (app.stats.selected().map(super::views::stats::draw::heading).unwrap_or_default(), &[]),
        _ => ("Record".into(), &[]),
    };
    let taken = 6 + tabs.iter().map(|(_, label)| label.len() + 2).sum::<usize>();
    let (name, theme) = (truncate(&name, usize::from(area.width).saturating_sub(taken).max(8)), &app.theme);
    let mut title = Line::from(Span::styled(format!(" {name} "), theme.title));
    app.hits.add(area, Hit::Details);
    for (tab, label) in tabs {
        // The brackets mark the open tab where there is no colour to.
        let span = match *tab == app.details.tab {
            true => Span::styled(format!("[{label}]"), theme.accent.bold()),
            false => Span::styled(format!(" {label} "), theme.muted),
        };
        app.hits.add(Rect::new(area.x + 1 + title.width() as u16, area.y, span.width() as u16, 1), Hit::Tab(*tab));
        title.push_span(span);
    }
    let inner = panel(frame, area, theme, title, app.details.has_focus);

    let (window, len) = match &mut app.details.pane {
        Pane::Document(it) => super::widgets::document::draw::draw(frame, inner, theme, it, app.details.has_focus),
        Pane::Frames(_) => super::views::wire::draw::frames(frame, inner, app),
        Pane::Prose(_) | Pane::Task(_) | Pane::Empty => {
            let width = inner.width.into();
            let lines = match app.view {
                ViewId::Catalog => super::views::catalog::draw::about(app, width),
                ViewId::Stats => super::views::stats::draw::about(app, width),
                _ if app.details.tab == Tab::Waterfall => super::details::waterfall::lines(app, width),
                _ => super::details::story::lines(app, width),
            };
            let window = app.details.cursor.scrolled(lines.len(), inner.height.into());
            (0..).zip(&lines[window.clone()]).for_each(|(row, line)| put(frame, inner, row, line.clone()));
            return super::widgets::scrollbar(frame, area, &app.theme, window, lines.len());
        }
    };
    inner.rows().zip(window.clone()).for_each(|(area, row)| app.hits.add(area, Hit::DetailRow(row)));
    super::widgets::scrollbar(frame, area, &app.theme, window, len);
}
