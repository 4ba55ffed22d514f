//! The loop that asks the engine what to do about one call, and does it.

pub mod arguments;
pub mod probe;
pub mod subject;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::to_raw_value;
use tokio::task::spawn_local;

use super::RequestIdentity;
use super::mcp::link::Link;
use super::peer::connection::{CauseResult, Connection};
use super::recording::recorder::Recorder;
use crate::config::{RuleOverrides, ToolRules};
use crate::engine::decide::{self, Command};
use crate::engine::{
    Approval, CallId, Caller, Claims, Contract, Goal, Key, PausePoint, RecordRef, RunRequest, StopReason,
};
use crate::journal::{
    self, AbandonRecord, Approve, Arguments, Authorize, CallOnly, Event, Intent, Note, Prepare, RunRecord, Stopped,
    Unsent,
};
use crate::protocol::a2a;
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::key::{self, KeyPath};
use crate::protocol::mcp::request::{Request, Template};
use crate::protocol::mcp::{self, Catalog, ProtocolGeneration, Tool, param_headers};
use crate::secrets::mask::Reveal;
use crate::util::json::Object;
use crate::util::text::nearest;

/// A call that is about to begin.
pub struct CallSpec {
    pub parent: Option<CallId>,
    pub compensates: Option<CallId>,
    pub method: &'static str,
    pub name: String,
    pub arguments: Value,
    pub key: Option<Key>,
    /// The arguments that were taken for strings without asking the schema.
    pub untyped_names: Vec<String>,
    /// Where the arguments already carry the key.
    pub key_at: KeyPath,
    pub rules: ToolRules,
    pub overrides: RuleOverrides,
    pub approval: Approval,
    /// The peer's tools, if they were just asked for.
    pub catalog: Option<Rc<Catalog>>,
    pub template: Option<Rc<Template>>,
    /// What `template` is to a tool call, for a send.
    pub a2a_template: Option<Rc<a2a::Template>>,
}

impl CallSpec {
    /// A call of a tool, with no arguments and no key yet.
    pub fn tool(name: &str, rules: ToolRules, approval: Approval) -> CallSpec {
        CallSpec {
            parent: None,
            compensates: None,
            method: mcp::CALL_TOOL,
            name: name.to_owned(),
            arguments: Value::Null,
            key: None,
            untyped_names: Vec::new(),
            key_at: KeyPath::new(),
            rules,
            overrides: RuleOverrides::default(),
            approval,
            catalog: None,
            template: None,
            a2a_template: None,
        }
    }

    /// The same for a tool call or a send, whichever these rules are for.
    pub fn tool_or_send(name: &str, rules: ToolRules, approval: Approval) -> CallSpec {
        let method = if rules.rules.finds_tasks() { a2a::SEND } else { mcp::CALL_TOOL };
        CallSpec { method, ..CallSpec::tool(name, rules, approval) }
    }

    fn traceparent(&self, call: CallId) -> Option<String> {
        match (&self.template, &self.a2a_template) {
            (Some(template), _) => template.params.get("_meta")?["traceparent"].as_str().map(Into::into),
            (_, Some(original)) => original.traceparent.clone(),
            _ => self.key.as_ref().filter(|_| self.method == a2a::SEND).map(|key| a2a::message::own_trace(call, key)),
        }
    }

    /// The caller to record, unless the peer's record has it already or the call is no work.
    fn caller(&self, connection: &Connection) -> Option<Box<Caller>> {
        let caller = (mcp::is_work(self.method) || self.method == a2a::SEND).then(|| connection.caller())?;
        let session = connection.recorder.session();
        let is_peers =
            session.state.peer(connection.address.identity).is_some_and(|peer| peer.callers.contains(&caller));
        (!is_peers).then(|| Box::new(caller))
    }

    /// Cuts its budget to what is left of its scope's, and returns that scope if it has one.
    fn limit_to_group_budget(&mut self, recorder: &Recorder) -> Option<usize> {
        let parent = recorder.session().state.call_index(self.parent?);
        // A lookup is bound by the call that it is for, which an operator may verify long after its scope.
        let parent = parent.filter(|parent| !super::is_replayable(&recorder.call(*parent)))?;
        let scope = recorder.session().state.group_of(parent)?;
        self.rules.rules.budget = self.rules.rules.budget.into_iter().chain(recorder.remaining_budget(scope)).min();
        Some(scope)
    }

    /// A read that the host makes for its own purposes.
    pub fn read(method: &'static str, name: &str, arguments: Value, rules: ToolRules) -> CallSpec {
        let key = mcp::is_work(method).then(|| uuid::Uuid::new_v4().into());
        let plan = CallSpec::tool(name, rules.for_reading(), Approval::NobodyToAsk);
        CallSpec { method, arguments, key, catalog: Some(Rc::default()), ..plan }
    }
}

pub struct CallDriver {
    pub connection: Rc<Connection>,
    pub recorder: Rc<Recorder>,
    pub id: CallId,
    pub index: usize,
    pub rules: ToolRules,
    pub(super) overrides: RuleOverrides,
    /// The request for a task's result that is out, which the task's questions come on.
    pub(super) fetching: RefCell<Option<Rc<CallDriver>>>,
    /// The arguments of its intent, where the recording has them just as they were given.
    given: Option<(RecordRef, Value, KeyPath)>,
    catalog: Option<Rc<Catalog>>,
    untyped_names: Vec<String>,
    template: Option<Rc<Template>>,
    pub(super) a2a_template: Option<Rc<a2a::Template>>,
}

impl CallDriver {
    /// Records a new call's intent, and sets the engine to work on it. Under a scope, it gets no more
    /// than is left of that scope's budget.
    pub fn begin(connection: &Rc<Connection>, mut plan: CallSpec) -> Result<Rc<CallDriver>, journal::Error> {
        let (recorder, peer) = (&connection.recorder, connection.address.identity);
        let id = recorder.new_id();
        let scope = plan.limit_to_group_budget(recorder);
        let json = to_raw_value(&plan.arguments).expect("a value can be serialised");
        recorder.exempt_from_redaction(&plan.name, plan.key.as_ref());
        recorder.apply_privacy_rules(peer, &connection.peer.borrow())?;
        let is_covered =
            |source: CallId| recorder.session().call(source).is_some_and(|it| recorder.is_hashed(&it.target));
        recorder.mark_hashed(
            peer,
            id,
            (plan.method, &plan.name),
            plan.parent.into_iter().chain(plan.compensates).any(is_covered),
        )?;
        let asked = RequestIdentity {
            peer,
            method: plan.method,
            name: &plan.name,
            arguments: &plan.arguments,
            key_at: &plan.key_at,
        };
        let (number, is_verbatim) = recorder.record_intent(Intent {
            call: id,
            parent: plan.parent,
            peer,
            request: recorder.sink.fingerprint(&asked)?,
            method: plan.method.into(),
            name: plan.name.clone(),
            key: plan.key.clone(),
            arguments: Arguments { json: &json, key_at: plan.key_at.clone() },
            order: RunRequest {
                goal: Goal::Complete,
                approval: plan.approval,
                rules: Arc::new(plan.rules.rules.clone()),
            },
            traceparent: plan.traceparent(id),
            compensates: plan.compensates,
            caller: plan.caller(connection),
        })?;
        if scope.is_some_and(|scope| recorder.is_cancelled(scope)) {
            recorder.record(Event::Cancel(CallOnly { call: id }))?;
        }
        let body = is_verbatim.then(|| recorder.call(number).arguments);
        Ok(CallDriver::spawn(connection, number, plan, body))
    }

    /// Gives a call that is at rest a new order. Of the plan, only how to go about it counts.
    pub fn resume(
        connection: &Rc<Connection>,
        number: usize,
        goal: Goal,
        mut plan: CallSpec,
    ) -> Result<Rc<CallDriver>, journal::Error> {
        plan.limit_to_group_budget(&connection.recorder);
        let (recorder, call) = (&connection.recorder, connection.recorder.call(number).id);
        let order = RunRequest { goal, approval: plan.approval, rules: Arc::new(plan.rules.rules.clone()) };
        recorder.exempt_from_redaction(&plan.name, recorder.call(number).key.as_ref());
        recorder.apply_privacy_rules(connection.address.identity, &connection.peer.borrow())?;
        // What was withheld stays so, whatever the rules are now and whichever peer it goes to.
        let subject = recorder.call(number).target.clone();
        let is_withheld = recorder.session().is_withheld(&recorder.call(number))?
            || recorder.is_hashed_on(connection.address.identity, &subject.method, &subject.name);
        for peer in [subject.identity, connection.address.identity] {
            recorder.mark_hashed(peer, call, (&subject.method, &subject.name), is_withheld)?;
        }
        recorder.record(Event::Order(RunRecord { call, order }))?;
        Ok(CallDriver::spawn(connection, number, plan, None))
    }

    /// `body` is the record that holds the plan's arguments as they are, if one does.
    fn spawn(connection: &Rc<Connection>, number: usize, plan: CallSpec, body: Option<RecordRef>) -> Rc<CallDriver> {
        let CallSpec {
            arguments,
            key_at,
            rules,
            overrides,
            catalog,
            untyped_names: presumed_texts,
            template,
            a2a_template: original,
            ..
        } = plan;
        let (connection, recorder) = (connection.clone(), connection.recorder.clone());
        let id = recorder.call(number).id;
        let job = Rc::new(CallDriver {
            connection,
            recorder,
            id,
            index: number,
            rules,
            overrides,
            fetching: RefCell::default(),
            given: body.map(|body| (body, arguments, key_at)),
            catalog,
            untyped_names: presumed_texts,
            template,
            a2a_template: original,
        });
        let running = job.clone();
        spawn_local(async move {
            if let Err(error) = running.run().await.and_then(|()| running.stop_fetching()) {
                running.recorder.fail(&error);
            }
        });
        job
    }

    /// Waits until the engine has stopped, and returns the call's number.
    pub async fn finished(&self) -> Result<usize, journal::Error> {
        self.recorder.until(|session| !session.calls()[self.index].has_active_run()).await.map(|()| self.index)
    }

    async fn run(&self) -> Result<(), journal::Error> {
        let (recorder, call) = (&self.recorder, self.id);
        let is_turn = &*recorder.call(self.index).target.method == crate::protocol::llm::TURN;
        let mut may_pause = recorder.call(self.index).runs().max == 0;
        let mut may_collect = true;
        loop {
            recorder.check()?;
            let command = decide::next(&recorder.call(self.index), recorder.now());
            let Some(command) = command else { return Ok(()) };
            let is_send = self.rules.rules.finds_tasks();
            if is_send_step(command)
                && std::mem::take(&mut may_pause)
                && recorder.check_breakpoint(self.index, PausePoint::Call)?
            {
                continue;
            }
            // The rarer steps are boxed, or every job would be as large as the largest of them.
            match command {
                _ if self.refuse_placeholder(command)? => {}
                Command::Prepare if !is_turn && !is_send => self.prepare().await?,
                Command::Send { budget } if !is_turn && !is_send => self.send(budget).await?,
                Command::Hold if !recorder.granted.borrow().contains(&recorder.call(self.index).target) => {
                    recorder.record(Event::Hold(CallOnly { call }))?;
                }
                Command::Hold | Command::Approve => {
                    let request = recorder.call(self.index).request;
                    recorder.record(Event::Approve(Approve { call, request, arguments: None }))?;
                }
                Command::Abandon { attempt, why } => {
                    recorder.record(Event::Leave(AbandonRecord { call, attempt, why }))?;
                    self.connection.abandon(AttemptRef { call: self.index, attempt }, why)?;
                    self.reject_open_questions()?;
                }
                Command::Wait { until } => recorder.changed(until).await,
                Command::Stop(StopReason::Finished) if is_send && std::mem::take(&mut may_collect) => {
                    Box::pin(self.collect()).await?
                }
                Command::Stop(why) => return recorder.record(Event::Stop(Stopped { call, why })).map(drop),
                Command::Prepare if is_turn => Box::pin(self.prepare_turn()).await?,
                Command::Send { budget } if is_turn => Box::pin(self.send_turn(budget)).await?,
                Command::Prepare => Box::pin(self.prepare_message()).await?,
                Command::Send { budget } => Box::pin(self.send_message(budget)).await?,
                Command::Verify { purpose, budget } if is_send => Box::pin(self.search(purpose, budget)).await?,
                Command::Verify { purpose, budget } => Box::pin(self.run_verify_rule(purpose, budget)).await?,
                Command::Task { task, op: chore } if is_send => Box::pin(self.tend(task, chore)).await?,
                Command::Task { task, op: chore } => Box::pin(self.tend_deferral(task, chore)).await?,
                Command::Reply { question, budget } => Box::pin(self.reply(question, budget)).await?,
                Command::Relist => Box::pin(self.relist()).await?,
                Command::Authorize => Box::pin(self.authorize()).await?,
            }
        }
    }

    /// Sends an attempt if there is a link. Otherwise it opens one and sends nothing, because that
    /// takes time, and the engine's word was for the moment at which it was given.
    pub(super) async fn send(&self, budget: Option<Duration>) -> Result<(), journal::Error> {
        let Some(link) = self.connection.ready_link() else {
            return self.connect().await.map(drop);
        };
        if self.refuse_other_subject()? {
            return Ok(());
        }
        // Only a tool's definition says which headers its request needs.
        let has_listed = || {
            self.recorder
                .session()
                .state
                .peer(self.connection.address.identity)
                .is_some_and(|it| !it.list_calls.is_empty())
        };
        if self.mirrors_on(&link) && self.template.is_none() && !has_listed() {
            let listed = async { Ok(_ = Box::pin(self.connection.tools(&self.overrides)).await) };
            return self.await_prerequisite(listed).await.map(drop);
        }
        self.transmit(&link, budget, Object::new())
    }

    /// Sends its request, as a new attempt unless the `extra` parameters make it a next round.
    pub(super) fn transmit(
        &self,
        link: &Rc<Link>,
        budget: Option<Duration>,
        mut extra: Object,
    ) -> Result<(), journal::Error> {
        let (call, arguments) = (self.recorder.call(self.index).clone(), self.arguments()?.0);
        if call.claims.defers && link.era() != ProtocolGeneration::Modern && self.template.is_none() {
            extra.insert("task".into(), Object::new().into());
        }
        // A resource's name is its URI, which may have been withheld.
        let uri = arguments["uri"].as_str().filter(|_| &*call.target.method == mcp::READ).map(str::to_owned);
        let request = Request {
            method: &call.target.method,
            name: uri.as_deref().unwrap_or(&call.target.name),
            mirrored: self.mirrors_on(link).then(|| self.mirrored(&arguments)).flatten(),
            arguments,
            extra,
            key: call.key.as_ref(),
            has_key_field: call.claims.key_field,
            budget,
            template: self.template.as_deref(),
        };
        // A tool that only claims to be a read may be a write.
        let may_write = call.rules.contract != Some(Contract::Read);
        link.request(self.id, request, link.era(), may_write).map(drop)
    }

    fn mirrors_on(&self, link: &Link) -> bool {
        link.http().is_some()
            && link.era() == ProtocolGeneration::Modern
            && &*self.recorder.call(self.index).target.method == mcp::CALL_TOOL
    }

    /// The headers that repeat these arguments, by the latest definition of its tool.
    fn mirrored(&self, arguments: &Value) -> Option<Vec<(String, String)>> {
        let (session, name) = (self.recorder.session(), &self.recorder.call(self.index).target.name);
        let has_it = |catalog: &Rc<Catalog>| catalog.find(name).is_some();
        let recorded =
            || Some(Rc::new(session.catalog(session.state.peer(self.connection.address.identity)?).ok()??.0));
        let catalog =
            self.connection.known_tools().or_else(|| self.catalog.clone().filter(has_it)).or_else(recorded)?;
        param_headers::headers(catalog.find(name)?.schema(), arguments).ok()
    }

    /// A refusal for its headers is believed, and the request sent again, only if a new list changes those.
    async fn relist(&self) -> Result<(), journal::Error> {
        let arguments = self.arguments()?.0;
        let before = self.mirrored(&arguments);
        self.connection.expire_tools();
        if self.within_budget(self.connection.tools(&self.overrides)).await?.is_none() {
            return Ok(());
        }
        let is_same = self.mirrored(&arguments).unwrap_or_default() == before.unwrap_or_default();
        let problem = is_same.then(|| "a new list of its tools asks for no other headers".into());
        self.recorder.record(Event::Relist(Authorize { call: self.id, problem })).map(drop)
    }

    /// Learns what the peer claims of the tool, and fills in its key argument.
    async fn prepare(&self) -> Result<(), journal::Error> {
        let Some(link) = self.connect().await? else { return Ok(()) };
        if &*self.recorder.call(self.index).target.method != mcp::CALL_TOOL {
            let prepared = Prepare { call: self.id, claims: Claims::default(), arguments: None };
            return self.recorder.record(Event::Prepare(prepared)).map(drop);
        }
        // A server that cannot list its tools may still run them, unless the list is what shows
        // where the key goes.
        let needs_list = self.rules.rules.contract == Some(Contract::AtMostOnce)
            && self.rules.key_arg.is_none()
            && !self.rules.rules.key_header;
        let listed = async {
            let listed = Box::pin(self.connection.tools(&self.overrides)).await;
            if needs_list { listed } else { Ok(listed.unwrap_or_default()) }
        };
        let catalog = match &self.catalog {
            Some(catalog) => catalog.clone(),
            None => match self.await_prerequisite(listed).await? {
                Some(catalog) => catalog,
                None => return Ok(()),
            },
        };

        let call = self.recorder.call(self.index).clone();
        let tool = catalog.find(&call.target.name);
        if let Some((_, flaw)) = catalog.dropped.iter().find(|(name, _)| **name == *call.target.name) {
            let reason = format!("a client must not call this tool over HTTP, because {flaw}");
            return self
                .recorder
                .record(Event::Unsent(Unsent { call: self.id, attempt: None, reason, again_ms: None }))
                .map(drop);
        }
        if let Some(near) = nearest(&call.target.name, catalog.tools.iter().map(Tool::name)).filter(|_| tool.is_none())
        {
            let text = format!("the server does not list this tool; the nearest that it lists is `{near}`");
            self.recorder.record(Event::Note(Note { peer: call.target.identity, call: Some(self.id), text }))?;
        }
        let limit = |claims| self.recorder.session().state.hints.limit(call.target.identity, &call.target.name, claims);
        let mut claims = limit(tool.map(Tool::claims).unwrap_or_default());
        let (needs_task, allows_task) = tool.map(Tool::task_support).unwrap_or_default();
        // Some servers run tasks without declaring that they do.
        claims.defers = match (link.era(), link.server.get().is_some_and(|server| server.has_tasks)) {
            (ProtocolGeneration::Modern, has_tasks) => has_tasks,
            _ if let Some(template) = &self.template => template.params.contains_key("task"),
            (_, has_tasks) => needs_task || (has_tasks && allows_task && self.rules.wants_task),
        };
        let (mut arguments, given_at) = self.arguments()?;
        // To many a server, the string "False" is true.
        let mistyped = |name: &String| arguments::parse_typed(tool?.schema(), name, arguments[name].as_str()?).err();
        if let Some(reason) = self.untyped_names.iter().find_map(mistyped) {
            let unsent = Unsent { call: self.id, attempt: None, reason, again_ms: None };
            return self.recorder.record(Event::Unsent(unsent)).map(drop);
        }
        let key_at = key::find_path(tool, self.rules.key_arg.as_deref(), &arguments);
        if let Some(key) = call.key.as_ref().filter(|_| call.rules.is_write(claims)) {
            let key_field = link.server.get().is_some_and(|server| server.reads_key_field);
            claims = limit(Claims { key_argument: key::fill(&mut arguments, &key_at, key), key_field, ..claims });
        }
        let json = (claims.key_argument && key_at != given_at).then(|| to_raw_value(&arguments).ok()).flatten();
        let arguments = json.as_deref().map(|json| Arguments { json, key_at });
        self.recorder.record(Event::Prepare(Prepare { call: self.id, claims, arguments })).map(drop)
    }

    async fn connect(&self) -> Result<Option<Rc<Link>>, journal::Error> {
        match self.connection.ready_link() {
            Some(link) => Ok(Some(link)),
            None => Box::pin(self.await_prerequisite(self.connection.connect(&self.overrides))).await,
        }
    }

    /// Waits for something that an attempt needs. If that fails, it was an attempt that was not
    /// sent. The wait is cut short by the operator's cancel or the end of the budget.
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
        let problem = match self.connection.links().last().is_some_and(|link| link.borrowed.is_some()) {
            true => Some("the credentials are the agent's own, so only it can renew them".into()),
            false => match self.within_budget(self.connection.credentials.renew()).await? {
                Some(renewed) => renewed.err().map(|cause| cause.text.into()),
                None => return Ok(()),
            },
        };
        self.recorder.record(Event::Authorize(Authorize { call: self.id, problem })).map(drop)
    }

    /// The result of `work`, unless the operator cancels or the budget ends first. A login stops the budget's clock.
    pub(super) async fn within_budget<T>(&self, work: impl Future<Output = T>) -> Result<Option<T>, journal::Error> {
        let (mut work, mut page) = (std::pin::pin!(work), self.connection.credentials.login_page.subscribe());
        loop {
            let is_waiting = page.borrow_and_update().is_some();
            self.set_waiting_for_user(is_waiting)?;
            let left = self.recorder.call(self.index).run_budget(self.recorder.now().steady).filter(|_| !is_waiting);
            tokio::select! {
                done = &mut work => return self.set_waiting_for_user(false).map(|()| Some(done)),
                halted = self.halted() => return halted.map(|()| None),
                () = tokio::time::sleep(left.map_or(Duration::MAX, |budget| budget.remaining)) => return Ok(None),
                _ = page.changed() => {}
            }
        }
    }

    pub(super) fn set_waiting_for_user(&self, begins: bool) -> Result<(), journal::Error> {
        if self.recorder.call(self.index).engine_run.as_ref().is_some_and(|drive| drive.asked_since.is_some()) != begins
        {
            self.recorder.record(Event::Wait(journal::Wait { call: self.id, begins }))?;
        }
        Ok(())
    }

    pub async fn halted(&self) -> Result<(), journal::Error> {
        self.recorder.until(|session| session.calls()[self.index].is_halting()).await
    }

    /// The arguments to send. A secret in them that is gone leaves a marked mask.
    pub fn arguments(&self) -> Result<(Value, KeyPath), journal::Error> {
        match self.given.as_ref().filter(|_| self.has_given_arguments()) {
            Some((_, arguments, key_at)) => Ok((arguments.clone(), key_at.clone())),
            None => arguments::recorded(&self.recorder.session(), &self.recorder.call(self.index), Reveal::Everything),
        }
    }

    /// Whether its arguments are still those that it began with, of which nothing was masked or withheld.
    pub(super) fn has_given_arguments(&self) -> bool {
        self.given.as_ref().is_some_and(|(body, ..)| *body == self.recorder.call(self.index).arguments)
    }
}

/// Whether a command is a step in sending a call whose arguments are complete.
fn is_send_step(command: Command) -> bool {
    use Command::{Approve, Hold, Send, Verify};
    matches!(command, Hold | Approve | Verify { .. } | Send { .. } | Command::Stop(StopReason::Unapproved))
}
