//! What a view says when it has nothing to list: why not, and how to start.

use std::collections::BTreeSet;

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::parts::{column, labelled, panel, put, title, wrapped};
use crate::text::plural;
use crate::tui::app::{App, View};
use crate::tui::keymap::{Command, binding};

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &App<'_>) {
    let theme = &app.theme;
    let remark = if app.query().is_empty() { String::new() } else { format!("/ {}", app.query()) };
    let inner = panel(frame, area, theme, title(theme, &format!("{:?}", app.view), &remark), true);
    let width = usize::from(inner.width).min(72);
    let say =
        |heading: &str, text: &str| [wrapped(heading, width, theme.title), wrapped(text, width, theme.muted)].concat();
    let taps = app.library.timeline.sessions.iter().filter(|session| session.is_live && session.fold.is_tap);
    let tapped: BTreeSet<&str> = taps.flat_map(|it| &it.fold.peers).map(|peer| peer.record.name.as_str()).collect();
    let lines = match app.view {
        _ if app.is_busy() || app.demo.is_some() && app.calls.rows.is_empty() && app.query().is_empty() => {
            say("Reading…", "")
        }
        View::Catalog if !app.query().is_empty() => {
            say("Nothing matches.", "Press / to change the search, or esc to clear it.")
        }
        _ if !app.query().is_empty() => say("Nothing matches.", "Press / to change the filter, or esc to clear it."),
        View::Attention if app.is_past() => say("Nothing needed you at this moment.", "Press } for the next trouble."),
        _ if app.is_past() => {
            say("Nothing of this kind had happened yet.", "Press space to play, or > for the next call.")
        }
        View::Agent if app.has_model => say(
            "Press M to give the model a prompt.",
            "It gets the tools of your own peers, and each write waits for your approval.",
        ),
        View::Agent => say(
            "No model is configured, and no open session holds a conversation.",
            &format!(
                "Add one to {}, and press M:\n\n  [model]\n  api = \"openai\"\n  \
                 base_url = \"http://127.0.0.1:8080/v1\"\n  name = \"local\"",
                app.source.user_file().display()
            ),
        ),
        View::Stats => say("There are no calls to sum up.", "Outcomes, retries, latency and budgets appear here."),
        View::Attention => {
            say("✓ Nothing needs you.", "Holds, questions, writes in doubt and orphans from every session appear here.")
        }
        View::Wire => say("Nothing has been recorded yet.", "Every frame, line of stderr and decision appears here."),
        _ if !app.is_live => say(
            "There is nothing of this kind in the recording.",
            "Press A to list handshakes too, or 4 for every record.",
        ),
        View::Calls if !tapped.is_empty() => say(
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
    let peers: Vec<&str> =
        app.catalog.shelves.iter().filter(|it| it.peer.is_some()).map(|it| it.name.as_str()).collect();

    let mut lines = wrapped("Did that tool call run? indoubt tells you what is known.", width, theme.title);
    lines.push(Line::default());
    if !peers.is_empty() {
        lines.extend(key(
            Command::NewCall,
            &format!("to call a tool of your {}: {}", plural(peers.len(), "peer"), peers.join(", ")),
        ));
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
        lines.push(Line::default());
        let example = [
            "[peers.files]",
            "command = \"npx\"",
            "args = [\"-y\", \"@modelcontextprotocol/server-filesystem\", \".\"]",
        ];
        lines.extend(example.map(|line| Line::from(vec![Span::raw("  "), Span::styled(line, theme.json_string)])));
    }
    lines
}
