// Makes one launch through the driver API:
//
//     replay PTX KERNEL GRID_X GRID_Y GRID_Z BLOCK_X BLOCK_Y BLOCK_Z SHARED_BYTES ARGUMENT...
//
// Each argument is a file of bytes. It is a buffer's contents if its name ends in `.buffer`.
#include <cuda.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "check.h"

int main(int argc, char **argv) {
    const int first_argument = 10;
    auto number = [&](int i) { return atoi(argv[i]); };
    CUcontext context;
    CUmodule module;
    CUfunction function;
    CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    CHECK(cuModuleLoad(&module, argv[1]) || cuModuleGetFunction(&function, module, argv[2]));
    CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, number(9)));
    std::vector<std::string> values(argc);
    std::vector<void *> pointers;
    for (int i = first_argument; i < argc; i++) {
        std::filesystem::path path = argv[i];
        std::string &bytes = values[i];
        bytes.resize(file_size(path));
        CHECK(!std::ifstream(path, std::ios::binary).read(bytes.data(), bytes.size()));
        if (path.extension() == ".buffer") {
            CUdeviceptr address;
            CHECK(cuMemAlloc(&address, bytes.size()) || cuMemcpyHtoD(address, bytes.data(), bytes.size()));
            bytes.assign((const char *)&address, sizeof address);
        }
        pointers.push_back(bytes.data());
    }
    CHECK(cuLaunchKernel(function, number(3), number(4), number(5), number(6), number(7), number(8), number(9), nullptr, pointers.data(), nullptr));
    CHECK(cuCtxSynchronize());
}
