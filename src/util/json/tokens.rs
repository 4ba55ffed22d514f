//! Splits JSON into tokens without parsing it.

use std::ops::Range;

/// The tokens of valid JSON.
pub fn tokens(text: &str) -> impl Iterator<Item = Range<u32>> {
    let bytes = text.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + bytes.get(at..)?.iter().position(|byte| !byte.is_ascii_whitespace())?;
        at = start + 1;
        match bytes[start] {
            b'{' | b'}' | b'[' | b']' | b':' | b',' => {}
            b'"' => loop {
                at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)? + 1;
                if bytes[at - 1] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => at += bytes[at..].iter().take_while(|b| b.is_ascii_alphanumeric() || b"+-.".contains(b)).count(),
        }
        Some(start as u32..at as u32)
    })
}
