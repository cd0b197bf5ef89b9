// Prints what tells cards apart, and any field of the properties that differs from its attribute.
#include <cstdio>

__global__ void compiled_for(int *architecture) {
#ifdef __CUDA_ARCH__
  *architecture = __CUDA_ARCH__ / 10;
#endif
}

#define SAME(field, name) \
  if (cudaDeviceGetAttribute(&value, cudaDevAttr##name, 0) || value == 0 || value != (int)card.field) puts(#field)

int main() {
  cudaDeviceProp card;
  int value, *architecture;
  cudaGetDeviceProperties(&card, 0);
  SAME(sharedMemPerBlock, MaxSharedMemoryPerBlock); SAME(regsPerBlock, MaxRegistersPerBlock);
  SAME(warpSize, WarpSize); SAME(memPitch, MaxPitch); SAME(maxThreadsPerBlock, MaxThreadsPerBlock);
  SAME(maxThreadsDim[2], MaxBlockDimZ); SAME(maxGridSize[0], MaxGridDimX);
  SAME(totalConstMem, TotalConstantMemory); SAME(textureAlignment, TextureAlignment);
  SAME(texturePitchAlignment, TexturePitchAlignment); SAME(multiProcessorCount, MultiProcessorCount);
  SAME(canMapHostMemory, CanMapHostMemory); SAME(maxTexture1D, MaxTexture1DWidth);
  SAME(maxTexture2D[1], MaxTexture2DHeight); SAME(maxTexture2DLinear[2], MaxTexture2DLinearPitch);
  SAME(maxTexture3D[2], MaxTexture3DDepth); SAME(maxTexture3DAlt[0], MaxTexture3DWidthAlt);
  SAME(maxTexture2DLayered[2], MaxTexture2DLayeredLayers); SAME(maxSurface2D[0], MaxSurface2DWidth);
  SAME(maxSurfaceCubemapLayered[1], MaxSurfaceCubemapLayeredLayers); SAME(surfaceAlignment, SurfaceAlignment);
  SAME(concurrentKernels, ConcurrentKernels); SAME(asyncEngineCount, AsyncEngineCount);
  SAME(unifiedAddressing, UnifiedAddressing); SAME(memoryBusWidth, GlobalMemoryBusWidth);
  SAME(l2CacheSize, L2CacheSize); SAME(streamPrioritiesSupported, StreamPrioritiesSupported);
  SAME(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor); SAME(managedMemory, ManagedMemory);
  SAME(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
  SAME(concurrentManagedAccess, ConcurrentManagedAccess); SAME(cooperativeLaunch, CooperativeLaunch);
  SAME(hostRegisterSupported, HostRegisterSupported); SAME(memoryPoolsSupported, MemoryPoolsSupported);

  cudaMallocManaged(&architecture, sizeof(int));
  *architecture = 0;
  compiled_for<<<1, 1>>>(architecture);
  cudaDeviceSynchronize();
  printf("sm_%d%d runs %d: %d threads, %d blocks, %zu + %zu KiB, clusters %d\n", card.major, card.minor,
         *architecture, card.maxThreadsPerMultiProcessor, card.maxBlocksPerMultiProcessor,
         card.sharedMemPerBlockOptin >> 10, card.reservedSharedMemPerBlock >> 10, card.clusterLaunch);
}
