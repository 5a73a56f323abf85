#include "state/join.h"

enum { MAX_RANKS = 1 << 16, USUAL_TIMEOUT_SECONDS = 600 };

static const char *const places[GROUP_COUNT] = {NULL, "parallel.data", "parallel.pipeline", "parallel.tensor"};

static bool has_launcher(void)
{
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

/* The size of the data group stays 0 if the manifest leaves it to the launcher. */
static snug_status read_layout(ranks *ranks, const manifest *manifest, pool *pool)
{
    int32_t *sizes = ranks->sizes;
    TRY(options_read(manifest, pool, "parallel", manifest_get(manifest, "parallel"), &(snug_option){0},
                     "data|pipeline|tensor", &(snug_attrs){0}));
    int64_t total = 1;
    for (int32_t group = SNUG_GROUP_DATA; group < GROUP_COUNT; group++) {
        const json_t *slot = manifest_get(manifest, places[group]);
        const json_t *size = json_is_object(slot) ? member_of(slot, "size") : slot;
        const double number = size ? json_number_value(size) : 1;
        const int32_t most = group == SNUG_GROUP_PIPELINE ? MAX_STAGES : MAX_RANKS;
        REFUSE_KEY_IF(number < 1 || number > most || number != floor(number), manifest, places[group],
                      "expected a count of ranks from 1 to %d, or {\"size\": count, ...}", most);
        sizes[group] = size || group != SNUG_GROUP_DATA ? (int32_t)number : 0;
        total *= (int64_t)number;
    }
    REFUSE_KEY_IF(total > MAX_RANKS, manifest, "parallel", "that is %" PRId64 " ranks, and the limit is %d", total,
                  MAX_RANKS);
    sizes[SNUG_GROUP_ALL] = (int32_t)total;
    return SNUG_OK;
}

/* The manifest's comm is the device's, and also the host's if it can carry host memory. */
static snug_status create_comms(ranks *ranks, config *config, instance_set *set)
{
    const char *usual = has_launcher() ? "mpi" : "local";
    if (ranks->preview)
        return config_create_named(config, set, "comm", "local", &ranks->host_comm);
    TRY(config_create_slot(config, set, "comm", "comm", usual, "use|timeout_s", &ranks->host_comm));
    if (!TABLE(snug_comm, ranks->host_comm)->device)
        return SNUG_OK;
    ranks->device_comm = ranks->host_comm;
    return config_create_named(config, set, "comm", usual, &ranks->host_comm);
}

/* Where a rank runs, and how it is reached, may differ between them. */
static snug_status digest_manifest(ranks *ranks, const manifest *manifest)
{
    SCRATCH(scratch, ranks->context);
    json_auto_t *common = json_copy(manifest->root);
    json_object_del(common, "device");
    json_object_del(common, "comm");
    const char *text = json_to_text(&scratch, common, JSON_COMPACT | JSON_SORT_KEYS);
    NEED(text);
    ranks->digests[DIGEST_MANIFEST] = XXH3_64bits(text, strlen(text));
    return SNUG_OK;
}

snug_status ranks_join(ranks *ranks, config *config, instance_set *set, bool only_plans, int32_t rank,
                       const struct ranks *leader)
{
    snug_world *world = &ranks->world;
    const manifest *manifest = &config->manifest;
    TRY(read_layout(ranks, manifest, set->pool));
    const int32_t asked = ranks->sizes[SNUG_GROUP_ALL];
    const bool launched = has_launcher() || manifest_get(manifest, "comm.communicator");
    if (asked == 1 && !launched && !manifest_get(manifest, "comm"))
        return SNUG_OK;
    ranks->preview = only_plans && !launched && asked > 1;
    const int32_t data = MAX(ranks->sizes[SNUG_GROUP_DATA], 1),
                  threads = ranks->preview ? asked / data * MIN(data, 2) : asked;
    *world = (snug_world){sizeof *world, rank, threads, ranks->preview ? 0 : rank, asked, 0, NULL, NULL};
    const json_t *timeout = manifest_get(manifest, "comm.timeout_s");
    world->timeout_seconds = timeout ? json_number_value(timeout) : USUAL_TIMEOUT_SECONDS;
    REFUSE_KEY_IF(world->timeout_seconds <= 0 || world->timeout_seconds > 1e9, manifest, "comm.timeout_s",
                  "expected a positive number of seconds");
    TRY(digest_manifest(ranks, manifest));
    TRY(create_comms(ranks, config, set));
    world->first = &(leader ? leader : ranks)->host_comm->host;
    const bool waits = !(TABLE(snug_comm, ranks->host_comm)->flags & SNUG_COMM_THREADS);
    if (waits)
        send_event(ranks->context, "join",
                   SNUG_ATTRS(SNUG_STRING("comm", NAME_OF(ranks->host_comm)),
                              SNUG_FLOAT("timeout_s", world->timeout_seconds)));
    const snug_status status = CALL(snug_comm, ranks->host_comm, join, world);
    if (waits && !status)
        send_event(ranks->context, "joined",
                   SNUG_ATTRS(SNUG_INT("rank", world->rank), SNUG_INT("ranks", world->ranks)));
    TRY(manifest_annotate(manifest, status, "comm"));
    EXPECT(ranks->host_comm, world->rank >= 0 && world->rank < world->ranks, "it gives no valid rank");
    NEED(ranks->ballots = POOL_ARRAY(set->pool, ballot, world->ranks));
    ranks->count = world->ranks;
    ranks->context->rank = ranks->places[SNUG_GROUP_ALL] = world->rank;
    set->local_rank = world->local_rank;
    set->core_sharers = world->core_sharers;
    return SNUG_OK;
}

snug_status ranks_find_place(ranks *ranks, const manifest *manifest)
{
    int32_t *sizes = ranks->sizes;
    if (!sizes[SNUG_GROUP_DATA]) {
        sizes[SNUG_GROUP_DATA] = MAX(ranks->count / sizes[SNUG_GROUP_ALL], 1);
        sizes[SNUG_GROUP_ALL] *= sizes[SNUG_GROUP_DATA];
    }
    TRY(ranks_agree(ranks));
    REFUSE_KEY_IF(!ranks->preview && sizes[SNUG_GROUP_ALL] != ranks->count, manifest, "parallel",
                  "data %d, pipeline %d and tensor %d need %d ranks, but %d %s started; start that many, or "
                  "change the layout",
                  sizes[SNUG_GROUP_DATA], sizes[SNUG_GROUP_PIPELINE], sizes[SNUG_GROUP_TENSOR], sizes[SNUG_GROUP_ALL],
                  ranks->count, ranks->count == 1 ? "was" : "were");
    for (int32_t group = SNUG_GROUP_DATA; group < GROUP_COUNT; group++)
        ranks->places[group] = place_in_group(ranks, ranks->places[SNUG_GROUP_ALL], group);
    return SNUG_OK;
}

static snug_status broadcast(const snug_world *world, void *data, int64_t bytes)
{
    ranks *owner = (ranks *)((char *)world - offsetof(ranks, world));
    return ranks_exchange_on_host(owner, exchange_of(SNUG_BROADCAST, SNUG_GROUP_ALL, 0, data, bytes));
}

static snug_status choose_device_comm(ranks *ranks, config *config, instance_set *set, const device *device)
{
    const manifest *manifest = &config->manifest;
    if (!ranks->device_comm && device->table->comm && !name_in_slot(manifest_get(manifest, "comm")))
        TRY(config_create_named(config, set, "comm", device->table->comm, &ranks->device_comm));
    const instance *chosen = ranks->device_comm ? ranks->device_comm : ranks->host_comm;
    const char *carried = TABLE(snug_comm, chosen)->device;
    if (carried ? strcmp(carried, NAME_OF(device->instance)) == 0 : device->info.host_memory)
        return SNUG_OK;
    return MANIFEST_FAIL(manifest, "comm", "\"%s\" cannot carry the memory of the device \"%s\"; leave out its name",
                         NAME_OF(chosen), NAME_OF(device->instance));
}

snug_status ranks_connect(ranks *ranks, config *config, instance_set *set, device *device)
{
    for (int32_t group = SNUG_GROUP_DATA; group < GROUP_COUNT; group++) {
        const char *place = places[group];
        instance *created = NULL;
        if (ranks->sizes[group] > 1 || json_is_object(manifest_get(&config->manifest, place)))
            TRY(config_create_slot(config, set, place, "parallel", strchr(place, '.') + 1, "use|size", &created));
        ranks->parallel[group] = ranks->sizes[group] > 1 ? created : NULL;
    }
    if (ranks->count == 1 || ranks->preview) {
        ranks->device_comm = NULL;
        return SNUG_OK;
    }
    TRY(choose_device_comm(ranks, config, set, device));
    double on_devices = ranks->device_comm != NULL;
    TRY(ranks_sum(ranks, &on_devices, 1));
    REFUSE_KEY_IF(on_devices > 0 && on_devices < ranks->count, &config->manifest, "device",
                  "the ranks have different kinds of device; give all the same");
    ranks->queue = device->table->native_queue ? DEVICE_CALL(device, native_queue, SNUG_QUEUE_COMPUTE) : NULL;
    ranks->world.broadcast = broadcast;
    if (ranks->device_comm)
        TRY(instance_blame(ranks->device_comm, CALL(snug_comm, ranks->device_comm, join, &ranks->world)));
    else
        ranks->device_comm = ranks->host_comm;
    TRY(ranks_agree(ranks));
    for (int32_t group = SNUG_GROUP_DATA; group < GROUP_COUNT; group++)
        TRY(ranks_add_group(ranks, group, UINT64_MAX));
    return SNUG_OK;
}
