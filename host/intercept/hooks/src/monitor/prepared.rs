//! A kernel that has been analysed for every launch of one kind.

use std::sync::{Arc, LazyLock};

use grace_engine::parts::{self, Evidence, Subject, TensorMaps, Trials};
use grace_launch::Launch;
use grace_ptx::{Directive, Function, FunctionId, Module};
use grace_report::Stats;

use super::manner::Manner;
use crate::abi::Grouping;
use crate::image::Unit;

/// Every tensor map that the program has encoded.
pub static TENSOR_MAPS: LazyLock<TensorMaps> = LazyLock::new(TensorMaps::default);

self_cell::self_cell! {
    struct Analysed {
        owner: Launch,
        #[covariant]
        dependent: Subject,
    }
}

pub struct Prepared {
    pub unit: Arc<Unit>,
    pub stats: Stats,
    analysed: Analysed,
}

impl Prepared {
    /// `module` is the unit's, or a copy with the same functions.
    pub fn new(unit: &Arc<Unit>, module: &Module, entry: FunctionId, manner: &Manner) -> Self {
        let launch = Launch {
            path: unit.name.clone().into(),
            module: excerpt(module, entry, manner.grouping),
            entry,
            shape: manner.shape,
            ptx: String::new(),
            arguments: Vec::new(),
            inputs: Vec::new(),
        };
        let analysed = Analysed::new(launch, |launch| {
            let options = &super::get().options;
            let mut subject = Subject::planned(launch, options, |_| manner.plan().cloned());
            subject.escalate_in_advance();
            subject
        });
        Self {
            unit: unit.clone(),
            stats: analysed.borrow_dependent().stats(),
            analysed,
        }
    }

    pub fn subject(&self) -> &Subject<'_> {
        self.analysed.borrow_dependent()
    }

    /// Puts what `evidence` shows in the journal, as seen in that many launches; 0 if that is
    /// not known.
    pub fn record(&self, evidence: &Evidence, launches: u64) {
        self.record_with(evidence, &Trials::default(), launches);
    }

    /// The same, with what other schedules of that launch showed.
    pub fn record_with(&self, evidence: &Evidence, trials: &Trials, launches: u64) {
        let monitor = super::get();
        let mut report = parts::report(self.subject(), evidence, &monitor.options);
        trials.add_to(&mut report, self.subject(), &monitor.options);
        report.arch = self.subject().launch.arch();
        for finding in &mut report.findings {
            finding.launches = launches;
        }
        monitor.add(report, Some(&self.unit));
    }
}

/// A copy of a module for one kernel, with a cluster that the launch asks for written into it.
/// Functions keep their ids, but those that cannot matter lose their bodies, and the others have
/// their loads trimmed to the bytes that are used.
pub fn excerpt(module: &Module, entry: FunctionId, grouping: Grouping) -> Module {
    let reachable = module.reachable(entry);
    let mut instructions = reachable
        .iter()
        .flat_map(|&id| module.function(id).instructions());
    // Then any function may be the one that takes a callee's address.
    let calls_pointers = instructions.any(|(_, instruction)| instruction.is_indirect_call());
    let copy =
        |(id, function): (FunctionId, &Function)| match calls_pointers || reachable.contains(&id) {
            true => function.clone(),
            false => Function {
                name: function.name.clone(),
                linkage: function.linkage.clone(),
                returns: function.returns.clone(),
                params: function.params.clone(),
                directives: Vec::new(),
                registers: function.registers.clone(),
                body: Vec::new(),
                ..*function
            },
        };
    let mut functions: Vec<_> = (0..)
        .map(FunctionId)
        .zip(&module.functions)
        .map(copy)
        .collect();
    let kernel = &mut functions[entry.index()];
    let is_free = kernel.directive("reqnctapercluster").is_none();
    if let Some(cluster) = grouping
        .cluster
        .filter(|&cluster| is_free && cluster != [1; 3])
    {
        kernel
            .directives
            .retain(|directive| directive.name != "maxclusterrank");
        kernel.directives.push(Directive {
            name: "reqnctapercluster".into(),
            values: cluster.into(),
        });
    }
    // An instrumented kernel was trimmed before it got its probes.
    let last_param = kernel.params.last();
    let is_instrumented = last_param.is_some_and(|param| param.name.ends_with("_grace_workspace"));
    let mut excerpt = Module {
        version: module.version,
        target: module.target.clone(),
        variables: module.variables.clone(),
        functions,
        aliases: module.aliases.clone(),
        files: module.files.clone(),
        locations: module.locations.clone(),
    };
    if !is_instrumented {
        grace_trim::trim(&mut excerpt, entry);
    }
    excerpt
}
