//! Reads an opcode's text as a [`Description`]. A name that is not listed here is unknown.

mod matrices;
mod memory;
mod modifiers;
mod sync;
mod tcgen05;
mod textures;

use grace_ptx::{Instruction, Opcode, Space};

use crate::{Collective, Computation, Control, Description, Hint, Stack, TensorMapEdit, Unknown};
pub use matrices::matrix_shape;
use modifiers::{Modifiers, Read};

/// What `instruction` does. It allocates nothing, so there is no need to keep the answer.
pub fn describe(instruction: &Instruction) -> Description<'_> {
    let opcode = &instruction.opcode;
    by_name(opcode).unwrap_or_else(|| {
        Modifiers::new(opcode.modifiers())
            .and_then(|mut modifiers| by_modifiers(opcode, &mut modifiers))
            .unwrap_or_else(Description::Unknown)
    })
}

/// The [`Description::control`] of `instruction`. This is quicker, since it reads no modifiers.
pub fn control(instruction: &Instruction) -> Option<Control> {
    Control::from_name(instruction.opcode.name())
}

/// The description, and the modifiers that it does not account for: types, rounding, cache hints
/// and whatever is not known. Code that executes the instruction must understand each of those.
pub fn describe_with_rest(instruction: &Instruction) -> (Description<'_>, Vec<&str>) {
    let opcode = &instruction.opcode;
    if let Some(description) = by_name(opcode) {
        return (description, opcode.modifiers().collect());
    }
    let read = Modifiers::new(opcode.modifiers()).and_then(|mut modifiers| {
        let description = by_modifiers(opcode, &mut modifiers)?;
        Ok((description, modifiers.rest().to_vec()))
    });
    read.unwrap_or_else(|unknown| (Description::Unknown(unknown), Vec::new()))
}

/// The instructions whose description takes no modifier.
fn by_name(opcode: &Opcode) -> Option<Description<'_>> {
    let name = opcode.name();
    let arithmetic = |reads_carry, writes_carry| {
        Description::Compute(Computation::Arithmetic {
            name,
            reads_carry,
            writes_carry,
        })
    };
    Some(match name {
        "mov" => Description::Compute(Computation::Move),
        "add" | "sub" | "mad" => arithmetic(false, opcode.has("cc")),
        "addc" | "subc" | "madc" => arithmetic(true, opcode.has("cc")),
        _ if is_arithmetic(name) => arithmetic(false, false),
        "clusterlaunchcontrol" if opcode.has("query_cancel") => arithmetic(false, false),
        "call" => Description::Call,
        "mma" => Description::Matrix(crate::Matrix::Multiply),
        "movmatrix" => Description::Matrix(crate::Matrix::Transpose),
        _ => (Control::from_name(name).map(Description::Control))
            .or_else(|| Collective::from_name(name).map(Description::Collective))
            .or_else(|| Stack::from_name(name).map(Description::Stack))
            .or_else(|| Hint::from_name(name).map(Description::Hint))?,
    })
}

#[rustfmt::skip]
fn is_arithmetic(name: &str) -> bool {
    matches!(
        name,
        "abs" | "and" | "bfe" | "bfi" | "bfind" | "bmsk" | "brev" | "clz" | "cnot" | "copysign"
        | "cos" | "cvt" | "div" | "dp2a" | "dp4a" | "ex2" | "fma" | "fns" | "lg2" | "lop3"
        | "mad24" | "max" | "min" | "mul" | "mul24" | "neg" | "not" | "or" | "popc" | "prmt"
        | "rcp" | "rem" | "rsqrt" | "sad" | "selp" | "set" | "setp" | "shf" | "shl" | "shr"
        | "sin" | "slct" | "sqrt" | "szext" | "tanh" | "testp" | "xor"
        | "vabsdiff" | "vabsdiff2" | "vabsdiff4" | "vadd" | "vadd2" | "vadd4" | "vavrg2" | "vavrg4"
        | "vmad" | "vmax" | "vmax2" | "vmax4" | "vmin" | "vmin2" | "vmin4" | "vset" | "vset2"
        | "vset4" | "vshl" | "vshr" | "vsub" | "vsub2" | "vsub4"
    )
}

fn by_modifiers(opcode: &Opcode, modifiers: &mut Modifiers<'_>) -> Read<Description<'static>> {
    let no_space = Unknown::Malformed("lacks a state space");
    Ok(match opcode.name() {
        name @ ("st" | "red") if modifiers.take("async") => {
            Description::Copy(memory::async_store(name, opcode, modifiers)?)
        }
        "st" if modifiers.take("bulk") => {
            modifiers.take("weak");
            Description::Fill(modifiers.space())
        }
        name @ ("ld" | "ldu" | "st" | "atom" | "red") => {
            Description::Access(memory::access(name, opcode, modifiers)?)
        }
        "cvta" => Description::Compute(Computation::ConvertAddress {
            space: modifiers.space().ok_or(no_space)?,
            to_generic: !modifiers.take("to"),
        }),
        "isspacep" => {
            Description::Compute(Computation::IsInSpace(modifiers.space().ok_or(no_space)?))
        }
        // Shared and generic addresses are mapped alike.
        name @ ("mapa" | "getctarank") => {
            modifiers.space();
            Description::Compute(match name {
                "mapa" => Computation::MapAddress,
                _ => Computation::RankOfAddress,
            })
        }
        name @ ("fence" | "membar") => Description::Fence(sync::fence(name, modifiers)),
        name @ ("bar" | "barrier") => Description::Barrier(sync::barrier(name, modifiers)?),
        name @ ("istypep" | "suld" | "suq" | "sured" | "sust" | "tex" | "tld4" | "txq") => {
            Description::Texture(textures::texture(name, modifiers)?)
        }
        "mbarrier" => Description::Mbarrier(sync::mbarrier(modifiers)?),
        "cp" => memory::copy(modifiers)?,
        "ldmatrix" => Description::Matrix(matrices::tiles(false, modifiers)?),
        "stmatrix" => Description::Matrix(matrices::tiles(true, modifiers)?),
        "wmma" => Description::Matrix(matrices::wmma(modifiers)?),
        "wgmma" => matrices::wgmma(modifiers)?,
        "tcgen05" => Description::Tcgen05(tcgen05::tcgen05(modifiers)?),
        "clusterlaunchcontrol" if modifiers.take("try_cancel") => {
            Description::Copy(memory::cancel(modifiers)?)
        }
        "tensormap" if modifiers.take("replace") => {
            Description::TensorMap(TensorMapEdit::Replace(modifiers.space()))
        }
        "tensormap" if modifiers.take("cp_fenceproxy") => {
            if [modifiers.space(), modifiers.space()] != [Space::Global, Space::Shared].map(Some) {
                return Err(Unknown::FORM);
            }
            // The map is released at any scope, but only to the proxy for tensor maps.
            let _ = (modifiers.ordering(), modifiers.scope());
            Description::TensorMap(TensorMapEdit::Publish)
        }
        _ => return Err(Unknown::NAME),
    })
}
