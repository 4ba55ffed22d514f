//! Names and describes the questions that a server asks during a call.

use crate::engine::{Call, Question, State};
use crate::protocol::mcp::elicitation::{InputRequest, InputRequests};
use crate::session::CallRef;
use crate::util::schema;
use crate::util::text::sanitize;

/// One of a call's questions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QuestionRef {
    pub spot: CallRef,
    pub number: usize,
}

/// The question that a call's story shows, whoever has to answer it.
pub fn shown_question(call: &Call) -> Option<(usize, &Question)> {
    let all = || call.questions().iter().enumerate();
    let anyones = || all().find(|(_, it)| it.is_pending()).or(all().rfind(|(_, it)| it.summary.is_some()));
    (call.state() == State::NeedsInput).then(|| call.open_question().or_else(anyones)).flatten()
}

/// All that a question asks of a person.
pub fn describe(asked: &InputRequests) -> String {
    let describe = |(_, need): &(String, InputRequest)| match need {
        InputRequest::Form { schema, .. } => {
            let names = Vec::from_iter(schema::fields(schema).into_iter().map(|field| field.name));
            format!(
                "{}\n({})",
                request_text(need),
                if names.is_empty() { "yes or no".into() } else { names.join(", ") }
            )
        }
        _ => request_text(need),
    };
    Vec::from_iter(asked.needing_operator().map(describe)).join("\n")
}

pub fn request_text(need: &InputRequest) -> String {
    match need {
        InputRequest::Form { message, .. } => message.clone(),
        // A line break in a URL must not let it pose as the words around it.
        InputRequest::Url { message, url } => format!("{message}\n{}", sanitize(url)),
        InputRequest::Sampling(sampling) => format!("It asks for a model's reply to this:\n{}", sampling.transcript()),
        InputRequest::Roots => "It asks for your roots.".into(),
        InputRequest::Other(method) => format!("It asks for {method}, which indoubt does not offer."),
    }
}
