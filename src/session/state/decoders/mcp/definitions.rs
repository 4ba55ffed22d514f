//! Checks a server against its own definitions of its tools.

use std::sync::OnceLock;

use hashbrown::{HashMap, HashSet};
use serde_json::Value;

use crate::engine::{Call, CallEvent, CallIndex, CallKind, Claims, Digest, MessageRef, Outcome};
use crate::journal::{Frame, placeholder};
use crate::protocol::jsonrpc::{Message, texts_of};
use crate::protocol::mcp::{Tool, ToolResult, task};
use crate::secrets::mask;
use crate::session::state::context::Context;
use crate::util::schema::Validator;
use crate::util::{json, text};

/// A larger result is not checked against its schema, so that reading a recording stays quick.
const MAX_CHECKED_BYTES: usize = 4 << 20;
/// The fields of a definition that say what a tool does, each with its name in messages.
const FIELDS: [(&str, &str); 5] = [
    ("description", "description"),
    ("title", "title"),
    ("inputSchema", "input schema"),
    ("outputSchema", "output schema"),
    ("annotations", "annotations"),
];

/// Whether listed tools have to follow the rules for parameters that travel in HTTP headers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HeaderRules {
    Apply,
    Ignore,
}

#[derive(Default)]
pub(super) struct Definitions {
    tools: HashMap<Digest, HashMap<Box<str>, Definition>>,
    /// Whether any tool has an output schema. If none has, no result needs to be read.
    has_schemas: bool,
    /// The calls that succeeded in the latest record, each with the index of its message there.
    unchecked: Vec<(CallIndex, u16)>,
}

struct Definition {
    claims: Claims,
    digests: [Digest; FIELDS.len()],
    output_schema: Option<Value>,
    /// The validator is compiled when the first result is checked, and is `None` if the schema is not valid.
    output_validator: OnceLock<Option<Validator>>,
    /// How the definition has changed, until that has been reported on a call of the tool.
    change: Option<String>,
}

impl Definitions {
    pub fn claims(&self, peer: Digest, tool: &str) -> Option<Claims> {
        self.find(peer, tool).map(|definition| definition.claims)
    }

    pub fn add_tools(&mut self, context: &mut Context<'_>, peer: Digest, tools: &[Tool], header_rules: HeaderRules) {
        // Of two tools with one name, the first counts.
        let mut names = HashSet::new();
        for tool in tools.iter().filter(|tool| names.insert(tool.name())) {
            let name = text::excerpt(tool.name());
            if header_rules == HeaderRules::Apply
                && let Some(problem) = tool.header_problem()
            {
                context.report_violation(
                    peer,
                    &format!("the tool `{name}` cannot be called over HTTP, because {problem}"),
                );
            }
            let digests = FIELDS.map(|(field, _)| json::digest(&tool.definition()[field]));
            let earlier = self.find(peer, tool.name()).map(|earlier| earlier.digests);
            if earlier == Some(digests) {
                continue;
            }
            context.hints.add_definition(peer, tool);
            let change = earlier.map(|earlier| {
                let changed = (0..FIELDS.len()).filter(|index| earlier[*index] != digests[*index]);
                let changed: Vec<&str> = changed.map(|index| FIELDS[index].1).collect();
                format!("the tool `{name}` has changed its {} since it was listed before", changed.join(" and "))
            });
            if let Some(change) = &change {
                context.report_violation(peer, change);
            }
            let output_schema = tool.definition().get("outputSchema").filter(|schema| schema.is_object()).cloned();
            self.has_schemas |= output_schema.is_some();
            let claims = context.hints.limit(peer, tool.name(), tool.claims());
            let definition = Definition { claims, digests, output_schema, output_validator: OnceLock::new(), change };
            self.tools.entry(peer).or_default().insert(tool.name().into(), definition);
        }
    }

    /// Reports a changed definition on the first call of that tool that is sent afterwards.
    pub fn report_change(&mut self, context: &mut Context<'_>, call: CallIndex) {
        let target = &context.calls[call].target;
        if target.kind == CallKind::Tool
            && let Some(tools) = self.tools.get_mut(&target.identity)
            && let Some(definition) = tools.get_mut(&*target.name)
            && let Some(change) = definition.change.take()
        {
            context.emit(call, CallEvent::ProtocolViolated(change));
        }
    }

    /// Queues a successful answer for [`Definitions::check_outputs`].
    pub fn queue_output_check(&mut self, call: CallIndex, outcome: &Outcome, answer: Option<MessageRef>) {
        if self.has_schemas
            && let (Outcome::Success, Some((_, batch_index))) = (outcome, answer)
        {
            self.unchecked.push((call, batch_index));
        }
    }

    /// Checks the successes in a frame against their tools' output schemas.
    pub fn check_outputs(&mut self, context: &mut Context<'_>, frame: &Frame<'_>) {
        while let Some((call, batch_index)) = self.unchecked.pop() {
            if let Some(problem) = self.output_problem(&context.calls[call], frame, batch_index) {
                context.emit(call, CallEvent::ProtocolViolated(problem));
            }
        }
    }

    /// Drops the queued checks. An observed result may hold only the text of what the server sent.
    pub fn skip_output_checks(&mut self) {
        self.unchecked.clear();
    }

    fn find(&self, peer: Digest, tool: &str) -> Option<&Definition> {
        self.tools.get(&peer)?.get(tool)
    }

    fn output_problem(&self, call: &Call, frame: &Frame<'_>, batch_index: u16) -> Option<String> {
        // An imported trace may hold only the text of a result.
        if call.kind() != CallKind::Tool || call.gaps.frames {
            return None;
        }
        let definition = self.find(call.target.identity, &call.target.name)?;
        let schema = definition.output_schema.as_ref()?;
        let texts = texts_of(frame).0;
        let message = texts.iter().flat_map(|text| Message::parse(text)).nth(batch_index.into())?;
        let result = message.result.or(message.params)?.get();
        let result = task::embedded(result).unwrap_or(Ok(result)).ok()?;
        // A placeholder or a mask is not what the server sent.
        if result.len() > MAX_CHECKED_BYTES || placeholder::is_withheld(result) || result.contains(mask::PREFIX) {
            return None;
        }
        let structured = ToolResult::parse(result)?.structured;
        let validator = definition.output_validator.get_or_init(|| Validator::new(schema)).as_ref()?;
        match structured {
            Some(structured) => {
                let problem = validator.problem(&structured)?;
                Some(format!("the result does not fit its tool's output schema: {problem}"))
            }
            None => validator
                .problem(&Value::Null)
                .map(|_| "its tool has an output schema, and the result has no `structuredContent`".into()),
        }
    }
}
