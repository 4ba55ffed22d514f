//! What stands in a recording for content that it may not keep.

use crate::engine::Digest;

/// The member that stands for all that an object has lost.
pub const MEMBER: &str = "withheld";
const START: &str = "[withheld:";
const IN_MEMBER: &str = r#""withheld":"[withheld:"#;

pub fn spell(bytes: usize, hash: Digest) -> String {
    format!("{START}{bytes}:{}]", String::from(hash))
}

/// Whether a text is one marker and nothing else.
pub fn is(text: &str) -> bool {
    text.strip_prefix(START).and_then(after).is_some_and(str::is_empty)
}

/// Whether there is a marker anywhere in a text.
pub fn is_in(text: &str) -> bool {
    text.split(START).skip(1).any(|rest| after(rest).is_some())
}

/// Whether some recorded JSON has lost anything. A string that only quotes such JSON does not count.
pub fn is_withheld(json: &str) -> bool {
    memchr::memmem::find_iter(json.as_bytes(), IN_MEMBER).any(|at| after(&json[at + IN_MEMBER.len()..]).is_some())
}

/// What follows a marker's size, hash and closing bracket.
fn after(text: &str) -> Option<&str> {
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
        let marker = spell(12, Digest([7; 16]));
        let lost = json!({"a": {MEMBER: marker}}).to_string();
        assert!(is(&marker) && is_in(&lost) && is_withheld(&lost) && !is(&lost));
        assert!(!is_withheld(&json!({"text": lost}).to_string()));
        assert!(!is_in("[withheld:SIZE:HASH] [withheld:1:é] [withheld::07070707070707070707070707070707]"));
    }
}
