//! What stands in a recording for content that it may not keep.

use crate::engine::Digest;

/// The member that stands for all that an object has lost.
pub const FIELD: &str = "withheld";
const START: &str = "[withheld:";
const FIELD_START: &str = r#""withheld":"[withheld:"#;

pub fn format(bytes: usize, hash: Digest) -> String {
    format!("{START}{bytes}:{}]", String::from(hash))
}

/// Whether a text is one marker and nothing else.
pub fn is_placeholder(text: &str) -> bool {
    text.strip_prefix(START).and_then(strip_size_and_hash).is_some_and(str::is_empty)
}

/// Whether there is a marker anywhere in a text.
pub fn contains_placeholder(text: &str) -> bool {
    text.split(START).skip(1).any(|rest| strip_size_and_hash(rest).is_some())
}

/// Whether some recorded JSON has lost anything. A string that only quotes such JSON does not count.
pub fn is_withheld(json: &str) -> bool {
    memchr::memmem::find_iter(json.as_bytes(), FIELD_START)
        .any(|at| strip_size_and_hash(&json[at + FIELD_START.len()..]).is_some())
}

/// What follows a marker's size, hash and closing bracket.
fn strip_size_and_hash(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let (hash, rest) = rest.strip_prefix(':').filter(|_| rest.len() < text.len())?.split_at_checked(32)?;
    rest.strip_prefix(']').filter(|_| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_whole_marker_in_its_own_member_means_that_something_was_lost() {
        let marker = format(12, Digest([7; 16]));
        let lost = json!({"a": {FIELD: marker}}).to_string();
        assert!(is_placeholder(&marker) && contains_placeholder(&lost) && is_withheld(&lost) && !is_placeholder(&lost));
        assert!(!is_withheld(&json!({"text": lost}).to_string()));
        assert!(!contains_placeholder(
            "[withheld:SIZE:HASH] [withheld:1:é] [withheld::07070707070707070707070707070707]"
        ));
    }
}
