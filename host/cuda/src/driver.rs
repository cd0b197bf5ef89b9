//! Raw calls into a driver.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::abi::*;
use crate::constants::jit_option::{ERROR_LOG_BUFFER, ERROR_LOG_BUFFER_SIZE_BYTES};
use crate::error::c_text;
use crate::{Error, Status, fetch, status};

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

impl Driver {
    /// Loads a module in the current context. Also gives the errors that the compiler wrote.
    ///
    /// # Safety
    /// `image` must be one that `cuModuleLoadDataEx` takes.
    pub unsafe fn load_with_log(&self, image: HostAddress) -> (Status<ModuleHandle>, String) {
        const LOG_BYTES: usize = 16 << 10;
        let mut log = vec![0; LOG_BYTES];
        let options = InArray::new(&[ERROR_LOG_BUFFER, ERROR_LOG_BUFFER_SIZE_BYTES]);
        // An option that is a number is passed in place of the pointer.
        let mut values = [HostAddress::of_mut(&mut log), HostAddress(LOG_BYTES - 1)];
        let values = OutArray::new(&mut values);
        // SAFETY: each option has a value, and the log has room for the size that is given.
        let module =
            fetch(|new| unsafe { self.cuModuleLoadDataEx(new, image, 2, options, values) });
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        (module, log.to_string_lossy().into_owned())
    }
}
