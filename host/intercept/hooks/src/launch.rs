//! Launches an instrumented kernel in the original's place.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use grace_cuda::constants::launch_attribute::{
    PREFERRED_CLUSTER_DIMENSION, PROGRAMMATIC_STREAM_SERIALIZATION,
};
use grace_cuda::{Grouping, Status, abi::*};

use crate::context::Context;
use crate::export::{is_active, per_thread};
use crate::handles::Live;
use crate::kernels::{Runnable, Substitute};
use crate::memory::MemoryBefore;
use crate::monitor::{self, PendingLaunch};
use crate::origin::{self, LaunchOrigin};
use crate::real::DRIVER;
use crate::registry::{self, KernelRecord};
use crate::without_ptx::NotChecked;
use crate::{system, waits};

pub const FORKED: &str = "it was launched by a process that was forked from one that had used CUDA";

/// Which of the driver's functions the program called.
#[derive(Clone, Copy)]
enum Route<'a> {
    Plain,
    Cooperative,
    Configured(&'a [LaunchAttribute]),
}

/// A launch whose arguments are those of its function.
#[derive(Clone, Copy)]
struct LaunchCall<'a> {
    function: Live<FunctionHandle>,
    dimensions: Dimensions,
    stream: Live<StreamHandle>,
    arguments: Arguments<'a>,
    route: Route<'a>,
}

impl LaunchCall<'_> {
    fn forward(&self) -> Status {
        let (function, stream) = (self.function.handle(), self.stream.handle());
        let ([gx, gy, gz], [bx, by, bz]) = (self.dimensions.grid, self.dimensions.block);
        let shared = self.dimensions.shared_bytes;
        let Arguments { pointers, extra } = self.arguments;
        // SAFETY: the handles are live, and the arguments are the function's.
        unsafe {
            match self.route {
                Route::Plain => DRIVER.cuLaunchKernel(
                    function, gx, gy, gz, bx, by, bz, shared, stream, pointers, extra,
                ),
                Route::Cooperative => DRIVER.cuLaunchCooperativeKernel(
                    function, gx, gy, gz, bx, by, bz, shared, stream, pointers,
                ),
                Route::Configured(attributes) => {
                    let config = LaunchConfig::new(self.dimensions, stream, attributes);
                    DRIVER.cuLaunchKernelEx((&config).into(), function, pointers, extra)
                }
            }
        }
    }

    fn grouping(&self) -> Grouping {
        match self.route {
            Route::Plain => Grouping::default(),
            Route::Cooperative => Grouping::COOPERATIVE,
            Route::Configured(attributes) => Grouping::of(attributes),
        }
    }

    fn make(&self) -> Status {
        let monitor = monitor::get();
        if !is_active() {
            return (self.forward())
                .inspect(|()| monitor.gap("", FORKED))
                .inspect_err(|&error| monitor.refused(None, error));
        }
        // A graph's kernels are swapped when it is instantiated.
        if self.stream.is_capturing() {
            let kernel = || registry::resolve(self.function);
            return (self.forward())
                .inspect_err(|&error| monitor.refused(Some(&kernel().name), error));
        }
        let kernel = registry::resolve(self.function);
        let result = system::launching(|| match monitor.admit(&kernel.name)? {
            true => (self.check(&kernel))
                .inspect_err(|&error| monitor.refused(Some(&kernel.name), error)),
            false => self.forward(),
        });
        waits::note_fault(result)
    }

    fn check(&self, kernel: &Arc<KernelRecord>) -> Status {
        let prepare = || {
            let context = self.stream.context().and_then(Context::of);
            let context = context.context("the driver does not give its context")?;
            let shape = self.dimensions.shape().ok();
            let shape =
                shape.context("its dimensions are beyond the limits that grace-rs knows")?;
            let in_context = context.kernel(kernel)?;
            let memory = MemoryBefore::new(&context.driver, self.stream);
            // SAFETY: the arguments are the function's.
            let prepared = unsafe {
                in_context.prepare(shape, self.grouping(), self.arguments, Some(&memory))
            };
            anyhow::Ok((prepared?, context))
        };
        let ((runnable, arguments), context) = match prepare() {
            Ok(prepared) => prepared,
            Err(reason) => {
                let note = |_: &()| NotChecked::from(reason).record(&kernel.name);
                return self.forward().inspect(note);
            }
        };
        origin::note_call();
        let origin = LaunchOrigin::current();
        let pending = PendingLaunch {
            analysed: &runnable.analysed,
            arguments: &arguments,
            stream: self.stream,
            variable: &|name| kernel.variable(name),
        };
        pending.offer();
        pending.offer_for_fix(origin.number);

        let trouble = match &runnable.substitute {
            Ok(Some(substitute)) => {
                match self.replace(&context, &runnable, substitute, &arguments, &origin) {
                    Ok(Ok(())) => None,
                    Ok(Err(error)) => Some(format!("its end cannot be waited for: {error}")),
                    Err(trouble) => self.forward().map(|()| Some(format!("{trouble:#}")))?,
                }
            }
            _ => self.forward().map(|()| None)?,
        };
        runnable.launched(kernel, &context.driver, &origin, trouble.as_deref());
        Ok(())
    }

    /// Launches the instrumented kernel. After an outer error nothing has run, and the original can.
    fn replace(
        &self,
        context: &Context,
        runnable: &Arc<Runnable>,
        substitute: &Substitute,
        arguments: &[&[u8]],
        origin: &LaunchOrigin,
    ) -> Result<Status> {
        // It must not overlap the launch before it, and has one shape of cluster.
        let dropped = [
            PROGRAMMATIC_STREAM_SERIALIZATION,
            PREFERRED_CLUSTER_DIMENSION,
        ];
        let mut attributes = Vec::new();
        let route = match self.route {
            Route::Configured(given) => {
                attributes.extend(given.iter().filter(|given| !dropped.contains(&given.id)));
                Route::Configured(&attributes)
            }
            route => route,
        };
        loop {
            let buffers = context
                .buffers
                .for_stream(runnable, substitute, origin.period())?;
            let turn = buffers.event.take_turn();
            // Another thread may have freed them since they were chosen.
            if !buffers.engage(&turn) {
                continue;
            }
            let pointers = buffers.pointers(arguments);
            let call = LaunchCall {
                function: buffers.kernel.function,
                dimensions: buffers.dimensions(self.dimensions),
                stream: self.stream,
                arguments: Arguments::new(InArray::new(&pointers), InArray::NULL),
                route,
            };
            turn.follow_latest(self.stream)?;
            buffers.begin(origin);
            return match call.forward() {
                // Where launches are made to block, a fault means that the kernel ran and failed.
                Err(error) if !error.is_fault() => {
                    buffers.in_flight.cancel();
                    Err(error).context("the driver refuses to launch it with probes")
                }
                _ => Ok(turn.finish(self.stream)),
            };
        }
    }
}

/// # Safety
/// All must be as the program gave it to a function that launches.
unsafe fn launch(
    function: FunctionHandle,
    dimensions: Dimensions,
    stream: StreamHandle,
    arguments: Arguments<'_>,
    route: Route<'_>,
) -> Status {
    // SAFETY: the program answers for its handles during its call.
    let (function, stream) = unsafe { (Live::new(function), Live::new(stream)) };
    let call = LaunchCall {
        function,
        dimensions,
        stream,
        arguments,
        route,
    };
    call.make()
}

/// Defines the hooks of the three ways to launch, where `$stream` says what a null stream means.
macro_rules! launches {
    ($plain:ident, $cooperative:ident, $configured:ident, $stream:path) => {
        hooks! {
            $plain(function, gx, gy, gz, bx, by, bz, shared, stream, pointers, extra) => |_| {
                let dimensions = Dimensions::new([gx, gy, gz], [bx, by, bz], shared);
                let arguments = Arguments::new(pointers, extra);
                // SAFETY: all are the program's arguments.
                unsafe { launch(function, dimensions, $stream(stream), arguments, Route::Plain) }
            };
            $cooperative(function, gx, gy, gz, bx, by, bz, shared, stream, pointers) => |_| {
                let dimensions = Dimensions::new([gx, gy, gz], [bx, by, bz], shared);
                let (arguments, route) = (Arguments::new(pointers, InArray::NULL), Route::Cooperative);
                // SAFETY: all are the program's arguments.
                unsafe { launch(function, dimensions, $stream(stream), arguments, route) }
            };
            $configured(config, function, pointers, extra) => |_| {
                let (config, arguments) = (config.get()?, Arguments::new(pointers, extra));
                let route = Route::Configured(config.attributes()?);
                // SAFETY: all are the program's arguments.
                unsafe { launch(function, config.dimensions, $stream(config.stream), arguments, route) }
            };
        }
    };
}

launches! { cuLaunchKernel, cuLaunchCooperativeKernel, cuLaunchKernelEx, std::convert::identity }
launches! { cuLaunchKernel_ptsz, cuLaunchCooperativeKernel_ptsz, cuLaunchKernelEx_ptsz, per_thread }

/// These take their arguments from earlier calls, or launch on several devices.
fn obsolete(result: Status, name: &str) -> Status {
    let reason = format!("the program launches with {name}, which is obsolete; use cuLaunchKernel");
    result.inspect(|()| monitor::get().gap("", reason))
}

hooks! {
    cuLaunch(..) => |forward| obsolete(forward(), "cuLaunch");
    cuLaunchGrid(..) => |forward| obsolete(forward(), "cuLaunchGrid");
    cuLaunchGridAsync(..) => |forward| obsolete(forward(), "cuLaunchGridAsync");
    cuLaunchCooperativeKernelMultiDevice(..) => |forward| {
        obsolete(forward(), "cuLaunchCooperativeKernelMultiDevice")
    };
}
