// A driver and a CUPTI in one library, for a GPU that only pretends to run kernels.
//
// It is built against NVIDIA's headers, so every struct that kernroof passes or reads has their
// layout. It aborts where the real ones would hang or corrupt data. Functions that are not here are
// stubs, which __init__.py adds.
//
// Variables of the environment choose its faults: NO_GPU_RECORDS, STALE_GRAPH_IDS and
// COUNTERS_ARE_FORBIDDEN. CAPABILITY is ten times the compute capability, and GIB_HELD the memory in use.
// GPU_NAME replaces its name.
#include <cupti.h>
#include <cupti_pcsampling.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_sass_metrics.h>
#include <cupti_target.h>
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#define REQUIRE(condition) \
    if (!(condition)) std::fprintf(stderr, "simulated GPU: %s\n", #condition), std::abort()
#define SIZED(type) REQUIRE(p->structSize == type##_Params_STRUCT_SIZE && !p->pPriv)

// What a launch does. `time` and `gap` are nanoseconds, and `dirty` is what it pushes out of L2.
struct Kernel {
    const char *name;
    unsigned blocks, threads, shared;
    double time, gap, read, written, multiply_adds, tensor_operations, half_multiply_adds, dirty;
    // Of the bytes that it reads, and of its cycles.
    double unused_share, special_share, waiting_share;
};

static std::recursive_mutex lock;
static const CUcontext CONTEXT = (CUcontext)0x10;
static std::atomic<bool> is_initialised, is_capturing, is_counting, is_hung;
static std::atomic<uint32_t> correlation;
static thread_local bool is_initialising;
static CUpti_CallbackFunc subscriber;
static void *subscriber_data;
static thread_local bool is_at_exit;
static std::set<uint32_t> callbacks, events, kinds;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static uint8_t *buffer;
static size_t capacity, used;
static uint64_t gpu_clock;
static std::vector<Kernel> counted;
static size_t most_ranges;
static bool is_enabled, is_configured, is_replaying, is_sampling;
static int sessions, replays, finalizations, dirtyings, cache_resets;

// A graph's handle is its place here, plus one. A node's handle is its id.
struct Node { Kernel kernel; uint64_t id; };
static std::vector<std::vector<Node>> graphs;
static uint64_t nodes;

// What ran while the sampler did.
struct Sampled { Kernel kernel; uint64_t start, end; };
static std::vector<Sampled> sampled;
static uint64_t interval, sampled_until;

#include "inspection.h"

static uint64_t now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

static int capability() { return std::atoi(std::getenv("CAPABILITY") ?: "90"); }

static void deliver() {
    if (buffer) complete(nullptr, 0, buffer, capacity, used);
    buffer = nullptr;
}

// All records take this much room.
constexpr size_t RECORD = 256;

template <class Record> static void emit(const Record &record) {
    static_assert(sizeof record <= RECORD);
    if (!kinds.count(record.kind)) return;
    if (buffer && used + RECORD > capacity) deliver();
    size_t most;
    if (!buffer) request(&buffer, &capacity, &most), used = 0;
    std::memcpy(buffer + used, &record, sizeof record);
    used += RECORD;
}

template <class Record> static void run(Record record, double gap, double time, uint32_t serial) {
    std::lock_guard guard(lock);
    REQUIRE(!(is_counting && is_replaying));
    record.start = gpu_clock += gap;
    record.end = gpu_clock += time;
    record.correlationId = serial;
    if (record.graphId && std::getenv("STALE_GRAPH_IDS")) {
        // Only its time tells where it belongs, so that has to be the host's.
        record.correlationId = 1, record.start = now(), record.end = record.start + time;
        while (now() <= record.end) {}
    }
    if (!std::getenv("NO_GPU_RECORDS")) emit(record);
}

static void announce(CUpti_CallbackId event, uint64_t node, uint64_t original = 0) {
    CUpti_GraphData graph{nullptr, nullptr, (CUgraphNode)node, (CUgraphNode)original};
    CUpti_ResourceData data{CONTEXT, {}, &graph};
    if (subscriber && events.count(event)) subscriber(subscriber_data, CUPTI_CB_DOMAIN_RESOURCE, event, &data);
}

static void run(const Kernel &kernel, uint32_t serial, uint64_t node = 0) {
    static auto &names = *new std::set<std::string>;
    std::lock_guard guard(lock);
    if (is_capturing) {
        graphs.back().push_back({kernel, ++nodes});
        graphs.back().back().kernel.name = names.insert(kernel.name).first->c_str();
        return announce(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, nodes);
    }
    run_code(kernel.name);
    // The real profiler drops such a graph's kernels.
    REQUIRE(!(node && is_counting));
    if (is_counting) {
        REQUIRE(!kinds.count(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) && !std::strstr(kernel.name, "nccl"));
        replays += is_replaying;
        return counted.push_back(kernel);
    }
    CUpti_ActivityKernel10 record{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL};
    record.name = names.insert(kernel.name).first->c_str();
    record.gridX = kernel.blocks, record.blockX = kernel.threads, record.registersPerThread = 32;
    record.gridY = record.gridZ = record.blockY = record.blockZ = 1;
    record.dynamicSharedMemory = kernel.shared, record.graphId = node != 0, record.graphNodeId = node;
    run(record, kernel.gap, kernel.time, serial);
    if (is_sampling) sampled.push_back({kernel, gpu_clock - uint64_t(kernel.time), gpu_clock});
}

template <class Body> static CUresult call(uint32_t id, const void *parameters, const char *symbol, Body body) {
    CUresult result = CUDA_SUCCESS;
    CUpti_CallbackData data{CUPTI_API_ENTER, "", parameters, &result, symbol, CONTEXT};
    data.correlationId = ++correlation;
    // Another thread may unsubscribe meanwhile.
    CUpti_CallbackFunc heard = (std::lock_guard(lock), callbacks.count(id) ? subscriber : nullptr);
    if (heard) heard(subscriber_data, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    {
        std::lock_guard guard(lock);
        emit(CUpti_ActivityAPI{CUPTI_ACTIVITY_KIND_DRIVER, id, now(), now(), 0, 0, data.correlationId});
    }
    body(data.correlationId);
    data.callbackSite = CUPTI_API_EXIT, is_at_exit = true;
    if (heard) heard(subscriber_data, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    is_at_exit = false;
    return result;
}

#define ID(name) CUPTI_DRIVER_TRACE_CBID_##name
#define NAMED(name) {ID(name), #name}
static const std::map<uint32_t, const char *> CALLS{
    NAMED(cuLaunchKernel), NAMED(cuLaunchKernelEx_ptsz), NAMED(cuGraphLaunch), NAMED(cuMemcpyHtoDAsync_v2),
    NAMED(cuStreamBeginCapture_v2), NAMED(cuStreamEndCapture), NAMED(cuEventElapsedTime_v2), NAMED(cuCtxGetSharedMemConfig),
    NAMED(cuEventCreate)};

static double instructions(const Kernel &kernel) { return 1 + (kernel.read + kernel.written) / 512 + kernel.multiply_adds / 32; }
static double asked_for(const Kernel &kernel) { return kernel.read * (1 - kernel.unused_share); }
static double tensor_percent(const Kernel &kernel) { return kernel.tensor_operations ? 100 * kernel.tensor_operations / 1e6 / kernel.time : 0; }
// A kernel with 32 bytes of shared memory multiplies in tf32, and any other in bf16.
static bool is_tf32(const Kernel &kernel) { return kernel.shared == 32; }

static const std::map<std::string, double (*)(const Kernel &)> METRICS{
    {"gpu__time_duration", [](auto &kernel) { return kernel.time + 2000; }},
    {"dram__bytes_read", [](auto &kernel) { return kernel.read; }},
    {"dram__bytes_write", [](auto &kernel) { return kernel.written + kernel.dirty; }},
    {"lts__t_sectors_srcunit_tex", [](auto &kernel) { return (kernel.read + kernel.written) / 32; }},
    {"lts__t_sectors_srcunit_tex_op_read", [](auto &kernel) { return kernel.read / 32; }},
    {"sm__warps_active", [](auto &) { return 75.0; }},
    {"sm__pipe_tensor_cycles_active", tensor_percent},
    {"sm__pipe_tensor_cycles_active_realtime", tensor_percent},
    {"smsp__inst_executed", instructions},
    {"smsp__sass_inst_executed", instructions},
    {"smsp__inst_executed.avg.pct_of_peak_sustained_elapsed", [](auto &) { return 1.0; }},
    {"sm__cycles_active", [](auto &kernel) { return 100 * std::fmin(1, kernel.blocks / 132.0); }},
    {"sm__inst_executed_pipe_xu_realtime", [](auto &kernel) { return 100 * kernel.special_share; }},
    {"sm__warps_active.sum", [](auto &) { return 1e6; }},
    {"smsp__warps_issue_stalled_long_scoreboard", [](auto &kernel) { return 1e6 * kernel.waiting_share; }},
    {"smsp__sass_thread_inst_executed_pred_on", [](auto &kernel) { return 32 * instructions(kernel); }},
    {"smsp__sass_inst_executed_op_global", [](auto &kernel) { return (asked_for(kernel) + kernel.written) / 128; }},
    {"smsp__sass_data_bytes_mem_global", [](auto &kernel) { return asked_for(kernel) + kernel.written; }},
    {"smsp__sass_data_bytes_mem_global_op_ld", asked_for},
    {"smsp__sass_data_bytes_mem_global_op_st", [](auto &kernel) { return kernel.written; }},
    {"smsp__sass_sectors_mem_global", [](auto &kernel) { return (kernel.read + kernel.written) / 32; }},
    {"smsp__sass_l1tex_tags_mem_global", [](auto &kernel) { return (kernel.read + kernel.written) / 128; }},
    {"smsp__sass_l1tex_t_sectors_pipe_lsu_mem_global_op_st", [](auto &kernel) { return kernel.written / 32; }},
    {"smsp__sass_thread_inst_executed_op_ffma_pred_on", [](auto &kernel) { return kernel.multiply_adds; }},
    {"smsp__sass_thread_inst_executed_op_hfma_pred_on", [](auto &kernel) { return kernel.half_multiply_adds; }},
    {"smsp__sass_thread_inst_executed_op_dfma_pred_on", [](auto &) { return 0.0; }},
    {"sm__ops_path_tensor_src_bf16_dst_fp32", [](auto &kernel) { return kernel.tensor_operations * !is_tf32(kernel); }},
    {"sm__ops_path_tensor_src_tf32_dst_fp32", [](auto &kernel) { return kernel.tensor_operations * is_tf32(kernel); }},
};

// Counters of one group share a pass, and the time goes with any that is not patched in.
static size_t passes_for(const char **names, size_t count) {
    std::set<std::string> groups;
    bool has_time = false;
    for (std::string name : std::vector(names, names + count)) {
        if (name.find("gpu__time") == 0) has_time = true;
        else groups.insert(name.find("sass") != name.npos ? "patched" : name.find("ops_path") != name.npos ? name : "traffic");
    }
    return groups.size() + (has_time && groups == std::set<std::string>{"patched"});
}

// An image of counter data. Its ranges or samples follow.
struct Image { size_t count; Sampled ranges[]; };

extern "C" {

// What the tests call.
void launch(const Kernel *kernel, int is_configured) {
    CUlaunchConfig config{kernel->blocks, 1, 1, kernel->threads, 1, 1, kernel->shared};
    cuLaunchKernelEx_ptsz_params configured{&config};
    cuLaunchKernel_params plain{nullptr, kernel->blocks, 1, 1, kernel->threads, 1, 1, kernel->shared};
    auto body = [&](uint32_t serial) { run(*kernel, serial); };
    is_configured ? call(ID(cuLaunchKernelEx_ptsz), &configured, kernel->name, body) : call(ID(cuLaunchKernel), &plain, kernel->name, body);
}
void launch_graph(const Kernel *kernel) {
    cuGraphLaunch_params parameters{(CUgraphExec)kernel};
    call(ID(cuGraphLaunch), &parameters, nullptr, [&](uint32_t serial) { run(*kernel, serial, -1); });
}
void replay(size_t graph) {
    cuGraphLaunch_params parameters{(CUgraphExec)graph};
    call(ID(cuGraphLaunch), &parameters, nullptr, [&](uint32_t serial) { for (Node &node : graphs[graph - 1]) run(node.kernel, serial, node.id); });
}
// Returns the graph. Its nodes get new ids at the end, as in an instantiation.
int capture(int is_on) {
    call(is_on ? ID(cuStreamBeginCapture_v2) : ID(cuStreamEndCapture), nullptr, nullptr, [&](uint32_t) { REQUIRE(!is_enabled); is_capturing = is_on; });
    if (is_on) graphs.emplace_back();
    for (Node &node : graphs.back()) announce(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, ++nodes, node.id), node.id = nodes;
    return graphs.size();
}
// Returns a graph whose one node is added without a capture.
int build_graph(const Kernel *kernel) {
    graphs.push_back({{*kernel, ++nodes}});
    announce(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, nodes);
    return graphs.size();
}
void download(double bytes, double time) {
    CUpti_ActivityMemcpy6 record{CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH};
    record.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, record.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, record.bytes = bytes;
    call(ID(cuMemcpyHtoDAsync_v2), nullptr, nullptr, [&](uint32_t serial) { run(record, 0, time, serial); });
}
void upload(double bytes, double time, int is_pageable) {
    CUpti_ActivityMemcpy6 record{CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD};
    record.srcKind = is_pageable ? CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE : CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
    record.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, record.bytes = bytes;
    call(ID(cuMemcpyHtoDAsync_v2), nullptr, nullptr, [&](uint32_t serial) { run(record, 0, time, serial); });
}
void duplicate(double bytes, double time) {
    CUpti_ActivityMemcpy6 record{CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD};
    record.srcKind = record.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, record.bytes = bytes;
    call(ID(cuMemcpyHtoDAsync_v2), nullptr, nullptr, [&](uint32_t serial) { run(record, 0, time, serial); });
}
void read_timer() { call(ID(cuEventElapsedTime_v2), nullptr, nullptr, [](uint32_t) {}); }
void make_event(unsigned flags) {
    cuEventCreate_params parameters{nullptr, flags};
    call(ID(cuEventCreate), &parameters, nullptr, [](uint32_t) {});
}
void hang() { is_hung = true; }
int has_session() { return is_enabled; }
int sessions_so_far() { return sessions; }
int replays_so_far() { return replays; }
int finalizations_so_far() { return finalizations; }
int dirtyings_so_far() { return dirtyings; }
int cache_resets_so_far() { return cache_resets; }
int has_started() { return is_initialised; }

#define DRIVER(signature, ...) CUresult signature { __VA_ARGS__; return CUDA_SUCCESS; }
DRIVER(cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction), *value = attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0)
DRIVER(cuDriverGetVersion(int *version), *version = 13000)
CUresult cuInit(unsigned) {
    REQUIRE(!is_initialising);
    const char *injected = std::getenv("CUDA_INJECTION64_PATH");
    if (!is_initialised && injected) {
        void *library = dlopen(injected, RTLD_NOW);
        REQUIRE(library);
        is_initialising = true, ((int (*)())dlsym(library, "InitializeInjection"))(), is_initialising = false;
    }
    return is_initialised = true, CUDA_SUCCESS;
}
DRIVER(cuMemGetInfo(size_t *free, size_t *total), *total = 80ul << 30, *free = *total - (std::atol(std::getenv("GIB_HELD") ?: "1") << 30))
DRIVER(cuDeviceGetCount(int *count), REQUIRE(!is_initialising); *count = 1; if (!is_initialised) return CUDA_ERROR_NOT_INITIALIZED)
DRIVER(cuDeviceGet(CUdevice *device, int), *device = 0)
DRIVER(cuDeviceGetName(char *name, int, CUdevice), std::strcpy(name, std::getenv("GPU_NAME") ?: "NVIDIA H100 80GB HBM3"))
DRIVER(cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice),
       *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? capability() / 10
                : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? capability() % 10
                                                                            : 1024)
DRIVER(cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice), *context = CONTEXT)
DRIVER(cuDevicePrimaryCtxGetState(CUdevice, unsigned *, int *is_active), *is_active = 1)
DRIVER(cuCtxGetCurrent(CUcontext *context), *context = CONTEXT)
DRIVER(cuCtxGetDevice(CUdevice *device), *device = 0)
DRIVER(cuCtxSynchronize(), REQUIRE(!is_capturing); if (is_hung) std::this_thread::sleep_for(std::chrono::seconds(30)), std::abort())
DRIVER(cuMemAlloc(CUdeviceptr *address, size_t), *address = 0x1000)
DRIVER(cuMemFree(CUdeviceptr), )
DRIVER(cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream), dirtyings++)
DRIVER(cuCtxResetPersistingL2Cache(), cache_resets++)
DRIVER(cuDeviceTotalMem(size_t *bytes, CUdevice), *bytes = 1 << 30)
DRIVER(cuStreamCreate(CUstream *stream, unsigned), *stream = (CUstream)0x20)
DRIVER(cuStreamDestroy(CUstream), )
DRIVER(cuCtxGetSharedMemConfig(CUsharedconfig *), call(ID(cuCtxGetSharedMemConfig), nullptr, nullptr, [](uint32_t) {}))

// kernroof's own kernels take 2 µs, and an event reads the GPU's clock.
DRIVER(cuLibraryLoadData(CUlibrary *, const void *, CUjit_option *, void **, unsigned, CUlibraryOption *, void **, unsigned), )
DRIVER(cuLibraryGetKernel(CUkernel *kernel, CUlibrary, const char *name), *kernel = (CUkernel)strdup(name))
DRIVER(cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned, CUstream, void **, void **),
       Kernel own{(const char *)kernel, blocks, threads, 0, 2000}; launch(&own, false))
DRIVER(cuMemHostAlloc(void **address, size_t bytes, unsigned), *address = std::malloc(bytes))
DRIVER(cuEventCreate(CUevent *event, unsigned), *event = (CUevent) new uint64_t)
DRIVER(cuEventRecord(CUevent event, CUstream), *(uint64_t *)event = gpu_clock)
DRIVER(cuEventSynchronize(CUevent), )
#undef cuEventElapsedTime
DRIVER(cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end), *milliseconds = 1e-6 * (*(uint64_t *)end - *(uint64_t *)start))

int nvmlInit_v2() { return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **) { return index; }
int nvmlDeviceGetCudaComputeCapability(void *, int *major, int *minor) { return *major = capability() / 10, *minor = capability() % 10, 0; }

#define CUPTI(signature, ...) CUptiResult signature { std::lock_guard guard(lock); __VA_ARGS__; return CUPTI_SUCCESS; }
CUPTI(cuptiGetVersion(uint32_t *version), *version = 130000)
CUptiResult cuptiGetTimestamp(uint64_t *time) { return *time = now(), CUPTI_SUCCESS; }
CUptiResult cuptiGetDeviceId(CUcontext, uint32_t *device) { return *device = 0, CUPTI_SUCCESS; }
CUPTI(cuptiSubscribe(CUpti_SubscriberHandle *, CUpti_CallbackFunc callback, void *data),
      if (subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
      subscriber = callback, subscriber_data = data, gpu_clock = now())
CUPTI(cuptiUnsubscribe(CUpti_SubscriberHandle), subscriber = nullptr, callbacks.clear(), events.clear())
CUPTI(cuptiFinalize(), REQUIRE(!is_enabled && !has_sampler && !is_patching && !buffer && is_at_exit); can_be_sampled.clear(), finalizations++)
CUPTI(cuptiGetCallbackName(CUpti_CallbackDomain, uint32_t id, const char **name),
      if (!CALLS.count(id)) return CUPTI_ERROR_INVALID_PARAMETER;
      *name = CALLS.at(id))
CUPTI(cuptiEnableCallback(uint32_t is_on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id),
      auto &heard = domain == CUPTI_CB_DOMAIN_RESOURCE ? events : callbacks;
      if (is_on) heard.insert(id); else heard.erase(id))
CUPTI(cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id), *id = (uint64_t)node)
CUPTI(cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc one, CUpti_BuffersCallbackCompleteFunc other), request = one, complete = other)
CUPTI(cuptiActivityEnable(CUpti_ActivityKind kind), REQUIRE(!has_sampler); kinds.insert(kind))
CUPTI(cuptiActivityDisable(CUpti_ActivityKind kind), kinds.erase(kind))
CUPTI(cuptiActivityFlushAll(uint32_t), deliver())
CUPTI(cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *count), *count = 0)
CUPTI(cuptiActivityGetNextRecord(uint8_t *start, size_t bytes, CUpti_Activity **record),
      uint8_t *next = *record ? (uint8_t *)*record + RECORD : start;
      if (next >= start + bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
      *record = (CUpti_Activity *)next)

#define PROFILER(function, type, ...) CUPTI(function(type##_Params *p), SIZED(type); __VA_ARGS__)
static Image *data;
PROFILER(cuptiProfilerInitialize, CUpti_Profiler_Initialize, )
PROFILER(cuptiProfilerDeInitialize, CUpti_Profiler_DeInitialize, REQUIRE(!is_enabled))
PROFILER(cuptiDeviceGetChipName, CUpti_Device_GetChipName, p->pChipName = "GH100")
PROFILER(cuptiProfilerGetCounterAvailability, CUpti_Profiler_GetCounterAvailability,
         if (std::getenv("COUNTERS_ARE_FORBIDDEN")) return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
         REQUIRE(p->ctx == CONTEXT); p->counterAvailabilityImageSize = 8)
PROFILER(cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize,
         REQUIRE((p->profilerType == CUPTI_PROFILER_TYPE_RANGE_PROFILER) == !!p->pCounterAvailabilityImage);
         p->pHostObject = (CUpti_Profiler_Host_Object *)new size_t)
PROFILER(cuptiProfilerHostDeinitialize, CUpti_Profiler_Host_Deinitialize, delete (size_t *)p->pHostObject)
PROFILER(cuptiProfilerHostGetBaseMetrics, CUpti_Profiler_Host_GetBaseMetrics,
         static const char *names[64]; p->ppMetricNames = names;
         for (auto &metric : METRICS) names[p->numMetrics++] = metric.first.c_str())
// A host and its configuration hold the number of passes.
PROFILER(cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics, *(size_t *)p->pHostObject = passes_for(p->ppMetricNames, p->numMetrics))
PROFILER(cuptiProfilerHostGetConfigImageSize, CUpti_Profiler_Host_GetConfigImageSize, p->configImageSize = 1)
PROFILER(cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage, *p->pConfigImage = *(size_t *)p->pHostObject)
PROFILER(cuptiProfilerHostGetNumOfPasses, CUpti_Profiler_Host_GetNumOfPasses, p->numOfPasses = *p->pConfigImage)
PROFILER(cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues,
         auto image = (const Image *)p->pCounterDataImage; REQUIRE(p->rangeIndex < image->count);
         for (size_t at = 0; at < p->numMetrics; at++) {
             std::string name = p->ppMetricNames[at];
             p->pMetricValues[at] = METRICS.at(METRICS.count(name) ? name : name.substr(0, name.find('.')))(image->ranges[p->rangeIndex].kernel);
         })

PROFILER(cuptiRangeProfilerEnable, CUpti_RangeProfiler_Enable,
         REQUIRE(p->ctx == CONTEXT && !is_enabled && !is_capturing); is_enabled = true, sessions++)
PROFILER(cuptiRangeProfilerDisable, CUpti_RangeProfiler_Disable, REQUIRE(!is_counting); is_enabled = is_configured = false)
PROFILER(cuptiRangeProfilerGetCounterDataSize, CUpti_RangeProfiler_GetCounterDataSize,
         REQUIRE(p->maxNumRangeTreeNodes >= p->maxNumOfRanges); p->counterDataSize = sizeof(Image) + p->maxNumOfRanges * sizeof(Sampled))
PROFILER(cuptiRangeProfilerCounterDataImageInitialize, CUpti_RangeProfiler_CounterDataImage_Initialize, data = (Image *)p->pCounterData, data->count = 0)
PROFILER(cuptiRangeProfilerSetConfig, CUpti_RangeProfiler_SetConfig,
         is_replaying = p->replayMode == CUPTI_KernelReplay, most_ranges = p->maxRangesPerPass;
         REQUIRE(!is_configured && p->range == CUPTI_AutoRange && p->pCounterDataImage == (uint8_t *)data);
         REQUIRE(is_replaying || p->replayMode == CUPTI_UserReplay && *p->pConfig == 1);
         REQUIRE(p->counterDataImageSize == sizeof(Image) + most_ranges * sizeof(Sampled));
         REQUIRE(p->numNestingLevels == 1 && p->minNestingLevel == 1 && p->targetNestingLevel == 1 && !p->passIndex);
         is_configured = true)
PROFILER(cuptiRangeProfilerStart, CUpti_RangeProfiler_Start, REQUIRE(is_configured && !is_counting && !is_capturing); is_counting = true, counted.clear())
PROFILER(cuptiRangeProfilerStop, CUpti_RangeProfiler_Stop, REQUIRE(is_counting); is_counting = false)
PROFILER(cuptiRangeProfilerDecodeData, CUpti_RangeProfiler_DecodeData,
         for (Kernel &kernel : counted) if (data->count < most_ranges) data->ranges[data->count++] = {kernel}; else p->numOfRangeDropped++)
PROFILER(cuptiRangeProfilerGetCounterDataInfo, CUpti_RangeProfiler_GetCounterDataInfo, p->numTotalRanges = ((const Image *)p->pCounterDataImage)->count)

PROFILER(cuptiPmSamplingEnable, CUpti_PmSampling_Enable, REQUIRE(!is_enabled && !is_capturing); is_enabled = true)
PROFILER(cuptiPmSamplingDisable, CUpti_PmSampling_Disable, is_enabled = is_sampling = false)
PROFILER(cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig, REQUIRE(*p->pConfig == 1); interval = p->samplingInterval)
PROFILER(cuptiPmSamplingStart, CUpti_PmSampling_Start, is_sampling = true, sampled.clear(), sampled_until = gpu_clock - 3 * interval)
PROFILER(cuptiPmSamplingStop, CUpti_PmSampling_Stop, is_sampling = false)
PROFILER(cuptiPmSamplingGetCounterDataSize, CUpti_PmSampling_GetCounterDataSize, p->counterDataSize = sizeof(Image) + p->maxSamples * sizeof(Sampled))
PROFILER(cuptiPmSamplingCounterDataImageInitialize, CUpti_PmSampling_CounterDataImage_Initialize, ((Image *)p->pCounterData)->count = 0)
PROFILER(cuptiPmSamplingDecodeData, CUpti_PmSampling_DecodeData,
         auto image = (Image *)p->pCounterDataImage;
         for (; sampled_until < gpu_clock && sizeof(Image) + image->count * sizeof(Sampled) < p->counterDataImageSize; sampled_until += interval) {
             Sampled sample{{.time = double(interval)}, sampled_until, sampled_until + interval};
             for (auto &[kernel, start, end] : sampled) {
                 double part = std::fmax(0, int64_t(std::min(end, sample.end) - std::max(start, sample.start))) / kernel.time;
                 sample.kernel.read += part * kernel.read, sample.kernel.written += part * kernel.written;
                 sample.kernel.tensor_operations += part * kernel.tensor_operations;
             }
             image->ranges[image->count++] = sample;
         }
         p->decodeStopReason = sampled_until < gpu_clock ? CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL : CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS)
PROFILER(cuptiPmSamplingGetCounterDataInfo, CUpti_PmSampling_GetCounterDataInfo, p->numCompletedSamples = ((const Image *)p->pCounterDataImage)->count)
PROFILER(cuptiPmSamplingCounterDataGetSampleInfo, CUpti_PmSampling_CounterData_GetSampleInfo,
         auto &sample = ((const Image *)p->pCounterDataImage)->ranges[p->sampleIndex];
         p->startTimestamp = sample.start, p->endTimestamp = sample.end)
}
