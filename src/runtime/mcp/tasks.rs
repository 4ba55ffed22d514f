//! Carries out the engine's commands for the task of a tool call. Each request is a read under the call.

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::driver::McpDriver;
use crate::engine::decide::TaskOp;
use crate::engine::{Attempt, CallIndex, Cause, Outcome, Retryability, TaskId, TaskPhase, Time};
use crate::journal::{self, CallOnly, Event, TaskStep};
use crate::protocol::mcp::ProtocolGeneration;
use crate::protocol::mcp::task::{Op, Status};
use crate::runtime::driver::{CallDriver, CallSpec};
use crate::runtime::error::CauseResult;
use crate::util::json::Object;

/// If the server names no interval, the pause between polls grows from this minimum to `MAX_POLL_PAUSE`.
const MIN_POLL_PAUSE: Duration = Duration::from_millis(50);
const MAX_POLL_PAUSE: Duration = Duration::from_secs(2);
/// The bounds on the interval that a server asks for.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_secs(60);
/// A task may be named a moment before every replica knows it.
const REPLICATION_GRACE: Duration = Duration::from_secs(2);

/// The index of the child call that made a request, once it has succeeded.
type ReadResult = Result<CauseResult<CallIndex>, journal::Error>;

/// A request that is cancelled if nobody waits for it any more.
struct CancelOnDrop(Rc<CallDriver>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        _ = cancel_read(&self.0);
    }
}

impl McpDriver {
    pub(super) async fn run_task_op(&self, task_index: usize, op: TaskOp) -> Result<(), journal::Error> {
        let id = self.driver.task(task_index, |task| task.id.clone());
        let now = self.driver.recorder.now().steady;
        let within = |until: Option<Time>| until.map_or(Duration::MAX, |until| until.since(now));
        let late = |_| Ok(Err(Cause::transient("no answer came in time")));
        let result = match op {
            TaskOp::Cancel { until } => {
                self.driver.record_task_step(&id, TaskStep::Cancel)?;
                let Err(cause) =
                    timeout(within(Some(until)), self.cancel_task(task_index)).await.unwrap_or_else(late)?
                else {
                    return Ok(());
                };
                return self.driver.record_task_step(
                    &id,
                    TaskStep::CancelFailed { reason: cause.text.into(), again_ms: cause.retryability.millis() },
                );
            }
            TaskOp::Refresh { until } => self
                .driver
                .while_needed(timeout(within(until), self.poll(task_index)))
                .await?
                .map(|result| result.unwrap_or_else(late)),
            TaskOp::Follow { until } => {
                self.driver.while_needed(timeout(within(until), self.follow(task_index))).await?.and_then(Result::ok)
            }
        };
        match result.transpose()? {
            Some(Err(cause)) if self.driver.task(task_index, |task| task.phase != TaskPhase::Forgotten) => {
                self.driver.record_task_miss(&id, &cause)
            }
            _ => Ok(()),
        }
    }

    /// Gives a task the answers to its question.
    pub(super) async fn update_task(&self, id: &TaskId, responses: Object) -> Result<(), journal::Error> {
        let read = CancelOnDrop(self.begin_task_request(
            id,
            Op::Update,
            Object::from_iter([("inputResponses".into(), responses.into())]),
        )?);
        match self.driver.while_needed(wait_for_result(&read.0)).await?.transpose()? {
            Some(Err(cause)) => self.driver.record_task_miss(id, &cause),
            _ => Ok(()),
        }
    }

    /// Cancels the request for a task's result, if that request is in flight.
    pub(super) fn cancel_result_request(&self) -> Result<(), journal::Error> {
        self.result_request.take().map_or(Ok(()), |read| cancel_read(&read))
    }

    /// After a restart the server may have given the id to another task, so the task is looked at first.
    async fn cancel_task(&self, task_index: usize) -> ReadResult {
        match self.poll(task_index).await? {
            Ok(_) if self.driver.task(task_index, |task| task.phase.is_open()) => {}
            polled => return Ok(polled),
        }
        let id = self.driver.task(task_index, |task| task.id.clone());
        let read = CancelOnDrop(self.begin_task_request(&id, Op::Cancel, Object::new())?);
        wait_for_result(&read.0).await
    }

    /// Requests a task's status once.
    async fn poll(&self, task_index: usize) -> ReadResult {
        let (id, named_at, last_update) =
            self.driver.task(task_index, |task| (task.id.clone(), task.named_at, task.last_update));
        let read = CancelOnDrop(self.begin_task_request(&id, Op::Get, Object::new())?);
        let polled = wait_for_result(&read.0).await?;
        let last = self.driver.recorder.call(read.0.index).attempts.last().and_then(Attempt::result).cloned();
        Ok(match polled {
            Ok(_) if self.driver.task(task_index, |task| task.last_update <= last_update) => {
                Err(Cause::transient("the server's answer is not that task"))
            }
            Err(cause) if matches!(last, Some(Outcome::Failure(_))) => {
                if self.driver.recorder.now().steady.since(named_at) >= REPLICATION_GRACE {
                    self.driver.record_task_step(&id, TaskStep::Forgotten)?;
                }
                Err(Cause::transient(cause.text))
            }
            polled => polled,
        })
    }

    /// Polls at the server's pace. In the core design, a question or the result takes a request of its own.
    async fn follow(&self, task_index: usize) -> ReadResult {
        let id = self.driver.task(task_index, |task| task.id.clone());
        let mut pause = MIN_POLL_PAUSE;
        let mut is_current = self.driver.task(task_index, |task| task.last_update)
            >= self.driver.call().engine_run.as_ref().map(|run| run.started);
        loop {
            let (phase, last_update) =
                self.driver.task(task_index, |task| (task.phase, task.last_update.unwrap_or(task.named_at)));
            let is_core = self.client.ready_link().is_some_and(|link| link.era() != ProtocolGeneration::Modern);
            if is_current && is_core && !matches!(phase, TaskPhase::Working | TaskPhase::Ended) {
                let result_request = self.fetch_result(&id)?;
                // An error for an earlier request may have come before the task was known to have failed.
                if phase.is_terminal()
                    && !self
                        .driver
                        .recorder
                        .call(result_request.index)
                        .attempts
                        .iter()
                        .any(|attempt| attempt.started.steady < last_update)
                {
                    return Ok(wait_for_result(&result_request)
                        .await?
                        .and(Err(Cause::permanent("its result is not one"))));
                }
            }
            if is_current {
                let due = last_update
                    + self.interval(task_index)?.map_or(pause, |interval| interval.clamp(MIN_INTERVAL, MAX_INTERVAL));
                let has_changed = |_: &_| self.driver.task(task_index, |task| task.phase != phase);
                let has_ended = phase.is_terminal() || phase == TaskPhase::Ended;
                let wait = if has_ended { MIN_POLL_PAUSE } else { due.since(self.driver.recorder.now().steady) };
                if let Ok(changed) = timeout(wait, self.driver.recorder.until(has_changed)).await {
                    changed?;
                    continue;
                }
                pause = (pause * 3 / 2).min(MAX_POLL_PAUSE);
            }
            match self.poll(task_index).await? {
                Err(cause) => return Ok(Err(cause)),
                // In the extension, a task that has ended holds its outcome.
                Ok(_)
                    if !self.client.ready_link().is_some_and(|link| link.era() != ProtocolGeneration::Modern)
                        && self.has_ended_without_result(task_index) =>
                {
                    return Ok(Err(Cause::permanent("it has ended without a result")));
                }
                Ok(_) => is_current = true,
            }
        }
    }

    fn has_ended_without_result(&self, task_index: usize) -> bool {
        let call = self.driver.call();
        call.deferred_task().is_some_and(|task| task.id == call.tasks()[task_index].id && task.phase.is_terminal())
    }

    /// The request for a task's result that is in flight, or else a new request.
    fn fetch_result(&self, id: &TaskId) -> Result<Rc<CallDriver>, journal::Error> {
        let open = self.result_request.take().filter(|read| self.driver.recorder.call(read.index).has_active_run());
        let read = open.map_or_else(|| self.begin_task_request(id, Op::Result, Object::new()), Ok)?;
        self.result_request.replace(Some(read.clone()));
        Ok(read)
    }

    fn interval(&self, task_index: usize) -> Result<Option<Duration>, journal::Error> {
        let Some(chunk) = self.driver.task(task_index, |task| task.chunks.last().copied()) else { return Ok(None) };
        Ok(self
            .driver
            .recorder
            .session()
            .payloads()
            .reply(chunk.message)?
            .and_then(|answer| Status::parse(answer.json())?.interval))
    }

    fn begin_task_request(&self, id: &TaskId, op: Op, mut params: Object) -> Result<Rc<CallDriver>, journal::Error> {
        let mut rules = self.driver.rules.clone();
        // The engine decides whether to ask again, but a refusal for want of credentials takes a second attempt.
        rules.rules.attempts = rules.rules.attempts.min(2);
        rules.rules.budget = None;
        if op == Op::Result && self.driver.call().deferred_task().is_some_and(|task| task.phase.is_open()) {
            rules.rules.timeout = None;
        }
        params.insert(
            "taskId".into(),
            json!(self.driver.recorder.session().withheld().exact_task_id(self.driver.id, id.as_str())?),
        );
        let spec = CallSpec::read(op.method(), id.as_str(), params.into(), rules);
        McpDriver::begin(&self.driver.connection, CallSpec { parent: Some(self.driver.id), ..spec })
    }
}

/// Waits for a read, which has to end with a result.
async fn wait_for_result(read: &CallDriver) -> ReadResult {
    read.finished().await?;
    let call = read.call();
    let last = call.attempts.last();
    if last.is_some_and(Attempt::succeeded) {
        return Ok(Ok(read.index));
    }
    let cause = last.and_then(|attempt| attempt.result()?.cause());
    let retryability = cause.map_or(Retryability::After(Duration::ZERO), |cause| cause.retryability);
    Ok(Err(Cause::new(read.connection.describe_outcome(read.index), retryability)))
}

fn cancel_read(read: &CallDriver) -> Result<(), journal::Error> {
    let is_running = read.call().has_active_run() && !read.call().is_halting();
    if is_running {
        read.recorder.record(Event::Cancel(CallOnly { call: read.id }))?;
    }
    Ok(())
}
