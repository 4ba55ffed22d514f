//! Reads a session and its subagents from opencode's database. A row is updated in place as its part grows.

use std::io;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{NAME, database, outcome, tools};
use crate::engine::Time;
use crate::import::agents::ToolAction;
use crate::import::agents::subagents::Subagents;
use crate::import::event_time::EventTime;
use crate::import::importer::Feed;
use crate::import::lenient_json::Fields;
use crate::import::observed::{Arguments, ObservedCall};
use crate::import::seen_ids::SeenCalls;
use crate::import::sink::Sink;
use crate::import::warning::Warning;
use crate::journal::{AgentSession, MessagePart, ThreadId, TokenCounts};
use crate::platform::FileVersion;

/// The parts of a session and of its subagents at any depth that have changed since a time, oldest first.
const PARTS: &str = "
    WITH RECURSIVE family(id) AS (SELECT ?1 UNION SELECT session.id FROM session JOIN family ON parent_id = family.id)
    SELECT part.id, part.session_id, part.time_created, max(part.time_updated, message.time_updated), part.data,
        message.id, message.data
    FROM part JOIN message ON message.id = part.message_id
    WHERE part.session_id IN family AND max(part.time_updated, message.time_updated) >= ?2
    ORDER BY part.time_created, part.id";
const FIRST_PARTS: &str = "
    SELECT part.id, part.session_id, part.time_created, 0, part.data, message.id, message.data
    FROM part JOIN message ON message.id = part.message_id
    WHERE part.message_id = (SELECT id FROM message WHERE session_id = ?1 AND ?2 = 0 ORDER BY time_created, id LIMIT 1)
    ORDER BY part.id";
/// Rows are not always committed in the order of their times, so this many milliseconds are read again.
const OVERLAP_MS: i64 = 5_000;

#[derive(Default)]
pub struct DatabaseFeed {
    database: PathBuf,
    session: AgentSession,
    version: [Option<FileVersion>; 2],
    /// The time of the latest change that has been read, in milliseconds.
    read_until: i64,
    now: EventTime,
    open: HashMap<String, ObservedCall>,
    seen: SeenCalls,
    subagents: Subagents,
}

/// One row, with the message that it is a part of.
struct Part<'a> {
    id: &'a str,
    thread: ThreadId,
    data: Fields<'a>,
    message_id: &'a str,
    message: Fields<'a>,
}

impl DatabaseFeed {
    /// Returns `None` unless the path is `DATABASE/ID`.
    pub fn at(path: &Path) -> Option<DatabaseFeed> {
        let database = path.parent().filter(|parent| database::is_database(parent))?.to_owned();
        let session =
            AgentSession { agent: NAME.into(), id: path.file_name()?.to_str()?.into(), ..AgentSession::default() };
        Some(DatabaseFeed { database, session, ..DatabaseFeed::default() })
    }

    fn read(&mut self, query: &str, sink: &mut Sink) -> io::Result<()> {
        let connection = database::open(&self.database)?;
        match self.read_rows(&connection, query, sink) {
            Ok(Some(())) => Ok(()),
            Ok(None) => Err(io::Error::new(io::ErrorKind::NotFound, "the database has no session with that id")),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    fn read_rows(&mut self, connection: &Connection, query: &str, sink: &mut Sink) -> rusqlite::Result<Option<()>> {
        let sql = "SELECT directory, title, time_created FROM session WHERE id = ?1";
        let found = connection.query_row(sql, [&self.session.id], |row| <(String, String, i64)>::try_from(row));
        let Some((directory, title, created)) = found.optional()? else { return Ok(None) };
        let session = AgentSession { directory, title, ..self.session.clone() };
        if session != self.session || self.read_until == 0 {
            self.session = session;
            sink.report_session(EventTime::at(from_millis(created)), self.session.clone());
        }
        let mut statement = connection.prepare(query)?;
        let mut rows = statement.query(params![self.session.id, (self.read_until - OVERLAP_MS).max(0)])?;
        while let Some(row) = rows.next()? {
            self.read_row(row, sink)?;
        }
        Ok(Some(()))
    }

    fn read_row(&mut self, row: &Row<'_>, sink: &mut Sink) -> rusqlite::Result<()> {
        let text = |column: usize| {
            row.get_ref(column).map(|value| String::from_utf8_lossy(value.as_bytes().unwrap_or_default()))
        };
        self.now = self.now.next(Some(from_millis(row.get(2)?)));
        self.read_until = self.read_until.max(row.get(3)?);
        let (id, session, data, message_id, message) = (text(0)?, text(1)?, text(4)?, text(5)?, text(6)?);
        let part = Part {
            id: &id,
            thread: ThreadId(if session == self.session.id { String::new() } else { session.into() }),
            data: self.read_data(&id, &data, sink),
            message_id: &message_id,
            message: self.read_data(&message_id, &message, sink),
        };
        let parent = self.subagents.enter(&part.thread, self.now, &part.data.text("text"), sink);
        if part.message.text("role") == "assistant" && self.seen.add_message(part.message_id) {
            sink.report_message(
                self.now,
                &part.thread,
                MessagePart::Turn { model: part.message.text("modelID").into() },
            );
        }
        if part.data.text("type") == "tool" {
            self.read_call(&part, parent, sink);
        } else if let Some(said) = said_in(&part).filter(|_| self.seen.add_message(part.id)) {
            sink.report_message(self.now, &part.thread, said);
        }
        let error = part.message.get("error");
        if error.is_some() && self.seen.add_message((part.message_id, "error")) {
            let text = error.get("data").get("message").or(error.get("name")).text().into();
            let at = self.now.next(part.message.get("time").get("completed").time());
            sink.report_message(at, &part.thread, MessagePart::Notice { text });
        }
        Ok(())
    }

    /// The fields of a row's `data`. A damaged row has none, and is reported once.
    fn read_data<'a>(&mut self, id: &str, data: &'a str, sink: &mut Sink) -> Fields<'a> {
        Fields::parse(data).unwrap_or_else(|damage| {
            if self.seen.add_message((id, "damage")) {
                let warning = Box::new(Warning::DamagedLine { line: 1, damage });
                sink.warnings.push(Warning::InCompanion { path: format!("the row {id}").into(), warning });
            }
            Fields::default()
        })
    }

    fn read_call(&mut self, part: &Part<'_>, parent: Option<String>, sink: &mut Sink) {
        let state = part.data.get("state").fields();
        let status = state.text("status");
        // The model is still writing the arguments of a pending call.
        if status == "pending" {
            return;
        }
        let id = part.data.text("callID");
        if self.seen.add_message(part.id) {
            let directory = part.message.get("path").get("cwd").string();
            let call = ObservedCall {
                source_id: id.to_string(),
                arguments: Arguments::of(state.get("input")),
                started: self.now,
                thread: part.thread.clone(),
                parent,
                directory: directory.map_or_else(|| self.session.directory.clone(), String::from),
                ..tools::named(&part.data.text("tool"), &[])
            };
            if call.is_built_in
                && let ToolAction::Subagent { .. } = tools::action(&call.name, "{}")
            {
                let input = state.get("input").fields();
                self.subagents.add_call(&id, self.now, input.text("subagent_type").into(), &input.text("prompt"));
            }
            self.open.insert(part.id.to_owned(), call);
        }
        self.subagents.link(&state.get("metadata").get("sessionId").text(), &id);
        let Some(mut call) = (status != "running").then(|| self.open.remove(part.id)).flatten() else { return };
        let outcome = if status == "error" {
            outcome::of_error(&call, &state.text("error"))
        } else {
            outcome::of_output(&call, &state)
        };
        call.end(self.now.next(state.get("time").get("end").time()), outcome);
        sink.report(&call);
    }
}

impl Feed for DatabaseFeed {
    fn read_news(&mut self, sink: &mut Sink) -> io::Result<()> {
        let version = database::version(&self.database);
        if version == self.version {
            return Ok(());
        }
        self.read(PARTS, sink)?;
        self.version = version;
        for call in self.open.values_mut() {
            sink.report_open(call);
        }
        Ok(())
    }

    fn read_start(&mut self, sink: &mut Sink) -> io::Result<()> {
        self.read(FIRST_PARTS, sink)
    }
}

/// What a part adds to the conversation, once it is complete.
fn said_in(Part { data, message, .. }: &Part<'_>) -> Option<MessagePart> {
    let is_complete = data.get("time").get("end").is_some() || message.get("time").get("completed").is_some();
    let text = data.text("text").into_owned();
    match (&*data.text("type"), &*message.text("role")) {
        ("text", _) if data.get("synthetic").is_true() => None,
        ("text", "user") => Some(MessagePart::Prompt { text }),
        ("text", _) if message.get("summary").is_true() => {
            is_complete.then_some(MessagePart::Compaction { summary: text, tokens_before: None })
        }
        ("text", _) => is_complete.then_some(MessagePart::Text { text }),
        ("reasoning", _) => is_complete.then_some(MessagePart::Thinking { text }),
        ("step-finish", _) => {
            let tokens = data.get("tokens").fields();
            let cache = |name: &str| tokens.get("cache").get(name).count();
            Some(MessagePart::Usage(TokenCounts {
                input: tokens.get("input").count().saturating_add(cache("read")).saturating_add(cache("write")),
                cached: cache("read"),
                output: tokens.get("output").count().saturating_add(tokens.get("reasoning").count()),
            }))
        }
        _ => None,
    }
}

fn from_millis(millis: i64) -> Time {
    jiff::Timestamp::from_millisecond(millis.max(0)).map_or(Time(0), |time| Time(time.as_microsecond()))
}
