double a[N], b[N], s;

for (long i = 1; i < N; i++)
    a[i] = s * a[i - 1] + b[i];
