//! A restart never loosens access.

mod common;

use common::{ask, boot, expect, machine};
use pavo_redis::settings::TABLE;
use pavo_redis::{Server, Session};
use pavo_sim::{Cut, Faults, Rng, for_seeds, set_cut};
use std::cell::RefCell;

const OPEN: (&str, &str) = ("protected-mode", "no");

fn remote(server: &Server) -> Session {
    server.session_for("192.0.2.7:5000".parse().unwrap())
}

/// Who gets in from another host, what they may do, and the settings that guard access.
fn access(server: &Server) -> Vec<String> {
    let logins = ["PING", "AUTH a", "AUTH b", "AUTH given", "AUTH app a", "AUTH app b"];
    let rights = |login: &str| {
        let session = &mut remote(server);
        [login, "GET k", "KEYS *"].map(|command| ask(session, command).split(' ').next().unwrap().to_string()).join(" ")
    };
    let settings = server.settings();
    let guards = settings.iter().filter(|(row, ..)| row.guards_access && row.name != "requirepass");
    let guards = guards.map(|(row, _, text)| format!("{} {}", row.name, text.escape_ascii()));
    logins.map(rights).into_iter().chain(guards).collect()
}

/// None of them opens what a command line closes, which a restart would close again.
const CHANGES: [&str; 18] = [
    "CONFIG SET requirepass a",
    "CONFIG SET requirepass b timeout 5",
    "CONFIG SET protected-mode yes",
    "CONFIG SET console-hosts one.test",
    "CONFIG SET acl-pubsub-default resetchannels",
    "CONFIG SET masteruser m masterauth a",
    "CONFIG SET tls-auth-clients yes tls-protocols TLSv1.3 tls-ciphers HIGH tls-ciphersuites TLS_AES_256_GCM_SHA384",
    "CONFIG SET cluster-peers 10.0.0.0/8 replica-acks 1",
    "CONFIG REWRITE",
    "ACL SAVE",
    "ACL SETUSER default resetpass >b",
    "ACL SETUSER default >a",
    "ACL SETUSER default -keys",
    "ACL SETUSER default off",
    "ACL SETUSER default on",
    "ACL SETUSER app on resetpass >a ~* +@all",
    "ACL SETUSER app resetpass >b -get",
    "ACL DELUSER app",
];

const COMMAND_LINES: [&[(&str, &str)]; 5] = [
    &[],
    &[OPEN],
    &[OPEN, ("requirepass", "")],
    &[OPEN, ("requirepass", "given")],
    &[
        ("requirepass", "given"),
        ("console-hosts", "two.test"),
        ("acl-pubsub-default", "allchannels"),
        ("masterauth", "x"),
    ],
];

#[test]
fn a_restart_or_a_power_cut_leaves_access_as_it_was() {
    for_seeds(0..40, |seed| {
        let (mut sim, mut rng) = (machine(seed), Rng::with_seed(seed));
        let line = COMMAND_LINES[seed as usize % COMMAND_LINES.len()];
        let mut before = boot(&mut sim, line, access);
        for _ in 0..8 {
            before = boot(&mut sim, line, |server| {
                assert_eq!(access(server), before);
                // The session must keep its own rights.
                let session = &mut server.session();
                for _ in 0..rng.u8(1..4) {
                    assert!(!ask(session, rng.choice(CHANGES).unwrap()).starts_with('-'));
                }
                access(server)
            });
        }
    });
    // These need certificates, which a simulated machine lacks.
    let needs_files = |name: &str| name.contains("-file") || ["tls-replication", "tls-cluster"].contains(&name);
    let guards = TABLE.iter().filter(|row| row.guards_access && !needs_files(row.name));
    guards.for_each(|row| assert!(CHANGES.iter().any(|change| change.contains(row.name)), "{}", row.name));
}

#[test]
fn a_power_cut_during_a_change_leaves_the_old_password_or_the_new() {
    let line = [OPEN, ("requirepass", "given")];
    let found = std::sync::Mutex::new(std::collections::BTreeSet::new());
    for_seeds(0..24, |seed| {
        let (mut sim, reply) = (machine(seed), RefCell::new(None));
        boot(&mut sim, &[], |server| expect(&mut server.session(), "ACL SETUSER default on nopass => OK"));
        sim.boot(Cut::Never, |volume| {
            let line = line.map(|(name, value)| (name.into(), value.into()));
            let server = pavo_redis::start_with(volume, None, &line, None, None).unwrap();
            server.store().checkpoint().unwrap();
            set_cut(Cut::AfterEvents(seed));
            reply.replace(Some(ask(&mut server.session(), "CONFIG SET requirepass a")));
        });
        boot(&mut sim, &line, |server| {
            expect(&mut remote(server), "PING => -NOAUTH*");
            let [old, new] = ["AUTH given", "AUTH a"].map(|login| ask(&mut remote(server), login) == "OK");
            assert!(old != new && (new || reply.borrow().is_none()));
            found.lock().unwrap().insert(new);
        });
    });
    assert_eq!(found.into_inner().unwrap().len(), 2, "the cuts fall on both sides of the commit");
}

#[test]
fn another_password_at_boot_is_the_way_back_in() {
    let mut sim = machine(1);
    let given = |password| [OPEN, ("requirepass", password)];
    boot(&mut sim, &given("first"), |server| expect(&mut server.session(), "ACL SETUSER default off -@all => OK"));
    boot(&mut sim, &given("first"), |server| expect(&mut remote(server), "AUTH first => -WRONGPASS*"));
    boot(&mut sim, &given("second"), |server| {
        expect(&mut remote(server), "AUTH second => OK \n ACL SETUSER app => OK")
    });
    // What it replaced is still stored, so the volume is not open without it.
    boot(&mut sim, &[OPEN], |server| expect(&mut remote(server), "PING => -NOAUTH*"));
    boot(&mut sim, &given("second"), |server| {
        expect(&mut remote(server), "AUTH second => OK \n CONFIG SET requirepass third => OK");
    });
    boot(&mut sim, &[OPEN], |server| {
        expect(&mut remote(server), "PING => -NOAUTH* \n AUTH third => OK \n GET k => nil")
    });
}

#[test]
fn a_restart_closes_what_the_command_line_closes() {
    for opening in
        ["CONFIG SET requirepass ", "ACL SETUSER default nopass", "CONFIG SET requirepass  protected-mode no"]
    {
        let (mut sim, line) = (machine(1), [("requirepass", "given"), ("protected-mode", "yes")]);
        boot(&mut sim, &line, |server| assert_eq!(ask(&mut server.session(), opening), "OK"));
        boot(&mut sim, &line, |server| {
            expect(&mut server.session_for("127.0.0.1:1".parse().unwrap()), "PING => -NOAUTH* \n AUTH given => OK");
            expect(&mut server.session(), "CONFIG GET protected-mode => [protected-mode yes]");
        });
    }
}

#[test]
fn only_what_guards_access_is_stored_and_other_stored_settings_stay() {
    let mut sim = machine(1);
    boot(&mut sim, &[], |server| {
        let changes =
            "CONFIG SET slowlog-max-len 7 => OK \n CONFIG REWRITE => OK \n CONFIG SET timeout 5 requirepass a => OK";
        expect(&mut server.session(), changes);
    });
    boot(&mut sim, &[], |server| {
        expect(&mut server.session(), "CONFIG GET timeout slowlog-max-len => [timeout 0 slowlog-max-len 7]");
        expect(&mut server.session(), "CONFIG SET requirepass  => OK");
    });
    boot(&mut sim, &[OPEN], |server| expect(&mut remote(server), "PING => PONG"));
}

#[test]
fn a_change_that_cannot_be_stored_is_refused_and_not_made() {
    boot(&mut machine(1), &[OPEN], |server| {
        let (session, before) = (&mut server.session(), access(server));
        expect(session, "SET k v => OK \n DEL k => 1");
        pavo_sim::set_faults(Faults { flush_error: 1.0, ..Faults::default() });
        CHANGES.iter().for_each(|change| expect(session, &format!("{change} => -MISCONF*")));
        assert_eq!(access(server)[1..], before[1..]);
        expect(&mut remote(server), "GET k => nil \n CONFIG GET timeout => [timeout 0]");
    });
}

#[test]
fn a_full_volume_takes_a_password() {
    let mut sim = machine(1);
    boot(&mut sim, &[OPEN, ("compression", "no")], |server| {
        let (session, value) = (&mut server.session(), "v".repeat(60_000));
        assert!((0..2000).any(|key| ask(session, &format!("SET {key} {value}")).starts_with("-OOM")));
        expect(session, "CONFIG SET requirepass a => OK");
    });
    boot(&mut sim, &[OPEN], |server| expect(&mut remote(server), "PING => -NOAUTH* \n AUTH a => OK"));
}
