//! The forms and responses of a server's question that is being answered.

use std::collections::HashMap;

use super::Form;
use crate::protocol::mcp::elicitation::InputRequest;
use crate::util::json::Object;

/// How far the answer to a question has come. It outlasts its forms, so that closing one loses nothing.
pub struct Elicitation {
    pub requests: Vec<(String, InputRequest)>,
    pub responses: Object,
    /// The forms that have been closed, by the key of their input request.
    pub drafts: HashMap<String, Box<Form>>,
    pub is_sampling: bool,
}

impl Elicitation {
    pub fn next(&self) -> Option<&(String, InputRequest)> {
        self.requests.get(self.responses.len())
    }
}
