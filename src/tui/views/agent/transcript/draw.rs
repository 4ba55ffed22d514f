//! Fills the screen with the entries around the selected one.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::TranscriptView;
use super::blocks::Blocks;
use super::folds::Tree;
use super::position::Position;
use crate::journal::TokenCounts;
use crate::session::present::tokens::describe_tokens;
use crate::session::state::outline::EntryIndex;
use crate::tui::agent_list::project_name;
use crate::tui::hits::Hit;
use crate::tui::shared::Shared;
use crate::tui::view::Canvas;
use crate::tui::widgets::{highlight, panel, put, scrollbar, title};

pub fn conversation(
    frame: &mut Frame<'_>,
    area: Rect,
    view: &mut TranscriptView,
    shared: &Shared<'_>,
    canvas: &mut Canvas<'_>,
) {
    let theme = &shared.theme;
    let tree = view.tree(shared.timeline());
    let inner = panel(frame, area, theme, title(theme, "Agent", &remark(tree, &view.position)), canvas.focus);
    view.size = (inner.width.into(), inner.height.into());
    view.rows.clear();
    let Some(selected) = view.selected(shared.timeline()) else { return };
    let mut blocks = Blocks::new(tree, &view.folds, &mut view.bodies, theme, view.size.0);
    let rows = visible_rows(&mut blocks, selected, &mut view.position, view.size.1);

    let first_marked = view.position.row + blocks.margin(selected) as isize;
    for (row, (entry, line)) in (0..inner.height).zip(rows) {
        put(frame, inner, row, line);
        canvas.hits.add(Rect { y: inner.y + row, height: 1, ..inner }, Hit::Row(row.into()));
        view.rows.push(entry);
        if entry == selected && row as isize == first_marked {
            highlight(frame, inner, row, theme);
        } else if entry == selected && row as isize > first_marked {
            frame.render_widget(Span::styled("▌", theme.accent), Rect::new(inner.x - 1, inner.y + row, 1, 1));
        }
    }

    // The heights of the other entries are unknown, so the scrollbar counts the entries of the main conversation.
    let roots = tree.transcript.children(None);
    let place = |entry: &EntryIndex| {
        let root = tree.transcript.outline.ancestors(*entry).last().unwrap_or(*entry);
        roots.partition_point(|other| *other < root)
    };
    if let Some((top, bottom)) = view.rows.first().zip(view.rows.last()) {
        scrollbar(frame, area, theme, place(top)..place(bottom) + 1, roots.len());
    }
}

/// The rows of the screen. The selected entry moves as far as it takes to leave no gap above or below the conversation.
fn visible_rows(
    blocks: &mut Blocks<'_>,
    selected: EntryIndex,
    position: &mut Position,
    height: usize,
) -> Vec<(EntryIndex, Line<'static>)> {
    let own = blocks.lines(selected);
    let mut above = Vec::new();
    let mut entry = selected;
    while above.len() < height
        && let Some(previous) = blocks.previous(entry)
    {
        above.extend(blocks.lines(previous).into_iter().rev().map(|line| (previous, line)));
        entry = previous;
    }
    let mut below = Vec::new();
    entry = selected;
    while below.len() < height
        && let Some(next) = blocks.next(entry)
    {
        below.extend(blocks.lines(next).into_iter().map(|line| (next, line)));
        entry = next;
    }

    let [screen, own_rows, above_rows, below_rows] =
        [height, own.len(), above.len(), below.len()].map(|rows| rows as isize);
    // The highest and the lowest row at which the entry shows as much of itself as fits.
    let (highest, lowest) = ((screen - own_rows).min(0), (screen - own_rows).max(0));
    // At the end of a live session, a long text shows its last rows, and a call its verdict.
    let is_call = blocks.tree.transcript.call(selected).is_some();
    let end = if is_call { 0 } else { highest };
    let wanted = if position.is_following() { end } else { position.row.clamp(highest, lowest) };
    position.row = wanted.max(screen - own_rows - below_rows).min(above_rows);

    let rows = above.into_iter().rev().chain(own.into_iter().map(|line| (selected, line))).chain(below);
    rows.skip((above_rows - position.row) as usize).take(height).collect()
}

/// The agent, the project and the tokens so far.
fn remark(tree: Tree<'_>, position: &Position) -> String {
    let mut parts = Vec::new();
    if let Some(agent) = &tree.session.state.agent {
        parts.extend([agent.agent.clone(), project_name(&agent.directory).to_owned()]);
    }
    let tokens = tree.transcript.total_tokens();
    parts.extend((tokens != TokenCounts::default()).then(|| format!("tokens {}", describe_tokens(tokens))));
    if tree.session.is_live && !tree.timeline.is_past() {
        parts.push(if position.is_following() { "following".into() } else { "G follows".into() });
    }
    parts.retain(|part| !part.is_empty());
    parts.join(" · ")
}
