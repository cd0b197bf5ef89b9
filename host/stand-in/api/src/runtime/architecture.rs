//! Chooses the architecture of the card by the code that the program has.

use grace_cuda::Card;
use grace_image::Support;
use grace_process::image::Image;
use grace_process::installed::is_installed;
use grace_process::loaded::LoadedFile;

use super::register;

/// The newest architecture that the kernels registered so far were built for, of those on which
/// they all run. One that they all have PTX for comes first. With no such kernel it is sm_90.
///
/// Installed libraries have no say: they are built for every card.
pub fn suitable_architecture() -> u32 {
    let is_own = |&address: &usize| !LoadedFile::at(address).is_some_and(|f| is_installed(&f));
    let images = register::images().into_iter().map(|image| image.0);
    let images = Vec::from_iter(images.filter(is_own).map(Image::at));
    let support = |index: usize| images[index].support(Card::emulated_architectures());
    let has_ptx = |card| images.iter().all(|image| image.has_ptx(card));
    choose(&Vec::from_iter((0..images.len()).map(support)), has_ptx)
}

/// Each image has its support for each of the emulator's architectures.
fn choose(images: &[Vec<Support>], has_ptx: impl Fn(u32) -> bool) -> u32 {
    // One that runs on none of them cannot be helped.
    let images = (images.iter()).filter(|image| image.iter().any(|&s| s != Support::None));
    let rank = |index: usize| {
        let supports = images.clone().map(|image| image[index]);
        let all_run = supports.clone().all(|support| support != Support::None);
        let is_named = supports.max() == Some(Support::Named);
        (all_run, is_named)
    };
    let ranked = Vec::from_iter(
        Card::emulated_architectures()
            .zip(0..)
            .map(|(card, index)| (rank(index), card)),
    );
    let best = ranked.iter().map(|&(rank, _)| rank).max();
    let equals = ranked.iter().rev().filter(|&&(rank, _)| Some(rank) == best);
    match Vec::from_iter(equals.map(|&(_, card)| card))[..] {
        _ if images.count() == 0 => Card::EMULATED.architecture,
        [] => Card::EMULATED.architecture,
        [only] => only,
        ref several => (several.iter().copied().find(|&card| has_ptx(card))).unwrap_or(several[0]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each of 75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120 and 121: it is named, it
    /// runs, or neither. Those that are left out are neither.
    fn image(letters: &&str) -> Vec<Support> {
        let support = |letter| match letter {
            'N' => Support::Named,
            'r' => Support::Runs,
            _ => Support::None,
        };
        format!("{letters:-<12}").chars().map(support).collect()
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
            (&["-------Nrrrr"], 100),
            (&["NNrrrrNNrrNr"], 120),
            (&["NNrrrrNNrrNr", "------N"], 90),
        ] {
            let supports = Vec::from_iter(images.iter().map(image));
            assert_eq!(choose(&supports, |_| true), expected, "{images:?}");
        }
    }

    #[test]
    fn a_card_with_only_machine_code_gives_way_to_an_older_one_with_ptx() {
        let supports = [image(&"-NrrrrNNrrNr")];
        assert_eq!(choose(&supports, |card| card <= 90), 90);
        assert_eq!(choose(&supports, |_| false), 120);
    }
}
