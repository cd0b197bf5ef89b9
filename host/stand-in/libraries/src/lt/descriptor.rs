//! Descriptors: sets of attributes.
//!
//! A program may keep a descriptor in its own memory, and copy it, so each is plain bytes: a tag, and
//! then the attributes in the order of their table.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;

use grace_cuda::{InArray, Out, OutArray};

use crate::error::{Error, Result};

/// An attribute's id, its size in bytes, and its default value.
pub type Attribute = (c_int, usize, i64);

const TAG_BYTES: usize = 4;

/// A pointer to a descriptor. Safe code cannot make one: it is the program's argument, and is null
/// or points to room for a descriptor of this kind.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Described<T>(*mut u8, PhantomData<T>);

/// A copy of a descriptor.
#[derive(Clone)]
pub struct Values<T>(Vec<u8>, PhantomData<T>);

/// A kind of descriptor.
pub trait Descriptor: Copy {
    /// Its name in messages, whose first bytes are its tag.
    const NAME: &str;
    /// The size of its type in the header.
    const ROOM: usize;
    const ATTRIBUTES: &[Attribute];

    fn destroy(descriptor: Described<Self>) -> Result {
        if descriptor.0.is_null() {
            return Ok(());
        }
        descriptor.read()?;
        // SAFETY: the program destroys only what it created, which `Values::create` boxed so.
        drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(descriptor.0, Self::ROOM)) });
        Ok(())
    }

    fn set(descriptor: Described<Self>, id: c_int, value: InArray<'_, u8>, bytes: usize) -> Result {
        let (mut values, place) = (descriptor.read()?, Values::<Self>::place(id)?);
        Error::Invalid.unless(bytes == place.len())?;
        // SAFETY: the program says that its value has that many bytes.
        values.0[place].copy_from_slice(unsafe { value.items(bytes) }?);
        values.write(descriptor, Self::ROOM)
    }

    /// With no room for the value, it only tells the size.
    fn get(
        descriptor: Described<Self>, id: c_int, value: OutArray<'_, u8>, bytes: usize,
        written: Out<'_, usize>,
    ) -> Result {
        let (values, place) = (descriptor.read()?, Values::<Self>::place(id)?);
        if bytes == 0 {
            return Ok(written.set(place.len())?);
        }
        Error::Invalid.unless(bytes == place.len())?;
        written.offer(bytes);
        // SAFETY: the program says that it has room for that many bytes.
        Ok(unsafe { value.set_all(&values.0[place]) }?)
    }
}

impl<T: Descriptor> Described<T> {
    pub fn read(self) -> Result<Values<T>> {
        Error::Invalid.unless(!self.0.is_null())?;
        let mut values = Values::new(&[]);
        // SAFETY: it is not null, so it points to a descriptor, which has room for its attributes.
        unsafe { ptr::copy(self.0, values.0.as_mut_ptr(), values.0.len()) };
        Error::Invalid.unless(values.0[..TAG_BYTES] == T::NAME.as_bytes()[..TAG_BYTES])?;
        Ok(values)
    }
}

impl<T: Descriptor> Values<T> {
    /// The default values, but for those that are `given`.
    pub fn new(given: &[(c_int, i64)]) -> Self {
        let mut bytes = T::NAME.as_bytes()[..TAG_BYTES].to_vec();
        for &(id, size, default) in T::ATTRIBUTES {
            let value = given.iter().find(|given| given.0 == id).map_or(default, |given| given.1);
            bytes.extend(&value.to_le_bytes()[..size]);
        }
        assert!(bytes.len() <= T::ROOM);
        Self(bytes, PhantomData)
    }

    fn place(wanted: c_int) -> Result<std::ops::Range<usize>> {
        let mut start = TAG_BYTES;
        for &(id, size, _) in T::ATTRIBUTES {
            if id == wanted {
                return Ok(start..start + size);
            }
            start += size;
        }
        Err(Error::NotCovered(format!("attribute {wanted} of a {}", T::NAME)))
    }

    /// An attribute of the table, as a signed number.
    pub fn get(&self, id: c_int) -> i64 {
        let bytes = &self.0[Self::place(id).expect("the table has the attribute")];
        let mut word = [0; 8];
        word[8 - bytes.len()..].copy_from_slice(bytes);
        i64::from_le_bytes(word) >> (64 - 8 * bytes.len())
    }

    /// An attribute that is an enumeration.
    pub fn code(&self, id: c_int) -> c_int {
        self.get(id) as c_int
    }

    /// The bytes of the type in the header.
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.0.resize(T::ROOM, 0);
        self.0
    }

    pub fn create(self, result: Out<'_, Described<T>>) -> Result {
        Error::Invalid.unless(!result.is_null())?;
        let bytes = Box::into_raw(self.into_bytes().into_boxed_slice());
        Ok(result.set(Described(bytes.cast(), PhantomData))?)
    }

    /// Puts the descriptor in the program's memory, which has `room` bytes.
    pub fn write(self, place: Described<T>, room: usize) -> Result {
        Error::Invalid.unless(!place.0.is_null() && room >= self.0.len())?;
        // SAFETY: it is not null, and has room for these bytes.
        unsafe { ptr::copy(self.0.as_ptr(), place.0, self.0.len()) };
        Ok(())
    }
}
