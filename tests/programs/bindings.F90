! Both ranks receive first. The macro chooses the binding.
program bindings
#ifdef F08
  use mpi_f08
#elif defined(MODULE)
  use mpi
#else
  include 'mpif.h'
#endif
  integer :: rank, other, ierr
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call MPI_Allreduce(rank, other, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierr)
  call MPI_Recv(other, 1, MPI_INTEGER, other - rank, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr) ! @recv
  call MPI_Finalize(ierr)
end program
