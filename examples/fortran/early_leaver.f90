! Rank 1 tests convergence on its own residual, leaves the loop early and finalizes.
! The others wait for it in the next reduction. Run it on 3 ranks or more.
module solver
  use mpi
  implicit none
contains
  subroutine iterate(rank)
    integer, intent(in) :: rank
    integer :: step, ierr
    double precision :: own, total

    do step = 1, 100
      own = 1d0 / step
      if (rank == 1) own = own / 10
      call MPI_Allreduce(own, total, 1, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, ierr)
      if (own < 2d-2) exit
    end do
  end subroutine iterate
end module solver

program early_leaver
  use solver
  implicit none
  integer :: rank, ierr

  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call iterate(rank)
  call MPI_Finalize(ierr) ! hangs here
end program early_leaver
