//! The timeline: which moment of the recording is shown, and where its problems are.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::session::{ProblemKind, format_local_time};
use crate::tui::app::App;
use crate::tui::hits::Hit;
use crate::tui::keymap::{Command, Travel};
use crate::tui::widgets::put;
use crate::util::text::duration;

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    let timeline = &app.shared.sessions.timeline;
    let theme = &app.shared.theme;
    let player = &app.player;
    let axis = timeline.axis();
    let shown = timeline.shown.map(|shown| shown.wall);
    let (state, style) = if player.is_playing() {
        ("▶", theme.running.bold())
    } else if shown.is_some() {
        ("‖", theme.held.bold())
    } else {
        ("■", theme.muted)
    };
    let speed = format!("{}{}", player.speed(), if player.skips_idle { "»" } else { "" });
    let mut line =
        Line::from(vec![Span::styled(format!(" {state} "), style), Span::styled(format!("{speed:<7}"), theme.muted)]);
    app.hits.add(Rect { width: line.width() as u16, ..area }, Hit::Command(Command::Travel(Travel::Play)));

    let wall = shown.unwrap_or(axis.time(axis.length()));
    let length = axis.length();
    let pattern = if area.width >= 120 { "%F %T%.3f" } else { "%T%.3f" };
    let clock = if timeline.first_record().is_some() { format_local_time(wall, pattern) } else { String::new() };
    let mut right = vec![Span::styled(format!(" {clock} "), if shown.is_some() { theme.title } else { theme.muted })];
    if area.width >= 64 {
        let gone = format!("{:>6} of {:<6}", duration(axis.offset(wall)), duration(length));
        right.push(Span::styled(gone, theme.muted));
    }

    let cells = usize::from(area.width).saturating_sub(line.width() + right.iter().map(Span::width).sum::<usize>());
    let head = if shown.is_some() { axis.cell(wall, cells) } else { cells.saturating_sub(1) };
    app.hits.add(Rect { x: area.x + line.width() as u16, width: cells as u16, ..area }, Hit::Track);
    line.extend(timeline.problems_by_cell(&axis, cells).into_iter().enumerate().map(|(cell, problem)| {
        let (glyph, style) = match problem {
            Some(ProblemKind::Flag) => ("⚑", theme.bad.bold()),
            Some(ProblemKind::Doubt) => ("?", theme.doubt.bold()),
            Some(ProblemKind::Failure) => ("✗", theme.bad),
            None if cell == head => return Span::styled("●", theme.title),
            None if cell < head => ("━", theme.accent),
            None => ("─", theme.border),
        };
        Span::styled(glyph, if cell == head { style.reversed() } else { style })
    }));
    line.extend(right);
    put(frame, area, 0, line);
}
