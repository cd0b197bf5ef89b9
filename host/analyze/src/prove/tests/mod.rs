//! Small kernels, each with the treatment that its sites must get.

mod barriers;
mod calls;
mod copies;
mod handover;
mod loops;
mod reports;
mod reuse;
mod values;
mod warps;

use grace_ptx::Shape;

use crate::{Generic, Plan, SurveyedKernel, Treatment, plan};

/// A kernel with 1,024 bytes in each of `s` and `other`.
///
/// Its body finds `%tid.x` in `%t`, `%ctaid.x` in `%b`, the parameter in `%n`, a word of data in
/// `%data`, the address of `s` in `%s`, and that of the thread's own word of `s` in `%own`.
/// `AT x;` puts the address of word `x` in `%at`. `READ x;` and `WRITE x;` access that word.
#[derive(Clone, Copy)]
struct Case {
    threads: u32,
    blocks: u32,
    n: u32,
    functions: &'static str,
}

const USUAL: Case = Case {
    threads: 64,
    blocks: 1000,
    n: 16,
    functions: "",
};

fn expand(statement: &str) -> String {
    let at = |index| format!("mad.lo.u32 %at, {index}, 4, %s");
    match statement.trim_start().rsplit_once(' ') {
        Some((lead, index)) if lead.ends_with("AT") => {
            format!("{}{}", &lead[..lead.len() - 2], at(index))
        }
        Some((lead, index)) if lead.ends_with("READ") => {
            format!(
                "{}{}; ld.shared.u32 %got, [%at]",
                &lead[..lead.len() - 4],
                at(index)
            )
        }
        Some((lead, index)) if lead.ends_with("WRITE") => {
            format!(
                "{}{}; st.shared.u32 [%at], %t",
                &lead[..lead.len() - 5],
                at(index)
            )
        }
        _ => statement.into(),
    }
}

impl Case {
    fn plan(self, body: &str) -> Plan {
        self.survey(body, |kernel| {
            plan(kernel, &[None, Some(&self.n.to_le_bytes())])
        })
    }

    fn survey<T>(self, body: &str, then: impl FnOnce(&SurveyedKernel<'_>) -> T) -> T {
        let body: Vec<String> = body.split(';').map(expand).collect();
        let text = format!(
            ".version 7.8\n.target sm_80\n.address_size 64
            .shared .align 16 .b8 s[1024]; .shared .align 16 .b8 other[1024]; {}
            .visible .entry k(.param .u64 input, .param .u32 n) {{
            .reg .b32 %r<9>, %t, %b, %n, %data, %s, %own, %at, %got, %i, %j;
            .reg .b64 %rd<9>, %in; .reg .pred %p<9>; .reg .b16 %h;
            mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; ld.param.u32 %n, [n];
            ld.param.u64 %in, [input]; mad.wide.u32 %rd0, %t, 4, %in; ld.global.u32 %data, [%rd0];
            mov.u32 %s, s; mad.lo.u32 %own, %t, 4, %s;
            {}
            ret; }}",
            self.functions,
            body.join(";")
        );
        let module = grace_ptx::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let shape = Shape {
            grid: [self.blocks, 1, 1],
            block: [self.threads, 1, 1],
            shared_bytes: 0,
        };
        let kernel = SurveyedKernel::survey(
            &module,
            module.find_function("k").unwrap(),
            shape,
            Generic::FromShared,
        );
        then(&kernel)
    }

    /// Checks the treatments, given as one letter for each site: `P`, `B` or `L`.
    #[track_caller]
    fn check(self, body: &str, expected: &str) {
        let plan = self.plan(body);
        let letters = plan.decisions.iter().map(|d| match d.treatment {
            Treatment::Pruned => 'P',
            Treatment::BoundsOnly => 'B',
            Treatment::Logged => 'L',
        });
        assert_eq!(letters.collect::<String>(), expected, "{plan:#?}");
    }
}

#[track_caller]
fn check(body: &str, expected: &str) {
    USUAL.check(body, expected);
}
