//! Core's modules import one way only: from those that `lib.rs` declares before them.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn each_module_imports_only_from_those_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(root.join("lib.rs")).unwrap();
    let modules: Vec<_> = (lib.lines())
        .filter_map(|line| {
            line.trim_start_matches("pub ")
                .strip_prefix("mod ")?
                .strip_suffix(';')
        })
        .collect();
    assert!(modules.contains(&"pipeline"));

    for (layer, module) in modules.iter().enumerate() {
        for file in sources(&root.join(module)) {
            let text = fs::read_to_string(&file).unwrap();
            // Docs may link anywhere, and an exported macro expands in another crate.
            let code = text
                .lines()
                .filter(|line| !line.trim_start().starts_with("//") && !line.contains("$crate"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let name = path.split([':', ';']).next().unwrap();
                // An exported macro is at the root, wherever it is written.
                assert!(
                    modules[..=layer].contains(&name) || name.contains('!'),
                    "{}: crate::{path}",
                    file.display()
                );
            }
        }
    }
}
