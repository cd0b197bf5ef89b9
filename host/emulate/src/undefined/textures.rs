//! Reads of textures and surfaces.

use super::marks::Mark;
use super::memory::Location;
use super::rule::{Effect, Elements};
use crate::execute::Context;
use crate::execute::resolve::Resolved;
use crate::lanes;
use crate::texture::TexelFormat;

impl<'a> Context<'a> {
    fn loaded_elements(&self) -> Option<&'a Elements> {
        match &self.rule()?.effect {
            Effect::Load(elements) => Some(elements),
            _ => None,
        }
    }

    /// `lanes` have read the texels at these addresses, as one of those that a sample blends. A
    /// `tld4` takes all its results from the channel `gathered`.
    pub(crate) fn follow_texels(
        &mut self,
        lanes: u32,
        addresses: &[u64; 32],
        format: TexelFormat,
        gathered: Option<usize>,
    ) {
        let Some(Elements { registers, .. }) = self.loaded_elements() else {
            return;
        };
        // There are four channels, in four registers or as halves in two.
        let per_register = 4 / registers.len();
        for lane in lanes::each(lanes) {
            let texel = Location::Common(Resolved::Global(addresses[lane]));
            for result in 0..4 {
                let channel = gathered.unwrap_or(result) as u32;
                let Some(register) = registers[result / per_register] else {
                    continue;
                };
                let bytes = format.channel_bytes;
                let mark = match channel < format.channels {
                    true => self.mark_at(lane, (texel, format.bytes()), channel * bytes, bytes),
                    false => Mark::default(),
                };
                let width = register.width / per_register as u32;
                // A channel is only widened, so padding is still just copied.
                let mark = Mark {
                    cause: mark.cause,
                    ..(mark.spread(width)).shifted((result % per_register) as u32 * width)
                };
                let known = self.activity.marks.of(register, lane);
                self.activity.marks.put(register, lane, known.or(mark));
            }
        }
    }

    /// `lane` has loaded `size` bytes of a surface.
    pub(crate) fn follow_surface_load(&mut self, lane: usize, at: Resolved, size: u32) {
        if at.is_undefined(self, size as usize)
            && let Some(elements) = self.loaded_elements()
        {
            self.load_elements(lane, (Location::Common(at), size), elements);
        }
    }
}
