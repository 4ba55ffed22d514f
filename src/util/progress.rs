//! Progress of long work, and the bar on stderr that shows it.
//!
//! Code that may take long holds a [`Progress`] and counts what it has done. That draws nothing. A command that wants
//! a bar holds a [`StderrBar`], and the TUI draws [`current`] itself.

use std::io::{self, IsTerminal, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::text::size;

/// Work is shown once it has gone on for this long, and nothing has been printed for as long.
const DELAY: Duration = Duration::from_millis(500);
const FRAME_INTERVAL: Duration = Duration::from_millis(100);

static STATE: Mutex<State> = Mutex::new(State { tasks: Vec::new(), bar: None, last_output: Output::None });

struct State {
    /// Oldest first.
    tasks: Vec<Arc<Task>>,
    /// The bar that is on the terminal, with the task that it shows.
    bar: Option<(Arc<Task>, ProgressBar)>,
    last_output: Output,
}

enum Output {
    None,
    Line(Instant),
    /// A bar would overwrite the start of the line.
    PartialLine,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Items,
}

/// One piece of work.
pub struct Task {
    pub label: &'static str,
    unit: Unit,
    total: Option<u64>,
    done: AtomicU64,
    began: Instant,
}

impl Task {
    /// How much is done, from 0 to 1, if the total is known.
    pub fn fraction(&self) -> Option<f64> {
        self.total.map(|total| (self.done() as f64 / total.max(1) as f64).min(1.0))
    }

    fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }

    fn amount(&self) -> String {
        let format = |count: u64| match self.unit {
            Unit::Bytes => size(count),
            Unit::Items => count.to_string(),
        };
        self.total.map_or_else(|| format(self.done()), |total| format!("{} of {}", format(self.done()), format(total)))
    }
}

/// Counts one piece of work. Dropping it ends the work, and erases its bar.
pub struct Progress(Arc<Task>);

impl Progress {
    pub fn start(label: &'static str, unit: Unit, total: Option<u64>) -> Progress {
        let task = Arc::new(Task { label, unit, total, done: AtomicU64::new(0), began: Instant::now() });
        state().tasks.push(task.clone());
        Progress(task)
    }

    pub fn of_items(label: &'static str, total: usize) -> Progress {
        Progress::start(label, Unit::Items, Some(total as u64))
    }

    pub fn advance(&self, amount: u64) {
        self.0.done.fetch_add(amount, Ordering::Relaxed);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let mut state = state();
        state.tasks.retain(|task| !Arc::ptr_eq(task, &self.0));
        if state.bar.as_ref().is_some_and(|(shown, _)| Arc::ptr_eq(shown, &self.0)) {
            state.erase();
        }
    }
}

/// Counts the items as they are taken. The total is the most that the iterator says it has.
pub fn track<I: IntoIterator>(label: &'static str, items: I) -> impl Iterator<Item = I::Item> {
    let items = items.into_iter();
    let progress = Progress::start(label, Unit::Items, items.size_hint().1.map(|total| total as u64));
    items.inspect(move |_| progress.advance(1))
}

/// Counts the bytes that are read through it.
pub struct TrackedReader<R>(pub R, pub Progress);

impl<R: Read> Read for TrackedReader<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        self.0.read(to).inspect(|read| self.1.advance(*read as u64))
    }
}

/// The work to show, if any has gone on for long enough.
pub fn current() -> Option<Arc<Task>> {
    state().current()
}

/// While this value lives, long work has a bar on stderr, if that is a terminal.
pub struct StderrBar(Option<(Sender<()>, JoinHandle<()>)>);

impl StderrBar {
    pub fn enable() -> StderrBar {
        let (stop, stopped) = mpsc::channel();
        let draw = move || {
            while stopped.recv_timeout(FRAME_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                state().draw();
            }
            state().erase();
        };
        // The command works all the same if the thread cannot be started.
        let thread = io::stderr().is_terminal().then(|| thread::Builder::new().spawn(draw).ok()).flatten();
        StderrBar(thread.map(|thread| (stop, thread)))
    }
}

impl Drop for StderrBar {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

/// Writes output that may reach the terminal. Any bar is erased first, and stays away while more output follows.
pub struct AboveBar<W>(pub W);

impl<W: io::Write> io::Write for AboveBar<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // The lock is not held during the write, which may block on a full pipe.
        let mut before = state();
        before.erase();
        before.last_output = Output::PartialLine;
        drop(before);
        let written = self.0.write(bytes)?;
        if bytes[..written].ends_with(b"\n") {
            self.0.flush()?;
            state().last_output = Output::Line(Instant::now());
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    /// Work within other work says more, as the bytes of one large file do among a few files.
    fn current(&self) -> Option<Arc<Task>> {
        self.tasks.iter().rfind(|task| task.began.elapsed() >= DELAY).cloned()
    }

    fn draw(&mut self) {
        let is_quiet = match self.last_output {
            Output::None => true,
            Output::Line(at) => at.elapsed() >= DELAY,
            Output::PartialLine => false,
        };
        let Some(task) = self.current().filter(|_| is_quiet) else { return };
        if self.bar.as_ref().is_some_and(|(shown, _)| !Arc::ptr_eq(shown, &task)) {
            self.erase();
        }
        let (task, bar) = self.bar.get_or_insert_with(|| (task.clone(), new_bar(&task)));
        bar.set_position(task.done());
        bar.set_message(task.amount());
    }

    fn erase(&mut self) {
        if let Some((_, bar)) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}

fn new_bar(task: &Task) -> ProgressBar {
    let template = if task.total.is_some() { "{prefix} {bar:24} {msg}" } else { "{prefix} {msg} {elapsed}" };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::with_draw_target(task.total, ProgressDrawTarget::stderr())
        .with_style(style.progress_chars("━┄"))
        .with_prefix(task.label)
}
