//! Turns coordinates into values, as the programming guide's appendix on texture fetching says.
//!
//! Each function works on whole rows. Only the results of the lanes that it is given mean anything.

use std::array::from_fn;

use grace_ir::Geometry;

use super::{AddressMode, Filter, Level, Sampler, Texels, Texture, cube};
use crate::lanes::{self, Row, mask_where};
use crate::step::run_vectorized;

/// A filter's weights are multiples of one in this many.
const STEPS: u32 = 256;
/// Further than any texture reaches, and near enough for an index with an offset not to overflow.
const FAR: f32 = (1 << 30) as f32;

/// A row for each of x, y and z.
pub type Axes = [Row; 3];

/// The memory that texels are read from.
pub trait TexelMemory {
    /// The texel that each of `lanes` has at its offset from `start`.
    fn read(&mut self, start: u64, offsets: &[u64; 32], lanes: u32) -> Texels;
}

/// A warp's use of one texture.
pub struct Lookup<'a> {
    pub memory: &'a mut dyn TexelMemory,
    pub texture: &'a Texture,
    pub sampler: &'a Sampler,
    pub geometry: Geometry,
    /// Which layer, or which cube. One that is too high stands for the last.
    pub layers: &'a Row,
    pub coordinates: [&'a Row; 3],
    /// What is added to the index of each texel.
    pub offsets: [&'a Row; 3],
}

/// Points in layers, before a level is chosen.
struct Points {
    layers: Row,
    coordinates: Axes,
    axes: usize,
    is_normalised: bool,
}

impl Points {
    /// The texels in one unit of a coordinate.
    #[inline(always)]
    fn scale(&self, axis: usize, level: &Level) -> f32 {
        match self.is_normalised {
            true => level.extent[axis] as f32,
            false => 1.0,
        }
    }

    /// The index of the first texel that a filter takes along an axis, and the weight of the next in [`STEPS`].
    #[inline(always)]
    fn locate(&self, axis: usize, level: &Level, filter: Filter) -> (Row, Row) {
        let scale = self.scale(axis, level);
        let distance = |lane: usize| match f32::from_bits(self.coordinates[axis][lane]) * scale {
            distance if distance.is_nan() => 0.0,
            distance => f64::from(distance.clamp(-FAR, FAR)),
        };
        if filter == Filter::Point {
            return (Row::from_fn(|lane| floor(distance(lane)) as u32), Row::ZERO);
        }
        // A texel's value lies at its centre.
        let steps = |lane| floor((distance(lane) - 0.5) * f64::from(STEPS) + 0.5);
        (
            Row::from_fn(|lane| (steps(lane) >> STEPS.ilog2()) as u32),
            Row::from_fn(|lane| steps(lane) as u32 % STEPS),
        )
    }
}

/// The low 51 bits of `x.floor() as i64`, in a way that vector units have. Adding the constant
/// leaves a whole number in the low bits of the fraction.
#[inline(always)]
fn floor(x: f64) -> u64 {
    (x.floor() + (3u64 << 51) as f64).to_bits()
}

impl AddressMode {
    /// The texel of `extent` that stands for `index`, which is outside, unless the border does.
    #[inline(always)]
    fn apply(self, index: i32, extent: i32) -> Option<i32> {
        match self {
            Self::Border => None,
            Self::Clamp => Some(index.clamp(0, extent - 1)),
            Self::Wrap => Some(index.rem_euclid(extent)),
            Self::Mirror => {
                let index = index.rem_euclid(2 * extent);
                Some(index.min(2 * extent - 1 - index))
            }
        }
    }
}

/// Weighted sums of texels of floats.
struct Blend([[f64; 32]; 4]);

impl Blend {
    /// Negative zero is the one that changes no sum.
    const ZERO: Self = Self([[-0.0; 32]; 4]);

    /// Adds `weights` parts in `whole` of `texels`. A texel with no weight may be an infinity.
    #[inline(always)]
    fn add(&mut self, weights: &Row, whole: u32, texels: &Texels) {
        let part = 1.0 / f64::from(whole);
        for (sums, words) in self.0.iter_mut().zip(texels) {
            for lane in 0..32 {
                let value = if weights[lane] == 0 {
                    -0.0
                } else {
                    f32::from_bits(words[lane])
                };
                sums[lane] += f64::from(weights[lane] as i32) * part * f64::from(value);
            }
        }
    }

    #[inline(always)]
    fn texels(&self) -> Texels {
        let mut texels = [Row::ZERO; 4];
        for (words, sums) in texels.iter_mut().zip(&self.0) {
            *words = Row::from_fn(|lane| (sums[lane] as f32).to_bits());
        }
        texels
    }
}

/// Gives `lanes` of `to` their texels in `from`.
#[inline(always)]
pub fn assign(to: &mut Texels, lanes: u32, from: &Texels) {
    for (to, from) in to.iter_mut().zip(from) {
        to.assign(lanes, from);
    }
}

fn floats(rows: [&Row; 3], lane: usize) -> [f32; 3] {
    rows.map(|row| f32::from_bits(row[lane]))
}

impl Lookup<'_> {
    /// The texels at integer coordinates and levels. No mode applies: outside the texture they are zero.
    pub fn fetch(&mut self, levels: &Row, lanes: u32) -> Texels {
        let lanes = lanes & mask_where(|lane| self.layers[lane] < self.texture.layering.layers);
        let (mut texels, index) = ([Row::ZERO; 4], self.coordinates.map(|row| *row));
        for (level, lanes) in levels.groups(lanes) {
            if let Some(level) = self.texture.levels.get(level as usize) {
                let found = self.texels(&Sampler::LINEAR_MEMORY, level, self.layers, &index, lanes);
                assign(&mut texels, lanes, &found);
            }
        }
        texels
    }

    /// The values in the largest level.
    pub fn sample(&mut self, lanes: u32) -> Texels {
        self.filter(&self.texture.levels[0], &self.points(lanes), lanes)
    }

    /// The values at levels of detail, which are floats and may lie between two levels.
    pub fn sample_at(&mut self, details: &Row, lanes: u32) -> Texels {
        let (sampler, points) = (self.sampler, self.points(lanes));
        let ([lowest, highest], last) = (sampler.level_range, self.texture.levels.len() - 1);
        let steps = Row::from_fn(|lane| {
            let detail = f32::from_bits(details[lane]) + sampler.level_bias;
            let detail = detail.max(lowest).min(highest).max(0.0).min(last as f32);
            match sampler.level_filter {
                Filter::Point => (detail + 0.5) as u32 * STEPS,
                Filter::Linear => (detail * STEPS as f32 + 0.5) as u32,
            }
        });
        let mut at_levels = |further: u32, lanes| {
            let mut texels = [Row::ZERO; 4];
            for (level, lanes) in Row::from_fn(|lane| steps[lane] / STEPS + further).groups(lanes) {
                let values = self.filter(&self.texture.levels[level as usize], &points, lanes);
                assign(&mut texels, lanes, &values);
            }
            texels
        };
        let (mut texels, weights) = (
            at_levels(0, lanes),
            Row::from_fn(|lane| steps[lane] % STEPS),
        );
        let between = lanes & !weights.equal_to(0);
        if between != 0 {
            let mut blend = Blend::ZERO;
            blend.add(&Row::from_fn(|lane| STEPS - weights[lane]), STEPS, &texels);
            blend.add(&weights, STEPS, &at_levels(1, between));
            assign(&mut texels, between, &blend.texels());
        }
        texels
    }

    /// The levels of detail at which the longer of two gradients is one texel long.
    pub fn details(&self, gradients: [[&Row; 3]; 2]) -> Row {
        let (level, points) = (&self.texture.levels[0], self.points(0));
        Row::from_fn(|lane| {
            let [a, b] = gradients.map(|rows| {
                let mut gradient = floats(rows, lane);
                if self.geometry.is_cube() {
                    gradient = cube::project_gradient(floats(self.coordinates, lane), gradient);
                }
                let lengths =
                    (0..points.axes).map(|axis| gradient[axis] * points.scale(axis, level));
                lengths.map(|length| f64::from(length).powi(2)).sum::<f64>()
            });
            ((a.max(b).log2() / 2.0) as f32).to_bits()
        })
    }

    /// One channel of the four texels around each point, anticlockwise from low x and high y.
    pub fn gather(&mut self, channel: usize, lanes: u32) -> Texels {
        let (level, points) = (&self.texture.levels[0], self.points(lanes));
        let first = [0, 1].map(|axis| points.locate(axis, level, Filter::Linear).0);
        [[0, 1], [1, 1], [1, 0], [0, 0]].map(|step: [u32; 2]| {
            let along =
                |axis: usize| Row::from_fn(|lane| first[axis][lane].wrapping_add(step[axis]));
            let index = [along(0), along(1), Row::ZERO];
            self.texels(self.sampler, level, &points.layers, &index, lanes)[channel]
        })
    }

    fn points(&self, lanes: u32) -> Points {
        let (is_cube, layers) = (self.geometry.is_cube(), self.texture.layering.layers);
        let last = if is_cube {
            layers / cube::FACES
        } else {
            layers
        } - 1;
        let mut points = Points {
            layers: Row::from_fn(|lane| self.layers[lane].min(last)),
            coordinates: self.coordinates.map(|row| *row),
            axes: if is_cube { 2 } else { self.geometry.axes() },
            is_normalised: is_cube || self.sampler.is_normalised,
        };
        for lane in lanes::each(if is_cube { lanes } else { 0 }) {
            let (face, [across, down]) = cube::project(floats(self.coordinates, lane));
            points.layers[lane] = points.layers[lane] * cube::FACES + face;
            points.coordinates[0][lane] = across.to_bits();
            points.coordinates[1][lane] = down.to_bits();
        }
        points
    }

    #[inline(never)]
    fn filter(&mut self, level: &Level, points: &Points, lanes: u32) -> Texels {
        run_vectorized(
            #[inline(always)]
            || {
                let (mut first, mut weights, mut blended_axes) =
                    ([Row::ZERO; 3], [Row::ZERO; 3], 0);
                for axis in 0..points.axes {
                    (first[axis], weights[axis]) = points.locate(axis, level, self.sampler.filter);
                    blended_axes |= u32::from(lanes & !weights[axis].equal_to(0) != 0) << axis;
                }
                if blended_axes == 0 {
                    return self.texels(self.sampler, level, &points.layers, &first, lanes);
                }
                let mut blend = Blend::ZERO;
                // A corner has a bit for each axis along which it takes the second texel.
                for corner in (0..8).filter(|corner| corner & !blended_axes == 0) {
                    let (mut index, mut weight) = (first, Row::splat(1));
                    for axis in 0..3 {
                        let is_second = corner >> axis & 1;
                        let own = |next: u32| if is_second == 1 { next } else { STEPS - next };
                        index[axis] =
                            Row::from_fn(|lane| first[axis][lane].wrapping_add(is_second));
                        weight = Row::from_fn(|lane| {
                            weight[lane].wrapping_mul(own(weights[axis][lane]))
                        });
                    }
                    let texels = self.texels(self.sampler, level, &points.layers, &index, lanes);
                    blend.add(&weight, STEPS.pow(3), &texels);
                }
                blend.texels()
            },
        )
    }

    /// The texels that stand for `index`, which may lie outside.
    #[inline(never)]
    fn texels(
        &mut self,
        sampler: &Sampler,
        level: &Level,
        layers: &Row,
        index: &Axes,
        lanes: u32,
    ) -> Texels {
        if sampler.is_seamless && sampler.filter == Filter::Linear && self.geometry.is_cube() {
            return self.seamless(level, layers, index, lanes);
        }
        run_vectorized(
            #[inline(always)]
            || {
                let (mut inside, mut border) = ([Row::ZERO; 3], 0);
                for (axis, inside) in inside.iter_mut().enumerate() {
                    let (extent, offsets) = (level.extent[axis], self.offsets[axis]);
                    *inside = Row::from_fn(|lane| index[axis][lane].wrapping_add(offsets[lane]));
                    for lane in lanes::each(lanes & mask_where(|lane| inside[lane] >= extent)) {
                        let index =
                            sampler.address_modes[axis].apply(inside[lane] as i32, extent as i32);
                        inside[lane] = index.unwrap_or(0) as u32;
                        border |= u32::from(index.is_none()) << lane;
                    }
                }
                let mut texels = self.read(level, layers, &inside, lanes & !border);
                if border != 0 {
                    assign(&mut texels, border, &sampler.border.map(Row::splat));
                }
                texels
            },
        )
    }

    /// Texels of a cube's faces, or of the faces beside them. Beyond a corner there is none, and
    /// the mean of the three that meet there stands for it.
    #[inline(never)]
    fn seamless(&mut self, level: &Level, layers: &Row, index: &Axes, lanes: u32) -> Texels {
        let size = level.extent[0];
        let clamped =
            |row: &Row| Row::from_fn(|lane| (row[lane] as i32).clamp(0, size as i32 - 1) as u32);
        let [x, y] = [index[0], index[1]];
        let [beside, above] = [x, y].map(|row| lanes & mask_where(|lane| row[lane] >= size));
        let (mut faces, mut inside, corners) = (*layers, *index, beside & above);
        for lane in lanes::each(beside ^ above) {
            let (face, texel) = (layers[lane] % cube::FACES, [x[lane] as i32, y[lane] as i32]);
            let (other, texel) = cube::neighbour(face, texel, size);
            faces[lane] = layers[lane] - face + other;
            [inside[0][lane], inside[1][lane]] = texel.map(|index| index as u32);
        }
        let mut texels = self.read(level, &faces, &inside, lanes & !corners);
        if corners != 0 {
            let mut blend = Blend::ZERO;
            for [x, y] in [
                [clamped(&x), clamped(&y)],
                [x, clamped(&y)],
                [clamped(&x), y],
            ] {
                blend.add(
                    &Row::splat(1),
                    3,
                    &self.seamless(level, layers, &[x, y, Row::ZERO], corners),
                );
            }
            assign(&mut texels, corners, &blend.texels());
        }
        texels
    }

    #[inline(always)]
    fn read(&mut self, level: &Level, layers: &Row, [x, y, z]: &Axes, lanes: u32) -> Texels {
        let bytes = u64::from(self.texture.format.bytes());
        let offset = |lane| {
            level
                .row(layers[lane], y[lane], z[lane])
                .wrapping_add(u64::from(x[lane]) * bytes)
        };
        self.memory.read(level.address, &from_fn(offset), lanes)
    }
}
