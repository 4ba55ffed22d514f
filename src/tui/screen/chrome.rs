//! The rows above and below the view: tabs and peers, the demo's ledger, and hints or a prompt.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Clear};
use unicode_width::UnicodeWidthStr;

use super::Hit;
use crate::engine::PausePoint;
use crate::session::Health;
use crate::tui::app::{App, ViewId};
use crate::tui::keymap::{BINDINGS, Binding, Command, FormCommand, Motion, Travel, binding};
use crate::tui::overlays::form::Purpose;
use crate::tui::overlays::{Overlay, Prompt, PromptKind};
use crate::tui::views::catalog::draw::health;
use crate::tui::widgets::{input, put};
use crate::tui::worker::harness::ConversationStart;
use crate::util::text::truncate;

const VIEWS: [(ViewId, &str); 6] = [
    (ViewId::Calls, "Calls"),
    (ViewId::Attention, "Attention"),
    (ViewId::Catalog, "Catalog"),
    (ViewId::Wire, "Wire"),
    (ViewId::Stats, "Stats"),
    (ViewId::Agent, "Agent"),
];

pub fn header(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    let theme = &app.theme;
    frame.render_widget(Block::new().style(theme.bar), area);
    let mut left = Line::from(if area.width >= 76 {
        vec![Span::styled(" in", theme.title), Span::styled("doubt ", theme.doubt.bold())]
    } else {
        vec![]
    });
    // In a narrow header, the peers' health is worth more than a view that has nothing to show.
    let mut conversations = app.sessions.timeline.sessions.iter().flat_map(|session| session.conversations());
    let has_agent = area.width >= 100 || app.view == ViewId::Agent || app.has_model || conversations.next().is_some();
    for (view, name) in VIEWS.into_iter().filter(|(view, _)| has_agent || *view != ViewId::Agent) {
        let (command, from) = (Command::Show(view), left.width() as u16);
        let (key_style, style) = if view == app.view { (theme.tab, theme.tab) } else { (theme.accent, theme.muted) };
        left.extend([
            Span::styled(format!(" {}", binding(command).keys[0]), key_style),
            Span::styled(
                if area.width >= if has_agent { 66 } else { 56 } || view == app.view {
                    format!(" {name} ")
                } else {
                    " ".into()
                },
                style,
            ),
        ]);
        if view == ViewId::Attention && !app.waiting.rows.is_empty() {
            left.push_span(Span::styled(
                format!("({}) ", app.waiting.rows.len()),
                if view == app.view { style } else { theme.doubt.bold() },
            ));
        }
        app.hits.add(Rect::new(area.x + from, area.y, left.width() as u16 - from, 1), Hit::Command(command));
    }

    let sessions = &app.sessions.timeline.sessions;
    let room = usize::from(area.width).saturating_sub(left.width() + 1);
    let mode = match app.sessions.progress() {
        Some(done) => Span::styled(progress(done, room), theme.running),
        None if app.is_view_busy() && !app.player.is_playing() => {
            let is_filtering = app.view != ViewId::Stats && !app.filter_text.is_empty();
            Span::styled(if is_filtering { "filtering… " } else { "counting… " }, theme.running)
        }
        None if app.is_past() => Span::styled("◀ the past ", theme.held.bold()),
        None if app.is_live || sessions.iter().any(|session| session.is_live) => Span::styled("● live ", theme.good),
        None => Span::styled("■ recording ", theme.muted),
    };
    let mut right = Line::from(mode);
    let mut shelves = Vec::from_iter(app.catalog.peers.iter().filter(|it| it.health.is_some() || it.error.is_some()));
    // Not all of them may fit, and one that is down or waits for a login is the one to know about.
    shelves.sort_by_key(|shelf| {
        let is_down = shelf.error.is_some() || matches!(shelf.health, Some(Health::Down(_)));
        !is_down && app.login_page(&shelf.name).is_none()
    });
    for shelf in shelves {
        let name = truncate(&shelf.name, room.saturating_sub(right.width() + 4).clamp(8, 20));
        let ((glyph, _, style), name) = (health(app, shelf), Span::raw(format!(" {name} ")));
        if right.width() + name.width() + 2 <= room {
            right.extend([name, Span::styled(format!("{glyph} "), style)]);
        }
    }
    if right.width() <= room {
        put(frame, area, 0, right.right_aligned());
    }
    put(frame, area, 0, left);
}

/// How much has been loaded, in as much detail as there is room for.
fn progress(done: f64, room: usize) -> String {
    let label = if room >= 22 { "loading " } else { "" };
    let cells = room.saturating_sub(label.len() + 5).min(20);
    let full = ((done * cells as f64) as usize).min(cells);
    format!("{label}{}{} {:2.0}% ", "━".repeat(full), "┄".repeat(cells - full), (done * 100.0).min(99.0))
}

pub fn demo(frame: &mut Frame<'_>, area: Rect, app: &App<'_>) {
    let (Some(demo), theme) = (&app.demo, &app.theme) else { return };
    let room = usize::from(area.width).saturating_sub(4);
    // The keys that the narration asks for are refused in the past.
    let narration = if app.is_past() { "This is the past. Press $ to go on with the demo." } else { demo.narration };
    put(frame, area, 0, Line::styled(format!("  {}", truncate(narration, room)), theme.title));
    let label = "  The true ledger: ";
    let room = room.saturating_sub(label.len() - 2);
    let ledger = Span::styled(truncate(&demo.ledger.summary(room), room), theme.accent);
    put(frame, area, 1, Line::from(vec![Span::styled(label, theme.muted), ledger]));
}

pub fn footer(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    frame.render_widget(Block::new().style(app.theme.bar), area);
    let hinted = BINDINGS.iter().filter(|binding| binding.is_hinted);
    let offered: Vec<&Binding> = match (app.overlays.last(), &app.toast) {
        (Some(Overlay::Prompt(prompt)), _) => return draw_prompt(frame, area, app, prompt),
        (_, Some((text, tone, _))) => {
            let text = truncate(&text.replace('\n', " "), usize::from(area.width) - 2);
            return put(frame, area, 0, Line::styled(format!(" {text}"), app.theme.tone(*tone).bold()));
        }
        (Some(Overlay::Form(form)), _) => {
            let is_offered = |command: Command| match command {
                Command::Form(FormCommand::ForceSend) => form.raw.is_some(),
                Command::Form(FormCommand::Next) if form.fields.len() < 2 => false,
                Command::Form(command) => form.accepts(command),
                _ => false,
            };
            hinted.filter(|binding| is_offered(binding.command)).collect()
        }
        (Some(Overlay::Viewer { .. }), _) => [Command::Open, Command::Copy, Command::Back].map(binding).into(),
        (Some(Overlay::Help(_)), _) => {
            [Command::Go(Motion::Down), Command::Go(Motion::Up), Command::Back].map(binding).into()
        }
        (Some(Overlay::Report(report)), _) if report.to_trust.is_some() => {
            [Command::Approve, Command::Go(Motion::Down), Command::Go(Motion::Up), Command::Back].map(binding).into()
        }
        (Some(Overlay::Report(_)), _) => {
            [Command::Go(Motion::Down), Command::Go(Motion::Up), Command::Copy, Command::Back].map(binding).into()
        }
        (Some(Overlay::Picker(_)), _) => [Command::Open, Command::Back].map(binding).into(),
        (Some(_), _) => vec![binding(Command::Back)],
        (None, None) => {
            let mut offered = Vec::from_iter(hinted.filter(|binding| app.shows_hint(binding.command)));
            if app.view == ViewId::Catalog {
                // The table puts a call's keys first, and those at its end are the first to go.
                offered.sort_by_key(|binding| match binding.command {
                    Command::Open => 0,
                    Command::LogIn | Command::Watch | Command::Back | Command::Filter => 1,
                    _ => 2,
                });
            }
            offered
        }
    };
    draw_hints(frame, area, app, offered);
}

fn draw_hints(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>, mut offered: Vec<&Binding>) {
    let is_playing = app.player.is_playing();
    let is_watched = app.selected_watch().is_some_and(|watch| app.watches.contains(&watch));
    let is_consent =
        matches!(app.overlays.last(), Some(Overlay::Form(form)) if form.page().is_some() && form.fields.is_empty());
    let (is_covered, is_picking) = (!app.overlays.is_empty(), matches!(app.overlays.last(), Some(Overlay::Picker(_))));
    let is_login =
        matches!(app.overlays.last(), Some(Overlay::Form(form)) if matches!(form.purpose, Purpose::Login(_)));
    let (is_searching, has_focus) = (app.view == ViewId::Catalog, app.details.has_focus);
    let name = |it: &Binding| match it.command {
        Command::Approve if is_covered => "trust",
        Command::Back if is_covered => "close",
        Command::Back if !has_focus => "clear",
        Command::Filter if is_searching => "search",
        Command::Form(FormCommand::Decline) if is_login => "cancel",
        Command::Open if is_picking => "choose",
        Command::Travel(Travel::Play) if is_playing => "pause",
        Command::Watch if is_watched => "unwatch",
        Command::Form(FormCommand::Send) if is_consent => "accept",
        _ => it.name,
    };
    let width = |binding: &&Binding| binding.keys[0].len() + name(binding).len() + 3;
    // The last one leads to all the others, so it is the last to go.
    while offered.len() > 1 && offered.iter().map(width).sum::<usize>() > area.width.into() {
        offered.remove(offered.len() - 2);
    }
    let mut line = Line::default();
    for binding in offered {
        app.hits.add(
            Rect::new(area.x + line.width() as u16, area.y, width(&binding) as u16, 1),
            Hit::Command(binding.command),
        );
        let key = Span::styled(format!(" {}", binding.keys[0]), app.theme.accent.bold());
        line.extend([key, Span::styled(format!(" {} ", name(binding)), app.theme.muted)]);
    }
    put(frame, area, 0, line);
}

fn draw_prompt(frame: &mut Frame<'_>, area: Rect, app: &App<'_>, prompt: &Prompt) {
    let (label, example) = match prompt.kind {
        PromptKind::Filter(_) => (" filter ", "state:in_doubt peer:shop name:charge* flag:orphan took:>2s -text"),
        PromptKind::Search(_) => (" search ", "a name, or words in a description or a URI"),
        PromptKind::DenyReason(_) => (" deny ", "a reason, if you like; enter denies it"),
        PromptKind::ConnectAgent => (" connect agent ", "http://127.0.0.1:9999, or the URL of its card"),
        PromptKind::Task(spot, _) if app.is_enabled(Command::Answer, spot) => {
            (" answer ", "enter sends it to the agent")
        }
        PromptKind::Task(..) => (" follow up ", "enter starts a new task that refers to this one"),
        PromptKind::ExportTo(..) => (" export to ", "the name of a new file"),
        PromptKind::ReplayAgainst(..) => (" send its reads to ", "a configured peer, a URL or a command"),
        PromptKind::PruneAge => (" prune what is older than ", "30d; enter shows what would go"),
        PromptKind::Breakpoints(_, PausePoint::Call) => {
            (" break before ", "filters such as name:charge; peer:courier, or none")
        }
        PromptKind::Breakpoints(..) => {
            (" break on the result of ", "filters such as state:in_doubt; name:list*, or none")
        }
        PromptKind::Faults(_) => (" faults ", "rules such as charge:drop-reply 'list*:delay=2s:always', or none"),
        PromptKind::Playbook => (" run playbook ", "its file, and then a run's id to go on with that"),
        PromptKind::Prompt(ConversationStart::New) => (" ask ", "what the model is to do"),
        PromptKind::Prompt(ConversationStart::FollowUp(_)) => (" prompt ", "what the model is to do next"),
        PromptKind::Prompt(ConversationStart::Fork(..)) => {
            (" fork at turn ", "a new prompt, or none to ask for that turn again")
        }
        PromptKind::Connect => (" connect ", "http://127.0.0.1:8000/mcp, or a command such as: python server.py"),
    };
    let label = match prompt.kind {
        PromptKind::DenyReason(spot) => {
            format!("{label}{} ", truncate(&app.call_label(spot), usize::from(area.width) / 3))
        }
        PromptKind::Task(spot, ref task) => {
            format!(
                "{label}{} ",
                truncate(&format!("{} {task:.8}", app.get(spot).1.target.peer), usize::from(area.width) / 3)
            )
        }
        PromptKind::Prompt(ConversationStart::Fork(_, turn)) => format!("{label}{turn} "),
        _ => label.to_owned(),
    };
    let theme = &app.theme;
    let [label_area, _, field] =
        Layout::horizontal([Constraint::Length(label.width() as u16), Constraint::Length(1), Constraint::Fill(1)])
            .areas(area);
    put(frame, label_area, 0, Line::styled(label, theme.tab));
    if prompt.input.text().is_empty() {
        put(frame, field, 0, Line::styled(example, theme.muted));
    }
    input(frame, field, &prompt.input, ratatui::style::Style::new(), true);
    if let Some(problem) = &prompt.problem {
        let text = format!(" ✗ {} ", truncate(problem, usize::from(area.width) - 6));
        let row = Rect::new(area.x + 1, area.y - 1, text.width() as u16, 1);
        frame.render_widget(Clear, row);
        frame.render_widget(Span::styled(text, theme.base.patch(theme.bad)), row);
    }
}
