double a[M][N], b[N][M];

for (long j = 0; j < M; j++)
    for (long i = 0; i < N; i++)
        b[i][j] = a[j][i];
