double a[L][M][N], b[L][M][N], p, q;

for (long k = 1; k < L - 1; k++)
    for (long j = 1; j < M - 1; j++)
        for (long i = 1; i < N - 1; i++)
            b[k][j][i] = p * a[k][j][i] + q * (a[k][j][i - 1] + a[k][j][i + 1] + a[k][j - 1][i]
                                             + a[k][j + 1][i] + a[k - 1][j][i] + a[k + 1][j][i]);
