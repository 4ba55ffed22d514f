//! The identity that a credential claims. No signature is checked: that is for the peer.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use jiff::Timestamp;
use reqwest::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use serde_json::Value;

use crate::journal::{Credential, Identity, Principal};
use crate::util::json::parse_bounded;

const MAX_TOKEN_BYTES: usize = 64 << 10;
const MAX_CLAIM_BYTES: usize = 512;
/// How many audiences, and how many actors, are kept.
const MAX_LISTED: usize = 16;
/// The claims in which issuers name the client that a token was given to.
const CLIENT_CLAIMS: [&str; 4] = ["client_id", "azp", "appid", "cid"];

/// The payload of a JWT.
pub struct Claims(Value);

impl Claims {
    pub fn of(token: &str) -> Option<Claims> {
        if !token.starts_with("ey") || token.len() > MAX_TOKEN_BYTES {
            return None;
        }
        let [_, payload, _] = token.split('.').collect::<Vec<&str>>()[..] else { return None };
        let json = BASE64_URL_SAFE_NO_PAD.decode(payload.trim_end_matches('=')).ok()?;
        parse_bounded(str::from_utf8(&json).ok()?).ok().filter(Value::is_object).map(Claims)
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.0["exp"].as_f64()? as i64).ok()
    }

    /// The token's issuer and its subject, if it has a subject. The issuer includes the tenant that the token is for.
    pub fn principal(&self) -> Option<(String, String)> {
        let issuer = ["iss", "tid", "org_id", "tenant_id"].map(|name| self.0[name].to_string()).join(" ");
        let subject = match &self.0["sub"] {
            Value::Number(number) => number.to_string(),
            _ => self.text("sub")?.to_owned(),
        };
        Some((issuer, subject))
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0[name].as_str().filter(|text| !text.is_empty())
    }

    fn identity(&self) -> Identity {
        let names = ["upn", "preferred_username", "email", "username", "app_displayname"];
        let audience = self.0["aud"].as_array().map_or(std::slice::from_ref(&self.0["aud"]), Vec::as_slice);
        let actors =
            std::iter::successors(self.0.get("act"), |actor| actor.get("act")).filter(|actor| actor.is_object());
        let actor = |claims: &Value| {
            ["sub"].iter().chain(&CLIENT_CLAIMS).find_map(|name| claims[name].as_str()).map(truncate_claim)
        };
        Identity {
            kind: self.kind(),
            credential: Credential::Jwt,
            subject: self.text("sub").map(truncate_claim),
            name: names.into_iter().find_map(|name| self.text(name)).map(truncate_claim),
            issuer: self.text("iss").map(truncate_claim),
            audience: audience.iter().filter_map(Value::as_str).take(MAX_LISTED).map(truncate_claim).collect(),
            actors: actors.take(MAX_LISTED).map(|claims| actor(claims).unwrap_or("unnamed".into())).collect(),
        }
    }

    /// Whether the token is a user's or a workload's. No standard claim says this, so each issuer's own claims are
    /// used. The signs of a workload come first, because a service account may have a user name or an address too.
    fn kind(&self) -> Principal {
        let has = |name: &str| self.text(name).is_some();
        let is_subject = |name: &str| has(name) && self.text(name) == self.text("sub");
        let [subject, email, login, issuer] =
            ["sub", "email", "preferred_username", "iss"].map(|name| self.text(name).unwrap_or_default());
        // Entra gives `scp` only to a delegated token, and other issuers give it to any.
        let is_entra = has("tid");
        let is_google = issuer.trim_start_matches("https://") == "accounts.google.com";
        let is_workload = matches!(self.text("idtyp"), Some("app" | "device"))
            || (is_entra && is_subject("oid") && !has("scp"))
            || CLIENT_CLAIMS.into_iter().any(is_subject)
            || matches!(self.text("gty"), Some("client-credentials" | "client_credentials"))
            || [subject, email].iter().any(|name| name.ends_with(".gserviceaccount.com"))
            || ["spiffe://", "system:serviceaccount:"].iter().any(|prefix| subject.starts_with(prefix))
            || login.starts_with("service-account-");
        let mut methods = self.0["amr"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let is_user = self.text("idtyp") == Some("user")
            || (is_entra && has("scp"))
            || (is_google && has("email"))
            || ["upn", "preferred_username", "username", "cognito:username"].into_iter().any(has)
            || methods.any(|method| ["pwd", "mfa", "otp"].contains(&method));
        if is_workload {
            Principal::Workload
        } else if is_user {
            Principal::User
        } else {
            Principal::Unknown
        }
    }
}

/// Whom a request with these headers speaks for: by `Authorization`, or without that by a JWT in another header.
pub fn identity(headers: &HeaderMap) -> Option<Identity> {
    let jwt = |value: &HeaderValue| Some(Claims::of(value.to_str().ok()?.rsplit(' ').next()?)?.identity());
    match headers.get(AUTHORIZATION) {
        Some(value) => Some(sigv4_identity(value).or_else(|| jwt(value)).unwrap_or_default()),
        None => headers
            .iter()
            .filter(|(name, _)| ![PROXY_AUTHORIZATION, COOKIE].contains(name))
            .find_map(|(_, value)| jwt(value)),
    }
}

/// The id of the key, the region and the service of a SigV4 signature.
pub fn signing_scope(authorization: &HeaderValue) -> Option<[&str; 3]> {
    let (_, rest) = authorization.to_str().ok()?.strip_prefix("AWS4-")?.split_once("Credential=")?;
    let [key, _, region, service, _] = rest.splitn(5, '/').collect::<Vec<&str>>()[..] else { return None };
    Some([key, region, service])
}

/// An AWS key does not name its owner. The end of the key's id identifies it, as in `aws configure list`.
fn sigv4_identity(authorization: &HeaderValue) -> Option<Identity> {
    let [key, region, service] = signing_scope(authorization)?;
    Some(Identity {
        credential: Credential::Sigv4,
        subject: Some(format!("AWS key …{}", &key[key.len().saturating_sub(4)..])),
        audience: vec![truncate_claim(&format!("{service} in {region}"))],
        ..Identity::default()
    })
}

fn truncate_claim(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_CLAIM_BYTES)].to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(header: &'static str, value: &str) -> Option<Identity> {
        identity(&HeaderMap::from_iter([(header.try_into().unwrap(), value.try_into().unwrap())]))
    }

    fn jwt(claims: &Value) -> String {
        format!("eyJhbGciOiJub25lIn0.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
    }

    #[test]
    fn a_token_is_a_users_or_a_workloads_only_where_it_says_so() {
        let google = "https://accounts.google.com";
        for (kind, claims) in [
            (Principal::User, json!({"tid": "t", "sub": "s", "oid": "o", "scp": "user_impersonation"})),
            (Principal::User, json!({"iss": google, "sub": "1", "azp": "2", "email": "ana@example.com"})),
            (Principal::User, json!({"sub": "s", "client_id": "c", "username": "ana"})),
            (Principal::Workload, json!({"tid": "t", "sub": "o", "oid": "o", "roles": ["Agent"]})),
            (Principal::Workload, json!({"idtyp": "app", "upn": "ana@example.com"})),
            (Principal::Workload, json!({"iss": google, "sub": "1", "email": "ci@p.iam.gserviceaccount.com"})),
            (Principal::Workload, json!({"sub": "c", "client_id": "c", "auth_time": 1})),
            (Principal::Workload, json!({"sub": "s", "preferred_username": "service-account-ci"})),
            (Principal::Unknown, json!({"sub": "s", "scp": "ship", "email": "ci@example.com"})),
            (Principal::Unknown, json!({})),
        ] {
            assert_eq!(read("authorization", &format!("Bearer {}", jwt(&claims))).unwrap().kind, kind, "{claims}");
        }
    }

    #[test]
    fn odd_claims_are_left_out_and_long_ones_are_cut() {
        let chain = (0..40).fold(json!({"sub": "first"}), |act, _| json!({"client_id": "c", "act": act}));
        let claims = json!({"sub": "é".repeat(999), "iss": 7, "aud": ["a", null, "b"], "act": chain, "exp": 1e300});
        let found = read("x-token", &jwt(&claims)).unwrap();
        assert_eq!((found.subject.unwrap().len(), found.issuer, found.actors.len()), (512, None, 16));
        assert_eq!(found.audience, ["a", "b"]);
        assert_eq!(Claims::of(&jwt(&claims)).unwrap().expiry(), None);
    }

    #[test]
    fn nothing_is_kept_of_a_credential_that_cannot_be_read() {
        for value in ["Bearer ya29.abc.def", "Basic YTpi", "eyJ.!.x", &jwt(&json!([1])), "AWS4-HMAC Credential=a/b"] {
            assert_eq!(read("authorization", value), Some(Identity::default()), "{value}");
        }
        assert_eq!(read("accept", "application/json"), None);
    }
}
