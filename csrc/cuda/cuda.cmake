# Adds the CUDA kernels to _fairsel_core, as FAIRSEL_CUDA asks.

string(TOUPPER "${FAIRSEL_CUDA}" cuda_mode)
if(NOT cuda_mode MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "FAIRSEL_CUDA must be AUTO, ON or OFF, not '${FAIRSEL_CUDA}'.")
elseif(cuda_mode STREQUAL "OFF")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(nvcc nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(nvcc)
    set(CMAKE_CUDA_COMPILER ${nvcc})
  elseif(cuda_mode STREQUAL "ON")
    message(FATAL_ERROR "FAIRSEL_CUDA is ON, but nvcc is not in CUDA_HOME, PATH or /usr/local/cuda.")
  else()
    message(STATUS "nvcc was not found: building the CPU kernels alone.")
    return()
  endif()
endif()

# An nvcc that is present but broken stops the build here, rather than leave the GPU unserved.
message(STATUS "Building the CUDA kernels. If this fails, FAIRSEL_CUDA=OFF builds without them.")
set(chosen_architectures ${CMAKE_CUDA_ARCHITECTURES} $ENV{CUDAARCHS})
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.0)
  message(FATAL_ERROR "nvcc ${CMAKE_CUDA_COMPILER_VERSION} is older than 12.0. "
    "Point CUDA_HOME at a newer toolkit, or set FAIRSEL_CUDA=OFF.")
endif()

if(chosen_architectures)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
else()
  include(${CMAKE_CURRENT_LIST_DIR}/architectures.cmake)
endif()
message(STATUS "CUDA architectures: ${architectures}. CUDAARCHS chooses others.")

file(GLOB cuda_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)
target_sources(_fairsel_core PRIVATE ${cuda_sources})
set_target_properties(_fairsel_core PROPERTIES
  CUDA_STANDARD 17 CUDA_ARCHITECTURES "${architectures}" CUDA_RUNTIME_LIBRARY Static)
target_compile_options(_fairsel_core PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra;--expt-relaxed-constexpr>")
# CUB's own sort spills a few bytes on some architectures.
list(FILTER cuda_sources EXCLUDE REGEX "sort_rows.cu$")
set_source_files_properties(${cuda_sources} PROPERTIES COMPILE_OPTIONS -Xptxas=--warn-on-spills)
string(REPLACE ";" " " architecture_list "${architectures}")
set_property(SOURCE csrc/module.cpp APPEND PROPERTY COMPILE_DEFINITIONS
  FAIRSEL_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}"
  FAIRSEL_CUDA_ARCHITECTURES="${architecture_list}")
