//! The placeholder, with a size and a hash, that a recording has in place of content that it may not keep.

use crate::engine::Digest;

/// The field that replaces all the fields that were removed from an object.
pub const FIELD: &str = "withheld";
const START: &str = "[withheld:";
const FIELD_START: &str = r#""withheld":"[withheld:"#;

pub fn format(bytes: usize, hash: Digest) -> String {
    format!("{START}{bytes}:{}]", String::from(hash))
}

/// Whether a text is one placeholder and nothing else.
pub fn is_placeholder(text: &str) -> bool {
    text.strip_prefix(START).and_then(strip_size_and_hash).is_some_and(str::is_empty)
}

/// Whether there is a placeholder anywhere in a text.
pub fn contains_placeholder(text: &str) -> bool {
    text.split(START).skip(1).any(|rest| strip_size_and_hash(rest).is_some())
}

/// Whether recorded JSON has a placeholder in place of content. A string that only quotes such JSON does not count.
pub fn is_withheld(json: &str) -> bool {
    memchr::memmem::find_iter(json.as_bytes(), FIELD_START)
        .any(|at| strip_size_and_hash(&json[at + FIELD_START.len()..]).is_some())
}

/// The text after a placeholder's size, hash and closing bracket.
fn strip_size_and_hash(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(|char: char| char.is_ascii_digit());
    let has_size = rest.len() < text.len();
    let (hash, rest) = rest.strip_prefix(':')?.split_at_checked(32)?;
    if has_size && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) { rest.strip_prefix(']') } else { None }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_whole_placeholder_in_its_own_field_means_that_something_was_lost() {
        let placeholder = format(12, Digest([7; 16]));
        let lost = json!({"a": {FIELD: placeholder}}).to_string();
        assert!(is_placeholder(&placeholder));
        assert!(contains_placeholder(&lost));
        assert!(is_withheld(&lost));
        assert!(!is_placeholder(&lost));
        assert!(!is_withheld(&json!({"text": lost}).to_string()));
        assert!(!contains_placeholder(
            "[withheld:SIZE:HASH] [withheld:1:é] [withheld::07070707070707070707070707070707]"
        ));
    }
}
