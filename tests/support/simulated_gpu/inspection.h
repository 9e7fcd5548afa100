// The code of the simulated GPU's kernels: their modules, PC sampling and SASS metrics. For cuda.cpp.
//
// As in CUPTI 13.0, SASS metrics take one configuration in the life of a process, and are all zero for
// a kernel that has an activity record. A kernel that was first counted without the sampler has no samples.

// What an instruction does in each launch: a reason for which it stalls, or a SASS metric.
struct Figure { uint32_t offset; std::string name; uint32_t value; };
struct Compiled { uint32_t module; std::vector<Figure> figures; };

static std::vector<std::string> modules;
static std::map<std::string, Compiled> compiled;
static std::vector<std::pair<const char *, Figure>> found;
static std::vector<std::string> sass_metrics;
static std::set<uint64_t> configured_metrics;
static bool has_sampler, is_sampling_pcs, is_patching;
static std::map<std::string, bool> can_be_sampled;
static int inspections;
static const char *REASONS[] = {
    "smsp__pcsamp_sample_count", "smsp__pcsamp_warps_issue_stalled_selected",
    "smsp__pcsamp_warps_issue_stalled_long_scoreboard", "smsp__pcsamp_warps_issue_stalled_long_scoreboard_not_issued"};

static uint64_t metric_id(const std::string &name) {
    if (!std::count(sass_metrics.begin(), sass_metrics.end(), name)) sass_metrics.push_back(name);
    return 100 + (std::find(sass_metrics.begin(), sass_metrics.end(), name) - sass_metrics.begin());
}

static void run_code(const char *name) {
    REQUIRE(!(is_enabled && (is_sampling_pcs || is_patching)));
    if (is_counting || is_patching || has_sampler) can_be_sampled.insert({name, has_sampler});
    inspections += is_sampling_pcs || is_patching;
    auto kernel = compiled.find(name);
    if (kernel == compiled.end()) return;
    const std::string &image = modules[kernel->second.module];
    CUpti_ModuleResourceData module{kernel->second.module, image.size(), image.data()};
    CUpti_ResourceData data{CONTEXT, {}, &module};
    if (subscriber && events.count(CUPTI_CBID_RESOURCE_MODULE_PROFILED))
        subscriber(subscriber_data, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_PROFILED, &data);
    for (Figure figure : kernel->second.figures) {
        bool is_stall = figure.name.find("pcsamp") != figure.name.npos;
        if (is_patching && kinds.count(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) figure.value = 0;
        if (is_stall ? is_sampling_pcs && can_be_sampled[name] : is_patching && configured_metrics.count(metric_id(figure.name)))
            found.push_back({kernel->first.c_str(), figure});
    }
}

extern "C" {

// What the tests call. Later launches of that name run this code.
void load_kernel(const char *name, const char *image, size_t bytes) {
    compiled[name] = {uint32_t(modules.size())};
    modules.emplace_back(image, bytes);
}
void add_figure(const char *kernel, uint32_t offset, const char *name, uint32_t value) { compiled.at(kernel).figures.push_back({offset, name, value}); }
int shows_modules() { return events.count(CUPTI_CBID_RESOURCE_MODULE_PROFILED); }
int inspections_so_far() { return inspections; }

#define INSPECTOR(function, type, is_sized, ...) CUptiResult function(type *p) { \
    std::lock_guard guard(lock); REQUIRE((is_sized) && !p->pPriv); \
    if (std::getenv("COUNTERS_ARE_FORBIDDEN")) return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES; \
    __VA_ARGS__; return CUPTI_SUCCESS; }
#define SAMPLER(name, type, ...) INSPECTOR(cuptiPCSampling##name, CUpti_PCSampling##type##Params, p->size == CUpti_PCSampling##type##ParamsSize && p->ctx == CONTEXT, __VA_ARGS__)
#define PATCHER(name, type, ...) INSPECTOR(cuptiSassMetrics##name, CUpti_SassMetrics##type##_Params, p->structSize == CUpti_SassMetrics##type##_Params_STRUCT_SIZE, __VA_ARGS__)

static const void *configured_buffer;
SAMPLER(Enable, Enable, REQUIRE(!has_sampler && !is_capturing); has_sampler = true)
SAMPLER(Disable, Disable, REQUIRE(has_sampler && !is_sampling_pcs); has_sampler = false, configured_buffer = nullptr)
SAMPLER(GetNumStallReasons, GetNumStallReasons, *p->numStallReasons = std::size(REASONS))
SAMPLER(GetStallReasons, GetStallReasons,
        for (size_t at = 0; at < p->numStallReasons; at++) p->stallReasonIndex[at] = 7 + at, std::strcpy(p->stallReasons[at], REASONS[at]))
SAMPLER(SetConfigurationAttribute, ConfigurationInfo,
        for (auto &info : std::vector(p->pPCSamplingConfigurationInfo, p->pPCSamplingConfigurationInfo + p->numAttributes)) {
            uint32_t period = info.attributeData.samplingPeriodData.samplingPeriod;
            REQUIRE(info.attributeType != CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD || (5 <= period && period <= 31));
            if (info.attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER)
                configured_buffer = info.attributeData.samplingDataBufferData.samplingDataBuffer;
        })
SAMPLER(Start, Start, REQUIRE(configured_buffer && !is_sampling_pcs); is_sampling_pcs = true, found.clear())
SAMPLER(Stop, Stop, REQUIRE(is_sampling_pcs); is_sampling_pcs = false)
// It hands out a few at a time.
SAMPLER(GetData, GetData,
        auto data = (CUpti_PCSamplingData *)p->pcSamplingData;
        REQUIRE(data != configured_buffer && data->size == sizeof *data && data->collectNumPcs >= 3);
        for (data->totalNumPcs = 0; data->totalNumPcs < 3 && !found.empty(); found.pop_back()) {
            auto &[name, figure] = found.back();
            CUpti_PCSamplingPCData &place = data->pPcData[data->totalNumPcs++];
            REQUIRE(place.size == sizeof place);
            place.functionName = (char *)name, place.pcOffset = figure.offset, place.stallReasonCount = 2;
            place.stallReason[0] = {7, figure.value};
            place.stallReason[1] = {uint32_t(7 + (std::find(REASONS, std::end(REASONS), figure.name) - REASONS)), figure.value};
        }
        data->remainingNumPcs = found.size())

PATCHER(GetProperties, _GetProperties, p->metric.metricId = metric_id(p->pMetricName))
PATCHER(SetConfig, SetConfig,
        if (!configured_metrics.empty()) return CUPTI_ERROR_INVALID_OPERATION;
        for (size_t at = 0; at < p->numOfMetricConfig; at++) configured_metrics.insert(p->pConfigs[at].metricId))
PATCHER(Enable, Enable, REQUIRE(!is_patching && !has_sampler && !configured_metrics.empty() && p->enableLazyPatching); is_patching = true, found.clear())
PATCHER(Disable, Disable, REQUIRE(is_patching); is_patching = false)
PATCHER(GetDataProperties, GetDataProperties, p->numOfPatchedInstructionRecords = found.size(), p->numOfInstances = 1)
PATCHER(FlushData, FlushData,
        for (size_t at = 0; at < p->numOfPatchedInstructionRecords; at++) {
            auto &[name, figure] = found.at(at);
            p->pMetricsData[at].functionName = name, p->pMetricsData[at].pcOffset = figure.offset;
            *p->pMetricsData[at].pInstanceValues = {metric_id(figure.name), figure.value};
        })
}
