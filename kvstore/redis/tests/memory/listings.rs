//! Long commands over all keys see one moment, and let writers go on.

use crate::common::*;
use crate::seeds;
use pavo_redis::Value;
use pavo_sim::{Config, Sim, for_seeds, spawn};
use std::cell::Cell;
use std::rc::Rc;

const KEYS: usize = 4000;

#[test]
fn a_listing_sees_each_renamed_key_once_while_renames_go_on() {
    for_seeds(seeds(), |seed| {
        let config = Config { switch_chance: 0.02, cores: 1 + seed as usize % 2, ..machine(seed).config };
        boot(&mut Sim::new(seed, config), &[("appendfsync", "no")], |server| {
            let session = &mut server.session();
            for number in 0..KEYS {
                expect(session, &format!("SET key:a{number} 1 => OK\nSADD numbers {number} => 1"));
            }
            let (renames, is_over) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(false)));
            let mover = spawn("mover", {
                let (mut session, renames, is_over) = (server.session(), renames.clone(), is_over.clone());
                move || {
                    let (mut is_last, mut rng) = (vec![false; KEYS], pavo_sim::random());
                    while !is_over.get() {
                        let number = rng.usize(..KEYS);
                        is_last[number] ^= true;
                        let (from, to) = if is_last[number] { ('a', 'z') } else { ('z', 'a') };
                        expect(&mut session, &format!("RENAME key:{from}{number} key:{to}{number} => OK"));
                        renames.set(renames.get() + 1);
                        // Reading the simulator's clock moves it on, which makes the listing take long.
                        (0..2000).for_each(|_| _ = pavo_api::runtime().now());
                        pavo_api::runtime().yield_now();
                    }
                }
            });
            // Matching this pattern takes many turns.
            let pattern = format!("[{}]ey:*", "k".repeat(5000));
            let commands = [&["KEYS", &pattern][..], &["SORT", "numbers", "GET", "key:a*", "GET", "key:z*"]];
            for command in commands {
                let before = (renames.get(), info(session, "spills"));
                let Value::Array(found) = session.call(command) else { panic!("{} failed", command[0]) };
                assert_eq!(found.iter().filter(|&each| *each != Value::Null).count(), KEYS, "{}", command[0]);
                sleep_ms(100);
                assert!(renames.get() > before.0 && info(session, "spills") > before.1, "{}", command[0]);
            }
            is_over.set(true);
            mover.join();
        });
    });
}
