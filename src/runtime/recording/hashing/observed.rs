//! Remembers which of a peer's observed calls were kept whole, since only their outcomes may be kept too.

use std::collections::VecDeque;

/// How many calls are remembered. The outcome of an older call is withheld.
const MAX_CALLS: usize = 1_024;

struct ObservedCall {
    id: String,
    is_kept: bool,
}

#[derive(Default)]
pub struct ObservedCalls(VecDeque<ObservedCall>);

impl ObservedCalls {
    pub fn add(&mut self, id: String, is_kept: bool) {
        // If a source repeats an id, an outcome may be that of either call.
        let is_kept = is_kept && self.0.iter().all(|call| call.id != id || call.is_kept);
        self.0.retain(|call| call.id != id);
        if self.0.len() == MAX_CALLS {
            self.0.pop_front();
        }
        self.0.push_back(ObservedCall { id, is_kept });
    }

    pub fn is_kept(&self, id: &str) -> bool {
        self.0.iter().any(|call| call.id == id && call.is_kept)
    }
}
