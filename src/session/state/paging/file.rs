//! The temporary file behind a paged session.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::platform;

/// The quickest of the ordinary levels. The items of a page are much alike, so it is enough.
const COMPRESSION_LEVEL: i32 = 1;
/// Only this process can reach the file, so a failure to read it is a failure of the disk, as it would be with swap.
const UNREADABLE: &str = "the disk cannot read back a temporary file; the recording is not affected";

pub struct PageFile {
    directory: PathBuf,
    /// Created on first use, which a short session never comes to.
    file: OnceLock<File>,
    len: AtomicU64,
}

/// Where a page is in the file.
#[derive(Clone, Copy)]
pub(super) struct StoredPage {
    offset: u64,
    len: usize,
}

impl PageFile {
    pub(super) fn new(directory: PathBuf) -> PageFile {
        PageFile { directory, file: OnceLock::new(), len: AtomicU64::new(0) }
    }

    pub(super) fn store<T: Serialize>(&self, items: &[T]) -> io::Result<StoredPage> {
        let bytes = zstd::bulk::compress(&serde_json::to_vec(items)?, COMPRESSION_LEVEL)?;
        let offset = self.len.load(Relaxed);
        self.write(&bytes, offset)?;
        self.len.fetch_add(bytes.len() as u64, Relaxed);
        Ok(StoredPage { offset, len: bytes.len() })
    }

    pub(super) fn load<T: DeserializeOwned>(&self, page: StoredPage) -> Vec<T> {
        let mut bytes = vec![0; page.len];
        self.read(&mut bytes, page.offset);
        serde_json::from_slice(&zstd::decode_all(&bytes[..]).expect(UNREADABLE)).expect(UNREADABLE)
    }

    /// Adds `len` zeros to the file, and returns their offset.
    pub(super) fn allocate(&self, len: u64) -> io::Result<u64> {
        let offset = self.len.load(Relaxed);
        // A write that failed half-way may have left bytes at the end.
        self.file()?.set_len(offset)?;
        self.file()?.set_len(offset + len)?;
        Ok(self.len.fetch_add(len, Relaxed))
    }

    pub(super) fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        platform::write_all_at(self.file()?, bytes, offset)
    }

    /// Reads bytes that have been written or allocated.
    pub(super) fn read(&self, to: &mut [u8], offset: u64) {
        self.file().and_then(|file| platform::read_exact_at(file, to, offset)).expect(UNREADABLE);
    }

    fn file(&self) -> io::Result<&File> {
        match self.file.get() {
            Some(file) => Ok(file),
            None => {
                let file = tempfile::tempfile_in(&self.directory)?;
                platform::make_file_private(&file)?;
                Ok(self.file.get_or_init(|| file))
            }
        }
    }
}
