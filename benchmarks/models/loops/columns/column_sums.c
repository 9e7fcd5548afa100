double a[M][N], y[N];

for (long i = 0; i < N; i++) {
    double sum = 0;
    for (long j = 0; j < M; j++)
        sum += a[j][i];
    y[i] = sum;
}
