//! Launches a twin in a kernel's place.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::context::{Context, Variant};
use super::registry::{self, Kernel};
use super::twin::Twin;
use super::{is_active, per_thread};
use crate::abi::*;
use crate::error::{Error, Status};
use crate::export::enter;
use crate::monitor::capture::Moment;
use crate::pointer::{In, Opaque, fetch};
use crate::real::{self, call};
use crate::threads::lock;
use crate::{monitor, system};

pub(super) const FORKED: &str =
    "it was launched by a process that was forked from one that had used CUDA";

/// Which of the driver's functions the program called.
#[derive(Clone, Copy)]
enum Route<'a> {
    Plain,
    Cooperative,
    Configured(&'a [Attribute]),
}

#[derive(Clone, Copy)]
struct Call<'a> {
    function: Handle,
    dimensions: Dimensions,
    stream: Handle,
    arguments: Arguments<'a>,
    route: Route<'a>,
}

impl Call<'_> {
    fn forward(&self) -> Status {
        let Self {
            function,
            dimensions,
            stream,
            ..
        } = *self;
        let Dimensions {
            grid: [gx, gy, gz],
            block: [bx, by, bz],
            shared_bytes,
        } = dimensions;
        let Arguments { pointers, extra } = self.arguments;
        match self.route {
            Route::Plain => real::cuLaunchKernel(
                function,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared_bytes,
                stream,
                pointers,
                extra,
            ),
            Route::Cooperative => real::cuLaunchCooperativeKernel(
                function,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared_bytes,
                stream,
                pointers,
            ),
            Route::Configured(attributes) => {
                let config = LaunchConfig {
                    dimensions,
                    stream,
                    attributes: In::array(attributes),
                    attribute_count: attributes.len() as c_uint,
                };
                real::cuLaunchKernelEx((&config).into(), function, pointers, extra)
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
        if !is_active() {
            return (self.forward())
                .inspect(|()| monitor::get().gap("", FORKED))
                .inspect_err(|&error| monitor::get().refused(None, error));
        }
        // A graph's kernels are swapped when it is instantiated.
        if fetch(|status| real::cuStreamIsCapturing(self.stream, status))
            .is_ok_and(|status| status != 0)
        {
            let named = || registry::resolve(self.function);
            return (self.forward())
                .inspect_err(|&error| monitor::get().refused(Some(&named().named), error));
        }
        let kernel = registry::resolve(self.function);
        let result = system::launching(|| match monitor::get().admit(&kernel.named)? {
            true => (self.check(&kernel))
                .inspect_err(|&error| monitor::get().refused(Some(&kernel.named), error)),
            false => self.forward(),
        });
        super::waits::note_fault(result)
    }

    fn check(&self, kernel: &Kernel) -> Status {
        let unasked = |error| format!("the driver does not give its context: {error}");
        let context =
            fetch(|context| real::cuStreamGetCtx(self.stream, context)).and_then(Context::of);
        let planned = context.map_err(unasked).and_then(|context| {
            let shape = self
                .dimensions
                .shape()
                .map_err(|_| "its dimensions are beyond the limits that grace-rs knows")?;
            Ok((
                context.variant(kernel, shape, self.grouping(), self.arguments)?,
                context,
            ))
        });
        let ((variant, arguments), context) = match planned {
            Ok(planned) => planned,
            Err(reason) => {
                return self
                    .forward()
                    .inspect(|()| monitor::get().unchecked(&kernel.named, reason));
            }
        };
        let moment = Moment {
            prepared: &variant.prepared,
            arguments: &arguments,
            stream: self.stream,
            variable: &|name| {
                kernel
                    .loaded
                    .as_ref()
                    .ok_or(Error::NOT_FOUND)?
                    .variable(name)
            },
        };
        moment.offer();

        let trouble = match &variant.twin {
            Ok(Some(twin)) => match self.substitute(&context, &variant, twin, &arguments) {
                Ok(Ok(())) => None,
                Ok(Err(error)) => Some(format!("its end cannot be waited for: {error}")),
                Err(trouble) => self.forward().map(|()| Some(format!("{trouble:#}")))?,
            },
            _ => self.forward().map(|()| None)?,
        };
        variant.launched(kernel, &context.place, trouble.as_deref());
        Ok(())
    }

    /// Launches the twin. After an outer error nothing has run, and the original can.
    fn substitute(
        &self,
        context: &Context,
        variant: &Arc<Variant>,
        twin: &Twin,
        arguments: &[&[u8]],
    ) -> Result<Status> {
        let mut state = lock(&context.state);
        let station = state.station(&context.place, variant, twin)?;
        let pointers = station.pointers(arguments);
        // The twin must not overlap the launch before it, and has one shape of cluster.
        let is_kept =
            |a: &Attribute| ![Attribute::EARLY_START, Attribute::PREFERRED_CLUSTER].contains(&a.id);
        let attributes: Vec<Attribute>;
        let call = Call {
            function: station.compiled.function,
            dimensions: Dimensions {
                shared_bytes: station.shared_bytes,
                ..self.dimensions
            },
            stream: self.stream,
            arguments: Arguments::new(In::array(&pointers), In::default()),
            route: match self.route {
                Route::Configured(given) => {
                    attributes = given.iter().copied().filter(is_kept).collect();
                    Route::Configured(&attributes)
                }
                route => route,
            },
        };
        station.engage();
        // Its last launch may have been on another stream.
        real::cuStreamWaitEvent(self.stream, station.event.handle, 0)?;
        match call.forward() {
            // Where launches are made to block, the launch itself reports that the twin ran and failed.
            Err(error) if !error.is_fault() => {
                Err(error).context("the driver refuses to launch its twin")
            }
            _ => Ok(real::cuEventRecord(station.event.handle, self.stream)),
        }
    }
}

fn configured(
    config: In<'_, LaunchConfig<'_>>,
    function: Handle,
    arguments: Arguments<'_>,
    stream: fn(Handle) -> Handle,
) -> Status {
    let config = config.get()?;
    let call = Call {
        function,
        dimensions: config.dimensions,
        stream: stream(config.stream),
        arguments,
        route: Route::Configured(config.attributes()?),
    };
    call.make()
}

/// These take their arguments from earlier calls, or launch on several devices.
fn obsolete(result: Status, name: &str) -> Status {
    let reason = format!("the program launches with {name}, which is obsolete; use cuLaunchKernel");
    result.inspect(|()| monitor::get().gap("", reason))
}

export! { "hook", enter;
    fn cuLaunchKernel(
        function: Handle,
        gx: c_uint,
        gy: c_uint,
        gz: c_uint,
        bx: c_uint,
        by: c_uint,
        bz: c_uint,
        shared: c_uint,
        stream: Handle,
        pointers: Pointers,
        extra: Extra,
    ) {
        let dimensions = Dimensions::new([gx, gy, gz], [bx, by, bz], shared);
        let arguments = Arguments::new(pointers, extra);
        Call {
            function,
            dimensions,
            stream,
            arguments,
            route: Route::Plain,
        }
        .make()
    }

    fn cuLaunchKernel_ptsz(
        function: Handle,
        gx: c_uint,
        gy: c_uint,
        gz: c_uint,
        bx: c_uint,
        by: c_uint,
        bz: c_uint,
        shared: c_uint,
        stream: Handle,
        pointers: Pointers,
        extra: Extra,
    ) {
        cuLaunchKernel(
            function,
            gx,
            gy,
            gz,
            bx,
            by,
            bz,
            shared,
            per_thread(stream),
            pointers,
            extra,
        )
    }

    fn cuLaunchCooperativeKernel(
        function: Handle,
        gx: c_uint,
        gy: c_uint,
        gz: c_uint,
        bx: c_uint,
        by: c_uint,
        bz: c_uint,
        shared: c_uint,
        stream: Handle,
        pointers: Pointers,
    ) {
        let dimensions = Dimensions::new([gx, gy, gz], [bx, by, bz], shared);
        let arguments = Arguments::new(pointers, In::default());
        Call {
            function,
            dimensions,
            stream,
            arguments,
            route: Route::Cooperative,
        }
        .make()
    }

    fn cuLaunchCooperativeKernel_ptsz(
        function: Handle,
        gx: c_uint,
        gy: c_uint,
        gz: c_uint,
        bx: c_uint,
        by: c_uint,
        bz: c_uint,
        shared: c_uint,
        stream: Handle,
        pointers: Pointers,
    ) {
        cuLaunchCooperativeKernel(
            function,
            gx,
            gy,
            gz,
            bx,
            by,
            bz,
            shared,
            per_thread(stream),
            pointers,
        )
    }

    fn cuLaunchKernelEx(
        config: In<LaunchConfig>,
        function: Handle,
        pointers: Pointers,
        extra: Extra,
    ) {
        configured(
            config,
            function,
            Arguments::new(pointers, extra),
            |stream| stream,
        )
    }

    fn cuLaunchKernelEx_ptsz(
        config: In<LaunchConfig>,
        function: Handle,
        pointers: Pointers,
        extra: Extra,
    ) {
        configured(
            config,
            function,
            Arguments::new(pointers, extra),
            per_thread,
        )
    }

    fn cuLaunch(function: Handle) {
        obsolete(call!(cuLaunch(function: Handle)), "cuLaunch")
    }

    fn cuLaunchGrid(function: Handle, width: c_int, height: c_int) {
        obsolete(
            call!(cuLaunchGrid(function: Handle, width: c_int, height: c_int)),
            "cuLaunchGrid",
        )
    }

    fn cuLaunchGridAsync(function: Handle, width: c_int, height: c_int, stream: Handle) {
        let result =
            call!(cuLaunchGridAsync(function: Handle, width: c_int, height: c_int, stream: Handle));
        obsolete(result, "cuLaunchGridAsync")
    }

    fn cuLaunchCooperativeKernelMultiDevice(launches: Opaque, count: c_uint, flags: c_uint) {
        let result = call!(cuLaunchCooperativeKernelMultiDevice(
            launches: Opaque,
            count: c_uint,
            flags: c_uint
        ));
        obsolete(result, "cuLaunchCooperativeKernelMultiDevice")
    }
}
