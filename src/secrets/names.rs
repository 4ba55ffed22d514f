//! What the name of a JSON field, or of something assigned in text, says about its value.
//!
//! This is stricter than [`super::redact::is_secret_name`], which judges variables and headers, because payloads are
//! full of names such as `key`, `max_tokens` and `session_id`.

use compact_str::CompactString;

/// A name is judged only if it has one of these in it, in any case. An LLM's streamed text is a `delta`.
pub const TRIGGERS: [&str; 16] = [
    "delta",
    "pass",
    "secret",
    "credential",
    "auth",
    "cookie",
    "conn",
    "pwd",
    "jwt",
    "dsn",
    "cvv",
    "cvc",
    "otp",
    "bearer",
    "token",
    "key",
];

const CERTAIN_PARTS: [&str; 4] = ["password", "passwd", "passphrase", "secret"];
const CERTAIN_WORDS: [&str; 3] = ["cvv", "cvc", "otp"];
/// The endings that may follow such a part in the name of the secret itself. With any other, as in `password_hint` and
/// `secretArn`, the name only describes a secret.
const CERTAIN_ENDINGS: [&str; 14] = [
    "",
    "s",
    "key",
    "accesskey",
    "keybase",
    "token",
    "value",
    "string",
    "text",
    "hash",
    "confirm",
    "confirmation",
    "new",
    "old",
];
const LIKELY_ENDINGS: [&str; 7] =
    ["credential", "credentials", "authorization", "cookie", "cookies", "connectionstring", "connstr"];
const LIKELY_WORDS: [&str; 6] = ["auth", "pass", "pwd", "jwt", "dsn", "bearer"];
/// The kinds of key that are secrets.
const KEYS: [&str; 10] =
    ["api", "access", "private", "signing", "encryption", "auth", "license", "master", "ssh", "account"];
/// The kinds of key in capitals that are no secrets.
const PLAIN_KEYS: [&str; 10] =
    ["partition", "sort", "primary", "foreign", "cache", "object", "project", "issue", "routing", "public"];
/// The kinds of token that mark a place in a list, or name a request.
const CURSORS: [&str; 23] = [
    "offset",
    "after",
    "before",
    "page",
    "paging",
    "pagination",
    "next",
    "prev",
    "previous",
    "start",
    "starting",
    "skip",
    "delta",
    "sync",
    "change",
    "resume",
    "scroll",
    "cursor",
    "continuation",
    "forward",
    "backward",
    "progress",
    "request",
];
const EXECUTION_KEYS: [&str; 4] = ["idempotencykey", "idempotencytoken", "clientrequesttoken", "devindoubtkey"];
/// The labels of masks, the most specific first.
const LABELS: [&str; 12] = [
    "password",
    "access_token",
    "refresh_token",
    "api_key",
    "private_key",
    "secret",
    "authorization",
    "cookie",
    "credential",
    "token",
    "jwt",
    "key",
];
const MAX_JUDGED_BYTES: usize = 64;
const MAX_MASK_NAME_BYTES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sensitivity {
    /// The name has a secret's word in it, and describes that secret.
    Unlikely,
    /// The name has other uses too, as `token` and `pwd` do, so the value has to look like a secret.
    Likely,
    Certain,
}

pub struct Name<'a> {
    text: &'a str,
    /// The name's letters alone, in lower case.
    letters: CompactString,
    /// In snake, kebab or camel case.
    last_word: &'a [u8],
}

impl<'a> Name<'a> {
    pub fn new(name: &'a str) -> Name<'a> {
        let text = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_JUDGED_BYTES))..];
        let mut letters = [0; MAX_JUDGED_BYTES];
        let mut len = 0;
        for letter in text.bytes().filter(u8::is_ascii_alphabetic) {
            letters[len] = letter.to_ascii_lowercase();
            len += 1;
        }
        let last = text.as_bytes().rsplit(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
        let hump = last.windows(2).rposition(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
        let last_word = &last[hump.map_or(0, |hump| hump + 1)..];
        Name { text, letters: CompactString::from_utf8(&letters[..len]).unwrap_or_default(), last_word }
    }

    pub fn sensitivity(&self) -> Option<Sensitivity> {
        if self.is_cursor() || self.is_execution_key() {
            return None;
        }
        let last_part = (0..=self.letters.len()).rfind(|end| ends_with_any(&self.letters[..*end], &CERTAIN_PARTS));
        let ending = last_part.map(|end| &self.letters[end..]);
        if let Some(ending) = ending.filter(|ending| !ending.starts_with("ar") || *ending == "arn") {
            return Some(if CERTAIN_ENDINGS.contains(&ending) { Sensitivity::Certain } else { Sensitivity::Unlikely });
        }
        if self.last_word_is(&CERTAIN_WORDS) {
            return Some(Sensitivity::Certain);
        }
        let kind_of_key = self.letters.trim_end_matches('s').strip_suffix("key");
        let is_likely = ends_with_any(&self.letters, &LIKELY_ENDINGS)
            || self.last_word_is(&LIKELY_WORDS)
            || (self.letters.ends_with("token") && !self.letters.ends_with("maxtoken"))
            || kind_of_key.is_some_and(|kind| ends_with_any(kind, &KEYS))
            || (self.text.ends_with("_KEY") && !kind_of_key.is_some_and(|kind| ends_with_any(kind, &PLAIN_KEYS)));
        is_likely.then_some(Sensitivity::Likely)
    }

    /// Whether everything in an object or a list of this name is a secret.
    pub fn holds_secrets(&self) -> bool {
        ends_with_any(&self.letters, &["credentials", "secrets", "passwords", "cookies", "apikeys"])
    }

    /// Whether the named value marks a place in a list. A cursor is no secret, however random it looks.
    pub fn is_cursor(&self) -> bool {
        let kind = self.letters.strip_suffix("token").filter(|kind| !kind.ends_with("exchange"));
        ends_with_any(&self.letters, &["cursor", "after", "before", "marker"])
            || kind.is_some_and(|kind| ends_with_any(kind, &CURSORS))
    }

    /// Whether the name is about paging, as that of the object around a bare `token` may be.
    pub fn is_paging(&self) -> bool {
        ends_with_any(&self.letters, &CURSORS) && !self.letters.ends_with("request")
    }

    pub fn is_execution_key(&self) -> bool {
        ends_with_any(&self.letters, &EXECUTION_KEYS)
    }

    /// Whether the name's last word, in snake, kebab or camel case, is one of `words`.
    pub fn last_word_is(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.last_word.eq_ignore_ascii_case(word.as_bytes()))
    }
}

/// The label for the mask of a value with this name. The name itself is a peer's text, and may hold a secret too.
pub fn label(name: &str) -> &'static str {
    let name = Name::new(name);
    let fits = |label: &&str| name.letters.contains(&label.replace('_', ""));
    LABELS.into_iter().find(fits).unwrap_or("value")
}

/// The name of a credential as it appears in a mask, where nothing in it may need escaping.
pub fn for_mask(name: &str) -> Box<str> {
    let allowed = name.chars().filter(|c| c.is_ascii_alphanumeric() || "_-".contains(*c));
    allowed.skip_while(|c| *c == '-').take(MAX_MASK_NAME_BYTES).collect()
}

fn ends_with_any(text: &str, endings: &[&str]) -> bool {
    // The last byte rules out most endings without a call to compare the rest.
    endings.iter().any(|ending| text.as_bytes().last() == ending.as_bytes().last() && text.ends_with(ending))
}
