//! A recording's records, each put into one line for people.

use crate::engine::{CallIndex, RecordRef, Time};
use crate::journal::{self, Event, Frame, ObservedOutcome, Shape};
use crate::protocol::a2a::{self, ParsedRequest};
use crate::protocol::jsonrpc::{Message, texts_of};
use crate::protocol::mcp;
use crate::session::Session;
use crate::session::query::protocol::{self, Label};
use crate::session::query::transcript::message_text;
use crate::util::text::size;

/// How much of a frame goes into its line.
const PREVIEW_BYTES: usize = 2_048;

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

pub fn wire_line(session: &Session, row: usize) -> Result<WireLine, journal::Error> {
    session.rows().read(RecordRef(row as u32), |record| {
        let (direction, label, mut preview) = match &record.event {
            Event::Send(frame) => {
                let label = protocol::label_sent(session, row, frame).unwrap_or_else(|| label(frame));
                (Direction::Out, label, content(frame))
            }
            Event::Recv(frame) => {
                let content = content(frame);
                let label = protocol::label_received(session, row, frame, &content).unwrap_or_else(|| label(frame));
                (Direction::In, label, content)
            }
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
            Event::Message(message)
                if let text = message_text(message.part.clone())
                    && !text.is_empty() =>
            {
                (Direction::Other, "message".into(), text)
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
