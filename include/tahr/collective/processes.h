#pragma once

// Under a launcher such as mpirun, every process runs the same program, and must call fit(),
// evaluate() and predict() in the same order. MPI starts with the first of these calls, or of those
// below, and ends when the program does.

namespace tahr {

/// This process's number, from 0. Let process 0 alone print and save.
int process_rank();

/// The number of processes; 1 without a launcher.
int process_count();

}  // namespace tahr
