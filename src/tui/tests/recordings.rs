//! The palette's commands on whole recordings.

use super::snapshots::snapshot;
use super::{COURIER, Rig, SHOP};
use crate::tui::app::Effect;
use crate::tui::worker::Request;

impl Rig {
    fn command(&mut self, name: &str) -> &mut Rig {
        self.press(":").paste(name).press("enter")
    }

    /// Does the chores that have been asked for, as their threads would.
    fn work(&mut self) -> &mut Rig {
        for effect in std::mem::take(&mut self.app.effects) {
            if let Effect::Chore(chore) = effect {
                let reply = chore.run(&self.app.source);
                self.app.hear(reply);
            }
        }
        self.settle();
        self
    }

    fn retype(&mut self, text: &str) -> &mut Rig {
        (0..60)
            .for_each(|_| self.app.handle(crossterm::event::Event::Key(crossterm::event::KeyCode::Backspace.into())));
        self.paste(text).press("enter")
    }
}

#[test]
fn a_check_and_a_comparison_are_reported() {
    let mut rig = Rig::on_files(&[SHOP, &SHOP.replace("A-12", "A-13")]);
    snapshot("check", rig.command("check").work().shows("✗ failed").shows("✗ in doubt: shop"));
    rig.press("esc").command("compare").work().shows("✗ different").shows("A-13");
}

#[test]
fn each_format_is_exported_and_overwrites_nothing() {
    let mut rig = Rig::on_files(&[SHOP]);
    for format in ["otlp", "har", "md", "jsonl"] {
        let (command, file) = (format!("export {format}"), rig.home.path().join(format));
        rig.command(&command).retype(file.to_str().unwrap()).work().shows("Wrote");
        assert!(std::fs::read_to_string(&file).unwrap().contains("charge_card"));
        rig.command(&command).retype(file.to_str().unwrap()).shows("does not exist yet").press("esc");
    }
}

#[test]
fn pruning_asks_first_and_takes_what_has_gone_off_the_screen() {
    let mut rig = Rig::with(SHOP);
    let read = r#"{"t":1,"send":{"link":1,"json":{"id":1,"method":"resources/read","params":{"uri":"old:page"}}}}
{"t":2,"recv":{"link":1,"json":{"id":1,"result":{}}}}"#;
    rig.begin(&format!("{}\n{read}\n", COURIER.lines().next().unwrap()));
    rig.end(1);
    let file = rig.app.source.home.sessions().join("1.jsonl");
    rig.shows("old:page").command("prune").retype("0s").work().shows("This removes 1 session").shows("it is in use");
    assert!(rig.press("y enter").work().app.overlays.is_empty() && file.exists());
    rig.command("prune").retype("0s").work().press("P").work().shows("Removed 1 session");
    assert!(!rig.press("esc").screen().contains("old:page") && !file.exists());
}

#[test]
fn a_replay_sends_only_reads_and_not_from_the_past() {
    let mut rig = Rig::with(SHOP);
    rig.press(",").command("rerun").shows("This is the past").press("$");
    rig.command("rerun").paste("shop").press("enter");
    assert!(
        matches!(&rig.requests()[..], [Request::Rerun(_, options)] if !options.sends_writes && !options.is_approved)
    );
}

#[test]
fn the_command_that_serves_it_can_be_copied() {
    let mut rig = Rig::on_files(&[SHOP]);
    rig.command("serve").shows("indoubt serve /").press("y");
    assert!(matches!(&rig.app.effects[..], [Effect::Copy(text)] if text.ends_with("/0.jsonl")));
}
