//! The screen, driven by keys over a recording of the demo. No effect is carried out.

mod actions;
mod agents;
mod forms;
mod layout;
mod lists;
mod questions;
mod recordings;
mod resources;
mod robustness;
mod snapshots;
mod taps;
mod transcript;
mod travel;

use std::fs::{self, File};
use std::io::Write;
use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use tempfile::TempDir;

use super::app::tick::TIME_SLICE;
use super::app::{App, Start};
use super::effect::Effect;
use super::theme::Depth;
use super::worker::request::Request;
use super::{keymap, screen};
use crate::config::{ConfigLoader, Home};
use crate::session::CallRef;

/// A read that was retried, a charge in doubt, an invoice that was sent again, and a held refund.
const SHOP: &str = include_str!("shop.jsonl");

/// A shipment that was found again, a question, and an orphan.
const COURIER: &str = include_str!("courier.jsonl");

/// A resource, a prompt, an image that came with noise, a task, and a question with three needs.
const LIBRARY: &str = include_str!("library.jsonl");

struct TestApp {
    app: App<'static>,
    terminal: Terminal<TestBackend>,
    /// The recordings, locked as their owners would lock them.
    sessions: Vec<File>,
    home: TempDir,
}

impl TestApp {
    fn empty(config: &str) -> TestApp {
        let home = tempfile::tempdir().unwrap();
        let loader =
            ConfigLoader { home: Home::at(home.path()), file: Some(home.path().join("config.toml")), revision: None };
        fs::write(loader.user_file(), config).unwrap();
        fs::create_dir_all(loader.home.sessions()).unwrap();
        let mut app = App::new(loader, Start::Live, None, Depth::True).unwrap();
        app.feedback.effects.clear();
        TestApp { app, terminal: Terminal::new(TestBackend::new(80, 24)).unwrap(), sessions: Vec::new(), home }
    }

    fn with(recording: &str) -> TestApp {
        let mut tui = TestApp::empty("[peers.shop]\ncommand = 'shop'");
        tui.begin(recording);
        tui.app.panes.selection_moved_at = None;
        tui
    }

    /// The library's session, or an edit of it, while it is still live.
    fn library(recording: &str) -> TestApp {
        let mut tui = TestApp::empty("[peers.library]\ncommand = 'library'\ncwd = '/'");
        tui.begin(recording);
        tui.app.panes.selection_moved_at = None;
        tui.app.feedback.toast = None;
        tui
    }

    /// The same once it has ended, when no clock moves on the screen.
    fn closed_library() -> TestApp {
        let mut tui = TestApp::library(LIBRARY);
        tui.end(0);
        tui.app.panes.selection_moved_at = None;
        tui.app.feedback.toast = None;
        tui
    }

    /// As `open` shows some recordings from elsewhere.
    fn on_files(recordings: &[&str]) -> TestApp {
        let mut tui = TestApp::empty("");
        let files = recordings.iter().enumerate().map(|(number, recording)| {
            let path = tui.home.path().join(format!("{number}.jsonl"));
            fs::write(&path, recording).map(|()| path).unwrap()
        });
        tui.app = App::new(tui.app.shared.loader.clone(), Start::Files(files.collect()), None, Depth::True).unwrap();
        tui.settle();
        tui
    }

    /// Adds a live session.
    fn begin(&mut self, recording: &str) {
        let path = self.app.shared.loader.home.sessions().join(format!("{}.jsonl", self.sessions.len()));
        let mut file = File::create(&path).unwrap();
        file.lock().unwrap();
        file.write_all(recording.as_bytes()).unwrap();
        self.sessions.push(file);
        self.app.shared.sessions.discover(&path);
        self.settle();
    }

    /// Ends a session as a crash would.
    fn end(&mut self, session: usize) {
        self.sessions[session].unlock().unwrap();
        self.settle();
    }

    fn settle(&mut self) {
        self.app.panes.load_details(&self.app.shared);
        while (self.app.advance(Instant::now() + TIME_SLICE) && !self.app.player.is_playing()) || self.app.is_busy() {
            self.app.panes.load_details(&self.app.shared);
        }
        self.terminal.draw(|frame| screen::draw(frame, &mut self.app)).unwrap();
    }

    fn resize(&mut self, width: u16, height: u16) {
        self.terminal.backend_mut().resize(width, height);
        self.settle();
    }

    /// Presses keys, spelled as in the table of actions.
    fn press(&mut self, keys: &str) -> &mut TestApp {
        for name in keys.split_whitespace() {
            self.app.handle_event(key(name));
            self.settle();
        }
        self
    }

    fn paste(&mut self, text: &str) -> &mut TestApp {
        self.app.handle_event(Event::Paste(text.into()));
        self.settle();
        self
    }

    fn selected(&self) -> Option<CallRef> {
        self.app.panes.selected(&self.app.shared)
    }

    fn screen(&self) -> String {
        let buffer = self.terminal.backend().buffer();
        let rows = buffer.content.chunks(buffer.area.width.into());
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n").collect()
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut TestApp {
        assert!(self.screen().contains(text), "no `{text}` in\n{}", self.screen());
        self
    }

    /// Takes the requests to the worker, apart from those for lists of tools.
    fn requests(&mut self) -> Vec<Request> {
        let request = |effect| match effect {
            Effect::Request(Request::Tools { .. }) => None,
            Effect::Request(request) => Some(request),
            _ => None,
        };
        self.app.feedback.effects.drain(..).filter_map(request).collect()
    }
}

fn key(name: &str) -> Event {
    use KeyCode::*;
    let named = [Enter, Esc, Tab, BackTab, Up, Down, Left, Right, PageUp, PageDown, Home, End].map(KeyEvent::from);
    let modifiers = if name.starts_with("ctrl-") { KeyModifiers::CONTROL } else { KeyModifiers::NONE };
    let character = KeyEvent::new(Char(if name == "space" { ' ' } else { name.chars().last().unwrap() }), modifiers);
    Event::Key(named.into_iter().find(|key| keymap::key_name(*key) == name).unwrap_or(character))
}
