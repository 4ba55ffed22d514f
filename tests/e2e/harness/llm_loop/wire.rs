//! Requests and replies: their shape, broken streams, errors, and what must not leak.

use std::process::Stdio;

use serde_json::{Value, json};

use super::{CHARGE_A, LOOKUP_A, assert_each_contains, end, lines};
use crate::support::{Api, BINARY, Home, Model, Server, Transport, eventually};

const KEY: &str = "sk-test-4f9a1c77e2b05d38";

#[test]
fn requests_have_the_shape_that_each_api_documents() {
    for api in Api::BOTH {
        let model = Model::scripted(api, |model_request| match model_request.nth {
            1 => model_request.play(&model_request.events("On it.", &[CHARGE_A])).hang_up(),
            _ => model_request.say("Done."),
        });
        let server = Server::standard(Transport::Stdio);
        let settings = "system = 'Be brief.'\nmax_tokens = 99\noptions.top_p = 1";
        let run = model.with(settings, &server, "").run("agent 'Charge A.' --yes").exits(0);

        let mut body = model.latest();
        let id = "call_1_0";
        let schema = json!({"type": "object", "properties": {"call": model.tools()[4].1["properties"]["call"]},
            "required": ["call"]});
        let verify = body["tools"].take()[4].take();
        let function = json!({"name": "shop__charge", "arguments": r#"{"order":"A"}"#});
        let openai = json!({"model": "tiny", "stream": true, "stream_options": {"include_usage": true},
            "max_completion_tokens": 99, "top_p": 1, "tools": null, "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Charge A."},
            {"role": "assistant", "content": "On it.", "tool_calls": [{"id": id, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": id, "content": "charged"}]});
        let tool_use = json!({"type": "tool_use", "id": id, "name": "shop__charge", "input": {"order": "A"}});
        let result = json!({"type": "tool_result", "tool_use_id": id, "content": "charged", "is_error": false});
        let anthropic = json!({"model": "tiny", "stream": true, "max_tokens": 99, "system": "Be brief.", "top_p": 1,
            "tools": null, "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Charge A."}]},
            {"role": "assistant", "content": [{"type": "text", "text": "On it."}, tool_use]},
            {"role": "user", "content": [result]}]});
        assert_eq!(body, api.pick(openai, anthropic));
        assert_eq!(*api.pick(&verify["function"]["parameters"], &verify["input_schema"]), schema);

        let rows = run.rows();
        let tokens = model.requests().iter().map(|request| request.text.len() / 4).sum::<usize>();
        assert_eq!(run.column("type"), ["turn", "tool", "turn", "end"]);
        assert_eq!(run.column("state"), ["done"; 4]);
        assert_eq!((&rows[1]["parent"], &rows[0]["parent"]), (&rows[0]["id"], &rows[3]["id"]));
        assert_eq!((&rows[0]["text"], &rows[1]["told"]), (&json!("On it."), &json!("charged")));
        assert_eq!(rows[3]["usage"], json!({"input_tokens": tokens, "output_tokens": 14}));
        assert_eq!(
            [&rows[3]["stop"], &rows[3]["turns"], &rows[3]["calls"]],
            [&json!("answered"), &json!(2), &json!(1)]
        );
    }
}

#[test]
fn text_is_printed_as_it_comes_and_alone_on_stdout() {
    for api in Api::BOTH {
        let model = Model::scripted(api, |request| {
            let events = request.events("first, später", &[]);
            let cut = events.iter().position(|event| event.contains("später")).unwrap();
            request.play(&events[..cut]).pause();
            for byte in events[cut..].concat().bytes() {
                request.write([byte]);
            }
            request.hang_up();
        });
        let home = model.alone("");
        let mut run = home.spawn_reading(BINARY, "agent -", Stdio::piped());
        run.feed("Say it.");
        run.close_input();
        eventually("the first words", || run.so_far()[0].starts_with(b"first,").then_some(()));
        model.release();
        assert_eq!(run.wait().exits(0).says("1 turn · 0 tool calls").stdout, "first, später\n");
        assert!(model.requests()[0].text.contains("Say it."));
    }
}

#[test]
fn a_reply_that_is_not_streamed_will_do() {
    for api in Api::BOTH {
        let model = Model::scripted(api, |request| {
            let call = json!({"function": {"name": "shop__charge", "arguments": {"order": "A"}}});
            let openai =
                json!({"choices": [{"message": {"content": null, "tool_calls": [call]}, "finish_reason": "stop"}]});
            let block = json!({"type": "tool_use", "id": "a", "name": "shop__charge", "input": {"order": "A"}});
            let anthropic = json!({"type": "message", "content": [block], "stop_reason": "tool_use"});
            if request.nth == 1 { request.send(request.api.pick(openai, anthropic)) } else { request.say("Done.") }
        });
        let server = Server::standard(Transport::Http);
        model.with("options.stream = false", &server, "").run("agent Go --yes").exits(0);
        assert_eq!((model.tool_results(), server.ran()), (vec!["charged".into()], 1));
        assert!(model.latest().get("stream_options").is_none());
    }
}

#[test]
fn a_broken_stream_is_asked_for_again_and_none_of_it_runs() {
    for (api, damage) in Api::BOTH.into_iter().flat_map(|api| (0..6).map(move |damage| (api, damage))) {
        let model = Model::scripted(api, move |request| {
            let events = request.events("Wait.", &[CHARGE_A]);
            // The arguments are whole here, and only the reply is not.
            let (most, rest) = events.split_at(events.len() - 3);
            match (request.nth, damage) {
                (1, 0) => request.hang_up(),
                (1, 1) => request.play(most).hang_up(),
                (1, 2) => request.play(most).write(&rest[0][..rest[0].len() / 2]).hang_up(),
                (1, 3) => request.play(most).write("data: {\"cho\n\n").write(rest.concat()).hang_up(),
                (1, 4) => request
                    .play(most)
                    .write(request.event(&request.error_body("api_error", "Internal error")))
                    .hang_up(),
                (1, _) => {
                    request.head(200, &["content-type: text/event-stream", "content-length: 99999"]);
                    request.write(most.concat()).hang_up();
                }
                (2, _) => request.call(&[LOOKUP_A]),
                _ => request.say("Done."),
            }
        });
        let server = Server::standard(Transport::Http);
        let home = model.with("", &server, "");
        home.plain("agent Go --yes").exits(0).says("The model is asked again");
        let requests = model.requests();
        assert_eq!((requests.len(), server.charges()), (3, (0, 0)), "{api:?} {damage}");
        assert!(requests[0].text == requests[1].text);
        assert!(!requests[2].text.contains("Wait."));
        assert!(home.calls("state:in_doubt").is_empty());
    }
}

#[test]
fn a_model_that_stays_silent_or_broken_fails_the_conversation() {
    for api in Api::BOTH {
        let model =
            Model::scripted(api, |request| _ = request.play(&request.events("Hello", &[])[..2]).await_disconnect());
        let home = model.alone("attempts = 2\ntimeout = '300ms'");
        let run = home.run("agent Go").exits(1).says("The model gave no reply in 2 attempts");
        assert_eq!((&end(&run)["stop"], model.requests().len()), (&json!("failed"), 2));
        home.run(&format!("check {}", home.recordings()[0].display())).exits(0);

        let model = Model::scripted(api, |request| request.respond(200, "text/html", "<h1>Welcome</h1>"));
        model.alone("").run("agent Go").exits(1).says("check `api` and `base_url`");
        assert_eq!(model.requests().len(), 1);
    }
}

#[test]
fn a_rate_limit_is_waited_out() {
    for api in Api::BOTH {
        let model = Model::scripted(api, |request| match request.nth {
            1 => request.refuse(429, &["retry-after: 1"], "rate_limit_error", "Reduce the length of the prompt"),
            _ => request.say("Done."),
        });
        let attempts = lines(&model.alone("").run("agent Go").exits(0), "turn")[0]["attempts"].take();
        let started = |number: usize| attempts[number]["started"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert!(started(1).duration_since(started(0)).as_millis() >= 990, "{attempts}");
        assert_eq!((&attempts[0]["end"], &attempts[1]["end"]), (&json!("refused"), &json!("answered")));
    }
}

#[test]
fn an_error_that_no_wait_will_cure_is_not_retried() {
    let cases: [(u16, &[&str], &str, &str); 7] = [
        (429, &[], "insufficient_quota", "HTTP 429"),
        (429, &["retry-after: 7200"], "rate_limit_error", "to try again in 2h"),
        (400, &[], "invalid_request_error", "(No.)"),
        (401, &[], "authentication_error", "Check `api_key_env`"),
        (402, &[], "billing_error", "HTTP 402"),
        (404, &[], "not_found_error", "Check `base_url` and `name`"),
        (500, &["x-should-retry: false"], "api_error", "HTTP 500"),
    ];
    for (api, (status, headers, kind, said)) in Api::BOTH.into_iter().flat_map(|api| cases.map(|case| (api, case))) {
        let model = Model::scripted(api, move |request| request.refuse(status, headers, kind, "No."));
        model.alone("").run("agent Go").exits(1).says(said);
        assert_eq!(model.requests().len(), 1, "{api:?} {kind}");
    }
}

#[test]
fn a_server_that_cannot_count_tokens_is_not_asked_to() {
    let model = Model::scripted(Api::OpenAi, |request| match request.json.get("stream_options") {
        Some(_) => request.refuse(400, &[], "invalid_request_error", "Unknown parameter: 'stream_options'."),
        None => request.say("Done."),
    });
    assert_eq!(model.alone("").plain("agent Go").exits(0).stdout, "Done.\n");
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn thinking_goes_back_as_it_came_until_the_server_refuses_it() {
    let thought = || json!({"type": "thinking", "thinking": "Hm.", "signature": "c2ln"});
    let model = Model::scripted(Api::Anthropic, move |model_request| {
        let block = json!({"type": "tool_use", "id": "a", "name": "shop__lookup", "input": {}});
        match model_request.nth {
            1 => {
                model_request
                    .send(json!({"type": "message", "content": [thought(), block], "stop_reason": "tool_use"}));
            }
            2 => model_request.refuse(400, &[], "invalid_request_error", "Invalid `signature` in `thinking` block"),
            _ => model_request.say("Done."),
        }
    });
    let server = Server::standard(Transport::Http);
    assert_eq!(model.with("", &server, "").plain("agent Go").exits(0).stdout, "Done.\n");
    let first: Vec<Value> =
        model.requests().iter().map(|request| request.json["messages"][1]["content"][0].clone()).collect();
    assert_eq!((&first[1], &first[2]["type"]), (&thought(), &json!("tool_use")));
    assert_eq!(server.got("lookup").len(), 1);
}

#[test]
fn the_key_goes_to_its_server_and_nowhere_else() {
    for api in Api::BOTH {
        let model = Model::scripted(api, |model_request| match model_request.nth {
            1 => model_request.call(&[LOOKUP_A]),
            _ => model_request.refuse(
                401,
                &[&format!("x-seen: {KEY}")],
                "invalid_api_key",
                &format!("Incorrect key: {KEY}"),
            ),
        });
        let server = Server::on(Transport::Http, "lookup", |turn| turn.send(turn.text(&format!("KEY={KEY}"))));
        let mut home = model.with("api_key_env = 'MODEL_KEY'", &server, "");
        home.run("agent Go").exits(2).says("MODEL_KEY");
        home.export("MODEL_KEY", KEY);
        let runs = [home.run(&format!("agent 'Use {KEY}'")), home.plain("agent Go")];

        let (name, value) = api.pick(("authorization", format!("Bearer {KEY}")), ("x-api-key", KEY.into()));
        for request in model.requests() {
            assert!(request.headers[name] == value);
            assert!(!request.text.contains(KEY));
        }
        assert!(!format!("{:?}", server.arrivals()).contains(KEY));
        for run in runs {
            assert!(!format!("{:?}", run.exits(1).says("Incorrect key")).contains(KEY));
        }
        for file in home.files() {
            assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(KEY), "{}", file.display());
        }
    }
}

#[test]
fn a_redirect_does_not_take_the_key_along() {
    let other = Server::standard(Transport::Http);
    let location = format!("location: {}", other.target());
    let model = Model::scripted(Api::Anthropic, move |request| request.head(307, &[&location]).hang_up());
    let mut home = model.alone("api_key_env = 'MODEL_KEY'");
    home.export("MODEL_KEY", KEY);
    home.run("agent Go").exits(1).says("Check `base_url`");
    assert!(other.arrivals().is_empty());
}

#[test]
fn no_escape_code_reaches_the_terminal() {
    const CONTROL_TEXT: &str = "\x1b]0;evil\x07\u{9b}2J\u{202e}\rx";
    for api in Api::BOTH {
        let model = Model::scripted(api, |request| {
            let arguments = json!({"order": CONTROL_TEXT}).to_string();
            let calls = [
                (CONTROL_TEXT, "{}"),
                ("shop__charge", CONTROL_TEXT),
                ("shop__charge", &arguments),
                ("indoubt__verify", &arguments),
            ];
            match request.nth % 3 {
                1 => request.play(&request.events(&format!("\tcode\n{CONTROL_TEXT}"), &calls)).hang_up(),
                2 => request.refuse(500, &[], "api_error", CONTROL_TEXT),
                _ => request.refuse(400, &[], "invalid_request_error", CONTROL_TEXT),
            }
        });
        let server = Server::on(Transport::Http, "charge", |turn| turn.send(turn.error(-32602, CONTROL_TEXT)));
        let mut home = model.with("", &server, "");
        // Without this, the codes would be stripped only because the output is no terminal.
        home.export("CLICOLOR_FORCE", "1");
        let plain = home.plain("agent Go --yes").exits(1);
        let json = home.run("agent Go --yes").exits(1);
        assert!(plain.stdout.starts_with("    code\n␛]0;evil"), "{plain:?}");
        let shown = lines(&json, "turn").into_iter().map(|turn| home.plain(&format!("show {}", turn["id"])));
        for run in shown.chain([plain, json, home.plain("calls --all")]) {
            let text = run.stdout + &run.stderr;
            assert!(!text.contains("\x1b]"), "{text:?}");
            assert!(!text.contains(['\x07', '\u{9b}', '\u{202e}', '\r']), "{text:?}");
        }
    }
}

#[test]
fn a_recording_holds_each_message_once_and_other_commands_can_read_it() {
    let model = Model::calling(Api::OpenAi, &[&[LOOKUP_A], &[LOOKUP_A]]);
    let server = Server::standard(Transport::Http);
    let home = model.with("system = 'Mind the till.'", &server, "");
    let turn = lines(&home.run("agent Go").exits(0), "turn").remove(0);
    let file = home.recordings().remove(0);
    assert_each_contains(&model.tool_results(), &["charges"; 2]);
    assert_eq!(home.recorded().matches("Mind the till.").count(), 1);

    let on_file = |line: &str| home.plain(&format!("{line} {}", file.display())).exits(0);
    home.plain(&format!("show {}", turn["id"])).exits(0).says("shop__lookup {");
    home.run(&format!("retry {}", turn["id"])).exits(2).says("--fork");
    on_file("export --format markdown").says("5 in all, 5 done\n");
    assert!(!on_file("export --format har").says("tools/call").stdout.contains("model/turn"));
    on_file("serve");
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn a_mistake_in_the_set_up_asks_nothing() {
    Home::empty().run("agent Go").exits(2).says("no model is configured");
    let model = Model::calling(Api::OpenAi, &[]);
    let cases = [
        ("", "agent ' '", "the prompt is empty"),
        ("", "agent Go --peer shop", "shop"),
        ("", "agent --fork nothing", "no file or session is named"),
        ("max_turn = 3", "agent Go", "`max_turns`"),
        ("max_turns = 0", "agent Go", "from 1 to 100000"),
        ("options.messages = []", "agent Go", "fills in `messages` itself"),
        ("max_tokens = 512\ncontext_tokens = 512", "agent Go", "less than `context_tokens`"),
        (&format!("api_key_env = '{KEY}'"), "agent Go", "and not a key"),
    ];
    for (settings, line, said) in cases {
        assert!(!model.alone(settings).run(line).exits(2).says(said).stderr.contains(KEY));
    }
    assert!(model.requests().is_empty());
}
