//! Within each crate, imports go one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sparkquota_e2e::tools::workspace;

/// A module's code, with that of its submodules and without its tests.
fn code_of(path: &Path) -> String {
    if path.is_dir() {
        return std::fs::read_dir(path).unwrap().map(|entry| code_of(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n") + "\n"
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first name of each path that begins with `crate::`.
fn imported(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        match path.strip_prefix('{') {
            Some(list) => names.extend(list.split(';').next().unwrap().split(',').filter_map(|it| words(it).next())),
            None => names.extend(words(path).next()),
        }
    }
    names
}

/// For each module of a crate, the others that it uses.
fn imports_in(sources: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let mut modules = BTreeMap::new();
    for path in std::fs::read_dir(sources).unwrap().map(|entry| entry.unwrap().path()) {
        modules.insert(path.file_stem().unwrap().to_str().unwrap().to_owned(), code_of(&path));
    }
    let root: String = ["lib", "main"].into_iter().filter_map(|name| modules.remove(name)).collect();
    let mut homes: BTreeMap<&str, &str> = modules.keys().map(|name| (name.as_str(), name.as_str())).collect();
    for export in root.split("pub use ").skip(1) {
        let mut names = words(export.split(';').next().unwrap());
        if let Some(home) = names.next().filter(|name| modules.contains_key(*name)) {
            homes.extend(names.map(|name| (name, home)));
        }
    }
    let used_by = |name: &str, code: &str| {
        imported(code)
            .into_iter()
            .filter_map(|it| homes.get(it))
            .filter(|home| **home != name)
            .map(|it| it.to_string())
            .collect()
    };
    modules.iter().map(|(name, code)| (name.clone(), used_by(name, code))).collect()
}

#[test]
fn no_crate_has_a_cycle_of_modules() {
    let (mut cycles, mut seen) = (Vec::new(), 0);
    for folder in std::fs::read_dir(workspace().join("crates")).unwrap().map(|entry| entry.unwrap().path()) {
        let mut imports = imports_in(&folder.join("src"));
        seen += imports.values().map(BTreeSet::len).sum::<usize>();
        // What uses nothing that is left, or is used by nothing that is left, is in no cycle.
        loop {
            let left = imports.clone();
            imports.retain(|name, used| {
                used.retain(|it| left.contains_key(it));
                !used.is_empty() && left.values().any(|others| others.contains(name))
            });
            if imports == left {
                break;
            }
        }
        cycles.extend((!imports.is_empty()).then_some((folder, imports)));
    }
    assert!(seen > 100 && cycles.is_empty(), "{seen} imports; in cycles: {cycles:?}");
}
