//! The return addresses on this thread's stack.
//!
//! Unwinding takes about a microsecond a frame, which is too long for every launch. So each stack
//! is unwound once, and is known again by the return addresses that lie in it.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use grace_cuda::threads::lock;
use grace_report::HostFrame;
use rustc_hash::FxHashMap;

use crate::system;

const MAX_FRAMES: usize = 96;
/// The most stacks that are remembered for one depth, and the most depths.
const MAX_STACKS: usize = 256;
/// The size of the C library's `exit`, which only calls the function that runs the handlers.
const EXIT_BYTES: usize = 32;

/// Parts of the paths of the libraries that hold PyTorch's and CuPy's caching allocators.
const CACHING_ALLOCATORS: [&str; 4] = [
    "/libc10_cuda.so",
    "/libtorch_cuda.so",
    "/cupy/cuda/memory.",
    "/cupy/cuda/pinned_memory.",
];

/// A stack that has been unwound.
#[derive(Default)]
pub struct Stack {
    /// Innermost first, each with its object and address.
    pub frames: Vec<HostFrame>,
    /// Whether `exit` is on it.
    pub is_in_exit: bool,
    /// Whether a library that has a caching allocator is on it.
    pub is_in_caching_allocator: bool,
    /// Where each return address lies, and what it is.
    slots: Vec<(usize, usize)>,
}

/// A loaded executable or library.
pub struct Object {
    /// Empty for the executable.
    path: String,
    /// What the loader has added to its addresses.
    pub bias: usize,
    pub extent: Range<usize>,
}

/// By the depth at which they were seen. The latest used is last.
static STACKS: LazyLock<Mutex<FxHashMap<usize, Vec<Arc<Stack>>>>> = LazyLock::new(Mutex::default);

/// This thread's stack, as far as the first frame whose code is in `boundary`.
#[inline(never)]
pub fn stack(boundary: Option<Range<usize>>) -> Arc<Stack> {
    let marker = 0u8;
    let depth = std::hint::black_box(&raw const marker) as usize;
    if let Some(known) = lock(&STACKS).get_mut(&depth)
        && let Some(position) = known.iter().rposition(|stack| stack.is_current())
    {
        let stack = known[position].clone();
        known[position..].rotate_left(1);
        return stack;
    }
    let stack = Arc::new(Stack::unwind(depth, boundary));
    // The frame of a signal handler keeps its return address elsewhere.
    if !stack.slots.is_empty() && stack.is_current() {
        let mut stacks = lock(&STACKS);
        if stacks.len() > MAX_STACKS {
            stacks.clear();
        }
        let known = stacks.entry(depth).or_default();
        known.drain(..known.len().saturating_sub(MAX_STACKS));
        known.push(stack.clone());
    }
    stack
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, is_interrupted: &mut c_int) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

struct Walk {
    depth: usize,
    boundary: Range<usize>,
    slots: Vec<(usize, usize)>,
}

extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
    // SAFETY: the unwinder gives a live context, and the `Walk` that `unwind` lent it.
    let (walk, address, frame) = unsafe {
        let walk = &mut *walk.cast::<Walk>();
        // A frame that a signal has interrupted is at an instruction, and not after a call.
        let mut is_interrupted = 0;
        let address = _Unwind_GetIPInfo(context, &mut is_interrupted) + is_interrupted as usize;
        (walk, address, _Unwind_GetCFA(context))
    };
    // A call pushes its return address just under the frame address of its callee.
    let slot = frame.wrapping_sub(size_of::<usize>());
    if slot > walk.depth && address != 0 {
        walk.slots.push((slot, address));
    }
    c_int::from(walk.slots.len() == MAX_FRAMES || walk.boundary.contains(&address))
}

impl Stack {
    fn unwind(depth: usize, boundary: Option<Range<usize>>) -> Self {
        let mut walk = Walk {
            depth,
            boundary: boundary.unwrap_or_default(),
            slots: Vec::new(),
        };
        // SAFETY: `visit` takes the pointer for what it is, and only during the call.
        unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
        let objects = objects();
        let addresses = || walk.slots.iter().map(|&(_, address)| address);
        let frame = |address: usize| {
            let object = objects.iter().find(|o| o.extent.contains(&address))?;
            Some(HostFrame {
                object: Some(object.absolute_path()),
                // The call is the instruction before the one that is returned to.
                address: Some((address - object.bias - 1) as u64),
                ..HostFrame::default()
            })
        };
        let own = addresses().filter(|address| !walk.boundary.contains(address));
        let exit = system::lookup(libc::RTLD_DEFAULT as usize, c"exit".into());
        let frames: Vec<_> = own.filter_map(frame).collect();
        let mut paths = frames.iter().flat_map(|frame| &frame.object);
        Self {
            is_in_caching_allocator: paths
                .any(|path| CACHING_ALLOCATORS.iter().any(|part| path.contains(part))),
            frames,
            is_in_exit: addresses().any(|address| (exit..=exit + EXIT_BYTES).contains(&address)),
            slots: walk.slots,
        }
    }

    /// Whether this thread, which is at this stack's depth, came there by the same calls.
    fn is_current(&self) -> bool {
        // SAFETY: the first slot is in the frame of `stack`. A slot that holds the same return
        // address as before has the same caller's frame above it, and the next slot is in that.
        let holds = |&(slot, address): &(usize, usize)| unsafe {
            (slot as *const usize).read_volatile() == address
        };
        self.slots.iter().all(holds)
    }
}

impl Object {
    fn absolute_path(&self) -> String {
        let path = match self.path.as_str() {
            "" => std::env::current_exe(),
            path => std::path::absolute(path),
        };
        path.unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// Everything that is loaded. The executable is first.
pub fn objects() -> Vec<Object> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader describes one object, and passes on the list that it was lent.
        let (info, name, headers, all) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let name = CStr::from_ptr(info.dlpi_name);
            (info, name, headers, &mut *all.cast::<Vec<Object>>())
        };
        let bias = info.dlpi_addr as usize;
        let loads = || headers.iter().filter(|h| h.p_type == libc::PT_LOAD);
        let start = loads().map(|h| h.p_vaddr).min().unwrap_or(0);
        let end = loads().map(|h| h.p_vaddr + h.p_memsz).max().unwrap_or(0);
        all.push(Object {
            path: name.to_string_lossy().into_owned(),
            bias,
            extent: bias.wrapping_add(start as usize)..bias.wrapping_add(end as usize),
        });
        0
    }
    let mut all = Vec::new();
    // SAFETY: `add` takes the pointer for what it is, and only during the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all
}
