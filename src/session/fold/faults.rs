//! Folds the faults that a tap injected.

use super::Fold;
use crate::journal::Event;

#[derive(Default)]
pub struct Faults {
    pub rules: Vec<String>,
}

impl Fold {
    /// Sees every record first. Returns true if there is no more to do about it.
    pub(super) fn overhear_fault(&mut self, event: &Event<'_>) -> bool {
        if let Event::Faults(faults) = event {
            self.faults.rules.clone_from(&faults.rules);
        }
        false
    }
}
