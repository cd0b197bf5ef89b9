//! Kernels that call CUDA's device runtime, and the kernels that they launch.
//!
//! On a GPU neither can have probes: the runtime is a library of machine code, and it launches the
//! program's own kernels.

use grace_analyze::{Generic, Method, Plan, SurveyedKernel};
use grace_ir::DeviceFunction;
use grace_ptx::{Function, FunctionId, Module, Shape};

use crate::code::KernelCode;
use crate::subject::Subject;

impl Subject {
    /// The functions of `libcudadevrt` that it may call.
    fn runtime_functions(&self) -> impl Iterator<Item = DeviceFunction> {
        let external = self.functions().into_iter().filter(|f| !f.is_defined);
        let called = external.filter_map(|function| DeviceFunction::from_symbol(&function.name));
        called.filter(|function| function.is_in_library())
    }

    /// Whether it needs `libcudadevrt`, so that no instrumented kernel can take its place.
    pub fn uses_device_runtime(&self) -> bool {
        self.runtime_functions().next().is_some()
    }

    /// Whether it may launch kernels.
    pub fn launches_kernels(&self) -> bool {
        self.runtime_functions().any(DeviceFunction::launches)
    }
}

impl KernelCode {
    /// The kernels of the module that a kernel may launch, and that are not safe in every shape.
    pub fn unproved_children(&self) -> Vec<&Function> {
        let taken = self.module.address_taken();
        let functions = (0..).map(FunctionId).zip(&self.module.functions);
        let children = functions.filter(|(_, f)| f.is_entry && taken.contains(&&f.name));
        let is_safe = |entry| {
            let child = Self {
                entry,
                ..self.clone()
            };
            child.kernel().is_defined && is_always_safe(&child.excerpt(None).module, entry)
        };
        let unproved = children.filter(|&(entry, _)| !is_safe(entry));
        unproved.map(|(_, function)| function).collect()
    }
}

/// Whether a kernel has no access to shared memory, and no barrier that could be misused.
fn is_always_safe(module: &Module, entry: FunctionId) -> bool {
    // Only a barrier with a count depends on the shape, and it is an event unless it is the block's.
    let shape = Shape {
        grid: [1; 3],
        block: [1; 3],
        shared_bytes: 0,
    };
    let kernel = SurveyedKernel::survey(module, entry, shape, Generic::FromShared);
    let method = Method::choose(&kernel, &Plan::log_everything(&kernel));
    kernel.unmodelled.is_empty() && kernel.sites.is_empty() && method.traced.all.is_empty()
}
