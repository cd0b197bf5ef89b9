//! Asks GoogleTest which test is running.
//!
//! It is nearly always linked statically, so its functions are found in the executable's symbol
//! table. Where this cannot be done, the launcher takes the name from the stack.

use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::sync::LazyLock;

use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use crate::system;

/// `testing::UnitTest::GetInstance()`.
const INSTANCE: &CStr = c"_ZN7testing8UnitTest11GetInstanceEv";
/// `testing::UnitTest::current_test_info() const`.
const CURRENT_TEST: &CStr = c"_ZNK7testing8UnitTest17current_test_infoEv";
/// `testing::internal::GetCapturedStdout()`. The ending of its name says that this GoogleTest has
/// the strings of today's libstdc++.
const HAS_KNOWN_STRINGS: &CStr = c"_ZN7testing8internal17GetCapturedStdoutB5cxx11Ev";

/// libstdc++'s `std::string`.
#[repr(C)]
struct CppString {
    bytes: *const c_char,
    len: usize,
    _inline: [u8; 16],
}

/// The first members of `testing::TestInfo`, which its header's inline accessors read.
#[repr(C)]
struct TestInfo {
    suite: CppString,
    name: CppString,
}

struct Api {
    instance: unsafe extern "C" fn() -> *const c_void,
    current_test: unsafe extern "C" fn(*const c_void) -> *const TestInfo,
}

/// `Suite.Name`, as `--gtest_filter` takes it. The process must not be running its destructors.
pub fn running_test() -> Option<String> {
    static API: LazyLock<Option<Api>> = LazyLock::new(Api::find);
    let api = API.as_ref()?;
    // SAFETY: GoogleTest lets any thread ask, and a test's names never change.
    unsafe {
        let test = (api.current_test)((api.instance)()).as_ref()?;
        let [suite, name] = [&test.suite, &test.name].map(|text| {
            String::from_utf8_lossy(std::slice::from_raw_parts(text.bytes.cast(), text.len))
        });
        Some(format!("{suite}.{name}"))
    }
}

impl Api {
    fn find() -> Option<Self> {
        let names = [INSTANCE, CURRENT_TEST, HAS_KNOWN_STRINGS];
        let exported = names.map(|name| system::lookup(libc::RTLD_DEFAULT as usize, name.into()));
        let is_whole = |addresses: &[usize; 3]| !addresses.contains(&0);
        let found = Some(exported).filter(is_whole);
        let [instance, current_test, _] =
            found.or_else(|| in_executable(names).filter(is_whole))?;
        // SAFETY: the mangled names give these types.
        unsafe {
            Some(Self {
                instance: std::mem::transmute::<usize, unsafe extern "C" fn() -> _>(instance),
                current_test: std::mem::transmute::<usize, unsafe extern "C" fn(_) -> _>(
                    current_test,
                ),
            })
        }
    }
}

/// Where the executable defines each of these, or 0.
fn in_executable(names: [&CStr; 3]) -> Option<[usize; 3]> {
    // SAFETY: the system lets nobody write to the file of a running program.
    let bytes = unsafe { Mmap::map(&File::open("/proc/self/exe").ok()?) }.ok()?;
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).ok()?;
    // This spares most programs the walk through their symbols.
    let strings = file.section_by_name(".strtab")?.data().ok()?;
    let wanted = CURRENT_TEST.to_bytes();
    // SAFETY: each length is that of its slice.
    let found = unsafe {
        let (all, part) = (strings.as_ptr().cast(), wanted.as_ptr().cast());
        libc::memmem(all, strings.len(), part, wanted.len())
    };
    if found.is_null() {
        return None;
    }
    let bias = super::native::objects().first()?.bias;
    let mut addresses = [0; 3];
    for symbol in file.symbols().filter(ObjectSymbol::is_definition) {
        let name = symbol.name_bytes().unwrap_or_default();
        if let Some(index) = names.iter().position(|wanted| wanted.to_bytes() == name) {
            addresses[index] = bias + symbol.address() as usize;
        }
    }
    Some(addresses)
}
