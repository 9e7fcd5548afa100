double r[N], x[N], y[N];

for (long i = 0; i < N; i++)
    r[i] = sqrt(x[i] * x[i] + y[i] * y[i]);
