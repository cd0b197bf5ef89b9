//! Sobol's sequence, as in Joe and Kuo, "Constructing Sobol sequences with better two-dimensional
//! projections", SIAM Journal on Scientific Computing 30, 2008.
//!
//! The first 256 dimensions have their initial numbers. Any odd numbers of the right sizes give a
//! Sobol sequence, and later dimensions draw theirs at random.

use rand_mt::Mt64;

pub const MOST_DIMENSIONS: usize = 20_000;

/// A dimension's direction numbers, as fractions of 2^64.
pub type Directions = [u64; 64];

/// Whether a polynomial over GF(2), with a bit for each coefficient, is primitive: whether `x` has
/// the greatest possible order modulo it.
fn is_primitive(polynomial: u32) -> bool {
    let degree = polynomial.ilog2();
    let times = |a: u32, b: u32| {
        (0..=degree).rev().fold(0_u32, |product, bit| {
            let doubled: u32 = product << 1;
            doubled ^ ((doubled >> degree) * polynomial) ^ ((b >> bit & 1) * a)
        })
    };
    let is_one_at = |exponent: u32| {
        let next = |power, bit: u32| times(times(power, power), 1_u32 << (exponent >> bit & 1));
        (0..degree).rev().fold(1, next) == 1
    };
    let order: u32 = (1 << degree) - 1;
    let mut divisors = (2..=order.isqrt()).filter(|&divisor| order.is_multiple_of(divisor));
    is_one_at(order) && divisors.all(|divisor| !is_one_at(divisor) && !is_one_at(order / divisor))
}

/// The direction numbers of each dimension in turn.
pub fn dimensions() -> impl Iterator<Item = Directions> {
    let mut published = include_str!("joe-kuo.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let mut random = Mt64::new_unseeded();
    // `x + 1` divides every other polynomial that has an even number of terms.
    let candidates = (3_u32..)
        .step_by(2)
        .filter(|&p| p == 3 || p.count_ones() % 2 == 1);
    let later = candidates
        .filter(|&p| is_primitive(p))
        .map(move |polynomial| {
            let degree = polynomial.ilog2() as usize;
            let mut initial = published
                .next()
                .unwrap_or("")
                .split(' ')
                .flat_map(str::parse::<u64>);
            let mut directions = [0; 64];
            for k in 0..64 {
                directions[k] = if k < degree {
                    initial.next().unwrap_or_else(|| random.next_u64() | 1) << (63 - k)
                } else {
                    let terms = (1..=degree).filter(|back| polynomial >> (degree - back) & 1 == 1);
                    terms.fold(directions[k - degree] >> degree, |sum, back| {
                        sum ^ directions[k - back]
                    })
                };
            }
            directions
        });
    [std::array::from_fn(|k| 1 << (63 - k))]
        .into_iter()
        .chain(later)
}

/// For each dimension in turn, the bits that a scrambled sequence flips in every coordinate.
pub fn scrambles() -> impl Iterator<Item = u64> {
    let mut random = Mt64::new(1);
    std::iter::repeat_with(move || random.next_u64())
}

/// One coordinate of the points from `index` on, in the order of the Gray code.
pub fn coordinates(
    directions: &Directions,
    mut index: u64,
    is_wide: bool,
) -> impl Iterator<Item = u64> {
    let (bits, mask) = if is_wide {
        (64, u64::MAX)
    } else {
        (32, u32::MAX.into())
    };
    index &= mask;
    let set = (0..bits).filter(|bit| (index ^ index >> 1) >> bit & 1 == 1);
    let mut next = set.fold(0, |sum, bit| sum ^ directions[bit]);
    std::iter::repeat_with(move || {
        let coordinate = next;
        next ^= directions[(index.trailing_ones() as usize).min(bits - 1)];
        index = index.wrapping_add(1) & mask;
        coordinate
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_degree_has_the_known_number_of_primitive_polynomials() {
        let count = |degree| {
            (1_u32 << degree..2_u32 << degree)
                .filter(|&p| p % 2 == 1 && is_primitive(p))
                .count()
        };
        assert_eq!(
            [1, 2, 3, 4, 5, 6, 8, 11, 12].map(count),
            [1, 1, 2, 2, 6, 6, 16, 176, 144]
        );
    }

    #[test]
    fn dimensions_beyond_the_published_ones_are_spread_evenly() {
        for directions in dimensions().skip(250).take(20) {
            let mut cells = Vec::from_iter(
                coordinates(&directions, 0, false)
                    .take(8192)
                    .map(|x| x >> 51),
            );
            cells.sort_unstable();
            assert!(cells.into_iter().eq(0..8192));
        }
    }
}
