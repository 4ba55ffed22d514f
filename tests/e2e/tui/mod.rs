//! The TUI on a real terminal, read back through a terminal emulator.

mod acp;
mod agent_sessions;
mod call_context;
mod harness;
mod login;
mod lookup;
mod progress;
mod questions;
mod resources;
mod trust;

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use serde_json::json;

use crate::support::{BINARY, Generation, Home, Server, Transport, Turn, VERIFY, eventually};

const ROWS: u16 = 36;
const COLUMNS: u16 = 120;
const CANCELLED: &str = "notifications/cancelled";
const CTRL_O: &str = "\x0f";
const CTRL_R: &str = "\x12";
const CTRL_S: &str = "\x13";
const CTRL_X: &str = "\x18";
const RIGHT: &str = "\x1b[C";

struct Tui {
    child: Box<dyn Child + Send + Sync>,
    pty: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    /// What it has written: as a terminal would show it, and as it came.
    output: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
    modes_before: String,
}

impl Tui {
    fn start(home: &Home, arguments: &[&str]) -> Tui {
        let mut tui = Tui::spawn(home, arguments);
        tui.sees("1 Calls");
        tui
    }

    /// Starts any command on a terminal.
    fn spawn(home: &Home, arguments: &[&str]) -> Tui {
        let pair = native_pty_system().openpty(PtySize { rows: ROWS, cols: COLUMNS, ..PtySize::default() }).unwrap();
        let modes_before = modes(&*pair.master);
        let mut command = CommandBuilder::new(BINARY);
        command.args(arguments);
        command.cwd(home.cwd());
        command.env_clear();
        // The TUI would otherwise find the agent sessions of whoever runs the tests.
        command.env("HOME", home.path());
        for (name, value) in home.env() {
            command.env(name, value);
        }
        let child = pair.slave.spawn_command(command).unwrap();
        let mut reader = pair.master.try_clone_reader().unwrap();
        let emulator = vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0);
        let output = Arc::new(Mutex::new((emulator, Vec::new())));
        let shared = Arc::downgrade(&output);
        let mut chunk = [0; 4096];
        std::thread::spawn(move || {
            while let (Ok(len @ 1..), Some(shared)) = (reader.read(&mut chunk), shared.upgrade()) {
                let mut output = shared.lock().unwrap();
                output.0.process(&chunk[..len]);
                output.1.extend(&chunk[..len]);
            }
        });
        Tui { child, keyboard: pair.master.take_writer().unwrap(), pty: pair.master, output, modes_before }
    }

    fn press(&mut self, keys: &str) -> &mut Tui {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    fn screen(&self) -> String {
        self.output.lock().unwrap().0.screen().contents()
    }

    fn written(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap().1).into_owned()
    }

    #[track_caller]
    fn sees(&mut self, text: &str) -> &mut Tui {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !self.screen().contains(text) {
            assert!(Instant::now() < deadline, "no `{text}` in\n{}", self.screen());
            std::thread::sleep(Duration::from_millis(10));
        }
        self
    }

    /// Opens the form of the standard server's `charge`.
    #[track_caller]
    fn open_charge(&mut self) -> &mut Tui {
        self.press("3").sees("lookup").press("gj\r").sees("Call shop charge")
    }

    fn signal(&mut self, signal: Signal) -> &mut Tui {
        kill(Pid::from_raw(self.child.process_id().unwrap() as i32), signal).unwrap();
        self
    }

    /// Closes the terminal, as closing its window would. The reader lets go at the next frame.
    fn close_window(&mut self) {
        self.keyboard = Box::new(std::io::sink());
        self.pty = native_pty_system().openpty(PtySize::default()).unwrap().master;
        self.output = Arc::default();
    }

    /// Waits for it to end, and checks that the terminal is as it was found.
    #[track_caller]
    fn leaves(&mut self) {
        assert!(eventually("the TUI to exit", || self.child.try_wait().unwrap()).success(), "{}", self.screen());
        eventually("the terminal to be restored", || {
            let output = self.output.lock().unwrap();
            let screen = output.0.screen();
            let has_mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
            (!(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste() || has_mouse))
                .then_some(())
        });
        assert_eq!(modes(&*self.pty), self.modes_before);
    }
}

impl Drop for Tui {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            _ = self.signal(Signal::SIGKILL).child.wait();
        }
    }
}

fn modes(pty: &dyn MasterPty) -> String {
    format!("{:?}", pty.get_termios().map(|termios| (termios.input_flags, termios.output_flags, termios.local_flags)))
}

fn listing(turn: &Turn, name: &str, description: &str) {
    let tool = json!({"name": name, "description": description, "inputSchema": {"type": "object"}});
    turn.send(turn.result(json!({"tools": [tool]})));
}

#[test]
fn the_demo_leads_through_every_decision() {
    let mut home = Home::empty();
    home.export("TMPDIR", home.cwd().to_str().unwrap());
    let mut tui = Tui::start(&home, &["demo"]);
    tui.sees("press v to verify the charge").press("v").sees("the refund is waiting");
    tui.press("jj").sees("The refund is selected").press("a").sees("refund A-09 $15").sees("has a question");
    tui.press("j").sees("Tracking: CR 4417 0093").press("w").sees("Saved ./label.txt");
    assert!(std::fs::read_to_string(home.cwd().join("label.txt")).unwrap().starts_with("PARCEL A-17, express\nTo:"));
    tui.press("j").sees("Where should I leave it?").press("iNext door\r").sees("left where you said");
    tui.press("k").sees("The orphan is selected").press("x").sees("Cancel confirmed").sees("Nothing needs you now");
    tui.press("2").sees("Nothing needs you.").press("1").sees("R replay").press("q").leaves();
    assert!(home.recordings().is_empty());
}

#[test]
fn a_call_from_the_catalog_loses_its_reply_and_is_verified() {
    let server = Server::on(Transport::Stdio, "charge", |turn| turn.commit().hang_up());
    let home = Home::with(&server, "");
    let mut tui = Tui::start(&home, &[]);
    tui.open_charge().press("A\t40\r").sees("? in doubt").sees("0–1").sees("m resolve");
    let rule = VERIFY.replace("found", "unique = true, found");
    home.configure(&format!("[peers.shop]\n{}\n[peers.shop.tools.charge]\n{rule}", server.address()));
    tui.press("v").sees("found its effect").sees("R replay").press("q").leaves();
    assert_eq!(server.awaits("charge").arguments(), &json!({"order": "A", "amount": 40}));
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn a_call_held_by_another_process_is_approved_from_attention() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "approve = 'always'");
    let mut tui = Tui::start(&home, &[]);
    let host = home.spawn_on_terminal("call shop charge order=A");
    tui.press("2").sees("a approve").press("ga").sees("Nothing needs you.");
    assert_eq!((host.wait(), server.charges()), (0, (1, 1)));
}

#[test]
fn quitting_with_a_call_in_flight_asks_first_and_then_cancels_it() {
    let server = Server::on(Transport::Stdio, "charge", |turn| turn.after(CANCELLED).hang_up());
    let home = Home::with(&server, "");
    let mut tui = Tui::start(&home, &[]);
    tui.open_charge().press("A\r").sees("x cancel");
    server.awaits("charge");
    tui.press("q").sees("Quit with 1 call in flight?").press("n?").sees("The selected call").press("?");
    assert!(server.got(CANCELLED).is_empty());
    tui.press("q").sees("Quit with 1 call in flight?").press("y").leaves();
    server.awaits(CANCELLED);
    assert_eq!(home.calls("state:in_doubt").len(), 1);
}

#[test]
fn closing_the_window_cancels_what_is_in_flight() {
    let server = Server::on(Transport::Stdio, "charge", |turn| turn.after(CANCELLED).hang_up());
    let home = Home::with(&server, "");
    let mut tui = Tui::start(&home, &[]);
    tui.open_charge().press("A\r").sees("x cancel");
    server.awaits("charge");
    tui.close_window();
    server.awaits(CANCELLED);
    eventually("the TUI to exit", || tui.child.try_wait().unwrap());
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    let home = Home::empty();
    for key in ["q", "\x03"] {
        Tui::start(&home, &[]).press(key).leaves();
    }
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT] {
        Tui::start(&home, &[]).signal(signal).leaves();
    }
}

#[test]
fn a_key_is_copied_through_the_terminal() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    home.run("call shop charge order=A --key order-A").ends("done 1");
    let mut tui = Tui::start(&home, &[]);
    tui.sees("✓ done").press("Y").sees("Copied");
    assert!(tui.written().contains(&format!("\x1b]52;c;{}", BASE64_STANDARD.encode("order-A"))));
}

#[test]
fn arguments_are_written_in_the_users_editor_which_has_the_keyboard() {
    let server = Server::standard(Transport::Stdio);
    let mut home = Home::with(&server, "");
    let script = r#"echo 'Which order?'; read order; printf '{"order": "%s"}' "$order" >"$1""#;
    std::fs::write(home.cwd().join("editor.sh"), script).unwrap();
    home.export("EDITOR", "sh editor.sh");
    let mut tui = Tui::start(&home, &[]);
    tui.open_charge().press(CTRL_O).sees("Which order?").press("B-2\r").sees(r#"{"order": "B-2"}"#);
    tui.press(CTRL_S).sees("✓ done");
    assert_eq!(server.awaits("charge").arguments(), &json!({"order": "B-2"}));
}

#[test]
fn an_interrupt_ends_only_the_editor() {
    let server = Server::standard(Transport::Stdio);
    let mut home = Home::with(&server, "");
    home.export("EDITOR", "sh -c 'echo Editing; read line'");
    let mut tui = Tui::start(&home, &[]);
    tui.open_charge().press(CTRL_O).sees("Editing").press("\x03").sees("the arguments are as they were");
    tui.press("A\r").sees("✓ done");
}

#[test]
fn the_catalog_follows_a_change_notification() {
    let server = Server::scripted(Transport::Stdio, Generation::Legacy, |turn| match (turn.name(), turn.nth) {
        ("initialize", _) => turn.greet(json!({"listChanged": true})),
        ("tools/list", 1) => {
            listing(turn, "old_tool", "");
            turn.pause().send(json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}));
        }
        ("tools/list", _) => listing(turn, "new_tool", ""),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, "");
    let mut tui = Tui::start(&home, &[]);
    tui.press("3").sees("old_tool");
    server.release();
    tui.sees("new_tool");
}

#[test]
fn fault_9_a_busy_server_keeps_its_last_list_and_the_orphan_is_shown() {
    let server = Server::scripted(Transport::Stdio, Generation::Legacy, |turn| match turn.name() {
        "charge" | "tools/list" if turn.has_seen("charge") => {}
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, "");
    let mut tui = Tui::start(&home, &[]);
    // The short timeout begins once the server is up, so that a slow start cannot trip it.
    tui.press("3").sees("lookup");
    home.configure(&format!("[peers.shop]\n{}\ntimeout = '1s'", server.address()));
    tui.open_charge().press("A\r").sees("? in doubt");
    tui.press(CTRL_R).sees("(stale list)").sees("lookup");
    tui.press("2").sees("Attention 1 of 1").sees("⚑ orphan");
}

#[test]
fn fault_38_a_peers_controls_are_shown_and_never_reach_the_terminal() {
    const CONTROL_TEXT: &str = "before\x1b]0;title\x07\x1b[5i\u{9b}after";
    let server = Server::scripted(Transport::Stdio, Generation::Legacy, |turn| match turn.name() {
        "tools/list" => listing(turn, "paint", &format!("first\r\n{CONTROL_TEXT}")),
        "paint" => turn.log(&format!("log {CONTROL_TEXT}\n")).send(turn.text(CONTROL_TEXT)),
        _ => turn.handle_normally(),
    });
    let home = Home::with(&server, "");
    let mut tui = Tui::start(&home, &[]);
    tui.press("3").sees("before␛]0;title␇␛[5i").press("\r").sees("Call shop paint");
    tui.press("\r").sees("✓ done").sees("before␛]0;title␇␛[5i").press("4").sees("log before␛]0;title");
    assert!(["\x1b]0", "\x07", "\x1b[5i", "\u{9b}"].iter().all(|control| !tui.written().contains(control)));
    assert!(home.recorded().contains(r"before\u001b]0;title\u0007"));
}

#[test]
fn a_recording_is_stepped_through_played_and_scrubbed() {
    let home = Home::empty();
    let mut tui = Tui::start(&home, &["open", concat!(env!("CARGO_MANIFEST_DIR"), "/recordings/demo.jsonl")]);
    tui.sees("■ recording").press("0").sees("had happened yet").press(">>").sees("? in doubt").sees("Attention (1)");
    tui.press("R").sees("This is the past").press("5").sees("PEER, TOOL").press("1+++ ").sees("■ recording");
    tui.press(&format!("\x1b[<0;30;{0}M\x1b[<0;30;{0}m", ROWS - 1)).sees("◀ the past").press("q").leaves();
}

#[test]
fn a_session_is_checked_exported_and_rerun_from_the_palette() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    let mut tui = Tui::start(&home, &[]);
    tui.open_charge().press("A\t40\r").sees("✓ done").press(":check\r").sees("✓ passed").press("q");
    tui.press(":export md\r").sees("export to").press("\r").sees("Wrote 1 call");
    tui.press(":rerun\r").sees("send its reads to").press("shop\r").sees("1 skipped").press("qq").leaves();
    assert_eq!(server.charges(), (1, 1));
}
