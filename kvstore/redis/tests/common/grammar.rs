//! Random commands, made from the usage lines of the command reference.

/// They would stop, silence or lock out the fuzzer.
const SPARED: [&str; 9] = [
    "shutdown",
    "quit",
    "monitor",
    "client|pause",
    "client|reply",
    "client|kill",
    "config|set",
    "acl|setuser",
    "reset",
];
const NUMBERS: [&str; 16] = [
    "0",
    "1",
    "1",
    "2",
    "3",
    "-1",
    "-2",
    "100",
    "70000",
    "2147483648",
    "9223372036854775807",
    "-9223372036854775808",
    "1.5",
    "inf",
    "-inf",
    "nan",
];
const TEXTS: [&str; 18] =
    ["a", "b", "c", "", "*", "-", "+", "(a", "[b", "(1", "$", ">", "~", "1-1", "i8", "u63", "#1", "km"];

pub fn pick<T: Copy>(choices: &[T]) -> T {
    choices[pavo_sim::random().usize(..choices.len())]
}

pub fn usages() -> Vec<String> {
    let is_wanted = |usage: &&str| {
        let words: Vec<_> = usage.split(' ').take(2).collect();
        let is_spared =
            |name: String| SPARED.contains(&&*name) || name.contains("subscribe") || name.starts_with("pavo.snapshot");
        !is_spared(words[0].to_lowercase()) && !is_spared(words.join("|").to_lowercase())
    };
    let reference = pavo_redis::command_reference();
    let usages = reference.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    usages.filter(is_wanted).map(String::from).collect()
}

/// Each word of the usage is kept if it is a keyword, and replaced if it is a placeholder.
pub fn random_command(usage: &str) -> Vec<&str> {
    let (mut command, mut optional, mut rng) = (Vec::new(), false, pavo_sim::random());
    for part in usage.split(' ').filter(|part| !part.starts_with("...")) {
        optional |= part.starts_with('[');
        let word = pick(&part.split("\\|").collect::<Vec<_>>()).trim_matches(['[', ']']);
        match word {
            _ if optional && rng.bool() => {}
            _ if word.starts_with(|letter: char| letter.is_ascii_uppercase()) => command.push(word),
            "key" | "source" | "destination" => command.push(pick(&["a", "b", "c", "d", "e", "f"])),
            _ => command.push(if rng.u8(..3) > 0 { pick(&NUMBERS) } else { pick(&TEXTS) }),
        }
    }
    command
}
