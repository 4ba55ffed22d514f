//! The id of a question that the guard asks its client's user.

use std::fmt;

const PREFIX: &str = "indoubt-question-";

/// Serves as the id of an `elicitation/create` request, or as the `requestState` of an `input_required` result.
///
/// The id is random and the server never sees it, so no id of the server's can equal it and nobody can guess it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuestionId(String);

impl QuestionId {
    pub fn random() -> QuestionId {
        QuestionId(format!("{PREFIX}{}", uuid::Uuid::new_v4().simple()))
    }

    /// Returns `None` for an id or a state that is the server's.
    pub fn parse(text: &str) -> Option<QuestionId> {
        text.starts_with(PREFIX).then(|| QuestionId(text.into()))
    }
}

impl fmt::Display for QuestionId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
