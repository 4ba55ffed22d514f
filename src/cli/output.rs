//! Stdout and stderr. Text from a peer passes through `text::sanitize` on its way here.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};

use anstream::AutoStream;
use anstyle::{AnsiColor, Style};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::engine::State;
use crate::platform;
use crate::session::{Session, Severity};
use crate::util::progress::AboveBar;
use crate::util::text::{cell, sanitize, sanitize_lines, truncate};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBT: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

/// The widest that a column of a table grows.
const MAX_COLUMN: usize = 60;

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub fn state_style(state: State) -> Style {
    match state {
        State::Done => GOOD,
        State::Failed => BAD,
        State::InDoubt | State::NeedsInput => DOUBT,
        State::Held => AnsiColor::Magenta.on_default(),
        State::Running => ACCENT,
        State::NotRun | State::Canceled => PLAIN,
    }
}

pub fn severity_style(severity: Severity) -> Style {
    match severity {
        Severity::Plain => PLAIN,
        Severity::Good => GOOD,
        Severity::Doubt => DOUBT,
        Severity::Bad => BAD,
    }
}

/// Whether there is a terminal on which to ask the user.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub fn error(text: &str) {
    _ = writeln!(AboveBar(anstream::stderr()), "{} {}", paint(BAD.bold(), "error:"), sanitize_lines(text));
}

pub fn warn(text: &str) {
    _ = writeln!(AboveBar(anstream::stderr()), "{} {}", paint(DOUBT.bold(), "warning:"), sanitize_lines(text));
}

pub fn note(text: &str) {
    _ = writeln!(AboveBar(anstream::stderr()), "{}", sanitize_lines(text));
}

/// Warns of each line of a recording that could not be read.
pub fn warn_of_damage(session: &Session) {
    for damage in session.damage() {
        warn(&format!("{}: {damage}", session.path().display()));
    }
}

/// Stdout, buffered. After a failed write it discards the rest, and `flush` reports the failure.
pub struct Output {
    pub is_json: bool,
    stream: RefCell<BufWriter<Box<dyn Write>>>,
    failure: RefCell<Option<io::Error>>,
}

impl Output {
    pub fn new(is_json: bool) -> Output {
        let stream =
            if is_json { beside_progress(io::stdout()) } else { beside_progress(AutoStream::auto(io::stdout())) };
        Output {
            is_json,
            stream: RefCell::new(BufWriter::with_capacity(64 << 10, stream)),
            failure: RefCell::default(),
        }
    }

    pub fn line(&self, text: impl Display) {
        if self.is_open() {
            self.failure.replace(writeln!(self.stream.borrow_mut(), "{text}").err());
        }
    }

    /// Prints a peer's text at once, with no line break of ours.
    pub fn stream(&self, text: &str) {
        let lines: Vec<_> = text.split('\n').map(|line| sanitize(line.trim_end_matches('\r'))).collect();
        let mut stream = self.stream.borrow_mut();
        if self.is_open() {
            self.failure.replace(write!(stream, "{}", lines.join("\n")).and_then(|()| stream.flush()).err());
        }
    }

    /// Whether stdout still has a reader.
    pub fn is_open(&self) -> bool {
        self.failure.borrow().is_none()
    }

    pub fn json(&self, value: &impl Serialize) {
        self.line(crate::util::json::escape_controls(&serde_json::to_string(value).unwrap_or_default()));
    }

    /// Prints rows in columns. The last column takes what is left of the terminal's width.
    pub fn table<const N: usize>(&self, titles: [&str; N], rows: &[[(String, Style); N]]) {
        let widest =
            |column: usize| rows.iter().map(|row| truncate(&row[column].0, MAX_COLUMN).width()).max().unwrap_or(0);
        let widths: [usize; N] = std::array::from_fn(|column| widest(column).max(titles[column].len()));
        let used: usize = widths[..N - 1].iter().map(|width| width + 2).sum();
        let remaining = terminal_width().map_or(4_096, |width| width.saturating_sub(used).max(20));
        let titles = titles.map(|title| (title.to_owned(), DIM));
        for row in std::iter::once(&titles).chain(rows) {
            let last_filled = row.iter().rposition(|(text, _)| !text.is_empty()).unwrap_or(0);
            let cells = row[..=last_filled].iter().enumerate().map(|(column, (text, style))| {
                if column == N - 1 {
                    paint(*style, truncate(text, remaining))
                } else if column == last_filled {
                    paint(*style, truncate(text, widths[column]))
                } else {
                    paint(*style, cell(text, widths[column]))
                }
            });
            self.line(cells.collect::<Vec<String>>().join("  "));
        }
    }

    /// A reader that closes the pipe early, such as `head`, is not an error.
    pub fn flush(&self) -> anyhow::Result<()> {
        let flushed = self.stream.borrow_mut().flush();
        match self.failure.take().or(flushed.err()) {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                anyhow::bail!("cannot write to stdout: {error}")
            }
            _ => Ok(()),
        }
    }
}

/// Keeps a progress bar out of what is written to `stdout`, unless that is a file and so cannot reach the terminal.
pub fn beside_progress(stdout: impl Write + 'static) -> Box<dyn Write> {
    if platform::is_stdout_a_file() { Box::new(stdout) } else { Box::new(AboveBar(stdout)) }
}

pub fn terminal_width() -> Option<usize> {
    if !io::stdout().is_terminal() {
        return None;
    }
    let (width, _) = crossterm::terminal::size().ok()?;
    (width > 0).then_some(width.into())
}
