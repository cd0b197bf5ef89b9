//! Turns grace-cuda's lists into C++ assertions about the toolkit's headers.

use std::process::Command;

use grace_cuda::{ErrorNames, Field, HANDLES, Layout, layouts};

use crate::runtime::ALIKE;

/// The errors that only the runtime gives.
const RUNTIME_ONLY: [i32; 7] = [9, 13, 20, 21, 26, 52, 98];

/// The name of what is tested, a condition in C++, and whose meanings of our types it takes.
pub struct Assertion(pub String, String, Api);

#[derive(Clone, Copy, PartialEq)]
enum Api {
    Driver,
    Runtime,
}

/// A Rust type as the kind of `kinds.h` with that name.
fn kind(ty: &str) -> String {
    let ty = ty.replace(char::is_whitespace, "");
    if let Some(inner) = ty
        .strip_prefix("Out<[")
        .and_then(|ty| ty.strip_suffix("]>"))
    {
        return format!("Out<Bytes<{}>>", inner.trim_start_matches("u8;"));
    }
    if let Some((item, count)) = ty.trim_matches(['[', ']']).split_once(';') {
        let bytes = match item {
            "u8" => 1,
            "u64" | "usize" => 8,
            "u32" | "c_uint" | "c_int" | "f32" => 4,
            _ => panic!("the size of {item} is not known"),
        };
        return format!("Array<{item}, {bytes} * {count}>");
    }
    (["<'static>", "<'a>", "'a,", "'static,"].iter())
        .fold(ty, |ty, lifetime| ty.replace(lifetime, ""))
}

pub fn function(name: &str, parameters: &[&str]) -> Assertion {
    let kinds: Vec<_> = parameters.iter().map(|ty| kind(ty)).collect();
    let condition = format!("Function<{}>::fits({name})", kinds.join(", "));
    Assertion(name.into(), condition, Api::Driver)
}

/// The runtime's function may have more parameters than these.
pub fn runtime_function(name: &str, parameters: &[&str]) -> Assertion {
    let kinds: Vec<_> = parameters.iter().map(|ty| kind(ty)).collect();
    let condition = format!("Function<{}>::starts({name})", kinds.join(", "));
    Assertion(name.into(), condition, Api::Runtime)
}

pub fn condition(name: &str, condition: String) -> Assertion {
    Assertion(name.into(), condition, Api::Driver)
}

pub fn constant(name: &str, value: i64) -> Assertion {
    // A special stream is a number that is cast to a pointer, which no constant expression may do.
    let number = format!("[] {{ using CUstream = long; return (long long)({name}); }}()");
    Assertion(name.into(), format!("{number} == {value}"), Api::Driver)
}

pub fn error(names: &ErrorNames) -> Vec<Assertion> {
    let in_driver = (!RUNTIME_ONLY.contains(&names.code)).then_some(names.in_driver);
    let both = in_driver.into_iter().chain([names.in_runtime]);
    both.map(|name| constant(name.to_str().unwrap(), names.code.into()))
        .collect()
}

pub fn handle(name: &str, in_header: &str, size: usize) -> Assertion {
    Assertion(
        name.into(),
        format!("sizeof({in_header}) == {size}"),
        Api::Driver,
    )
}

/// The size and alignment of the header's type `in_header`, and the offset and type of each field.
pub fn structure(layout: &Layout, in_header: &str) -> Vec<Assertion> {
    alike(layout, in_header, "")
}

/// Likewise, for a type that names some fields otherwise, as `ours=its`, or lacks the last ones.
pub fn alike(layout: &Layout, in_header: &str, renamed: &str) -> Vec<Assertion> {
    let relation = if in_header.ends_with("..") {
        ">="
    } else {
        "=="
    };
    let in_header = in_header.trim_end_matches('.');
    let api = match in_header.starts_with("CU") {
        true => Api::Driver,
        false => Api::Runtime,
    };
    let (mut size, mut rows) = (layout.size, Vec::new());
    for (name, ty, offset) in layout.fields.iter().flat_map(flatten) {
        let mut pairs = renamed.split(' ').filter_map(|pair| pair.split_once('='));
        let name = (pairs.find(|pair| pair.0 == name)).map_or(name.as_str(), |pair| pair.1);
        if name.is_empty() {
            size = size.min(offset);
            continue;
        }
        let is_placed = format!("offsetof({in_header}, {name}) == {offset}");
        let fits = format!("{}::fits<decltype((({in_header} *)0)->{name})>", kind(ty));
        let condition = format!("{is_placed} && {fits}");
        rows.push(Assertion(format!("{in_header}.{name}"), condition, api));
    }
    let alignment = layout.alignment;
    let whole =
        format!("sizeof({in_header}) {relation} {size} && alignof({in_header}) == {alignment}");
    rows.push(Assertion(in_header.into(), whole, api));
    rows
}

/// The header's fields that one of ours stands for: name, type and offset.
fn flatten(field: &Field) -> Vec<(String, &'static str, usize)> {
    let inner = layouts().find(|layout| layout.name == kind(field.ty));
    let inner = inner.map_or(&[][..], |layout| layout.fields);
    let mut run: Vec<_> = inner.iter().flat_map(flatten).collect();
    if field.in_header.starts_with("dst") {
        for (name, ..) in &mut run {
            *name = name.replacen("src", "dst", 1);
        }
    }
    match (run.first()).and_then(|(first, ..)| field.in_header.strip_suffix(first.as_str())) {
        Some(path) => (run.into_iter())
            .map(|(name, ty, offset)| (format!("{path}{name}"), ty, field.offset + offset))
            .collect(),
        None => vec![(field.in_header.into(), field.ty, field.offset)],
    }
}

/// Compiles the assertions, and gives the names of those that are false.
pub fn failures(assertions: &[Assertion]) -> Vec<&str> {
    failures_with("", "", assertions)
}

/// Likewise, after some more declarations, and with more flags for nvcc.
pub fn failures_with<'a>(more: &str, flags: &str, assertions: &'a [Assertion]) -> Vec<&'a str> {
    let mut source = format!("{}{more}namespace rust {{\n", include_str!("kinds.h"));
    for (name, in_header, _) in HANDLES {
        source += &format!("using {name} = OneOf<{in_header}, const {in_header}>;\n");
    }
    for layout in layouts() {
        if let Some(in_header) = layout.in_header {
            let in_header = in_header.trim_end_matches('.');
            source += &format!("using {} = OneOf<{in_header}>;\n", layout.name);
        }
    }
    let assert = |source: &mut String, api| {
        for (index, Assertion(_, condition, own)) in assertions.iter().enumerate() {
            if *own == api {
                *source += &format!("static_assert({condition}, \"row {index}.\");\n");
            }
        }
    };
    assert(&mut source, Api::Driver);
    source += "namespace runtime {\n";
    for (name, in_runtime, _) in ALIKE {
        let in_runtime = in_runtime.trim_end_matches('.');
        source += &format!("using {name} = OneOf<{in_runtime}>;\n");
    }
    assert(&mut source, Api::Runtime);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("abi.cpp"), source + "}}\n").unwrap();
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-std=c++17", "-w", "-c", "abi.cpp"]);
    nvcc.args(flags.split_whitespace());
    let output = nvcc.current_dir(&folder).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    let errors: Vec<_> = log.lines().filter(|line| line.contains("error:")).collect();
    let is_false = |index| (errors.iter()).any(|error| error.contains(&format!("row {index}.")));
    let failed = (0..assertions.len()).filter(|&index| is_false(index));
    let failed: Vec<_> = failed.map(|index| assertions[index].0.as_str()).collect();
    // Any other error, such as a name that the header lacks, is shown whole.
    let is_explained = errors.len() == failed.len() && output.status.success() == failed.is_empty();
    assert!(is_explained, "{log}");
    failed
}
