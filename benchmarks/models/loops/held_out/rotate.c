double x[N], y[N], u[N], v[N], c, s;

for (long i = 0; i < N; i++) {
    u[i] = c * x[i] + s * y[i];
    v[i] = c * y[i] - s * x[i];
}
