//! The part of the fold for MCP calls that go on after their first answer, as questions or as tasks.

use std::collections::{HashMap, HashSet};

use super::SessionState;
use crate::engine::{
    CallEvent, Cause, ChunkRef, Digest, MessageRef, Outcome, Question, QuestionChannel, TaskId, TaskPhase, TaskUpdate,
};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::TaskEvent;
use crate::protocol::mcp::task::{Op, Status};

/// How many of a task's answered keys are remembered.
const MAX_KEYS: usize = 4_096;

#[derive(Default)]
pub(super) struct Deferred {
    tasks: HashMap<(Digest, TaskId), Tracked>,
    /// The call of each of a server's requests that is without an answer.
    askers: HashMap<MessageRef, usize>,
}

#[derive(Default)]
struct Tracked {
    created: Option<String>,
    /// The keys of its latest question. A task repeats those until it has taken in their answers.
    asked: Vec<String>,
    answered: HashSet<String>,
    /// A result that came before the final status, which decides whether it is a success.
    early_result: Option<MessageRef>,
}

impl SessionState {
    pub fn is_input_answered(&self, peer: Digest, task: &TaskId, key: &str) -> bool {
        self.deferred.tasks.get(&(peer, task.clone())).is_some_and(|tracked| tracked.answered.contains(key))
    }

    pub(super) fn take_round(&mut self, AttemptRef { call, attempt }: AttemptRef, question: Box<Question>) {
        if attempt + 1 == self.calls[call].attempts.len() && self.calls[call].attempts[attempt].needs_input() {
            self.ask(call, question);
        }
    }

    /// Puts a server's request to the call that it is for, and says whether one is waiting.
    pub(super) fn take_request(&mut self, peer: Digest, asked: (Box<Question>, Option<usize>, Option<TaskId>)) -> bool {
        let (question, call, task) = asked;
        let of_task = task.and_then(|task| self.calls_with_task(peer, &task).last().copied());
        let Some(call) = of_task.or(call.filter(|call| self.calls[*call].awaited_attempt().is_some())) else {
            return false;
        };
        self.deferred.askers.insert(question.source, call);
        self.ask(call, question);
        true
    }

    pub(super) fn take_reply(&mut self, source: MessageRef, is_answer: bool) {
        if let Some(call) = self.deferred.askers.remove(&source) {
            self.tell(call, CallEvent::QuestionClosed { source, is_answer });
        }
    }

    fn ask(&mut self, number: usize, mut question: Box<Question>) {
        let call = &self.calls[number];
        // In a tap, a server's request goes on to the agent, whoever made the call.
        let began =
            call.engine_run.as_ref().filter(|_| question.via == QuestionChannel::Round).map(|drive| drive.started);
        let is_for_visit =
            call.client_requests().last().is_some_and(|visit| visit.ended().is_none_or(|at| began <= Some(at)));
        let is_agents = self.is_tap && (question.via == QuestionChannel::Request || is_for_visit);
        question.is_ours = call.engine_run.is_some() && !is_agents;
        self.tell(number, CallEvent::QuestionAsked(question));
    }

    pub(super) fn take_task_news(
        &mut self,
        peer: Digest,
        id: TaskId,
        news: TaskEvent,
        by: Option<AttemptRef>,
        reply: MessageRef,
    ) {
        // The operator may have reached a call's peer under another name or address.
        let owner = |by: AttemptRef| {
            if matches!(news, TaskEvent::Started(_)) {
                Some(by.call)
            } else {
                self.call_index(self.calls[by.call].parent?)
            }
        };
        let peer = by.and_then(owner).map_or(peer, |call| self.calls[call].target.identity);
        let is_tapped = by.is_some_and(|by| self.calls[by.call].engine_run.is_none());
        if let (TaskEvent::Started(status), Some(ticket)) = (&news, by) {
            self.start_task(status, ticket);
        }
        if is_tapped && matches!(news, TaskEvent::Requested(_)) {
            self.follow_task(peer, &id);
        }
        let is_shown = !matches!(news, TaskEvent::Unknown | TaskEvent::Requested(_) | TaskEvent::Ended(_, true));
        for call in self.listeners(peer, &id, by.map(|by| by.call), is_shown) {
            self.attribute(call);
            match &news {
                TaskEvent::Started(status) | TaskEvent::Status(status) => self.hear_status(peer, call, status, reply),
                TaskEvent::Ended(outcome, is_error) => self.hear_end(call, &id, outcome, *is_error, reply),
                TaskEvent::Answered => self.hear_answered(peer, call, &id),
                TaskEvent::Unknown if is_tapped => self.tell(call, CallEvent::Task(id.clone(), TaskUpdate::Forgotten)),
                TaskEvent::Requested(Op::Cancel) if is_tapped => {
                    self.tell(call, CallEvent::Task(id.clone(), TaskUpdate::CancelRequested))
                }
                TaskEvent::Unknown | TaskEvent::Requested(_) => {}
            }
            // An agent that has left never saw the id.
            if by.is_some_and(|by| is_tapped && self.calls[by.call].attempts[by.attempt].abandoned.is_none()) {
                self.tell(call, CallEvent::Task(id.clone(), TaskUpdate::SeenByClient(true)));
            }
        }
    }

    fn start_task(&mut self, status: &Status, AttemptRef { call, attempt }: AttemptRef) {
        let at = (self.calls[call].target.identity, status.id.clone());
        if self.deferred.tasks.get(&at).is_none_or(|known| known.created != status.created || known.created.is_none()) {
            // Its id has been given out again, so whoever had it before must hear no more under it.
            for earlier in self.agents.release_task(&at).into_iter().filter(|earlier| *earlier != call) {
                self.change(earlier, CallEvent::Task(at.1.clone(), TaskUpdate::Forgotten));
            }
            self.deferred.tasks.insert(at.clone(), Tracked { created: status.created.clone(), ..Tracked::default() });
        }
        self.tell(call, CallEvent::Task(at.1.clone(), TaskUpdate::Named { attempt: Some(attempt) }));
        self.agents.share_task(at, call);
    }

    fn hear_status(&mut self, peer: Digest, call: usize, status: &Status, reply: MessageRef) {
        let (id, tracked) = (&status.id, self.deferred.tasks.entry((peer, status.id.clone())).or_default());
        if tracked.created.as_ref().zip(status.created.as_ref()).is_some_and(|(known, given)| known != given) {
            return self.tell(call, CallEvent::Task(id.clone(), TaskUpdate::Forgotten));
        }
        let Some(phase) = status.phase else {
            return self
                .tell(call, CallEvent::ProtocolViolated(format!("task {id} has a status that MCP does not define")));
        };
        let early_result = tracked.early_result.filter(|_| matches!(phase, TaskPhase::Completed | TaskPhase::Failed));
        let mut asks = status.input_requests.clone();
        asks.requests.retain(|(key, _)| !tracked.answered.contains(key));
        let keys: Vec<String> = asks.requests.iter().map(|(key, _)| key.clone()).collect();
        let is_new = !keys.is_empty() && keys != tracked.asked;
        // In the core design a task's state holds no question, and a request brings it.
        if !keys.is_empty() {
            tracked.asked = keys;
        }
        self.hear_phase(call, id, phase, status.status_text.clone(), reply);
        let is_asking = self.calls[call].questions().iter().any(|it| it.closed.is_none());
        if !asks.requests.is_empty()
            && (is_new || !is_asking)
            && self.calls[call].deferred_task().is_some_and(|it| it.phase.is_open())
        {
            self.ask(call, Question::new(QuestionChannel::Task(id.clone()), reply, asks.summary()));
        } else if asks.requests.is_empty() {
            self.close_task_question(call, id, false);
        }
        if let Some(outcome) = &status.outcome {
            self.conclude_task(call, id, outcome, reply);
        } else if let Some(result) = early_result {
            self.conclude_task(call, id, &Outcome::Success, result);
        }
    }

    fn hear_end(&mut self, call: usize, id: &TaskId, outcome: &Outcome, is_error: bool, reply: MessageRef) {
        let phase = self.calls[call].tasks().iter().find(|task| task.id == *id).map(|task| task.phase);
        // An error may be the asking's own, and a task that was cancelled has no result of its tool's.
        if (is_error && phase != Some(TaskPhase::Failed))
            || matches!(phase, Some(TaskPhase::Canceled | TaskPhase::Forgotten))
        {
            return;
        }
        if *outcome == Outcome::Success && !matches!(phase, Some(TaskPhase::Completed | TaskPhase::Failed)) {
            let peer = self.calls[call].target.identity;
            self.deferred.tasks.entry((peer, id.clone())).or_default().early_result = Some(reply);
            return self.hear_phase(call, id, TaskPhase::Ended, None, reply);
        }
        // What it comes to goes by the status that the task had, and not by the one that is inferred here.
        self.conclude_task(call, id, outcome, reply);
        let phase = if *outcome == Outcome::Success { TaskPhase::Completed } else { TaskPhase::Failed };
        self.hear_phase(call, id, phase, None, reply);
    }

    fn hear_answered(&mut self, peer: Digest, call: usize, id: &TaskId) {
        let tracked = self.deferred.tasks.entry((peer, id.clone())).or_default();
        let room = MAX_KEYS.saturating_sub(tracked.answered.len());
        tracked.answered.extend(std::mem::take(&mut tracked.asked).into_iter().take(room));
        self.close_task_question(call, id, true);
    }

    fn close_task_question(&mut self, call: usize, id: &TaskId, is_answer: bool) {
        let is_open =
            |it: &&Question| it.closed.is_none() && matches!(&it.via, QuestionChannel::Task(task) if task == id);
        if let Some(source) = self.calls[call].questions().iter().rfind(is_open).map(|it| it.source) {
            self.tell(call, CallEvent::QuestionClosed { source, is_answer });
        }
    }

    fn hear_phase(&mut self, call: usize, id: &TaskId, phase: TaskPhase, says: Option<Box<str>>, reply: MessageRef) {
        let piece = ChunkRef { message: reply, source: ChunkRef::ANSWER, is_whole: true };
        self.tell(
            call,
            CallEvent::Task(id.clone(), TaskUpdate::Reported { status: Some((phase, says)), chunk: piece }),
        );
    }

    fn conclude_task(&mut self, call: usize, id: &TaskId, outcome: &Outcome, reply: MessageRef) {
        let Some(task) = self.calls[call].tasks().iter().find(|task| task.id == *id) else { return };
        let is_deferred = |attempt: &usize| self.calls[call].attempts.get(*attempt).is_some_and(|it| it.is_deferred());
        let Some(attempt) = task.attempt.filter(is_deferred) else { return };
        let outcome = match outcome {
            // The result of a failed task need not say that it is one.
            Outcome::Success | Outcome::Unclear(_) if task.phase == TaskPhase::Failed => {
                let says = task.status_text.as_ref().map(|says| format!(" ({says})")).unwrap_or_default();
                Outcome::Failure(Cause::permanent(format!("its task failed{says}")))
            }
            other => other.clone(),
        };
        self.conclude(call, attempt, outcome, Some(reply));
    }
}
