//! The part of the decoder for an ACP run, which is followed as a task is.

use super::{Exchange, Signal};
use crate::engine::{Fact, News, Outcome, Phase, Piece, Reply, TaskId};
use crate::protocol::a2a::parse_response;
use crate::protocol::acp::run::Told;
use crate::util::text::excerpt;

impl Exchange {
    /// Takes in the id of the run that a send started or resumed.
    pub(super) fn name_run(&mut self, id: TaskId, reply: Option<Reply>, signals: &mut Vec<Signal>) {
        if self.op.is_send() && self.task.is_none() {
            let named = News::Named { attempt: self.origin.attempt.filter(|_| !self.has_spoken) };
            signals.push(Signal::Fact(self.origin.call, Fact::Task(id.clone(), named)));
            self.task = Some((id, true));
            self.conclude(Outcome::Accepted, reply, signals);
        }
    }

    pub(super) fn take_in_run(&mut self, result: &str, reply: Reply, signals: &mut Vec<Signal>) {
        let (id, mut status) = match (Told::read(result), &self.task) {
            (Ok(Told::Run { id, status, .. }), _) => (id, Some(parse_response::standing(&status))),
            (Ok(Told::Output), Some((id, _))) if self.op.is_stream() => (id.clone(), None),
            (Ok(Told::Aside), _) if self.op.is_stream() => return,
            (read, _) => {
                let problem = read.err().unwrap_or("names no run");
                return self.spoil(format!("{problem}: {}", excerpt(result)), Some(reply), signals);
            }
        };
        self.name_run(id.clone(), Some(reply), signals);
        self.conclude(Outcome::Success, Some(reply), signals);
        let piece = Piece { reply, source: self.source, is_whole: status.is_some() };
        // What comes back at once from an answer may still show the question that it answers.
        let is_early = self.op.is_stream() || self.head.is_some_and(|head| head.status == 202);
        status.take_if(|(phase, _)| phase.is_interrupted() && self.is_answer && is_early && !self.is_heard);
        if let (Some((own, is_working)), Some((phase, _))) = (&mut self.task, &status)
            && *own == id
        {
            (*is_working, self.is_complete) = (*phase == Phase::Working, phase.is_terminal());
        }
        self.is_heard = true;
        signals.push(Signal::News(id, News::Heard { status, piece }));
    }
}
