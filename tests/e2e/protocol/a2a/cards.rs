//! Cards, and where credentials may go because of them.

use std::fs;

use serde_json::{Value, json};

use crate::support::{A2aPeer, Dialect, Home, Run};

const SECRET: &str = "Hunter2+Hunter2/=";

/// An agent whose card has been through `edit`.
fn with_edited_card(edit: impl Fn(&mut Value) + Send + Sync + 'static) -> A2aPeer {
    A2aPeer::on(Dialect::Rpc, "card", move |request| {
        let mut card = request.card();
        edit(&mut card);
        request.turn.send(card);
    })
}

#[track_caller]
fn assert_hidden(home: &Home, runs: &[Run]) {
    let files = home.files().into_iter().filter(|file| !file.ends_with("config.toml"));
    let texts = files.map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned());
    for text in texts.chain(runs.iter().map(|run| format!("{run:?}"))) {
        assert!(!text.contains("Hunter2"), "{text}");
    }
}

#[test]
fn a_card_is_shown_with_what_was_negotiated() {
    let courier = with_edited_card(|card| {
        let grpc = json!({"url": "courier:50051", "protocolBinding": "GRPC", "protocolVersion": "0.3"});
        card["supportedInterfaces"].as_array_mut().unwrap().insert(0, grpc);
        card["securitySchemes"] = json!({"sso": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}});
    });
    let home = courier.home("");
    home.plain("card courier").exits(0).says("A2A 1.0 over JSON-RPC").says("Ships an order.").says("sso: HTTP Bearer");
    assert_eq!(courier.home("version = '0.3'").run("card courier").call()["negotiated"]["version"], "0.3");
    courier.home("binding = 'http+json'").run("card courier").exits(4).says("the config's `binding`");
}

#[test]
fn a_malformed_card_gets_a_clear_error_and_is_recorded() {
    for (body, said) in [
        ("<html>Log in", "it is not JSON"),
        ("[17]", "not a JSON object"),
        (r#"{"name":"x","supportedInterfaces":7}"#, "`supportedInterfaces`"),
        (r#"{"url":"file:///x"}"#, "at an http(s) URL"),
        (r#"{"url":"/a2a","protocolVersion":"9.0"}"#, "in 1.0 or 0.3"),
    ] {
        let courier = A2aPeer::on(Dialect::Rpc, "card", move |request| request.turn.send(body));
        let home = courier.home("");
        home.run("card courier").exits(4).says(said);
        home.run("send courier go").ends("not_run 0").says(said);
        assert!(home.recorded().contains(body));
        assert!(courier.sends() == (0, 0));
    }
}

#[test]
fn a_card_is_found_at_its_older_name_or_where_the_config_says() {
    for (path, rules) in [("/.well-known/agent.json", ""), ("/who", "card = '/who'")] {
        let courier =
            A2aPeer::scripted(Dialect::Old, move |request| match request.turn.request_line.split(' ').nth(1) {
                Some("/a2a") => request.handle_normally(),
                Some(asked) if asked == path => request.turn.send(request.card()),
                _ => request.turn.respond(404, "text/plain", "no"),
            });
        courier.home(rules).run("send courier go").ends("done 1");
        courier.home("card = '/else'").run("send courier go").ends("not_run 0").says("set `card`");
    }
}

#[test]
fn an_api_key_goes_where_the_card_asks_and_into_no_recording() {
    for (place, seen) in [
        ("header", format!("pass-code: {SECRET}")),
        ("query", "?pass-code=Hunter2%2BHunter2%2F%3D".into()),
        ("cookie", format!("cookie: lang=en; pass-code={SECRET}")),
    ] {
        let courier = A2aPeer::scripted(Dialect::Rest, move |request| {
            let headers = request.turn.headers.iter().map(|(name, value)| format!("\n{name}: {value}"));
            let head = request.turn.request_line.clone() + &headers.collect::<String>();
            let mut card = request.card();
            card["securitySchemes"] = json!({"k": {"apiKeySecurityScheme": {"name": "pass-code", "location": place}}});
            if request.op == "card" {
                request.turn.send(card);
            } else if request.sends().0 == 2 {
                request.turn.respond(401, "application/json", json!({"message": head}));
            } else if head.contains(&seen) {
                request.handle_normally();
            } else {
                request.turn.respond(403, "text/plain", "");
            }
        });
        let mut home = courier.home("api_key = '${CODE}'\nheaders = { Cookie = 'lang=en' }\nstreaming = false");
        home.export("CODE", &format!("{SECRET}\n"));
        let runs = [home.run("send courier go").ends("done 1"), home.run("send courier go").ends("not_run 0")];
        assert_hidden(&home, &runs);
    }
}

#[test]
fn a_key_in_the_url_reaches_the_interface_and_no_recording() {
    let courier = A2aPeer::standard(Dialect::Rpc);
    let home = Home::empty();
    let run = home.run(&format!("send {}/?token=Hunter2-Hunter2 go", courier.url())).ends("done 1");
    assert!(courier.awaits("send").arrival.request_line.contains("/a2a?token=Hunter2-Hunter2 "));
    assert_hidden(&home, &[run]);
}

#[test]
fn credentials_never_go_to_an_origin_that_only_a_card_names() {
    let other = A2aPeer::standard(Dialect::Rpc);
    let url = other.url();
    let pointing = with_edited_card(move |card| card["supportedInterfaces"][0]["url"] = format!("{url}/a2a").into());
    let target = format!("location: {}/.well-known/agent-card.json", other.url());
    let redirecting = A2aPeer::on(Dialect::Rpc, "card", move |request| request.turn.head(302, &[&target]).hang_up());
    for courier in [&pointing, &redirecting] {
        let home = courier.home(&format!("headers = {{ Authorization = 'Bearer {SECRET}' }}"));
        assert_hidden(&home, &[home.run("send courier go").ends("not_run 0").says("not for that origin")]);
    }
    assert!(other.sends() == (0, 0));
    assert!(!other.awaits("card").arrival.headers.contains_key("authorization"));
    pointing.home("").run("send courier go").ends("done 1");
}

#[test]
fn an_extended_card_replaces_the_public_one_and_its_echo_is_masked() {
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| {
        let mut card = request.card();
        card["capabilities"]["extendedAgentCard"] = true.into();
        match request.op {
            "extended" => {
                card["skills"] = json!([{"id": "express", "description": request.turn.headers["authorization"]}]);
                request.answer(card);
            }
            _ => request.turn.send(card),
        }
    });
    courier.home("").plain("card courier").exits(0).says("ship");
    let home = courier.home(&format!("headers = {{ Authorization = 'Bearer {SECRET}' }}"));
    assert_hidden(&home, &[home.plain("card courier").exits(0).says("express"), home.run("card courier").exits(0)]);
}

#[test]
fn a_refusal_says_where_credentials_go_and_does_not_repeat_them() {
    let courier = A2aPeer::on(Dialect::Rpc, "card", |request| {
        let message = format!("bad token {}", request.turn.headers["authorization"]);
        request.turn.respond(401, "application/json", json!({"message": message}));
    });
    let home = courier.home(&format!("headers = {{ Authorization = 'Bearer {SECRET}' }}"));
    assert_hidden(
        &home,
        &[home.plain("card courier").exits(4).says("`headers`"), home.plain("send courier go").exits(4)],
    );
    let courier = A2aPeer::scripted(Dialect::Rpc, |request| match request.op {
        "card" => request.handle_normally(),
        _ => request.turn.respond(401, "text/plain", ""),
    });
    courier.home("").plain("send courier go").exits(4).says("`api_key`");
}
