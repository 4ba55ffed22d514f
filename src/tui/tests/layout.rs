//! Long names, wide letters and emoji leave every column where it is.

use ratatui::style::Modifier;
use unicode_width::UnicodeWidthStr;

use super::{Rig, SHOP};
use crate::tui::keymap::BINDINGS;
use crate::tui::theme::{Depth, Theme};
use crate::tui::view;

#[test]
fn no_cell_has_a_width_that_terminals_disagree_on() {
    let mut rig = Rig::with(&SHOP.replace("A-17", "⚠\u{fe0f}A"));
    for keys in ["4", "1 g j", "r", "esc tab"] {
        assert!(!rig.press(keys).screen().contains('\u{fe0f}'), "{}", rig.screen());
    }
    let cells = &rig.shows("\"⚠ A\"").terminal.backend().buffer().content;
    assert!(cells.windows(2).all(|pair| pair[0].symbol() != "⚠" || pair[0].bg == pair[1].bg));
}

#[test]
fn a_wide_letter_never_hides_the_border_of_a_popup() {
    let mut rig = Rig::with(&SHOP.replace("out of memory", &"注".repeat(120)));
    rig.press("g j ?");
    for width in 80..84 {
        rig.resize(width, 24);
        let cells = &rig.terminal.draw(|frame| view::draw(frame, &mut rig.app)).unwrap().buffer.content;
        assert!(cells.windows(2).all(|pair| pair[0].symbol().width() < 2 || pair[1].symbol() != "│"));
    }
}

#[test]
fn text_with_no_spaces_fills_its_rows() {
    Rig::with(&SHOP.replace("out of memory", &"注".repeat(40))).press("g j").shows("shop: 注");
}

#[test]
fn a_reversed_selection_is_one_even_bar() {
    let mut rig = Rig::with(SHOP);
    rig.app.theme = Theme::load("16-colour", rig.home.path(), Depth::Sixteen).unwrap();
    let cells = &rig.press("g j").terminal.backend().buffer().content;
    assert!(cells.iter().all(|cell| !cell.modifier.contains(Modifier::REVERSED | Modifier::DIM)));
}

#[test]
fn a_large_screen_shows_every_key_at_once() {
    let mut rig = Rig::with(SHOP);
    rig.press("?").resize(200, 50);
    BINDINGS.iter().for_each(|binding| _ = rig.shows(&format!(" {} ", binding.help)));
}

#[test]
fn a_long_label_keeps_the_star_of_a_required_field() {
    let mut rig = Rig::with(&SHOP.replace("\"order\"", &format!("\"{}\"", "order".repeat(12))));
    rig.press("3 /").paste("charge_card").press("enter enter").shows("… *");
}
