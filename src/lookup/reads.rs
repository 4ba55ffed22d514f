//! Fills in the arguments of a peer's reads from a call, and ranks the reads by how likely they are to show its effect.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::Value;

use super::arguments::{Argument, CallArguments, Words, words};
use crate::config::rules::template::plain;
use crate::protocol::mcp::Tool;
use crate::util::json::{self, Object};
use crate::util::schema::{self, Field};

/// The names of a search's text, and of the arguments that are worth searching for, the best first.
const QUERY_NAMES: [&str; 5] = ["query", "q", "search", "keyword", "term"];
const TITLE_NAMES: [&str; 7] = ["title", "summary", "subject", "name", "text", "message", "content"];
/// The first words of reads that list things, among which a new one would show.
const LIST_VERBS: [&str; 2] = ["list", "read"];

/// A read, with the arguments that the call can give it.
#[derive(Clone, Serialize)]
pub struct Read {
    pub tool: String,
    pub description: String,
    pub arguments: Object,
    /// The required arguments that the operator has to give.
    pub missing: Vec<String>,
    #[serde(skip)]
    pub schema: Value,
}

/// The reads for a call of the tool `write`, the likeliest first.
pub fn ranked<'a>(reads: impl Iterator<Item = &'a Tool>, write: &str, arguments: &CallArguments) -> Vec<Read> {
    let write = words(write);
    let mut reads: Vec<Read> = reads.map(|tool| Read::new(tool, arguments)).collect();
    reads.sort_by_cached_key(|read| Reverse(read.likelihood(&write)));
    reads
}

impl Read {
    fn new(tool: &Tool, call: &CallArguments) -> Read {
        let mut arguments = Object::new();
        let mut missing = Vec::new();
        for field in schema::fields(tool.schema()) {
            match value_for(&field, &words(tool.name()), call) {
                Some(value) => _ = arguments.insert(field.name, value),
                None if field.is_required => missing.push(field.name),
                None => {}
            }
        }
        let (description, schema) = (tool.description().to_owned(), tool.schema().clone());
        Read { tool: tool.name().to_owned(), description, arguments, missing, schema }
    }

    /// The arguments in a few words: `order=A-17 id=?`.
    pub fn describe_arguments(&self) -> String {
        let given = json::brief(&Value::from(self.arguments.clone()).to_string(), &[]);
        let missing = self.missing.iter().map(|name| format!("{name}=? "));
        (missing.collect::<String>() + &given).trim_end().to_owned()
    }

    /// A read is likelier if its name is about the same thing as the write's, and the call gives all that it needs.
    fn likelihood(&self, write: &Words) -> isize {
        let name = words(&self.tool);
        let shared = name.intersection(write).count();
        let lists = LIST_VERBS.iter().any(|verb| name.contains(*verb));
        let in_favor = 6 * shared + 4 * self.arguments.len().min(2) + usize::from(lists);
        let is_deprecated = self.description.to_lowercase().contains("deprecated");
        let against = 8 * (self.missing.len() + usize::from(is_deprecated)) + name.difference(write).count().min(3);
        in_favor.cast_signed() - against.cast_signed()
    }
}

/// An optional argument may narrow a read until it misses the effect, so only an argument of the same name fills one.
fn value_for(field: &Field, read: &Words, call: &CallArguments) -> Option<Value> {
    let name = words(&field.name);
    let first = |fits: &dyn Fn(&Argument) -> bool| {
        call.all.iter().filter(|argument| fits(argument)).find_map(|argument| convert(field, &argument.value))
    };
    let without_id = |words: &Words| words.iter().filter(|word| *word != "id").cloned().collect::<Words>();
    let is_same = |argument: &Argument| argument.words == name || without_id(&argument.words) == without_id(&name);
    let same = first(&|argument| argument.path == field.name)
        .or_else(|| first(&|argument| !argument.path.contains('.') && is_same(argument)));
    let is_query = name.iter().any(|word| QUERY_NAMES.contains(&word.as_str()));
    if same.is_some() || !field.is_required {
        return same;
    }
    // The `id` of `get_order` is the call's `order_id` or `order`, and `names` may be its `entityName`.
    let in_full = &name | read;
    first(&is_same)
        .or_else(|| first(&|argument| argument.words.is_subset(&in_full) && !argument.words.is_disjoint(&name)))
        .or_else(|| first(&|argument| name != words("id") && name.is_subset(&argument.words)))
        .or_else(|| first(&|argument| name == words("id") && argument.words.is_subset(read)))
        .or_else(|| {
            let titled =
                |title: &&str| first(&|argument| argument.value.is_string() && argument.words.contains(*title));
            TITLE_NAMES.iter().filter(|_| is_query).find_map(titled)
        })
}

/// A value in the type of a field, if it can have that type.
fn convert(field: &Field, value: &Value) -> Option<Value> {
    let is_container = value.is_array() || value.is_object();
    let converted = match field.kind.read(&plain(value)) {
        Ok(converted) if is_container && converted != *value => return None,
        Ok(converted) => converted,
        Err(_) if is_container => return None,
        Err(_) => field.kind.read(&Value::from([value.clone()]).to_string()).ok()?,
    };
    (field.kind.choices.is_empty() || field.kind.choices.contains(&converted)).then_some(converted)
}
