//! Imports point down the list of folders in docs/architecture.md, so there can be no cycle.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The names in the first column of the page's table, top first.
fn documented_order() -> Vec<String> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let row = Regex::new(r"(?m)^\| `(\w+)(/|\.rs)` \|").unwrap();
    row.captures_iter(&page).map(|found| found[1].to_owned()).collect()
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(Some(path).filter(|path| path.extension().is_some_and(|it| it == "rs"))),
    }
}

/// The top-level names that a file reaches for. `depth` is how many `super`s lead from it to the crate's root.
fn imports(code: &str, depth: usize) -> Vec<String> {
    let code = Regex::new(r"(?m)^\s*//.*").unwrap().replace_all(code, "");
    let start = format!(r"(?m)(?:\bcrate::|^(?:pub )?use (?:super::){{{depth}}})");
    let paths = Regex::new(&format!(r"{start}(?:(\w+)|\{{([^;]*)\}};)")).unwrap();
    let (nested, first_name) = (Regex::new(r"\{[^{}]*\}").unwrap(), Regex::new(r"(?:^|,)\s*(\w+)").unwrap());
    let mut names = Vec::new();
    for path in paths.captures_iter(&code) {
        let mut list = path.get(1).or(path.get(2)).unwrap().as_str().to_owned();
        while list.contains('{') {
            list = nested.replace_all(&list, "").into_owned();
        }
        names.extend(first_name.captures_iter(&list).map(|name| name[1].to_owned()));
    }
    names
}

#[test]
fn every_form_of_import_is_seen() {
    let code = "use crate::a::X;\nuse crate::{b, c::{d, e}};\nuse super::super::f;\nuse super::g;\n// crate::h\nlet _ = crate::i::j();";
    assert_eq!(imports(code, 2), ["a", "b", "c", "f", "i"]);
}

#[test]
fn no_import_points_up() {
    let (order, src) = (documented_order(), root().join("src"));
    let mut faults = Vec::new();
    for file in sources(src.clone()) {
        let module = file.strip_prefix(&src).unwrap().with_extension("");
        let parts: Vec<_> =
            module.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        if matches!(parts[..], ["lib" | "main"]) {
            continue;
        }
        let height = order.iter().position(|name| name == parts[0]);
        let above =
            &order[..height.unwrap_or_else(|| panic!("docs/architecture.md does not list {}", parts[0]))];
        let names = imports(&fs::read_to_string(&file).unwrap(), parts.len());
        faults.extend(
            names.iter().filter(|name| above.contains(name)).map(|name| format!("{module:?} imports {name}")),
        );
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
