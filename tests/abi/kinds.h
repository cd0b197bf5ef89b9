// What each of grace-cuda's types can stand for in the toolkit's headers.

// With this, cuda.h declares every version of a function under its exported name.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <texture_types.h>

#include <cstddef>
#include <tuple>
#include <type_traits>

// Only the profiler's package has the header of these two, so their rows are not really checked.
CUresult cuProfilerStart(), cuProfilerStop();
cudaError_t cudaProfilerStart(), cudaProfilerStop();

template <class... Any> struct OneOf {
    template <class T> static constexpr bool fits = (std::is_same_v<T, Any> || ...);
};

namespace rust {
struct c_int {
    template <class T> static constexpr bool fits = std::is_same_v<T, int> || std::is_enum_v<T>;
};
using c_char = OneOf<char>;
using c_uint = OneOf<unsigned>;
using u8 = OneOf<unsigned char, void>;
using u16 = OneOf<unsigned short>;
using u32 = OneOf<unsigned>;
using u64 = OneOf<cuuint64_t, unsigned long long>;
using usize = OneOf<size_t>;
using f32 = OneOf<float>;

template <class Item> struct In {
    template <class T>
    static constexpr bool fits =
        std::is_pointer_v<T> && Item::template fits<std::remove_const_t<std::remove_pointer_t<T>>>;
};
template <class Item> struct Out {
    template <class T>
    static constexpr bool fits = In<Item>::template fits<T> && !std::is_const_v<std::remove_pointer_t<T>>;
};
template <class Item> using InArray = In<Item>;
template <class Item> using OutArray = Out<Item>;
struct Opaque {
    template <class T> static constexpr bool fits = std::is_pointer_v<T>;
};
using Text = OneOf<const char *>;
using Pointers = OneOf<void **>;
using Extra = OneOf<void **>;
using HostFunction = OneOf<void (*)(void *)>;
using StreamCallback = OneOf<void (*)(CUstream, CUresult, void *)>;
using SharedForBlock = OneOf<size_t (*)(int)>;

template <class... Kinds> struct Function {
    template <class... T> static constexpr bool fits(CUresult (*)(T...)) {
        if constexpr (sizeof...(T) != sizeof...(Kinds)) return false;
        else return (Kinds::template fits<T> && ...);
    }
    // Whether these are the first parameters of one of the runtime's functions.
    template <class... T> static constexpr bool starts(cudaError_t (*)(T...)) {
        if constexpr (sizeof...(T) < sizeof...(Kinds)) return false;
        else return first_fit<std::tuple<T...>>(std::index_sequence_for<Kinds...>{});
    }
    template <class Tuple, size_t... index> static constexpr bool first_fit(std::index_sequence<index...>) {
        return (Kinds::template fits<std::tuple_element_t<index, Tuple>> && ...);
    }
};

// An array in Rust is an array of the same size, or the first of a run of fields.
template <class Item, size_t bytes> struct Array {
    template <class T> static constexpr bool fits = std::is_array_v<T> ? sizeof(T) == bytes : Item::template fits<T>;
};
using NodeUnion = Array<u64, 8 * 29>;
template <size_t bytes> struct Bytes {
    template <class T> static constexpr bool fits = sizeof(T) == bytes;
};

// Where the runtime has another type than the driver. Its structures are in runtime.rs.
namespace runtime {
using DeviceAddress = OneOf<void *, const void *>;
using HostAddress = OneOf<void *, const void *>;
using u64 = OneOf<unsigned long long, void *, const void *>;
using FunctionHandle = OneOf<cudaFunction_t, void *>;
using ConditionHandle = OneOf<cudaGraphConditionalHandle>;
using ArrayHandle = OneOf<cudaArray_t, cudaArray_const_t>;
using MipmapHandle = OneOf<cudaMipmappedArray_t, cudaMipmappedArray_const_t>;
using StreamCallback = OneOf<cudaStreamCallback_t>;
}
}
