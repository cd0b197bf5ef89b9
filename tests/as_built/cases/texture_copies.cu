// flags: -arch=compute_90 -lcuda
// Copies and fills in three dimensions and with arrays, through the runtime and through the driver.
#include <cuda.h>

#include <cstring>
#include <numeric>

#include "texture_checks.h"

constexpr int W = 5, H = 4, D = 3, ROW = W * sizeof(int);
constexpr auto UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;
int numbers[D][H][W], got[D][H][W];
int *const flat = &got[0][0][0];

void clear() { memset(got, 0, sizeof got); }

void volumes(cudaStream_t stream) {
  cudaPitchedPtr volume;
  CALL(cudaMalloc3D(&volume, {ROW, H, D}));
  EXPECT(volume.pitch >= ROW && volume.xsize == ROW && volume.ysize == H);
  CALL(cudaMemset3D(volume, 0, {ROW, H, D}));
  cudaArray_t array = array_of(&numbers[0][0][0], {W, H, D});

  // A captured fill of a corner, and a captured copy of a box from the array, run when the graph does.
  cudaMemcpy3DParms box = {};
  box.srcArray = array;
  box.srcPos = {1, 2, 1};
  box.dstPtr = volume;
  box.dstPos = {3 * sizeof(int), 1, 0};
  box.extent = {2, 2, 2};
  box.kind = cudaMemcpyDeviceToDevice;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CALL(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CALL(cudaMemset3DAsync(volume, 0xff, {sizeof(int), 2, 2}, stream));
  CALL(cudaMemcpy3DAsync(&box, stream));
  CALL(cudaStreamEndCapture(stream, &graph));
  CALL(cudaGraphInstantiate(&executable, graph));
  CALL(cudaGraphLaunch(executable, stream));
  CALL(cudaStreamSynchronize(stream));

  cudaMemcpy3DPeerParms peer = {};
  peer.srcPtr = volume;
  peer.dstArray = array;
  peer.extent = {W, H, D};
  CALL(cudaMemcpy3DPeer(&peer));
  cudaMemcpy3DParms down = {};
  down.srcArray = array;
  down.dstPtr = make_cudaPitchedPtr(got, ROW, W, H);
  down.extent = {W, H, D};
  down.kind = cudaMemcpyDefault;
  CALL(cudaMemcpy3D(&down));
  for (int i = 0; i < D * H * W; i++) {
    int x = i % W, y = i / W % H, z = i / W / H;
    bool is_copied = x >= 3 && y >= 1 && y < 3 && z < 2;
    EXPECT(flat[i] == (is_copied ? numbers[z + 1][y + 1][x - 2] : x == 0 && y < 2 && z < 2 ? -1 : 0));
  }
  cudaMemcpy3DBatchOp batch[2] = {};
  batch[0].src.type = batch[1].dst.type = cudaMemcpyOperandTypePointer;
  batch[0].dst.type = batch[1].src.type = cudaMemcpyOperandTypeArray;
  batch[0].src.op.ptr = {numbers, W, H};
  batch[0].dst.op.array = batch[1].src.op.array = {array, {1, 1, 1}};
  batch[1].dst.op.ptr.ptr = got;
  for (auto &copy : batch) {
    copy.extent = {2, 2, 2};
    copy.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    CALL(cudaMemcpy3DBatchAsync(1, &copy, 0, stream));
  }
  CALL(cudaStreamSynchronize(stream));
  for (int i = 0; i < 8; i++) EXPECT(flat[i] == numbers[i / 4][i / 2 % 2][i % 2]);

  down.srcPos.z = 1;
  EXPECT(cudaMemcpy3D(&down) == cudaErrorInvalidValue);
  box.dstPos.z = 2;
  EXPECT(cudaMemcpy3D(&box) == cudaErrorInvalidValue);
  CALL(cudaFreeArray(array));
  EXPECT(cudaFreeArray(array) != cudaSuccess);
}

void planes(cudaStream_t stream) {
  auto format = cudaCreateChannelDesc<int>();
  cudaArray_t wide, narrow;
  CALL(cudaMallocArray(&wide, &format, W, H));
  CALL(cudaMallocArray(&narrow, &format, 3, 6));
  CALL(cudaMemcpy2DToArrayAsync(wide, 0, 0, numbers, ROW, ROW, H, UP, stream));
  CALL(cudaMemcpy2DArrayToArray(narrow, 4, 1, wide, 8, 2, 8, 2));
  clear();
  CALL(cudaMemcpy2DFromArray(got, ROW, narrow, 4, 1, 8, 2, DOWN));
  EXPECT(flat[0] == 12 && flat[1] == 13 && flat[2] == 0 && flat[W] == 17);
  EXPECT(cudaMemcpy2DToArray(narrow, 4, 0, numbers, ROW, 12, 1, UP) == cudaErrorInvalidValue);

  // These go on from row to row.
  CALL(cudaMemcpyToArray(wide, 8, 0, &numbers[1], 15 * sizeof(int), UP));
  CALL(cudaMemcpyArrayToArray(narrow, 4, 0, wide, 4, 0, 17 * sizeof(int)));
  clear();
  CALL(cudaMemcpyFromArrayAsync(got, narrow, 4, 0, 17 * sizeof(int), DOWN, stream));
  CALL(cudaStreamSynchronize(stream));
  for (int i = 0; i < 18; i++) EXPECT(flat[i] == (i == 0 ? 1 : i < 16 ? 19 + i : i == 16 ? 17 : 0));

  cudaChannelFormatDesc told;
  CALL(cudaGetChannelDesc(&told, narrow));
  EXPECT(told.x == 32 && told.y == 0 && told.f == cudaChannelFormatKindSigned);
  auto three = cudaCreateChannelDesc(8, 8, 8, 0, cudaChannelFormatKindUnsigned);
  EXPECT(cudaMallocArray(&wide, &three, W, H) == cudaErrorInvalidChannelDescriptor);
  EXPECT(cudaMalloc3DArray(&wide, &format, {W, H, 6}, cudaArrayCubemap) == cudaErrorInvalidValue);
}

__global__ void read_second(cudaTextureObject_t texture, float *out) { *out = tex1D<float>(texture, 1.5f); }

void driver(CUstream stream) {
  CUDA_ARRAY_DESCRIPTOR shape = {8, 0, CU_AD_FORMAT_UNSIGNED_INT8, 1}, told;
  CUarray first, second;
  CUdeviceptr memory;
  CALL(cuArrayCreate(&first, &shape));
  CALL(cuArrayCreate(&second, &shape));
  CALL(cuArrayGetDescriptor(&told, second));
  EXPECT(told.Width == 8 && told.Height == 0 && told.Format == shape.Format);
  CALL(cuMemAlloc(&memory, 8));
  char text[9] = {};
  CALL(cuMemcpyHtoA(first, 0, "abcdefgh", 8));
  CALL(cuMemcpyHtoAAsync(second, 0, "12345678", 8, stream));
  CALL(cuMemcpyAtoA(second, 1, first, 5, 3));
  CALL(cuMemcpyAtoD(memory, first, 1, 2));
  CALL(cuMemcpyDtoA(second, 6, memory, 2));
  CALL(cuMemcpyAtoH(text, second, 0, 8));
  EXPECT(strcmp(text, "1fgh56bc") == 0);
  EXPECT(cuMemcpyHtoA(first, 1, text, 8) == CUDA_ERROR_INVALID_VALUE);

  // The driver's textures give bytes as fractions unless they are told otherwise.
  CUDA_RESOURCE_DESC resource = {};
  resource.res.array.hArray = second;
  CUDA_TEXTURE_DESC sampling = {};
  CUtexObject texture;
  CALL(cuTexObjectCreate(&texture, &resource, &sampling, nullptr));
  read_second<<<1, 1>>>(texture, (float *)memory);
  // A kernel that is queued keeps its texture and its array.
  CALL(cuTexObjectDestroy(texture));
  CALL(cuArrayDestroy(second));
  float fraction;
  CALL(cuMemcpyDtoH(&fraction, memory, sizeof fraction));
  EXPECT(fraction == 'f' / 255.f);

  CUDA_ARRAY3D_DESCRIPTOR deep = {W, H, D, CU_AD_FORMAT_SIGNED_INT32, 1, 0};
  CALL(cuArray3DCreate(&first, &deep));
  CUDA_MEMCPY3D up = {};
  up.srcMemoryType = CU_MEMORYTYPE_HOST, up.srcHost = numbers, up.srcPitch = ROW, up.srcHeight = H, up.srcZ = 1;
  up.dstMemoryType = CU_MEMORYTYPE_ARRAY, up.dstArray = first;
  up.WidthInBytes = ROW, up.Height = H, up.Depth = 2;
  CALL(cuMemcpy3DAsync(&up, stream));
  CUDA_MEMCPY2D down = {};
  down.srcMemoryType = CU_MEMORYTYPE_ARRAY, down.srcArray = first, down.srcY = 3;
  down.dstMemoryType = CU_MEMORYTYPE_HOST, down.dstHost = got, down.dstPitch = ROW;
  down.WidthInBytes = ROW, down.Height = 1;
  CALL(cuMemcpy2D(&down));
  EXPECT(memcmp(got, numbers[1][3], ROW) == 0);

  CALL(cudaDeviceReset());
  EXPECT(cudaFreeArray((cudaArray_t)first) != cudaSuccess);
}

int main() {
  std::iota(&numbers[0][0][0], &numbers[0][0][0] + D * H * W, 0);
  cudaStream_t stream;
  CALL(cudaStreamCreate(&stream));
  volumes(stream);
  planes(stream);
  driver(stream);
  return finish();
}
