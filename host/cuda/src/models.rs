//! The real card that stands for each architecture that the emulator can play.

use crate::Card;

/// What a stand-in tells of a real card, beside what all cards have in common.
pub(crate) struct Model {
    architecture: u32,
    threads_per_multiprocessor: u32,
    blocks_per_multiprocessor: u32,
    shared_kib_per_multiprocessor: u32,
    pub clock_mhz: u32,
    pub memory_clock_mhz: u32,
    pub bus_bits: u32,
    pub l2_mib: u32,
    /// How many times as fast `float` is as `double`.
    pub double_ratio: u32,
}

const fn model(
    architecture: u32,
    [threads, blocks, shared_kib]: [u32; 3],
    [clock_mhz, memory_clock_mhz, bus_bits, l2_mib, double_ratio]: [u32; 5],
) -> Model {
    Model {
        architecture,
        threads_per_multiprocessor: threads,
        blocks_per_multiprocessor: blocks,
        shared_kib_per_multiprocessor: shared_kib,
        clock_mhz,
        memory_clock_mhz,
        bus_bits,
        l2_mib,
        double_ratio,
    }
}

/// From the oldest to the newest.
const MODELS: [Model; 12] = [
    model(75, [1024, 16, 64], [1590, 5001, 256, 4, 32]), // T4
    model(80, [2048, 32, 164], [1410, 1215, 5120, 40, 2]), // A100
    model(86, [1536, 16, 100], [1695, 6251, 384, 6, 64]), // A10
    model(87, [1536, 16, 164], [1300, 3200, 256, 4, 64]), // Orin
    model(88, [1536, 16, 100], [1695, 6251, 384, 6, 64]), // as sm_86
    model(89, [1536, 24, 100], [2040, 6251, 192, 48, 64]), // L4
    model(90, [2048, 32, 228], [1980, 2619, 5120, 50, 2]), // H100
    model(100, [2048, 32, 228], [1965, 3996, 7680, 126, 2]), // B200
    model(103, [2048, 32, 228], [2032, 3996, 7680, 126, 64]), // B300
    model(110, [1536, 24, 228], [1575, 4266, 256, 32, 64]), // Thor
    model(120, [1536, 24, 100], [2407, 14001, 512, 96, 64]), // RTX 5090
    model(121, [1536, 24, 100], [2418, 8533, 256, 24, 64]), // GB10
];

impl Card {
    /// The architectures that the emulator can play for a program, from the oldest to the newest.
    pub fn emulated_architectures() -> impl DoubleEndedIterator<Item = u32> + Clone {
        MODELS.iter().map(|model| model.architecture)
    }

    /// [`Card::EMULATED`] with the multiprocessor of that architecture, if it is one of those.
    pub fn emulated(architecture: u32) -> Option<Self> {
        let model = MODELS.iter().find(|m| m.architecture == architecture)?;
        let mut card = Self {
            architecture,
            threads_per_multiprocessor: model.threads_per_multiprocessor,
            blocks_per_multiprocessor: model.blocks_per_multiprocessor,
            shared_per_multiprocessor: model.shared_kib_per_multiprocessor << 10,
            ..Self::EMULATED
        };
        card.shared_per_block = card.shared_per_multiprocessor - card.reserved_shared();
        Some(card)
    }

    /// This card, or if code for `architecture` needs a newer one, that one at the same scale.
    pub fn at_least(self, architecture: u32) -> Self {
        let needed = Self::emulated_architectures().find(|&known| known >= architecture);
        let newer = needed.filter(|&needed| needed > self.architecture);
        newer.and_then(Self::emulated).map_or(self, |newer| Self {
            name: self.name,
            memory_bytes: self.memory_bytes,
            multiprocessors: self.multiprocessors,
            blocks_per_multiprocessor: (self.blocks_per_multiprocessor)
                .min(newer.blocks_per_multiprocessor),
            ..newer
        })
    }

    /// The model of its architecture, or the nearest.
    pub(crate) fn model(&self) -> &'static Model {
        let mut models = MODELS.iter();
        (models.rfind(|model| model.architecture <= self.architecture)).unwrap_or(&MODELS[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_model_has_its_cards_shared_memory() {
        assert_eq!(Card::emulated(90), Some(Card::EMULATED));
        assert_eq!(Card::emulated(130), None);
        let shared = [75, 80, 86, 100, 120].map(|n| Card::emulated(n).unwrap().shared_per_block);
        assert_eq!(shared, [65_536, 166_912, 101_376, 232_448, 101_376]);
    }
}
