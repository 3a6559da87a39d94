! Rank 1 prints a warning in a function that a print statement calls.
module physics
  implicit none
contains
  real function clamped(value)
    real, intent(in) :: value
    if (value < 0) print *, 'negative density' ! the inner statement
    clamped = max(value, 0.0)
  end function

  real function pressure(density)
    real, intent(in) :: density
    pressure = 1.4 * clamped(density)
  end function
end module

program recursive_io
  use mpi
  use physics
  implicit none
  integer :: rank, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  print *, 'pressure', pressure(merge(-1.0, 1.0, rank == 1)) ! the outer statement
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
