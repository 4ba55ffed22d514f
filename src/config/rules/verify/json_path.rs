//! Fills in a rule's JSONPath, and counts what it finds.

use serde_json::{Value, json};
use serde_json_path::JsonPath;

use super::fields::Fields;
use crate::config::rules::template::{self, Part};
use crate::engine::EffectCount;

/// Why a JSONPath cannot count the effects in a result.
#[derive(Debug, thiserror::Error)]
pub enum CountError {
    #[error("{path} is not a JSONPath: {cause}")]
    InvalidPath { path: String, cause: serde_json_path::ParseError },
    #[error("the result is not JSON")]
    NotJson,
    #[error("the result has no {0}")]
    Missing(String),
    #[error("{path} is {value}; to show absence, a path needs a wildcard or a filter")]
    Blank { path: String, value: Value },
    #[error("{0} is not a list or an object")]
    NotACollection(String),
}

/// Counts the nodes at `path` that have the wanted `fields`.
pub fn count_path(
    path: &str,
    fields: &Fields,
    structured: Option<&Value>,
    texts: &[&str],
) -> Result<EffectCount, CountError> {
    let stem = stem(path);
    let parse =
        |path: &str| JsonPath::parse(path).map_err(|cause| CountError::InvalidPath { path: path.into(), cause });
    let whole = parse(path)?;
    let start = parse(stem)?;
    let has_stem = |document: &&Value| !start.query(document).is_empty();

    // SDKs wrap a result that is not an object as {"result": …}. A path from the root means what
    // is inside, which is what the user sees as the result's text.
    let wrapped = structured.and_then(Value::as_object).filter(|object| stem == "$" && object.len() == 1);
    let structured = wrapped.and_then(|object| object.get("result")).or(structured).filter(|value| !value.is_string());
    let parsed: Vec<Value> = texts.iter().filter_map(|text| serde_json::from_str(text).ok()).collect();
    let documents: Vec<&Value> = match structured.filter(has_stem) {
        Some(structured) => vec![structured],
        None if structured.is_none() && parsed.is_empty() => return Err(CountError::NotJson),
        None => parsed.iter().filter(has_stem).collect(),
    };
    let find =
        |path: &JsonPath| documents.iter().flat_map(|document| path.query(document).all()).collect::<Vec<&Value>>();
    let nodes = find(&start);
    let matches = find(&whole);
    if nodes.is_empty() {
        return Err(CountError::Missing(stem.into()));
    }
    if stem == path {
        // One fixed place always matches once, whatever it holds, so it cannot show absence.
        let blanks = [json!(null), json!(false), json!(0), json!(""), json!([]), json!({})];
        return match nodes.iter().find(|node| blanks.contains(node)) {
            Some(&blank) => Err(CountError::Blank { path: path.into(), value: blank.clone() }),
            None => Ok(EffectCount::Signs(nodes.iter().any(|node| fields.matches(node)).into())),
        };
    }
    if !nodes.iter().all(|node| node.is_array() || node.is_object()) {
        return Err(CountError::NotACollection(stem.into()));
    }
    // A name that none of a list's items has is more likely a typo than an absence.
    if matches.is_empty()
        && let Some(tail) = path[stem.len()..].strip_prefix("[*]")
    {
        let items = format!("{stem}[*]");
        let inner = format!("${tail}");
        let field = format!("{items}{}", &self::stem(&inner)[1..]);
        if !find(&parse(&items)?).is_empty() && find(&parse(&field)?).is_empty() {
            return Err(CountError::Missing(field));
        }
    }
    if let Some(field) = fields.lacked_by_all(&matches) {
        return Err(CountError::Missing(format!("{field} in {path}")));
    }
    // Only the items of a list are surely one effect each. A match that is itself a list, or a
    // field of an object, may be there whether it stands for one effect or for ten.
    let is_exact = nodes.iter().all(|node| node.is_array()) && !matches.iter().any(|found| found.is_array());
    let count = saturate(matches.iter().filter(|found| fields.matches(found)).count());
    Ok(if is_exact { EffectCount::Effects(count) } else { EffectCount::Signs(count) })
}

pub fn saturate(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

/// Tracks whether the characters of a JSONPath are inside a string literal.
#[derive(Default)]
struct Quoting {
    quote: Option<char>,
    is_escaped: bool,
}

impl Quoting {
    fn step(&mut self, ch: char) {
        if self.is_escaped {
            self.is_escaped = false;
            return;
        }
        match self.quote {
            Some(_) if ch == '\\' => self.is_escaped = true,
            Some(quote) if ch == quote => self.quote = None,
            None if ch == '\'' || ch == '"' => self.quote = Some(ch),
            _ => {}
        }
    }
}

/// The part of a path before its first wildcard, filter, slice or descent.
pub fn stem(path: &str) -> &str {
    let mut quoting = Quoting::default();
    let mut segment = 0;
    for (at, ch) in path.char_indices() {
        if quoting.quote.is_none() {
            match ch {
                '.' if path[at..].starts_with("..") => return path[..at].trim_end(),
                '.' | '[' => segment = at,
                '*' | '?' | ':' | ',' => return path[..segment].trim_end(),
                _ => {}
            }
        }
        quoting.step(ch);
    }
    path
}

/// Fills a path so that each value stays one literal, whatever characters it holds.
pub fn fill_path<E>(template: &str, get: impl Fn(&str) -> Result<Value, E>) -> Result<String, E> {
    let mut path = String::new();
    let mut quoting = Quoting::default();
    for part in template::parts(template) {
        match part {
            Part::Text(text) => {
                for ch in text.chars() {
                    quoting.step(ch);
                }
                path += text;
            }
            Part::Placeholder(name) if quoting.quote.is_some() => {
                for ch in template::plain(&get(name)?).chars() {
                    match ch {
                        '\\' | '\'' | '"' | '\0'..='\x1f' => path += &format!("\\u{:04X}", u32::from(ch)),
                        _ => path.push(ch),
                    }
                }
            }
            Part::Placeholder(name) => path += &get(name)?.to_string(),
        }
    }
    Ok(path)
}
