//! Labelled whole programs, on both backends that need no GPU. `README.md` says how to read a case.
#![cfg(checks_programs)]

#[path = "../programs/labelled.rs"]
mod labelled;
#[allow(dead_code, reason = "it is shared with the tests of programs")]
#[path = "../programs/support.rs"]
mod support;

use std::collections::BTreeSet;

#[test]
fn every_case_has_a_test() {
    let files = std::fs::read_dir(support::source("../../verdicts/cases")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let listed = CASES.iter().map(|&name| name.to_owned());
    assert_eq!(BTreeSet::from_iter(names), listed.collect());
}

labelled::cases! {
    "verdicts", "cu", nvcc:
    barrier_id_shared,
    bool_param_over_read,
    counted_barrier_exit,
    cubin_newer_than_ptx,
    exit_during_bulk_store,
    hang_idle_job_arrives_twice,
    hoisted_guarded_load,
    inval_between_warps,
    lock_order,
    managed_grid_barrier,
    mbarrier_over_arrival,
    mbarrier_scope,
    mismatched_barriers_in_grid,
    printf_string,
    proxy_fence_after_read,
    rdc_inlined_frames,
    red_acquire,
    refused_launch,
    release_then_relaxed,
    ring_slow_path_wrong_barrier,
    stmatrix_same_value,
    try_wait_once,
    two_races_one_call,
    warpgroup_release,
    widened_load_past_dynamic,
    widened_load_past_static,
    widened_load_unused_field,
}
