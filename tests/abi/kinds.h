// What each of grace-cuda's types can stand for in the toolkit's headers.

// With this, cuda.h declares every version of a function under its exported name.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <driver_types.h>
#include <texture_types.h>

#include <cstddef>
#include <type_traits>

// Only the profiler's package has the header of these two, so their rows are not really checked.
CUresult cuProfilerStart(), cuProfilerStop();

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
};

// An array in Rust is an array of the same size, or the first of a run of fields.
template <class Item, size_t bytes> struct Array {
    template <class T> static constexpr bool fits = std::is_array_v<T> ? sizeof(T) == bytes : Item::template fits<T>;
};
}
