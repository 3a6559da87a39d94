cmake_minimum_required(VERSION 3.21)
project(halo C)
find_package(MPI REQUIRED)
find_program(WHYHANG whyhang REQUIRED)
enable_testing()

add_executable(halo halo.c)
target_link_libraries(halo MPI::MPI_C)
target_compile_options(halo PRIVATE -g)

add_test(NAME halo_is_safe
  COMMAND ${WHYHANG} check --timeout 60 --
          ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 ${MPIEXEC_PREFLAGS} $<TARGET_FILE:halo>)
