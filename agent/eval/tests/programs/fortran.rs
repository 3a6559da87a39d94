//! Fortran's arrays.

use crate::support::{check, check_tree, in_frame};

const LINES: &str = "
    SUM(table) => 26
    sum(table(2, 3:1:-2)) => 8
    sum(table, mask=table > 4) => 20
    count(table > 2 .and. table /= 9) + count => 6
    count(.not. marks) => 1
    table(:, 1) + table(:, 3) => (6, 8)
    table > 4 => ((.FALSE., .FALSE.) (.FALSE., .TRUE.) (.TRUE., .TRUE.))
    mod(table(1, :), 3)**2 => (1, 0, 4)
    maxval(abs(waves)) => 5
    minval(g%u) => -100
    maxloc(table) => (2, 2)
    maxloc(g%u) => (42, 32)
    maxloc(table(2, :)) => (2)
    maxloc(table(2, :), dim=1) => 2
    any(isnan(g%u(1:5, :))) => .FALSE.
    count(ieee_is_nan(g%u)) => 1
    maxval(abs(g%u(1:41, 3) - g%u(0:40, 3))) => 1
    all(g%u(:, 1) < 200) => .TRUE.
    sum(table, 2) => ReductionAlongDimension
    sum(g%spare) => Absent(NotAllocated)
    half(1.0d0) => FunctionCall
    g%step() => UnknownCallee(\"step\")
    nans g => 1: g%u(17,15)
    nans g%u(17, 10:20) => 1: g%u(17,15)
    nans g%u(20:10:-1, :) => 1: g%u(17,15)
    nans pair => 1: pair(2)%u(2,1)
    whatis g%u => type = real(kind=8), allocatable (0:41,-1:30)
    whatis table => type = integer(kind=4) (2,3)
    whatis pair => type = Type grid (2)
    ptype g => type = Type grid integer(kind=4) :: n real(kind=8), allocatable :: u(0:41,-1:30) real(kind=8), allocatable :: spare(:) End Type grid
    ptype GRID => type = Type grid integer(kind=4) :: n real(kind=8), allocatable :: u(:,:) real(kind=8), allocatable :: spare(:) End Type grid
    children g%u => g%u(:,-1) g%u(:,0) g%u(:,1)
    children g%u(:,-1) => g%u(0,-1) g%u(1,-1) g%u(2,-1)
    children cube(:,:,2) => cube(:,1,2) cube(:,2,2)
    members pair(1) => n u spare
";

#[test]
fn arrays_keep_their_bounds_and_intrinsics_follow_the_standard() {
    in_frame("gfortran", "arrays.f90", |context| {
        check(LINES, context);
        for name in ["g", "pair", "cube", "table(2,:)", "table * 2"] {
            assert!(check_tree(name, 3, context) > 2, "{name}");
        }
    })
    .unwrap();
}
