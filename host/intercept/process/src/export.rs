//! The boundary at which a program's calls enter.

use std::cell::Cell;
use std::ffi::c_int;

use grace_cuda::{Error, Status};

use crate::threads::contain;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Defines functions that return a [`Status`], and exports each as `grace_PART_NAME`, and under
/// any other names that follow its own. `$enter` runs each call that comes from outside.
#[macro_export]
macro_rules! export {
    (@one $part:literal, $enter:path, $name:ident, [$($alias:ident)*], $parameters:tt) => {
        $($crate::export!(@as $part, $enter, $name, $alias, $parameters);)*
    };
    (@as $part:literal, $enter:path, $name:ident, $alias:ident, ($($argument:ident: $ty:ty),*)) => {
        const _: () = {
            #[unsafe(export_name = concat!("grace_", $part, "_", stringify!($alias)))]
            extern "C" fn entry($($argument: $ty),*) -> std::ffi::c_int {
                $enter(|| $name($($argument),*))
            }
        };
    };
    ($part:literal, $enter:path; $(
        $(#[$meta:meta])*
        fn $name:ident $(| $alias:ident)* ($($argument:ident: $ty:ty),* $(,)?) $body:block
    )*) => {$(
        $(#[$meta])*
        pub fn $name($($argument: $ty),*) -> $crate::error::Status $body

        $crate::export!(@one $part, $enter, $name, [$name $($alias)*], ($($argument: $ty),*));
    )*};
}

/// Runs a call of the program's. A panic becomes an error, once `on_panic` has been told.
pub fn run(call: impl FnOnce() -> Status, on_panic: fn()) -> c_int {
    DEPTH.set(DEPTH.get() + 1);
    let status = contain(call, on_panic).unwrap_or(Err(Error::UNKNOWN));
    DEPTH.set(DEPTH.get() - 1);
    status.map_or_else(|error| error.0, |()| 0)
}

/// Whether this thread is in a call, as it may be when a signal handler runs.
pub fn is_inside() -> bool {
    DEPTH.get() > 0
}
