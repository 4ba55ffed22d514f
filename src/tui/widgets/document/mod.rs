//! A document with a cursor: JSON that folds, or plain text that wraps.

pub mod draw;

use std::collections::HashSet;
use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::cursor::{Cursor, Fold};
use crate::tui::keymap::Motion;
use crate::util::json::{Outline, Token};
use crate::util::text::sanitize;

pub struct Document {
    pub content: Content,
    pub cursor: Cursor,
}

pub enum Content {
    Json(Tree),
    Text(WrappedText),
}

pub struct Tree {
    pub outline: Outline,
    folded: HashSet<u32>,
    /// The lines that no fold hides.
    pub shown: Vec<u32>,
}

pub struct WrappedText {
    pub text: String,
    rows: Vec<Range<usize>>,
    width: usize,
}

impl Document {
    pub fn new(text: String) -> Document {
        let content = match Outline::new(text) {
            Ok(outline) => Content::Json(Tree {
                shown: (0..outline.lines.len() as u32).collect(),
                outline,
                folded: HashSet::new(),
            }),
            Err(plain) => return Document::text(plain.text),
        };
        Document { content, cursor: Cursor::default() }
    }

    pub fn text(text: String) -> Document {
        Document { content: Content::Text(WrappedText { text, rows: Vec::new(), width: 0 }), cursor: Cursor::default() }
    }

    /// How many rows the document takes at this width.
    pub fn height(&mut self, width: usize) -> usize {
        match &mut self.content {
            Content::Json(tree) => tree.shown.len(),
            Content::Text(prose) => prose.rows(width).len(),
        }
    }

    pub fn go(&mut self, motion: Motion) {
        match &self.content {
            Content::Json(tree) => self.cursor.go(motion, tree.shown.len()),
            Content::Text(_) => self.cursor.scroll(motion),
        }
    }

    /// Folds or unfolds the node under the cursor. Folding a scalar folds the array or object around it.
    pub fn set_fold(&mut self, fold: Fold) {
        let Content::Json(tree) = &mut self.content else { return };
        let Some(mut number) = tree.shown.get(self.cursor.at).copied() else { return };
        let lines = &tree.outline.lines;
        let line = &tree.outline.lines[number as usize];
        if fold == Fold::Closed && (line.token != Token::Open || tree.is_folded(number)) {
            let depth = line.depth + u32::from(line.token == Token::Close);
            let Some(parent) = lines[..number as usize].iter().rposition(|above| above.depth < depth) else { return };
            number = parent as u32;
        }
        match fold {
            Fold::Closed => tree.folded.insert(number),
            Fold::Open => tree.folded.remove(&number),
        };
        let step = |at: &u32| Some(if tree.is_folded(*at) { lines[*at as usize].partner } else { *at } + 1);
        let shown = std::iter::successors(Some(0), step).take_while(|at| (*at as usize) < lines.len()).collect();
        tree.shown = shown;
        self.cursor.at = tree.shown.partition_point(|shown| *shown < number);
    }

    /// Toggles the fold under the cursor, or returns the string there as a document of its own.
    pub fn open(&mut self) -> Option<Document> {
        let Content::Json(tree) = &self.content else { return None };
        let number = *tree.shown.get(self.cursor.at)?;
        match tree.outline.lines[number as usize].token {
            Token::String => return Some(Document::new(self.selection())),
            Token::Open | Token::Close if tree.is_folded(number) => self.set_fold(Fold::Open),
            Token::Open | Token::Close => self.set_fold(Fold::Closed),
            _ => {}
        }
        None
    }

    /// The value under the cursor: a string without its quotes, or JSON exactly as it came.
    pub fn selection(&self) -> String {
        let tree = match &self.content {
            Content::Json(tree) => tree,
            Content::Text(prose) => return prose.text.clone(),
        };
        // A click names a row of the last frame, which may have shown a longer document.
        let number = tree.shown[self.cursor.at.min(tree.shown.len() - 1)];
        let outline = &tree.outline;
        let line = &tree.outline.lines[number as usize];
        match line.token {
            Token::Open | Token::Close => {
                let a = &line.value;
                let b = &outline.lines[line.partner as usize].value;
                outline.text()[a.start.min(b.start) as usize..a.end.max(b.end) as usize].to_owned()
            }
            _ => serde_json::from_str(outline.value(line)).unwrap_or_else(|_| outline.value(line).to_owned()),
        }
    }
}

impl Tree {
    pub fn is_folded(&self, line: u32) -> bool {
        self.folded.contains(&line)
    }
}

impl WrappedText {
    /// The text's rows at this width, as ranges of it.
    pub fn rows(&mut self, width: usize) -> &[Range<usize>] {
        if std::mem::replace(&mut self.width, width) == width {
            return &self.rows;
        }
        self.rows.clear();
        let mut start = 0;
        let mut used = 0;
        let mut last_space = None;
        for (at, character) in self.text.char_indices() {
            let columns = match character {
                ' '..='~' => 1,
                '\t' => 4,
                // This variation selector turns the preceding character into an emoji, which takes two cells.
                '\u{fe0f}' => 1,
                _ => sanitize(character.encode_utf8(&mut [0; 4])).width(),
            };
            if character == '\n' {
                self.rows.push(start..at);
                start = at + 1;
                used = 0;
                last_space = None;
                continue;
            }
            if used + columns > width && at > start {
                let (end, columns_before) = last_space.take().unwrap_or((at, used));
                self.rows.push(start..end);
                start = end;
                used -= columns_before;
            }
            used += columns;
            if character == ' ' {
                last_space = Some((at + 1, used));
            }
        }
        self.rows.push(start..self.text.len());
        &self.rows
    }
}
