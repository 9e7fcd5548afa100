double records[N][41], a[N], s;

for (long i = 0; i < N; i++)
    a[i] = s * records[i][3];
