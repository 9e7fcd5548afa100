float a[N], s;
int q[N];

for (long i = 0; i < N; i++)
    a[i] += s * q[i];
