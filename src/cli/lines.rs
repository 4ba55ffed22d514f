//! Lines from the terminal.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, BufRead};
use std::task::Poll;

use futures_util::FutureExt;
use tokio::sync::oneshot;

/// A read cannot be taken back, so one that is left over serves the next question.
#[derive(Default)]
pub struct Lines(RefCell<Option<oneshot::Receiver<String>>>);

impl Lines {
    /// The next line, unless the input has ended. It is cancel safe.
    pub async fn next(&self) -> Option<String> {
        poll_fn(|context| {
            let mut reading = self.0.borrow_mut();
            let line = std::task::ready!(reading.get_or_insert_with(read).poll_unpin(context));
            *reading = None;
            Poll::Ready(line.ok())
        })
        .await
    }
}

fn read() -> oneshot::Receiver<String> {
    let (answer, line) = oneshot::channel();
    std::thread::spawn(move || io::stdin().lock().lines().next().and_then(Result::ok).map(|line| answer.send(line)));
    line
}
