//! A fault that a tap injected on purpose.

use serde::Serialize;

use super::{Call, Time};

#[derive(Clone, Debug, Serialize)]
pub struct Injected {
    #[serde(skip)]
    pub at: Time,
    pub kind: String,
}

impl Injected {
    /// A line for the call's story.
    pub fn describe(&self) -> String {
        self.kind.clone()
    }
}

impl Call {
    pub fn faults(&self) -> &[Injected] {
        self.rest.as_ref().map_or(&[], |rest| &rest.faults)
    }

    pub(super) fn suffer(&mut self, at: Time, fault: Injected) {
        self.rest().faults.push(Injected { at, ..fault });
    }
}
