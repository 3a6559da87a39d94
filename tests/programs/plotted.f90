! Arrays for plots and dumps. Each element says where it lies, and rank 1 has one NaN.
program plotted
  use, intrinsic :: ieee_arithmetic
  use mpi
  implicit none
  real(8), allocatable :: u(:,:)
  integer :: counts(5), cube(2,2,2), rank, i, j, ierr
  complex :: z(2)
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  allocate(u(0:3, 3 + rank))
  u = reshape([((100 * rank + 10 * i + j, i = 0, 3), j = 1, 3 + rank)], shape(u))
  if (rank == 1) u(2, 3) = ieee_value(1d0, ieee_quiet_nan)
  counts = [(i * i, i = 1, 5)]
  cube = 0
  z = (1, 2)
  call MPI_Finalize(ierr) ! all is set
end program
