//! Lines from the terminal.

use std::io;
use std::time::Duration;

use crate::platform;

const MAX_LINE_BYTES: usize = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// The next line, unless the input has ended. It reads only what is there already, so dropping the future
/// takes no input away from a later prompt.
pub async fn next() -> Option<String> {
    // An input that never ends must not starve the other tasks.
    tokio::time::sleep(POLL_INTERVAL).await;
    let stdin = io::stdin();
    let mut line = Vec::new();
    let mut byte = [0];
    while line.len() < MAX_LINE_BYTES {
        if !platform::has_input(&stdin) {
            tokio::time::sleep(POLL_INTERVAL).await;
            continue;
        }
        match platform::read_unbuffered(&stdin, &mut byte).ok()? {
            0 if line.is_empty() => return None,
            1 if byte != *b"\n" => line.extend(byte),
            _ => break,
        }
    }
    Some(String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned())
}
