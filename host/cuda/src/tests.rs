//! Calls through [`Driver`] into a driver of three functions, and the reading of arguments.

use std::ffi::CStr;

use crate::constants::launch_parameter::{BUFFER_POINTER_AS_INT, BUFFER_SIZE_AS_INT};
use crate::*;

/// No two of its limits are equal, so none can pass for another.
const CARD: Card = Card {
    name: "a test's card",
    memory_bytes: 5 << 30,
    architecture: 86,
    multiprocessors: 82,
    threads_per_multiprocessor: 1536,
    blocks_per_multiprocessor: 16,
    shared_per_multiprocessor: 100 << 10,
    shared_per_block: 99 << 10,
};

extern "C" fn name(text: OutArray<c_char>, _length: c_int, _device: DeviceHandle) -> c_int {
    let name = Vec::from_iter(CARD.name.bytes().chain([0]).map(|byte| byte as c_char));
    // SAFETY: the only caller gives 255 bytes.
    code(unsafe { text.set_all(&name) })
}

extern "C" fn memory(bytes: Out<usize>, device: DeviceHandle) -> c_int {
    let known = Error::INVALID_DEVICE.unless(device.is_null());
    code(known.and(bytes.set(CARD.memory_bytes as usize)))
}

extern "C" fn attribute(value: Out<c_int>, which: c_int, _device: DeviceHandle) -> c_int {
    code(value.set(CARD.attribute(which).cast_signed()))
}

fn code(status: Status) -> c_int {
    status.map_or_else(|error| error.0, |()| 0)
}

fn lookup(symbol: &CStr) -> Option<usize> {
    let function = match symbol.to_bytes() {
        b"cuDeviceGetName" => name as *const (),
        b"cuDeviceTotalMem_v2" => memory as *const (),
        b"cuDeviceGetAttribute" => attribute as *const (),
        _ => return None,
    };
    Some(function.expose_provenance())
}

// SAFETY: each function has the signature of its name.
static DRIVER: Driver = unsafe { Driver::new(lookup) };

#[test]
fn a_card_is_read_back_from_its_own_attributes() {
    assert_eq!(Card::read(&DRIVER, DeviceHandle(0)), Ok(CARD));
    assert_eq!(
        Card::read(&DRIVER, DeviceHandle(1)),
        Err(Error::INVALID_DEVICE)
    );
}

#[test]
fn a_function_that_the_driver_lacks_is_not_supported() {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { DRIVER.cuInit(0) }, Err(Error::NOT_SUPPORTED));
}

#[test]
fn null_pointers_are_invalid_values() {
    assert_eq!(Out::NULL.set(1), Err(Error::INVALID_VALUE));
    assert_eq!(In::<u8>::NULL.get(), Err(Error::INVALID_VALUE));
    assert_eq!(Text::default().get(), Err(Error::INVALID_VALUE));
}

#[test]
fn both_forms_of_arguments_give_the_same_bytes() {
    let ptx = ".version 8.0 .target sm_75 .address_size 64
               .entry k(.param .u8 a, .param .u32 b) { ret; }";
    let module = grace_ptx::parse(ptx).unwrap();
    let split = |pointers, extra| {
        // SAFETY: each list below is whole, and each buffer as long as its list says.
        unsafe { Arguments::new(pointers, extra).split(&module.functions[0]) }
    };
    let (a, b) = ([1], [2, 3, 4, 5]);
    let pointers = [InArray::new(&a), InArray::new(&b)];
    let expected = Ok(vec![&a[..], &b[..]]);
    assert_eq!(split(InArray::new(&pointers), Extra::NULL), expected);

    // SAFETY: a key is a number in a pointer's place, and is never followed.
    let key = |key| unsafe { std::mem::transmute::<usize, InArray<u8>>(key) };
    let (buffer, sizes) = ([1, 0, 0, 0, 2, 3, 4, 5], [8, 7].map(usize::to_ne_bytes));
    let [whole, short] = sizes.each_ref().map(|size| {
        let (start, size) = (InArray::new(&buffer), InArray::new(size));
        [
            key(BUFFER_POINTER_AS_INT),
            start,
            key(BUFFER_SIZE_AS_INT),
            size,
            InArray::NULL,
        ]
    });
    assert_eq!(split(Pointers::NULL, InArray::new(&whole)), expected);
    assert_eq!(
        split(Pointers::NULL, InArray::new(&short)),
        Err(Error::INVALID_VALUE)
    );
    assert_eq!(
        split(InArray::new(&pointers), InArray::new(&whole)),
        Err(Error::INVALID_VALUE)
    );
}
