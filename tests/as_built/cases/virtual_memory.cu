// flags: -arch=compute_90 -lcuda
// A buffer grows in place over two pieces of memory, one of which is then mapped at a second address.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>

#define EXPECT(c) ((c) ? 0 : (printf("wrong at line %d\n", __LINE__), exit(1), 0))
#define OK(call) EXPECT((call) == 0)

__global__ void ramp(int *data) { data[threadIdx.x] = threadIdx.x; }

int main() {
  OK(cudaFree(0));
  CUmemAllocationProp wanted = {CU_MEM_ALLOCATION_TYPE_PINNED};
  wanted.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemAccessDesc access = {wanted.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle pieces[2];
  CUdeviceptr range, alias;
  size_t size;
  int values[64], supported;
  unsigned long long flags;
  EXPECT(!cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0) && supported);
  OK(cuMemGetAllocationGranularity(&size, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  OK(cuMemAddressReserve(&range, 1024 * size, 0, 0, 0) || cuMemAddressReserve(&alias, size, 0, 0, 0));
  for (int i = 0; i < 2; i++) OK(cuMemCreate(&pieces[i], size, &wanted, 0) || cuMemMap(range + i * size, size, 0, pieces[i], 0));
  EXPECT(cuMemMap(range, size, 0, pieces[1], 0) && cuMemMap(range + 1024 * size, size, 0, pieces[1], 0));
  EXPECT(cuMemSetAccess(range, 3 * size, &access, 1) && cuMemAddressFree(range, 1024 * size));
  OK(cuMemSetAccess(range, 2 * size, &access, 1));
  EXPECT(!cuMemGetAccess(&flags, &wanted.location, range + size) && flags == access.flags);

  int *across = (int *)(range + size) - 32;
  ramp<<<1, 64>>>(across);
  EXPECT(!cudaMemcpy(values, across, sizeof values, cudaMemcpyDefault) && values[31] == 31 && values[63] == 63);
  OK(cuMemMap(alias, size, 0, pieces[1], 0) || cuMemSetAccess(alias, size, &access, 1));
  OK(cuMemRelease(pieces[0]) || cuMemRelease(pieces[1]) || cuMemUnmap(range, 2 * size) || cuMemAddressFree(range, 1024 * size));
  EXPECT(!cuMemcpyDtoH(values, alias, sizeof(int)) && values[0] == 32);
  OK(cuMemUnmap(alias, size) || cuMemAddressFree(alias, size));
  puts("ok");
}
