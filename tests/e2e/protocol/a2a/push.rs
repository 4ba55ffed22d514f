//! Push notifications: who may deliver one, and what it can change.

use std::io::{Read, Write};
use std::net::TcpStream;

use jsonwebtoken::{Algorithm, Header};
use serde_json::{Value, json};

use super::signed_cards::Signer;
use crate::secrets::hashing::{CANARY, HASH, assert_clean};
use crate::support::{A2aPeer, Dialect, eventually, output};

/// An agent that starts a task, loses its reply, and lists nothing.
fn pushing(gives_tasks: bool) -> A2aPeer {
    A2aPeer::scripted(Dialect::Rpc, move |request| match request.op {
        "card" => {
            let mut card = request.card();
            card["capabilities"] = json!({"pushNotifications": true});
            request.turn.send(card);
        }
        "send" => {
            request.start();
            request.hang_up();
        }
        "list" => request.answer(json!({})),
        "get" if !gives_tasks => request.refuse(-32603, "down"),
        _ => request.handle_normally(),
    })
}

struct Webhook(Value);

impl Webhook {
    fn of(courier: &A2aPeer) -> Webhook {
        let hook = courier.awaits("send").params["configuration"]["taskPushNotificationConfig"].clone();
        eventually("the task", || courier.task("t1"));
        Webhook(hook)
    }

    fn secret(&self) -> String {
        format!("x-a2a-notification-token: {}", self.0["token"].as_str().unwrap())
    }

    fn post(&self, headers: &str, length: usize, body: &str) -> u16 {
        let (address, path) = self.0["url"].as_str().unwrap().strip_prefix("http://").unwrap().split_once('/').unwrap();
        let mut socket = TcpStream::connect(address).unwrap();
        let mut reply = [0; 12];
        write!(socket, "POST /{path} HTTP/1.1\r\nhost: a\r\n{headers}\r\ncontent-length: {length}\r\n\r\n{body}")
            .unwrap();
        // The last notification may end the command before it is acknowledged.
        socket.read_exact(&mut reply).map_or(0, |()| str::from_utf8(&reply[9..]).unwrap().parse().unwrap())
    }

    fn push(&self, headers: &str, event: &Value) -> u16 {
        self.post(headers, event.to_string().len(), &event.to_string())
    }
}

fn status(task: &str, state: &str) -> Value {
    json!({"statusUpdate": {"taskId": task, "status": {"state": format!("TASK_STATE_{state}")}}})
}

const LONG_WAIT: &str = "settle = '1h'\npush = {}";

#[test]
fn a_push_names_a_lost_task_and_duplicates_or_late_pushes_change_nothing() {
    let courier = pushing(true);
    let home = courier.home(LONG_WAIT);
    let send = home.spawn("send courier go");
    let hook = Webhook::of(&courier);
    assert!(hook.0["url"].as_str().unwrap().starts_with("http://127.0.0.1:"));
    let chunk = courier.chunk("t1", "one ");
    for event in [&chunk, &chunk, &status("t1", "INPUT_REQUIRED"), &status("t1", "WORKING")] {
        assert_eq!(hook.push(&hook.secret(), event), 200);
    }
    courier.awaits("get");
    assert_eq!(home.verdicts(""), ["running 1"]);
    courier.set("t1", "completed");
    let bearer = format!("authorization: Bearer {}", hook.0["authentication"]["credentials"].as_str().unwrap());
    hook.push(&bearer, &status("t1", "COMPLETED"));
    assert_eq!((output(&send.wait().ends("done 1").call()).as_str(), courier.sends()), ("one ", (1, 1)));
    assert!(!home.recorded().contains(hook.0["token"].as_str().unwrap()));
}

#[test]
fn a_pushed_end_counts_where_the_task_cannot_be_fetched() {
    let courier = pushing(false);
    let home = courier.home(LONG_WAIT);
    let send = home.spawn("send courier go");
    let hook = Webhook::of(&courier);
    hook.push(&hook.secret(), &status("t1", "FAILED"));
    send.wait().ends("failed 1");
}

#[test]
fn an_unauthenticated_or_an_oversized_push_is_refused_and_recorded_and_alters_nothing() {
    let courier = pushing(true);
    let home = courier.home(LONG_WAIT);
    let _send = home.spawn("send courier go");
    let hook = Webhook::of(&courier);
    let end = status("t1", "COMPLETED");
    assert_eq!([hook.push("x: y", &end), hook.push(&(hook.secret() + "0"), &end)], [401, 401]);
    assert_eq!([hook.post(&hook.secret(), 9 << 20, ""), hook.post(&hook.secret(), 2, "{}")], [413, 400]);
    assert_eq!(home.verdicts(""), ["running 0-1"]);
    assert_eq!(
        [hook.push(&hook.secret(), &status("t1", "WORKING")), hook.push(&hook.secret(), &status("t2", "COMPLETED"))],
        [200, 403]
    );
    let call = &home.calls("")[0];
    assert_eq!((&call["state"], call["tasks"].as_array().unwrap().len()), (&json!("running"), 1));
    assert_eq!(home.recorded().matches("a push notification was refused").count(), 5);
}

#[test]
fn a_jwt_has_to_have_the_right_key_issuer_audience_and_expiry() {
    let courier = pushing(true);
    let signer = Signer::new();
    let keys = signer.publish();
    let home = courier.home(&format!(
        "settle = '1h'\npush.jwt = {{ issuer = 'courier', audience = 'us', keys = ['{}'] }}",
        keys.target()
    ));
    let _send = home.spawn("send courier go");
    let hook = Webhook::of(&courier);
    let push = |signer: &Signer, claims: Value| {
        let token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &signer.key).unwrap();
        hook.push(&format!("{}\r\nauthorization: Bearer {token}", hook.secret()), &status("t1", "WORKING"))
    };
    let claims = |issuer: &str, audience: &str, expiry: u64| json!({"iss": issuer, "aud": audience, "exp": expiry});
    let later = jsonwebtoken::get_current_timestamp() + 600;
    assert_eq!(hook.push(&hook.secret(), &status("t1", "WORKING")), 401);
    assert_eq!(push(&Signer::new(), claims("courier", "us", later)), 401);
    for wrong in [
        claims("other", "us", later),
        claims("courier", "them", later),
        claims("courier", "us", 1),
        json!({"iss": "courier", "aud": "us"}),
    ] {
        assert_eq!(push(&signer, wrong), 401);
    }
    assert_eq!(home.verdicts(""), ["running 0-1"]);
    assert_eq!((push(&signer, claims("courier", "us", later)), keys.arrivals().len()), (200, 1));
}

#[test]
fn a_public_url_is_registered_and_an_agent_without_pushes_is_polled() {
    let courier = pushing(true);
    let home = courier.home("push = { listen = '0', url = 'https://hooks.example/indoubt/' }");
    let _send = home.spawn("send courier go");
    let hook = Webhook::of(&courier);
    assert!(hook.0["url"].as_str().unwrap().starts_with("https://hooks.example/indoubt/"));
    courier.home("push = { url = 'https://hooks.example' }").run("send courier go").exits(2).says("needs the `listen`");

    let courier = A2aPeer::standard(Dialect::Rpc);
    courier.home("push = {}").run("send courier go").says("its card offers none").ends("done 1");
    assert!(!courier.awaits("send").arrival.text.contains("token"));
}

#[test]
fn a_push_for_a_withheld_send_counts_and_is_withheld() {
    let courier = pushing(false);
    let home = courier.home(&format!("{LONG_WAIT}\n{HASH}"));
    let send = home.spawn("send courier go");
    let hook = Webhook::of(&courier);
    let mut end = status("t1", "FAILED");
    end["statusUpdate"]["status"]["message"] = json!({"role": "ROLE_AGENT", "parts": [{"text": CANARY}]});
    assert_eq!(hook.push("x: y", &end), 401);
    hook.push(&hook.secret(), &end);
    send.wait().ends("failed 1");
    assert_eq!(home.verdicts(""), ["failed 1"]);
    assert_clean(&home);
}
