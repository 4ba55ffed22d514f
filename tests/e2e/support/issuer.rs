//! An authorization server that checks what a real one would, and a browser whose user agrees to everything.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::{Position, Url};

use super::{Generation, Server, Transport, Turn};

/// Every code, token and secret has this in it.
pub const MARK: &str = "Hunter2";

type Form = BTreeMap<String, String>;

#[derive(Default)]
pub struct IssuerState {
    /// The parameters of each visit to its login page, and of each request for a token.
    pub visits: Vec<Form>,
    pub requests: Vec<Form>,
    pub registrations: usize,
    /// The scope of each token that is valid.
    pub access: Form,
    pub refresh: Form,
    /// How long a new token lives, if not an hour.
    pub life: Option<u64>,
    /// Fields that replace those of its metadata.
    pub metadata: Value,
}

#[derive(Clone)]
pub struct Issuer {
    server: Arc<Server>,
    state: Arc<Mutex<IssuerState>>,
}

impl Issuer {
    /// It knows the client `known`, whose secret is `Hunter2-known`, and any that registers.
    pub fn new() -> Issuer {
        let state = Arc::new(Mutex::new(IssuerState::default()));
        let shared = state.clone();
        let server =
            Server::scripted(Transport::Http, Generation::Legacy, move |turn| shared.lock().unwrap().serve(turn));
        Issuer { server: Arc::new(server), state }
    }

    pub fn url(&self) -> String {
        self.server.target().trim_end_matches("/mcp").to_owned()
    }

    pub fn state(&self) -> MutexGuard<'_, IssuerState> {
        self.state.lock().unwrap()
    }

    /// The grant type of each request for a token.
    pub fn grants(&self) -> Vec<String> {
        self.state().requests.iter().map(|form| form["grant_type"].clone()).collect()
    }

    pub fn was_contacted(&self) -> bool {
        !self.server.arrivals().is_empty()
    }

    /// Whether a request to a server has a token with this scope. If not, it has been answered.
    pub fn admits(&self, turn: &Turn, scope: &str) -> bool {
        let origin = format!("http://{}", turn.headers["host"]);
        let token = turn.headers.get("authorization").and_then(|header| header.strip_prefix("Bearer "));
        let granted = token.and_then(|token| self.state().access.get(token).cloned());
        let challenge = format!(r#"www-authenticate: Bearer resource_metadata="{origin}/about", scope="{scope}""#);
        if turn.request_line.starts_with("GET /about") {
            turn.send(json!({"resource": origin, "authorization_servers": [self.url()]}));
            return false;
        }
        match granted {
            Some(granted) if granted.split(' ').any(|granted| granted == scope) => return true,
            Some(_) => turn.head(403, &[&format!(r#"{challenge}, error="insufficient_scope""#)]).hang_up(),
            None => turn.head(401, &[&challenge]).write(format!("{token:?} is no good")).hang_up(),
        }
        false
    }

    /// A standard server where `charge` needs this scope, and everything else `read`.
    pub fn shop(&self, generation: Generation, scope: &'static str) -> Server {
        let issuer = self.clone();
        Server::scripted(Transport::Http, generation, move |turn| {
            if issuer.admits(turn, if turn.name() == "charge" { scope } else { "read" }) {
                turn.handle_normally();
            }
        })
    }
}

impl IssuerState {
    fn serve(&mut self, turn: &Turn) {
        let origin = format!("http://{}", turn.headers["host"]);
        let target = turn.request_line.split(' ').nth(1).unwrap();
        match target.split_once('?').unwrap_or((target, "")) {
            ("/.well-known/oauth-authorization-server", _) => {
                let mut metadata = json!({"issuer": origin, "code_challenge_methods_supported": ["S256"],
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"), "registration_endpoint": format!("{origin}/register")});
                if let Some(overrides) = self.metadata.as_object() {
                    for (name, value) in overrides {
                        metadata[name] = value.clone();
                    }
                }
                turn.send(metadata);
            }
            ("/register", _) => {
                self.registrations += 1;
                let secret = format!("{MARK}-new");
                let redirects = &turn.json["redirect_uris"];
                turn.send(json!({"client_id": "new", "client_secret": secret, "redirect_uris": redirects}));
            }
            ("/authorize", query) => {
                let visit = form(query);
                let code = format!("{MARK}-code-{}", self.visits.len());
                let back = [("code", &code), ("state", &visit["state"]), ("iss", &origin)];
                let back = Url::parse_with_params(&visit["redirect_uri"], back).unwrap();
                self.visits.push(visit);
                turn.head(302, &[&format!("location: {back}")]).hang_up();
            }
            ("/token", _) => self.issue(turn),
            _ => turn.respond(404, "text/plain", ""),
        }
    }

    fn issue(&mut self, turn: &Turn) {
        let request = form(&turn.text);
        self.requests.push(request.clone());
        let basic = turn.headers.get("authorization").and_then(|header| BASE64_STANDARD.decode(&header[6..]).ok());
        let basic = String::from_utf8(basic.unwrap_or_default()).unwrap();
        if basic.split_once(':').is_none_or(|(id, secret)| secret != format!("{MARK}-{id}")) {
            let error = json!({"error": "invalid_client", "error_description": format!("\x1b[2Jwho is {basic}?")});
            return turn.respond(401, "application/json", error);
        }
        let scope = match request["grant_type"].as_str() {
            "client_credentials" => Some(request.get("scope").cloned().unwrap_or_default()),
            "refresh_token" => self.refresh.remove(&request["refresh_token"]),
            _ => {
                let visit = request["code"].rsplit('-').next().and_then(|n| self.visits.get(n.parse::<usize>().ok()?));
                let proof = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&request["code_verifier"]));
                visit
                    .filter(|visit| visit["code_challenge"] == proof)
                    .map(|visit| visit.get("scope").cloned().unwrap_or_default())
            }
        };
        let Some(scope) = scope else {
            return turn.respond(400, "application/json", json!({"error": "invalid_grant"}));
        };
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{MARK}-{kind}-{}", self.requests.len()));
        self.access.insert(access.clone(), scope.clone());
        self.refresh.insert(refresh.clone(), scope.clone());
        turn.send(json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "scope": scope,
            "expires_in": self.life.take().unwrap_or(3600), "extra": {"ratio": 0.5}}));
    }
}

fn form(text: &str) -> Form {
    url::form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

/// Fetches a page, and returns where it redirects to, or else its status.
pub fn browse(url: &str) -> String {
    let url = Url::parse(url).unwrap();
    let host = &url[Position::BeforeHost..Position::AfterPort];
    let target = &url[Position::BeforePath..];
    let mut socket = TcpStream::connect(host).unwrap();
    let mut response = String::new();
    socket.write_all(format!("GET {target} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n").as_bytes()).unwrap();
    socket.read_to_string(&mut response).unwrap();
    response.lines().find_map(|line| line.strip_prefix("location: ")).unwrap_or(&response[9..12]).to_owned()
}
