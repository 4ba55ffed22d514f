//! The lines of a recording that could not be read.

/// The most messages of one kind that a session keeps. The frames that caused the rest are still in the recording.
pub(super) const MAX_MESSAGES: usize = 100;

/// Decisions depend on these messages, so they are kept apart from warnings, which could crowd them out.
#[derive(Default)]
pub struct DamageLog {
    pub messages: Vec<String>,
    /// The number of a line that ended too soon, until it is known whether anything follows it.
    pub(super) torn_line: Option<u64>,
}

impl DamageLog {
    pub(super) fn add(&mut self, line: u64, cause: &str) {
        if self.messages.len() < MAX_MESSAGES {
            self.messages.push(format!("line {line} is damaged and was skipped: {cause}"));
        }
    }
}
