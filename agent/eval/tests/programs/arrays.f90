! Says that it is ready, and waits until its input ends.
module grids
  implicit none
  type grid
    integer :: n
    real(8), allocatable :: u(:, :), spare(:)
  end type
contains
  real(8) function half(x)
    real(8), intent(in) :: x
    half = x / 2
  end function
end module

program arrays
  use grids
  use ieee_arithmetic
  use iso_c_binding
  implicit none
  interface
    integer(c_long) function send(file, letter, count) bind(c, name='write')
      import
      integer(c_int), value :: file
      character :: letter
      integer(c_long), value :: count
    end function
    integer(c_long) function receive(file, letter, count) bind(c, name='read')
      import
      integer(c_int), value :: file
      character :: letter
      integer(c_long), value :: count
    end function
  end interface
  integer, parameter :: primes(3) = [2, 3, 5]
  type(grid) :: g, pair(2)
  integer :: i, j, table(2, 3), count, cube(-1:0, 2, 2)
  logical :: marks(3)
  complex :: waves(2)
  character :: letter

  allocate(g%u(0:41, -1:30), pair(2)%u(2, 2))
  g%n = 4
  g%u = reshape([((i + 100 * j, i = 0, 41), j = -1, 30)], [42, 32])
  g%u(17, 15) = ieee_value(1d0, ieee_quiet_nan)
  pair(2)%u = g%u(16:17, 15:16)
  table = reshape([1, 2, 3, 9, 5, 6], [2, 3])
  cube = reshape([(i, i = 1, 8)], [2, 2, 2])
  marks = [.true., .false., .true.]
  waves = [(3, 4), (0, 1)]
  count = primes(table(1, 1)) + int(half(2d0))
  letter = '!'
  i = send(1, letter, 1_c_long)
  i = receive(0, letter, 1_c_long)
end program
