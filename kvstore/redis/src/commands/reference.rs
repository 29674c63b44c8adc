//! docs/commands.md.

use super::prelude::*;
use crate::table::table;
use core::fmt::Write;

pub fn reference() -> String {
    super::install();
    let mut page = String::from(
        "# Commands\n\n\
         <!-- Generated from the rows in kvstore/redis/src/commands by `UPDATE_DOCS=1 cargo test -p pavo-redis docs`. -->\n\n\
         Commands behave as in Redis 7.0, except as [differences.md](differences.md) says. The ACL categories are those\n\
         that `+@name` grants. A command marked *alone* waits for all others to finish, and holds them off while it runs.\n\
         Writes marked *frees* or *amends* work on [a full volume](limits.md#a-full-volume).\n",
    );
    let mut group = "";
    for row in table().rows.iter().filter(|row| !row.name.ends_with("|help")) {
        if core::mem::replace(&mut group, row.group) != row.group {
            let _ = write!(page, "\n## {group}\n\n| Command | What it does | ACL categories |\n|---|---|---|\n");
        }
        if row.subcommands.is_empty() || row.arity == -1 {
            let usage = format!("{} {}", row.title(), row.usage).trim_end().replace('|', "\\|");
            let marks = [(ALONE, " *Alone.*"), (FREES, " *Frees.*"), (AMENDS, " *Amends.*")]
                .map(|(flag, mark)| if row.has(flag) { mark } else { "" });
            let categories: Vec<_> = row.category_names().collect();
            let _ = writeln!(page, "| `{usage}` | {}{} | {} |", row.summary, marks.concat(), categories.join(", "));
        }
    }
    page
}
