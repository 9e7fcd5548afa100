double a[N], b[N], c[N], s;

for (long i = 0; i < N; i++)
    a[i] = b[i] + s * c[i];
