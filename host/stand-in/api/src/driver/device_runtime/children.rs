//! Walks through the work that grids give, and tells what CUDA orders each piece after.
//!
//! A chain of launches may be too long for recursion, so the grids that have work left are a stack.

use std::collections::BTreeMap;

use grace_streams::Clock;

use super::{Request, Requests};
use crate::order::Ending;

/// A stream of one grid's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceStream {
    /// The null stream, which the threads of the block with this number share.
    OfBlock(u64),
    /// The per-thread stream, by the numbers of the block and the thread.
    OfThread(u64, u32),
    /// One that the grid has created, by its handle.
    Created(u64),
    /// Its work is ordered with no other.
    FireAndForget,
    /// Its work follows the grid and all of the grid's other work.
    Tail,
}

/// A grid that has run.
struct Grid {
    requests: std::vec::IntoIter<(DeviceStream, Request)>,
    /// What its work starts after.
    start: Clock,
    streams: BTreeMap<DeviceStream, Clock>,
    events: BTreeMap<u64, Clock>,
    /// The grid, and all of its work so far.
    all: Clock,
    /// The stream of the request that was last given out.
    current: DeviceStream,
}

impl Grid {
    fn new(ending: Ending, requests: Requests) -> Self {
        Self {
            requests: requests.into_iter(),
            start: ending.for_children.unwrap_or_else(|| ending.done.clone()),
            streams: BTreeMap::new(),
            events: BTreeMap::new(),
            all: ending.done,
            current: DeviceStream::Tail,
        }
    }

    /// The request that was last given out has ended, with all that came of it.
    fn complete(&mut self, done: Clock) {
        self.all.join(&done);
        if self.current != DeviceStream::FireAndForget {
            self.streams.insert(self.current, done);
        }
    }
}

/// The descendants of one launch of the host's.
pub struct Children {
    /// Never empty. Each grid but the last waits for the one after it.
    grids: Vec<Grid>,
}

impl Children {
    /// Those of a grid that has ended so, and has asked for this work.
    pub fn new(ending: Ending, requests: Requests) -> Self {
        Self {
            grids: vec![Grid::new(ending, requests)],
        }
    }

    /// The next request, and what it comes after. [`Children::ran`] must follow.
    pub fn next(&mut self) -> Option<(Ending, Request)> {
        loop {
            let grid = self.grids.last_mut()?;
            let Some((stream, request)) = grid.requests.next() else {
                if self.grids.len() == 1 {
                    return None;
                }
                let done = self.grids.pop()?.all;
                self.grids.last_mut()?.complete(done);
                continue;
            };
            grid.current = stream;
            let mut done = match stream {
                DeviceStream::Tail => grid.all.clone(),
                stream => grid.streams.get(&stream).unwrap_or(&grid.start).clone(),
            };
            match request {
                Request::Record(event) => _ = grid.events.insert(event, done.clone()),
                Request::Await(event) => _ = grid.events.get(&event).map(|it| done.join(it)),
                Request::Launch(_) | Request::Transfer(_) => {}
            }
            let before = Ending {
                done,
                ..Ending::default()
            };
            return Some((before, request));
        }
    }

    /// That request has ended so, and has asked for this work.
    pub fn ran(&mut self, ending: Ending, requests: Requests) {
        let Some(parent) = self.grids.last_mut() else {
            return;
        };
        if requests.is_empty() {
            return parent.complete(ending.done);
        }
        let mut grid = Grid::new(ending, requests);
        // A parent with nothing left ends when its tail launch does, which takes its place.
        if parent.current == DeviceStream::Tail && parent.requests.len() == 0 {
            grid.all.join(&parent.all);
            self.grids.pop();
        }
        self.grids.push(grid);
    }

    /// The ending of the host's launch, once no request is left.
    pub fn finish(mut self) -> Ending {
        Ending {
            done: self.grids.pop().map(|grid| grid.all).unwrap_or_default(),
            ..Ending::default()
        }
    }
}
