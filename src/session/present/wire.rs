//! A recording's records, each put into one line for people.

use crate::engine::{CallIndex, CallKind, RecordRef, Time};
use crate::journal::{self, Event, Frame, ObservedOutcome, Shape};
use crate::protocol::a2a::{self, ParsedRequest};
use crate::protocol::acp::request::Route;
use crate::protocol::acp::run;
use crate::protocol::jsonrpc::{Message, texts_of};
use crate::protocol::{llm, mcp};
use crate::session::{CallProtocol, Session};
use crate::util::text::size;

/// How much of a frame goes into its line.
const PREVIEW_BYTES: usize = 2_048;
/// The `type` of the event by which an ACP server reports an error.
const ACP_ERROR_EVENT: &str = "error";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
    Stderr,
    /// A connection event or a decision.
    Other,
}

impl Direction {
    pub fn arrow(self) -> &'static str {
        match self {
            Direction::Out => "→",
            Direction::In => "←",
            Direction::Stderr => "!",
            Direction::Other => "·",
        }
    }
}

pub struct WireLine {
    pub wall: Time,
    pub direction: Direction,
    /// The kind of record, in a word or two: a method, "result", "HTTP 502".
    pub label: String,
    /// Whether the record is an error, an HTTP failure, or bytes that are not a message.
    pub is_failure: bool,
    pub preview: String,
    pub call: Option<CallIndex>,
}

/// The `label` and `is_failure` of a [`WireLine`].
struct Label {
    text: String,
    is_failure: bool,
}

impl Label {
    fn failure(text: &str) -> Label {
        Label { text: text.into(), is_failure: true }
    }
}

impl<T: Into<String>> From<T> for Label {
    fn from(text: T) -> Label {
        Label { text: text.into(), is_failure: false }
    }
}

/// The state forgets a link once it closes, so after that only the row's call shows the protocol.
fn is_acp(session: &Session, row: usize, frame: &Frame<'_>) -> bool {
    session.state.is_acp_link(frame.link)
        || session
            .rows()
            .call_at(row)
            .is_some_and(|call| CallProtocol::of(session, &session.calls()[call]) == CallProtocol::Acp)
}

pub fn wire_line(session: &Session, row: usize) -> Result<WireLine, journal::Error> {
    session.rows().read(RecordRef(row as u32), |record| {
        let is_turn = session.rows().call_at(row).is_some_and(|call| session.calls()[call].kind() == CallKind::Turn);
        let (direction, label, mut preview) = match &record.event {
            Event::Send(frame) if is_turn => (Direction::Out, llm::TURN.into(), content(frame)),
            Event::Recv(frame) if is_turn && frame.shape == Some(Shape::Event) => {
                (Direction::In, "event".into(), content(frame))
            }
            Event::Recv(frame) if is_turn && frame.shape.is_none() => (Direction::In, "body".into(), content(frame)),
            Event::Send(frame @ Frame { http: Some(http), .. }) if is_acp(session, row, frame) => {
                (Direction::Out, Route::of(&http.method, &http.url).label().into(), content(frame))
            }
            Event::Recv(frame) if is_acp(session, row, frame) => {
                let content = content(frame);
                let label = match run::label(&content) {
                    Some(kind) => Label { is_failure: kind == ACP_ERROR_EVENT, text: kind.into() },
                    None => label(frame),
                };
                (Direction::In, label, content)
            }
            Event::Send(frame) => (Direction::Out, label(frame), content(frame)),
            Event::Recv(frame) => (Direction::In, label(frame), content(frame)),
            Event::Ask(frame) => (Direction::Out, format!("agent: {}", label(frame).text).into(), content(frame)),
            Event::Tell(frame) => (Direction::In, format!("tap: {}", label(frame).text).into(), content(frame)),
            Event::Push(frame) => {
                let kind = a2a::label(&frame.payload().lossy().0).unwrap_or_default();
                (Direction::In, format!("push: {kind}").into(), content(frame))
            }
            Event::Stderr(frame) => (Direction::Stderr, "stderr".into(), content(frame)),
            Event::Response(response) => {
                let kind = response.headers.get("content-type").cloned().unwrap_or_default();
                (
                    Direction::In,
                    Label { text: format!("HTTP {}", response.status), is_failure: response.status >= 400 },
                    kind,
                )
            }
            Event::Observed(call) => {
                (Direction::Other, "observed".into(), format!("{} {}", call.method, mcp::observed::parameters(call)))
            }
            Event::Outcome(ObservedOutcome { result: Some(body), .. } | ObservedOutcome { error: Some(body), .. }) => {
                (Direction::Other, "outcome".into(), body.get().to_owned())
            }
            Event::Close(close) => (Direction::Other, "close".into(), close.reason.clone()),
            Event::Note(note) => (Direction::Other, "note".into(), note.text.clone()),
            other => (Direction::Other, other.kind().into(), describe_fields(other)),
        };
        if let Event::Send(Frame { http: Some(http), .. }) = &record.event
            && preview.is_empty()
        {
            preview = http.url.to_string();
        }
        preview.truncate(preview.floor_char_boundary(PREVIEW_BYTES));
        WireLine {
            wall: session.state.moment(record.t).wall,
            direction,
            label: label.text,
            is_failure: label.is_failure,
            preview,
            call: session.rows().call_at(row),
        }
    })
}

/// A frame's message in full, or any other record as it is written.
pub fn wire_text(session: &Session, row: usize) -> Result<String, journal::Error> {
    session.rows().read(RecordRef(row as u32), |record| match &record.event {
        Event::Send(frame)
        | Event::Recv(frame)
        | Event::Stderr(frame)
        | Event::Ask(frame)
        | Event::Tell(frame)
        | Event::Push(frame)
            if frame.http.is_none() =>
        {
            content(frame)
        }
        Event::Send(frame) if let Some(whole) = session.conversations().full_request(row, frame) => {
            let mut record = serde_json::to_value(&record.event).unwrap_or_default();
            record["send"]["json"] = serde_json::from_str(&whole).unwrap_or_default();
            record.to_string()
        }
        other => serde_json::to_string(other).unwrap_or_default(),
    })
}

fn content(frame: &Frame<'_>) -> String {
    match texts_of(frame).0.as_slice() {
        [message] => message.to_string(),
        _ => frame.payload().lossy().0.into_owned(),
    }
}

fn label(frame: &Frame<'_>) -> Label {
    let texts = texts_of(frame).0;
    let messages: Vec<Message<'_>> = texts.iter().flat_map(|text| Message::parse(text)).collect();
    let request = ParsedRequest::of(frame, texts.first().map_or("", |text| text));
    if let Some(request) = request
        && request.id.is_none()
    {
        return request.op.name().into();
    }
    let is_http_response = frame.http.is_none() && frame.exchange.is_some();
    if is_http_response && let Some(label) = texts.first().and_then(|text| a2a::label(text)) {
        return label.into();
    }
    match (&messages[..], frame.shape, &frame.http) {
        ([Message { method: Some(method), .. }], ..) => method.to_string().into(),
        ([Message { error: Some(_), .. }], ..) => Label::failure("error"),
        ([_], ..) => "result".into(),
        ([_, ..], ..) => "batch".into(),
        (_, Some(Shape::Cut), _) => format!("cut at {}", size(frame.payload().bytes().len() as u64)).into(),
        (_, Some(Shape::Unterminated), _) => Label::failure("unterminated"),
        (_, Some(Shape::Event), _) => "event".into(),
        (_, _, Some(http)) => http.method.clone().into(),
        (_, _, None) if is_http_response => "body".into(),
        (_, _, None) => Label::failure("noise"),
    }
}

/// A record's fields as `name=value`.
fn describe_fields(event: &Event<'_>) -> String {
    let record = serde_json::to_value(event).unwrap_or_default();
    let mut fields = record[event.kind()].as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| !["call", "peer", "request", "identity"].contains(&name.as_str()));
    crate::util::json::brief(&serde_json::Value::Object(fields).to_string(), &[])
}
