//! The layering that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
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

/// For each file or folder directly in a module, the names that it imports from that module.
fn imports_within(module: &str) -> BTreeMap<String, BTreeSet<String>> {
    let root = Path::new(ROOT).join("src").join(module);
    let import = Regex::new(&format!(r"\b(crate::{module}::|(?:super::)+)(\w+|\{{[^;]*)")).unwrap();
    let word = Regex::new(r"\w+").unwrap();
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for path in source_files(&root) {
        let relative = path.strip_prefix(&root).unwrap().with_extension("");
        let parts: Vec<&str> = relative.iter().filter_map(|part| part.to_str()).filter(|part| *part != "mod").collect();
        let Some(child) = parts.first() else { continue };
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for line in code.split("\nuse ").skip(1).filter_map(|rest| rest.split(';').next()) {
            let Some(found) = import.captures(line) else { continue };
            if found[1].starts_with("crate") || found[1].matches("super").count() == parts.len() {
                let names = word.find_iter(&found[2]).map(|name| name.as_str().to_owned());
                imports.entry((*child).to_owned()).or_default().extend(names);
            }
        }
    }
    imports
}

fn reaches(imports: &BTreeMap<String, BTreeSet<String>>, from: &str, to: &str) -> bool {
    let mut seen = BTreeSet::new();
    let mut pending = vec![from];
    while let Some(next) = pending.pop() {
        pending.extend(imports.get(next).into_iter().flatten().map(String::as_str).filter(|name| seen.insert(*name)));
    }
    seen.contains(to)
}

/// The pairs of a module's folders that import each other, directly or through other files of the module.
fn circles_in(module: &str) -> Vec<String> {
    let imports = imports_within(module);
    let is_folder = |name: &&String| Path::new(ROOT).join("src").join(module).join(name).is_dir();
    let folders: Vec<&String> = imports.keys().filter(is_folder).collect();
    let mut circles = Vec::new();
    for (index, one) in folders.iter().enumerate() {
        for other in &folders[index + 1..] {
            if reaches(&imports, one, other) && reaches(&imports, other, one) {
                circles.push(format!("{module}/{one} and {module}/{other} import each other"));
            }
        }
    }
    circles
}

#[test]
fn the_folders_of_a_module_do_not_import_each_other_in_a_circle() {
    for module in documented_layers() {
        let circles = circles_in(&module);
        assert!(circles.is_empty(), "{}", circles.join("\n"));
    }
}
