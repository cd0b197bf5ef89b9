//! The barriers of the fast path, and the opcodes that cannot matter to a race.
//!
//! An opcode is harmless only if it is listed here as such.

use grace_ptx::{Immediate, Instruction, Opcode, Operand, Shape, Space, WARP_SIZE};

/// A barrier for a warp or for the whole block.
#[derive(Clone, Debug, PartialEq)]
pub enum Sync {
    /// A barrier for the whole block, with or without a reduction.
    Block {
        /// Which of the sixteen.
        id: Operand,
    },
    /// `bar.warp.sync`
    Warp {
        /// The lanes that meet.
        mask: Operand,
    },
}

/// The barrier that `instruction` is, if it is one of those.
pub fn sync(instruction: &Instruction, shape: &Shape) -> Option<Sync> {
    let opcode = &instruction.opcode;
    if !matches!(opcode.name(), "bar" | "barrier") || opcode.has("cluster") || opcode.has("arrive")
    {
        return None;
    }
    let operands = match instruction.operands.as_slice() {
        [_, middle @ .., _] if opcode.has("red") => middle,
        all => all,
    };
    let everyone = Operand::Immediate(Immediate::Int((shape.warps() * WARP_SIZE).into()));
    match operands {
        [mask] if opcode.has("warp") => Some(Sync::Warp { mask: mask.clone() }),
        [id] => Some(Sync::Block { id: id.clone() }),
        [id, count] if *count == everyone => Some(Sync::Block { id: id.clone() }),
        _ => None,
    }
}

/// Whether the access is atomic. `.volatile` is not.
pub(super) fn is_atomic(opcode: &Opcode) -> bool {
    matches!(opcode.name(), "atom" | "red") || opcode.has("relaxed") || orders(opcode)
}

/// Whether it is a `.volatile` access to memory that another thread can reach.
pub(super) fn is_volatile(opcode: &Opcode) -> bool {
    opcode.has("volatile") && opcode.space() != Some(Space::Local)
}

/// Whether the access releases or acquires.
pub(super) fn orders(opcode: &Opcode) -> bool {
    opcode
        .modifiers()
        .any(|modifier| matches!(modifier, "acquire" | "release" | "acq_rel"))
}

/// Whether an external function is one of the driver's, which touch no shared memory themselves.
pub(super) fn is_system_call(name: &str) -> bool {
    matches!(name, "vprintf" | "malloc" | "free" | "__assertfail")
}

/// Opcodes that neither touch shared memory nor order accesses to it.
#[rustfmt::skip]
pub(super) fn is_harmless(name: &str) -> bool {
    matches!(
        name,
        // Arithmetic, logic and comparison.
        "abs" | "add" | "addc" | "and" | "bfe" | "bfi" | "bfind" | "bmsk" | "brev" | "clz" | "cnot"
        | "copysign" | "cos" | "div" | "dp2a" | "dp4a" | "ex2" | "fma" | "fns" | "lg2" | "lop3"
        | "mad" | "mad24" | "madc" | "max" | "min" | "mma" | "mul" | "mul24" | "neg" | "not" | "or"
        | "popc" | "rcp" | "rem" | "rsqrt" | "sad" | "selp" | "set" | "setp" | "shf" | "shl" | "shr"
        | "sin" | "slct" | "sqrt" | "sub" | "subc" | "szext" | "tanh" | "testp" | "xor"
        // Video instructions.
        | "vabsdiff" | "vabsdiff2" | "vabsdiff4" | "vadd" | "vadd2" | "vadd4" | "vavrg2" | "vavrg4"
        | "vmad" | "vmax" | "vmax2" | "vmax4" | "vmin" | "vmin2" | "vmin4" | "vset" | "vset2"
        | "vset4" | "vshl" | "vshr" | "vsub" | "vsub2" | "vsub4"
        // Moves between registers, and between lanes.
        | "activemask" | "cvt" | "cvta" | "elect" | "getctarank" | "isspacep" | "match" | "mov"
        | "mapa" | "movmatrix" | "prmt" | "redux" | "shfl" | "vote"
        // Control.
        | "alloca" | "bra" | "brkpt" | "brx" | "call" | "exit" | "griddepcontrol" | "nanosleep"
        | "pmevent" | "ret" | "setmaxnreg" | "stackrestore" | "stacksave" | "trap"
        // Global memory, textures and surfaces.
        | "applypriority" | "createpolicy" | "discard" | "istypep" | "prefetch" | "prefetchu"
        | "suld" | "suq" | "sured" | "sust" | "tex" | "tld4" | "txq"
    )
}
