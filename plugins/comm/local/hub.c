#include "hub.h"

#include "comm/shared/reduce.h"
#include "common/util.h"

#include <sched.h>

/* Large enough to make the lock cheap, and small enough to share the work and to stop soon after a failure. */
enum { PIECE_BYTES = 512 << 10 };

/* About what it costs to sleep and be woken. */
static const double SPIN_SECONDS = 100e-6;

/* Its parties, sources and targets are in the seat that took it. */
typedef struct piece {
    terms terms;
    int64_t count;
    int32_t parties, sources, targets;
} piece;

static void wake(seat *sleeper)
{
    atomic_fetch_add(&sleeper->news, 1);
    pthread_cond_broadcast(&sleeper->woken);
}

static void wake_all(rank_hub *hub)
{
    for (int32_t rank = 0; rank < hub->ranks; rank++)
        if (hub->members[rank].seat)
            wake(hub->members[rank].seat);
}

static lane *lane_of(const seat *self, const snug_exchange *exchange)
{
    const group *among = &self->courier.groups.items[exchange->group];
    return (lane *)among->own + lane_number(among, exchange);
}

static void advance(seat *owner, lane *own, int64_t count)
{
    own->taken += count;
    if (own->taken < own->next->count)
        return;
    const snug_exchange *next = own->next + 1;
    while (next < owner->end && lane_of(owner, next) != own)
        next++;
    *own = (lane){next < owner->end ? next : NULL, 0};
    owner->untaken--;
}

/* Fills in the parties to the lane's next exchange, a sender before its receiver. Returns how many they are, or 0 with
 * the rank that has not posted it. */
static int32_t find_parties(seat *self, lane *own, int32_t *out_late)
{
    rank_hub *hub = self->hub;
    const snug_exchange *exchange = own->next;
    const group *among = &self->courier.groups.items[exchange->group];
    const int32_t count = is_collective(exchange) ? among->size : 2;
    const int32_t sender = exchange->kind == SNUG_SEND ? among->place : exchange->peer;
    const int32_t receiver = exchange->kind == SNUG_SEND ? exchange->peer : among->place;
    for (int32_t i = 0; i < count; i++) {
        const int32_t rank = *out_late = among->members[is_collective(exchange) ? i : i == 0 ? sender : receiver];
        seat *other = hub->members[rank].seat;
        if (hub->members[rank].ended)
            return failure_set(&hub->failed, "rank %d has ended, while rank %d waits for it", rank,
                               self->courier.groups.rank);
        if (!other || !other->end || other->courier.groups.count <= exchange->group)
            return 0;
        const group *theirs = &other->courier.groups.items[exchange->group];
        if (theirs->size != among->size || memcmp(theirs->members, among->members, among->size * sizeof(int32_t)) != 0)
            return failure_set(&hub->failed, "ranks %d and %d differ in who belongs to group %d",
                               self->courier.groups.rank, rank, exchange->group);
        lane *lanes = theirs->own;
        self->parties[i] =
            (party){other, lanes + (is_collective(exchange) ? 0 : 1 + (i == 0 ? receiver : among->size + sender))};
        if (!self->parties[i].lane->next)
            return 0;
    }
    return count;
}

static bool parties_agree(seat *self, const piece *work)
{
    for (int32_t i = 0; i < work->parties; i++) {
        const terms theirs = terms_of(self->parties[i].lane->next);
        char one[128], other[128];
        if (memcmp(&theirs, &work->terms, sizeof theirs) != 0)
            return failure_set(&self->hub->failed, "the ranks are out of step: rank %d started %s, but rank %d %s",
                               self->courier.groups.rank, terms_text(&work->terms, one),
                               self->parties[i].seat->courier.groups.rank, terms_text(&theirs, other));
    }
    return true;
}

/* Settles the piece's length and memory. It lies within one member's share. */
static void locate(seat *self, const lane *own, piece *work)
{
    const snug_exchange *exchange = own->next;
    const int32_t kind = work->terms.kind;
    const int64_t width = width_of(exchange), first = own->taken;
    int32_t owner = 0;
    int64_t end = exchange->count;
    if (end == 0)
        return;
    if (kind == SNUG_REDUCE_SCATTER || kind == SNUG_ALL_GATHER)
        while ((end = share_start(exchange, owner + 1, work->parties)) <= first)
            owner++;
    work->count = snug_min(end - first, PIECE_BYTES / width);
    const int64_t in_share = first - share_start(exchange, owner, work->parties);
    const int32_t source = kind == SNUG_ALL_GATHER ? owner : work->terms.root;
    for (int32_t i = 0; i < work->parties; i++) {
        const snug_exchange *theirs = self->parties[i].lane->next;
        if (is_reduction(exchange) || i == source)
            self->sources[work->sources++] =
                (const char *)theirs->from + (kind == SNUG_ALL_GATHER ? in_share : first) * width;
        if (kind == SNUG_REDUCE_SCATTER ? i == owner : theirs->kind != SNUG_SEND)
            self->targets[work->targets++] =
                (char *)theirs->to + (kind == SNUG_REDUCE_SCATTER ? in_share : first) * width;
    }
}

/* Lets go of the lock meanwhile. */
static void move_piece(seat *self, lane *own, int32_t parties)
{
    piece work = {.terms = terms_of(own->next), .parties = parties};
    if (!parties_agree(self, &work))
        return;
    locate(self, own, &work);
    const bool worth_help = own->taken + work.count < work.terms.count && work.count >= PIECE_BYTES / 8;
    for (int32_t i = 0; i < parties; i++) {
        advance(self->parties[i].seat, self->parties[i].lane, work.count);
        self->parties[i].seat->touching++;
        if (worth_help)
            wake(self->parties[i].seat);
    }
    pthread_mutex_unlock(&self->hub->lock);
    reduce(work.terms.dtype, work.terms.reduction, work.count, self->sources, work.sources, self->targets,
           work.targets);
    pthread_mutex_lock(&self->hub->lock);
    for (int32_t i = 0; i < parties; i++) {
        seat *other = self->parties[i].seat;
        other->idle = stopwatch_start();
        if (--other->touching == 0 && (other->untaken == 0 || *self->hub->failed.text))
            wake(other);
    }
}

/* Returns false if nothing can move yet, and then what is waited for, if it is not just another rank's piece. */
static bool move_any(seat *self, const snug_exchange **out_waiting, int32_t *out_late)
{
    const group_table *groups = &self->courier.groups;
    for (const group *among = groups->items; among < groups->items + groups->count; among++) {
        for (lane *own = among->own, *end = own + lane_count(among); own < end; own++) {
            if (!own->next)
                continue;
            const int32_t parties = find_parties(self, own, out_late);
            if (parties > 0) {
                move_piece(self, own, parties);
                return true;
            }
            *out_waiting = own->next;
        }
    }
    return false;
}

static void await_news(seat *self, double seconds)
{
    const unsigned seen = atomic_load(&self->news);
    if (atomic_load(&self->courier.awaited)) {
        pthread_mutex_unlock(&self->hub->lock);
        for (stopwatch spun = stopwatch_start();
             atomic_load(&self->news) == seen && stopwatch_read(&spun) < SPIN_SECONDS;)
            sched_yield();
        pthread_mutex_lock(&self->hub->lock);
    }
    if (atomic_load(&self->news) == seen)
        condition_wait(&self->woken, &self->hub->lock, seconds);
}

bool hub_carry(courier *base, const snug_exchange *exchanges, int32_t count, failure *why)
{
    seat *self = (seat *)base;
    rank_hub *hub = self->hub;
    pthread_mutex_lock(&hub->lock);
    self->end = exchanges + count;
    self->untaken = count;
    self->idle = stopwatch_start();
    for (int32_t i = count - 1; i >= 0; i--)
        *lane_of(self, &exchanges[i]) = (lane){&exchanges[i], 0};
    while (self->untaken > 0 && !*hub->failed.text) {
        const snug_exchange *waiting = exchanges;
        int32_t late = 0;
        if (move_any(self, &waiting, &late) || *hub->failed.text)
            continue;
        const double left = hub->timeout_seconds - stopwatch_read(&self->idle);
        if (left > 0)
            await_news(self, left < STOPWATCH_TICK ? left : STOPWATCH_TICK);
        else
            failure_timeout(&hub->failed, base->groups.rank, late, hub->timeout_seconds, waiting);
    }
    if (*hub->failed.text)
        wake_all(hub);
    /* No longer than a piece takes. After a failure too, as the caller may then free its memory. */
    while (self->touching > 0)
        await_news(self, STOPWATCH_TICK);
    const bool carried = self->untaken == 0;
    if (!carried)
        *why = hub->failed;
    self->end = NULL;
    pthread_mutex_unlock(&hub->lock);
    return carried;
}

void hub_give_up(courier *base, const failure *why)
{
    rank_hub *hub = ((seat *)base)->hub;
    if (!hub)
        return;
    pthread_mutex_lock(&hub->lock);
    failure_set(&hub->failed, "%s", why->text);
    wake_all(hub);
    pthread_mutex_unlock(&hub->lock);
}

void hub_leave(seat *self)
{
    rank_hub *hub = self->hub;
    pthread_mutex_lock(&hub->lock);
    hub->members[self->courier.groups.rank].seat = NULL;
    hub->members[self->courier.groups.rank].ended = true;
    wake_all(hub);
    pthread_mutex_unlock(&hub->lock);
}
