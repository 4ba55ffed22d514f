//! Answers that are too much to hold or to write at once. `benches/stress.py` tries every limit at its full size.

use std::io::{self, Read, Write};
use std::net::TcpListener;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Agent, BINARY, Home, Server, Wire, eventually, said};

#[test]
fn an_answer_of_millions_of_values_is_printed_in_little_memory() {
    for (result, exit) in [
        (json!({"content": [{"type": "text", "text": "[MANY]"}]}), 0),
        (json!({"content": [], "structuredContent": {"all": "MANY"}, "isError": true}), 1),
    ] {
        let server = Server::on(Wire::Http, "charge", move |turn| {
            let many = "0,".repeat(3_000_000) + "0";
            let answer = turn.result(result.clone()).to_string();
            turn.send(answer.replace(r#""MANY""#, "[MANY]").replace("MANY", &many));
        });
        let home = Home::with(&server, "");
        let line = format!(r#"-c 'ulimit -d 200000; exec "$0" call shop charge' '{BINARY}'"#);
        let run = home.spawn_program("sh", &line).wait();
        assert!(run.stdout.contains("0,0,0]"), "{}", run.stderr);
        run.exits(exit);
    }
}

#[test]
fn a_card_without_an_end_is_refused_with_the_limit_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            _ = client.read(&mut [0; 4_096]);
            _ = client.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n");
            _ = io::copy(&mut io::repeat(b' '), &mut client);
        }
    });
    Home::empty().run(&format!("card http://{address}")).exits(4).says("limit of 64 MiB");
}

#[test]
fn a_write_whose_answer_a_killed_guard_was_still_writing_does_not_run_again() {
    // It is more than a socket holds, and the agent reads none of it.
    let server = Server::on(Wire::Http, "charge", |turn| turn.commit().send(turn.text(&"x".repeat(6 << 20))));
    let home = Home::empty();
    let agent = Agent::new(&home, &server, "--guard");
    agent.begin("charge", "A");
    eventually("the guard to answer", || home.recorded().contains(r#""told""#).then_some(()));
    agent.tap.signal(Signal::SIGKILL);
    agent.tap.wait();
    let answer = Agent::new(&home, &server, "--guard").call("charge", "A");
    assert_eq!((said(&answer).as_str(), server.charges()), ("already_ran!", (1, 1)));
}
