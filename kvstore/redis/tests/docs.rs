//! The generated pages under docs/ must match the tables. `UPDATE_DOCS=1` rewrites them.

use std::path::Path;

#[test]
fn docs_are_current() {
    let pages = [("commands.md", pavo_redis::command_reference()), ("settings.md", pavo_redis::settings::reference())];
    for (name, text) in pages {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name);
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        let is_current = std::fs::read_to_string(&path).is_ok_and(|found| found == text);
        assert!(is_current, "docs/{name} is out of date: run `UPDATE_DOCS=1 cargo test -p pavo-redis docs`");
    }
}
