//! Detects an artifact chunk that is out of sequence in its stream.

use std::collections::HashMap;

use serde::Deserialize;

use super::ParsedResponse;
use crate::protocol::jsonrpc;
use crate::util::text::excerpt;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ArtifactFields {
    artifact: Option<ArtifactId>,
    artifacts: Vec<ArtifactId>,
    append: bool,
    last_chunk: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ArtifactId {
    artifact_id: String,
}

/// Whether each artifact has had its last chunk. Nothing is known until the stream has shown its task.
#[derive(Default)]
pub struct ChunkChecker(Option<HashMap<String, bool>>);

impl ChunkChecker {
    /// Records an event, and returns how it breaks the sequence, if it does.
    pub fn check(&mut self, response: &ParsedResponse<'_>) -> Option<String> {
        let ArtifactFields { artifact, artifacts, append, last_chunk } = jsonrpc::object(response.json)?;
        if response.is_whole() {
            self.0 = Some(artifacts.into_iter().map(|artifact| (artifact.artifact_id, false)).collect());
        }
        let id = artifact?.artifact_id;
        let problem = match self.0.as_mut()?.insert(id.clone(), last_chunk) {
            None if append => "was appended to before it began",
            Some(true) if append => "was appended to after its last chunk",
            _ => return None,
        };
        Some(format!("the artifact `{}` {problem}; that chunk is kept", excerpt(&id)))
    }
}
