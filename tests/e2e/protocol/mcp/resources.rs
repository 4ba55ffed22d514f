//! Resources and prompts.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Generation, Home, Server, Transport, eventually};

fn resource_server(transport: Transport, generation: Generation) -> Server {
    Server::scripted(transport, generation, move |turn| {
        let params = &turn.json["params"];
        let updated =
            json!({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": "note://a"}});
        let result = match turn.json["method"].as_str().unwrap_or_default() {
            "resources/list" if params["cursor"].is_null() => {
                json!({"resources": [{"uri": "note://a", "name": "\u{1b}[2Ja"}], "nextCursor": ""})
            }
            "resources/list" => json!({"resources": [{"uri": "note://b", "name": "b", "size": 2048}]}),
            "resources/templates/list" => {
                json!({"resourceTemplates": [{"uriTemplate": "scan://{name}{?page}", "name": "scan"}]})
            }
            "resources/read" if params["uri"] == "note://a" => {
                json!({"contents": [{"uri": "note://a", "text": format!("read {}", turn.nth)}]})
            }
            "resources/read" => {
                json!({"contents": [{"uri": "scan://../%2e%2e%2fx", "mimeType": "image/png", "blob": "AAEC"}]})
            }
            "prompts/list" => {
                json!({"prompts": [{"name": "review", "arguments": [{"name": "file", "required": true}, {"name": "tone"}]}]})
            }
            "prompts/get" => {
                json!({"messages": [{"role": "user", "content": {"type": "text", "text": params["arguments"].to_string()}}]})
            }
            "completion/complete" => {
                json!({"completion": {"values": [params["argument"]["value"], params["context"]["arguments"]["tone"]]}})
            }
            "resources/subscribe" => json!({}),
            "subscriptions/listen" => {
                turn.begin().emit(
                    json!({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": params}),
                );
                turn.pause().emit(updated);
                return;
            }
            "" if turn.name() == "GET" => {
                turn.stream().pause().emit(updated);
                return;
            }
            _ => return turn.handle_normally(),
        };
        turn.send(turn.result(result));
        if turn.name() == "resources/subscribe" && transport == Transport::Stdio {
            turn.pause().emit(updated);
        }
    })
}

#[test]
fn resources_are_listed_read_and_saved() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = resource_server(transport, generation);
        let home = Home::with(&server, "");
        assert_eq!(home.run("resources shop").exits(0).column("kind"), ["resource", "resource", "template"]);
        assert!(!home.plain("resources shop").says("scan://{name}{?page}").says("2 KiB").stdout.contains('\u{1b}'));
        assert_eq!(home.run("read shop note://a").ends("done 1").call()["contract"], "read");

        home.plain("read shop 'scan://{name}{?page}' 'name=a b/c' --save out").exits(0).says("image/png, 3 B");
        assert_eq!(server.got("resources/read")[1].json["params"]["uri"], "scan://a%20b%2Fc");
        assert_eq!(fs::read(home.cwd().join("out/x.png")).unwrap(), [0, 1, 2]);
        home.run("read shop 'scan://{name}' page=2").exits(2).says("needs a value for `name`");
    }
}

#[test]
fn prompts_are_listed_completed_and_got() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = resource_server(transport, generation);
        let home = Home::with(&server, "");
        home.plain("prompts shop").exits(0).says("file tone?");
        home.plain("prompt shop review file=7").exits(0).says(r#"user: {"#).says(r#""file": "7""#);
        assert_eq!(home.calls("")[0]["arguments"], json!({"file": "7"}));
        assert_eq!(home.run("complete shop review tone=dry file=no").exits(0).column("value"), ["no", "dry"]);
        home.run("complete shop reviw file=").exits(2).says("did you mean `review`");
    }
}

#[test]
fn a_server_without_them_lists_nothing() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    home.plain("resources shop").exits(0).says("lists no resources");
    home.run("read shop note://a").ends("failed 0-1");
    home.run("read shop note://a --watch").exits(4).says("does not tell of changes");
}

#[test]
fn a_watched_resource_is_read_again_when_it_changes() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = resource_server(transport, generation);
        let home = Home::with(&server, "");
        let watching = home.spawn("read shop note://a --watch");
        let has_printed = |text: &str| String::from_utf8_lossy(&watching.so_far()[0]).contains(text).then_some(());
        eventually("the first read", || has_printed("read 1"));
        server.release();
        eventually("the second read", || has_printed("read 2"));
        watching.signal(Signal::SIGINT);
        assert_eq!(watching.wait().exits(0).rows().len(), 2);
    }
}

#[test]
fn a_lost_read_is_retried_and_can_be_retried_again_later() {
    let server = Server::on(Transport::Http, "resources/read", |turn| match turn.nth {
        1 | 2 => turn.hang_up(),
        _ => turn.send(turn.result(json!({"contents": []}))),
    });
    let home = Home::with(&server, "approve = 'writes'");
    let id = home.run("read shop note://a --attempts 2").ends("in_doubt 0-2").id();
    home.run(&format!("retry {id}")).ends("done 1-3");
}

#[test]
fn a_read_and_a_prompt_are_reads_by_the_protocol_and_can_be_replayed() {
    let server = resource_server(Transport::Http, Generation::Legacy);
    let home = Home::with(&server, "approve = 'writes'");
    let read = home.run("read shop note://a").ends("done 1");
    assert_eq!(read.call()["contract_source"], "protocol");
    home.plain(&format!("show {}", read.id())).says("read (by the protocol)");
    assert_ne!(home.run(&format!("replay {}", read.id())).ends("done 1").says("read 2").id(), read.id());
    let edited = home.run(&format!(r#"replay {} --args '{{"uri": "scan://x"}}'"#, read.id())).ends("done 1");
    assert_eq!(edited.call()["name"], "scan://x");
    home.run(&format!("replay {} --args {{}}", read.id())).exits(2).says("need a `uri`");

    let prompt = home.run("prompt shop review file=7").ends("done 1").id();
    home.run(&format!("replay {prompt}")).ends("done 1");
    home.run(&format!(r#"replay {prompt} --args '{{"file": "8"}}'"#)).ends("done 1");
    let files =
        Vec::from_iter(server.got("review").iter().map(|arrival| arrival.json["params"]["arguments"]["file"].clone()));
    assert_eq!(files, ["7", "7", "8"]);
}
