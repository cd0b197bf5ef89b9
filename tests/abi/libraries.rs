//! The stand-ins for cuBLAS, cuBLASLt and cuRAND, against NVIDIA's headers and libraries.

#[path = "../programs/nvidia.rs"]
mod nvidia;

use std::collections::BTreeSet;
use std::fs;
use std::mem::offset_of;

use grace_launcher::libraries::LIBRARIES;
use grace_needs::needs;
use grace_stand_in_libraries::{CONSTANTS, FAMILIES, Family, Heuristic};
use object::{Object, ObjectSymbol};

use crate::assertions::{Assertion, condition, constant, failures_with};

/// `types` are what `I`, `T` and `R` stand for.
fn function(name: &str, parameters: &str, types: &[&str]) -> Assertion {
    let word = |word: &str| {
        let generic = ["I", "T", "R"].iter().position(|&generic| generic == word);
        format!("libraries::{}", generic.map_or(word, |index| types[index]))
    };
    let kind = |parameter: &str| {
        let ty = parameter.split_once(':')?.1.replace(char::is_whitespace, "");
        let words = Vec::from_iter(ty.trim_end_matches('>').split('<').map(word));
        Some(words.join("<") + &">".repeat(words.len() - 1))
    };
    let kinds = Vec::from_iter(parameters.trim_matches(['(', ')']).split(',').filter_map(kind));
    condition(name, format!("libraries::Function<{}>::fits({name})", kinds.join(", ")))
}

fn functions(family: &Family) -> impl Iterator<Item = Assertion> {
    family.members.iter().flat_map(|member| {
        let forms = member.names.iter().zip(["i32", "i64"]);
        forms.map(|(name, size)| function(name, family.parameters, &[&[size], member.types].concat()))
    })
}

fn every_function() -> impl Iterator<Item = Assertion> {
    FAMILIES.into_iter().flatten().flat_map(functions)
}

/// The headers. C++ overloads a few of the names, and those overloads get others here.
fn headers() -> String {
    let mut api = fs::read_to_string(nvidia::INSTALLED.join("include/cublas_api.h")).unwrap();
    for start in ["Gemm", "Get", "Set"] {
        let inline = "inline cublasStatus_t";
        api = api.replace(&format!("{inline} cublas{start}"), &format!("{inline} overloaded{start}"));
    }
    format!("#define CUBLASAPI\n{api}\n{}", include_str!("libraries.h"))
}

#[needs(nvcc, GRACE_PYTHON)]
#[test]
fn the_signatures_and_constants_are_the_headers_and_wrong_ones_are_caught() {
    let mut rows = Vec::from_iter(every_function());
    rows.extend(CONSTANTS.iter().map(|&(name, value)| constant(name, value.into())));
    let result = "cublasLtMatmulHeuristicResult_t";
    rows.push(constant(&format!("sizeof({result})"), size_of::<Heuristic>() as i64));
    for (field, offset) in [
        ("algo", offset_of!(Heuristic, algorithm)),
        ("workspaceSize", offset_of!(Heuristic, workspace_bytes)),
        ("state", offset_of!(Heuristic, status)),
        ("wavesCount", offset_of!(Heuristic, waves)),
    ] {
        rows.push(constant(&format!("offsetof({result}, {field})"), offset as i64));
    }
    let scal = "(handle: Handle, n: I, alpha: Either<T>, x: Address<T>, incx: I)";
    rows.push(function("cublasSscal_v2_64", scal, &["i32", "f32"]));
    rows.push(function("cublasDscal_v2", scal, &["i32", "f32"]));
    let failures = failures_with(&headers(), &nvidia::FLAGS, &rows);
    assert_eq!(failures, ["cublasSscal_v2_64", "cublasDscal_v2"]);
}

#[needs(GRACE_PYTHON)]
#[test]
fn the_facades_have_all_the_names_of_nvidias_libraries() {
    for library in LIBRARIES {
        let listed = BTreeSet::from_iter(grace_cuda::names(library.names));
        let file = fs::File::open(nvidia::INSTALLED.join("lib").join(library.files[0])).unwrap();
        let cache = object::ReadCache::new(file);
        let file = object::File::parse(&cache).unwrap();
        let defined = file.dynamic_symbols().filter(ObjectSymbol::is_definition);
        let exported = BTreeSet::from_iter(defined.map(|symbol| symbol.name().unwrap()));
        assert!(exported.len() > 20);
        assert_eq!(&exported - &listed, BTreeSet::new());
    }
}

#[test]
fn every_function_that_is_covered_has_a_facade() {
    let listed = BTreeSet::from_iter(LIBRARIES.iter().flat_map(|library| grace_cuda::names(library.names)));
    for name in every_function().map(|assertion| assertion.0) {
        assert!(listed.contains(name.as_str()), "{name}");
    }
}
