//! Grisu2, from Loitsch, "Printing Floating-Point Numbers Quickly and Accurately with Integers" (PLDI 2010).
//!
//! Redis prints with it. For about one double in 500 its digits are not the shortest, or not the nearest, so an algorithm
//! that is better gives other replies.

/// A significand with its top bit set, and a power of two.
type Wide = (u64, i32);

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

/// Every eighth power of ten, to the nearest 64 bits.
static POWERS: [Wide; 87] = {
    // 120 bits are kept, so the errors of a few hundred steps stay far below the 64th.
    const fn power(mut ten: i32) -> Wide {
        let (mut bits, mut two) = (1_u128 << 119, -119);
        while ten != 0 {
            (bits, two) = if ten > 0 { (bits * 10, two) } else { ((bits << 4) / 10, two - 4) };
            let excess = 8 - bits.leading_zeros() as i32;
            (bits, two, ten) = (bits >> excess, two + excess, ten - ten.signum());
        }
        (((bits + (1 << 55)) >> 56) as u64, two + 56)
    }
    let (mut powers, mut index) = ([(0, 0); 87], 0);
    while index < powers.len() {
        powers[index] = power(FIRST_POWER + POWER_STEP * index as i32);
        index += 1;
    }
    powers
};

/// The digits of a positive, finite number, and the power of ten of the last.
pub fn digits(value: f64) -> (u64, i32) {
    const HIDDEN: u64 = 1 << 52;
    let (fraction, biased) = (value.to_bits() % HIDDEN, (value.to_bits() >> 52) as i32);
    let (significand, two) = if biased == 0 { (fraction, -1074) } else { (fraction | HIDDEN, biased - 1075) };
    // The number and the midpoints to its neighbours, in quarters of its last place.
    let quarters = [4 * significand - if significand == HIDDEN { 1 } else { 2 }, 4 * significand, 4 * significand + 2];
    let shift = quarters[2].leading_zeros();
    let two = two - 2 - shift as i32;

    // A power that leaves from 4 to 32 bits before the point.
    let mut index = ((f64::from(-two - 87) * core::f64::consts::LOG10_2) as i32 - FIRST_POWER) / POWER_STEP;
    let point = loop {
        match -(two + POWERS[index as usize].1 + 64) {
            61.. => index += 1,
            ..32 => index -= 1,
            point => break point,
        }
    };
    let scaled = |bits: u64| (u128::from(bits << shift) * u128::from(POWERS[index as usize].0) + (1 << 63)) >> 64;
    let [low, middle, high] = quarters.map(scaled);
    let high = high - 1;
    let (mut width, mut above_value) = (high - (low + 1), high - middle);

    // Digits of the upper bound are taken until what is left of it is within the interval.
    let (mut rest, mut unit, mut place, mut digits) = (high, 1_000_000_000_u128 << point, 9, 0);
    loop {
        (digits, rest) = (10 * digits + (rest / unit) as u64, rest % unit);
        if rest < width || rest == width && place >= 0 {
            break;
        } else if place > 0 {
            unit /= 10;
        } else {
            (rest, width, above_value) = (10 * rest, 10 * width, 10 * above_value);
        }
        place -= 1;
    }
    while rest + unit <= width && 2 * rest + unit < 2 * above_value {
        (digits, rest) = (digits - 1, rest + unit);
    }
    (digits, place - (FIRST_POWER + POWER_STEP * index))
}
