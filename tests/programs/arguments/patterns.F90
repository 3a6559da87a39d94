! The ways in which programs in Fortran make a call. This is included once for each call, with the
! names that patterns.h has. BINDING is 77, 90 or 8.
#ifndef HEAD
#if BINDING == 8
#define COMM_TYPE type(MPI_Comm)
#define TO_COMM(handle) MPI_Comm(handle)
#define HEAD use shared; type(MPI_Status) :: status; type(MPI_Comm) :: made; type(MPI_Message) :: message; integer :: error
#else
#define COMM_TYPE integer
#define TO_COMM(handle) handle
#define HEAD use shared; integer :: status(MPI_STATUS_SIZE), made, message, error
#endif
module shared
  use iso_c_binding
#if BINDING == 8
  use mpi_f08
#elif BINDING == 90
  use mpi
#else
  include 'mpif.h'
#endif
  type, bind(c) :: given_values
    integer(c_int) :: peer, source, tag, count, rank, size, comm
  end type
  type(given_values), bind(c) :: given
  real(c_double), bind(c) :: input(1001000), output(1001000)
  integer :: neighbour, origin, label, length
  COMM_TYPE :: group
  procedure(), pointer :: wrapper
  interface
    integer(c_int) function same(number) bind(c)
      import
      integer(c_int), value :: number
    end function
  end interface
end module
#endif

#if PATTERN == 0
! Constants
subroutine NAME() bind(c)
  HEAD
  CALL(PEER, SOURCE, TAG, COUNT, COMM)
end subroutine

#elif PATTERN == 1
! Variables of a module
subroutine NAME() bind(c)
  HEAD
  neighbour = given%peer; origin = given%source; label = given%tag; length = given%count; group = COMM
  error = same(0)
  CALL(neighbour, origin, label, length, group)
end subroutine

#elif PATTERN == 2
! Components of an allocated variable
subroutine NAME() bind(c)
  HEAD
  type(given_values), allocatable :: it
  it = given
  CALL(it%peer, it%source, it%tag, it%count, TO_COMM(it%comm))
end subroutine

#elif PATTERN == 3
! Elements of arrays
subroutine NAME() bind(c)
  HEAD
  integer :: peers(2, 3), side
  peers = 9; peers(:, 2) = [given%peer, given%source]; side = same(2)
  CALL(peers(1, side), peers(2, side), TAG - 2 + side, COUNT, COMM)
end subroutine

#elif PATTERN == 4
! Neighbours in a ring
subroutine NAME() bind(c)
  HEAD
  CALL(mod(given%rank + PEER_STEP, given%size), modulo(given%rank + SOURCE_STEP, given%size), TAG, COUNT, COMM)
end subroutine

#elif PATTERN == 5
! Counters of nested loops
subroutine NAME() bind(c)
  HEAD
  integer :: step, other
  do step = 0, same(2)
    do other = 0, given%size - 1
      if (same(step) /= 1 .or. other /= PEER) cycle
      CALL(other, given%source, TAG - 2 + 2 * step, COUNT * step, COMM)
    end do
  end do
end subroutine

#elif PATTERN == 6
! A wrapper, with dummy arguments in another order
subroutine HELPER(within, marker, from, to)
  HEAD
  COMM_TYPE :: within
  integer :: marker, from, to
  CALL(to, from, marker, given%count, within)
end subroutine
subroutine NAME() bind(c)
  HEAD
  external HELPER
  wrapper => HELPER
  error = same(0)
  call wrapper(COMM, TAG, same(given%source), given%peer)
end subroutine

#elif PATTERN == 7
! Results of functions
subroutine NAME() bind(c)
  HEAD
  CALL(same(given%peer), same(given%source), same(given%tag), same(given%count), TO_COMM(same(given%comm)))
end subroutine

#elif PATTERN == 8
! Variables that change between the load and the call
subroutine NAME() bind(c)
  HEAD
  integer :: to, marker
  to = given%peer; marker = given%tag; given%peer = 0; given%tag = 5
  CALL(to, given%source, marker, COUNT, COMM)
end subroutine

#elif PATTERN == 9
! A contained procedure, and a choice among cases
subroutine NAME() bind(c)
  HEAD
  integer :: marker
  select case (same(3))
  case (1); marker = same(1)
  case (2); marker = 4
  case (3); marker = TAG
  case (4); marker = same(5) + 1
  case (5); marker = given%size
  case default; marker = 0
  end select
  call exchange(same(given%peer))
contains
  subroutine exchange(to)
    integer, value :: to
    CALL(to, given%source, marker, COUNT, COMM)
  end subroutine
end subroutine
#endif
