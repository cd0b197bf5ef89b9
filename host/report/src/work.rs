//! The launch, the copy or the other work that one side of a race between launches belongs to.

use serde::{Deserialize, Serialize};

use crate::origin::list_frames;
use crate::words::{kernel_name, variable_name};
use crate::{Access, Finding, HostFrame, Op, Scope, plural, printable};

/// Something that a stream does, or the host itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    /// What it is.
    pub kind: WorkKind,
    /// A kernel's name, as mangled; or that of a library's function or a framework's operator.
    pub name: Option<String>,
    /// Where it was given, as a phrase: "the default stream", "stream 2".
    pub stream: Option<String>,
    /// A launch's number, as in [`Origin::launch`](crate::Origin::launch).
    pub launch: Option<u64>,
    /// The user's calls that gave it, innermost first.
    #[serde(default)]
    pub host_stack: Vec<HostFrame>,
}

/// The kinds of [`Work`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorkKind {
    /// A kernel's launch.
    Launch,
    /// A copy.
    Copy,
    /// A `memset`.
    Fill,
    /// A function of a library such as cuBLAS, or an operator of a framework.
    Library,
    /// A stream's write of one value.
    WriteValue,
    /// An allocation in the order of a stream or a graph.
    Allocation,
    /// The same for a free.
    Free,
    /// The host's own read or write.
    Host,
}

impl Work {
    /// The kernel that it launches, as mangled.
    pub fn kernel(&self) -> Option<&str> {
        self.name
            .as_deref()
            .filter(|_| self.kind == WorkKind::Launch)
    }

    /// What sentences call it: "kernel `k`", "the copy".
    pub fn noun(&self) -> String {
        let name = self.name.as_deref().unwrap_or_default();
        match self.kind {
            WorkKind::Launch => format!("kernel `{}`", kernel_name(name)),
            WorkKind::Copy => "the copy".into(),
            WorkKind::Fill => "the fill".into(),
            WorkKind::Library => format!("`{}`", printable(name)),
            WorkKind::WriteValue => "the stream's write".into(),
            WorkKind::Allocation => "the allocation".into(),
            WorkKind::Free => "the free".into(),
            WorkKind::Host => "the host".into(),
        }
    }

    /// The same where it is first mentioned.
    fn introduction(&self) -> String {
        match self.kind {
            WorkKind::Copy | WorkKind::Fill | WorkKind::WriteValue => {
                self.noun().replacen("the", "a", 1)
            }
            WorkKind::Allocation | WorkKind::Free => self.noun().replacen("the", "its", 1),
            WorkKind::Launch | WorkKind::Library | WorkKind::Host => self.noun(),
        }
    }

    /// Where it was given, and from which calls.
    pub(crate) fn note(&self) -> String {
        let (noun, frames) = (self.noun(), list_frames(&self.host_stack));
        let launch = self.launch.map(|number| format!(" launch {number},"));
        match self.stream.as_deref().map(printable) {
            Some(stream) => format!(
                "{noun} is{} on {stream}{frames}",
                launch.unwrap_or_default()
            ),
            None => format!("{noun}'s access is{frames}"),
        }
    }
}

impl Access {
    /// Whether it is the host's, and its program has no debug information to give its line.
    pub(crate) fn lacks_host_line(&self) -> bool {
        let stack = self.work.iter().flat_map(|work| &work.host_stack);
        stack.take(1).any(|frame| frame.line.is_none())
    }
}

impl Finding {
    /// Whether it is a race between two launches, copies or the like, and not within one launch.
    pub fn is_between_launches(&self) -> bool {
        self.scopes.contains(&Scope::InterLaunch)
    }

    /// The work of each side of such a race.
    pub fn works(&self) -> impl Iterator<Item = &Work> {
        self.accesses.iter().flat_map(|it| it.work.as_deref())
    }

    /// Its kernel, and that of each side, as mangled. There may be repeats.
    pub(crate) fn kernels(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.kernel.as_str()).chain(self.works().filter_map(Work::kernel))
    }

    /// The title, if it is a race between launches.
    pub(crate) fn title_between_launches(&self) -> Option<String> {
        let [first, second] = <[_; 2]>::try_from(Vec::from_iter(self.works())).ok()?;
        let sides = match (first.introduction(), second.introduction()) {
            (one, other) if one != other => format!("{one} and {other}"),
            (one, _) if first.kind == WorkKind::Launch => format!("two launches of {one}"),
            (one, _) if first.kind == WorkKind::Library => format!("two calls of {one}"),
            _ if first.kind == WorkKind::Copy => "two copies".into(),
            _ if first.kind == WorkKind::Fill => "two fills".into(),
            (one, _) => format!("{one} and another"),
        };
        // Two kernels may know one buffer as different arguments.
        let launches = self.accesses.iter().filter(|access| is_launch(access));
        let mut names = Vec::from_iter(launches.filter_map(variable_name));
        names.dedup();
        let name = match <[_; 1]>::try_from(names) {
            Ok([name]) => Some(name),
            Err(_) => self.accesses.first().and_then(name_without_argument),
        };
        let name = name.unwrap_or_else(|| "global memory".into());
        Some(format!("data race on {name} between {sides}"))
    }

    /// What is said at the line of one side of such a race.
    pub(crate) fn label_of_work(&self, access: &Access, work: &Work) -> String {
        let verb = match (work.kind, access.op) {
            (WorkKind::Allocation, _) => return "the memory is allocated here".into(),
            (WorkKind::Free, _) => return "the memory is freed here".into(),
            (_, Op::Write) => "writes",
            (_, Op::Read | Op::Wait | Op::Trap | Op::Use) => "reads",
        };
        let atomically = if access.atomic { " atomically" } else { "" };
        // How wide the host's access is cannot be told.
        let (noun, bytes) = match self.works().any(|work| work.kind == WorkKind::Host) {
            true => (work.noun(), "the byte".into()),
            false => (work.noun(), plural(access.size as usize, "byte")),
        };
        let is_other_named = !is_launch(access) && self.accesses.iter().any(is_launch);
        match variable_name(access) {
            _ if is_other_named => format!("{noun} {verb} the same bytes"),
            Some(name) => {
                format!(
                    "{noun} {verb} {bytes}{atomically} at offset {} of {name}",
                    access.offset
                )
            }
            None => format!(
                "{noun} {verb} {bytes}{atomically} at address {:#x}",
                access.offset
            ),
        }
    }
}

fn is_launch(access: &Access) -> bool {
    access.work.iter().any(|work| work.kind == WorkKind::Launch)
}

fn name_without_argument(access: &Access) -> Option<String> {
    let mut access = access.clone();
    access.buffer.iter_mut().for_each(|it| it.argument = None);
    variable_name(&access)
}
