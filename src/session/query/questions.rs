//! Reads a peer's questions, and the operator's answers, from the recording.

use serde_json::value::RawValue;

use crate::engine::{Call, Question, QuestionChannel};
use crate::journal::{self, Event, LinkId};
use crate::protocol::jsonrpc::Message;
use crate::protocol::jsonrpc::with_message;
use crate::protocol::mcp::elicitation::{InputRequest, InputRequests};
use crate::protocol::mcp::observed;
use crate::session::Session;
use crate::util::json::Object;

/// The questions that peers asked during a session's calls.
#[derive(Clone, Copy)]
pub struct Questions<'a> {
    pub(in crate::session) session: &'a Session,
}

impl Questions<'_> {
    /// The inputs that a question asks for.
    pub fn input_requests(self, call: &Call, question: &Question) -> Result<InputRequests, journal::Error> {
        let read = |_: LinkId, message: &Message<'_>| match &question.via {
            QuestionChannel::Request => Some(InputRequests::single(InputRequest::parse(
                message.method.as_deref()?,
                &message.params_value().unwrap_or_default(),
            ))),
            QuestionChannel::Round => Some(InputRequests::parse(message.result?.get())),
            QuestionChannel::Task(task) => {
                let mut input = InputRequests::parse(message.result.or(message.params)?.get());
                let is_open = question.closed.is_none();
                input.requests.retain(|(key, _)| {
                    !is_open || !self.session.state.is_input_answered(call.target.identity, task, key)
                });
                Some(input)
            }
        };
        self.with_source(question, read).map(Option::unwrap_or_default)
    }

    /// The link and the id of a question that is a server's request.
    pub fn origin(self, question: &Question) -> Result<Option<(LinkId, Box<RawValue>)>, journal::Error> {
        self.with_source(question, |link, message| Some((link, message.id?.to_owned())))
    }

    /// The operator's responses, by key.
    pub fn operator_responses(self, question: &Question) -> Result<Object, journal::Error> {
        let Some((_, record_ref)) = question.decided else { return Ok(Object::new()) };
        self.session.rows().read(record_ref, |record| match record.event {
            Event::Answer(answer) => answer.responses.unwrap_or_default(),
            _ => Object::new(),
        })
    }

    fn with_source<T>(
        self,
        question: &Question,
        read: impl FnOnce(LinkId, &Message<'_>) -> Option<T>,
    ) -> Result<Option<T>, journal::Error> {
        let (record_ref, batch_index) = question.source;
        self.session.rows().read(record_ref, |record| match &record.event {
            Event::Recv(frame) => with_message(frame, batch_index, |message| read(frame.link, message)),
            Event::Outcome(outcome) => read(outcome.link, &observed::response(outcome)),
            _ => None,
        })
    }
}
