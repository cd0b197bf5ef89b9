//! Philox 4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2,
//! 3", SC 2011.

#[derive(Clone, Copy)]
pub struct Philox {
    key: u64,
    /// The upper half of the counter.
    subsequence: u64,
    /// How many words have been taken. Each value of the counter gives four.
    taken: u64,
    block: [u32; 4],
}

fn halves(x: u64) -> [u32; 2] {
    [x as u32, (x >> 32) as u32]
}

fn encrypt(mut block: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let [low_0, high_0] = halves(0xd251_1f53 * u64::from(block[0]));
        let [low_1, high_1] = halves(0xcd9e_8d57 * u64::from(block[2]));
        block = [high_1 ^ block[1] ^ key[0], low_1, high_0 ^ block[3] ^ key[1], low_0];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    block
}

impl Philox {
    /// A subsequence, from the block of four words that has this number.
    pub fn new(key: u64, subsequence: u64, block: u64) -> Self {
        Self { key, subsequence, taken: 4 * block, block: [0; 4] }
    }

    pub fn next(&mut self) -> u32 {
        let index = (self.taken % 4) as usize;
        if index == 0 {
            let ([a, b], [c, d]) = (halves(self.taken / 4), halves(self.subsequence));
            self.block = encrypt([a, b, c, d], halves(self.key));
        }
        self.taken += 1;
        self.block[index]
    }
}
