! stopping MODE: rank 1 stops or meets a runtime error. With a second argument, an exit handler
! then waits for the other ranks.
module ending
  use mpi
  implicit none
contains
  subroutine last_barrier() bind(c)
    integer :: error
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end subroutine
end module

program stopping
  use, intrinsic :: iso_c_binding
  use ending
  implicit none
  interface
    integer(c_int) function at_quit(handler, argument) bind(c, name='on_exit')
      import
      type(c_funptr), value :: handler
      type(c_ptr), value :: argument
    end function
  end interface
  character(16) :: mode
  integer :: rank, total, error
  integer, allocatable :: cells(:)

  call get_command_argument(1, mode)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  allocate (cells(4), source=rank)
  if (rank == 1) then
    if (command_argument_count() > 1) error = at_quit(c_funloc(last_barrier), c_null_ptr)
    if (mode == 'text') stop 'no convergence' ! @text
    if (mode == 'code') error stop 7 ! @code
    if (mode == 'bounds') rank = cells(len_trim(mode)) ! @bounds
    if (mode == 'file') open (10, file='missing.dat', status='old') ! @file
  end if
  call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
  stop 'all is well'
end program
