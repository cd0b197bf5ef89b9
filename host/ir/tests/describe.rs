//! Descriptions and events: their dumps, and what is left for the emulator to understand.

use std::fmt::Write;

use grace_ir::{Description, Unknown, describe, describe_with_rest, observe};
use grace_ptx::Instruction;
use insta::assert_snapshot;

/// Each instruction of the sample kernels that `text` has something to say about, with that below it.
fn dump(text: impl Fn(&Instruction) -> Option<String>) -> String {
    let samples = [include_str!("families.ptx"), include_str!("blackwell.ptx")];
    let modules = samples.map(|text| grace_ptx::parse(text).unwrap());
    let kernels = modules.iter().flat_map(|module| module.entries());
    let mut dump = String::new();
    for (_, instruction) in kernels.flat_map(|(_, kernel)| kernel.instructions()) {
        if let Some(text) = text(instruction) {
            writeln!(dump, "{instruction}\n    {}", text.replace('\n', "\n    ")).unwrap();
        }
    }
    dump
}

#[test]
fn descriptions() {
    assert_snapshot!(dump(|instruction| {
        let (description, rest) = describe_with_rest(instruction);
        assert_eq!(description, describe(instruction));
        Some(match rest.is_empty() {
            true => description.to_string(),
            false => format!("{description}\nleaves .{}", rest.join(".")),
        })
    }));
}

#[test]
fn events() {
    assert_snapshot!(dump(|instruction| match observe(instruction) {
        Ok(observation) => observation.map(|observation| observation.to_string()),
        Err(what) => Some(format!("not modelled: {what}")),
    }));
}

#[test]
fn a_modifier_that_is_not_known_is_left_over() {
    dump(|instruction| {
        let altered = Instruction::new(&*format!("{}.novel", instruction.opcode), []);
        let (description, rest) = describe_with_rest(&altered);
        let is_unknown = matches!(description, Description::Unknown(_));
        assert!(is_unknown || rest.contains(&"novel"), "{altered}");
        None
    });
}

#[test]
fn what_cannot_be_read_may_do_anything() {
    let too_long = format!("ld{}.u32", ".shared".repeat(20));
    for (opcode, unknown) in [
        ("multimem.st.b32", Unknown::NAME),
        ("tcgen05.commit", Unknown::FORM),
        ("mbarrier.novel.b64", Unknown::FORM),
        ("ldmatrix.sync.aligned.m16n16.x1.b8", Unknown::FORM),
        ("cp.async.bulk.global.shared::cta", Unknown::FORM),
        (&too_long, Unknown::FORM),
        ("cvta.u64", Unknown::Malformed("lacks a state space")),
    ] {
        let instruction = Instruction::new(opcode, []);
        let description = describe(&instruction);
        assert_eq!(description, Description::Unknown(unknown), "{opcode}");
        assert!(description.may_write_shared() && description.may_synchronise());
        assert_eq!(observe(&instruction), Err(unknown.what()));
    }
}

#[test]
fn missing_operands_are_an_error_and_no_panic() {
    dump(|instruction| {
        for kept in 0..instruction.operands.len() {
            let cut = Instruction::new(instruction.opcode.clone(), &instruction.operands[..kept]);
            let reaches = |i| observe(i).map(|seen| seen.map_or(0, |seen| seen.reaches.len()));
            assert!(
                reaches(&cut).is_err() || reaches(&cut) == reaches(instruction),
                "{cut}"
            );
        }
        None
    });
}
