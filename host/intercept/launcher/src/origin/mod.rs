//! Completes the origins that processes have recorded: names for their frames, and for ctest's tests.

mod ctest;
mod own;
mod symbols;

use std::collections::HashMap;
use std::path::Path;

use grace_journal::Entry;
use grace_report::{Access, Finding, HostFrame, Op, Origin};

/// Remembers what it has looked up, for the other processes of a run.
pub struct Resolver<'a> {
    /// The folder of grace-rs's own libraries and Python files.
    folder: &'a Path,
    /// The functions at each address of each object, innermost first.
    frames: HashMap<(String, u64), Vec<HostFrame>>,
    tests: ctest::Lists,
}

impl<'a> Resolver<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            frames: HashMap::new(),
            tests: ctest::Lists::default(),
        }
    }

    /// Completes the origin of each finding of one process.
    pub fn resolve(&mut self, entry: &mut Entry) {
        let findings = &mut entry.report.findings;
        let all = findings.iter_mut().flat_map(stacks);
        self.look_up(all.flat_map(|(stack, _)| &*stack));
        let outer = entry
            .ctest
            .as_ref()
            .and_then(|child| self.tests.name(child));
        for finding in findings {
            for (stack, kernel) in stacks(finding) {
                let named = |frame: HostFrame| match frame.object.clone().zip(frame.address) {
                    Some(key) => self.frames.get(&key).cloned().unwrap_or(vec![frame]),
                    None => vec![frame],
                };
                let frames = std::mem::take(stack).into_iter().flat_map(named);
                *stack = own::frames(frames.collect(), kernel, self.folder);
            }
            finding.accesses.iter_mut().for_each(place_on_host);
            if finding.is_between_launches() && finding.kernel.is_empty() {
                (finding.accesses)
                    .sort_by_key(|access| (access.op != Op::Write, access.at.clone()));
            }
            let Some(origin) = &mut finding.origin else {
                continue;
            };
            origin.test = origin.test.take().or_else(|| googletest_on_stack(origin));
            if let Some(outer) = &outer {
                origin.test = Some(outer.around(origin.test.as_deref()));
                for test in &mut origin.other_tests {
                    *test = outer.around(Some(test));
                }
            }
        }
    }

    /// Reads each object that these frames are in once.
    fn look_up<'f>(&mut self, frames: impl Iterator<Item = &'f HostFrame>) {
        let mut wanted = HashMap::<&str, Vec<u64>>::new();
        for frame in frames {
            if let Some((object, address)) = frame.object.as_ref().zip(frame.address)
                && !own::is_foreign_object(object, self.folder)
                && !self.frames.contains_key(&(object.clone(), address))
            {
                wanted.entry(object).or_default().push(address);
            }
        }
        for (object, mut addresses) in wanted {
            addresses.sort_unstable();
            addresses.dedup();
            for (address, frames) in symbols::name(object, &addresses).unwrap_or_default() {
                self.frames.insert((object.into(), address), frames);
            }
        }
    }
}

/// Each host stack of a finding, with the kernel that it launches, or with no name.
fn stacks(finding: &mut Finding) -> Vec<(&mut Vec<HostFrame>, &str)> {
    let origin = finding.origin.as_mut();
    let mut stacks = Vec::from_iter(origin.map(|it| (&mut it.host_stack, &*finding.kernel)));
    for access in &mut finding.accesses {
        let allocation = access.buffer.as_mut().and_then(|it| it.allocation.as_mut());
        stacks.extend(allocation.map(|allocation| (&mut allocation.host_stack, "")));
        let work = access.work.as_deref_mut();
        stacks.extend(work.map(|it| (&mut it.host_stack, it.name.as_deref().unwrap_or(""))));
    }
    stacks
}

/// Gives an access that is no kernel's the line of the host's call, or else its program.
fn place_on_host(access: &mut Access) {
    if let Some(work) = access.work.as_ref().filter(|work| work.kernel().is_none()) {
        let frame = work.host_stack.first().cloned().unwrap_or_default();
        let without_line = (frame.object.unwrap_or_else(|| "the host".into()), 0);
        (access.at.file, access.at.line) = frame.file.zip(frame.line).unwrap_or(without_line);
    }
}

/// `TEST(Suite, Name)` defines `Suite_Name_Test::TestBody`. This serves where the process could
/// not ask GoogleTest itself.
fn googletest_on_stack(origin: &Origin) -> Option<String> {
    origin.host_stack.iter().find_map(|frame| {
        let class = frame.function.as_ref()?.strip_suffix("::TestBody")?;
        let class = class.split('<').next()?.rsplit("::").next()?;
        Some(class.strip_suffix("_Test")?.replacen('_', ".", 1))
    })
}
