//! Receives a request on the tap's port, and hands it to the proxy if its sender may use that.

use std::net::IpAddr;
use std::rc::Rc;

use hyper::body::Incoming;
use hyper::{Response, header};
use tokio::sync::oneshot;

use super::login::LoginProxy;
use super::proxy::Proxy;
use super::response::end_to_end;
use crate::net::http::Request;
use crate::net::origin_check::Allowlist;
use crate::net::server::{self, Body, json_response};
use crate::protocol::mcp::Id;
use crate::tap::reply;

pub struct Listener {
    /// The address that the tap listens on.
    pub bound: IpAddr,
    pub allowed: Allowlist,
    pub login: LoginProxy,
    pub proxy: Proxy,
}

impl Listener {
    /// The work is done in a task of its own, which learns that the client has gone when this future is dropped.
    pub async fn respond(
        self: Rc<Listener>,
        request: hyper::Request<Incoming>,
    ) -> Result<Response<Body>, oneshot::error::RecvError> {
        let (parts, body) = match server::read_request(request, &self.allowed, self.bound).await {
            Ok(request) => request,
            Err(refused) => {
                return Ok(json_response(refused.status(), reply::error(&Id::null(), -32600, &refused.to_string())));
            }
        };
        let host = parts.headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default().to_owned();
        if let Some(response) = self.login.respond(&host, &parts, &body).await {
            return Ok(response);
        }
        let url = self.proxy.origins.resolve(&parts.uri);
        let request = Request { method: parts.method, url, headers: end_to_end(parts.headers), body };
        // A session's endpoint in HTTP+SSE is not the URL that the client was given, and another origin has its own login.
        let stream = self.proxy.streams.for_endpoint(&request.url);
        let is_servers = request.url.origin() == self.proxy.origins.to.origin();
        let mut response = self.proxy.serve(request, host.clone()).await?;
        if is_servers {
            let path = if stream.is_some() { "" } else { parts.uri.path() };
            self.login.rewrite_challenge(&host, path, response.headers_mut());
        }
        Ok(response)
    }
}
