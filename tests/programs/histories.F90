! Makes a reduction through a wrapper, and lets both ranks wait. The macro chooses the binding.
module wrappers
#ifdef F08
  use mpi_f08
#elif defined(MODULE)
  use mpi
#else
  include 'mpif.h'
#endif
contains
  subroutine largest(number)
    integer :: number, own, ierr
    own = number
    call MPI_Allreduce(own, number, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, ierr) ! @reduce
  end subroutine
end module

program histories
  use wrappers
  integer :: rank, number, ierr
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  number = rank
  call largest(number) ! @first
  call largest(number) ! @second
  call MPI_Recv(number, 1, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr) ! @recv
  call MPI_Finalize(ierr)
end program
