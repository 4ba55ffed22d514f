//! Both generations on both transports, telling them apart, and redirects.

use serde_json::json;

use crate::support::{Generation, Home, Server, Transport, Turn};

fn names(server: &Server) -> String {
    server.arrivals().iter().map(|arrival| arrival.name()).collect::<Vec<&str>>().join(" ")
}

#[test]
fn a_modern_server_gets_no_handshake_and_its_headers() {
    for transport in Transport::BOTH {
        let server = Server::scripted(transport, Generation::Modern, Turn::handle_normally);
        Home::with(&server, "").run("call shop charge order=A").ends("done 1");
        assert_eq!(names(&server), "server/discover tools/list charge");
        if transport == Transport::Http {
            let headers = server.awaits("charge").headers;
            let sent = ["mcp-protocol-version", "mcp-method", "mcp-name"].map(|name| headers[name].as_str());
            assert_eq!(sent, ["2026-07-28", "tools/call", "charge"]);
        }
    }
}

#[test]
fn an_older_server_gets_a_handshake_and_its_session_is_used_and_ended() {
    for transport in Transport::BOTH {
        let server = Server::standard(transport);
        Home::with(&server, "").run("call shop charge order=A").ends("done 1");
        let names = names(&server);
        assert!(
            names
                .replace(" GET", "")
                .starts_with("server/discover initialize notifications/initialized tools/list charge")
        );
        assert_eq!(names.contains("GET"), transport == Transport::Http);
        assert!(!server.awaits("charge").text.contains("io.modelcontextprotocol"));
        if transport == Transport::Http {
            assert_eq!(server.awaits("charge").headers["mcp-protocol-version"], "2025-11-25");
            assert!(
                ["charge", "DELETE"].iter().all(|name| server.awaits(name).headers["mcp-session-id"] == "session-1")
            );
        }
    }
}

#[test]
fn a_server_that_dies_on_the_probe_is_started_again_and_not_probed() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "server/discover", Turn::hang_up);
        Home::with(&server, "").run("call shop charge").ends("done 1");
        assert_eq!((server.got("server/discover").len(), server.charges()), (1, (1, 1)));
    }
}

#[test]
fn an_empty_answer_to_the_probe_is_an_older_servers() {
    let server = Server::on(Transport::Stdio, "server/discover", |turn| turn.send(turn.result(json!({}))));
    Home::with(&server, "").run("call shop charge").ends("done 1");
    assert_eq!(server.got("initialize").len(), 1);
}

#[test]
fn a_session_offered_with_the_refusal_of_the_probe_is_not_taken() {
    let server = Server::on(Transport::Http, "server/discover", |turn| {
        let error = json!({"jsonrpc": "2.0", "id": "server-error", "error": {"code": -32600, "message": "No session"}});
        turn.head(400, &["content-type: application/json", "mcp-session-id: dead"]).write(error.to_string()).hang_up();
    });
    Home::with(&server, "").run("call shop charge").ends("done 1");
    assert!(
        server.arrivals().iter().all(|arrival| arrival.headers.get("mcp-session-id").is_none_or(|id| id != "dead"))
    );
}

#[test]
fn an_unknown_revision_is_named_and_nothing_is_sent() {
    let server =
        Server::on(Transport::Stdio, "initialize", |turn| turn.send(turn.result(json!({"protocolVersion": "1999"}))));
    Home::with(&server, "").run("call shop charge").ends("not_run 0").says("1999");
    assert_eq!(server.charges(), (0, 0));
}

#[test]
fn a_server_that_cannot_start_is_not_run_and_is_quoted() {
    let home = Home::empty();
    home.run("call - charge -- ./absent").ends("not_run 0").says("cannot start");
    let run = home.run("call - charge --attempts 1 -- sh -c 'echo Error: no database >&2; exit 7'");
    run.ends("not_run 0").says("Error: no database");
}

#[test]
fn a_redirect_within_the_origin_is_followed_at_the_handshake() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let server = Server::scripted(Transport::Http, generation, |turn| {
            if turn.request_line.contains("/mcp/") {
                turn.handle_normally();
            } else {
                turn.head(307, &["location: /mcp/"]).hang_up();
            }
        });
        Home::with(&server, "").run("call shop charge").ends("done 1");
        assert_eq!(server.charges(), (1, 1));
    }
}

#[test]
fn a_redirect_to_another_origin_is_not_followed() {
    let elsewhere = Server::standard(Transport::Http);
    let location = format!("location: {}", elsewhere.target());
    let server =
        Server::scripted(Transport::Http, Generation::Legacy, move |turn| turn.head(307, &[&location]).hang_up());
    Home::with(&server, "").run("call shop charge").ends("not_run 0").says("HTTP 307");
    assert!(elsewhere.arrivals().is_empty());
}

#[test]
fn a_call_is_never_redirected() {
    for status in [301, 302, 303, 307, 308] {
        let server =
            Server::on(Transport::Http, "charge", move |turn| turn.head(status, &["location: /mcp/"]).hang_up());
        Home::with(&server, "").run("call shop charge").ends("in_doubt 0-1");
        assert!(server.arrivals().iter().all(|arrival| !arrival.request_line.contains("/mcp/")));
    }
}

#[test]
fn an_older_revision_can_be_chosen_and_a_tool_that_needs_one_says_so() {
    for (rule, flag) in [("revision = '2025-06-18'", ""), ("revision = '2026-07-28'", "--revision 2025-06-18")] {
        let server = Server::standard(Transport::Stdio);
        Home::with(&server, rule).run(&format!("call shop charge {flag}")).ends("done 1");
        assert!(names(&server).starts_with("initialize"));
        assert_eq!(server.awaits("initialize").json["params"]["protocolVersion"], "2025-06-18");
    }
    let refuse = |turn: &Turn| turn.commit().send(turn.error(-32600, "this transport context has no back-channel"));
    let server = Server::of(Transport::Stdio, Generation::Modern, "charge", refuse);
    Home::with(&server, "").run("call shop charge").ends("in_doubt 0-1").says("--revision 2025-11-25");
    Home::with(&server, "revision = '2025'").run("call shop charge").exits(2).says("one of 2026-07-28, 2025-11-25");
}
