//! What holds of each parser whatever it is fed: arbitrary bytes, and valid input with mistakes in it.
//!
//! `INDOUBT_CASES=100` tries a hundred times as many inputs. A failure prints its seed and its input.

mod formats;
mod protocols;
mod settings;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::Value;
use tempfile::NamedTempFile;

/// What one parser or another treats specially, with a `|` between them.
const MARKS: &str = "\"|'|\\|{|}|[|]|{{|}}|:|,|=|.|*|-|/|$|${|%|#|@|?| |\t|\n|\r|\r\n|\n\n|\0|\x1b[2J|\u{9b}|\u{feff}|\u{202e}|\
                     é|İ|日本|👩‍👩‍👧|\u{301}|\u{fe0f}|\\u|\\ud800|NaN|-Infinity|null|0|-1|1e999|4294967296|18446744073709551616";
/// JSON values that a peer is not expected to send, with a `|` between them.
const ODDITIES: &str = r#"null|true|0|-1|0.5|1e999|-1e999|9223372036854775807|18446744073709551616|""|"é\u001b日"|[]|[null]|[[]]|[{}]|{}|{"":{}}"#;

/// Gives `holds` each sample, and then `count` inputs made from them. It asserts a property, and says whether the
/// parser took the input. Some must be taken, or the property was never put to the test.
pub fn for_bytes(samples: &[impl AsRef<[u8]>], count: u64, mut holds: impl FnMut(&[u8], &mut Rng) -> bool) {
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    let scale = std::env::var("INDOUBT_CASES").map_or(1, |scale| scale.parse().unwrap());
    let mut run = |input: &[u8], seed: u64, rng: &mut Rng| {
        catch_unwind(AssertUnwindSafe(|| holds(input, rng)))
            .unwrap_or_else(|_| panic!("seed {seed}: b\"{}\"", input[..input.len().min(2_000)].escape_ascii()))
    };
    samples.iter().for_each(|sample| _ = run(sample, 0, &mut Rng::with_seed(0)));
    let is_taken = |seed: &u64| {
        let mut rng = Rng::with_seed(*seed);
        run(&input(&samples, &mut rng), *seed, &mut rng)
    };
    let taken = (1..=count * scale).filter(is_taken).count() as u64;
    assert!(taken * 50 >= count * scale, "only {taken} inputs were taken");
}

/// The same for a parser that is given text.
pub fn for_texts(samples: &[impl AsRef<[u8]>], count: u64, mut holds: impl FnMut(&str, &mut Rng) -> bool) {
    for_bytes(samples, count, |bytes, rng| holds(&String::from_utf8_lossy(bytes), rng));
}

/// The same for one that is given JSON.
pub fn for_values(samples: &[impl AsRef<[u8]>], count: u64, mut holds: impl FnMut(&Value) -> bool) {
    for_bytes(samples, count, |bytes, _| serde_json::from_slice(bytes).is_ok_and(|value| holds(&value)));
}

pub fn saved(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

fn input(samples: &[&[u8]], rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..16) {
        0 => (0..rng.usize(..200)).map(|_| rng.u8(..)).collect(),
        1 => (0..rng.usize(..24)).flat_map(|_| one_of(MARKS, rng).bytes()).collect(),
        kind => {
            let mut bytes = samples[rng.usize(..samples.len())].to_vec();
            for _ in 0..rng.usize(1..=3 + bytes.len() / 1_000) {
                let donor = samples[rng.usize(..samples.len())];
                if kind < 8 || spoil_json(&mut bytes, donor, rng).is_none() {
                    spoil_bytes(&mut bytes, donor, rng);
                }
            }
            bytes
        }
    }
}

fn one_of(choices: &'static str, rng: &mut Rng) -> &'static str {
    rng.choice(Vec::from_iter(choices.split('|'))).unwrap()
}

fn spoil_bytes(bytes: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let mut stretch = |len: usize| {
        let from = rng.usize(..=len);
        from..len.min(from + rng.usize(..24))
    };
    let (here, there) = (stretch(bytes.len()), stretch(donor.len()));
    let before = here.start..here.start;
    match rng.u8(..12) {
        0 => bytes.truncate(here.start),
        1 | 2 => drop(bytes.drain(here)),
        3 => bytes.insert(here.start, rng.u8(..)),
        4 => drop(bytes.splice(before, donor[there].to_vec())),
        5 => drop(bytes.splice(before, one_of(MARKS, rng).repeat(rng.usize(..300)).into_bytes())),
        6 => drop(bytes.splice(here, one_of(MARKS, rng).bytes())),
        _ => drop(bytes.splice(before, one_of(MARKS, rng).bytes())),
    }
}

/// Changes one value in one line of JSON and leaves it JSON, so that the mistake gets past the syntax.
fn spoil_json(bytes: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) -> Option<()> {
    let any_line = |bytes: &[u8], rng: &mut Rng| {
        let at = rng.usize(..=bytes.len());
        let from = memchr::memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1);
        let line = from..memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |len| at + len);
        Some((serde_json::from_slice::<Value>(&bytes[line.clone()]).ok()?, line))
    };
    let (mut value, line) = any_line(bytes, rng)?;
    *any_part(&mut value, rng) = match any_line(donor, rng).filter(|_| rng.bool()) {
        Some((mut other, _)) => any_part(&mut other, rng).take(),
        None => serde_json::from_str(one_of(ODDITIES, rng)).unwrap(),
    };
    bytes.splice(line, value.to_string().into_bytes());
    Some(())
}

fn any_part<'a>(value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let count = value.as_array().map(Vec::len).or(value.as_object().map(|members| members.len())).unwrap_or(0);
    if count == 0 || rng.u8(..8) == 0 {
        return value;
    }
    let at = rng.usize(..count);
    match value {
        Value::Array(items) => any_part(&mut items[at], rng),
        other => any_part(other.as_object_mut().unwrap().values_mut().nth(at).unwrap(), rng),
    }
}

/// The bytes in pieces of random lengths, as a pipe or a socket may give them.
fn chunks<'a>(mut bytes: &'a [u8], rng: &mut Rng) -> Vec<&'a [u8]> {
    std::iter::from_fn(|| bytes.split_off(..rng.usize(1..12).min(bytes.len())).filter(|it| !it.is_empty())).collect()
}
