float a[N], b[N], s;

for (long i = 0; i < N; i++)
    a[i] = s * b[i];
