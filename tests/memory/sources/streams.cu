// Ways to order work, or to fail to. `streams NAME` runs one that is right, and `streams NAME racy`
// the same with its order left out. The tests know lines by their comments.
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <fcntl.h>
#include <future>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

constexpr int N = 256, BYTES = N * sizeof(int);
bool racy;
std::atomic<bool> is_given;
int *a, *b, *pinned, *managed, pageable[N];
cudaStream_t one, two, blocking;
cudaEvent_t event;
__device__ int table[N];
__constant__ int factor;
__managed__ int total;

__global__ void produce(int *x, int value) {
  x[threadIdx.x] = value + threadIdx.x; // produce
}
__global__ void trigger_first(int *x) {
  cudaTriggerProgrammaticLaunchCompletion();
  x[threadIdx.x] = 1; // trigger_first
}
__global__ void consume(const int *x, int *y) {
  y[threadIdx.x] = x[threadIdx.x]; // consume
}
__global__ void every_other(char *x, int first, char value) {
  x[2 * threadIdx.x + first] = value; // every_other
}
__global__ void count(int *x) {
  atomicAdd(x, 1); // count
}
__global__ void count_in_block(int *x) {
  atomicAdd_block(x, 1); // count_in_block
}
__global__ void scale(int *x) {
  x[threadIdx.x] *= factor; // scale
}
__global__ void tabulate() {
  table[threadIdx.x] = 1; // tabulate
}
__global__ void set_total() {
  total = 7; // set_total
}
__global__ void primary(const int *x, int *y, bool is_late) {
  if (is_late) cudaTriggerProgrammaticLaunchCompletion();
  int value = *(volatile const int *)&x[threadIdx.x]; // primary_read
  __syncthreads();
  cudaTriggerProgrammaticLaunchCompletion();
  y[threadIdx.x] = value; // primary_write
}
__global__ void secondary(const int *x, int *y, bool waits) {
  if (waits && threadIdx.x == 0) cudaGridDependencySynchronize();
  __syncthreads();
  y[threadIdx.x] = x[threadIdx.x]; // secondary
}
__global__ void read_only(const int *x, int *y) {
  cudaGridDependencySynchronize();
  y[threadIdx.x] = __ldg(x + threadIdx.x); // read_only
}
__global__ void publish(int *x, int *flag, bool fences) {
  x[0] = 5; // publish
  if (fences) __threadfence_system();
  *(volatile int *)flag = 1;
}
__global__ void publish_late(int *x, int *flag) {
  __threadfence();
  *(volatile int *)flag = 1;
  x[0] = 5; // publish_late
}
__global__ void await(const int *x, int *flag, int *y) {
  while (!*(volatile int *)flag) {}
  __threadfence();
  y[0] = x[0]; // await
}
__global__ void fence_last(int *x) {
  x[threadIdx.x] = 1; // fence_last
  __threadfence_system();
}
__global__ void count_for_host(int *x, int *total) {
  x[threadIdx.x] = 1; // count_for_host
  atomicAdd_system(total, 1);
}
__global__ void publish_plainly(int *x, int *flag) {
  x[0] = 5;
  __threadfence_system();
  *flag = 1;
}
__global__ void await_or_count(const int *x, int *flag, int *y, bool waits) {
  if (waits) while (!atomicAdd(flag, 0)) {} else y[1] = atomicAdd(flag, 1);
  __threadfence();
  y[0] = x[0]; // await_or_count
}
#define LOCKED(work) \
  while (atomicCAS(lock, 0, 1)) {} \
  __threadfence(); \
  work; \
  __threadfence(); \
  atomicExch(lock, 0);
__global__ void write_then_lock(int *lock, int *x) {
  x[1] = 5; // write_then_lock
  LOCKED(x[0]++)
}
__global__ void lock_then_read(int *lock, int *x, int *y, int index) {
  LOCKED(x[0]++)
  y[0] = x[index]; // lock_then_read
}
__global__ void read_if_second(int *lock, int *x, int *y) {
  LOCKED(int earlier = x[0]++)
  if (earlier) y[0] = x[1];
}
__global__ void use_heap(int *y) {
  volatile int *own = (int *)malloc(4);
  memset((int *)own, 1, 4);
  *y = *own;
  free((int *)own);
}

template <typename... Parameters, typename... Arguments>
void launch_early(void (*kernel)(Parameters...), cudaStream_t stream, Arguments... arguments) {
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t how = {1, N, 0, stream, &early, 1};
  cudaLaunchKernelEx(&how, kernel, arguments...);
}

void run_graph(cudaGraph_t graph, cudaStream_t stream) {
  cudaGraphExec_t executable;
  cudaGraphInstantiate(&executable, graph);
  for (int round = 0; round < 3; round++) cudaGraphLaunch(executable, stream);
}

void end_capture(cudaStream_t stream) {
  cudaGraph_t graph;
  cudaStreamEndCapture(stream, &graph);
  run_graph(graph, stream);
}

void follow(cudaStream_t earlier, cudaStream_t later) {
  cudaEventRecord(event, earlier);
  cudaStreamWaitEvent(later, event);
}

// `order` stands between a launch on `first` and one on `second` that reads its result.
template <typename Order> void between(cudaStream_t first, cudaStream_t second, Order order) {
  produce<<<1, N, 0, first>>>(a, 1); // first call
  order();
  consume<<<1, N, 0, second>>>(a, b); // second call
}

void poll(int *flag) {
  while (!*(volatile int *)flag) {}
}

const struct {
  const char *name;
  void (*run)();
} SCENES[] = {
    {"legacy_waits", [] { between(racy ? one : blocking, 0, [] {}); }},
    {"legacy_holds", [] { between(0, racy ? one : blocking, [] {}); }},
    {"through_legacy", [] {
       between(blocking, cudaStreamPerThread, [] { if (!racy) cudaEventRecord(event, 0); });
     }},
    {"event_too_early", [] {
       cudaEventRecord(event, one);
       between(one, two, [] {
         if (!racy) cudaEventRecord(event, one);
         cudaStreamWaitEvent(two, event);
       });
     }},
    {"event_queried", [] {
       between(one, two, [] {
         cudaEventRecord(event, racy ? two : one);
         while (cudaEventQuery(event) != cudaSuccess) {}
       });
     }},
    {"stream_queried", [] {
       between(one, two, [] { while (cudaStreamQuery(racy ? two : one) != cudaSuccess) {} });
     }},
    {"stream_answer_ignored", [] {
       between(one, two, [] { while (cudaStreamQuery(one) != cudaSuccess && !racy) {} });
     }},
    {"event_answer_ignored", [] {
       between(one, two, [] {
         cudaEventRecord(event, one);
         while (cudaEventQuery(event) != cudaSuccess && !racy) {}
       });
     }},
    {"time_ignored", [] {
       cudaEventCreate(&event);
       between(one, two, [] {
         float time;
         cudaEventRecord(event, one);
         while (cudaEventElapsedTime(&time, event, event) != cudaSuccess && !racy) {}
       });
     }},
    {"query_of_finished_work", [] {
       between(one, two, [] {
         std::this_thread::sleep_for(std::chrono::milliseconds(1));
         if (cudaStreamQuery(one)) puts("wrong");
       });
       cudaEventRecord(event, two);
       cudaEventSynchronize(event);
       if (cudaStreamQuery(two) || cudaEventQuery(event)) puts("wrong");
     }},
    {"thread_reads_file_for_host_function", [] {
       static std::atomic<bool> is_loaded;
       count<<<1, 1, 0, one>>>(a);
       cudaLaunchHostFunc(one, [](void *) { while (!is_loaded) std::this_thread::yield(); }, nullptr);
       std::atomic<bool> is_given{false};
       std::thread loader([&] {
         while (!is_given) std::this_thread::yield();
         int file = open("/dev/zero", O_RDONLY);
         if (read(file, pinned, BYTES) != BYTES) puts("wrong");
         close(file);
         is_loaded = true;
       });
       cudaMemcpyAsync(a, pinned, BYTES, cudaMemcpyDefault, one);
       is_given = true;
       cudaStreamSynchronize(one);
       loader.join();
     }},
    {"stream_destroyed", [] {
       between(one, two, [] {
         if (!racy) follow(one, two);
         cudaStreamDestroy(one);
       });
     }},
    {"free_waits", [] {
       int *other;
       cudaMalloc(&other, 4);
       between(one, two, [=] { cudaFree(racy ? nullptr : other); });
     }},
    {"download_waits", [] {
       between(one, two, [] { cudaMemcpyAsync(racy ? pinned : pageable, b + N, 4, cudaMemcpyDefault, one); });
     }},
    {"device_copy_does_not_wait", [] {
       between(0, one, [] { cudaMemcpy(b + N, racy ? a + N : pinned, 4, cudaMemcpyDefault); });
     }},
    {"host_function", [] {
       static std::promise<void> called;
       between(one, two, [] {
         if (racy) return;
         cudaLaunchHostFunc(one, [](void *) { called.set_value(); }, nullptr);
         called.get_future().wait();
       });
     }},
    {"host_function_elsewhere", [] {
       between(one, two, [] {
         cudaLaunchHostFunc(one, [](void *) {}, nullptr);
         count<<<1, 1, 0, two>>>(b + N);
         cudaStreamSynchronize(racy ? two : one);
       });
     }},
    {"host_function_fills", [] {
       count<<<1, 1, 0, one>>>(a);
       cudaLaunchHostFunc(one, [](void *) { pinned[7] = 1; }, nullptr); // function writes
       cudaMemcpyAsync(b, pinned, BYTES, cudaMemcpyDefault, racy ? two : one); // upload of filled
     }},
    {"work_behind_host_function", [] {
       between(one, two, [] {
         cudaLaunchHostFunc(one, [](void *) {}, nullptr);
         cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDefault, one);
         cudaMemsetAsync(b + N, 0, 4, one);
         if (!racy) cudaStreamSynchronize(one);
       });
     }},
    {"download_behind_host_function", [] {
       count<<<1, 1, 0, one>>>(a);
       cudaLaunchHostFunc(one, [](void *) {}, nullptr);
       cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDefault, one); // late download
       if (!racy) cudaStreamSynchronize(one);
       pageable[0] = pinned[0]; // host reads late
     }},
    {"host_function_reads_file", [] {
       count<<<1, 1, 0, one>>>(a);
       for (int round = 0; round < 3; round++) {
         cudaLaunchHostFunc(one, [](void *) {
           if (read(open("/dev/zero", O_RDONLY), pinned, BYTES) != BYTES) puts("wrong");
         }, nullptr);
         cudaMemcpyAsync(b, pinned, BYTES, cudaMemcpyDefault, one);
       }
     }},
    {"host_function_after_wait", [] {
       count<<<1, 1, 0, one>>>(a);
       cudaLaunchHostFunc(one, [](void *) { pinned[7] = 1; }, nullptr); // late function
       cudaMemcpyAsync(b, pinned, BYTES, cudaMemcpyDefault, racy ? two : one); // awaited upload
       cudaStreamSynchronize(two);
     }},
    {"kernel_polls_host_function", [] {
       cudaLaunchHostFunc(one, [](void *) { *(volatile int *)pinned = 1; }, nullptr);
       await<<<1, 1, 0, two>>>(a, pinned, b);
     }},
    {"fence_alone", [] {
       fence_last<<<1, N>>>(managed);
       if (!racy) cudaDeviceSynchronize();
       pageable[0] = managed[0]; // host reads fenced
     }},
    {"system_atomic", [] {
       count_for_host<<<1, N, 0, one>>>(a, managed);
       while (*(volatile int *)managed < N) {}
       consume<<<1, N, 0, racy ? two : one>>>(a, b);
     }},
    {"host_flag_unread", [] {
       publish<<<1, 1, 0, one>>>(a, pinned, true);
       if (!racy) poll(pinned);
       consume<<<1, N, 0, two>>>(a, b);
     }},
    {"host_flag_early", [] {
       if (racy) publish_late<<<1, 1, 0, one>>>(a, pinned);
       else publish<<<1, 1, 0, one>>>(a, pinned, true);
       poll(pinned);
       consume<<<1, N, 0, two>>>(a, b);
     }},
    {"host_flag_plain", [] {
       publish_plainly<<<1, 1, 0, one>>>(a, pinned);
       poll(pinned);
       consume<<<1, N, 0, two>>>(a, b);
     }},
    {"host_flag_in_thread", [] {
       std::thread poller(poll, pinned);
       publish<<<1, 1, 0, one>>>(a, pinned, true);
       poller.join();
       consume<<<1, N, 0, two>>>(a, b);
     }},
    {"counter", [] {
       publish<<<1, 1, 0, one>>>(a, a + N, true);
       await_or_count<<<1, 1, 0, two>>>(a, a + N, b, !racy);
     }},
    {"lock", [] {
       write_then_lock<<<1, 1, 0, one>>>(a + N, a);
       lock_then_read<<<1, 1, 0, two>>>(a + N, a, b, racy ? 1 : 2);
     }},
    {"handed_over_under_lock", [] {
       write_then_lock<<<1, 1, 0, one>>>(a + N, a);
       read_if_second<<<1, 1, 0, two>>>(a + N, a, b);
     }},
    {"value", [] {
       cuStreamWaitValue32(two, (CUdeviceptr)(b + N), !racy, CU_STREAM_WAIT_VALUE_EQ);
       consume<<<1, N, 0, two>>>(a, b);
       produce<<<1, N, 0, one>>>(a, 1);
       if (!racy) cuStreamWriteValue32(one, (CUdeviceptr)(b + N), 1, 0);
     }},
    {"threads", [] {
       std::thread([] {
         produce<<<1, N, 0, cudaStreamPerThread>>>(a, 1);
         if (!racy) cudaStreamSynchronize(cudaStreamPerThread);
       }).join();
       std::thread([] { consume<<<1, N, 0, cudaStreamPerThread>>>(a, b); }).join();
     }},
    {"threads_side_by_side", [] {
       std::promise<void> produced;
       std::thread producer([&] {
         produce<<<1, N, 0, one>>>(a, 1);
         if (racy) produced.set_value();
         // The other thread's launch comes during this wait, however long that is.
         cudaEventRecord(event, one);
         if (racy) while (!is_given) {}
         cudaEventSynchronize(event);
         if (!racy) produced.set_value();
       });
       produced.get_future().wait();
       consume<<<1, N, 0, two>>>(a, b);
       is_given = true;
       producer.join();
     }},
    {"captured", [] {
       cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
       follow(one, two);
       between(one, two, [] { if (!racy) follow(one, two); });
       follow(two, one);
       end_capture(one);
     }},
    {"built", [] {
       cudaGraph_t graph;
       cudaGraphNode_t first, middle, last;
       int value = 1;
       void *produced[] = {&a, &value}, *consumed[] = {&a, &b};
       cudaKernelNodeParams producer = {(void *)produce, 1, N, 0, produced};
       cudaKernelNodeParams consumer = {(void *)consume, 1, N, 0, consumed};
       cudaGraphCreate(&graph, 0);
       cudaGraphAddKernelNode(&first, graph, nullptr, 0, &producer);
       cudaGraphAddEmptyNode(&middle, graph, &first, !racy);
       cudaGraphAddKernelNode(&last, graph, &middle, 1, &consumer);
       run_graph(graph, one);
     }},
    {"after_graph", [] {
       cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
       produce<<<1, N, 0, one>>>(a, 1);
       end_capture(one);
       consume<<<1, N, 0, racy ? two : one>>>(a, b);
     }},
    {"new_buffers", [] {
       for (int round = 0; round < 5; round++) {
         cudaMalloc(&a, BYTES); // new buffer
         between(one, racy ? two : one, [] {});
         cudaDeviceSynchronize();
       }
     }},
    {"memset", [] {
       cudaMemset(a, 0, BYTES); // memset
       consume<<<1, N, 0, racy ? one : blocking>>>(a, b);
     }},
    {"pageable_upload", [] {
       cudaMemcpy(a, racy ? pageable : pinned, BYTES, cudaMemcpyHostToDevice); // upload
       consume<<<1, N, 0, one>>>(a, b);
     }},
    {"short_upload", [] {
       cudaMalloc(&a, BYTES);
       cudaMemcpy(a, pageable, BYTES / 2, cudaMemcpyHostToDevice);
       scale<<<1, N, 0, one>>>(a);
     }},
    {"reader_first", [] {
       cudaMalloc(&a, BYTES);
       scale<<<1, N, 0, two>>>(a);
       cudaMemsetAsync(a, 1, BYTES, one);
     }},
    {"two_copies", [] {
       cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDefault, one); // first copy
       cudaMemcpyAsync(b, pinned, BYTES, cudaMemcpyDefault, racy ? two : one); // second copy
       count<<<1, 1>>>(a + N);
     }},
    {"columns", [] {
       cudaMemset2DAsync(a, 64, 1, 32, 16, one); // left columns
       cudaMemset2DAsync(a + 8 - racy, 64, 2, 32, 16, two); // right columns
       count<<<1, 1>>>(b);
     }},
    {"registered", [] {
       int *mapped;
       cudaHostRegister(pageable, BYTES, 0);
       cudaHostGetDevicePointer(&mapped, pageable, 0);
       produce<<<1, N, 0, one>>>(mapped, 1);
       cudaMemcpyAsync(b, pageable, BYTES, cudaMemcpyDefault, racy ? two : one); // from registered
     }},
    {"interleaved", [] {
       every_other<<<1, N, 0, one>>>((char *)a, 0, 1);
       every_other<<<1, N, 0, two>>>((char *)a, !racy, 2);
     }},
    {"same_values", [] {
       for (int round = 0; round < 4; round++) produce<<<1, N, 0, racy && round % 2 ? two : one>>>(a, 1);
     }},
    {"atomics", [] {
       count<<<2, N, 0, one>>>(a);
       (racy ? count_in_block : count)<<<1, N, 0, two>>>(a);
     }},
    {"constant", [] {
       scale<<<1, N, 0, one>>>(a);
       cudaMemcpyToSymbolAsync(factor, pinned, 4, 0, cudaMemcpyDefault, racy ? two : one); // to constant
     }},
    {"variable", [] {
       tabulate<<<1, N, 0, racy ? one : blocking>>>();
       cudaMemcpyFromSymbol(pageable, table, BYTES); // from variable
     }},
    {"before_allocation", [] {
       cudaMallocAsync(&a, BYTES, one); // allocation
       if (!racy) follow(one, two);
       produce<<<1, N, 0, two>>>(a, 1);
     }},
    {"early_free", [] {
       for (int round = 0; round < 2; round++) {
         cudaStream_t owner = round ? two : one;
         cudaMallocAsync(&a, BYTES, owner);
         produce<<<1, N, 0, owner>>>(a, round);
         cudaFreeAsync(a, racy ? blocking : owner); // free
       }
     }},
    {"host_reads", [] {
       produce<<<1, N>>>(managed, 1);
       if (!racy) cudaDeviceSynchronize();
       pageable[0] = managed[5]; // host reads
     }},
    {"host_reads_field", [] {
       count<<<1, N>>>(managed + 3);
       pageable[0] = managed[racy ? 3 : 4]; // host reads field
     }},
    {"own_handler", [] {
       static sigjmp_buf back;
       signal(SIGSEGV, [](int) { siglongjmp(back, 1); });
       if (sigsetjmp(back, 1)) return;
       count<<<1, N>>>(managed);
       if (racy) pageable[0] = managed[0]; // host reads first
       cudaDeviceSynchronize();
       exit(*(volatile int *)mmap(0, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
     }},
    {"host_reads_variable", [] {
       set_total<<<1, 1>>>();
       if (!racy) cudaStreamSynchronize(0);
       pageable[0] = total; // host reads total
     }},
    {"host_reads_download", [] {
       count<<<1, 1, 0, one>>>(a);
       cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDefault, one); // download
       cudaStreamSynchronize(racy ? two : one);
       pageable[0] = pinned[0]; // host reads pinned
     }},
    {"host_overwrites", [] {
       cudaMemcpyAsync(a, pinned, BYTES, cudaMemcpyDefault, one); // pinned upload
       count<<<1, 1, 0, one>>>(a);
       pageable[0] = pinned[0];
       if (!racy) cudaStreamSynchronize(one);
       pinned[9] = 1; // host writes pinned
     }},
    {"host_reads_few", [] {
       cudaMallocHost(&pinned, 1 << 16);
       count<<<1, 1, 0, one>>>(a);
       cudaMemcpyAsync(pinned + 3, a, 40, cudaMemcpyDefault, one); // short download
       pageable[0] = pinned[racy ? 12 : 13]; // host reads few
     }},
    {"host_overwrites_few", [] {
       cudaMemcpyAsync(a, pinned, 40, cudaMemcpyDefault, one); // short upload
       count<<<1, 1, 0, one>>>(a);
       pinned[racy ? 9 : 10] = 1; // host writes few
     }},
    {"host_saves_last_part", [] {
       FILE *file = tmpfile();
       setbuf(file, nullptr);
       count<<<1, 1, 0, one>>>(a);
       cudaMemcpy(pinned, b, 32, cudaMemcpyDefault);
       for (int part = 1; part < 4; part++) {
         cudaStreamSynchronize(one);
         cudaMemcpyAsync(pinned + part % 2 * 8, a, 32, cudaMemcpyDefault, one);
         if (fwrite(pinned + (part - 1) % 2 * 8, 1, 32, file) != 32) puts("wrong");
       }
     }},
    {"host_fills_next_part", [] {
       int *parts;
       cudaMallocHost(&parts, 20000);
       cudaMemcpyAsync(a, parts, 10000, cudaMemcpyDefault, one);
       count<<<1, 1, 0, one>>>(a);
       FILE *zeros = fopen("/dev/zero", "r");
       setbuf(zeros, nullptr);
       if (fread(parts + 2500, 1, 10000, zeros) != 10000) puts("wrong");
     }},
    {"host_polls", [] {
       publish<<<1, 1, 0, one>>>(managed, pinned, true);
       while (!*(volatile int *)pinned) {}
       if (managed[0] != 5) puts("wrong");
     }},
    {"kernel_polls_host", [] {
       await<<<1, 1, 0, one>>>(managed, pinned, b);
       managed[0] = 1;
       __atomic_store_n(pinned, 1, __ATOMIC_RELEASE);
     }},
    {"flag", [] {
       if (racy) publish_late<<<1, 1, 0, one>>>(a, a + N);
       else publish<<<1, 1, 0, one>>>(a, a + N, true);
       await<<<1, 1, 0, two>>>(a, a + N, b);
     }},
    {"heap", [] {
       use_heap<<<1, 1, 0, one>>>(a);
       use_heap<<<1, 1, 0, two>>>(b);
     }},
    {"dependent", [] {
       primary<<<1, N, 0, one>>>(a + N, a, false);
       launch_early(secondary, one, a, b, !racy);
     }},
    {"dependent_captured", [] {
       cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
       primary<<<1, N, 0, one>>>(a + N, a, false);
       launch_early(secondary, one, a, b, !racy);
       end_capture(one);
     }},
    {"dependent_overwrites", [] {
       primary<<<1, N, 0, one>>>(a, a + N, racy);
       launch_early(produce, one, a, 1);
     }},
    {"dependent_read_only", [] {
       primary<<<1, N, 0, one>>>(a + N, a, false);
       launch_early(read_only, one, racy ? a : b + N, b);
     }},
    {"dependent_on_exit", [] {
       produce<<<1, N, 0, one>>>(a, 1);
       launch_early(secondary, one, a, b, !racy);
     }},
    {"dependent_on_two", [] {
       trigger_first<<<1, N, 0, one>>>(a);
       if (racy) launch_early(primary, one, b + N, b + 2 * N, true);
       else launch_early(secondary, one, b + N, b + 2 * N, true);
       launch_early(consume, one, a, b);
     }},
};

int main(int count, char **words) {
  racy = count > 2;
  for (int **buffer : {&a, &b}) {
    cudaMalloc(buffer, 16 * BYTES);
    cudaMemset(*buffer, 0, 16 * BYTES);
  }
  cudaMallocHost(&pinned, BYTES);
  cudaMallocManaged(&managed, BYTES);
  memset(pinned, 0, BYTES);
  memset(managed, 0, BYTES);
  cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking);
  cudaStreamCreate(&blocking);
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaDeviceSynchronize();
  for (auto &scene : SCENES) {
    if (strcmp(scene.name, words[1])) continue;
    scene.run();
    cudaError_t error = cudaDeviceSynchronize();
    puts(error || cudaGetLastError() ? "failed" : "ok");
  }
}
