double a[N], b[N], sum;

for (long i = 0; i < N; i++)
    sum += a[i] * b[i];
