//! Reduces a request's credentials, or a peer's configuration, to the keyed hashes of a [`Caller`].

use std::cell::OnceCell;

use reqwest::header::{AUTHORIZATION, COOKIE, HeaderMap};
use url::Url;

use super::environment;
use crate::config::{Address, Endpoint, Home, Peer};
use crate::engine::{Caller, Digest};
use crate::net::oauth::{Claims, signing_scope};
use crate::runtime::recording::hashing::HashKey;
use crate::secrets::redact;
use crate::session::ambient;
use crate::session::state::environment_digest;

/// A header, cookie or parameter whose name contains one of these selects an account, though it may be no secret.
const ACCOUNT_WORDS: [&str; 13] = [
    "account",
    "client-id",
    "customer",
    "email",
    "identity",
    "login",
    "org",
    "principal",
    "project",
    "sid",
    "tenant",
    "user",
    "workspace",
];

/// A name and its value.
type Field = (String, Vec<u8>);

pub struct CallerHasher {
    home: Home,
    /// The key is not read or made until there is something to hash.
    hash_key: OnceCell<HashKey>,
    random_key: OnceCell<HashKey>,
}

/// The parts of a request that may tell callers apart.
#[derive(Default)]
struct Fields {
    credentials: Vec<Field>,
    context: Vec<Field>,
    /// The path, and the parameters that are not named like credentials.
    endpoint: Vec<Field>,
}

impl CallerHasher {
    pub fn new(home: &Home) -> CallerHasher {
        CallerHasher { home: home.clone(), hash_key: OnceCell::new(), random_key: OnceCell::new() }
    }

    /// While the data directory cannot hold a key, a random one is used, and every recorded caller is then unknown.
    fn hash_key(&self) -> &HashKey {
        if let Some(hash_key) = self.hash_key.get() {
            return hash_key;
        }
        match HashKey::load_or_create_in(&self.home, environment::KEY_FILE) {
            Ok(hash_key) => self.hash_key.get_or_init(|| hash_key),
            Err(_) => self.random_key.get_or_init(|| HashKey::new(uuid::Uuid::new_v4().as_bytes())),
        }
    }

    /// The caller of a tapped HTTP request in this MCP `session`.
    pub fn of_request(&self, url: &Url, headers: &HeaderMap, session: Option<&[u8]>) -> Caller {
        let fields = Fields::of(url, &redact::url(url), headers);
        Caller {
            session: session.map(|id| self.hash_key().digest(&[b"session=", id].concat())),
            endpoint: self.hash(fields.endpoint.clone()),
            ..self.of_fields(fields)
        }
    }

    /// The caller that indoubt is, with a peer's configuration. A token that indoubt renews by itself is represented by
    /// the settings that it comes from.
    pub fn of_peer(&self, peer: &Peer, address: &Address) -> Caller {
        match &address.endpoint {
            Endpoint::Process { command, env, .. } => {
                let hidden = command.iter().filter(|word| !address.redacted.contains(word));
                let mut arguments: Vec<Field> = hidden.map(|word| field("argument", word)).collect();
                // A tapped server was configured by its client, through the variables that it inherited.
                let variables = if let Some(tapped) = environment::describe(&self.home, peer, &address.endpoint) {
                    environment_digest(&tapped.configuring)
                } else {
                    let configured = env.iter().filter(|(name, _)| !ambient::is_variable(name));
                    self.hash(configured.map(|(name, value)| field(name, value)).collect())
                };
                let context = if peer.tapped.is_some() { None } else { self.hash(inherited_selectors(env)) };
                // Without credentials on the command line, this is the caller that format 1's variables give.
                if arguments.is_empty() {
                    return Caller { credential: variables, context, ..Caller::default() };
                }
                arguments.extend(variables.map(|variables| field("variables", variables.0)));
                Caller { credential: self.hash(arguments), context, ..Caller::default() }
            }
            Endpoint::Http { url, headers } => {
                let mut fields = Fields::of(url, &address.redacted.concat(), headers);
                fields.credentials.extend(configured_logins(address));
                self.of_fields(fields)
            }
        }
    }

    fn of_fields(&self, Fields { mut credentials, context, .. }: Fields) -> Caller {
        // The subject is that of `Authorization` if it holds a JWT, and otherwise that of the first one by name.
        credentials.sort_by_key(|(name, _)| (name != AUTHORIZATION.as_str(), name.clone()));
        let mut subject = None;
        let mut issuer = Vec::new();
        for (name, value) in &credentials {
            match jwt(value).and_then(|claims| claims.principal()) {
                Some((issued_by, issued_to)) if subject.is_none() => {
                    issuer.push(field("issuer", issued_by));
                    subject = Some(issued_to);
                }
                Some((issued_by, issued_to)) => issuer.push(field(name, format!("{issued_by} {issued_to}"))),
                None => issuer.push(field(name, value)),
            }
        }
        Caller {
            credential: self.hash(credentials),
            issuer: subject.as_ref().and_then(|_| self.hash(issuer)),
            subject: subject.and_then(|subject| self.hash(vec![field("subject", subject)])),
            context: self.hash(context),
            ..Caller::default()
        }
    }

    /// Hashes a set of fields in any order. An empty set has no hash.
    fn hash(&self, mut fields: Vec<Field>) -> Option<Digest> {
        fields.sort();
        let mut bytes = Vec::new();
        for part in fields.iter().flat_map(|(name, value)| [name.as_bytes(), value]) {
            bytes.extend((part.len() as u64).to_be_bytes());
            bytes.extend(part);
        }
        (!fields.is_empty()).then(|| self.hash_key().digest(&bytes))
    }
}

impl Fields {
    /// `shown` is the URL as it may be recorded, so a segment of the path that it lacks is a credential.
    fn of(url: &Url, shown: &str, headers: &HeaderMap) -> Fields {
        let mut fields = Fields::default();
        for (name, value) in headers.iter().filter(|(name, _)| !ambient::is_header(name.as_str())) {
            if name == COOKIE {
                fields.add_cookies(&String::from_utf8_lossy(value.as_bytes()));
            } else if let Some([key_id, ..]) = signing_scope(value) {
                // The rest of a SigV4 header differs for each request.
                fields.credentials.push(field(name.as_str(), key_id));
            } else if is_conversation_id(name.as_str(), value.as_bytes()) {
                fields.context.push(field(name.as_str(), value));
            } else {
                fields.add(name.as_str(), value.as_bytes());
            }
        }
        for (name, value) in url.query_pairs() {
            let is_credential = is_credential(&name, value.as_bytes());
            let list = if is_credential { &mut fields.credentials } else { &mut fields.endpoint };
            list.push(field(&format!("?{name}"), &*value));
        }
        let hidden = url.path_segments().into_iter().flatten().filter(|segment| !shown.contains(segment));
        fields.credentials.extend(hidden.map(|segment| field("/", segment)));
        if !url.username().is_empty() || url.password().is_some() {
            fields.credentials.push(field("@", format!("{}:{}", url.username(), url.password().unwrap_or_default())));
        }
        fields.endpoint.push(field("/", url.path().trim_end_matches('/')));
        fields
    }

    fn add_cookies(&mut self, header: &str) {
        for cookie in header.split(';').map(str::trim).filter(|cookie| !cookie.is_empty()) {
            let (name, value) = cookie.split_once('=').unwrap_or(("", cookie));
            if !ambient::is_cookie(name) {
                self.add(&format!(";{name}"), value.as_bytes());
            }
        }
    }

    fn add(&mut self, name: &str, value: &[u8]) {
        let list = if is_credential(name, value) { &mut self.credentials } else { &mut self.context };
        list.push(field(name, value));
    }
}

/// Whether a request holds anything that may be a credential, and so must not go to an origin that nobody chose.
///
/// Any query parameter may be one, unless it is in the URL `from_card`.
pub fn may_carry_credential(url: &Url, headers: &HeaderMap, from_card: Option<&Url>) -> bool {
    let card_pairs: Vec<_> = from_card.into_iter().flat_map(Url::query_pairs).collect();
    // A tenant is given as a parameter without a name.
    let has_own_parameter = url.query_pairs().any(|pair| !pair.0.is_empty() && !card_pairs.contains(&pair));
    if has_own_parameter || headers.keys().any(|name| ambient::is_proof(name.as_str())) {
        return true;
    }
    // The path came from the card, so it holds nothing of the client's.
    let fields = Fields::of(url, url.path(), headers);
    !fields.credentials.is_empty() || !fields.context.is_empty()
}

/// The variables of this process that can choose a server's account, apart from those that its config replaces.
fn inherited_selectors(configured: &[(String, String)]) -> Vec<Field> {
    let is_actions_job = std::env::var_os("GITHUB_ACTIONS").is_some();
    let mut selectors = Vec::new();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let value = value.as_encoded_bytes();
        // GitHub Actions issues an installation token for each job, which a workflow may put in any variable.
        let is_job_token = is_actions_job && value.starts_with(b"ghs_");
        if ambient::selects_account(&name) && !is_job_token && !configured.iter().any(|(given, _)| *given == name) {
            selectors.push(field(&name, value));
        }
    }
    selectors
}

fn configured_logins(address: &Address) -> Vec<Field> {
    let access = &address.access;
    let mut logins = Vec::new();
    logins.extend(address.agent.api_key.iter().map(|key| field("api_key", key)));
    logins.extend(access.network.identity.iter().map(|pem| field("client_cert", pem)));
    logins.extend(access.oauth.iter().flat_map(|oauth| &oauth.client_id).map(|id| field("client_id", id)));
    let token_helper = access.cloud.token.iter().map(|token| &token.helper);
    let helpers = token_helper.chain(access.cloud.sigv4.iter().flat_map(|sigv4| &sigv4.helper));
    logins.extend(helpers.map(|helper| field("helper", helper.command.join("\0"))));
    logins
}

fn is_credential(name: &str, value: &[u8]) -> bool {
    let lower = name.to_ascii_lowercase().replace('_', "-");
    redact::is_secret_name(name) || ACCOUNT_WORDS.iter().any(|word| lower.contains(word)) || jwt(value).is_some()
}

/// Whether a header is named like a credential only for the word "session". A new conversation may change it.
fn is_conversation_id(name: &str, value: &[u8]) -> bool {
    name.contains("session") && !is_credential(&name.replace("session", ""), value)
}

fn jwt(value: &[u8]) -> Option<Claims> {
    Claims::of(str::from_utf8(value).ok()?.rsplit(' ').next()?)
}

fn field(name: &str, value: impl AsRef<[u8]>) -> Field {
    (name.to_owned(), value.as_ref().to_vec())
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
    use serde_json::json;

    use super::*;
    use crate::engine::Acceptance;
    use crate::engine::Relation::{Different, Same, Unknown};

    /// A request as its path and its header lines, separated by `|`.
    fn caller(request: &str) -> Caller {
        let mut parts = request.split('|');
        let url = Url::parse(&format!("http://shop.test{}", parts.next().unwrap())).unwrap();
        let lines = parts.map(|line| line.split_once(": ").unwrap());
        let headers = lines.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let hasher =
            CallerHasher { hash_key: HashKey::new(b"key").into(), ..CallerHasher::new(&Home::at("unused".as_ref())) };
        hasher.of_request(&url, &headers, None)
    }

    fn token(issuer: &str, subject: &str, expiry: u32) -> String {
        let claims = json!({"iss": issuer, "sub": subject, "exp": expiry});
        format!("eyJhbGciOiJub25lIn0.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
    }

    #[test]
    fn a_credential_counts_wherever_it_travels() {
        for place in ["/|authorization: Bearer %", "/|x-api-key: %", "/|x-shop: %", "/|cookie: a=1; b=%", "/?k=%"] {
            let relation = |earlier: &str, later: &str| {
                let [earlier, later] = [earlier, later].map(|value| caller(&place.replace('%', value)));
                earlier.relation(&later, Acceptance::Accepted)
            };
            let ann = token("idp", "ann", 1);
            assert_eq!([relation("one", "one"), relation("one", "two")], [Same, Unknown], "{place}");
            assert_eq!(relation(&ann, &token("idp", "ann", 2)), Same, "{place}");
            assert_eq!(relation(&ann, &token("other", "ann", 1)), Unknown, "{place}");
            assert_eq!(relation(&ann, &token("idp", "bob", 1)), Different, "{place}");
        }
    }

    #[test]
    fn what_changes_with_each_request_is_not_compared() {
        let request = |n: u32| {
            let signature = format!("AWS4-HMAC-SHA256 Credential=AKID/2027010{n}/r/s/aws4_request, Signature={n}");
            caller(&format!(
                "/mcp|authorization: {signature}|x-request-id: {n}|traceparent: {n}|x-amz-date: {n}|cookie: AWSALB={n}"
            ))
        };
        assert_eq!(request(1), request(2));
    }

    #[test]
    fn a_new_session_header_does_not_hide_that_the_token_is_the_same() {
        let [earlier, later] = [1, 2].map(|n| caller(&format!("/|authorization: Bearer abc|x-session-id: {n}")));
        assert_eq!((earlier.relation(&later, Acceptance::Accepted), earlier.overlaps(&later)), (Unknown, true));
    }

    #[test]
    fn one_subject_with_another_tenant_is_not_the_same_caller() {
        let request = |tenant: &str| caller(&format!("/|authorization: {}|x-tenant: {tenant}", token("idp", "ann", 1)));
        assert_eq!(request("a").relation(&request("b"), Acceptance::Accepted), Unknown);
    }
}
