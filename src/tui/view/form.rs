//! The form for a tool's arguments.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::overlay::popup;
use super::parts::{column, input, put, scrollbar, wrapped};
use super::{Hit, Hits};
use crate::text::{excerpt, fit};
use crate::tui::form::{Entry, Form, text_of};
use crate::tui::theme::Theme;

/// A field takes a row for its value, and one for its description or its problem.
const FIELD_ROWS: u16 = 2;

pub fn draw(frame: &mut Frame<'_>, area: Rect, theme: &Theme, form: &mut Form, hits: &mut Hits) {
    let width = area.width.saturating_sub(6).min(92);
    let mut notes: Vec<Line<'_>> = form.warning.iter().flat_map(|it| wrapped(it, width.into(), theme.doubt)).collect();
    notes.extend(form.problem.iter().flat_map(|it| wrapped(&format!("✗ {}", excerpt(it)), width.into(), theme.bad)));
    if form.refused.is_some() {
        notes.push(Line::styled("To send arguments that the schema refuses, press ctrl-s.", theme.muted));
    }
    let rows = match &form.raw {
        Some(raw) => raw.lines().len().max(10),
        None => form.entries.len().max(1) * usize::from(FIELD_ROWS),
    };
    let height = u16::try_from(rows + notes.len() + 1).unwrap_or(u16::MAX);
    let (outer, inner) = popup(frame, area, theme, &form.title, (width, height));
    let [_, body, foot] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(notes.len() as u16)])
            .areas(inner);
    (0..).zip(notes).for_each(|(row, line)| put(frame, foot, row, line));

    if let Some(raw) = &mut form.raw {
        raw.set_cursor_line_style(Style::new());
        raw.set_line_number_style(theme.muted);
        return frame.render_widget(&*raw, body);
    }
    if form.entries.is_empty() {
        return put(frame, body, 0, Line::styled("It takes no arguments. Press enter to send it.", theme.muted));
    }
    let names =
        form.entries.iter().map(|entry| entry.field.name.width()).max().unwrap_or(0).min(usize::from(width) / 3) + 2;
    let window = form.cursor.window(form.entries.len(), (body.height / FIELD_ROWS).into());
    for (y, at) in (body.y..).step_by(FIELD_ROWS.into()).zip(window.clone()) {
        let area = Rect { y, height: FIELD_ROWS, ..body };
        field(frame, area, theme, &form.entries[at], names, at == form.cursor.at);
        hits.add(area, Hit::OverlayRow(at));
    }
    scrollbar(frame, outer, theme, window, form.entries.len());
}

fn field(frame: &mut Frame<'_>, area: Rect, theme: &Theme, entry: &Entry, names: usize, has_focus: bool) {
    let (field, options) = (&entry.field, entry.field.kind.options());
    let name = format!("{}{}", field.name, if field.is_required { " *" } else { "" });
    let pointer = Span::styled(if has_focus { "› " } else { "  " }, theme.accent);
    put(
        frame,
        area,
        0,
        Line::from(vec![pointer, column(&name, names, if has_focus { theme.accent.bold() } else { theme.title })]),
    );

    let right = Rect { x: area.x + names as u16 + 3, width: area.width.saturating_sub(names as u16 + 3), ..area };
    let value = Rect { height: 1, ..right };
    frame
        .buffer_mut()
        .set_style(value, if has_focus && theme.selection.bg.is_some() { theme.selection } else { theme.bar });
    if entry.input.text().is_empty() {
        let kind = match options.is_empty() {
            true => field.kind.name(),
            false => format!("←/→ {}", options.iter().map(text_of).collect::<Vec<String>>().join(" | ")),
        };
        let default = field.default.as_ref().map(|default| format!(", {default} if empty")).unwrap_or_default();
        put(frame, value, 0, Line::styled(fit(&format!("{kind}{default}"), right.width.into()), theme.muted.italic()));
    }
    input(frame, value, &entry.input, Style::new(), has_focus);
    let (remark, style) = match &entry.problem {
        Some(problem) => (format!("✗ {problem}"), theme.bad),
        None => (field.description.clone(), theme.muted),
    };
    put(frame, right, 1, Line::styled(fit(&excerpt(&remark), right.width.into()), style));
}
