//! Symbolic arithmetic answers to the exact operations.

use super::*;
use crate::prove::domain::Relation;

fn any_operation(random: &mut fastrand::Rng) -> Operation {
    let signed = random.bool();
    let names = ["eq", "ne", "lt", "le", "gt", "ge"];
    let relation = Relation::from_name(names[random.usize(..6)], signed).unwrap();
    let all = [
        Operation::Add,
        Operation::Subtract,
        Operation::Multiply,
        Operation::MultiplyHigh { signed },
        Operation::Divide { signed },
        Operation::Remainder { signed },
        Operation::Min { signed },
        Operation::Max { signed },
        Operation::And,
        Operation::Or,
        Operation::Xor,
        Operation::ShiftLeft,
        Operation::ShiftRight { signed },
        Operation::Compare(relation),
    ];
    all[random.usize(..all.len())]
}

fn any_number(random: &mut fastrand::Rng) -> u64 {
    let numbers = [
        random.u32(..9),
        random.u32(..200),
        random.u32(..),
        random.u32(..40).wrapping_neg(),
        (1 << 31) - random.u32(..3),
        0xaaaa_aaab,
    ];
    numbers[random.usize(..numbers.len())].into()
}

/// Runs random operations on two symbols whose values the test knows, and answers each question
/// truly. Every result must be congruent to the exact one, and every bound must hold.
#[test]
fn results_and_bounds_hold_for_the_real_values() {
    let mut checked = 0;
    for seed in 0..1500 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (mut sums, mut known) = (Sums::default(), Knowledge::default());
        let mut evaluator = Evaluator {
            sums: &mut sums,
            known: &mut known,
            at: (0, 0),
            is_exact: true,
            follows_quotients: true,
        };
        let (mut real, mut registers) = (FxHashMap::default(), Vec::new());
        for _ in 0..2 {
            let (number, slack) = (any_number(random), 1 << random.u32(..33));
            let around = Interval::new(signed(number, 32) - slack, signed(number, 32) + slack);
            let value = evaluator.fresh(32, around.meet(Interval::of_width(32)));
            real.insert(
                Symbol(evaluator.sums.symbols),
                Linear::number(signed(number, 32)),
            );
            registers.push((value, number));
        }
        'operations: for _ in 0..10 {
            let (operation, number) = (any_operation(random), any_number(random));
            let a = registers[random.usize(..registers.len())];
            let b = match random.u32(..3) {
                0 => registers[random.usize(..registers.len())],
                _ => (Value::of(number), number),
            };
            let Some(exact) = operation.exact(32, [a.1, b.1, 0]) else {
                continue;
            };
            let value = loop {
                let result = evaluator.apply(operation, &[(a.0, 32), (b.0, 32)]);
                let of = |sum: &Linear, real: &FxHashMap<_, _>| {
                    sum.substitute(|symbol| real.get(&symbol)).unwrap().constant
                };
                for memo in &evaluator.known.memos {
                    let number = match memo.function {
                        Function::Quotient(divisor) => {
                            let dividend = evaluator.sums.linear(memo.arguments[0].0, 64).unwrap();
                            of(&dividend, &real).div_euclid(divisor)
                        }
                        _ => signed(exact, operation.result_bits(32)),
                    };
                    let symbol = evaluator.sums.symbols_of(memo.result).next().unwrap();
                    real.entry(symbol).or_insert(Linear::number(number));
                }
                let Question(sum) = match result {
                    Ok(value) => match evaluator.sums.linear(value, operation.result_bits(32)) {
                        Some(sum) => {
                            let number = of(&sum, &real);
                            assert_eq!(
                                number as u64 & ones(operation.result_bits(32)),
                                exact,
                                "seed {seed}"
                            );
                            let bounds = evaluator.known.facts.bounds(&sum);
                            assert!(
                                bounds.contains(Interval::new(number, number)),
                                "seed {seed}"
                            );
                            break value;
                        }
                        None => continue 'operations,
                    },
                    Err(question) => question,
                };
                let (low, high) = if of(&sum, &real) >= 0 {
                    (Some(0), None)
                } else {
                    (None, Some(-1))
                };
                assert!(
                    evaluator.known.facts.assume(&sum, Interval { low, high }),
                    "seed {seed}"
                );
            };
            checked += 1;
            registers.push((value, exact));
        }
    }
    assert!(checked > 10_000, "{checked}");
}

#[test]
fn no_sum_has_a_factor_that_cannot_be_negated() {
    let sum = Linear::symbol(Symbol(1)).times(-1 << 126).unwrap();
    assert!(sum.normalised().is_some() && sum.times(2).is_none());
}
