//! One session of the legacy protocol. A server may give it no id.

use std::cell::{Cell, RefCell};

use hyper::header::{HeaderMap, HeaderValue};
use tokio::sync::watch;
use url::Url;

use crate::protocol::mcp::SESSION_HEADER;

#[derive(Default)]
pub struct McpSession {
    pub id: RefCell<Option<HeaderValue>>,
    /// The revision that the handshake settled on.
    pub revision: RefCell<Option<HeaderValue>>,
    /// In the HTTP+SSE transport, where its stream said to post.
    pub endpoint: Option<Url>,
    /// Its handshake has succeeded, and the server has not said that it is over.
    pub is_usable: Cell<bool>,
    /// Nothing more will come on its HTTP+SSE stream.
    pub has_stream_ended: watch::Sender<bool>,
}

impl McpSession {
    /// Whether the server keeps state for it, and so can say that it is over.
    pub fn can_expire(&self) -> bool {
        self.id.borrow().is_some() || self.endpoint.is_some()
    }

    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, value) in [(SESSION_HEADER, &self.id), ("mcp-protocol-version", &self.revision)] {
            if let Some(value) = value.borrow().clone() {
                headers.insert(name, value);
            }
        }
        headers
    }
}
