// Makes the mistake that its argument names, and prints the error that it gets.
#include <string>

#include "texture_checks.h"

__global__ void read_texture(cudaTextureObject_t texture, int at, float *out) { *out = tex1Dfetch<float>(texture, at); }
__global__ void write_surface(cudaSurfaceObject_t surface, int x) { surf2Dwrite(1.f, surface, x, 1); }

__global__ void compare_depth(cudaTextureObject_t texture, float4 *out) {
  asm("tex.1d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5}], %5;" : "=f"(out->x), "=f"(out->y), "=f"(out->z), "=f"(out->w) : "l"(texture), "f"(0.5f));
}

int main(int, char **arguments) {
  std::string mistake = arguments[1];
  float texels[8] = {}, *out;
  CALL(cudaMalloc(&out, 16));
  cudaArray_t array = array_of(texels, {4, 2, 0}, cudaArraySurfaceLoadStore);
  cudaResourceDesc too_long = {};
  too_long.resType = cudaResourceTypeLinear;
  too_long.res.linear = {out, cudaCreateChannelDesc<float>(), 64};
  cudaTextureObject_t texture = texture_of(mistake == "overrun" ? too_long : resource_of(array));
  if (mistake == "destroyed") CALL(cudaDestroyTextureObject(texture));
  if (mistake == "freed") CALL(cudaFreeArray(array));
  if (mistake == "surface") texture = surface_of(array);
  read_texture<<<1, 1>>>(texture, mistake == "overrun" ? 4 : 0, out);
  if (mistake == "outside") write_surface<<<1, 1>>>(surface_of(array), 16);
  if (mistake == "misaligned") write_surface<<<1, 1>>>(surface_of(array), 3);
  if (mistake == "depth") compare_depth<<<1, 1>>>(texture, (float4 *)out);
  cudaError_t error = cudaDeviceSynchronize();
  auto compressed = cudaCreateChannelDesc<cudaChannelFormatKindUnsignedBlockCompressed1>();
  if (mistake == "compressed") error = cudaMallocArray(&array, &compressed, 4, 4);
  puts(cudaGetErrorName(error));
}
