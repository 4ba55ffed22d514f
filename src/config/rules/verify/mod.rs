//! A verify rule: which read to make, and how to count effects in its result.

mod page;
mod paging;

use std::convert::Infallible;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use serde_json_path::JsonPath;

use super::template::{self, MissingValue, Part, Scope};
use crate::config::section::Section;
use crate::config::{Error, InvalidValue};
use crate::engine::{Digest, EffectCount, Key, VerifySpec};
pub use page::{Content, Page};

#[derive(Debug)]
pub struct Verify {
    pub tool: String,
    args: Value,
    matcher: Matcher,
    unique: bool,
}

#[derive(Debug, PartialEq)]
enum Matcher {
    Path(String),
    Text(String),
}

/// A verify rule with one call's arguments and key filled in.
#[derive(Debug, PartialEq)]
pub struct Lookup {
    pub tool: String,
    pub args: Value,
    matcher: Matcher,
}

impl Verify {
    pub fn from_section(mut section: Section<'_>) -> Result<Verify, Error> {
        let tool = section.take::<String>("tool")?;
        let args = section.take_with("args", |args: toml::Table| serde_json::to_value(args))?;
        let found = section.take_with("found", |path: String| {
            let Ok(sample) = fill_path(&path, |_| Ok::<_, Infallible>("sample".into()));
            JsonPath::parse(&sample).map(|_| path).map_err(|error| InvalidValue::JsonPath { cause: error.to_string() })
        })?;
        let contains = section.take::<String>("contains")?.filter(|text| !text.is_empty());
        let unique = section.take("unique")?.unwrap_or(false);
        section.finish()?;

        let tool = tool.ok_or_else(|| section.error("`verify` needs `tool`, the name of a read"))?;
        let matcher = match (found, contains) {
            (Some(path), None) => Matcher::Path(path),
            (None, Some(text)) => Matcher::Text(text),
            _ => return Err(section.error("`verify` needs one of `found` (a JSONPath) and `contains` (some text)")),
        };
        let (Matcher::Path(pattern) | Matcher::Text(pattern)) = &matcher;
        let args = args.unwrap_or(json!({}));
        let templates = json!([args, pattern]);
        // Taken literally, such a typo would look for the wrong thing, and find it absent.
        if template::has_malformed_placeholder(&templates) {
            return Err(section.error("`verify` has a placeholder without two braces on each side, as in {{args.id}}"));
        }
        let names = template::placeholders(&templates);
        if let Some(name) = names.iter().find(|name| **name != "key" && template::root(name) != "args") {
            return Err(section.error(format_args!("`verify` uses {{{{{name}}}}}; it can use args.NAME and key")));
        }
        Ok(Verify { tool, args, matcher, unique: unique || names.contains(&"key") })
    }

    /// The dotted paths of the call's arguments that the rule fills in.
    pub fn arguments_looked_up(&self) -> Vec<String> {
        let (Matcher::Path(pattern) | Matcher::Text(pattern)) = &self.matcher;
        let templates = json!([self.args, pattern]);
        let names = template::placeholders(&templates);
        let paths: BTreeSet<&str> = names.into_iter().filter_map(|name| name.strip_prefix("args.")).collect();
        paths.into_iter().map(String::from).collect()
    }

    pub fn spec(&self) -> VerifySpec {
        VerifySpec { tool: self.tool.clone(), unique: self.unique, finds_tasks: false }
    }

    pub fn lookup(&self, args: &Value, key: Option<&Key>) -> Result<Lookup, MissingValue> {
        let key = json!(key);
        let scope = Scope(&[("args", args), ("key", &key)]);
        let matcher = match &self.matcher {
            Matcher::Path(path) => Matcher::Path(fill_path(path, |name| scope.get(name))?),
            Matcher::Text(text) => Matcher::Text(scope.fill_text(text)?),
        };
        Ok(Lookup { tool: self.tool.clone(), args: scope.fill(&self.args)?, matcher })
    }
}

impl Lookup {
    pub fn digest(&self) -> Digest {
        let (Matcher::Path(pattern) | Matcher::Text(pattern)) = &self.matcher;
        crate::util::json::digest(&json!([self.tool, self.args, pattern]))
    }

    /// Counts effects in a result's structured content or, where that will not do, in its texts.
    pub fn count(&self, structured: Option<&Value>, texts: &[&str]) -> EffectCount {
        match &self.matcher {
            Matcher::Text(needle) if needle.is_empty() => EffectCount::Failed("`contains` came out empty".into()),
            Matcher::Text(needle) => {
                let haystack = match structured {
                    Some(structured) if texts.is_empty() => structured.to_string(),
                    _ => texts.join("\n"),
                };
                EffectCount::Signs(saturate(haystack.matches(needle.as_str()).count()))
            }
            Matcher::Path(path) => {
                count_path(path, structured, texts).unwrap_or_else(|error| EffectCount::Failed(error.to_string()))
            }
        }
    }
}

/// Why a JSONPath cannot count the effects in a result.
#[derive(Debug, thiserror::Error)]
enum CountError {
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

fn count_path(path: &str, structured: Option<&Value>, texts: &[&str]) -> Result<EffectCount, CountError> {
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
            None => Ok(EffectCount::Signs(1)),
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
    // Only the items of a list are surely one effect each. A match that is itself a list, or a
    // field of an object, may be there whether it stands for one effect or for ten.
    let is_exact = nodes.iter().all(|node| node.is_array()) && !matches.iter().any(|found| found.is_array());
    let count = saturate(matches.len());
    Ok(if is_exact { EffectCount::Effects(count) } else { EffectCount::Signs(count) })
}

fn saturate(count: usize) -> u32 {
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
fn stem(path: &str) -> &str {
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
fn fill_path<E>(template: &str, get: impl Fn(&str) -> Result<Value, E>) -> Result<String, E> {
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
