float a[L][M][N], u[L][M][N], v[L][M][N], c0, c1, c2, c3, c4;

for (long k = 4; k < L - 4; k++)
    for (long j = 4; j < M - 4; j++)
        for (long i = 4; i < N - 4; i++)
            u[k][j][i] = 2 * a[k][j][i] - u[k][j][i] + v[k][j][i] * (c0 * a[k][j][i]
                + c1 * (a[k][j][i - 1] + a[k][j][i + 1] + a[k][j - 1][i]
                      + a[k][j + 1][i] + a[k - 1][j][i] + a[k + 1][j][i])
                + c2 * (a[k][j][i - 2] + a[k][j][i + 2] + a[k][j - 2][i]
                      + a[k][j + 2][i] + a[k - 2][j][i] + a[k + 2][j][i])
                + c3 * (a[k][j][i - 3] + a[k][j][i + 3] + a[k][j - 3][i]
                      + a[k][j + 3][i] + a[k - 3][j][i] + a[k + 3][j][i])
                + c4 * (a[k][j][i - 4] + a[k][j][i + 4] + a[k][j - 4][i]
                      + a[k][j + 4][i] + a[k - 4][j][i] + a[k + 4][j][i]));
