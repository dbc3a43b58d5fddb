set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Graph code gains little from more and compiles far quicker. Modules marked HOT get -O2.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${CAMSHAFT_WERROR}>:-Werror>)

find_program(CAMSHAFT_CCACHE ccache)
if(CAMSHAFT_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CAMSHAFT_CCACHE})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold CAMSHAFT_HAS_MOLD)
if(CAMSHAFT_HAS_MOLD)
  add_link_options(-fuse-ld=mold)
endif()

if(CAMSHAFT_PORTABLE)  # An old system's C++ library is too old, so each binary hides its own inside it.
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,ALL LINKER:--gc-sections)
endif()
