//! Tensor maps for convolutions, whose box is a column of pixels.
//!
//! The first dimension has a pixel's channels, the last has the images, and those in between are
//! spatial. A copy starts at one pixel of a bounding box, and walks on through its rows and images.

use crate::TensorMap;

impl TensorMap {
    /// Whether it is one of `cuTensorMapEncodeIm2col`'s.
    pub fn is_im2col(&self) -> bool {
        !self.corners.is_empty()
    }

    /// The coordinates that the bounding box has along a spatial dimension.
    fn bounds(&self, axis: usize) -> std::ops::Range<i64> {
        let [lower, upper] = self.corners[axis - 1].map(i64::from);
        lower..self.dims[axis] as i64 + upper
    }

    /// Checks the rules that only such a map has.
    pub(crate) fn has_valid_corners(&self) -> bool {
        let spatial = self.corners.len();
        let limit = [0, 1 << 15, 1 << 7, 1 << 4][spatial.min(3)];
        let fits = |&corner: &i16| (-limit..limit).contains(&i32::from(corner));
        spatial + 2 == self.dims.len()
            && self.corners.as_flattened().iter().all(fits)
            && (1..=spatial).all(|axis| !self.bounds(axis).is_empty())
    }

    /// The address of the pixel that is `steps` from `origin`, if it is in the tensor. The copy's
    /// offsets, if it has any, follow the coordinates of its origin.
    pub(crate) fn pixel_address(&self, origin: &[i32], steps: u32) -> Option<u64> {
        let (rank, mut address, mut steps) = (self.dims.len(), self.address, u64::from(steps));
        for axis in 1..rank {
            let (mut start, stride) = (i64::from(origin[axis]), self.element_strides[axis]);
            let mut carry = 0;
            if axis < rank - 1 {
                let bounds = self.bounds(axis);
                let count = |from: i64| ((bounds.end - from).max(1) as u64).div_ceil(stride.into());
                if let Some(past) = steps.checked_sub(count(start)) {
                    let each = count(bounds.start);
                    (start, steps, carry) = (bounds.start, past % each, 1 + past / each);
                }
                let offset = origin.get(rank + axis - 1);
                start += offset.map_or(0, |&offset| i64::from(offset as u16));
            }
            let index = u64::try_from(start + steps as i64 * i64::from(stride)).ok();
            let index = index.filter(|&index| index < self.dims[axis])?;
            address = address.wrapping_add(index.wrapping_mul(self.strides[axis - 1]));
            steps = carry;
        }
        Some(address)
    }
}
