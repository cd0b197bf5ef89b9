//! The names that the facades export, against the toolkit's headers and libraries.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use grace_cuda::{DRIVER_NAMES, RUNTIME_NAMES, names};
use grace_needs::needs;
use object::{Object, ObjectSymbol};

type Names = BTreeSet<String>;

/// Functions that CUDA 12 has and 13 does not. Programs built with 12 link to them.
pub const DROPPED: &str = "
    cudaEventElapsedTime_v2 cudaGetDeviceProperties_v2 cudaLaunchCooperativeKernelMultiDevice
    cudaMemAdvise_v2 cudaMemPrefetchAsync_v2 cudaSignalExternalSemaphoresAsync_v2
    cudaStreamGetCaptureInfo_v2 cudaStreamGetCaptureInfo_v3 cudaThreadExit cudaThreadSynchronize
    cudaWaitExternalSemaphoresAsync_v2
    cudaGraphAddDependencies_v2 cudaGraphAddNode_v2 cudaGraphGetEdges_v2 cudaGraphNodeGetDependencies_v2
    cudaGraphNodeGetDependentNodes_v2 cudaGraphRemoveDependencies_v2
    cudaStreamUpdateCaptureDependencies_v2";

fn plain(name: &str) -> String {
    name.trim_end_matches("_ptsz")
        .trim_end_matches("_ptds")
        .into()
}

fn listed(list: &'static str) -> Names {
    names(list).map(String::from).collect()
}

/// The functions that a header declares to return `result`.
fn declared(header: &str, result: &str) -> Names {
    let source = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
    fs::write(&source, header).unwrap();
    let output = Command::new("nvcc").arg("-E").arg(source.path()).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    let name = |rest: &str| {
        let name = rest.split_once('(')?.0.trim();
        let is_word = name.chars().all(|c| c.is_alphanumeric() || c == '_');
        (is_word && name.starts_with("cu")).then(|| plain(name))
    };
    text.split(result).skip(1).filter_map(name).collect()
}

/// The functions that one of the toolkit's libraries exports, but for the debugger's.
fn exported(file: &str) -> Names {
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap()).collect();
    let nvcc = (folders.iter()).find_map(|folder| folder.join("nvcc").canonicalize().ok());
    let root = nvcc.unwrap().with_file_name("..");
    let read = |folder| fs::read(root.join(folder).join(file)).ok();
    let bytes = ["lib", "lib64"].into_iter().find_map(read).expect(file);
    let library = object::File::parse(&*bytes).unwrap();
    let functions = library
        .dynamic_symbols()
        .filter(ObjectSymbol::is_definition);
    let names = functions.map(|symbol| plain(symbol.name().unwrap()));
    names
        .filter(|name| name.trim_start_matches('_').starts_with("cu") && !name.starts_with("cudbg"))
        .collect()
}

#[track_caller]
fn assert_same(listed: &Names, declared: Names, exported: Names) {
    assert!(declared.len() > 200, "{declared:?}");
    let known = &declared | &exported;
    assert_eq!(&known - listed, Names::new(), "these are not listed");
    let unknown = &(listed - &known) - &self::listed(DROPPED);
    assert_eq!(unknown, Names::new(), "the toolkit lacks these");
}

#[needs(nvcc)]
#[test]
fn the_drivers_names_are_the_toolkits() {
    let header = "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>";
    let (declared, exported) = (declared(header, "CUresult "), exported("stubs/libcuda.so"));
    assert_same(&listed(DRIVER_NAMES), declared, exported);
}

#[needs(nvcc)]
#[test]
fn the_runtimes_names_are_the_toolkits() {
    let declared = declared("#include <cuda_runtime_api.h>", "cudaError_t ");
    assert_same(&listed(RUNTIME_NAMES), declared, exported("libcudart.so"));
}

#[test]
fn every_function_of_the_list_has_a_facade() {
    let functions: Names = crate::FUNCTIONS.iter().map(|row| plain(row.0)).collect();
    assert_eq!(&functions - &listed(DRIVER_NAMES), Names::new());
}
