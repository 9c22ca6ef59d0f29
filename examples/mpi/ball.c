/* Estimates the volume of the unit ball in some dimension, from random points on each rank.
 *
 *   nestor run -n4 ./ball 3             # dimension,ranks,volume,error
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define POINTS_A_RANK 500000L

static long count_hits(int dimension)
{
    long hits = 0;

    for (long point = 0; point < POINTS_A_RANK; point++) {
        double squared = 0;
        for (int axis = 0; axis < dimension; axis++) {
            double x = drand48();
            squared += x * x;
        }
        hits += squared < 1;
    }
    return hits;
}

int main(int argc, char **argv)
{
    int rank, size;
    long hits, total;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int dimension = argc == 2 ? atoi(argv[1]) : 0;
    if (dimension < 1) {
        fprintf(stderr, "usage: ball DIMENSION\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }

    srand48(1000003L * dimension + rank);
    hits = count_hits(dimension);
    MPI_Reduce(&hits, &total, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);

    if (rank == 0) {
        double points = (double)POINTS_A_RANK * size, share = total / points;
        double cube = pow(2, dimension), error = cube * sqrt(share * (1 - share) / points);
        printf("%d,%d,%.4f,%.4f\n", dimension, size, cube * share, error);
    }
    MPI_Finalize();
    return 0;
}
