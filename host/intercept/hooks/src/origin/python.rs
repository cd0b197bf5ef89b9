//! This thread's Python frames, through the public C API of CPython 3.9 and later.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex};

use grace_cuda::threads::lock;
use grace_report::HostFrame;
use rustc_hash::FxHashMap;

use crate::system;

const MAX_FRAMES: usize = 96;
/// The most code objects that are kept alive for their names.
const MAX_CODES: usize = 1 << 14;

type Object = *mut c_void;

macro_rules! api {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Api {
            $($name: unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            fn find() -> Option<Self> {
                Some(Self {$($name: {
                    let name = concat!(stringify!($name), "\0").as_bytes();
                    let name = CStr::from_bytes_with_nul(name).ok()?;
                    let address = system::lookup(libc::RTLD_DEFAULT as usize, name.into());
                    type Function = unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?;
                    // SAFETY: this is the type that CPython documents for it, and 0 becomes `None`.
                    unsafe { std::mem::transmute::<usize, Option<Function>>(address) }?
                },)*})
            }
        }
    };
}

api! {
    Py_IsInitialized() -> c_int;
    Py_DecRef(Object);
    PyGILState_GetThisThreadState() -> Object;
    PyGILState_Ensure() -> c_int;
    PyGILState_Release(c_int);
    PyErr_Fetch(&mut Object, &mut Object, &mut Object);
    PyErr_Restore(Object, Object, Object);
    PyErr_Clear();
    PyThreadState_GetFrame(Object) -> Object;
    PyFrame_GetBack(Object) -> Object;
    PyFrame_GetCode(Object) -> Object;
    PyFrame_GetLineNumber(Object) -> c_int;
    PyObject_GetAttrString(Object, *const c_char) -> Object;
    PyUnicode_AsUTF8(Object) -> *const c_char;
}

static API: LazyLock<Option<Api>> = LazyLock::new(Api::find);
/// By the address of a code object, to which each entry holds a reference.
static CODES: LazyLock<Mutex<FxHashMap<usize, Arc<Code>>>> = LazyLock::new(Mutex::default);

struct Code {
    function: Option<String>,
    file: Option<String>,
    /// Whether it is pytest's, below which no frame is the user's.
    is_runner: bool,
}

/// One call in Python.
pub struct Frame {
    code: Arc<Code>,
    line: c_int,
}

impl std::hash::Hash for Frame {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        (&self.code.file, self.line).hash(hasher);
    }
}

impl Frame {
    pub fn describe(&self) -> HostFrame {
        HostFrame {
            function: self.code.function.clone(),
            file: self.code.file.clone(),
            line: self.line.try_into().ok(),
            ..HostFrame::default()
        }
    }
}

/// The addresses of the interpreter's machine code, if the process has one.
pub fn interpreter() -> Option<Range<usize>> {
    static EXTENT: LazyLock<Option<Range<usize>>> = LazyLock::new(|| {
        let address = API.as_ref()?.PyFrame_GetBack as usize;
        let mut extents = super::native::objects().into_iter().map(|o| o.extent);
        extents.find(|extent| extent.contains(&address))
    });
    EXTENT.clone()
}

/// Python ends a daemon thread that asks for its lock during shutdown by unwinding it, which would
/// abort the process at our boundary. This makes the thread sleep instead, as Python 3.14 does.
struct SleepIfEnded;

impl Drop for SleepIfEnded {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

/// The frames, innermost first. There are none on a thread that runs no Python.
pub fn stack() -> Vec<Frame> {
    let Some(api) = &*API else {
        return Vec::new();
    };
    // SAFETY: the first two calls need no lock, and the rest are made with the interpreter's.
    unsafe {
        let thread = (api.PyGILState_GetThisThreadState)();
        if (api.Py_IsInitialized)() == 0 || thread.is_null() {
            return Vec::new();
        }
        let guard = SleepIfEnded;
        let state = (api.PyGILState_Ensure)();
        std::mem::forget(guard);
        let (mut kind, mut value, mut trace) = (null_mut(), null_mut(), null_mut());
        (api.PyErr_Fetch)(&mut kind, &mut value, &mut trace);
        let frames = api.frames(thread);
        (api.PyErr_Restore)(kind, value, trace);
        (api.PyGILState_Release)(state);
        frames
    }
}

impl Api {
    /// # Safety
    /// `thread` must be this thread's state, and hold the interpreter's lock.
    unsafe fn frames(&self, thread: Object) -> Vec<Frame> {
        let mut frames = Vec::with_capacity(16);
        // SAFETY: each frame is a new reference, which is given back after its last use.
        unsafe {
            let mut frame = (self.PyThreadState_GetFrame)(thread);
            while !frame.is_null() && frames.len() < MAX_FRAMES {
                let code = self.code(frame);
                if code.is_runner {
                    break;
                }
                let line = (self.PyFrame_GetLineNumber)(frame);
                frames.push(Frame { code, line });
                let caller = (self.PyFrame_GetBack)(frame);
                (self.Py_DecRef)(std::mem::replace(&mut frame, caller));
            }
            (self.Py_DecRef)(frame);
        }
        frames
    }

    /// # Safety
    /// `frame` must be live, and the interpreter's lock held.
    unsafe fn code(&self, frame: Object) -> Arc<Code> {
        // SAFETY: the code object is a new reference, which is given back unless `CODES` keeps it.
        unsafe {
            let object = (self.PyFrame_GetCode)(frame);
            let known = lock(&CODES).get(&(object as usize)).cloned();
            if let Some(code) = known {
                (self.Py_DecRef)(object);
                return code;
            }
            let file = self.text(object, c"co_filename");
            let qualified = self.text(object, c"co_qualname");
            let code = Arc::new(Code {
                function: qualified.or_else(|| self.text(object, c"co_name")),
                is_runner: (file.as_ref()).is_some_and(|file| file.contains("/pluggy/")),
                file,
            });
            if lock(&CODES).len() < MAX_CODES {
                lock(&CODES).insert(object as usize, code.clone());
            } else {
                (self.Py_DecRef)(object);
            }
            code
        }
    }

    /// An attribute that is a string.
    ///
    /// # Safety
    /// `object` must be live, and the interpreter's lock held.
    unsafe fn text(&self, object: Object, name: &CStr) -> Option<String> {
        // SAFETY: the bytes belong to the attribute, and are copied before that is given back.
        unsafe {
            let value = (self.PyObject_GetAttrString)(object, name.as_ptr());
            let bytes = (!value.is_null()).then(|| (self.PyUnicode_AsUTF8)(value));
            let bytes = bytes.filter(|bytes| !bytes.is_null());
            let text = bytes.map(|bytes| CStr::from_ptr(bytes).to_string_lossy().into_owned());
            (self.PyErr_Clear)();
            (self.Py_DecRef)(value);
            text
        }
    }
}
