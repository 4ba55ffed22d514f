//! The places where clients' configs keep credentials, on top of those that `redact` knows:
//! a variable's default, an argument that is a JSON object of settings, and any part of a URL.

use serde_json::Value;

use super::variable::VariableRef;
use crate::secrets::redact::{self, HIDDEN, Secrets};

/// A shorter value is not taken for a credential by its look alone.
const MIN_RANDOM_BYTES: usize = 12;
/// The same limits for an unbroken run in a URL, if it mixes letters and digits, and if it has only small letters.
const MIN_MIXED_RUN_BYTES: usize = 8;
const MIN_LOWERCASE_RUN_BYTES: usize = 16;

/// A command line without its credentials, which are added to `secrets`.
pub fn command(secrets: &mut Secrets, command: &[String]) -> Vec<String> {
    let words: Vec<String> = command
        .iter()
        .map(|word| hide_json_settings(secrets, word).unwrap_or_else(|| without_defaults(word)))
        .collect();
    secrets.hide_command(&words)
}

/// A URL as it was written, which may have variables in it.
pub fn url(url: &str) -> String {
    let url = without_defaults(url);
    match url::Url::parse(&url) {
        Ok(parsed) if !url.contains('{') => redact::url(&parsed),
        _ => {
            let (base, query) = url.split_once('?').unwrap_or((&url, ""));
            let name = |pair: &str| redact::word(pair.split('=').next().unwrap_or_default());
            let pairs: Vec<String> =
                query.split_terminator('&').map(|pair| format!("{}={HIDDEN}", name(pair))).collect();
            format!("{}?{}", Secrets::default().hide_url(base), pairs.join("&")).trim_end_matches('?').to_owned()
        }
    }
}

/// A word that may be a URL, without any segment of its path that could be a credential.
pub fn path_segments(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let is_hidden = |segment: &str| !segment.contains('{') && may_be_credential(segment);
    let segments = Vec::from_iter(path.split('/').map(|segment| if is_hidden(segment) { HIDDEN } else { segment }));
    format!("{scheme}://{authority}{}{query}", segments.join("/"))
}

/// Whether a segment or a parameter of a URL could be a credential.
pub fn may_be_credential(part: &str) -> bool {
    looks_random(part) || part.split(['-', '_', '.', ',', ' ']).any(is_unusual_run)
}

pub fn looks_random(value: &str) -> bool {
    value.len() >= MIN_RANDOM_BYTES && is_mixed(value)
}

fn is_unusual_run(run: &str) -> bool {
    if run.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return run.len() >= MIN_LOWERCASE_RUN_BYTES;
    }
    run.len() >= if is_mixed(run) { MIN_MIXED_RUN_BYTES } else { MIN_RANDOM_BYTES }
}

fn is_mixed(value: &str) -> bool {
    value.contains(|char: char| char.is_ascii_digit()) && value.contains(|char: char| char.is_ascii_alphabetic())
}

/// Turns `${NAME:-default}` into `${NAME}`.
fn without_defaults(mut text: &str) -> String {
    let mut shown = String::new();
    while let Some(VariableRef { before, name, after, .. }) = VariableRef::first_in(text) {
        shown += &format!("{before}${{{name}}}");
        text = after;
    }
    shown + text
}

/// The word with the JSON object at its end hidden, if that holds a credential.
fn hide_json_settings(secrets: &mut Secrets, word: &str) -> Option<String> {
    let (before, json) = word.split_at(word.find('{')?);
    holds_secret(secrets, "", &serde_json::from_str(json).ok()?).then(|| format!("{before}{HIDDEN}"))
}

fn holds_secret(secrets: &mut Secrets, name: &str, value: &Value) -> bool {
    // Every secret has to be added, so the search does not stop at the first.
    let found: Vec<bool> = match value {
        Value::Object(members) => members.iter().map(|(name, value)| holds_secret(secrets, name, value)).collect(),
        Value::Array(items) => items.iter().map(|item| holds_secret(secrets, name, item)).collect(),
        Value::String(text) => {
            secrets.add_variable(name, text);
            vec![redact::word(text) != *text]
        }
        _ => Vec::new(),
    };
    redact::is_secret_name(name) || found.contains(&true)
}
