double x[N], y[N], c0, c1, c2, c3;

for (long i = 0; i < N; i++)
    y[i] = c0 + x[i] * (c1 + x[i] * (c2 + x[i] * (c3 + x[i] * (c0 + x[i] * (c1 + x[i] * (c2 + x[i] * c3))))));
