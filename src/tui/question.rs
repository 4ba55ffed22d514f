//! Names and describes the questions that a server asks during a call.

use crate::engine::{Call, Question, State};
use crate::protocol::mcp::elicitation::{InputRequest, InputRequests};
use crate::session::CallRef;
use crate::util::schema;
use crate::util::text::sanitize;

/// One of a call's questions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QuestionRef {
    pub call_ref: CallRef,
    pub number: usize,
}

/// The question that a call's story shows, whoever has to answer it.
pub fn shown_question(call: &Call) -> Option<(usize, &Question)> {
    if call.state() != State::NeedsInput {
        return None;
    }
    let all = || call.questions().iter().enumerate();
    let any_question = || {
        all().find(|(_, question)| question.is_pending()).or(all().rfind(|(_, question)| question.summary.is_some()))
    };
    call.open_question().or_else(any_question)
}

/// The text of each request in a question that the operator has to answer.
pub fn describe(requests: &InputRequests) -> String {
    let describe = |(_, request): &(String, InputRequest)| match request {
        InputRequest::Form { schema, .. } => {
            let names: Vec<_> = schema::fields(schema).into_iter().map(|field| field.name).collect();
            format!(
                "{}\n({})",
                request_text(request),
                if names.is_empty() { "yes or no".into() } else { names.join(", ") }
            )
        }
        _ => request_text(request),
    };
    requests.needing_operator().map(describe).collect::<Vec<_>>().join("\n")
}

pub fn request_text(request: &InputRequest) -> String {
    match request {
        InputRequest::Form { message, .. } => message.clone(),
        // A line break in a URL must not let it pose as the words around it.
        InputRequest::Url { message, url } => format!("{message}\n{}", sanitize(url)),
        InputRequest::Sampling(sampling) => format!("It asks for a model's reply to this:\n{}", sampling.transcript()),
        InputRequest::Roots => "It asks for your roots.".into(),
        InputRequest::Other(method) => format!("It asks for {method}, which indoubt does not offer."),
    }
}
