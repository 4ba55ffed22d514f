//! Writes what an agent produced to files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Session;
use crate::a2a::{Content, Part, task};
use crate::call::Call;
use crate::text::is_hazard;

const MAX_NAME_BYTES: usize = 120;

/// What became of one part of an artifact.
pub enum Saved {
    File(PathBuf),
    /// The agent gave only a URL, which is never fetched.
    Link(String),
}

impl Session {
    /// Saves each part of a call's artifacts in a directory, and overwrites nothing.
    pub fn save_artifacts(&self, call: &Call, directory: &Path) -> Result<Vec<Saved>, String> {
        let result = self.answer(call).map_err(|error| error.to_string())?.and_then(|answer| answer.of_agent());
        let dialect = self.fold.number(call.id).and_then(|number| self.fold.dialect(number));
        let mut saved = Vec::new();
        for artifact in result.iter().flat_map(task::artifacts) {
            let unwrap = |part: Part| dialect.into_iter().fold(part, Part::unwrapped);
            let parts: Vec<Part> = artifact.parts.into_iter().map(unwrap).collect();
            for chunks in parts.chunk_by(is_continued) {
                let Some(bytes) = chunks.iter().map(Part::bytes).collect::<Option<Result<Vec<Vec<u8>>, _>>>() else {
                    saved.push(Saved::Link(chunks[0].describe()));
                    continue;
                };
                let name = file_name(&artifact.name, &chunks[0]);
                let bytes = bytes.map_err(|error| format!("the agent's file {name} is not valid base64: {error}"))?;
                let written = fs::create_dir_all(directory).and_then(|()| write_new(directory, &name, &bytes.concat()));
                saved.push(Saved::File(
                    written.map_err(|error| format!("cannot write to {}: {error}", directory.display()))?,
                ));
            }
        }
        Ok(saved)
    }
}

/// A file that was streamed stays in as many parts as it had chunks, which repeat its name or have none.
fn is_continued(part: &Part, next: &Part) -> bool {
    let is_same_kind = matches!(
        (&part.content, &next.content),
        (Content::Raw(_), Content::Raw(_)) | (Content::Text(_), Content::Text(_))
    );
    is_same_kind && if next.filename.is_some() { next.filename == part.filename } else { next.media_type.is_none() }
}

/// The agent chooses the name, so it must not lead out of the directory, or be hidden in it.
fn file_name(artifact: &str, part: &Part) -> String {
    let given = part.filename.as_deref().unwrap_or(artifact).rsplit(['/', '\\']).next().unwrap_or_default();
    let name = given.trim().trim_start_matches(['.', '-']).replace(is_hazard, "_");
    let name =
        Some(&name[..name.floor_char_boundary(MAX_NAME_BYTES)]).filter(|name| !name.is_empty()).unwrap_or("artifact");
    if name.contains('.') { name.to_owned() } else { format!("{name}.{}", part.extension()) }
}

fn write_new(directory: &Path, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    for number in 1.. {
        let path = directory.join(if number == 1 { name.to_owned() } else { format!("{stem}-{number}.{extension}") });
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return file?.write_all(bytes).map(|()| path),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}
