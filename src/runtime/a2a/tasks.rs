//! Does what the engine asks about a task: asks after it, follows it, or cancels it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::exchange::{A2aExchange, ExchangeGuard};
use super::{A2aClient, A2aDriver, Negotiated, RequestError};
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

/// The pause between polls grows from the first of these to the second.
const POLL_PAUSE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));
/// Or to this, once a push notification has shown that the agent can reach us.
const PUSHED_POLL_PAUSE: Duration = Duration::from_secs(30);
/// The silence after which a stream is checked on grows too, since a proxy may be holding it back.
const STREAM_SILENCE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(8));
/// A task may be named a moment before every replica knows it.
const REPLICATION_GRACE: Duration = Duration::from_secs(2);

/// How long a task that has ended may keep its caller waiting for its artifacts.
const ARTIFACT_FETCH_TIMEOUT: Duration = Duration::from_secs(3);

/// The task as the agent wrote it.
type TaskResult = Result<Result<String, RequestError>, journal::Error>;

impl A2aDriver {
    pub(super) async fn run_task_op(&self, number: usize, chore: TaskOp) -> Result<(), journal::Error> {
        let Task { id, named_at: named, .. } = self.driver.task(number, Task::clone);
        let now = self.driver.recorder.now().steady;
        let within = |until: Option<Time>| until.map_or(Duration::MAX, |until| until.since(now));
        let late = |_| Ok(Err(Cause::transient("no answer came in time").into()));
        let asked = match chore {
            TaskOp::Cancel { until } => {
                self.driver.record_task_step(&id, TaskStep::Cancel)?;
                let asked =
                    tokio::time::timeout(within(Some(until)), self.request_task(number, A2aRequest::Cancel(&id))).await;
                let Err(RequestError { cause, .. }) = asked.unwrap_or_else(late)? else { return Ok(()) };
                return self.driver.record_task_step(
                    &id,
                    TaskStep::CancelFailed { reason: cause.text.into(), again_ms: cause.retryability.millis() },
                );
            }
            TaskOp::Refresh { until } => {
                let asking = self.request_task(number, A2aRequest::Get { task: &id, wants_history: false });
                self.driver
                    .while_needed(tokio::time::timeout(within(until), asking))
                    .await?
                    .map(|it| it.unwrap_or_else(late))
            }
            TaskOp::Follow { until } => self
                .driver
                .while_needed(tokio::time::timeout(within(until), self.follow(number, &id)))
                .await?
                .and_then(Result::ok),
        };
        match asked.transpose()? {
            None | Some(Ok(_)) => Ok(()),
            Some(Err(RequestError { is_not_found: true, cause })) if now.since(named) < REPLICATION_GRACE => {
                self.driver.record_task_step(&id, TaskStep::Missed { reason: cause.text.into(), again_ms: Some(0) })
            }
            Some(Err(RequestError { is_not_found: true, .. })) => {
                self.driver.record_task_step(&id, TaskStep::Forgotten)
            }
            Some(Err(RequestError { cause, .. })) => self.driver.record_task_miss(&id, &cause),
        }
    }

    /// Fetches a task whose stream ended well with nothing to show, since some agents only store what they make.
    pub(super) async fn fetch_missing_artifacts(&self) -> Result<(), journal::Error> {
        let is_streamed =
            |task: &Task| task.phase == TaskPhase::Completed && task.chunks.last().is_some_and(|it| !it.is_whole);
        let number = self.driver.call().tasks().iter().position(is_streamed);
        // A guard's client gets the stream as it was.
        let Some(number) = number.filter(|_| self.driver.call().client_requests().is_empty()) else {
            return Ok(());
        };
        let answer = self.driver.recorder.session().answer(&self.driver.call())?;
        let is_bare = |it: Value| task::artifacts(&it).is_empty() && task::status_text(&it).is_empty();
        if !answer.and_then(|answer| answer.a2a_result()).is_some_and(is_bare) {
            return Ok(());
        }
        let id = self.driver.task(number, |task| task.id.clone());
        let asking = self.request_task(number, A2aRequest::Get { task: &id, wants_history: false });
        tokio::time::timeout(ARTIFACT_FETCH_TIMEOUT, asking).await.map_or(Ok(()), |asked| asked.map(drop))
    }

    /// Makes a request whose answer is the task, which the fold then has.
    async fn request_task(&self, number: usize, ask: A2aRequest<'_>) -> TaskResult {
        let ((agent, terms), heard) = match self.connect_peer().await {
            Ok(met) => (met, self.driver.task(number, |task| task.last_update)),
            Err(cause) => return Ok(Err(cause.into())),
        };
        let asked = agent.request(&terms, ask, self.driver.id, self.read_timeout()).await?;
        Ok(asked.and_then(|result| match self.driver.task(number, |task| task.last_update > heard) {
            true => Ok(result),
            false => Err(Cause::transient("the agent's answer is not that task").into()),
        }))
    }

    /// Listens to a task's stream for as long as that speaks, and otherwise asks. A subscription opens
    /// with the task as it stands, which replaces what was had of it, so no chunk is lost or doubled.
    async fn follow(&self, number: usize, id: &TaskId) -> TaskResult {
        let (agent, terms) = match self.connect_peer().await {
            Ok(met) => met,
            Err(cause) => return Ok(Err(cause.into())),
        };
        let ticket = self
            .driver
            .task(number, |task| task.attempt)
            .map(|attempt| AttemptRef { call: self.driver.index, attempt });
        let sent = ticket.and_then(|ticket| agent.sends.borrow().get(&ticket).cloned());
        let (mut subscription, mut subscribed_at) = (None::<ExchangeGuard>, None);
        let (mut pause, mut silence) = (POLL_PAUSE.0, STREAM_SILENCE.0);
        let (mut understood, mut pushes) = (self.driver.recorder.now().steady, 0);
        loop {
            let stream = subscription.as_ref().map(|it| &it.0).or(sent.as_ref()).filter(|it| it.is_listening());
            if let Some(stream) = stream {
                self.listen(number, stream, silence).await?;
                silence = (silence * 2).min(STREAM_SILENCE.1);
            }
            let is_listening = stream.is_some_and(|it| it.is_listening());
            // A subscription that is refused, as it is once the task has ended, tells nothing.
            // An agent with only 0.3 is polled: subscribing makes the Python SDK 0.3 store each chunk twice.
            // A guard polls too, because a subscription may repeat a chunk, and that cannot be taken back.
            let may_subscribe = terms.streams
                && terms.is_list_offered
                && !agent.is_borrowed
                && !id.as_str().contains(mask::PREFIX)
                && (subscribed_at.is_none() || self.driver.task(number, |task| task.last_update > subscribed_at));
            if !is_listening {
                let until = |pause: Duration| {
                    let due = self.driver.task(number, |task| task.last_update.map(|heard| heard + pause));
                    due.map_or(Duration::ZERO, |due| due.since(self.driver.recorder.now().steady))
                };
                tokio::time::sleep(until(POLL_PAUSE.0)).await;
                let is_pushed = |session: &Session| session.state.push_count(self.driver.index) > pushes;
                tokio::time::timeout(until(pause), self.driver.recorder.until(is_pushed)).await.unwrap_or(Ok(()))?;
                let is_ending = self.driver.recorder.session().state.has_pushed_end(self.driver.index);
                pause = (pause * 3 / 2).min(if pushes > 0 && !is_ending { PUSHED_POLL_PAUSE } else { POLL_PAUSE.1 });
            }
            pushes = self.driver.recorder.session().state.push_count(self.driver.index);
            let now = self.driver.recorder.now().steady;
            match self
                .request_task(number, A2aRequest::Get { task: id, wants_history: false })
                .await?
                .map(|it| unknown_state(&it))
            {
                Err(trouble) => return Ok(Err(trouble)),
                Ok(None) => understood = now,
                // It would be taken for working, and be waited for without end.
                Ok(Some(state)) if self.driver.rules.rules.timeout.is_some_and(|it| now.since(understood) >= it) => {
                    let protocol = if agent.options.acp.is_some() { "ACP" } else { "A2A" };
                    return Ok(Err(Cause::permanent(format!(
                        "its state is {state}, which says nothing in {protocol}"
                    ))
                    .into()));
                }
                Ok(Some(_)) => {}
            }
            if let Some(cause) = self.why_stop_waiting(number, now) {
                return Ok(Err(cause.into()));
            }
            if !is_listening && self.driver.task(number, |task| task.phase == TaskPhase::Working) {
                subscription = may_subscribe.then(|| self.subscribe(&agent, &terms, id)).transpose()?;
                subscribed_at = Some(if may_subscribe { self.driver.recorder.now().steady } else { Time(i64::MAX) });
            }
        }
    }

    /// Why a task is waited for no longer, if it still claims to work `timeout` after its stream ended with an error.
    fn why_stop_waiting(&self, number: usize, now: Time) -> Option<Box<Cause>> {
        let (raised_at, error) =
            self.driver.task(number, |task| task.stream_error.clone().filter(|_| task.phase == TaskPhase::Working))?;
        // A later `attach` waits for as long as the operator likes.
        let is_this_orders = self.driver.call().engine_run.as_ref()?.started <= raised_at;
        (is_this_orders && now.since(raised_at) >= self.driver.rules.rules.timeout?)
            .then(|| Cause::permanent(format!("it has not ended since {error}")))
    }

    fn subscribe(&self, agent: &A2aClient, terms: &Negotiated, id: &TaskId) -> Result<ExchangeGuard, journal::Error> {
        let outgoing = A2aRequest::Subscribe(id).encode(&terms.interface, agent.last_exchange.get() + 1);
        agent.start(outgoing, terms.key_place.as_ref(), Some(self.driver.id), Effect::Read).map(ExchangeGuard)
    }

    /// Waits until a stream has ended, or nothing has been heard of its task for so long.
    async fn listen(&self, number: usize, stream: &A2aExchange, silence: Duration) -> Result<(), journal::Error> {
        let began = self.driver.recorder.now().steady;
        loop {
            self.driver.recorder.check()?;
            let due = self.driver.task(number, |task| task.last_update).unwrap_or(began).max(began) + silence;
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
    let is_at_rest = task::phase_of(&serde_json::json!({"status": status})) != TaskPhase::Working;
    (!is_working && !is_at_rest).then(|| excerpt(&state))
}
