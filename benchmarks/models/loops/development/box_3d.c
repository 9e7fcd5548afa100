double a[L][M][N], b[L][M][N], s;

for (long k = 1; k < L - 1; k++)
    for (long j = 1; j < M - 1; j++)
        for (long i = 1; i < N - 1; i++)
            b[k][j][i] = s * (
                a[k - 1][j - 1][i - 1] + a[k - 1][j - 1][i] + a[k - 1][j - 1][i + 1]
                + a[k - 1][j][i - 1] + a[k - 1][j][i] + a[k - 1][j][i + 1]
                + a[k - 1][j + 1][i - 1] + a[k - 1][j + 1][i] + a[k - 1][j + 1][i + 1]
                + a[k][j - 1][i - 1] + a[k][j - 1][i] + a[k][j - 1][i + 1]
                + a[k][j][i - 1] + a[k][j][i] + a[k][j][i + 1]
                + a[k][j + 1][i - 1] + a[k][j + 1][i] + a[k][j + 1][i + 1]
                + a[k + 1][j - 1][i - 1] + a[k + 1][j - 1][i] + a[k + 1][j - 1][i + 1]
                + a[k + 1][j][i - 1] + a[k + 1][j][i] + a[k + 1][j][i + 1]
                + a[k + 1][j + 1][i - 1] + a[k + 1][j + 1][i] + a[k + 1][j + 1][i + 1]);
