! Rank 0 sends a message from a callback in MPI_Finalize, and then waits for one that never comes.
module callbacks
  use mpi
  implicit none
contains
  subroutine on_delete(comm, key, value, extra, ierr)
    integer :: comm, key, ierr, token
    integer(MPI_ADDRESS_KIND) :: value, extra
    call MPI_Send(key, 1, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, ierr)
    call MPI_Recv(token, 1, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr)
  end subroutine
end module

program finalize_callback
  use callbacks
  implicit none
  integer :: rank, key, token, turn, ierr
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, key, 0_MPI_ADDRESS_KIND, ierr)
  if (rank == 0) call MPI_Comm_set_attr(MPI_COMM_SELF, key, 0_MPI_ADDRESS_KIND, ierr)
  do turn = 1, 2 * rank
    call MPI_Recv(token, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr)
  end do
  call MPI_Finalize(ierr)
end program
