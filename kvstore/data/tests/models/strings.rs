use crate::*;
use pavo_data::types::string::{self, bitmap};

#[derive(Clone, Default)]
struct Bytes(Vec<u8>);

impl Bytes {
    fn part(&mut self, offset: usize, len: usize) -> &mut [u8] {
        self.0.resize(self.0.len().max(offset + len), 0);
        &mut self.0[offset..][..len]
    }
}

impl Model for Bytes {
    fn step(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        let [len, offset] = [(); 2].map(|()| 1 << rng.u8(..18)).map(|most| rng.usize(1..=most));
        let bytes = Vec::from_iter((0..len).map(|_| rng.u8(..)));
        match rng.u8(..6) {
            0 => {
                string::put(db, KEY, &bytes, None)?;
                self.0 = bytes;
            }
            1 => {
                self.0.extend(&bytes);
                assert_eq!(string::append(db, KEY, &bytes)?, self.0.len());
            }
            2 | 3 => {
                self.part(offset, len).copy_from_slice(&bytes);
                assert_eq!(string::overwrite(db, KEY, offset, &bytes)?, self.0.len());
            }
            _ => {
                let (byte, mask) = (&mut self.part(offset, 1)[0], 0x80 >> (len % 8));
                let was_on = *byte & mask != 0;
                *byte ^= mask;
                assert_eq!(bitmap::get(db, KEY, 8 * offset + len % 8)?, was_on);
                bitmap::set(db, KEY, 8 * offset + len % 8, !was_on)?;
            }
        }
        Ok(())
    }

    fn compare(&self, db: &mut Db) -> Result {
        let entry = db.find(KEY)?;
        assert_eq!(entry.is_none(), self.0.is_empty());
        if let Some(entry) = entry {
            assert!(string::read_all(db, &entry)? == self.0);
            let ones: u32 = self.0.iter().map(|byte| byte.count_ones()).sum();
            assert_eq!(bitmap::count(db, &entry, 0..8 * self.0.len())?, ones.into());
        }
        Ok(())
    }
}

#[test]
fn a_string_is_a_vector_of_bytes() {
    run::<Bytes>();
}
