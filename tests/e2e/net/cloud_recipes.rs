//! The recipes of the manual, each against a mock that wants what its cloud documents.

use nix::sys::signal::Signal;
use regex::Regex;
use serde_json::{Value, json};

use crate::support::{
    A2aPeer, Dialect, Generation, Home, Issuer, MARK, PeerRequest, Server, Transport, eventually, jwt, output, verdict,
};

const FOUNDRY: &str = "/api/projects/depot/agents/courier/endpoint/protocols/a2a";
const ARN: &str = "arn%3Aaws%3Abedrock-agentcore%3Aus-west-2%3A123456789012%3Aruntime%2Fcourier-Ab12Cd34Ef";
const ENGINE: &str = "/v1beta1/projects/depot/locations/us-central1/reasoningEngines/4711/a2a";
const SESSION: &str = "x-amzn-bedrock-agentcore-runtime-session-id";
const AWS: &str = r#"echo "{\"Version\": 1, \"AccessKeyId\": \"ASIAEXAMPLEKEY000$n\",
    \"SecretAccessKey\": \"Hunter2/ASIAEXAMPLEKEY000$n\", \"SessionToken\": \"Hunter2-session-$n\",
    \"Expiration\": \"${EXPIRATION:-2999-01-01T00:00:00+00:00}\"}""#;

/// A home with the manual's recipe for a peer, in which each origin is replaced by one on loopback.
fn recipe(peer: &str, origins: &[&str], more: &str) -> Home {
    let mut blocks = include_str!("../../../docs/reference/clouds.md").split("```");
    let block = blocks.find(|block| block.starts_with(&format!("toml\n[peers.{peer}]\n"))).unwrap();
    let origin = Regex::new(r#"url = "https?://[^/]+"#).unwrap();
    let mut origins = origins.iter();
    let block =
        origin.replace_all(&block[5..], |_: &regex::Captures<'_>| format!("url = \"{}", origins.next().unwrap()));
    let mut home = Home::empty();
    home.configure(&block.replacen('\n', &format!("\n{more}\n"), 1));
    let variables = format!(
        "FOUNDRY_PROJECT=depot FOUNDRY_AGENT=courier AZURE_CLIENT_ID=known AZURE_CLIENT_SECRET={MARK}-known \
         AZURE_TENANT_ID=tenant AWS_REGION=us-west-2 RUNTIME_ARN={ARN} ADK_AGENT=courier \
         GOOGLE_CLOUD_PROJECT=depot GOOGLE_CLOUD_LOCATION=us-central1 ENGINE_ID=4711"
    );
    for (name, value) in variables.split(' ').filter_map(|assignment| assignment.split_once('=')) {
        home.export(name, value);
    }
    home
}

/// Serves only below `base`, with its card at `card` below that. Returns whether the request is still to be answered.
fn route(request: &PeerRequest<'_>, base: &str, card: &str, edit: impl FnOnce(&mut Value)) -> bool {
    match request.turn.target().strip_prefix(base) {
        Some(rest) if rest == card => {
            let mut card = serde_json::from_str(&request.card().to_string().replace("/a2a", base)).unwrap();
            edit(&mut card);
            request.turn.send(card);
        }
        Some(_) if request.op != "card" => return true,
        _ => request.turn.respond(404, "text/plain", ""),
    }
    false
}

fn foundry(admits: impl Fn(&str) -> bool + Send + Sync + 'static) -> A2aPeer {
    A2aPeer::scripted(Dialect::Rpc, move |request| {
        if !request.turn.header("authorization").strip_prefix("Bearer ").is_some_and(&admits) {
            request.turn.respond(401, "text/plain", "");
        } else if route(request, FOUNDRY, "/agentCard/v1.0", |card| card["capabilities"] = json!({})) {
            request.handle_normally();
        }
    })
}

/// Each session is another machine, so a task or a context is known only in the one where it began.
fn agentcore(dialect: Dialect, send: impl Fn(&PeerRequest<'_>) + Send + Sync + 'static) -> A2aPeer {
    A2aPeer::scripted(dialect, move |request| {
        let params = &request.params;
        let session = request.turn.header(SESSION);
        let named =
            [&params["id"], &params["contextId"], &params["message"]["taskId"], &params["message"]["contextId"]];
        let is_named = |task: &&Value| named.contains(&&task["id"]) || named.contains(&&task["contextId"]);
        let began_in = |task: &Value| {
            let is_first = |key: &Value| *key == task["history"][0]["messageId"];
            request.got("send").into_iter().find(|send| is_first(&send.params["message"]["messageId"])).unwrap().arrival
        };
        let is_elsewhere =
            request.tasks().iter().filter(is_named).any(|task| began_in(task).header(SESSION) != session);
        let token = request.turn.signer().map(|key| format!("{MARK}-session-{}", &key[17..]));
        if token.as_deref() != Some(request.turn.header("x-amz-security-token")) || session.len() < 33 {
            request.turn.respond(403, "text/plain", "");
        } else if is_elsewhere {
            request.refuse(-32001, "Task not found");
        } else if route(request, &format!("/runtimes/{ARN}/invocations/"), ".well-known/agent-card.json", |_| ()) {
            if request.op == "send" { send(request) } else { request.handle_normally() }
        }
    })
}

fn agentcore_home(courier: &A2aPeer, more: &str) -> Home {
    let mut home = recipe("agentcore", &[&courier.url()], more);
    home.install("aws", AWS);
    home
}

#[test]
fn foundry_takes_a_users_token_from_az_for_the_card_and_the_send() {
    let token = jwt(json!({"tid": "t", "sub": "u-17", "scp": "user_impersonation", "aud": "https://ai.azure.com"}));
    let script = format!(r#"echo '{{"accessToken": "{token}", "expires_on": 32503680000, "tokenType": "Bearer"}}'"#);
    let courier = foundry(move |sent| sent == token);
    let mut home = recipe("foundry", &[&courier.url()], "");
    home.install("az", &script);
    let call = home.run("send foundry go").ends("done 1").call();
    assert_eq!((&call["identity"]["kind"], output(&call).as_str()), (&json!("user"), "shipped"));
    assert_eq!(home.runs_of("az"), ["account get-access-token --scope https://ai.azure.com/.default --output json"]);
    assert!(!home.recorded().contains(MARK));
}

#[test]
fn foundry_takes_an_applications_token_that_was_asked_for_by_scope_alone() {
    let issuer = Issuer::new();
    let checker = issuer.clone();
    let courier = foundry(move |sent| {
        checker.state().access.get(sent).is_some_and(|scope| scope == "https://ai.azure.com/.default")
    });
    // The mock issuer has its endpoint at `/token`, so the recipe's path becomes a query.
    let home = recipe("foundry-app", &[&courier.url(), &format!("{}/token?", issuer.url())], "");
    home.run("send foundry-app go").ends("done 1");
    assert_eq!(Vec::from_iter(issuer.state().requests[0].keys()), ["grant_type", "scope"]);
}

#[test]
fn agentcore_gets_signed_requests_and_each_new_send_has_its_own_session() {
    let courier = agentcore(Dialect::Old, |request| request.handle_normally());
    let home = agentcore_home(&courier, "");
    let call = home.run("send agentcore go").ends("done 1").call();
    home.run("send agentcore go").ends("done 1");
    let sessions = Vec::from_iter(courier.got("send").iter().map(|send| send.arrival.header(SESSION).to_owned()));
    assert_ne!(sessions[0], sessions[1]);
    assert_eq!(home.runs_of("aws"), ["configure export-credentials --format process"; 2]);
    let shown = home.plain(&format!("show {}", call["id"].as_str().unwrap())).says(&sessions[0]);
    shown.says("kind unknown: AWS key …0001").says("bedrock-agentcore in us-west-2");
    let recorded = home.recorded();
    assert!(recorded.contains(ARN));
    assert!(!["Signature=", "ASIAEX", MARK].iter().any(|secret| recorded.contains(secret)));
}

#[test]
fn agentcore_is_asked_in_the_session_of_the_send_after_a_crash() {
    for more in ["", "mint_context = false"] {
        let courier = agentcore(Dialect::Rpc, |request| _ = request.start());
        let home = agentcore_home(&courier, more);
        let sending = home.spawn("send agentcore go");
        eventually("the task", || courier.task("t1"));
        sending.signal(Signal::SIGKILL);
        sending.wait();
        assert_eq!(verdict(&home.run("cancel --orphans").exits(0).call()), "canceled 1");
        let sessions = ["send", "list", "cancel"].map(|op| courier.awaits(op).arrival.header(SESSION).to_owned());
        assert_eq!(sessions, [0; 3].map(|_| sessions[0].clone()));
    }
}

#[test]
fn agentcore_gets_a_later_message_in_the_session_of_its_task_or_context() {
    for more in ["", "mint_context = false"] {
        let courier = agentcore(Dialect::Old, |request| request.handle_normally());
        let home = agentcore_home(&courier, more);
        home.run("send agentcore input_required").ends("needs_input 1");
        home.run("send agentcore unrelated").ends("done 1");
        home.run("send agentcore back --task t1").ends("done 1");
        home.run("send agentcore again --task t1").ends("done 1");
        home.run(&format!("send agentcore more --context {}", courier.tasks()[0]["contextId"])).ends("done 1");
        let sends = courier.got("send");
        let is_first = sends.iter().map(|send| send.arrival.header(SESSION) == sends[0].arrival.header(SESSION));
        assert_eq!(Vec::from_iter(is_first), [true, false, true, true, true]);
    }
}

#[test]
fn agentcore_keys_that_expire_are_replaced_while_a_task_runs() {
    let courier = agentcore(Dialect::Old, |request| request.handle_normally());
    let mut home = agentcore_home(&courier, "streaming = false");
    home.export("EXPIRATION", "2001-01-01T00:00:00Z");
    let sending = home.spawn("send agentcore linger");
    let first = courier.awaits("send").arrival;
    eventually("new keys", || courier.got("get").into_iter().find(|get| get.arrival.signer() != first.signer()));
    courier.finish("t1");
    sending.wait().ends("done 1");
}

#[test]
fn agentcore_serves_tools_to_keys_from_the_environment() {
    for generation in [Generation::Legacy, Generation::Modern] {
        let server = Server::scripted(Transport::Http, generation, |turn| {
            if turn.signer().is_some() && turn.target() == format!("/runtimes/{ARN}/invocations?qualifier=DEFAULT") {
                turn.handle_normally();
            } else {
                turn.respond(403, "text/plain", "");
            }
        });
        let mut home = recipe("agentcore-tools", &[server.target().trim_end_matches("/mcp")], "");
        home.run("call agentcore-tools charge").ends("not_run 0").says("AWS_SECRET_ACCESS_KEY");
        assert!(server.arrivals().is_empty());
        home.export("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE");
        home.export("AWS_SECRET_ACCESS_KEY", "Hunter2/AKIDEXAMPLE");
        home.run("call agentcore-tools charge order=é").ends("done 1");
        assert!(server.arrivals().iter().all(|arrival| arrival.signer().is_some()));
        home.export("AWS_SECRET_ACCESS_KEY", "Hunter2/another");
        home.run("call agentcore-tools charge").ends("not_run 0").says("403");
        assert_eq!(server.ran(), 1);
    }
}

#[test]
fn adk_has_its_card_below_the_agents_path() {
    let courier = A2aPeer::scripted(Dialect::Old, |request| {
        if route(request, "/a2a/courier", "/.well-known/agent-card.json", |_| ()) {
            request.handle_normally();
        }
    });
    recipe("adk", &[&courier.url()], "").run("send adk go").ends("done 1");
}

#[test]
fn agent_engine_takes_an_opaque_token_from_gcloud() {
    let courier = A2aPeer::scripted(Dialect::Rest, |request| {
        let url = format!("http://{}{ENGINE}", request.turn.header("host"));
        let old = json!({"name": "Courier", "url": url, "preferredTransport": "HTTP+JSON", "protocolVersion": "0.3.0"});
        if request.turn.header("authorization") != "Bearer ya29.Hunter2" {
            request.turn.respond(401, "text/plain", "");
        } else if route(request, ENGINE, "/v1/card", |card| *card = old) {
            request.handle_normally();
        }
    });
    let mut home = recipe("engine", &[&courier.url()], "");
    home.install("gcloud", "echo 'Updates are available.' >&2; echo ya29.Hunter2");
    let call = home.run("send engine go").ends("done 1").call();
    assert_eq!([&call["identity"]["kind"], &call["identity"]["credential"]], ["unknown", "opaque"]);
    assert_eq!(courier.awaits("send").arrival.target(), format!("{ENGINE}/v1/message:send"));
    assert_eq!(home.runs_of("gcloud"), ["auth print-access-token"]);
}
