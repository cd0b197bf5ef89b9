//! Handles, and their settings.

use std::ffi::c_int;

use grace_cuda::{Out, StreamHandle};
use grace_stand_in_api::library;

use crate::arguments::{Factor, Parameter, Pointer};
use crate::constants::*;
use crate::error::{Error, Result};
use crate::handles::{Handle, Handles};

/// Only the stream and the pointer mode change what a call does. The rest is kept to be read back.
#[derive(Clone, Copy, Default)]
pub struct Context {
    pub stream: StreamHandle,
    pointer_mode: c_int,
    math_mode: c_int,
    atomics_mode: c_int,
    multiprocessors: c_int,
    emulation: c_int,
}

static CONTEXTS: Handles<Context> = Handles::new();

impl Context {
    pub fn of(handle: Handle) -> Result<Self> {
        CONTEXTS.with(handle, |context| Ok(*context))
    }

    /// Whether factors and results of one element are on the card.
    pub fn is_on_card(self) -> bool {
        self.pointer_mode == CUBLAS_POINTER_MODE_DEVICE
    }

    pub fn factor(self, parameter: Parameter) -> Result<Factor> {
        parameter.factor(self.is_on_card())
    }
}

pub fn is_handle(handle: Handle) -> bool {
    Context::of(handle).is_ok()
}

pub fn create(handle: Out<'_, Handle>) -> Result {
    library::start().or(Err(Error::NoHandle))?;
    Error::Invalid.unless(!handle.is_null())?;
    Ok(handle.set(CONTEXTS.add(Context::default()))?)
}

/// As documented, it waits for the card. A fault there is for the runtime's calls to report.
pub fn destroy(handle: Handle) -> Result {
    CONTEXTS.remove(handle)?;
    if library::start().is_ok() {
        grace_stand_in_api::finish();
    }
    Ok(())
}

pub fn version(_: Handle, version: Out<'_, c_int>) -> Result {
    Ok(version.set(super::VERSION_NUMBER)?)
}

/// No workspace is used.
pub fn set_workspace(handle: Handle, workspace: Pointer, _bytes: usize) -> Result {
    Context::of(handle)?;
    Error::Invalid.unless(workspace.address.is_multiple_of(256))
}

/// Defines a setter, which takes the values that pass the test, and a getter.
macro_rules! settings {
    ($($set:ident, $get:ident: $field:ident: $ty:ty, $is_valid:expr;)*) => {$(
        pub fn $set(handle: Handle, value: $ty) -> Result {
            CONTEXTS.with(handle, |context| {
                Error::Invalid.unless($is_valid(value)).map(|()| context.$field = value)
            })
        }

        pub fn $get(handle: Handle, value: Out<'_, $ty>) -> Result {
            Ok(value.set(Context::of(handle)?.$field)?)
        }
    )*};
}

settings! {
    set_stream, stream: stream: StreamHandle, |_| true;
    set_pointer_mode, pointer_mode: pointer_mode: c_int,
        |mode| matches!(mode, CUBLAS_POINTER_MODE_HOST | CUBLAS_POINTER_MODE_DEVICE);
    set_math_mode, math_mode: math_mode: c_int, is_math_mode;
    set_atomics_mode, atomics_mode: atomics_mode: c_int,
        |mode| (0..=CUBLAS_ATOMICS_ALLOWED).contains(&mode);
    set_multiprocessors, multiprocessors: multiprocessors: c_int, |count| count >= 0;
    set_emulation, emulation: emulation: c_int,
        |strategy| (0..=CUBLAS_EMULATION_STRATEGY_EAGER).contains(&strategy);
}

fn is_math_mode(mode: c_int) -> bool {
    let flags = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION | CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH;
    (0..=CUBLAS_FP32_EMULATED_BF16X9_MATH).contains(&(mode & !flags))
}
