//! Which of a tool's arguments carries the execution key.

use serde_json::Value;

use super::Tool;
use crate::engine::{Claims, Digest, Key};
use crate::util::json::{Sorted, digest_of};
use crate::util::schema::ArgumentType;

/// Arguments that mean "retry key" wherever they appear on a write, in lower case and without separators.
const KEY_ARGUMENTS: [&[&str]; 5] = [
    &["idempotencykey"],
    &["xidempotencykey"],
    &["idempotencytoken"],
    &["clientrequesttoken"],
    &["meta", "idempotencykey"],
];
/// Arguments that are a retry key only if their description says so. Elsewhere they are credentials.
const IF_DESCRIBED: [&str; 2] = ["clienttoken", "clientrequestid"];

/// The path to the key within a call's arguments. It is empty if they carry none.
pub type KeyPath = Vec<String>;

/// Where this tool takes a key. Without a `tool` to go by, the `arguments` themselves are asked.
pub fn find_path(tool: Option<&Tool>, configured: Option<&str>, arguments: &Value) -> KeyPath {
    let schema =
        tool.map(Tool::schema).filter(|schema| schema["properties"].as_object().is_some_and(|p| !p.is_empty()));
    let declared = |path: &[String]| path.iter().try_fold(schema?, |schema, name| schema["properties"].get(name));
    // A configured name that the schema lacks is a mistake, and the peer would never read the key.
    let fits = |path: &KeyPath| match schema {
        Some(schema) => declared(path).is_some_and(|field| ArgumentType::of(schema, field).takes_text()),
        None => configured.is_some() || get(arguments, path).is_some(),
    };
    if let Some(name) = configured {
        return Some(vec![name.to_owned()]).filter(fits).unwrap_or_default();
    }
    let spellings = |words: &[&str]| match schema {
        Some(schema) => paths_spelling(words, schema, |schema| &schema["properties"]),
        None => paths_spelling(words, arguments, |object| object),
    };
    let is_described = |path: &KeyPath| {
        let description = declared(path).and_then(|field| field["description"].as_str()).map(str::to_lowercase);
        description.is_some_and(|text| ["idempoten", "retry", "retries"].iter().any(|word| text.contains(word)))
    };
    let described = IF_DESCRIBED.into_iter().flat_map(|word| spellings(&[word])).filter(is_described);
    KEY_ARGUMENTS.into_iter().flat_map(spellings).chain(described).find(fits).unwrap_or_default()
}

/// The paths below `parent` whose names spell `words`. The function `members` gives the object that holds the names.
fn paths_spelling(words: &[&str], parent: &Value, members: fn(&Value) -> &Value) -> Vec<KeyPath> {
    let Some((word, inner_words)) = words.split_first() else { return vec![KeyPath::new()] };
    let mut paths = Vec::new();
    for (name, member) in members(parent).as_object().into_iter().flatten().filter(|(name, _)| spells(name, word)) {
        for mut path in paths_spelling(inner_words, member, members) {
            path.insert(0, name.clone());
            paths.push(path);
        }
    }
    // The order of an object's members must not decide between two spellings.
    paths.sort();
    paths
}

/// Whether a name is this word in any case and with any separators, as `Idempotency-Key` is `idempotencykey`.
fn spells(name: &str, word: &str) -> bool {
    name.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase()).eq(word.bytes())
}

/// A tool's claims about itself, including whether it has a key argument.
pub fn claims(tool: &Tool, configured: Option<&str>) -> Claims {
    Claims { key_argument: !find_path(Some(tool), configured, &Value::Null).is_empty(), ..tool.claims() }
}

/// Whether these arguments have anything that could be a key, so that the schema is worth asking.
pub fn may_be_given(configured: Option<&str>, arguments: &Value) -> bool {
    // Most tools take fewer arguments than there are names for a key.
    arguments.as_object().into_iter().flatten().any(|(name, value)| {
        let is_named = IF_DESCRIBED.iter().any(|word| spells(name, word)) || configured == Some(name);
        let holds_key = |inner_words: &[&str]| {
            paths_spelling(inner_words, value, |object| object).iter().any(|path| get(value, path).is_some())
        };
        (is_named && value.is_string())
            || KEY_ARGUMENTS.iter().any(|words| spells(name, words[0]) && holds_key(&words[1..]))
    })
}

pub fn get<'a>(arguments: &'a Value, path: &[impl AsRef<str>]) -> Option<&'a str> {
    path.iter().try_fold(arguments, |value, name| value.get(name.as_ref()))?.as_str()
}

/// Puts the key in, unless something is there already. Returns whether the path now holds it.
pub fn fill(arguments: &mut Value, path: &[String], key: &Key) -> bool {
    let Some((last, parents)) = path.split_last() else { return false };
    let empty = || Value::Object(serde_json::Map::new());
    let parent = parents
        .iter()
        .try_fold(arguments, |value, name| Some(value.as_object_mut()?.entry(name).or_insert_with(empty)));
    parent
        .and_then(Value::as_object_mut)
        .is_some_and(|parent| *parent.entry(last).or_insert(key.as_str().into()) == key.as_str())
}

/// The arguments without the key, which is no part of what is asked for.
pub fn without(mut arguments: Value, path: &[String]) -> Value {
    if let Some(((first, rest), object)) = path.split_first().zip(arguments.as_object_mut())
        && let Some(inner) = object.get_mut(first)
    {
        *inner = without(inner.take(), rest);
        // An object that held nothing else was made for the key.
        if rest.is_empty() || inner.as_object().is_some_and(serde_json::Map::is_empty) {
            object.shift_remove(first);
        }
    }
    arguments
}

/// Equal for two calls that ask the same peer for the same thing, whatever their keys.
pub fn fingerprint(peer: Digest, method: &str, name: &str, arguments: &Value, key_path: &[String]) -> Digest {
    let bare = (!key_path.is_empty()).then(|| without(arguments.clone(), key_path));
    digest_of(&(peer, method, name, Sorted(bare.as_ref().unwrap_or(arguments))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn path_of(properties: Value, configured: Option<&str>) -> String {
        let tool = Tool::new(json!({"name": "pay", "inputSchema": {"properties": properties}})).unwrap();
        find_path(Some(&tool), configured, &json!({})).join("/")
    }

    #[test]
    fn only_names_that_mean_a_retry_key_are_filled() {
        let text = json!({"type": "string"});
        assert_eq!(path_of(json!({"request_id": text, "idempotencyKey": text}), None), "idempotencyKey");
        assert_eq!(path_of(json!({"meta": {"properties": {"idempotency-key": text}}}), None), "meta/idempotency-key");
        assert_eq!(path_of(json!({"client_token": {"description": "For idempotency"}}), None), "client_token");
        assert_eq!(path_of(json!({"client_token": text, "request_id": text, "key": text}), None), "");
        assert_eq!(path_of(json!({"idempotency_key": {"type": "integer"}}), None), "");
        assert_eq!(path_of(json!({"request_id": text}), Some("request_id")), "request_id");
        assert_eq!(path_of(json!({"request_id": text}), Some("requset_id")), "");
    }

    #[test]
    fn a_key_is_known_in_any_spelling() {
        for name in ["idempotency-key", "Idempotency-Key", "IdempotencyKey", "IDEMPOTENCY_KEY", "ClientRequestToken"] {
            assert_eq!(path_of(json!({name: {"type": "string"}}), None), name);
            let arguments = json!({"order": "A", name: "k"});
            assert!(may_be_given(None, &arguments), "{name}");
            assert_eq!(find_path(None, None, &arguments), [name]);
        }
        assert_eq!(find_path(None, None, &json!({"meta": {"Idempotency-Key": "k"}})), ["meta", "Idempotency-Key"]);
        assert!(!may_be_given(None, &json!({"idempotency_key_ttl": "k", "meta": {"key": "k"}})));
    }

    #[test]
    fn a_callers_value_is_never_overwritten() {
        let path = ["k".to_owned()];
        let key = "ours".parse().unwrap();
        let mut arguments = json!({"k": "theirs"});
        assert!(!fill(&mut arguments, &path, &key));
        assert_eq!(arguments, json!({"k": "theirs"}));
    }
}
