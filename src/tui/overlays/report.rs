//! A scrollable report, such as the result of a check or a diff.

use crate::config::project::ProjectFile;
use crate::replay::comparison::Line;
use crate::tui::widgets::cursor::Cursor;
use crate::util::text::truncate;

/// The findings of a command on a whole recording.
pub struct Report {
    pub title: String,
    pub cursor: Cursor,
    /// The project's file that the report shows, if the user can trust the file from here.
    pub to_trust: Option<ProjectFile>,
    lines: Vec<Line>,
    /// The lines, as they were wrapped to this width.
    rows: (usize, Vec<Line>),
}

impl Report {
    pub const MAX_COLUMNS: usize = 2_000;

    pub fn new(title: String, lines: Vec<Line>) -> Report {
        let lines = lines.into_iter().map(|line| Line { text: truncate(&line.text, Report::MAX_COLUMNS), ..line });
        Report { title, cursor: Cursor::default(), to_trust: None, lines: lines.collect(), rows: (0, Vec::new()) }
    }

    pub fn text(&self) -> String {
        self.lines.iter().map(|line| line.text.as_str()).collect::<Vec<_>>().join("\n")
    }

    pub fn rows(&mut self, width: usize) -> &[Line] {
        if self.rows.0 != width {
            let wrap = |line: &Line| {
                let rows = textwrap::wrap(&line.text, textwrap::Options::new(width.max(8)).subsequent_indent("    "));
                rows.into_iter().map(|row| Line { text: row.into_owned(), tone: line.tone }).collect::<Vec<_>>()
            };
            self.rows = (width, self.lines.iter().flat_map(wrap).collect());
        }
        &self.rows.1
    }
}
