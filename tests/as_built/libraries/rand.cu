// `rand save FILE` keeps what NVIDIA's host generators give, and needs no GPU.
// `rand compare FILE` holds the generators of the host and of the card to that, and tries the rest.
#include "common.h"
#include <curand.h>
#include <curand_kernel.h>
#include <string>

using std::vector;
FILE *file;
bool is_saving, is_on_host = true;

curandGenerator_t create(curandRngType_t type) {
  curandGenerator_t generator;
  OK((is_on_host ? curandCreateGeneratorHost : curandCreateGenerator)(&generator, type));
  return generator;
}

template <class T, class... More>
vector<T> draw(curandStatus_t (*function)(curandGenerator_t, T *, size_t, More...), curandGenerator_t generator, size_t count, More... more) {
  vector<T> values(count);
  T *output = is_on_host ? values.data() : put(values);
  OK(function(generator, output, count, more...));
  return is_on_host ? values : get(output, count);
}

template <class T> bool agrees(const vector<T> &values, double tolerance = 0) {
  vector<T> saved(values.size());
  if (is_saving) return fwrite(values.data(), sizeof(T), values.size(), file) == values.size();
  EXPECT(fread(saved.data(), sizeof(T), saved.size(), file) == saved.size());
  for (size_t i = 0; i < values.size(); i++)
    if (values[i] != saved[i] && !(fabs(double(values[i]) - saved[i]) < tolerance * (1 + fabs(double(saved[i])))))
      return printf("element %zu is %.17g, not %.17g\n", i, double(values[i]), double(saved[i])), false;
  return true;
}

// Each call goes on where the last one ended.
void distributions(curandGenerator_t generator, size_t count) {
  EXPECT(agrees(draw(curandGenerateUniform, generator, count)));
  EXPECT(agrees(draw(curandGenerateUniformDouble, generator, count)));
  EXPECT(agrees(draw(curandGenerateNormal, generator, count, 1.f, 2.f), 2e-5));
  EXPECT(agrees(draw(curandGenerateNormalDouble, generator, count, 1., 2.), 1e-11));
  EXPECT(agrees(draw(curandGenerateLogNormal, generator, count, .5f, .25f), 2e-5));
  EXPECT(agrees(draw(curandGenerateLogNormalDouble, generator, count, .5, .25), 1e-11));
  OK(curandDestroyGenerator(generator));
}

void sequences() {
  for (auto type : {CURAND_RNG_PSEUDO_XORWOW, CURAND_RNG_PSEUDO_MRG32K3A, CURAND_RNG_PSEUDO_PHILOX4_32_10}) {
    auto generator = create(type);
    EXPECT(agrees(draw(curandGenerate, generator, 270001)));
    OK(curandSetPseudoRandomGeneratorSeed(generator, 0x123456789abcdef));
    OK(curandSetGeneratorOrdering(generator, CURAND_ORDERING_PSEUDO_LEGACY));
    EXPECT(agrees(draw(curandGenerate, generator, 9000)));
    OK(curandSetGeneratorOffset(generator, 5000000004));
    distributions(generator, 50000);
  }
  for (auto type : {CURAND_RNG_QUASI_SOBOL32, CURAND_RNG_QUASI_SOBOL64}) {
    auto generator = create(type);
    OK(curandSetQuasiRandomGeneratorDimensions(generator, 256) || curandSetGeneratorOffset(generator, 123456789));
    if (type == CURAND_RNG_QUASI_SOBOL32) EXPECT(agrees(draw(curandGenerate, generator, 2560)));
    else EXPECT(agrees(draw(curandGenerateLongLong, generator, 2560)));
    distributions(generator, 2560);
  }
}

template <class T> bool has_moments(const vector<T> &values, double mean, double variance) {
  double sum = 0, squares = 0, count = values.size();
  for (double x : values) sum += x, squares += (x - mean) * (x - mean);
  return fabs(sum / count - mean) < 5 * sqrt(variance / count) && fabs(squares / count / variance - 1) < 0.1;
}

// The generators and the distribution whose numbers are not NVIDIA's.
void statistics() {
  for (auto type : {CURAND_RNG_PSEUDO_DEFAULT, CURAND_RNG_PSEUDO_MT19937, CURAND_RNG_PSEUDO_MTGP32,
                    CURAND_RNG_QUASI_SCRAMBLED_SOBOL32, CURAND_RNG_QUASI_SCRAMBLED_SOBOL64}) {
    auto generator = create(type);
    EXPECT(has_moments(draw(curandGenerateUniform, generator, 20000), .5, 1. / 12));
    EXPECT(has_moments(draw(curandGenerateNormalDouble, generator, 20000, 3., 2.), 3, 4));
    for (double mean : {0.5, 40., 400000.}) EXPECT(has_moments(draw(curandGeneratePoisson, generator, 20000, mean), mean, mean));
  }
}

template <class State> __global__ void from_subsequences(unsigned *output) {
  State state;
  curand_init(7, threadIdx.x, 0, &state);
  output[threadIdx.x] = curand(&state);
}

__global__ void from_directions(unsigned *directions, unsigned *output) {
  curandStateSobol32_t state;
  curand_init(directions + 32 * threadIdx.x, 99, &state);
  output[threadIdx.x] = curand(&state);
}

// As documented, the host API lays out the subsequences that kernels get from the device API.
template <class State> void device_api(curandRngType_t type, int run) {
  auto generator = create(type);
  OK(curandSetPseudoRandomGeneratorSeed(generator, 7));
  auto wanted = draw(curandGenerate, generator, 32 * run);
  unsigned *output = put(vector<unsigned>(32));
  from_subsequences<State><<<1, 32>>>(output);
  auto got = get(output, 32);
  for (int i = 0; i < 32; i++) EXPECT(got[i] == wanted[i * run]);
}

void tables() {
  curandDirectionVectors32_t *directions;
  OK(curandGetDirectionVectors32(&directions, CURAND_DIRECTION_VECTORS_32_JOEKUO6));
  unsigned *output = put(vector<unsigned>(300));
  from_directions<<<1, 300>>>(put(vector<unsigned>(directions[0], directions[300])), output);
  auto generator = create(CURAND_RNG_QUASI_SOBOL32);
  OK(curandSetQuasiRandomGeneratorDimensions(generator, 300) || curandSetGeneratorOffset(generator, 99));
  EXPECT(get(output, 300) == draw(curandGenerate, generator, 300));
  EXPECT(curandGenerate(generator, output, 299) == CURAND_STATUS_LENGTH_NOT_MULTIPLE);
  EXPECT(curandSetPseudoRandomGeneratorSeed(generator, 1) == CURAND_STATUS_TYPE_ERROR);
}

// Each launch of a graph takes the next numbers.
void graphs() {
  auto generator = create(CURAND_RNG_PSEUDO_DEFAULT);
  auto wanted = draw(curandGenerateUniform, create(CURAND_RNG_PSEUDO_DEFAULT), 2);
  float *x = put(vector<float>(1));
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamCreate(&stream) || curandSetStream(generator, stream) || curandGenerateSeeds(generator));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) || curandGenerateUniform(generator, x, 1));
  twice<<<1, 1, 0, stream>>>(x);
  OK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&executable, graph));
  for (float next : wanted) EXPECT(!cudaGraphLaunch(executable, stream) && get(x, 1)[0] == 2 * next);
  EXPECT(curandGenerateNormal(generator, x, 1, 0, 1) == CURAND_STATUS_LENGTH_NOT_MULTIPLE);
}

int main(int, char **arguments) {
  is_saving = arguments[1] == std::string("save");
  EXPECT(file = fopen(arguments[2], is_saving ? "w" : "r"));
  sequences();
  if (is_saving) return fclose(file);
  rewind(file), is_on_host = false;
  sequences(), statistics(), tables(), graphs();
  device_api<curandStateXORWOW_t>(CURAND_RNG_PSEUDO_XORWOW, 1);
  device_api<curandStateMRG32k3a_t>(CURAND_RNG_PSEUDO_MRG32K3A, 1);
  device_api<curandStatePhilox4_32_10_t>(CURAND_RNG_PSEUDO_PHILOX4_32_10, 4);
  puts("ok");
}
