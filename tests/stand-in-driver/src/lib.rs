//! A `libcuda.so.1` for tests. It is not hardware: kernels run on the emulator.
//!
//! It has just the driver calls that `grace-gpu` makes, and holds a caller to their documented
//! rules. A launch returns at once. A fault ruins the context. A kernel that cannot finish runs
//! for ever, and every call that could wait for it does. It shares no code with `grace-gpu` or
//! `cust`; its numbers are those of `cuda.h`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `CUDA_VISIBLE_DEVICES` | When it is empty there is no card. |
//! | `GRACE_CARD` | With `h100` the card has 132 multiprocessors of 32 blocks, and `ptxas` compiles each module and counts its registers. Otherwise it has 2 of 2 blocks, and every kernel has 32 registers. |
//! | `STAND_IN_MAJOR` | The major compute capability; 9 unless set. |
//! | `STAND_IN_LOG` | A file that gets a line for each module compiled and each kernel launched. |

mod card;
mod context;
mod errors;
mod kernels;
mod memory;
mod tensor_map;
