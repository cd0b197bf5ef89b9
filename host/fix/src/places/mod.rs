//! The gaps between a kernel's source statements, and where each is in the PTX.

mod controls;
mod copies;
mod flow;
mod motion;
mod unthread;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use grace_ir::flow::Node;
use grace_launch::Launch;
use grace_ptx::{Function, FunctionId, Instruction, Module, Place, Statement};
use grace_report::{Position, Report, Sources};

use self::controls::Calls;
use self::copies::View;
use self::flow::Flow;
use crate::source::{Language, Span};
use crate::{Budget, Stop};

/// The edges from some statements of a function to one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    pub to: Node,
    pub from: Vec<Node>,
}

/// A place in the source where a barrier can be written.
pub struct Gap {
    /// The line before which it would stand.
    pub before: Position,
    pub language: Language,
    /// Every copy of it.
    pub points: BTreeSet<(FunctionId, Point)>,
    /// The instructions that decide whether a thread comes here, and how often.
    pub controls: BTreeSet<Place>,
    /// How many statements around it in the source are or hold loops. The copies that unrolling
    /// made of a statement that only loads cannot be told apart, and pass for one.
    pub loops: usize,
}

pub struct Places {
    /// What the gaps refer to. It does what the launch's module does.
    pub module: Module,
    pub gaps: Vec<Gap>,
    /// Whether the source is there, and the PTX is nested as it is.
    is_exhaustive: bool,
    /// The statements that have an effect, but whose copies could not be told.
    missed: Vec<RangeInclusive<u32>>,
    /// Lines that have no gap before them, since the compiler reordered the code around it.
    reordered: Vec<RangeInclusive<u32>>,
}

/// A source file that a barrier may go in.
struct File {
    number: u32,
    path: String,
    language: Language,
    /// `None` if the file cannot be read, or has no statement that is recognised.
    spans: Option<Vec<Span>>,
}

impl Places {
    /// The gaps in the kernel's own file, and in the files of the report's accesses. A statement
    /// that uses only global memory has some only if the races are there.
    pub fn new(
        launch: &Launch,
        sources: &dyn Sources,
        report: &Report,
        is_global: bool,
        budget: Budget,
    ) -> Result<Self, Stop> {
        let files = files(launch, sources, report);
        let mut module = launch.module.clone();
        let mut flows = BTreeMap::new();
        for id in launch.module.reachable(launch.entry) {
            flows.insert(
                id,
                restore(&mut module, &launch.module, id, &files, is_global, budget)?,
            );
        }
        let mut places = Self {
            module,
            gaps: Vec::new(),
            missed: Vec::new(),
            reordered: Vec::new(),
            is_exhaustive: files.iter().all(|file| file.spans.is_some()),
        };
        if files.is_empty() {
            places.add_ptx_gaps(launch, &flows);
        }
        for file in &files {
            places.add_source_gaps(file, &flows, budget)?;
        }
        let calls = Calls::new(&places.module, launch.entry, &flows);
        for gap in std::mem::take(&mut places.gaps) {
            budget.left()?;
            let controls = calls.controls(&gap.points);
            places.is_exhaustive &= controls.is_some();
            places
                .gaps
                .extend(controls.map(|controls| Gap { controls, ..gap }));
        }
        Ok(places)
    }

    /// Whether every place where a barrier might part two lines has a gap.
    pub fn covers(&self, first: u32, last: u32) -> bool {
        let hides =
            |lines: &RangeInclusive<u32>| *lines.start() <= first + 1 && last <= *lines.end();
        let holds = |lines: &RangeInclusive<u32>| lines.contains(&first) || lines.contains(&last);
        self.is_exhaustive
            && !self.missed.iter().any(holds)
            && (first == last || !self.reordered.iter().any(hides))
    }

    fn add_source_gaps(
        &mut self,
        file: &File,
        flows: &BTreeMap<FunctionId, Flow>,
        budget: Budget,
    ) -> Result<(), Stop> {
        // By line and by side, since the two sides of one gap may be found at different points.
        let mut found: BTreeMap<(u32, bool), Option<BTreeSet<_>>> = BTreeMap::new();
        let mut swapped = Vec::new();
        for (&id, flow) in flows {
            let function = self.module.function(id);
            let lines = file.lines(&self.module, function);
            let view = View {
                function,
                flow,
                lines: &lines,
            };
            let spans = file.spans.clone().unwrap_or_else(|| infer_spans(&view));
            swapped.extend(view.swapped());
            self.is_exhaustive &= !view.has_misplaced(&spans);
            for span in &spans {
                budget.left()?;
                if !view.has(span) {
                    continue;
                }
                let copies = view.copies(span);
                let copies = copies.filter(|copies| view.keeps_conditions(copies, span, &spans));
                self.missed
                    .extend(copies.is_none().then(|| span.lines.clone()));
                let (entries, exits) = copies.map(|c| (c.entries, c.exits)).unwrap_or_default();
                let sides = [(Some(*span.lines.start()), entries), (span.next, exits)];
                for ((line, points), is_exit) in sides.into_iter().zip([false, true]) {
                    let Some(line) = line else { continue };
                    match found
                        .entry((line, is_exit))
                        .or_insert(Some(BTreeSet::new()))
                    {
                        known if points.is_empty() => *known = None,
                        Some(known) => known.extend(points.into_iter().map(|point| (id, point))),
                        None => {}
                    }
                }
            }
        }
        found.retain(|(line, _), _| !swapped.iter().any(|lines| lines.contains(line)));
        self.reordered.extend(swapped);
        for ((line, _), points) in found {
            let spans = file.spans.iter().flatten();
            let around =
                spans.filter(|span| *span.lines.start() < line && span.lines.contains(&line));
            let loops = around.filter(|span| span.has_loop).count();
            self.gaps.extend(points.map(|points| Gap {
                loops,
                ..Gap::new(&file.path, line, file.language, points)
            }));
        }
        Ok(())
    }

    /// With no line information: before and after each effect, and each branch around one.
    fn add_ptx_gaps(&mut self, launch: &Launch, flows: &BTreeMap<FunctionId, Flow>) {
        let path = launch.path.display().to_string();
        for (&id, flow) in flows {
            let function = self.module.function(id);
            let effects = flow.effects.iter().map(|&node| [node, node + 1]);
            let branches = flow.branches.iter().filter(|b| !b.effects.is_empty());
            let nodes = effects.chain(branches.map(|b| [b.at, b.join])).flatten();
            let nodes: BTreeSet<_> = nodes.filter_map(|n| own_line(function, n)).collect();
            for (to, line) in nodes {
                let from = flow.graph.predecessors(to).to_vec();
                let points = BTreeSet::from([(id, Point { to, from })]);
                self.gaps.push(Gap::new(&path, line, Language::Ptx, points));
            }
        }
    }
}

impl Gap {
    fn new(
        file: &str,
        line: u32,
        language: Language,
        points: BTreeSet<(FunctionId, Point)>,
    ) -> Self {
        Self {
            before: Position {
                file: file.into(),
                line,
                column: 0,
            },
            language,
            points,
            controls: BTreeSet::new(),
            loops: 0,
        }
    }
}

impl File {
    /// The line of each statement of a function.
    fn lines(&self, module: &Module, function: &Function) -> Vec<Option<u32>> {
        let line = |statement: &Statement| self.line(module, statement.instruction()?);
        function.body.iter().map(line).collect()
    }

    /// The line of this file that an instruction comes from, at its outermost inlined call.
    fn line(&self, module: &Module, instruction: &Instruction) -> Option<u32> {
        let frames = module.frames(instruction.location?);
        let outermost = frames.filter(|frame| frame.line != 0).last()?;
        (outermost.file == self.number).then_some(outermost.line)
    }
}

/// Gives a function of `module`, a copy of `original`, the nesting of its source back, as far as
/// that can be done. What it computes stays the same.
fn restore(
    module: &mut Module,
    original: &Module,
    id: FunctionId,
    files: &[File],
    is_global: bool,
    budget: Budget,
) -> Result<Flow, Stop> {
    let function = &mut module.functions[id.index()];
    let outlined = || {
        files
            .iter()
            .filter_map(|file| Some((file, file.spans.as_deref()?)))
    };
    for (file, spans) in outlined() {
        unthread::unthread(function, spans, |instruction| {
            file.line(original, instruction)
        });
    }
    loop {
        let flow = Flow::new(original, function, is_global, budget)?;
        let hoisted = outlined().find_map(|(file, spans)| {
            let view = View {
                function,
                flow: &flow,
                lines: &file.lines(original, function),
            };
            view.hoisted(spans)
        });
        match hoisted {
            Some(hoisted) => hoisted.sink(function),
            None => return Ok(flow),
        }
    }
}

fn files(launch: &Launch, sources: &dyn Sources, report: &Report) -> Vec<File> {
    let module = &launch.module;
    let first = launch.kernel().instructions().find_map(|(_, i)| i.location);
    let first = first.and_then(|id| module.frames(id).last());
    let own = first.map(|at| at.file);
    let accesses = report.findings.iter().flat_map(|finding| &finding.accesses);
    let named: BTreeSet<&str> = accesses.map(|access| &*access.at.file).collect();
    let open = |(&number, path): (&u32, &String)| {
        let is_own = own == Some(number);
        let mut text = (is_own || named.contains(&**path)).then(|| sources.text(path))?;
        let mut language = Language::of(path, &launch.ptx, &launch.kernel().name);
        if let (true, Some(python), Some(at)) = (is_own && path.ends_with(".py"), &text, first)
            && let Some(string) = crate::source::string_around(python, at.line)
        {
            (language, text) = (Language::Cuda, Some(string));
        }
        // Another file that cannot be read is a library's.
        (is_own || text.is_some()).then(|| File {
            number,
            path: path.clone(),
            language,
            spans: text
                .map(|text| language.outline(&text))
                .filter(|spans| !spans.is_empty()),
        })
    };
    module.files.iter().filter_map(open).collect()
}

/// With no source text: each line that has an effect, and each branch's line with those under it.
fn infer_spans(view: &View<'_>) -> Vec<Span> {
    let line = |node: &Node| view.lines[*node as usize];
    let mut ends: BTreeMap<u32, u32> = BTreeMap::new();
    ends.extend(view.flow.effects.iter().filter_map(line).map(|n| (n, n)));
    for branch in &view.flow.branches {
        let lines = branch.effects.iter().filter_map(line);
        if let (Some(first), Some(last)) = (line(&branch.at), lines.max())
            && first <= last
        {
            let end = ends.entry(first).or_insert(last);
            *end = last.max(*end);
        }
    }
    let span = |lines: RangeInclusive<u32>| Span {
        lines,
        next: None,
        in_loop: true,
        has_loop: false,
        jumps: false,
        escapes: false,
        is_conditional: false,
    };
    ends.into_iter()
        .map(|(first, last)| span(first..=last))
        .collect()
}

/// The first instruction from `node` on, with its line, if no instruction before it shares that.
fn own_line(function: &Function, node: Node) -> Option<(Node, u32)> {
    let (before, after) = function.body.split_at(node as usize);
    let mut after = (node..).zip(after);
    let (to, line) = after.find_map(|(node, s)| Some((node, s.instruction()?.line)))?;
    let previous = before.iter().rev().find_map(|s| s.instruction());
    (previous.map_or(function.line, |i| i.line) != line).then_some((to, line))
}
