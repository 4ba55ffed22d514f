//! Drives a call to an MCP server: a tool call, a resource read, a prompt, or a read that the runtime needs.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::client::McpClient;
use super::link::Link;
use super::verify;
use crate::engine::decide::TaskOp;
use crate::engine::{CallKind, Claims, Contract, Rules, VerifyPurpose};
use crate::journal::{self, Arguments, Authorize, Event, Prepare};
use crate::protocol::mcp::request::{Request, Template};
use crate::protocol::mcp::{self, Catalog, ProtocolGeneration, Tool, key, param_headers};
use crate::runtime::arguments;
use crate::runtime::driver::{CallDriver, CallSpec, PendingRun, ProtocolDriver, spawn_run};
use crate::runtime::exchange::Effect;
use crate::runtime::peer::connection::Connection;
use crate::session::recorded_tools;
use crate::util::json::Object;
use crate::util::text::nearest;

pub struct McpDriver {
    pub(super) driver: Rc<CallDriver>,
    pub(super) client: McpClient,
    /// The `tasks/result` request that is in flight. The task's questions arrive on it.
    pub(super) result_request: RefCell<Option<Rc<CallDriver>>>,
    /// The server's tools, if they were listed just before the call began.
    catalog: Option<Rc<Catalog>>,
    /// The arguments that were taken for strings without checking the schema.
    untyped_names: Vec<String>,
    /// Present if the call came from a guard's client.
    template: Option<Rc<Template>>,
}

impl ProtocolDriver for McpDriver {
    fn driver(&self) -> &CallDriver {
        &self.driver
    }

    async fn prepare(&self) -> Result<(), journal::Error> {
        let Some(link) = self.connect().await? else { return Ok(()) };
        if self.driver.call().kind() != CallKind::Tool {
            let prepared = Prepare { call: self.driver.id, claims: Claims::default(), arguments: None, rules: None };
            return self.driver.recorder.record(Event::Prepare(prepared)).map(drop);
        }
        match self.catalog().await? {
            Some(catalog) => self.prepare_tool_call(&link, &catalog),
            None => Ok(()),
        }
    }

    async fn send(&self, budget: Option<Duration>) -> Result<(), journal::Error> {
        let overrides = &self.driver.overrides;
        let Some(link) = self.client.ready_link() else {
            return self.connect().await.map(drop);
        };
        if self.driver.refuse_other_subject()? {
            return Ok(());
        }
        // Only a tool's definition says which headers its request needs.
        if self.uses_param_headers(&link) && self.template.is_none() && !self.has_listed_tools() {
            let listed = async {
                _ = Box::pin(self.client.tools(overrides)).await;
                Ok(())
            };
            return self.driver.await_prerequisite(listed).await.map(drop);
        }
        self.transmit(&link, budget, Object::new())
    }

    async fn verify(&self, purpose: VerifyPurpose, budget: Option<Duration>) -> Result<(), journal::Error> {
        verify::run_rule(self, purpose, budget).await
    }

    async fn operate_on_task(&self, task: usize, op: TaskOp) -> Result<(), journal::Error> {
        self.run_task_op(task, op).await
    }

    async fn reply(&self, question: usize, budget: Option<Duration>) -> Result<(), journal::Error> {
        self.send_answer(question, budget).await
    }

    /// A refusal of the request's headers is believed, and the request sent again, only if a new list changes them.
    async fn relist(&self) -> Result<(), journal::Error> {
        let CallDriver { recorder, overrides, .. } = &*self.driver;
        let arguments = self.driver.arguments()?.0;
        let before = self.param_headers(&arguments);
        self.client.expire_tools();
        if self.driver.within_budget(self.client.tools(overrides)).await?.is_none() {
            return Ok(());
        }
        let is_same = self.param_headers(&arguments).unwrap_or_default() == before.unwrap_or_default();
        let problem = is_same.then(|| "a new list of its tools asks for no other headers".into());
        recorder.record(Event::Relist(Authorize { call: self.driver.id, problem })).map(drop)
    }

    fn after_abandon(&self) -> Result<(), journal::Error> {
        self.reject_open_questions()
    }

    fn after_stop(&self) -> Result<(), journal::Error> {
        self.cancel_result_request()
    }
}

impl McpDriver {
    pub fn spawn(PendingRun { driver, catalog, untyped_names, template, .. }: PendingRun) -> Rc<CallDriver> {
        let client = McpClient::of(&driver.connection);
        spawn_run(McpDriver {
            driver: driver.clone(),
            client,
            result_request: RefCell::default(),
            catalog,
            untyped_names,
            template,
        });
        driver
    }

    /// Records a new MCP call's intent, and starts the engine on the call.
    pub fn begin(connection: &Rc<Connection>, spec: CallSpec) -> Result<Rc<CallDriver>, journal::Error> {
        CallDriver::begin(connection, spec).map(McpDriver::spawn)
    }

    /// The link to the server, or `None` if connecting failed or was cut short.
    async fn connect(&self) -> Result<Option<Rc<Link>>, journal::Error> {
        let overrides = &self.driver.overrides;
        match self.client.ready_link() {
            Some(link) => Ok(Some(link)),
            None => Box::pin(self.driver.await_prerequisite(self.client.connect(overrides))).await,
        }
    }

    /// The server's tools, or `None` if the call cannot go on without them.
    async fn catalog(&self) -> Result<Option<Rc<Catalog>>, journal::Error> {
        if let Some(catalog) = &self.catalog {
            return Ok(Some(catalog.clone()));
        }
        let CallDriver { overrides, rules, .. } = &*self.driver;
        // A server that cannot list its tools may still run them, unless only the list shows where the key goes.
        let needs_list =
            rules.rules.contract == Some(Contract::AtMostOnce) && rules.key_arg.is_none() && !rules.rules.key_header;
        let listed = async {
            let listed = Box::pin(self.client.tools(overrides)).await;
            if needs_list { listed } else { Ok(listed.unwrap_or_default()) }
        };
        self.driver.await_prerequisite(listed).await
    }

    fn has_listed_tools(&self) -> bool {
        let session = self.driver.recorder.session();
        session.state.peer(self.driver.connection.address.identity).is_some_and(|peer| !peer.list_calls.is_empty())
    }

    /// Records what the server claims about the tool, and fills in its key argument.
    fn prepare_tool_call(&self, link: &Link, catalog: &Catalog) -> Result<(), journal::Error> {
        let driver = &self.driver;
        let call = driver.call().clone();
        let target = &call.target;
        let tool = catalog.find(&target.name);
        if let Some((_, flaw)) = catalog.dropped.iter().find(|(name, _)| **name == *target.name) {
            return driver.record_unsent(format!("a client must not call this tool over HTTP, because {flaw}"));
        }
        if tool.is_none()
            && let Some(near) = nearest(&target.name, catalog.tools.iter().map(Tool::name))
        {
            driver.record_note(format!("the server does not list this tool; the nearest that it lists is `{near}`"))?;
        }
        let limit = |claims| driver.recorder.session().state.hints.limit(target.identity, &target.name, claims);
        let mut claims = limit(tool.map(Tool::claims).unwrap_or_default());
        claims.defers = self.may_run_as_task(link, tool);
        let (mut arguments, given_at) = driver.arguments()?;
        // To many a server, the string "False" is true.
        let mistyped = |name: &String| arguments::parse_typed(tool?.schema(), name, arguments[name].as_str()?).err();
        if let Some(reason) = self.untyped_names.iter().find_map(mistyped) {
            return driver.record_unsent(reason.to_string());
        }
        let rules = self.refine_rules(catalog, &arguments);
        let key_at = key::find_path(tool, driver.rules.key_arg.as_deref(), &arguments);
        if let Some(key) = &call.key
            && call.rules.is_write(claims)
        {
            let key_field = link.server.get().is_some_and(|server| server.reads_key_field);
            claims = limit(Claims { key_argument: key::fill(&mut arguments, &key_at, key), key_field, ..claims });
        }
        let json = if claims.key_argument && key_at != given_at { to_raw_value(&arguments).ok() } else { None };
        let arguments = json.as_deref().map(|json| Arguments { json, key_at });
        driver.recorder.record(Event::Prepare(Prepare { call: driver.id, claims, arguments, rules })).map(drop)
    }

    /// The rules to record, if the server's rule pack or the arguments add to those that the run began with.
    fn refine_rules(&self, catalog: &Catalog, arguments: &Value) -> Option<Arc<Rules>> {
        let driver = &self.driver;
        if driver.rules.is_final {
            return None;
        }
        let mut rules = driver.rules.clone();
        let tool = driver.call().target.name.clone();
        let has_changed =
            driver.connection.peer.borrow().refine(&mut rules, &tool, &driver.overrides, catalog, Some(arguments));
        has_changed.then(|| Arc::new(driver.refined.get_or_init(|| rules).rules.clone()))
    }

    /// Whether the server says of a tool that it only reads, and has said so all along.
    pub(super) async fn claims_read_only(&self, tool: &str) -> bool {
        let catalog = match &self.catalog {
            Some(catalog) => Some(catalog.clone()),
            None => Box::pin(self.client.tools(&self.driver.overrides)).await.ok(),
        };
        let claims = catalog.as_ref().and_then(|catalog| catalog.find(tool)).map(Tool::claims).unwrap_or_default();
        let session = self.driver.recorder.session();
        session.state.hints.limit(self.driver.connection.address.identity, tool, claims).read_only
    }

    fn may_run_as_task(&self, link: &Link, tool: Option<&Tool>) -> bool {
        let has_tasks = link.server.get().is_some_and(|server| server.has_tasks);
        if link.era() == ProtocolGeneration::Modern {
            return has_tasks;
        }
        if let Some(template) = &self.template {
            return template.params.contains_key("task");
        }
        // Some servers run tasks without declaring that they do.
        let (needs_task, allows_task) = tool.map(Tool::task_support).unwrap_or_default();
        needs_task || (has_tasks && allows_task && self.driver.rules.wants_task)
    }

    /// Sends the request, as a new attempt unless the `extra` parameters make it the next round of one.
    pub(super) fn transmit(
        &self,
        link: &Rc<Link>,
        budget: Option<Duration>,
        mut extra: Object,
    ) -> Result<(), journal::Error> {
        let call = self.driver.call().clone();
        let arguments = self.driver.arguments()?.0;
        if call.claims.defers && link.era() != ProtocolGeneration::Modern && self.template.is_none() {
            extra.insert("task".into(), Object::new().into());
        }
        // A resource's name is its URI, which may have been withheld.
        let uri = if &*call.target.method == mcp::READ { arguments["uri"].as_str().map(str::to_owned) } else { None };
        let request = Request {
            method: &call.target.method,
            name: uri.as_deref().unwrap_or(&call.target.name),
            mirrored: if self.uses_param_headers(link) { self.param_headers(&arguments) } else { None },
            arguments,
            extra,
            key: call.key.as_ref(),
            has_key_field: call.claims.key_field,
            budget,
            progress_token: None,
            template: self.template.as_deref(),
        };
        // A tool that only claims to be a read may be a write.
        let effect = if call.rules.contract == Some(Contract::Read) { Effect::Read } else { Effect::Write };
        link.request(self.driver.id, request, link.era(), effect).map(drop)
    }

    fn uses_param_headers(&self, link: &Link) -> bool {
        link.http().is_some() && link.era() == ProtocolGeneration::Modern && self.driver.call().kind() == CallKind::Tool
    }

    /// The headers that repeat these arguments, by the latest definition of the tool.
    fn param_headers(&self, arguments: &Value) -> Option<Vec<(String, String)>> {
        let connection = &self.driver.connection;
        let session = self.driver.recorder.session();
        let name = &self.driver.call().target.name;
        let given = || self.catalog.clone().filter(|catalog| catalog.find(name).is_some());
        let recorded = || recorded_tools(&session, connection.address.identity).ok()?.map(Rc::new);
        let catalog = self.client.known_tools().or_else(given).or_else(recorded)?;
        param_headers::headers(catalog.find(name)?.schema(), arguments).ok()
    }
}
