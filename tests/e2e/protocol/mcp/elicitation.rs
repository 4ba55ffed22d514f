//! A server's questions, in rounds and as requests of its own.

use serde_json::{Value, json};

use crate::support::{Api, Client, Generation, Home, Model, Server, Transport, Turn, VERIFY};

const CHARGE: &str = "call shop charge order=A-17";

pub fn form() -> Value {
    let fields = json!({"ok": {"type": "boolean"}, "depot": {"type": "string", "default": "Oslo"}});
    json!({"message": "Charge \u{1b}[2J it?", "requestedSchema": {"type": "object", "properties": fields, "required": ["ok"]}})
}

pub fn sampling() -> Value {
    let messages = json!([{"role": "user", "content": {"type": "text", "text": "Is A-17 fraud?"}}]);
    json!({"messages": messages, "systemPrompt": "Be brief.", "maxTokens": 9})
}

fn round(turn: &Turn, method: &str, params: Value) {
    let requests = json!({"go": {"method": method, "params": params}});
    turn.send(turn.result(json!({"resultType": "input_required", "requestState": "r1 é", "inputRequests": requests})));
}

/// Asks one question in the way of its generation, and then charges and answers with what it was told.
pub fn asking(transport: Transport, generation: Generation, method: &'static str, params: fn() -> Value) -> Server {
    Server::of(transport, generation, "charge", move |turn| {
        match (generation, &turn.json["params"]["inputResponses"]["go"]) {
            (Generation::Modern, Value::Null) => round(turn, method, params()),
            (Generation::Modern, answer) => turn.commit().send(turn.text(&answer.to_string())),
            (Generation::Legacy, _) => {
                let reply = turn.begin().asks("q1", method, params());
                turn.commit().emit(turn.text(&reply.get("result").unwrap_or(&reply["error"]).to_string()));
            }
        }
    })
}

fn told(call: &Value) -> Value {
    serde_json::from_str(call["result"]["content"][0]["text"].as_str().unwrap()).unwrap()
}

#[test]
fn flags_fill_in_a_form_within_one_attempt() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = asking(transport, generation, "elicitation/create", form);
        let call = Home::with(&server, "").run(&format!("{CHARGE} --answer ok=true")).ends("done 1").call();
        assert_eq!(told(&call), json!({"action": "accept", "content": {"ok": true, "depot": "Oslo"}}));
        assert_eq!(
            (call["attempts"].as_array().unwrap().len(), &call["questions"][0]["state"]),
            (1, &json!("answered"))
        );
        if let [first, second] = &server.got("charge")[..] {
            assert_eq!(second.json["params"]["requestState"], "r1 é");
            assert_eq!(
                (first.arguments(), &first.json["params"]["_meta"]["dev.indoubt/key"]),
                (second.arguments(), &call["key"])
            );
            assert_ne!(first.json["id"], second.json["id"]);
        }
    }
}

#[test]
fn a_url_needs_consent_and_a_form_can_be_declined() {
    let page = || json!({"mode": "url", "message": "Pay here", "url": "https://pay.example/a17"});
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = asking(transport, generation, "elicitation/create", page);
        let run = Home::with(&server, "").run(&format!("{CHARGE} --accept")).says("visit https://pay.example/a17");
        assert_eq!(told(&run.call()), json!({"action": "accept"}));
        let server = asking(transport, generation, "elicitation/create", form);
        assert_eq!(
            told(&Home::with(&server, "").run(&format!("{CHARGE} --decline")).call()),
            json!({"action": "decline"})
        );
    }
}

#[test]
fn a_round_that_nobody_answers_can_be_answered_later_and_only_once() {
    for transport in Transport::BOTH {
        let server = asking(transport, Generation::Modern, "elicitation/create", form);
        let home = Home::with(&server, "");
        let id = home.run(CHARGE).ends("needs_input 0-1").id();
        let story = home
            .plain(&format!("show {id}"))
            .says("depot (string, default \"Oslo\")")
            .says(&format!("indoubt answer {id}"));
        assert!(!story.stdout.contains('\u{1b}'));
        home.run(&format!("answer {id}")).exits(2).says("no terminal");
        home.run(&format!("answer {id} --answer depot=Bergen")).says("`ok` is required").ends("needs_input 0-1");
        home.run(&format!("answer {id} --answer ok=true --answer Depot=Bergen")).says("did you mean `depot`").exits(5);
        assert_eq!(server.got("charge").len(), 1);
        home.run(&format!("answer {id} --answer ok=true")).ends("done 1");
        home.run(&format!("answer {id} --answer ok=true")).exits(2).says("has no question");
        assert_eq!(server.charges(), (2, 1));
    }
}

#[test]
fn the_same_key_goes_on_with_the_open_question() {
    let server = asking(Transport::Http, Generation::Modern, "elicitation/create", form);
    let home = Home::with(&server, "");
    home.run(&format!("{CHARGE} --key k")).ends("needs_input 0-1");
    home.run(&format!("{CHARGE} --key k")).ends("needs_input 0-1");
    home.run(&format!("{CHARGE} --key k --answer ok=true")).ends("done 1");
    assert_eq!(server.charges(), (2, 1));
}

#[test]
fn a_question_that_is_given_up_on_leaves_a_doubt() {
    let server = asking(Transport::Http, Generation::Modern, "elicitation/create", form);
    let home = Home::with(&server, "");
    let id = home.run(CHARGE).id();
    home.run(&format!("cancel {id}")).exits(0);
    assert_eq!(home.verdicts(""), ["in_doubt 0-1"]);
    home.run(&format!("answer {id} --answer ok=true")).exits(2);
}

#[test]
fn a_servers_request_that_nobody_can_answer_cancels_the_call() {
    for transport in Transport::BOTH {
        let server = Server::on(transport, "charge", |turn| _ = turn.begin().asks("q1", "elicitation/create", form()));
        Home::with(&server, "contract = 'idempotent'").run(CHARGE).says("nobody to ask").ends("needs_input 0-1");
        server.awaits("notifications/cancelled");
        assert_eq!(server.got("charge").len(), 1);
    }
}

#[test]
fn a_lost_final_round_is_a_doubt_like_any_other() {
    let losing = || {
        Server::of(Transport::Http, Generation::Modern, "charge", |turn| {
            match turn.json["params"].get("inputResponses") {
                None => round(turn, "elicitation/create", form()),
                Some(_) => turn.commit().hang_up(),
            }
        })
    };
    for (rules, verdict) in [("", "in_doubt 0-1"), (VERIFY, "done 1")] {
        let server = losing();
        let home = Home::with(&server, rules);
        let id = home.run(&format!("{CHARGE} --answer ok=true")).ends(verdict).id();
        home.run(&format!("retry {id} --answer ok=true")).ends(verdict);
        assert_eq!(server.charges(), (2, 1));
    }
}

#[test]
fn waiting_for_a_person_uses_neither_budget_nor_timeout() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = asking(transport, generation, "elicitation/create", form);
        let home = Home::with(&server, "[peers.shop.tools.charge]\ntimeout = '1s'");
        let call = home.spawn_on_terminal(CHARGE);
        let id = home.await_call("state:needs_input");
        let left = home.show(&id)["budget"].clone();
        crate::support::eventually("a long wait", || {
            (home.show(&id)["waited_ms"].as_u64() > Some(1_200)).then_some(())
        });
        assert_eq!(home.show(&id)["budget"], left);
        home.run(&format!("answer {id} --answer ok=true")).ends("done 1");
        assert_eq!(call.wait(), 0);
    }
}

#[test]
fn roots_come_from_the_config_and_need_nobody() {
    for (transport, generation) in Transport::IN_EACH_GENERATION {
        let server = asking(transport, generation, "roots/list", || json!({}));
        let call = Home::with(&server, "roots = ['/srv/my shop/../books']").run(CHARGE).ends("done 1").call();
        assert_eq!(told(&call), json!({"roots": [{"uri": "file:///srv/books", "name": "books"}]}));
        assert!(server.arrivals().iter().any(|arrival| arrival.text.contains(r#""roots":{}"#)));
    }
    let server = Server::standard(Transport::Http);
    Home::with(&server, "").run(CHARGE).exits(0);
    assert!(server.awaits("initialize").json["params"]["capabilities"]["roots"].is_null());
    Home::with(&server, "roots = ['https://shop.example']").run(CHARGE).exits(2).says("neither a path nor");
}

#[test]
fn sampling_is_answered_by_hand_or_by_the_model_only_when_told() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let server = asking(Transport::Http, generation, "sampling/createMessage", sampling);
        let model = Model::scripted(Api::OpenAi, |request| request.say("No."));
        let by_hand = model.with("", &server, "").run(&format!("{CHARGE} --sample Maybe.")).call();
        assert_eq!((&told(&by_hand)["content"]["text"], model.requests().len()), (&json!("Maybe."), 0));

        let server = asking(Transport::Http, generation, "sampling/createMessage", sampling);
        let by_model = model.with("", &server, "").run(&format!("{CHARGE} --sample-model")).ends("done 1").call();
        assert_eq!(told(&by_model)["content"]["text"], "No.");
        let asked = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Is A-17 fraud?"}]);
        assert_eq!((&model.latest()["messages"], &model.latest()["max_completion_tokens"]), (&asked, &json!(9)));
    }
    let server = asking(Transport::Stdio, Generation::Legacy, "sampling/createMessage", sampling);
    assert_eq!(told(&Home::with(&server, "").run(&format!("{CHARGE} --decline")).call())["code"], -1);
}

#[test]
fn rounds_that_ask_nobody_anything_come_to_an_end() {
    let unfinished = |result: Value| {
        Server::of(Transport::Stdio, Generation::Modern, "charge", move |turn| turn.send(turn.result(result.clone())))
    };
    let server = unfinished(json!({"resultType": "input_required", "requestState": "again"}));
    Home::with(&server, "").run(CHARGE).says("round after round").ends("needs_input 0-1");
    assert_eq!(server.got("charge").len(), 33);
    let server = unfinished(json!({"resultType": "input_required", "inputRequests": {}}));
    Home::with(&server, "").run(&format!("{CHARGE} --accept")).says("asks for nothing").ends("needs_input 0-1");
    assert_eq!(server.got("charge").len(), 1);
}

#[test]
fn a_tapped_client_answers_its_own_questions_within_one_attempt() {
    for (transport, options) in
        [(Transport::Stdio, ""), (Transport::Stdio, "--guard"), (Transport::Http, ""), (Transport::Http, "--guard")]
    {
        let server = asking(transport, Generation::Legacy, "elicitation/create", form);
        let home = Home::empty();
        let client = Client::new(&home, &server, options);
        let request = client.begin("charge", "A-17");
        let id = home.await_call("state:needs_input");
        home.run(&format!("answer {id} --accept")).exits(2);
        let _posted = client.send(r#"{"jsonrpc":"2.0","id":"q1","result":{"action":"decline"}}"#);
        assert!(client.answer(request).to_string().contains("decline"));
        home.await_call("state:done tries:1");
    }
}
