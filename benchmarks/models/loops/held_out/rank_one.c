double a[M][N], x[N], y[M];

for (long j = 0; j < M; j++)
    for (long i = 0; i < N; i++)
        a[j][i] += y[j] * x[i];
