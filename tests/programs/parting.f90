! Rank 1 has one block fewer than the others.
program parting
  use mpi
  implicit none
  integer :: rank, blocks, i, total, ierr
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call MPI_Allreduce(4, blocks, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_SELF, ierr)
  if (rank == 1) blocks = 3 ! @fewer
  print '(a, i0, a, i0)', 'ready ', rank, ' ', getpid()
  flush (6)
  do i = 1, blocks ! @blocks
    call MPI_Allreduce(i, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierr)
  end do
  call MPI_Barrier(MPI_COMM_WORLD, ierr)
  call MPI_Finalize(ierr)
end program
