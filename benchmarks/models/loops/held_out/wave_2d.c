double a[M][N], u[M][N], v[M][N];

for (long j = 1; j < M - 1; j++)
    for (long i = 1; i < N - 1; i++)
        u[j][i] = 2 * a[j][i] - u[j][i]
                + v[j][i] * (a[j][i - 1] + a[j][i + 1] + a[j - 1][i] + a[j + 1][i] - 4 * a[j][i]);
