//! Long names, wide characters and emoji leave every column where it is.

use ratatui::style::{Color, Modifier};
use unicode_width::UnicodeWidthStr;

use super::{SHOP, TestApp};
use crate::tui::keymap::BINDINGS;
use crate::tui::screen;
use crate::tui::theme::{Depth, Theme};
use crate::tui::worker::reply::Reply;

#[test]
fn no_cell_has_a_width_that_terminals_disagree_on() {
    let mut tui = TestApp::with(&SHOP.replace("A-17", "⚠\u{fe0f}A"));
    for keys in ["4", "1 g j", "r", "esc tab"] {
        assert!(!tui.press(keys).screen().contains('\u{fe0f}'), "{}", tui.screen());
    }
    let cells = &tui.shows("\"⚠ A\"").terminal.backend().buffer().content;
    assert!(cells.windows(2).all(|pair| pair[0].symbol() != "⚠" || pair[0].bg == pair[1].bg));
}

#[test]
fn a_wide_character_never_hides_the_border_of_a_popup() {
    let mut tui = TestApp::with(&SHOP.replace("out of memory", &"注".repeat(120)));
    tui.press("g j ?");
    for width in 80..84 {
        tui.resize(width, 24);
        let cells = &tui.terminal.draw(|frame| screen::draw(frame, &mut tui.app)).unwrap().buffer.content;
        assert!(cells.windows(2).all(|pair| pair[0].symbol().width() < 2 || pair[1].symbol() != "│"));
    }
}

#[test]
fn text_with_no_spaces_fills_its_rows() {
    TestApp::with(&SHOP.replace("out of memory", &"注".repeat(40))).press("g j").shows("shop: 注");
}

#[test]
fn a_reversed_selection_is_one_even_bar() {
    let mut tui = TestApp::with(SHOP);
    tui.app.shared.theme = Theme::load("16-colour", tui.home.path(), Depth::Sixteen).unwrap();
    let cells = &tui.press("g j").terminal.backend().buffer().content;
    assert!(cells.iter().all(|cell| !cell.modifier.contains(Modifier::REVERSED | Modifier::DIM)));
}

#[test]
fn a_large_screen_shows_every_key_at_once() {
    let mut tui = TestApp::with(SHOP);
    tui.press("?").resize(200, 50);
    for binding in BINDINGS {
        tui.shows(&format!(" {} ", binding.help));
    }
}

#[test]
fn a_long_label_keeps_the_star_of_a_required_field() {
    let mut tui = TestApp::with(&SHOP.replace("\"order\"", &format!("\"{}\"", "order".repeat(12))));
    tui.press("3 /").paste("charge_card").press("enter enter").shows("… *");
}

#[test]
fn an_emoji_of_several_characters_is_drawn_as_its_first() {
    let emoji =
        [("👩\u{200d}💻", "👩"), ("👍\u{1f3fd}", "👍"), ("🏳\u{fe0f}\u{200d}🌈", "🏳"), ("1\u{fe0f}\u{20e3}", "1")];
    for (whole, first) in emoji.into_iter().chain([("क्\u{200d}", "क्\u{200d}")]) {
        let mut tui = TestApp::with(&SHOP.replace("A-17", &format!("{whole}=")).replace("out of memory", whole));
        tui.press("g j").shows(&format!("shop: {first}")).press("tab").shows(&format!("\"{first}"));
        assert_eq!(tui.screen().contains(whole), whole == first, "{}", tui.screen());
        tui.shows("=\"");
    }
}

#[test]
fn a_wide_character_that_a_popup_cuts_leaves_no_hole_in_the_background() {
    let mut tui = TestApp::with(&SHOP.replace("out of memory", &"注".repeat(120)));
    tui.press("g j ?");
    for width in 80..84 {
        tui.resize(width, 24);
        let cells = &tui.terminal.draw(|frame| screen::draw(frame, &mut tui.app)).unwrap().buffer.content;
        assert!(cells.windows(2).all(|pair| pair[0].symbol().width() > 1 || pair[1].bg != Color::Reset));
    }
}

#[test]
fn what_is_cut_says_so() {
    let mut tui = TestApp::with(SHOP);
    tui.press("/").paste(&"-nothing ".repeat(12)).press("enter").shows("…╮");
    tui.app.handle_reply(Reply::Failed("cause\n".repeat(40)));
    tui.settle();
    tui.shows("… 24 more rows on a larger screen").shows("esc  close");
}

#[test]
fn the_rest_of_an_indented_line_stays_under_its_start() {
    let mut tui = TestApp::with(SHOP);
    tui.app.handle_reply(Reply::Failed(format!("list:\n    {} rest", "x".repeat(68))));
    tui.settle();
    tui.shows("│     xxx").shows("│     rest");
}

#[test]
fn the_finds_of_a_search_start_in_one_column() {
    let mut tui = TestApp::with(SHOP);
    tui.begin(&SHOP.replace("\"name\":\"shop\"", "\"name\":\"warehouse\""));
    tui.press("3 /").paste("refund").shows("shop      refund").shows("warehouse refund");
}

#[test]
fn a_picker_says_when_nothing_matches_and_which_theme_is_in_use() {
    let mut tui = TestApp::with(SHOP);
    tui.press(":").paste("zzzz").shows("Nothing matches.").press("esc T").paste("high").press("enter T");
    let screen = tui.screen();
    let marked: Vec<_> = screen.lines().filter(|line| line.contains("in use")).collect();
    assert!(matches!(marked[..], [line] if line.contains("▌high-contrast")), "{screen}");
}

#[test]
fn a_peer_that_was_never_reached_is_not_said_to_offer_nothing() {
    let mut tui = TestApp::empty("[peers.shop]\ncommand = 'shop'");
    let screen = tui.press("3 g").shows("at         shop").screen();
    assert!(!screen.contains("offers"), "{screen}");
    TestApp::with(SHOP).press("3 g").shows("offers     5 tools");
}

#[test]
fn an_empty_fields_hint_does_not_take_the_bold_of_the_selection() {
    let mut tui = TestApp::with(SHOP);
    tui.app.shared.theme = Theme::load("high-contrast", tui.home.path(), Depth::True).unwrap();
    tui.press("3 /").paste("charge_card").press("enter enter").shows("string");
    let cells = &tui.terminal.backend().buffer().content;
    let hints: Vec<_> = cells.iter().filter(|cell| cell.modifier.contains(Modifier::ITALIC)).collect();
    assert!(!hints.is_empty());
    assert!(hints.iter().all(|cell| !cell.modifier.contains(Modifier::BOLD)));
}

#[test]
fn a_long_uri_is_not_broken_early_between_wide_characters() {
    let mut tui = TestApp::with(SHOP);
    tui.app.handle_reply(Reply::Failed(format!("file:///倉庫/{}", "deep/".repeat(20))));
    tui.settle();
    let screen = tui.screen();
    assert!(screen.lines().any(|line| line.contains("file:///") && line.contains("/deep/")), "{screen}");
}
