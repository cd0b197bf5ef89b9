//! The macro with which hooks and stand-ins define and export their functions.

/// Defines functions that return a [`Status`](crate::Status), and exports each as
/// `grace_PART_NAME`, and under any other names that follow its own.
///
/// Each call from outside runs inside the guard, a `fn(impl FnOnce() -> Status) -> c_int`, which
/// must not let a panic out. The exported symbol takes its signature from the list, so a function
/// whose parameters differ from the list's does not compile. One that ends its parameters in `..`
/// ignores the rest. One that trusts a count or an address must be declared `unsafe`.
///
/// ```
/// # #![allow(non_snake_case)]
/// use grace_cuda::{DeviceHandle, Out, Status, c_int, export};
///
/// fn guard(call: impl FnOnce() -> Status) -> c_int {
///     call().map_or_else(|error| error.0, |()| 0)
/// }
///
/// export! { "driver", guard;
///     fn cuCtxGetDevice | cuCtxGetDevice_v2(device: Out<DeviceHandle>, ..) {
///         device.set(DeviceHandle(0))
///     }
/// }
///
/// assert_eq!(grace_cuda::fetch(cuCtxGetDevice), Ok(DeviceHandle(0)));
/// ```
///
/// A stream is not an event:
///
/// ```compile_fail,E0308
/// # use grace_cuda::*;
/// # fn guard(call: impl FnOnce() -> Status) -> c_int { 0 }
/// export! { "driver", guard;
///     fn cuEventQuery(stream: StreamHandle) { Ok(()) }
/// }
/// ```
///
/// The runtime's functions are not in the list. With `unlisted` before the part, each function is
/// exported with the parameters that it declares, which may be only the first few. Its signature is
/// left in a section of the library, where a test reads it and holds it against the headers.
#[macro_export]
macro_rules! export {
    ($($mode:ident)? $part:literal, $guard:path;) => {};
    ($part:literal, $guard:path; $($functions:tt)*) => {
        $crate::export! { listed $part, $guard; $($functions)* }
    };
    ($mode:ident $part:literal, $guard:path; $(
        $(#[$meta:meta])*
        $(unsafe $(@$never:tt)?)? fn $name:ident $(| $alias:ident)* ($($parameters:tt)*) $body:block
    )*) => {$(
        $crate::export! {
            @define [$(#[$meta])* pub $(unsafe $($never)?)? fn $name] ($($parameters)*) $body
        }
        $crate::export! { @symbols $mode $part, $guard, $name, [$name $($alias)*], ($($parameters)*) }
    )*};

    (@define [$($head:tt)*] ($($argument:ident: $ty:ty,)* ..) $body:block) => {
        $($head)*($($argument: $ty),*) -> $crate::Status $body
    };
    (@define [$($head:tt)*] $parameters:tt $body:block) => {
        $($head)* $parameters -> $crate::Status $body
    };

    (@symbols listed $part:literal, $guard:path, $name:ident, [$($symbol:ident)*], $own:tt) => {$(
        const _: () = {
            #[allow(unused_imports)]
            use $crate::abi::*;
            $crate::signature! { $symbol, $crate::export, @entry $part, $guard, $name, $symbol, $own }
        };
    )*};
    (@symbols unlisted $part:literal, $guard:path, $name:ident, [$($symbol:ident)*], $own:tt) => {$(
        const _: () = {
            $crate::export! { @entry $part, $guard, $name, $symbol, $own $own }
            $crate::export! { @record $part, $symbol, $own }
        };
    )*};

    (@record $part:literal, $symbol:ident, ($($argument:ident: $ty:ty),* $(,)?)) => {
        const ROW: &str = concat!($part, "|", stringify!($symbol), $("|", stringify!($ty),)* "\0");
        #[used]
        // SAFETY: the section holds only such text, and nothing reads it at run time.
        #[unsafe(link_section = "grace_signatures")]
        static SIGNATURE: [u8; ROW.len()] = $crate::signature_bytes(ROW);
    };

    (
        @entry $part:literal, $guard:path, $name:ident, $symbol:ident,
        $own:tt ($($argument:ident: $ty:ty),* $(,)?)
    ) => {
        #[unsafe(export_name = concat!("grace_", $part, "_", stringify!($symbol)))]
        unsafe extern "C" fn entry($($argument: $ty),*) -> ::std::ffi::c_int {
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
            // SAFETY: the caller keeps the contract of the CUDA function.
            $guard(|| unsafe { $crate::export!(@call $name $own ($($argument,)*)) })
        }
    };

    (@call $name:ident ($($argument:ident: $ty:ty,)* ..) $given:expr) => {
        match $given { ($($argument,)* ..) => $name($($argument),*) }
    };
    (@call $name:ident ($($argument:ident: $ty:ty),* $(,)?) $given:expr) => {
        match $given { ($($argument,)*) => $name($($argument),*) }
    };
}

/// The section in which [`export!`] leaves `part|name|type|type...` and a NUL for each unlisted function.
pub const SIGNATURES_SECTION: &str = "grace_signatures";

/// A row of that section.
pub const fn signature_bytes<const LENGTH: usize>(row: &str) -> [u8; LENGTH] {
    *row.as_bytes().first_chunk().expect("the length is the row's")
}
