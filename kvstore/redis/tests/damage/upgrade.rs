//! A power cut at any moment of the first boot on a volume of format 1 loses nothing.

use crate::common::*;
use crate::{problems, seeds, stop};
use pavo_api::PageNo;
use pavo_api::block::BLOCK_BYTES;
use pavo_redis::Server;
use pavo_sim::{Cut, Disk, for_seeds};
use std::process::Command;

fn released(name: &str) -> Disk {
    let path = format!("{}/../../tests/upgrade/format-1/{name}.vol.xz", env!("CARGO_MANIFEST_DIR"));
    let bytes = Command::new("xz").args(["--decompress", "--stdout", &path]).output().unwrap().stdout;
    let mut disk = Disk::new((bytes.len() / BLOCK_BYTES) as u64);
    for (block, page) in bytes.as_chunks().0.iter().zip(0..).filter(|&(block, _)| *block != [0; BLOCK_BYTES]) {
        *disk.block_mut(PageNo(page)) = *block;
    }
    disk
}

/// The dump, after its header, which has the time, and before its checksum.
fn dump(server: &Server) -> Vec<u8> {
    let mut bytes = Vec::new();
    server.export(&mut |more, _, _| (bytes.extend_from_slice(more), true).1).unwrap();
    bytes[bytes.windows(14).position(|it| it == b"repl-stream-db").unwrap()..bytes.len() - 8].to_vec()
}

fn upgrade(server: &Server) {
    expect(&mut server.session(), "PAVO.SCRUB START => OK");
    while info(&mut server.session(), "scrub_in_progress") == 1 {
        sleep_ms(20);
    }
    stop(server);
}

#[test]
fn a_cut_during_the_upgrade_loses_nothing() {
    for name in ["stopped", "cut", "full"] {
        let (disk, mut whole) = (released(name), machine(0));
        whole.disk = disk.clone();
        boot(&mut whole, &[], upgrade);
        let events = whole.progress.events;
        let wanted = boot(&mut whole, &[], dump);
        for_seeds(seeds(2), |seed| {
            let mut sim = machine(seed);
            sim.disk = disk.clone();
            // The cuts come ever later, so each finds the upgrade where the last one left it.
            for after in (seed % 5..events).step_by(5).take_while(|&after| after < 60).chain([sim.rng.u64(..events)]) {
                sim.boot(Cut::AfterEvents(after), |volume| {
                    upgrade(&pavo_redis::start_with(volume, None, &[], None, None).unwrap())
                });
            }
            assert!(boot(&mut sim, &[], |server| (dump(server), stop(server)).0) == wanted, "{name}");
            assert_eq!(problems(&mut sim), [""; 0]);
        });
    }
}
