//! Two places where clients' configs keep credentials, on top of those that `redact` knows:
//! a variable's default, and an argument that is a JSON object of settings.

use serde_json::Value;

use super::variable::VariableRef;
use crate::secrets::redact::{self, HIDDEN, Secrets};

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
