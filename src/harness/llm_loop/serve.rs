//! Gives each tool call of a turn a result or an explicit error, and never nothing.

use futures_util::future::try_join_all;
use serde_json::Value;

use super::live::LiveConversation;
use super::messages;
use super::other_sessions::OtherSessions;
use super::rejection::Rejection;
use super::retry_match::{Matched, Request, RetryMatcher};
use super::tools::{Builtin, RemoteTool, Target, ToolRegistry};
use crate::engine::guard::{self, GuardCommand, GuardResponse, SendOptions, Timeouts};
use crate::engine::{CallId, CallIndex, StopReason};
use crate::journal::{CallOnly, ClientRequestRecord, ClientRequestStep, ConversationStep, Event, ToolCall, ToolOutput};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::llm::{self, FinishReason};
use crate::protocol::mcp::key;
use crate::runtime::{self, Error, MessageBuilder, Runtime, breakpoints, resume_call};
use crate::secrets::mask;
use crate::util::json::Object;
use crate::util::text::nearest;

enum ToolJob<'a> {
    /// The output is ready, and only has to be recorded.
    Respond(ToolOutput),
    Drive {
        request: Box<Request<'a>>,
        call_index: CallIndex,
        request_index: usize,
    },
    Builtin {
        call: CallId,
        tool: Builtin,
    },
}

/// Serves the latest turn's tool calls, of which the first `allowed` may run. They begin in the
/// model's order, and run side by side.
pub async fn serve_turn(
    live: &mut LiveConversation,
    runtime: &Runtime,
    tools: &ToolRegistry,
    turn: CallId,
    allowed: usize,
) -> Result<(), Error> {
    let Some(latest) = live.conversation.turns().next_back() else { return Ok(()) };
    let finish = latest.reply.finish;
    let calls: Vec<_> = latest.reply.tool_calls().cloned().collect();
    let mut jobs = Vec::new();
    for (index, asked) in calls.iter().enumerate() {
        let server = ToolServer { live, runtime };
        let job = match server.why_not_run(finish, index, allowed) {
            Some(problem) => Err(problem),
            None => server.start_job(tools, turn, index, asked).await?,
        };
        match job.unwrap_or_else(|problem| ToolJob::Respond(messages::rejected(&problem))) {
            ToolJob::Respond(output) => live.record(ConversationStep::ToolResult { index, output })?,
            job => jobs.push((index, job)),
        }
        // The next tool call may repeat this one, and has to see it.
        live.refresh()?;
    }
    let server = ToolServer { live, runtime };
    try_join_all(jobs.into_iter().map(|(index, job)| server.finish_job(index, job))).await.map(drop)
}

/// Starts and finishes one tool call at a time.
struct ToolServer<'a> {
    live: &'a LiveConversation,
    runtime: &'a Runtime,
}

impl ToolServer<'_> {
    fn matcher(&self) -> RetryMatcher<'_> {
        RetryMatcher { live: self.live }
    }

    /// Why the tool call at `index` in a reply must not run, whatever it asks for.
    fn why_not_run(&self, finish: Option<FinishReason>, index: usize, allowed: usize) -> Option<Rejection> {
        if finish == Some(FinishReason::Length) {
            return Some(Rejection::ReplyCutOff);
        }
        if finish == Some(FinishReason::Refusal) {
            return Some(Rejection::ReplyStopped);
        }
        if index >= allowed {
            return Some(Rejection::CallLimit(self.live.setup.model.max_calls));
        }
        if self.live.group.stop_reason().is_some() {
            return Some(Rejection::Halted);
        }
        None
    }

    /// Starts a tool call, or says why it cannot start.
    async fn start_job<'a>(
        &self,
        tools: &'a ToolRegistry,
        turn: CallId,
        index: usize,
        asked: &ToolCall,
    ) -> Result<Result<ToolJob<'a>, Rejection>, Error> {
        let Some((spec, target)) = tools.find(&asked.name) else {
            let near = nearest(&asked.name, tools.specs.iter().map(|spec| spec.name.as_str())).unwrap_or_default();
            return Ok(Err(Rejection::UnknownTool { name: asked.name.clone(), nearest: near.into() }));
        };
        let arguments = match llm::arguments_of(asked) {
            Ok(arguments) => spec.restore(arguments),
            Err(cause) => {
                return Ok(Err(Rejection::UnreadableArguments {
                    arguments: asked.arguments.clone(),
                    cause: cause.into(),
                }));
            }
        };
        let request = match target {
            Target::Peer(remote) => self.request(remote, turn, arguments),
            Target::Builtin(tool) => {
                return Ok(self.named_call(&arguments).map(|call| ToolJob::Builtin { call, tool: *tool }));
            }
        };
        let request = match request {
            Ok(request) => Box::new(request),
            Err(problem) => return Ok(Err(problem)),
        };
        Ok(match self.matcher().match_request(self.runtime, &request, index).await {
            Ok(Matched::Attached { call_index, request_index }) => {
                Ok(ToolJob::Drive { request, call_index, request_index })
            }
            Ok(Matched::Answered(output)) => Ok(ToolJob::Respond(output)),
            Err(error) => {
                self.live.recorder().check()?;
                Err(Rejection::NotCompared(error))
            }
        })
    }

    fn request<'a>(&self, remote: &'a RemoteTool, turn: CallId, mut given: Object) -> Result<Request<'a>, Rejection> {
        if remote.is_a2a() {
            // LLMs fill in every argument, with a null or an empty string where they mean none.
            given.retain(|_, value| !value.is_null() && value != "");
            if given.contains_key("file") {
                return Err(Rejection::FileInMessage);
            }
            let builder: MessageBuilder = serde_json::from_value(given.into()).map_err(Rejection::NotAMessage)?;
            given = builder.into_message().map_err(|error| Rejection::Unsendable(error.into()))?;
        }
        let arguments = Value::from(given);
        runtime::check_arguments(&arguments).map_err(|error| Rejection::Unsendable(error.into()))?;
        // The LLM is shown masks in place of credentials, and may take one for the value.
        if mask::quotes_known_mask(&arguments.to_string()) {
            return Err(Rejection::MaskedSecret);
        }
        // An LLM makes up a new key for a retry, and an old one for a new write. The peer gets ours.
        let key_path = remote.key_path(&arguments);
        let made_up_key =
            key::get(&arguments, &key_path).filter(|key| !key.is_empty()).map(|key| (key_path.clone(), key.into()));
        Request::new(remote, turn, key::without(arguments, &key_path), made_up_key)
            .map_err(|error| Rejection::Unsendable(error.into()))
    }

    /// The call that one of our own tools is asked about. An LLM sees only those of its conversation.
    fn named_call(&self, arguments: &Object) -> Result<CallId, Rejection> {
        let name = arguments.get("call").and_then(Value::as_str).unwrap_or_default().trim();
        let uses = || {
            self.live
                .conversation
                .turns()
                .flat_map(|turn| &turn.tool_uses)
                .filter_map(|tool_use| Some((tool_use, tool_use.served_by?.call)))
        };
        let named =
            uses().rfind(|(tool_use, call)| !name.is_empty() && (call.as_str() == name || tool_use.request.id == name));
        named.map(|(_, call)| call).ok_or_else(|| {
            let latest = uses().rev().take(5).map(|(tool_use, call)| format!("{call} ({})", tool_use.request.name));
            let latest = Some(latest.collect::<Vec<String>>().join(", ")).filter(|list| !list.is_empty());
            Rejection::UnknownCall { latest: latest.unwrap_or_else(|| "none".into()) }
        })
    }

    async fn finish_job(&self, index: usize, job: ToolJob<'_>) -> Result<(), Error> {
        let (request, call_index, request_index) = match job {
            ToolJob::Drive { request, call_index, request_index } => (request, call_index, request_index),
            ToolJob::Respond(output) => return Ok(self.live.record(ConversationStep::ToolResult { index, output })?),
            ToolJob::Builtin { call, tool } => {
                let output = OtherSessions { live: self.live }.serve_builtin(self.runtime, call, tool).await;
                return Ok(self.live.record(ConversationStep::ToolResult { index, output })?);
            }
        };
        let recorder = self.live.recorder();
        let call = recorder.call(call_index).id;
        let step = |step: ClientRequestStep| {
            recorder.record(Event::Visit(ClientRequestRecord { call, visit: request_index, step })).map(drop)
        };
        let response_kind = self.await_response(&request, call_index, request_index).await?;
        // An edit that was made for an earlier request is not for this one.
        let pauses = recorder.call(call_index).pauses().len();
        let edit = if response_kind == GuardResponse::AlreadyRan {
            None
        } else {
            breakpoints::review_result(recorder, call_index).await?
        };
        let edit = if recorder.call(call_index).pauses().len() > pauses { edit } else { None };

        let max_bytes = self.live.setup.model.max_result_bytes;
        let output = match edit {
            Some(answer) => messages::edited(&answer, response_kind, max_bytes),
            None => {
                messages::outcome(&recorder.session(), &recorder.call(call_index), response_kind, &request, max_bytes)?
            }
        };
        step(ClientRequestStep::Told(response_kind))?;
        self.live.record(ConversationStep::ToolResult { index, output })?;
        Ok(step(ClientRequestStep::Delivered)?)
    }

    /// Executes the guard's commands until there is a response for the LLM.
    async fn await_response(
        &self,
        request: &Request<'_>,
        call_index: CallIndex,
        request_index: usize,
    ) -> Result<GuardResponse, Error> {
        let recorder = self.live.recorder();
        let RemoteTool { connection, rules, .. } = request.remote;
        let call = recorder.call(call_index).id;
        let budget = rules.rules.budget.into_iter().chain(self.live.group.remaining()).min();
        let timeouts = Timeouts { budget, timeout: rules.rules.timeout, retry_wait: None };
        let sender = SendOptions { returns_immediately: false };
        loop {
            recorder.check()?;
            let now = recorder.now().steady;
            let is_halted = self.live.group.stop_reason().is_some();
            let next = {
                let call = recorder.call(call_index);
                let by_task =
                    if request.remote.is_a2a() { guard::next_by_task(&call, request_index, sender) } else { None };
                by_task.or_else(|| guard::next(&call, request_index, timeouts, now))
            };
            match next {
                Some(GuardCommand::Respond(response_kind)) => return Ok(response_kind),
                None => return Ok(messages::response_when_idle(&recorder.call(call_index))),
                Some(_) if is_halted && !recorder.call(call_index).has_active_run() => {
                    return Ok(messages::response_when_idle(&recorder.call(call_index)));
                }
                Some(GuardCommand::StartRun(goal)) => {
                    resume_call(connection, call_index, goal, self.matcher().call_spec(request))?;
                    recorder.record(Event::Visit(ClientRequestRecord {
                        call,
                        visit: request_index,
                        step: ClientRequestStep::Ordered,
                    }))?;
                }
                Some(GuardCommand::Cancel { attempt, why }) => {
                    connection.abandon(AttemptRef { call: call_index, attempt }, why)?;
                    if recorder.call(call_index).open_attempt() == Some(attempt) {
                        return Ok(GuardResponse::Unknown);
                    }
                }
                // A retry's call may be under an earlier group, which cancelling this one does not reach.
                Some(_)
                    if self.live.group.stop_reason() == Some(StopReason::Cancelled)
                        && !recorder.call(call_index).is_halting() =>
                {
                    recorder.record(Event::Cancel(CallOnly { call }))?;
                }
                Some(GuardCommand::Wait { until }) => recorder.changed(until).await,
            }
        }
    }
}
