float a[L][M][N], b[N][M][L];

for (long k = 0; k < L; k++)
    for (long j = 0; j < M; j++)
        for (long i = 0; i < N; i++)
            a[k][j][i] = b[i][j][k];
