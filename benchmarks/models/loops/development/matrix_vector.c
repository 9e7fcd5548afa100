double a[M][N], x[N], y[M];

for (long j = 0; j < M; j++) {
    double sum = 0;
    for (long i = 0; i < N; i++)
        sum += a[j][i] * x[i];
    y[j] = sum;
}
