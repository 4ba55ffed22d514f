//! Masks likely secrets in what leaves the machine, by their names and by their shapes.
//!
//! JSON is masked token by token, so its digits, its order and any depth of nesting survive.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use wildmatch::WildMatch;

use crate::call::{Call, Digest};
use crate::config::MaskRules;
use crate::json;
use crate::session::Session;

const MASKED: &str = "[masked]";
/// How deeply JSON inside strings is read as JSON. Below that it is masked as text.
const MAX_NESTING: usize = 4;
/// How many of a call's secrets are looked for where they turn up again, and of what lengths.
const MAX_ECHOES: usize = 32;
const ECHO_BYTES: Range<usize> = 6..4_096;

/// Each has the secret as its only group, or is the secret as a whole.
const SHAPES: [&str; 9] = [
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|$)",
    r"(?-u:\b)eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_.-]{4,}",
    r"(?-u:\b)(?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|ya29\.|AIza)[A-Za-z0-9_-]{10,}",
    r"(?-u:\b)(?:(?:npm|hf)_[A-Za-z0-9]{24,}|(?:AKIA|ASIA)[A-Z0-9]{16})",
    r"(?i-u:\bbearer) +([A-Za-z0-9._~+/=-]{16,}|[A-Za-z._~+/=-]*[0-9][A-Za-z0-9._~+/=-]{3,})",
    r#"://[^\s/:@"]*:([^\s/"]+)@"#,
    r"hooks\.slack\.com/services/([A-Za-z0-9/]+)",
    r#"--(?:password|token|secret|api-key) +([^\s"'-][^\s"']*)"#,
    r#"(?-u:\b)curl [^\n|;]*?(?:-u|--user) +["']?[^\s:"']+:([^\s"']+)"#,
];

struct Patterns {
    any_shape: Regex,
    shapes: Vec<Regex>,
    /// A long run that is a secret if it looks random.
    run: Regex,
    /// A name that something is assigned to, and what may follow it.
    name: Regex,
    value: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(pattern).expect("the built-in patterns are valid");
    Patterns {
        any_shape: compile(&SHAPES.join("|")),
        shapes: SHAPES.map(compile).into(),
        run: compile("[A-Za-z0-9+]{32,}"),
        name: compile(r#"[A-Za-z][A-Za-z0-9_.-]*\\*["']?[ \t]*(?:=>|:=|[:=])[ \t]*"#),
        value: compile(
            r#"^(?:"((?:[^"\\\n]|\\.)+)|\\+"([^"\\\n]+)|'([^'\n]+)|(?:(?i-u:bearer|basic|token) +)?([^\s"'&,;]+))"#,
        ),
    }
});

/// The built-in rules with the user's on top, or no rules at all.
pub struct Mask {
    is_on: bool,
    names: Vec<WildMatch>,
    patterns: Vec<Regex>,
    salt: uuid::Uuid,
}

impl Mask {
    pub fn new(rules: MaskRules) -> Mask {
        let names = rules.names.iter().map(|glob| WildMatch::new_case_insensitive(glob)).collect();
        Mask { is_on: true, names, patterns: rules.patterns, salt: uuid::Uuid::new_v4() }
    }

    pub fn off() -> Mask {
        Mask { is_on: false, ..Mask::new(MaskRules::default()) }
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// For the text of one call, whose key and ids are never masked.
    pub(super) fn of<'a>(&'a self, call: &'a Call) -> Masking<'a> {
        let tasks = call.tasks().iter().map(|task| task.id.as_str());
        let kept = tasks.chain(call.key.as_ref().map(|key| key.as_str())).chain([call.id.as_str()]).collect();
        Masking { mask: self, kept, echoes: RefCell::default() }
    }

    pub(in crate::replay) fn arguments(&self, call: &Call, json: String) -> String {
        self.of(call).json(&json).into_owned()
    }

    /// Masks a sentence about a call, which may quote the secrets in its arguments.
    pub(in crate::replay) fn about(&self, session: &Session, call: &Call, text: &str) -> String {
        let masking = self.of(call);
        if let Ok((arguments, _)) = session.arguments(call) {
            masking.json(&arguments);
        }
        masking.text(text)
    }

    /// A call's report, masked and on one line.
    pub fn report(&self, call: &Call, report: &impl Serialize) -> serde_json::Result<String> {
        let (line, masking) = (serde_json::to_string(report)?, self.of(call));
        // The first pass learns the secrets that its sentences may quote.
        masking.json(&line);
        Ok(json::defuse(&masking.json(&line)).to_string())
    }

    /// For text that is about no call.
    pub(in crate::replay) fn text(&self, text: &str) -> String {
        Masking { mask: self, kept: Vec::new(), echoes: RefCell::default() }.text(text)
    }

    /// A fingerprint that is still equal for equal requests, and cannot confirm a guess at a secret.
    pub(super) fn fingerprint(&self, request: Digest) -> Digest {
        match self.is_on && request != Digest::default() {
            true => json::digest_of(&(self.salt.as_u64_pair(), request)),
            false => request,
        }
    }

    fn hides(&self, name: &str) -> bool {
        is_secret_name(name) || self.names.iter().any(|glob| glob.matches(name))
    }
}

pub(super) struct Masking<'a> {
    mask: &'a Mask,
    kept: Vec<&'a str>,
    /// The values that were masked for their names, which an answer may repeat without those.
    echoes: RefCell<Vec<String>>,
}

impl Masking<'_> {
    pub fn text(&self, text: &str) -> String {
        if self.mask.is_on { self.string(text, 0).into_owned() } else { text.to_owned() }
    }

    /// Masks valid JSON, which stays valid.
    pub fn json<'t>(&self, json: &'t str) -> Cow<'t, str> {
        if self.mask.is_on { self.tokens(json, 0) } else { json.into() }
    }

    fn tokens<'t>(&self, json: &'t str, nesting: usize) -> Cow<'t, str> {
        let mut tokens = json::tokens(json).map(|range| range.start as usize..range.end as usize).peekable();
        // The depth of the member that is being masked whole, and what the latest name announced.
        let (mut depth, mut secret_at, mut is_label, mut is_labelled) = (0_usize, None, false, false);
        let (mut edits, mut is_flag) = (Vec::new(), false);
        while let Some(range) = tokens.next() {
            let token = &json[range.clone()];
            let is_name = tokens.peek().is_some_and(|next| &json[next.clone()] == ":");
            match token {
                "{" | "[" => depth += 1,
                "}" | "]" | "," => {
                    secret_at.take_if(|at| *at >= depth);
                    is_labelled &= token == ",";
                    is_flag &= token == ",";
                    depth = depth.saturating_sub(usize::from(token != ","));
                }
                ":" | "true" | "false" | "null" | "\"\"" => {}
                _ => {
                    let text = unquote(token);
                    if is_name {
                        // A header is often spelled {"name": "Authorization", "value": "…"}.
                        let is_secret = self.mask.hides(&text) || (is_labelled && text.eq_ignore_ascii_case("value"));
                        secret_at = secret_at.or(is_secret.then_some(depth));
                        is_label = ["name", "key"].iter().any(|label| text.eq_ignore_ascii_case(label));
                    } else if std::mem::take(&mut is_label) {
                        is_labelled = self.mask.hides(&text);
                    }
                    // A command line is often spelled ["--password", "…"].
                    let is_secret_flag = text.starts_with("--") && !text.contains(['=', ' ']) && self.mask.hides(&text);
                    let follows_flag = std::mem::replace(&mut is_flag, is_secret_flag && !is_name);
                    let is_secret = secret_at.is_some() || (follows_flag && !text.starts_with("--"));
                    let masked = match is_secret {
                        _ if self.kept.contains(&&*text) => continue,
                        true if !is_name => {
                            self.remember(&text);
                            MASKED.into()
                        }
                        _ if !token.starts_with('"') && self.mask.patterns.is_empty() => continue,
                        _ => self.string(&text, nesting),
                    };
                    edits.extend((masked != text).then(|| (range, serde_json::Value::from(&*masked).to_string())));
                }
            }
        }
        splice(json, edits)
    }

    fn string<'t>(&self, text: &'t str, nesting: usize) -> Cow<'t, str> {
        let may_be_json = nesting < MAX_NESTING && text.trim_start().starts_with(['{', '[']);
        if may_be_json && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
            return self.tokens(text, nesting + 1);
        }
        let mut secrets: Vec<Range<usize>> = Vec::new();
        let shapes = if PATTERNS.any_shape.is_match(text) { &PATTERNS.shapes[..] } else { &[] };
        for found in shapes.iter().chain(&self.mask.patterns).flat_map(|shape| shape.captures_iter(text)) {
            secrets.extend(found.get(1).or(found.get(0)).map(|it| it.range()));
        }
        // A long stretch of base64 is a file, and no token.
        let is_blob = text.len() > 512 && !text.contains([' ', '\n', '.', ':', '-']);
        let runs = (!is_blob).then(|| PATTERNS.run.find_iter(text)).into_iter().flatten();
        secrets.extend(runs.filter(|run| looks_random(run.as_str())).map(|run| run.range()));
        secrets.extend(self.assigned(text));
        for echo in self.echoes.borrow().iter() {
            secrets.extend(text.match_indices(echo).map(|(at, _)| at..at + echo.len()));
        }
        secrets.retain(|range| {
            !range.is_empty() && !self.kept.iter().any(|it| it.contains(&text[range.clone()]) && text.contains(it))
        });
        secrets.sort_by_key(|range| range.start);
        secrets.dedup_by(|next, first| {
            let overlaps = next.start <= first.end;
            first.end = if overlaps { first.end.max(next.end) } else { first.end };
            overlaps
        });
        splice(text, secrets.into_iter().map(|range| (range, MASKED.to_owned())).collect())
    }

    /// The values in text such as `password=…` or `Authorization: …`.
    fn assigned(&self, text: &str) -> Vec<Range<usize>> {
        let (mut values, mut done) = (Vec::new(), 0);
        for head in PATTERNS.name.find_iter(text) {
            let name = head.as_str().trim_end_matches(|letter: char| !letter.is_ascii_alphanumeric());
            if head.end() < done || !self.mask.hides(name) {
                continue;
            }
            let rest = &text[head.end()..];
            let value = PATTERNS.value.captures(rest).and_then(|found| found.iter().skip(1).flatten().next());
            let Some(mut range) = value.map(|value| value.range()) else { continue };
            if range.start == 0 && name.to_ascii_lowercase().ends_with("cookie") {
                range.end = rest.find(['\r', '\n', '"']).unwrap_or(rest.len());
            }
            // In "invalid token: expired", the word is no secret wherever else it stands.
            if !rest[range.clone()].bytes().all(|byte| byte.is_ascii_lowercase()) {
                self.remember(&rest[range.clone()]);
            }
            done = head.end() + range.end;
            values.push(head.end() + range.start..done);
        }
        values
    }

    fn remember(&self, secret: &str) {
        let mut echoes = self.echoes.borrow_mut();
        let is_new = echoes.len() < MAX_ECHOES && echoes.iter().all(|known| known != secret);
        if is_new && ECHO_BYTES.contains(&secret.len()) && !self.kept.contains(&secret) {
            echoes.push(secret.to_owned());
        }
    }
}

/// Whether a member of a payload is named like a secret. This is stricter than the rule for
/// variables, since payloads are full of names such as `key`, `max_tokens` and `session_id`.
fn is_secret_name(name: &str) -> bool {
    const ANYWHERE: [&str; 4] = ["password", "passwd", "passphrase", "secret"];
    const ENDINGS: [&str; 6] = ["credential", "credentials", "authorization", "cookie", "cookies", "connectionstring"];
    const WORDS: [&str; 9] = ["auth", "pass", "pwd", "jwt", "dsn", "cvv", "cvc", "otp", "bearer"];
    const KEYS: [&str; 10] =
        ["api", "access", "private", "signing", "encryption", "auth", "license", "master", "ssh", "account"];
    const CURSORS: [&str; 8] = ["page", "next", "progress", "idempotency", "request", "continuation", "sync", "max"];
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(128))..];
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).map(|it| it.to_ascii_lowercase()).collect();
    let ends = |text: &str, endings: &[&str]| endings.iter().any(|ending| text.ends_with(ending));
    let last = name.rsplit(|letter: char| !letter.is_ascii_alphanumeric()).next().unwrap_or_default();
    ANYWHERE.iter().any(|part| letters.replace("secretar", "").contains(part))
        || ends(&letters, &ENDINGS)
        || WORDS.iter().any(|word| last.eq_ignore_ascii_case(word))
        || letters.strip_suffix("token").is_some_and(|kind| !ends(kind, &CURSORS))
        || letters.trim_end_matches('s').strip_suffix("key").is_some_and(|kind| ends(kind, &KEYS))
        || (name.ends_with("_KEY") && !letters.ends_with("idempotencykey"))
}

/// A name in camel case changes between cases and digits far less often than a generated token does.
fn looks_random(run: &str) -> bool {
    let class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes = run.as_bytes().windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count();
    let kinds = [u8::is_ascii_digit, u8::is_ascii_uppercase, u8::is_ascii_lowercase];
    kinds.iter().all(|is_kind| run.as_bytes().iter().any(is_kind)) && changes * 5 >= run.len() * 2
}

/// The text of a string or a number. One with a lone surrogate is taken as it is spelled.
fn unquote(token: &str) -> Cow<'_, str> {
    let inner = token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(token);
    if inner.contains('\\') {
        serde_json::from_str::<String>(token).map_or(inner.into(), Cow::Owned)
    } else {
        inner.into()
    }
}

/// Replaces ranges that are in order and do not overlap.
fn splice(text: &str, edits: Vec<(Range<usize>, String)>) -> Cow<'_, str> {
    if edits.is_empty() {
        return text.into();
    }
    let (mut spliced, mut done) = (String::with_capacity(text.len()), 0);
    for (range, replacement) in edits {
        spliced.extend([&text[done..range.start], &replacement]);
        done = range.end;
    }
    (spliced + &text[done..]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "sk-this-is-the-execution-key";

    fn masked(json: &str) -> String {
        let rules = MaskRules { names: vec!["card_*".into()], patterns: vec![Regex::new(r"ACC-(\d+)").unwrap()] };
        Masking { mask: &Mask::new(rules), kept: vec![KEY], echoes: RefCell::default() }.json(json).into_owned()
    }

    #[test]
    fn secrets_go_by_name_and_by_shape() {
        for (json, expected) in [
            (r#"{"apiKey":"x","n":1.50}"#, r#"{"apiKey":"_","n":1.50}"#),
            (r#"{"auth":{"a":[1,"x"],"b":true},"c":"x"}"#, r#"{"auth":{"a":["_","_"],"b":true},"c":"x"}"#),
            (r#"[{"name":"Cookie","value":"x"},{"value":"x"}]"#, r#"[{"name":"Cookie","value":"_"},{"value":"x"}]"#),
            (r#""{\"t\": \"{\\\"password\\\":7}\"}""#, r#""{\"t\": \"{\\\"password\\\":\\\"_\\\"}\"}""#),
            (r#""got {\"token\": \"a b\", \"n\": 1""#, r#""got {\"token\": \"_\", \"n\": 1""#),
            (r#""Authorization: Basic dTpw\nok""#, r#""Authorization: Basic _\nok""#),
            (r#""pg://u:p@ss@db/x?access_token=a&b=1""#, r#""pg://u:_@db/x?access_token=_&b=1""#),
            (r#"["é ghp_0123456789abcdef.","aB3xY7kLm2Qw9ZtR5vNc8HdJ4sFg6PuE"]"#, r#"["é _.","_"]"#),
            (r#"{"pwd":"hunter22","said":"not hunter22"}"#, r#"{"pwd":"_","said":"not _"}"#),
            (r#"["--db-password","x","--port","1"]"#, r#"["--db-password","_","--port","1"]"#),
            (r#""curl -s -u ann:x""#, r#""curl -s -u ann:_""#),
            (r#"{"CARD_NO":4111,"note":"to ACC-17"}"#, r#"{"CARD_NO":"_","note":"to ACC-_"}"#),
        ] {
            assert_eq!(
                masked(json),
                expected
                    .replace("_\\", "[masked]\\")
                    .replace("_\"", "[masked]\"")
                    .replace("_@", "[masked]@")
                    .replace("_&", "[masked]&")
                    .replace("_.", "[masked].")
            );
        }
    }

    #[test]
    fn keys_and_ordinary_values_survive() {
        for json in [
            r#"{"client_token":"sk-this-is-the-execution-key","t":"key sk-this-is-the-execution-key"}"#,
            r#"{"key":"a","max_tokens":5,"nextPageToken":"b","session_id":"c","author":"d","secretary":"e"}"#,
            r#"["da39a3ee5e6b4b0d3255bfef95601890afd80709","task-1234567890123","the bearer of news","\ud800"]"#,
            &("[".repeat(100_000) + &"]".repeat(100_000)),
        ] {
            assert_eq!(masked(json), json);
        }
    }
}
