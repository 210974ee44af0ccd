// Enough of CUDA and of CuPy's headers for g++ to run a generated kernel, one thread after another.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <tuple>
#include <vector>

#define __device__ static
#define __global__
#define __shared__
#define CUDART_INF HUGE_VAL
#define CUDART_INF_F HUGE_VALF
namespace STD = std;
using std::exp, std::fabs, std::floor, std::isnan, std::log, std::max, std::min, std::sin, std::sqrt;

static struct { unsigned x; } blockIdx, threadIdx, gridDim;

// A block runs twice: first every thread up to the barrier, then every thread to the end.
static bool before_barrier, met_barrier;
#define __syncthreads() if (before_barrier) { met_barrier = true; return; }

static int out_of_bounds;

template <typename T, int, bool, bool>
struct CArray {
    T* data;
    ptrdiff_t length;
    const ptrdiff_t* shape() const { return &length; }
    T& operator[](long long index) const {
        static T spare;
        if (index < 0 || index >= length) { out_of_bounds = 1; return spare; }
        return data[index];
    }
};

template <typename T>
T _floor_divide(T x, T y) { return x / y - (x % y != 0 && (x < 0) != (y < 0)); }
