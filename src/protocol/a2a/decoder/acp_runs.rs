//! The part of the decoder for an ACP run, which is followed as a task is.

use super::{Exchange, Signal};
use crate::engine::{CallEvent, ChunkRef, MessageRef, Outcome, TaskId, TaskPhase, TaskUpdate};
use crate::journal::Response;
use crate::protocol::a2a::{Dialect, parse_response};
use crate::protocol::acp::{self, run::RunResponse};
use crate::util::text::excerpt;

impl Exchange {
    /// An ACP server names a run in a header, before the body does.
    pub(super) fn handle_run_header(&mut self, response: &Response, signals: &mut Vec<Signal>) {
        if self.dialect == Dialect::ACP
            && let Some(id) = response.headers.get(acp::RUN_HEADER).and_then(|id| acp::parse_run_id(id))
        {
            self.set_run_id(id, None, signals);
        }
    }

    /// Records the id of the run that a send started or resumed.
    fn set_run_id(&mut self, id: TaskId, reply: Option<MessageRef>, signals: &mut Vec<Signal>) {
        if self.op.is_send() && self.task.is_none() {
            let named = TaskUpdate::Named { attempt: if self.has_responded { None } else { self.origin.attempt } };
            signals.push(Signal::Event(self.origin.call, CallEvent::Task(id.clone(), named)));
            self.task = Some((id, true));
            self.conclude(Outcome::Accepted, reply, signals);
        }
    }

    pub(super) fn handle_run_result(&mut self, result: &str, reply: MessageRef, signals: &mut Vec<Signal>) {
        let (id, mut status) = match (RunResponse::parse(result), &self.task) {
            (Ok(RunResponse::Run { id, status, .. }), _) => (id, Some(parse_response::parse_status(&status))),
            (Ok(RunResponse::Output), Some((id, _))) if self.op.is_stream() => (id.clone(), None),
            (Ok(RunResponse::Other), _) if self.op.is_stream() => return,
            (read, _) => {
                let problem = read.err().map_or_else(|| "names no run".to_owned(), |error| error.to_string());
                return self.handle_malformed(format!("{problem}: {}", excerpt(result)), Some(reply), signals);
            }
        };
        self.set_run_id(id.clone(), Some(reply), signals);
        self.conclude(Outcome::Success, Some(reply), signals);
        let chunk = ChunkRef { message: reply, source: self.source, is_whole: status.is_some() };
        // The immediate response to an answer may still show the question that was answered.
        let is_early = self.op.is_stream() || self.head.is_some_and(|head| head.status == 202);
        status.take_if(|(phase, _)| phase.is_interrupted() && self.is_answer && is_early && !self.has_reported_status);
        if let (Some((own, is_working)), Some((phase, _))) = (&mut self.task, &status)
            && *own == id
        {
            *is_working = *phase == TaskPhase::Working;
            self.is_complete = phase.is_terminal();
        }
        self.has_reported_status = true;
        signals.push(Signal::TaskUpdate(id, TaskUpdate::Reported { status, chunk }));
    }
}
