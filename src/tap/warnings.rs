//! Messages for the user. Stdout belongs to the client, so they all go to stderr.

use std::io::Write;

use crate::journal;
use crate::util::text::sanitize_lines;

pub fn warn(text: &str) {
    _ = writeln!(std::io::stderr(), "indoubt: {}", sanitize_lines(text));
}

pub fn warn_recording_failed(error: &journal::Error) {
    warn(&format!("{}\nThe tap forwards without recording, and a guard sends no write.", first_line(error)));
}

/// An error without the advice that is meant for a command that stops at it.
pub fn first_line(error: &impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
