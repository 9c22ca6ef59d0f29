/* Sums the ranks of an MPI job.
 *
 *   mpicc.mpich allreduce.c -o allreduce
 *   nestor run -n4 ./allreduce          # size=4 sum=6
 */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int rank, size, sum;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("size=%d sum=%d\n", size, sum);
    MPI_Finalize();
    return 0;
}
