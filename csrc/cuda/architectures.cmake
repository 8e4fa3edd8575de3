# Sets `architectures`: machine code for this machine's GPUs, or for every family if none is visible.
# The last has no "-real", which adds its PTX for later cards.

set(architectures "")
set(cards "")
if(NOT DEFINED ENV{CUDA_VISIBLE_DEVICES} OR NOT "$ENV{CUDA_VISIBLE_DEVICES}" MATCHES "^(-1)?$")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE listed RESULT_VARIABLE failed ERROR_QUIET TIMEOUT 30)
  if(NOT failed)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${listed}")
    string(REPLACE "." "" cards "${cards}")
  endif()
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
string(REGEX MATCHALL "[0-9]+" known "${known}")
foreach(card IN LISTS cards)
  if(card LESS 75) # Too old for the kernels.
  elseif(card IN_LIST known)
    list(APPEND architectures ${card})
  else() # Newer than nvcc, so it needs the families' code or their PTX.
    set(architectures "")
    break()
  endif()
endforeach()

if(NOT architectures)
  set(architectures 75 80 90) # 8.6 and 8.9 run the code of 8.0.
  if(120 IN_LIST known)
    list(APPEND architectures 100 120)
  endif()
endif()

list(REMOVE_DUPLICATES architectures)
list(SORT architectures COMPARE NATURAL)
list(POP_BACK architectures newest)
list(TRANSFORM architectures APPEND -real)
list(APPEND architectures ${newest})
