//! The spans of our own exports, each of which carries its call's whole history.

use jiff::Timestamp;

use super::event_time::EventTime;
use super::lenient_json::Fields;
use super::otlp_span::Attributes;
use super::sink::Sink;
use crate::engine::Time;
use crate::journal::{Clock, Event, Transcript};
use crate::util::json::raw;

/// The attributes that are read back. `RECORD` is a [`Transcript`] without its bodies.
pub const RECORD: &str = "indoubt.record";
pub const PEER: &str = "indoubt.peer";
/// A tool's bodies go under the first name, and any other call's under the second.
pub const ARGUMENTS: [&str; 2] = ["gen_ai.tool.call.arguments", "indoubt.arguments"];
pub const RESULT: [&str; 2] = ["gen_ai.tool.call.result", "indoubt.result"];
pub const ERROR: &str = "indoubt.error";
pub const PROTOCOL: &str = "indoubt.protocol";
pub const SESSION: &str = "indoubt.session";
pub const REVISION: &str = "indoubt.revision";

/// Reads a span that indoubt exported, and returns whether the span was one. If a backend has truncated
/// the span's record, the span is left to be read like any other tool's.
pub(super) fn read_span(json: &str, span: &Fields<'_>, sink: &mut Sink) -> bool {
    if !json.contains(RECORD) {
        return false;
    }
    let attributes = Attributes::of(span);
    let body = |names: &[&str]| {
        let text = attributes.first(names)?;
        serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok().then(|| raw(&text))
    };
    let record = attributes.text(RECORD);
    let arguments = body(&ARGUMENTS);
    let result = body(&RESULT);
    let error = body(&[ERROR]);
    let Ok(mut copy) = serde_json::from_str::<Transcript<'_>>(&record) else { return false };

    // A group has no peer, and so no link.
    let protocol = attributes.text(PROTOCOL);
    let link = (protocol != "indoubt").then(|| sink.link(&attributes.text(PEER), &protocol, ""));
    sink.name_session(&attributes.text(SESSION));
    copy.inherit.peer = link.map(|link| sink.identity(link)).unwrap_or_default();
    copy.inherit.arguments.json = arguments.as_deref().unwrap_or(copy.inherit.arguments.json);
    copy.inherit.result = result.as_deref();
    copy.inherit.error = error.as_deref();
    copy.restore.marks = None;

    // If a call was streamed more than once, its last copy in the recording counts.
    let order = attributes.text(REVISION).parse().unwrap_or(0);
    let at = EventTime { order, ..EventTime::at(Time(copy.restore.opened.as_microsecond())) };
    let ended = copy.last_event_at();
    for event in copy.into_events() {
        sink.record(at, event);
    }
    // The session lasts at least as long as the call.
    if let Ok(wall) = Timestamp::from_microsecond(ended.0) {
        sink.record(EventTime::at(ended), Event::Clock(Clock { wall }));
    }
    true
}
