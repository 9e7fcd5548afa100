float a[N], b[N], s;

for (long i = 0; i < N; i++)
    a[i] = b[i] / (s + b[i] * b[i]);
