float a[N], b[N], c[N], d[N];

for (long i = 0; i < N; i++)
    a[i] = b[i] + c[i] * d[i];
