//! The conversation that a request is built from.

use std::collections::HashSet;

use super::parse_response::LlmReply;
use super::tool::is_plain;

/// OpenAI's API takes no longer id.
const MAX_ID_BYTES: usize = 40;

pub enum Message<'a> {
    User(String),
    Turn {
        reply: &'a LlmReply,
        /// Whether the reply came by the API that it is now sent to.
        is_native: bool,
        /// Whether the reply's thinking is sent back with it.
        includes_thinking: bool,
        /// For each of the reply's tool calls, a text and whether that is an error.
        results: Vec<(String, bool)>,
    },
}

/// Gives each tool call an id that ties it to its result, where the server's own will not do.
/// Some servers count from the start in each turn, and others refuse an id that is in a request twice.
#[derive(Default)]
pub(super) struct ToolCallIds(HashSet<String>);

/// The ids that may be kept as they are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IdForm {
    /// The id goes back to the server that made it.
    Any,
    /// Only an id that every server accepts.
    Portable,
}

impl ToolCallIds {
    /// Returns a unique id, which is the `given` one if that has the right form and is still free.
    pub fn assign(&mut self, given: &str, form: IdForm) -> String {
        let fits = form == IdForm::Any || (given.len() <= MAX_ID_BYTES && given.chars().all(is_plain));
        let kept = (fits && !given.is_empty()).then(|| given.to_owned());
        // Nine letters and digits are the one form that every server takes.
        let made_up = (self.0.len()..).map(|number| format!("c{number:08}"));
        kept.into_iter().chain(made_up).find(|id| self.0.insert(id.clone())).unwrap_or_default()
    }
}
