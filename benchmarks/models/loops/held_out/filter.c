float a[N], b[N], p, q, r;

for (long i = 2; i < N - 2; i++)
    b[i] = p * a[i] + q * (a[i - 1] + a[i + 1]) + r * (a[i - 2] + a[i + 2]);
