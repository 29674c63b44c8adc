//! Seeded fuzzing of the request parser, of every command, and of the parsers that scripts reach. The server must not
//! panic, each reply must be well formed, and no record may be left behind. `PAVO_FUZZ_SEEDS` makes the runs longer.

mod common;

use common::grammar::{pick, random_command, usages};
use common::*;
use pavo_redis::Value;
use pavo_sim::for_seeds;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PAVO_FUZZ_SEEDS").map_or(4, |seeds| seeds.parse().unwrap())
}

fn mutate(bytes: &[u8], pieces: &[&[u8]]) -> Vec<u8> {
    let (mut bytes, mut rng) = (bytes.to_vec(), pavo_sim::random());
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..3));
        bytes.splice(start..end, if rng.bool() { pick(pieces).to_vec() } else { vec![rng.u8(..)] });
    }
    bytes
}

#[test]
fn mangled_requests() {
    let valid =
        b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$2\r\nab\r\nECHO \"a\\x41\" \r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\n\r\nPING\n"
            .repeat(14);
    let pieces =
        ["\r\n", "*", "$", "-1", "0", "300000", "9223372036854775808", "*1\r\n", ":1\r\n", "\"", "'", "\\", ""];
    for_seeds(seeds(), |seed| {
        boot(&mut machine(seed), &[("appendfsync", "no")], |server| {
            for _ in 0..500 {
                let input = mutate(&valid, &pieces.map(str::as_bytes));
                // However the bytes are split, the replies are the same.
                let [whole, split] = [input.len(), pavo_sim::random().usize(1..40)].map(|step| {
                    expect(&mut server.session(), "SET k ab => OK");
                    let mut session = server.session();
                    input.chunks(step).flat_map(|chunk| session.exchange(chunk.into())).collect::<Vec<u8>>()
                });
                assert!(whole == split, "{}", input.escape_ascii());
                let mut rest = &whole[..];
                while !rest.is_empty() {
                    Value::take(&mut rest).expect("a whole reply");
                }
            }
        });
    });
}

#[test]
fn random_commands() {
    for_seeds(seeds(), |seed| {
        boot(&mut machine(seed), &[("appendfsync", "no"), ("proto-max-bulk-len", "1mb")], |server| {
            let (session, usages) = (&mut server.session(), usages());
            for _ in 0..8000 {
                let command = random_command(&usages[pavo_sim::random().usize(..usages.len())]);
                // In a transaction nothing blocks.
                let mut replies = session.pipeline(&[&["MULTI"][..], &command, &["EXEC"], &["ECHO", "end"]]);
                replies.retain(|reply| !show(reply).starts_with("[invalidate "));
                assert!(replies.len() == 4 && show(&replies[3]) == "end", "{command:?} gave {replies:?}");
                assert!(!show(&replies[2]).starts_with("-IOERR"), "{command:?} gave {replies:?}");
            }
            expect(session, "SET last x => OK\nFLUSHALL => OK");
            assert_eq!(records(server), 0);
        });
    });
}

#[test]
fn mangled_input_to_script_libraries() {
    let targets: [(&str, &[u8]); 5] = [
        ("return cjson.encode(cjson.decode(ARGV[1]))", br#"{"a":[1,-2.5e3,"\u00e9\ud83d\ude00\n",null,true],"b":{}}"#),
        (
            "return cmsgpack.pack(cmsgpack.unpack(ARGV[1]))",
            b"\x82\xa1a\x93\x01\xd1\xff\x00\xcb\x3f\xf8\0\0\0\0\0\0\xa1b\xdc\0\x01\xc3",
        ),
        ("return {struct.unpack(ARGV[1], string.rep('\\3ab\\0', 20))}", b">!4 bc0 i3 s H d x I8"),
        ("return {struct.pack(ARGV[1], 1, 2, 3, 4, 5, 6, 7), struct.size(ARGV[1])}", b"<!8 b i3 c1 H d x I16"),
        ("return {string.gsub('some (text) 12', ARGV[1], '%1')}", b"^(%a+)%s*%b()[^%d]-%f[%d](.?)"),
    ];
    let pieces: [&[u8]; 10] =
        [b"\\", b"\"", b"[", b"{", b"%", b"0", b"99999999999", b"\xdd\xff\xff\xff\xff", b"\xdb", b""];
    for_seeds(seeds(), |seed| {
        boot(&mut machine(seed), &[], |server| {
            let session = &mut server.session();
            for (script, valid) in targets {
                let mut run = |input: &[u8]| session.call(&[b"EVAL", script.as_bytes(), b"0", input]);
                let answer = run(valid);
                assert!(!matches!(answer, Value::Error(_)), "{answer:?}");
                (0..400).for_each(|_| _ = run(&mutate(valid, &pieces)));
                assert_eq!(run(valid), answer);
            }
        });
    });
}
