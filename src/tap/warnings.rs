//! Messages for the user. Stdout belongs to the client, so they all go to stderr.

use std::io::Write;

use crate::journal;
use crate::util::text::sanitize_lines;

pub fn warn(text: &str) {
    _ = writeln!(std::io::stderr(), "indoubt: {}", sanitize_lines(text));
}

pub fn warn_recording_failed(error: &journal::Error) {
    warn(&format!("{}\nThe tap forwards without recording, and a guard sends no write.", error.summary()));
}
