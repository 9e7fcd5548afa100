double a[L][M][N], b[L][M][N], c0, c1, c2;

for (long k = 2; k < L - 2; k++)
    for (long j = 2; j < M - 2; j++)
        for (long i = 2; i < N - 2; i++)
            b[k][j][i] = c0 * a[k][j][i]
                + c1 * (a[k][j][i - 1] + a[k][j][i + 1] + a[k][j - 1][i]
                      + a[k][j + 1][i] + a[k - 1][j][i] + a[k + 1][j][i])
                + c2 * (a[k][j][i - 2] + a[k][j][i + 2] + a[k][j - 2][i]
                      + a[k][j + 2][i] + a[k - 2][j][i] + a[k + 2][j][i]);
