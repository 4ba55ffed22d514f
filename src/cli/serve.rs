//! `serve`: a recording in place of its peer.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{Exit, output};
use crate::replay::serve::{StandIn, serve_http, serve_stdio};
use crate::transport::gatekeeper::Allowed;

#[derive(Args)]
pub struct ServeArgs {
    /// A recording, or another tool's trace
    file: PathBuf,
    /// Whom to stand in for, where the recording has several peers
    #[arg(long, value_name = "PEER")]
    peer: Option<String>,
    /// Speak HTTP on this port of loopback, or on HOST:PORT, and not stdio
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Let it be reached under this host name
    #[arg(long, value_name = "NAME", requires = "listen")]
    allow_host: Vec<String>,
    /// Let pages from this origin use it
    #[arg(long, value_name = "ORIGIN", requires = "listen")]
    allow_origin: Vec<String>,
}

pub fn serve(ServeArgs { file, peer, listen, allow_host, allow_origin }: ServeArgs) -> Result<Exit> {
    let stand_in = StandIn::new(&file, peer.as_deref(), output::warn)?;
    match listen {
        Some(listen) => {
            serve_http(stand_in, &listen, Allowed { hosts: allow_host, origins: allow_origin }, output::warn)?
        }
        None => serve_stdio(stand_in)?,
    }
    Ok(Exit::Done)
}
