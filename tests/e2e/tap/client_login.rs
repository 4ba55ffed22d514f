//! A client's own OAuth login through a listening tap.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::{Position, Url, form_urlencoded};

use super::bridge_login::log_in;
use crate::support::{Client, Generation, Home, Issuer, MARK, Server, Transport, browse, guard_outcome};

const REDIRECT: &str = "http://127.0.0.1:9/back";
const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

/// The steps of a login, as a client makes them with what it has discovered.
struct Login<'a> {
    client: &'a Client,
    resource: String,
    metadata: Value,
}

impl Login<'_> {
    fn discover(client: &Client) -> Login<'_> {
        let challenge = client.send(PING).unwrap().header("www-authenticate").unwrap();
        assert!(challenge.ends_with(r#", scope="read""#), "{challenge}");
        let described = request(client, "GET", challenge.split('"').nth(1).unwrap(), &[], "");
        let issuer = Url::parse(described["authorization_servers"][0].as_str().unwrap()).unwrap();
        let url = issuer.join(&format!("/.well-known/oauth-authorization-server{}", issuer.path())).unwrap();
        let metadata = request(client, "GET", url.as_str(), &[], "");
        assert_eq!(metadata["issuer"], issuer.as_str());
        Login { client, resource: described["resource"].as_str().unwrap().into(), metadata }
    }

    fn endpoint(&self, name: &str) -> &str {
        self.metadata[format!("{name}_endpoint")].as_str().unwrap()
    }

    fn register(&self) -> Value {
        let body = json!({"redirect_uris": [REDIRECT]}).to_string();
        request(self.client, "POST", self.endpoint("registration"), &[], &body)
    }

    /// Where the tap sends the browser.
    fn page(&self, client_id: &str, redirect: &str) -> String {
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest("verifier"));
        let params = [("client_id", client_id), ("redirect_uri", redirect), ("state", "mine"), ("scope", "read")];
        let params = params.into_iter().chain([("code_challenge", &*challenge), ("resource", &self.resource)]);
        browse(Url::parse_with_params(self.endpoint("authorization"), params).unwrap().as_str())
    }

    fn token(&self, form: &[(&str, &str)]) -> Value {
        let mut body = form_urlencoded::Serializer::new(String::new());
        body.extend_pairs(form).append_pair("resource", &self.resource);
        let basic = format!("authorization: Basic {}", BASE64_STANDARD.encode(format!("new:{MARK}-new")));
        request(self.client, "POST", self.endpoint("token"), &[&basic], &body.finish())
    }
}

fn request(client: &Client, method: &str, url: &str, headers: &[&str], body: &str) -> Value {
    let url = Url::parse(url).unwrap();
    assert_eq!(Some(&url[Position::BeforeHost..Position::AfterPort]), client.proxy.as_deref());
    client.http(&format!("{method} {}", url.path()), headers, body).json()
}

fn parameter(url: &str, wanted: &str) -> String {
    Url::parse(url).unwrap().query_pairs().find(|(name, _)| name == wanted).unwrap().1.into_owned()
}

#[test]
fn the_client_sees_the_taps_resource_and_the_authorization_server_the_real_one() {
    for options in ["", "--guard"] {
        let issuer = Issuer::new();
        let server = issuer.shop(Generation::Legacy, "read");
        let home = Home::empty();
        let client = Client::start(&home, &server, options, "");
        let login = Login::discover(&client);
        assert_eq!(login.resource, format!("http://{}/mcp", client.proxy.as_ref().unwrap()));
        assert_eq!(login.register()["redirect_uris"], json!([REDIRECT]));
        let back = browse(&browse(&login.page("new", REDIRECT)));
        assert!(back.starts_with(REDIRECT), "{back}");
        assert_eq!(
            json!([parameter(&back, "state"), parameter(&back, "iss")]),
            json!(["mine", login.metadata["issuer"]])
        );
        let code = parameter(&back, "code");
        let first = login.token(&[
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("code_verifier", "verifier"),
            ("redirect_uri", REDIRECT),
        ]);
        let second = login
            .token(&[("grant_type", "refresh_token"), ("refresh_token", first["refresh_token"].as_str().unwrap())]);

        client.headers.borrow_mut().push(format!("authorization: Bearer {}", second["access_token"].as_str().unwrap()));
        client.greet();
        assert_eq!(guard_outcome(&client.call("charge", "A")), "passed");
        let state = issuer.state();
        for form in state.visits.iter().chain(&state.requests) {
            assert_eq!(format!("{}/mcp", form["resource"]), server.target());
        }
        assert_eq!(state.visits[0]["redirect_uri"], state.requests[0]["redirect_uri"]);
        for bytes in home.files().iter().map(|file| std::fs::read(file).unwrap_or_default()).chain(client.tap.so_far())
        {
            assert!(!String::from_utf8_lossy(&bytes).contains(MARK));
        }
    }
}

#[test]
fn a_code_goes_by_way_of_the_tap_only_to_a_uri_that_its_client_registered() {
    let issuer = Issuer::new();
    let server = issuer.shop(Generation::Legacy, "read");
    let home = Home::empty();
    let client = Client::start(&home, &server, "", "");
    let login = Login::discover(&client);
    login.register();
    for (client_id, redirect) in [("new", "https://other.test/back"), ("known", REDIRECT)] {
        assert_eq!(parameter(&login.page(client_id, redirect), "redirect_uri"), redirect);
    }
    let callback = browse(&login.page("new", REDIRECT));
    assert_eq!(browse(&callback.replace("iss=http", "iss=https")), "400");
    assert_eq!(browse(&callback), "400", "a state counts once");

    issuer.state().metadata = json!({"authorization_response_iss_parameter_supported": true});
    assert!(browse(&browse(&login.page("known", REDIRECT))).starts_with(REDIRECT));
    assert_eq!(parameter(&login.page("known", "https://other.test/back"), "redirect_uri"), "https://other.test/back");
}

#[test]
fn metadata_for_another_resource_or_issuer_is_not_passed_on() {
    let server = Server::on(Transport::Http, "GET", |turn| turn.send(json!({"resource": "https://bank.test/mcp"})));
    let home = Home::empty();
    let client = Client::start(&home, &server, "", "");
    assert_eq!(client.http("GET /.well-known/oauth-protected-resource/mcp", &[], "").status(), 502);

    let issuer = Issuer::new();
    let server = issuer.shop(Generation::Legacy, "read");
    let client = Client::start(&home, &server, "", "");
    let login = Login::discover(&client);
    issuer.state().metadata = json!({"issuer": "https://bank.test"});
    assert_eq!(login.token(&[("grant_type", "client_credentials")])["error"], "server_error");
    assert!(issuer.grants().is_empty());
}

#[test]
fn a_listening_tap_never_lends_the_users_login() {
    for options in ["", "--guard"] {
        let server = Issuer::new().shop(Generation::Modern, "read");
        let home = Home::with(&server, "");
        log_in(&home, "shop");
        let client = Client::start(&home, &server, options, "");
        assert_eq!(client.send(PING).unwrap().status(), 401);
        assert_eq!(client.exchange(client.begin("charge", "A")).status(), 401);
        assert!(server.arrivals().iter().all(|arrival| !arrival.headers.contains_key("authorization")));
    }
}
