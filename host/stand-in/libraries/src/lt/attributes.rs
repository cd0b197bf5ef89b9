//! The kinds of descriptor, and the attributes of each.

use super::descriptor::{Attribute, Descriptor};
use crate::constants::*;

/// For the type of a bias or an auxiliary output: it follows from that of the result.
pub const NO_TYPE: i64 = -1;

/// `cublasLtMatrixLayout_t`.
#[derive(Clone, Copy)]
pub enum Layout {}

impl Descriptor for Layout {
    const NAME: &str = "layout";
    const ROOM: usize = 64;
    const ATTRIBUTES: &[Attribute] = &[
        (CUBLASLT_MATRIX_LAYOUT_TYPE, 4, 0),
        (CUBLASLT_MATRIX_LAYOUT_ORDER, 4, 0),
        (CUBLASLT_MATRIX_LAYOUT_ROWS, 8, 0),
        (CUBLASLT_MATRIX_LAYOUT_COLS, 8, 0),
        (CUBLASLT_MATRIX_LAYOUT_LD, 8, 0),
        (CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 4, 1),
        (CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 8, 0),
        (CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET, 8, 0),
        (CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, 4, 0),
    ];
}

/// `cublasLtMatmulDesc_t`.
#[derive(Clone, Copy)]
pub enum Operation {}

impl Descriptor for Operation {
    const NAME: &str = "matmul descriptor";
    const ROOM: usize = 256;
    const ATTRIBUTES: &[Attribute] = &[
        (CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, 4, 0),
        (CUBLASLT_MATMUL_DESC_SCALE_TYPE, 4, 0),
        (CUBLASLT_MATMUL_DESC_POINTER_MODE, 4, 0),
        (CUBLASLT_MATMUL_DESC_TRANSA, 4, 0),
        (CUBLASLT_MATMUL_DESC_TRANSB, 4, 0),
        (CUBLASLT_MATMUL_DESC_TRANSC, 4, 0),
        (CUBLASLT_MATMUL_DESC_FILL_MODE, 4, CUBLAS_FILL_MODE_FULL as i64),
        (CUBLASLT_MATMUL_DESC_EPILOGUE, 4, CUBLASLT_EPILOGUE_DEFAULT as i64),
        (CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, 8, 0),
        (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, 8, 0),
        (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE, 8, 0),
        (CUBLASLT_MATMUL_DESC_ALPHA_VECTOR_BATCH_STRIDE, 8, 0),
        (CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, 4, 0),
        (CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_C_SCALE_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE, 4, NO_TYPE),
        (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1, 0),
        (CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, 4, NO_TYPE),
        (CUBLASLT_MATMUL_DESC_A_SCALE_MODE, 4, 0),
        (CUBLASLT_MATMUL_DESC_B_SCALE_MODE, 4, 0),
        (CUBLASLT_MATMUL_DESC_C_SCALE_MODE, 4, 0),
        (CUBLASLT_MATMUL_DESC_D_SCALE_MODE, 4, 0),
    ];
}

/// `cublasLtMatmulPreference_t`.
#[derive(Clone, Copy)]
pub enum Preference {}

impl Descriptor for Preference {
    const NAME: &str = "preference";
    const ROOM: usize = 64;
    const ATTRIBUTES: &[Attribute] = &[
        (CUBLASLT_MATMUL_PREF_SEARCH_MODE, 4, 0),
        (CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8, 0),
        (CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4, 7),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 4, 256),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 4, 256),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 4, 256),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 4, 256),
        (CUBLASLT_MATMUL_PREF_MAX_WAVES_COUNT, 4, 0),
        (CUBLASLT_MATMUL_PREF_IMPL_MASK, 8, -1),
    ];
}

/// `cublasLtMatmulAlgo_t`.
#[derive(Clone, Copy)]
pub enum Algorithm {}

impl Descriptor for Algorithm {
    const NAME: &str = "configuration";
    const ROOM: usize = 64;
    const ATTRIBUTES: &[Attribute] = &[
        (CUBLASLT_ALGO_CONFIG_ID, 4, 0),
        (CUBLASLT_ALGO_CONFIG_TILE_ID, 4, 0),
        (CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4, 1),
        (CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 4, 0),
        (CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4, 0),
        (CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4, 0),
        (CUBLASLT_ALGO_CONFIG_STAGES_ID, 4, 0),
        (CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 2, 0),
        (CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2, 0),
    ];
}
