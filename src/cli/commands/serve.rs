//! `serve`: mocks a peer from its recording.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use crate::cli::exit::Exit;
use crate::cli::output;
use crate::net::origin_check::Allowlist;
use crate::replay::mock::{MockPeer, serve_http, serve_stdio};
use crate::util::progress::StderrBar;

#[derive(Args)]
pub struct ServeArgs {
    /// A recording, another tool's trace, or a unique prefix of a session's id
    pub file: PathBuf,
    /// The recorded peer to stand in for, if there are several
    #[arg(long, value_name = "PEER")]
    peer: Option<String>,
    /// Listen for HTTP on this port of loopback, or on HOST:PORT, in place of stdio
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Accept requests for this host name too. Repeat it for several
    #[arg(long, value_name = "NAME", requires = "listen")]
    allow_host: Vec<String>,
    /// Accept requests from pages of this origin too. Repeat it for several
    #[arg(long, value_name = "ORIGIN", requires = "listen")]
    allow_origin: Vec<String>,
}

pub fn serve(file: &Path, ServeArgs { peer, listen, allow_host, allow_origin, .. }: ServeArgs) -> Result<Exit> {
    // On stdio, the terminal belongs to the client.
    let bar = listen.is_some().then(StderrBar::enable);
    let mock = MockPeer::new(file, peer.as_deref(), output::warn)?;
    drop(bar);
    match listen {
        Some(listen) => {
            serve_http(mock, &listen, Allowlist { hosts: allow_host, origins: allow_origin }, output::warn)?;
        }
        None => serve_stdio(mock)?,
    }
    Ok(Exit::Done)
}
