//! A sparse A, of which only half the elements are stored.

use super::Tile;

impl Tile {
    /// Becomes the whole matrix of which `stored` has half of each row, in elements of `bits`.
    ///
    /// `indices(row)` has two bits for each stored unit, which give its place among four. A unit is
    /// an element, a pair of 4-bit ones, or half of a `tf32`.
    pub fn spread(&mut self, stored: &Self, bits: u32, indices: impl Fn(u32) -> u64) {
        let ([rows, depth], bits) = (stored.shape(), bits as usize);
        let unit_bits = bits.clamp(8, 16);
        self.reshape([rows, 2 * depth]);
        self.values_mut().fill(0.0);
        let whole = self.values_mut().chunks_mut(2 * depth as usize);
        for (row, (whole, stored)) in (0..).zip(whole.zip(stored.values().chunks(depth as usize))) {
            let indices = indices(row);
            for (index, &value) in stored.iter().enumerate() {
                let (unit, within) = (index * bits / unit_bits, index * bits % unit_bits);
                let place = unit / 2 * 4 + (indices >> (2 * unit) & 3) as usize;
                whole[(place * unit_bits + within) / bits] = value;
            }
        }
    }
}
