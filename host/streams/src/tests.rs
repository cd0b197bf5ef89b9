//! Random programs of streams, events and host waits, held against plain vector clocks.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use crate::{ByteSet, ByteSetBuilder, CHUNK, Clock, Epoch, History, Mask, Timeline, Touch};

const STREAMS: usize = 4;
const BYTES: u64 = 40 * CHUNK;

/// The same knowledge twice: as the crate has it, and as a count for each stream.
#[derive(Clone, Default)]
struct Knowledge {
    clock: Clock,
    plain: [u32; STREAMS],
}

impl Knowledge {
    fn join(&mut self, other: &Self) {
        self.clock.join(&other.clock);
        self.plain = std::array::from_fn(|stream| self.plain[stream].max(other.plain[stream]));
    }
}

struct PlainAccess {
    stream: usize,
    time: u32,
    site: u64,
    ranges: Vec<Range<u64>>,
}

/// A site's number says what it does.
fn writes(site: u64) -> bool {
    site & 1 != 0
}

fn is_atomic(site: u64) -> bool {
    site & 6 == 6
}

fn touch(epoch: Epoch, site: u64) -> Arc<Touch<()>> {
    Arc::new(Touch {
        work: epoch.number(),
        epoch,
        site,
        writes: writes(site),
        is_atomic: is_atomic(site),
        about: (),
    })
}

/// A long run, a short one, or every few bytes of some.
fn random_ranges(rng: &mut Rng) -> Vec<Range<u64>> {
    let start = rng.u64(..8) * 2 * CHUNK + rng.choice([0, 0, 4, 8, 1020]).unwrap();
    let (size, step, count) = match rng.u8(..7) {
        0 => (rng.u64(16..20) * CHUNK, 0, 1),
        1 => (rng.u64(1..3) * CHUNK, 0, 1),
        2 => (rng.u64(1..200), 0, 1),
        3 => (1, 2, rng.u64(1..40)),
        4 => (96, 96, rng.u64(1..60)),
        _ => (4, 12, rng.u64(1..120)),
    };
    Vec::from_iter((0..count).map(|n| start + n * step..start + n * step + size))
}

/// It is gathered in two parts, as by two threads.
fn set_of(ranges: &[Range<u64>]) -> ByteSet {
    let mut parts = <[ByteSetBuilder; 2]>::default();
    let mut announced = BTreeSet::new();
    for (index, range) in ranges.iter().enumerate() {
        parts[index / 16 % 2].insert(range.clone(), |chunks| announced.extend(chunks));
        assert!((range.start / CHUNK..range.end.div_ceil(CHUNK)).all(|it| announced.contains(&it)));
    }
    let [mut first, second] = parts;
    first.absorb(second);
    first.finish()
}

fn overlap(ours: &[Range<u64>], theirs: &[Range<u64>]) -> bool {
    let meets = |a: &Range<u64>| theirs.iter().any(|b| a.start < b.end && b.start < a.end);
    ours.iter().any(meets)
}

/// Runs one program, and gives how many of its accesses raced and how many did not.
fn run_program(seed: u64) -> [usize; 2] {
    let mut rng = Rng::with_seed(seed);
    let (mut timeline, mut history) = (Timeline::default(), History::default());
    let (mut streams, mut events) = <([Knowledge; STREAMS], [Knowledge; 3])>::default();
    let (mut host, mut latest) = ([0; STREAMS], [None; STREAMS]);
    let (mut all, mut counts) = (Vec::<PlainAccess>::new(), [0; 2]);
    for _ in 0..80 {
        let (stream, event) = (rng.usize(..STREAMS), rng.usize(..3));
        streams[stream].join(&Knowledge {
            clock: Clock::clone(timeline.host()),
            plain: host,
        });
        let mut awaited = Knowledge::default();
        match rng.u8(..16) {
            0..=2 => events[event] = streams[stream].clone(),
            3..=6 => streams[stream].join(&events[event]),
            7 => awaited.join(&streams[stream]),
            8 => awaited.join(&events[event]),
            9 if rng.bool() => streams.iter().for_each(|stream| awaited.join(stream)),
            _ => {
                let after = streams[stream].clone();
                let epoch = timeline.tick(&mut streams[stream].clock, latest[stream]);
                (latest[stream], streams[stream].plain[stream]) =
                    (Some(epoch), after.plain[stream] + 1);
                let earlier = all.len();
                for _ in 0..rng.u8(1..4) {
                    let (site, ranges) = (rng.u64(..8), random_ranges(&mut rng));
                    let races = all[..earlier].iter().filter(|old| {
                        old.time > after.plain[old.stream]
                            && (writes(old.site) || writes(site))
                            && !(is_atomic(old.site) && is_atomic(site))
                            && overlap(&old.ranges, &ranges)
                    });
                    let expected = BTreeSet::from_iter(races.map(|old| old.site));
                    let access = (&touch(epoch, site), &set_of(&ranges));
                    let found = history.add(access, &after.clock, &|_| false, &|_, _| false);
                    let sites = BTreeSet::from_iter(found.iter().map(|it| it.earlier.site));
                    assert_eq!((&sites, found.len()), (&expected, sites.len()), "{seed}");
                    for conflict in found {
                        assert!(overlap(&[conflict.bytes], &ranges), "{seed}");
                    }
                    counts[usize::from(expected.is_empty())] += 1;
                    all.push(PlainAccess {
                        stream,
                        time: streams[stream].plain[stream],
                        site,
                        ranges,
                    });
                }
            }
        }
        timeline.host_learns(&awaited.clock);
        host = std::array::from_fn(|stream| host[stream].max(awaited.plain[stream]));
        history.settle(&timeline.settled());
    }
    counts
}

#[test]
fn conflicts_are_those_of_plain_vector_clocks() {
    let counts = (0..150).map(run_program);
    let [racy, clean] = counts.fold([0; 2], |sum, next| [sum[0] + next[0], sum[1] + next[1]]);
    assert!(racy > 1000 && clean > 1000, "{racy} {clean}");
}

#[test]
fn a_set_has_exactly_the_bytes_that_were_put_in() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20 {
        let ranges = [(); 3].map(|()| random_ranges(&mut rng)).concat();
        let mut expected = vec![false; BYTES as usize];
        for range in &ranges {
            expected[range.start as usize..range.end as usize].fill(true);
        }
        let mut found = vec![false; BYTES as usize];
        for piece in set_of(&ranges).pieces {
            let mask = piece.mask.as_deref().unwrap_or(&Mask::FULL);
            for byte in piece.chunks.start * CHUNK..piece.chunks.end * CHUNK {
                found[byte as usize] = mask.has((byte % CHUNK) as usize);
            }
        }
        assert!(found == expected);
    }
}

#[test]
fn a_loop_that_never_waits_keeps_one_mark_for_each_site() {
    let (mut timeline, mut history) = (Timeline::default(), History::default());
    let mut clock = Clock::default();
    for round in 0..1000 {
        // Each round has a new stream, which waits for the one before.
        let after = clock.clone();
        let epoch = timeline.tick(&mut clock, None);
        let access = (&touch(epoch, round % 4), &(8..72).into());
        let conflicts = history.add(access, &after, &|_| false, &|_, _| false);
        assert!(conflicts.is_empty());
    }
    assert_eq!((history.size(), timeline.width()), (4, 1));
    timeline.host_learns(&clock);
    history.settle(&timeline.settled());
    assert_eq!((history.size(), timeline.width()), (0, 0));
}

#[test]
fn work_that_was_given_before_a_wait_keeps_the_history() {
    let (mut timeline, mut history) = (Timeline::default(), History::default());
    let (mut first, queued) = (Clock::default(), timeline.host().clone());
    let bytes = (0..4).into();
    let write = touch(timeline.tick(&mut first, None), 1);
    history.add((&write, &bytes), &queued, &|_| false, &|_, _| false);
    timeline.host_learns(&first);
    history.settle(&timeline.settled());
    let read = touch(timeline.tick(&mut Clock::clone(&queued), None), 0);
    let conflicts = history.add((&read, &bytes), &queued, &|_| false, &|_, _| false);
    assert_eq!(conflicts[0].bytes, 0..4);
}

#[test]
fn writes_agree_only_if_nothing_has_changed_the_bytes_between_them() {
    // Stream 0 writes twice, and stream 1 then stores what the second left.
    for (is_repeated, site) in [(true, 1), (false, 1), (true, 3), (false, 3)] {
        let (mut timeline, mut history) = (Timeline::default(), History::default());
        let mut clocks = <[Clock; 2]>::default();
        let mut write = |stream: usize, site, is_unchanged| {
            let after = clocks[stream].clone();
            let touch = touch(timeline.tick(&mut clocks[stream], None), site);
            let access = (&touch, &(0..4).into());
            history.add(access, &after, &|_| false, &|_, _| is_unchanged)
        };
        write(0, 1, false);
        write(0, site, is_repeated);
        let conflicts = write(1, 5, true);
        assert_eq!(conflicts.iter().all(|it| it.is_same_value), is_repeated);
    }
}
