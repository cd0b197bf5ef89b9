//! Raw calls into a driver.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::abi::*;
use crate::error::c_text;
use crate::{Error, Status, status};

macro_rules! driver {
    ($($name:ident($($argument:ident: $ty:ty),* $(,)?);)*) => {
        /// A driver's functions, each looked up at its first call.
        ///
        /// A function that the driver lacks fails with [`Error::NOT_SUPPORTED`].
        #[allow(non_snake_case)]
        pub struct Driver {
            lookup: fn(&CStr) -> Option<usize>,
            $($name: OnceLock<Option<usize>>,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            /// The driver whose symbols `lookup` finds.
            ///
            /// # Safety
            /// Each address that it gives must be that of the CUDA function of that name, in a
            /// library that is never closed.
            pub const unsafe fn new(lookup: fn(&CStr) -> Option<usize>) -> Self {
                Self { lookup, $($name: OnceLock::new(),)* }
            }

            $(
                #[doc = concat!("Calls `", stringify!($name), "`.")]
                ///
                /// # Safety
                /// As `cuda.h` requires: handles are live, and arrays and addresses are valid for
                /// the counts that go with them, for as long as the driver uses them.
                pub unsafe fn $name(&self, $($argument: $ty),*) -> Status {
                    const NAME: &CStr = c_text(concat!(stringify!($name), "\0"));
                    let address = self.$name.get_or_init(|| (self.lookup)(NAME));
                    let address = address.ok_or(Error::NOT_SUPPORTED)?;
                    // SAFETY: by `new`'s contract that is the function, whose signature is the
                    // list's. The caller answers for the arguments.
                    status(unsafe {
                        std::mem::transmute::<usize, unsafe extern "C" fn($($ty),*) -> c_int>(address)($($argument),*)
                    })
                }
            )*
        }
    };
}

functions!(driver);
