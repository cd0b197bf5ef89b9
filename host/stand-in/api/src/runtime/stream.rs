//! Streams and events.

use grace_cuda::abi::*;
use grace_cuda::export;

use super::{DRIVER, enter};

renamed! {
    cudaStreamCreateWithFlags = cuStreamCreate;
    cudaStreamCreateWithPriority = cuStreamCreateWithPriority;
    cudaStreamDestroy = cuStreamDestroy_v2;
    cudaStreamGetFlags = cuStreamGetFlags;
    cudaStreamGetPriority = cuStreamGetPriority;
    cudaStreamGetDevice = cuStreamGetDevice;
    cudaStreamGetId = cuStreamGetId;
    cudaStreamGetAttribute = cuStreamGetAttribute;
    cudaStreamSetAttribute = cuStreamSetAttribute;
    cudaStreamCopyAttributes = cuStreamCopyAttributes;
    cudaCtxResetPersistingL2Cache = cuCtxResetPersistingL2Cache;
    cudaStreamSynchronize = cuStreamSynchronize;
    cudaStreamQuery = cuStreamQuery;
    cudaStreamWaitEvent = cuStreamWaitEvent;
    cudaStreamAddCallback = cuStreamAddCallback;
    cudaLaunchHostFunc = cuLaunchHostFunc;
    cudaStreamBeginCapture = cuStreamBeginCapture_v2;
    cudaStreamBeginCaptureToGraph = cuStreamBeginCaptureToGraph;
    cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_v3 = cuStreamGetCaptureInfo_v3;
    cudaStreamGetCaptureInfo_v2 = cuStreamGetCaptureInfo_v2;
    cudaStreamUpdateCaptureDependencies | cudaStreamUpdateCaptureDependencies_v2
        = cuStreamUpdateCaptureDependencies_v2;
    cudaStreamEndCapture = cuStreamEndCapture;
    cudaStreamIsCapturing = cuStreamIsCapturing;
    cudaThreadExchangeStreamCaptureMode = cuThreadExchangeStreamCaptureMode;
    cudaEventCreateWithFlags = cuEventCreate;
    cudaEventDestroy = cuEventDestroy_v2;
    cudaEventRecord = cuEventRecord;
    cudaEventRecordWithFlags = cuEventRecordWithFlags;
    cudaEventSynchronize = cuEventSynchronize;
    cudaEventQuery = cuEventQuery;
    cudaEventElapsedTime | cudaEventElapsedTime_v2 = cuEventElapsedTime;
}

export! { unlisted "runtime", enter;
    fn cudaStreamCreate(stream: Out<StreamHandle>) {
        // SAFETY: it takes no handle, count or address.
        unsafe { DRIVER.cuStreamCreate(stream, 0) }
    }

    fn cudaEventCreate(event: Out<EventHandle>) {
        // SAFETY: it takes no handle, count or address.
        unsafe { DRIVER.cuEventCreate(event, 0) }
    }
}
