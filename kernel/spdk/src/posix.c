/* What SPDK's NVMe driver calls in glibc and libuuid, where musl's version would not do. */

#include "glue.h"

#define UUID_BYTES 16

/* Only calls on different queues run side by side, and those share nothing, so SPDK's locks keep nobody out. */

int pthread_mutex_init(pthread_mutex_t *mutex, const pthread_mutexattr_t *attributes) { return 0; }
int pthread_mutex_destroy(pthread_mutex_t *mutex) { return 0; }
int pthread_mutex_lock(pthread_mutex_t *mutex) { return 0; }
int pthread_mutexattr_setrobust(pthread_mutexattr_t *attributes, int robust) { return 0; }

/* SPDK unlocks a controller after each poll of its admin queue, also where it waits for a command by itself. */
int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    pavo_spdk_relay_admin_queues();
    return 0;
}

pid_t getpid(void)
{
    return 1;
}

/* SPDK only asks whether this process still exists. */
int kill(pid_t process, int signal)
{
    return 0;
}

long sysconf(int name)
{
    return name == _SC_PAGESIZE ? 4096 : -1;
}

/* SPDK only measures spans with it. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
    uint64_t nanos = pavo_spdk_nanos();
    *time = (struct timespec){nanos / 1000000000, nanos % 1000000000};
    return 0;
}

int usleep(useconds_t micros)
{
    spdk_delay_us(micros);
    return 0;
}

/* glibc's returns the text, and musl's a number. */
char *strerror_r(int error, char *buffer, size_t size)
{
    return strerror(error);
}

int __vasprintf_chk(char **text, int level, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    *text = length < 0 ? NULL : malloc(length + 1);
    return *text ? vsnprintf(*text, length + 1, format, arguments) : -1;
}

/* Version 4 (RFC 4122, 4.4). */
void uuid_generate(uint8_t *uuid)
{
    pavo_spdk_random(uuid, UUID_BYTES);
    uuid[6] = (uuid[6] & 0x0f) | 0x40;
    uuid[8] = (uuid[8] & 0x3f) | 0x80;
}

void uuid_copy(uint8_t *to, const uint8_t *from)
{
    memcpy(to, from, UUID_BYTES);
}

int uuid_is_null(const uint8_t *uuid)
{
    return memcmp(uuid, (uint8_t[UUID_BYTES]){0}, UUID_BYTES) == 0;
}

void uuid_unparse_lower(const uint8_t *uuid, char *text)
{
    for (int at = 0; at < UUID_BYTES; at++)
        text += snprintf(text, 4, at >= 4 && at <= 10 && at % 2 == 0 ? "-%02x" : "%02x", uuid[at]);
}
