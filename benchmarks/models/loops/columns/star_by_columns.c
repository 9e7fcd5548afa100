double a[M][N], b[M][N], s;

for (long i = 1; i < N - 1; i++)
    for (long j = 1; j < M - 1; j++)
        b[j][i] = s * (a[j - 1][i] + a[j + 1][i] + a[j][i - 1] + a[j][i + 1]);
