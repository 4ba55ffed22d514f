//! Copies a call out of its session.

use crate::engine::{Call, CallIndex, RecordRef, TraceGaps, snapshot};
use crate::journal::{self, Arguments, Event, Inherit, Restore, Transcript};
use crate::session::{Session, timestamp};

/// A copy of a call, as yet without its answer. Text that a peer wrote passes through `clean`.
pub fn transcript<'a>(
    session: &Session,
    call: &Call,
    arguments: Arguments<'a>,
    clean: impl Fn(&str) -> String,
) -> Transcript<'a> {
    let inherit = Inherit {
        call: call.id,
        from: session.id().to_owned(),
        generation: call.generation,
        peer: call.target.identity,
        method: call.target.method.to_string(),
        name: clean(&call.target.name),
        key: call.key.clone(),
        key_origin: call.key_origin,
        callers: call.callers.clone(),
        only_followed: false,
        request: call.request,
        arguments,
        rules: call.rules.clone(),
        claims: call.claims,
        history: snapshot::full_history(call, clean),
        result: None,
        error: None,
    };
    let opened = timestamp(call.opened.wall);
    let trace = call.trace;
    let gaps = (call.gaps != TraceGaps::default()).then_some(call.gaps);
    Transcript { inherit, restore: Restore { call: call.id, parent: call.parent, opened, gaps, trace, marks: None } }
}

/// The W3C trace context that came with a call. The state keeps only enough to recognise it.
pub fn traceparent(session: &Session, call: &Call) -> Result<Option<String>, journal::Error> {
    const LEN: usize = 55;
    let Some((trace, index)) = call.trace.zip(session.state.call_index(call.id)) else { return Ok(None) };
    let line = session.reader.fetch(session.state.records.line(session.rows().span(index).start))?;
    let is_context = |text: &&str| {
        text.split('-').map(str::len).eq([2, 32, 16, 2])
            && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
            && crate::protocol::mcp::trace(text) == Some(trace)
    };
    let starts = memchr::memmem::find_iter(&line, "00-");
    let mut candidates = starts.filter_map(|at| str::from_utf8(line.get(at..at + LEN)?).ok());
    Ok(candidates.find(is_context).map(str::to_ascii_lowercase))
}

/// Whether a later process finds this call by its key.
pub(in crate::session) fn is_marker(session: &Session, index: CallIndex) -> Result<bool, journal::Error> {
    session.rows().read(RecordRef(session.rows().span(index).start as u32), |record| match record.event {
        Event::Intent(intent) => intent.key.is_some(),
        Event::Restore(restore) => restore.marks.is_some(),
        _ => false,
    })
}
