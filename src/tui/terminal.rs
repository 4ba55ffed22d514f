//! Takes over the terminal, and gives it back however the program ends.

use std::io::{self, IsTerminal, Stdout, Write};
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{self, DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;

use super::worker::reply::Message;
use crate::util::text::truncate;

/// Clicks and the wheel only. Crossterm's own command also reports every move of the pointer.
const REPORT_CLICKS: &str = "\x1b[?1000h\x1b[?1006h";
/// The longest that the key reader holds its lock, and so the longest wait before an editor can start.
const KEY_POLL_TIMEOUT: Duration = Duration::from_millis(250);

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Keyboard {
    is_suspended: AtomicBool,
    /// The key reader or the editor holds this lock while it reads from the terminal.
    read_lock: Mutex<()>,
}

pub struct Terminal {
    /// Dropping ratatui's terminal would print to a window that may have been closed, and so panic.
    terminal: ManuallyDrop<ratatui::Terminal<CrosstermBackend<Stdout>>>,
    keyboard: Arc<Keyboard>,
}

impl Terminal {
    pub fn check() -> Result<()> {
        if !io::stdout().is_terminal() {
            bail!(
                "the TUI needs a terminal, and stdout is not one; in a script, use `indoubt calls` or `indoubt demo --headless`"
            );
        }
        Ok(())
    }

    pub fn take(messages: Sender<Message>) -> Result<Terminal> {
        // A panic on any thread ends the program, with its message on the ordinary screen.
        let report = std::panic::take_hook();
        let panicked = messages.clone();
        std::panic::set_hook(Box::new(move |info| {
            restore();
            report(info);
            _ = panicked.send(Message::Panicked);
        }));
        let terminal = ManuallyDrop::new(ratatui::Terminal::new(CrosstermBackend::new(io::stdout()))?);
        let taken = Terminal { terminal, keyboard: Arc::default() };
        enter().context("cannot take over the terminal")?;
        let keyboard = taken.keyboard.clone();
        std::thread::spawn(move || {
            _ = read_keys(&keyboard, &messages);
            _ = messages.send(Message::Interrupted);
        });
        Ok(taken)
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        if IS_TAKEN.load(SeqCst) { self.terminal.draw(paint).map(drop) } else { Ok(()) }
    }

    /// Asks the terminal to put text on the clipboard, which also works over SSH.
    pub fn copy(&mut self, text: &str) -> io::Result<()> {
        execute!(io::stdout(), CopyToClipboard::to_clipboard_from(text))
    }

    /// Rings the bell and asks for a desktop notification, in both dialects that terminals speak.
    pub fn alert(&mut self, text: &str) -> io::Result<()> {
        let text = truncate(text, 120).replace(';', ",");
        let alert = format!("\x07\x1b]9;indoubt: {text}\x1b\\\x1b]777;notify;indoubt;{text}\x1b\\");
        execute!(io::stdout(), crossterm::style::Print(alert))
    }

    /// Lets the user edit some JSON in their own editor.
    pub fn edit(&mut self, text: &str) -> Result<String> {
        let chosen = ["VISUAL", "EDITOR"]
            .iter()
            .filter_map(|name| std::env::var(name).ok())
            .find(|editor| !editor.trim().is_empty());
        let command = shlex::split(chosen.as_deref().unwrap_or("vi")).context("$EDITOR has an unclosed quote")?;
        let (program, options) = command.split_first().context("$EDITOR is empty")?;
        let mut file = tempfile::Builder::new().prefix("arguments-").suffix(".json").tempfile()?;
        writeln!(file, "{text}")?;

        self.keyboard.is_suspended.store(true, SeqCst);
        let turn = self.keyboard.read_lock.lock();
        restore();
        let status = std::process::Command::new(program).args(options).arg(file.path()).status();
        let entered = enter();
        drop(turn);
        self.keyboard.is_suspended.store(false, SeqCst);
        entered?;
        // Resizing repaints everything, and unlike clearing it asks the terminal no question.
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())?;
        match status.with_context(|| format!("cannot start `{program}`; set $EDITOR to your editor"))? {
            status if status.success() => Ok(crate::config::read_text(file.path())?),
            status => bail!("`{program}` ended with {status}, so the arguments are as they were"),
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.keyboard.is_suspended.store(true, SeqCst);
        restore();
    }
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, SeqCst);
    execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste, crossterm::style::Print(REPORT_CLICKS))
}

fn restore() {
    if IS_TAKEN.swap(false, SeqCst) {
        _ = execute!(io::stdout(), DisableMouseCapture, DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
        _ = terminal::disable_raw_mode();
    }
}

fn read_keys(keyboard: &Keyboard, messages: &Sender<Message>) -> io::Result<()> {
    loop {
        if keyboard.is_suspended.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(20));
            continue;
        }
        let _turn = keyboard.read_lock.lock();
        if event::poll(KEY_POLL_TIMEOUT)? && messages.send(Message::Input(event::read()?)).is_err() {
            return Ok(());
        }
    }
}
