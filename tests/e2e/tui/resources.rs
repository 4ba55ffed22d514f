//! Resources and prompts, from the screen.

use std::fs;

use serde_json::json;

use super::Tui;
use crate::support::{Generation, Home, Server, Transport};

const CTRL_N: &str = "\x0e";

/// Once it is released, its note changes. Getting its prompt adds a resource.
fn resource_server(generation: Generation) -> Server {
    Server::scripted(Transport::Stdio, generation, move |turn| {
        let params = &turn.json["params"];
        let notify = |method: &str, params| turn.emit(json!({"jsonrpc": "2.0", "method": method, "params": params}));
        let result = match turn.json["method"].as_str().unwrap_or_default() {
            "initialize" => return turn.offer(json!({"resources": {}, "prompts": {}, "completions": {}})),
            "server/discover" if generation == Generation::Modern => {
                return turn.offer(json!({"resources": {}, "prompts": {}, "completions": {}}));
            }
            "resources/list" if turn.has_seen("review") => json!({"resources": [{"uri": "note://b", "name": "Later"}]}),
            "resources/list" => json!({"resources": [{"uri": "note://a", "name": "Note"}]}),
            "resources/read" => json!({"contents": [{"uri": "note://a", "text": format!("edition {}", turn.nth)}]}),
            "prompts/list" => json!({"prompts": [{"name": "review", "arguments": [{"name": "file"}]}]}),
            "prompts/get" => {
                notify("notifications/resources/list_changed", json!({}));
                json!({"messages": [{"role": "user", "content": {"type": "text", "text": params["arguments"]["file"]}}]})
            }
            "completion/complete" => {
                json!({"completion": {"values": [format!("{}.rs", params["argument"]["value"].as_str().unwrap())]}})
            }
            "resources/subscribe" | "subscriptions/listen" => {
                match generation {
                    Generation::Legacy => turn.send(turn.result(json!({}))),
                    Generation::Modern => _ = notify("notifications/subscriptions/acknowledged", params.clone()),
                }
                turn.pause();
                notify("notifications/resources/updated", json!({"uri": "note://a"}));
                return;
            }
            _ => return turn.handle_normally(),
        };
        turn.send(turn.result(result));
    })
}

#[test]
fn a_resource_is_watched_read_again_and_saved() {
    for (generation, ending) in [(Generation::Legacy, "resources/unsubscribe"), (Generation::Modern, super::CANCELLED)]
    {
        let server = resource_server(generation);
        let home = Home::with(&server, "");
        let mut tui = Tui::start(&home, &[]);
        tui.press("3").sees("1 resource, 1 prompt").press("Gk*").sees("Watching it").press("1").sees("edition 1");
        server.release();
        tui.sees("edition 2").press("w").sees("Saved ./a.txt").press("*").sees("No longer watching");
        assert_eq!(fs::read_to_string(home.cwd().join("a.txt")).unwrap(), "edition 2");
        server.awaits(ending);
        tui.press("q").leaves();
    }
}

#[test]
fn a_prompt_is_completed_and_got_and_a_changed_list_is_listed_again() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let server = resource_server(generation);
        let home = Home::with(&server, "");
        let mut tui = Tui::start(&home, &[]);
        tui.press("3").sees("1 resource, 1 prompt").press("G\r").sees("Get shop review").press("main").sees("main.rs");
        tui.press(CTRL_N).press("\r").sees("user: main.rs").press("3").sees("Later");
    }
}

#[test]
fn a_server_is_not_asked_for_lists_that_it_does_not_offer() {
    let server = Server::standard(Transport::Stdio);
    let home = Home::with(&server, "");
    Tui::start(&home, &[]).open_charge().press("A\r").sees("✓ done").press("q").leaves();
    assert!(server.got("resources/list").is_empty());
    assert!(server.got("prompts/list").is_empty());
}
