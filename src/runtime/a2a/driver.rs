//! Prepares a send, and makes one attempt of it.

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::{A2aClient, Negotiated, RequestError, acp_runs};
use crate::engine::{Cause, Claims, Contract, Key, TaskId, TaskPhase};
use crate::journal::{self, Arguments, Event, Prepare};
use crate::protocol::a2a::{A2aRequest, Dialect, SendRequest, message, proto, task};
use crate::protocol::acp;
use crate::protocol::jsonrpc::AttemptRef;
use crate::runtime::CallDriver;
use crate::runtime::peer::connection::CauseResult;
use crate::util::text::excerpt;

/// A request that only asks gets at least this long, however short `timeout` is.
const MIN_READ_TIMEOUT: Duration = Duration::from_secs(10);
const FILE_ADVICE: &str = "in 0.3 over HTTP+JSON, an agent on the Python SDK misreads a file unless the peer has \
    `double_base64 = true`; for any other agent, set it to false";

impl CallDriver {
    /// How long to wait for a request that only asks.
    pub(super) fn read_timeout(&self) -> Duration {
        self.rules.rules.timeout.unwrap_or_default().max(MIN_READ_TIMEOUT)
    }

    /// The agent and how to talk to it. A call goes by one card, however soon that expires.
    pub(super) async fn connect_peer(&self) -> CauseResult<(Rc<A2aClient>, Rc<Negotiated>)> {
        let agent = self.connection.a2a_client()?;
        agent.prepare_credentials().await?;
        match agent.last_negotiated() {
            Some(terms) => Ok((agent, terms)),
            None => agent.negotiated(self.read_timeout()).await.map(|terms| (agent, terms)),
        }
    }

    /// Gives the message its key and its context.
    pub async fn prepare_message(&self) -> Result<(), journal::Error> {
        let (mut message, call) = (self.arguments()?.0, self.recorder.call(self.index).clone());
        let placed = async {
            let agent = self.connection.a2a_client()?;
            let terms = agent.negotiated(self.read_timeout()).await?;
            match message::task(&message) {
                // A guarded agent knows for itself what its task needs.
                Some(_) if self.a2a_template.is_some() => Ok(None),
                Some(task) => self.place_answer(&agent, &terms, &mut message, &task).await,
                None => Ok(call
                    .key
                    .as_ref()
                    .filter(|_| !agent.options.rejects_client_contexts)
                    .map(|key| message::own_context(call.id, key))),
            }
        };
        let Some(context) = self.await_prerequisite(placed).await? else { return Ok(()) };
        call.key.iter().for_each(|key| message::complete(&mut message, key, context.as_deref()));
        // Repeating a key starts another task, unless the user knows better of this agent.
        // An ACP message has no id, and so no field for a key.
        let is_keyed = call.rules.contract == Some(Contract::AtMostOnce) && self.connection.address.agent.acp.is_none();
        let claims = Claims { key_field: is_keyed, ..Claims::default() };
        let json = to_raw_value(&message).expect("a value can be serialised");
        let arguments = Some(Arguments { json: &json, key_at: vec![message::KEY.into()] });
        self.recorder.record(Event::Prepare(Prepare { call: self.id, claims, arguments })).map(drop)
    }

    /// Makes a message fit the state that its task is in, and returns that task's context.
    async fn place_answer(
        &self,
        agent: &A2aClient,
        terms: &Negotiated,
        message: &mut Value,
        id: &TaskId,
    ) -> CauseResult<Option<String>> {
        let asked = agent
            .request(terms, A2aRequest::Get { task: id, wants_history: false }, self.id, self.read_timeout())
            .await;
        let result = asked.map_err(|error| Cause::permanent(error.to_string()))?.map_err(|trouble| match trouble {
            RequestError { is_not_found: true, .. } => Cause::permanent(format!("the agent does not know task {id}")),
            RequestError { cause, .. } => {
                Box::new(Cause { text: format!("asking about task {id} failed: {}", cause.text).into(), ..*cause })
            }
        })?;
        let task = task::whole(&result)
            .ok_or_else(|| Cause::permanent(format!("what the agent says of task {id} is not a task")))?;
        // A run is continued by the agent that it was with.
        if let (Some(name), Some(members)) = (task[acp::AGENT].as_str(), message.as_object_mut())
            && agent.options.acp.is_some()
            && members.insert(acp::AGENT.into(), name.into()).is_some_and(|named| named != name)
        {
            return Err(Cause::permanent(format!("run {id} is with the agent `{}`; name no other", excerpt(name))));
        }
        match task::phase_of(&task) {
            // One official server drops such a message and reports success, and the other runs the agent again.
            TaskPhase::Working => {
                return Err(Cause::permanent(format!(
                    "task {id} is still working and asks for nothing; wait for it, or send to its context instead"
                )));
            }
            phase if phase.is_terminal() => message::continue_after(message, id),
            _ => {}
        }
        Ok(message::context(&task).map(str::to_owned))
    }

    /// Sends an attempt if the terms are known. Otherwise it learns them and sends nothing, because
    /// that takes time, and the engine's word was for the moment at which it was given.
    pub async fn send_message(&self, budget: Option<Duration>) -> Result<(), journal::Error> {
        let known = self
            .connection
            .a2a_client()
            .ok()
            .filter(|agent| agent.is_fresh())
            .and_then(|agent| agent.last_negotiated().map(|terms| (agent, terms)));
        let Some((agent, terms)) = known else { return self.await_prerequisite(self.connect_peer()).await.map(drop) };
        if self.refuse_other_subject()? {
            return Ok(());
        }
        let (mut message, key) = (self.arguments()?.0, self.recorder.call(self.index).key.clone());
        // The operator may have edited the key out of it.
        key.iter().for_each(|key: &Key| message::complete(&mut message, key, None));
        if terms.interface.dialect.is_old_rest() && message::has_bytes(&message) {
            match agent.options.double_base64 {
                Some(true) => message::encode_twice(&mut message),
                Some(false) => {}
                None => agent.warn(FILE_ADVICE.into())?,
            }
        }
        let traceparent = key.filter(|_| self.a2a_template.is_none()).map(|key| message::own_trace(self.id, &key));
        let composed = match &agent.options.acp {
            Some(acp) => acp_runs::compose(&terms, acp, &message).map(|mut outgoing| {
                outgoing.headers.extend(traceparent.map(|trace| ("traceparent", trace)));
                outgoing
            }),
            None if message[acp::AGENT].is_string() && self.a2a_template.is_none() => {
                Err("only an ACP server has agents to choose from; if this is one, set `protocol = \"acp\"`".into())
            }
            None if terms.interface.dialect == Dialect::GRPC
                && let Err(problem) = proto::check(&message) =>
            {
                Err(problem)
            }
            None => {
                let (is_streamed, template) = (terms.streams, self.a2a_template.as_deref());
                let (traceparent, webhook) = (traceparent.as_deref(), self.webhook(&terms, agent.link)?.map(Box::new));
                let sending = SendRequest { message, is_streamed, budget, traceparent, template, webhook };
                Ok(A2aRequest::Send(sending).encode(&terms.interface, agent.last_exchange.get() + 1))
            }
        };
        let outgoing = match composed {
            Ok(outgoing) => outgoing,
            Err(problem) => {
                return self.await_prerequisite::<()>(async { Err(Cause::permanent(problem)) }).await.map(drop);
            }
        };
        let flight = agent.start(outgoing, terms.key_place.as_ref(), Some(self.id), true)?;
        let attempt = self.recorder.call(self.index).attempts.len().saturating_sub(1);
        agent.sends.borrow_mut().insert(AttemptRef { call: self.index, attempt }, flight);
        Ok(())
    }
}
