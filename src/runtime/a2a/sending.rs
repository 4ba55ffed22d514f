//! Prepares a send, and makes one attempt of it.

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::{Agent, Terms, Trouble, acp_runs};
use crate::engine::{Cause, Claims, Contract, Key, Phase, TaskId};
use crate::journal::{self, Arguments, Event, Prepare};
use crate::protocol::a2a::{Ask, Dialect, Sending, message, proto, task};
use crate::protocol::acp;
use crate::protocol::jsonrpc::Ticket;
use crate::runtime::Job;
use crate::runtime::peer::connection::Attempted;
use crate::util::text::excerpt;

/// A request that only asks gets at least this long, however short `timeout` is.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
const FILE_ADVICE: &str = "in 0.3 over HTTP+JSON, an agent on the Python SDK misreads a file unless the peer has \
    `double_base64 = true`; for any other agent, set it to false";

impl Job {
    /// How long to wait for a request that only asks.
    pub(super) fn patience(&self) -> Duration {
        self.rules.rules.timeout.unwrap_or_default().max(LEAST_PATIENCE)
    }

    /// The agent and how to talk to it. A call goes by one card, however soon that expires.
    pub(super) async fn meet(&self) -> Attempted<(Rc<Agent>, Rc<Terms>)> {
        let agent = self.connection.agent()?;
        agent.prepare().await?;
        match agent.known_terms() {
            Some(terms) => Ok((agent, terms)),
            None => agent.terms(self.patience()).await.map(|terms| (agent, terms)),
        }
    }

    /// Gives the message its key and its context.
    pub async fn prepare_message(&self) -> Result<(), journal::Error> {
        let (mut message, call) = (self.arguments()?.0, self.recorder.call(self.number).clone());
        let placed = async {
            let agent = self.connection.agent()?;
            let terms = agent.terms(self.patience()).await?;
            match message::task(&message) {
                // A guarded agent knows for itself what its task needs.
                Some(_) if self.original.is_some() => Ok(None),
                Some(task) => self.place_answer(&agent, &terms, &mut message, &task).await,
                None => Ok(call
                    .key
                    .as_ref()
                    .filter(|_| !agent.options.keeps_contexts)
                    .map(|key| message::own_context(call.id, key))),
            }
        };
        let Some(context) = self.reach(placed).await? else { return Ok(()) };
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
        agent: &Agent,
        terms: &Terms,
        message: &mut Value,
        id: &TaskId,
    ) -> Attempted<Option<String>> {
        let asked = agent.ask(terms, Ask::Get { task: id, wants_history: false }, self.id, self.patience()).await;
        let result = asked.map_err(|error| Cause::lasting(error.to_string()))?.map_err(|trouble| match trouble {
            Trouble { is_not_found: true, .. } => Cause::lasting(format!("the agent does not know task {id}")),
            Trouble { cause, .. } => {
                Box::new(Cause { text: format!("asking about task {id} failed: {}", cause.text).into(), ..*cause })
            }
        })?;
        let task = task::whole(&result)
            .ok_or_else(|| Cause::lasting(format!("what the agent says of task {id} is not a task")))?;
        // A run is continued by the agent that it was with.
        if let (Some(name), Some(members)) = (task[acp::AGENT].as_str(), message.as_object_mut())
            && agent.options.acp.is_some()
            && members.insert(acp::AGENT.into(), name.into()).is_some_and(|named| named != name)
        {
            return Err(Cause::lasting(format!("run {id} is with the agent `{}`; name no other", excerpt(name))));
        }
        match task::phase_of(&task) {
            // One official server drops such a message and reports success, and the other runs the agent again.
            Phase::Working => {
                return Err(Cause::lasting(format!(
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
            .agent()
            .ok()
            .filter(|agent| agent.is_fresh())
            .and_then(|agent| agent.known_terms().map(|terms| (agent, terms)));
        let Some((agent, terms)) = known else { return self.reach(self.meet()).await.map(drop) };
        if self.refuse_other_subject()? {
            return Ok(());
        }
        let (mut message, key) = (self.arguments()?.0, self.recorder.call(self.number).key.clone());
        // The operator may have edited the key out of it.
        key.iter().for_each(|key: &Key| message::complete(&mut message, key, None));
        if terms.interface.dialect.is_old_rest() && message::has_bytes(&message) {
            match agent.options.double_base64 {
                Some(true) => message::encode_twice(&mut message),
                Some(false) => {}
                None => agent.warn(FILE_ADVICE.into())?,
            }
        }
        let traceparent = key.filter(|_| self.original.is_none()).map(|key| message::own_trace(self.id, &key));
        let composed = match &agent.options.acp {
            Some(acp) => acp_runs::compose(&terms, acp, &message).map(|mut outgoing| {
                outgoing.headers.extend(traceparent.map(|trace| ("traceparent", trace)));
                outgoing
            }),
            None if message[acp::AGENT].is_string() && self.original.is_none() => {
                Err("only an ACP server has agents to choose from; if this is one, set `protocol = \"acp\"`".into())
            }
            None if terms.interface.dialect == Dialect::GRPC
                && let Err(problem) = proto::check(&message) =>
            {
                Err(problem)
            }
            None => {
                let (is_streamed, template) = (terms.streams, self.original.as_deref());
                let (traceparent, webhook) = (traceparent.as_deref(), self.webhook(&terms, agent.link)?.map(Box::new));
                let sending = Sending { message, is_streamed, budget, traceparent, template, webhook };
                Ok(Ask::Send(sending).encode(&terms.interface, agent.last_exchange.get() + 1))
            }
        };
        let outgoing = match composed {
            Ok(outgoing) => outgoing,
            Err(problem) => return self.reach::<()>(async { Err(Cause::lasting(problem)) }).await.map(drop),
        };
        let flight = agent.start(outgoing, terms.key_place.as_ref(), Some(self.id), true)?;
        let attempt = self.recorder.call(self.number).attempts.len().saturating_sub(1);
        agent.sends.borrow_mut().insert(Ticket { call: self.number, attempt }, flight);
        Ok(())
    }
}
