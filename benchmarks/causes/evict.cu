// Reads more than L2 holds, so that the next kernel finds it cold and clean. `room` is all zeros.
extern "C" __global__ void evict(float4* room) {
    float4 value = room[blockIdx.x * blockDim.x + threadIdx.x];
    if (value.x + value.y + value.z + value.w != 0) room->x = 0;
}
