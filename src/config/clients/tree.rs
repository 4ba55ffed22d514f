//! One shape for JSON and TOML, in which every value knows where it was written.

use std::ops::Range;
use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstNode, CstRootNode};
use toml_edit::{Item, TableLike, Value};

use crate::config::Error;
use crate::config::error::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Toml,
}

/// A node may hold credentials, so it has no `Debug`.
#[derive(Clone)]
pub struct Node {
    pub span: Range<usize>,
    pub kind: Kind,
}

#[derive(Clone)]
pub enum Kind {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    List(Vec<Node>),
    /// Commas separate the members of an inline table, and line breaks those of any other.
    Table {
        members: Vec<Member>,
        is_inline: bool,
    },
}

#[derive(Clone)]
pub struct Member {
    pub name: String,
    /// Where the name begins.
    pub start: usize,
    /// Where the name ends.
    pub name_end: usize,
    pub value: Node,
}

/// Why a file cannot be parsed. The file's text is never quoted, since it may hold credentials.
#[derive(Debug)]
pub struct SyntaxError {
    pub line: usize,
    pub problem: String,
}

impl Node {
    pub fn parse(text: &str, format: Format) -> Result<Node, SyntaxError> {
        match format {
            Format::Json => parse_json(text),
            Format::Toml => match toml_edit::Document::parse(text) {
                Ok(document) => Ok(Node {
                    span: 0..text.len(),
                    kind: Kind::Table { members: toml_members(document.as_table()), is_inline: false },
                }),
                Err(error) => {
                    let before = text.bytes().take(error.span().map_or(0, |span| span.start));
                    let line = 1 + before.filter(|byte| *byte == b'\n').count();
                    Err(SyntaxError { line, problem: format!("not valid TOML: {}", error.message()) })
                }
            },
        }
    }

    /// Like [`Node::parse`], with an error that names the file.
    pub fn parse_file(path: &Path, text: &str, format: Format) -> Result<Node, Error> {
        Node::parse(text, format).map_err(|SyntaxError { line, problem }| {
            Error::at(Place { file: path.to_owned(), line: Some(line) }, problem)
        })
    }

    pub fn members(&self) -> &[Member] {
        if let Kind::Table { members, .. } = &self.kind { members } else { &[] }
    }

    /// Of two members with one name the last counts, as it does for every client.
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members().iter().rfind(|member| member.name == name)
    }

    /// A member that is there and is not null.
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.member(name).map(|member| &member.value).filter(|node| !matches!(node.kind, Kind::Null))
    }

    pub fn items(&self) -> Option<&[Node]> {
        if let Kind::List(items) = &self.kind { Some(items) } else { None }
    }

    pub fn is_table(&self) -> bool {
        matches!(self.kind, Kind::Table { .. })
    }

    pub fn text(&self) -> Option<&str> {
        if let Kind::Text(text) = &self.kind { Some(text) } else { None }
    }

    /// A value as a process would be given it. People write ports and switches without quotes.
    pub fn word(&self) -> Option<String> {
        match &self.kind {
            Kind::Text(text) | Kind::Number(text) => Some(text.clone()),
            Kind::Bool(value) => Some(value.to_string()),
            _ => None,
        }
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)?.word()?.parse().ok()
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.get(name)?.word()?.parse().ok()
    }

    /// Whether two values are equal, however they are written.
    pub fn is_same(&self, other: &Node) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::Null, Kind::Null) => true,
            (Kind::Bool(one), Kind::Bool(other)) => one == other,
            (Kind::Number(one), Kind::Number(other)) | (Kind::Text(one), Kind::Text(other)) => one == other,
            (Kind::List(one), Kind::List(other)) => {
                one.len() == other.len() && one.iter().zip(other).all(|(one, other)| one.is_same(other))
            }
            (Kind::Table { .. }, Kind::Table { .. }) => self.has_same_members(other, |_| true),
            _ => false,
        }
    }

    /// Whether two tables are equal in the members whose names are compared.
    pub fn has_same_members(&self, other: &Node, is_compared: impl Fn(&str) -> bool) -> bool {
        let mut names = self.members().iter().chain(other.members()).map(|member| member.name.as_str());
        names.all(|name| {
            let both = self.member(name).zip(other.member(name));
            !is_compared(name) || both.is_some_and(|(one, other)| one.value.is_same(&other.value))
        })
    }

    /// Whether the list `name` holds `word`, if there is such a list.
    pub fn list_contains(&self, name: &str, word: &str) -> Option<bool> {
        Some(self.get(name)?.items()?.iter().any(|item| item.text() == Some(word)))
    }
}

fn parse_json(text: &str) -> Result<Node, SyntaxError> {
    // The parser's defaults accept much that no client does, even a missing comma.
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let root = CstRootNode::parse(&replace_lone_surrogates(text), &options).map_err(|error| SyntaxError {
        line: error.line_display(),
        problem: format!("not valid JSON: {}", error.kind()),
    })?;
    let empty = Node { span: 0..0, kind: Kind::Table { members: Vec::new(), is_inline: true } };
    match json_values(root.children(), &mut 0).pop().unwrap_or(empty) {
        node if node.is_table() => Ok(node),
        _ => Err(SyntaxError { line: 1, problem: "a client's config is a JSON object, and this is not one".into() }),
    }
}

/// JavaScript writes half a surrogate pair where it has cut a string, as in Claude Code's history.
/// The parser refuses that, so it is given a replacement character of the same length.
fn replace_lone_surrogates(text: &str) -> String {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut replaced = text.to_owned();
    let mut next = 0;
    for (at, _) in text.match_indices('\\') {
        if at < next {
            continue;
        }
        next = match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at + 12,
            (Some(0xd800..0xe000), _) => {
                replaced.replace_range(at..at + 6, "\\ufffd");
                at + 6
            }
            _ => at + 2,
        };
    }
    replaced
}

/// The values among `nodes`, with a property as its name and then its value. The CST keeps every
/// byte, so adding up lengths in `offset` gives each value's span.
fn json_values(nodes: Vec<CstNode>, offset: &mut usize) -> Vec<Node> {
    let mut values = Vec::new();
    for node in nodes {
        let start = *offset;
        let kind = if node.as_object_prop().is_some() {
            values.extend(json_values(node.children(), offset));
            continue;
        } else if node.as_array().is_some() {
            Kind::List(json_values(node.children(), offset))
        } else if node.as_object().is_some() {
            let mut parts = json_values(node.children(), offset).into_iter();
            let pairs = std::iter::from_fn(|| parts.next().zip(parts.next()));
            let member = |(name, value): (Node, Node)| Member {
                name: name.word().unwrap_or_default(),
                start: name.span.start,
                name_end: name.span.end,
                value,
            };
            Kind::Table { members: pairs.map(member).collect(), is_inline: true }
        } else {
            let written = node.to_string();
            *offset += written.len();
            if let Some(text) = node.as_string_lit() {
                text.decoded_value().map_or(Kind::Null, Kind::Text)
            } else if let Some(flag) = node.as_boolean_lit() {
                Kind::Bool(flag.value())
            } else if node.as_number_lit().is_some() {
                Kind::Number(written)
            } else if node.is_trivia() || node.is_token() {
                continue;
            } else {
                Kind::Null
            }
        };
        values.push(Node { span: start..*offset, kind });
    }
    values
}

fn toml_members(table: &dyn TableLike) -> Vec<Member> {
    let members = table.iter().map(|(name, item)| {
        let value = match item {
            Item::Value(value) => toml_value(value),
            Item::Table(table) => Node {
                span: table.span().unwrap_or_default(),
                kind: Kind::Table { members: toml_members(table), is_inline: false },
            },
            Item::ArrayOfTables(_) | Item::None => Node { span: 0..0, kind: Kind::List(Vec::new()) },
        };
        let key = table.key(name).and_then(|key| key.span()).unwrap_or_default();
        Member { name: name.to_owned(), start: key.start, name_end: key.end, value }
    });
    members.collect()
}

fn toml_value(value: &Value) -> Node {
    let kind = match value {
        Value::String(text) => Kind::Text(text.value().clone()),
        Value::Integer(number) => Kind::Number(number.value().to_string()),
        Value::Float(number) => Kind::Number(number.value().to_string()),
        Value::Boolean(flag) => Kind::Bool(*flag.value()),
        Value::Datetime(time) => Kind::Text(time.value().to_string()),
        Value::Array(items) => Kind::List(items.iter().map(toml_value).collect()),
        Value::InlineTable(table) => Kind::Table { members: toml_members(table), is_inline: true },
    };
    Node { span: value.span().unwrap_or_default(), kind }
}
