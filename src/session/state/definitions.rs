//! Holds a server to what it has said of its tools.

use std::sync::OnceLock;

use hashbrown::HashMap;
use serde_json::Value;

use super::SessionState;
use crate::engine::{CallEvent, Claims, Digest};
use crate::journal::Frame;
use crate::protocol::jsonrpc::{Message, texts_of};
use crate::protocol::mcp::{self, Tool, ToolResult, task};
use crate::secrets::mask;
use crate::util::json;
use crate::util::schema::Validator;

/// A larger result is not checked against its schema, so that reading a recording stays quick.
const MAX_CHECKED_BYTES: usize = 4 << 20;
/// The members of a definition that say what a tool does, and what to call each.
const MEMBERS: [(&str, &str); 5] = [
    ("description", "description"),
    ("title", "title"),
    ("inputSchema", "input schema"),
    ("outputSchema", "output schema"),
    ("annotations", "annotations"),
];

#[derive(Default)]
pub(super) struct Definitions {
    tools: HashMap<Digest, HashMap<Box<str>, Definition>>,
    /// Whether any tool has an output schema. Most results can then be passed over unread.
    has_schemas: bool,
    /// The calls that the latest record brought a success, and which of its messages each one is.
    unchecked: Vec<(usize, u16)>,
}

struct Definition {
    claims: Claims,
    digests: [Digest; MEMBERS.len()],
    output: Option<(Value, OnceLock<Option<Validator>>)>,
    /// How it has changed, until a call of it has been told so.
    change: Option<String>,
}

impl Definitions {
    pub fn claims(&self, peer: Digest, tool: &str) -> Option<Claims> {
        self.find(peer, tool).map(|definition| definition.claims)
    }

    pub fn note_success(&mut self, call: usize, member: u16) {
        self.unchecked.extend(self.has_schemas.then_some((call, member)));
    }

    fn find(&self, peer: Digest, tool: &str) -> Option<&Definition> {
        self.tools.get(&peer)?.get(tool)
    }
}

impl SessionState {
    pub(super) fn take_tools(&mut self, peer: Digest, tools: &[Tool], mirrors: bool) {
        // Of two tools with one name, the first counts.
        let mut names = hashbrown::HashSet::new();
        for tool in tools.iter().filter(|tool| names.insert(tool.name())) {
            let name = crate::util::text::excerpt(tool.name());
            if let Some(flaw) = mirrors.then(|| tool.header_problem()).flatten() {
                self.breach(peer, None, format!("the tool `{name}` cannot be called over HTTP, because {flaw}"));
            }
            let digests = MEMBERS.map(|(member, _)| json::digest(&tool.definition()[member]));
            let earlier = self.definitions.find(peer, tool.name()).map(|earlier| earlier.digests);
            if earlier == Some(digests) {
                continue;
            }
            self.hints.note_definition(peer, tool);
            let change = earlier.map(|earlier| {
                let changed = (0..MEMBERS.len()).filter(|at| earlier[*at] != digests[*at]).map(|at| MEMBERS[at].1);
                format!(
                    "the tool `{name}` has changed its {} since it was listed before",
                    Vec::from_iter(changed).join(" and ")
                )
            });
            change.iter().for_each(|change| self.breach(peer, None, change.clone()));
            let output = tool.definition().get("outputSchema").filter(|it| it.is_object());
            let output = output.map(|schema| (schema.clone(), OnceLock::new()));
            self.definitions.has_schemas |= output.is_some();
            let claims = self.hints.limit(peer, tool.name(), tool.claims());
            let definition = Definition { claims, digests, output, change };
            self.definitions.tools.entry(peer).or_default().insert(tool.name().into(), definition);
        }
    }

    /// Tells the first call that is sent after its tool has changed.
    pub(super) fn mention_change(&mut self, call: usize) {
        let subject = &self.calls[call].target;
        let tools = self.definitions.tools.get_mut(&subject.identity).filter(|_| &*subject.method == mcp::CALL_TOOL);
        if let Some(change) = tools.and_then(|tools| tools.get_mut(&*subject.name)?.change.take()) {
            self.tell(call, CallEvent::ProtocolViolated(change));
        }
    }

    /// Checks the successes in a frame against their tools' output schemas.
    pub(super) fn check_outputs(&mut self, frame: &Frame<'_>) {
        while let Some((call, member)) = self.definitions.unchecked.pop() {
            if let Some(problem) = self.output_problem(call, frame, member) {
                self.tell(call, CallEvent::ProtocolViolated(problem));
            }
        }
    }

    fn output_problem(&self, call: usize, frame: &Frame<'_>, member: u16) -> Option<String> {
        let subject = Some(&self.calls[call].target).filter(|subject| &*subject.method == mcp::CALL_TOOL)?;
        let (schema, validator) = self.definitions.find(subject.identity, &subject.name)?.output.as_ref()?;
        let texts = texts_of(frame).0;
        let message = texts.iter().flat_map(|text| Message::parse(text)).nth(member.into())?;
        // A mask is not what the server sent, and an imported trace may hold only the text of a result.
        let is_as_sent = |json: &&str| !json.contains(mask::PREFIX) && !self.calls[call].gaps.frames;
        let result = message.result.or(message.params)?.get();
        let result =
            Some(task::embedded(result).unwrap_or(Ok(result)).ok()?).filter(|it| it.len() <= MAX_CHECKED_BYTES);
        let result = result.filter(|it| !crate::journal::placeholder::is_withheld(it));
        let Some(structured) = ToolResult::parse(result.filter(is_as_sent)?)?.structured else {
            let allows_null =
                validator.get_or_init(|| Validator::new(schema)).as_ref()?.problem(&Value::Null).is_none();
            return (!allows_null)
                .then(|| "its tool has an output schema, and the result has no `structuredContent`".into());
        };
        let problem = validator.get_or_init(|| Validator::new(schema)).as_ref()?.problem(&structured)?;
        Some(format!("the result does not fit its tool's output schema: {problem}"))
    }
}
