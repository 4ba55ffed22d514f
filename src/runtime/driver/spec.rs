//! What a new call is to do, and under which rules.

use std::rc::Rc;

use serde_json::Value;

use crate::config::{RuleOverrides, ToolRules};
use crate::engine::{Approval, CallId, CallIndex, CallKind, Caller, Key};
use crate::protocol::a2a;
use crate::protocol::mcp::key::KeyPath;
use crate::protocol::mcp::request::Template;
use crate::protocol::mcp::{self, Catalog};
use crate::runtime::groups;
use crate::runtime::peer::connection::Connection;
use crate::runtime::recording::recorder::Recorder;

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
    /// The parts of a guarded client's own tool call that each attempt repeats.
    pub template: Option<Rc<Template>>,
    /// The parts of a guarded client's own send that each attempt repeats.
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

    /// A tool call or a send, whichever these rules are for.
    pub fn tool_or_send(name: &str, rules: ToolRules, approval: Approval) -> CallSpec {
        let method = if rules.rules.finds_tasks() { a2a::SEND } else { mcp::CALL_TOOL };
        CallSpec { method, ..CallSpec::tool(name, rules, approval) }
    }

    pub(super) fn traceparent(&self, call: CallId) -> Option<String> {
        match (&self.template, &self.a2a_template) {
            (Some(template), _) => template.params.get("_meta")?["traceparent"].as_str().map(Into::into),
            (_, Some(original)) => original.traceparent.clone(),
            (None, None) if self.method == a2a::SEND => Some(a2a::message::own_trace(call, self.key.as_ref()?)),
            (None, None) => None,
        }
    }

    /// The caller to record with the call. There is none for a setup request, or if the peer's record has the caller.
    pub(super) fn caller(&self, connection: &Connection) -> Option<Box<Caller>> {
        if !mcp::is_work(self.method) && self.method != a2a::SEND {
            return None;
        }
        let caller = connection.caller();
        let session = connection.recorder.session();
        let is_on_peer_record =
            session.state.peer(connection.address.identity).is_some_and(|peer| peer.callers.contains(&caller));
        (!is_on_peer_record).then(|| Box::new(caller))
    }

    /// Cuts the call's budget to the rest of its group's budget, and returns the group if there is one.
    pub(super) fn limit_to_group_budget(&mut self, recorder: &Recorder) -> Option<CallIndex> {
        let parent = recorder.session().state.call_index(self.parent?);
        // A lookup is bound by the call that it is for, which an operator may verify long after its group.
        let parent =
            parent.filter(|parent| !matches!(recorder.call(*parent).kind(), CallKind::Tool | CallKind::Send))?;
        let group = recorder.session().state.group_of(parent)?;
        self.rules.rules.budget =
            self.rules.rules.budget.into_iter().chain(groups::remaining_budget(recorder, group)).min();
        Some(group)
    }

    /// A read that the runtime makes for its own purposes.
    pub fn read(method: &'static str, name: &str, arguments: Value, rules: ToolRules) -> CallSpec {
        let key = mcp::is_work(method).then(|| uuid::Uuid::new_v4().into());
        let spec = CallSpec::tool(name, rules.for_reading(), Approval::NobodyToAsk);
        CallSpec { method, arguments, key, catalog: Some(Rc::default()), ..spec }
    }
}
