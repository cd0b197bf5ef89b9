//! Kernel arguments, and whether they fit their parameters.

use anyhow::{Result, bail, ensure};
use bytemuck::NoUninit;
use grace_ptx::{Function, Type, Variable};

use crate::contents::Buffers;
use crate::element::{Class, Element};
use crate::request::{Located, Spec};
use crate::tensor::{TENSOR_MAP_BYTES, Tensor};

const POINTER_BYTES: usize = 8;

/// The value of one kernel parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    /// Bytes that are passed by value; as many as the parameter has.
    Value(Vec<u8>),
    /// The contents of a buffer in global memory. The parameter is its address.
    Buffer(Vec<u8>),
    /// A buffer in global memory that is passed as a tensor map.
    Tensor(Box<Tensor>),
    /// A struct that is passed by value and holds pointers.
    Struct {
        /// As many bytes as the parameter has, with zeros for each pointer.
        bytes: Vec<u8>,
        /// For each pointer, its offset in `bytes` and the contents of its buffer.
        buffers: Vec<(usize, Vec<u8>)>,
    },
}

impl Argument {
    /// A scalar or a struct that is passed by value.
    pub fn value<T: NoUninit>(value: T) -> Self {
        Self::Value(bytemuck::bytes_of(&value).to_vec())
    }

    /// A buffer that holds these elements.
    pub fn buffer<T: NoUninit>(elements: &[T]) -> Self {
        Self::Buffer(bytemuck::cast_slice(elements).to_vec())
    }

    /// What the buffer holds at the start, if this is one buffer.
    pub fn contents(&self) -> Option<&[u8]> {
        match self {
            Self::Buffer(contents) => Some(contents),
            Self::Tensor(tensor) => Some(&tensor.contents),
            Self::Value(_) | Self::Struct { .. } => None,
        }
    }

    /// The bytes of the parameter. `place` puts a buffer on the device and returns its address.
    ///
    /// A [`Tensor`] gives its buffer's address. Only the device can encode the map, so the caller
    /// goes on from [`Tensor::map_at`].
    pub fn bind<'a, E>(
        &'a self,
        mut place: impl FnMut(&'a [u8]) -> Result<u64, E>,
    ) -> Result<Vec<u8>, E> {
        match self {
            Self::Value(bytes) => Ok(bytes.clone()),
            Self::Buffer(contents) => Ok(place(contents)?.to_le_bytes().to_vec()),
            Self::Tensor(tensor) => Ok(place(&tensor.contents)?.to_le_bytes().to_vec()),
            Self::Struct { bytes, buffers } => {
                let mut bytes = bytes.clone();
                for (offset, contents) in buffers {
                    let address = place(contents)?.to_le_bytes();
                    bytes[*offset..][..POINTER_BYTES].copy_from_slice(&address);
                }
                Ok(bytes)
            }
        }
    }

    /// Checks what bytes alone can show: the size, and that a pointer goes where one can.
    pub(crate) fn check(&self, param: &Variable) -> Result<()> {
        let fits = param.size() == POINTER_BYTES as u64 && !is_float(param.ty);
        let size = match self {
            Self::Value(bytes) => bytes.len(),
            Self::Buffer(_) => {
                ensure!(fits, "a buffer is passed as a 64-bit pointer");
                POINTER_BYTES
            }
            Self::Tensor(tensor) if tensor.by_value => TENSOR_MAP_BYTES,
            Self::Tensor(_) => {
                ensure!(
                    fits,
                    "a tensor map is passed as its 128 bytes, or a pointer"
                );
                POINTER_BYTES
            }
            Self::Struct { bytes, buffers } => {
                let last = bytes.len().checked_sub(POINTER_BYTES);
                let inside = buffers.iter().all(|&(offset, _)| Some(offset) <= last);
                ensure!(inside, "a pointer lies outside the struct");
                bytes.len()
            }
        };
        ensure!(
            size as u64 == param.size(),
            "the argument has {size} bytes and the parameter {}",
            param.size()
        );
        Ok(())
    }
}

/// Makes the argument that `spec` describes, for the kernel's parameter `index`.
pub fn build(
    spec: &Located<Spec>,
    kernel: &Function,
    index: usize,
    buffers: &mut Buffers,
) -> Result<Argument> {
    let param = &kernel.params[index];
    let mismatch = |cause| spec.error(misfit(kernel, index, cause));
    let argument = match &spec.value {
        Spec::Values(element, numbers) => {
            check_class(*element, param).map_err(mismatch)?;
            Argument::Value(spec.check(|_| element.encode_all(numbers))?)
        }
        Spec::Buffer(buffer) => Argument::Buffer(spec.check(|_| buffers.make(buffer))?),
        Spec::Tensor(buffer, map) => {
            let contents = spec.check(|_| buffers.make(buffer))?;
            Argument::Tensor(Box::new(Tensor {
                map: spec.check(|_| map.build(buffer.element, contents.len()))?,
                contents,
                by_value: param.size() == TENSOR_MAP_BYTES as u64,
            }))
        }
        Spec::Struct(_) => {
            let mut layout = Layout::default();
            layout.append(spec, buffers)?;
            layout.finish(param)
        }
    };
    argument.check(param).map_err(mismatch)?;
    Ok(argument)
}

/// Says that an argument does not fit parameter `index`, and why.
pub fn misfit(kernel: &Function, index: usize, cause: anyhow::Error) -> String {
    format!(
        "argument {index} does not fit `{}`, whose parameter {index} is {}: {cause}",
        grace_demangle::function(&kernel.name),
        describe(&kernel.params[index])
    )
}

/// Checks that there is one argument for each parameter.
pub fn check_count(kernel: &Function, given: usize) -> Result<()> {
    let params: Vec<_> = kernel.params.iter().map(describe).collect();
    let plural = if params.len() == 1 { "" } else { "s" };
    let verb = if given == 1 { "is" } else { "are" };
    ensure!(
        given == params.len(),
        "`{}` takes {} argument{plural} ({}), but {given} {verb} given",
        grace_demangle::function(&kernel.name),
        params.len(),
        params.join(", ")
    );
    Ok(())
}

/// A parameter's type as the PTX has it, such as `.u32` or `.b8[24]`.
fn describe(param: &Variable) -> String {
    let extents = param.dims.iter().map(|extent| format!("[{extent}]"));
    format!(".{}{}", param.ty.name(), extents.collect::<String>())
}

fn is_float(ty: Type) -> bool {
    matches!(ty, Type::F16 | Type::F32 | Type::F64)
}

/// Compilers write `.u32` for `int`, `.u16` for a half and `.b32` for anything, so only these tell.
fn check_class(element: Element, param: &Variable) -> Result<()> {
    let is_integer = matches!(param.ty, Type::U32 | Type::S32 | Type::U64 | Type::S64);
    match element.class {
        Class::Float if is_integer => bail!("{element} is a float, and it takes an integer"),
        Class::Signed | Class::Unsigned if is_float(param.ty) => {
            bail!("{element} is an integer, and it takes {}", param.ty.name())
        }
        _ => Ok(()),
    }
}

/// A struct's bytes, laid out as in C.
#[derive(Default)]
struct Layout {
    bytes: Vec<u8>,
    buffers: Vec<(usize, Vec<u8>)>,
}

impl Layout {
    fn append(&mut self, field: &Located<Spec>, buffers: &mut Buffers) -> Result<()> {
        let alignment = alignment(&field.value);
        self.pad(alignment);
        match &field.value {
            Spec::Values(element, numbers) => {
                let bytes = field.check(|_| element.encode_all(numbers))?;
                self.bytes.extend(bytes);
            }
            Spec::Buffer(buffer) => {
                let contents = field.check(|_| buffers.make(buffer))?;
                self.buffers.push((self.bytes.len(), contents));
                self.bytes.extend([0; POINTER_BYTES]);
            }
            Spec::Tensor(..) => return Err(field.error("a struct cannot hold a tensor map")),
            Spec::Struct(fields) => {
                for field in fields {
                    self.append(field, buffers)?;
                }
                self.pad(alignment);
            }
        }
        Ok(())
    }

    fn pad(&mut self, alignment: usize) {
        let end = self.bytes.len().next_multiple_of(alignment);
        self.bytes.resize(end, 0);
    }

    fn finish(mut self, param: &Variable) -> Argument {
        // A struct that is declared with `alignas` has more padding than its fields need.
        const MOST_ALIGNED: usize = 1024;
        self.pad((param.alignment() as usize).clamp(1, MOST_ALIGNED));
        let Self { bytes, buffers } = self;
        if buffers.is_empty() {
            Argument::Value(bytes)
        } else {
            Argument::Struct { bytes, buffers }
        }
    }
}

fn alignment(spec: &Spec) -> usize {
    match spec {
        Spec::Values(element, _) => element.size,
        Spec::Buffer(_) | Spec::Tensor(..) => POINTER_BYTES,
        Spec::Struct(fields) => fields
            .iter()
            .map(|field| alignment(&field.value))
            .fold(1, usize::max),
    }
}
