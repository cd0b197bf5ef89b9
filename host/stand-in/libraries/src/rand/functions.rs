//! The signatures of cuRAND's functions.

use std::ffi::c_int;

use grace_cuda::{Out, StreamHandle};

use super::generator;
use super::tables::{self, Table};
use crate::arguments::Either;
use crate::handles::Handle;

functions! { "curand", super::status;
    generator::create(generator: Out<Handle>, kind: c_int) as curandCreateGenerator;
    generator::create_on_host(generator: Out<Handle>, kind: c_int) as curandCreateGeneratorHost;
    generator::destroy(generator: Handle) as curandDestroyGenerator;
    super::version(version: Out<c_int>) as curandGetVersion;
    super::property(which: c_int, value: Out<c_int>) as curandGetProperty;
    generator::set_stream(generator: Handle, stream: StreamHandle) as curandSetStream;
    generator::set_seed(generator: Handle, seed: u64) as curandSetPseudoRandomGeneratorSeed;
    generator::set_offset(generator: Handle, offset: u64) as curandSetGeneratorOffset;
    generator::set_ordering(generator: Handle, ordering: c_int) as curandSetGeneratorOrdering;
    generator::set_dimensions(generator: Handle, dimensions: u32) as
        curandSetQuasiRandomGeneratorDimensions;
    generator::prepare(generator: Handle) as curandGenerateSeeds;

    generator::bits(generator: Handle, output: Either<T>, count: usize) as
        curandGenerate <u32>, curandGenerateLongLong <u64>;
    generator::uniform(generator: Handle, output: Either<T>, count: usize) as
        curandGenerateUniform <f32>, curandGenerateUniformDouble <f64>;
    generator::normal(generator: Handle, output: Either<T>, count: usize, mean: T, deviation: T) as
        curandGenerateNormal <f32>, curandGenerateNormalDouble <f64>;
    generator::log_normal(
        generator: Handle, output: Either<T>, count: usize, mean: T, deviation: T,
    ) as curandGenerateLogNormal <f32>, curandGenerateLogNormalDouble <f64>;
    generator::poisson(generator: Handle, output: Either<u32>, count: usize, mean: f64) as
        curandGeneratePoisson;

    tables::directions_32(vectors: Out<Table<u32>>, set: c_int) as curandGetDirectionVectors32;
    tables::directions_64(vectors: Out<Table<u64>>, set: c_int) as curandGetDirectionVectors64;
    tables::scrambles_32(constants: Out<Table<u32>>) as curandGetScrambleConstants32;
    tables::scrambles_64(constants: Out<Table<u64>>) as curandGetScrambleConstants64;
}
