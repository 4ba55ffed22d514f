//! A lookup's result as one page of a list: what it counts, and whether that count is of the whole list.

use std::collections::HashSet;

use serde_json::Value;
use serde_json_path::JsonPath;

use super::json_path::stem;
use super::lookup::{Format, Lookup, Matcher};
use super::pager::Pager;
use super::paging::{Depth, Paging, is_set};
use crate::engine::{Digest, EffectCount, PagingSign};
use crate::util::json::digest;

/// The parts of a tool's result.
pub struct Content<'a> {
    pub structured: Option<&'a Value>,
    pub texts: &'a [&'a str],
    /// The whole result, whose own fields, such as `_meta`, may hold a cursor.
    pub envelope: &'a Value,
}

#[derive(Clone, Debug)]
pub struct Page {
    pub finding: EffectCount,
    /// The items of its list, or the lines of its text, in order.
    items: Vec<Digest>,
    /// Whether the matches are one effect each, which a partial finding no longer says.
    is_exact: bool,
    /// What the rule's `paging` found to ask for the next page with.
    pub(super) cursor: Option<Value>,
}

impl Lookup {
    /// Counts effects in a result. `schema` is the input schema of the lookup's tool, or null.
    pub fn read(&self, content: &Content<'_>, schema: &Value) -> Page {
        if self.format == Format::Json {
            return self.read_json(content, schema);
        }
        match rows_of(&content.texts.join("\n")) {
            Some(rows) => self.read_json(&Content { structured: Some(&rows), texts: &[], ..*content }, schema),
            None => Page::from(EffectCount::Failed("the result is not CSV".into())),
        }
    }

    fn read_json(&self, content: &Content<'_>, schema: &Value) -> Page {
        let finding = self.count(content.structured, content.texts);
        let (EffectCount::Effects(matches) | EffectCount::Signs(matches)) = finding else { return Page::from(finding) };

        let mut documents = Vec::new();
        let mut prose = Vec::new();
        // SDKs wrap a result that is not an object as {"result": …}, and it may be JSON in a string.
        let wrapped = content.structured.and_then(|structured| structured.get("result"));
        let strings = wrapped.or(content.structured).and_then(Value::as_str);
        for text in content.texts.iter().copied().chain(strings.filter(|text| !content.texts.contains(text))) {
            match serde_json::from_str::<Value>(text) {
                Ok(document) if document.is_object() || document.is_array() => documents.push(document),
                _ => prose.push(text),
            }
        }
        let structured = content.structured.into_iter().chain(wrapped.filter(|inner| inner.is_array()));
        let documents: Vec<&Value> = structured.chain(&documents).collect();
        if matches == 0 && (documents.iter().copied().any(is_error) || prose.iter().copied().any(reads_as_error)) {
            return Page::from(EffectCount::Failed("its result reports an error".into()));
        }
        let (lists, depth) = self.lists(&documents);
        let longest = lists.iter().copied().max_by_key(|list| list.len());
        let shown = longest.map_or(0, Vec::len);

        let mut paging = Paging::of_request(&self.args, schema);
        for list in &lists {
            paging.add_list(list.len());
        }
        // Some SDKs give each item of a list a block of its own.
        if content.texts.len() > 1 {
            paging.add_list(content.texts.len());
        }
        for document in documents.iter().filter(|document| !document["result"].is_string()) {
            paging.add_json(document, shown, depth);
        }
        paging.add_json(content.envelope, shown, Depth::OuterLists);
        for text in &prose {
            paging.add_prose(text, matches!(self.matcher, Matcher::Text(_)), shown);
        }

        let items = match longest {
            Some(list) => list.iter().map(digest).collect(),
            None => content.texts.iter().flat_map(|text| text.lines()).map(|line| digest(&line.into())).collect(),
        };
        let sign = if self.pager == Pager::Whole { None } else { paging.sign() };
        Page { items, cursor: self.pager.cursor_in(&documents), ..Page::from(finding) }.with_sign(sign)
    }

    /// The lists that the rule searches, and whether it searches lists within their items too.
    fn lists<'a>(&self, documents: &[&'a Value]) -> (Vec<&'a Vec<Value>>, Depth) {
        let mut lists = Vec::new();
        let Matcher::Path(path, _) = &self.matcher else {
            for document in documents {
                outer_lists(document, &mut lists);
            }
            return (lists, Depth::OuterLists);
        };
        let (stem, tail) = path.split_at(stem(path).len());
        if let Ok(start) = JsonPath::parse(stem) {
            for node in documents.iter().flat_map(|document| start.query(document).all()) {
                outer_lists(node, &mut lists);
            }
        }
        let selectors: usize = ["[*", "[?", ".*"].iter().map(|selector| tail.matches(selector).count()).sum();
        (lists, if selectors > 1 || tail.contains("..") { Depth::NestedLists } else { Depth::OuterLists })
    }
}

/// The rows of a table, as objects. A sentence has one column, and is no table.
fn rows_of(table: &str) -> Option<Value> {
    let mut reader = csv::Reader::from_reader(table.as_bytes());
    let names = reader.headers().ok().filter(|names| names.len() > 1)?.clone();
    reader.records().map(|row| Some(Value::from_iter(names.iter().zip(&row.ok()?)))).collect()
}

/// Some servers pass on the error of the API behind them without `isError`.
fn is_error(document: &Value) -> bool {
    is_set(&document["error"])
        || is_set(&document["errors"])
        || document["object"] == "error"
        || document["status"] == "error"
        || document["ok"] == false
        || document["success"] == false
}

fn reads_as_error(text: &str) -> bool {
    let first_word = text.split(|ch: char| !ch.is_alphabetic()).find(|word| !word.is_empty());
    first_word.is_some_and(|word| word.eq_ignore_ascii_case("error") || word.eq_ignore_ascii_case("failed"))
}

/// Collects the lists that are within no other list.
fn outer_lists<'a>(value: &'a Value, lists: &mut Vec<&'a Vec<Value>>) {
    match value {
        Value::Array(items) => lists.push(items),
        Value::Object(fields) => {
            for inner in fields.values() {
                outer_lists(inner, lists);
            }
        }
        _ => {}
    }
}

impl From<EffectCount> for Page {
    fn from(finding: EffectCount) -> Page {
        Page { is_exact: matches!(finding, EffectCount::Effects(_)), finding, items: Vec::new(), cursor: None }
    }
}

impl Page {
    pub fn sign(&self) -> Option<PagingSign> {
        match self.finding {
            EffectCount::Partial { sign, .. } => Some(sign),
            _ => None,
        }
    }

    /// The same count, as that of a part of a list if there is a sign of more, and otherwise of the whole.
    pub(super) fn with_sign(self, sign: Option<PagingSign>) -> Page {
        let Some(matches) = self.finding.matches() else { return self };
        let finding = match sign {
            Some(sign) => EffectCount::Partial { matches, sign },
            None if self.is_exact => EffectCount::Effects(matches),
            None => EffectCount::Signs(matches),
        };
        Page { finding, ..self }
    }

    /// This page and the `earlier` ones together.
    pub(super) fn after(self, mut earlier: Page) -> Page {
        let matches = self.finding.matches().unwrap_or(0).saturating_add(earlier.finding.matches().unwrap_or(0));
        earlier.items.extend(self.items);
        Page { finding: EffectCount::Signs(matches), is_exact: self.is_exact && earlier.is_exact, ..earlier }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn shares_an_item_with(&self, other: &Page) -> bool {
        let own: HashSet<&Digest> = self.items.iter().collect();
        other.items.iter().any(|item| own.contains(item))
    }

    /// Whether this page lists the same items as another, in any order.
    pub fn has_items_of(&self, other: &Page) -> bool {
        self.items.iter().collect::<HashSet<_>>() == other.items.iter().collect()
    }

    /// Whether this page's items beyond a partial `baseline` were added since, and have not moved up from the next
    /// page.
    pub fn extends(&self, baseline: &Page) -> bool {
        let current: HashSet<&Digest> = self.items.iter().collect();
        let kept = baseline.items.iter().take_while(|item| current.contains(item)).count();
        let (kept, gone) = baseline.items.split_at(kept);
        if gone.is_empty() {
            // A list that was said to go on, and now ends, shows what was on its next page.
            return self.sign().is_some() || baseline.sign() == Some(PagingSign::FullPage);
        }
        // New items at the front push old ones off the end.
        !kept.is_empty() && self.items.last() == kept.last() && !gone.iter().any(|item| current.contains(item))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::rules::verify::lookup::Texts;

    fn read(matcher: Matcher, args: Value, schema: Value, result: &Value) -> Page {
        let lookup = Lookup {
            tool: "list".into(),
            args,
            matcher,
            pager: Pager::FirstPage,
            empty_if: Vec::new(),
            format: Format::Json,
        };
        let text = result.as_str().map_or_else(|| result.to_string(), str::to_owned);
        lookup.read(&Content { structured: None, texts: &[&text], envelope: &Value::Null }, &schema)
    }

    fn by_path(path: &str, result: &Value) -> Page {
        read(Matcher::Path(path.into(), Default::default()), json!({}), Value::Null, result)
    }

    fn by_text(result: &Value) -> Page {
        read(
            Matcher::Text(Texts { present: vec!["wanted".into()], ..Texts::default() }),
            json!({}),
            Value::Null,
            result,
        )
    }

    fn items(count: usize) -> Value {
        (0..count).map(|id| json!({"id": id, "total": 500, "next": "step"})).collect()
    }

    fn list(count: usize, mut fields: Value) -> Value {
        fields["items"] = items(count);
        fields
    }

    const WANTED: &str = "$.items[?@.id == 'wanted']";

    #[test]
    fn a_total_in_words_does_not_end_a_full_page() {
        assert!(by_path(WANTED, &list(100, json!({"total_count": "100"}))).sign().is_none());
        for total in ["at least 100", "over 100", "100 or more"] {
            assert!(by_path(WANTED, &list(100, json!({"total_count": total}))).sign().is_some(), "{total}");
        }
    }

    #[test]
    fn each_sign_of_more_makes_a_count_partial() {
        for fields in [
            json!({"has_more": true}),
            json!({"hasMore": "true"}),
            json!({"pageInfo": {"hasNextPage": true}}),
            json!({"pageInfo": {"hasNextPage": false, "hasPreviousPage": true}}),
            json!({"IsTruncated": true}),
            json!({"incomplete_results": true}),
            json!({"isLast": false}),
            json!({"next_cursor": "c"}),
            json!({"response_metadata": {"next_cursor": "c"}}),
            json!({"nextPageToken": "t"}),
            json!({"cursor": "c"}),
            json!({"pagination": {"x_next_page": 2}}),
            json!({"@odata.nextLink": "https://a.test/2"}),
            json!({"_links": {"next": {"href": "/2"}}}),
            json!({"links": [{"rel": "next", "href": "/2"}]}),
            json!({"totalCount": 4}),
            json!({"total": {"value": 4}}),
            json!({"meta": {"total_pages": 2}}),
            json!({"per_page": 3}),
            json!({"note": "Showing 3 of 40"}),
            json!({"note": "Showing 3 of 1,204"}),
            json!({"total_accounts": 40}),
            json!({"totalTimeEntries": 40}),
            json!({"num_results": 40}),
            json!({"hits": 40}),
            json!({"size": 40}),
            json!({"pagination": {"items": 40, "page": 1}}),
            json!({"paging": {"all": 40}}),
            json!({"total": "1,204"}),
            json!({"total": "3+"}),
            json!({"after": "t3_abc"}),
            json!({"paging": {"after": "abc"}}),
            json!({"next_after": "x"}),
            json!({"count": 3, "next_since": "x"}),
            json!({"next_start_time": "x"}),
            json!({"nextIndex": 3}),
            json!({"nextSkip": 3}),
            json!({"size": 3, "page": 0}),
        ] {
            let result = list(3, fields);
            assert!(by_path(WANTED, &result).sign().is_some(), "{result}");
            assert!(by_text(&result).sign().is_some(), "{result}");
        }
    }

    #[test]
    fn a_list_that_ends_is_counted_whole() {
        for result in [
            list(0, json!({})),
            list(3, json!({"has_more": false, "next_cursor": null, "total": 3, "limit": 50, "total_amount": 90})),
            list(3, json!({"pageInfo": {"hasNextPage": false, "endCursor": "c"}, "next_steps": "none"})),
            list(3, json!({"pagination": {"x_next_page": "", "x_total_pages": 1}, "offset": 0})),
            list(100, json!({"has_more": false})),
            list(0, json!({"size": 20, "page": 0, "hits": 0, "after": null})),
            list(0, json!({"pagination": {"page": 1, "per_page": 20, "items": 0}})),
            list(3, json!({"size": 3, "total_accounts": 3, "total_time_ms": 90, "account": 77, "preview": "x"})),
            list(3, json!({"size": 3, "page": 0, "has_more": false})),
        ] {
            assert_eq!(by_path(WANTED, &result).finding, EffectCount::Effects(0), "{result}");
            assert_eq!(by_text(&result).finding, EffectCount::Signs(0), "{result}");
        }
    }

    #[test]
    fn an_error_that_is_not_marked_as_one_shows_no_absence() {
        for result in
            [json!({"object": "error", "status": 504}), list(0, json!({"errors": ["x"]})), json!("Error: 502")]
        {
            assert!(matches!(by_text(&result).finding, EffectCount::Failed(_)), "{result}");
        }
        assert_eq!(by_path(WANTED, &list(0, json!({"errors": [], "error": null}))).finding, EffectCount::Effects(0));
    }

    #[test]
    fn a_page_that_is_exactly_full_may_have_a_next() {
        let sign = |count, args, schema| {
            read(Matcher::Path("$[?@.id == 'x']".into(), Default::default()), args, schema, &items(count)).sign()
        };
        let full = Some(PagingSign::FullPage);
        let schema = json!({"properties": {"max_count": {"default": 7}}});
        assert_eq!(sign(30, json!({}), Value::Null), full);
        assert_eq!(sign(3, json!({"query": {"perPage": "3"}}), Value::Null), full);
        assert_eq!(sign(7, json!({}), schema.clone()), full);
        assert_eq!(sign(7, json!({"max_count": 8}), schema), None);
    }

    #[test]
    fn a_list_within_an_item_has_signs_of_its_own() {
        let result = json!({"issues": [{"comments": [{"body": "old"}], "has_more": true}]});
        assert!(by_path("$.issues[*].comments[?@.body == 'new']", &result).sign().is_some());
        assert!(by_path("$.issues[?@.title == 'new']", &result).sign().is_none());
    }

    #[test]
    fn prose_and_tables_have_signs_too() {
        let log = "Commit history:\n".to_owned() + &"Commit: 1\nAuthor: A\nMessage: old\n\n".repeat(10);
        for text in [
            "a\nb\n... and 4 more",
            "Page 1 of 3",
            "a\nb\nTotal: 1,204",
            "{'has_more': True}",
            "Text,Cursor\na,\nb,c2",
            "a [truncated]",
            &log,
        ] {
            assert!(by_text(&text.into()).sign().is_some(), "{text}");
        }
        for text in ["No charges.", "a\nb\nPage 1 of 1", "has_more: false\nnext_cursor: None", "Text,Cursor\na,\nb,"] {
            assert_eq!(by_text(&text.into()).finding, EffectCount::Signs(0), "{text}");
        }
    }

    #[test]
    fn an_item_that_moved_up_from_the_next_page_is_not_new() {
        let page = |items: Value, has_more| by_path("$.items[*]", &json!({"items": items, "has_more": has_more}));
        let baseline = page(json!(["c", "b", "a"]), true);
        assert!(page(json!(["new", "c", "b"]), true).extends(&baseline));
        assert!(!page(json!(["c", "a", "old"]), true).extends(&baseline));
        assert!(!page(json!(["c", "b", "old"]), true).extends(&baseline));
        assert!(!page(json!(["c", "b", "a", "old"]), false).extends(&baseline));
    }
}
