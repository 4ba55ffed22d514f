//! A write leaves only once its record is on disk. The test stands in for the disk, and decides how each fsync ends.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;

use crate::support::{A2aPeer, Client, Dialect, Home, Server, Transport, eventually, guard_outcome};

struct Disk(UnixListener);

impl Disk {
    /// From now on, every `fdatasync` of a command in this home waits for the test.
    fn under(home: &mut Home) -> Disk {
        let library = home.cwd().join("disk.so");
        let socket = home.cwd().join("disk.sock");
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/disk.rs");
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "--crate-type=cdylib", "-Dwarnings", "-o"]).args([&library, &source]);
        assert!(rustc.status().unwrap().success());
        home.export("LD_PRELOAD", library.to_str().unwrap());
        home.export("DISK_SOCKET", socket.to_str().unwrap());
        let listener = UnixListener::bind(socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        Disk(listener)
    }

    /// Waits for the next one. It fails unless it is [`finish`]ed.
    fn sync(&self) -> UnixStream {
        eventually("an fsync", || self.0.accept().ok()).0
    }
}

fn finish(mut sync: UnixStream) {
    sync.write_all(b"+").unwrap();
}

#[test]
fn the_runtime_sends_no_call_whose_record_did_not_reach_the_disk() {
    for transport in Transport::BOTH {
        let server = Server::standard(transport);
        let mut home = Home::with(&server, "");
        let disk = Disk::under(&mut home);
        let call = home.spawn("call shop charge order=A");
        let sync = disk.sync();
        assert!(home.recorded().contains(r#""method":"tools/call","params""#));
        drop(sync);
        call.wait().says("cannot record");
        assert_eq!(server.charges(), (0, 0));

        let call = home.spawn("call shop charge order=B");
        finish(disk.sync());
        call.wait().ends("done 1");
    }
}

#[test]
fn the_runtime_sends_no_message_whose_record_did_not_reach_the_disk() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let mut home = courier.home("");
    let disk = Disk::under(&mut home);
    let send = home.spawn("send courier go");
    drop(disk.sync());
    send.wait().says("cannot record");
    assert_eq!(courier.sends(), (0, 0));
}

#[test]
fn each_write_of_a_guard_waits_for_the_disk() {
    for transport in Transport::BOTH {
        let server = Server::standard(transport);
        let mut home = Home::empty();
        let disk = Disk::under(&mut home);
        let client = Client::new(&home, &server, "--guard");
        let first = client.begin("charge", "A");
        finish(disk.sync());
        assert_eq!(guard_outcome(&client.answer(first)), "passed");
        let second = client.begin("charge", "B");
        drop(disk.sync());
        assert_eq!((guard_outcome(&client.answer(second)), server.charges()), ("unknown!".into(), (1, 1)));
    }
}

#[test]
fn reads_do_not_wait_for_the_disk_and_writes_that_come_together_share_an_fsync() {
    let server = Server::standard(Transport::Stdio);
    let mut home = Home::ruled("tools.lookup.contract = 'read'");
    let disk = Disk::under(&mut home);
    let client = Client::new(&home, &server, "--guard");
    client.call("lookup", "A");
    let mut writes = vec![client.begin("charge", "first")];
    let sync = disk.sync();
    writes.extend((0..20).map(|order| client.begin("charge", &order.to_string())));
    client.call("lookup", "A");
    assert_eq!(server.charges(), (0, 0));
    finish(sync);
    finish(disk.sync());
    assert!(writes.into_iter().all(|id| guard_outcome(&client.answer(id)) == "passed"));
    assert_eq!(server.charges(), (21, 21));
}
