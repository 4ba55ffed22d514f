//! Adds indoubt's hook to an agent's JSON settings, and removes it again byte for byte.
//!
//! The settings have the shape `{"hooks": {EVENT: [{"hooks": [HANDLER]}]}}`. Removing a handler also removes each list
//! or object that this leaves empty, and at last the file. So what was already empty before has to be marked, which
//! [`WAS_EMPTY`] does. If a formatter drops the mark, the only loss is that empty value.

use std::ops::Range;

use serde::Serialize;
use serde_json::{Value, json};

use super::splice::Text;
use crate::config::clients::tree::{Format, Node};
use crate::config::clients::{HookCommand, HookEvent};

/// Follows the opening bracket of a value that was empty, and begins a file that was blank. No formatter writes that.
const WAS_EMPTY: &str = "\t";
/// How many handlers are removed from one file. Each removal parses the file again.
const MAX_HANDLERS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("`{key}` in this file is not {expected}; correct that, and wrap again")]
    WrongType { key: String, expected: &'static str },
    #[error("this file is written in a way that cannot be changed and put back exactly; edit it by hand")]
    NotReversible,
}

/// One of our handlers in a file.
pub struct Handler {
    pub event: String,
    /// The index of its group in the event's list, and its own index in that group.
    pub position: (usize, usize),
    pub command: HookCommand,
    pub line: String,
    pub timeout: Option<f64>,
    pub matcher: Option<String>,
    span: Range<usize>,
}

impl Handler {
    pub fn matches_every_tool(&self) -> bool {
        matches!(self.matcher.as_deref(), None | Some("" | "*" | ".*"))
    }
}

pub fn handlers(root: &Node) -> Vec<Handler> {
    let mut found = Vec::new();
    for event in root.get("hooks").map(Node::members).unwrap_or_default() {
        for (group_index, group) in event.value.items().unwrap_or_default().iter().enumerate() {
            for (index, handler) in group.get("hooks").and_then(Node::items).unwrap_or_default().iter().enumerate() {
                let Some(line) = handler.get("command").and_then(Node::text) else { continue };
                let Some(command) = HookCommand::from_line(line) else { continue };
                found.push(Handler {
                    event: event.name.clone(),
                    position: (group_index, index),
                    command,
                    line: line.to_owned(),
                    timeout: handler.number("timeout"),
                    matcher: group.get("matcher").and_then(Node::word),
                    span: handler.span.clone(),
                });
            }
        }
    }
    found
}

/// The text with a handler for each event. `old` is `None` if there is no file.
pub fn install(
    old: Option<&str>,
    events: &[HookEvent],
    units_per_second: u64,
    command: &HookCommand,
) -> Result<String, EditError> {
    let line = command.line();
    let handler = |event: &HookEvent| json!({"type": "command", "command": line, "timeout": event.timeout_secs * units_per_second});
    let mut text = old.unwrap_or_default().to_owned();
    let had_handlers = !handlers(&parse(&text)?).is_empty();
    if parse(&text)?.span.is_empty() {
        let mut hooks = serde_json::Map::new();
        for event in events {
            hooks.insert(event.name.into(), json!([{"hooks": [handler(event)]}]));
        }
        let layout = Layout::of(&text);
        let mark = if old.is_some() { WAS_EMPTY } else { "" };
        text = format!("{mark}{}{}{text}", layout.write(&json!({"hooks": hooks}), ""), layout.newline);
    }
    for event in events {
        text = install_handler(text, event.name, &handler(event))?;
    }
    if !had_handlers && remove(&text)?.as_deref() != old {
        return Err(EditError::NotReversible);
    }
    Ok(text)
}

/// The text without our handlers, or `None` if the file holds nothing else.
pub fn remove(text: &str) -> Result<Option<String>, EditError> {
    let mut text = text.to_owned();
    for _ in 0..=MAX_HANDLERS {
        let root = parse(&text)?;
        let Some(handler) = handlers(&root).pop() else { return Ok(Some(text)) };
        match remove_value(&text, &root, &handler.span) {
            Some(rest) => text = rest,
            None => return Ok(None),
        }
    }
    Err(EditError::NotReversible)
}

fn parse(text: &str) -> Result<Node, EditError> {
    Node::parse(text, Format::Json).map_err(|_| EditError::NotReversible)
}

fn install_handler(mut text: String, event: &str, handler: &Value) -> Result<String, EditError> {
    let root = parse(&text)?;
    let layout = Layout::of(&text);
    // A handler is replaced where it is, because Codex identifies the user's later hooks by their positions.
    if let Some(earlier) = handlers(&root).iter().find(|found| found.event == event && found.matches_every_tool()) {
        if handler["command"] != earlier.line || handler["timeout"].as_f64() != earlier.timeout {
            let new = layout.write(handler, indent_at(&text, earlier.span.start));
            text.replace_range(earlier.span.clone(), &new);
        }
        return Ok(text);
    }
    let group = json!({"hooks": [handler]});
    let Some(hooks) = root.member("hooks").map(|member| &member.value) else {
        return Ok(layout.append(text, &root, Some("hooks"), &json!({event: [group]})));
    };
    if !hooks.is_table() {
        return Err(EditError::WrongType { key: "hooks".into(), expected: "an object" });
    }
    match hooks.member(event).map(|member| &member.value) {
        None => Ok(layout.append(text, hooks, Some(event), &json!([group]))),
        Some(groups) if groups.items().is_some() => Ok(layout.append(text, groups, None, &group)),
        Some(_) => Err(EditError::WrongType { key: format!("hooks.{event}"), expected: "a list" }),
    }
}

/// Removes the value at `span`, with the values around it that hold nothing else.
fn remove_value(text: &str, root: &Node, span: &Range<usize>) -> Option<String> {
    let mut path = vec![root];
    let around = |parent: &Node| children(parent).iter().position(|(_, child)| child.span.contains(&span.start));
    while let Some(parent) = path.last().copied().filter(|node| node.span != *span)
        && let Some(index) = around(parent)
    {
        path.push(children(parent)[index].1);
    }
    let json = Text { text, format: Format::Json };
    for (depth, parent) in path.iter().enumerate().rev().skip(1) {
        let siblings = children(parent);
        let Some(index) = around(parent) else { continue };
        let child = siblings[index].0.clone();
        let inside = parent.span.start + 1..parent.span.end - 1;
        let rest = [&text[inside.start..child.start], &text[child.end..inside.end]];
        // A group is of no use without its handlers, whatever else it has.
        let is_group = depth + 3 == path.len();
        if siblings.len() == 1 && rest[0].strip_prefix(WAS_EMPTY).is_some_and(|space| space.trim().is_empty()) {
            let closing = format!("{}{}", Layout::of(text).newline, indent_at(text, parent.span.start));
            let after = &text[child.end..];
            return Some(format!("{}{}", &text[..inside.start], after.strip_prefix(&closing).unwrap_or(after)));
        }
        if !is_group && rest.iter().any(|part| !part.trim().trim_start_matches(',').is_empty()) {
            let previous_end = index.checked_sub(1).map(|previous| siblings[previous].0.end);
            return Some(json.apply(json.remove_item(previous_end, child)));
        }
    }
    let (before, after) = (&text[..root.span.start], &text[root.span.end..]);
    if before == WAS_EMPTY {
        return Some(after.strip_prefix("\r\n").or(after.strip_prefix('\n')).unwrap_or(after).to_owned());
    }
    (!before.trim().is_empty() || !after.trim().is_empty()).then(|| format!("{before}{{}}{after}"))
}

/// The items of a list or the members of an object, each with its range. A member's range includes its name.
fn children(node: &Node) -> Vec<(Range<usize>, &Node)> {
    let items = node.items().unwrap_or_default().iter().map(|item| (item.span.clone(), item));
    items.chain(node.members().iter().map(|member| (member.start..member.value.span.end, &member.value))).collect()
}

/// The indent of the line that holds the offset `at`, without the mark of a blank file.
fn indent_at(text: &str, at: usize) -> &str {
    let Some(newline) = text[..at].rfind('\n') else { return "" };
    let line = &text[newline + 1..at];
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// How a file breaks and indents its lines.
struct Layout {
    newline: &'static str,
    indent: String,
}

impl Layout {
    fn of(text: &str) -> Layout {
        let first_key = text.find('"').map(|at| indent_at(text, at)).filter(|indent| !indent.is_empty());
        Layout {
            newline: if text.contains("\r\n") { "\r\n" } else { "\n" },
            indent: first_key.unwrap_or("  ").to_owned(),
        }
    }

    /// A value's text, for a place on a line that has this indent.
    fn write(&self, value: &Value, indent: &str) -> String {
        let formatter = serde_json::ser::PrettyFormatter::with_indent(self.indent.as_bytes());
        let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
        value.serialize(&mut serializer).expect("a JSON value can be written to memory");
        String::from_utf8_lossy(&serializer.into_inner()).replace('\n', &format!("{}{indent}", self.newline))
    }

    /// Adds a last item to a list, or with a `name` a last member to an object.
    fn append(&self, mut text: String, parent: &Node, name: Option<&str>, value: &Value) -> String {
        let newline = self.newline;
        let outer = indent_at(&text, parent.span.start);
        let indent = format!("{outer}{}", self.indent);
        let name = name.map(|name| format!("\"{name}\": ")).unwrap_or_default();
        let item = format!("{newline}{indent}{name}{}", self.write(value, &indent));
        let (at, added) = match children(parent).last() {
            Some((last, _)) => (last.end, format!(",{item}")),
            None => (parent.span.start + 1, format!("{WAS_EMPTY}{item}{newline}{outer}")),
        };
        text.insert_str(at, &added);
        text
    }
}
