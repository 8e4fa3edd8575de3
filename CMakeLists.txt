cmake_minimum_required(VERSION 3.24)
project(fairsel_fast LANGUAGES CXX)

set(FAIRSEL_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO (if nvcc is found), ON or OFF")
option(FAIRSEL_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${FAIRSEL_WERROR})
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # It could move AVX code into the baseline path.

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "fairsel_fast needs GCC or Clang, for vector types and 128-bit integers.")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP)

include_directories(csrc)
# Neither -fno flag changes a result; they let the compiler vectorise loops that compare floats.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fopenmp-simd;-fno-math-errno;-fno-trapping-math>")
# `omp simd` is a hint here, and Clang warns wherever it declines one.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang,AppleClang>:-Wno-pass-failed>")

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
pybind11_add_module(_fairsel_core csrc/module.cpp ${cpu_sources})
# The bindings hold no loop, and are the slowest file to optimise.
set_source_files_properties(csrc/module.cpp PROPERTIES COMPILE_OPTIONS -O1)
if(OpenMP_CXX_FOUND)
  target_link_libraries(_fairsel_core PRIVATE OpenMP::OpenMP_CXX)
else()
  message(WARNING "OpenMP was not found, so the CPU kernels will use one thread.")
endif()

# The hot loops, compiled once for each instruction set. csrc/cpu/dispatch.cpp picks one at run time.
file(GLOB isa_sources CONFIGURE_DEPENDS csrc/cpu/isa/*.cpp)
function(add_instruction_set name)
  add_library(isa_${name} OBJECT ${isa_sources})
  target_compile_definitions(isa_${name} PRIVATE FAIRSEL_ISA=${name})
  target_compile_options(isa_${name} PRIVATE ${ARGN})
  target_link_libraries(_fairsel_core PRIVATE isa_${name})
endfunction()
add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi2)
  add_instruction_set(avx2 ${avx2_flags})
  add_instruction_set(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()

include(csrc/cuda/cuda.cmake)

# fairsel_fast/ops/core.py computes the same hash, to refuse a core built from other sources.
file(GLOB_RECURSE hashed_sources CONFIGURE_DEPENDS csrc/*.h csrc/*.cpp csrc/*.cuh csrc/*.cu)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hashed_sources})
foreach(source IN LISTS hashed_sources)
  file(SHA256 ${source} file_hash)
  list(APPEND file_hashes ${file_hash})
endforeach()
list(SORT file_hashes)
string(SHA256 source_hash "${file_hashes}")
set_property(SOURCE csrc/module.cpp APPEND PROPERTY COMPILE_DEFINITIONS
  FAIRSEL_SOURCE_HASH="${source_hash}")

install(TARGETS _fairsel_core LIBRARY DESTINATION .)
