//! The palette's commands on whole recordings.

use super::snapshots::snapshot;
use super::{COURIER, SHOP, TestApp};
use crate::tui::effect::Effect;
use crate::tui::worker::request::Request;

impl TestApp {
    fn command(&mut self, name: &str) -> &mut TestApp {
        self.press(":").paste(name).press("enter")
    }

    /// Runs the file jobs that have been requested, as their threads would.
    fn run_file_jobs(&mut self) -> &mut TestApp {
        for effect in std::mem::take(&mut self.app.feedback.effects) {
            if let Effect::FileJob(job) = effect {
                let reply = job.run(&self.app.shared.loader);
                self.app.handle_reply(reply);
            }
        }
        self.settle();
        self
    }

    fn retype(&mut self, text: &str) -> &mut TestApp {
        for _ in 0..60 {
            self.app.handle_event(crossterm::event::Event::Key(crossterm::event::KeyCode::Backspace.into()));
        }
        self.paste(text).press("enter")
    }
}

#[test]
fn a_check_and_a_comparison_are_reported() {
    let mut tui = TestApp::on_files(&[SHOP, &SHOP.replace("A-12", "A-13")]);
    snapshot("check", tui.command("check").run_file_jobs().shows("✗ failed").shows("✗ in doubt: shop"));
    tui.press("esc").command("compare").run_file_jobs().shows("✗ different").shows("A-13");
}

#[test]
fn each_format_is_exported_and_overwrites_nothing() {
    let mut tui = TestApp::on_files(&[SHOP]);
    for format in ["otlp", "har", "md", "jsonl"] {
        let command = format!("export {format}");
        let file = tui.home.path().join(format);
        tui.command(&command).retype(file.to_str().unwrap()).run_file_jobs().shows("Wrote");
        assert!(std::fs::read_to_string(&file).unwrap().contains("charge_card"));
        tui.command(&command).retype(file.to_str().unwrap()).shows("does not exist yet").press("esc");
    }
}

#[test]
fn pruning_asks_first_and_takes_what_has_gone_off_the_screen() {
    let mut tui = TestApp::with(SHOP);
    let read = r#"{"t":1,"send":{"link":1,"json":{"id":1,"method":"resources/read","params":{"uri":"old:page"}}}}
{"t":2,"recv":{"link":1,"json":{"id":1,"result":{}}}}"#;
    tui.begin(&format!("{}\n{read}\n", COURIER.lines().next().unwrap()));
    tui.end(1);
    let file = tui.app.shared.loader.home.sessions().join("1.jsonl");
    tui.shows("old:page")
        .command("prune")
        .retype("0s")
        .run_file_jobs()
        .shows("This removes 1 session")
        .shows("it is in use");
    assert!(tui.press("y enter").run_file_jobs().app.feedback.overlays.is_empty());
    assert!(file.exists());
    tui.command("prune").retype("0s").run_file_jobs().press("P").run_file_jobs().shows("Removed 1 session");
    assert!(!tui.press("esc").screen().contains("old:page"));
    assert!(!file.exists());
}

#[test]
fn a_replay_sends_only_reads_and_not_from_the_past() {
    let mut tui = TestApp::with(SHOP);
    tui.press(",").command("rerun").shows("This is the past").press("$");
    tui.command("rerun").paste("shop").press("enter");
    assert!(
        matches!(&tui.requests()[..], [Request::Rerun(_, options)] if !options.sends_writes && !options.is_approved)
    );
}

#[test]
fn the_command_that_serves_it_can_be_copied() {
    let mut tui = TestApp::on_files(&[SHOP]);
    tui.command("serve").shows("indoubt serve /").press("y");
    assert!(matches!(&tui.app.feedback.effects[..], [Effect::Copy(text)] if text.ends_with("/0.jsonl")));
}
