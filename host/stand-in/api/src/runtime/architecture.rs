//! Chooses the architecture of the card by the code that the program has.

use grace_cuda::Card;
use grace_image::Support;
use grace_process::image::Image;
use grace_process::installed::is_installed;
use grace_process::loaded::LoadedFile;

use super::register;

/// The newest architecture that the kernels registered so far were built for, of those on which
/// they all run. With no such kernel it is the newest that the emulator has.
///
/// Installed libraries have no say: they are built for every card.
pub fn suitable_architecture() -> u32 {
    let is_own = |&address: &usize| !LoadedFile::at(address).is_some_and(|f| is_installed(&f));
    let images = register::images().into_iter().map(|image| image.0);
    let support = |address| Image::at(address).support(Card::emulated_architectures());
    choose(&Vec::from_iter(images.filter(is_own).map(support)))
}

/// Each image has its support for each of the emulator's architectures.
fn choose(images: &[Vec<Support>]) -> u32 {
    // One that runs on none of them cannot be helped.
    let images = (images.iter()).filter(|image| image.iter().any(|&s| s != Support::None));
    let rank = |&(index, architecture): &(usize, u32)| {
        let supports = images.clone().map(|image| image[index]);
        let all_run = supports.clone().all(|support| support != Support::None);
        let is_named = supports.max() == Some(Support::Named);
        (all_run, is_named, architecture)
    };
    let best = Card::emulated_architectures().enumerate().max_by_key(rank);
    best.map_or(Card::EMULATED.architecture, |(_, best)| best)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each of 75, 80, 86, 87, 88, 89 and 90: it is named, it runs, or neither.
    fn image(letters: &&str) -> Vec<Support> {
        let support = |letter| match letter {
            'N' => Support::Named,
            'r' => Support::Runs,
            _ => Support::None,
        };
        letters.chars().map(support).collect()
    }

    #[test]
    fn the_card_is_the_newest_named_on_which_everything_runs() {
        for (images, expected) in [
            (&[][..], 90),
            (&["-------"], 90),
            (&["Nrrrrrr"], 75),
            (&["Nrrrrrr", "------N"], 90),
            (&["NNrrrrN", "-Nrrrr-"], 80),
            (&["N------", "-Nrrrr-"], 80),
            (&["-Nrrrr-", "-------"], 80),
        ] {
            let supports = Vec::from_iter(images.iter().map(image));
            assert_eq!(choose(&supports), expected, "{images:?}");
        }
    }
}
