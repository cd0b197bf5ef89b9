// What each type in the signatures of cuBLAS and cuRAND can stand for in their headers.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <curand.h>

namespace rust::libraries {
using namespace rust;

using i32 = OneOf<int>;
using i64 = OneOf<int64_t>;
using u64 = OneOf<uint64_t, unsigned long long>;
using c_longlong = OneOf<long long>;
using f64 = OneOf<double>;
using Half = OneOf<__half>;
using Complex = OneOf<cuComplex>;
using DoubleComplex = OneOf<cuDoubleComplex>;
using Void = OneOf<void>;
using Handle = OneOf<cublasHandle_t, cublasLtHandle_t, curandGenerator_t>;
using Layout = OneOf<cublasLtMatrixLayoutOpaque_t>;
using Operation = OneOf<cublasLtMatmulDescOpaque_t>;
using Preference = OneOf<cublasLtMatmulPreferenceOpaque_t>;
using Algorithm = OneOf<cublasLtMatmulAlgo_t>;
using Heuristic = OneOf<cublasLtMatmulHeuristicResult_t>;

template <class Item> using Address = In<Item>;
template <class Item> using Addresses = In<In<Item>>;
template <class Item> using Either = In<Item>;
template <class Item> using Described = In<Item>;
template <class Item> struct Table {
    template <class T>
    static constexpr bool fits = std::is_pointer_v<T> && Item::template fits<std::remove_extent_t<std::remove_pointer_t<T>>>;
};

template <class... Kinds> struct Function {
    template <class Status, class... T> static constexpr bool fits(Status (*)(T...)) {
        if constexpr (sizeof...(T) != sizeof...(Kinds)) return false;
        else return std::is_enum_v<Status> && (Kinds::template fits<T> && ...);
    }
};
}
