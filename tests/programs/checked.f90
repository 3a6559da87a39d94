! It relies on buffering.
program checked
  use mpi
  implicit none
  integer :: rank, peer, sent, got, ierr
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  peer = ieor(rank, 1)
  sent = 1
  call MPI_Send(sent, 1, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, ierr) ! @cycle
  call MPI_Recv(got, 1, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr)
  call MPI_Finalize(ierr)
end program
