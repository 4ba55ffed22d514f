//! The form for arguments, or for an answer.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::{Form, FormField, Purpose};
use crate::protocol::mcp::elicitation::InputRequest;
use crate::tui::hits::{Hit, Hits};
use crate::tui::keymap::FormCommand;
use crate::tui::theme::Theme;
use crate::tui::widgets::document::draw::draw_document;
use crate::tui::widgets::popup::popup;
use crate::tui::widgets::{Focus, column, input, put, put_lines, scrollbar, wrapped};
use crate::util::text::{excerpt, truncate};

/// A field takes a row for its value, and one for its description or its problem.
const FIELD_ROWS: u16 = 2;
/// How many rows of fields a long question leaves room for.
const MIN_FIELD_ROWS: usize = 6;

pub fn draw_form(frame: &mut Frame<'_>, area: Rect, theme: &Theme, form: &mut Form, hits: &mut Hits) {
    let width = area.width.saturating_sub(6).min(92);
    let mut notes: Vec<Line<'_>> =
        form.warning.iter().flat_map(|warning| wrapped(warning, width.into(), theme.doubt)).collect();
    notes.extend(
        form.problem.iter().flat_map(|problem| wrapped(&format!("✗ {}", excerpt(problem)), width.into(), theme.bad)),
    );
    if form.refused.is_some() {
        notes.push(Line::styled("To send arguments that the schema refuses, press ctrl-s.", theme.muted));
    }
    if form.accepts(FormCommand::Suggest)
        && let Some(entry) = form.fields.get(form.cursor.at)
    {
        notes.push(suggestions(entry, width.into(), theme));
    }
    // Without a gap, a warning would read as more of the last field's description.
    if form.warning.is_some() && form.intro.is_none() {
        notes.insert(0, Line::default());
    }
    let rows = match &form.raw {
        Some(raw) => raw.lines().len().max(10),
        None => form.fields.len().max(1) * usize::from(FIELD_ROWS),
    };
    // A row separates the question from the fields, and shows whether the question has been cut short.
    let room = usize::from(area.height).saturating_sub(4 + notes.len() + rows.min(MIN_FIELD_ROWS)).max(1);
    let intro_rows = form.intro.as_mut().map_or(0, |intro| intro.height(width.into()).min(room) + 1);
    let height = u16::try_from(intro_rows + rows + notes.len() + 1).unwrap_or(u16::MAX);
    let (outer, inner) = popup(frame, area, theme, &form.title, (width, height));
    let [_, head, body, foot] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Length(intro_rows as u16),
        Constraint::Fill(1),
        Constraint::Length(notes.len() as u16),
    ])
    .areas(inner);
    if let Some(intro) = &mut form.intro {
        let text = Rect { height: head.height.saturating_sub(1), ..head };
        let (window, len) = draw_document(frame, text, theme, intro, Focus::Unfocused);
        if window.len() < len {
            let place = format!("── rows {}–{} of {len}; pgdn and pgup scroll", window.start + 1, window.end);
            put(frame, head, text.height, Line::styled(place, theme.doubt));
        }
    }
    put_lines(frame, foot, notes);

    if let Some(raw) = &mut form.raw {
        raw.set_cursor_line_style(Style::new());
        raw.set_line_number_style(theme.muted);
        frame.render_widget(&*raw, body);
        return;
    }
    if form.fields.is_empty() {
        let text = match &form.purpose {
            Purpose::Answer(_, InputRequest::Url { .. }) => {
                "Accepting says that you will go there. ctrl-t opens the page and accepts; indoubt never fetches it."
            }
            Purpose::Answer(_, InputRequest::Other(_)) => "It can only be declined.",
            Purpose::Answer(..) => "Press enter to accept, or ctrl-x to decline.",
            _ => "It takes no arguments. Press enter to send it.",
        };
        put_lines(frame, body, wrapped(text, width.into(), theme.muted));
        return;
    }
    let names = form.fields.iter().map(|entry| entry.label.width()).max().unwrap_or(0).min(usize::from(width) / 3) + 2;
    let window = form.cursor.window(form.fields.len(), (body.height / FIELD_ROWS).into());
    for (y, at) in (body.y..).step_by(FIELD_ROWS.into()).zip(window.clone()) {
        let area = Rect { y, height: FIELD_ROWS, ..body };
        field(frame, area, theme, &form.fields[at], names, at == form.cursor.at);
        hits.add(area, Hit::OverlayRow(at));
    }
    scrollbar(frame, outer, theme, window, form.fields.len());
}

fn field(frame: &mut Frame<'_>, area: Rect, theme: &Theme, entry: &FormField, names: usize, has_focus: bool) {
    let field = &entry.field;
    let options = &entry.choices.all;
    let text = entry.input.text();
    let star = if field.is_required { " *" } else { "" };
    let name = truncate(&entry.label, names - star.len()) + star;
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
    let ticked = entry.ticked();
    if let Some(ticked) = &ticked {
        put(frame, value, 0, boxes(entry, ticked, right.width.into(), has_focus, theme));
    } else if let Some(title) = entry.choices.title(&text) {
        let lead = Span::raw(" ".repeat(truncate(&text, right.width.into()).width() + 2));
        put(frame, value, 0, Line::from(vec![lead, Span::styled(truncate(title, right.width.into()), theme.accent)]));
    } else if text.is_empty() {
        let kind = if options.is_empty() {
            field.kind.name()
        } else {
            format!("←/→ {}", options.iter().map(|(_, title)| title.as_str()).collect::<Vec<_>>().join(" | "))
        };
        let default = field.default.as_ref().map(|default| format!(", {default} if empty")).unwrap_or_default();
        // In the bold of a selection, a placeholder would look like typed text.
        let style = theme.muted.italic().not_bold();
        put(frame, value, 0, Line::styled(truncate(&format!("{kind}{default}"), right.width.into()), style));
    }
    if ticked.is_none() {
        input(frame, value, &entry.input, Style::new(), Focus::when(has_focus));
    }
    let (remark, style) = match &entry.problem {
        Some(problem) => (format!("✗ {problem}"), theme.bad),
        None if has_focus && ticked.is_some() => (format!("←/→ and space tick. {}", field.description), theme.muted),
        None if has_focus && !options.is_empty() && !text.is_empty() => {
            (format!("←/→ {}", field.description), theme.muted)
        }
        None => (field.description.clone(), theme.muted),
    };
    put(frame, right, 1, Line::styled(truncate(&excerpt(&remark), right.width.into()), style));
}

fn boxes<'a>(entry: &FormField, ticked: &[Value], width: usize, has_focus: bool, theme: &Theme) -> Line<'a> {
    let tick =
        |(value, title): &(Value, String)| format!("[{}] {title}", if ticked.contains(value) { 'x' } else { ' ' });
    strip(entry.choices.all.iter().map(tick).collect(), has_focus.then_some(entry.choices.at), width, theme)
}

fn suggestions<'a>(entry: &FormField, width: usize, theme: &Theme) -> Line<'a> {
    if entry.suggestions.is_empty() {
        return Line::default();
    }
    let label = Span::styled("  ctrl-n ", theme.accent.bold());
    let text = entry.input.text();
    let at = entry.suggestions.iter().position(|suggestion| *suggestion == text);
    let mut line = strip(entry.suggestions.clone(), at, width.saturating_sub(label.width()), theme);
    line.spans.insert(0, label);
    line
}

/// As many items as fit in a row, with the current one among them, behind a pointer.
fn strip<'a>(items: Vec<String>, at: Option<usize>, width: usize, theme: &Theme) -> Line<'a> {
    let room = width.saturating_sub(4);
    let current = at.unwrap_or(0);
    let shown = |number: usize| truncate(&items[number], room.saturating_sub(2));
    let mut used = 0;
    let mut fits = |number: &usize| {
        used += shown(*number).width() + 2;
        used <= room
    };
    let first = (0..=current).rev().take_while(&mut fits).last().unwrap_or(current);
    let end = (current + 1..items.len()).take_while(fits).last().unwrap_or(current) + 1;
    let item = |number: usize| {
        if at == Some(number) {
            Span::styled(format!("›{} ", shown(number)), theme.accent.bold())
        } else {
            Span::raw(format!(" {} ", shown(number)))
        }
    };
    let more = |is_cut: bool| is_cut.then(|| Span::styled("… ", theme.muted));
    more(first > 0).into_iter().chain((first..end).map(item)).chain(more(end < items.len())).collect()
}
