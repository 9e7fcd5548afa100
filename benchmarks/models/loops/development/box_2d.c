float a[M][N], b[M][N], p, q, r;

for (long j = 1; j < M - 1; j++)
    for (long i = 1; i < N - 1; i++)
        b[j][i] = p * a[j][i] + q * (a[j][i - 1] + a[j][i + 1] + a[j - 1][i] + a[j + 1][i])
                + r * (a[j - 1][i - 1] + a[j - 1][i + 1] + a[j + 1][i - 1] + a[j + 1][i + 1]);
