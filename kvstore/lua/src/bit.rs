//! `bit`: operations on 32-bit integers, with the interface of LuaBitOp.

use crate::stack::Stack;
use core::ffi::c_int;

pub fn open(s: Stack) {
    macro_rules! library {
        ($($name:ident: $body:expr,)*) => {{
            $(fn $name(s: Stack) -> c_int {
                let body: fn(Stack) -> u32 = $body;
                s.push_number(body(s).cast_signed().into());
                1
            })*
            s.add_functions(&[$((stringify!($name), $name),)* ("tohex", tohex)]);
        }};
    }
    library! {
        tobit: |s| bits(s, 1),
        bnot: |s| !bits(s, 1),
        bswap: |s| bits(s, 1).swap_bytes(),
        band: |s| fold(s, |one, other| one & other),
        bor: |s| fold(s, |one, other| one | other),
        bxor: |s| fold(s, |one, other| one ^ other),
        lshift: |s| bits(s, 1).wrapping_shl(bits(s, 2)),
        rshift: |s| bits(s, 1).wrapping_shr(bits(s, 2)),
        arshift: |s| bits(s, 1).cast_signed().wrapping_shr(bits(s, 2)).cast_unsigned(),
        rol: |s| bits(s, 1).rotate_left(bits(s, 2)),
        ror: |s| bits(s, 1).rotate_right(bits(s, 2)),
    }
}

/// Adding 2^52 + 2^51 rounds the number and leaves it in the low bits of the mantissa.
fn bits(s: Stack, index: c_int) -> u32 {
    (s.check_number(index) + (3u64 << 51) as f64).to_bits() as u32
}

fn fold(s: Stack, combine: fn(u32, u32) -> u32) -> u32 {
    s.spend(s.top() as usize);
    (2..=s.top()).fold(bits(s, 1), |result, index| combine(result, bits(s, index)))
}

/// A negative number of digits asks for capitals.
fn tohex(s: Stack) -> c_int {
    let (value, digits) = (bits(s, 1), if s.top() < 2 { 8 } else { bits(s, 2).cast_signed() });
    let alphabet = if digits < 0 { b"0123456789ABCDEF" } else { b"0123456789abcdef" };
    let text: [u8; 8] = core::array::from_fn(|index| alphabet[(value >> (28 - 4 * index) & 15) as usize]);
    s.push_bytes(&text[8 - digits.unsigned_abs().min(8) as usize..]);
    1
}
