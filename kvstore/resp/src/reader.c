/* Callbacks that make hiredis's reader report where a request's arguments lie, and allocate nothing.
 * They are in C because the reader's structures differ between hiredis releases. */

#include <hiredis/hiredis.h>
#include <stdint.h>

#if HIREDIS_MAJOR >= 1
typedef size_t element_count;
#else
typedef int element_count;
#endif

/* As `Found` in reader.rs. */
struct found {
    uint32_t *spans;
    size_t room;
    size_t announced;
    size_t arguments;
    const char *request;
};

static void *on_array(const redisReadTask *task, element_count elements) {
    struct found *found = task->privdata;
    if (task->parent == NULL) found->announced = elements;
    return found;
}

/* Takes the next argument. After any element that is not a top-level bulk string, `idx` never matches again. */
static void *on_string(const redisReadTask *task, char *bytes, size_t length) {
    struct found *found = task->privdata;
    size_t next = found->arguments;
    if (task->type == REDIS_REPLY_STRING && task->parent != NULL && task->parent->parent == NULL &&
        (size_t)task->idx == next && next < found->room) {
        found->spans[2 * next] = bytes - found->request;
        found->spans[2 * next + 1] = length;
        found->arguments = next + 1;
    }
    return found;
}

static redisReplyObjectFunctions callbacks = {.createString = on_string, .createArray = on_array};

redisReader *pavo_reader_new(void) { return redisReaderCreateWithFunctions(&callbacks); }

/* Replaces whatever the reader holds with `bytes`. Fails if the reader has met an error. */
int pavo_reader_load(redisReader *reader, const char *bytes, size_t length) {
    if (reader->err) return REDIS_ERR;
    sdsclear(reader->buf);
    reader->pos = reader->len = 0;
    reader->ridx = -1;
    reader->reply = NULL;
    return redisReaderFeed(reader, bytes, length);
}

void pavo_reader_next(redisReader *reader, struct found *found) {
    void *request;
    found->request = reader->buf + reader->pos;
    reader->privdata = found;
    redisReaderGetReply(reader, &request);
}
