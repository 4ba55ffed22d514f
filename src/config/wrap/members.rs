//! The byte ranges to change, to add, replace and remove the members of a table in JSON or TOML.

use super::splice::{Splice, Text, cut};
use crate::config::clients::tree::{Format, Kind, Member, Node};

/// A member's name, and its value as it is to be written.
pub type NewMember = (String, String);

impl<'a> Text<'a> {
    /// A value as it was written, with its own quotes and escapes.
    pub fn written(self, value: &Node) -> Option<&'a str> {
        self.text.get(value.span.clone()).filter(|written| !written.is_empty())
    }

    pub fn list(self, items: &[String]) -> String {
        format!("[{}]", items.join(", "))
    }

    pub fn inline_table(self, members: &[NewMember]) -> String {
        let members: Vec<String> = members.iter().map(|member| self.pair(member)).collect();
        match self.format {
            Format::Json => format!("{{{}}}", members.join(", ")),
            Format::Toml => format!("{{ {} }}", members.join(", ")),
        }
    }

    /// Whether a member's name is written once, which that of a table of dotted keys is not.
    pub fn can_rename(self, member: &Member) -> bool {
        !self.text[member.name_end..].trim_start().starts_with('.')
    }

    /// The new name keeps the quotes of the old one.
    pub fn rename(self, member: &Member, name: &str) -> Splice {
        let new = match self.text[member.start..].chars().next() {
            Some('"') => serde_json::Value::from(name).to_string(),
            Some('\'') if !name.contains('\'') => format!("'{name}'"),
            _ => self.key(name),
        };
        Splice::new(member.start..member.name_end, new)
    }

    /// Puts the first of `new` in a member's place, and the others after it.
    pub fn replace(self, table: &Node, member: &Member, new: &[NewMember]) -> Option<Vec<Splice>> {
        let ((name, value), others) = new.split_first()?;
        self.written(&member.value)?;
        let value = Splice::new(member.value.span.clone(), value.clone());
        Some(vec![self.rename(member, name), value, self.insert_after(table, member, others)])
    }

    pub fn insert_after(self, table: &Node, member: &Member, new: &[NewMember]) -> Splice {
        let end = member.value.span.end;
        let (at, separator) = if is_inline(table) {
            (end, format!(",{}", self.break_before(member.start).unwrap_or(" ")))
        } else {
            // A new line repeats what is before the member's key: its indent, and any dotted keys.
            let lead = &self.text[self.line_start(member.start)..member.start];
            let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
            (self.line_end(end), format!("{newline}{lead}"))
        };
        Splice::new(at..at, new.iter().map(|member| format!("{separator}{}", self.pair(member))).collect())
    }

    /// Adds members at the end of a table.
    pub fn append(self, table: &Node, new: &[NewMember]) -> Option<Splice> {
        match table.members().last() {
            Some(last) => Some(self.insert_after(table, last, new)),
            None if is_inline(table) => Some(Splice::new(table.span.clone(), self.inline_table(new))),
            None => None,
        }
    }

    /// Removes the chosen members, of which one at least has to stay.
    pub fn remove_members(self, table: &Node, is_removed: impl Fn(&Member) -> bool) -> Option<Vec<Splice>> {
        let members = table.members();
        let first_kept = members.iter().position(|member| !is_removed(member))?;
        let mut splices = Vec::new();
        for (index, member) in members.iter().enumerate().filter(|(_, member)| is_removed(member)) {
            if !is_inline(table) {
                self.remove_lines(member, &mut splices);
                continue;
            }
            self.written(&member.value)?;
            let whole = member.start..member.value.span.end;
            // Each member takes the comma on its side of the first that stays, so no two take the same one.
            if index < first_kept {
                let comma = self.comma_after(whole.end)?;
                splices.extend([cut(whole), cut(comma..self.after_space(comma + 1))]);
            } else {
                let comma = self.comma_after(members[index - 1].value.span.end)?;
                let is_adjacent = self.after_space(comma + 1) == whole.start;
                splices.extend([cut(comma..if is_adjacent { whole.start } else { comma + 1 }), cut(whole)]);
            }
        }
        Some(splices)
    }

    /// Removes each line of a TOML member with the line break before it. A comment at the end of a line stays.
    fn remove_lines(self, member: &Member, splices: &mut Vec<Splice>) {
        let line = self.line_start(member.start);
        let above = self.text[..line].strip_suffix('\n').map(|above| above.strip_suffix('\r').unwrap_or(above));
        let from = above.map_or(line, str::len);
        if let Kind::Table { members, is_inline: false } = &member.value.kind {
            if self.can_rename(member) {
                let after_blank_lines = self.line_end(self.text[..from].trim_end().len());
                splices.push(cut(after_blank_lines.min(from)..self.line_end(member.name_end)));
            }
            for inner in members {
                self.remove_lines(inner, splices);
            }
        } else {
            let end = member.value.span.end;
            splices.push(cut(if self.line_end(end) == end { from } else { line }..end));
        }
    }

    fn key(self, name: &str) -> String {
        match self.format {
            Format::Json => self.quote(name),
            Format::Toml => toml_edit::Key::new(name).to_string(),
        }
    }

    fn pair(self, (name, value): &NewMember) -> String {
        format!("{}{} {value}", self.key(name), if self.format == Format::Json { ":" } else { " =" })
    }
}

fn is_inline(table: &Node) -> bool {
    matches!(table.kind, Kind::Table { is_inline: true, .. })
}
