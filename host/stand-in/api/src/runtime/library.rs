//! Libraries that a program loads itself.

use grace_cuda::abi::*;
use grace_cuda::export;

use super::{DRIVER, enter};

renamed! {
    cudaLibraryLoadData = cuLibraryLoadData;
    cudaLibraryLoadFromFile = cuLibraryLoadFromFile;
    cudaLibraryUnload = cuLibraryUnload;
    cudaLibraryGetKernel = cuLibraryGetKernel;
    cudaLibraryGetKernelCount = cuLibraryGetKernelCount;
    cudaLibraryEnumerateKernels = cuLibraryEnumerateKernels;
    cudaLibraryGetGlobal = cuLibraryGetGlobal;
    cudaLibraryGetManaged = cuLibraryGetManaged;
}

export! { unlisted "runtime", enter;
    fn cudaKernelSetAttributeForDevice(
        kernel: KernelHandle, which: c_int, value: c_int, device: DeviceHandle,
    ) {
        // SAFETY: the stand-in checks the handle.
        unsafe { DRIVER.cuKernelSetAttribute(which, value, kernel, device) }
    }
}
