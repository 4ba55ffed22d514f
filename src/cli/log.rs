//! indoubt's own diagnostics, which go to the file that `INDOUBT_LOG` names.

use std::path::Path;

use anyhow::{Result, anyhow};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::platform;

const VARIABLE: &str = "INDOUBT_LOG";

/// Starts the log, if there is to be one.
pub fn start() -> Result<()> {
    let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) else { return Ok(()) };
    let file = platform::private_file().append(true).create(true).open(&path).map_err(|error| {
        anyhow!(
            "cannot write the log {}: {error}; set {VARIABLE} to another file, or unset it",
            Path::new(&path).display()
        )
    })?;
    // Libraries log headers and URLs, which may hold credentials.
    let own_events = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::DEBUG);
    tracing_subscriber::registry().with(tracing_subscriber::fmt::layer().with_writer(file)).with(own_events).init();
    tracing::debug!(version = env!("CARGO_PKG_VERSION"), process = std::process::id(), "started");
    Ok(())
}
