//! The operator's answer to a peer's question.

use serde_json::Value;

use super::request::Limits;
use super::runs::start_run;
use crate::engine::{Approval, Call, CallIndex, Goal, QuestionChannel};
use crate::journal::{Answered, CallOnly, Event};
use crate::runtime::error::Error;
use crate::runtime::live_session::LiveSession;
use crate::util::json::Object;

/// Records the answer to a question, and starts an engine run if the call has none.
pub fn answer(
    live: &LiveSession,
    index: CallIndex,
    call: &Call,
    question: usize,
    responses: Option<Object>,
    against: Option<&str>,
) -> Result<&'static str, Error> {
    let Some((_, asked)) = call.open_question().filter(|(open, _)| *open == question) else {
        return Err(Error::Refused(format!("call {} is not waiting for an answer to that question", call.id)));
    };
    // Only a server's own request can be answered with an error. Any other refusal is giving up.
    let is_refusal =
        responses.iter().flat_map(Object::values).any(Value::is_null) && asked.via != QuestionChannel::Request;
    if !call.has_active_run() && responses.is_some() && (!is_refusal || asked.via != QuestionChannel::Round) {
        let limits = Limits { is_attended: true, ..Limits::default() };
        let goal = if asked.via == QuestionChannel::Round { Goal::Complete } else { Goal::Attach };
        start_run(live, index, goal, Approval::Ask, limits, None, against)?;
    }
    if is_refusal {
        live.recorder.record(Event::Cancel(CallOnly { call: call.id }))?;
        return Ok("given up on, since its request cannot be refused in any other way");
    }
    live.recorder.record(Event::Answer(Answered { call: call.id, question, responses }))?;
    Ok("answered")
}
