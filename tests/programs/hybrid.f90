! A receive cycle in the master threads, while another thread of each rank naps.
program hybrid
  use mpi
  use omp_lib
  implicit none
  integer :: rank, level, token, ierr
  call MPI_Init_thread(MPI_THREAD_FUNNELED, level, ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  !$omp parallel num_threads(2)
  if (omp_get_thread_num() == 0) then
    call MPI_Recv(token, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr)
  else
    call sleep(1000)
  end if
  !$omp end parallel
  call MPI_Finalize(ierr)
end program
