//! What a view says when it has nothing to list: why not, and how to start.

use std::collections::BTreeSet;

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use crate::tui::app::{App, ViewId};
use crate::tui::keymap::{Command, binding};
use crate::tui::theme::Theme;
use crate::tui::views::call_list::draw::status_marks;
use crate::tui::widgets::{column, labelled, panel, put, title, wrapped};

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &App<'_>) {
    let theme = &app.theme;
    let mut remark = if app.query().is_empty() { String::new() } else { format!("/ {}", app.query()) };
    // Breakpoints may be set before there is any call.
    if matches!(app.view, ViewId::Calls | ViewId::Attention | ViewId::Agent) {
        remark += &status_marks(app);
    }
    let inner = panel(frame, area, theme, title(theme, &format!("{:?}", app.view), remark.trim_start()), true);
    let width = usize::from(inner.width).min(72);
    let say =
        |heading: &str, text: &str| [wrapped(heading, width, theme.title), wrapped(text, width, theme.muted)].concat();
    let taps = app.sessions.timeline.sessions.iter().filter(|session| session.has_live_tap());
    let tapped: BTreeSet<&str> = taps.flat_map(|it| &it.state.peers).map(|peer| peer.record.name.as_str()).collect();
    let lines = match app.view {
        _ if app.is_busy() || app.demo.is_some() && app.calls.rows.is_empty() && app.query().is_empty() => {
            say("Reading…", "")
        }
        ViewId::Catalog if !app.query().is_empty() => {
            say("Nothing matches.", "Press / to change the search, or esc to clear it.")
        }
        _ if !app.query().is_empty() => say("Nothing matches.", "Press / to change the filter, or esc to clear it."),
        ViewId::Attention if app.is_past() => {
            say("Nothing needed you at this moment.", "Press } for the next trouble.")
        }
        _ if app.is_past() => {
            say("Nothing of this kind had happened yet.", "Press space to play, or > for the next call.")
        }
        ViewId::Agent if app.has_model => say(
            "Press M to give the model a prompt.",
            "It gets the tools of your own peers, and each write waits for your approval.",
        ),
        ViewId::Agent => {
            let advice = format!("Add one to {}, and press M:", app.source.user_file().display());
            let config = ["[model]", "api = \"openai\"", "base_url = \"http://127.0.0.1:8080/v1\"", "name = \"local\""];
            [say("No model is configured, and no open session holds a conversation.", &advice), example(&config, theme)]
                .concat()
        }
        ViewId::Stats => say("There are no calls to sum up.", "Outcomes, retries, latency and budgets appear here."),
        ViewId::Attention => {
            say("✓ Nothing needs you.", "Holds, questions, doubts and orphans from every session appear here.")
        }
        ViewId::Wire => say("Nothing has been recorded yet.", "Every frame, line of stderr and decision appears here."),
        _ if !app.is_live => say(
            "There is nothing of this kind in the recording.",
            "Press A to list handshakes too, or 4 for every record.",
        ),
        ViewId::Calls if !tapped.is_empty() => say(
            &format!("● Tapping {}.", Vec::from_iter(tapped).join(", ")),
            "Your agent's calls appear here as it makes them. Press A to list handshakes too, or 4 for every frame.",
        ),
        _ => start(app, width),
    };
    let widest = lines.iter().map(Line::width).max().unwrap_or(0) as u16;
    let area = inner.centered(Constraint::Length(widest), Constraint::Length(lines.len() as u16));
    (0..).zip(lines).for_each(|(row, line)| put(frame, area, row, line));
}

fn start<'a>(app: &App<'_>, width: usize) -> Vec<Line<'a>> {
    let theme = &app.theme;
    let step = |lead: &str, text: &str| labelled(column(lead, 14, theme.accent.bold()), text, width, Style::new());
    let key = |command: Command, text: &str| step(&format!("press {}", binding(command).keys[0]), text);
    let peers: Vec<&str> = app.catalog.peers.iter().filter(|it| it.peer.is_some()).map(|it| it.name.as_str()).collect();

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
            &format!("No peer is configured. To keep one, add it to {}", app.source.user_file().display()),
            width,
            theme.muted,
        ));
        let config = [
            "[peers.files]",
            "command = \"npx\"",
            "args = [\"-y\", \"@modelcontextprotocol/server-filesystem\", \".\"]",
        ];
        lines.extend(example(&config, theme));
    }
    lines
}

fn example<'a>(config: &[&str], theme: &Theme) -> Vec<Line<'a>> {
    let rows = config.iter().map(|row| Line::styled(format!("  {row}"), theme.json_string));
    std::iter::once(Line::default()).chain(rows).collect()
}
