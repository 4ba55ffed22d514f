//! Neither a peer's text nor the user's fingers can wreck the screen.

use crossterm::event::{Event, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};

use super::transcript::SESSION;
use super::{COURIER, LIBRARY, SHOP, TestApp, key};
use crate::tui::keymap::BINDINGS;
use crate::util::text::is_terminal_control;

/// The demo with controls and wide characters in its names, arguments, answers, errors and stderr.
fn with_control_characters() -> String {
    let tail = r"\u001b[2J\r\u0007\u009b\u202e注文👩‍👩‍👧";
    let words = ["charge_card", "refund", "A-17", "out of memory", "is recovering", "amount"];
    words.iter().fold(SHOP.to_owned(), |text, word| text.replace(word, &format!("{word}{tail}")))
}

#[test]
fn no_control_character_from_a_peer_reaches_a_cell() {
    let mut tui = TestApp::with(&with_control_characters());
    tui.resize(180, 40);
    let tours = [
        ("1 g", "tab tab tab tab enter enter esc esc tab l r esc m esc R esc d esc e ctrl-r esc j", 10),
        ("3 g j", "tab tab enter enter ctrl-r esc j", 5),
        ("4 g", "j", SHOP.lines().count()),
    ];
    for (start, step, count) in tours {
        tui.press(start);
        let mut is_shown = false;
        for name in std::iter::repeat_n(step, count).flat_map(str::split_whitespace) {
            let screen = tui.press(name).screen();
            assert!(!screen.contains(|character| character != '\n' && is_terminal_control(character)), "{screen:?}");
            is_shown |= screen.contains("␛[2J");
        }
        assert!(is_shown, "the controls were never shown after {start}");
    }
}

#[test]
fn random_keys_clicks_and_sizes_never_panic() {
    let keys: Vec<&str> =
        BINDINGS.iter().flat_map(|binding| binding.keys.iter().copied()).chain(["注", "{", "F", "N"]).collect();
    let clicks = [MouseEventKind::Down(MouseButton::Left), MouseEventKind::ScrollUp, MouseEventKind::ScrollDown];
    let pastes = ["", "a\r\nb\t\x1b[2J", "👩‍👩‍👧e\u{301}注文", "state:done", &"long ".repeat(100)];
    for seed in 0..std::env::var("INDOUBT_TUI_SEEDS").map_or(8, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut tui = if seed % 2 == 0 { TestApp::with(SHOP) } else { TestApp::with(&with_control_characters()) };
        if seed % 4 >= 2 {
            tui.begin(COURIER);
        }
        if seed % 8 == 4 {
            tui.begin(SESSION);
            tui.press("G 6");
        }
        if seed % 8 >= 5 {
            tui.begin(LIBRARY);
            tui.press(["G i", "G i 7 enter", "3 G enter"][seed as usize % 3]);
        }
        for _ in 0..500 {
            let size = tui.terminal.backend().buffer().area;
            let column = random.u16(..=size.width);
            let row = random.u16(..=size.height);
            match random.u8(..40) {
                0 => tui.resize(random.u16(..50), random.u16(..16)),
                1 => tui.resize(random.u16(40..50), random.u16(12..15)),
                2..5 => tui.resize(random.u16(40..190), random.u16(12..40)),
                5 => tui.app.handle_event(Event::Paste(random.choice(pastes).unwrap().into())),
                6..13 => {
                    let kind = clicks[random.usize(..5).saturating_sub(2)];
                    tui.app.handle_event(Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
                }
                _ => tui.app.handle_event(key(keys[random.usize(..keys.len())])),
            }
            // Input that is typed ahead meets a state that has not been drawn.
            if random.bool() {
                tui.settle();
            }
        }
    }
}
