//! The README and the pages under `docs/`: their links, and the picture of the TUI.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use regex::Regex;

use crate::support::{BINARY, Home};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ROWS: u16 = 24;
const COLUMNS: u16 = 80;
/// A screen that has not changed for this long has been drawn whole.
const STILLNESS: Duration = Duration::from_millis(300);
const REDRAW: &str = "REDRAW=1 cargo test --test e2e readme_picture";

/// The lines of a page that are outside its code blocks.
fn prose(page: &Path) -> Vec<String> {
    let (text, mut is_code) = (fs::read_to_string(page).unwrap(), false);
    let is_prose = |line: &&str| {
        is_code ^= line.trim_start().starts_with("```");
        !is_code
    };
    text.lines().filter(is_prose).map(str::to_owned).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |line: &String| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        Some(title.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), ""))
    };
    prose(page).iter().filter_map(anchor).collect()
}

#[test]
fn every_link_and_anchor_resolves_and_the_readme_links_every_page() {
    let (readme, link) = (Path::new(ROOT).join("README.md"), Regex::new(r"\]\(([^)#]*)(?:#([^)]*))?\)").unwrap());
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> = docs.filter(|path| path.extension().is_some_and(|it| it == "md")).collect();
    let (mut faults, mut unlisted) = (Vec::new(), pages.clone());
    for page in pages.iter().chain([&readme]) {
        for found in link.captures_iter(&prose(page).join("\n")).filter(|found| !found[1].contains("://")) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let is_shipped = target.canonicalize().is_ok_and(|it| it.starts_with(fs::canonicalize(ROOT).unwrap()));
            if !is_shipped || found.get(2).is_some_and(|it| !anchors(&target).iter().any(|own| own == it.as_str())) {
                faults.push(format!("{}: {} leads nowhere", page.display(), &found[0][1..]));
            }
            unlisted.retain(|it| *page != readme || *it != target);
        }
    }
    faults.extend(unlisted.iter().map(|page| format!("the README does not link {}", page.display())));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Runs the binary on a terminal, and returns its screen. Each step presses keys, and waits for a text.
fn picture(arguments: &[&str], steps: &[(&str, &str)]) -> String {
    let (home, mut command) = (Home::empty(), CommandBuilder::new(BINARY));
    command.args(arguments);
    command.cwd(ROOT);
    command.env_clear();
    home.env().into_iter().for_each(|(name, value)| command.env(name, value));
    command.env("TZ", "UTC");
    let pty = native_pty_system().openpty(PtySize { rows: ROWS, cols: COLUMNS, ..PtySize::default() }).unwrap();
    let mut child = pty.slave.spawn_command(command).unwrap();
    let (mut reader, mut keyboard) = (pty.master.try_clone_reader().unwrap(), pty.master.take_writer().unwrap());
    let ((sender, output), mut chunk) = (mpsc::channel(), [0; 4096]);
    std::thread::spawn(move || {
        while let Ok(len @ 1..) = reader.read(&mut chunk) {
            _ = sender.send(chunk[..len].to_vec());
        }
    });

    let mut terminal = vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0);
    let (mut screen, mut changed, deadline) = (String::new(), Instant::now(), Instant::now() + Duration::from_secs(60));
    let missed = steps.iter().find(|(keys, awaited)| {
        keyboard.write_all(keys.as_bytes()).unwrap();
        while !screen.contains(awaited) || changed.elapsed() < STILLNESS {
            match output.recv_timeout(STILLNESS) {
                _ if Instant::now() > deadline => return true,
                Ok(bytes) => terminal.process(&bytes),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return true,
            }
            let rows = terminal.screen().rows(0, COLUMNS);
            let now: String = rows.map(|row| format!("{}\n", row.trim_end())).collect();
            if now != screen {
                (screen, changed) = (now, Instant::now());
            }
        }
        false
    });
    _ = child.kill();
    _ = child.wait();
    assert!(missed.is_none(), "{missed:?} never showed in\n{screen}");
    screen
}

/// The picture is the README's first `text` block.
#[test]
fn the_readme_picture_is_what_the_tui_draws() {
    // Back to the last trouble, where four calls need the operator, and then to the charge.
    let steps = [("", "Calls 8 of 8"), ("{", "Calls 7 of 7"), ("gj", "Calls 2 of 7")];
    let drawn = picture(&["open", "recordings/demo.jsonl"], &steps);
    let path = Path::new(ROOT).join("README.md");
    let readme = fs::read_to_string(&path).unwrap();
    let (before, rest) = readme.split_once("```text\n").unwrap();
    let (shown, after) = rest.split_once("```").unwrap();
    if std::env::var_os("REDRAW").is_some() {
        fs::write(path, format!("{before}```text\n{drawn}```{after}")).unwrap();
    } else {
        assert!(shown == drawn, "The README's picture is stale. `{REDRAW}` replaces it with:\n{drawn}");
    }
}
