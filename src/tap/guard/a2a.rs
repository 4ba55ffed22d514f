//! Takes an agent's sends to another agent through the engine, and retells their tasks to it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde_json::{Value, json};
use url::Url;

use super::Guard;
use super::write::{Attended, Kind, Write, breakdown};
use crate::config::{Binding, ToolRules};
use crate::engine::guard::Telling;
use crate::engine::{Approval, Call, Outcome, Piece, Reply};
use crate::journal::{self, Event, placeholder};
use crate::protocol::a2a::task::{self, Assembly};
use crate::protocol::a2a::{self, Asking, Envelope, Op, Said, Template};
use crate::runtime::{Connection, Error, Plan};
use crate::secrets::mask::{self, Reveal};
use crate::session::{Answer, Session};
use crate::tap::pending::Waiter;
use crate::tap::reply;
use crate::tap::session::first_line;
use crate::util::json::{parse_object, uncrowded};

/// JSON-RPC leaves this code to servers, and A2A has not taken it.
const GUARD_ERROR: i64 = -32000;
const CONFLICT: u16 = 409;

/// The end of a guarded send.
pub enum Ending {
    /// The agent is no longer waiting.
    Gone,
    /// The peer's own refusal or error is to be passed on as it came, if it is at hand. Otherwise this is.
    Error { status: u16, body: String, is_peers: bool },
    /// A body, or the last events of a stream.
    Results(Vec<String>),
}

/// One send, and what its sender has been told of its task so far.
pub struct Sending<'a> {
    guard: &'a Guard,
    text: &'a str,
    asking: &'a Asking<'a>,
    waiter: &'a Rc<Waiter>,
    told: RefCell<Told>,
    was_edited: Cell<bool>,
}

#[derive(Default)]
struct Told {
    task: Assembly,
    /// The latest piece that has been taken into account.
    latest: Option<Reply>,
    /// The stream whose next event continues what has been told, if there is one.
    source: Option<u64>,
}

impl Guard {
    /// Whether a send may simply be forwarded, because the user says that this agent only reads.
    pub fn is_free_to_send(&self) -> bool {
        self.setup.reload();
        self.station.iter().for_each(|station| station.heed_rules());
        self.lets_pass(&self.setup.rules(a2a::SEND_NAME), None)
    }
}

impl<'a> Sending<'a> {
    pub fn new(guard: &'a Guard, text: &'a str, asking: &'a Asking<'a>, waiter: &'a Rc<Waiter>) -> Sending<'a> {
        Sending { guard, text, asking, waiter, told: RefCell::default(), was_edited: Cell::default() }
    }

    /// Sees it through. Call [`Guard::delivered`] once it is known whether the ending has gone out.
    pub async fn serve(
        &self,
        connection: Result<Rc<Connection>, Error>,
        url: Url,
        traceparent: Option<String>,
    ) -> Ending {
        let Sending { guard, text, asking, waiter, .. } = self;
        let (params, arguments) = (parse_object(asking.json), asking.message());
        let attended = match (connection, &guard.station, params) {
            (Ok(connection), Some(station), Ok(params)) if arguments["role"] != Value::Null => {
                _ = station.recorder.catch_up();
                let (id, traceparent) = (asking.id.map(|_| waiter.id.value()), traceparent.or(asking.traceparent()));
                let original = Rc::new(Template { id, params, is_streamed: asking.op == Op::Stream, url, traceparent });
                let plan = |rules: ToolRules| Plan {
                    original: Some(original.clone()),
                    ..Plan::work(a2a::SEND_NAME, rules, Approval::Ask)
                };
                let rules = guard.setup.rules(a2a::SEND_NAME);
                let fingerprints =
                    station.fingerprints(a2a::SEND, a2a::SEND_NAME, &arguments, rules.key_arg.as_deref());
                let write = Write {
                    text,
                    waiter,
                    connection: &connection,
                    fingerprint: fingerprints[0],
                    fingerprints,
                    arguments,
                    key: asking.key(),
                    rules: rules.for_sending(),
                    budget: asking.budget(),
                    kind: Kind::Send { returns_at_once: asking.returns_at_once() },
                    round: None,
                    plan: &plan,
                    was_reviewed: Default::default(),
                };
                let attended = guard.attend(station, &write).await;
                if let Attended::Told { call, .. } = attended {
                    self.was_edited.set(write.was_edited(&station.recorder.call(call)));
                }
                attended
            }
            (Err(error), ..) => breakdown(waiter, &first_line(&error)),
            _ => {
                guard.note(text, |frame| Event::Ask(frame));
                let problem =
                    uncrowded(text).err().unwrap_or("it holds no message with a role that can be read".into());
                Attended::TurnedAway(Telling::NotRun, format!("The guard did not send this, because {problem}."))
            }
        };
        self.end(attended)
            .unwrap_or_else(|error| self.end(breakdown(waiter, &first_line(&error))).unwrap_or(Ending::Gone))
    }

    fn end(&self, attended: Attended) -> Result<Ending, Error> {
        let (number, telling, station) = match (attended, &self.guard.station) {
            (Attended::Told { call, telling }, Some(station)) => (call, telling, station),
            (Attended::TurnedAway(telling, text), _) => {
                let (status, body) = self.refusal(&format!("indoubt: {text}"), json!({"action": telling}));
                self.guard.note(&body, |frame| Event::Tell(frame));
                return Ok(Ending::Error { status, body, is_peers: false });
            }
            _ => return Ok(Ending::Gone),
        };
        let ending = {
            let session = station.recorder.session();
            session.revealing(Reveal::Everything, || self.compose(&session, &session.calls()[number], telling))?
        };
        let body = match &ending {
            Ending::Error { body, .. } => body.clone(),
            Ending::Results(results) => results.join("\n"),
            Ending::Gone => String::new(),
        };
        self.guard.tell(station, self.waiter, &body, telling).map(|()| ending)
    }

    fn compose(&self, session: &Session, call: &Call, telling: Telling) -> Result<Ending, journal::Error> {
        let answer = session.answer(call)?;
        let note = |action: &str| {
            let task = call.task().map(|task| &task.id);
            json!({"action": action, "call": call.id, "key": call.key, "task": task, "state": call.resting_state(), "runs": call.runs()})
        };
        let last = call.attempts.last().and_then(|attempt| attempt.result());
        let is_peers = matches!(
            (telling, last),
            (Telling::Own, Some(Outcome::Failure(_))) | (Telling::NotRun, Some(Outcome::Refused(_)))
        );
        let (status, body) = match (telling, answer) {
            (Telling::Own | Telling::HandedOver, Some(answer)) if is_incomplete(answer.json()) => {
                let task =
                    call.task().map(|task| format!(" Get task {} for its outcome.", task.id)).unwrap_or_default();
                self.refusal(&(reply::withheld(call) + &task), note("withheld"))
            }
            (Telling::Own | Telling::HandedOver, Some(Answer::Error(error))) => self.error(&error),
            (Telling::Own | Telling::HandedOver, Some(answer)) if !is_peers || self.told.borrow().latest.is_some() => {
                if self.asking.op == Op::Stream && call.task().is_some() {
                    return self.news(session, call).map(Ending::Results);
                }
                let Some(mut result) = answer.sparse() else {
                    let opening = task::opening_verbatim(answer.json(), self.asking.dialect);
                    return Ok(Ending::Results(vec![self.result(&opening)]));
                };
                let action = match telling {
                    Telling::HandedOver => Some("handed_over"),
                    _ if self.was_edited.get() => Some("edited"),
                    _ => call.task().filter(|task| task.attempt.is_none()).map(|_| "verified"),
                };
                action.into_iter().for_each(|action| task::annotate(&mut result, "dev.indoubt/guard", note(action)));
                return Ok(Ending::Results(vec![
                    self.result(&task::opening(&result, self.asking.dialect).to_string()),
                ]));
            }
            (Telling::NotRun, _) => self.refusal(&reply::not_run(call), note("not_run")),
            (Telling::AlreadyRan | Telling::Own | Telling::HandedOver, _) if call.runs().min > 0 => {
                let text = format!(
                    "indoubt: An equal message was already sent, so this one was not. {} If you mean to start it once more, send it again with a new messageId.",
                    reply::why(call)
                );
                self.refusal(&text, note("already_ran"))
            }
            _ => self.refusal(&reply::unknown(call), note("unknown")),
        };
        Ok(Ending::Error { status, body, is_peers })
    }

    /// The events that a streaming sender is to get now.
    pub fn events(&self) -> Vec<String> {
        let Some((station, (id, _))) = self.guard.station.as_ref().zip(self.waiter.place.get()) else {
            return Vec::new();
        };
        let session = station.recorder.session();
        session.revealing(Reveal::Everything, || self.news(&session, session.call(id)?).ok()).unwrap_or_default()
    }

    /// Events pass as they came from the one stream that the sender is level with. What a poll or
    /// another stream adds is made from the difference, so no chunk comes twice.
    fn news(&self, session: &Session, call: &Call) -> Result<Vec<String>, journal::Error> {
        let (mut told, dialect) = (self.told.borrow_mut(), self.asking.dialect);
        let Some((task, last)) =
            call.task().and_then(|task| Some((task, *task.pieces.last().filter(|_| task.heard.is_some())?)))
        else {
            return Ok(Vec::new());
        };
        let before = told.latest.replace(last.reply);
        let is_new =
            |piece: &&Piece| before.is_none_or(|(body, member)| (piece.reply.0.0, piece.reply.1) > (body.0, member));
        let fresh = &task.pieces[task.pieces.len() - task.pieces.iter().rev().take_while(is_new).count()..];
        let stream = Some(last.source).filter(|source| *source != Piece::ANSWER);
        let (source, mut events) = (if before.is_none() { stream } else { told.source }, Vec::new());
        told.source = source;
        for piece in fresh.iter().filter(|piece| Some(piece.source) == source) {
            let text = session.text_of(piece.reply)?.unwrap_or_default();
            if let Some(Envelope::Result(result)) = Envelope::open(&text, false).filter(|_| !is_incomplete(&text)) {
                Said::read(result).iter().for_each(|said| told.task.add(said));
                events.push(self.result(result));
            }
        }
        let now = (!fresh.is_empty() && source != Some(last.source)).then(|| session.task(task)).transpose()?;
        if let Some(now) = now.filter(|now| !is_incomplete(now)) {
            let now: Value = serde_json::from_str(&now).unwrap_or_default();
            let is_ahead = told.task.is_ahead_of(&now);
            let missed = told.task.catch_up(now, dialect);
            told.source = stream.filter(|_| !is_ahead).or(source.filter(|_| missed.is_empty()));
            events.extend(missed.iter().map(|event| self.result(&event.to_string())));
        }
        Ok(events)
    }

    fn result(&self, json: &str) -> String {
        match self.asking.dialect.binding {
            Binding::JsonRpc => reply::envelope(&self.waiter.id, "result", json),
            _ => json.to_owned(),
        }
    }

    fn error(&self, json: &str) -> (u16, String) {
        let status = serde_json::from_str::<Value>(json).ok().and_then(|error| error["code"].as_u64());
        match self.asking.dialect.binding {
            Binding::JsonRpc => (200, reply::envelope(&self.waiter.id, "error", json)),
            _ => (
                status.filter(|it| (400..600).contains(it)).map_or(400, |it| it as u16),
                format!(r#"{{"error":{json}}}"#),
            ),
        }
    }

    fn refusal(&self, text: &str, note: Value) -> (u16, String) {
        let details = json!([{"@type": "dev.indoubt/guard", "dev.indoubt/guard": note}]);
        match self.asking.dialect.binding {
            Binding::JsonRpc => self.error(&json!({"code": GUARD_ERROR, "message": text, "data": details}).to_string()),
            // 0.3's clients look for the message at the top.
            _ => {
                let error = json!({"code": CONFLICT, "status": "ABORTED", "message": text, "details": details});
                (CONFLICT, json!({"error": error, "message": text}).to_string())
            }
        }
    }
}

/// Whether something that an agent said has a marker or a mask where its content was.
fn is_incomplete(json: &str) -> bool {
    placeholder::is_withheld(json) || mask::holds_ours(json)
}
