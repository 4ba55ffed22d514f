//! Dialogs, pickers, the help and the viewer.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::form::draw::draw_form;
use super::picker::Picker;
use super::places::draw_places;
use super::report::Report;
use super::{Dialog, DialogOption, Overlay};
use crate::tui::effect::Effect;
use crate::tui::hits::{Hit, Hits};
use crate::tui::keymap::{BINDINGS, Group};
use crate::tui::theme::Theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::document::draw::draw_document;
use crate::tui::widgets::popup::popup;
use crate::tui::widgets::{Focus, cells, column, highlight, input, labelled, put, put_lines, scrollbar, wrapped};
use crate::util::text::plural;

const HELP_COLUMN: usize = 46;
const HELP_GAP: usize = 2;

/// Draws any overlay but a prompt, which the footer draws.
pub fn draw_overlay(frame: &mut Frame<'_>, area: Rect, theme: &Theme, overlay: &mut Overlay, hits: &mut Hits) {
    if matches!(overlay, Overlay::Prompt(_)) {
        return;
    }
    frame.buffer_mut().set_style(area, theme.border.remove_modifier(ratatui::style::Modifier::BOLD));
    match overlay {
        Overlay::Help(cursor) => draw_help(frame, area, theme, cursor),
        Overlay::Dialog(dialog) => draw_dialog(frame, area, theme, dialog),
        Overlay::Picker(picker) => draw_picker(frame, area, theme, picker, hits),
        Overlay::Form(form) => draw_form(frame, area, theme, form, hits),
        Overlay::Viewer { title, document } => {
            let (outer, inner) = popup(frame, area, theme, title, (area.width - 4, area.height));
            let (window, len) = draw_document(frame, inner, theme, document, Focus::Focused);
            scrollbar(frame, outer, theme, window, len);
        }
        Overlay::Report(report) => draw_report(frame, area, theme, report),
        Overlay::Places(list) => draw_places(frame, area, theme, list, hits),
        Overlay::Prompt(_) => {}
    }
}

fn draw_dialog(frame: &mut Frame<'_>, area: Rect, theme: &Theme, dialog: &Dialog) {
    let is_notice = dialog.options.iter().all(|answer| matches!(answer.effect, Effect::Copy(_)));
    let width = area.width.saturating_sub(6).min(if is_notice || dialog.text.len() > 480 { 96 } else { 68 });
    let choice = |key: &str, label: &str, style: Style| {
        labelled(Span::styled(format!("{key:>3}  "), theme.accent.bold()), label, width.into(), style)
    };
    let mut lines = wrapped(&dialog.text, width.into(), Style::new());
    let style = |answer: &DialogOption| if answer.is_dangerous { theme.bad } else { Style::new() };
    let options: Vec<_> =
        dialog.options.iter().flat_map(|option| choice(option.keys[0], option.label, style(option))).collect();
    // On a small screen the text is cut short, and never the options.
    let room = usize::from(area.height).saturating_sub(5 + options.len()).max(1);
    if lines.len() > room {
        let rest = plural(lines.len() - room + 1, "more row");
        lines.truncate(room - 1);
        lines.push(Line::styled(format!("… {rest} on a larger screen"), theme.doubt));
    }
    lines.insert(0, Line::default());
    lines.push(Line::default());
    lines.extend(options);
    lines.extend(choice("esc", if is_notice { "close" } else { "do nothing" }, theme.muted));
    let (_, inner) = popup(frame, area, theme, &dialog.title, (width, lines.len() as u16));
    put_lines(frame, inner, lines);
}

fn draw_report(frame: &mut Frame<'_>, area: Rect, theme: &Theme, report: &mut Report) {
    let width = area.width.saturating_sub(6).min(110);
    let len = report.rows(width.into()).len();
    let (outer, inner) = popup(frame, area, theme, &report.title, (width, u16::try_from(len).unwrap_or(u16::MAX)));
    let window = report.cursor.scrolled(len, inner.height.into());
    for (row, line) in (0..).zip(&report.rows(width.into())[window.clone()]) {
        put(frame, inner, row, Line::styled(cells::simplify_emoji(line.text.clone()), theme.severity(line.tone)));
    }
    scrollbar(frame, outer, theme, window, len);
}

fn draw_picker(frame: &mut Frame<'_>, area: Rect, theme: &Theme, picker: &mut Picker, hits: &mut Hits) {
    let widest = picker.entries.iter().take(256).map(|(label, remark, _)| label.width() + remark.width() + 2).max();
    let width = widest.unwrap_or(0).clamp(68, 110) as u16;
    let (outer, inner) = popup(frame, area, theme, &picker.title, (width, picker.entries.len().min(16) as u16 + 2));
    put(frame, inner, 0, Line::styled("›", theme.accent));
    input(
        frame,
        Rect { x: inner.x + 2, width: inner.width - 2, height: 1, ..inner },
        &picker.input,
        Style::new(),
        Focus::Focused,
    );
    if picker.matching.is_empty() {
        put(frame, inner, 2, Line::styled("Nothing matches.", theme.muted));
    }
    let window = picker.cursor.window(picker.matching.len(), usize::from(inner.height).saturating_sub(2));
    for (row, at) in (2..).zip(window.clone()) {
        let (label, remark, _) = &picker.entries[picker.matching[at]];
        let room = usize::from(inner.width).saturating_sub(remark.width() + 1);
        put(
            frame,
            inner,
            row,
            Line::from(vec![column(label, room, Style::new()), Span::styled(remark.as_str(), theme.accent)]),
        );
        hits.add(Rect { y: inner.y + row, height: 1, ..inner }, Hit::OverlayRow(at));
        if at == picker.cursor.at {
            highlight(frame, inner, row, theme);
        }
    }
    scrollbar(frame, outer, theme, window, picker.matching.len());
}

fn draw_help(frame: &mut Frame<'_>, area: Rect, theme: &Theme, cursor: &mut Cursor) {
    let section = |(group, name): &(Group, &'static str)| {
        let rows = BINDINGS.iter().filter(|binding| binding.group == *group);
        let rows = rows.map(|binding| {
            Line::from(vec![column(&binding.key_labels().join(" "), 13, theme.accent), Span::raw(binding.help)])
        });
        std::iter::once(Line::styled(*name, theme.title))
            .chain(rows)
            .chain([Line::default()])
            .collect::<Vec<Line<'_>>>()
    };
    let count = ((usize::from(area.width - 4) + HELP_GAP) / (HELP_COLUMN + HELP_GAP)).clamp(1, 4);
    let sections: Vec<_> = Group::ALL.iter().map(section).collect();
    let total = sections.iter().map(Vec::len).sum::<usize>();
    let mut before = 0;
    let mut columns = vec![Vec::new(); count];
    for section in sections {
        // A section is never split, and goes to the column in which its middle falls.
        let middle = before + section.len() / 2;
        before += section.len();
        columns[middle * count / total].extend(section);
    }
    let len = columns.iter().map(Vec::len).max().unwrap_or(1) - 1;
    let width = count * (HELP_COLUMN + HELP_GAP) - HELP_GAP;
    let (outer, inner) = popup(frame, area, theme, "Keys", (width as u16, len as u16));
    let window = cursor.scrolled(len, inner.height.into());
    for (x, lines) in (inner.x..).step_by(HELP_COLUMN + HELP_GAP).zip(columns) {
        let area = Rect { x, width: HELP_COLUMN as u16, ..inner }.intersection(inner);
        put_lines(frame, area, lines.into_iter().skip(window.start));
    }
    scrollbar(frame, outer, theme, window, len);
}
