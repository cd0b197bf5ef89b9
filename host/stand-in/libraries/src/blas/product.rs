//! `C = alpha A B + beta C`, which matrix and vector products all come down to.

use grace_stand_in_api::library::CardMemory;

use super::context::Context;
use crate::arguments::{Factor, Parameter};
use crate::dense::Dense;
use crate::error::{Result, size};
use crate::matrix::{Batch, View};
use crate::number::Number;
use crate::work;

/// Queues `count` products.
pub fn give(
    context: Context, alpha: Parameter, [a, b, c]: [Batch; 3], beta: Parameter, count: i64,
) -> Result {
    let count = size(count)?;
    if count == 0 || c.view.is_empty() {
        return Ok(());
    }
    give_with(context, context.factor(alpha)?, [a, b, c], context.factor(beta)?, count)
}

pub fn give_with(
    context: Context, alpha: Factor, [a, b, c]: [Batch; 3], beta: Factor, count: usize,
) -> Result {
    let inputs = alpha.reads(&[a.ends(count), b.ends(count)].concat());
    let operands = [inputs, beta.reads(&[]), c.ends(count)].concat();
    let work = move |memory: &CardMemory| {
        let (alpha, beta) = (alpha.get(memory)?, beta.get(memory)?);
        (0..count).try_for_each(|index| {
            let c = c.at(index, memory)?;
            c.checked(memory)?;
            let product = match alpha == Number::ZERO {
                true => Dense::zeros(c.rows, c.columns)?,
                false => (a.at(index, memory)?.load(memory)?).times(&b.at(index, memory)?.load(memory)?)?,
            };
            c.store(memory, &combine(alpha, product, beta, c, memory)?)
        })
    };
    work::give(context.stream, operands, Box::new(work))
}

/// `alpha x + beta y`. If beta is zero, `y` is not read, and may hold anything.
pub fn combine(alpha: Number, x: Dense, beta: Number, y: View, memory: &CardMemory) -> Result<Dense> {
    if beta == Number::ZERO {
        return Ok(x.map(|_, _, x| alpha * x));
    }
    let y = y.load(memory)?;
    Ok(x.map(|i, j, x| alpha * x + beta * y.get(i, j)))
}
