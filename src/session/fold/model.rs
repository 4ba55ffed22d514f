//! Folds the turns of a model.

use super::Fold;
use crate::journal::Event;

#[derive(Default)]
pub struct Talks {
    pub count: usize,
}

impl Fold {
    /// Sees every record first. Returns true if there is no more to do about it.
    pub(super) fn overhear_model(&mut self, event: &Event<'_>) -> bool {
        self.talks.count += usize::from(matches!(event, Event::Talk(_)));
        false
    }
}
