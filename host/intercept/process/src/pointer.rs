//! The pointers that cross the C boundary.
//!
//! A value of these types is made from a Rust reference, or arrives as an argument of a CUDA
//! function, whose caller answers for it being null or valid as `cuda.h` describes. So they can be
//! used without `unsafe`.

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::{ptr, slice};

use crate::error::{Error, Status};

/// Where a result goes, or an array of results.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<'a, T>(*mut T, PhantomData<&'a ()>);

impl<T: Copy> Out<'_, T> {
    pub const NULL: Self = Self(ptr::null_mut(), PhantomData);

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn set(self, value: T) -> Status {
        // SAFETY: there is room for one at least.
        unsafe { self.set_all(&[value]) }
    }

    /// Sets a result that the caller need not ask for.
    pub fn offer(self, value: T) {
        let _ = self.set(value);
    }

    /// # Safety
    /// The caller must have given room for that many.
    pub unsafe fn set_all(self, values: &[T]) -> Status {
        Error::INVALID_VALUE.unless(!self.is_null())?;
        let bytes = size_of_val(values);
        // SAFETY: it is not null, so it is valid.
        unsafe { ptr::copy(values.as_ptr().cast::<u8>(), self.0.cast(), bytes) };
        Ok(())
    }

    /// What a call has put there.
    pub fn get(self) -> Status<T> {
        In(self.0, PhantomData).get()
    }
}

impl<'a, T> From<&'a mut T> for Out<'a, T> {
    fn from(place: &'a mut T) -> Self {
        Self(place, PhantomData)
    }
}

impl<'a, T> Out<'a, T> {
    pub fn array(places: &'a mut [T]) -> Self {
        Self(places.as_mut_ptr(), PhantomData)
    }
}

impl<'a> Out<'a, c_char> {
    pub fn bytes(places: &'a mut [u8]) -> Self {
        Self(places.as_mut_ptr().cast(), PhantomData)
    }
}

/// Calls a function that has one result.
pub fn fetch<T: Default>(call: impl FnOnce(Out<'_, T>) -> Status) -> Status<T> {
    let mut value = T::default();
    call((&mut value).into())?;
    Ok(value)
}

/// An input, or an array of inputs.
#[repr(transparent)]
pub struct In<'a, T>(*const T, PhantomData<&'a T>);

impl<T> Clone for In<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<'_, T> {}

impl<T> Default for In<'_, T> {
    fn default() -> Self {
        Self(ptr::null(), PhantomData)
    }
}

impl<'a, T> In<'a, T> {
    pub fn array(items: &'a [T]) -> Self {
        match items {
            [] => Self::default(),
            _ => Self(items.as_ptr(), PhantomData),
        }
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> usize {
        self.0 as usize
    }

    pub fn get(self) -> Status<T>
    where
        T: Copy,
    {
        Error::INVALID_VALUE.unless(!self.is_null())?;
        // SAFETY: it is not null, so it is valid.
        Ok(unsafe { self.0.read_unaligned() })
    }

    /// # Safety
    /// The caller must have given that many.
    pub unsafe fn items(self, count: usize) -> Status<&'a [T]> {
        if count == 0 {
            return Ok(&[]);
        }
        Error::INVALID_VALUE.unless(!self.is_null())?;
        // SAFETY: it is not null, so it is valid.
        Ok(unsafe { slice::from_raw_parts(self.0, count) })
    }
}

impl<'a, T> From<&'a T> for In<'a, T> {
    fn from(value: &'a T) -> Self {
        Self(value, PhantomData)
    }
}

/// A C string.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub struct Text<'a>(In<'a, c_char>);

impl<'a> Text<'a> {
    pub fn get(self) -> Status<&'a CStr> {
        Error::INVALID_VALUE.unless(!self.0.is_null())?;
        // SAFETY: it is not null, so it is valid and ends in a NUL.
        Ok(unsafe { CStr::from_ptr(self.0.0) })
    }

    pub fn to_string(self) -> Status<String> {
        Ok(self.get()?.to_string_lossy().into_owned())
    }
}

impl<'a> From<&'a CStr> for Text<'a> {
    fn from(text: &'a CStr) -> Self {
        Self(In(text.as_ptr(), PhantomData))
    }
}

/// A pointer that is only passed on.
pub type Opaque = *mut c_void;
