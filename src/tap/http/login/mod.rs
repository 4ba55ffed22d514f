//! Lets a client log in with its own OAuth through a listening tap.
//!
//! A client wants the `resource` in the metadata to be the URL that it was given, which is the tap's. The authorization
//! server has to see the real one. So the tap presents itself as the authorization server, and passes each step on with
//! the real `resource`. The tokens are the real server's, and the tap neither keeps nor records anything of a login but
//! a hash of each client that has registered.

mod callbacks;
mod error;
mod paths;
mod registrations;
mod steps;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use serde_json::json;
use url::Url;

use super::origins::Origins;
use crate::config::Home;
use crate::net::oauth::{Discovery, DiscoveryError, ResourceMetadata, metadata_url, replace_metadata_url};
use crate::net::server::{Body, json_response};
use callbacks::Callbacks;
use error::LoginError;
use paths::{Route, TapUrls};
use registrations::Registrations;
use steps::Steps;

/// For how many paths the metadata URL of the latest challenge is remembered.
const MAX_CHALLENGES: usize = 16;

pub struct LoginProxy {
    origins: Rc<Origins>,
    discovery: Discovery,
    registrations: Registrations,
    callbacks: Callbacks,
    /// A path on the tap, and where the server said that its metadata is. The latest is first.
    challenges: RefCell<VecDeque<(String, Url)>>,
}

impl LoginProxy {
    pub fn new(origins: Rc<Origins>, home: &Home) -> LoginProxy {
        LoginProxy {
            discovery: Discovery::new(&origins.to, origins.client.network().clone()),
            origins,
            registrations: Registrations::new(home),
            callbacks: Callbacks::default(),
            challenges: RefCell::default(),
        }
    }

    /// Answers a request that is part of a login. `host` is the client's name for the tap.
    pub async fn respond(&self, host: &str, request: &Parts, body: &Bytes) -> Option<Response<Body>> {
        let route = Route::of(request.uri.path())?;
        let mut response = if request.method == Method::OPTIONS {
            json_response(StatusCode::NO_CONTENT, String::new())
        } else {
            let served = self.serve(route, &TapUrls::new(host), request, body).await;
            served.unwrap_or_else(|error| error.into_response(&self.origins.secrets))
        };
        // The listener has checked the origin of a client that runs in a browser.
        if let Some(origin) = request.headers.get(header::ORIGIN) {
            let allowed = HeaderValue::from_static("authorization, content-type, mcp-protocol-version");
            response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_HEADERS, allowed);
        }
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Some(response)
    }

    /// Points the challenge in the response to a request for `path` at the tap's own metadata.
    pub fn rewrite_challenge(&self, host: &str, path: &str, headers: &mut HeaderMap) {
        let Some(named) = metadata_url(headers, &self.origins.to) else { return };
        let path = path.trim_end_matches('/');
        let mut challenges = self.challenges.borrow_mut();
        challenges.retain(|(known, _)| known != path);
        challenges.push_front((path.to_owned(), named));
        challenges.truncate(MAX_CHALLENGES);
        replace_metadata_url(headers, &TapUrls::new(host).resource_metadata(path));
    }

    async fn serve(
        &self,
        route: Route<'_>,
        urls: &TapUrls,
        request: &Parts,
        body: &Bytes,
    ) -> Result<Response<Body>, LoginError> {
        let query = request.uri.query().unwrap_or_default();
        match route {
            Route::Callback => self.callbacks.finish(query),
            Route::ResourceMetadata { path } => {
                let ResourceMetadata { mut document, issuer, .. } = self.resource(path).await?;
                document.shift_remove("signed_metadata");
                document.insert("resource".into(), urls.resource(path).into());
                document.insert("authorization_servers".into(), json!([urls.issuer(&issuer, path)]));
                Ok(json_response(StatusCode::OK, json!(document).to_string()))
            }
            Route::Step { step, tag, path } => {
                let ResourceMetadata { resource, issuer, .. } = self.resource(path).await?;
                if paths::tag(&issuer) != tag {
                    return Err(LoginError::IssuerChanged);
                }
                let steps = Steps {
                    discovery: &self.discovery,
                    registrations: &self.registrations,
                    callbacks: &self.callbacks,
                    urls,
                    server: self.discovery.server(&issuer).await?,
                    own_issuer: urls.issuer(&issuer, path),
                    resource,
                };
                steps.serve(step, query, &request.headers, body).await
            }
        }
    }

    /// The real metadata of the resource that a path on the tap stands for.
    async fn resource(&self, path: &str) -> Result<ResourceMetadata, DiscoveryError> {
        let target = path.parse().map_or_else(|_| self.origins.to.clone(), |uri| self.origins.upstream_url(&uri));
        let named = self.challenges.borrow().iter().find(|(known, _)| known == path).map(|(_, url)| url.clone());
        self.discovery.resource(&target, named).await
    }
}
