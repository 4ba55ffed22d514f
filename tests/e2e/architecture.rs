//! The layering that `docs/architecture.md` describes.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The top-level modules in the order of the page's table, highest first.
fn documented_layers() -> Vec<String> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let (_, section) = page.split_once("## Modules").unwrap();
    let section = section.split("\n## ").next().unwrap();
    let row = Regex::new(r"(?m)^\| `(\w+)` \|").unwrap();
    row.captures_iter(section).map(|found| found[1].to_owned()).collect()
}

/// The Rust files under a folder, without those that hold only tests.
fn source_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        }
        if path.is_dir() {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

#[test]
fn the_architecture_page_lists_every_module() {
    let mut modules: Vec<String> = fs::read_dir(Path::new(ROOT).join("src"))
        .unwrap()
        .map(|entry| entry.unwrap().path().file_stem().unwrap().to_string_lossy().into_owned())
        .filter(|name| name != "main" && name != "properties")
        .collect();
    let mut layers = documented_layers();
    modules.sort();
    layers.sort();
    assert_eq!(layers, modules);
}

#[test]
fn a_module_imports_only_those_below_it() {
    let layers = documented_layers();
    // A group, as in `crate::{a, b}`, is matched too, and refused: it would hide its modules from this test.
    let import = Regex::new(r"\bcrate::(\w+|\{)").unwrap();
    let mut faults = Vec::new();
    for (index, module) in layers.iter().enumerate() {
        for path in source_files(&Path::new(ROOT).join("src").join(module)) {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            for found in import.captures_iter(code) {
                if !layers[index..].iter().any(|allowed| *allowed == found[1]) {
                    faults.push(format!("{} imports {}, which is not below {module}", path.display(), &found[0]));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
