// flags: -arch=compute_90 --extended-lambda
// racy: race
// Surfaces of each geometry, inside and outside their bounds, and a kernel that updates one in place.
#include "texture_checks.h"

using Surface = cudaSurfaceObject_t;
constexpr auto CLAMP = cudaBoundaryModeClamp, ZERO = cudaBoundaryModeZero;

// It waits on a flag, so other schedules are tried first. None of them may add to the real surface.
__global__ void add_reversed(Surface row) {
  __shared__ int tile[64], arrived;
  if (threadIdx.x == 0) arrived = 0;
  __syncthreads();
  int own = surf1Dread<int>(row, 4 * threadIdx.x);
  tile[threadIdx.x] = own; // A
#ifndef RACY
  __threadfence_block();
#endif
  atomicAdd(&arrived, 1);
  while (atomicAdd(&arrived, 0) < 64) {}
  __threadfence_block();
  int other = tile[63 - threadIdx.x]; // B
  surf1Dwrite(own + 2 * other, row, 4 * threadIdx.x);
}

__global__ void reduce(Surface s) {
  int lane = threadIdx.x;
  asm volatile("sured.b.add.1d.u32.trap [%0, {0}], %1;" ::"l"(s), "r"(lane));
  asm volatile("sured.b.min.1d.s32.trap [%0, {4}], %1;" ::"l"(s), "r"(-lane));
  asm volatile("sured.p.max.1d.b32.trap [%0, {2}], %1;" ::"l"(s), "r"(lane - 20));
  asm volatile("sured.b.or.1d.b32.zero [%0, {%1}], 256;" ::"l"(s), "r"(12 + 1024 * lane));
}

__device__ int store_texel(Surface s, int x, float a, float b) {
  asm volatile("sust.p.1d.v2.b32.trap [%0, {%1}], {%2, %3};" ::"l"(s), "r"(x), "f"(a), "f"(b));
  return 0;
}

__device__ int height(Surface s) {
  int answer;
  asm("suq.height.b32 %0, [%1];" : "=r"(answer) : "l"(s));
  return answer;
}

int main() {
  int numbers[64], got[64];
  for (int i = 0; i < 64; i++) numbers[i] = i + 1;
  cudaArray_t row = array_of(numbers, {64, 0, 0}, cudaArraySurfaceLoadStore);
  add_reversed<<<1, 64>>>(surface_of(row));
  CALL(cudaMemcpy2DFromArray(got, sizeof got, row, 0, 0, sizeof got, 1, cudaMemcpyDeviceToHost));
  for (int i = 0; i < 64; i++) EXPECT(got[i] == i + 1 + 2 * (64 - i));

  upload(row, numbers);
  reduce<<<2, 32>>>(surface_of(row));
  CALL(cudaMemcpy2DFromArray(got, sizeof got, row, 0, 0, sizeof got, 1, cudaMemcpyDeviceToHost));
  EXPECT(got[0] == 1 + 31 * 32 && got[1] == -31 && got[2] == 11 && got[3] == 260 && got[63] == 64);

  Surface plane = surface_of(array_of(numbers, {8, 3, 0}, cudaArraySurfaceLoadStore));
  GIVES(19, surf2Dread<int>(plane, 8, 2))
  GIVES(16, surf2Dread<int4>(plane, 16, 1).w)
  GIVES(10, surf2Dread<unsigned char>(plane, 4, 1) + surf2Dread<short>(plane, 6, 1))
  GIVES(24 + 1, surf2Dread<int>(plane, 400, 9, CLAMP) + surf2Dread<int>(plane, -4, -1, CLAMP))
  GIVES(0, surf2Dread<int>(plane, 32, 0, ZERO) + surf2Dread<int>(plane, 0, -1, ZERO))
  GIVES(3, (surf2Dwrite(77, plane, 32, 0, ZERO), surf2Dwrite(88, plane, 40, 1, CLAMP), height(plane)))
  GIVES(8 + 9 + 88, surf2Dread<int>(plane, 28, 0) + surf2Dread<int>(plane, 0, 1) + surf2Dread<int>(plane, 28, 1))
  GIVES(0, (surf2Dwrite(make_char2(-1, 2), plane, 2, 0), 0))
  GIVES(0x02ff0001, surf2Dread<int>(plane, 0, 0))

  Surface volume = surface_of(array_of(numbers, {4, 3, 2}, cudaArraySurfaceLoadStore));
  GIVES(22, surf3Dread<int>(volume, 4, 2, 1))
  Surface layers = surface_of(array_of(numbers, {4, 3, 2}, cudaArraySurfaceLoadStore | cudaArrayLayered));
  GIVES(17, surf2DLayeredread<int>(layers, 0, 1, 1) + surf2DLayeredread<int>(layers, 0, 1, 2, ZERO))
  Surface rows = surface_of(array_of(numbers, {4, 0, 5}, cudaArraySurfaceLoadStore | cudaArrayLayered));
  GIVES(15, surf1DLayeredread<int>(rows, 8, 3))
  cudaArray_t faces = array_of(numbers, {2, 2, 12}, cudaArraySurfaceLoadStore | cudaArrayCubemap | cudaArrayLayered);
  Surface cubes = surface_of(faces);
  GIVES(0, (surfCubemapLayeredwrite(-5, cubes, 4, 0, 10), 0))
  cudaTextureObject_t texture = texture_of(resource_of(faces));
  GIVES(-5, texCubemapLayered<int>(texture, 0.5f, 0.5f, 1.f, 1))

  ushort2 zeros[2] = {};
  Surface halves = surface_of(array_of(zeros, {2, 0, 0}, cudaArraySurfaceLoadStore, cudaCreateChannelDescHalf2()));
  GIVES(0, store_texel(halves, 1, 1.5f, -4.f))
  GIVES(0xc4003e00, surf1Dread<unsigned>(halves, 4))

  cudaResourceDesc told;
  CALL(cudaGetSurfaceObjectResourceDesc(&told, cubes));
  EXPECT(told.resType == cudaResourceTypeArray && told.res.array.array == faces);
  CALL(cudaDestroySurfaceObject(cubes));
  return finish();
}
