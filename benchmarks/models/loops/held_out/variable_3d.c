float a[L][M][N], b[L][M][N], x[L][M][N], y[L][M][N], z[L][M][N];

for (long k = 1; k < L - 1; k++)
    for (long j = 1; j < M - 1; j++)
        for (long i = 1; i < N - 1; i++)
            b[k][j][i] = x[k][j][i] * (a[k][j][i - 1] + a[k][j][i + 1])
                + y[k][j][i] * (a[k][j - 1][i] + a[k][j + 1][i])
                + z[k][j][i] * (a[k - 1][j][i] + a[k + 1][j][i]);
