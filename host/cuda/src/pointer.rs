//! The pointers that cross the C boundary.
//!
//! Safe code can make one only from a reference, or null. Any other is an argument of a CUDA
//! function, whose caller answers for it. [`In`], [`Out`] and [`Text`] are null or point to one
//! valid value, so using them is safe. An array's length travels apart from it, so using an
//! [`InArray`] or an [`OutArray`] is `unsafe`.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::{ptr, slice};

use crate::{Error, HostAddress, Status};

macro_rules! pointers {
    ($($(#[$meta:meta])* $name:ident($pointer:ty);)*) => {$(
        $(#[$meta])*
        #[repr(transparent)]
        pub struct $name<'a, T>($pointer, PhantomData<&'a T>);

        impl<T> $name<'_, T> {
            /// Points to nothing.
            pub const NULL: Self = Self(ptr::null_mut(), PhantomData);

            /// Whether it points to nothing.
            pub fn is_null(self) -> bool {
                self.0.is_null()
            }

            /// Where it points.
            pub fn address(self) -> HostAddress {
                HostAddress(self.0.expose_provenance())
            }
        }

        impl<T> Clone for $name<'_, T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<'_, T> {}

        impl<T> Default for $name<'_, T> {
            fn default() -> Self {
                Self::NULL
            }
        }
    )*};
}

pointers! {
    /// One input.
    In(*const T);
    /// Where one result goes.
    Out(*mut T);
    /// Any number of inputs, which may be none.
    InArray(*const T);
    /// Room for any number of results, which may be none.
    OutArray(*mut T);
}

impl<T: Copy> In<'_, T> {
    /// The value. Null is an invalid value, here and in the other types.
    pub fn get(self) -> Status<T> {
        Error::INVALID_VALUE.unless(!self.is_null())?;
        // SAFETY: it is not null, so it points to a value.
        Ok(unsafe { self.0.read_unaligned() })
    }
}

impl<'a, T> From<&'a T> for In<'a, T> {
    fn from(value: &'a T) -> Self {
        Self(value, PhantomData)
    }
}

impl<T: Copy> Out<'_, T> {
    /// Gives the result.
    pub fn set(self, value: T) -> Status {
        Error::INVALID_VALUE.unless(!self.is_null())?;
        // SAFETY: it is not null, so there is room for a value, which no reference points to.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// Gives a result that the caller need not ask for.
    pub fn offer(self, value: T) {
        let _ = self.set(value);
    }

    /// What is there now.
    ///
    /// # Safety
    /// It must have been set: by a call that succeeded, or by a caller for whom it is an input too.
    pub unsafe fn get(self) -> Status<T> {
        In(self.0, PhantomData).get()
    }
}

impl<'a, T> From<&'a mut T> for Out<'a, T> {
    fn from(place: &'a mut T) -> Self {
        Self(place, PhantomData)
    }
}

/// Makes a call that has one result.
pub fn fetch<T: Default>(call: impl FnOnce(Out<'_, T>) -> Status) -> Status<T> {
    let mut value = T::default();
    call((&mut value).into())?;
    Ok(value)
}

impl<'a, T> InArray<'a, T> {
    /// Points to `items`, or is null if there are none.
    pub fn new(items: &'a [T]) -> Self {
        match items {
            [] => Self::NULL,
            _ => Self(items.as_ptr(), PhantomData),
        }
    }

    /// The first `count` items.
    ///
    /// # Safety
    /// The caller must have given that many.
    pub unsafe fn items(self, count: usize) -> Status<&'a [T]> {
        if count == 0 {
            return Ok(&[]);
        }
        Error::INVALID_VALUE.unless(!self.is_null())?;
        // SAFETY: it is not null, so there are that many.
        Ok(unsafe { slice::from_raw_parts(self.0, count) })
    }
}

impl<'a, T: Copy> OutArray<'a, T> {
    /// Points to `places`.
    pub fn new(places: &'a mut [T]) -> Self {
        Self(places.as_mut_ptr(), PhantomData)
    }

    /// Gives the results.
    ///
    /// # Safety
    /// The caller must have given room for that many.
    pub unsafe fn set_all(self, values: &[T]) -> Status {
        Error::INVALID_VALUE.unless(!self.is_null())?;
        let bytes = size_of_val(values);
        // SAFETY: it is not null, so there is room. Bytes need no alignment.
        unsafe { ptr::copy(values.as_ptr().cast::<u8>(), self.0.cast(), bytes) };
        Ok(())
    }
}

impl<'a> OutArray<'a, c_char> {
    /// Room for text.
    pub fn bytes(places: &'a mut [u8]) -> Self {
        Self(places.as_mut_ptr().cast(), PhantomData)
    }
}

/// A C string.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub struct Text<'a>(In<'a, c_char>);

impl<'a> Text<'a> {
    /// The string.
    pub fn get(self) -> Status<&'a CStr> {
        Error::INVALID_VALUE.unless(!self.0.is_null())?;
        // SAFETY: it is not null, so it is valid and ends in a NUL.
        Ok(unsafe { CStr::from_ptr(self.0.0) })
    }

    /// A copy, with whatever is not UTF-8 replaced.
    pub fn to_string(self) -> Status<String> {
        Ok(self.get()?.to_string_lossy().into_owned())
    }
}

impl<'a> From<&'a CStr> for Text<'a> {
    fn from(text: &'a CStr) -> Self {
        Self(In(text.as_ptr(), PhantomData))
    }
}

/// A pointer to something that the list does not describe. It is only passed on.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub struct Opaque(usize);

impl Opaque {
    /// Points to nothing.
    pub const NULL: Self = Self(0);
}

const _: () = assert!(size_of::<Opaque>() == size_of::<*const u8>());
