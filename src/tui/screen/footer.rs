//! The bottom row: hints, a toast or a prompt.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Clear};
use unicode_width::UnicodeWidthStr;

use super::hints;
use crate::engine::PausePoint;
use crate::tui::actions::resources;
use crate::tui::app::App;
use crate::tui::call_actions::CallActions;
use crate::tui::feedback::Toast;
use crate::tui::hits::Hit;
use crate::tui::keymap::{BINDINGS, Binding, Command, FormCommand, Motion, Travel, ViewId, binding};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::Purpose;
use crate::tui::overlays::prompt::{Prompt, PromptKind};
use crate::tui::widgets::{Focus, input, put};
use crate::tui::worker::harness::ConversationStart;
use crate::util::text::truncate;

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>) {
    frame.render_widget(Block::new().style(app.shared.theme.bar), area);
    let hinted = BINDINGS.iter().filter(|binding| binding.is_hinted);
    let offered: Vec<&Binding> = match (app.feedback.overlays.last(), &app.feedback.toast) {
        (Some(Overlay::Prompt(prompt)), _) => {
            draw_prompt(frame, area, app, prompt);
            return;
        }
        (_, Some(Toast { text, severity, .. })) => {
            let text = truncate(&text.replace('\n', " "), usize::from(area.width) - 2);
            put(frame, area, 0, Line::styled(format!(" {text}"), app.shared.theme.severity(*severity).bold()));
            return;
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
        (Some(Overlay::Places(list)), _) => {
            let on_place = list.selected().map(|_| [Command::Open, Command::Unfold]);
            on_place
                .into_iter()
                .flatten()
                .chain([Command::Resolve, Command::Verify, Command::Back])
                .map(binding)
                .collect()
        }
        (Some(Overlay::Picker(_)), _) => [Command::Open, Command::Back].map(binding).into(),
        (Some(_), _) => vec![binding(Command::Back)],
        (None, None) => {
            let mut offered: Vec<_> = hinted
                .filter(|binding| hints::is_offered(binding.command, &app.shared, &app.panes, &app.player))
                .collect();
            offered.sort_by_key(|binding| app.panes.current_view().hint_rank(binding.command));
            offered
        }
    };
    draw_hints(frame, area, app, offered);
}

fn draw_hints(frame: &mut Frame<'_>, area: Rect, app: &mut App<'_>, mut offered: Vec<&Binding>) {
    let is_playing = app.player.is_playing();
    let is_watched =
        resources::selected_watch(&app.shared, &app.panes).is_some_and(|watch| app.shared.watches.contains(&watch));
    let is_consent = matches!(app.feedback.overlays.last(), Some(Overlay::Form(form)) if form.page().is_some() && form.fields.is_empty());
    let is_covered = !app.feedback.overlays.is_empty();
    let is_picking = matches!(app.feedback.overlays.last(), Some(Overlay::Picker(_)));
    let is_pointing = matches!(app.feedback.overlays.last(), Some(Overlay::Places(_)));
    let is_login =
        matches!(app.feedback.overlays.last(), Some(Overlay::Form(form)) if matches!(form.purpose, Purpose::Login(_)));
    let query_name = app.panes.current_view().query_name();
    let has_focus = app.panes.details.has_focus;
    let is_in_conversation = app.panes.view == ViewId::Agent;
    let name = |binding: &Binding| match binding.command {
        Command::Approve if is_covered => "trust",
        Command::Back if is_covered => "close",
        Command::Back if !has_focus && !is_in_conversation => "clear",
        Command::Filter => query_name,
        Command::GoToTurn if is_in_conversation => "list",
        Command::Form(FormCommand::Decline) if is_login => "cancel",
        Command::Open if is_pointing => "this is its effect",
        Command::Verify if is_pointing => "another read",
        Command::Open if is_picking => "choose",
        Command::Travel(Travel::Play) if is_playing => "pause",
        Command::Watch if is_watched => "unwatch",
        Command::Form(FormCommand::Send) if is_consent => "accept",
        _ => binding.name,
    };
    let width = |binding: &&Binding| binding.keys[0].len() + name(binding).len() + 3;
    // The last hint is the help, which lists all the others, so it is never dropped.
    while offered.len() > 1 && offered.iter().map(width).sum::<usize>() > area.width.into() {
        offered.remove(offered.len() - 2);
    }
    let mut line = Line::default();
    for binding in offered {
        app.hits.add(
            Rect::new(area.x + line.width() as u16, area.y, width(&binding) as u16, 1),
            Hit::Command(binding.command),
        );
        let key = Span::styled(format!(" {}", binding.keys[0]), app.shared.theme.accent.bold());
        line.extend([key, Span::styled(format!(" {} ", name(binding)), app.shared.theme.muted)]);
    }
    put(frame, area, 0, line);
}

fn draw_prompt(frame: &mut Frame<'_>, area: Rect, app: &App<'_>, prompt: &Prompt) {
    let (label, example) = match prompt.kind {
        PromptKind::Filter(_) => (" filter ", "state:in_doubt peer:shop name:charge* flag:orphan took:>2s -text"),
        PromptKind::Search(_) => (" search ", "a name, or words in a description or a URI"),
        PromptKind::DenyReason(_) => (" deny ", "a reason, if you like; enter denies it"),
        PromptKind::ConnectAgent => (" connect agent ", "http://127.0.0.1:9999, or the URL of its card"),
        PromptKind::Task(call_ref, _)
            if CallActions::new(&app.shared.sessions, call_ref).is_enabled(Command::Answer) =>
        {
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
        PromptKind::DenyReason(call_ref) => {
            format!(
                "{label}{} ",
                truncate(&CallActions::new(&app.shared.sessions, call_ref).label(), usize::from(area.width) / 3)
            )
        }
        PromptKind::Task(call_ref, ref task) => {
            format!(
                "{label}{} ",
                truncate(&format!("{} {task:.8}", app.shared.get(call_ref).1.target.peer), usize::from(area.width) / 3)
            )
        }
        PromptKind::Prompt(ConversationStart::Fork(_, turn)) => format!("{label}{turn} "),
        _ => label.to_owned(),
    };
    let theme = &app.shared.theme;
    let [label_area, _, field] =
        Layout::horizontal([Constraint::Length(label.width() as u16), Constraint::Length(1), Constraint::Fill(1)])
            .areas(area);
    put(frame, label_area, 0, Line::styled(label, theme.tab));
    if prompt.input.text().is_empty() {
        put(frame, field, 0, Line::styled(example, theme.muted));
    }
    input(frame, field, &prompt.input, ratatui::style::Style::new(), Focus::Focused);
    if let Some(problem) = &prompt.problem {
        let text = format!(" ✗ {} ", truncate(problem, usize::from(area.width) - 6));
        let row = Rect::new(area.x + 1, area.y - 1, text.width() as u16, 1);
        frame.render_widget(Clear, row);
        frame.render_widget(Span::styled(text, theme.base.patch(theme.bad)), row);
    }
}
