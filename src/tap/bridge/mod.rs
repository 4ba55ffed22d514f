//! A bridge: a tap that is a stdio server for its client, and an HTTP client of a remote server.
//!
//! The bridge does what the client's own HTTP transport would. It sends each request through an [`InProcessProxy`],
//! which records, guards and injects faults as it does for a client on a port. The bridge sends a message again only
//! after a refusal that proves that the message did not run, or if the message changes nothing.
//!
//! | Type | Job |
//! | --- | --- |
//! | [`Relay`] | Takes each of the client's messages to the server, and handles cancellations. |
//! | [`Sessions`] | Begins, replaces and ends the sessions of the legacy protocol. |
//! | [`Exchanger`] | Posts one message, and gives the client what comes back. |
//! | [`Sender`] | Sends one HTTP request, and again after a new token or a redirect. |
//! | [`BrowserLogin`] | Opens the browser when only a login will do. |
//! | [`StdioClient`] | Writes to the client, and knows which of its requests are open. |

mod client;
mod exchange;
mod failure;
mod input;
mod login;
mod message;
mod open_request;
mod relay;
mod response;
mod sender;
mod server_stream;
mod session;
mod sessions;
mod shutdown;
mod tool_schemas;

use std::rc::Rc;

use super::error::StartError;
use super::faults::{Injector, Transport};
use super::guard::Guard;
use super::http::InProcessProxy;
use super::session::TapSession;
use super::setup::{Options, Setup};
use crate::config::{ConfigLoader, Endpoint, Remote};
use crate::engine::retry::HangUp;
use crate::net::PipeWriter;
use crate::net::http::Client;
use crate::platform::blocking;
use crate::runtime;
use client::StdioClient;
use exchange::Exchanger;
use input::Input;
use login::BrowserLogin;
use relay::Relay;
use sender::Sender;
pub use sessions::HttpTransportKind;
use sessions::Sessions;
use shutdown::Shutdown;

/// Serves until the client hangs up, or the tap is interrupted. Without a `transport`, the server's is detected.
pub fn serve_bridge(
    loader: ConfigLoader,
    options: Options,
    remote: Remote,
    transport: Option<HttpTransportKind>,
) -> Result<(), StartError> {
    super::faults::check(&options.faults, Transport::Http)?;
    let (setup, peer) = Setup::bridged(loader, options, remote)?;
    let setup = Rc::new(setup);
    let address = peer.address()?;
    let Endpoint::Http { url, headers } = address.endpoint.clone() else { unreachable!("the target is a URL") };
    let http = Client::new(&url, &address.access.network).map_err(|error| StartError::Network(error.into()))?;
    runtime::run(async {
        let interruption = runtime::wait_for_interrupt();
        let output = PipeWriter::new(blocking(std::io::stdout())?);
        let mut inputs = input::read_in_background(blocking(std::io::stdin())?);
        let secrets = address.secrets.clone();
        let tap_session = TapSession::open_with_login(&setup, address, Some(&peer));
        let guard = setup.options.is_guard.then(|| Guard::new(&setup, tap_session.clone()));
        let faults = Injector::new(tap_session.as_deref(), &setup.options.faults, Transport::Http);
        let proxy =
            InProcessProxy::new(&setup, tap_session.clone(), guard.clone(), faults.clone(), url.clone(), secrets, http);
        let proxy = Rc::new(proxy);

        let credentials = tap_session.as_ref().and_then(|tap_session| tap_session.credentials.clone());
        let sender = Sender::new(proxy.clone(), url, headers, credentials, BrowserLogin::default());
        let client = Rc::new(StdioClient::new(output));
        let exchanger = Rc::new(Exchanger { sender, client: client.clone() });
        let sessions = Sessions::new(exchanger.clone(), proxy.clone(), transport);
        let relay = Rc::new(Relay::new(proxy, exchanger, sessions));
        let shutdown = Shutdown { relay: &relay, client: &client, session: tap_session.as_deref(), guard };

        let serving = async {
            let how = loop {
                tokio::select! {
                    input = inputs.recv() => match input {
                        Some(Input::Line(line)) => relay.start(line),
                        Some(Input::Oversized(start)) => relay.refuse_oversized(&start),
                        Some(Input::End(how)) => break how,
                        None => break HangUp::Disconnect,
                    },
                    () = client.closed() => break HangUp::Disconnect,
                }
            };
            shutdown.linger(how).await;
        };
        tokio::select! {
            () = serving => {}
            () = interruption => {}
        }
        faults.close();
        shutdown.finish().await;
        Ok(())
    })?
}
