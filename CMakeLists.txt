cmake_minimum_required(VERSION 3.21...4.0)
project(mpiamp LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(CheckCXXSourceCompiles)
check_cxx_source_compiles("
  typedef int Ints __attribute__((vector_size(16)));
  typedef float Floats __attribute__((vector_size(16)));
  int main() { return __builtin_convertvector(Ints{}, Floats)[0]; }" HAS_VECTOR_TYPES)
if(NOT HAS_VECTOR_TYPES)
  message(FATAL_ERROR "mpiamp needs GCC 9 or later, or Clang, for their vector types. This compiler is "
    "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}: load a newer module, or name another in CXX.")
endif()

find_package(OpenMP REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

# A site's CXXFLAGS may hold -ffast-math, which would remove the checks for NaN. This comes after them.
add_compile_options(-fno-fast-math)
add_link_options(-fno-fast-math)

file(GLOB bindings CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NOMINSIZE ${bindings})
target_link_libraries(_native PRIVATE OpenMP::OpenMP_CXX)
# Nothing here traps or reads errno, and loops with a condition are not vectorised unless GCC knows that.
target_compile_options(_native PRIVATE -fno-trapping-math -fno-math-errno -Wall -Wextra)

# One source, compiled once per instruction set. No -march=native: login and compute nodes differ.
function(add_kernels name vector_bytes)
  add_library(kernels_${name} OBJECT native/kernels/table.cpp)
  target_compile_definitions(kernels_${name} PRIVATE MPIAMP_ISA=${name} MPIAMP_VECTOR_BYTES=${vector_bytes})
  target_compile_options(kernels_${name} PRIVATE -O3 -ffp-contract=fast -fno-math-errno -Wall -Wextra ${ARGN})
  target_link_libraries(kernels_${name} PRIVATE OpenMP::OpenMP_CXX)
  target_link_libraries(_native PRIVATE kernels_${name})
endfunction()

add_kernels(portable 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 32 -mavx2 -mfma)
  add_kernels(avx512 64 -mavx2 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()

install(TARGETS _native LIBRARY DESTINATION mpiamp)
