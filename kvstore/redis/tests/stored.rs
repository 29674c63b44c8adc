//! Whatever is stored outside the keys comes back after a restart, and none of it keeps the server from starting.

mod common;

use common::{ask, boot, expect, machine, show};
use pavo_api::runtime;
use pavo_redis::settings::{Kind, TABLE};
use pavo_redis::{Server, Session, Value};
use pavo_sim::{Rng, for_seeds};
use std::time::Duration;

type Words = Vec<Vec<u8>>;

const USERS: [&[u8]; 4] = [b"app", b"", b"\xff(\x0b", b"default"];
const PROBES: [&str; 9] = [
    "GET app:1",
    "GET other",
    "SET app:1 v",
    "SET other v",
    "LPOP x)",
    "SELECT 1",
    "CONFIG GET port",
    "PUBLISH news m",
    "PSUBSCRIBE n*",
];

fn words(line: &str) -> Words {
    line.split(' ').map(|word| word.into()).collect()
}

fn pick<'a>(rng: &mut Rng, choices: &'a str) -> &'a str {
    rng.choice(Vec::from_iter(choices.split(' '))).unwrap()
}

fn bytes(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.usize(..=most)).map(|_| if rng.bool() { rng.u8(..) } else { *rng.choice(b"\t\n ()*~|").unwrap() }).collect()
}

fn selector_rule(rng: &mut Rng) -> Vec<u8> {
    let rule = match rng.u8(..8) {
        0..4 => [pick(rng, "~ %R~ %W~ %r~ %W~ %RW~"), pick(rng, "* * * app:* x) (y  ?")].concat(),
        4 => ["&", pick(rng, "* n* news ) ")].concat(),
        5 | 6 => [pick(rng, "+ + -"), pick(rng, "@all @read @write get SET config config|get select select|1 get|x)")]
            .concat(),
        _ => pick(rng, "allkeys resetkeys allchannels resetchannels allcommands nocommands").into(),
    };
    [rule.into(), if rng.u8(..16) == 0 { bytes(rng, 3) } else { Vec::new() }].concat()
}

fn user_change(rng: &mut Rng) -> Words {
    // The session must keep its own rights.
    let name = USERS[rng.usize(..USERS.len())];
    let mut command = [words("ACL SETUSER"), vec![name.into()]].concat();
    for _ in 0..rng.u8(..4) {
        match rng.u8(..8) {
            0 => command.push([&b">"[..], &bytes(rng, 8)].concat()),
            1 | 2 => {
                let rules = Vec::from_iter((0..rng.u8(..5)).map(|_| selector_rule(rng)));
                let selector = [&b"("[..], &rules.join(&b' '), b")"].concat();
                let is_split = rng.bool();
                command.extend(selector.split(|&byte| is_split && byte == b' ').map(Vec::from));
            }
            _ if name == b"default" => {}
            3 => command.push(pick(rng, "on on off nopass resetpass clearselectors reset").into()),
            _ => command.push(selector_rule(rng)),
        }
    }
    command
}

fn setting_change(rng: &mut Rng) -> Words {
    let row = &TABLE[rng.usize(..TABLE.len())];
    let value = match row.kind {
        Kind::Choice(choices) => choices[rng.usize(..choices.len())].to_uppercase().into(),
        Kind::Integer(min, max) => [min, max, rng.i64(min..=max)][rng.usize(..3)].to_string().into(),
        Kind::Size(..) => format!("{}{}", rng.u32(..3000), pick(rng, " b k KB mb")).into(),
        Kind::Events => (0..rng.u8(..6)).map(|_| *rng.choice(b"Ag$lshzxetdnKEm").unwrap()).collect(),
        Kind::Form(..) => pick(rng, " 10.0.0.1 ::1 node-1.test 10.0.0.0/8").into(),
        Kind::Text | Kind::Only(_) => bytes(rng, 512),
    };
    [words("CONFIG SET"), vec![row.name.into(), value]].concat()
}

fn library(rng: &mut Rng) -> Vec<u8> {
    let (name, function, flags) = (pick(rng, "a b A _9"), pick(rng, "f g h F"), pick(rng, " 'no-writes'"));
    let text: String = bytes(rng, 20).iter().map(|byte| format!("\\{byte:03}")).collect();
    let fields = format!("function_name='{function}', flags={{{flags}}}, description='{text}'");
    let code =
        format!("#!lua name={name}\nredis.register_function{{{fields}, callback=function() return '{text}' end}} --[[");
    [code.as_bytes(), &bytes(rng, 20), b"]]"].concat()
}

fn change(rng: &mut Rng) -> Words {
    let prefix = |rng: &mut Rng| if rng.bool() { bytes(rng, 256) } else { pick(rng, " a ab").into() };
    match rng.u8(..20) {
        0..11 => user_change(rng),
        11 => [words("ACL DELUSER"), vec![USERS[rng.usize(..USERS.len())].into()]].concat(),
        12..15 => setting_change(rng),
        15 => [words("PAVO.PRIORITY SET"), vec![prefix(rng), rng.u8(..).to_string().into()]].concat(),
        16 => [words("PAVO.PRIORITY DEL"), vec![prefix(rng)]].concat(),
        17 => words(&format!("FUNCTION DELETE {}", pick(rng, "a b A _9"))),
        _ => [words("FUNCTION LOAD REPLACE"), vec![library(rng)]].concat(),
    }
}

/// All that is stored, as it is described and as it acts.
fn observe(server: &Server) -> Vec<(String, Value)> {
    let mut questions =
        ["ACL LIST", "CONFIG GET *", "FUNCTION LIST WITHCODE", "FCALL f 0", "FCALL g 0"].map(words).to_vec();
    for user in USERS {
        questions.extend(PROBES.map(|probe| [words("ACL DRYRUN"), vec![user.into()], words(probe)].concat()));
    }
    let mut session = server.session();
    let answer = |question: &Words| (question.join(&b' ').escape_ascii().to_string(), session.call(question));
    let rules =
        server.rules().into_iter().map(|rule| (format!("priority {}", rule.priority), Value::Bulk(rule.prefix)));
    questions.iter().map(answer).chain(rules).collect()
}

#[test]
fn users_settings_priorities_and_functions_come_back() {
    let accepted = std::sync::Mutex::new(std::collections::BTreeSet::new());
    for_seeds(0..60, |seed| {
        let (mut sim, mut rng, mut before) = (machine(seed), Rng::with_seed(seed), Vec::new());
        for _ in 0..5 {
            before = boot(&mut sim, &[], |server| {
                before.iter().zip(observe(server)).for_each(|(before, after)| assert_eq!(*before, after));
                assert!(before.is_empty() || before.len() == observe(server).len());
                let mut session = server.session();
                for command in (0..40).map(|_| change(&mut rng)) {
                    if !matches!(session.call(&command), Value::Error(_)) {
                        accepted.lock().unwrap().insert(command[..2].to_vec());
                    }
                }
                expect(&mut session, "CONFIG REWRITE => OK");
                observe(server)
            });
        }
    });
    assert_eq!(accepted.into_inner().unwrap().len(), 7, "some kind of change is always refused");
}

/// Boots a volume that has this note.
fn with_note(name: &str, note: &[u8], body: impl Fn(&Server, &mut Session)) {
    let mut sim = machine(1);
    boot(&mut sim, &[], |server| server.store().set_note(name, Some(note)).unwrap());
    boot(&mut sim, &[], |server| body(server, &mut server.session()));
}

fn stranger(server: &Server) -> Session {
    server.session_for("127.0.0.1:1".parse().unwrap())
}

#[test]
fn a_user_stored_with_patterns_after_all_keys_has_its_rights() {
    let note = b"app\ton\tnopass\t~*\t%W~app:*\tresetchannels\t-@all\t+get\t(~* ~x resetchannels -@all +set)\n";
    with_note("users", note, |_, session| {
        expect(session, "AUTH app any => OK \n SET other v => OK \n GET other => v \n DEL other => -NOPERM*");
    });
}

#[test]
fn a_user_that_cannot_be_read_is_off_and_stays_stored() {
    let line = "app\ton\tnopass\t~*\t+@all\t-unheard-of\n";
    with_note("users", format!("{line}other\ton\tnopass\n").as_bytes(), |server, session| {
        expect(&mut stranger(server), "AUTH app any => -WRONGPASS* \n AUTH other any => OK");
        expect(session, "ACL DRYRUN app GET k => User app has no permissions* \n ACL DELUSER other => 1");
        assert_eq!(server.store().note("users").unwrap(), line.as_bytes());
        expect(session, "ACL SETUSER app on >new => OK \n AUTH app any => -WRONGPASS* \n AUTH app new => OK");
        assert!(server.store().note("users").unwrap().starts_with(b"app\ton\t#"));
    });
}

#[test]
fn a_default_user_or_password_that_cannot_be_read_lets_nobody_in() {
    let too_long = [&b"\x0b\0requirepass\0\x04"[..], &[b'p'; 1024]].concat();
    for (name, note) in [("users", &b"default\ton\t~*\t+@all\t#short\n"[..]), ("settings", &too_long)] {
        let mut sim = machine(1);
        boot(&mut sim, &[], |server| server.store().set_note(name, Some(note)).unwrap());
        boot(&mut sim, &[], |server| {
            expect(&mut stranger(server), "GET k => -NOAUTH* \n AUTH default p => -WRONGPASS*")
        });
        boot(&mut sim, &[("requirepass", "p")], |server| expect(&mut stranger(server), "AUTH p => OK \n GET k => nil"));
    }
}

#[test]
fn a_library_that_does_not_load_costs_only_its_own_functions() {
    let good = "#!lua name=good\nredis.register_function('f', function() return 7 end)";
    let framed = |code: &str| [&(code.len() as u32).to_le_bytes(), code.as_bytes()].concat();
    let note = ["#!lua name=bad\nreturn +", "#!lua name=endless\nwhile true do end", "no header", good].map(framed);
    with_note("functions", &note.concat(), |server, session| {
        // While anything runs, the simulator's time passes only as its clock is read.
        let patience = runtime().now() + Duration::from_secs(11);
        pavo_sim::spawn("clock", move || {
            while (0..100_000).all(|_| runtime().now() < patience) {
                runtime().yield_now();
            }
        });
        expect(session, "FCALL f 0 => 7 \n FUNCTION DELETE endless => OK \n FUNCTION DELETE unnamed_2 => OK");
        assert!(ask(session, "FUNCTION LIST LIBRARYNAME bad").contains("functions []"));
        assert_eq!(server.store().note("functions").unwrap(), [&note[0][..], &note[3]].concat());
        let mended = "#!lua name=bad\nredis.register_function('g', function() return 8 end)";
        assert_eq!(show(&session.call(&["FUNCTION", "LOAD", "REPLACE", mended])), "bad");
        expect(session, "FCALL g 0 => 8");
    });
}

#[test]
fn no_note_keeps_the_server_from_starting() {
    for_seeds(0..40, |seed| {
        let (mut sim, mut rng) = (machine(seed), Rng::with_seed(seed));
        boot(&mut sim, &[], |server| {
            for name in ["users", "settings", "priorities", "functions", "replicaof", "password"] {
                server.store().set_note(name, Some(&bytes(&mut rng, 300))).unwrap();
            }
        });
        boot(&mut sim, &[], |server| expect(&mut server.session(), "SET k v => OK \n FUNCTION FLUSH => OK"));
    });
}
