//! Reads an entry from the recording, and lays out its text: Markdown, a command, a diff or a result.

use std::sync::LazyLock;

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use regex::Regex;

use super::folds::Tree;
use crate::engine::{Call, RecordRef};
use crate::import::agents::{FileEdit, ToolAction};
use crate::journal::{self, MessagePart};
use crate::session::present::edit_diff::{DiffLine, DiffLineKind, diff_lines};
use crate::session::present::tokens::short_count;
use crate::session::query::own_tool::{OwnTool, path_of};
use crate::session::query::transcript::message_text;
use crate::session::state::outline::{EntryIndex, EntryKind};
use crate::session::{Answer, CallProtocol};
use crate::tui::summaries::LARGE_BYTES;
use crate::tui::theme::Theme;
use crate::tui::widgets::markdown::markdown_lines;
use crate::tui::widgets::spans::{hanging, padded};
use crate::tui::widgets::wrapped;
use crate::util::json;
use crate::util::text::{plural, sanitize_lines, size, truncate};

/// How many rows each kind of text gets until it is expanded.
const PROMPT_ROWS: usize = 8;
const REPLY_ROWS: usize = 60;
const ASIDE_ROWS: usize = 2;
const COMMAND_ROWS: usize = 4;
const DIFF_ROWS: usize = 12;
const RESULT_ROWS: usize = 3;
/// How many rows any text gets once it is expanded.
const EXPANDED_ROWS: usize = 500;
/// How much of a message or a command is laid out.
const MAX_TEXT_BYTES: usize = 32 << 10;
/// The columns that a command leaves free for its verdict.
const VERDICT_WIDTH: usize = 12;

static COLOUR_CODE: LazyLock<Regex> = LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m").expect("the pattern is valid"));

#[derive(Default)]
pub struct Body {
    /// What a call does, for the row that has its verdict.
    pub head: Vec<Span<'static>>,
    pub lines: Vec<Line<'static>>,
    /// Whether expanding the entry would show more.
    pub is_cut: bool,
}

/// How much is shown of the result of a call that succeeded, until its entry is expanded.
#[derive(Clone, Copy)]
enum Preview {
    /// The arguments say more, as an edit's diff does.
    Nothing,
    /// The number of lines, as for a file that was read.
    Size,
    Rows(usize),
}

pub struct BodyReader<'a> {
    pub tree: Tree<'a>,
    pub theme: &'a Theme,
    pub width: usize,
    pub is_expanded: bool,
}

impl BodyReader<'_> {
    pub fn read(&self, entry: EntryIndex) -> Body {
        let mut body = Body::default();
        let read = match self.tree.transcript.call(entry) {
            Some((call, attempt)) => self.call(entry, &self.tree.session.calls()[call], attempt, &mut body),
            None => self.message(entry, &mut body),
        };
        if let Err(error) = read {
            body.lines.extend(self.marked("  ", wrapped(&error.summary(), self.text_width(), self.theme.bad)));
        }
        body
    }

    /// The columns beside a mark.
    fn text_width(&self) -> usize {
        self.width.saturating_sub(2)
    }

    fn marked(&self, mark: &'static str, lines: Vec<Line<'static>>) -> Vec<Line<'static>> {
        hanging(Span::styled(mark, self.theme.muted), lines)
    }

    /// The size of a record that is too large to read only because it has scrolled into view.
    fn large(&self, record: RecordRef) -> Option<String> {
        let bytes = self.tree.session.rows().size_of(record);
        (bytes > LARGE_BYTES).then(|| size(bytes as u64))
    }

    fn limit(&self, rows: usize) -> usize {
        if self.is_expanded { EXPANDED_ROWS } else { rows }
    }

    /// Keeps the first of `total` rows, and says how many are left out.
    fn cut(&self, mut lines: Vec<Line<'static>>, total: usize, rows: usize, body: &mut Body) -> Vec<Line<'static>> {
        // The note would take as much room as a single row.
        if total > self.limit(rows) + 1 {
            lines.truncate(self.limit(rows));
            let more = format!("… {}", plural(total - lines.len(), "more line"));
            lines.push(Line::styled(more, self.theme.muted));
            body.is_cut = true;
        }
        lines
    }

    fn message(&self, entry: EntryIndex, body: &mut Body) -> Result<(), journal::Error> {
        let theme = self.theme;
        let own = self.tree.transcript.get(entry);
        if let Some(size) = self.large(own.record).filter(|_| !self.is_expanded) {
            body.lines.push(Line::styled(format!("  ({size} of text)"), theme.muted));
            body.is_cut = true;
            return Ok(());
        }
        let Some(part) = self.tree.transcript.message(entry)? else { return Ok(()) };
        if let MessagePart::Compaction { tokens_before, .. } = &part {
            body.lines.push(self.compaction_rule(*tokens_before));
        }
        let text = shortened(message_text(part).trim());
        if text.is_empty() && own.kind == EntryKind::Compaction {
            return Ok(());
        }
        let width = self.text_width();
        let markdown = |style| markdown_lines(&text, width, style, theme);
        let (mark, mut lines, rows) = match own.kind {
            EntryKind::Prompt if own.parent.is_none() => {
                (Span::styled("❯ ", theme.accent.bold()), wrapped(&text, width, theme.title), PROMPT_ROWS)
            }
            EntryKind::Prompt => (Span::styled("❯ ", theme.held), wrapped(&text, width, Style::new()), RESULT_ROWS),
            EntryKind::Thinking => (Span::styled("∴ ", theme.muted), markdown(theme.muted.italic()), ASIDE_ROWS),
            EntryKind::Notice => {
                (Span::styled("! ", theme.doubt.bold()), wrapped(&text, width, theme.doubt), RESULT_ROWS)
            }
            EntryKind::Compaction => (Span::raw("  "), markdown(theme.muted), ASIDE_ROWS),
            _ => (Span::styled("● ", theme.accent), markdown(Style::new()), REPLY_ROWS),
        };
        if rows <= RESULT_ROWS && !self.is_expanded {
            lines.retain(|line| line.width() > 0);
        }
        let total = lines.len();
        let lines = self.cut(lines, total, rows, body);
        body.lines.extend(hanging(mark, lines));
        Ok(())
    }

    fn compaction_rule(&self, tokens_before: Option<u64>) -> Line<'static> {
        let tokens = tokens_before.map(|tokens| format!(" from {} tokens", short_count(tokens))).unwrap_or_default();
        let label = Span::styled(format!("══ context compacted{tokens} "), self.theme.running);
        let rule = Span::styled("═".repeat(self.width.saturating_sub(label.width())), self.theme.running);
        Line::from(vec![label, rule])
    }

    fn call(&self, entry: EntryIndex, call: &Call, attempt: usize, body: &mut Body) -> Result<(), journal::Error> {
        let theme = self.theme;
        let Tree { session, transcript, .. } = self.tree;
        if CallProtocol::of(session, call) != CallProtocol::BuiltIn {
            body.head.push(Span::styled(format!("{} ", truncate(&call.target.peer, 24)), theme.accent));
        }
        body.head.push(Span::styled(truncate(call.target.title(), self.width), theme.title));
        let subject = |text: &str, style| Span::styled(format!(" {}", truncate(text, self.width)), style);

        let mut preview = Preview::Rows(RESULT_ROWS);
        if let Some(size) = self.large(transcript.get(entry).record) {
            body.head.push(subject(&format!("({size})"), theme.muted));
        } else {
            let arguments = transcript.arguments(entry)?;
            match OwnTool::of(session, call, &arguments) {
                Some(OwnTool { action: ToolAction::Command { line, .. }, .. }) => self.command(&line, body),
                Some(ref tool @ OwnTool { action: ToolAction::Edit(ref edits), .. }) => {
                    body.head.push(subject(&tool.summary().unwrap_or_default(), theme.accent));
                    self.edits(tool, edits, body);
                    preview = Preview::Nothing;
                }
                Some(OwnTool { action: ToolAction::Script { code }, .. }) => {
                    let lines = self.verbatim(&code, theme.json_string, COMMAND_ROWS, body);
                    body.lines.extend(self.marked("  ", lines));
                    preview = Preview::Size;
                }
                Some(tool) => {
                    let style;
                    (style, preview) = match tool.action {
                        ToolAction::Read { .. } => (theme.accent, Preview::Size),
                        ToolAction::Subagent { .. } => (Style::new(), Preview::Rows(ASIDE_ROWS)),
                        _ => (Style::new(), Preview::Nothing),
                    };
                    let brief = || subject(&json::brief(&arguments, &[]), theme.muted);
                    body.head.push(tool.summary().map_or_else(brief, |summary| subject(&summary, style)));
                }
                None => body.head.push(subject(&json::brief(&arguments, &[]), theme.muted)),
            }
        }
        let has_succeeded = call.attempts.get(attempt).is_some_and(|attempt| attempt.succeeded());
        self.result(entry, if has_succeeded { preview } else { Preview::Rows(RESULT_ROWS) }, has_succeeded, body)
    }

    fn command(&self, line: &str, body: &mut Body) {
        let width = self.width.saturating_sub(4 + VERDICT_WIDTH);
        let lines = wrapped(&shortened(line.trim()), width, self.theme.title);
        let total = lines.len();
        let mut lines = self.cut(lines, total, COMMAND_ROWS, body).into_iter();
        let first = lines.next().unwrap_or_default();
        body.head = vec![Span::styled("$ ", self.theme.accent.bold()), Span::styled(first.to_string(), first.style)];
        body.lines.extend(self.marked("    ", lines.collect()));
    }

    fn edits(&self, tool: &OwnTool<'_>, edits: &[FileEdit], body: &mut Body) {
        let theme = self.theme;
        let has_several_files = edits.windows(2).any(|pair| path_of(&pair[0]) != path_of(&pair[1]));
        let mut lines = Vec::new();
        let (mut total, mut added, mut removed) = (0, 0, 0);
        let mut push = |line: &dyn Fn() -> Line<'static>| {
            total += 1;
            if lines.len() <= self.limit(DIFF_ROWS) {
                lines.push(line());
            }
        };
        for (number, edit) in edits.iter().enumerate() {
            let path = truncate(tool.relative(path_of(edit)), self.text_width());
            if matches!(edit, FileEdit::Delete { .. }) {
                push(&|| Line::styled(format!("deletes {path}"), theme.bad));
            } else if has_several_files {
                push(&|| Line::styled(path.clone(), theme.accent));
            } else if number > 0 {
                push(&|| self.diff_line(&DiffLine { kind: DiffLineKind::Gap, text: "" }));
            }
            for line in diff_lines(edit) {
                added += usize::from(line.kind == DiffLineKind::Added);
                removed += usize::from(line.kind == DiffLineKind::Removed);
                push(&|| self.diff_line(&line));
            }
        }
        body.head.extend((added > 0).then(|| Span::styled(format!(" +{added}"), theme.good)));
        body.head.extend((removed > 0).then(|| Span::styled(format!(" −{removed}"), theme.bad)));
        let lines = self.cut(lines, total, DIFF_ROWS, body);
        body.lines.extend(self.marked("  ", lines));
    }

    fn diff_line(&self, line: &DiffLine<'_>) -> Line<'static> {
        let (mark, style) = match line.kind {
            DiffLineKind::Added => ("+", self.theme.added),
            DiffLineKind::Removed => ("-", self.theme.removed),
            DiffLineKind::Unchanged => (" ", self.theme.muted),
            DiffLineKind::Gap => ("⋮", self.theme.muted),
        };
        let text = format!("{mark} {}", one_row(line.text, self.width.saturating_sub(4)));
        padded(Line::from(text), self.text_width(), style)
    }

    fn result(
        &self,
        entry: EntryIndex,
        preview: Preview,
        has_succeeded: bool,
        body: &mut Body,
    ) -> Result<(), journal::Error> {
        let Some(record) = self.tree.transcript.answer_record(entry) else { return Ok(()) };
        let text = match self.large(record) {
            Some(size) => format!("({size}; see the Result tab)"),
            None => self.tree.transcript.answer(entry)?.as_ref().map(result_text).unwrap_or_default(),
        };
        let text = text.trim_start_matches(['\r', '\n']).trim_end();
        let count = text.lines().count();
        let style = if has_succeeded { self.theme.muted } else { self.theme.bad };
        let lines = match preview {
            Preview::Rows(rows) => self.verbatim(text, style, rows, body),
            _ if self.is_expanded || count == 0 => self.verbatim(text, style, RESULT_ROWS, body),
            Preview::Size if count == 1 => {
                body.is_cut |= text.len() + 4 > self.width;
                vec![Line::styled(one_row(text, self.width.saturating_sub(4)), style)]
            }
            Preview::Size => {
                body.is_cut = true;
                body.head.push(Span::styled(format!("  {}", plural(count, "line")), style));
                Vec::new()
            }
            Preview::Nothing => Vec::new(),
        };
        body.lines.extend(hanging(Span::styled("  ↳ ", self.theme.border), lines));
        Ok(())
    }

    /// The first lines of a program's text. A long line is cut, unless the entry is expanded or has only that line.
    fn verbatim(&self, text: &str, style: Style, rows: usize, body: &mut Body) -> Vec<Line<'static>> {
        let width = self.width.saturating_sub(4);
        let count = text.lines().count();
        if count == 0 {
            return Vec::new();
        }
        if self.is_expanded || count == 1 {
            let lines = wrapped(&shortened(text), width, style);
            let total = lines.len();
            return self.cut(lines, total, rows, body);
        }
        let filled = || text.lines().filter(|line| !line.trim().is_empty());
        body.is_cut |= filled().take(rows + 1).any(|line| line.len() > width);
        let lines = filled().take(rows + 1).map(|line| Line::styled(one_row(line, width), style));
        self.cut(lines.collect(), filled().count(), rows, body)
    }
}

/// An answer as text, with JSON on one line and without the codes that coloured a command's output.
fn result_text(answer: &Answer) -> String {
    let text = answer.readable();
    let is_json = text.starts_with(['{', '[']) && serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
    if is_json { json::compact(&text) } else { COLOUR_CODE.replace_all(&text, "").into_owned() }
}

fn one_row(line: &str, width: usize) -> String {
    truncate(&sanitize_lines(&line[..line.floor_char_boundary(8 * width)]), width)
}

/// The start of a text, with a mark if there is more.
fn shortened(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_TEXT_BYTES - 4);
    if end < text.len() { format!("{} …", &text[..end]) } else { text.to_owned() }
}
