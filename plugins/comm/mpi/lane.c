#include "lane.h"

#include "comm/shared/reduce.h"
#include "common/util.h"

enum {
    HEADER_BYTES = 64,
    /* A group's collectives have two buffers of this size, and so have its transfers, up to 128 members. */
    WINDOW_BYTES = 4 << 20,
    NARROWEST_WINDOW = 4,
    /* Over TCP, Open MPI sends a message of 64 KiB only after a handshake, which waits behind the other direction's
     * data and leaves the link idle. */
    LONGEST_MESSAGE = 60 << 10,
    SHORTEST_MESSAGE = 8 << 10,
    /* Below this, a second leg costs more than the extra bytes of sending everything to everybody. */
    FEW_BYTES = 64 << 10,
};

enum { TAG_FIRST_LEG, TAG_SECOND_LEG, TAG_TRANSFER, TAGS };

/* Leads every message, so that ranks that are out of step find out before they use a byte. A neighbour gets only this.
 */
typedef struct header {
    uint64_t digest;
    terms first;
    int64_t message_at, unread_at; /* in the sender's shared memory, or -1 */
} header;

/* Walks over the parts of a round. Each has the same place in all of the round's messages. */
typedef struct part {
    const snug_exchange *exchange;
    int64_t offset, length; /* elements, of the longest share */
    int64_t place;          /* bytes into a message */
    position after;
} part;

/* What a part holds of one member's share, in bytes. */
typedef struct span {
    int64_t in_whole, in_share, bytes;
} span;

static bool belongs(const lane *self, const snug_exchange *exchange)
{
    return exchange->group == self->group_number &&
           (self->kind ? exchange->kind == self->kind && exchange->peer == self->member : is_collective(exchange));
}

static bool has_shares(const lane *self, const snug_exchange *exchange)
{
    return !self->whole || exchange->kind == SNUG_REDUCE_SCATTER || exchange->kind == SNUG_ALL_GATHER;
}

static bool is_self(const lane *self, int32_t peer)
{
    return !self->kind && peer == self->member;
}

static int64_t padded_bytes(const part *at)
{
    return (at->length * width_of(at->exchange) + 7) / 8 * 8;
}

static part before_parts(position start)
{
    return (part){.place = HEADER_BYTES, .after = start};
}

/* On false, `place` is the length of the round's messages and `after` the start of the next round. */
static bool next_part(const lane *self, part *at)
{
    const snug_exchange *last = at->exchange, *next = at->after.exchange;
    at->place += last ? padded_bytes(at) : 0;
    if (!next || at->place == self->message_bytes)
        return false;
    if (last && (self->kind || next->kind != last->kind || terms_of(next).root != terms_of(last).root))
        return false;
    const int64_t longest = has_shares(self, next) ? share_start(next, 1, self->peer_count) : next->count;
    const int64_t room = (self->message_bytes - at->place) / width_of(next);
    at->exchange = next;
    at->offset = at->after.offset;
    at->length = longest - at->offset < room ? longest - at->offset : room;
    at->after.offset += at->length;
    if (at->after.offset == longest) {
        do
            next++;
        while (next < self->end && !belongs(self, next));
        at->after = (position){next < self->end ? next : NULL, 0};
    }
    return true;
}

static span span_of(const lane *self, const part *at, int32_t member)
{
    const snug_exchange *exchange = at->exchange;
    const bool shares = has_shares(self, exchange);
    const int64_t width = width_of(exchange);
    const int64_t first = (shares ? share_start(exchange, member, self->peer_count) : 0) + at->offset;
    const int64_t left = (shares ? share_start(exchange, member + 1, self->peer_count) : exchange->count) - first;
    return (span){first * width, at->offset * width, clamp(left, 0, at->length) * width};
}

static char *message(const lane *self, char *messages, int32_t peer)
{
    return messages + peer * self->message_bytes;
}

static int tag_of(const lane *self, int leg)
{
    return FIRST_LANE_TAG + self->group_number * TAGS + (self->kind ? TAG_TRANSFER : leg);
}

static uint64_t digest_part(uint64_t digest, const part *at)
{
    const terms asked = terms_of(at->exchange);
    const int64_t words[] = {asked.kind,  asked.root, asked.reduction, asked.dtype,
                             asked.count, asked.unit, at->offset,      at->length};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        digest = (digest ^ (uint64_t)words[i]) * 0x9E3779B97F4A7C15U;
        digest ^= digest >> 29;
    }
    return digest;
}

static void pack(const lane *self, const part *at, int32_t peer, char *to)
{
    const bool own_share = at->exchange->kind == SNUG_ALL_GATHER;
    const span held = span_of(self, at, own_share ? self->member : peer);
    if (held.bytes > 0)
        memcpy(to + at->place, (const char *)at->exchange->from + (own_share ? held.in_share : held.in_whole),
               (size_t)held.bytes);
}

static void write_header(const lane *self, const lane_round *turn, char *to)
{
    const char *base = self->neighbours->memory;
    const header lead = {turn->digest, terms_of(turn->start.exchange), self->is_shared ? to - base : -1,
                         self->is_shared ? (char *)turn->unread - base : -1};
    memcpy(to, &lead, sizeof lead);
}

static header header_from(const lane *self, const lane_round *turn, int32_t peer)
{
    header theirs;
    memcpy(&theirs, message(self, turn->in, peer), sizeof theirs);
    return theirs;
}

/* The peer's shared memory, if its message lies there. */
static char *sender_memory(const lane *self, const header *theirs, int32_t peer)
{
    return theirs->message_at >= 0 ? self->neighbours->ranks[self->peers[peer]].shared : NULL;
}

static const char *message_from(const lane *self, const lane_round *turn, int32_t peer)
{
    const header theirs = header_from(self, turn, peer);
    const char *shared = sender_memory(self, &theirs, peer);
    return shared ? shared + theirs.message_at : message(self, turn->in, peer);
}

/* Lets the peers use their buffers again. */
static void mark_read(const lane *self, const lane_round *turn)
{
    for (int32_t peer = 0; peer < self->peer_count; peer++) {
        if (is_self(self, peer))
            continue;
        const header theirs = header_from(self, turn, peer);
        char *shared = sender_memory(self, &theirs, peer);
        if (shared)
            atomic_fetch_sub((atomic_int *)(shared + theirs.unread_at) + (self->kind ? 0 : self->member), 1);
    }
}

/* The first peer that has yet to read, or -1. */
static int32_t slow_reader(const lane *self, const lane_round *turn)
{
    for (int32_t peer = 0; peer < self->peer_count; peer++)
        if (atomic_load(&turn->unread[peer]) > 0)
            return peer;
    return -1;
}

static bool receive_from(const lane *self, lane_round *turn, int32_t peer, int leg, failure *why)
{
    return MPI_OK(why, MPI_Irecv, message(self, turn->in, peer), (int)self->message_bytes, MPI_BYTE, self->peers[peer],
                  tag_of(self, leg), self->communicator, &turn->requests[peer]);
}

static bool send_to(const lane *self, lane_round *turn, int32_t peer, int leg, const char *data, int64_t bytes,
                    failure *why)
{
    if (self->is_shared && self->neighbours->ranks[self->peers[peer]].shared) {
        atomic_fetch_add(&turn->unread[peer], 1);
        bytes = HEADER_BYTES;
    }
    MPI_Request *request = &turn->requests[(1 + leg) * self->peer_count + peer];
    /* Nothing else would hold a sender back, and MPI would pile up at the receiver whatever came early. */
    if (self->kind == SNUG_SEND)
        return MPI_OK(why, MPI_Issend, data, (int)bytes, MPI_BYTE, self->peers[peer], tag_of(self, leg),
                      self->communicator, request);
    return MPI_OK(why, MPI_Isend, data, (int)bytes, MPI_BYTE, self->peers[peer], tag_of(self, leg), self->communicator,
                  request);
}

static bool post_first_leg(lane *self, lane_round *turn, failure *why)
{
    const snug_exchange *first = self->next.exchange;
    const bool alike = first->kind == SNUG_ALL_GATHER || !has_shares(self, first); /* one message serves all */
    const bool gives = first->kind == SNUG_BROADCAST ? first->peer == self->member : first->kind != SNUG_RECEIVE;
    turn->start = self->next;
    turn->digest = self->whole;
    turn->gathers = !self->whole && (first->kind == SNUG_ALL_REDUCE || first->kind == SNUG_BROADCAST);
    part at = before_parts(turn->start);
    while (next_part(self, &at)) {
        turn->digest = digest_part(turn->digest, &at);
        for (int32_t peer = 0; gives && peer < (alike ? 1 : self->peer_count); peer++)
            if (alike || !is_self(self, peer))
                pack(self, &at, peer, message(self, turn->out, peer));
    }
    turn->bytes = at.place;
    self->next = at.after;

    for (int32_t peer = 0; peer < (alike ? 1 : self->peer_count); peer++)
        write_header(self, turn, message(self, turn->out, peer));
    /* Each member begins with its own neighbour, so that they do not all send to one rank at once. */
    for (int32_t i = 1; i <= self->peer_count; i++) {
        const int32_t peer = (self->member + i) % self->peer_count;
        if (is_self(self, peer))
            continue;
        if (self->kind != SNUG_SEND && !receive_from(self, turn, peer, TAG_FIRST_LEG, why))
            return false;
        if (self->kind != SNUG_RECEIVE &&
            !send_to(self, turn, peer, TAG_FIRST_LEG, message(self, turn->out, alike ? 0 : peer),
                     gives ? turn->bytes : HEADER_BYTES, why))
            return false;
    }
    return true;
}

static bool peers_agree(const lane *self, const lane_round *turn, failure *why)
{
    for (int32_t peer = 0; peer < self->peer_count; peer++) {
        if (is_self(self, peer))
            continue;
        const header theirs = header_from(self, turn, peer);
        if (theirs.digest == turn->digest)
            continue;
        const terms own = terms_of(turn->start.exchange);
        char one[128], other[128];
        if (memcmp(&own, &theirs.first, sizeof own) == 0)
            return failure_set(why,
                               "the ranks are out of step: ranks %d and %d differ in what they started along with %s",
                               self->rank, self->peers[peer], terms_text(&own, one));
        return failure_set(why, "the ranks are out of step: rank %d started %s, but rank %d %s", self->rank,
                           terms_text(&own, one), self->peers[peer], terms_text(&theirs.first, other));
    }
    return true;
}

/* Puts the other members' shares in their places. */
static void gather_part(const lane *self, const lane_round *turn, const part *at)
{
    for (int32_t peer = 0; peer < self->peer_count; peer++) {
        const span held = span_of(self, at, peer);
        if (held.bytes > 0 && !is_self(self, peer))
            memcpy((char *)at->exchange->to + held.in_whole, message_from(self, turn, peer) + at->place,
                   (size_t)held.bytes);
    }
}

/* Makes this rank's share of the result, which may be all of it. */
static void settle_part(const lane *self, const lane_round *turn, const part *at)
{
    const snug_exchange *exchange = at->exchange;
    const span own = span_of(self, at, self->member);
    if (own.bytes == 0)
        return;
    const int32_t source = exchange->kind == SNUG_ALL_GATHER ? self->member : terms_of(exchange).root;
    int32_t count = 0;
    for (int32_t peer = 0; peer < self->peer_count; peer++) {
        if (!is_reduction(exchange) && peer != source)
            continue;
        self->sources[count++] = !is_self(self, peer)                ? message_from(self, turn, peer) + at->place
                                 : exchange->kind == SNUG_ALL_GATHER ? (const char *)exchange->from + own.in_share
                                                                     : (const char *)exchange->from + own.in_whole;
    }
    void *const targets[] = {(char *)exchange->to +
                                 (exchange->kind == SNUG_REDUCE_SCATTER ? own.in_share : own.in_whole),
                             turn->gathers ? message(self, turn->out, self->member) + at->place : NULL};
    reduce(exchange->dtype, exchange->reduction, own.bytes / width_of(exchange), self->sources, count, targets,
           turn->gathers ? 2 : 1);
}

static bool post_second_leg(const lane *self, lane_round *turn, failure *why)
{
    const snug_exchange *first = turn->start.exchange;
    const int32_t root = first->kind == SNUG_BROADCAST ? first->peer : -1; /* who needs nothing */
    turn->gathers = self->member != root;
    for (int32_t i = 1; i < self->peer_count; i++) {
        const int32_t peer = (self->member + i) % self->peer_count;
        if (turn->gathers && !receive_from(self, turn, peer, TAG_SECOND_LEG, why))
            return false;
        if (peer != root &&
            !send_to(self, turn, peer, TAG_SECOND_LEG, message(self, turn->out, self->member), turn->bytes, why))
            return false;
    }
    return true;
}

static bool use_first_leg(const lane *self, lane_round *turn, failure *why)
{
    if (self->kind == SNUG_SEND)
        return true;
    if (!peers_agree(self, turn, why))
        return false;
    for (part at = before_parts(turn->start); next_part(self, &at);) {
        settle_part(self, turn, &at);
        if (at.exchange->kind == SNUG_ALL_GATHER)
            gather_part(self, turn, &at);
    }
    mark_read(self, turn);
    return !turn->gathers || post_second_leg(self, turn, why);
}

static bool are_done(MPI_Request *requests, int32_t count, failure *why)
{
    int done = 0;
    return MPI_OK(why, MPI_Testall, count, requests, &done, MPI_STATUSES_IGNORE) && done;
}

static bool end_round(const lane *self, lane_round *turn, failure *why)
{
    if (turn->gathers) {
        if (!are_done(turn->requests, self->peer_count, why))
            return false;
        for (part at = before_parts(turn->start); next_part(self, &at);)
            gather_part(self, turn, &at);
        mark_read(self, turn);
        turn->gathers = false;
    }
    return are_done(turn->requests + self->peer_count, 2 * self->peer_count, why) && slow_reader(self, turn) < 0;
}

bool lane_poll(lane *self, double *turnover, failure *why)
{
    const int64_t before = self->posted + self->arrived + self->ended;
    while (self->next.exchange && self->posted - self->ended < self->window)
        if (!post_first_leg(self, &self->rounds[self->posted++ % self->window], why))
            return false;
    while (self->arrived < self->posted &&
           are_done(self->rounds[self->arrived % self->window].requests, self->peer_count, why))
        if (!use_first_leg(self, &self->rounds[self->arrived++ % self->window], why))
            return false;
    while (self->ended < self->arrived && end_round(self, &self->rounds[self->ended % self->window], why))
        self->ended++;
    *turnover += (double)(self->posted + self->arrived + self->ended - before) / (3 * self->window);
    if (!self->next.exchange && self->ended == self->posted)
        self->end = NULL;
    return !*why->text;
}

bool lane_time_out(const lane *self, double seconds, failure *why)
{
    const lane_round *oldest = &self->rounds[self->ended % self->window];
    int32_t late = 0;
    for (int done = 0; late < 3 * self->peer_count; late++)
        if (MPI_Request_get_status(oldest->requests[late], &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || !done)
            break;
    late = late < 3 * self->peer_count ? late % self->peer_count : slow_reader(self, oldest);
    return failure_timeout(why, self->rank, self->peers[late < 0 ? 0 : late], seconds, oldest->start.exchange);
}

lane *lanes_begin(const group_table *groups, const snug_exchange *exchanges, int32_t count)
{
    lane *busy = NULL;
    for (const snug_exchange *exchange = exchanges; exchange < exchanges + count; exchange++) {
        const group *among = &groups->items[exchange->group];
        lane *own = &((lane_set *)among->own)->lanes[lane_number(among, exchange)];
        if (!own->end) {
            own->next_busy = busy;
            busy = own;
            own->end = exchanges + count;
            own->next = (position){exchange, 0};
            own->posted = own->arrived = own->ended = own->list_bytes = 0;
        }
        if (own->list_bytes <= FEW_BYTES)
            own->list_bytes += exchange->count * width_of(exchange);
        own->whole = own->peer_count <= 2 || own->list_bytes <= FEW_BYTES / own->peer_count;
    }
    return busy;
}

snug_status lanes_open(snug_host *host, group_table *groups, MPI_Comm communicator, neighbourhood *neighbours)
{
    group *among = &groups->items[groups->count - 1];
    const int64_t size = among->size;
    if (size == 0)
        return SNUG_OK;
    const int64_t bytes = clamp(WINDOW_BYTES / NARROWEST_WINDOW / size / 64 * 64, SHORTEST_MESSAGE, LONGEST_MESSAGE);
    const int64_t window = clamp(WINDOW_BYTES / size / bytes, NARROWEST_WINDOW, WIDEST_WINDOW);
    const int64_t ends = 3 * size * window; /* a peer of a round of a lane, each with two messages and three requests */
    lane_set *set = host->allocate(host, (int64_t)sizeof *set + lane_count(among) * (int64_t)sizeof(lane));
    MPI_Request *requests = set ? host->allocate(host, 3 * ends * (int64_t)sizeof(MPI_Request)) : NULL;
    const void **sources = requests ? host->allocate(host, size * (int64_t)sizeof *sources) : NULL;
    if (!sources)
        return SNUG_OUT_OF_MEMORY;
    set->buffer_bytes = ends * (2 * bytes + (int64_t)sizeof(atomic_int));
    char *buffers = neighbours_take(neighbours, set->buffer_bytes);
    if (!buffers && !(buffers = set->buffers = library_map(set->buffer_bytes)))
        return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory: cannot map the buffers for MPI's messages");
    atomic_int *unread = (atomic_int *)(buffers + 2 * ends * bytes);
    for (int64_t i = 0; i < 3 * ends; i++)
        requests[i] = MPI_REQUEST_NULL;
    for (int32_t i = 0; i < lane_count(among); i++) {
        lane *own = &set->lanes[i];
        const int32_t member = i == 0 ? among->place : (i - 1) % among->size;
        *own = (lane){.communicator = communicator,
                      .neighbours = neighbours,
                      .is_shared = !set->buffers,
                      .rank = groups->rank,
                      .group_number = groups->count - 1,
                      .kind = i == 0      ? 0
                              : i <= size ? SNUG_SEND
                                          : SNUG_RECEIVE,
                      .member = member,
                      .peers = i == 0 ? among->members : &among->members[member],
                      .peer_count = i == 0 ? among->size : 1,
                      .message_bytes = bytes,
                      .window = (int32_t)window,
                      .sources = sources};
        for (lane_round *turn = own->rounds; turn < own->rounds + window; turn++) {
            *turn = (lane_round){
                .out = buffers, .in = buffers + own->peer_count * bytes, .requests = requests, .unread = unread};
            unread += own->peer_count;
            buffers += 2 * bytes * own->peer_count;
            requests += 3 * own->peer_count;
        }
    }
    among->own = set;
    return SNUG_OK;
}

void lanes_close(const group_table *groups)
{
    for (int32_t i = 0; i < groups->count; i++) {
        const lane_set *set = groups->items[i].own;
        if (set)
            library_unmap(set->buffers, set->buffer_bytes);
    }
}
