//! Reads arguments, answers and tool lists from the recording, when someone asks for them.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::config::rules::compensate::CallTemplate;
use crate::engine::{Call, Digest, MessageRef, RecordRef, State, Task};
use crate::journal::{self, Event, Record};
use crate::protocol::a2a::task::Assembly;
use crate::protocol::a2a::{self, Card, Envelope, ParsedRequest, ParsedResponse};
use crate::protocol::acp::run::{self, RunResponse};
use crate::protocol::jsonrpc::{self, Message, texts_of};
use crate::protocol::mcp::key::KeyPath;
use crate::protocol::mcp::{self, Catalog, Tool, ToolResult};
use crate::session::{PeerState, Session};
use crate::util::json::{Object, Outline, exceeds_token_limit, parse_bounded};

/// The arguments of a call from a trace that does not hold them.
const UNKNOWN: &str = "null";

/// The JSON of a response, exactly as the peer wrote it.
#[derive(Clone)]
pub enum Answer {
    Result(String),
    Error(String),
}

impl Answer {
    pub fn json(&self) -> &str {
        let (Answer::Result(json) | Answer::Error(json)) = self;
        json
    }

    /// What a person would want to read: a tool's text and structured content, or else the JSON.
    pub fn readable(&self) -> String {
        if exceeds_token_limit(self.json()) {
            return self.json().to_owned();
        }
        let pretty = |text: &str| match exceeds_token_limit(text) {
            true => text.to_owned(),
            false => Outline::new(text.to_owned()).map_or_else(|text| text, |outline| outline.pretty()),
        };
        if let Some(task) = self.a2a_result() {
            let parts = [a2a::task::output(&task), a2a::task::status_text(&task)];
            return parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<String>>().join("\n");
        }
        let result = ToolResult::parse(self.json()).filter(|_| matches!(self, Answer::Result(_))).unwrap_or_default();
        let describe = |block: &Value| match (block["name"].as_str(), block["arguments"].as_str()) {
            (Some(name), Some(arguments)) if block["type"] == "tool_call" => format!("{name} {}", pretty(arguments)),
            _ => pretty(&ToolResult::describe(block)),
        };
        let said = |(role, block): (Option<&str>, &Value)| {
            role.map_or_else(|| describe(block), |role| format!("{role}: {}", describe(block)))
        };
        let mut parts: Vec<String> = result.blocks().map(said).collect();
        if parts.is_empty() {
            parts.push(pretty(&result.structured.map_or_else(|| self.json().to_owned(), |it| it.to_string())));
        }
        parts.join("\n")
    }

    /// The task or the message that it is, if it is an agent's. A run is given as a task.
    pub fn a2a_result(&self) -> Option<Value> {
        let may_be = matches!(self, Answer::Result(json) if json.contains(r#""status""#) || json.contains(r#""role""#));
        // A tool's result may have those words too, and one of millions of values is not parsed just to find that out.
        let is_agents = |json| {
            ParsedResponse::parse(json).is_ok() || matches!(RunResponse::parse(json), Ok(RunResponse::Run { .. }))
        };
        let may_be = may_be && (!exceeds_token_limit(self.json()) || is_agents(self.json()));
        let result = may_be.then(|| self.value()).filter(a2a::task::is_result)?;
        Some(if run::is_run(&result) { run::as_task(&result).into_owned() } else { result })
    }

    /// Its code, if it is an error.
    pub fn code(&self) -> Option<i64> {
        #[derive(Deserialize)]
        struct Coded {
            code: i64,
        }
        let Answer::Error(json) = self else { return None };
        jsonrpc::object(json).map(|Coded { code }| code)
    }

    /// The parsed JSON, unless it has too many values or is nested too deeply.
    pub fn parse_bounded(&self) -> Option<Value> {
        parse_bounded(self.json()).ok()
    }

    /// The parsed JSON, or null if it is nested too deeply to parse.
    pub fn value(&self) -> Value {
        serde_json::from_str(self.json()).unwrap_or_default()
    }
}

impl Session {
    pub(in crate::session) fn with_record<T>(
        &self,
        body: RecordRef,
        read: impl FnOnce(Record<'_>) -> T,
    ) -> Result<T, journal::Error> {
        let line = self.reader.fetch(self.state.rows[body.0 as usize].place())?;
        let changed =
            |_| journal::Error::reading(self.path())(std::io::Error::other("it has changed since it was opened"));
        serde_json::from_slice(&line).map(read).map_err(changed)
    }

    /// A call's arguments as JSON, as they were or will be sent, and where they carry its key.
    pub fn arguments(&self, call: &Call) -> Result<(String, KeyPath), journal::Error> {
        let arguments = self.with_record(call.arguments, |record| match record.event {
            Event::Intent(journal::Intent { arguments, .. })
            | Event::Prepare(journal::Prepare { arguments: Some(arguments), .. })
            | Event::Approve(journal::Approve { arguments: Some(arguments), .. })
            | Event::Resume(journal::Resume { arguments: Some(arguments), .. }) => {
                Some((arguments.json.get().to_owned(), arguments.key_at))
            }
            Event::Inherit(it) => Some((it.arguments.json.get().to_owned(), it.arguments.key_at)),
            Event::Send(frame) | Event::Ask(frame) if a2a::has_method(&call.target.method) => {
                Some((ParsedRequest::of(&frame, &frame.payload().lossy().0)?.arguments().to_owned(), KeyPath::new()))
            }
            Event::Send(frame) | Event::Ask(frame) => {
                let texts = texts_of(&frame).0;
                let message = texts.iter().flat_map(|text| Message::parse(text)).nth(call.batch_index.into())?;
                let is_unknown = call.gaps.arguments && message.arguments() == "{}";
                Some((if is_unknown { UNKNOWN } else { message.arguments() }.to_owned(), KeyPath::new()))
            }
            _ => None,
        })?;
        Ok(arguments.unwrap_or_else(|| ("{}".into(), KeyPath::new())))
    }

    /// A call's arguments in a few words.
    pub fn argument_summary(&self, call: &Call) -> String {
        self.argument_summary_with(call, |json| json)
    }

    /// Like [`Session::brief`], for the arguments as `edit` leaves them.
    pub fn argument_summary_with(&self, call: &Call, edit: impl FnOnce(String) -> String) -> String {
        let Ok((json, key_at)) = self.arguments(call) else { return String::new() };
        if json == UNKNOWN && call.gaps.arguments {
            return "(arguments unknown)".into();
        }
        let json = edit(json);
        let said = (&*call.target.method == a2a::SEND).then(|| a2a::message::brief(&json)).flatten();
        said.unwrap_or_else(|| crate::util::json::brief(&json, &key_at))
    }

    pub fn answer(&self, call: &Call) -> Result<Option<Answer>, journal::Error> {
        if &*call.target.method == crate::protocol::llm::TURN {
            return self.turn_answer(call);
        }
        let Some((body, member)) = call.answer() else { return Ok(None) };
        if let Some(task) = call.sent_task().filter(|task| !task.chunks.is_empty()) {
            return self.task(task).map(|json| Some(Answer::Result(json)));
        } else if a2a::has_method(&call.target.method)
            && let Some(text) = self.text_of((body, member))?
        {
            let is_failure = !call.attempts.iter().any(|attempt| attempt.succeeded());
            return Ok(Envelope::open(&text, is_failure).map(|envelope| match envelope {
                Envelope::Result(result) => {
                    Answer::Result(ParsedResponse::parse(result).map_or(result, |said| said.json).to_owned())
                }
                Envelope::Error(error, _) => Answer::Error(error.to_owned()),
            }));
        }
        let answer = self.reply((body, member))?;
        let has_task = !call.tasks().is_empty();
        Ok(match answer.as_ref().filter(|_| has_task).and_then(|answer| mcp::task::embedded(answer.json())) {
            Some(Ok(result)) => Some(Answer::Result(result.to_owned())),
            Some(Err(error)) => Some(Answer::Error(error.to_owned())),
            None => answer,
        })
    }

    /// The fingerprint of what a call was first asked to send, before any edit by the operator.
    pub fn first_request(&self, number: usize) -> Result<Digest, journal::Error> {
        self.with_record(RecordRef(self.span(number).start as u32), |record| match record.event {
            Event::Intent(intent) => intent.request,
            _ => self.calls()[number].request,
        })
    }

    /// The compensation that a playbook gave for one of its steps.
    pub fn compensation(&self, number: usize) -> Result<Option<CallTemplate>, journal::Error> {
        let read = |record: Record<'_>| if let Event::Undo(undo) = record.event { Some(undo.by) } else { None };
        let rows = self.span(number).rev().filter(|row| self.row_call(*row) == Some(number));
        rows.map(|row| self.with_record(RecordRef(row as u32), read)).find_map(Result::transpose).transpose()
    }

    /// What the operator had passed on in place of a call's result.
    pub fn edited_result(&self, call: &Call) -> Result<Option<Answer>, journal::Error> {
        let read = |record: Record<'_>| match record.event {
            Event::Resume(resume) => resume.result.map(|result| Answer::Result(result.get().to_owned())),
            _ => None,
        };
        call.edited_result().map_or(Ok(None), |body| self.with_record(body, read))
    }

    /// One JSON-RPC response, such as that to an earlier attempt.
    pub fn reply(&self, (body, member): MessageRef) -> Result<Option<Answer>, journal::Error> {
        self.with_record(body, |record| {
            let answer = |result: Option<&RawValue>, error: Option<&RawValue>| {
                let error = error.map(|error| Answer::Error(error.get().to_owned()));
                error.or(result.map(|result| Answer::Result(result.get().to_owned())))
            };
            match &record.event {
                Event::Recv(frame) => {
                    let texts = texts_of(frame).0;
                    let message = texts.iter().flat_map(|text| Message::parse(text)).nth(member.into())?;
                    // A task can end in a notification.
                    answer(message.result.or(message.params), message.error)
                }
                Event::Inherit(it) => answer(it.result, it.error),
                _ => None,
            }
        })
    }

    /// A task as it stands, put together from what was said of it.
    pub fn task(&self, task: &Task) -> Result<String, journal::Error> {
        let (chain, mut assembly) = (task.current_chunks(), Assembly::default());
        let mut of_run: Option<run::Assembly> = None;
        for (at, piece) in chain.iter().enumerate() {
            let Some(text) = self.text_of(piece.message)? else { continue };
            match (at == 0).then(|| RunResponse::parse(&text)) {
                Some(Ok(RunResponse::Run { json, .. })) if chain.len() == 1 => return Ok(json.to_owned()),
                Some(Ok(RunResponse::Run { .. } | RunResponse::Output)) => of_run = Some(run::Assembly::default()),
                _ => {}
            }
            if let Some(run) = &mut of_run {
                run.add(&text);
                continue;
            }
            let Some(Envelope::Result(result)) = Envelope::open(&text, false) else { continue };
            match ParsedResponse::parse(result) {
                Ok(said) if chain.len() == 1 && said.is_whole() => return Ok(said.json.to_owned()),
                Ok(said) => assembly.add(&said),
                Err(_) => {}
            }
        }
        Ok(of_run.map_or_else(|| assembly.into_json(), run::Assembly::into_json))
    }

    /// One body or event from an agent, exactly as it came.
    pub fn text_of(&self, (body, member): MessageRef) -> Result<Option<String>, journal::Error> {
        self.with_record(body, |record| match &record.event {
            Event::Recv(frame) | Event::Push(frame) => {
                texts_of(frame).0.into_iter().nth(member.into()).map(String::from)
            }
            Event::Inherit(it) => it.result.map(|result| result.get().to_owned()),
            _ => None,
        })
    }

    /// The latest whole list of a peer's tools, and whether a later attempt to list them failed.
    pub fn catalog(&self, peer: &PeerState) -> Result<Option<(Catalog, bool)>, journal::Error> {
        let (mut is_stale, mut pages) = (false, Vec::new());
        for call in peer
            .list_calls
            .iter()
            .rev()
            .filter(|number| self.state.is_known(**number))
            .map(|number| &self.calls()[*number])
        {
            if a2a::has_method(&call.target.method) {
                let read = |answer: Answer| match peer.record.url.as_deref().filter(|_| peer.speaks_acp()) {
                    Some(url) => Card::of_manifests(answer.json(), url).ok(),
                    None => Card::parse(answer.json()).ok(),
                };
                match self.answer(call)?.and_then(read) {
                    Some(card) => {
                        let mut catalog = catalog_of_card(&card);
                        catalog.card_summary.splice(1..1, peer.card.iter().flat_map(journal::CardCheck::facts));
                        return Ok(Some((catalog, is_stale)));
                    }
                    None => is_stale |= call.state() != State::Running && &*call.target.method == a2a::Op::Card.name(),
                }
                continue;
            }
            pages.push(call);
            if self.arguments(call)?.0.contains(r#""cursor""#) {
                continue;
            }
            let mut catalog = Catalog::default();
            for page in pages.drain(..).rev() {
                let Some(answer @ Answer::Result(_)) = self.answer(page)?.filter(|it| !exceeds_token_limit(it.json()))
                else {
                    is_stale |= page.state() != State::Running;
                    break;
                };
                if catalog.add_page(answer.value()).is_none() {
                    return Ok(Some((catalog, is_stale)));
                }
            }
        }
        Ok(None)
    }
}

/// The fields of a message to an agent.
pub fn message_schema() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    json!({"type": "object", "properties": {
        "text": text("What to tell the agent."),
        "data": {"type": "object", "description": "JSON to send with it."},
        "file": text("The path or the URL of a file to send with it."),
        "task": text("The id of a task to answer, or to continue if it has ended."),
        "context": text("The id of a conversation to go on with."),
    }})
}

/// The same, with the choice of an agent where the card is that of an ACP server with several.
pub fn message_schema_for(card: &Card) -> Value {
    let (mut schema, agents) = (message_schema(), card.agents());
    if agents.len() > 1 {
        let description = "The agent to send it to. An answer to a task needs none.";
        schema["properties"]["agent"] = json!({"type": "string", "enum": agents, "description": description});
    }
    schema
}

/// An agent's skills as tools. No skill can be addressed, so each takes the same message. An ACP
/// server's agents can, so the message of each names it.
pub fn catalog_of_card(card: &Card) -> Catalog {
    let has_several = card.agents().len() > 1;
    let tool = |name: &str, description: String| {
        let mut schema = message_schema();
        if has_several {
            schema["properties"]["agent"] = json!({"type": "string", "enum": [name], "default": name});
        }
        json!({"name": name, "description": description, "inputSchema": schema})
    };
    let mut tools = Vec::from_iter(card.skills().into_iter().map(|skill| {
        let examples = skill.examples.iter().map(|example| format!("\nFor example: {example}"));
        tool(skill.id, skill.description.to_owned() + &examples.collect::<String>())
    }));
    tools.extend(tools.is_empty().then(|| tool(a2a::SEND_NAME, card.text("description").to_owned())));
    let mut catalog = Catalog::default();
    catalog.add_page(json!({"tools": tools}));
    let name = format!("{} {}", card.text("name"), card.text("version"));
    let title = format!("{}: {}", name.trim_end(), card.text("description"));
    catalog.card_summary = [("agent", title)].into_iter().chain(card.summary()).collect();
    catalog
}

/// The fields with which a message to one of those tools begins.
pub fn initial_message_fields(tool: &Tool) -> Object {
    let agent = tool.schema()["properties"]["agent"].get("default");
    agent.map(|name| ("agent".to_owned(), name.clone())).into_iter().collect()
}
