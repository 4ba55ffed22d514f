//! The terminal UI. It shows the state of recordings, and asks the runtime for everything else.
//!
//! - `app` owns the parts below, and routes input, replies and ticks to them.
//! - `shared` is the state that every part can read, and `panes` is the view and the selection that are on screen.
//! - `feedback` collects the results of a command: overlays, a toast, and each `Effect` for the event loop.
//! - `actions` has the commands that reach a peer, a file or the config. `player` has those of time travel.
//! - `call_actions` decides which commands apply to a call.
//! - `notifications` tells the operator about calls that wait, and about the outcomes of actions.
//! - `views` has one struct for each view, behind the trait in `view`. `details` is the pane beside a view's list, and
//!   `topic` says what that pane shows.
//! - `screen` draws a frame from those, with `overlays` on top. `widgets` are the pieces that they share.
//! - `worker` is the thread that owns the runtime. The other parts reach it, and the terminal, only through an `Effect`.
//!   Its `agent_watcher` finds the user's agent sessions, and `agent_list` keeps what is known of them.
//! - `keymap` is the one table of commands and keys.
//!
//! A frame costs only what is visible: reading and filtering happen between frames, a slice at a time.

mod actions;
mod agent_list;
mod app;
mod call_actions;
mod details;
mod effect;
mod feedback;
mod hits;
mod keymap;
mod notifications;
mod overlays;
mod panes;
mod player;
mod question;
mod screen;
mod sessions;
mod shared;
mod summaries;
mod terminal;
mod theme;
mod topic;
mod typing;
mod view;
mod views;
mod widgets;
mod worker;

#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::config::{ConfigLoader, Home};
use crate::session::{Listing, Selection, Severity, Store};
use crate::util::progress::{self, StderrBar};
use actions::{files, forms, session_list};
use app::App;
use app::tick::TIME_SLICE;
use effect::Effect;
use terminal::Terminal;
use worker::Worker;
use worker::agent_watcher::AgentWatcher;
use worker::reply::{ListPurpose, Message, Reply};

pub use app::Start;

/// How long the lists may take to follow a key before its frame is drawn.
const PREPARE_TIME: Duration = Duration::from_millis(2);
/// The least time between two frames that no key asked for.
const FRAME_INTERVAL: Duration = Duration::from_millis(50);
/// How often recordings are checked while clocks are running on screen, and while none is.
const BUSY_TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_millis(200);
/// How late a signal that was meant for the editor may arrive.
const EDITOR_SIGNAL_GRACE: Duration = Duration::from_secs(2);

pub fn check_theme(name: &str, home: &Home) -> Result<()> {
    theme::Theme::load(name, &home.themes(), theme::Depth::detect()).map(drop)
}

pub fn run(loader: ConfigLoader, start: Start<'_>, theme: Option<&str>) -> Result<()> {
    // Another tool's trace is imported before the first screen.
    let bar = StderrBar::enable();
    let mut app = App::new(loader, start, theme, theme::Depth::detect())?;
    drop(bar);
    Terminal::check()?;
    let (messages, inbox) = mpsc::channel();
    let worker = Worker::start(app.shared.loader.clone(), messages.clone());
    // The terminal is given back first, because servers may take a moment to stop.
    // Calls are cancelled and servers stopped even after a panic, which the hook has reported.
    let shown = catch_unwind(AssertUnwindSafe(|| {
        event_loop(&mut app, Terminal::take(messages.clone())?, &worker, &messages, &inbox)
    }));
    worker.finish();
    shown.unwrap_or_else(|panic| resume_unwind(panic))
}

fn event_loop(
    app: &mut App<'_>,
    mut terminal: Terminal,
    worker: &Worker,
    messages: &Sender<Message>,
    inbox: &Receiver<Message>,
) -> Result<()> {
    let mut drawn = Instant::now();
    let mut is_stale = true;
    let mut is_urgent = true;
    let mut edited: Option<Instant> = None;
    let mut agent_watcher: Option<AgentWatcher> = None;
    // The stored sessions for a picker, which opens once the agents' sessions have been listed too.
    let mut to_pick: Option<Vec<Listing>> = None;
    app.advance(Instant::now() + TIME_SLICE);
    loop {
        for effect in std::mem::take(&mut app.feedback.effects) {
            match effect {
                Effect::Quit => return Ok(()),
                Effect::Request(request) => {
                    app.prepare_for_request(&request);
                    _ = worker.requests.send(request);
                }
                Effect::Alert(text) => terminal.alert(&text)?,
                Effect::Copy(text) => terminal.copy(&text)?,
                Effect::Save(call_ref) => {
                    files::save(call_ref, Path::new("."), &app.shared.sessions, &mut app.feedback);
                    is_urgent = true;
                }
                Effect::OpenFiles(call_ref) => {
                    files::open(call_ref, &app.shared.sessions, &mut app.feedback);
                    is_urgent = true;
                }
                Effect::FileJob(job) => {
                    app.feedback.show_toast(job.progress_text(), Severity::Plain);
                    let loader = app.shared.loader.clone();
                    let messages = messages.clone();
                    std::thread::spawn(move || _ = messages.send(Message::Reply(job.run(&loader))));
                }
                Effect::Edit(text) => {
                    forms::apply_editor_result(terminal.edit(&text), &mut app.feedback);
                    edited = Some(Instant::now());
                    is_urgent = true;
                }
                Effect::ListSessions(purpose) => {
                    list_sessions(app.shared.sessions.store.clone(), messages.clone(), purpose);
                }
                Effect::Agents(request) => {
                    let start = || AgentWatcher::start(&app.shared.sessions.store, messages);
                    agent_watcher.get_or_insert_with(start).request(request);
                }
            }
        }
        if let Some(listings) = to_pick.take_if(|_| app.shared.agents.is_complete()) {
            session_list::apply(listings, ListPurpose::Picker, &mut app.shared, &mut app.feedback);
            is_urgent = true;
        }
        // A key gets its frame before anything else gets any time.
        if std::mem::take(&mut is_urgent) {
            app.prepare_frame(Instant::now() + PREPARE_TIME);
            terminal.draw(|frame| screen::draw(frame, app))?;
            drawn = Instant::now();
            is_stale = false;
        }
        let background_task = progress::current();
        is_stale |= background_task.is_some() != app.background_task.is_some();
        app.background_task = background_task;
        let has_worked = app.advance(Instant::now() + TIME_SLICE);
        is_stale |= has_worked || (app.is_ticking() && drawn.elapsed() >= BUSY_TICK);
        if is_stale && drawn.elapsed() >= FRAME_INTERVAL {
            terminal.draw(|frame| screen::draw(frame, app))?;
            drawn = Instant::now();
            is_stale = false;
        }

        let timeout = if app.is_busy() || !app.feedback.effects.is_empty() {
            Duration::ZERO
        } else if is_stale || has_worked {
            FRAME_INTERVAL / 4
        } else if app.is_ticking() {
            BUSY_TICK
        } else {
            IDLE_TICK
        };
        let mut next = inbox.recv_timeout(timeout).ok();
        while let Some(message) = next {
            is_urgent |= !matches!(message, Message::Recorded | Message::Agents(_));
            match message {
                Message::Input(event) => app.handle_event(event),
                Message::Reply(reply) => app.handle_reply(reply),
                Message::Agents(news) => {
                    app.handle_agent_news(news);
                    is_stale = true;
                }
                Message::SessionsListed(listings, ListPurpose::Picker) => to_pick = Some(listings),
                Message::SessionsListed(listings, purpose) => {
                    session_list::apply(listings, purpose, &mut app.shared, &mut app.feedback);
                }
                Message::Recorded => {}
                Message::Break if edited.is_some_and(|at| at.elapsed() < EDITOR_SIGNAL_GRACE) => {}
                Message::Break | Message::Interrupted => return Ok(()),
                Message::Panicked => bail!("that was a bug in indoubt; everything up to it is in the recording"),
            }
            // Keys that were typed ahead must find the state that the earlier ones asked for.
            next = if app.feedback.effects.is_empty() && !app.is_busy() { inbox.try_recv().ok() } else { None };
        }
    }
}

/// Summing up sessions may mean reading them, so it has a thread of its own.
fn list_sessions(store: Store, messages: Sender<Message>, purpose: ListPurpose) {
    std::thread::spawn(move || {
        let selection = if purpose == ListPurpose::Picker { Selection::All } else { Selection::Notable };
        _ = messages.send(match store.select(selection, drop) {
            Ok(listings) => Message::SessionsListed(listings, purpose),
            Err(error) => Message::Reply(Reply::Failed(error.to_string())),
        });
    });
}
