// flags: -arch=compute_90 --extended-lambda
// Every geometry, filter, address mode and format. Each value follows from the programming guide's formulas.
#include "texture_checks.h"

using Texture = cudaTextureObject_t;
constexpr auto POINT = cudaFilterModePoint, LINEAR = cudaFilterModeLinear;

cudaTextureDesc sampling(cudaTextureFilterMode filter, cudaTextureAddressMode mode = cudaAddressModeClamp, bool normalised = false) {
  cudaTextureDesc result = {};
  result.addressMode[0] = result.addressMode[1] = result.addressMode[2] = mode;
  result.filterMode = filter;
  result.normalizedCoords = normalised;
  result.borderColor[0] = -8;
  return result;
}

#define QUERY(name, opcode)                                       \
  __device__ int name(Texture t) {                                \
    int answer;                                                   \
    asm(opcode ".b32 %0, [%1];" : "=r"(answer) : "l"(t));         \
    return answer;                                                \
  }
QUERY(width, "txq.width")
QUERY(depth, "txq.depth")
QUERY(layers, "txq.array_size")
QUERY(levels, "txq.num_mipmap_levels")
QUERY(mode, "txq.addr_mode_0")

__device__ int width_at(Texture t, int level) {
  int answer;
  asm("txq.level.width.b32 %0, [%1], %2;" : "=r"(answer) : "l"(t), "r"(level));
  return answer;
}

__device__ float shifted(Texture t, float x, float y) {
  float4 v;
  asm("tex.2d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %6}], {2, -1};" : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(t), "f"(x), "f"(y));
  return v.x;
}

__device__ unsigned as_halves(Texture t) {
  unsigned low, high;
  asm("tex.1d.v2.f16x2.f32 {%0, %1}, [%2, {%3}];" : "=r"(low), "=r"(high) : "l"(t), "f"(0.5f));
  return low;
}

__device__ float if_resident(Texture t) {
  bool is_resident = false;
  float value = tex2D<float>(t, 1.5f, 1.5f, &is_resident);
  return is_resident ? value : -1;
}

void lines() {
  float texels[4] = {10, 20, 40, 296};
  auto line = resource_of(array_of(texels, {4, 0, 0}));
  Texture point = texture_of(line, sampling(POINT)), linear = texture_of(line, sampling(LINEAR));
  GIVES(20, tex1D<float>(point, 1.999f))
  GIVES(306, tex1D<float>(point, -3.f) + tex1D<float>(point, INFINITY))
  GIVES(10, tex1D<float>(point, NAN))
  GIVES(25, tex1D<float>(linear, 1.75f))
  // A weight of 0.3 becomes 77/256.
  GIVES(40 + 77, tex1D<float>(linear, 2.8f))
  Texture wrap = texture_of(line, sampling(LINEAR, cudaAddressModeWrap, true));
  GIVES(153, tex1D<float>(wrap, 0.f))
  GIVES(40, tex1D<float>(wrap, -1.375f))
  Texture mirror = texture_of(line, sampling(POINT, cudaAddressModeMirror, true));
  GIVES(40, tex1D<float>(mirror, 1.3f))
  GIVES(20, tex1D<float>(mirror, -0.3f))
  GIVES(1, mode(mirror))
  Texture border = texture_of(line, sampling(LINEAR, cudaAddressModeBorder));
  GIVES(1, tex1D<float>(border, 0.f))
  GIVES(-8, tex1D<float>(border, 9.f))
  // Without normalised coordinates, wrapping is clamping.
  Texture unwrapped = texture_of(line, sampling(POINT, cudaAddressModeWrap));
  GIVES(296, tex1D<float>(unwrapped, 5.f))
}

void planes_and_volumes() {
  float texels[24];
  for (int i = 0; i < 24; i++) texels[i] = i % 4 + i / 4 % 3 * 10 + i / 12 * 100;
  Texture plane = texture_of(resource_of(array_of(texels, {4, 3, 0}, cudaArrayTextureGather)), sampling(LINEAR));
  GIVES(16.25, tex2D<float>(plane, 1.75f, 2.f))
  GIVES(13, shifted(plane, 1.5f, 2.5f))
  GIVES(11, if_resident(plane))
  GIVES(11120201, [](float4 v) { return v.x * 1e6 + v.y * 1e4 + v.z * 1e2 + v.w; }(tex2Dgather<float4>(plane, 2.f, 1.f)))
  Texture volume = texture_of(resource_of(array_of(texels, {4, 3, 2})), sampling(LINEAR));
  GIVES(25 + 15 + 0.5, tex3D<float>(volume, 1.f, 2.f, 0.75f))
  GIVES(420, width(volume) * 100 + depth(volume) * 10 + layers(volume))
  auto stack = resource_of(array_of(texels, {4, 3, 2}, cudaArrayLayered));
  Texture layered = texture_of(stack, sampling(LINEAR));
  GIVES(115.5, tex2DLayered<float>(layered, 1.f, 2.f, 1))
  GIVES(100, tex2DLayered<float>(layered, 0.f, 0.f, 7))
  GIVES(2, layers(layered))
  Texture rows = texture_of(resource_of(array_of(texels, {4, 0, 6}, cudaArrayLayered)), sampling(POINT));
  GIVES(112, tex1DLayered<float>(rows, 2.5f, 4))
  cudaResourceViewDesc view = {cudaResViewFormatUnsignedInt1, 4, 3, 2, 0, 0, 1, 1};
  Texture bits = texture_of(stack, sampling(POINT), &view);
  GIVES(101, __uint_as_float(tex2DLayered<unsigned>(bits, 1.f, 0.f, 0)))
}

void cubes() {
  float texels[48];
  for (int i = 0; i < 48; i++) texels[i] = i / 4 * 10 + i % 4;
  auto faces = resource_of(array_of(texels, {2, 2, 6}, cudaArrayCubemap));
  Texture cube = texture_of(faces, sampling(POINT, cudaAddressModeClamp, true));
  GIVES(1, texCubemap<float>(cube, 2.f, 1.f, -1.f))
  GIVES(10, texCubemap<float>(cube, -2.f, 1.f, -1.f))
  GIVES(21, texCubemap<float>(cube, 1.f, 2.f, -1.f))
  GIVES(33, texCubemap<float>(cube, 1.f, -2.f, -1.f))
  GIVES(43, texCubemap<float>(cube, 1.f, -1.f, 2.f))
  GIVES(52, texCubemap<float>(cube, 1.f, -1.f, -2.f))
  auto smooth = sampling(LINEAR, cudaAddressModeClamp, true);
  Texture seamed = texture_of(faces, smooth);
  smooth.seamlessCubemap = true;
  Texture seamless = texture_of(faces, smooth);
  // On the edge between +z and +x, and at their corner with +y.
  GIVES(41, texCubemap<float>(seamed, 1.f, 0.5f, 1.f))
  GIVES((41 + 0) / 2.0, texCubemap<float>(seamless, 1.f, 0.5f, 1.f))
  GIVES((41 + 0 + 23) / 3.0, texCubemap<float>(seamless, 1.f, 1.f, 1.f))
  Texture two = texture_of(resource_of(array_of(texels, {2, 2, 12}, cudaArrayCubemap | cudaArrayLayered)), sampling(POINT));
  GIVES(81, texCubemapLayered<float>(two, 1.f, 2.f, -1.f, 1))
}

void mipmaps() {
  cudaResourceDesc resource = {};
  resource.resType = cudaResourceTypeMipmappedArray;
  auto format = cudaCreateChannelDesc<float>();
  CALL(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &format, {8, 4, 0}, 99));
  for (int level = 0; level < 4; level++) {
    float texels[32];
    for (float &texel : texels) texel = 100 * level + 1;
    cudaArray_t array;
    CALL(cudaGetMipmappedArrayLevel(&array, resource.res.mipmap.mipmap, level));
    upload(array, texels);
  }
  auto how = sampling(LINEAR, cudaAddressModeClamp, true);
  how.maxMipmapLevelClamp = 10;
  Texture nearest = texture_of(resource, how);
  GIVES(1, tex2D<float>(nearest, 0.5f, 0.5f))
  GIVES(201, tex2DLod<float>(nearest, 0.5f, 0.5f, 1.6f))
  GIVES(301, tex2DLod<float>(nearest, 0.5f, 0.5f, 7.f))
  GIVES(201, tex2DGrad<float>(nearest, 0.5f, 0.5f, make_float2(0.125f, 0), make_float2(0, 1)))
  GIVES(42, levels(nearest) * 10 + width_at(nearest, 2))
  how.mipmapFilterMode = LINEAR;
  how.mipmapLevelBias = 1;
  how.maxMipmapLevelClamp = 2.5f;
  Texture blended = texture_of(resource, how);
  GIVES(126, tex2DLod<float>(blended, 0.5f, 0.5f, 0.25f))
  GIVES(251, tex2DLod<float>(blended, 0.5f, 0.5f, 3.f))
  CALL(cudaFreeMipmappedArray(resource.res.mipmap.mipmap));
}

void formats() {
  cudaTextureDesc as_float = {};
  as_float.readMode = cudaReadModeNormalizedFloat;
  uchar4 colour = {255, 128, 5, 128};
  auto colours = resource_of(array_of(&colour, {1, 0, 0}));
  Texture bytes = texture_of(colours), fractions = texture_of(colours, as_float);
  GIVES(255 + 5, tex1D<uchar4>(bytes, 0.f).x + tex1D<uchar4>(bytes, 0.f).z)
  GIVES(128 / 255.0, tex1D<float4>(fractions, 0.f).y)
  auto as_srgb = as_float;
  as_srgb.sRGB = true;
  Texture srgb = texture_of(colours, as_srgb);
  GIVES(pow((128 / 255.0 + 0.055) / 1.055, 2.4), tex1D<float4>(srgb, 0.f).y)
  GIVES(5 / 255.0 / 12.92, tex1D<float4>(srgb, 0.f).z)
  GIVES(128 / 255.0, tex1D<float4>(srgb, 0.f).w)
  short2 pair = {-32768, -300};
  auto pairs = resource_of(array_of(&pair, {1, 0, 0}));
  Texture shorts = texture_of(pairs), signed_fractions = texture_of(pairs, as_float);
  GIVES(-300, tex1D<int2>(shorts, 0.f).y)
  GIVES(-1, tex1D<float2>(signed_fractions, 0.f).x)
  GIVES(-300 / 32767.0, tex1D<float2>(signed_fractions, 0.f).y)
  ushort2 two_halves = {0x3e00, 0xc400};
  Texture halves = texture_of(resource_of(array_of(&two_halves, {1, 0, 0}, 0, cudaCreateChannelDescHalf2())));
  GIVES(-4, tex1D<float2>(halves, 0.f).y)
  GIVES(0xc4003e00, as_halves(halves))
  Texture normalised = texture_of(resource_of(array_of(&colour, {1, 0, 0}, 0, cudaCreateChannelDesc<cudaChannelFormatKindUnsignedNormalized8X4>())), as_float);
  GIVES(5 / 255.0, tex1D<float4>(normalised, 0.f).z)
  Texture refused;
  auto filtered = sampling(LINEAR);
  EXPECT(cudaCreateTextureObject(&refused, &colours, &filtered, nullptr) == cudaErrorInvalidFilterSetting);
  cudaGetLastError();
}

// The lanes of a warp each use a texture of their own choice, and some use none.
__global__ void bindless(const Texture *textures, int *out) {
  if (threadIdx.x % 3 != 2) out[threadIdx.x] = tex1Dfetch<int>(textures[threadIdx.x % 3], threadIdx.x);
}

// Each lane has its own level and point, and some lie outside. It must get what it would alone.
__global__ void scatter(Texture plane, Texture cube, float *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float x = i * 0.0625f - 1, y = i * 7 % 16 * 0.125f - 0.75f;
  if (i % 5 != 4) out[i] = tex2DLod<float>(plane, x, y, i % 9 * 0.25f) + texCubemap<float>(cube, x, y, 1.f - i % 3);
}

void whole_warps() {
  float texels[96], *out;
  for (int i = 0; i < 96; i++) texels[i] = i * i % 37;
  cudaResourceDesc resource = {};
  resource.resType = cudaResourceTypeMipmappedArray;
  auto format = cudaCreateChannelDesc<float>();
  CALL(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &format, {12, 6, 0}, 3));
  for (int level = 0; level < 3; level++) {
    cudaArray_t array;
    CALL(cudaGetMipmappedArrayLevel(&array, resource.res.mipmap.mipmap, level));
    upload(array, texels + level);
  }
  auto how = sampling(LINEAR, cudaAddressModeMirror, true);
  how.addressMode[1] = cudaAddressModeBorder;
  how.mipmapFilterMode = LINEAR;
  how.maxMipmapLevelClamp = 2;
  Texture plane = texture_of(resource, how);
  how.seamlessCubemap = true;
  Texture cube = texture_of(resource_of(array_of(texels, {4, 4, 6}, cudaArrayCubemap)), how);
  CALL(cudaMallocManaged(&out, 96 * sizeof(float)));
  CALL(cudaMemset(out, 0, 96 * sizeof(float)));
  scatter<<<1, 48>>>(plane, cube, out);
  scatter<<<48, 1>>>(plane, cube, out + 48);
  CALL(cudaDeviceSynchronize());
  for (int i = 0; i < 48; i++) EXPECT(out[i] == out[48 + i] && (out[i] == 0) == (i % 5 == 4));
}

void linear_memory() {
  int *numbers, *out;
  Texture *textures;
  CALL(cudaMallocManaged(&numbers, 256 * sizeof(int)));
  CALL(cudaMallocManaged(&out, 40 * sizeof(int)));
  CALL(cudaMallocManaged(&textures, 2 * sizeof(Texture)));
  for (int i = 0; i < 256; i++) numbers[i] = i + 1;
  for (int i = 0; i < 40; i++) out[i] = -1;
  cudaResourceDesc resource = {};
  resource.resType = cudaResourceTypeLinear;
  resource.res.linear.desc = cudaCreateChannelDesc<int>();
  resource.res.linear.sizeInBytes = 30 * sizeof(int);
  for (int i = 0; i < 2; i++) {
    resource.res.linear.devPtr = numbers + 128 * i;
    textures[i] = texture_of(resource, sampling(LINEAR));
  }
  bindless<<<1, 40>>>(textures, out);
  CALL(cudaDeviceSynchronize());
  for (int i = 0; i < 40; i++) EXPECT(out[i] == (i % 3 == 2 ? -1 : i >= 30 ? 0 : i % 3 * 128 + i + 1));
  GIVES(0, tex1Dfetch<int>(textures[1], -1))
  cudaResourceDesc told;
  cudaTextureDesc how;
  CALL(cudaGetTextureObjectResourceDesc(&told, textures[1]));
  CALL(cudaGetTextureObjectTextureDesc(&how, textures[1]));
  EXPECT(told.res.linear.devPtr == numbers + 128 && told.res.linear.sizeInBytes == 120 && told.res.linear.desc.x == 32);
  EXPECT(how.filterMode == LINEAR && how.readMode == cudaReadModeElementType && how.borderColor[0] == -8);
  resource.res.linear.devPtr = numbers + 1;
  EXPECT(cudaCreateTextureObject(textures, &resource, &how, nullptr) == cudaErrorInvalidValue);
  CALL(cudaDestroyTextureObject(textures[1]));
  EXPECT(cudaDestroyTextureObject(textures[1]) == cudaErrorInvalidValue);
}

int main() {
  lines();
  planes_and_volumes();
  cubes();
  mipmaps();
  formats();
  whole_warps();
  linear_memory();
  return finish();
}
