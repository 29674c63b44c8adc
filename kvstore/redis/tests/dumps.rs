//! Whole dumps: a round trip, power cuts during an import, and a fuzzer for the file's parser.

mod common;

use common::{ask, boot, expect, machine, pattern, records, show};
use pavo_redis::Server;
use pavo_redis::import::{self, Part, Terms};
use pavo_sim::{Cut, Faults, Rng, for_seeds, set_cut};

const CONTENTS: [&str; 9] = [
    "SET string value PXAT 40000000000000",
    "RPUSH list a 1 b",
    "HSET hash a 1 b 2",
    "SADD set 1 2 3",
    "ZADD sorted 1.5 a -inf b",
    "XADD stream 1-1 a b",
    "XGROUP CREATE stream group 0",
    "XREADGROUP GROUP group reader STREAMS stream >",
    "COPY hash hash DB 9",
];

fn reader(mut bytes: &[u8]) -> impl FnMut(&mut [u8]) -> Result<usize, String> {
    // Short reads put the buffer's edge inside every kind of item.
    move |buffer| {
        let len = buffer.len().min(bytes.len()).min(1 + bytes.len() % 1000);
        buffer[..len].copy_from_slice(bytes.split_off(..len).unwrap());
        Ok(len)
    }
}

/// Without its header, which has the time, and its checksum.
fn body(dump: &[u8]) -> &[u8] {
    &dump[dump.iter().position(|&byte| byte == 0xfe).unwrap_or(dump.len() - 9)..dump.len() - 8]
}

fn import(server: &Server, read: &mut dyn FnMut(&mut [u8]) -> Result<usize, String>) -> Result<u64, String> {
    import::import(server.data(), vec![Part { name: None, read: Box::new(read) }], Terms::default()).map(|it| it.keys)
}

fn verify_dump(read: &mut dyn FnMut(&mut [u8]) -> Result<usize, String>) -> Result<u64, String> {
    let (survey, outcome) = import::check(vec![Part { name: None, read: Box::new(read) }]);
    outcome.map(|()| survey.keys)
}

fn export(server: &Server) -> Vec<u8> {
    let mut dump = Vec::new();
    let mut keep = |bytes: &[u8], _, _| {
        dump.extend_from_slice(bytes);
        true
    };
    server.export(&mut keep).unwrap();
    dump
}

fn sample(is_large: bool) -> Vec<u8> {
    boot(&mut machine(1), &[], |server| {
        let mut session = server.session();
        CONTENTS.iter().for_each(|command| assert!(!ask(&mut session, command).starts_with('-')));
        for number in (0..6).filter(|_| is_large) {
            session.call(&[b"APPEND", &b"long"[..], &pattern(100_000, number)]);
            session.call(&[b"RPUSH", &b"list"[..], &pattern(50_000, number)]);
        }
        export(server)
    })
}

#[test]
fn a_power_cut_leaves_all_of_an_import_or_none() {
    let dump = sample(true);
    let wholes = std::sync::atomic::AtomicU32::new(0);
    for_seeds(0..24, |seed| {
        let mut sim = machine(seed);
        sim.boot(Cut::Never, |volume| {
            let server = pavo_redis::start_with(volume, None, &[], None, None).unwrap();
            server.store().checkpoint().unwrap();
            set_cut(Cut::AfterEvents(seed * 8));
            assert_eq!(import(&server, &mut reader(&dump)), Ok(8));
        });
        boot(&mut sim, &[], |server| match ask(&mut server.session(), "DBSIZE").as_str() {
            "0" => assert!(records(server) == 0, "what was loaded is swept"),
            _ => {
                assert!(body(&export(server)) == body(&dump));
                wholes.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            }
        });
    });
    assert!((1..24).contains(&wholes.into_inner()), "the cuts fall both before and after the last batch");
}

fn load_library(server: &Server, name: &str, answer: u32) {
    let code = format!("#!lua name={name}\nredis.register_function('{name}', function() return {answer} end)");
    assert_eq!(show(&server.session().call(&["FUNCTION", "LOAD", "REPLACE", &code])), name);
}

/// Several batches of keys, half of which the other version has too.
fn fill_version(server: &Server, version: usize) {
    let mut session = server.session();
    for number in 20 * version..20 * version + 40 {
        session.call(&[b"SET", format!("key{number}").as_bytes(), &pattern(20_000, version)]);
    }
    session.call(&[b"RPUSH", &b"list"[..], &pattern(70_000, version)]);
    load_library(server, "both", version as u32);
    load_library(server, ["old", "new"][version], 7);
}

/// The dump from its libraries on, which follow the time.
fn data(server: &Server) -> Vec<u8> {
    let dump = export(server);
    dump[dump.windows(14).position(|word| word == b"repl-stream-db").unwrap()..dump.len() - 8].into()
}

#[test]
fn an_import_into_a_volume_with_data_is_whole_or_undone() {
    let dump = boot(&mut machine(1), &[], |server| (fill_version(server, 1), export(server)).1);
    let (old, new, events) = boot(&mut machine(1), &[], |server| {
        fill_version(server, 0);
        server.store().checkpoint().unwrap();
        let (old, start) = (data(server), pavo_sim::progress().events);
        assert_eq!(import(server, &mut reader(&dump)), Ok(41));
        let events = pavo_sim::progress().events - start;
        (old, data(server), events)
    });
    let wholes = std::sync::atomic::AtomicU32::new(0);
    for_seeds(0..40, |seed| {
        let mut sim = machine(seed);
        sim.boot(Cut::Never, |volume| {
            let server = pavo_redis::start_with(volume, None, &[], None, None).unwrap();
            fill_version(&server, 0);
            server.store().checkpoint().unwrap();
            set_cut(Cut::AfterEvents(events * seed / 34));
            assert_eq!(import(&server, &mut reader(&dump)), Ok(41));
        });
        let found = sim.boot(Cut::Never, |volume| {
            pavo_sim::set_faults(Faults { flush_error: 1.0, ..Faults::default() });
            data(&pavo_redis::start_with(volume, None, &[], None, None).unwrap())
        });
        // The power may also go while it is being undone.
        sim.boot(Cut::AfterEvents(seed), |volume| drop(pavo_redis::start_with(volume, None, &[], None, None)));
        boot(&mut sim, &[], |server| {
            let now = data(server);
            assert!((now == old || now == new) && found == Some(now.clone()));
            wholes.fetch_add((now == new).into(), std::sync::atomic::Ordering::Relaxed);
            expect(&mut server.session(), "PAVO.SNAPSHOT LIST => [] \n SET key v => OK");
            assert_eq!(server.store().stats().snapshots, 0);
        });
        sim.boot(Cut::Never, |volume| {
            let report =
                pavo_store::check(&pavo_api::Mapping::new(volume), pavo_data::FEATURES, &mut |_, _| {}).unwrap();
            assert_eq!(report.problems_total, 0);
        });
    });
    assert!((1..20).contains(&wholes.into_inner()), "the cuts fall both before and after the last commit");
}

#[test]
fn an_import_that_fails_at_its_end_is_undone() {
    let dump = boot(&mut machine(1), &[], |server| (fill_version(server, 1), export(server)).1);
    let mut sim = machine(1);
    boot(&mut sim, &[], |server| {
        fill_version(server, 0);
        let old = data(server);
        let error =
            import(server, &mut reader(&[&dump[..], b"*1\r\n$8\r\nFLUSHALL\r\n*1\r\n$4"].concat())).unwrap_err();
        assert!(error.contains("cut short"), "{error}");
        assert!(data(server) == old);
        expect(&mut server.session(), "FCALL both 0 => 0 \n FCALL new 0 => -ERR Function not found");
        assert_eq!(import(server, &mut reader(&dump)), Ok(41));
    });
    boot(&mut sim, &[], |server| {
        expect(&mut server.session(), "FCALL both 0 => 1 \n FCALL old 0 => 7 \n DBSIZE => 61");
    });
}

#[test]
fn a_dump_leaves_no_snapshot_and_takes_none_of_a_user() {
    let (mut sim, mut names) = (machine(1), Vec::new());
    sim.boot(Cut::Never, |volume| {
        let server = pavo_redis::start_with(volume, None, &[], None, None).unwrap();
        let session = &mut server.session();
        let next = server.store().unique_id() + 1;
        names.extend((next..next + 8).map(|number| format!("pavo-dump-{number}").into_bytes()));
        names.iter().for_each(|name| assert_eq!(show(&session.call(&[b"PAVO.SNAPSHOT", &b"CREATE"[..], name])), "OK"));
        export(&server);
        let _ = server.export(&mut |_, _, _| {
            let own = server.store().snapshots().pop().unwrap();
            assert!(own.is_temporary && own.name.starts_with(b"pavo-dump-"));
            assert!(show(&session.call(&[b"PAVO.SNAPSHOT", &b"DROP"[..], &own.name])).contains("temporary"));
            pavo_sim::cut_power()
        });
    });
    boot(&mut sim, &[], |server| assert!(server.store().snapshots().into_iter().map(|it| it.name).eq(names)));
}

fn mutate(rng: &mut Rng, dump: &[u8]) -> Vec<u8> {
    let mut bytes = dump[..dump.len() - 8].to_vec();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..bytes.len());
        match rng.u8(..6) {
            0 => bytes.insert(at, rng.u8(243..)),
            1 => drop(bytes.splice(at..=at, [0x81].into_iter().chain((u64::MAX >> rng.u8(..64)).to_be_bytes()))),
            2 => drop(bytes.splice(at..=at, [0xc3, rng.u8(..64), 0x80, 0, rng.u8(..4), 0, 0])),
            3 => bytes[at] = rng.u8(..30),
            _ => bytes[at] ^= 1 << rng.u8(..8),
        }
    }
    // A checksum of zeros is not verified, so the change reaches the parser.
    bytes.extend([0; 8]);
    bytes
}

/// `PAVO_FUZZ_SEEDS` makes it longer.
#[test]
fn a_fuzzed_dump_is_loaded_whole_or_refused() {
    let (dump, seeds) = (sample(false), std::env::var("PAVO_FUZZ_SEEDS").map_or(8, |seeds| seeds.parse().unwrap()));
    for_seeds(0..seeds, |seed| {
        let rng = &mut Rng::with_seed(seed);
        boot(&mut machine(seed), &[], |server| {
            let mut session = server.session();
            for mutant in (0..250).map(|_| mutate(rng, &dump)) {
                let (verified, imported) = (verify_dump(&mut reader(&mutant)), import(server, &mut reader(&mutant)));
                match imported {
                    Ok(keys) => {
                        assert_eq!((verified, verify_dump(&mut reader(&export(server))).is_ok()), (Ok(keys), true))
                    }
                    Err(_) => assert_eq!(ask(&mut session, "DBSIZE"), "0"),
                }
                assert_eq!(ask(&mut session, "FLUSHALL"), "OK");
            }
        });
    });
}
