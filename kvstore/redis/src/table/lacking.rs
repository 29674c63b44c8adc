//! Commands that Redis has and Pavo does not, so that their errors can say so.

use crate::protocol::Args;

const ARRAYS: &str = "arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget armset \
                      arnext arop arring arscan arseek arset";
const VECTOR_SETS: &str = "vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim";

/// What Pavo lacks for a command that has no row.
#[cold]
pub fn lacking(args: Args) -> Option<&'static str> {
    let name = args.word(0);
    let is_among = |names: &str| names.split(' ').any(|known| known == &*name);
    match &*name {
        "hotkeys" => Some("tracking of hot keys"),
        _ if is_among(ARRAYS) => Some("arrays"),
        _ if is_among(VECTOR_SETS) => Some("modules, such as that of vector sets"),
        "module" if matches!(&*args.word(1), "load" | "loadex" | "unload") => Some("modules"),
        // A module puts its own name before those of its commands.
        _ if name.split_once('.').is_some_and(|(module, _)| module != "pavo") => Some("modules"),
        _ => None,
    }
}
