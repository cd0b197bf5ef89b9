//! The instrumented PTX of a small kernel for each way of watching one.

use grace_engine::Options;
use insta::assert_snapshot;

use crate::kernels::kernel;

/// The kernel's own function, with what is inlined into it. The runtime's others are left out, and
/// so are the declarations of registers.
fn listing(body: &str) -> String {
    let ptx = grace_engine::instrument(&kernel(2, 64, "", body), &Options::default()).unwrap();
    let lines = ptx.lines().skip_while(|line| !line.contains(".entry k"));
    let lines = lines.take_while(|&line| line != "}");
    let lines: Vec<_> = lines.filter(|line| !line.starts_with("\t.reg")).collect();
    lines.join("\n") + "\n}"
}

/// Stores at an index from global memory, of which nothing can be proved.
const SCATTER: &str =
    "ld.global.u32 %r1, [%out]; mad.lo.u32 %r2, %r1, 4, %s; st.shared.u32 [%r2], %t;";

#[test]
fn a_kernel_that_is_proved_safe_keeps_its_code() {
    let body =
        "st.shared.u32 [%m], %t; bar.sync 0; ld.shared.u32 %r1, [%s]; st.global.u32 [%out], %r1;";
    let launch = kernel(2, 64, "", body);
    let ptx = grace_engine::instrument(&launch, &Options::default()).unwrap();
    assert_eq!(ptx, *launch.ptx);
}

#[test]
fn uniform_barriers_keep_entries_in_registers() {
    assert_snapshot!("uniform", listing(&format!("{SCATTER} bar.sync 0;")));
}

#[test]
fn an_exit_after_an_access_takes_a_slot() {
    let body = format!("{SCATTER} setp.eq.u32 %p, %r1, 0; @%p exit; bar.sync 0;");
    assert_snapshot!("slots", listing(&body));
}

#[test]
fn a_kernel_whose_order_can_be_replayed_keeps_histories() {
    let body = "ld.global.u32 %r1, [%out]; mad.lo.u32 %r2, %r1, 4, %s; mbarrier.arrive.shared.b64 %d1, [%r2];
        again: mbarrier.test_wait.parity.shared.b64 %p, [%r2], 0; @!%p bra again; st.shared.u32 [%r2+8], %t;";
    assert_snapshot!("histories", listing(body));
}

#[test]
fn a_barrier_for_some_warps_is_traced() {
    assert_snapshot!("traced", listing(&format!("{SCATTER} bar.sync 1, 32;")));
}
