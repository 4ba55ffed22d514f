//! The HTTP+SSE transport, in which every answer comes on one stream that names where to POST.

use std::cell::RefCell;
use std::rc::Rc;

use hyper::HeaderMap;
use url::{Position, Url};

use crate::journal::ExchangeId;
use crate::net::server::BodySender;

/// One client's stream.
pub struct Stream {
    pub exchange: ExchangeId,
    pub endpoint: Url,
    pub body_sender: BodySender,
    /// The URL and the headers of the GET that opened it.
    pub opening: (Url, HeaderMap),
    /// The headers of its client's latest POST.
    pub headers: RefCell<HeaderMap>,
}

/// The open streams, the latest last.
#[derive(Default)]
pub struct LegacyStreams(RefCell<Vec<Rc<Stream>>>);

impl LegacyStreams {
    pub fn open(&self, stream: Stream) {
        self.0.borrow_mut().push(Rc::new(stream));
    }

    pub fn close(&self, exchange: ExchangeId) {
        self.0.borrow_mut().retain(|stream| stream.exchange != exchange);
    }

    pub fn get(&self, exchange: ExchangeId) -> Option<Rc<Stream>> {
        self.0.borrow().iter().find(|stream| stream.exchange == exchange).cloned()
    }

    /// The stream on which the answer to a POST to this URL is to come.
    pub fn for_endpoint(&self, url: &Url) -> Option<Rc<Stream>> {
        let path = &url[Position::BeforePath..];
        self.0.borrow().iter().rfind(|stream| stream.endpoint[Position::BeforePath..] == *path).cloned()
    }
}
