double a[N], sum, lost;

for (long i = 0; i < N; i++) {
    double term = a[i] - lost;
    double next = sum + term;
    lost = (next - sum) - term;
    sum = next;
}
