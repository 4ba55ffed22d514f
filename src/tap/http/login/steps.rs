//! The endpoints of the authorization server that the tap presents. Each passes its request on to the real one.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use hyper::{Method, Response, StatusCode};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::callbacks::{Callbacks, OpenLogin, redirect};
use super::error::LoginError;
use super::paths::{ENDPOINTS, Step, TapUrls};
use super::registrations::{Registration, Registrations};
use crate::config::peer::hosts::is_loopback;
use crate::net::http::Request;
use crate::net::oauth::{Discovery, ServerMetadata};
use crate::net::server::{Body, json_response};
use crate::tap::http::response::buffered_response;
use crate::util::json::parse_object;

/// These would take a client past the tap with the tap's `resource`, or bind a proof to the tap's URLs.
const UNSUPPORTED_FIELDS: [&str; 5] = [
    "device_authorization_endpoint",
    "dpop_signing_alg_values_supported",
    "mtls_endpoint_aliases",
    "pushed_authorization_request_endpoint",
    "signed_metadata",
];
/// How many of one client's redirect URIs are remembered.
const MAX_REDIRECT_URIS: usize = 16;

type Form = Vec<(String, String)>;

pub struct Steps<'a> {
    pub discovery: &'a Discovery,
    pub registrations: &'a Registrations,
    pub callbacks: &'a Callbacks,
    pub urls: &'a TapUrls,
    pub server: ServerMetadata,
    pub own_issuer: String,
    /// The real server's name for itself.
    pub resource: String,
}

impl Steps<'_> {
    pub async fn serve(
        &self,
        step: Step,
        query: &str,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<Response<Body>, LoginError> {
        let endpoint = |field| self.discovery.endpoint(&self.server, field);
        let response = match step {
            Step::Metadata => return Ok(self.metadata()),
            Step::Authorize => return self.authorize(endpoint("authorization_endpoint")?, query),
            Step::Register => self.register(endpoint("registration_endpoint")?, headers, body).await?,
            Step::Token => self.token(endpoint("token_endpoint")?, headers, body).await?,
        };
        let (head, body) = response.into_parts();
        Ok(buffered_response(head.status.as_u16(), head.headers, body.into()))
    }

    fn metadata(&self) -> Response<Body> {
        let mut document = self.server.document.clone();
        document.retain(|field, _| !UNSUPPORTED_FIELDS.contains(&field.as_str()));
        document.insert("issuer".into(), self.own_issuer.as_str().into());
        for (_, field, end) in ENDPOINTS {
            if let Some(url) = document.get_mut(field).filter(|url| url.is_string()) {
                *url = format!("{}{end}", self.own_issuer).into();
            }
        }
        // A client's metadata document cannot list the tap's callback, and a registration can.
        if document.get("registration_endpoint").is_some_and(Value::is_string) {
            document.shift_remove("client_id_metadata_document_supported");
        }
        json_response(StatusCode::OK, json!(document).to_string())
    }

    /// Registers the client with the tap's callback beside its own redirect URIs.
    async fn register(
        &self,
        endpoint: Url,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<Response<Vec<u8>>, LoginError> {
        let mut client = parse_object(&String::from_utf8_lossy(body)).unwrap_or_default();
        let Some(Value::Array(uris)) = client.get_mut("redirect_uris").filter(|uris| uris.get(0).is_some()) else {
            return self.post(endpoint, headers, body.clone()).await;
        };
        let asked = uris.clone();
        uris.push(self.urls.callback().into());
        let response = self.post(endpoint.clone(), headers, json!(client).to_string().into()).await?;
        // Some servers take only the redirect URIs of clients that they know.
        if response.status() == StatusCode::BAD_REQUEST {
            return self.post(endpoint, headers, body.clone()).await;
        }
        let mut registered = parse_object(&String::from_utf8_lossy(response.body())).unwrap_or_default();
        let mut granted = match registered.get("redirect_uris") {
            Some(Value::Array(granted)) => granted.clone(),
            _ => [asked, vec![self.urls.callback().into()]].concat(),
        };
        let own = granted.iter().position(|uri| *uri == self.urls.callback());
        let (Some(own), Some(client_id)) = (own, registered.get("client_id").and_then(Value::as_str)) else {
            return Ok(response);
        };
        granted.remove(own);
        for redirect_uri in granted.iter().filter_map(|uri| Url::parse(uri.as_str()?).ok()).take(MAX_REDIRECT_URIS) {
            self.registrations.add(&Registration { issuer: &self.own_issuer, client_id, redirect_uri: &redirect_uri });
        }
        registered.insert("redirect_uris".into(), granted.into());
        Ok(response.map(|_| json!(registered).to_string().into_bytes()))
    }

    /// Sends the browser to the real login page.
    fn authorize(&self, mut page: Url, query: &str) -> Result<Response<Body>, LoginError> {
        let mut form = self.with_real_resource(query.as_bytes());
        if let Some(redirect_uri) = self.redirect_to_replace(&form, value(&form, "client_id")) {
            let state = self.callbacks.begin(OpenLogin {
                redirect_uri,
                state: value(&form, "state").map(str::to_owned),
                real_issuer: self.server.issuer().to_owned(),
                needs_issuer: self.server.sends_issuer(),
                own_issuer: self.own_issuer.clone(),
            });
            set(&mut form, "state", state);
            set(&mut form, "redirect_uri", self.urls.callback());
        }
        page.query_pairs_mut().extend_pairs(form);
        redirect(&page)
    }

    async fn token(&self, endpoint: Url, headers: &HeaderMap, body: &Bytes) -> Result<Response<Vec<u8>>, LoginError> {
        let mut form = self.with_real_resource(body);
        let client_id = value(&form, "client_id").map(str::to_owned).or_else(|| basic_user(headers));
        if self.redirect_to_replace(&form, client_id.as_deref()).is_some() {
            set(&mut form, "redirect_uri", self.urls.callback());
        }
        self.post(endpoint, headers, form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish().into())
            .await
    }

    /// The client's redirect URI, if its browser has to return by way of the tap.
    ///
    /// A client that did not register here keeps its URI unless an `iss` is certain, since the authorization server may
    /// not know the tap's callback. Its code then goes only to this machine.
    fn redirect_to_replace(&self, form: &Form, client_id: Option<&str>) -> Option<Url> {
        let redirect_uri = Url::parse(value(form, "redirect_uri")?).ok()?;
        let registration =
            Registration { issuer: &self.own_issuer, client_id: client_id?, redirect_uri: &redirect_uri };
        let is_local = redirect_uri.scheme() == "http" && is_loopback(&redirect_uri);
        (self.registrations.contains(&registration) || (self.server.sends_issuer() && is_local)).then_some(redirect_uri)
    }

    fn with_real_resource(&self, encoded: &[u8]) -> Form {
        let mut form: Form = form_urlencoded::parse(encoded).into_owned().collect();
        for (name, value) in &mut form {
            if name == "resource" && self.urls.is_own(value) {
                value.clone_from(&self.resource);
            }
        }
        form
    }

    /// Posts with only those of the client's headers that are meant for an authorization server.
    async fn post(&self, url: Url, given: &HeaderMap, body: Bytes) -> Result<Response<Vec<u8>>, LoginError> {
        let kept = [ACCEPT, AUTHORIZATION, CONTENT_TYPE].into_iter();
        let headers = kept.filter_map(|name| given.get(&name).map(|value| (name, value.clone()))).collect();
        Ok(self.discovery.send(Request { method: Method::POST, url, headers, body }).await?)
    }
}

fn value<'a>(form: &'a Form, wanted: &str) -> Option<&'a str> {
    form.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
}

fn set(form: &mut Form, name: &str, value: String) {
    form.retain(|(other, _)| other != name);
    form.push((name.to_owned(), value));
}

/// The id of a client that sends its secret in a header.
fn basic_user(headers: &HeaderMap) -> Option<String> {
    let (_, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (user, _) = pair.split_once(':')?;
    Some(percent_encoding::percent_decode_str(user).decode_utf8().ok()?.into_owned())
}
