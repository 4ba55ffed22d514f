//! Property tests for every parser, on arbitrary bytes and on valid input with mistakes in it.
//!
//! The inputs are the same on every run, and `INDOUBT_CASES=100` tries a hundred times as many.
//! A failure prints the smallest failing input that `proptest` could find.

mod formats;
mod inputs;
mod protocols;
mod settings;

use std::cell::{Cell, RefCell};
use std::io::Write;

use fastrand::Rng;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::Value;
use tempfile::NamedTempFile;

/// A parser has to accept at least one in this many inputs, or its property was hardly tested.
const MAX_INPUTS_PER_ACCEPTED: u32 = 50;
const MAX_SHRINK_STEPS: u32 = 2_000;

/// Runs `property` on each sample, and then on `count` inputs that are derived from the samples.
///
/// The property asserts what must hold, and returns whether the parser accepted the input. It gets a random number
/// generator for its other choices, whose seed is part of the test case.
pub fn for_bytes(samples: &[impl AsRef<[u8]>], count: u32, mut property: impl FnMut(&[u8], &mut Rng) -> bool) {
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    for sample in &samples {
        property(sample, &mut Rng::with_seed(0));
    }

    let scale: u32 = std::env::var("INDOUBT_CASES").map_or(1, |scale| scale.parse().unwrap());
    let cases = count * scale;
    let config = Config { cases, failure_persistence: None, max_shrink_iters: MAX_SHRINK_STEPS, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let property = RefCell::new(property);
    let accepted = Cell::new(0);
    let outcome = runner.run(&inputs::cases(&samples), |case| {
        if property.borrow_mut()(&case.bytes, &mut Rng::with_seed(case.seed)) {
            accepted.set(accepted.get() + 1);
        }
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    assert!(accepted.get() * MAX_INPUTS_PER_ACCEPTED >= cases, "only {} inputs were accepted", accepted.get());
}

/// Like [`for_bytes`], for a parser of text.
pub fn for_texts(samples: &[impl AsRef<[u8]>], count: u32, mut property: impl FnMut(&str, &mut Rng) -> bool) {
    for_bytes(samples, count, |bytes, rng| property(&String::from_utf8_lossy(bytes), rng));
}

/// Like [`for_bytes`], for a parser of JSON values.
pub fn for_values(samples: &[impl AsRef<[u8]>], count: u32, mut property: impl FnMut(&Value) -> bool) {
    for_bytes(samples, count, |bytes, _| serde_json::from_slice(bytes).is_ok_and(|value| property(&value)));
}

/// Writes the bytes to a temporary file.
pub fn saved(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

/// Splits the bytes into chunks of random lengths, as a pipe or a socket may.
fn chunks<'a>(mut bytes: &'a [u8], rng: &mut Rng) -> Vec<&'a [u8]> {
    let mut chunks = Vec::new();
    while !bytes.is_empty() {
        let (chunk, rest) = bytes.split_at(rng.usize(1..12).min(bytes.len()));
        chunks.push(chunk);
        bytes = rest;
    }
    chunks
}
