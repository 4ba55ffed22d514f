//! Packs the binary's relocations where the system can load them so.
//!
//! The loader reads all of them at start-up, and unpacked they are an eighth of a tap's memory.

use std::env::var;
use std::process::Command;

/// The first glibc that understands `DT_RELR`.
const LEAST_GLIBC: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    if var("HOST") == var("TARGET")
        && var("CARGO_CFG_TARGET_ENV").is_ok_and(|it| it == "gnu")
        && glibc() >= Some(LEAST_GLIBC)
    {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    let said = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = said.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}
