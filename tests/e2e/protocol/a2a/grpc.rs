//! A2A over gRPC, against a scripted HTTP/2 server: what each status proves, and what a broken response does.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use a2a_pb::protojson as pb;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use hyper::{HeaderMap, Response};
use prost::Message;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::secrets::hashing::{CANARY, HASH, assert_clean};
use crate::support::{Generation, Home, Issuer, MARK, Server, Transport, output};

/// A request as it arrived, and the way to answer it.
struct Rpc {
    method: String,
    respond: SendResponse<Bytes>,
    stream: Option<SendStream<Bytes>>,
}

impl Rpc {
    fn is_send(&self) -> bool {
        self.method.starts_with("Send")
    }

    fn write(&mut self, bytes: &[u8]) -> &mut Rpc {
        let head = Response::builder().header("content-type", "application/grpc").body(()).unwrap();
        self.stream = self.stream.take().or_else(|| self.respond.send_response(head, false).ok());
        if let Some(stream) = &mut self.stream {
            _ = stream.send_data(bytes.to_vec().into(), false);
        }
        self
    }

    fn say<T: Message + DeserializeOwned>(&mut self, json: Value) -> &mut Rpc {
        self.write(&framed::<T>(json))
    }

    fn end(&mut self, code: u32, message: &str) {
        let mut headers = HeaderMap::new();
        headers.insert("grpc-status", code.into());
        headers.insert("grpc-message", message.parse().unwrap());
        match &mut self.stream {
            Some(stream) => _ = stream.send_trailers(headers),
            None => {
                let mut head = Response::builder().header("content-type", "application/grpc").body(()).unwrap();
                head.headers_mut().extend(headers);
                _ = self.respond.send_response(head, true);
            }
        }
    }

    /// Answers as an agent would whose list is empty, and whose one task is done.
    fn handle_normally(&mut self) {
        match self.method.as_str() {
            "ListTasks" => self.write(&[0; 5]),
            "GetTask" => self.say::<pb::Task>(task("COMPLETED")),
            _ => self.say::<pb::StreamResponse>(json!({"task": task("COMPLETED")})),
        }
        .end(0, "");
    }
}

fn framed<T: Message + DeserializeOwned>(json: Value) -> Vec<u8> {
    let message = serde_json::from_value::<T>(json).unwrap().encode_to_vec();
    [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat()
}

fn task(state: &str) -> Value {
    let artifacts = Vec::from_iter((state == "COMPLETED").then(|| json!({"parts": [{"text": "shipped"}]})));
    json!({"id": "t1", "status": {"state": format!("TASK_STATE_{state}")}, "artifacts": artifacts})
}

struct A2aPeer {
    cards: Server,
    port: u16,
    /// The method of each request whose body came.
    methods: Arc<Mutex<Vec<String>>>,
    _stop: tokio::sync::oneshot::Sender<()>,
}

impl A2aPeer {
    fn scripted(script: impl Fn(&mut Rpc) + Send + Sync + 'static) -> A2aPeer {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let methods = Arc::<Mutex<Vec<String>>>::default();
        let (_stop, stopped) = tokio::sync::oneshot::channel();
        let seen = methods.clone();
        let script = Arc::new(move |mut rpc: Rpc| {
            seen.lock().unwrap().push(rpc.method.clone());
            script(&mut rpc);
        });
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((socket, _)) = listener.accept().await {
                let script = script.clone();
                tokio::spawn(async move {
                    let Ok(mut connection) = h2::server::handshake(socket).await else { return };
                    while let Some(Ok((mut request, respond))) = connection.accept().await {
                        let script = script.clone();
                        tokio::spawn(async move {
                            while request.body_mut().data().await.is_some_and(|data| data.is_ok()) {}
                            let method = request.uri().path().strip_prefix("/lf.a2a.v1.A2AService/").unwrap().into();
                            script(Rpc { method, respond, stream: None });
                        });
                    }
                });
            }
        };
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.spawn(serve);
            _ = runtime.block_on(stopped);
        });
        let grpc = json!({"url": format!("127.0.0.1:{port}"), "protocolBinding": "GRPC", "protocolVersion": "1.0"});
        let rpc = json!({"url": "/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
        let card = json!({"name": "courier", "supportedInterfaces": [grpc, rpc], "capabilities": {"streaming": true}});
        A2aPeer {
            cards: Server::scripted(Transport::Http, Generation::Modern, move |turn| turn.send(&card)),
            port,
            methods,
            _stop,
        }
    }

    fn on_send(script: impl Fn(&mut Rpc) + Send + Sync + 'static) -> A2aPeer {
        A2aPeer::scripted(move |rpc| if rpc.is_send() { script(rpc) } else { rpc.handle_normally() })
    }

    fn home(&self, rules: &str) -> Home {
        Home::with(&self.cards, &format!("protocol = 'a2a'\n{rules}"))
    }

    /// A home whose peer names the origin of the service, and not only that of the card.
    fn trusted(&self, rules: &str) -> Home {
        let home = Home::empty();
        let url = format!("http://127.0.0.1:{}", self.port);
        let card = self.cards.target();
        home.configure(&format!("[peers.shop]\nprotocol = 'a2a'\nurl = '{url}'\ncard = '{card}'\n{rules}"));
        home
    }

    fn sends(&self) -> usize {
        self.methods.lock().unwrap().iter().filter(|method| method.starts_with("Send")).count()
    }
}

#[test]
fn only_a_refusal_before_dispatch_proves_that_no_task_started() {
    std::thread::scope(|scope| {
        for code in (1..=16).chain([99]) {
            scope.spawn(move || {
                let courier = A2aPeer::on_send(move |rpc| rpc.end(code, "no%20way"));
                let verdict = match code {
                    // 8 is the request to retry that HTTP makes with 429.
                    3 | 5 | 8 | 9 | 12 => "failed 0-1",
                    _ => "in_doubt 0-1",
                };
                courier.home("").run("send shop go").ends(verdict).says("(no way)");
                assert_eq!(courier.sends(), 1, "{code}");
                if matches!(code, 7 | 12 | 16) {
                    let closed = A2aPeer::scripted(move |rpc| rpc.end(code, "no%20way"));
                    closed.home("").run("send shop go").ends("not_run 0").says("to a read as well");
                }
            });
        }
    });
}

#[test]
fn unimplemented_is_a_refusal_if_a_read_fails_alike() {
    A2aPeer::scripted(|rpc| rpc.end(12, "")).home("").run("send shop go").ends("not_run 0").says("to a read as well");
}

#[test]
fn a_refusal_after_a_message_proves_nothing() {
    let courier = A2aPeer::on_send(|rpc| rpc.say::<pb::StreamResponse>(json!({"task": task("WORKING")})).end(7, ""));
    assert_eq!(output(&courier.home("").run("send shop go").ends("done 1").call()), "shipped");
    let courier = A2aPeer::on_send(|rpc| rpc.write(&[0, 0, 0, 0, 9, 1]).end(7, ""));
    courier.home("").run("send shop go").ends("in_doubt 0-1").says("ended within a message");
}

#[test]
fn only_the_engine_sends_again() {
    let courier = A2aPeer::on_send(|rpc| rpc.respond.send_reset(Reason::REFUSED_STREAM));
    let call = courier.home("").run("send shop go --attempts 2").ends("not_run 0").call();
    assert_eq!((call["attempts"].as_array().unwrap().len(), courier.sends()), (2, 2));
    let courier = A2aPeer::on_send(|rpc| rpc.respond.send_reset(Reason::INTERNAL_ERROR));
    courier.home("").run("send shop go").ends("in_doubt 0-1");
    assert_eq!(courier.sends(), 1);
}

#[test]
fn a_message_that_cannot_be_decoded_is_kept_as_it_came() {
    let cases: [(&[u8], &str); 3] = [
        (&[0, 0, 0, 0, 2, 0xff, 0xff], "not the protobuf message"),
        (&[1, 0, 0, 0, 1, 0xff], "not the protobuf message"),
        (&[0, 0xff, 0xff, 0xff, 0xff], "over the limit"),
    ];
    for (bytes, said) in cases.map(|(bytes, said)| (bytes.to_vec(), said)) {
        let kept = BASE64_STANDARD.encode(&bytes);
        let courier = A2aPeer::on_send(move |rpc| rpc.write(&bytes).end(0, ""));
        let home = courier.home("");
        home.run("send shop go").ends("in_doubt 0-1").says(said);
        assert!(home.recorded().contains(&kept), "{kept}");
        assert!(courier.sends() == 1, "{kept}");
    }
}

#[test]
fn a_list_that_is_not_one_whole_list_is_no_evidence() {
    let lists: [fn(&mut Rpc); 4] = [
        |rpc| rpc.write(&[0, 0, 0, 0, 2, 0x78, 1]).end(0, ""),
        |rpc| rpc.write(&[0; 10]).end(0, ""),
        |rpc| rpc.write(&[0; 5]).end(13, ""),
        |rpc| _ = rpc.write(&[0; 5]).stream.as_mut().unwrap().send_data(Bytes::new(), true),
    ];
    for list in lists {
        let courier = A2aPeer::scripted(move |rpc| if rpc.is_send() { rpc.end(14, "") } else { list(rpc) });
        courier.home("settle = '1ms'").run("send shop go").ends("in_doubt 0-1").says("the verification failed");
        assert_eq!(courier.sends(), 1);
    }
}

#[test]
fn messages_are_recorded_as_json_however_they_are_split() {
    let courier = A2aPeer::on_send(|rpc| {
        let events = ["WORKING", "COMPLETED"].map(|state| framed::<pb::StreamResponse>(json!({"task": task(state)})));
        for chunk in events.concat().chunks(7) {
            rpc.write(chunk);
        }
        rpc.end(0, "");
    });
    let home = courier.home("");
    assert_eq!(home.run("send shop 'go now' --budget 1h").ends("done 1").call()["binding"], "GRPC");
    for text in [r#""parts":[{"text":"go now"}]"#, r#""budgetMs":3"#, r#""grpc-timeout":"3"#, "TASK_STATE_WORKING"] {
        assert!(home.recorded().contains(text), "{text}");
    }
}

#[test]
fn what_protobuf_would_change_is_not_sent() {
    let courier = A2aPeer::on_send(Rpc::handle_normally);
    courier.home("").run("send shop go --data 9007199254740993").ends("not_run 0").says("has to be a string");
    assert_eq!(courier.sends(), 0);
}

#[test]
fn credentials_neither_follow_a_card_nor_reach_a_recording() {
    let courier = A2aPeer::scripted(|rpc| rpc.end(16, "bad%20Hunter2%2Dtoken"));
    let token = "headers = { Authorization = 'Bearer Hunter2-token' }";
    courier.home(token).plain("card shop").exits(0).says("A2A 1.0 over JSON-RPC");
    courier
        .home(&format!("{token}\nbinding = 'grpc'"))
        .run("send shop go")
        .ends("not_run 0")
        .says("not for that origin");
    assert_eq!(courier.sends(), 0);

    let home = courier.trusted(token);
    let run = home.run("send shop go").ends("not_run 0").says("gRPC UNAUTHENTICATED");
    assert!(!(home.recorded() + &run.stdout).contains("Hunter2"));
}

#[test]
fn a_token_that_is_refused_is_replaced() {
    let issuer = Issuer::new();
    let is_expired = AtomicBool::new(true);
    // The read that follows the send has the same token.
    let courier = A2aPeer::scripted(move |rpc| {
        let is_refused = if rpc.is_send() { is_expired.load(SeqCst) } else { is_expired.swap(false, SeqCst) };
        if is_refused { rpc.end(16, "") } else { rpc.handle_normally() }
    });
    let machine = "grant = 'client_credentials', client_id = 'known', client_secret = '${SECRET}'";
    let mut home = courier.trusted(&format!("oauth = {{ {machine}, token_url = '{}/token' }}", issuer.url()));
    home.export("SECRET", &format!("{MARK}-known"));
    home.run("send shop go").ends("done 1");
    assert_eq!((courier.sends(), issuer.grants().len()), (2, 2));
}

#[test]
fn a_service_that_cannot_be_reached_was_sent_nothing() {
    // It is bound and does not listen, so no other test can come to have its port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let grpc = json!({"url": closed.local_addr().unwrap().to_string(), "protocolBinding": "GRPC"});
    let cards = Server::scripted(Transport::Http, Generation::Modern, move |turn| {
        turn.send(json!({"supportedInterfaces": [grpc]}));
    });
    Home::with(&cards, "protocol = 'a2a'").run("send shop go --attempts 1").ends("not_run 0").says("cannot reach");
}

#[test]
fn a_withheld_send_keeps_its_verdict() {
    let done = |rpc: &mut Rpc| {
        let mut task = task("COMPLETED");
        task["artifacts"][0]["parts"][0]["text"] = CANARY.into();
        rpc.say::<pb::StreamResponse>(json!({"task": task})).end(0, "");
    };
    type Script = fn(&mut Rpc);
    let cases: [(Script, &str); 4] = [
        (done, "done 1"),
        (|rpc| rpc.end(7, CANARY), "not_run 0"),
        (|rpc| rpc.end(3, CANARY), "failed 0-1"),
        (|rpc| rpc.end(14, CANARY), "in_doubt 0-1"),
    ];
    for (script, verdict) in cases {
        let courier = if verdict == "not_run 0" { A2aPeer::scripted(script) } else { A2aPeer::on_send(script) };
        let home = courier.home(HASH);
        home.run(&format!("send shop {CANARY}")).ends(verdict);
        assert_eq!(home.verdicts(""), [verdict]);
        assert_clean(&home);
    }
}
