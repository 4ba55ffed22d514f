//! `save`: saves the files in a call's result.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::files::{describe, open_all, save_to};
use crate::session::SavedArtifact;
use crate::util::text::sanitize;

pub fn save(context: &Context, prefix: &str, directory: &Path, opens: bool) -> Result<Exit> {
    let locator = context.runtime.store.find(prefix)?;
    let saved = save_to(&locator, directory)?;
    if opens {
        open_all(&saved);
    }
    if saved.is_empty() {
        bail!("call {} has no artifacts or other files; `indoubt show {0}` tells what it has", locator.call);
    }
    for artifact in &saved {
        if !context.out.is_json {
            context.out.line(sanitize(&describe(artifact)));
            continue;
        }
        match artifact {
            SavedArtifact::File(path) => context.out.json(&json!({"path": path.to_string_lossy()})),
            SavedArtifact::Link(link) => context.out.json(&json!({"path": null, "link": link})),
        }
    }
    Ok(Exit::Done)
}
