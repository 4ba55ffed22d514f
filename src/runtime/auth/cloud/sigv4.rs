//! AWS keys, and signing a request with them.

use std::time::SystemTime;

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use jiff::Timestamp;
use reqwest::header::HeaderValue;
use serde_json::Value;

use crate::config::{Secrets, SigV4};
use crate::net::http::Request;
use crate::runtime::auth::error::{AuthError, HelperError};

/// This type holds credentials, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub struct Keys {
    pub id: String,
    secret: String,
    session_token: Option<String>,
}

impl Keys {
    pub fn from_environment() -> Result<Keys, AuthError> {
        let values = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(std::env::var);
        Keys::new(values.each_ref().map(|value| value.as_deref().ok())).ok_or(AuthError::NoAwsKeys)
    }

    /// Reads the format of a `credential_process`.
    pub fn read(output: &str) -> Result<(Keys, Option<Timestamp>), HelperError> {
        let json: Value = serde_json::from_str(output).unwrap_or_default();
        let keys = Keys::new(["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| json[name].as_str()));
        let keys = keys.filter(|_| json["Version"] == 1).ok_or(HelperError::NoAwsKeys)?;
        let expiry = json["Expiration"].as_str().map(str::parse).transpose();
        Ok((keys, expiry.map_err(|_| HelperError::InvalidExpiration)?))
    }

    fn new(values: [Option<&str>; 3]) -> Option<Keys> {
        let values = values.map(|value| value.map(str::trim).filter(|value| !value.is_empty()));
        let [id, secret, session_token] = values.map(|value| value.map(str::to_owned));
        let is_fit = values.into_iter().flatten().all(super::is_one_word);
        is_fit.then_some(Keys { id: id.filter(|id| !id.contains('/'))?, secret: secret?, session_token })
    }

    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add("aws_access_key_id", &self.id);
        secrets.add("aws_secret_access_key", &self.secret);
        if let Some(token) = &self.session_token {
            secrets.add("aws_session_token", token);
        }
        secrets
    }

    /// Signs a request's method, URL, body and current headers.
    pub fn sign(&self, request: &mut Request, scope: &SigV4, now: SystemTime) -> Result<(), AuthError> {
        self.try_sign(request, scope, now).ok_or(AuthError::Unsignable)
    }

    /// The library's errors are dropped, because they may quote the request.
    fn try_sign(&self, request: &mut Request, scope: &SigV4, now: SystemTime) -> Option<()> {
        let Keys { id, secret, session_token } = self.clone();
        let identity = aws_credential_types::Credentials::new(id, secret, session_token, None, "indoubt").into();
        let params = SigningParams::builder().identity(&identity).region(&scope.region).name(&scope.service);
        let params = params.time(now).settings(SigningSettings::default()).build().ok()?.into();
        let headers = request.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(&request.body);
        let signable = SignableRequest::new(request.method.as_str(), request.url.as_str(), headers, body).ok()?;
        let (instructions, _) = sign(signable, &params).ok()?.into_parts();
        for header in instructions.into_parts().0 {
            let mut value = HeaderValue::from_str(header.value()).ok()?;
            value.set_sensitive(header.name() != "x-amz-date");
            request.headers.insert(header.name(), value);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use reqwest::Method;

    use super::*;

    /// The cases `get-vanilla` and `post-vanilla` of the test suite that AWS publishes.
    #[test]
    fn signatures_match_the_published_answers() {
        let keys = Keys::new([Some("AKIDEXAMPLE"), Some("wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"), None]).unwrap();
        let scope = SigV4 { region: "us-east-1".into(), service: "service".into(), helper: None };
        for (method, signature) in [
            (Method::GET, "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"),
            (Method::POST, "5da7c1a2acd57cee7505fc6676e4e544621c30862966e37dddb68e92efbe5d6b"),
        ] {
            let url = "https://example.amazonaws.com/".parse().unwrap();
            let mut request = Request { method, url, headers: Default::default(), body: Default::default() };
            keys.sign(&mut request, &scope, humantime::parse_rfc3339("2015-08-30T12:36:00Z").unwrap()).unwrap();
            let expected = format!(
                "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, \
                 SignedHeaders=host;x-amz-date, Signature={signature}"
            );
            assert_eq!(request.headers["authorization"].to_str().unwrap(), expected);
        }
    }

    #[test]
    fn only_the_format_of_a_credential_process_is_read() {
        let read = |rest: &str| Keys::read(&format!(r#"{{"AccessKeyId": "a", "SecretAccessKey": "b", {rest}}}"#));
        let expiry = read(r#""Version": 1, "Expiration": "1970-01-01T00:01:00+00:00""#).unwrap().1;
        assert_eq!(expiry.map(Timestamp::as_second), Some(60));
        for rest in
            [r#""Version": 2"#, r#""Version": 1, "Expiration": "soon""#, r#""Version": 1, "SessionToken": "a\nb""#]
        {
            assert!(read(rest).is_err(), "{rest}");
        }
        assert!(Keys::read("export AWS_ACCESS_KEY_ID=a").is_err());
    }
}
