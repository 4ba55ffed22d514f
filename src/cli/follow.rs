//! Waits for a call by following its recording, whichever process is working on it.

use std::io::{self, IsTerminal, Write};
use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};

use super::context::Context;
use super::lines;
use super::output::{self, BOLD, DIM, Output, paint};
use super::question::{self, OpenQuestion};
use crate::engine::{Approval, Call, MessageRef, State};
use crate::protocol::a2a;
use crate::runtime::Action;
use crate::session::{CallLocator, Session, timeline_entries};
use crate::util::poll;
use crate::util::text::{duration, truncate};

/// A call that ends sooner than this never shows a status line.
const STATUS_DELAY: Duration = Duration::from_millis(200);
/// How long a peer may take to start or to list something before a notice is printed.
const SLOW_PEER_DELAY: Duration = Duration::from_secs(3);
const REVISED: &str = "--- The agent changed what is above. This is its whole output. ---";

pub struct Watched {
    pub session: Session,
    /// The output of the call's task that was printed as it arrived.
    pub shown: String,
}

/// Returns once nobody is waiting for the call, or once we are interrupted. Meanwhile it asks for
/// approval if it may, answers the peer's questions if it can, and prints a task's output as that arrives.
pub async fn watch(
    context: &Context,
    locator: &CallLocator,
    approval: Approval,
    interruption: Pin<&mut impl Future<Output = ()>>,
) -> Result<Watched> {
    let mut task_output = TaskOutput::default();
    let streamed = (!context.out.is_json).then_some(&mut task_output);
    let session = wait(context, locator, approval, Call::is_active, streamed, interruption).await?;
    task_output.end(&context.out);
    Ok(Watched { session, shown: task_output.shown })
}

/// Does work that has no call to show yet, and prints one notice on a terminal if the peer is slow. A status line
/// would draw over a login that the work may ask for.
pub async fn with_slow_notice<T>(peer: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if io::stderr().is_terminal() {
        match tokio::time::timeout(SLOW_PEER_DELAY, &mut work).await {
            Ok(done) => return done,
            Err(_) => output::note(&format!("Waiting for {} to answer. Ctrl-C gives up.", truncate(peer, 60))),
        }
    }
    work.await
}

/// Waits for as long as the call `is_pending`, and neither asks nor prints anything.
pub async fn follow(
    context: &Context,
    locator: &CallLocator,
    is_pending: impl Fn(&Call) -> bool,
    interruption: Pin<&mut impl Future<Output = ()>>,
) -> Result<Session> {
    wait(context, locator, Approval::NobodyToAsk, is_pending, None, interruption).await
}

async fn wait(
    context: &Context,
    locator: &CallLocator,
    approval: Approval,
    is_pending: impl Fn(&Call) -> bool,
    mut task_output: Option<&mut TaskOutput>,
    mut interruption: Pin<&mut impl Future<Output = ()>>,
) -> Result<Session> {
    let runtime = &context.runtime;
    let mut session = Session::open(&locator.path)?.with_cached_payloads();
    let mut status = StatusLine { began: Instant::now(), is_shown: false };
    // The prompt on the terminal, which returns whether to keep waiting.
    let mut prompt: Option<LocalBoxFuture<'_, bool>> = None;
    let mut last_wanted = None;
    let mut unresponsive = std::pin::pin!(runtime.until_owner_is_unresponsive(locator));
    loop {
        session.poll(u64::MAX)?;
        // This check comes first, because a session that cannot be recorded soon looks like one that has ended.
        if let Err(error) = runtime.check_recordings() {
            status.clear();
            output::error(&error.to_string());
            break;
        }
        let Some(call) = session.call(locator.call) else { return Ok(session) };
        if let Some(text) =
            task_output.as_mut().and_then(|task_output| task_output.take_new(&session, call, !is_pending(call)))
        {
            status.clear();
            context.out.stream(&text);
        }
        if !is_pending(call) {
            return Ok(session);
        }
        let wanted = match call.open_question() {
            Some((index, _)) if call.awaits_answer() && runtime.is_attended.get() => Some(Asked::Question(index)),
            _ => (call.state() == State::Held && approval == Approval::Ask).then_some(Asked::Approval),
        };
        if wanted != last_wanted {
            last_wanted = wanted;
            if prompt.take().is_some() {
                output::note("");
            }
            if wanted.is_some() {
                status.clear();
                prompt = Some(match OpenQuestion::of(&session, call) {
                    Some(open) => question::answer(context, open).boxed_local(),
                    None => approve(context, locator, describe(&session, call)).boxed_local(),
                });
            }
        }
        // The status line would overwrite a question, or a line of output that is still growing.
        if prompt.is_none() && !task_output.as_ref().is_some_and(|task_output| task_output.is_mid_line()) {
            status.show(&session, call);
        }
        tokio::select! {
            () = poll::pause_or(runtime.changed()) => {}
            () = &mut interruption => break,
            error = &mut unresponsive => {
                status.clear();
                output::error(&error.to_string());
                return Ok(session);
            }
            Some(keeps_waiting) = OptionFuture::from(prompt.as_mut()) => {
                if !keeps_waiting {
                    break;
                }
                prompt = None;
            }
        }
    }
    status.clear();
    runtime.close().await;
    session.poll(u64::MAX)?;
    Ok(session)
}

/// Follows a task's output as it grows.
#[derive(Default)]
struct TaskOutput {
    shown: String,
    /// The latest update that was read, and the earliest time for the next read. Each read parses the whole task.
    read: Option<(Option<MessageRef>, Instant)>,
}

impl TaskOutput {
    /// The output that has not been printed yet. Output that the peer has replaced is printed again in full.
    fn take_new(&mut self, session: &Session, call: &Call, is_last: bool) -> Option<String> {
        let is_streaming = call.sent_task().is_some() && (!is_last || !self.shown.is_empty());
        let began = Instant::now();
        if !is_streaming || self.read.is_some_and(|(reply, due)| reply == call.answer() || (began < due && !is_last)) {
            return None;
        }
        // With nothing shown yet, output over the JSON token limit is left for the end, which prints it unparsed.
        let answer = session.payloads().answer(call).ok()??;
        let is_deferred = self.shown.is_empty() && answer.parse_bounded().is_none();
        let output = if is_deferred { String::new() } else { a2a::task::output(&answer.a2a_result()?) };
        self.read = Some((call.answer(), Instant::now() + began.elapsed() * 4));
        let new_text = match output.strip_prefix(&self.shown) {
            Some(more) => more.to_owned(),
            None if is_last && !output.is_empty() => format!("\n\n{REVISED}\n{output}"),
            None => return None,
        };
        self.shown = output;
        (!new_text.is_empty()).then_some(new_text)
    }

    fn is_mid_line(&self) -> bool {
        !self.shown.is_empty() && !self.shown.ends_with('\n')
    }

    fn end(&self, out: &Output) {
        if self.is_mid_line() {
            out.stream("\n");
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Asked {
    Approval,
    Question(usize),
}

fn describe(session: &Session, call: &Call) -> String {
    let arguments = session.payloads().arguments(call).map(|(json, _)| json).unwrap_or_default();
    let peer = truncate(&call.target.peer, 40);
    let name = paint(BOLD, truncate(call.target.title(), 60));
    format!("{peer} {name} {}", truncate(&arguments, 2_000))
}

/// Asks on the terminal. Anything but a yes is a no.
async fn approve(context: &Context, locator: &CallLocator, call: String) -> bool {
    let elsewhere = paint(DIM, format!("(or `indoubt approve {}` from anywhere)", locator.call));
    _ = write!(anstream::stderr(), "{call}\nSend it? {elsewhere} [y/N] ");
    let action = match lines::next().await.unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Action::Approve { arguments: None },
        _ => Action::Deny { reason: None },
    };
    // Someone else may have decided first, and then the outcome shows what they chose.
    _ = context.runtime.act(locator, 0, action).await;
    true
}

/// One line on stderr that is rewritten in place, if that is a terminal.
struct StatusLine {
    began: Instant,
    is_shown: bool,
}

impl StatusLine {
    fn show(&mut self, session: &Session, call: &Call) {
        if self.began.elapsed() < STATUS_DELAY || !io::stderr().is_terminal() {
            return;
        }
        // The status line would draw over the answer that the user is typing.
        if call.engine_run.as_ref().is_some_and(|run| run.asked_since.is_some()) {
            return self.clear();
        }
        let spinner =
            ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'][self.began.elapsed().as_millis() as usize / 80 % 10];
        let step = timeline_entries(call, session.now())
            .pop()
            .map_or("connecting".into(), |entry| format!("{}: {}", entry.label, entry.text));
        let left = call
            .budget(session.now())
            .map(|budget| format!(" · {} left", duration(budget.remaining)))
            .unwrap_or_default();
        let width = crossterm::terminal::size().map_or(80, |(width, _)| usize::from(width).max(20));
        let line = truncate(&format!("{spinner} {}{left} · {step}", call.target.title()), width - 1);
        _ = write!(io::stderr(), "\r{line}\x1b[K");
        self.is_shown = true;
    }

    fn clear(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}
