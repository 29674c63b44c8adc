//! Never a wrong or older value, never silence, all other keys writable, and a clean check after the repair.

use crate::common::*;
use crate::data::{self, Contents};
use crate::{problems, seeds, stop};
use pavo_api::{PageNo, block};
use pavo_redis::{Server, Session};
use pavo_sim::{Config, Cut, Disk, Sim, for_seeds};
use pavo_store::Options;
use std::sync::LazyLock;

/// Each kind's name and class. For nodes that is without the level.
const KINDS: [(&str, u8); 7] = [
    ("superblock", 1),
    ("metadata", 2),
    ("log", 3),
    ("long key", 4),
    ("witness", 5),
    ("index node", 0x10),
    ("leaf", 0x20),
];

struct Original {
    disk: Disk,
    contents: Contents,
    in_snapshot: Contents,
}

fn machine(seed: u64, disk: Option<&Disk>) -> Sim {
    let mut sim =
        Sim::new(seed, Config { volume_pages: 256 * 32, cache_frames: 256, switch_chance: 0.01, ..Config::default() });
    disk.inspect(|&disk| sim.disk = disk.clone());
    sim
}

fn with_server<T>(
    sim: &mut Sim,
    cut: Cut,
    log_damage: &str,
    body: impl FnOnce(&Server, &mut Session) -> T,
) -> Option<T> {
    let options = Options { l0_bytes: 24 << 10, log_span_bytes: 4 << 20, segment_pages: 32, ..Options::for_memory(0) };
    let settings = [("log-damage".into(), log_damage.into()), ("appendfsync".into(), "no".into())];
    sim.boot(cut, |volume| {
        let server = pavo_redis::start_with(volume, None, &settings, None, Some(options)).unwrap();
        body(&server, &mut server.session())
    })
}

static ORIGINAL: LazyLock<Original> = LazyLock::new(|| {
    let mut sim = machine(0, None);
    let fill = |server: &Server, session: &mut Session| {
        expect(session, "SET old 1 => OK \n FLUSHALL => OK");
        data::write(session, 0);
        expect(session, "PAVO.SNAPSHOT CREATE first => OK");
        let in_snapshot = data::contents(session);
        (1..4).for_each(|round| data::write(session, round));
        (data::contents(session), in_snapshot, stop(server))
    };
    let (contents, in_snapshot, ()) = with_server(&mut sim, Cut::Never, "refuse", fill).unwrap();
    Original { disk: sim.disk, contents, in_snapshot }
});

/// Gives the keys that cannot be read. All others must be right.
fn unreadable(session: &mut Session, wanted: &Contents) -> Vec<String> {
    let is_lost = |(key, value): &(&String, _)| match data::read(session, key) {
        Ok(found) => (assert!(found.as_ref() == Some(*value), "{key:.30} is wrong"), false).1,
        Err(error) => (assert!(error.starts_with("IOERR"), "{key:.30}: {error}"), true).1,
    };
    wanted.iter().filter(is_lost).map(|(key, _)| key.clone()).collect()
}

fn is_listed(report: &[String], key: &str) -> bool {
    let in_range = |line: &String| {
        let (from, to) = line.strip_prefix("db 0, from ")?.split_once(": the keys")?.0.split_once(" up to ")?;
        let name = |bound: &str| bound.strip_prefix('"').map(|it| it.split('"').next().unwrap().to_owned());
        Some(name(from).is_none_or(|from| *from <= *key) && name(to).is_none_or(|to| *key < *to))
    };
    report.iter().any(|line| line.starts_with(&format!("db 0, key \"{key:.1024}\"")) || in_range(line) == Some(true))
}

fn is_part_of(part: &[String], whole: &[String]) -> bool {
    let mut rest = whole.iter();
    part.iter().all(|element| rest.any(|other| other == element))
}

/// Says whether the block was in use.
fn damage_and_repair(seed: u64, kind: &str, page: PageNo) -> bool {
    let (original, mut sim) = (&*ORIGINAL, machine(seed, Some(&ORIGINAL.disk)));
    match seed % 3 {
        0 => sim.disk.flip_bit(page, sim.rng.usize(..8 * 4096)),
        1 => sim.disk.block_mut(page).fill(0),
        _ => sim.disk.make_unreadable(page),
    }
    let (found, mut wanted) = (problems(&mut sim), original.contents.clone());
    if found.is_empty() {
        return false;
    }
    assert!(found.iter().any(|problem| problem.contains(&format!("block {page} "))), "{found:?}");
    let serve = |server: &Server, session: &mut Session| {
        let lost = unreadable(session, &wanted);
        assert!(
            lost.len() <= if ["log", "long key", "leaf"].contains(&kind) { 200 } else { 0 },
            "{kind}: {}",
            lost.len()
        );
        let (listed, errors) = data::scan(session);
        assert!(wanted.keys().all(|key| listed.contains(key) || lost.contains(key) && errors > 0));
        expect(session, "PAVO.SCRUB START => OK");
        while info(session, "scrub_in_progress") == 1 {
            sleep_ms(20);
        }
        assert!(lost.is_empty() || info(session, "damaged_blocks") == 1);
        // Every other seed is repaired with the damage where it was, and the others once merges have met it.
        for (key, (kind, elements)) in
            wanted.iter_mut().filter(|(key, _)| seed.is_multiple_of(2) && !lost.contains(key))
        {
            if kind == "string" {
                elements[0] = format!("{seed}{}", &elements[0]);
                assert_eq!(ask(session, &format!("SET {key} {}", elements[0])), "OK");
                assert_eq!(ask(session, &format!("SET {key}+ new")), "OK");
                assert_eq!(ask(session, &format!("DEL {key}+")), "1");
            }
        }
        stop(server);
        lost
    };
    let lost = with_server(&mut sim, Cut::Never, "refuse", serve).unwrap();

    let mut interrupted = machine(seed, Some(&sim.disk));
    let repair =
        |server: &Server, _: &mut Session| (server.repair(&mut |_, _| {}).unwrap().lines().collect(), stop(server)).0;
    let report: Vec<String> = with_server(&mut sim, Cut::Never, "refuse", repair).unwrap();
    let cut = Cut::AfterEvents(sim.rng.u64(..sim.progress.events));
    assert_eq!(problems(&mut sim), [""; 0]);
    let verify = |_: &Server, session: &mut Session| {
        let found = data::contents(session);
        assert!(found.keys().all(|key| wanted.contains_key(key)));
        for (key, (kind, elements)) in wanted.iter().filter(|&(key, value)| found.get(key) != Some(value)) {
            assert!(lost.contains(key) && is_listed(&report, key), "{key:.30} is not in {report:#?}");
            assert!(found.get(key).is_none_or(|(_, part)| kind != "string" && is_part_of(part, elements)), "{key:.30}");
        }
        expect(session, "PAVO.SNAPSHOT READ first => OK");
        let is_flawed = report.iter().any(|line| line.starts_with("snapshot \"first\""));
        assert!(unreadable(session, &original.in_snapshot).is_empty() || is_flawed);
        found
    };
    let repaired = with_server(&mut sim, Cut::Never, "refuse", verify).unwrap();

    with_server(&mut interrupted, cut, "refuse", repair);
    let resume = |server: &Server, session: &mut Session| {
        server.repair(&mut |_, _| {}).unwrap();
        assert!(data::contents(session) == repaired);
        expect(session, "PAVO.SNAPSHOT DROP first => OK \n FLUSHALL => OK");
        assert_eq!(records(server), 0);
        stop(server);
    };
    with_server(&mut interrupted, Cut::Never, "refuse", resume).unwrap();
    assert_eq!(problems(&mut interrupted), [""; 0]);
    true
}

#[test]
fn each_kind_of_block_in_turn() {
    let disk = &ORIGINAL.disk;
    // The last kind, which costs the most, gets as many turns as all the others.
    for_seeds(seeds(12), |seed| {
        let (kind, class) = KINDS[(seed as usize % 12).min(6)];
        let is_of_kind = |&page: &PageNo| {
            block::verify(disk.block(page), page).is_some_and(|it| it.0 == class || it.0 & 0xf0 == class)
        };
        let mut pages: Vec<_> = disk.written_pages().into_iter().filter(is_of_kind).collect();
        pavo_sim::Rng::with_seed(seed).shuffle(&mut pages);
        assert!(pages.iter().any(|&page| damage_and_repair(seed + seed / 12, kind, page)), "no {kind} is in use");
    });
}

#[test]
fn a_repair_keeps_what_is_certain_from_beyond_damage_in_the_log() {
    let mut whole = machine(1, Some(&ORIGINAL.disk));
    let write = |server: &Server, session: &mut Session| {
        server.store().set_l0_bytes(1 << 20);
        assert_eq!(ask(session, "CONFIG SET compression no"), "OK");
        let commands = format!(
            "SET before 1; HSET hash:0 before 1; SET in-the-hole {}; RENAME hash:1 renamed; SET after 1; HSET hash:0 after 1; \
             DEL string:1; DEL renamed; SET new:chunked {}; MOVE list:0 1",
            "@".repeat(200),
            "x".repeat(70_000)
        );
        for command in commands.split("; ") {
            assert!(!ask(session, command).starts_with('-'));
            server.store().wait_durable(server.store().last_lsn()).unwrap();
        }
    };
    with_server(&mut whole, Cut::Never, "refuse", write);
    let has_hole = |&page: &PageNo| whole.disk.block(page).windows(200).any(|bytes| bytes == [b'@'; 200]);
    let hole = whole.disk.written_pages().into_iter().find(has_hole).unwrap();
    [hole, hole.plus(1)].into_iter().for_each(|page| whole.disk.flip_bit(page, 77));

    let mut wanted = ORIGINAL.contents.clone();
    for (key, value) in [("before", "1".into()), ("after", "1".into()), ("new:chunked", "x".repeat(70_000))] {
        wanted.insert(key.into(), ("string".into(), vec![value]));
    }
    wanted.get_mut("hash:0").unwrap().1.push("before=1".into());
    wanted.remove("string:1");
    for_seeds(seeds(4), |seed| {
        let mut sim = machine(seed, Some(&whole.disk));
        if seed > 0 {
            with_server(&mut sim, Cut::AfterEvents(seed * seed * 7 % 150), "repair", |_, _| ());
        }
        with_server(&mut sim, Cut::Never, "repair", |server, session| {
            let report = Vec::from_iter(server.boot_repair().iter().flat_map(|report| report.lines()));
            assert!(data::contents(session) == wanted);
            assert!(seed > 0 || ["hash:0", "list:0"].iter().all(|key| is_listed(&report, key)), "{report:#?}");
            stop(server);
        });
        assert_eq!(problems(&mut sim), [""; 0]);
    });
}
