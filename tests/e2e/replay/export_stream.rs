//! `--otlp-endpoint`: collectors that work, refuse, stall or are not there.

use std::net::TcpListener;

use serde_json::Value;

use super::export::{attribute, spans};
use crate::support::{Client, Generation, Home, Server, Transport, Turn, eventually};

fn collector(script: impl Fn(&Turn) + Send + Sync + 'static) -> Server {
    Server::scripted(Transport::Http, Generation::Legacy, script)
}

fn accept(turn: &Turn) {
    turn.respond(200, "application/json", "{}");
}

fn received(collector: &Server) -> Vec<Value> {
    collector.arrivals().iter().flat_map(|arrival| spans(&arrival.json)).collect()
}

#[test]
fn a_call_is_streamed_masked_and_its_later_verdict_too() {
    let server = Server::on(Transport::Http, "charge", |turn| turn.hang_up());
    let collector = collector(accept);
    let otlp = format!("[otlp]\nendpoint = '{}'\nheaders = {{ x-team = '${{TEAM}}' }}", collector.target());
    let mut home = Home::with(&server, &otlp);
    home.export("TEAM", "only-for-the-collector");
    let id = home.run("call shop charge password=hunter22").ends("in_doubt 0-1").id();
    home.run(&format!("resolve {id} --ran")).exits(0);
    let [first, second] = &received(&collector)[..] else { panic!("{:?}", collector.arrivals()) };
    assert_eq!([first, second].map(|span| attribute(span, "indoubt.state")), ["in_doubt", "done"]);
    assert_eq!(second["parentSpanId"], first["spanId"]);
    let posted = collector.arrivals().remove(0);
    assert!(posted.request_line.starts_with("POST /mcp/v1/traces "));
    assert_eq!(posted.headers["x-team"], "only-for-the-collector");
    assert!(!posted.text.contains("hunter22"));
    assert!(!home.recorded().contains("only-for-the-collector"));

    let bodies: Vec<String> = collector.arrivals().into_iter().rev().map(|arrival| arrival.text).collect();
    std::fs::write(home.cwd().join("collected.json"), bodies.join("\n")).unwrap();
    assert_eq!(home.run("calls collected.json").call()["state"], "done");

    let other = self::collector(accept);
    home.run(&format!("call shop lookup --otlp-endpoint {}", other.target())).ends("done 1");
    assert!(!other.arrivals()[0].headers.contains_key("x-team"));
}

#[test]
fn a_tap_streams_while_it_runs() {
    for (transport, guard) in [(Transport::Stdio, ""), (Transport::Http, "--guard")] {
        let server = Server::standard(transport);
        let collector = collector(accept);
        let home = Home::ruled("");
        let client = Client::new(&home, &server, &format!("{guard} --otlp-endpoint {}", collector.target()));
        client.call("charge", "A");
        assert_eq!(eventually("a span", || received(&collector).pop())["name"], "tools/call charge");
    }
}

#[test]
fn a_busy_collector_is_asked_again() {
    let collector = collector(|turn| if turn.nth == 1 { turn.respond(503, "text/plain", "") } else { accept(turn) });
    let server = Server::standard(Transport::Stdio);
    let home = Home::ruled("");
    let client = Client::new(&home, &server, &format!("--otlp-endpoint {}", collector.target()));
    client.call("charge", "A");
    let spans = eventually("a second try", || Some(received(&collector)).filter(|spans| spans.len() == 2));
    assert_eq!(spans[0], spans[1]);
}

#[test]
fn a_failing_collector_costs_one_warning_and_no_call() {
    let dead = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let stalling = collector(|turn| _ = turn.await_disconnect());
    let refusing = collector(|turn| turn.respond(401, "text/plain", &turn.headers["x-team"]));
    let partial =
        collector(|turn| turn.respond(200, "application/json", r#"{"partialSuccess":{"rejectedSpans":"1"}}"#));
    for url in [dead, stalling.target(), refusing.target(), partial.target()] {
        let server = Server::standard(Transport::Http);
        let home = Home::with(&server, "[otlp]\nheaders = { x-team = 'hush-hush' }");
        let run = home.run(&format!("call shop charge --otlp-endpoint {url}?key=hush-hush")).ends("done 1");
        assert_eq!((run.stderr.matches("were dropped").count(), run.stderr.contains("hush")), (1, false), "{run:?}");
    }
}

#[test]
fn a_tap_goes_on_while_its_collector_stalls() {
    let server = Server::standard(Transport::Stdio);
    let stalling = collector(|turn| _ = turn.await_disconnect());
    let home = Home::ruled("");
    let client = Client::new(&home, &server, &format!("--otlp-endpoint {}", stalling.target()));
    client.call("charge", "first");
    stalling.awaits("POST");
    for order in 0..50 {
        client.call("charge", &order.to_string());
    }
    assert_eq!(server.ran(), 51);
}

#[test]
fn a_bad_endpoint_is_refused_without_being_quoted() {
    let home = Home::empty();
    assert!(!home.run("sessions --otlp-endpoint hush:4318").exits(2).says("--otlp-endpoint").stderr.contains("hush"));
    home.configure("[otlp]\nendpoint = 'hush'");
    assert!(!home.run("peers").exits(2).says("config.toml:2").stderr.contains("hush"));
}
