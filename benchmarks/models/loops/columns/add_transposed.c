float a[M][N], b[N][M], c[M][N], s;

for (long j = 0; j < M; j++)
    for (long i = 0; i < N; i++)
        c[j][i] = a[j][i] + s * b[i][j];
