//! The client's user settles the doubt that blocks a write, in the client's own prompt.

use serde_json::{Value, json};

use crate::support::{Client, Generation, Home, Server, Transport, Turn, VERIFY, guard_outcome};

const RAN: &str = "It ran";
const NOT_RUN: &str = "It did not run, send it";

/// A guarded client that offers forms, and whose charge of order A is in doubt.
struct Doubted {
    server: Server,
    home: Home,
    client: Client,
    call: String,
}

/// A blocked request, and the question that it has brought about.
struct Question {
    request: u64,
    params: Value,
    form: Value,
    /// The id of a legacy client's `elicitation/create`, or a modern client's `requestState`.
    id: Value,
}

fn fail_first_in_doubt(turn: &Turn) {
    if turn.nth == 1 { turn.commit().send(turn.error(-32603, "boom")) } else { turn.handle_normally() }
}

fn eliciting_client(home: &Home, server: &Server) -> Client {
    let client = Client::start(home, server, "--guard", "");
    client.capabilities.replace(json!({"elicitation": {}}));
    client.greet();
    client
}

fn charge() -> Value {
    json!({"name": "charge", "arguments": {"order": "A", "password": "correct-horse-battery"}})
}

fn reworded_charge() -> Value {
    json!({"name": "charge", "arguments": {"order": "A", "amount": 7}})
}

fn accept(choice: &str) -> Value {
    json!({"action": "accept", "content": {"outcome": choice}})
}

impl Doubted {
    fn new(transport: Transport, generation: Generation, rules: &str) -> Doubted {
        let server = Server::of(transport, generation, "charge", fail_first_in_doubt);
        let home = Home::ruled(rules);
        let client = eliciting_client(&home, &server);
        let first = client.answer(client.ask("tools/call", charge()));
        assert_eq!(guard_outcome(&first), "passed!", "a first attempt is not blocked");
        let call = home.await_call("state:in_doubt");
        Doubted { server, home, client, call }
    }

    fn in_each_setting(rules: &str) -> impl Iterator<Item = Doubted> {
        Transport::IN_EACH_GENERATION
            .into_iter()
            .map(|(transport, generation)| Doubted::new(transport, generation, rules))
    }

    fn is_modern(&self) -> bool {
        self.server.generation() == Generation::Modern
    }

    #[track_caller]
    fn provoke(&self, params: Value) -> Question {
        let request = self.client.ask("tools/call", params.clone());
        let (form, id) = if self.is_modern() {
            let result = self.client.answer(request)["result"].take();
            assert_eq!(result["resultType"], "input_required", "{result}");
            (result["inputRequests"]["outcome"]["params"].clone(), result["requestState"].clone())
        } else {
            let asked = self.client.await_message(|message| message["method"] == "elicitation/create");
            (asked["params"].clone(), asked["id"].clone())
        };
        Question { request, params, form, id }
    }

    /// Gives the question a result, and returns what the blocked call then gets.
    fn reply(&self, question: &Question, result: Value) -> Value {
        if !self.is_modern() {
            self.respond(question, "result", result);
            return self.client.answer(question.request);
        }
        let mut params = question.params.clone();
        params["requestState"] = question.id.clone();
        params["inputResponses"] = json!({"outcome": result});
        self.client.answer(self.client.ask("tools/call", params))
    }

    fn respond(&self, question: &Question, field: &str, value: Value) {
        let response = json!({"jsonrpc": "2.0", "id": question.id, field: value});
        if let Some(mut exchange) = self.client.send(&response.to_string()) {
            assert_eq!(exchange.status(), 202);
        }
    }

    fn retry(&self) -> String {
        guard_outcome(&self.client.answer(self.client.ask("tools/call", charge())))
    }

    fn await_withdrawal(&self, question: &Question) {
        self.client.await_message(|message| {
            message["method"] == "notifications/cancelled" && message["params"]["requestId"] == question.id
        });
    }

    #[track_caller]
    fn assert_server_got(&self, charges: usize) {
        assert_eq!(self.server.got("charge").len(), charges);
        for arrival in self.server.arrivals() {
            let json = arrival.json.to_string();
            assert!(!json.contains("indoubt-question") && !json.contains("outcome"), "{json}");
        }
    }

    #[track_caller]
    fn assert_still_in_doubt(&self) {
        assert_eq!(self.home.show(&self.call)["state"], "in_doubt");
        self.assert_server_got(1);
    }
}

#[test]
fn it_ran_gives_the_model_the_outcome_and_sends_nothing() {
    for doubted in Doubted::in_each_setting("") {
        let question = doubted.provoke(charge());
        let message = question.form["message"].as_str().unwrap();
        for part in [&doubted.call, "`charge` on `shop`", r#""order":"A""#, "[secret:", "run at 20", "boom"] {
            assert!(message.contains(part), "{part} in {message}");
        }
        assert!(!message.contains("horse"), "{message}");
        let field = &question.form["requestedSchema"]["properties"]["outcome"];
        assert_eq!((&field["enum"], &field["default"]), (&json!(["I don't know", RAN, NOT_RUN]), &Value::Null));
        doubted.assert_still_in_doubt();

        assert_eq!(guard_outcome(&doubted.reply(&question, accept(RAN))), "verified");
        doubted.assert_server_got(1);
        doubted.home.plain(&format!("show {}", doubted.call)).says("The agent's user says that it ran");
        assert!(doubted.home.recorded().contains(r#""ran":true,"by":"user""#));
    }
}

#[test]
fn did_not_run_sends_the_write_once() {
    for doubted in Doubted::in_each_setting("") {
        let question = doubted.provoke(charge());
        assert_eq!(doubted.retry(), "unknown!", "a second retry is not asked about as well");
        assert_eq!(guard_outcome(&doubted.reply(&question, accept(NOT_RUN))), "resent");
        if doubted.is_modern() {
            assert_eq!(guard_outcome(&doubted.reply(&question, accept(NOT_RUN))), "unknown!", "a round counts once");
        }
        doubted.assert_server_got(2);
        assert_eq!(doubted.home.show(&doubted.call)["runs"], json!({"min": 1, "max": 1}));
    }
}

#[test]
fn any_other_answer_leaves_the_block_and_is_not_asked_for_again() {
    let results = [
        json!({"action": "decline", "content": {"outcome": NOT_RUN}}),
        json!({"action": "cancel"}),
        json!({"action": "accept"}),
        json!({"action": "accept", "content": {}}),
        json!({"action": "accept", "content": {"outcome": [NOT_RUN]}}),
        accept("I don't know"),
        accept("yes"),
        json!(NOT_RUN),
    ];
    for (result, (transport, generation)) in results.into_iter().zip(Transport::IN_EACH_GENERATION.into_iter().cycle())
    {
        let doubted = Doubted::new(transport, generation, "");
        let blocked = doubted.reply(&doubted.provoke(charge()), result);
        let again = doubted.client.answer(doubted.client.ask("tools/call", charge()));
        assert_eq!([guard_outcome(&blocked), guard_outcome(&again)], ["unknown!"; 2]);
        assert_eq!(blocked["result"]["content"], again["result"]["content"]);
        doubted.assert_still_in_doubt();
    }
}

#[test]
fn an_error_leaves_the_block() {
    let doubted = Doubted::new(Transport::Stdio, Generation::Legacy, "");
    let question = doubted.provoke(charge());
    doubted.respond(&question, "error", json!({"code": -32601, "message": "Method not found"}));
    assert_eq!(guard_outcome(&doubted.client.answer(question.request)), "unknown!");
    doubted.assert_still_in_doubt();
}

#[test]
fn the_wait_reports_progress_and_ends_before_the_clients_timeout() {
    for transport in Transport::BOTH {
        let doubted = Doubted::new(transport, Generation::Legacy, "client_timeout = '3s'");
        let mut params = charge();
        params["_meta"]["progressToken"] = "p".into();
        let question = doubted.provoke(params);
        doubted.client.await_message(|message| message["params"]["progressToken"] == "p");
        doubted.await_withdrawal(&question);
        assert_eq!(guard_outcome(&doubted.reply(&question, accept(NOT_RUN))), "unknown!");
        assert_eq!(doubted.retry(), "unknown!");
        doubted.assert_still_in_doubt();
    }
}

#[test]
fn the_operator_who_settles_it_first_overrules_the_question() {
    for doubted in Doubted::in_each_setting("") {
        let question = doubted.provoke(charge());
        doubted.home.run(&format!("resolve {} --ran", doubted.call)).exits(0);
        if !doubted.is_modern() {
            doubted.await_withdrawal(&question);
        }
        assert_eq!(guard_outcome(&doubted.reply(&question, accept(NOT_RUN))), "verified");
        doubted.assert_server_got(1);
        assert!(!doubted.home.recorded().contains(r#""by":"user""#));
    }
}

#[test]
fn a_write_whose_caller_has_left_is_not_sent() {
    for transport in Transport::BOTH {
        let doubted = Doubted::new(transport, Generation::Legacy, "");
        let question = doubted.provoke(charge());
        doubted.client.give_up(question.request);
        doubted.respond(&question, "result", accept(NOT_RUN));
        doubted.client.call("refund", "B");
        doubted.assert_server_got(1);
    }
}

#[test]
fn only_the_client_that_was_asked_can_answer_and_only_for_the_blocked_request() {
    let doubted = Doubted::new(Transport::Http, Generation::Modern, "");
    let question = doubted.provoke(charge());
    let other = |params: Value, id: Value| Question { params, id, request: 0, form: Value::Null };
    let mut in_arguments = charge();
    in_arguments["arguments"]["requestState"] = question.id.clone();
    in_arguments["arguments"]["inputResponses"] = json!({"outcome": accept(NOT_RUN)});
    let mut answers = vec![
        doubted.client.answer(doubted.client.ask("tools/call", in_arguments)),
        doubted.reply(&other(charge(), json!("indoubt-question-0")), accept(NOT_RUN)),
        doubted.reply(&other(charge(), json!("anything")), accept(NOT_RUN)),
        doubted.reply(&other(reworded_charge(), question.id.clone()), accept(NOT_RUN)),
    ];
    doubted.client.headers.borrow_mut().push("authorization: Bearer another-users-token".into());
    answers.push(doubted.reply(&question, accept(NOT_RUN)));
    doubted.client.headers.borrow_mut().pop();
    assert_eq!(answers.iter().map(guard_outcome).collect::<Vec<String>>(), ["unknown!"; 5]);
    doubted.assert_still_in_doubt();
    assert_eq!(guard_outcome(&doubted.reply(&question, accept(RAN))), "verified");
}

#[test]
fn a_doubt_from_before_a_restart_is_settled_for_a_request_with_its_identity() {
    for (generation, choice, outcome, charges) in
        [(Generation::Legacy, NOT_RUN, "passed", 2), (Generation::Modern, RAN, "already_ran!", 1)]
    {
        let Doubted { server, home, client, call } = Doubted::new(Transport::Stdio, generation, "identity = ['order']");
        client.kill();
        let doubted = Doubted { client: eliciting_client(&home, &server), server, home, call };
        let question = doubted.provoke(reworded_charge());
        let message = question.form["message"].as_str().unwrap();
        assert!(message.contains(r#"Arguments of the repeat: {"order":"A","amount":7}"#), "{message}");
        assert_eq!(guard_outcome(&doubted.reply(&question, accept(choice))), outcome);
        doubted.assert_server_got(charges);
        assert_eq!(doubted.home.calls("state:in_doubt"), Vec::<Value>::new());
    }
}

#[test]
fn nobody_is_asked_about_a_challenge_or_about_what_a_verify_rule_settles() {
    let doubted = Doubted::new(Transport::Stdio, Generation::Modern, "");
    let challenge = doubted.client.answer(doubted.client.ask("tools/call", reworded_charge()));
    assert_eq!(guard_outcome(&challenge), "unknown!");

    let server = Server::of(Transport::Stdio, Generation::Modern, "charge", fail_first_in_doubt);
    let home = Home::ruled(&format!("[peers.shop.tools.charge]\n{VERIFY}"));
    assert_eq!(guard_outcome(&eliciting_client(&home, &server).call("charge", "A")), "verified");
}

#[test]
fn a_question_does_not_put_withheld_arguments_in_the_recording() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let doubted = Doubted::new(Transport::Stdio, generation, "record = 'hash'");
        let question = doubted.provoke(charge());
        assert!(question.form["message"].as_str().unwrap().contains(r#""order":"A""#), "{}", question.form);
        assert_eq!(guard_outcome(&doubted.reply(&question, accept(NOT_RUN))), "resent");
        let recorded = doubted.home.recorded();
        assert!(!recorded.contains("Arguments:") && !recorded.contains("horse"), "{recorded}");
    }
}
