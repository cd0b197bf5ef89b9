//! What follows a product: a bias, an activation or its gradient, and scaling.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::ffi::c_int;

use grace_stand_in_api::library::CardMemory;

use super::attributes::{NO_TYPE, Operation};
use super::descriptor::Values;
use crate::arguments::{Factor, Pointer};
use crate::constants::*;
use crate::dense::Dense;
use crate::error::{Error, Result};
use crate::matrix::{Batch, Spacing, View};
use crate::number::{Kind, Number};

/// What is done with the bias vector.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bias {
    Unused,
    Added,
    /// It gets the sums of the result's rows.
    GradientOfResult,
    /// It gets the sums of the rows of A.
    GradientOfA,
    /// It gets the sums of the columns of B.
    GradientOfB,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activation {
    Identity,
    Relu,
    Gelu,
    ReluGradient,
    GeluGradient,
}

pub struct Epilogue {
    role: Bias,
    bias: Option<Batch>,
    activation: Activation,
    /// What an activation leaves for its gradient: GELU its input, and ReLU a bit for each element.
    auxiliary: Option<Batch>,
    auxiliary_scaling: Scaling,
}

impl Epilogue {
    pub fn new(operation: &Values<Operation>, c_kind: Kind, d: View) -> Result<Self> {
        use {Activation::*, Bias::*};
        let (role, activation, has_auxiliary) = match operation.code(CUBLASLT_MATMUL_DESC_EPILOGUE) {
            CUBLASLT_EPILOGUE_DEFAULT => (Unused, Identity, false),
            CUBLASLT_EPILOGUE_BIAS => (Added, Identity, false),
            CUBLASLT_EPILOGUE_RELU => (Unused, Relu, false),
            CUBLASLT_EPILOGUE_RELU_AUX => (Unused, Relu, true),
            CUBLASLT_EPILOGUE_RELU_BIAS => (Added, Relu, false),
            CUBLASLT_EPILOGUE_RELU_AUX_BIAS => (Added, Relu, true),
            CUBLASLT_EPILOGUE_DRELU => (Unused, ReluGradient, true),
            CUBLASLT_EPILOGUE_DRELU_BGRAD => (GradientOfResult, ReluGradient, true),
            CUBLASLT_EPILOGUE_GELU => (Unused, Gelu, false),
            CUBLASLT_EPILOGUE_GELU_AUX => (Unused, Gelu, true),
            CUBLASLT_EPILOGUE_GELU_BIAS => (Added, Gelu, false),
            CUBLASLT_EPILOGUE_GELU_AUX_BIAS => (Added, Gelu, true),
            CUBLASLT_EPILOGUE_DGELU => (Unused, GeluGradient, true),
            CUBLASLT_EPILOGUE_DGELU_BGRAD => (GradientOfResult, GeluGradient, true),
            CUBLASLT_EPILOGUE_BGRADA => (GradientOfA, Identity, false),
            CUBLASLT_EPILOGUE_BGRADB => (GradientOfB, Identity, false),
            _ => return Err(Error::Invalid),
        };
        let pointer = |address, kind, default| {
            let kind = match operation.get(kind) {
                NO_TYPE => default,
                code => Kind::of(code as c_int)?,
            };
            Ok::<_, Error>(Pointer { address: operation.get(address).cast_unsigned(), kind })
        };
        let batch = |view, stride| Batch { view, spacing: Spacing::Strided(stride) };
        let (rows, columns) = (d.rows as i64, d.columns as i64);

        let bias = || {
            let default = match d.start.kind {
                kind if kind.is_fp8() => c_kind,
                Kind::I8 => Kind::F32,
                kind => kind,
            };
            let start = pointer(CUBLASLT_MATMUL_DESC_BIAS_POINTER, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, default)?;
            let view = View::vector(start, if role == GradientOfB { columns } else { rows }, 1)?;
            Ok::<_, Error>(batch(view, operation.get(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE)))
        };
        let auxiliary = || {
            let start = pointer(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE, d.start.kind)?;
            let leading = operation.get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD);
            let stride = operation.get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE);
            if matches!(activation, Gelu | GeluGradient) {
                return Ok(batch(View::matrix(start, rows, columns, leading)?, stride));
            }
            // The distances are in bits.
            Error::Invalid.unless(leading % 128 == 0 && stride % 128 == 0)?;
            let view = View::matrix(start.of(Kind::U8), d.rows.div_ceil(8) as i64, columns, leading / 8)?;
            Ok::<_, Error>(batch(view, stride / 8))
        };
        let ids = [CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER];
        Ok(Self {
            role,
            bias: (role != Unused).then(bias).transpose()?,
            activation,
            auxiliary: has_auxiliary.then(auxiliary).transpose()?,
            auxiliary_scaling: Scaling::new(operation, ids),
        })
    }

    pub fn operands(&self, count: usize) -> Vec<View> {
        let batches = self.bias.iter().chain(&self.auxiliary);
        batches.flat_map(|batch| batch.ends(count)).collect()
    }

    /// Turns the `sum` for one matrix of the batch into its result.
    pub fn apply(&self, mut sum: Dense, [a, b]: [Dense; 2], index: usize, memory: &CardMemory) -> Result<Dense> {
        let bias = self.bias.map(|bias| bias.at(index, memory)).transpose()?;
        if let (Bias::Added, Some(bias)) = (self.role, bias) {
            let bias = bias.load(memory)?;
            sum = sum.map(|i, _, x| x + bias.get(i, 0));
        }
        let result = self.activate(sum, index, memory)?;
        let sums = match self.role {
            Bias::Unused | Bias::Added => return Ok(result),
            Bias::GradientOfResult => result.row_sums()?,
            Bias::GradientOfA => a.row_sums()?,
            Bias::GradientOfB => b.transposed().row_sums()?,
        };
        bias.ok_or(Error::Internal)?.store(memory, &sums)?;
        Ok(result)
    }

    fn activate(&self, x: Dense, index: usize, memory: &CardMemory) -> Result<Dense> {
        let auxiliary = self.auxiliary.map(|batch| batch.at(index, memory)).transpose()?;
        let saved = || auxiliary.ok_or(Error::Internal)?.load(memory);
        Ok(match self.activation {
            Activation::Identity => x,
            Activation::Relu => {
                if let Some(view) = auxiliary {
                    let mask = Dense::zeros(view.rows, view.columns)?.map(|byte, j, _| {
                        let rows = (8 * byte..x.rows).take(8).filter(|&i| x.get(i, j).re > 0.0);
                        Number::real(rows.map(|i| 1_u8 << (i % 8)).sum::<u8>().into())
                    });
                    view.store(memory, &mask)?;
                }
                x.map(|_, _, x| if x.re < 0.0 { Number::ZERO } else { x })
            }
            Activation::Gelu => {
                if let Some(view) = auxiliary {
                    self.auxiliary_scaling.store(view, x.clone(), index, memory)?;
                }
                x.map(|_, _, x| Number::real(gelu(x.re).0))
            }
            Activation::ReluGradient => {
                let mask = saved()?;
                let is_set = |i: usize, j| mask.get(i / 8, j).re as u8 >> (i % 8) & 1 == 1;
                x.map(|i, j, x| if is_set(i, j) { x } else { Number::ZERO })
            }
            Activation::GeluGradient => {
                let input = saved()?;
                x.map(|i, j, x| x * Number::real(gelu(input.get(i, j).re).1))
            }
        })
    }
}

/// The value and the slope of GELU's approximation by `tanh`, which cuBLASLt documents.
fn gelu(x: f64) -> (f64, f64) {
    const SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    const CUBIC: f64 = 0.044715;
    let tanh = (SCALE * (x + CUBIC * x * x * x)).tanh();
    let inner_slope = SCALE * (1.0 + 3.0 * CUBIC * x * x);
    (0.5 * x * (1.0 + tanh), 0.5 * (1.0 + tanh + x * (1.0 - tanh * tanh) * inner_slope))
}

/// The `float` on the card that an attribute points to, unless it is null.
fn float(operation: &Values<Operation>, id: c_int) -> Option<View> {
    let address = operation.get(id).cast_unsigned();
    (address != 0).then(|| View::element(Pointer { address, kind: Kind::F32 }))
}

/// The scale that an attribute points to, or 1.
pub fn scale(operation: &Values<Operation>, id: c_int) -> Factor {
    float(operation, id).map_or(Factor::Known(Number::real(1.0)), Factor::OnCard)
}

/// How an output is fitted to a type of 8 bits.
pub struct Scaling {
    scale: Factor,
    /// Where its largest absolute value goes, as it was before scaling.
    largest: Option<View>,
}

impl Scaling {
    pub fn new(operation: &Values<Operation>, [scale_id, largest_id]: [c_int; 2]) -> Self {
        Self { scale: scale(operation, scale_id), largest: float(operation, largest_id) }
    }

    /// Stores the matrix of this index in a batch.
    pub fn store(&self, view: View, mut output: Dense, index: usize, memory: &CardMemory) -> Result {
        if let Some(place) = self.largest {
            let so_far = if index == 0 { 0.0 } else { place.load(memory)?.get(0, 0).re };
            let largest = output.elements().map(Number::magnitude).fold(so_far, f64::max);
            place.store(memory, &Dense::scalar(Number::real(largest))?)?;
        }
        if view.start.kind.is_fp8() {
            let scale = self.scale.get(memory)?;
            output = output.map(|_, _, x| scale * x);
        }
        view.store(memory, &output)
    }
}
