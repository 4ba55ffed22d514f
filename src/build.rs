//! Links the binary so that a tap touches few of its pages. Most of a tap's memory is those pages.

use std::collections::BTreeSet;
use std::env::var;
use std::path::Path;
use std::process::Command;

/// The first glibc that understands `DT_RELR`.
const LEAST_GLIBC: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    if var("HOST") != var("TARGET") || !var("CARGO_CFG_TARGET_ENV").is_ok_and(|it| it == "gnu") {
        return;
    }
    // The loader reads every relocation at start-up, and unpacked they are an eighth of a tap's memory.
    if glibc() >= Some(LEAST_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    if var("PROFILE").is_ok_and(|it| it == "release") && has_usual_linker() {
        let script = Path::new(&var("OUT_DIR").expect("cargo sets it")).join("tap.ld");
        std::fs::write(&script, gathering(include_str!("tap.order"))).expect("OUT_DIR can be written to");
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    }
}

/// A linker script that puts these functions side by side. The kernel maps 64 KiB or more around each one that runs.
///
/// Another compiler or another version gives them other hashes. So the namesakes of those before the blank line, which
/// are a plain tap's, come next. They are a few times as many.
fn gathering(symbols: &str) -> String {
    let lines = symbols.lines().filter(|line| !line.starts_with('#'));
    let namesakes: BTreeSet<&str> = lines.clone().take_while(|line| !line.is_empty()).map(without_hash).collect();
    let symbols = lines.filter(|line| !line.is_empty());
    let sections: String =
        symbols.chain(namesakes).map(|it| format!("*(.text.{it}* .text.unlikely.{it}*)\n")).collect();
    format!("SECTIONS {{ .text.tap : {{\n{sections}}} }} INSERT BEFORE .text;\n")
}

/// The standard library's symbols begin with `_R` and have hashes throughout. Other crates' end in theirs.
fn without_hash(symbol: &str) -> &str {
    match symbol.rfind("17h") {
        _ if symbol.starts_with("_R") => "_R",
        Some(at) => &symbol[..at],
        None => symbol,
    }
}

/// GNU ld and lld take a script with `INSERT`, and mold and gold do not.
fn has_usual_linker() -> bool {
    var("RUSTC_LINKER").is_err() && !var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.contains("link"))
}

fn glibc() -> Option<(u32, u32)> {
    let said = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = said.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}
