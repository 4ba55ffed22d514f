//! Spreads independent jobs over the machine's cores.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, ScopedJoinHandle};

use super::progress::Progress;

const MAX_THREADS: usize = 8;

/// Asking reads several files.
static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// The results of two jobs. `here` runs on this thread, and `elsewhere` runs meanwhile on another.
pub fn join<A, B: Send>(here: impl FnOnce() -> A, elsewhere: impl Fn() -> B + Sync) -> (A, B) {
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, &elsewhere);
        let first = here();
        // The work still gets done if no further thread can be started.
        (first, other.map_or_else(|_| elsewhere(), result_of))
    })
}

fn result_of<R>(thread: ScopedJoinHandle<'_, R>) -> R {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The result of `job` for each item, in the order of the items. `label` names the work on a progress bar.
pub fn map<T: Sync, R: Send>(label: &'static str, items: &[T], job: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = if items.len() > 1 { CORES.min(MAX_THREADS).min(items.len()) } else { 1 };
    let next = AtomicUsize::new(0);
    let progress = Progress::of_items(label, items.len());
    let job = |item| {
        let result = job(item);
        progress.advance(1);
        result
    };
    let work = || {
        let positions = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(positions.map_while(|position| Some((position, job(items.get(position)?)))))
    };
    let mut results = thread::scope(|scope| {
        // The work still gets done if no further thread can be started.
        let others = Vec::from_iter((1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()));
        let mut results = work();
        for other in others {
            results.extend(result_of(other));
        }
        results
    });
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}
