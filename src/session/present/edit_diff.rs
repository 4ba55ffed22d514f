//! A coding agent's edit of a file, as the lines of a unified diff.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use crate::import::agents::FileEdit;

/// How many unchanged lines are kept on each side of a change.
const CONTEXT_LINES: usize = 2;
/// After this long, the search for the shortest diff settles for a longer one.
const DIFF_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiffLineKind {
    Added,
    Removed,
    Unchanged,
    /// Stands for the unchanged lines between two hunks.
    Gap,
}

impl DiffLineKind {
    /// How a unified diff begins such a line.
    pub fn prefix(self) -> &'static str {
        match self {
            DiffLineKind::Added => "+",
            DiffLineKind::Removed => "-",
            DiffLineKind::Unchanged => " ",
            DiffLineKind::Gap => "@@",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct DiffLine<'a> {
    pub kind: DiffLineKind,
    pub text: &'a str,
}

/// A deletion has no lines, because the call does not say what the file held.
pub fn diff_lines(edit: &FileEdit) -> Vec<DiffLine<'_>> {
    match edit {
        FileEdit::Replace { old, new, .. } => compare(old, new),
        FileEdit::Write { content, .. } => {
            content.lines().map(|text| DiffLine { kind: DiffLineKind::Added, text }).collect()
        }
        FileEdit::Patch { lines, .. } => {
            lines.lines().map(patch_line).skip_while(|line| line.kind == DiffLineKind::Gap).collect()
        }
        FileEdit::Delete { .. } => Vec::new(),
    }
}

fn compare<'a>(old: &'a str, new: &'a str) -> Vec<DiffLine<'a>> {
    let [old, new] = [old, new].map(|text| text.lines().collect::<Vec<&str>>());
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&old, &new);
    let mut lines = Vec::new();
    for hunk in diff.grouped_ops(CONTEXT_LINES) {
        if !lines.is_empty() {
            lines.push(DiffLine { kind: DiffLineKind::Gap, text: "" });
        }
        lines.extend(hunk.iter().flat_map(|operation| operation.iter_changes(&old, &new)).map(|change| {
            let kind = match change.tag() {
                ChangeTag::Insert => DiffLineKind::Added,
                ChangeTag::Delete => DiffLineKind::Removed,
                ChangeTag::Equal => DiffLineKind::Unchanged,
            };
            DiffLine { kind, text: change.value() }
        }));
    }
    lines
}

fn patch_line(line: &str) -> DiffLine<'_> {
    let kinds = [DiffLineKind::Added, DiffLineKind::Removed, DiffLineKind::Unchanged, DiffLineKind::Gap];
    let marked = kinds.into_iter().find_map(|kind| Some(DiffLine { kind, text: line.strip_prefix(kind.prefix())? }));
    marked.unwrap_or(DiffLine { kind: DiffLineKind::Unchanged, text: line })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unified(edit: &FileEdit) -> Vec<String> {
        diff_lines(edit).iter().map(|line| format!("{}{}", line.kind.prefix(), line.text)).collect()
    }

    #[test]
    fn a_replacement_keeps_two_lines_around_each_change() {
        let old = "a\nb\nc\nd\ne\nf\ng\nh";
        let edit = FileEdit::Replace { path: "x".into(), old: old.into(), new: old.replace(['a', 'h'], "z") };
        assert_eq!(unified(&edit), ["-a", "+z", " b", " c", "@@", " f", " g", "-h", "+z"]);
    }

    #[test]
    fn a_patch_keeps_its_own_lines() {
        let edit = FileEdit::Patch { path: "x".into(), lines: "@@\n a\n-b\n@@ fn main\n+c\nbare".into() };
        assert_eq!(unified(&edit), [" a", "-b", "@@ fn main", "+c", " bare"]);
    }
}
