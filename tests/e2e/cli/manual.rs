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
const QUIET_PERIOD: Duration = Duration::from_millis(300);
const REDRAW: &str = "REDRAW=1 cargo test --test e2e readme_picture";

/// The lines of a page that are outside its code blocks.
fn prose(page: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    let mut is_code = false;
    for line in fs::read_to_string(page).unwrap().lines() {
        is_code ^= line.trim_start().starts_with("```");
        if !is_code {
            lines.push(line.to_owned());
        }
    }
    lines
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |line: &String| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        Some(title.replace(|char: char| !char.is_alphanumeric() && !"-_".contains(char), ""))
    };
    prose(page).iter().filter_map(anchor).collect()
}

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

#[test]
fn every_link_and_anchor_resolves_and_an_index_links_every_page() {
    let root = fs::canonicalize(ROOT).unwrap();
    let indexes = [root.join("README.md"), root.join("docs/reference/README.md")];
    let link = Regex::new(r"\]\(([^)#]*)(?:#([^)]*))?\)").unwrap();
    let pages = pages_under(&root.join("docs"));
    let mut unlisted = pages.clone();
    let mut faults = Vec::new();
    for page in pages.iter().chain(&[root.join("README.md"), root.join("CHANGELOG.md")]) {
        for found in link.captures_iter(&prose(page).join("\n")).filter(|found| !found[1].contains("://")) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_anchor = |target: &PathBuf| {
                found.get(2).is_none_or(|anchor| anchors(target).iter().any(|own| own == anchor.as_str()))
            };
            match target.canonicalize() {
                Ok(target) if target.starts_with(&root) && has_anchor(&target) => {
                    if indexes.contains(page) {
                        unlisted.retain(|other| *other != target);
                    }
                }
                _ => faults.push(format!("{}: {} leads nowhere", page.display(), &found[0][1..])),
            }
        }
    }
    faults.extend(unlisted.iter().map(|page| format!("no index links {}", page.display())));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Runs the binary on a terminal, and returns its screen. Each step presses keys, and waits for a text.
fn picture(arguments: &[&str], steps: &[(&str, &str)]) -> String {
    let (home, mut command) = (Home::empty(), CommandBuilder::new(BINARY));
    command.args(arguments);
    command.cwd(ROOT);
    command.env_clear();
    for (name, value) in home.env() {
        command.env(name, value);
    }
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
        while !screen.contains(awaited) || changed.elapsed() < QUIET_PERIOD {
            if Instant::now() > deadline {
                return true;
            }
            match output.recv_timeout(QUIET_PERIOD) {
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
    // Back to the last problem, where four calls need the operator, and then to the charge.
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
