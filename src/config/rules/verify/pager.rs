//! A rule's `paging`: how to ask for the next page of a list, and how the pages add up.

use serde_json::Value;
use serde_json_path::JsonPath;

use super::{Lookup, Page};
use crate::config::section::Section;
use crate::config::{Error, InvalidValue};
use crate::engine::{EffectCount, PagingSign};

/// A longer list counts as cut short.
const MAX_PAGES: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Pager {
    /// One page is read, and searched for signs of more.
    #[default]
    FirstPage,
    /// The result is never one page of several.
    Whole,
    /// The argument `arg` takes the page's number, from 1.
    Numbered { arg: String },
    /// The argument `arg` takes what `next` finds in the page before.
    Cursor { arg: String, next: JsonPath },
}

impl Pager {
    pub fn take(rule: &mut Section<'_>) -> Result<Pager, Error> {
        if !rule.has_table("paging") {
            return Ok(if rule.take("paging")? == Some(false) { Pager::Whole } else { Pager::FirstPage });
        }
        let Some(mut section) = rule.section("paging")? else { return Ok(Pager::FirstPage) };
        let arg = section.take("arg")?;
        let next = section.take_with("next", |path: String| {
            JsonPath::parse(&path).map_err(|error| InvalidValue::JsonPath { cause: error.to_string() })
        })?;
        section.finish()?;
        let arg = arg.ok_or_else(|| section.error("`paging` needs `arg`, the argument that chooses a page"))?;
        Ok(match next {
            Some(next) => Pager::Cursor { arg, next },
            None => Pager::Numbered { arg },
        })
    }

    pub fn argument(&self) -> Option<&str> {
        match self {
            Pager::Numbered { arg } | Pager::Cursor { arg, .. } => Some(arg),
            Pager::FirstPage | Pager::Whole => None,
        }
    }

    pub fn cursor_in(&self, documents: &[&Value]) -> Option<Value> {
        let Pager::Cursor { next, .. } = self else { return None };
        let mut found = documents.iter().filter_map(|document| next.query(document).first());
        found.find(|cursor| super::paging::is_set(cursor)).cloned()
    }
}

/// The pages of one lookup. Give [`Pages::add`] each page, for as long as it asks for another.
pub struct Pages<'a> {
    lookup: &'a Lookup,
    count: usize,
    /// The pages so far, as one.
    sum: Option<Page>,
}

impl<'a> Pages<'a> {
    pub fn new(lookup: &'a Lookup) -> Pages<'a> {
        Pages { lookup, count: 0, sum: None }
    }

    /// Returns the argument that asks for the next page, with its value.
    pub fn add(&mut self, mut page: Page) -> Option<(&'a str, Value)> {
        self.count += 1;
        if page.finding.matches().is_none() {
            // After a failure, the earlier pages still show what they hold.
            self.sum.get_or_insert(page);
            return None;
        }
        // The list has moved, or the server ignores the argument. Either way an item would count twice.
        if self.sum.as_ref().is_some_and(|sum| sum.shares_an_item_with(&page)) {
            return None;
        }
        let next = match &self.lookup.pager {
            _ if page.is_empty() && page.cursor.is_none() => None,
            Pager::Numbered { arg } => page.sign().map(|_| (arg.as_str(), Value::from(self.count + 1))),
            Pager::Cursor { arg, .. } => page.cursor.take().map(|cursor| (arg.as_str(), cursor)),
            Pager::FirstPage | Pager::Whole => None,
        };
        // A first page with signs of more and no cursor may show a mistake in the rule, so it stays partial.
        let sign = match (&next, self.count) {
            (Some(_), _) => Some(PagingSign::Cursor),
            (None, 1) => page.sign(),
            (None, _) => None,
        };
        self.sum = Some(self.sum.take().into_iter().fold(page, Page::after).with_sign(sign));
        next.filter(|_| self.count < MAX_PAGES)
    }

    /// Whether more than one page was asked for.
    pub fn are_several(&self) -> bool {
        self.count > 1
    }

    pub fn into_sum(self) -> Page {
        self.sum.unwrap_or_else(|| EffectCount::Failed("it read no page".into()).into())
    }
}
