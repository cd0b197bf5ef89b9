//! The picture of a racing epoch: threads against addresses, whole and close up.

use std::ops::Range;

use maud::{Markup, html};

use super::{close_up, overview, prose};
use crate::words::{triple, variable_name};
use crate::{Access, Epoch, Finding, Kind, Op, Position};

pub const WARP: u64 = 32;

/// What the two drawings show: the accesses to the racing variable.
pub struct Scene<'r> {
    pub block_size: [u64; 3],
    /// The variable's name, in backquotes.
    pub variable: Option<String>,
    /// The two sides of the race come first.
    pub dots: Vec<Dot<'r>>,
}

/// One access by one thread.
pub struct Dot<'r> {
    /// Its number in the block.
    pub thread: u64,
    /// Wide, so that no offset of a stored report overflows a sum.
    pub bytes: Range<i128>,
    pub writes: bool,
    pub collides: bool,
    pub at: &'r Position,
}

/// The picture, for a race within one block.
pub fn draw(finding: &Finding) -> Markup {
    let is_race = matches!(finding.kind, Kind::ReadWrite | Kind::WriteWrite);
    let (true, [first, second]) = (is_race, finding.accesses.as_slice()) else {
        return html! {};
    };
    if first.block != second.block {
        return html! {};
    }
    let scene = Scene::new(finding, [first, second]);
    let window = close_up::window(&scene);
    let memory = scene.variable.as_deref().unwrap_or("shared memory");
    html! {
        figure {
            figcaption {
                b { "The racing epoch: " }
                (prose(&format!("who touches {memory} in block {} between two barriers", triple(first.block))))
                span.legend {
                    span { i.read {} "read" }
                    span { i.write {} "write" }
                    span { i.collision {} "collides" }
                    span { i.witness {} "the pair above" }
                }
            }
            div.views {
                @if finding.epoch.is_some() { (overview::draw(&scene, &window)) }
                (close_up::draw(&scene, &window))
            }
            @match &finding.epoch {
                None => p.aside { "The epoch was not recorded, so only the witness is drawn." },
                Some(Epoch { omitted: omitted @ 1.., .. }) => p.aside {
                    "The epoch has more accesses than are drawn: " (omitted) " were left out."
                },
                Some(_) => {},
            }
        }
    }
}

fn bytes(offset: i64, size: u32) -> Range<i128> {
    i128::from(offset)..i128::from(offset) + i128::from(size.max(1))
}

impl<'r> Scene<'r> {
    fn new(finding: &'r Finding, witness: [&'r Access; 2]) -> Self {
        /// No dimension of a block is larger.
        const MOST: u32 = 1024;
        let epoch = finding.epoch.as_ref();
        let extent = |axis: usize| {
            let seen = witness.map(|access| access.thread[axis].saturating_add(1));
            let given = epoch.map_or(1, |epoch| epoch.block_size[axis]);
            u64::from(given.max(seen[0]).max(seen[1]).min(MOST))
        };
        let block_size = [0, 1, 2].map(extent);
        let sides = witness.map(|access| {
            let [x, y, z] = access.thread.map(u64::from);
            Dot {
                thread: x + block_size[0] * (y + block_size[1] * z),
                bytes: bytes(access.offset, access.size),
                writes: access.op == Op::Write,
                collides: true,
                at: finding.shown(access),
            }
        });
        let mut dots = Vec::from(sides);
        if let Some(epoch) = epoch {
            dots.extend(epoch.touches.iter().filter_map(|touch| {
                let site = epoch.sites.get(touch.site as usize)?;
                let is_racing = witness.iter().any(|access| access.symbol == site.symbol);
                is_racing.then(|| Dot {
                    thread: touch.thread.into(),
                    bytes: bytes(touch.offset, site.size),
                    writes: site.op == Op::Write,
                    collides: touch.collides,
                    at: &site.at,
                })
            }));
        }
        Self {
            block_size,
            variable: witness.into_iter().find_map(variable_name),
            dots,
        }
    }

    /// The two sides of the race.
    pub fn witness(&self) -> &[Dot<'r>] {
        &self.dots[..2]
    }

    /// A thread's index, with as many coordinates as the block needs.
    pub fn thread_name(&self, thread: u64) -> String {
        let [width, height, depth] = self.block_size;
        let (x, y, z) = (
            thread % width,
            thread / width % height,
            thread / width / height,
        );
        match (height, depth) {
            (1, 1) => thread.to_string(),
            (_, 1) => format!("({x},{y})"),
            _ => format!("({x},{y},{z})"),
        }
    }

    /// What the addresses are measured in.
    pub fn axis_name(&self) -> String {
        match &self.variable {
            Some(name) => format!("byte offset in {}", name.trim_matches('`')),
            None => "address".into(),
        }
    }
}
