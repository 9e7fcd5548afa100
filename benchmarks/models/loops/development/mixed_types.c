double a[N], b[N];
float c[N];

for (long i = 0; i < N; i++)
    a[i] = b[i] * c[i];
