! Module procedures, contained ones, loops and array statements, to step through.
module smoothing
  implicit none
contains
  subroutine relax(field, weight)
    real(8), intent(inout) :: field(:)
    real(8), intent(in) :: weight
    integer :: i
    do i = 2, size(field) - 1
      field(i) = blend(field(i - 1), field(i + 1))
    end do
    field = field * weight
  contains
    real(8) function blend(left, right)
      real(8), intent(in) :: left, right
      blend = 0.5d0 * (left + right)
    end function
  end subroutine
end module

program stepped
  use mpi
  use smoothing
  implicit none
  integer :: error, round
  real(8) :: field(4), total
  call MPI_Init(error)
  field = [1, 4, 9, 16]
  do round = 1, 3
    call relax(field, 1d0 * round)
    call MPI_Allreduce(field(2), total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    if (total < 0) print *, total
  end do
  call MPI_Finalize(error)
end program
