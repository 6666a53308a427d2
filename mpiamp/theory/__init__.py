"""What theory predicts, without data and without MPI."""
