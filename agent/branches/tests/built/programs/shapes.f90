! In each shape, rank 1 leaves the path of rank 0 at the line that says so, with the kind of branch.
module shapes
  use iso_c_binding
  implicit none
  type state
    double precision :: dt
  end type
  integer :: n(2)
  interface
    integer(c_int) function opaque(value) bind(c)
      import
      integer(c_int), value :: value
    end function
  end interface
contains
  subroutine own_step(me)
    integer, intent(in) :: me
    type(state) :: s
    integer :: step
    s%dt = 1
    steps: DO step = 1, 8
      call MPI_Allreduce(s%dt)
      s%dt = s%dt / (2 + 6 * me)
      IF (abs(s%dt) < 0.1d0 .and. & ! LoopExit
          step > 1) EXIT steps
    END DO steps
    call MPI_Barrier(s%dt)
    step = opaque(step)
  end subroutine

  subroutine do_while(me)
    integer, intent(in) :: me
    double precision :: residual
    residual = opaque(1)
    do while (residual > 1d-3) ! LoopExit
      residual = residual / (3 + 7 * me)
      call MPI_Allreduce(residual)
    enddo
    call MPI_Barrier(residual)
  end subroutine

  subroutine by_case(me)
    integer, intent(in) :: me
    double precision :: x
    call MPI_Bcast(x)
    select case (opaque(me)) ! Condition
    case (0)
      call MPI_Allreduce(x)
    case (1, 3:4)
      x = 2
    case default
      error stop 1
    end select
    call MPI_Barrier(x)
  end subroutine

  subroutine part(i)
    integer, intent(in) :: i
    double precision :: x
    if (n(i) == 0) then ! Condition
      return
    else if (n(i) < 0) then
      stop
    end if
    call MPI_Allreduce(x)
  end subroutine

  subroutine early_return(me)
    integer, intent(in) :: me
    double precision :: x
    integer :: i
    n = [opaque(1), opaque(1 - me)]
    do i = 1, 2
      call MPI_Bcast(x)
      call part(i)
    end do
    call MPI_Barrier(x)
  end subroutine

  subroutine old_style(me)
    integer, intent(in) :: me
    double precision :: x
    integer :: i
    do 10 i = 1, 5
      call MPI_Bcast(x)
      if (me .eq. 1 .and. i .eq. 3) go to 10 ! Condition
      call MPI_Allreduce(x)
10  continue
    call MPI_Barrier(x)
  end subroutine

  subroutine longer_loop(me)
    integer, intent(in) :: me
    double precision :: x
    integer :: i, blocks
    blocks = opaque(2 + me)
    do i = 1, blocks ! LoopRepeat
      call MPI_Allreduce(x)
    end do
    call MPI_Barrier(x)
  end subroutine

  subroutine cycling(me)
    integer, intent(in) :: me
    double precision :: x
    integer :: i
    logical :: skip
    do i = 1, 5
      skip = .false.
      if (me == 1 .and. i == 2) skip = .true.
      if (skip) cycle ! Condition
      call MPI_Allreduce(x)
    end do
    call MPI_Barrier(x)
  end subroutine

  integer(c_int) function run_shape(shape, me) bind(c)
    integer(c_int), value :: shape, me
    run_shape = 1
    select case (shape)
    case (0); call own_step(me)
    case (1); call do_while(me)
    case (2); call by_case(me)
    case (3); call early_return(me)
    case (4); call old_style(me)
    case (5); call longer_loop(me)
    case (6); call cycling(me)
    case default; run_shape = 0
    end select
  end function
end module
