//! Which launches share a proof.

use std::sync::Arc;

use super::{Case, USUAL};
use crate::{Given, Plan, Proofs, Treatment, plan_for};

/// The launches of one kernel.
struct Launches {
    body: &'static str,
    proofs: Proofs<Plan>,
    analyses: usize,
}

impl Launches {
    fn of(body: &'static str) -> Self {
        Self {
            body,
            proofs: Proofs::default(),
            analyses: 0,
        }
    }

    fn plan(&mut self, blocks: u32, n: u32) -> Arc<Plan> {
        let params = [None, Some(&n.to_le_bytes()[..])];
        let given = Given {
            grid: [blocks, 1, 1],
            params: &params,
            answer: &|_| None,
            look: &|_| None,
        };
        self.proofs.find(given).unwrap_or_else(|| {
            self.analyses += 1;
            let case = Case { blocks, ..USUAL };
            case.survey(self.body, |kernel| {
                self.proofs
                    .prove(given, |inputs| plan_for(kernel, inputs).without_reasons())
            })
        })
    }

    fn is_proved(&mut self, blocks: u32, n: u32) -> bool {
        let plan = self.plan(blocks, n);
        plan.count(Treatment::Pruned) == plan.decisions.len()
    }
}

/// It is safe if `n` is from 64 to 192.
const SHIFTED: &str = "WRITE %t; add.u32 %i, %t, %n; READ %i;";

#[test]
fn values_that_decide_nothing_share_one_proof() {
    let body =
        "WRITE %t; bar.sync 0; READ 0; mad.lo.u32 %got, %b, %n, %got; st.global.u32 [%in], %got;";
    let mut launches = Launches::of(body);
    assert!((1..1000).all(|n| launches.is_proved(n, n)));
    assert_eq!(launches.analyses, 1);
}

#[test]
fn a_proof_is_reused_only_for_the_values_that_it_rests_on() {
    let mut launches = Launches::of(SHIFTED);
    for blocks in 1..4 {
        let proved = [64, 1, 100, 193].map(|n| launches.is_proved(blocks, n));
        assert_eq!(proved, [true, false, true, false]);
    }
    assert_eq!(launches.analyses, 4);
    assert!(Arc::ptr_eq(&launches.plan(1, 64), &launches.plan(1, 100)));
}

#[test]
fn the_grid_is_such_a_value() {
    for (body, safe, unsafe_) in [
        ("add.u32 %i, %t, %b; READ %i;", 193, 194),
        (
            "mov.u32 %j, %nctaid.x; WRITE %t; add.u32 %i, %t, %j; READ %i;",
            64,
            63,
        ),
    ] {
        let mut launches = Launches::of(body);
        assert!(launches.is_proved(safe, 0) && !launches.is_proved(unsafe_, 0));
        // A proof for any grid must not rest on the one that it was made for.
        (0..60).for_each(|step| drop(launches.plan(100 + step, 0)));
        assert!(launches.analyses < 20);
        assert!(!launches.is_proved(if safe < unsafe_ { 195 } else { 1 }, 0));
    }
}

#[test]
fn a_value_that_keeps_changing_is_taken_as_unknown() {
    let mut launches = Launches::of(SHIFTED);
    (64..5000).for_each(|n| drop(launches.plan(1, n)));
    assert!(launches.analyses < 20, "{}", launches.analyses);
    assert!(launches.is_proved(1, 64) && !launches.is_proved(1, 1));
}

#[test]
fn a_steady_value_is_still_used_beside_one_that_keeps_changing() {
    let body = "mov.u32 %j, %nctaid.x; setp.lt.u32 %p1, %t, %j; @%p1 st.shared.u32 [%own], 1;
                add.u32 %i, %t, %n; READ %i;";
    let mut launches = Launches::of(body);
    assert!((1..5000).all(|blocks| launches.is_proved(blocks, 64)));
    assert!(launches.analyses < 20, "{}", launches.analyses);
    assert!(!launches.is_proved(77, 1));
}
