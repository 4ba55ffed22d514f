//! Gives each tool call of a turn a result or an explicit error, and never nothing.

use futures_util::future::try_join_all;
use serde_json::Value;

use super::retry_match::{Matched, Request};
use super::tools::{RemoteTool, Target, ToolRegistry};
use super::{LlmLoop, messages};
use crate::engine::guard::{self, GuardCommand, GuardResponse, SendOptions, Timeouts};
use crate::engine::{CallId, StopReason};
use crate::journal::{CallOnly, ClientRequestRecord, ClientRequestStep, ConversationStep, Event, ToolCall, ToolOutput};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::llm::{self, FinishReason};
use crate::protocol::mcp::key;
use crate::runtime::{self, CallDriver, Error, MessageBuilder, Runtime};
use crate::secrets::mask;
use crate::util::json::Object;
use crate::util::text::{excerpt, nearest, plural};

enum ToolJob<'a> {
    /// There is nothing left to do but say this.
    Respond(ToolOutput),
    Drive {
        request: Box<Request<'a>>,
        number: usize,
        visit: usize,
    },
    Builtin {
        call: CallId,
        verifies: bool,
    },
}

impl LlmLoop {
    /// Serves the latest turn's tool calls, of which so many are `allowed`. They begin in the
    /// model's order, and run side by side.
    pub(super) async fn serve(
        &mut self,
        desk: &Runtime,
        tools: &ToolRegistry,
        turn: CallId,
        allowed: usize,
    ) -> Result<(), Error> {
        let Some(latest) = self.conversation.turns().next_back() else { return Ok(()) };
        let (finish, calls) = (latest.reply.finish, Vec::from_iter(latest.reply.tool_calls().cloned()));
        let mut errands = Vec::new();
        for (index, asked) in calls.iter().enumerate() {
            let limit = plural(self.setup.model.max_calls, "tool call");
            let errand = match finish {
                Some(FinishReason::Length) => {
                    Err("your reply was cut off before its end; make shorter calls, or fewer".into())
                }
                Some(FinishReason::Refusal) => Err("your reply was stopped before its end".into()),
                _ if index >= allowed => Err(format!("the limit of {limit} is reached; answer with what you have")),
                _ if self.scope.stop_reason().is_some() => {
                    Err("the conversation was cancelled or ran out of time".into())
                }
                _ => self.start_job(desk, tools, turn, index, asked).await?,
            };
            match errand.unwrap_or_else(|problem| ToolJob::Respond(messages::rejected(&problem))) {
                ToolJob::Respond(told) => self.record(ConversationStep::Told { index, told })?,
                errand => errands.push((index, errand)),
            }
            self.refresh()?;
        }
        try_join_all(errands.into_iter().map(|(index, errand)| self.finish_job(desk, index, errand))).await.map(drop)
    }

    /// Sets a tool call going, or says why it cannot be.
    async fn start_job<'a>(
        &self,
        desk: &Runtime,
        tools: &'a ToolRegistry,
        turn: CallId,
        index: usize,
        asked: &ToolCall,
    ) -> Result<Result<ToolJob<'a>, String>, Error> {
        let Some((offer, target)) = tools.find(&asked.name) else {
            let near = nearest(&asked.name, tools.offers.iter().map(|offer| offer.name.as_str())).unwrap_or_default();
            return Ok(Err(format!("there is no tool named `{}`; the nearest is `{near}`", excerpt(&asked.name))));
        };
        let arguments = match llm::arguments_of(asked) {
            Ok(arguments) => offer.restore(arguments),
            Err(problem) => return Ok(Err(format!("its arguments {problem}: {}", excerpt(&asked.arguments)))),
        };
        let request = match target {
            Target::Peer(remote) => self.request(remote, turn, arguments),
            own => {
                let verifies = matches!(own, Target::Verify);
                return Ok(self.named_call(&arguments).map(|call| ToolJob::Builtin { call, verifies }));
            }
        };
        let request = match request {
            Ok(request) => Box::new(request),
            Err(problem) => return Ok(Err(problem)),
        };
        Ok(match self.match_request(desk, &request, index).await {
            Ok(Matched::Attached { number, visit }) => Ok(ToolJob::Drive { request, number, visit }),
            Ok(Matched::Answered(told)) => Ok(ToolJob::Respond(told)),
            Err(error) => {
                self.recorder().check()?;
                Err(format!("it could not be compared with earlier writes: {}", excerpt(&error.to_string())))
            }
        })
    }

    fn request<'a>(&self, remote: &'a RemoteTool, turn: CallId, mut given: Object) -> Result<Request<'a>, String> {
        if remote.is_a2a() {
            // Models fill in every argument, with a null or an empty string where they mean none.
            given.retain(|_, value| !value.is_null() && value != "");
            if given.contains_key("file") {
                return Err("a message takes `text`, `data`, `task` and `context`, and no `file`".into());
            }
            let draft: MessageBuilder =
                serde_json::from_value(given.into()).map_err(|error| format!("it does not fit: {error}"))?;
            given = draft.into_message()?;
        }
        let arguments = Value::from(given);
        runtime::check_arguments(&arguments)?;
        // The model is shown masks in place of credentials, and may take one for the value.
        if mask::quotes_known_mask(&arguments.to_string()) {
            return Err("its arguments hold the mask of a secret, whose value you do not have".into());
        }
        // A model makes up a new key for a retry, and an old one for a new write. The peer gets ours.
        let slot = remote.key_path(&arguments);
        let made_up_key =
            key::get(&arguments, &slot).filter(|key| !key.is_empty()).map(|key| (slot.clone(), key.into()));
        Request::new(remote, turn, key::without(arguments, &slot), made_up_key).map_err(|error| error.to_string())
    }

    /// The call that one of our own tools is asked about. A model sees only those of its conversation.
    fn named_call(&self, arguments: &Object) -> Result<CallId, String> {
        let name = arguments.get("call").and_then(Value::as_str).unwrap_or_default().trim();
        let uses = || {
            self.conversation.turns().flat_map(|turn| &turn.tool_uses).filter_map(|it| Some((it, it.served_by?.call)))
        };
        let named = uses().rfind(|(it, call)| !name.is_empty() && (call.as_str() == name || it.request.id == name));
        named.map(|(_, call)| call).ok_or_else(|| {
            let latest = uses().rev().take(5).map(|(it, call)| format!("{call} ({})", it.request.name));
            let latest = Some(latest.collect::<Vec<String>>().join(", ")).filter(|list| !list.is_empty());
            format!(
                "`call` must be the id of a call in this conversation, whose latest are: {}",
                latest.as_deref().unwrap_or("none")
            )
        })
    }

    async fn finish_job(&self, desk: &Runtime, index: usize, errand: ToolJob<'_>) -> Result<(), Error> {
        let (request, number, visit) = match errand {
            ToolJob::Drive { request, number, visit } => (request, number, visit),
            ToolJob::Respond(told) => return Ok(self.record(ConversationStep::Told { index, told })?),
            ToolJob::Builtin { call, verifies } => {
                let told = self.serve_builtin(desk, call, verifies).await;
                return Ok(self.record(ConversationStep::Told { index, told })?);
            }
        };
        let (recorder, call) = (self.recorder(), self.recorder().call(number).id);
        let step = |step: ClientRequestStep| {
            recorder.record(Event::Visit(ClientRequestRecord { call, visit, step })).map(drop)
        };
        let telling = self.await_response(&request, number, visit).await?;
        // An edit that was made for an earlier request is not for this one.
        let pauses = recorder.call(number).pauses().len();
        let edit = if telling == GuardResponse::AlreadyRan { None } else { recorder.review_result(number).await? };
        let edit = edit.filter(|_| recorder.call(number).pauses().len() > pauses);

        let max_bytes = self.setup.model.max_result_bytes;
        let told = match edit {
            Some(answer) => messages::edited(&answer, telling, max_bytes),
            None => messages::outcome(&recorder.session(), &recorder.call(number), telling, &request, max_bytes)?,
        };
        step(ClientRequestStep::Told(telling))?;
        self.record(ConversationStep::Told { index, told })?;
        Ok(step(ClientRequestStep::Delivered)?)
    }

    /// Does as the guard says until there is something to tell the model.
    async fn await_response(&self, request: &Request<'_>, number: usize, visit: usize) -> Result<GuardResponse, Error> {
        let (recorder, RemoteTool { connection, rules, .. }) = (self.recorder(), request.remote);
        let call = recorder.call(number).id;
        let budget = rules.rules.budget.into_iter().chain(self.scope.remaining()).min();
        let patience = Timeouts { budget, timeout: rules.rules.timeout };
        let sender = SendOptions { returns_immediately: false, has_same_key: false };
        loop {
            recorder.check()?;
            let (now, is_halted) = (recorder.now().steady, self.scope.stop_reason().is_some());
            let next = {
                let call = recorder.call(number);
                let by_task = request.remote.is_a2a().then(|| guard::next_by_task(&call, visit, sender));
                by_task.flatten().or_else(|| guard::next(&call, visit, patience, now))
            };
            match next {
                Some(GuardCommand::Respond(telling)) => return Ok(telling),
                None => return Ok(messages::response_when_idle(&recorder.call(number))),
                Some(_) if is_halted && !recorder.call(number).has_active_run() => {
                    return Ok(messages::response_when_idle(&recorder.call(number)));
                }
                Some(GuardCommand::StartRun(goal)) => {
                    CallDriver::resume(connection, number, goal, self.call_spec(request))?;
                    recorder.record(Event::Visit(ClientRequestRecord {
                        call,
                        visit,
                        step: ClientRequestStep::Ordered,
                    }))?;
                }
                Some(GuardCommand::Cancel { attempt, why }) => {
                    connection.abandon(AttemptRef { call: number, attempt }, why)?;
                    if recorder.call(number).open_attempt() == Some(attempt) {
                        return Ok(GuardResponse::Unknown);
                    }
                }
                // A retry's call may be under an earlier scope, which cancelling this one does not reach.
                Some(_)
                    if self.scope.stop_reason() == Some(StopReason::Cancelled)
                        && !recorder.call(number).is_halting() =>
                {
                    recorder.record(Event::Cancel(CallOnly { call }))?;
                }
                Some(GuardCommand::Wait { until }) => recorder.changed(until).await,
            }
        }
    }
}
