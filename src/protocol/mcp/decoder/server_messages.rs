//! The requests and notifications that a server sends.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Decoder, Signal, TaskEvent, Update};
use crate::engine::{CallEvent, CallIndex, Cause, MessageRef, Outcome, Question, QuestionChannel, TaskId};
use crate::journal::ExchangeId;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::elicitation::InputRequest;
use crate::protocol::mcp::pending::{Id, Kind, Request};
use crate::protocol::mcp::server::MODERN;
use crate::protocol::mcp::task::{Op, Status};
use crate::protocol::mcp::{CANCELLED, PROGRESS, ParsedRequest};
use crate::util::text::excerpt;

/// The most questions that a server may have open at once. Any more are turned down unseen.
const MAX_SERVER_REQUESTS: usize = 1_024;

impl Decoder {
    pub(super) fn handle_request(
        &mut self,
        message: &Message<'_>,
        method: &str,
        id: &RawValue,
        exchange: Option<ExchangeId>,
        source: MessageRef,
    ) {
        if method != "ping" {
            self.mark_possible_askers(exchange);
        }
        let carrier = exchange.and_then(|exchange| self.exchanges.get(&exchange));
        let is_modern_http = carrier.is_some_and(|carrier| carrier.http.is_modern);
        if is_modern_http || (exchange.is_none() && self.revision.as_deref() == Some(MODERN)) {
            return self.report_violation(
                exchange,
                format!("it sent the request {}, and {MODERN} allows none", excerpt(method)),
            );
        }
        let question = self.open_question(message, method, id, exchange, source);
        self.signals.push(Signal::ServerRequest { id: id.to_owned(), method: method.into(), question });
    }

    /// Opens the question that a request puts to the operator, if it has one and is within the limits.
    /// Returns it with the call or the task that it is for.
    fn open_question(
        &mut self,
        message: &Message<'_>,
        method: &str,
        id: &RawValue,
        exchange: Option<ExchangeId>,
        source: MessageRef,
    ) -> Option<(Box<Question>, Option<CallIndex>, Option<TaskId>)> {
        let params: Value = message.params();
        let request = InputRequest::parse(method, &params);
        if matches!(request, InputRequest::Other(_)) || self.server_requests.len() >= MAX_SERVER_REQUESTS {
            return None;
        }
        let summary = request.summary()?;
        let related = params["_meta"]["io.modelcontextprotocol/related-task"]["taskId"].as_str().map(TaskId::from);
        let (call, task) = self.likely_asker(exchange);
        self.server_requests.push((self.session(exchange).map(Into::into), Id::of(id), source));
        Some((Question::new(QuestionChannel::Request, source, Some(summary.into())), call, related.or(task)))
    }

    /// Marks the work that a server's request can have come from: that of its own stream, or else all in its session.
    fn mark_possible_askers(&mut self, exchange: Option<ExchangeId>) {
        let is_on_stream = exchange.is_some_and(|exchange| !self.open_on(exchange).is_empty());
        let session: Option<Box<str>> = self.session(exchange).map(Into::into);
        for (key, request) in self.pending.open.iter_mut().filter(|(_, request)| request.kind == Kind::Work) {
            request.context.may_have_asked |= if is_on_stream { key.0 == exchange } else { request.session == session };
        }
    }

    /// The call or the task that a question is for. Unless the question came on a request's own stream, nothing says
    /// which, and the latest is assumed.
    fn likely_asker(&self, exchange: Option<ExchangeId>) -> (Option<CallIndex>, Option<TaskId>) {
        let session = self.session(exchange);
        let candidates = self.pending.open.iter().filter(|(_, request)| {
            request.session.as_deref() == session && matches!(request.kind, Kind::Work | Kind::Task(Op::Result, _))
        });
        match candidates.max_by_key(|(key, request)| (key.0 == exchange, request.attempt)).map(|(_, request)| request) {
            Some(Request { kind: Kind::Task(_, task), .. }) => (None, Some(task.clone())),
            request => (request.map(|request| request.attempt.call), None),
        }
    }

    pub(super) fn close_server_request(&mut self, session: Option<&str>, id: &Id, is_answer: bool) {
        let settled = self
            .server_requests
            .extract_if(.., |(own_session, own_id, _)| own_session.as_deref() == session && own_id == id);
        self.signals.extend(settled.map(|(.., source)| Signal::ServerRequestClosed(source, is_answer)));
    }

    pub(super) fn withdraw_server_requests(&mut self, is_over: impl Fn(Option<&str>) -> bool) {
        let withdrawn = self.server_requests.extract_if(.., |(session, ..)| is_over(session.as_deref()));
        self.signals.extend(withdrawn.map(|(.., source)| Signal::ServerRequestClosed(source, false)));
    }

    pub(super) fn handle_notification(
        &mut self,
        message: &Message<'_>,
        method: &str,
        exchange: Option<ExchangeId>,
        reply: MessageRef,
    ) {
        let params = || message.params_value().unwrap_or_default();
        let signal = match method {
            PROGRESS => return self.handle_progress(message, exchange),
            CANCELLED => return self.handle_cancellation(message, exchange),
            "notifications/tools/list_changed" => {
                self.listed.clear();
                Some(Signal::ToolsChanged)
            }
            "notifications/resources/list_changed" | "notifications/prompts/list_changed" => {
                Some(Signal::ResourcesOrPromptsChanged)
            }
            "notifications/resources/updated" => {
                params()["uri"].as_str().map(|uri| Signal::Updated(Update::Resource(uri.to_owned())))
            }
            "notifications/subscriptions/acknowledged" => {
                let count = params()["notifications"]["resourceSubscriptions"].as_array().map_or(0, Vec::len);
                Some(Signal::Updated(Update::Acknowledged(count)))
            }
            "notifications/tasks/status" | "notifications/tasks" => {
                let status = message.params.and_then(|params| Status::parse(params.get()));
                status.map(|status| Signal::Task(status.id.clone(), TaskEvent::Status(status).into(), None, reply))
            }
            _ => None,
        };
        if let Some(signal) = signal {
            self.signals.push(signal);
        }
    }

    /// A server can take back a request of its own, or end a subscription of ours.
    fn handle_cancellation(&mut self, message: &Message<'_>, exchange: Option<ExchangeId>) {
        let Some(id) = ParsedRequest::new(message).cancels().map(|(id, _)| Id::of(id)) else { return };
        let session: Option<Box<str>> = self.session(exchange).map(Into::into);
        self.close_server_request(session.as_deref(), &id, false);
        let key = (exchange, id);
        if let Some(&Request { attempt, kind: Kind::Listen, .. }) = self.pending.open.get(&key) {
            self.pending.settle(key);
            self.conclude(attempt, Outcome::Lost(Cause::transient("the server ended the subscription")));
        }
    }

    fn handle_progress(&mut self, message: &Message<'_>, exchange: Option<ExchangeId>) {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Params<'a> {
            #[serde(borrow)]
            progress_token: Option<&'a RawValue>,
            progress: Option<f64>,
            total: Option<f64>,
        }
        let params: Params = message.params();
        let Some(token) = params.progress_token.map(Id::of) else { return };
        let has_token = |request: &Request| request.token.as_ref().is_some_and(|own| own.untyped() == token.untyped());
        // A request on the same exchange, or whose id is its token, is found without a search.
        let near = exchange.map(|exchange| self.open_on(exchange)).unwrap_or_default().into_iter().map(|(key, _)| key);
        let mut near = near.chain([(exchange, token.clone())]);
        let key = near.find(|key| self.pending.open.get(key).is_some_and(has_token));
        let key = key.or_else(|| self.pending.only(self.session(exchange), |_, request| has_token(request)));
        if let Some(attempt) = key.and_then(|key| self.pending.attempt(&key)) {
            let fraction = params.progress.zip(params.total.filter(|total| *total > 0.0));
            let fraction = fraction.map(|(progress, total)| (progress / total).clamp(0.0, 1.0) as f32);
            self.emit(attempt, CallEvent::Progressed { attempt: attempt.attempt, fraction });
        }
    }
}
