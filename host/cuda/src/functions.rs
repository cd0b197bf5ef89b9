//! The one list of the driver's functions that grace-rs calls, hooks or stands in for.
//!
//! A row has the symbols that share a signature, each under the name that the driver exports. All
//! return a `CUresult`. An enumeration is a `c_int`, and its values are in [`crate::constants`].

/// Turns the list into the two macros below. `$d` is a dollar sign, which they need for their own
/// variables.
macro_rules! list {
    (@rows $d:tt $([$($name:ident)+] $parameters:tt)*) => {
        /// Hands the whole list to another macro, as `name(argument: Type, ...);` for each symbol.
        /// The types are those of [`abi`](crate::abi), which must be in scope.
        #[macro_export]
        macro_rules! functions {
            ($d consumer:path) => {
                $d consumer! { $($($name $parameters;)+)* }
            };
        }

        /// `signature!(name, consumer, tokens)` hands `tokens (argument: Type, ...)` to `consumer`.
        #[macro_export]
        macro_rules! signature {
            $($(($name, $d consumer:path, $d($d tokens:tt)*) => {
                $d consumer! { $d($d tokens)* $parameters }
            };)+)*
            ($d name:ident, $d($d tokens:tt)*) => {
                compile_error!(concat!(stringify!($d name), " is not in grace-cuda's list"));
            };
        }
    };
    ($d:tt $($($name:ident)|+ ($($parameter:tt)*);)*) => {
        list! { @rows $d $([$($name)+] ($($parameter)*))* }
    };
}

list! { $
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: Out<c_int>);
    cuGetErrorName | cuGetErrorString(code: c_int, text: Out<Text<'static>>);
    cuGetProcAddress(name: Text, function: Out<HostAddress>, version: c_int, flags: u64);
    cuGetProcAddress_v2(name: Text, function: Out<HostAddress>, version: c_int, flags: u64, result: Out<c_int>);
    cuGetExportTable(table: Out<HostAddress>, id: In<Uuid>);
    cuProfilerStart | cuProfilerStop();

    cuDeviceGetCount(count: Out<c_int>);
    cuDeviceGet(device: Out<DeviceHandle>, ordinal: c_int);
    cuDeviceGetName | cuDeviceGetPCIBusId(text: OutArray<c_char>, length: c_int, device: DeviceHandle);
    cuDeviceGetUuid | cuDeviceGetUuid_v2(uuid: Out<Uuid>, device: DeviceHandle);
    cuDeviceTotalMem_v2(bytes: Out<usize>, device: DeviceHandle);
    cuDeviceGetAttribute(value: Out<c_int>, attribute: c_int, device: DeviceHandle);
    cuDeviceComputeCapability(major: Out<c_int>, minor: Out<c_int>, device: DeviceHandle);
    cuDeviceGetByPCIBusId(device: Out<DeviceHandle>, id: Text);
    cuDeviceGetP2PAttribute(value: Out<c_int>, attribute: c_int, from: DeviceHandle, to: DeviceHandle);
    cuDeviceCanAccessPeer(answer: Out<c_int>, device: DeviceHandle, peer: DeviceHandle);

    cuDevicePrimaryCtxRetain(context: Out<ContextHandle>, device: DeviceHandle);
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device: DeviceHandle);
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device: DeviceHandle);
    cuDevicePrimaryCtxGetState(device: DeviceHandle, flags: Out<c_uint>, is_active: Out<c_int>);
    cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2(device: DeviceHandle, flags: c_uint);
    cuCtxCreate_v2(context: Out<ContextHandle>, flags: c_uint, device: DeviceHandle);
    cuCtxCreate_v3(context: Out<ContextHandle>, affinity: Opaque, count: c_int, flags: c_uint, device: DeviceHandle);
    cuCtxCreate_v4(context: Out<ContextHandle>, params: Opaque, flags: c_uint, device: DeviceHandle);
    cuCtxDestroy | cuCtxDestroy_v2(context: ContextHandle);
    cuCtxSetCurrent | cuCtxPushCurrent_v2(context: ContextHandle);
    cuCtxGetCurrent | cuCtxPopCurrent_v2(context: Out<ContextHandle>);
    cuCtxGetId(context: ContextHandle, id: Out<u64>);
    cuCtxGetDevice(device: Out<DeviceHandle>);
    cuCtxGetDevice_v2(device: Out<DeviceHandle>, context: ContextHandle);
    cuCtxGetFlags(flags: Out<c_uint>);
    cuCtxSetFlags(flags: c_uint);
    cuCtxGetCacheConfig | cuCtxGetSharedMemConfig(config: Out<c_int>);
    cuCtxSetCacheConfig | cuCtxSetSharedMemConfig(config: c_int);
    cuCtxGetApiVersion(context: ContextHandle, version: Out<c_uint>);
    cuCtxGetLimit(value: Out<usize>, limit: c_int);
    cuCtxSetLimit(limit: c_int, value: usize);
    cuCtxGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>);
    cuCtxEnablePeerAccess(peer: ContextHandle, flags: c_uint);
    cuCtxDisablePeerAccess(peer: ContextHandle);
    cuCtxRecordEvent | cuCtxWaitEvent(context: ContextHandle, event: EventHandle);
    cuCtxResetPersistingL2Cache();
    cuCtxSynchronize();
    cuCtxSynchronize_v2(context: ContextHandle);

    cuModuleLoad(module: Out<ModuleHandle>, path: Text);
    cuModuleLoadData | cuModuleLoadFatBinary(module: Out<ModuleHandle>, image: HostAddress);
    cuModuleLoadDataEx(
        module: Out<ModuleHandle>, image: HostAddress, count: c_uint, options: InArray<c_int>,
        values: OutArray<HostAddress>,
    );
    cuModuleUnload(module: ModuleHandle);
    cuModuleGetLoadingMode(mode: Out<c_int>);
    cuModuleGetFunction(function: Out<FunctionHandle>, module: ModuleHandle, name: Text);
    cuModuleGetGlobal_v2(address: Out<DeviceAddress>, bytes: Out<usize>, module: ModuleHandle, name: Text);
    cuLibraryLoadData(
        library: Out<LibraryHandle>, image: HostAddress, jit_options: Opaque, jit_values: Opaque,
        jit_count: c_uint, options: Opaque, values: Opaque, count: c_uint,
    );
    cuLibraryLoadFromFile(
        library: Out<LibraryHandle>, path: Text, jit_options: Opaque, jit_values: Opaque, jit_count: c_uint,
        options: Opaque, values: Opaque, count: c_uint,
    );
    cuModuleGetFunctionCount(count: Out<c_uint>, module: ModuleHandle);
    cuModuleEnumerateFunctions(functions: OutArray<FunctionHandle>, count: c_uint, module: ModuleHandle);
    cuLibraryGetKernelCount(count: Out<c_uint>, library: LibraryHandle);
    cuLibraryEnumerateKernels(kernels: OutArray<KernelHandle>, count: c_uint, library: LibraryHandle);
    cuLibraryUnload(library: LibraryHandle);
    cuLibraryGetModule(module: Out<ModuleHandle>, library: LibraryHandle);
    cuLibraryGetKernel(kernel: Out<KernelHandle>, library: LibraryHandle, name: Text);
    cuLibraryGetGlobal | cuLibraryGetManaged(
        address: Out<DeviceAddress>, bytes: Out<usize>, library: LibraryHandle, name: Text,
    );
    cuLinkCreate_v2(count: c_uint, options: InArray<c_int>, values: OutArray<HostAddress>, link: Out<LinkHandle>);
    cuLinkAddData_v2(
        link: LinkHandle, kind: c_int, data: InArray<u8>, bytes: usize, name: Text, count: c_uint,
        options: InArray<c_int>, values: OutArray<HostAddress>,
    );
    cuLinkAddFile_v2(
        link: LinkHandle, kind: c_int, path: Text, count: c_uint, options: InArray<c_int>,
        values: OutArray<HostAddress>,
    );
    cuLinkComplete(link: LinkHandle, image: Out<HostAddress>, bytes: Out<usize>);
    cuLinkDestroy(link: LinkHandle);

    cuFuncGetModule(module: Out<ModuleHandle>, function: FunctionHandle);
    cuFuncGetName(name: Out<Text<'static>>, function: FunctionHandle);
    cuFuncGetParamInfo(function: FunctionHandle, index: usize, offset: Out<usize>, bytes: Out<usize>);
    cuFuncGetAttribute(value: Out<c_int>, attribute: c_int, function: FunctionHandle);
    cuFuncSetAttribute(function: FunctionHandle, attribute: c_int, value: c_int);
    cuFuncSetCacheConfig | cuFuncSetSharedMemConfig(function: FunctionHandle, config: c_int);
    cuFuncIsLoaded(state: Out<c_int>, function: FunctionHandle);
    cuFuncLoad(function: FunctionHandle);
    cuKernelGetFunction(function: Out<FunctionHandle>, kernel: KernelHandle);
    cuKernelGetLibrary(library: Out<LibraryHandle>, kernel: KernelHandle);
    cuKernelGetName(name: Out<Text<'static>>, kernel: KernelHandle);
    cuKernelGetParamInfo(kernel: KernelHandle, index: usize, offset: Out<usize>, bytes: Out<usize>);
    cuKernelGetAttribute(value: Out<c_int>, attribute: c_int, kernel: KernelHandle, device: DeviceHandle);
    cuKernelSetAttribute(attribute: c_int, value: c_int, kernel: KernelHandle, device: DeviceHandle);
    cuKernelSetCacheConfig(kernel: KernelHandle, config: c_int, device: DeviceHandle);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<c_int>, function: FunctionHandle, threads: c_int, shared: usize,
    );
    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<c_int>, function: FunctionHandle, threads: c_int, shared: usize, flags: c_uint,
    );
    cuOccupancyAvailableDynamicSMemPerBlock(bytes: Out<usize>, function: FunctionHandle, blocks: c_int, threads: c_int);
    cuOccupancyMaxPotentialClusterSize | cuOccupancyMaxActiveClusters(
        count: Out<c_int>, function: FunctionHandle, config: In<LaunchConfig>,
    );
    cuOccupancyMaxPotentialBlockSize(
        grid: Out<c_int>, block: Out<c_int>, function: FunctionHandle, shared_for: SharedForBlock, shared: usize,
        limit: c_int,
    );
    cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<c_int>, block: Out<c_int>, function: FunctionHandle, shared_for: SharedForBlock, shared: usize,
        limit: c_int, flags: c_uint,
    );

    cuLaunchKernel | cuLaunchKernel_ptsz(
        function: FunctionHandle, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream: StreamHandle, pointers: Pointers, extra: Extra,
    );
    cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz(
        function: FunctionHandle, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream: StreamHandle, pointers: Pointers,
    );
    cuLaunchKernelEx | cuLaunchKernelEx_ptsz(
        config: In<LaunchConfig>, function: FunctionHandle, pointers: Pointers, extra: Extra,
    );
    cuLaunchCooperativeKernelMultiDevice(launches: Opaque, count: c_uint, flags: c_uint);
    cuLaunch(function: FunctionHandle);
    cuLaunchGrid(function: FunctionHandle, width: c_int, height: c_int);
    cuLaunchGridAsync(function: FunctionHandle, width: c_int, height: c_int, stream: StreamHandle);
    cuLaunchHostFunc(stream: StreamHandle, function: HostFunction, data: HostAddress);

    cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>);
    cuMemAlloc_v2(address: Out<DeviceAddress>, bytes: usize);
    cuMemAllocAsync(address: Out<DeviceAddress>, bytes: usize, stream: StreamHandle);
    cuMemAllocPitch_v2(address: Out<DeviceAddress>, pitch: Out<usize>, width: usize, height: usize, element: c_uint);
    cuMemAllocManaged(address: Out<DeviceAddress>, bytes: usize, flags: c_uint);
    cuMemAllocHost_v2(host: Out<HostAddress>, bytes: usize);
    cuMemHostAlloc(host: Out<HostAddress>, bytes: usize, flags: c_uint);
    cuMemFree_v2(address: DeviceAddress);
    cuMemFreeAsync(address: DeviceAddress, stream: StreamHandle);
    cuMemFreeHost | cuMemHostUnregister(host: HostAddress);
    cuMemHostRegister_v2(host: HostAddress, bytes: usize, flags: c_uint);
    cuMemHostGetDevicePointer_v2(address: Out<DeviceAddress>, host: HostAddress, flags: c_uint);
    cuMemGetAddressRange_v2(start: Out<DeviceAddress>, bytes: Out<usize>, address: DeviceAddress);
    cuPointerGetAttribute(value: OutArray<u8>, attribute: c_int, address: DeviceAddress);
    cuPointerGetAttributes(
        count: c_uint, attributes: InArray<c_int>, values: InArray<OutArray<u8>>, address: DeviceAddress,
    );
    cuMemPrefetchAsync(address: DeviceAddress, bytes: usize, device: DeviceHandle, stream: StreamHandle);
    cuMemPrefetchAsync_v2(
        address: DeviceAddress, bytes: usize, location: Location, flags: c_uint, stream: StreamHandle,
    );
    cuMemAdvise(address: DeviceAddress, bytes: usize, advice: c_int, device: DeviceHandle);
    cuMemAdvise_v2(address: DeviceAddress, bytes: usize, advice: c_int, location: Location);
    cuStreamAttachMemAsync(stream: StreamHandle, address: DeviceAddress, bytes: usize, flags: c_uint);
    cuMemPrefetchBatchAsync | cuMemDiscardAndPrefetchBatchAsync(
        addresses: InArray<DeviceAddress>, sizes: InArray<usize>, count: usize, locations: InArray<Location>,
        starts: InArray<usize>, location_count: usize, flags: u64, stream: StreamHandle,
    );
    cuMemDiscardBatchAsync(
        addresses: InArray<DeviceAddress>, sizes: InArray<usize>, count: usize, flags: u64, stream: StreamHandle,
    );
    cuMemRangeGetAttribute(value: OutArray<u8>, room: usize, attribute: c_int, address: DeviceAddress, bytes: usize);
    cuMemRangeGetAttributes(
        values: InArray<OutArray<u8>>, rooms: InArray<usize>, attributes: InArray<c_int>, count: usize,
        address: DeviceAddress, bytes: usize,
    );
    cuMemHostGetFlags(flags: Out<c_uint>, host: HostAddress);
    cuPointerSetAttribute(value: InArray<u8>, attribute: c_int, address: DeviceAddress);

    cuDeviceGetDefaultMemPool | cuDeviceGetMemPool(pool: Out<PoolHandle>, device: DeviceHandle);
    cuDeviceSetMemPool(device: DeviceHandle, pool: PoolHandle);
    cuMemGetDefaultMemPool | cuMemGetMemPool(pool: Out<PoolHandle>, location: In<Location>, kind: c_int);
    cuMemSetMemPool(location: In<Location>, kind: c_int, pool: PoolHandle);
    cuMemPoolCreate(pool: Out<PoolHandle>, properties: In<PoolProperties>);
    cuMemPoolDestroy(pool: PoolHandle);
    cuMemPoolTrimTo(pool: PoolHandle, bytes: usize);
    cuMemPoolGetAttribute(pool: PoolHandle, attribute: c_int, value: OutArray<u8>);
    cuMemPoolSetAttribute(pool: PoolHandle, attribute: c_int, value: InArray<u8>);
    cuMemPoolGetAccess(flags: Out<c_int>, pool: PoolHandle, location: In<Location>);
    cuMemPoolSetAccess(pool: PoolHandle, grants: InArray<AccessGrant>, count: usize);
    cuMemAllocFromPoolAsync(address: Out<DeviceAddress>, bytes: usize, pool: PoolHandle, stream: StreamHandle);

    cuMemGetAllocationGranularity(bytes: Out<usize>, properties: In<PhysicalProperties>, option: c_int);
    cuMemAddressReserve(address: Out<DeviceAddress>, bytes: usize, alignment: usize, hint: DeviceAddress, flags: u64);
    cuMemAddressFree | cuMemUnmap(address: DeviceAddress, bytes: usize);
    cuMemCreate(memory: Out<PhysicalHandle>, bytes: usize, properties: In<PhysicalProperties>, flags: u64);
    cuMemRelease(memory: PhysicalHandle);
    cuMemMap(address: DeviceAddress, bytes: usize, offset: usize, memory: PhysicalHandle, flags: u64);
    cuMemSetAccess(address: DeviceAddress, bytes: usize, grants: InArray<AccessGrant>, count: usize);
    cuMemGetAccess(flags: Out<u64>, location: In<Location>, address: DeviceAddress);
    cuMemRetainAllocationHandle(memory: Out<PhysicalHandle>, address: HostAddress);
    cuMemGetAllocationPropertiesFromHandle(properties: Out<PhysicalProperties>, memory: PhysicalHandle);

    cuMemcpyPeer(
        to: DeviceAddress, to_context: ContextHandle, from: DeviceAddress, from_context: ContextHandle, bytes: usize,
    );
    cuMemcpyPeerAsync(
        to: DeviceAddress, to_context: ContextHandle, from: DeviceAddress, from_context: ContextHandle, bytes: usize,
        stream: StreamHandle,
    );
    cuMemcpyBatchAsync(
        to: InArray<DeviceAddress>, from: InArray<DeviceAddress>, sizes: InArray<usize>, count: usize,
        attributes: Opaque, starts: InArray<usize>, attribute_count: usize, failed: Out<usize>, stream: StreamHandle,
    );
    cuMemcpyBatchAsync_v2(
        to: InArray<DeviceAddress>, from: InArray<DeviceAddress>, sizes: InArray<usize>, count: usize,
        attributes: Opaque, starts: InArray<usize>, attribute_count: usize, stream: StreamHandle,
    );

    cuMemcpy | cuMemcpy_ptds | cuMemcpyDtoD_v2(to: DeviceAddress, from: DeviceAddress, bytes: usize);
    cuMemcpyAsync | cuMemcpyAsync_ptsz | cuMemcpyDtoDAsync_v2(
        to: DeviceAddress, from: DeviceAddress, bytes: usize, stream: StreamHandle,
    );
    cuMemcpyHtoD_v2(to: DeviceAddress, from: HostAddress, bytes: usize);
    cuMemcpyHtoDAsync_v2(to: DeviceAddress, from: HostAddress, bytes: usize, stream: StreamHandle);
    cuMemcpyDtoH_v2 | cuMemcpyDtoH_v2_ptds(to: HostAddress, from: DeviceAddress, bytes: usize);
    cuMemcpyDtoHAsync_v2 | cuMemcpyDtoHAsync_v2_ptsz(
        to: HostAddress, from: DeviceAddress, bytes: usize, stream: StreamHandle,
    );
    cuMemcpy2D_v2 | cuMemcpy2D_v2_ptds | cuMemcpy2DUnaligned_v2 | cuMemcpy2DUnaligned_v2_ptds(planes: In<Planes>);
    cuMemcpy2DAsync_v2 | cuMemcpy2DAsync_v2_ptsz(planes: In<Planes>, stream: StreamHandle);
    cuMemcpy3D_v2 | cuMemcpy3D_v2_ptds(volumes: In<Volumes>);
    cuMemcpy3DAsync_v2 | cuMemcpy3DAsync_v2_ptsz(volumes: In<Volumes>, stream: StreamHandle);
    cuMemcpy3DBatchAsync(count: usize, copies: InArray<BatchCopy>, failed: Out<usize>, flags: u64, stream: StreamHandle);
    cuMemcpy3DBatchAsync_v2(count: usize, copies: InArray<BatchCopy>, flags: u64, stream: StreamHandle);
    cuMemcpy3DPeer(copy: In<PeerVolumes>);
    cuMemcpy3DPeerAsync(copy: In<PeerVolumes>, stream: StreamHandle);
    cuMemcpyHtoA_v2(to: ArrayHandle, offset: usize, from: HostAddress, bytes: usize);
    cuMemcpyHtoAAsync_v2(to: ArrayHandle, offset: usize, from: HostAddress, bytes: usize, stream: StreamHandle);
    cuMemcpyAtoH_v2 | cuMemcpyAtoH_v2_ptds(to: HostAddress, from: ArrayHandle, offset: usize, bytes: usize);
    cuMemcpyAtoHAsync_v2 | cuMemcpyAtoHAsync_v2_ptsz(
        to: HostAddress, from: ArrayHandle, offset: usize, bytes: usize, stream: StreamHandle,
    );
    cuMemcpyDtoA_v2(to: ArrayHandle, offset: usize, from: DeviceAddress, bytes: usize);
    cuMemcpyAtoD_v2(to: DeviceAddress, from: ArrayHandle, offset: usize, bytes: usize);
    cuMemcpyAtoA_v2(to: ArrayHandle, to_offset: usize, from: ArrayHandle, from_offset: usize, bytes: usize);
    cuMemsetD8_v2(address: DeviceAddress, value: u8, count: usize);
    cuMemsetD8Async(address: DeviceAddress, value: u8, count: usize, stream: StreamHandle);
    cuMemsetD2D8_v2(address: DeviceAddress, pitch: usize, value: u8, count: usize, height: usize);
    cuMemsetD2D8Async(
        address: DeviceAddress, pitch: usize, value: u8, count: usize, height: usize, stream: StreamHandle,
    );
    cuMemsetD16_v2(address: DeviceAddress, value: u16, count: usize);
    cuMemsetD16Async(address: DeviceAddress, value: u16, count: usize, stream: StreamHandle);
    cuMemsetD2D16_v2(address: DeviceAddress, pitch: usize, value: u16, count: usize, height: usize);
    cuMemsetD2D16Async(
        address: DeviceAddress, pitch: usize, value: u16, count: usize, height: usize, stream: StreamHandle,
    );
    cuMemsetD32_v2(address: DeviceAddress, value: u32, count: usize);
    cuMemsetD32Async(address: DeviceAddress, value: u32, count: usize, stream: StreamHandle);
    cuMemsetD2D32_v2(address: DeviceAddress, pitch: usize, value: u32, count: usize, height: usize);
    cuMemsetD2D32Async(
        address: DeviceAddress, pitch: usize, value: u32, count: usize, height: usize, stream: StreamHandle,
    );

    cuStreamCreate(stream: Out<StreamHandle>, flags: c_uint);
    cuStreamCreateWithPriority(stream: Out<StreamHandle>, flags: c_uint, priority: c_int);
    cuStreamDestroy_v2(stream: StreamHandle);
    cuStreamGetCtx(stream: StreamHandle, context: Out<ContextHandle>);
    cuStreamGetDevice(stream: StreamHandle, device: Out<DeviceHandle>);
    cuStreamGetFlags(stream: StreamHandle, flags: Out<c_uint>);
    cuStreamGetPriority(stream: StreamHandle, priority: Out<c_int>);
    cuStreamGetId(stream: StreamHandle, id: Out<u64>);
    cuStreamSynchronize | cuStreamSynchronize_ptsz | cuStreamQuery | cuStreamQuery_ptsz(stream: StreamHandle);
    cuStreamAddCallback(stream: StreamHandle, function: StreamCallback, data: HostAddress, flags: c_uint);
    cuStreamWaitEvent(stream: StreamHandle, event: EventHandle, flags: c_uint);
    cuStreamGetAttribute(stream: StreamHandle, attribute: c_int, value: Out<AttributeValue>);
    cuStreamSetAttribute(stream: StreamHandle, attribute: c_int, value: In<AttributeValue>);
    cuStreamCopyAttributes(to: StreamHandle, from: StreamHandle);
    cuStreamWriteValue32 | cuStreamWriteValue32_v2 | cuStreamWaitValue32 | cuStreamWaitValue32_v2(
        stream: StreamHandle, address: DeviceAddress, value: u32, flags: c_uint,
    );
    cuStreamWriteValue64 | cuStreamWriteValue64_v2 | cuStreamWaitValue64 | cuStreamWaitValue64_v2(
        stream: StreamHandle, address: DeviceAddress, value: u64, flags: c_uint,
    );
    cuStreamBatchMemOp | cuStreamBatchMemOp_v2(
        stream: StreamHandle, count: c_uint, operations: InArray<ValueOperation>, flags: c_uint,
    );
    cuStreamBeginCaptureToGraph(
        stream: StreamHandle, graph: GraphHandle, after: InArray<NodeHandle>, data: InArray<EdgeData>, count: usize,
        mode: c_int,
    );
    cuStreamGetCaptureInfo(stream: StreamHandle, status: Out<c_int>, id: Out<u64>);
    cuStreamGetCaptureInfo_v2(
        stream: StreamHandle, status: Out<c_int>, id: Out<u64>, graph: Out<GraphHandle>,
        after: Out<InArray<'static, NodeHandle>>, count: Out<usize>,
    );
    cuStreamGetCaptureInfo_v3(
        stream: StreamHandle, status: Out<c_int>, id: Out<u64>, graph: Out<GraphHandle>,
        after: Out<InArray<'static, NodeHandle>>, data: Out<InArray<'static, EdgeData>>, count: Out<usize>,
    );
    cuStreamUpdateCaptureDependencies(stream: StreamHandle, after: InArray<NodeHandle>, count: usize, flags: c_uint);
    cuStreamUpdateCaptureDependencies_v2(
        stream: StreamHandle, after: InArray<NodeHandle>, data: InArray<EdgeData>, count: usize, flags: c_uint,
    );
    cuStreamBeginCapture(stream: StreamHandle);
    cuStreamBeginCapture_v2(stream: StreamHandle, mode: c_int);
    cuStreamEndCapture(stream: StreamHandle, graph: Out<GraphHandle>);
    cuStreamIsCapturing(stream: StreamHandle, status: Out<c_int>);
    cuThreadExchangeStreamCaptureMode(mode: Out<c_int>);
    cuEventCreate(event: Out<EventHandle>, flags: c_uint);
    cuEventDestroy_v2 | cuEventQuery | cuEventSynchronize(event: EventHandle);
    cuEventRecord(event: EventHandle, stream: StreamHandle);
    cuEventRecordWithFlags(event: EventHandle, stream: StreamHandle, flags: c_uint);
    cuEventElapsedTime | cuEventElapsedTime_v2(milliseconds: Out<f32>, start: EventHandle, end: EventHandle);

    cuGraphCreate(graph: Out<GraphHandle>, flags: c_uint);
    cuGraphClone(copy: Out<GraphHandle>, original: GraphHandle);
    cuGraphDestroy(graph: GraphHandle);
    cuGraphAddEmptyNode(node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize);
    cuGraphAddKernelNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<OldKernelNode>,
    );
    cuGraphAddKernelNode_v2(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<KernelNode>,
    );
    cuGraphAddChildGraphNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize, child: GraphHandle,
    );
    cuGraphAddHostNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<HostNode>,
    );
    cuGraphAddMemsetNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<FillNode>, context: ContextHandle,
    );
    cuGraphAddMemcpyNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<Volumes>, context: ContextHandle,
    );
    cuGraphMemcpyNodeGetParams(node: NodeHandle, params: Out<Volumes>);
    cuGraphMemcpyNodeSetParams(node: NodeHandle, params: In<Volumes>);
    cuGraphExecMemcpyNodeSetParams(
        executable: GraphExecHandle, node: NodeHandle, params: In<Volumes>, context: ContextHandle,
    );
    cuGraphAddEventRecordNode | cuGraphAddEventWaitNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize, event: EventHandle,
    );
    cuGraphAddMemAllocNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: Out<AllocationNode>,
    );
    cuGraphAddMemFreeNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize, address: DeviceAddress,
    );
    cuGraphAddBatchMemOpNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize, params: In<ValuesNode>,
    );
    cuGraphAddNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize, params: Out<AnyNode>,
    );
    cuGraphAddNode_v2(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, data: InArray<EdgeData>, count: usize,
        params: Out<AnyNode>,
    );
    cuGraphDestroyNode(node: NodeHandle);
    cuGraphNodeFindInClone(node: Out<NodeHandle>, original: NodeHandle, copy: GraphHandle);
    cuGraphConditionalHandleCreate(
        condition: Out<ConditionHandle>, graph: GraphHandle, context: ContextHandle, value: c_uint, flags: c_uint,
    );
    cuGraphAddDependencies | cuGraphRemoveDependencies(
        graph: GraphHandle, from: InArray<NodeHandle>, to: InArray<NodeHandle>, count: usize,
    );
    cuGraphAddDependencies_v2 | cuGraphRemoveDependencies_v2(
        graph: GraphHandle, from: InArray<NodeHandle>, to: InArray<NodeHandle>, data: InArray<EdgeData>, count: usize,
    );
    cuGraphGetEdges(graph: GraphHandle, from: OutArray<NodeHandle>, to: OutArray<NodeHandle>, count: Out<usize>);
    cuGraphGetEdges_v2(
        graph: GraphHandle, from: OutArray<NodeHandle>, to: OutArray<NodeHandle>, data: OutArray<EdgeData>,
        count: Out<usize>,
    );
    cuGraphNodeGetDependentNodes(node: NodeHandle, nodes: OutArray<NodeHandle>, count: Out<usize>);
    cuGraphNodeGetDependencies_v2 | cuGraphNodeGetDependentNodes_v2(
        node: NodeHandle, nodes: OutArray<NodeHandle>, data: OutArray<EdgeData>, count: Out<usize>,
    );
    cuGraphGetNodes | cuGraphGetRootNodes(graph: GraphHandle, nodes: OutArray<NodeHandle>, count: Out<usize>);
    cuGraphDebugDotPrint(graph: GraphHandle, path: Text, flags: c_uint);
    cuGraphNodeSetParams(node: NodeHandle, params: In<AnyNode>);
    cuGraphHostNodeGetParams(node: NodeHandle, params: Out<HostNode>);
    cuGraphHostNodeSetParams(node: NodeHandle, params: In<HostNode>);
    cuGraphMemsetNodeGetParams(node: NodeHandle, params: Out<FillNode>);
    cuGraphMemsetNodeSetParams(node: NodeHandle, params: In<FillNode>);
    cuGraphEventRecordNodeGetEvent | cuGraphEventWaitNodeGetEvent(node: NodeHandle, event: Out<EventHandle>);
    cuGraphEventRecordNodeSetEvent | cuGraphEventWaitNodeSetEvent(node: NodeHandle, event: EventHandle);
    cuGraphMemAllocNodeGetParams(node: NodeHandle, params: Out<AllocationNode<'static>>);
    cuGraphMemFreeNodeGetParams(node: NodeHandle, address: Out<DeviceAddress>);
    cuGraphBatchMemOpNodeGetParams(node: NodeHandle, params: Out<ValuesNode<'static>>);
    cuGraphBatchMemOpNodeSetParams(node: NodeHandle, params: In<ValuesNode>);
    cuGraphKernelNodeSetAttribute(node: NodeHandle, attribute: c_int, value: In<AttributeValue>);
    cuGraphKernelNodeCopyAttributes(to: NodeHandle, from: NodeHandle);
    cuGraphNodeGetType(node: NodeHandle, kind: Out<c_int>);
    cuGraphNodeGetDependencies(node: NodeHandle, nodes: OutArray<NodeHandle>, count: Out<usize>);
    cuGraphChildGraphNodeGetGraph(node: NodeHandle, graph: Out<GraphHandle>);
    cuGraphKernelNodeGetParams(node: NodeHandle, params: Out<OldKernelNode<'static>>);
    cuGraphKernelNodeGetParams_v2(node: NodeHandle, params: Out<KernelNode<'static>>);
    cuGraphKernelNodeSetParams(node: NodeHandle, params: In<OldKernelNode>);
    cuGraphKernelNodeSetParams_v2(node: NodeHandle, params: In<KernelNode>);
    cuGraphKernelNodeGetAttribute(node: NodeHandle, attribute: c_int, value: Out<AttributeValue>);
    cuGraphInstantiate | cuGraphInstantiate_v2(
        executable: Out<GraphExecHandle>, graph: GraphHandle, error_node: Out<NodeHandle>, log: OutArray<c_char>,
        log_bytes: usize,
    );
    cuGraphInstantiateWithFlags(executable: Out<GraphExecHandle>, graph: GraphHandle, flags: u64);
    cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz(
        executable: Out<GraphExecHandle>, graph: GraphHandle, params: Out<InstantiateParams>,
    );
    cuGraphExecUpdate(executable: GraphExecHandle, graph: GraphHandle, error_node: Out<NodeHandle>, result: Out<c_int>);
    cuGraphExecUpdate_v2(executable: GraphExecHandle, graph: GraphHandle, result: Out<UpdateResult>);
    cuGraphExecChildGraphNodeSetParams(executable: GraphExecHandle, node: NodeHandle, graph: GraphHandle);
    cuGraphExecKernelNodeSetParams(executable: GraphExecHandle, node: NodeHandle, params: In<OldKernelNode>);
    cuGraphExecKernelNodeSetParams_v2(executable: GraphExecHandle, node: NodeHandle, params: In<KernelNode>);
    cuGraphExecNodeSetParams(executable: GraphExecHandle, node: NodeHandle, params: In<AnyNode>);
    cuGraphUpload | cuGraphLaunch | cuGraphLaunch_ptsz(executable: GraphExecHandle, stream: StreamHandle);
    cuGraphExecHostNodeSetParams(executable: GraphExecHandle, node: NodeHandle, params: In<HostNode>);
    cuGraphExecMemsetNodeSetParams(
        executable: GraphExecHandle, node: NodeHandle, params: In<FillNode>, context: ContextHandle,
    );
    cuGraphExecEventRecordNodeSetEvent | cuGraphExecEventWaitNodeSetEvent(
        executable: GraphExecHandle, node: NodeHandle, event: EventHandle,
    );
    cuGraphExecBatchMemOpNodeSetParams(executable: GraphExecHandle, node: NodeHandle, params: In<ValuesNode>);
    cuGraphNodeSetEnabled(executable: GraphExecHandle, node: NodeHandle, is_enabled: c_uint);
    cuGraphNodeGetEnabled(executable: GraphExecHandle, node: NodeHandle, is_enabled: Out<c_uint>);
    cuGraphExecGetFlags(executable: GraphExecHandle, flags: Out<u64>);
    cuGraphExecDestroy(executable: GraphExecHandle);
    cuDeviceGraphMemTrim(device: DeviceHandle);
    cuDeviceGetGraphMemAttribute(device: DeviceHandle, attribute: c_int, value: OutArray<u8>);
    cuDeviceSetGraphMemAttribute(device: DeviceHandle, attribute: c_int, value: InArray<u8>);
    cuUserObjectCreate(
        object: Out<UserObjectHandle>, data: HostAddress, destroy: HostFunction, count: c_uint, flags: c_uint,
    );
    cuUserObjectRetain | cuUserObjectRelease(object: UserObjectHandle, count: c_uint);
    cuGraphRetainUserObject(graph: GraphHandle, object: UserObjectHandle, count: c_uint, flags: c_uint);
    cuGraphReleaseUserObject(graph: GraphHandle, object: UserObjectHandle, count: c_uint);

    cuArrayCreate_v2(array: Out<ArrayHandle>, shape: In<FlatArrayShape>);
    cuArray3DCreate_v2(array: Out<ArrayHandle>, shape: In<ArrayShape>);
    cuArrayGetDescriptor_v2(shape: Out<FlatArrayShape>, array: ArrayHandle);
    cuArray3DGetDescriptor_v2(shape: Out<ArrayShape>, array: ArrayHandle);
    cuArrayDestroy(array: ArrayHandle);
    cuMipmappedArrayCreate(mipmap: Out<MipmapHandle>, shape: In<ArrayShape>, levels: c_uint);
    cuMipmappedArrayGetLevel(array: Out<ArrayHandle>, mipmap: MipmapHandle, level: c_uint);
    cuMipmappedArrayDestroy(mipmap: MipmapHandle);
    cuDeviceGetTexture1DLinearMaxWidth(width: Out<usize>, format: c_int, channels: c_uint, device: DeviceHandle);
    cuTexObjectCreate(
        texture: Out<TextureHandle>, resource: In<Resource>, sampling: In<Sampling>, view: In<ResourceView>,
    );
    cuTexObjectGetResourceDesc(resource: Out<Resource>, texture: TextureHandle);
    cuTexObjectGetTextureDesc(sampling: Out<Sampling>, texture: TextureHandle);
    cuTexObjectGetResourceViewDesc(view: Out<ResourceView>, texture: TextureHandle);
    cuTexObjectDestroy(texture: TextureHandle);
    cuSurfObjectCreate(surface: Out<SurfaceHandle>, resource: In<Resource>);
    cuSurfObjectGetResourceDesc(resource: Out<Resource>, surface: SurfaceHandle);
    cuSurfObjectDestroy(surface: SurfaceHandle);

    cuTensorMapEncodeTiled(
        map: Out<EncodedTensorMap>, element: c_int, rank: c_uint, address: HostAddress, dims: InArray<u64>,
        strides: InArray<u64>, extents: InArray<u32>, steps: InArray<u32>, interleave: c_int, swizzle: c_int,
        promotion: c_int, fill: c_int,
    );
    cuTensorMapEncodeIm2col(
        map: Out<EncodedTensorMap>, element: c_int, rank: c_uint, address: HostAddress, dims: InArray<u64>,
        strides: InArray<u64>, lower: InArray<c_int>, upper: InArray<c_int>, channels: c_uint, pixels: c_uint,
        steps: InArray<u32>, interleave: c_int, swizzle: c_int, promotion: c_int, fill: c_int,
    );
    cuTensorMapReplaceAddress(map: Out<EncodedTensorMap>, address: HostAddress);
}
