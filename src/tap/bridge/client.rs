//! The client's end of the bridge: its output, and the requests that it is waiting for.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use tokio::sync::watch;

use super::message::{ClientMessage, readable};
use super::open_request::{Author, OpenRequest};
use super::tool_schemas::ToolSchemas;
use crate::net::{PipeWriter, SendGate};
use crate::protocol::jsonrpc::{self, Message};
use crate::protocol::mcp::{self, Id};
use crate::util::text::without_bom;

pub struct StdioClient {
    /// The schemas in the lists of tools that have passed.
    pub schemas: ToolSchemas,
    /// The hang-up has been recorded.
    pub has_hung_up: Cell<bool>,
    output: Arc<PipeWriter>,
    is_closed: watch::Sender<bool>,
    /// A request is open for as long as its task holds it. The oldest is first.
    open: RefCell<Vec<Weak<OpenRequest>>>,
}

impl StdioClient {
    pub fn new(output: Arc<PipeWriter>) -> StdioClient {
        StdioClient {
            schemas: ToolSchemas::default(),
            has_hung_up: Cell::default(),
            output,
            is_closed: watch::Sender::default(),
            open: RefCell::default(),
        }
    }

    pub fn open(&self, message: Rc<ClientMessage>, author: Author) -> Rc<OpenRequest> {
        let request = Rc::new(OpenRequest::new(message, author));
        let mut open = self.open.borrow_mut();
        open.retain(|request| request.strong_count() > 0);
        open.push(Rc::downgrade(&request));
        request
    }

    pub fn open_requests(&self) -> Vec<Rc<OpenRequest>> {
        self.open.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    /// Passes on what the server sent, if it is a request, a notification or an awaited answer.
    ///
    /// `carrier` is the request on whose response the text came. Only there is a repeated id unambiguous.
    pub async fn deliver(&self, text: &str, carrier: Option<&Rc<OpenRequest>>) {
        let json = readable(text.as_bytes());
        let mut is_for_client = false;
        let mut answered = Vec::new();
        for message in Message::parse(&json) {
            if let Some(method) = &message.method {
                if method == "notifications/tools/list_changed" {
                    self.schemas.expire();
                }
                is_for_client = true;
            } else if let Some(id) = message.id.map(Id::of)
                && let Some(request) = self.awaiting(&id, carrier)
            {
                self.read_result(&request, &message);
                request.mark_answered(&id);
                is_for_client |= request.author == Author::Client;
                answered.push(request);
            }
        }
        // The answered requests stay open until this is written, so that the tap does not exit before.
        if is_for_client {
            self.write(text).await;
        }
    }

    fn awaiting(&self, id: &Id, carrier: Option<&Rc<OpenRequest>>) -> Option<Rc<OpenRequest>> {
        let candidates = carrier.map_or_else(|| self.open_requests(), |carrier| vec![carrier.clone()]);
        let mut awaiting = candidates.into_iter().filter(|request| request.is_submitted.get() && request.awaits(id));
        awaiting.clone().find(|request| request.message.ids.contains(id)).or_else(|| awaiting.next())
    }

    fn read_result(&self, request: &OpenRequest, answer: &Message<'_>) {
        let Some(result) = answer.result else { return };
        if request.message.method == mcp::LIST_TOOLS && request.message.revision.is_some() {
            self.schemas.add_page(result);
        }
        if request.author == Author::Bridge || request.message.method == mcp::INITIALIZE {
            request.result.replace(Some(jsonrpc::value(Some(result))));
        }
    }

    /// Writes a message as one line.
    ///
    /// If that fails, this never returns. Its caller then keeps the answer's bytes, so that a guard does not take the
    /// answer for one that the client has seen.
    pub async fn write(&self, json: &str) {
        // Valid JSON has a line break only as white space.
        let line = without_bom(json).trim().replace(['\r', '\n'], " ");
        let receipt = self.output.queue(line.into_bytes(), &SendGate::default());
        if let Some(receipt) = receipt
            && receipt.await.is_ok()
        {
            return;
        }
        self.is_closed.send_replace(true);
        std::future::pending::<()>().await;
    }

    pub fn is_closed(&self) -> bool {
        *self.is_closed.borrow()
    }

    /// Waits until a write has found that the client is no longer reading.
    pub async fn closed(&self) {
        _ = self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await;
    }
}
