//! The loop that asks the engine for a call's next command, and carries the command out.
//!
//! [`CallDriver`] holds what every protocol needs. Whatever talks to a peer is behind [`ProtocolDriver`], which is
//! chosen once, from the call's kind, in [`super::dispatch`].

mod placeholders;

mod protocol;
mod spec;

use std::cell::{OnceCell, Ref};
use std::mem::{discriminant, take};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::to_raw_value;
use tokio::task::spawn_local;

use super::error::CauseResult;
use super::peer::connection::Connection;
use super::recording::recorder::Recorder;
use super::recording::withheld::RequestIdentity;
use super::{arguments, breakpoints, groups};
use crate::config::{RuleOverrides, ToolRules};
use crate::engine::decide::{self, Command};
use crate::engine::{
    Call, CallId, CallIndex, CallKind, Cause, Goal, PausePoint, RecordRef, RunRequest, StopReason, Task, TaskId,
};
use crate::journal::{
    self, AbandonRecord, Approve, Arguments, Authorize, CallOnly, Event, Intent, Note, RunRecord, Stopped, TaskNote,
    TaskStep, Unsent,
};
use crate::protocol::a2a;
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::Catalog;
use crate::protocol::mcp::key::KeyPath;
use crate::protocol::mcp::request::Template;
use crate::secrets::mask::Reveal;

pub(super) use protocol::ProtocolDriver;
pub use spec::CallSpec;

/// One engine run of one call.
pub struct CallDriver {
    pub connection: Rc<Connection>,
    pub recorder: Rc<Recorder>,
    pub id: CallId,
    /// The call's position in its session.
    pub index: CallIndex,
    /// The rules that the run began with.
    pub rules: ToolRules,
    /// The rules with what the server's rule pack and the call's arguments have added since.
    pub(super) refined: OnceCell<ToolRules>,
    pub(super) overrides: RuleOverrides,
    given: Option<GivenArguments>,
}

/// The arguments of a call's intent, kept if the recording has them unchanged, so that they need not be read back.
struct GivenArguments {
    record: RecordRef,
    value: Value,
    key_at: KeyPath,
}

/// A run that is on record and has yet to start. A protocol's driver starts the run, and takes the fields it needs.
#[must_use]
pub struct PendingRun {
    pub driver: Rc<CallDriver>,
    pub catalog: Option<Rc<Catalog>>,
    pub untyped_names: Vec<String>,
    pub template: Option<Rc<Template>>,
    pub a2a_template: Option<Rc<a2a::Template>>,
}

impl CallDriver {
    /// Records a new call's intent. Under a group, the call's budget is cut to the rest of the group's budget.
    pub(super) fn begin(connection: &Rc<Connection>, mut spec: CallSpec) -> Result<PendingRun, journal::Error> {
        let recorder = &connection.recorder;
        let peer = connection.address.identity;
        let id = recorder.new_id();
        let group = spec.limit_to_group_budget(recorder);
        let json = to_raw_value(&spec.arguments).expect("a value can be serialised");
        recorder.exempt_from_redaction(&spec.name, spec.key.as_ref());
        recorder.apply_privacy_rules(peer, &connection.peer.borrow())?;
        let is_hashed =
            |source: CallId| recorder.session().call(source).is_some_and(|call| recorder.is_hashed(&call.target));
        recorder.mark_hashed(
            peer,
            id,
            (spec.method, &spec.name),
            spec.parent.into_iter().chain(spec.compensates).any(is_hashed),
        )?;
        let request = RequestIdentity {
            peer,
            method: spec.method,
            name: &spec.name,
            arguments: &spec.arguments,
            key_at: &spec.key_at,
        };
        let (index, is_verbatim) = recorder.record_intent(Intent {
            call: id,
            parent: spec.parent,
            peer,
            request: recorder.sink.fingerprint(&request)?,
            method: spec.method.into(),
            name: spec.name.clone(),
            key: spec.key.clone(),
            arguments: Arguments { json: &json, key_at: spec.key_at.clone() },
            order: RunRequest {
                goal: Goal::Complete,
                approval: spec.approval,
                rules: Arc::new(spec.rules.rules.clone()),
            },
            traceparent: spec.traceparent(id),
            compensates: spec.compensates,
            caller: spec.caller(connection),
        })?;
        if group.is_some_and(|group| groups::is_cancelled(recorder, group)) {
            recorder.record(Event::Cancel(CallOnly { call: id }))?;
        }
        let verbatim = is_verbatim.then(|| recorder.call(index).arguments);
        Ok(CallDriver::pending(connection, index, spec, verbatim))
    }

    /// Records a new engine run for an idle call. The spec gives only the rules: the request is the recorded one.
    pub(super) fn resume(
        connection: &Rc<Connection>,
        index: CallIndex,
        goal: Goal,
        mut spec: CallSpec,
    ) -> Result<PendingRun, journal::Error> {
        spec.limit_to_group_budget(&connection.recorder);
        let recorder = &connection.recorder;
        let call = recorder.call(index).id;
        let order = RunRequest { goal, approval: spec.approval, rules: Arc::new(spec.rules.rules.clone()) };
        recorder.exempt_from_redaction(&spec.name, recorder.call(index).key.as_ref());
        recorder.apply_privacy_rules(connection.address.identity, &connection.peer.borrow())?;
        // A withheld call stays withheld, whatever the rules are now and whichever peer the call goes to.
        let target = recorder.call(index).target.clone();
        let is_withheld = recorder.session().withheld().includes_arguments(&recorder.call(index))?
            || recorder.is_hashed_on(connection.address.identity, &target.method, &target.name);
        for peer in [target.identity, connection.address.identity] {
            recorder.mark_hashed(peer, call, (&target.method, &target.name), is_withheld)?;
        }
        recorder.record(Event::Order(RunRecord { call, order }))?;
        Ok(CallDriver::pending(connection, index, spec, None))
    }

    /// `verbatim` is the record that holds the spec's arguments unchanged, if one does.
    fn pending(
        connection: &Rc<Connection>,
        index: CallIndex,
        spec: CallSpec,
        verbatim: Option<RecordRef>,
    ) -> PendingRun {
        let CallSpec { arguments, key_at, rules, overrides, catalog, untyped_names, template, a2a_template, .. } = spec;
        let driver = Rc::new(CallDriver {
            connection: connection.clone(),
            recorder: connection.recorder.clone(),
            id: connection.recorder.call(index).id,
            index,
            rules,
            refined: OnceCell::new(),
            overrides,
            given: verbatim.map(|record| GivenArguments { record, value: arguments, key_at }),
        });
        PendingRun { driver, catalog, untyped_names, template, a2a_template }
    }

    pub(super) fn verify_rules(&self) -> &ToolRules {
        self.refined.get().unwrap_or(&self.rules)
    }

    /// The call's current state. The borrow must end before anything is recorded.
    pub(super) fn call(&self) -> Ref<'_, Call> {
        self.recorder.call(self.index)
    }

    /// Waits until the engine has stopped, and returns the call's index.
    pub async fn finished(&self) -> Result<CallIndex, journal::Error> {
        self.recorder.until_call(self.index, |call| !call.has_active_run()).await?;
        Ok(self.index)
    }

    async fn run(&self, protocol: &impl ProtocolDriver) -> Result<(), journal::Error> {
        let recorder = &self.recorder;
        let mut may_pause = self.call().runs().max == 0;
        let mut is_first_finish = true;
        loop {
            recorder.check()?;
            let command = decide::next(&self.call(), recorder.now());
            let Some(command) = command else { return Ok(()) };
            tracing::debug!(call = %self.id, ?command, "engine command");
            if is_send_step(command)
                && take(&mut may_pause)
                && breakpoints::check(recorder, self.index, PausePoint::Call)?
            {
                continue;
            }
            if placeholders::refuse(self, command)? {
                continue;
            }
            // The rarer steps are boxed, or every run's future would be as large as the largest of them.
            match command {
                Command::Prepare => protocol.prepare().await?,
                Command::Send { budget } => protocol.send(budget).await?,
                Command::Verify { purpose, budget } => Box::pin(protocol.verify(purpose, budget)).await?,
                Command::Task { task, op } => Box::pin(protocol.operate_on_task(task, op)).await?,
                Command::Reply { question, budget } => Box::pin(protocol.reply(question, budget)).await?,
                Command::Relist => Box::pin(protocol.relist()).await?,
                Command::Authorize => Box::pin(self.authorize()).await?,
                Command::Hold if !recorder.granted.borrow().contains(&self.call().target) => {
                    recorder.record(Event::Hold(CallOnly { call: self.id }))?;
                }
                Command::Hold | Command::Approve => {
                    let request = self.call().request;
                    recorder.record(Event::Approve(Approve { call: self.id, request, arguments: None }))?;
                }
                Command::Abandon { attempt, why } => {
                    recorder.record(Event::Leave(AbandonRecord { call: self.id, attempt, why }))?;
                    self.connection.abandon(AttemptRef { call: self.index, attempt }, why)?;
                    protocol.after_abandon()?;
                }
                Command::Wait { until } => recorder.call_changed(self.index, until).await,
                Command::Stop(StopReason::Finished) if is_first_finish => {
                    is_first_finish = false;
                    Box::pin(protocol.before_finish()).await?;
                }
                Command::Stop(why) => return self.record_stop(why),
            }
        }
    }

    /// Waits for a prerequisite of an attempt. A failure is recorded as an attempt that was not sent. The operator's
    /// cancel or the end of the budget cuts the wait short.
    pub(super) async fn await_prerequisite<T>(
        &self,
        needed: impl Future<Output = CauseResult<T>>,
    ) -> Result<Option<T>, journal::Error> {
        let cause = match self.within_budget(needed).await? {
            Some(Err(cause)) => cause,
            reached => return Ok(reached.and_then(Result::ok)),
        };
        let unsent =
            Unsent { call: self.id, attempt: None, reason: cause.text.into(), again_ms: cause.retryability.millis() };
        self.recorder.record(Event::Unsent(unsent)).map(|_| None)
    }

    async fn authorize(&self) -> Result<(), journal::Error> {
        let problem = if self.connection.uses_client_credentials() {
            Some("the credentials are the agent's own, so only it can renew them".into())
        } else {
            let Some(renewed) = self.within_budget(self.connection.credentials.renew()).await? else { return Ok(()) };
            renewed.err().map(|cause| cause.text.into())
        };
        self.recorder.record(Event::Authorize(Authorize { call: self.id, problem })).map(drop)
    }

    /// The result of `work`, unless the operator cancels or the budget ends first. A login stops the budget's clock.
    pub(super) async fn within_budget<T>(&self, work: impl Future<Output = T>) -> Result<Option<T>, journal::Error> {
        let mut work = std::pin::pin!(work);
        let mut page = self.connection.credentials.login_page.subscribe();
        loop {
            let is_waiting = page.borrow_and_update().is_some();
            self.set_waiting_for_user(is_waiting)?;
            let left = if is_waiting { None } else { self.call().run_budget(self.recorder.now().steady) };
            tokio::select! {
                done = &mut work => {
                    self.set_waiting_for_user(false)?;
                    return Ok(Some(done));
                }
                halted = self.halted() => {
                    halted?;
                    return Ok(None);
                }
                () = tokio::time::sleep(left.map_or(Duration::MAX, |budget| budget.remaining)) => return Ok(None),
                _ = page.changed() => {}
            }
        }
    }

    fn set_waiting_for_user(&self, begins: bool) -> Result<(), journal::Error> {
        if self.call().engine_run.as_ref().is_some_and(|run| run.asked_since.is_some()) != begins {
            self.recorder.record(Event::Wait(journal::Wait { call: self.id, begins }))?;
        }
        Ok(())
    }

    pub async fn halted(&self) -> Result<(), journal::Error> {
        self.recorder.until_call(self.index, Call::is_halting).await
    }

    /// The arguments to send. A secret in them that is gone leaves a marked mask.
    pub fn arguments(&self) -> Result<(Value, KeyPath), journal::Error> {
        if let Some(given) = &self.given
            && self.has_given_arguments()
        {
            return Ok((given.value.clone(), given.key_at.clone()));
        }
        arguments::recorded(&self.recorder.session(), &self.call(), Reveal::Everything)
    }

    /// Whether the call still has its original arguments, with nothing masked or withheld.
    fn has_given_arguments(&self) -> bool {
        self.given.as_ref().is_some_and(|given| given.record == self.call().arguments)
    }

    /// Runs read-only work, and drops it once the engine wants something else.
    pub(super) async fn while_needed<T>(&self, work: impl Future<Output = T>) -> Result<Option<T>, journal::Error> {
        let wanted = || {
            let call = self.call();
            decide::next(&call, self.recorder.now()).map(|command| match command {
                Command::Task { task, op } => {
                    (discriminant(&command), Some((task, discriminant(&op))), call.is_halting())
                }
                _ => (discriminant(&command), None, call.is_halting()),
            })
        };
        let first = wanted();
        tokio::select! {
            biased;
            changed = self.recorder.until(|_| wanted() != first) => changed.map(|()| None),
            done = work => Ok(Some(done)),
        }
    }

    pub(super) fn record_task_step(&self, task: &TaskId, step: TaskStep) -> Result<(), journal::Error> {
        self.recorder.record(Event::Task(TaskNote { call: self.id, task: task.clone(), step })).map(drop)
    }

    pub(super) fn task<T>(&self, index: usize, read: impl FnOnce(&Task) -> T) -> T {
        read(&self.call().tasks()[index])
    }

    /// Records that asking about a task failed.
    pub(super) fn record_task_miss(&self, task: &TaskId, cause: &Cause) -> Result<(), journal::Error> {
        self.record_task_step(
            task,
            TaskStep::Missed { reason: cause.text.to_string(), again_ms: cause.retryability.millis() },
        )
    }

    /// Records an attempt that was not sent, for a reason that trying again would not change.
    pub(super) fn record_unsent(&self, reason: impl Into<String>) -> Result<(), journal::Error> {
        let unsent = Unsent { call: self.id, attempt: None, reason: reason.into(), again_ms: None };
        self.recorder.record(Event::Unsent(unsent)).map(drop)
    }

    pub(super) fn record_stop(&self, why: StopReason) -> Result<(), journal::Error> {
        self.recorder.record(Event::Stop(Stopped { call: self.id, why })).map(drop)
    }

    /// Records a note about the call, under the peer that it was first made to.
    pub(super) fn record_note(&self, text: String) -> Result<(), journal::Error> {
        let peer = self.call().target.identity;
        self.recorder.record(Event::Note(Note { peer, call: Some(self.id), text })).map(drop)
    }

    pub fn subject_mismatch(&self) -> Result<Option<String>, journal::Error> {
        self.connection.subject_mismatch(&self.recorder.session(), &self.call())
    }

    /// Records an attempt that was not sent, if it would be sent as another subject. Returns whether it did.
    pub fn refuse_other_subject(&self) -> Result<bool, journal::Error> {
        let session = self.recorder.session();
        let own = self.call();
        // A lookup has to be in the name of the call that it is for.
        let parent = own.parent.filter(|_| own.kind() == CallKind::Tool).and_then(|parent| session.call(parent));
        let call = parent.filter(|parent| parent.kind() == CallKind::Tool).unwrap_or(&own);
        let Some(reason) = self.connection.subject_mismatch(&session, call)? else { return Ok(false) };
        drop((session, own));
        self.record_unsent(reason)?;
        Ok(true)
    }
}

pub(super) fn spawn_run(protocol: impl ProtocolDriver + 'static) {
    spawn_local(async move {
        let driver = protocol.driver();
        if let Err(error) = driver.run(&protocol).await.and_then(|()| protocol.after_stop()) {
            driver.recorder.fail(&error);
        }
    });
}

/// Whether a command is a step in sending a call whose arguments are complete.
fn is_send_step(command: Command) -> bool {
    use Command::{Approve, Hold, Send, Verify};
    matches!(command, Hold | Approve | Verify { .. } | Send { .. } | Command::Stop(StopReason::Unapproved))
}
