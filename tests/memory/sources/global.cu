// Kernels that share global memory. Each has a correct form, and with `racy` set a faulty one.
// Each takes `(int *data, int *flags, int *out, int racy)`, and every buffer starts as zeros.
#include <cooperative_groups.h>
#include <mma.h>
namespace cg = cooperative_groups;

#define KERNEL(name) extern "C" __global__ void name(int *data, int *flags, int *out, int racy)
#define FIRST_THREAD (threadIdx.x == 0)

__device__ __forceinline__ int id() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ __forceinline__ unsigned shared_address(const void *p) { return __cvta_generic_to_shared(p); }
__device__ __forceinline__ void wait_for(int *flag, int value) {
  while (*(volatile int *)flag != value) {}
}
__device__ __forceinline__ int load_acquire(int *flag) {
  int value;
  asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}
__device__ __forceinline__ void store_release(int *flag, int value) {
  asm volatile("st.release.gpu.s32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

KERNEL(between_lanes) {
  data[id()] = id() + 1;
  if (!racy) __syncwarp();
  out[id()] = data[id() ^ 1];
}

KERNEL(between_warps) {
  data[id()] = id() + 1;
  if (racy) __syncwarp(); else __syncthreads();
  out[id()] = data[id() ^ 32];
}

KERNEL(between_blocks) {
  data[id()] = id() + 1;
  if (racy) __syncthreads(); else cg::this_grid().sync();
  out[id()] = data[id() ^ 64];
}

KERNEL(grid_barrier_comes_early) {
  if (!racy) data[id()] = 1;
  cg::this_grid().sync();
  if (racy) data[id()] = 2;
  out[id()] = data[(id() + 64) % (gridDim.x * 64)];
}

// A block may arrive at the next barrier before another has polled for this one.
KERNEL(grid_barrier_in_loop) {
  for (int turn = 0; turn < 3; turn++) {
    out[id()] = data[(id() + 64) % (gridDim.x * 64)] + 1;
    cg::this_grid().sync();
    data[id()] = out[id()];
    if (!racy) cg::this_grid().sync();
  }
}

// Gives the count that ended the wait.
__device__ __forceinline__ int meet(int *counter, int &goal) {
  int count = 0;
  goal += gridDim.x;
  __syncthreads();
  if (FIRST_THREAD) {
    __threadfence();
    atomicAdd(counter, 1);
    while ((count = *(volatile int *)counter) < goal) {}
    __threadfence();
  }
  __syncthreads();
  return count;
}

__device__ __forceinline__ void sweep(int *data, int *flags, int *out, int racy, bool keeps_count) {
  for (int turn = 0, goal = 0; turn < 2; turn++) {
    int next = data[(id() + 64) % (gridDim.x * 64)];
    int count = meet(flags, goal);
    data[id()] = next + 1;
    if (keeps_count) out[id()] = count;
    if (!racy) meet(flags, goal);
  }
}

KERNEL(counter_barrier_in_loop) { sweep(data, flags, out, racy, false); }
KERNEL(count_of_barrier_is_kept) { sweep(data, flags, out, racy, true); }

// The last block reads and arrives again before the first has polled. Its read only seems to be over.
KERNEL(write_after_late_poll) {
  cg::this_grid().sync();
  if (blockIdx.x == gridDim.x - 1) out[threadIdx.x] = data[threadIdx.x];
  if (!racy) cg::this_grid().sync();
  if (blockIdx.x == 0) data[threadIdx.x] = 1;
  cg::this_grid().sync();
}

// The producer may be five ahead, in four slots.
KERNEL(ring_of_slots) {
  if (!FIRST_THREAD || blockIdx.x > 1) return;
  for (int i = 0; i < 12; i++) {
    if (blockIdx.x == 0) {
      while (i - load_acquire(&flags[1]) >= 4 + racy) {}
      data[i % 4] = i + 1;
    } else {
      while (load_acquire(&flags[0]) <= i) {}
      out[i] = data[i % 4];
    }
    store_release(&flags[blockIdx.x], i + 1);
  }
}

// The flag has had the awaited value before, and a plain store has taken it back.
KERNEL(flag_is_used_twice) {
  for (int turn = 0; turn < 2; turn++) {
    if (id() == 0) {
      data[0] = turn + 1;
      store_release(flags, 1);
    } else if (id() == 64) {
      while (!load_acquire(flags)) {}
      out[turn] = data[0];
      if (!racy) flags[0] = 0;
    }
    cg::this_grid().sync();
  }
}

// The first thread has seen the flag, so the loads that nothing uses are sure to find it too.
KERNEL(unused_acquire) {
  if (id() == 0) {
    data[0] = 1;
    store_release(flags, 1);
  } else if (blockIdx.x == 1) {
    if (FIRST_THREAD && !racy) wait_for(flags, 1);
    __syncthreads();
    load_acquire(flags);
    out[id()] = data[0];
  }
}

__device__ __forceinline__ void last_block(int *data, int *flags, int *out, bool by_index, bool keeps_ticket) {
  if (!FIRST_THREAD) return;
  data[blockIdx.x] = 1;
  __threadfence();
  int ticket = atomicAdd(flags, 1);
  __threadfence();
  if (keeps_ticket) out[1 + blockIdx.x] = ticket;
  if ((by_index ? blockIdx.x : ticket) == gridDim.x - 1) out[0] = data[0];
}

KERNEL(last_block_by_index) {
  if (racy) last_block(data, flags, out, true, false); else last_block(data, flags, out, false, false);
}

// No branch depends on the counter. Only the order of the blocks decides what the fence acquires.
KERNEL(ticket_is_only_kept) {
  if (!FIRST_THREAD) return;
  data[1 + blockIdx.x] = 1;
  __threadfence();
  out[blockIdx.x] = atomicAdd(flags, 1);
  __threadfence();
  out[64 + blockIdx.x] = data[1 + blockIdx.x - racy];
}

KERNEL(slot_is_read_then_taken) {
  if (!FIRST_THREAD) return;
  int slot = atomicAdd(flags, 0), ticket = atomicAdd(flags, 1);
  data[racy ? slot : ticket] = id();
}

// Nothing tests whether the swap took place.
KERNEL(cas_with_no_retry) {
  int old = racy ? data[0] : atomicAdd(data, 0);
  atomicCAS(data, old, old + 1);
  out[id()] = old;
}

KERNEL(ticket_without_fences) {
  if (!FIRST_THREAD) return;
  atomicAdd(data, 1);
  if (!racy) __threadfence();
  if (atomicAdd(flags, 1) != gridDim.x - 1) return;
  if (!racy) __threadfence();
  out[0] = data[0];
}

// No statement here uses shared memory or a barrier.
KERNEL(only_global_statements) {
  int count = data[blockIdx.x];
  if (FIRST_THREAD) data[racy ? blockIdx.x : 64 + blockIdx.x] = count + 1;
  out[id()] = count;
}

KERNEL(half_warps) {
  data[id()] = id() + 1;
  __syncwarp(threadIdx.x % 32 < 16 ? 0xffff : 0xffff0000);
  out[id()] = data[id() ^ (racy ? 16 : 8)];
}

KERNEL(neighbouring_bytes) {
  ((char *)data)[racy ? id() / 2 : id()] = id();
}

KERNEL(vector_over_scalar) {
  if (id() == 0) ((int4 *)data)[0] = make_int4(1, 2, 3, 4);
  if (id() == 70) data[racy ? 3 : 4] = 5;
}

KERNEL(exit_before_barrier) {
  data[id()] = 1;
  if (racy && threadIdx.x >= 32) return;
  __syncthreads();
  out[id()] = data[id() ^ 32];
}

KERNEL(fence_before_flag) {
  if (!FIRST_THREAD || blockIdx.x > 1) return;
  if (blockIdx.x == 0) {
    data[0] = 1;
    if (racy) __threadfence_block(); else __threadfence();
    atomicExch(flags, 1);
  } else {
    wait_for(flags, 1);
    __threadfence();
    out[0] = data[0];
  }
}

KERNEL(fence_after_spin) {
  if (!FIRST_THREAD || blockIdx.x > 1) return;
  if (blockIdx.x == 1) {
    data[0] = 1;
    store_release(flags, 1);
  } else {
    wait_for(flags, 1);
    if (!racy) __threadfence();
    out[0] = data[0];
  }
}

KERNEL(write_after_release) {
  if (!FIRST_THREAD || blockIdx.x > 1) return;
  if (blockIdx.x == 0) {
    data[0] = 1;
    store_release(flags, 1);
    data[1] = 1;
  } else {
    while (!load_acquire(flags)) {}
    out[0] = data[racy];
  }
}

KERNEL(release_without_barrier) {
  if (blockIdx.x == 0) {
    data[threadIdx.x] = 1;
    if (!racy) __syncthreads();
    if (FIRST_THREAD) store_release(flags, 1);
  } else {
    if (FIRST_THREAD) while (!load_acquire(flags)) {}
    __syncthreads();
    out[id()] = data[threadIdx.x];
  }
}

// Every thread fences, and one takes the ticket, as PyTorch's reductions do.
KERNEL(fence_barrier_ticket) {
  __shared__ bool is_last;
  data[id()] = 1;
  if (!racy || FIRST_THREAD) __threadfence();
  __syncthreads();
  if (FIRST_THREAD) is_last = atomicAdd(flags, 1) == gridDim.x - 1;
  __syncthreads();
  if (!is_last) return;
  __threadfence();
  out[threadIdx.x] = data[threadIdx.x];
}

// The last ticket's thread has observed every other atomic, so it needs no fence to reset the counter.
KERNEL(counter_is_reset) {
  if (FIRST_THREAD && atomicAdd(data, 1) == gridDim.x - 1 - racy) {
    data[0] = 0;
    out[0] = data[flags[0]];
  }
}

KERNEL(chain_of_blocks) {
  if (!FIRST_THREAD) return;
  if (blockIdx.x > 0) while (!load_acquire(&flags[blockIdx.x - 1])) {}
  out[blockIdx.x] = data[0]++;
  if (racy && blockIdx.x == 1) atomicExch(&flags[1], 1); else store_release(&flags[blockIdx.x], 1);
}

KERNEL(lock_for_every_thread) {
  int *lock = &flags[racy ? blockIdx.x % 2 : 0];
  for (bool is_done = threadIdx.x % 8 != 0; !is_done;) {
    if (atomicCAS(lock, 0, 1) != 0) continue;
    __threadfence();
    data[0]++;
    __threadfence();
    atomicExch(lock, 0);
    is_done = true;
  }
}

KERNEL(lock_of_block_scope) {
  if (threadIdx.x % 32 != 0) return;
  while (atomicCAS(flags, 0, 1) != 0) {}
  __threadfence_block();
  data[racy ? 0 : blockIdx.x]++;
  __threadfence_block();
  atomicExch(flags, 0);
}

KERNEL(flag_in_shared_memory) {
  __shared__ int flag;
  if (FIRST_THREAD) flag = 0;
  __syncthreads();
  if (FIRST_THREAD) {
    data[blockIdx.x] = 1;
    if (!racy) __threadfence_block();
    atomicExch(&flag, 1);
  } else if (threadIdx.x == 32) {
    while (!atomicOr(&flag, 0)) {}
    __threadfence_block();
    out[blockIdx.x] = data[blockIdx.x];
  }
}

// Two warps hand shared memory over, by way of another block.
KERNEL(shared_through_another_block) {
  __shared__ int parcel;
  if (id() == 0) {
    parcel = data[0] + 1;
    store_release(&flags[0], 1);
  } else if (id() == 32) {
    while (!load_acquire(&flags[1])) {}
    out[0] = parcel;
  } else if (id() == 64) {
    if (racy) wait_for(&flags[0], 1); else while (!load_acquire(&flags[0])) {}
    store_release(&flags[1], 1);
  }
}

KERNEL(atomic_beside_plain) {
  atomicAdd(&data[0], 1);
  if (id() == 70) out[0] = data[!racy];
  if (id() == 71) out[1] = *(volatile int *)data;
}

KERNEL(atomics_of_two_sizes) {
  if (racy && blockIdx.x == 1) atomicAdd((unsigned long long *)data, 1); else atomicAdd(&data[1], 1);
}

KERNEL(read_only_cache) {
  data[id()] = 1;
  __syncthreads();
  out[id()] = racy ? __ldg(&data[id() ^ 1]) : data[id() ^ 1];
}

KERNEL(read_only_cache_in_place) {
  data[id()] = __ldg(&data[id() + racy]) + 1;
}

KERNEL(named_barrier) {
  if (threadIdx.x < 32) {
    if (!racy) data[id()] = 1;
    asm volatile("bar.arrive 1, 64;" ::: "memory");
    if (racy) data[id()] = 2;
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    out[id()] = data[id() - 32];
  }
}

KERNEL(mbarrier) {
  __shared__ unsigned long long barrier;
  unsigned at = shared_address(&barrier), is_done = 0;
  if (FIRST_THREAD) asm volatile("mbarrier.init.shared.b64 [%0], 32;" ::"r"(at) : "memory");
  __syncthreads();
  if (threadIdx.x < 32) {
    if (!racy) data[id()] = 1;
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at) : "memory");
    if (racy) data[id()] = 2;
    return;
  }
  while (!is_done)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(is_done) : "r"(at) : "memory");
  out[id()] = data[id() - 32];
}

extern "C" __global__ void __cluster_dims__(2) cluster_barrier(int *data, int *flags, int *out, int racy) {
  data[id()] = 1;
  cg::this_cluster().sync();
  out[id()] = data[id() ^ (racy ? 128 : 64)];
}

extern "C" __global__ void __cluster_dims__(2) fence_for_shared_memory(int *data, int *flags, int *out, int racy) {
  __shared__ int tile[64];
  tile[threadIdx.x] = 1;
  data[id()] = 1;
  if (racy) asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  else asm volatile("fence.release.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  out[id()] = data[id() ^ 64] + cg::this_cluster().map_shared_rank(tile, ~blockIdx.x & 1)[threadIdx.x];
  cg::this_cluster().sync();
}

KERNEL(source_of_copy) {
  __shared__ int tile[64];
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(&tile[threadIdx.x])),
               "l"(&data[id()]) : "memory");
  if (racy) data[id()] = 1;
  asm volatile("cp.async.wait_all;" ::: "memory");
  data[id()] = tile[threadIdx.x] + 2;
}

KERNEL(bulk_store) {
  __shared__ alignas(16) int tile[64];
  tile[threadIdx.x] = 1;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (FIRST_THREAD) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256; cp.async.bulk.commit_group;"
                 ::"l"(&data[id()]), "r"(shared_address(tile)) : "memory");
    if (racy) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    else asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  }
  __syncthreads();
  out[id()] = data[id()];
}

KERNEL(matrix_store) {
  using namespace nvcuda::wmma;
  fragment<accumulator, 16, 16, 16, int> tile;
  fill_fragment(tile, id() / 32);
  store_matrix_sync(&data[id() / 32 * (racy ? 128 : 256)], tile, 16, mem_row_major);
}

KERNEL(heap_is_reused) {
  __shared__ int *block;
  if (FIRST_THREAD) block = (int *)malloc(64 * sizeof(int));
  __syncthreads();
  block[racy ? 0 : threadIdx.x] = id();
  __syncthreads();
  if (FIRST_THREAD) free(block);
}

__device__ int counts[4], total;

KERNEL(variables) {
  if (FIRST_THREAD) counts[blockIdx.x % 4]++;
  if (FIRST_THREAD && (racy || blockIdx.x == 0)) total++;
}

__device__ int best;

// nvcc loads `best` in every thread, and drops it in those that do not ask.
KERNEL(hoisted_load) {
  int value = data[id()];
  out[id()] = id() == 70 * racy ? best * value : value;
  if (id() == 0) best = value + 1;
}

// The address of `out` is worked out from that of `data`, so that no argument seems to be written.
KERNEL(one_buffer_from_another) {
  if (FIRST_THREAD) ((long long *)flags)[blockIdx.x] = out - data;
  __syncthreads();
  data[((long long *)flags)[blockIdx.x] + id()] = out[id() ^ racy] + 1;
}

// Its faulty form is only a note.
KERNEL(same_value) {
  data[racy ? 0 : id()] = 7;
}

// So is this one's.
KERNEL(maximum_by_cas) {
  int old = data[racy ? 0 : id()], assumed;
  do {
    assumed = old;
    old = atomicCAS(&data[racy ? 0 : id()], assumed, max(assumed, id()));
  } while (old != assumed);
}

// Each block overwrites what the one before has read, as CUB's selection in place does. With no
// fences that is a note. With the barrier too late it is an error.
__device__ __forceinline__ void shift(int *data, int *flags, bool has_fences, bool has_barrier) {
  int value = data[id() + 64];
  if (has_barrier) __syncthreads();
  if (FIRST_THREAD) {
    if (has_fences) __threadfence();
    *(volatile int *)&flags[blockIdx.x] = 1;
    if (blockIdx.x > 0) wait_for(&flags[blockIdx.x - 1], 1);
    if (has_fences) __threadfence();
  }
  __syncthreads();
  data[id()] = value;
}

KERNEL(shift_without_fences) { shift(data, flags, !racy, true); }
KERNEL(shift_without_barrier) { shift(data, flags, !racy, !racy); }

// And this one's, since only the swap gets the value.
KERNEL(single_cas) {
  int *word = &data[racy ? 0 : id()], old = *word;
  atomicCAS(word, old, old + 1);
}

// This one's is a note too. It polls with an atomic.
KERNEL(atomic_poll_without_fences) {
  if (blockIdx.x == 0) out[id()] = data[id()];
  __syncthreads();
  if (FIRST_THREAD && blockIdx.x < 2) {
    if (!racy) __threadfence();
    if (blockIdx.x == 0) atomicExch(flags, 1); else while (!atomicAdd(flags, 0)) {}
    if (!racy) __threadfence();
  }
  __syncthreads();
  if (blockIdx.x == 1) data[threadIdx.x] = 1;
}

// The second block's store agrees with what the first leaves, but not with what it stored before.
KERNEL(overwritten_value) {
  if (!FIRST_THREAD || blockIdx.x > racy) return;
  for (int value = blockIdx.x + 1; value <= flags[0] + 2; value++) {
    data[0] = value;
    asm volatile("" ::: "memory");
  }
}
