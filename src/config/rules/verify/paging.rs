//! Finds signs that a lookup's result is one page of a longer list, which proves no absence.
//!
//! Servers share no convention, so these are heuristics. A false sign only leaves a call in doubt, and a missed one
//! sends a write twice, so they lean towards finding one.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use crate::engine::PagingSign;

/// Page sizes that servers apply without saying so.
const DEFAULT_PAGE_SIZES: [usize; 10] = [10, 20, 25, 30, 50, 100, 200, 250, 500, 1_000];

/// What a field says about paging.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The field is true if there is more.
    More,
    /// The field is false if there is more.
    Last,
    /// The field leads to another page.
    Next,
    /// The field leads to another page, or only marks the edge of this one.
    Cursor,
    /// The number of items on all pages.
    Total,
    PageCount,
    PageSize,
    /// The number of items on all pages, or else the most that one page holds.
    Size,
}

/// Patterns for the names of fields, in lower case and without punctuation. The first that fits decides.
const ROLES: [(Role, &str); 8] = [
    (
        Role::More,
        "has(more|next|prev|older|newer|additional)|^(is)?more|truncated|incomplete|^(is)?partial(results?)?$\
         |limit(reached|exceeded)|exceeded.*limit|^remaining(items?|results?)?(count)?$",
    ),
    (Role::PageCount, "^x?(total|num|nb)?pages$|^pagecount$"),
    (Role::Last, "^(is)?(last(page)?|done|complete|end)$|^endof"),
    (
        Role::Next,
        "^x?(next|prev)|(next|prev|previous)$|(next|prev|previous)(page|cursor|token|ur[il]|link|href|offset|marker|key\
         |id|start|batch|records|results)|continuation|^continue$|^lastevaluatedkey$",
    ),
    (
        Role::Cursor,
        "cursor|(pag(e|ing|ination)|resum(e|ption)|skip|scroll)(token|key|state)|^(marker|bookmark|scrollid|offset|skip)$\
         |^(page|search|start|starting|end|ending)?(after|before)(id|key|token)?$",
    ),
    (Role::PageSize, "^x?(limit|perpage|itemsperpage|pagesize|pagelen|maxresults|maxitems|maxkeys)$"),
    (Role::Size, "^size$"),
    (
        Role::Total,
        "total|^count|count$|^(num|nb)|^n?(hits|found|matche[sd]|items|results|records|rows|entries|elements|length)$\
         |^result(set)?size",
    ),
];
/// Names that look like a sign and are none. The last word says what is counted: `total_time` is a quantity, and
/// `total_time_entries` is a number of items.
const UNRELATED: &str = "(amount|price|cost|subtotal|time|duration|bytes|account|discount)(ms|seconds|cents|usd)?$\
    |^(totaltokens|number|nextsteps?|nextactions?)$|^(preview|prevent|country)";
/// The objects that describe a page, in which any number may be a total.
const PAGE_OBJECTS: &str = "^(pagination|paging|pager|page|pageinfo)$";
/// The arguments that limit how many items come back.
const LIMITS: &str =
    "limit$|^max|^num|perpage$|^page(size|len)$|^(first|last|top|take|size|count|rows|head|tail|n|k|topk)$";
/// The phrases by which prose says that a list goes on.
const PHRASES: &str = r#"(?ix) next\ page | page\ token | rel=.?next | \b\d+\ more\b | \b(load|see|show|fetch|for|and|are)\ more\b
    | \bmore\ (\w+\ ){0,2}(available|exist|remain) | \btruncated\b ([^'":=]|$) | \b(showing|only)\ (the\ )?(first|last|latest|top)\b"#;

struct Patterns {
    roles: [(Role, Regex); 8],
    unrelated: Regex,
    page_objects: Regex,
    limits: Regex,
    phrases: Regex,
    /// "10 of 45", of items or of pages.
    fraction: Regex,
    written_number: Regex,
    /// `name: value`, as in YAML or Python's `repr`.
    pair: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(pattern).expect("a built-in pattern is valid");
    Patterns {
        roles: ROLES.map(|(role, pattern)| (role, compile(pattern))),
        unrelated: compile(UNRELATED),
        page_objects: compile(PAGE_OBJECTS),
        limits: compile(LIMITS),
        phrases: compile(PHRASES),
        fraction: compile(r"([0-9][0-9,]*) (?:out )?of (?:about |over )?([0-9][0-9,]*)"),
        written_number: compile(r"^[\sA-Za-z~>]*([0-9]{1,3}(?:[,._'\s][0-9]{3})+|[0-9]+)[\sA-Za-z+,.]*$"),
        pair: compile(r#"(?i)((?:has )?[a-z][a-z_-]*)['"*]* ?[:=][ *]*['"]?([0-9]{1,3}(?:,[0-9]{3})+|[^\s,'"})]*)"#),
    }
});

/// Which lists a verify rule searches.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    OuterLists,
    /// The lists within the items too.
    NestedLists,
}

/// Collects the signs in one result. Give it each part of the result, and then call [`Paging::sign`].
#[derive(Default)]
pub struct Paging {
    sign: Option<PagingSign>,
    /// The result says that nothing follows, which outweighs a guess at its page size.
    has_ended: bool,
    lengths: Vec<usize>,
    limits: Vec<usize>,
}

impl Paging {
    /// Starts from the limits in a lookup's arguments, and the defaults in its tool's input schema.
    pub fn of_request(arguments: &Value, schema: &Value) -> Paging {
        let mut paging = Paging::default();
        paging.add_limits(arguments, schema);
        paging
    }

    fn add_limits(&mut self, arguments: &Value, schema: &Value) {
        let properties = &schema["properties"];
        let omitted = fields(properties).filter(|(name, _)| arguments[name].is_null());
        let defaults = omitted.map(|(name, property)| (name, &property["default"]));
        for (name, value) in fields(arguments).chain(defaults) {
            if value.is_object() {
                self.add_limits(value, &properties[name]);
            } else if PATTERNS.limits.is_match(&normalize(name)) {
                self.limits.extend(number(value));
            }
        }
    }

    pub fn add_list(&mut self, length: usize) {
        self.lengths.push(length);
    }

    /// Reads the fields around a list of `shown` items. An item's own fields are about that item, so they are read
    /// only if the rule searches nested lists.
    pub fn add_json(&mut self, value: &Value, shown: usize, depth: Depth) {
        let searches_items = depth == Depth::NestedLists;
        match value {
            Value::String(text) if mentions_more(text) => self.found(PagingSign::Text),
            Value::Array(items) if searches_items => {
                self.add_list(items.len());
                for item in items.iter().filter(|item| !item.is_string()) {
                    self.add_json(item, shown, depth);
                }
            }
            Value::Array(links) if links.iter().any(|link| link["rel"] == "next" || link["relation"] == "next") => {
                self.found(PagingSign::Cursor);
            }
            Value::Object(object) => {
                let own_list = object.values().filter_map(Value::as_array).map(Vec::len).max();
                let shown = if searches_items { own_list.unwrap_or(shown) } else { shown };
                self.add_fields(object, shown);
                for inner in object.values() {
                    self.add_json(inner, shown, depth);
                }
            }
            _ => {}
        }
    }

    /// Reads a text that is not JSON. If it `is_list`, it holds the items, and otherwise it is a remark on `shown` items.
    pub fn add_prose(&mut self, text: &str, is_list: bool, shown: usize) {
        let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let mut shown = shown;
        if is_list {
            let lengths = possible_lengths(text, &lines);
            shown = lengths.iter().copied().filter(|length| *length > 0).min().unwrap_or(0);
            self.lengths.extend(lengths);
        }
        if mentions_more(text) {
            self.found(PagingSign::Text);
        }
        // A table may have its cursor in the last column of its last row.
        if let [header, .., last] = lines[..]
            && header.to_ascii_lowercase().ends_with(",cursor")
            && !last.ends_with(',')
        {
            self.found(PagingSign::Cursor);
        }
        for pair in PATTERNS.pair.captures_iter(text) {
            let value = match pair[2].to_ascii_lowercase().as_str() {
                "none" | "nil" | "no" => Value::Null,
                word => serde_json::from_str(word).unwrap_or_else(|_| word.into()),
            };
            self.add_fields(&Map::from_iter([(pair[1].to_owned(), value)]), shown);
        }
    }

    fn add_fields(&mut self, object: &Map<String, Value>, shown: usize) {
        let roles: Vec<(Role, &Value)> = object.iter().filter_map(|(name, value)| Some((role(name)?, value))).collect();
        let says_no_more = roles.iter().any(|(role, value)| *role == Role::More && **value == false);
        let has_page_number = object.keys().any(|name| is_page_number(&normalize(name)));
        let is_whole = object.iter().any(|(name, value)| marks_end(&normalize(name), value, shown));
        for (role, value) in roles {
            let count = number(value).or_else(|| number(&value["value"]));
            match role {
                Role::More if is_set(value) => self.found(PagingSign::Flag),
                Role::Last if *value == false => self.found(PagingSign::Flag),
                Role::Next if is_set(value) => self.found(PagingSign::Cursor),
                Role::Cursor if is_set(value) && !says_no_more => self.found(PagingSign::Cursor),
                Role::Total if count > Some(shown) => self.found(PagingSign::Total),
                Role::PageCount | Role::Last if count > Some(1) => self.found(PagingSign::Total),
                Role::PageSize => self.limits.extend(count.filter(|size| *size > 0)),
                // Beside a page number it is the size of a page. Otherwise it may be a total.
                Role::Size if is_whole => {}
                Role::Size if has_page_number => self.limits.extend(count.filter(|size| *size > 0)),
                Role::Size if count > Some(shown) => self.found(PagingSign::Total),
                Role::Size => {}
                Role::More | Role::Last | Role::Next | Role::Cursor | Role::Total | Role::PageCount => {}
            }
        }
        self.has_ended |= is_whole;
        for (name, value) in object {
            if PATTERNS.page_objects.is_match(&normalize(name)) && has_unknown_total(value, shown) {
                self.found(PagingSign::Total);
            }
        }
    }

    fn found(&mut self, sign: PagingSign) {
        self.sign.get_or_insert(sign);
    }

    pub fn sign(&self) -> Option<PagingSign> {
        let is_full =
            |length: &usize| self.limits.contains(length) || (!self.has_ended && DEFAULT_PAGE_SIZES.contains(length));
        self.sign.or_else(|| self.lengths.iter().any(is_full).then_some(PagingSign::FullPage))
    }
}

fn role(name: &str) -> Option<Role> {
    let name = normalize(name);
    let (role, _) = PATTERNS.roles.iter().find(|(_, pattern)| pattern.is_match(&name))?;
    let is_broad = matches!(role, Role::Total | Role::Next);
    // `next_start_time` is a cursor, though `total_time` is no total.
    let is_timed_cursor = name.starts_with("next") && name.ends_with("time");
    (!is_broad || is_timed_cursor || !PATTERNS.unrelated.is_match(&name)).then_some(*role)
}

fn is_page_number(name: &str) -> bool {
    matches!(name, "page" | "number" | "pagenumber" | "pagenum" | "pageno" | "pageindex" | "currentpage" | "current")
}

/// Whether an object that describes a page has a number above `shown`, under a name that has no known meaning.
fn has_unknown_total(description: &Value, shown: usize) -> bool {
    let is_unknown = |name: &str| role(name).is_none() && !is_page_number(&normalize(name));
    // The first page of an empty list may still be numbered 1.
    fields(description).any(|(name, value)| is_unknown(name) && number(value) > Some(shown.max(1)))
}

/// Whether a field says that this is the last page. A mere `count` may be of this page alone, and `truncated` or
/// `incomplete_results` may be false of a page that has a next.
fn marks_end(name: &str, value: &Value, shown: usize) -> bool {
    match name {
        "hasmore" | "hasnext" | "hasnextpage" => *value == false,
        "islast" | "islastpage" => *value == true,
        "next" | "nextcursor" | "nextpage" | "xnextpage" | "nextpagetoken" | "nexttoken" => !is_set(value),
        "totalcount" | "totalsize" => plain_number(value) == Some(shown),
        _ => false,
    }
}

fn mentions_more(text: &str) -> bool {
    let is_part = |found: regex::Captures<'_>| written_number(&found[1]) < written_number(&found[2]);
    PATTERNS.phrases.is_match(text) || PATTERNS.fraction.captures_iter(text).any(is_part)
}

/// How many items a text may list: one for each line, with or without a heading, for each paragraph, for each line that
/// begins in the commonest way, or for each pair of braces.
fn possible_lengths(text: &str, lines: &[&str]) -> Vec<usize> {
    let mut openings: HashMap<String, usize> = HashMap::new();
    for word in lines.iter().filter_map(|line| line.split_whitespace().next()) {
        *openings.entry(word.replace(char::is_numeric, "")).or_default() += 1;
    }
    let paragraphs = text.split("\n\n").filter(|paragraph| !paragraph.trim().is_empty()).count();
    let commonest = openings.into_values().max().unwrap_or(0);
    vec![lines.len(), lines.len().saturating_sub(1), paragraphs, commonest, text.matches('{').count()]
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn normalize(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|ch| ch.to_ascii_lowercase()).collect()
}

fn number(value: &Value) -> Option<usize> {
    value.as_str().and_then(written_number).or_else(|| plain_number(value))
}

/// A number with no words around it. Only this is exact, since "at least 100" is no total.
fn plain_number(value: &Value) -> Option<usize> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}

/// Reads a count that is written for people, such as "1,204", "1.204", "~40", "1000+" or "40 results".
fn written_number(text: &str) -> Option<usize> {
    let found = PATTERNS.written_number.captures(text)?;
    let digits: String = found[1].chars().filter(char::is_ascii_digit).collect();
    let number = digits.parse().unwrap_or(usize::MAX);
    Some(number.saturating_add(usize::from(text.contains(['+', '>']))))
}

pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(_) => value.as_f64() > Some(0.0),
        Value::String(text) => !matches!(text.as_str(), "" | "0" | "false" | "False" | "null"),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
    }
}
