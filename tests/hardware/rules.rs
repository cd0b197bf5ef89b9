//! The rules to which the stand-in holds a caller. The other tests here prove little without them.

use std::ffi::CStr;
use std::thread;

use grace_cuda::constants::host_alloc::DEVICEMAP;
use grace_cuda::{ContextHandle, DeviceHandle, Driver, Error, HostAddress, fetch};

use crate::devices::on_stand_in;

// SAFETY: these are the driver's functions, and it is never closed.
static DRIVER: Driver = unsafe { Driver::new(lookup) };

fn lookup(name: &CStr) -> Option<usize> {
    // SAFETY: both names end in a NUL, and the library is loaded already.
    let address = unsafe {
        libc::dlsym(
            libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY),
            name.as_ptr(),
        )
    };
    (!address.is_null()).then_some(address as usize)
}

#[test]
fn a_call_needs_a_live_context_on_its_own_thread() {
    // SAFETY: the stand-in checks every handle.
    on_stand_in(|device| unsafe {
        let stream = fetch(|stream| DRIVER.cuStreamCreate(stream, 0)).unwrap();
        assert_eq!(DRIVER.cuStreamQuery(stream), Ok(()));
        let elsewhere = thread::spawn(move || DRIVER.cuStreamQuery(stream));
        assert_eq!(elsewhere.join().unwrap(), Err(Error::INVALID_CONTEXT));
        assert_eq!(
            DRIVER.cuCtxSetCurrent(ContextHandle(8)),
            Err(Error::INVALID_CONTEXT)
        );
        assert_eq!(
            fetch(|stream| DRIVER.cuStreamCreate(stream, 2)),
            Err(Error::INVALID_VALUE)
        );

        drop(device);
        assert_eq!(DRIVER.cuStreamQuery(stream), Err(Error::INVALID_CONTEXT));
        let released_again = DRIVER.cuDevicePrimaryCtxRelease_v2(DeviceHandle(0));
        assert_eq!(released_again, Err(Error::INVALID_CONTEXT));
    });
}

#[test]
fn host_memory_starts_as_garbage_and_is_mapped_only_on_request() {
    // SAFETY: the stand-in checks every address, and the word that is read was just allocated.
    on_stand_in(|_device| unsafe {
        let allocate = |flags| fetch(|host| DRIVER.cuMemHostAlloc(host, 8, flags)).unwrap();
        let on_device = |host: HostAddress, flags| {
            fetch(|address| DRIVER.cuMemHostGetDevicePointer_v2(address, host, flags)).err()
        };
        let (mapped, pinned) = (allocate(DEVICEMAP), allocate(0));
        assert_ne!(mapped.pointer::<u64>().read(), 0);
        assert_eq!(on_device(mapped, 0), None);
        assert_eq!(on_device(mapped, 1), Some(Error::INVALID_VALUE));
        assert_eq!(on_device(pinned, 0), Some(Error::INVALID_VALUE));
    });
}
