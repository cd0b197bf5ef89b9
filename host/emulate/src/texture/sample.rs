//! Turns coordinates into a value, as the programming guide's appendix on texture fetching says.

use grace_ir::Geometry;

use super::{AddressMode, Filter, Level, Sampler, Texel, Texture, cube};

/// A filter's weights are multiples of one in this many.
const STEPS: i64 = 256;
/// Further than any texture reaches, and near enough for sums not to overflow.
const FAR: f64 = (1u64 << 48) as f64;

/// The memory that texels are read from.
pub trait Texels {
    /// The texel at `address`.
    fn read(&mut self, address: u64) -> Texel;
}

/// One thread's use of a texture.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub texture: &'a Texture,
    pub sampler: &'a Sampler,
    pub geometry: Geometry,
    /// Which layer, or which cube. One that is too high stands for the last.
    pub layer: u32,
    /// What is added to the index of each texel.
    pub offsets: [i32; 3],
}

/// A point in one layer, before a level is chosen.
#[derive(Clone, Copy)]
struct Point {
    layer: u32,
    coordinates: [f32; 3],
    axes: usize,
    is_normalised: bool,
}

impl Point {
    /// Its distance from the level's edge, in texels.
    #[inline(always)]
    fn along(&self, axis: usize, level: &Level) -> f64 {
        let scale = if self.is_normalised {
            level.extent[axis] as f32
        } else {
            1.0
        };
        match self.coordinates[axis] * scale {
            distance if distance.is_nan() => 0.0,
            distance => f64::from(distance).clamp(-FAR, FAR),
        }
    }

    /// The first of the two texels between whose centres it lies, and the weight of the second in [`STEPS`].
    #[inline(always)]
    fn straddle(&self, axis: usize, level: &Level) -> (i64, i64) {
        let steps = floor((self.along(axis, level) - 0.5) * STEPS as f64 + 0.5);
        (steps.div_euclid(STEPS), steps.rem_euclid(STEPS))
    }
}

#[inline(always)]
fn floor(x: f64) -> i64 {
    x.floor() as i64
}

impl AddressMode {
    /// The texel of `extent` that stands for `index`, unless the border does.
    #[inline(always)]
    fn apply(self, index: i64, extent: u32) -> Option<u32> {
        let extent = i64::from(extent);
        let inside = match self {
            _ if (0..extent).contains(&index) => index,
            Self::Border => return None,
            Self::Clamp => index.clamp(0, extent - 1),
            Self::Wrap => index.rem_euclid(extent),
            Self::Mirror => {
                let index = index.rem_euclid(2 * extent);
                index.min(2 * extent - 1 - index)
            }
        };
        Some(inside as u32)
    }
}

/// A weighted sum of texels of floats.
#[derive(Default)]
struct Blend([f64; 4]);

impl Blend {
    #[inline(always)]
    fn add(&mut self, weight: f64, texel: Texel) {
        for (sum, word) in self.0.iter_mut().zip(texel) {
            *sum += weight * f64::from(f32::from_bits(word));
        }
    }

    #[inline(always)]
    fn texel(self) -> Texel {
        let [red, green, blue, alpha] = self.0;
        let word = |sum: f64| (sum as f32).to_bits();
        [word(red), word(green), word(blue), word(alpha)]
    }
}

impl Lookup<'_> {
    /// The texel at integer coordinates. No mode applies: outside the texture it is zero.
    #[inline(always)]
    pub fn fetch(&self, memory: &mut impl Texels, index: [i32; 3], level: u32) -> Texel {
        let Some(level) = self.texture.levels.get(level as usize) else {
            return [0; 4];
        };
        let inside = |axis: usize| {
            let index = i64::from(index[axis]) + i64::from(self.offsets[axis]);
            AddressMode::Border.apply(index, level.extent[axis])
        };
        match (inside(0), inside(1), inside(2)) {
            (Some(x), Some(y), Some(z)) if self.layer < self.texture.layering.layers => {
                self.read(memory, level, self.layer, [x, y, z])
            }
            _ => [0; 4],
        }
    }

    /// The value at `coordinates` in the largest level.
    #[inline(always)]
    pub fn sample(&self, memory: &mut impl Texels, coordinates: [f32; 3]) -> Texel {
        self.filter(memory, &self.texture.levels[0], self.point(coordinates))
    }

    /// The value at `coordinates`, at a level of detail that may lie between two levels.
    #[inline(never)]
    pub fn sample_at(&self, memory: &mut impl Texels, coordinates: [f32; 3], detail: f32) -> Texel {
        let (levels, point) = (&self.texture.levels, self.point(coordinates));
        let [lowest, highest] = self.sampler.level_range;
        let detail = (detail + self.sampler.level_bias).max(lowest).min(highest);
        let detail = detail.max(0.0).min((levels.len() - 1) as f32);
        let steps = floor(f64::from(detail) * STEPS as f64 + 0.5);
        let (first, weight) = match self.sampler.level_filter {
            Filter::Point => ((steps + STEPS / 2) / STEPS, 0),
            Filter::Linear => (steps / STEPS, steps % STEPS),
        };
        let mut value = |level: i64| self.filter(memory, &levels[level as usize], point);
        if weight == 0 {
            return value(first);
        }
        let (mut blend, weight) = (Blend::default(), weight as f64 / STEPS as f64);
        blend.add(1.0 - weight, value(first));
        blend.add(weight, value(first + 1));
        blend.texel()
    }

    /// The level of detail at which the longer of two gradients is one texel long.
    pub fn detail(&self, coordinates: [f32; 3], gradients: [[f32; 3]; 2]) -> f32 {
        let (level, point) = (&self.texture.levels[0], self.point(coordinates));
        let [a, b] = gradients.map(|gradient| {
            let coordinates = match self.geometry.is_cube() {
                true => cube::project_gradient(coordinates, gradient),
                false => gradient,
            };
            let step = Point {
                coordinates,
                ..point
            };
            (0..point.axes)
                .map(|axis| step.along(axis, level).powi(2))
                .sum::<f64>()
        });
        (a.max(b).log2() / 2.0) as f32
    }

    /// One channel of the four texels around `coordinates`, anticlockwise from low x and high y.
    #[inline(never)]
    pub fn gather(&self, memory: &mut impl Texels, coordinates: [f32; 3], channel: usize) -> Texel {
        let (level, point) = (&self.texture.levels[0], self.point(coordinates));
        let [x, y] = [0, 1].map(|axis| point.straddle(axis, level).0);
        [[x, y + 1, 0], [x + 1, y + 1, 0], [x + 1, y, 0], [x, y, 0]]
            .map(|index| self.texel(memory, level, point.layer, index)[channel])
    }

    #[inline(always)]
    fn point(&self, coordinates: [f32; 3]) -> Point {
        let layers = self.texture.layering.layers;
        if !self.geometry.is_cube() {
            return Point {
                layer: self.layer.min(layers - 1),
                coordinates,
                axes: self.geometry.axes(),
                is_normalised: self.sampler.is_normalised,
            };
        }
        let (face, [across, down]) = cube::project(coordinates);
        Point {
            layer: self.layer.min(layers / cube::FACES - 1) * cube::FACES + face,
            coordinates: [across, down, 0.0],
            axes: 2,
            is_normalised: true,
        }
    }

    #[inline(always)]
    fn filter(&self, memory: &mut impl Texels, level: &Level, point: Point) -> Texel {
        let (mut first, mut weights) = ([0; 3], [0; 3]);
        for axis in 0..point.axes {
            (first[axis], weights[axis]) = match self.sampler.filter {
                Filter::Point => (floor(point.along(axis, level)), 0),
                Filter::Linear => point.straddle(axis, level),
            };
        }
        if weights == [0; 3] {
            return self.texel(memory, level, point.layer, first);
        }
        let mut blend = Blend::default();
        for corner in 0..1 << point.axes {
            let (mut index, mut weight) = (first, 1);
            for axis in 0..3 {
                let is_far = corner >> axis & 1 == 1;
                index[axis] += i64::from(is_far);
                weight *= if is_far {
                    weights[axis]
                } else {
                    STEPS - weights[axis]
                };
            }
            // A texel with no weight is not read, so that an infinity there does no harm.
            if weight != 0 {
                let texel = self.texel(memory, level, point.layer, index);
                blend.add(weight as f64 / STEPS.pow(3) as f64, texel);
            }
        }
        blend.texel()
    }

    /// The texel that stands for `index`, which may lie outside.
    #[inline(always)]
    fn texel(&self, memory: &mut impl Texels, level: &Level, layer: u32, index: [i64; 3]) -> Texel {
        if self.sampler.is_seamless
            && self.sampler.filter == Filter::Linear
            && self.geometry.is_cube()
        {
            return self.seamless(memory, level, layer, [index[0], index[1]]);
        }
        let inside = |axis: usize| {
            let index = index[axis] + i64::from(self.offsets[axis]);
            self.sampler.address_modes[axis].apply(index, level.extent[axis])
        };
        match (inside(0), inside(1), inside(2)) {
            (Some(x), Some(y), Some(z)) => self.read(memory, level, layer, [x, y, z]),
            _ => self.sampler.border,
        }
    }

    /// A texel of a cube's face, or of the face beside it. Beyond a corner there is none, and the
    /// mean of the three that meet there stands for it.
    #[inline(never)]
    fn seamless(
        &self,
        memory: &mut impl Texels,
        level: &Level,
        layer: u32,
        [x, y]: [i64; 2],
    ) -> Texel {
        let (size, face) = (level.extent[0], layer % cube::FACES);
        let [own_x, own_y] = [x, y].map(|index| index.clamp(0, i64::from(size) - 1));
        if x != own_x && y != own_y {
            let mut blend = Blend::default();
            for index in [[own_x, own_y], [x, own_y], [own_x, y]] {
                blend.add(1.0 / 3.0, self.seamless(memory, level, layer, index));
            }
            return blend.texel();
        }
        let (other, [x, y]) = match [x, y] == [own_x, own_y] {
            true => (face, [x, y]),
            false => cube::neighbour(face, [x, y], size),
        };
        self.read(memory, level, layer - face + other, [x as u32, y as u32, 0])
    }

    #[inline(always)]
    fn read(
        &self,
        memory: &mut impl Texels,
        level: &Level,
        layer: u32,
        [x, y, z]: [u32; 3],
    ) -> Texel {
        memory.read(level.row(layer, y, z) + u64::from(x) * u64::from(self.texture.format.bytes()))
    }
}
