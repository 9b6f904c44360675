set(CMAKE_CXX_STANDARD ${TORCH_CXX_STANDARD})
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE OR CMAKE_BUILD_TYPE STREQUAL Quick)
  add_compile_options(-DNDEBUG)
endif()
add_compile_options(-Wall -Wextra -fno-semantic-interposition -fvisibility-inlines-hidden
                    $<$<BOOL:${TSFUSER_WERROR}>:-Werror>)
if(TSFUSER_WERROR AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC's guesses about code that it has inlined from system headers.
  add_compile_options(-Wno-maybe-uninitialized -Wno-array-bounds -Wno-stringop-overflow -Wno-restrict)
endif()
if(TSFUSER_SANITIZE)
  # Checks of virtual tables need type information that libtorch does not export.
  add_compile_options(-fsanitize=${TSFUSER_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TSFUSER_SANITIZE})
endif()

# With paths taken relative to the checkout, several checkouts share one cache. The sloppiness is what ccache asks of
# builds with precompiled headers.
find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_INODECACHE=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE_PROGRAM})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold TSFUSER_USE_MOLD)
if(TSFUSER_USE_MOLD)
  add_link_options(-fuse-ld=mold)
endif()
