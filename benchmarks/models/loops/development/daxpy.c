double x[N], y[N], s;

for (long i = 0; i < N; i++)
    y[i] += s * x[i];
