//! Draws a view that has nothing to list, with the reason and advice on how to start.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use crate::tui::app::App;
use crate::tui::keymap::{Command, binding};
use crate::tui::widgets::{Focus, advice_lines, column, config_example, labelled, panel, put_lines, title, wrapped};

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &App<'_>) {
    let theme = &app.shared.theme;
    let view = app.panes.current_view();
    let query = view.query(&app.shared);
    let mut remark = if query.is_empty() { String::new() } else { format!("/ {query}") };
    // Breakpoints may be set before there is any call.
    remark += &view.status(&app.shared);
    let inner = panel(frame, area, theme, title(theme, view.title(), remark.trim_start()), Focus::Focused);
    let lines = explanation(app, usize::from(inner.width).min(72));
    let widest = lines.iter().map(Line::width).max().unwrap_or(0) as u16;
    put_lines(frame, inner.centered(Constraint::Length(widest), Constraint::Length(lines.len() as u16)), lines);
}

fn explanation(app: &App<'_>, width: usize) -> Vec<Line<'static>> {
    let view = app.panes.current_view();
    let has_query = !view.query(&app.shared).is_empty();
    let advise = |heading: &str, text: &str| advice_lines(heading, text, width, &app.shared.theme);
    if app.is_busy()
        || view.is_waiting(&app.shared)
        || (app.shared.demo.is_some() && app.panes.views.calls.list.rows.is_empty() && !has_query)
    {
        return advise("Reading…", "");
    }
    if has_query {
        return advise(
            "Nothing matches.",
            &format!("Press / to change the {}, or esc to clear it.", view.query_name()),
        );
    }
    if app.shared.is_past() {
        let (heading, text) = view.empty_in_past();
        return advise(heading, text);
    }
    if let Some(lines) = view.empty_lines(&app.shared, width) {
        return lines;
    }
    if app.shared.is_live {
        return start(app, width);
    }
    advise("There is nothing of this kind in the recording.", "Press A to list handshakes too, or 4 for every record.")
}

fn start<'a>(app: &App<'_>, width: usize) -> Vec<Line<'a>> {
    let theme = &app.shared.theme;
    let step = |lead: &str, text: &str| labelled(column(lead, 14, theme.accent.bold()), text, width, Style::new());
    let key = |command: Command, text: &str| step(&format!("press {}", binding(command).keys[0]), text);
    let peers: Vec<&str> = app
        .panes
        .views
        .catalog
        .peers
        .iter()
        .filter(|peer_entry| peer_entry.peer.is_some())
        .map(|peer_entry| peer_entry.name.as_str())
        .collect();

    let mut lines = wrapped("Did that tool call run? indoubt tells you what is known.", width, theme.title);
    lines.push(Line::default());
    if !peers.is_empty() {
        lines.extend(key(Command::NewCall, &format!("to call {}", peers.join(", "))));
    }
    lines.extend(key(Command::Connect, "to connect to an MCP server, by its URL or command"));
    lines.extend(key(Command::ConnectAgent, "to connect to an A2A agent, by its URL"));
    lines.extend(step("indoubt demo", "plays a short story against a flaky shop, with no set-up"));
    lines.extend(step("indoubt call", "in another terminal shows up here as it happens"));
    lines.extend(step("indoubt wrap", "taps your own agent, so that its calls show up here too"));
    if peers.is_empty() {
        lines.push(Line::default());
        lines.extend(wrapped(
            &format!("No peer is configured. To keep one, add it to {}", app.shared.loader.user_file().display()),
            width,
            theme.muted,
        ));
        let config = [
            "[peers.files]",
            "command = \"npx\"",
            "args = [\"-y\", \"@modelcontextprotocol/server-filesystem\", \".\"]",
        ];
        lines.extend(config_example(&config, theme));
    }
    lines
}
