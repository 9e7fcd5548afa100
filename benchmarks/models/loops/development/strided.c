double a[N], b[2 * N], s;

for (long i = 0; i < N; i++)
    a[i] = s * b[2 * i];
