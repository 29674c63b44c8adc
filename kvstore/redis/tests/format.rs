//! `format=` erases a device once, however many boots it stays on the command line.

mod common;

use common::{ask, machine};
use pavo_api::Volume;
use pavo_sim::Cut;

#[test]
fn format_acts_again_only_after_a_boot_without_it() {
    let mut sim = machine(1);
    let counts = [true, true, true, false, true, true].map(|is_named| {
        sim.boot(Cut::Never, |volume| {
            let serial = is_named.then(|| volume.stats().serial);
            let server = pavo_redis::start_with(volume, None, &[], serial.as_deref(), None).unwrap();
            ask(&mut server.session(), "INCR boots")
        })
        .unwrap()
    });
    assert_eq!(counts, ["1", "2", "3", "4", "1", "2"]);
}
