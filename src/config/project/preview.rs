//! A project's file as it is shown before it is trusted.
//!
//! The preview is serialised again from what was parsed, so no comment or layout can disguise a setting.

use toml::{Table, Value};

use crate::config::hide;
use crate::config::variable::VariableRef;
use crate::secrets::redact::{self, HIDDEN, Secrets};
use crate::util::text::{sanitize, sanitize_lines};

/// Keys that are named like credentials, and hold a name, a path, a URL or a choice.
const PUBLIC_KEYS: [&str; 9] = [
    "key_arg",
    "client_key",
    "private_key",
    "client_auth",
    "token_url",
    "authorization_url",
    "session_header",
    "api_key_env",
    "keys",
];
/// Headers whose values are shown. Any other may carry a credential, whatever its name.
const PUBLIC_HEADERS: [&str; 5] = ["accept", "content-type", "user-agent", "a2a-extensions", "a2a-version"];

pub fn render(text: &str) -> String {
    let mut table: Table = text.parse().unwrap_or_default();
    hide_in_table(&mut table, &[]);
    sanitize_lines(&table.to_string())
}

/// `path` has the keys that lead to the table.
fn hide_in_table(table: &mut Table, path: &[&str]) {
    for (key, value) in table.iter_mut() {
        let is_secret = match path {
            ["peers", _, "headers"] | ["model" | "otlp", "headers"] => {
                !PUBLIC_HEADERS.contains(&key.to_ascii_lowercase().as_str())
            }
            _ => redact::is_secret_name(key) && !PUBLIC_KEYS.contains(&key.as_str()),
        };
        hide_in_value(value, &[path, &[key.as_str()]].concat(), is_secret);
    }
}

fn hide_in_value(value: &mut Value, path: &[&str], is_secret: bool) {
    match value {
        Value::Table(table) => hide_in_table(table, path),
        Value::String(text) if is_secret => *text = hide_literals(text),
        Value::String(text) if text.contains("-----BEGIN") => *text = HIDDEN.into(),
        Value::String(text) if text.contains("://") && !text.contains(' ') => *text = sanitize(&hide::url(text)).into(),
        Value::String(text) => *text = hide_words(std::slice::from_ref(text)).concat(),
        Value::Integer(_) if is_secret => *value = HIDDEN.into(),
        Value::Array(items) if !is_secret && items.iter().all(Value::is_str) => {
            let words: Vec<String> = items.iter().filter_map(Value::as_str).map(str::to_owned).collect();
            *items = hide_words(&words).into_iter().map(Value::String).collect();
        }
        Value::Array(items) => {
            for item in items {
                hide_in_value(item, path, is_secret);
            }
        }
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) | Value::Datetime(_) => {}
    }
}

fn hide_words(words: &[String]) -> Vec<String> {
    hide::command(&mut Secrets::default(), words).iter().map(|word| sanitize(word).into_owned()).collect()
}

/// Hides a credential, and keeps the variables in it: they show which of the user's own secrets the file would send.
fn hide_literals(mut text: &str) -> String {
    let hide = |literal: &str| match literal.trim() {
        "" | "Bearer" | "Basic" => sanitize(literal).into_owned(),
        _ => HIDDEN.to_owned(),
    };
    let mut shown = String::new();
    while let Some(VariableRef { before, name, after, .. }) = VariableRef::first_in(text) {
        shown += &format!("{}${{{}}}", hide(before), sanitize(name));
        text = after;
    }
    shown + &hide(text)
}
