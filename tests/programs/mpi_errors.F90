! Rank 1 sends to a rank that does not exist, through the binding that a macro chooses.
program mpi_errors
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#if !defined(F08) && !defined(MODULE)
  include 'mpif.h'
#endif
  integer :: rank, ranks, error, data(1) = 0

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  if (rank == 1) then
    call MPI_Send(data, 1, MPI_INTEGER, ranks, 0, MPI_COMM_WORLD, error) ! @dest.
  end if
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
