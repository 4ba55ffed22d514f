//! Carries out the engine's commands for a task: refresh, follow or cancel.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::client::A2aClient;
use super::driver::A2aDriver;
use super::exchange::{A2aExchange, ExchangeGuard, RequestError};
use super::negotiated::Negotiated;
use crate::engine::decide::TaskOp;
use crate::engine::{Cause, Task, TaskId, TaskPhase, Time};
use crate::journal::{self, TaskStep};
use crate::protocol::a2a::{A2aRequest, ParsedResponse, task};
use crate::protocol::acp::run::RunResponse;
use crate::protocol::jsonrpc::{self, AttemptRef};
use crate::runtime::exchange::Effect;
use crate::secrets::mask;
use crate::session::Session;
use crate::util::text::excerpt;

/// The pause between polls grows from this minimum to `MAX_POLL_PAUSE`.
const MIN_POLL_PAUSE: Duration = Duration::from_millis(50);
const MAX_POLL_PAUSE: Duration = Duration::from_secs(2);
/// The longest pause once a push notification has shown that the peer can reach us.
const PUSHED_POLL_PAUSE: Duration = Duration::from_secs(30);
/// How long a stream may be silent before its task is polled, since a proxy may be buffering the stream. The time
/// doubles up to `MAX_STREAM_SILENCE`.
const MIN_STREAM_SILENCE: Duration = Duration::from_secs(1);
const MAX_STREAM_SILENCE: Duration = Duration::from_secs(8);
/// A task may be named a moment before every replica knows it.
const REPLICATION_GRACE: Duration = Duration::from_secs(2);

/// How long a task that has ended may keep its caller waiting for its artifacts.
const ARTIFACT_FETCH_TIMEOUT: Duration = Duration::from_secs(3);

/// The task as the peer wrote it.
type TaskResult = Result<Result<String, RequestError>, journal::Error>;

impl A2aDriver {
    pub(super) async fn run_task_op(&self, task_index: usize, op: TaskOp) -> Result<(), journal::Error> {
        let Task { id, named_at, .. } = self.driver.task(task_index, Task::clone);
        let now = self.driver.recorder.now().steady;
        let within = |until: Option<Time>| until.map_or(Duration::MAX, |until| until.since(now));
        let late = |_| Ok(Err(Cause::transient("no answer came in time").into()));
        let result = match op {
            TaskOp::Cancel { until } => {
                self.driver.record_task_step(&id, TaskStep::Cancel)?;
                let result =
                    tokio::time::timeout(within(Some(until)), self.request_task(task_index, A2aRequest::Cancel(&id)))
                        .await;
                let Err(RequestError { cause, .. }) = result.unwrap_or_else(late)? else { return Ok(()) };
                return self.driver.record_task_step(
                    &id,
                    TaskStep::CancelFailed { reason: cause.text.into(), again_ms: cause.retryability.millis() },
                );
            }
            TaskOp::Refresh { until } => {
                let request = self.request_task(task_index, A2aRequest::Get { task: &id, wants_history: false });
                self.driver
                    .while_needed(tokio::time::timeout(within(until), request))
                    .await?
                    .map(|result| result.unwrap_or_else(late))
            }
            TaskOp::Follow { until } => self
                .driver
                .while_needed(tokio::time::timeout(within(until), self.follow(task_index, &id)))
                .await?
                .and_then(Result::ok),
        };
        match result.transpose()? {
            None | Some(Ok(_)) => Ok(()),
            Some(Err(RequestError { is_not_found: true, cause })) if now.since(named_at) < REPLICATION_GRACE => {
                self.driver.record_task_step(&id, TaskStep::Missed { reason: cause.text.into(), again_ms: Some(0) })
            }
            Some(Err(RequestError { is_not_found: true, .. })) => {
                self.driver.record_task_step(&id, TaskStep::Forgotten)
            }
            Some(Err(RequestError { cause, .. })) => self.driver.record_task_miss(&id, &cause),
        }
    }

    /// Fetches a task whose stream completed without output, since some peers store artifacts without streaming them.
    pub(super) async fn fetch_missing_artifacts(&self) -> Result<(), journal::Error> {
        let is_streamed =
            |task: &Task| task.phase == TaskPhase::Completed && task.chunks.last().is_some_and(|chunk| !chunk.is_whole);
        let task_index = self.driver.call().tasks().iter().position(is_streamed);
        // A guard's client gets the stream as it was.
        if !self.driver.call().client_requests().is_empty() {
            return Ok(());
        }
        let Some(task_index) = task_index else { return Ok(()) };
        let answer = self.driver.recorder.session().payloads().answer(&self.driver.call())?;
        let is_bare = |result: Value| task::artifacts(&result).is_empty() && task::status_text(&result).is_empty();
        if !answer.and_then(|answer| answer.a2a_result()).is_some_and(is_bare) {
            return Ok(());
        }
        let id = self.driver.task(task_index, |task| task.id.clone());
        let request = self.request_task(task_index, A2aRequest::Get { task: &id, wants_history: false });
        tokio::time::timeout(ARTIFACT_FETCH_TIMEOUT, request).await.map_or(Ok(()), |result| result.map(drop))
    }

    /// Makes a request whose answer is the task. Recording the answer updates the session state.
    async fn request_task(&self, task_index: usize, request: A2aRequest<'_>) -> TaskResult {
        let ((client, negotiated), last_update) = match self.connect_peer().await {
            Ok(connected) => (connected, self.driver.task(task_index, |task| task.last_update)),
            Err(cause) => return Ok(Err(cause.into())),
        };
        let result = client.request(&negotiated, request, self.driver.id, self.read_timeout()).await?;
        if result.is_ok() && self.driver.task(task_index, |task| task.last_update <= last_update) {
            return Ok(Err(Cause::transient("the agent's answer is not that task").into()));
        }
        Ok(result)
    }

    /// Listens to a task's stream while events arrive, and otherwise polls. A subscription opens with a snapshot of the
    /// task, which replaces the earlier output, so no chunk is lost or doubled.
    async fn follow(&self, task_index: usize, id: &TaskId) -> TaskResult {
        let (client, negotiated) = match self.connect_peer().await {
            Ok(connected) => connected,
            Err(cause) => return Ok(Err(cause.into())),
        };
        let attempt_ref = self
            .driver
            .task(task_index, |task| task.attempt)
            .map(|attempt| AttemptRef { call: self.driver.index, attempt });
        let sent = attempt_ref.and_then(|attempt_ref| client.sends.borrow().get(&attempt_ref).cloned());
        let mut subscription = None::<ExchangeGuard>;
        let mut subscribed_at = None;
        let mut pause = MIN_POLL_PAUSE;
        let mut silence = MIN_STREAM_SILENCE;
        let mut last_known_state_at = self.driver.recorder.now().steady;
        let mut pushes = 0;
        loop {
            let stream =
                subscription.as_ref().map(|stream| &stream.0).or(sent.as_ref()).filter(|stream| stream.is_listening());
            if let Some(stream) = stream {
                self.listen(task_index, stream, silence).await?;
                silence = (silence * 2).min(MAX_STREAM_SILENCE);
            }
            let is_listening = stream.is_some_and(|stream| stream.is_listening());
            // A subscription that is refused, as it is once the task has ended, tells nothing.
            // A peer with only 0.3 is polled: subscribing makes the Python SDK 0.3 store each chunk twice.
            // A guard polls too, because a subscription may repeat a chunk, and that cannot be taken back.
            let may_subscribe = negotiated.streams
                && negotiated.is_list_offered
                && !client.is_borrowed
                && !id.as_str().contains(mask::PREFIX)
                && (subscribed_at.is_none() || self.driver.task(task_index, |task| task.last_update > subscribed_at));
            if !is_listening {
                let until = |pause: Duration| {
                    let due =
                        self.driver.task(task_index, |task| task.last_update.map(|last_update| last_update + pause));
                    due.map_or(Duration::ZERO, |due| due.since(self.driver.recorder.now().steady))
                };
                tokio::time::sleep(until(MIN_POLL_PAUSE)).await;
                let is_pushed = |session: &Session| session.state.push_count(self.driver.index) > pushes;
                tokio::time::timeout(until(pause), self.driver.recorder.until(is_pushed)).await.unwrap_or(Ok(()))?;
                let is_ending = self.driver.recorder.session().state.has_pushed_end(self.driver.index);
                pause = (pause * 3 / 2).min(if pushes > 0 && !is_ending { PUSHED_POLL_PAUSE } else { MAX_POLL_PAUSE });
            }
            pushes = self.driver.recorder.session().state.push_count(self.driver.index);
            let now = self.driver.recorder.now().steady;
            match self
                .request_task(task_index, A2aRequest::Get { task: id, wants_history: false })
                .await?
                .map(|result| unknown_state(&result))
            {
                Err(error) => return Ok(Err(error)),
                Ok(None) => last_known_state_at = now,
                // An unknown state counts as working, so the task would be waited for without end.
                Ok(Some(state))
                    if self
                        .driver
                        .rules
                        .rules
                        .timeout
                        .is_some_and(|timeout| now.since(last_known_state_at) >= timeout) =>
                {
                    let protocol = if client.options.acp.is_some() { "ACP" } else { "A2A" };
                    return Ok(Err(Cause::permanent(format!(
                        "its state is {state}, which says nothing in {protocol}"
                    ))
                    .into()));
                }
                Ok(Some(_)) => {}
            }
            if let Some(cause) = self.why_stop_waiting(task_index, now) {
                return Ok(Err(cause.into()));
            }
            if !is_listening && self.driver.task(task_index, |task| task.phase == TaskPhase::Working) {
                subscription = may_subscribe.then(|| self.subscribe(&client, &negotiated, id)).transpose()?;
                subscribed_at = Some(if may_subscribe { self.driver.recorder.now().steady } else { Time(i64::MAX) });
            }
        }
    }

    /// Why a task is waited for no longer, if it still claims to work `timeout` after its stream ended with an error.
    fn why_stop_waiting(&self, task_index: usize, now: Time) -> Option<Box<Cause>> {
        let (raised_at, error) = self
            .driver
            .task(task_index, |task| if task.phase == TaskPhase::Working { task.stream_error.clone() } else { None })?;
        // A later `attach` waits for as long as the operator likes.
        let is_in_this_run = self.driver.call().engine_run.as_ref()?.started <= raised_at;
        (is_in_this_run && now.since(raised_at) >= self.driver.rules.rules.timeout?)
            .then(|| Cause::permanent(format!("it has not ended since {error}")))
    }

    fn subscribe(
        &self,
        client: &A2aClient,
        negotiated: &Negotiated,
        id: &TaskId,
    ) -> Result<ExchangeGuard, journal::Error> {
        let outgoing = A2aRequest::Subscribe(id).encode(&negotiated.interface, client.last_exchange.get() + 1);
        client.start(outgoing, negotiated.key_place.as_ref(), Some(self.driver.id), Effect::Read).map(ExchangeGuard)
    }

    /// Waits until a stream has ended, or its task has had no update for `silence`.
    async fn listen(&self, task_index: usize, stream: &A2aExchange, silence: Duration) -> Result<(), journal::Error> {
        let began = self.driver.recorder.now().steady;
        loop {
            self.driver.recorder.check()?;
            let due = self.driver.task(task_index, |task| task.last_update).unwrap_or(began).max(began) + silence;
            if !stream.is_listening() || due <= self.driver.recorder.now().steady {
                return Ok(());
            }
            self.driver.recorder.changed(Some(due)).await;
        }
    }
}

/// The state of a task, if it neither says that the task works nor that it has stopped.
fn unknown_state(result: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Brief {
        #[serde(default)]
        status: Value,
    }
    let status = match RunResponse::parse(result) {
        Ok(RunResponse::Run { status, .. }) => status,
        _ => jsonrpc::object::<Brief>(ParsedResponse::parse(result).ok()?.json)?.status,
    };
    let state = status["state"].to_string();
    let name = state.to_ascii_lowercase();
    let is_working = name.contains("working") || name.contains("submitted") || name == "1" || name == "2";
    let has_stopped = task::phase_of(&serde_json::json!({"status": status})) != TaskPhase::Working;
    (!is_working && !has_stopped).then(|| excerpt(&state))
}
