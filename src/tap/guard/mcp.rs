//! Takes a client's MCP tool call through the engine, and composes its result.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::Guard;
use super::elicitation::{Asked, Asker, RoundAnswer};
use super::refusal::Refusal;
use super::request::{GuardedRequest, RequestKind};
use super::tools::is_unrestricted_read;
use super::write::Handled;
use crate::config::ToolRules;
use crate::engine::guard::GuardResponse;
use crate::engine::{Approval, CallIndex, Claims};
use crate::journal::Event;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::request::Template;
use crate::protocol::mcp::{ParsedRequest, ProtocolGeneration, Server, Tool};
use crate::protocol::wire_message::WireMessage;
use crate::runtime::{CallSpec, Connection, Error, Link, OwnIds};
use crate::secrets::mask::{self, Reveal};
use crate::session::Answer;
use crate::tap::cancellation::CancelPolicy;
use crate::tap::pending::PendingRequest;
use crate::tap::reply::{self, Reply, RequestInfo};
use crate::tap::session::TapSession;
use crate::util::json::{check_token_limit, parse_object};

/// The connection to the server for one request.
pub struct Upstream {
    pub connection: Rc<Connection>,
    pub link: Rc<Link>,
    /// The HTTP headers that belong to this request alone.
    pub headers: Vec<(String, String)>,
}

pub enum Served {
    /// The request is a read, and goes on as it is.
    Forward,
    /// The client is no longer waiting.
    Gone,
    /// Call [`Guard::delivered`] once it is known whether this has gone out.
    Answer { reply: Reply, response_kind: GuardResponse },
}

/// One `tools/call` that is not known to be a read.
pub struct GuardedToolCall<'a> {
    guard: &'a Guard,
    ids: &'a Arc<OwnIds>,
    text: &'a str,
    pending: &'a Rc<PendingRequest>,
}

impl<'a> GuardedToolCall<'a> {
    /// `pending` must have been added to the guard's pending requests.
    pub fn new(
        guard: &'a Guard,
        ids: &'a Arc<OwnIds>,
        text: &'a str,
        pending: &'a Rc<PendingRequest>,
    ) -> GuardedToolCall<'a> {
        GuardedToolCall { guard, ids, text, pending }
    }

    /// Serves the call. Without `has_room` among the pending requests, only a read goes through.
    pub async fn serve(self, upstream: Result<Upstream, Error>, has_room: bool) -> Served {
        let GuardedToolCall { guard, text, pending, .. } = self;
        let messages = Message::parse(text);
        let mut envelope = parse_object(text).unwrap_or_default();
        let params = match envelope.get_mut("params").map(Value::take) {
            Some(Value::Object(params)) => Some(params),
            _ => None,
        };
        let parsed = messages.first().map(ParsedRequest::new);
        let Some((parsed, mut params)) = parsed
            .zip(params)
            .filter(|(parsed, params)| params.get("name").is_some_and(|name| *name == *parsed.name()))
        else {
            let problem = "its parameters do not name one tool, hold half a surrogate pair, or are nested too deeply";
            let too_large = check_token_limit(text).err().map(|error| error.to_string());
            let body = reply::refusal(text.as_bytes(), too_large.as_deref().unwrap_or(problem));
            guard.requests.record_frame(text, |frame| Event::Ask(frame));
            guard.requests.record_frame(&body, |frame| Event::Tell(frame));
            return Served::Answer { reply: Reply::Composed(body), response_kind: GuardResponse::NotRun };
        };
        let is_modern =
            params.get("_meta").is_some_and(|meta| meta.get("io.modelcontextprotocol/protocolVersion").is_some());
        let mut upstream = upstream.map_err(|error| error.summary());
        if let (Ok(upstream), Some(tap_session)) = (&upstream, &guard.session) {
            _ = tap_session.recorder.catch_up();
            let generation = if is_modern { ProtocolGeneration::Modern } else { ProtocolGeneration::Legacy(None) };
            upstream.link.server.set(Some(Server { generation, ..tap_session.server() }));
            upstream.connection.peer.replace(guard.setup.refresh());
            tap_session.apply_privacy_rules();
        }

        let name = parsed.name();
        let mut rules = guard.rules_for(pending, &name);
        pending.on_cancel.set(CancelPolicy::of(&rules));
        let is_declared_read = is_unrestricted_read(&rules, Claims::default());
        let list_from =
            if is_declared_read { None } else { upstream.as_ref().ok().map(|upstream| &upstream.connection) };
        let catalog = guard.tools.catalog(&name, list_from, parsed.budget()).await;
        if guard.tools.can_forward(&rules, catalog.find(&name))
            && parsed.budget().is_none_or(|budget| !budget.is_zero())
        {
            guard.tools.remember_read(name.into_owned());
            return if pending.has_left() { Served::Gone } else { Served::Forward };
        }

        let headers = upstream.as_mut().map(|upstream| std::mem::take(&mut upstream.headers)).unwrap_or_default();
        let reject = |handled: Handled| self.reject(handled, is_modern);
        if !has_room {
            return reject(guard.internal_error(pending, "too many calls are waiting"));
        }
        let (connection, tap_session) = match (&upstream, &guard.session) {
            (Ok(upstream), Some(tap_session)) => (&upstream.connection, tap_session),
            (Err(problem), _) => return reject(guard.internal_error(pending, problem)),
            (_, None) => return reject(guard.internal_error(pending, "nothing can be recorded")),
        };
        let arguments = parsed.arguments();
        let overrides = &guard.setup.options.overrides;
        guard.setup.peer.borrow().refine(&mut rules, &name, overrides, &*catalog, Some(&arguments));
        let budget = parsed.budget();
        let header = headers.iter().find(|(name, _)| name == "idempotency-key");
        let key =
            parsed.key(&arguments, rules.key_arg.as_deref(), header.map(|(_, key)| key.as_str())).map(|(key, _)| key);
        let fingerprints = tap_session.fingerprints(parsed.method, &name, &arguments, rules.key_arg.as_deref());
        let answer = guard.questions.take_from_round(&mut params, fingerprints[0], &connection.caller());
        let requester = pending.requester.clone();
        // Progress restarts the user's `timeout`, so the guard then asks for it even if the client does not.
        let token = requester.token.as_ref().or(rules.rules.timeout.map(|_| &requester.id));
        let token_type = token.map(|token| token.id_type());
        let template = Rc::new(Template { requester, token_type, envelope, params, headers });
        let tool = catalog.find(&name);
        let spec = |rules: ToolRules| CallSpec {
            catalog: Some(catalog.clone()),
            template: Some(template.clone()),
            ..CallSpec::tool(&name, rules, Approval::Ask)
        };
        let claims = guard.tools.claims(tool);
        let is_write = rules.rules.is_write(claims);
        let write = GuardedRequest {
            text,
            pending,
            connection,
            tool: &name,
            claims,
            arguments,
            fingerprint: fingerprints[0],
            fingerprints,
            key,
            rules,
            budget,
            kind: if is_write { RequestKind::Write } else { RequestKind::Read },
            round: if let RoundAnswer::Given { round, .. } = answer { round } else { tap_session.round(&parsed) },
            spec: &spec,
            was_reviewed: Cell::default(),
            instead_of_passing: Cell::default(),
        };
        let asker = Asker { guard, session: tap_session, request: &write, params: &template.params, is_modern };
        match asker.handle(answer).await {
            Asked::InputRequired(result) => {
                Served::Answer { reply: Reply::Composed(result), response_kind: GuardResponse::Unknown }
            }
            Asked::Handled(Handled::Respond { call, response_kind }) => {
                match self.answer(tap_session, &write, call, response_kind, tool, is_modern) {
                    Ok(reply) => Served::Answer { reply, response_kind },
                    Err(error) => reject(guard.internal_error(pending, &error.summary())),
                }
            }
            Asked::Handled(other) => reject(other),
        }
    }

    /// The error result for a request that has no call's outcome to report, unless its client has left.
    fn reject(&self, handled: Handled, is_modern: bool) -> Served {
        let Handled::Rejected(Refusal { response, text, call, .. }) = handled else { return Served::Gone };
        let body = reply::rejection(&self.pending.id, is_modern, response, &text, call.or(self.pending.call()));
        self.guard.requests.record_frame(&body, |frame| Event::Tell(frame));
        Served::Answer { reply: Reply::Composed(body), response_kind: response }
    }

    /// Composes and records the answer to a tool call.
    fn answer(
        &self,
        tap_session: &TapSession,
        write: &GuardedRequest<'_>,
        call: CallIndex,
        response_kind: GuardResponse,
        tool: Option<&Tool>,
        is_modern: bool,
    ) -> Result<Reply, Error> {
        let reply = {
            let session = tap_session.recorder.session();
            let call = &session.calls()[call];
            let has_output_schema = tool.is_some_and(|tool| tool.definition()["outputSchema"].is_object());
            let was_edited = write.was_edited(call);
            let info = RequestInfo {
                id: &write.pending.id,
                is_modern,
                has_output_schema,
                was_edited,
                index: write.pending.attachment.get().map_or(0, |(_, index)| index),
                own_ids: self.ids,
                can_get_http_error: write.pending.can_get_http_error.get(),
                shows_only_structured_content: write.pending.client().profile().shows_only_structured_content,
            };
            let is_whole = |edit: &Answer| !reply::is_withheld(edit) && !mask::holds_ours(edit.json());
            session.with_reveal(Reveal::Everything, || {
                match session.payloads().edited_result(call)?.filter(|edit| write.was_reviewed.get() && is_whole(edit))
                {
                    Some(edit) => Ok(Reply::Composed(reply::envelope(
                        info.id,
                        "result",
                        &with_result_type(edit.value(), is_modern),
                    ))),
                    None => reply::compose(&session, call, response_kind, &info),
                }
            })?
        };
        let told = match &reply {
            Reply::Composed(json) => WireMessage::bare(json.as_str()),
            Reply::ServersAnswer(answer) => answer.clone(),
            Reply::ServersHttpError => WireMessage::bare([]),
        };
        self.guard.requests.record_response(tap_session, write.pending, &told.into_bare(), response_kind)?;
        Ok(reply)
    }
}

/// The operator's result, as a client of its protocol generation can read it.
fn with_result_type(mut result: Value, is_modern: bool) -> String {
    if is_modern && let Some(fields) = result.as_object_mut() {
        fields.entry("resultType").or_insert("complete".into());
    }
    result.to_string()
}
