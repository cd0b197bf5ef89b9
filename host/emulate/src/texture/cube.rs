//! The faces of a cubemap, in the order +x, -x, +y, -y, +z, -z.

pub const FACES: u32 = 6;

/// For each face, the axis and the sign of what runs across it, down it, and out through it.
const AXES: [[(usize, f32); 3]; FACES as usize] = [
    [(2, -1.0), (1, -1.0), (0, 1.0)],
    [(2, 1.0), (1, -1.0), (0, -1.0)],
    [(0, 1.0), (2, 1.0), (1, 1.0)],
    [(0, 1.0), (2, -1.0), (1, -1.0)],
    [(0, 1.0), (1, -1.0), (2, 1.0)],
    [(0, -1.0), (1, -1.0), (2, -1.0)],
];

/// A vector in a face's own terms: across, down and out.
fn seen_from(face: u32, vector: [f32; 3]) -> [f32; 3] {
    AXES[face as usize].map(|(axis, sign)| vector[axis] * sign)
}

/// The face that a direction points at, and the point on it, from 0 to 1 each way.
pub fn project(direction: [f32; 3]) -> (u32, [f32; 2]) {
    let [x, y, z] = direction.map(f32::abs);
    let axis = if z >= x && z >= y {
        2
    } else {
        usize::from(y >= x)
    };
    let face = 2 * axis as u32 + u32::from(direction[axis] < 0.0);
    let [across, down, out] = seen_from(face, direction);
    (face, [across, down].map(|along| (along / out + 1.0) / 2.0))
}

/// How fast the point of [`project`] moves when the direction changes by `gradient`.
pub fn project_gradient(direction: [f32; 3], gradient: [f32; 3]) -> [f32; 3] {
    let (face, _) = project(direction);
    let (at, change) = (seen_from(face, direction), seen_from(face, gradient));
    let along = |axis: usize| (change[axis] - at[axis] * change[2] / at[2]) / at[2] / 2.0;
    [along(0), along(1), 0.0]
}

/// The face and the texel that stand for one just over an edge of `face`, whose sides have `size` texels.
pub fn neighbour(face: u32, texel: [i32; 2], size: u32) -> (u32, [i32; 2]) {
    let last = size as i32 - 1;
    // In units of half a texel from the cube's centre, the texel is folded down over the edge.
    let [across, down] = texel.map(|index| 2.0 * index as f32 - last as f32);
    let (half, out) = (size as f32, last as f32);
    let folded = [across, down, out].map(|along| along.clamp(-half, half));
    let mut direction = [0.0; 3];
    for (&(axis, sign), along) in AXES[face as usize].iter().zip(folded) {
        direction[axis] = along * sign;
    }
    let (face, point) = project(direction);
    (
        face,
        point.map(|along| ((along * half) as i32).clamp(0, last)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_over_each_edge_leads_back() {
        const SIZE: u32 = 5;
        let last = SIZE as i32 - 1;
        let steps = [[-1, 0], [1, 0], [0, -1], [0, 1]];
        let neighbours = |face, [x, y]: [i32; 2]| {
            let beside = steps.into_iter().map(move |[dx, dy]| [x + dx, y + dy]);
            let outside = beside.filter(move |texel| texel.iter().any(|n| !(0..=last).contains(n)));
            outside.map(move |texel| neighbour(face, texel, SIZE))
        };
        let mut crossings = 0;
        for face in 0..FACES {
            for texel in (0..=last).flat_map(|x| (0..=last).map(move |y| [x, y])) {
                for (other, there) in neighbours(face, texel) {
                    assert_ne!(other / 2, face / 2);
                    assert!(neighbours(other, there).any(|back| back == (face, texel)));
                    crossings += 1;
                }
            }
        }
        assert_eq!(crossings, FACES * 4 * SIZE);
    }
}
