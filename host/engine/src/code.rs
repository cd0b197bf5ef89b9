//! A kernel of a parsed module: what the engine checks, whoever launches it.

use std::path::PathBuf;
use std::sync::Arc;

use grace_launch::Launch;
use grace_ptx::{Directive, Function, FunctionId, Module};

/// One kernel's PTX.
#[derive(Clone, Debug)]
pub struct KernelCode {
    /// What reports call the module's text.
    pub path: PathBuf,
    /// The module.
    pub module: Arc<Module>,
    /// The kernel.
    pub entry: FunctionId,
}

impl KernelCode {
    pub(crate) fn of(launch: &Launch) -> Self {
        Self {
            path: launch.path.clone(),
            module: Arc::new(launch.module.clone()),
            entry: launch.entry,
        }
    }

    pub(crate) fn is_of(&self, launch: &Launch) -> bool {
        self.entry == launch.entry && self.path == launch.path && *self.module == launch.module
    }

    /// The kernel's declaration and body.
    pub fn kernel(&self) -> &Function {
        self.module.function(self.entry)
    }

    /// A copy for launches in clusters of this shape, as reading a launch file would leave it: the
    /// cluster is a directive, and loads are trimmed to the bytes that are used.
    ///
    /// Functions keep their ids, but those that the kernel cannot reach lose their bodies.
    pub fn excerpt(&self, cluster: Option<[u32; 3]>) -> Self {
        let Self { module, entry, .. } = self;
        let reachable = module.reachable(*entry);
        let mut instructions = reachable
            .iter()
            .flat_map(|&id| module.function(id).instructions());
        // Then any function may be the one that takes a callee's address.
        let calls_pointers = instructions.any(|(_, instruction)| instruction.is_indirect_call());
        let copy = |(id, function): (FunctionId, &Function)| {
            if calls_pointers || reachable.contains(&id) {
                return function.clone();
            }
            Function {
                name: function.name.clone(),
                linkage: function.linkage.clone(),
                returns: function.returns.clone(),
                params: function.params.clone(),
                directives: Vec::new(),
                registers: function.registers.clone(),
                body: Vec::new(),
                ..*function
            }
        };
        let ids = (0..).map(FunctionId);
        let mut functions: Vec<_> = ids.zip(&module.functions).map(copy).collect();
        let kernel = &mut functions[entry.index()];
        let is_free = kernel.directive("reqnctapercluster").is_none();
        if let Some(cluster) = cluster.filter(|&cluster| is_free && cluster != [1; 3]) {
            (kernel.directives).retain(|directive| directive.name != "maxclusterrank");
            kernel.directives.push(Directive {
                name: "reqnctapercluster".into(),
                values: cluster.into(),
            });
        }
        // An instrumented kernel was trimmed before it got its probes.
        let last = kernel.params.last();
        let is_trimmed = last.is_some_and(|param| param.name.ends_with("_grace_workspace"));
        let mut excerpt = Module {
            version: module.version,
            target: module.target.clone(),
            variables: module.variables.clone(),
            functions,
            aliases: module.aliases.clone(),
            files: module.files.clone(),
            locations: module.locations.clone(),
        };
        if !is_trimmed {
            grace_trim::trim(&mut excerpt, *entry);
        }
        Self {
            module: Arc::new(excerpt),
            ..self.clone()
        }
    }
}
