//! The pointers that programs pass.
//!
//! The address of an operand is only a number, which is checked against the card's allocations. A
//! [`Parameter`] may point into the host's memory. Safe code cannot make one: it is an argument of a
//! library's function, whose caller answers for it.

use std::marker::PhantomData;
use std::{ptr, slice};

use grace_stand_in_api::library::{self, CardMemory};

use crate::error::{Error, Result};
use crate::matrix::View;
use crate::number::{Kind, Number};

/// A type that a signature can name.
pub trait Element {
    const KIND: Kind;
}

/// `__half`.
#[derive(Clone, Copy)]
pub enum Half {}
/// `cuComplex`.
#[derive(Clone, Copy)]
pub enum Complex {}
/// `cuDoubleComplex`.
#[derive(Clone, Copy)]
pub enum DoubleComplex {}
/// `void`: another argument gives the type.
#[derive(Clone, Copy)]
pub enum Void {}

macro_rules! elements {
    ($($ty:ty = $kind:ident),*) => {$(
        impl Element for $ty {
            const KIND: Kind = Kind::$kind;
        }
    )*};
}

elements! {
    Half = F16, f32 = F32, f64 = F64, Complex = C32, DoubleComplex = C64,
    i32 = I32, i64 = I64, u32 = U32, u64 = U64, Void = U8
}

/// In a signature, a pointer to elements on the card.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Address<T>(u64, PhantomData<T>);

/// In a signature, a pointer to an array on the card of pointers to elements.
pub type Addresses<T> = Address<T>;

/// In a signature, a pointer to the host's memory or the card's, as a mode or a generator says.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Either<T>(u64, PhantomData<T>);

/// An address on the card, and the type of what is there.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub address: u64,
    pub kind: Kind,
}

impl Pointer {
    pub fn of(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }
}

impl<T: Element> From<Address<T>> for Pointer {
    fn from(Address(address, _): Address<T>) -> Self {
        Self { address, kind: T::KIND }
    }
}

/// A factor, or room for results, on the host or on the card.
#[derive(Clone, Copy)]
pub struct Parameter(Pointer);

impl<T: Element> From<Either<T>> for Parameter {
    fn from(Either(address, _): Either<T>) -> Self {
        Self(Pointer { address, kind: T::KIND })
    }
}

impl Parameter {
    /// With the type that the function's other arguments give it.
    pub fn of(self, kind: Kind) -> Self {
        Self(self.0.of(kind))
    }

    pub fn kind(self) -> Kind {
        self.0.kind
    }

    pub fn on_card(self) -> Result<Pointer> {
        Error::Invalid.unless(self.0.address != 0).map(|()| self.0)
    }

    pub fn on_host(self) -> Result<*mut u8> {
        let address = self.on_card()?.address;
        if library::is_only_on_card(address) {
            let fault = "it was given the GPU's memory where it needs the host's";
            return Err(Error::BadMemory(fault.into()));
        }
        Ok(ptr::with_exposed_provenance_mut(address as usize))
    }

    /// A factor on the host is read at once, and one on the card when the work runs.
    pub fn factor(self, is_on_card: bool) -> Result<Factor> {
        if is_on_card {
            return Ok(Factor::OnCard(View::element(self.on_card()?)));
        }
        // SAFETY: the program says that one element of this type is there.
        let bytes = unsafe { slice::from_raw_parts(self.on_host()?, self.kind().bytes()) };
        Ok(Factor::Known(self.kind().decode(bytes)))
    }

    /// Gives results on the host.
    ///
    /// # Safety
    /// The program must have asked for that many bytes.
    pub unsafe fn write(self, bytes: &[u8]) -> Result {
        // SAFETY: the caller answers for the room.
        unsafe { ptr::copy(bytes.as_ptr(), self.on_host()?, bytes.len()) };
        Ok(())
    }
}

/// An alpha or a beta.
#[derive(Clone, Copy)]
pub enum Factor {
    Known(Number),
    OnCard(View),
}

impl Factor {
    pub fn get(self, memory: &CardMemory) -> Result<Number> {
        match self {
            Self::Known(value) => Ok(value),
            Self::OnCard(view) => Ok(view.load(memory)?.get(0, 0)),
        }
    }

    /// What is sure to be read, given the `operands` that are read unless the factor is zero.
    pub fn reads(self, operands: &[View]) -> Vec<View> {
        match self {
            Self::Known(value) if value == Number::ZERO => Vec::new(),
            Self::Known(_) => operands.to_vec(),
            Self::OnCard(view) => vec![view],
        }
    }
}
