//! The control-flow graph: its dumps, and its algorithms against their definitions.

use grace_ir::flow::{Dump, Graph, Liveness, Nested, Node};
use grace_ptx::Function;
use insta::assert_snapshot;

fn function(body: &str) -> Function {
    let text = format!(
        ".version 8.0 .target sm_80 .address_size 64
         .entry k() {{ .reg .b32 %t, %i, %j, %x; .reg .pred %p, %q; mov.u32 %t, %tid.x; {body} }}"
    );
    grace_ptx::parse(&text).unwrap().functions.remove(0)
}

const ASSERTION: &str = "setp.lt.u32 %p, %t, 64; @%p bra holds; trap; holds: bar.sync 0; ret;";

#[test]
fn dumps() {
    for (name, body) in [
        (
            "diamond",
            "setp.eq.u32 %p, %t, 0; @%p bra other; mov.u32 %x, 1; bra join;
             other: @%p mov.u32 %x, 2; join: st.shared.u32 [%t], %x; ret;",
        ),
        (
            "nested_loops",
            "mov.u32 %i, 0; outer: mov.u32 %j, 0;
             inner: add.u32 %j, %j, 1; setp.lt.u32 %p, %j, %t; @%p bra inner;
             setp.eq.u32 %q, %j, 9; @%q exit;
             add.u32 %i, %i, 1; setp.lt.u32 %p, %i, 4; @%p bra outer; ret;",
        ),
        (
            "loop_with_two_entries",
            "cases: .branchtargets first, second, done; brx.idx %t, cases;
             done: ret; first: mov.u32 %x, 1; second: setp.eq.u32 %p, %x, 0; @%p bra first; bra done;",
        ),
        ("assertion", ASSERTION),
    ] {
        assert_snapshot!(name, Dump(&function(body)));
    }
}

#[test]
fn control_passes_a_trap_only_on_request() {
    let function = function(ASSERTION);
    let trap = 3;
    assert_eq!(Graph::new(&function).successors(trap), []);
    assert_eq!(Graph::passing_traps(&function).successors(trap), [trap + 1]);
}

/// Small graphs of every shape, in which no edge leaves the last node.
fn graphs() -> impl Iterator<Item = (Graph, fastrand::Rng)> {
    (0..500).map(|seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let end = random.u32(1..12);
        let successors = |node: Node| match random.u32(0..6) {
            _ if node == end => Vec::new(),
            count @ 0..=3 => (0..count).map(|_| random.u32(0..=end)).collect(),
            _ => vec![node + 1],
        };
        (Graph::from_successors((0..=end).map(successors)), random)
    })
}

#[test]
fn the_immediate_post_dominator_is_the_first_node_on_every_path_to_the_end() {
    for (graph, _) in graphs() {
        let end = graph.end();
        let may_end = graph.before([end]);
        let post_dominates = |other: Node, node: Node| {
            let avoiding = graph.filter(|_, to| to != other);
            other != node && !avoiding.after([node])[end as usize]
        };
        for (node, found) in graph.nodes().zip(graph.post_dominators()) {
            if node == end || !may_end[node as usize] {
                assert_eq!(found, end, "{graph:?}");
                continue;
            }
            assert!(post_dominates(found, node), "{graph:?}");
            let mut others = graph
                .nodes()
                .filter(|&n| n != found && post_dominates(n, node));
            assert!(
                others.all(|other| post_dominates(other, found)),
                "{graph:?}"
            );
        }
    }
}

#[test]
fn in_loop_order_an_edge_goes_back_only_to_the_head_of_an_open_loop() {
    for (graph, _) in graphs() {
        let (mut placed, mut open) = (vec![false; graph.nodes().len()], Vec::new());
        let is_on_cycle = graph.cycles();
        for item in graph.loop_order(0) {
            let node = match item {
                Nested::Node(node) => node,
                Nested::Head(node) => *open.push_mut(node),
                Nested::End(head) => {
                    assert_eq!(open.pop(), Some(head), "{graph:?}");
                    continue;
                }
            };
            assert!(!std::mem::replace(&mut placed[node as usize], true));
            assert_eq!(is_on_cycle[node as usize], !open.is_empty(), "{graph:?}");
            let is_allowed = |to: &Node| !placed[*to as usize] || open.contains(to);
            assert!(graph.successors(node).iter().all(is_allowed), "{graph:?}");
        }
        assert_eq!((placed, open), (graph.after([0]), Vec::new()));
    }
}

#[test]
fn a_register_is_live_where_a_path_leads_to_a_read_before_any_write() {
    for (graph, mut random) in graphs() {
        let mut liveness = Liveness::new(3);
        // For each node and register: nothing, a read, a write, or both in either order.
        let forms = ["", "", "r", "w", "rw", "wr"];
        let uses = graph
            .nodes()
            .map(|_| [(); 3].map(|()| forms[random.usize(..forms.len())]));
        let uses: Vec<_> = uses.collect();
        for (node, uses) in graph.nodes().zip(&uses) {
            for (register, form) in uses.iter().enumerate() {
                form.chars().for_each(|access| match access {
                    'r' => liveness.read(node, register),
                    _ => liveness.write(node, register),
                });
            }
        }
        for (register, mut live) in liveness.solve(&graph) {
            let form = |node: Node| uses[node as usize][register];
            let keeping = graph.filter(|from, _| !form(from).contains('w'));
            let is_live = keeping.before(graph.nodes().filter(|&n| form(n).starts_with('r')));
            live.sort_unstable();
            let expected = graph.nodes().filter(|&node| is_live[node as usize]);
            assert_eq!(live, Vec::from_iter(expected), "{graph:?}");
        }
    }
}
