! Variables of every kind. A comment that begins with a question mark holds expressions, between
! semicolons, which are printed at the stop above it. After => comes a value that gdb lacks.
module physics
  implicit none
  type :: vector
    real :: x, y
  end type
  type :: cell
    integer :: id
    type(vector) :: speed
    real(8), allocatable :: mass(:)
    character(len=4) :: tag
    integer :: corners(2)
  end type
  type, extends(vector) :: arrow
    integer :: colour
  end type
  type :: remark
    character(len=:), allocatable :: text
  end type
  type(remark) :: note
  class(vector), allocatable :: marker
  integer, parameter :: levels = 3
  integer :: steps = 128
  real(8) :: dt = 0.1d0
  real(8), allocatable :: field(:, :), spare(:)
  integer, volatile :: sink
contains
  subroutine relax(part, extent, fixed, label, open_ended, factor, extra)
    real(8), intent(inout) :: part(:, :)
    integer, intent(in) :: extent
    integer, intent(in) :: fixed(extent), open_ended(*)
    character(len=*), intent(in) :: label
    real(8), value :: factor
    integer, optional :: extra
    real(8) :: work(extent)
    sink = extent ! STOP 2
    ! ? part => ((1.5, 3.5) (2, 4)); part(2,1) => 3.5; part(:,2) => (2, 4); size(part) => 4
    ! ? lbound(part) => (1, 1); ubound(part, 2) => 2
    ! ? extent => 3; fixed; fixed(2); label; open_ended(3); factor; steps
    ! ? label(2:3); extent + 1 => 4
    ! ? extra => <not present>; open_ended(2:3) => (4, 9)
    work = factor
    call keep(work)
    sink = extent ! STOP 3
    ! ? work; factor
    part(1, 1) = work(1) + fixed(1) + open_ended(1) + len_trim(label)
    if (present(extra)) sink = extra
  end subroutine
end module

module unused
  integer :: elsewhere = 9
end module

module relay
  use unused, passed_on => elsewhere
end module

subroutine keep(x)
  real(8), volatile :: x(*)
  x(1) = x(1)
end subroutine

program values
  use mpi
  use relay
  use physics, only: note, marker
  use physics, only: vector, cell, arrow, levels, steps, step_size => dt, field, spare, sink, relax
  implicit none
  integer :: error, i, j, rank
  integer, target, volatile :: a(10), table(2, 3), shifted(-2:2), zeros(300), wide(20, 30)
  integer(8), volatile :: big
  integer(1), volatile :: little
  real, volatile :: ratio
  complex(8), volatile :: wave
  logical, volatile :: done, marks(3)
  character(len=12), volatile :: name
  character(len=40), volatile :: padded
  character(len=3), volatile :: codes(2)
  character(len=:), allocatable, save :: deferred
  integer, pointer, volatile :: view(:), nowhere(:), one
  real(8), allocatable, volatile :: scalar
  type(cell), volatile :: first, cells(2)
  type(arrow), volatile :: pointing
  integer :: shared_count
  real :: shared_value
  common /state/ shared_count, shared_value

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  a = [(i * i, i = 1, 10)]
  table = reshape([1, 2, 3, 4, 5, 6], [2, 3])
  shifted = [5, 6, 7, 8, 9]
  zeros = 0
  wide = reshape([(i, i = 1, 600)], [20, 30])
  big = 2_8**40
  little = -5
  ratio = 0.1
  wave = (1.5d0, -2d0)
  done = .false.
  marks = [.true., .false., .true.]
  name = "it's here"
  padded = 'x'
  codes = ['abc', 'de ']
  deferred = 'later'
  view => a(2:8:3)
  one => a(3)
  nullify(nowhere)
  allocate(field(0:3, 2), first%mass(2), scalar)
  field = reshape([((i + 0.5d0 * j, i = 0, 3), j = 1, 2)], [4, 2])
  scalar = 2.5d0
  first%id = 1
  first%speed = vector(1.0, -2.0)
  first%mass = [0.5d0, 1.5d0]
  first%tag = 'top'
  first%corners = [3, 4]
  do i = 1, 2
    cells(i)%id = i
    cells(i)%speed = vector(i, 0)
    cells(i)%tag = 'c'
    cells(i)%corners = i
  end do
  pointing = arrow(1.0, 2.0, 3)
  note%text = 'pinned'
  marker = arrow(3.0, 4.0, 5)
  shared_count = 6
  shared_value = 0.5
  sink = 0 ! STOP 1
  ! ? a; A(3); a(2:5); a(:3); a(8:); a(1:9:4); a(9:1:-4); table; table(2,3); table(:,3); table(1,:)
  ! ? shifted; shifted(-1); zeros; wide; wide(2:3,4:5); big; little; ratio; wave; done; marks
  ! ? name; name(1:4); padded; codes; codes(2); view; view(2); nowhere
  ! ? first; first%speed%y; FIRST%Mass(2); first%mass; cells; cells(2)%id; pointing; pointing%colour
  ! ? field; field(0,2); field(1:2,1); spare; steps; physics::steps; step_size; physics::dt
  ! ? unused::elsewhere; shared_count; shared_value; allocated(field); allocated(spare)
  ! ? associated(view); size(a); size(field, 1); lbound(field); ubound(shifted); shape(table)
  ! ? steps .eq. 128; steps /= 128; steps > 1 .and. .not. done; done .or. a(1) == 1; .true.
  ! ? 2**10; 7 / 2; 1.5d0 * 2; mod(7, 3); abs(-2.5); done .neqv. .true.; kind(big)
  ! ? 'abc'; name == 'other'; /x steps; /x a(1:3); sizeof(a)
  ! ? deferred => 'later'; scalar => 2.5; one + 1 => 10; levels => 3; -2**2 => -4; 1.lt.2 => .TRUE.
  ! ? cells%id => (1, 2); trim(padded) => 'x'; note%text => 'pinned'; marker%y => 4; passed_on => 9
  ! $ whatis field; whatis steps; whatis step_size; x/3dw &a
  call relax(field(1:3:2, :), 3, a, name, a, 0.25d0)
  call contained(2)
  sink = len(deferred)
  call MPI_Finalize(error)
contains
  subroutine contained(k)
    integer, intent(in) :: k
    integer, volatile :: own
    own = k + a(2)
    sink = own ! STOP 4
    ! ? own; k; steps; a(2) => 4; ratio => 0.100000001; big => 1099511627776
    sink = own + int(ratio)
  end subroutine
end program
