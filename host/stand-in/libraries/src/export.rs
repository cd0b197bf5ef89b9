//! The boundary at which a program's calls enter.

use std::cell::Cell;
use std::ffi::c_int;

use grace_cuda::Text;
use grace_stand_in_api::library;

use crate::error::{Error, Result};

/// Functions that differ only in the types of their elements and sizes.
pub struct Family {
    /// The parameters as they are written in Rust, in brackets. `T` is the type of an element, `R`
    /// that of its real part, and `I` that of a size.
    pub parameters: &'static str,
    /// The functions.
    pub members: &'static [Member],
}

/// A function of a [`Family`].
pub struct Member {
    /// Its name with sizes of 32 bits, and then with sizes of 64 bits if it has that form.
    pub names: &'static [&'static str],
    /// Nothing, or `T`, or `T` and `R`.
    pub types: &'static [&'static str],
}

/// Exports families of functions, and lists them as `FAMILIES`.
///
/// `f(PARAMETERS) as name | name_64 <T, R>, ...;` exports each name. All of them call `f`, with each
/// argument converted by `Into`, so `f` is compiled once.
macro_rules! functions {
    ($part:literal, $status:path; $(
        $($function:ident)::+ ($($parameters:tt)*)
            as $($name:ident $(| $wide:ident)? $(<$($ty:ty),+>)?),+;
    )*) => {
        pub const FAMILIES: &[$crate::Family] = &[$($crate::Family {
            parameters: stringify!(($($parameters)*)),
            members: &[$($crate::Member {
                names: &[stringify!($name) $(, stringify!($wide))?],
                types: &[$($(stringify!($ty)),+)?],
            }),+],
        }),*];

        $(functions! {
            @family [$part, $status, $($function)::+, $($parameters)*]
            $([$name $($wide)?] [$($($ty),+)?])+
        })*
    };
    (@family $shared:tt $([$name:ident $($wide:ident)?] [$($t:ty $(, $r:ty)?)?])+) => {$(
        #[allow(dead_code, reason = "not every signature has each of the types")]
        const _: () = {
            $(type T = $t; $(type R = $r;)?)?
            functions! { @entry $shared $name i32 }
            $(functions! { @entry $shared $wide i64 })?
        };
    )+};
    (
        @entry [$part:literal, $status:path, $function:path, $($argument:ident: $ty:ty),* $(,)?]
        $name:ident $size:ty
    ) => {
        const _: () = {
            type I = $size;
            #[unsafe(export_name = concat!("grace_", $part, "_", stringify!($name)))]
            #[allow(clippy::useless_conversion)]
            extern "C" fn entry($($argument: $ty),*) -> ::std::ffi::c_int {
                let call = || $function($($argument.into()),*);
                $crate::export::enter(stringify!($name), $status, &call)
            }
        };
    };
}

thread_local! {
    static CALLED: Cell<&'static str> = const { Cell::new("") };
}

/// The name of the function that this thread is in.
pub fn called() -> &'static str {
    CALLED.get()
}

/// Runs a call of the program's, and gives the library's `status` for it. A panic becomes an error.
pub fn enter(name: &'static str, status: fn(&Error) -> c_int, call: &dyn Fn() -> Result) -> c_int {
    CALLED.set(name);
    let mut result = Err(Error::Internal);
    library::enter(&mut || result = call());
    result.map_or_else(
        |error| {
            error.report(name);
            status(&error)
        },
        |()| 0,
    )
}

/// Stands for every function that is not covered.
pub fn uncovered(name: Text<'_>, status: fn(&Error) -> c_int) -> c_int {
    let error = Error::NotCovered(String::new());
    library::enter(&mut || error.report(&name.to_string().unwrap_or_default()));
    status(&error)
}
