! From the sixth sweep on, rank 1 has a cell that it never refines. The sweeps make no other call.
program refine
  use mpi
  implicit none
  integer :: rank, ierr, sweep
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  do sweep = 1, 1000
    call balance(sweep)
  end do
  call MPI_Finalize(ierr)
contains
  subroutine balance(sweep)
    integer, intent(in) :: sweep
    integer :: coarse, total
    coarse = 2
    do
      if (coarse > 0) coarse = coarse - 1
      if (rank == 1 .and. sweep == 6) coarse = 3
      call MPI_Allreduce(coarse, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierr)
      if (total == 0) exit ! the exit
    end do
  end subroutine
end program
