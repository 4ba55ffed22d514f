//! One task's output, heard through streams and polls that lag, break and overtake each other.
//!
//! A stream keeps its own order. Only the first may open with a mere update, as one that answers a
//! task does, and nothing else asks about the task until that one has spoken.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;

use super::Marks;
use crate::engine::{Body, News, Phase, Piece, Task, Time};

pub const MARKS: &[&str] =
    &["opened with an update", "two streams", "stream behind a poll", "ended by a stream", "ended by a poll"];

/// A piece on its way, with the phase that it tells of.
type Message = (Piece, Option<Phase>);

#[derive(Default)]
struct Output {
    /// The chunks in each body.
    bodies: Vec<Range<u32>>,
    made: u32,
    is_done: bool,
}

impl Output {
    fn piece(&mut self, source: u64, is_whole: bool, from: u32) -> Piece {
        self.bodies.push(from..self.made);
        Piece { reply: (Body(self.bodies.len() as u32 - 1), 0), source, is_whole }
    }

    fn snapshot(&mut self, source: u64) -> Message {
        (self.piece(source, true, 0), Some(if self.is_done { Phase::Completed } else { Phase::Working }))
    }

    fn chunks(&self, piece: Piece) -> Range<u32> {
        self.bodies[piece.reply.0.0 as usize].clone()
    }
}

pub fn run(seed: u64, is_verbose: bool) -> Marks {
    let (mut rng, mut marks) = (Rng::with_seed(seed), Marks::new());
    let (mut task, mut output) = (Task::new("t".into(), Time(0)), Output { made: rng.u32(..3), ..Output::default() });
    let mut channels: Vec<(u64, VecDeque<Message>)> = Vec::new();
    if rng.bool() {
        marks.insert("opened with an update");
        task.take_in(Time(0), News::Recalled(output.snapshot(Piece::ANSWER).0));
        channels.push((0, VecDeque::new()));
    }
    let mut may_ask = channels.is_empty();
    for step in 1..rng.u64(10..70) {
        match rng.u8(..12) {
            0..=2 if !output.is_done => {
                let from = output.made;
                output.is_done = rng.u8(..8) == 0;
                output.made += u32::from(!output.is_done);
                for (source, queue) in channels.iter_mut().filter(|(source, _)| *source != Piece::ANSWER) {
                    queue.push_back((output.piece(*source, false, from), output.is_done.then_some(Phase::Completed)));
                }
            }
            3 | 4 if may_ask => {
                let source = if rng.bool() { step } else { Piece::ANSWER };
                channels.push((source, [output.snapshot(source)].into()));
            }
            _ if channels.is_empty() => {}
            5 if may_ask => drop(channels.swap_remove(rng.usize(..channels.len()))),
            _ => {
                let Some((piece, phase)) = rng.choice(&mut channels).and_then(|it| it.1.pop_front()) else { continue };
                channels.retain(|(source, queue)| *source != Piece::ANSWER || !queue.is_empty());
                if is_verbose {
                    println!("{piece:?} {phase:?} {:?}", output.chunks(piece));
                }
                let was_open = task.phase.is_open();
                marks.extend(situation(&task, &output, piece, phase).filter(|_| was_open));
                task.take_in(Time(step as i64), News::Heard { status: phase.map(|phase| (phase, None)), piece });
                may_ask = true;

                let chain = task.chain();
                assert!(chain[0].is_whole, "the chain has no beginning");
                let had: Vec<u32> = chain.iter().flat_map(|piece| output.chunks(*piece)).collect();
                let due = if task.phase.is_terminal() { output.made } else { output.chunks(piece).end };
                assert_eq!(had, Vec::from_iter(0..due), "a chunk is doubled or lost");
            }
        }
    }
    marks
}

fn situation(task: &Task, output: &Output, piece: Piece, phase: Option<Phase>) -> Option<&'static str> {
    let last = *task.pieces.last()?;
    match (piece.source, last.source) {
        (Piece::ANSWER, _) => (phase == Some(Phase::Completed)).then_some("ended by a poll"),
        _ if phase == Some(Phase::Completed) => Some("ended by a stream"),
        (_, Piece::ANSWER) => (output.chunks(piece).end < output.chunks(last).end).then_some("stream behind a poll"),
        (ours, theirs) => (ours != theirs && !piece.is_whole).then_some("two streams"),
    }
}
