//! One task's output, received through streams and polls that lag, break and overtake each other.
//!
//! A stream keeps its own order. Only the first may open with a mere update, as one that answers a
//! task does, and nothing else asks about the task until that one has delivered something.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;

use super::Coverage;
use crate::engine::{ChunkRef, RecordRef, Task, TaskPhase, TaskUpdate, Time};

pub const REQUIRED_COVERAGE: &[&str] =
    &["opened with an update", "two streams", "stream behind a poll", "ended by a stream", "ended by a poll"];

/// A message in transit, with the phase that it reports.
type Message = (ChunkRef, Option<TaskPhase>);

#[derive(Default)]
struct Output {
    /// The chunks in each body.
    bodies: Vec<Range<u32>>,
    made: u32,
    is_done: bool,
}

impl Output {
    fn chunk_ref(&mut self, source: u64, is_whole: bool, from: u32) -> ChunkRef {
        self.bodies.push(from..self.made);
        ChunkRef { message: (RecordRef(self.bodies.len() as u32 - 1), 0), source, is_whole }
    }

    fn snapshot(&mut self, source: u64) -> Message {
        (self.chunk_ref(source, true, 0), Some(if self.is_done { TaskPhase::Completed } else { TaskPhase::Working }))
    }

    fn chunks(&self, chunk_ref: ChunkRef) -> Range<u32> {
        self.bodies[chunk_ref.message.0.0 as usize].clone()
    }
}

pub fn run(seed: u64, is_verbose: bool) -> Coverage {
    let mut rng = Rng::with_seed(seed);
    let mut coverage = Coverage::new();
    let mut task = Task::new("t".into(), Time(0));
    let mut output = Output { made: rng.u32(..3), ..Output::default() };
    let mut channels: Vec<(u64, VecDeque<Message>)> = Vec::new();
    if rng.bool() {
        coverage.insert("opened with an update");
        task.apply(Time(0), TaskUpdate::Recalled(output.snapshot(ChunkRef::ANSWER).0));
        channels.push((0, VecDeque::new()));
    }
    let mut may_ask = channels.is_empty();
    for step in 1..rng.u64(10..70) {
        match rng.u8(..12) {
            0..=2 if !output.is_done => {
                let from = output.made;
                output.is_done = rng.u8(..8) == 0;
                output.made += u32::from(!output.is_done);
                for (source, queue) in channels.iter_mut().filter(|(source, _)| *source != ChunkRef::ANSWER) {
                    queue.push_back((
                        output.chunk_ref(*source, false, from),
                        output.is_done.then_some(TaskPhase::Completed),
                    ));
                }
            }
            3 | 4 if may_ask => {
                let source = if rng.bool() { step } else { ChunkRef::ANSWER };
                channels.push((source, [output.snapshot(source)].into()));
            }

            5 if may_ask && !channels.is_empty() => drop(channels.swap_remove(rng.usize(..channels.len()))),
            _ => {
                if channels.is_empty() {
                    continue;
                }
                let Some((chunk_ref, phase)) = rng.choice(&mut channels).and_then(|(_, queue)| queue.pop_front())
                else {
                    continue;
                };
                channels.retain(|(source, queue)| *source != ChunkRef::ANSWER || !queue.is_empty());
                if is_verbose {
                    println!("{chunk_ref:?} {phase:?} {:?}", output.chunks(chunk_ref));
                }
                if task.phase.is_open() {
                    coverage.extend(situation(&task, &output, chunk_ref, phase));
                }
                task.apply(
                    Time(step as i64),
                    TaskUpdate::Reported { status: phase.map(|phase| (phase, None)), chunk: chunk_ref },
                );
                may_ask = true;

                let chain = task.current_chunks();
                assert!(chain[0].is_whole, "the chain has no beginning");
                let received: Vec<u32> = chain.iter().flat_map(|chunk_ref| output.chunks(*chunk_ref)).collect();
                let due = if task.phase.is_terminal() { output.made } else { output.chunks(chunk_ref).end };
                assert_eq!(received, (0..due).collect::<Vec<_>>(), "a chunk is doubled or lost");
            }
        }
    }
    coverage
}

fn situation(task: &Task, output: &Output, chunk_ref: ChunkRef, phase: Option<TaskPhase>) -> Option<&'static str> {
    let last = *task.chunks.last()?;
    if phase == Some(TaskPhase::Completed) {
        return Some(if chunk_ref.source == ChunkRef::ANSWER { "ended by a poll" } else { "ended by a stream" });
    }
    match (chunk_ref.source, last.source) {
        (ChunkRef::ANSWER, _) => None,

        (_, ChunkRef::ANSWER) => {
            (output.chunks(chunk_ref).end < output.chunks(last).end).then_some("stream behind a poll")
        }
        (ours, theirs) => (ours != theirs && !chunk_ref.is_whole).then_some("two streams"),
    }
}
