//! Drives a message to an A2A or ACP peer.

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::acp_runs;
use super::client::A2aClient;
use super::error::SendError;
use super::exchange::RequestError;
use super::negotiated::Negotiated;
use super::push::{PushReceiver, PushUnavailable};
use super::state::A2aState;
use crate::engine::decide::TaskOp;
use crate::engine::{Cause, Claims, Contract, TaskId, TaskPhase, VerifyPurpose};
use crate::journal::{self, Arguments, Event, LinkId, Note, Prepare};
use crate::protocol::a2a::{A2aRequest, Dialect, Outgoing, SendRequest, Template, Webhook, message, proto, task};
use crate::protocol::acp;
use crate::protocol::jsonrpc::{AttemptRef, parse_or_null};
use crate::runtime::driver::{CallDriver, PendingRun, ProtocolDriver, spawn_run};
use crate::runtime::error::CauseResult;
use crate::runtime::exchange::Effect;
use crate::util::text::excerpt;

/// A read gets at least this long, however short `timeout` is.
const MIN_READ_TIMEOUT: Duration = Duration::from_secs(10);
const FILE_ADVICE: &str = "in 0.3 over HTTP+JSON, an agent on the Python SDK misreads a file unless the peer has \
    `double_base64 = true`; for any other agent, set it to false";

pub struct A2aDriver {
    pub(super) driver: Rc<CallDriver>,
    /// Present if the message came from a guard's client.
    template: Option<Rc<Template>>,
}

impl ProtocolDriver for A2aDriver {
    fn driver(&self) -> &CallDriver {
        &self.driver
    }

    /// Gives the message its key and its context.
    async fn prepare(&self) -> Result<(), journal::Error> {
        let mut message = self.driver.arguments()?.0;
        let call = self.driver.call().clone();
        let context = async {
            let client = A2aState::client(&self.driver.connection)?;
            let negotiated = client.negotiated(self.read_timeout()).await?;
            match message::task(&message) {
                // A guard's client knows for itself what its task needs.
                Some(_) if self.template.is_some() => Ok(None),
                Some(task) => self.fit_to_task(&client, &negotiated, &mut message, &task).await,
                None if client.options.rejects_client_contexts => Ok(None),
                None => Ok(call.key.as_ref().map(|key| message::own_context(call.id, key))),
            }
        };
        let Some(context) = self.driver.await_prerequisite(Box::pin(context)).await? else { return Ok(()) };
        if let Some(key) = &call.key {
            message::complete(&mut message, key, context.as_deref());
        }
        // Repeating a key starts another task, unless the user's contract says otherwise.
        // An ACP message has no id, and so no field for a key.
        let is_keyed =
            call.rules.contract == Some(Contract::AtMostOnce) && self.driver.connection.address.agent.acp.is_none();
        let claims = Claims { key_field: is_keyed, ..Claims::default() };
        let json = to_raw_value(&message).expect("a value can be serialised");
        let arguments = Some(Arguments { json: &json, key_at: vec![message::KEY.into()] });
        self.driver
            .recorder
            .record(Event::Prepare(Prepare { call: self.driver.id, claims, arguments, rules: None }))
            .map(drop)
    }

    async fn send(&self, budget: Option<Duration>) -> Result<(), journal::Error> {
        let Some((client, negotiated)) = self.ready_peer() else {
            return self.driver.await_prerequisite(Box::pin(self.connect_peer())).await.map(drop);
        };
        if self.driver.refuse_other_subject()? {
            return Ok(());
        }
        let outgoing = match self.encode(&client, &negotiated, budget)? {
            Ok(outgoing) => outgoing,
            Err(problem) => {
                return self
                    .driver
                    .await_prerequisite::<()>(async { Err(Cause::permanent(problem.to_string())) })
                    .await
                    .map(drop);
            }
        };
        let exchange = client.start(outgoing, negotiated.key_place.as_ref(), Some(self.driver.id), Effect::Write)?;
        let attempt = self.driver.call().attempts.len().saturating_sub(1);
        client.sends.borrow_mut().insert(AttemptRef { call: self.driver.index, attempt }, exchange);
        Ok(())
    }

    async fn verify(&self, purpose: VerifyPurpose, budget: Option<Duration>) -> Result<(), journal::Error> {
        self.search(purpose, budget).await
    }

    async fn operate_on_task(&self, task: usize, op: TaskOp) -> Result<(), journal::Error> {
        self.run_task_op(task, op).await
    }

    async fn before_finish(&self) -> Result<(), journal::Error> {
        self.fetch_missing_artifacts().await
    }
}

impl A2aDriver {
    pub fn spawn(run: PendingRun) -> Rc<CallDriver> {
        spawn_run(A2aDriver { driver: run.driver.clone(), template: run.a2a_template });
        run.driver
    }

    /// How long to wait for a read.
    pub(super) fn read_timeout(&self) -> Duration {
        self.driver.rules.rules.timeout.unwrap_or_default().max(MIN_READ_TIMEOUT)
    }

    /// The client and the negotiated interface. A call keeps using one card, however soon the card expires.
    pub(super) async fn connect_peer(&self) -> CauseResult<(Rc<A2aClient>, Rc<Negotiated>)> {
        let client = A2aState::client(&self.driver.connection)?;
        client.prepare_credentials().await?;
        match client.last_negotiated() {
            Some(negotiated) => Ok((client, negotiated)),
            None => client.negotiated(self.read_timeout()).await.map(|negotiated| (client, negotiated)),
        }
    }

    /// Like `connect_peer`, but only if no request is needed.
    fn ready_peer(&self) -> Option<(Rc<A2aClient>, Rc<Negotiated>)> {
        let client = A2aState::client(&self.driver.connection).ok()?;
        if !client.is_fresh() {
            return None;
        }
        let negotiated = client.last_negotiated()?;
        Some((client, negotiated))
    }

    /// Makes a message fit the state that its task is in, and returns that task's context.
    async fn fit_to_task(
        &self,
        client: &A2aClient,
        negotiated: &Negotiated,
        message: &mut Value,
        id: &TaskId,
    ) -> CauseResult<Option<String>> {
        let response = client
            .request(
                negotiated,
                A2aRequest::Get { task: id, wants_history: false },
                self.driver.id,
                self.read_timeout(),
            )
            .await;
        let result = response.map_err(|error| Cause::permanent(error.to_string()))?.map_err(|error| match error {
            RequestError { is_not_found: true, .. } => Cause::permanent(format!("the agent does not know task {id}")),
            RequestError { cause, .. } => {
                Box::new(Cause { text: format!("asking about task {id} failed: {}", cause.text).into(), ..*cause })
            }
        })?;
        let task = task::whole(&result).ok_or_else(|| match parse_or_null(&result) {
            Err(problem) => Cause::permanent(format!("task {id} cannot be read: {problem}")),
            Ok(_) => Cause::permanent(format!("what the agent says of task {id} is not a task")),
        })?;
        // Only the agent that started a run can continue it.
        if let (Some(name), Some(fields)) = (task[acp::AGENT].as_str(), message.as_object_mut())
            && client.options.acp.is_some()
            && fields.insert(acp::AGENT.into(), name.into()).is_some_and(|named| named != name)
        {
            return Err(Cause::permanent(format!("run {id} is with the agent `{}`; name no other", excerpt(name))));
        }
        match task::phase_of(&task) {
            // One official server drops a message to a working task and reports success. The other runs the agent
            // again.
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

    /// The request for the next attempt, or why the message cannot be sent to this peer.
    fn encode(
        &self,
        client: &A2aClient,
        negotiated: &Negotiated,
        budget: Option<Duration>,
    ) -> Result<Result<Outgoing, SendError>, journal::Error> {
        let mut message = self.driver.arguments()?.0;
        let key = self.driver.call().key.clone();
        // The operator may have edited the key out of the message.
        if let Some(key) = &key {
            message::complete(&mut message, key, None);
        }
        if negotiated.interface.dialect.is_old_rest() && message::has_bytes(&message) {
            match client.options.double_base64 {
                Some(true) => message::encode_twice(&mut message),
                Some(false) => {}
                None => client.warn(FILE_ADVICE.into())?,
            }
        }
        let traceparent = match &key {
            Some(key) if self.template.is_none() => Some(message::own_trace(self.driver.id, key)),
            _ => None,
        };
        if let Some(acp) = &client.options.acp {
            return Ok(acp_runs::encode(negotiated, acp, &message, traceparent));
        }
        if message[acp::AGENT].is_string() && self.template.is_none() {
            return Ok(Err(SendError::NotAcp));
        }
        if negotiated.interface.dialect == Dialect::GRPC
            && let Err(problem) = proto::check(&message)
        {
            return Ok(Err(SendError::Grpc(problem)));
        }
        let request = SendRequest {
            message,
            is_streamed: negotiated.streams,
            budget,
            traceparent: traceparent.as_deref(),
            template: self.template.as_deref(),
            webhook: self.webhook(negotiated, client.link)?.map(Box::new),
        };
        Ok(Ok(A2aRequest::Send(request).encode(&negotiated.interface, client.last_exchange.get() + 1)))
    }

    /// Where the peer is to push updates about the next attempt's task, if anywhere. Polling works without them.
    fn webhook(&self, negotiated: &Negotiated, link: LinkId) -> Result<Option<Webhook>, journal::Error> {
        let connection = &self.driver.connection;
        let address = &connection.address;
        let Some((options, card)) = address.agent.push.as_ref().zip(negotiated.card.as_ref()) else { return Ok(None) };
        let state = connection.state::<A2aState>();
        let running = state.push_receiver.take();
        let receiver = if !card.supports_push() {
            Err(PushUnavailable::NotOffered)
        } else if let Some(receiver) = running {
            Ok(receiver)
        } else {
            PushReceiver::open(&self.driver.recorder, (address.identity, link), options, &address.access.network)
        };
        match receiver {
            Ok(receiver) => {
                state.push_receiver.replace(Some(receiver.clone()));
                Ok(Some(receiver.register(self.driver.id, self.driver.call().attempts.len())))
            }
            Err(problem) => {
                let text = format!("no push notifications are asked for: {problem}");
                self.driver.recorder.record(Event::Note(Note { peer: address.identity, call: None, text }))?;
                Ok(None)
            }
        }
    }
}
