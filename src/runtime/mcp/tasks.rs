//! Does what the engine asks about the task of a tool call. Each request is a read of its own, under the call.

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use crate::engine::decide::TaskOp;
use crate::engine::{Attempt, Cause, Outcome, Retryability, TaskId, TaskPhase, Time};
use crate::journal::{self, CallOnly, Event, TaskStep};
use crate::protocol::mcp::ProtocolGeneration;
use crate::protocol::mcp::task::{Op, Status};
use crate::runtime::driver::{CallDriver, CallSpec};
use crate::runtime::peer::connection::CauseResult;
use crate::util::json::Object;

/// The pause between polls where the server names none grows from the first of these to the second.
const POLL_PAUSE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));
/// The server's own interval is kept within these.
const INTERVALS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(60));
/// A task may be named a moment before every replica knows it.
const REPLICATION_GRACE: Duration = Duration::from_secs(2);

/// The number of the call that asked, once that has its result.
type Asked = Result<CauseResult<usize>, journal::Error>;

/// A request that is cancelled if nobody waits for it any more.
struct CancelOnDrop(Rc<CallDriver>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        _ = self.0.abandon();
    }
}

impl CallDriver {
    pub async fn tend_deferral(&self, number: usize, chore: TaskOp) -> Result<(), journal::Error> {
        let (id, now) = (self.task(number, |task| task.id.clone()), self.recorder.now().steady);
        let within = |until: Option<Time>| until.map_or(Duration::MAX, |until| until.since(now));
        let late = |_| Ok(Err(Cause::transient("no answer came in time")));
        let asked = match chore {
            TaskOp::Cancel { until } => {
                self.record_task_step(&id, TaskStep::Cancel)?;
                let Err(cause) = timeout(within(Some(until)), self.cancel_task(number)).await.unwrap_or_else(late)?
                else {
                    return Ok(());
                };
                return self.record_task_step(
                    &id,
                    TaskStep::CancelFailed { reason: cause.text.into(), again_ms: cause.retryability.millis() },
                );
            }
            TaskOp::Refresh { until } => {
                self.while_needed(timeout(within(until), self.poll(number))).await?.map(|it| it.unwrap_or_else(late))
            }
            TaskOp::Follow { until } => {
                self.while_needed(timeout(within(until), self.follow_deferral(number))).await?.and_then(Result::ok)
            }
        };
        match asked.transpose()? {
            Some(Err(cause)) if self.task(number, |task| task.phase != TaskPhase::Forgotten) => {
                self.note_miss(&id, &cause)
            }
            _ => Ok(()),
        }
    }

    /// Gives a task the answers to its question.
    pub async fn update_task(&self, id: &TaskId, responses: Object) -> Result<(), journal::Error> {
        let errand = CancelOnDrop(self.begin_about(
            id,
            Op::Update,
            Object::from_iter([("inputResponses".into(), responses.into())]),
        )?);
        match self.while_needed(errand.0.result()).await?.transpose()? {
            Some(Err(cause)) => self.note_miss(id, &cause),
            _ => Ok(()),
        }
    }

    /// Ends the request for a task's result, if one is still out.
    pub fn stop_fetching(&self) -> Result<(), journal::Error> {
        self.fetching.take().map_or(Ok(()), |job| job.abandon())
    }

    /// After a restart the server may have given the id to another task, so the task is looked at first.
    async fn cancel_task(&self, number: usize) -> Asked {
        match self.poll(number).await? {
            Ok(_) if self.task(number, |task| task.phase.is_open()) => {}
            polled => return Ok(polled),
        }
        let id = self.task(number, |task| task.id.clone());
        CancelOnDrop(self.begin_about(&id, Op::Cancel, Object::new())?).0.result().await
    }

    /// Asks once where a task stands.
    async fn poll(&self, number: usize) -> Asked {
        let (id, named, heard) = self.task(number, |task| (task.id.clone(), task.named_at, task.last_update));
        let errand = CancelOnDrop(self.begin_about(&id, Op::Get, Object::new())?);
        let polled = errand.0.result().await?;
        let last = self.recorder.call(errand.0.index).attempts.last().and_then(Attempt::result).cloned();
        Ok(match polled {
            Ok(_) if self.task(number, |task| task.last_update <= heard) => {
                Err(Cause::transient("the server's answer is not that task"))
            }
            Err(cause) if matches!(last, Some(Outcome::Failure(_))) => {
                if self.recorder.now().steady.since(named) >= REPLICATION_GRACE {
                    self.record_task_step(&id, TaskStep::Forgotten)?;
                }
                Err(Cause::transient(cause.text))
            }
            polled => polled,
        })
    }

    /// Polls at the server's pace. In the core design, a question or the result takes a request of its own.
    async fn follow_deferral(&self, number: usize) -> Asked {
        let (id, mut pause) = (self.task(number, |task| task.id.clone()), POLL_PAUSE.0);
        let mut is_current = self.task(number, |task| task.last_update)
            >= self.recorder.call(self.index).engine_run.as_ref().map(|it| it.started);
        loop {
            let (phase, heard) = self.task(number, |task| (task.phase, task.last_update.unwrap_or(task.named_at)));
            let is_core = self.connection.ready_link().is_some_and(|link| link.era() != ProtocolGeneration::Modern);
            if is_current && is_core && !matches!(phase, TaskPhase::Working | TaskPhase::Ended) {
                let fetching = self.fetch_result(&id)?;
                // An error for an earlier request may have come before the task was known to have failed.
                if phase.is_terminal()
                    && !self.recorder.call(fetching.index).attempts.iter().any(|it| it.started.steady < heard)
                {
                    return Ok(fetching.result().await?.and(Err(Cause::permanent("its result is not one"))));
                }
            }
            if is_current {
                let due = heard + self.interval(number)?.map_or(pause, |it| it.clamp(INTERVALS.0, INTERVALS.1));
                let is_news = |_: &_| self.task(number, |task| task.phase != phase);
                let has_ended = phase.is_terminal() || phase == TaskPhase::Ended;
                let wait = if has_ended { POLL_PAUSE.0 } else { due.since(self.recorder.now().steady) };
                if let Ok(news) = timeout(wait, self.recorder.until(is_news)).await {
                    news?;
                    continue;
                }
                pause = (pause * 3 / 2).min(POLL_PAUSE.1);
            }
            match self.poll(number).await? {
                Err(cause) => return Ok(Err(cause)),
                // In the extension, a task that has ended holds its outcome.
                Ok(_)
                    if !self.connection.ready_link().is_some_and(|link| link.era() != ProtocolGeneration::Modern)
                        && self.has_ended_without_result(number) =>
                {
                    return Ok(Err(Cause::permanent("it has ended without a result")));
                }
                Ok(_) => is_current = true,
            }
        }
    }

    fn has_ended_without_result(&self, number: usize) -> bool {
        let call = self.recorder.call(self.index);
        call.deferred_task().is_some_and(|task| task.id == call.tasks()[number].id && task.phase.is_terminal())
    }

    /// The request for a task's result that is out, or else a new one.
    fn fetch_result(&self, id: &TaskId) -> Result<Rc<CallDriver>, journal::Error> {
        let open = self.fetching.take().filter(|job| self.recorder.call(job.index).has_active_run());
        let job = open.map_or_else(|| self.begin_about(id, Op::Result, Object::new()), Ok)?;
        self.fetching.replace(Some(job.clone()));
        Ok(job)
    }

    fn interval(&self, number: usize) -> Result<Option<Duration>, journal::Error> {
        let Some(piece) = self.task(number, |task| task.chunks.last().copied()) else { return Ok(None) };
        Ok(self.recorder.session().reply(piece.message)?.and_then(|answer| Status::parse(answer.json())?.interval))
    }

    fn begin_about(&self, id: &TaskId, op: Op, mut params: Object) -> Result<Rc<CallDriver>, journal::Error> {
        let mut rules = self.rules.clone();
        // The engine decides whether to ask again, but a refusal for want of credentials takes a second attempt.
        (rules.rules.attempts, rules.rules.budget) = (rules.rules.attempts.min(2), None);
        if op == Op::Result && self.recorder.call(self.index).deferred_task().is_some_and(|task| task.phase.is_open()) {
            rules.rules.timeout = None;
        }
        params.insert("taskId".into(), json!(self.recorder.session().exact_task_id(self.id, id.as_str())?));
        let plan = CallSpec::read(op.method(), id.as_str(), params.into(), rules);
        CallDriver::begin(&self.connection, CallSpec { parent: Some(self.id), ..plan })
    }

    fn note_miss(&self, id: &TaskId, cause: &Cause) -> Result<(), journal::Error> {
        self.record_task_step(
            id,
            TaskStep::Missed { reason: cause.text.to_string(), again_ms: cause.retryability.millis() },
        )
    }

    /// Waits for a read, which has to end with a result.
    async fn result(&self) -> Asked {
        let call = self.finished().await.map(|number| self.recorder.call(number))?;
        let last = call.attempts.last();
        let again = last
            .and_then(|it| it.result()?.cause())
            .map_or(Retryability::After(Duration::ZERO), |cause| cause.retryability);
        Ok(match last {
            Some(attempt) if attempt.succeeded() => Ok(self.index),
            _ => {
                Err(Box::new(Cause { text: self.connection.describe_outcome(self.index).into(), retryability: again }))
            }
        })
    }

    fn abandon(&self) -> Result<(), journal::Error> {
        let is_out = self.recorder.call(self.index).has_active_run() && !self.recorder.call(self.index).is_halting();
        if is_out { self.recorder.record(Event::Cancel(CallOnly { call: self.id })).map(drop) } else { Ok(()) }
    }
}
